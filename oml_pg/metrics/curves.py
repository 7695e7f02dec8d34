"""A compact summary of scored rows, as JSON, from which a report draws its charts."""

from typing import Any

import numpy as np

from oml_pg.dataset import Floats
from oml_pg.metrics import confusion
from oml_pg.metrics.intervals import Scored
from oml_pg.metrics.scores import classes_by_rank

_MAX_CLASSES = 50
TOP_SHARES = (0.01, 0.05, 0.1)
_POINTS, _BINS, _PAIRS = 100, 10, 500


def summarize_rows(scored: Scored, classes: tuple[str, ...]) -> dict[str, Any]:
    """`docs/reference/report.md` describes each key."""
    y, outputs, weight = scored.y, scored.outputs, scored.weight / scored.weight.mean()
    if not classes:
        shown = _spread(len(y), _PAIRS)
        return {"pairs": {"actual": y[shown].tolist(), "predicted": outputs[shown, 0].tolist()}}
    summary: dict[str, Any] = {}
    if len(classes) <= _MAX_CLASSES:
        cells = confusion.count(y, scored.decisions, weight, outputs.shape[1])
        summary["confusion"] = {"classes": list(classes), "rows": cells.round(4).tolist()}
    if len(classes) > 2:
        came_true = (scored.decisions == y).astype(np.float64)
        confidence = outputs[np.arange(len(y)), scored.decisions]
        return summary | {"calibration": _calibration(confidence, came_true, weight)}
    summary["calibration"] = _calibration(outputs[:, 0], y, weight)
    return summary | (_rankings(y, outputs, weight) if np.ptp(y) else {})


def _spread(n_rows: int, n_shown: int) -> Any:
    return np.linspace(0, n_rows - 1, min(n_rows, n_shown)).round().astype(np.intp)


def _rankings(y: Floats, outputs: Floats, weight: Floats) -> dict[str, Any]:
    hits, alarms = (counts.cumsum() for counts in classes_by_rank(y, outputs, weight))
    recall, fallout = hits / hits[-1], alarms / alarms[-1]
    # Even steps along the ROC curve, so that a rare class gets half of the points.
    steps = np.searchsorted(recall + fallout, np.linspace(0, 2, _POINTS))
    # And those to either side of the shares whose lift is quoted.
    tops = np.searchsorted(hits + alarms, np.multiply(TOP_SHARES, weight.sum()))
    shown = np.unique(np.concatenate([steps, tops - 1, tops]).clip(0, len(hits) - 1))
    precision, share = (hits / (hits + alarms))[shown], (hits + alarms)[shown] / weight.sum()
    recall, fallout = recall[shown], fallout[shown]
    return {
        "roc": _series(
            false_positive_rate=np.append(0, fallout), true_positive_rate=np.append(0, recall)
        ),
        "precision_recall": _series(recall=recall, precision=precision),
        "lift": _series(share=share, lift=recall / share),
    }


def _calibration(chance: Floats, came_true: Floats, weight: Floats) -> dict[str, list[float]]:
    """Bins of about equally many rows."""
    edges = np.quantile(chance, np.linspace(0, 1, _BINS + 1)[1:-1])
    bins = np.unique(np.searchsorted(edges, chance), return_inverse=True)[1]
    rows = np.bincount(bins, weight)
    predicted, observed = (np.bincount(bins, weight * one) / rows for one in (chance, came_true))
    return _series(predicted=predicted, observed=observed, rows=rows)


def _series(**columns: Any) -> dict[str, list[float]]:
    return {name: [float(f"{value:.5g}") for value in values] for name, values in columns.items()}
