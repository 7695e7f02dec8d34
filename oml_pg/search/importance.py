"""How much each column matters to a quick boosted model. This runs in a pool worker."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from oml_pg.algorithms.gbm import REPEATABLE, objective_name, require_lightgbm
from oml_pg.dataset import Batch, Dataset, Floats, Shape
from oml_pg.metrics.table import Loss, mean_loss

if TYPE_CHECKING:
    import lightgbm

_MAX_CELLS, _MAX_PERMUTED_CELLS = 1_500_000, 150_000
_TREES = 120


def column_importance(
    dataset: Dataset, columns: Sequence[Sequence[int]], seed: int, permute: bool
) -> Floats:
    """For each column, given as its features: the gain of its splits or, with `permute`, the
    loss that shuffling it adds on rows that the model has not seen."""
    shape = dataset.shape
    rows = dataset.take(dataset.rows_to_predict(0)[: _MAX_CELLS // shape.n_features + 500])
    # The folds go on to judge the subsets, so the ranking keeps to the first one's training rows.
    is_valid = (np.arange(len(rows)) % 4 == 3) & permute
    train, valid = rows[~is_valid], rows[is_valid][: _MAX_PERMUTED_CELLS // shape.n_features + 200]
    booster = quick_booster(train, shape, seed)
    by_feature = booster.feature_importance("gain")
    gains = np.array([by_feature[list(features)].sum() for features in columns])
    if not permute:
        return gains

    def loss_with_shuffled(features: Sequence[int]) -> float:
        x = valid.x.copy()
        x[:, features] = np.roll(x[:, features], len(x) // 2 + 1, axis=0)
        return booster_loss(booster, shape, replace(valid, x=x))

    intact = loss_with_shuffled([])
    added = [
        loss_with_shuffled(f) - intact if gain else 0.0
        for f, gain in zip(columns, gains, strict=True)
    ]
    return np.array(added)


def quick_booster(train: Batch, shape: Shape, seed: int, share: float = 0.7) -> "lightgbm.Booster":
    """Each tree sees `share` of the features."""
    require_lightgbm()
    import lightgbm

    parameters = {
        "objective": objective_name(shape, loss_for(shape)),
        "num_class": shape.n_outputs,
        "num_leaves": int(np.clip(len(train) ** 0.5 / 4, 4, 31)),
        "min_data_in_leaf": int(np.clip(len(train) // 40, 2, 20)),
        "max_delta_step": 4.0 if shape.task.has_classes else 0.0,
        # Few bins and random thresholds lessen the edge that noise with many values would have.
        "max_bin": 31,
        "extra_trees": True,
        "feature_fraction": share,
        "seed": seed,
        **REPEATABLE,
    }
    data = lightgbm.Dataset(train.x, train.y, weight=train.weight)
    return lightgbm.train(parameters, data, max(15, _TREES // shape.n_outputs))


def booster_loss(booster: "lightgbm.Booster", shape: Shape, rows: Batch) -> float:
    outputs = np.reshape(booster.predict(rows.x, num_threads=1), (len(rows), -1))
    return mean_loss(loss_for(shape), rows, outputs)


def loss_for(shape: Shape) -> Loss:
    return Loss.LOG if shape.task.has_classes else Loss.SQUARED
