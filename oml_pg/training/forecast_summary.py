"""What a forecaster's version says of itself: how it read the table, its scores and its charts."""

import math
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from oml_pg.catalog.forecasts import SeriesRows
from oml_pg.catalog.runs import defined
from oml_pg.catalog.versions import Summary
from oml_pg.dataset import Floats
from oml_pg.forecasting.backtests import Cuts
from oml_pg.forecasting.forecaster import Forecaster, Forecasts
from oml_pg.forecasting.history import History
from oml_pg.forecasting.layout import Layout
from oml_pg.forecasting.panel import mean_of
from oml_pg.forecasting.scores import LEVEL, margin
from oml_pg.forecasting.search import Found
from oml_pg.task import FORECAST

if TYPE_CHECKING:
    from oml_pg.catalog.forecast_details import ForecastDetails, Latest, SeriesChart

_CHARTS, _WORST, _MOST_DRAWN = 6, 8, 500
_MUCH_BIAS = 0.1
_AIMS = {
    "mase": "It optimises MASE, so each forecast is a median. To add forecasts up, ask for the "
    "metric rmsse, which gives means",
    "rmsse": "It optimises RMSSE, so each forecast is a mean, and forecasts can be added up",
}


def describe_reading(layout: Layout, metric: str) -> list[str]:
    grid, done = layout.grid, "summed" if layout.aggregate == "sum" else "averaged"
    seasons = " and ".join(map(str, layout.seasons))
    is_merged = layout.has_events or layout.aggregate == "sum"
    rows = f"is {done} over the rows of each period" if is_merged else "has a row for each period"
    lines = [
        f"A period is one {grid.name}".replace("one ", "" if grid.name[0].isdigit() else "one ")
        + (f", in {grid.zone}" if grid.zone else "")
        + (f". The seasons last {seasons} periods" if seasons else ". There is no season"),
        f"{layout.target!r} {rows}, and a period without a row "
        f"counts as {'0' if layout.gaps == 'zero' else 'unknown'}",
    ]
    for covariates, role in ((layout.known, "Known ahead"), (layout.static, "Static")):
        if covariates:
            lines.append(f"{role}: {', '.join(repr(one.name) for one in covariates)}")
    return [*lines, _AIMS[metric]]


def run_of(forecaster: Forecaster, history: History, n_threads: int) -> tuple[SeriesRows, "Latest"]:
    """The forecasts as they are stored, and what the details say of them."""
    layout, panel = forecaster.layout, history.current
    made = forecaster.forecast(panel, n_threads)
    keys = [key for key, goes_on in zip(history.keys, history.goes_on, strict=True) if goes_on]
    times = layout.grid.times(panel.ends[:, None] + np.arange(1, layout.horizon + 1))
    n_drawn = min(panel.n_periods, _MOST_DRAWN, max(4 * layout.horizon, 3 * layout.season, 24))
    recent, ends = panel.values[:, -n_drawn:], made.interval(forecaster.widths.factor(LEVEL))
    largest = np.argsort(-np.nansum(np.abs(recent), axis=1), kind="stable")[:_CHARTS]
    charts: list[SeriesChart] = [
        {
            "series": layout.label(keys[row]),
            "first": layout.grid.shown(panel.ends[row] - n_drawn + 1),
            "last": layout.grid.shown(panel.ends[row] + layout.horizon),
            "history": _listed(recent[row]),
            "steps": np.column_stack([one[row] for one in (made.values, *ends)]).tolist(),
        }
        for row in largest
    ]
    latest: Latest = {
        "origin": history.last_time,
        "after": layout.grid.shown(panel.ends.max()),
        "n_series": len(keys),
        "notes": history.notes,
        "charts": charts,
    }
    return SeriesRows(
        keys, made.values, times, made.below, made.above, made.lowest[:, None]
    ), latest


