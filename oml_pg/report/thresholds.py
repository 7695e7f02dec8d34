"""What the report shows of the choice of a threshold."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from oml_pg.metrics.curves import TOP_SHARES
from oml_pg.metrics.decision import MISTAKES
from oml_pg.report.drawing import MUTED, Chart, Plot
from oml_pg.report.formatting import number
from oml_pg.report.subject import Subject

_POINTS = 120
_LEAST_FLAGS = 5  # The precision of fewer is noise.
_EXAMPLE_MISS = 5


def lift_at_the_top(model: Subject) -> list[tuple[float, float, float, float]]:
    """For each share of the rows, the likeliest first: the lift, the precision and the recall."""
    if "lift" not in model.chart_data:
        return []
    curve, rate = model.chart_data["lift"], model.chart_data["precision_recall"]["precision"][-1]
    share, lift = np.array([[0, *curve["share"]], [0, *curve["lift"]]], float)
    found = np.interp(TOP_SHARES, share, share * lift).tolist()
    pairs = zip(TOP_SHARES, found, strict=True)
    return [(top, recall / top, min(rate * recall / top, 1), recall) for top, recall in pairs]


def trade_off(model: Subject, thresholds: Sequence[float] | None = None) -> pd.DataFrame | None:
    """By threshold: the share flagged, precision, recall, and each mistake's count in 100 rows."""
    counts, own = model.chart_data.get("by_threshold"), model.threshold
    if not counts or own is None or not counts["positives"]:
        return None
    # A rare class has all of its scores at the left.
    top = min(1.0, 1.1 * max(counts["threshold"][-1], own, 1e-4))
    at = np.union1d(np.linspace(0, top, _POINTS), [own]) if thresholds is None else thresholds
    steps = np.searchsorted(counts["threshold"], at, "right") - 1
    hits, alarms = (
        np.array(counts[k], float)[steps] for k in ("true_positives", "false_positives")
    )
    flags, n_rows = hits + alarms, counts["positives"] + counts["negatives"]
    mistakes = np.array([alarms, counts["positives"] - hits]) * 100 / n_rows
    return pd.DataFrame(
        {
            "threshold": at,
            "flagged": flags / n_rows,
            "precision": hits / np.where(flags >= _LEAST_FLAGS, flags, np.nan),
            "recall": hits / counts["positives"],
            **dict(zip(MISTAKES, mistakes, strict=True)),
        }
    )


def plots(model: Subject, positive: str) -> Iterator[Plot]:
    if (curve := trade_off(model)) is None or (own := model.threshold) is None:
        return
    thresholds, sure = curve["threshold"].to_numpy(), curve.dropna()
    here = int(np.searchsorted(thresholds, own))

    chart = _chart("threshold", thresholds, own, "Precision and recall", 1, shares=True)
    chart.line(thresholds, curve["recall"].to_numpy(), color=MUTED)
    chart.line(sure["threshold"].to_numpy(), sure["precision"].to_numpy())
    yield chart.finished(
        "Precision and recall by threshold",
        f"Blue is precision, the share of flagged rows that are {positive}. Grey is recall, the "
        f"share of {positive} rows that are flagged. The dashed line is this version's threshold.",
    )
    mistakes = curve[list(MISTAKES)].to_numpy().T
    yield _cost(model.decision_rule.get("costs"), thresholds, here, mistakes)


def _cost(costs: dict[str, float] | None, thresholds: Any, here: int, mistakes: Any) -> Plot:
    prices = [costs[name] for name in MISTAKES] if costs else [1, _EXAMPLE_MISS]
    cost = np.array(prices, float) @ mistakes
    chart = _chart("cost", thresholds, thresholds[here], "Cost of 100 rows", cost.max() or 1)
    chart.line(thresholds, cost)
    if costs:
        chart.dots([thresholds[here]], [cost[here]], 6)
        caption = (
            f"At this version's threshold, the dashed line, 100 rows cost {number(cost[here])}."
        )
    else:
        chart.line(thresholds, mistakes.sum(axis=0), color=MUTED)
        caption = "That is an example, since no costs were given. In grey, both cost 1."
    return chart.finished(
        "Cost by threshold",
        f"In blue, a false alarm costs {prices[0]:g} and a miss {prices[1]:g}. {caption}",
    )


def _chart(
    name: str, thresholds: Any, own: float, up: str, top: float, shares: bool = False
) -> Chart:
    chart = Chart(name)
    chart.axis("x", "Threshold", [0, thresholds[-1]], shares=True)
    chart.axis("y", up, [0, top], shares)
    chart.guide([own, own], [0, top])
    return chart
