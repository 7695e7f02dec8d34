"""The report's charts, each with the words that say how to read it."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from oml_pg.report.drawing import MUTED, Chart, Plot
from oml_pg.report.formatting import Measure, number, percent
from oml_pg.report.subject import Subject

Curve = dict[str, list[float]]
_TOP_SHARE = 0.1
_MOST_TRIALS = 300


def against_baseline(model: Subject, measure: Measure) -> Plot | None:
    scores = model.metrics.get(model.metric, math.nan), model.baseline_score, *model.score_interval
    score, baseline, *ends = map(measure.value, scores)
    if not math.isfinite(score + baseline):
        return None
    chart = Chart("score", width=680, height=96, left=72)
    shown = [score, baseline, *filter(math.isfinite, ends), 0 if measure.is_error else 1]
    chart.axis("x", measure.direction.capitalize(), shown)
    chart.mark("y", [0, 1], ["Baseline", "This model"])
    chart.line(ends, [1, 1], linewidth=9, alpha=0.3, solid_capstyle="butt")
    chart.dots([score], [1], 8)
    chart.dots([baseline], [0], 8, color=MUTED)
    return chart.finished(
        "The score against the baseline",
        "The band is the 95% interval: the range in which the score is likely to lie on all rows "
        f"like these. The baseline is {model.baseline}, which needs no model.",
    )


def performance(data: dict[str, Any], positive: str | None) -> Iterator[Plot]:
    """`positive` is the quoted label, for two classes."""
    if "pairs" in data:
        # jsonb gives a large float back as an integer, which may not fit NumPy's.
        yield from _errors(*np.array([data["pairs"][k] for k in ("actual", "predicted")], float))
    if "roc" in data:
        yield _lift(data["lift"], str(positive))
        yield _roc(data["roc"], str(positive))
        yield _precision_recall(data["precision_recall"], str(positive))
    if "calibration" in data:
        yield _calibration(data["calibration"], positive)


def _square(name: str, across: str, up: str, top: float = 1) -> Chart:
    chart = Chart(name)
    chart.axis("x", across, [0, top], shares=True)
    chart.axis("y", up, [0, top], shares=True)
    return chart


def _roc(curve: Curve, positive: str) -> Plot:
    chart = _square("roc", "False alarms, of all other rows", "Positive rows found")
    chart.guide([0, 1], [0, 1])
    chart.line(curve["false_positive_rate"], curve["true_positive_rate"])
    return chart.finished(
        "ROC curve",
        f"The nearer the curve comes to the top left, the more {positive} rows the model finds "
        "for each false alarm. The dashed line is guessing.",
    )


def _precision_recall(curve: Curve, positive: str) -> Plot:
    chart = _square("pr", "Positive rows found (recall)", "Flags that are right (precision)")
    chart.guide([0, 1], [curve["precision"][-1]] * 2)
    # A line between two cut-offs would promise a precision that neither reaches.
    recall, precision = [0, *curve["recall"]], [curve["precision"][0], *curve["precision"]]
    chart.line(recall, precision, drawstyle="steps-pre")
    return chart.finished(
        "Precision and recall",
        f"To find more of the {positive} rows, move right; the height shows how many of the "
        "flagged rows are then right. The dashed line is guessing.",
    )


def _lift(curve: Curve, positive: str) -> Plot:
    share, lift = np.array([[0, *curve["share"]], [curve["lift"][0], *curve["lift"]]], float)
    found = float(np.interp(_TOP_SHARE, share, share * lift))
    chart = Chart("lift")
    chart.axis("x", "Rows taken, most likely first", [0, 1], shares=True)
    chart.axis("y", "Times better than random", [0, lift.max()])
    chart.guide([0, 1], [1, 1])
    chart.line(share, lift)
    return chart.finished(
        "Lift",
        f"The {_TOP_SHARE:.0%} of rows that the model ranks highest hold "
        f"{percent(round(found, 4))} of all {positive} rows: {found / _TOP_SHARE:.1f} times as "
        "many as a random pick, the dashed line.",
    )


def _calibration(bins: Curve, positive: str | None) -> Plot:
    top = max(*bins["predicted"], *bins["observed"], 1e-4)  # A rare class would sit in the corner.
    of_what = positive or "their predicted class"
    chart = _square("calibration", "Predicted probability", "Share that came true", top)
    chart.guide([0, top], [0, top])
    chart.line(bins["predicted"], bins["observed"], linewidth=1)
    chart.dots(bins["predicted"], bins["observed"], 5)
    return chart.finished(
        "Calibration",
        f"Each dot is a group of rows with a like probability of {of_what}. Near the dashed line, "
        "the probabilities can be taken at face value.",
    )


def _errors(actual: Any, predicted: Any) -> Iterator[Plot]:
    span = [min(actual.min(), predicted.min()), max(actual.max(), predicted.max())]
    chart = Chart("pairs")
    chart.axis("x", "Predicted", span)
    chart.axis("y", "Actual", span)
    chart.dots(predicted, actual, alpha=0.45)
    chart.guide(span, span)
    yield chart.finished(
        "Predicted against actual",
        f"Each dot is one of {len(actual):,} scored rows. The nearer it lies to the dashed line, "
        "the better the prediction.",
    )
    misses = actual - predicted
    chart = Chart("residuals")
    chart.axis("x", "Predicted", span)
    chart.axis("y", "Actual minus predicted", [-abs(misses).max(), abs(misses).max()])
    chart.dots(predicted, misses, alpha=0.45)
    chart.guide(span, [0, 0])
    yield chart.finished(
        "Residuals",
        "Above the dashed line the model predicted too little, and below it too much. Nine in "
        f"ten of these rows are within {number(np.quantile(abs(misses), 0.9, method='higher'))}.",
    )


def search_progress(history: pd.DataFrame, measure: Measure) -> Plot | None:
    history = history[np.isfinite(history["score"].astype(float))]
    if len(history) < 2:
        return None
    elapsed = history["elapsed"].to_numpy()
    scores, best = (history[key].map(measure.value).to_numpy() for key in ("score", "best_score"))
    # One wild trial would flatten the line, so only the better three quarters set the scale.
    usual = measure.value(history["score"].quantile(0.25, interpolation="lower"))
    low, high = min(usual, best.min()), max(usual, best.max())
    shown = np.flatnonzero((low <= scores) & (scores <= high))
    shown = shown[:: math.ceil(len(shown) / _MOST_TRIALS)]
    steps = np.unique([0, *np.flatnonzero(np.diff(best)) + 1, len(best) - 1])
    chart = Chart("search", width=680, height=180)
    chart.axis("x", "Seconds since the run began", [0, elapsed.max()])
    chart.axis("y", measure.direction.capitalize(), [low, high])
    chart.dots(elapsed[shown], scores[shown], color=MUTED, alpha=0.55)
    chart.line(elapsed[steps], best[steps], drawstyle="steps-post")
    hidden = len(scores) - len(shown)
    return chart.finished(
        "Best score over time",
        f"Each dot is a trial{f' ({hidden:,} not shown)' if hidden else ''}, and the line is the "
        "best so far. Once it runs flat, more time is unlikely to help much.",
    )
