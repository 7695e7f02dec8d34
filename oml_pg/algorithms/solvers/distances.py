"""What the algorithms that measure distances between rows share."""

import math

import numpy as np

from oml_pg.algorithms.base import Problem
from oml_pg.algorithms.preprocessing.encoders import centred_targets
from oml_pg.algorithms.space import Continuous
from oml_pg.dataset import Batch, Floats, without_rare_values
from oml_pg.model.operators import Select, Standardize
from oml_pg.model.pivots import NEAR, Neighbours

FOCUS = Continuous(0.0, 1.5)
"""A column's scale is its importance to this power. At 0 all columns count alike."""
_LEAST_SCALE = 0.1
_MAX_COLUMNS = 50
_RANKING_CELLS = 100_000


def place_rows(problem: Problem, focus: float) -> tuple[Select, Standardize]:
    """From a row to the space in which distances are measured. A missing value is at the mean."""
    x = np.ma.masked_invalid(without_rare_values(problem.train.x))
    center, spread = x.mean(axis=0).filled(0), x.std(axis=0).filled(0)
    varies = spread > np.maximum(1e-100, 1e-13 * np.abs(center))
    # Subtracting a centre of some size absorbs the tiny values on which SQL would underflow.
    center = np.where(np.abs(center) < spread * 1e-9, spread * 1e-9, center)
    factor = varies / np.where(varies, spread, 1)
    kept = np.arange(len(center))
    if focus:
        scales = _importances(problem, Standardize(center, factor)) ** focus
        kept = np.sort(np.argsort(-scales, kind="stable")[:_MAX_COLUMNS])
        kept, factor = kept[scales[kept] >= _LEAST_SCALE], factor * scales
    return Select(kept), Standardize(center[kept], factor[kept])


def _ranking_rows(problem: Problem) -> Batch:
    return problem.train[: max(1000, _RANKING_CELLS // problem.train.x.shape[1])]


def _importances(problem: Problem, scale: Standardize) -> Floats:
    """As shares of the largest. Trees also see the columns that only matter together."""
    from sklearn.ensemble import ExtraTreesRegressor

    rows = _ranking_rows(problem)
    forest = ExtraTreesRegressor(15, min_samples_leaf=5, random_state=problem.seed)
    targets = centred_targets(problem)[: len(rows)]
    forest.fit(
        scale.apply(rows.x), targets[:, 0] if targets.shape[1] == 1 else targets, rows.weight
    )
    found = forest.feature_importances_ + 1e-12
    return np.asarray(found / found.max())


def distances_effort(problem: Problem, neighbours: Neighbours) -> float:
    n_scored = len(problem.valid or ()) + 200
    ranking = 1e-6 * _ranking_rows(problem).x.size * math.sqrt(problem.shape.n_outputs)
    return 0.03 + ranking + n_scored * (2e-8 * len(neighbours.mass) + 1e-9 * neighbours.points.size)


def scikit_means(neighbours: Neighbours, x: Floats) -> Floats:
    """The operator's outputs, from the neighbours that scikit-learn finds."""
    from sklearn.neighbors import BallTree

    tree, fade = BallTree(neighbours.points), neighbours.fade
    edges = tree.query(x, neighbours.count)[0][:, -1] ** 2 + NEAR
    found = tree.query_radius(x, np.sqrt(edges * (1 + fade)), return_distance=True)
    means = []
    for row, edge, near, distances in zip(x, edges, *found, strict=True):
        squares = distances**2 + NEAR
        faded = np.interp(squares / edge, [1, 1 + fade], [1, 0])
        weights = neighbours.mass[near] * faded / squares ** (neighbours.power / 2)
        tilts = neighbours.slopes[near] @ row[: neighbours.slopes.shape[1]]
        means.append(np.average(neighbours.values[near] + tilts[:, None], axis=0, weights=weights))
    return np.array(means)