def summarize(
    found: Found, history: History, metric: str, left_out: dict[str, str], latest: "Latest"
) -> tuple[Summary, SeriesRows]:
    """Also gives each series' error beside that of seasonal naive."""
    final, layout, n_rows = found.final, found.final.layout, history.n_rows
    reading = describe_reading(layout, metric)
    details: ForecastDetails = {
        "pipeline": str(final),
        "weights": list(zip(found.trials, final.weights, strict=True)),
        "left_out": list(left_out.items()),
        "findings": [],
        "rows": {
            "labelled": n_rows,
            "null_target": 0,
            "sampled": n_rows,
            "fitted": n_rows,
            "scored": 0,
        },
        "share_scanned": 1.0,
        "score_interval": (None, None),
        "baseline_score": None,
        "beats_baseline": False,
        "forecast": {
            "frequency": layout.grid.name,
            "seasons": list(layout.seasons),
            "horizon": layout.horizon,
            "n_backtests": len(Cuts.of(history.panel).choosing),
            "reading": reading,
            "by_step": [],
            "share_better": None,
            "worst": [],
            "latest": latest,
        },
    }
    for message in (*reading, *history.notes):
        _note(details, "reading", message)
    metrics, by_series = {metric: math.nan}, SeriesRows.plain([], np.empty((0, 0)))
    if found.window and found.scored:
        metrics, by_series = _scores(details, found, found.scored, history, metric)
    else:
        _note(
            details, "no_holdout", "The history is too short for a backtest, so there is no score"
        )
    stored = {name: defined(value) for name, value in metrics.items()}
    score = stored[f"neg_{metric}"] = defined(-metrics[metric])
    algorithm = "blend" if final.methods[1:] else final.methods[0].algorithm
    source = "holdout" if found.window else "none"
    named = FORECAST.name, layout.target, algorithm, f"neg_{metric}"
    return Summary(*named, score, source, stored, 0.0, cast(Any, details)), by_series


def _scores(
    details: "ForecastDetails", found: Found, scored: Forecasts, history: History, metric: str
) -> tuple[dict[str, float], SeriesRows]:
    window, widths, described = found.window, found.before_refit.widths, details["forecast"]
    assert window is not None
    metrics = window.metrics(scored, widths)
    own, naive = (window.by_series(one, metric) for one in (scored.values, window.naive))
    error, naive_error = metrics[metric], float(mean_of(naive))
    metrics[f"seasonal_naive_{metric}"] = naive_error
    units, naive_units = (window.units(one, metric) for one in (scored.values, window.naive))
    reach = margin(units)
    details["score_interval"] = defined(-error - reach), defined(-max(error - reach, 0) + 0 * reach)
    details["baseline_score"] = defined(-naive_error)
    details["beats_baseline"] = naive_error - error > margin(naive_units - units)
    details["rows"]["scored"] = int((~np.isnan(window.actual)).sum())
    if error > 0 and not details["beats_baseline"]:
        compared = f"{metric.upper()} {error:.4g} against {naive_error:.4g}"
        compared += f", on {details['rows']['scored']:,} values"
        _note(details, "baseline", f"It is not clearly better than seasonal naive ({compared})")
    if metric == "mase" and metrics["bias"] < -_MUCH_BIAS and details["rows"]["scored"] >= 100:
        short = (
            f"In the last window the forecasts add up to {-metrics['bias']:.0%} less than what came"
        )
        _note(details, "target", f"{short}, as medians do where most values are small")

    by_step = window.by_step(scored.values), window.by_step(window.naive)
    by_step_all = (*by_step, mean_of(window.covered(scored, widths), 0))
    described["by_step"] = list(zip(*map(_listed, by_step_all), strict=True))
    rows = np.flatnonzero(~np.isnan(own))
    described["share_better"] = defined(float(mean_of((own < naive)[rows].astype(float))))
    worst = rows[np.argsort(-own[rows], kind="stable")[:_WORST]]
    described["worst"] = [(history.layout.label(history.keys[n]), own[n], naive[n]) for n in worst]
    pairs = np.column_stack([own, naive])[rows]
    return metrics, SeriesRows.plain([history.keys[row] for row in rows], pairs)


def _note(details: "ForecastDetails", kind: Any, message: str) -> None:
    details["findings"].append(
        {"kind": kind, "column": None, "message": message, "left_out": False}
    )


def _listed(values: Floats) -> list[float | None]:
    return [defined(value) for value in values.tolist()]
