"""Random forests and extremely randomised trees, fitted by scikit-learn."""

import math
from functools import partial
from typing import Any

import numpy as np

from oml_pg.algorithms.base import (
    Algorithm,
    Fit,
    Portfolio,
    Problem,
    define_algorithm,
    scikit_outputs,
    trim_to_cost,
)
from oml_pg.algorithms.preprocessing.encoders import ORDER_LEVELS
from oml_pg.algorithms.solvers.scikit_trees import SplitPoints, growth_parameters, join_trees
from oml_pg.algorithms.space import Continuous, Discrete, Settings, Space
from oml_pg.dataset import Shape
from oml_pg.model.graph import Node
from oml_pg.model.operators import Affine

_MAX_TREES = 100
_TREES_PER_STEP = 10
_MAX_LEAVES = 4096
_MAX_LEAF_VALUES = 2_000_000
_MAX_ROWS = 100_000

SPACE: Space = {
    "max_features": Continuous(0.05, 1.0, log=True),
    "min_samples_leaf": Discrete(1, 50, log=True),
}


def _portfolio(shape: Shape, is_random: bool) -> Portfolio:
    share = shape.n_features**-0.5 if shape.task.has_classes else 0.4
    share = float(np.clip(share * (1.7 if is_random else 1), 0.05, 1))
    # Breiman grows a classifier's trees in full. Extra trees stand for the smoother forest.
    in_full = shape.n_classes > (2 if is_random else 0)
    return [{"max_features": share, "min_samples_leaf": 1 if in_full else 2}]


def _fit(problem: Problem, settings: Settings, is_random: bool) -> Fit:
    from sklearn import ensemble

    train, shape = problem.train, problem.shape
    columns = max(1, settings["max_features"] * train.x.shape[1])
    per_row = (3e-8 + 5e-9 * columns) if is_random else (3e-8 + 2.4e-8 * columns)
    tree_effort = 5e-4 + per_row * len(train) * math.log2(len(train) + 1)
    affordable = np.clip(problem.limits.effort / 3 / tree_effort, _TREES_PER_STEP, _MAX_TREES)
    n_trees = round(settings.get("n_trees", affordable))
    max_leaves = max(2, _MAX_LEAF_VALUES // (n_trees * shape.n_outputs))
    if "max_depth" not in settings:
        max_leaves = min(max_leaves, _MAX_LEAVES)

    family = "ExtraTrees" if is_random else "RandomForest"
    forest = getattr(ensemble, family + ("Classifier" if shape.task.has_classes else "Regressor"))(
        max_features=settings["max_features"],
        **growth_parameters(settings, len(train), "gini" if shape.task.has_classes else None),
        max_leaf_nodes=max_leaves if len(train) > max_leaves else None,
        random_state=problem.seed,
        warm_start=True,
    )
    _grow(forest, n_trees, problem, settings)
    n_grown = len(forest.estimators_)

    def build(size: int) -> Node:
        summed = Node(join_trees(forest.estimators_[:size], shape.n_classes), problem.inputs)
        smoothing = _smoothing(size, shape)
        return summed.then(Affine(smoothing.weights / size, smoothing.bias))

    graph, size = trim_to_cost(build, n_grown, problem.limits)
    forest.estimators_, forest.n_estimators = forest.estimators_[:size], size
    return Fit(
        graph,
        lambda rows: _smoothing(size, shape).apply(scikit_outputs(forest, rows, shape.n_classes)),
        effort=tree_effort * n_grown,
        learned={"n_trees": size},
    )


def _grow(forest: Any, n_trees: int, problem: Problem, settings: Settings) -> None:
    train, points = problem.train, SplitPoints(problem.train.x, settings)
    weight = train.weight if np.ptp(train.weight) else None
    ratio, random = settings.get("sampling_ratio"), np.random.default_rng(problem.seed)
    step = 1 if ratio else _TREES_PER_STEP
    for grown in range(0, n_trees, step):
        if ratio:
            # scikit-learn draws only with replacement, so each tree's rows are chosen by weight.
            forest.set_params(bootstrap=False)
            weight = train.weight * (random.permutation(len(train)) < ratio * len(train))
        forest.set_params(n_estimators=min(n_trees, grown + step))
        forest.fit(points.x, train.y, sample_weight=weight)
        if problem.limits.is_overdue():
            break
    for estimator in forest.estimators_:
        points.restore(estimator)


def _smoothing(n_trees: int, shape: Shape) -> Affine:
    """A unanimous vote is no certainty, so spread a fifth of a vote over the classes."""
    doubt = 0.2 / (n_trees + 1) if shape.task.has_classes else 0.0
    share = doubt / max(1, shape.n_classes)
    return Affine((1 - doubt) * np.eye(shape.n_outputs), np.full(shape.n_outputs, share))


def _declare(name: str, is_random: bool) -> Algorithm:
    return define_algorithm(
        name,
        ORDER_LEVELS,
        SPACE,
        partial(_portfolio, is_random=is_random),
        partial(_fit, is_random=is_random),
        max_rows=lambda shape: _MAX_ROWS,
        tuning_gain=0.3,
        is_default=is_random,
    )


RF = _declare("rf", is_random=False)
EXTRA_TREES = _declare("extra_trees", is_random=True)
