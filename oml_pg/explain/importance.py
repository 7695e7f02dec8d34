"""What a predictor keeps of its rows: the background, each column's importance, and its errors."""

import math
from dataclasses import replace

import numpy as np

from oml_pg.dataset import LARGEST_INPUT, Batch, Floats, Integers
from oml_pg.explain.background import background_for
from oml_pg.explain.shapley import Explainer
from oml_pg.scoring.predictor import Predictor
from oml_pg.scoring.sql.intervals import calibrate

_MAX_ROWS, _MAX_CELLS = 20_000, 1_000_000
_ROWS_TO_DRAW_FROM = 2000
_LEAST_DRAWS, _ENOUGH_DRAWS, _ROWS_A_DRAW = 6, 32, 4
# In `cost`'s microseconds of SQL. Arrays take a fifth of a second for this much.
_WORK = 1e7


def rows_to_measure(n_features: int) -> int:
    """`measured` looks at no more rows than this."""
    return min(_MAX_ROWS, _MAX_CELLS // n_features)


def measured(
    predictor: Predictor, x: Floats, weight: Floats | None = None, unseen: Batch | None = None
) -> Predictor:
    """The predictor, ready to give reasons. `x` holds rows of features, in random order.

    For a regressor, `unseen` adds intervals. Its `x` has one column: the predictions for rows that
    the model which made them did not learn from.
    """
    x = x[: rows_to_measure(len(predictor.features))]
    x = np.where(np.abs(x) <= LARGEST_INPUT, x, np.nan)
    weight = np.ones(len(x)) if weight is None else weight[: len(x)]
    rows = background_for(predictor, x, weight).tolist()
    background = tuple(tuple(None if math.isnan(v) else v for v in row) for row in rows)
    predictor, few = replace(predictor, background=background), slice(_ROWS_TO_DRAW_FROM)
    importance = _importance(predictor, x[few], weight[few])
    calibration = None
    if unseen and "interval" in predictor.target.task.sql_functions:
        calibration = calibrate(unseen.x[:, 0], unseen.y, unseen.weight)
    return replace(predictor, importance=importance, calibration=calibration)


def _importance(predictor: Predictor, x: Floats, weight: Floats) -> tuple[float, ...]:
    """The mean size of each column's Shapley value, from as many rows as `_WORK` pays for."""
    explainer = Explainer(predictor)
    work_a_draw = 2 * max(explainer.orders.size, 1) * predictor.microseconds
    most = max(_ENOUGH_DRAWS, len(x) // _ROWS_A_DRAW)
    n_draws = int(np.clip(_WORK / work_a_draw, _LEAST_DRAWS, most))
    columns, drawn, factors = list(predictor.columns.values()), [], []
    for column, own in enumerate(columns):
        # A value that the background has too weighs little, so draws go to the rarer ones.
        rarity = explainer.unlike(column, x).mean(axis=1)
        chances = weight * rarity / weight.sum()
        drawn.append(rows := _spread(x[:, own[0]], chances, n_draws))
        factors.append(chances.sum() / np.where(rarity[rows], rarity[rows], 1))
    sizes = np.abs(explainer.weights_of(x, np.array(drawn))) * factors
    return tuple(sizes.mean(axis=1).tolist())


def _spread(values: Floats, chances: Floats, n_draws: int) -> Integers:
    """Rows at even steps through the distribution of `values`, so that a few stand for all."""
    order = np.argsort(values, kind="stable")
    reached = chances[order].cumsum()
    steps = (np.arange(n_draws) + 0.5) / n_draws * reached[-1]
    return np.asarray(order[np.searchsorted(reached, steps)])
