"""Recursive elimination: of hundreds of candidate columns, the fewest that score as well."""

import math
from collections.abc import Sequence

import numpy as np

from oml_pg.dataset import HELD_OUT, Dataset, Integers
from oml_pg.executor import Executor
from oml_pg.metrics.table import mean_loss
from oml_pg.search.importance import booster_loss, loss_for, quick_booster

_SIZES = (160, 64, 40, 24, 14, 8, 4, 2, 1)
_MOST_KEPT = 64
_SLACK = 0.003  # Of the loss of a constant answer.
_FEATURES_A_TREE, _MOST_ROWS = 40, 30_000
_ROWS_A_COLUMN, _LEAST_UNLABELLED, _SAME = 10, 8, 0.9


def fewest_columns(
    dataset: Dataset, candidates: Sequence[Sequence[int]], executor: Executor, seed: int
) -> list[int]:
    """Each candidate is given as its features. The dataset's other features always take part."""
    if not len(dataset.rows_in(HELD_OUT)):
        # The folds will give the score, so their labels must not choose.
        return _first_distinct(dataset, candidates)
    searched, n_tested = np.flatnonzero(dataset.facts["fold"] >= 0), min(2, dataset.n_folds)
    learned = np.intersect1d(dataset.rows_to_predict(0), dataset.rows_to_predict(n_tested - 1))
    tested = searched[dataset.facts["fold"][searched] < n_tested]
    # Some rows say how many columns are needed, and all of them say which.
    sizing, ranking = (
        executor.submit(eliminate, dataset, candidates, rows, tested, seed)
        for rows in (learned, searched)
    )
    paths = zip(sizing.result(), ranking.result(), strict=True)
    steps = [(loss, kept) for (loss, _), (_, kept) in paths if len(kept) <= _MOST_KEPT]
    enough = min(loss for loss, _ in steps) + _SLACK * _constant_loss(dataset, tested)
    return sorted(next(kept for loss, kept in steps[::-1] if loss <= enough))


def eliminate(
    dataset: Dataset,
    candidates: Sequence[Sequence[int]],
    learned: Integers,
    tested: Integers,
    seed: int,
) -> list[tuple[float, list[int]]]:
    """Ever fewer candidates, each time with the loss. This runs in a pool worker."""
    others = sorted(set(range(dataset.shape.n_features)).difference(*candidates))
    kept, steps = list(range(len(candidates))), []
    for size in (len(kept), *(size for size in _SIZES if size < len(kept))):
        kept = kept[:size]
        features = [*others, *(feature for n in kept for feature in candidates[n])]
        part, share = dataset.with_features(features), _FEATURES_A_TREE / len(features)
        booster = quick_booster(part.take(learned[:_MOST_ROWS]), part.shape, seed, min(0.7, share))
        loss = math.inf
        if size <= _MOST_KEPT:
            loss = booster_loss(booster, part.shape, part.take(tested[:_MOST_ROWS]))
        steps.append((loss, kept))
        gains = dict(zip(features, booster.feature_importance("gain"), strict=True))
        kept = sorted(kept, key=lambda n: -sum(gains[feature] for feature in candidates[n]))
    return steps


def _constant_loss(dataset: Dataset, rows: Integers) -> float:
    shape, batch = dataset.shape, dataset.with_features([0]).take(rows)
    mean = np.average(shape.as_outputs(batch.y), 0, batch.weight)
    return mean_loss(loss_for(shape), batch, np.tile(mean, (len(batch), 1)))


def _first_distinct(dataset: Dataset, candidates: Sequence[Sequence[int]]) -> list[int]:
    """In their order, those whose ranks are unlike those of every earlier one."""
    x = dataset.with_features([features[0] for features in candidates]).take(slice(_MOST_ROWS)).x
    ranks = np.column_stack([np.unique(column, return_inverse=True)[1] for column in x.T])
    with np.errstate(invalid="ignore", divide="ignore"):
        alike = np.abs(np.atleast_2d(np.corrcoef(ranks.T))) > _SAME
    kept: list[int] = []
    for n in range(len(candidates)):
        if not alike[n, kept].any():
            kept.append(n)
    return kept[: min(_MOST_KEPT, max(_LEAST_UNLABELLED, len(x) // _ROWS_A_COLUMN))]
