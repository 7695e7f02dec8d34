"""Recursive elimination: of hundreds of candidate columns, the fewest that score as well."""

import math
from collections.abc import Collection, Sequence

import numpy as np

from oml_pg.dataset import HELD_OUT, Dataset, Integers
from oml_pg.executor import Executor
from oml_pg.metrics.table import mean_loss
from oml_pg.search.importance import booster_loss, loss_for, quick_booster

_SIZES = (100, 40, 24, 14, 8, 4, 2, 1)
_MOST_KEPT = 40
# A handful may win on one period by luck, and lose on the next, unless they nearly decide it.
_LEAST_KEPT, _DECIDING = 14, 0.2
_SLACK, _CLEARLY = 0.002, 0.03  # Of the loss of a constant answer.
_FEATURES_A_TREE, _MOST_ROWS = 30, 20_000
_ROWS_A_COLUMN, _SAME = 10, 0.9

Step = tuple[float, list[int]]
"""A loss, and the candidates that gave it."""


def fewest_columns(
    dataset: Dataset,
    candidates: Sequence[Sequence[int]],
    doubtful: Collection[int],
    executor: Executor,
    seed: int,
) -> list[int]:
    """Each candidate is given as its features. The dataset's other features always take part.

    The `doubtful` candidates are considered only if they clearly add to the rest.
    """
    every = list(range(len(candidates)))
    sound = [n for n in every if n not in doubtful] or every
    if not len(dataset.rows_in(HELD_OUT)):
        # The folds will give the score, so their labels must not choose.
        return _first_distinct(dataset, candidates, sound)
    searched, n_tested = np.flatnonzero(dataset.facts["fold"] >= 0), min(2, dataset.n_folds)
    learned = np.intersect1d(dataset.rows_to_predict(0), dataset.rows_to_predict(n_tested - 1))
    tested = searched[dataset.facts["fold"][searched] < n_tested]
    constant = _constant_loss(dataset, tested)

    def path(among: list[int]) -> list[Step]:
        # Some rows say how many columns are needed, and all of them say which.
        sizing, ranking = (
            executor.submit(eliminate, dataset, candidates, among, rows, tested, seed)
            for rows in (learned, searched)
        )
        both = zip(sizing.result(), ranking.result(), strict=True)
        return [(loss, kept) for (loss, _), (_, kept) in both if len(kept) <= _MOST_KEPT]

    steps = path(sound)
    if len(sound) < len(every):
        more = path([*min(steps)[1], *doubtful])
        steps = more if min(more)[0] < min(steps)[0] - _CLEARLY * constant else steps
    if min(steps)[0] > _DECIDING * constant:
        steps = [step for step in steps if len(step[1]) >= _LEAST_KEPT] or steps[:1]
    enough = min(steps)[0] + _SLACK * constant
    return sorted(next(kept for loss, kept in steps[::-1] if loss <= enough))


def eliminate(
    dataset: Dataset,
    candidates: Sequence[Sequence[int]],
    kept: list[int],
    learned: Integers,
    tested: Integers,
    seed: int,
) -> list[Step]:
    """Ever fewer of the candidates `kept`. This runs in a pool worker."""
    others = sorted(set(range(dataset.shape.n_features)).difference(*candidates))
    steps = []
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


def _first_distinct(
    dataset: Dataset, candidates: Sequence[Sequence[int]], among: Sequence[int]
) -> list[int]:
    """In their order, those whose ranks are unlike those of every earlier one."""
    x = dataset.with_features([features[0] for features in candidates]).take(slice(_MOST_ROWS)).x
    ranks = np.column_stack([np.unique(column, return_inverse=True)[1] for column in x.T])
    with np.errstate(invalid="ignore", divide="ignore"):
        alike = np.abs(np.atleast_2d(np.corrcoef(ranks.T))) > _SAME
    kept: list[int] = []
    for n in among:
        if not alike[n, kept].any():
            kept.append(n)
    return kept[: min(_MOST_KEPT, max(_LEAST_KEPT, len(x) // _ROWS_A_COLUMN))]
