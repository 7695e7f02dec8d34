"""The made-up rows that a version's Shapley values compare a row with.

A role that may score can work them out from the answers. So each feature is summarised and shuffled
on its own, and each of its numbers stands for several training rows.
"""

import numpy as np

from oml_pg.dataset import Floats, without_rare_values
from oml_pg.explain.shapley import differs, linked_outputs
from oml_pg.scoring.permutations import used_columns
from oml_pg.scoring.predictor import MAX_BACKGROUND_ROWS, Predictor

# In `cost`'s microseconds of SQL, for one row's explanation.
_USUAL_WORK, _MOST_WORK = 80_000, 1_000_000
_WORK_A_STEP = 8
_ENOUGH_ROWS = 4
_LEAST_ROWS_A_VALUE = 5
_N_SHUFFLES = 16
_ROWS_TO_COMPARE = 500


def background_for(predictor: Predictor, x: Floats, weight: Floats) -> Floats:
    """`x` holds rows of features, in random order."""
    n_rows = _count_rows(predictor, x[:_ROWS_TO_COMPARE])
    pairs = zip(predictor.features, x.T, strict=True)
    # Shuffled values make anomalies, so an anomaly model compares with the row of medians.
    n_strata = 1 if predictor.target.task.gives_score else n_rows
    strata = np.column_stack([_strata(v, weight, n_strata, bool(f.n_codes)) for f, v in pairs])
    # A sequence would be somebody's words, so for TF-IDF the background's texts are empty.
    strata[:, [feature.is_sequence for feature in predictor.features]] = 0
    if n_strata == 1:
        return strata.repeat(n_rows, axis=0)
    random = np.random.default_rng(0)
    shuffles = np.array([random.permuted(strata, axis=0) for _ in range(_N_SHUFFLES)])
    # So few rows can meet by ill luck. Their mean output should be near that of real rows.
    outputs = linked_outputs(predictor, np.vstack([*shuffles, x[:_ROWS_TO_COMPARE]]))
    made, real = np.split(outputs, [_N_SHUFFLES * n_rows])
    wanted = np.average(real, axis=0, weights=weight[:_ROWS_TO_COMPARE])
    errors = np.abs(made.reshape(_N_SHUFFLES, n_rows, -1).mean(axis=1) - wanted).sum(axis=1)
    return np.asarray(shuffles[errors.argmin()])


def _count_rows(predictor: Predictor, x: Floats) -> int:
    """Each has two permutations, which score once for each column in which two rows differ."""
    unlike, columns = differs(x, np.roll(x, 1, axis=0)), list(predictor.columns.values())
    n_steps = sum(unlike[:, columns[n]].any(axis=1).mean() for n in used_columns(predictor))
    work = 2 * max(n_steps, 1) * (predictor.microseconds + _WORK_A_STEP)
    paid_for = max(_USUAL_WORK / work, min(_MOST_WORK / work, _ENOUGH_ROWS))
    return int(np.clip(paid_for, 1, MAX_BACKGROUND_ROWS))


def _strata(values: Floats, weight: Floats, n_strata: int, is_code: bool) -> Floats:
    """One value for each equal share of the rows, from the lowest values to the missing ones."""
    values = values if is_code else without_rare_values(values)
    order = np.argsort(values)
    values, reached = values[order], np.append(0, weight[order].cumsum())
    edges = np.linspace(0, reached[-1], n_strata + 1)
    middles = np.searchsorted(reached[1:], (edges[:-1] + edges[1:]) / 2)
    found: Floats = values[middles]
    n_known = np.count_nonzero(~np.isnan(values))
    if is_code:
        return found
    if n_known < _LEAST_ROWS_A_VALUE:
        return np.full(n_strata, np.nan)
    starts = np.searchsorted(reached[1:], edges[:-1], "right")
    ends = np.minimum(np.searchsorted(reached, edges[1:]), n_known)
    for n in np.flatnonzero(middles < n_known):
        own = values[starts[n] : ends[n]]
        shares = np.diff(reached[starts[n] : ends[n] + 1].clip(edges[n], edges[n + 1]))
        if np.count_nonzero(shares) < _LEAST_ROWS_A_VALUE:
            start = np.clip(middles[n] - _LEAST_ROWS_A_VALUE // 2, 0, n_known - _LEAST_ROWS_A_VALUE)
            own, shares = values[start : start + _LEAST_ROWS_A_VALUE], np.ones(_LEAST_ROWS_A_VALUE)
        # A mean would turn a column that is nearly always 0 into one that often is not.
        if 2 * np.count_nonzero(own == found[n]) <= len(own):
            found[n] = own @ shares / shares.sum()
    return found
