"""One decision tree, fitted by scikit-learn."""

import math
from typing import Any

import numpy as np

from oml_pg.algorithms.base import Fit, Portfolio, Problem, define_algorithm, scikit_outputs
from oml_pg.algorithms.preprocessing.encoders import ORDER_LEVELS
from oml_pg.algorithms.solvers.calibration import ScoreFunction, as_logits, calibrate
from oml_pg.algorithms.solvers.scikit_trees import SplitPoints, growth_parameters, join_trees
from oml_pg.algorithms.space import Continuous, Discrete, Settings, Space
from oml_pg.dataset import Batch, Floats, Shape
from oml_pg.model.graph import Node

_MAX_LEAF_VALUES = 200_000
_LEAST_CHANCE = 1e-4

SPACE: Space = {
    "max_depth": Discrete(2, 19),
    "min_samples_leaf": Discrete(1, 200, log=True),
    "smoothing": Continuous(0.5, 100.0, log=True),
}


def _portfolio(shape: Shape) -> Portfolio:
    leaf = int(np.clip(math.sqrt(shape.n_rows / shape.n_outputs) / 6, 1, 200))
    return [(14, leaf, 10.0), (6, leaf, 3.0)]


def _fit(problem: Problem, settings: Settings) -> Fit:
    shape = problem.shape
    levels = min(settings["max_depth"], math.log2(shape.n_rows + 1))
    row_effort = (1.8e-7 if shape.task.has_classes else 5e-8) * levels * problem.train.x.shape[1]
    train, learned = problem.affordable_rows(row_effort, settings)
    model = _grow(problem, settings, train)
    if shape.task.has_classes:
        _calibrate(model, problem, settings, train)
    return Fit(
        Node(join_trees([model], shape.n_classes), problem.inputs),
        lambda x: scikit_outputs(model, x, shape.n_classes),
        effort=0.01 + row_effort * len(train),
        learned=learned,
    )


def _grow(problem: Problem, settings: Settings, rows: Batch) -> Any:
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

    max_leaves = max(2, _MAX_LEAF_VALUES // problem.shape.n_outputs)
    model = (DecisionTreeClassifier if problem.task.has_classes else DecisionTreeRegressor)(
        **growth_parameters(settings, len(rows), "entropy" if problem.task.has_classes else None),
        max_leaf_nodes=max_leaves if len(rows) > max_leaves else None,
        random_state=problem.seed,
    )
    points = SplitPoints(rows.x, settings)
    points.restore(model.fit(points.x, rows.y, sample_weight=rows.weight))
    _smooth(model.tree_, settings["smoothing"])
    return model


def _calibrate(model: Any, problem: Problem, settings: Settings, train: Batch) -> None:
    """Puts the calibrated probabilities into the nodes, so that the model stays one tree."""

    def logits(chances: Floats) -> Floats:
        return as_logits(np.log(chances + _LEAST_CHANCE))

    def scorer(grown: Any) -> ScoreFunction:
        return lambda x: logits(grown.predict_proba(x))

    tree = model.tree_
    # A split is the best of many, so it counts for several parameters.
    calibration = calibrate(
        train, scorer(model), lambda rows: scorer(_grow(problem, settings, rows)), 5 * tree.n_leaves
    )
    chances = problem.linked(calibration.apply(logits(tree.value[:, 0])))
    tree.value[:, 0] = np.hstack([1 - chances, chances]) if chances.shape[1] == 1 else chances


def _smooth(tree: Any, prior_rows: float) -> None:
    """Pulls each node towards its parent, since a split flatters the rows that chose it."""
    values, parents = tree.value, np.zeros(1, np.intp)
    while len(parents := parents[tree.children_left[parents] >= 0]):
        children = np.concatenate([tree.children_left[parents], tree.children_right[parents]])
        pull = (prior_rows / (prior_rows + tree.n_node_samples[children]))[:, None, None]
        values[children] += pull * (values[np.tile(parents, 2)] - values[children])
        parents = children


DT = define_algorithm(
    "dt", ORDER_LEVELS, SPACE, _portfolio, _fit, tuning_gain=0.2, is_default=False
)
