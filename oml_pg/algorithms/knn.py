"""Nearest neighbours, for both tasks. The model keeps training rows."""

import math

import numpy as np

from oml_pg.algorithms.base import Fit, Portfolio, Problem, define_algorithm, trim_to_cost
from oml_pg.algorithms.preprocessing.encoders import ORDER_LEVELS
from oml_pg.algorithms.solvers.distances import FOCUS, distances_effort, place_rows, scikit_means
from oml_pg.algorithms.space import Categorical, Discrete, Settings, Space
from oml_pg.dataset import Batch, Floats, Integers, Shape
from oml_pg.model.graph import chain
from oml_pg.model.operators import apply_all
from oml_pg.model.pivots import Neighbours

MAX_KEPT_ROWS = 20_000
_ROWS_TO_CALIBRATE = 1000
_TIED = 1e-5  # Squared distances this close count as equal.

SPACE: Space = {
    "neighbours": Discrete(1, 100, log=True),
    "weighting": Categorical(("distance", "uniform")),
    "focus": FOCUS,
}


def _portfolio(shape: Shape) -> Portfolio:
    count = int(np.clip(math.sqrt(shape.n_rows / shape.n_outputs) / 2, 5, 15))
    return [(count, "distance", 0.5), (5, "uniform", 0.0)]


def _fit(problem: Problem, settings: Settings) -> Fit:
    train, shape = problem.train[:MAX_KEPT_ROWS], problem.shape
    placement = place_rows(problem, settings["focus"])
    points, values = apply_all(placement, train.x), train.y[:, None]
    if shape.task.has_classes:
        values = (values == np.arange(shape.n_classes)).astype(np.float64)
    power = int(settings["weighting"] == "distance")

    def nearest(rows: Integers, values: Floats) -> Neighbours:
        kept = points[rows], train.weight[rows], values[rows], np.empty((len(rows), 0))
        return Neighbours(*kept, int(min(len(rows), settings["neighbours"])), power, _TIED)

    def first(size: int) -> Neighbours:
        return nearest(np.arange(size), values[:, -shape.n_outputs :])

    placed = chain(problem.inputs, placement)
    _, size = trim_to_cost(lambda size: placed.then(first(size)), len(train), problem.limits)
    if shape.task.has_classes:
        tried, voters = _set_aside(train, problem.seed)
        votes = nearest(voters[:size], values).apply(points[tried])
        values = _with_doubt(values, train.weight, tried, votes, settings["neighbours"])
    final = first(size)
    return Fit(
        placed.then(final),
        lambda x: scikit_means(final, apply_all(placement, x)),
        distances_effort(problem, final),
    )


def _set_aside(train: Batch, seed: int) -> tuple[Integers, Integers]:
    """The rows on which to try the votes, and the rows that vote."""
    shuffled = np.random.default_rng(seed).permutation(len(train))
    tried, voters = np.split(shuffled, [min(_ROWS_TO_CALIBRATE, max(1, len(train) // 5))])
    pattern = np.unique(np.nan_to_num(train.x, nan=np.inf), axis=0, return_inverse=True)[1]
    # Where copies differ in weight, as in a table of counts, setting the heavy one aside would
    # leave the light one to outvote it. No new row meets that, so such copies do not vote.
    is_counts = len(np.unique(np.column_stack([pattern, train.weight]), axis=0)) > pattern.max() + 1
    others = voters[~np.isin(pattern[voters], pattern[tried])]
    return tried, others if is_counts and len(others) else voters


def _with_doubt(
    classes: Floats, weight: Floats, tried: Integers, votes: Floats, count: int
) -> Floats:
    """Votes are too sure, so each is mixed with the classes' shares, as far as that pays.

    `votes` are for the rows in `tried`, from other rows.
    """
    shares = (weight @ classes + 1e-3) / (weight.sum() + 1e-3 * classes.shape[1])
    actual, weight = classes[tried], weight[tried]
    doubts = np.geomspace(0.2 / (count + 1), 0.99, 30)[:, None]
    chances = (1 - doubts) * (votes * actual).sum(axis=1) + doubts * (actual @ shares)
    doubt = doubts[(np.log(chances) @ weight).argmax()]
    return np.asarray((1 - doubt) * classes + doubt * shares)


KNN = define_algorithm(
    "knn",
    ORDER_LEVELS,
    SPACE,
    _portfolio,
    _fit,
    max_rows=lambda shape: MAX_KEPT_ROWS,
    tuning_gain=0.5,
    is_default=False,
)
