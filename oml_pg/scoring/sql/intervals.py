"""Conformal intervals: a regressor's errors on rows that it did not learn from, and their SQL.

interval(row, level)          inlined into the caller's query
  bounds(prediction, level)   {lower, upper}; runs as its owner
"""

import numpy as np

from oml_pg.dataset import Floats
from oml_pg.scoring.predictor import IntervalWidths, Predictor
from oml_pg.scoring.sql.program import AS_OWNER, INLINED, Definition, Program
from oml_pg.scoring.sql.related import time_parameters

LEVEL_ROUNDING = 1e-12
"""A level counts as reached if it is missed by no more than this."""
_KEPT_LEVELS = np.r_[1:198, 198:200:0.2, 199.9, 199.98, 199.998] / 200
_MOST_SCALES, _ROWS_A_SCALE, _PRIOR_ROWS = 10, 200, 10


def calibrate(predicted: Floats, actual: Floats, weight: Floats) -> IntervalWidths:
    errors, weight = np.abs(actual - predicted), weight / weight.mean()
    # What a new row is expected to weigh, when rows count by their weight.
    new_row = float(np.mean(weight**2))
    n_scales = int(np.clip(len(errors) / new_row // _ROWS_A_SCALE, 1, _MOST_SCALES))
    edges = np.unique(np.quantile(predicted, np.arange(1, n_scales) / n_scales))
    band = np.searchsorted(edges, predicted, side="right")
    # Equal predictions can leave a band nearly empty, so each leans towards the overall error.
    overall, prior = np.average(errors, weights=weight) or 1.0, _PRIOR_ROWS * new_row
    totals, sizes = (np.bincount(band, w, len(edges) + 1) for w in (errors * weight, weight))
    scales = (totals + prior * overall) / (sizes + prior)

    factors = errors / scales[band]
    order = np.argsort(factors, kind="stable")
    # The new row's error may be the largest of all, so no factor reaches a level of 1.
    levels = weight[order].cumsum() / (len(errors) + new_row)
    wanted = np.minimum([*(_KEPT_LEVELS - LEVEL_ROUNDING), 1], levels[-1])
    kept = np.unique(np.searchsorted(levels, wanted))
    parts = levels[kept], factors[order][kept], edges, scales
    return IntervalWidths(*(tuple(part.tolist()) for part in parts))


def interval_functions(predictor: Predictor, program: Program) -> list[Definition]:
    if (kept := predictor.calibration) is None:
        return []
    names = program.names
    levels, factors, edges, scales = (
        program.floats(np.array(part))
        for part in (kept.levels, kept.factors, (-np.inf, *kept.edges), kept.scales)
    )
    lower = (
        "greatest(prediction - reach, 0)" if predictor.graph.is_clamped else "prediction - reach"
    )
    body = f"""DECLARE
    reach float8;
BEGIN
    IF NOT (level > 0 AND level < 1) THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('The level must lie between 0 and 1, such as 0.9, not %s', level);
    END IF;
    reach := coalesce({factors}[width_bucket(level - {LEVEL_ROUNDING}, {levels}) + 1], 'Infinity')
        * {scales}[width_bucket(prediction, {edges})];
    RETURN ARRAY[{lower}, prediction + reach];
END"""
    return [
        ("bounds", "prediction float8, level float8", f"float8[] STABLE STRICT {AS_OWNER}", body),
        *(
            (
                "interval",
                f"anyelement, float8{parameter}",
                f"float8[] {INLINED}",
                f"SELECT {names('bounds')}(({names('outputs')}($1{time}))[1], $2)",
            )
            for parameter, time in time_parameters(predictor, "$3")
        ),
    ]
