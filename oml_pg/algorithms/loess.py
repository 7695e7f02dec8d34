"""Local linear regression with tricube weights.

A regression for each scored row would be too slow in SQL. So one is fitted at each of some training
rows, and a row gets a blend of the nearest of these planes.
"""

import math

import numpy as np

from oml_pg.algorithms.base import Fit, Portfolio, Problem, define_algorithm, trim_to_cost
from oml_pg.algorithms.preprocessing.encoders import ORDER_LEVELS
from oml_pg.algorithms.solvers.distances import FOCUS, distances_effort, place_rows, scikit_means
from oml_pg.algorithms.space import Continuous, Settings, Space
from oml_pg.dataset import Batch, Floats
from oml_pg.model.graph import Node, chain
from oml_pg.model.operators import apply_all
from oml_pg.model.pivots import Neighbours

MAX_KEPT_ROWS = 500
_MAX_ROWS = 20_000
_ROWS_PER_SLOPE = 3
_MAX_BLENDED = 12

SPACE: Space = {
    "span": Continuous(0.01, 1.0, log=True),
    "penalty": Continuous(1e-6, 1.0, log=True),
    "focus": FOCUS,
}
PORTFOLIO: Portfolio = [(0.3, 0.003, 0.4), (0.07, 0.01, 0.4)]


def _fit(problem: Problem, settings: Settings) -> Fit:
    placement = place_rows(problem, settings["focus"])
    rows = problem.train[:_MAX_ROWS]
    rows = Batch(apply_all(placement, rows.x), rows.y, rows.weight)
    width = rows.x.shape[1]
    n_near = min(len(rows), max(int(settings["span"] * len(rows)), _ROWS_PER_SLOPE * (width + 1)))
    anchors = rows.x[np.sort(np.unique(rows.x, axis=0, return_index=True)[1])[:MAX_KEPT_ROWS]]
    planes = np.zeros((len(anchors), 1 + width))

    def nearest(size: int) -> Neighbours:
        kept = anchors[:size], np.ones(size), planes[:size, :1], planes[:size, 1:]
        return Neighbours(*kept, min(size, 2 * width, _MAX_BLENDED), power=2, fade=0.3)

    placed = chain(problem.inputs, placement)
    _, size = trim_to_cost(lambda size: placed.then(nearest(size)), len(anchors), problem.limits)
    for index in range(size):
        planes[index] = _local_plane(rows, anchors[index], n_near, settings["penalty"])
        if problem.limits.is_overdue():
            size = index + 1
            break
    plane_effort = 2e-4 + 4e-9 * len(rows) * (width + 5) + 1e-8 * n_near * math.sqrt(width**3)
    return Fit(
        Node(nearest(size), (placed,)),
        lambda x: scikit_means(nearest(size), apply_all(placement, x)),
        distances_effort(problem, nearest(size)) + size * plane_effort,
    )


def _local_plane(rows: Batch, anchor: Floats, n_near: int, penalty: float) -> Floats:
    """The intercept, then the slopes. The penalty is relative to the spread of the near rows."""
    gaps = rows.x - anchor
    squares = np.einsum("ij,ij->i", gaps, gaps)
    # Where the nearest rows are all copies of the anchor, they alone decide.
    reach = max(np.partition(squares, n_near - 1)[n_near - 1], 1e-18)
    near = np.flatnonzero(squares < reach)
    weight = rows.weight[near] * (1 - (squares[near] / reach) ** 1.5) ** 3
    weight /= weight.sum()
    center, level = weight @ rows.x[near], weight @ rows.y[near]
    x = rows.x[near] - center
    spread = (x.T * weight) @ x + penalty * reach / len(anchor) * np.eye(len(anchor))
    slopes = np.linalg.solve(spread, (weight * (rows.y[near] - level)) @ x)
    slopes[np.abs(slopes) < 1e-30] = 0  # SQL would underflow.
    return np.append(level - slopes @ center, slopes)


LOESS = define_algorithm(
    "loess",
    ORDER_LEVELS,
    SPACE,
    PORTFOLIO,
    _fit,
    max_rows=lambda shape: _MAX_ROWS,
    tuning_gain=0.5,
    is_default=False,
    does_classification=False,
)
