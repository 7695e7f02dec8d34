"""What a predictor keeps of its rows: the baseline, each column's importance, and its errors."""

from dataclasses import replace

import numpy as np

from oml_pg.dataset import LARGEST_INPUT, Batch, Floats, Integers, without_rare_values
from oml_pg.model.cost import cost
from oml_pg.model.graph import evaluate
from oml_pg.scoring.predictor import Predictor
from oml_pg.scoring.sql.intervals import calibrate

_MAX_ROWS, _MAX_CELLS = 20_000, 1_000_000
_ROWS_TO_DRAW_FROM = 2000
_LEAST_DRAWS, _MOST_DRAWS = 6, 300
# In `cost`'s microseconds of SQL. Arrays take about a tenth of a second for this much.
_WORK = 2e6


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
    baseline = tuple(
        _typical(values, weight, feature.n_codes)
        for feature, values in zip(predictor.features, x.T, strict=True)
    )
    few = slice(_ROWS_TO_DRAW_FROM)
    importance = _importance(predictor, np.array(baseline, float), x[few], weight[few])
    calibration = None
    if unseen and "interval" in predictor.target.task.sql_functions:
        calibration = calibrate(unseen.x[:, 0], unseen.y, unseen.weight)
    return replace(predictor, baseline=baseline, importance=importance, calibration=calibration)


def _typical(values: Floats, weight: Floats, n_codes: int) -> float | None:
    """The mean or the commonest code, unless it is commoner to be missing."""
    known = ~np.isnan(values)
    values, missing, weight = values[known], weight[~known].sum(), weight[known]
    if n_codes:
        shares = np.bincount(values.astype(np.intp), weight, n_codes)
        return float(shares.argmax()) if shares.max() > missing else None
    values = without_rare_values(values)
    return float(np.average(values, weights=weight)) if weight.sum() > missing else None


def _importance(
    predictor: Predictor, baseline: Floats, x: Floats, weight: Floats
) -> tuple[float, ...]:
    """The mean size of each column's weight, from as many rows a column as `_WORK` pays for."""
    graph, columns = predictor.graph, list(predictor.columns.values())
    n_draws = int(np.clip(_WORK / (cost(graph) * len(columns)), _LEAST_DRAWS, _MOST_DRAWS))
    # A row that has the baseline's value gives a weight of 0, so no draw is spent on it.
    differs = (x != baseline) & ~(np.isnan(x) & np.isnan(baseline))
    chances = [weight * differs[:, own].any(axis=1) / weight.sum() for own in columns]
    drawn = np.array(
        [_spread(x[:, own[0]], p, n_draws) for own, p in zip(columns, chances, strict=True)]
    )
    rows, places = np.unique(drawn.ravel(), return_inverse=True)
    actual = evaluate(graph, x[rows])[places]

    changed = []
    step = max(1, _MAX_CELLS // (n_draws * x.shape[1]))
    for start in range(0, len(columns), step):
        blocks = x[drawn[start : start + step]]
        for block, own in zip(blocks, columns[start:], strict=False):
            block[:, own] = baseline[own]
        changed.append(evaluate(graph, blocks.reshape(-1, x.shape[1])))
    sizes = np.abs(actual - np.vstack(changed))[np.arange(len(actual)), actual.argmax(axis=1)]
    return tuple((sizes.reshape(drawn.shape).mean(axis=1) * np.sum(chances, axis=1)).tolist())


def _spread(values: Floats, chances: Floats, n_draws: int) -> Integers:
    """Rows at even steps through the distribution of `values`, so that a few stand for all."""
    order = np.argsort(values, kind="stable")
    reached = chances[order].cumsum()
    steps = (np.arange(n_draws) + 0.5) / n_draws * reached[-1]
    return np.asarray(order[np.searchsorted(reached, steps)])
