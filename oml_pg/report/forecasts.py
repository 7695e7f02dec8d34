"""The charts and the verdict of a forecaster's report."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from oml_pg.report.drawing import MUTED, Chart, Plot
from oml_pg.report.formatting import percent
from oml_pg.report.subject import Subject

if TYPE_CHECKING:
    from oml_pg.catalog.forecast_details import SeriesChart


def verdict(model: Subject) -> tuple[str, str]:
    """The headline, and the sentences that back it."""
    score, baseline = model.metrics.get(model.metric, math.nan), model.baseline_score
    if math.isnan(score) or math.isnan(baseline):
        return (
            "These rows cannot show how good the forecasts are.",
            "The history is too short, or does not vary.",
        )
    basis = (
        f"They were scored on the last {model.rows['scored']:,} values, which played no part in "
        "choosing the model. Seasonal naive repeats the last season."
    )
    if score <= baseline:
        return "The forecasts are no better than seasonal naive.", basis
    if not model.beats_baseline:
        return (
            "The forecasts are not clearly better than seasonal naive.",
            f"{basis} The lead could be chance.",
        )
    return (
        "The forecasts are better than seasonal naive.",
        f"{basis} Their error is {percent(1 - score / baseline)} lower.",
    )


def series_plot(place: int, drawn: "SeriesChart") -> Plot:
    history, (values, lower, upper) = (
        np.array(drawn["history"], float),
        np.array(drawn["steps"], float).T,
    )
    past, ahead = np.arange(1 - len(history), 1), np.arange(1, len(values) + 1)
    chart = Chart(f"series{place}")
    chart.ends([past[0], ahead[-1]], [drawn["first"], drawn["last"]])
    chart.axis("y", "", [*history[~np.isnan(history)], *lower, *upper])
    # A single step would have no width.
    chart.band(ahead if len(ahead) > 1 else [0.8, 1.2], lower, upper)
    chart.line(past, history, color=MUTED, linewidth=1.2, marker="o", markersize=1.2)
    chart.line(ahead, values, marker="o", markersize=2)
    plot = chart.finished("History, forecast and interval", "")
    return Plot(drawn["series"], plot.caption, plot.svg)


def step_plots(by_step: list[Any]) -> list[Plot]:
    own, naive, coverage = np.array(by_step, float).reshape(-1, 3).T
    if np.isnan(own + naive).all():
        return []
    steps, errors, covered = np.arange(1, len(own) + 1), Chart("steps"), Chart("coverage")
    for chart in (errors, covered):
        chart.axis("x", "Steps ahead", [0, len(own)])
    errors.axis("y", "MASE", [0, np.nanmax([own, naive])])
    errors.line(steps, naive, color=MUTED, linewidth=1.2, marker="o", markersize=2)
    errors.line(steps, own, marker="o", markersize=3)
    covered.axis("y", "Values inside the interval", [0, 1], shares=True)
    covered.guide([0, len(own)], [0.9, 0.9])
    covered.line(steps, coverage, marker="o", markersize=3)
    return [
        errors.finished(
            "Error by step", "This model is blue, and seasonal naive is grey. Lower is better."
        ),
        covered.finished("Coverage by step", "Of the 90% interval, which the dashed line marks."),
    ]
