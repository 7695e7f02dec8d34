"""The linear machine behind both SVMs, fitted by scikit-learn's liblinear in bounded memory.

The loss is the squared hinge, or the squared distance from the tube, which Newton's method solves
in time linear in the rows. A large table is fitted block by block, and the solutions are averaged.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from oml_pg.algorithms.base import Problem
from oml_pg.algorithms.solvers.calibration import calibrate, count_fits, places_in_class
from oml_pg.algorithms.space import Continuous, Settings
from oml_pg.dataset import Batch, Floats
from oml_pg.model.operators import Affine

_BLOCK_CELLS = 6_000_000
_MIN_BLOCK_ROWS = 3000
# A class with fewer rows than this for each block is given whole to every block.
_MIN_CLASS_ROWS = 20

EPSILON = Continuous(0.01, 1.0, log=True, regression_only=True)
"""Half the width of the tube, in standard deviations of the target."""


def fit_margins(
    problem: Problem,
    settings: Settings,
    train: Batch,
    width: int,
    expand: Callable[[Floats], Floats] = np.asarray,
) -> Affine:
    """From the `width` columns that `expand` makes of a row to its logits or its prediction."""
    solve = partial(solve_margins, problem, settings)
    n_blocks = math.ceil(len(train) / max(_MIN_BLOCK_ROWS, _BLOCK_CELLS // width))
    solutions = []
    for rows in _blocks(train, n_blocks, problem.task.has_classes):
        block = replace(rows, x=expand(rows.x))
        solutions.append(solve(block))
        if problem.limits.is_overdue():
            break
    margins = Affine(
        np.mean([solution.weights for solution in solutions], axis=0),
        np.mean([solution.bias for solution in solutions], axis=0),
    )
    if not problem.task.has_classes:
        return margins
    n_parameters = width // len(solutions)
    logits = calibrate(block, margins.apply, lambda rows: solve(rows).apply, n_parameters)
    return Affine(margins.weights @ logits.weights, logits.apply(margins.bias))


def margins_effort(problem: Problem, settings: Settings, width: int) -> float:
    """The effort for one row. A weaker penalty takes more steps."""
    shape = problem.shape
    fits = count_fits(shape.n_rows, width) if shape.task.has_classes else 1
    steps = float(np.clip(settings["complexity"], 0.1, 100) ** 0.3)
    return fits * (width + 10) * (2e-8 + 1.3e-7 * steps * shape.n_outputs)


def _blocks(train: Batch, n_blocks: int, by_class: bool) -> Iterator[Batch]:
    """Each block is weighted to stand for the whole table."""
    places, sizes = places_in_class(train.y if by_class else np.zeros(len(train)))
    is_shared = sizes < _MIN_CLASS_ROWS * n_blocks
    weighted = replace(train, weight=train.weight * np.where(is_shared, 1, n_blocks))
    for block in range(n_blocks):
        yield weighted[is_shared | (places % n_blocks == block)]


def solve_margins(problem: Problem, settings: Settings, rows: Batch) -> Affine:
    from sklearn.svm import LinearSVC, LinearSVR

    if problem.task.has_classes:
        machine = LinearSVC(penalty=settings.get("regularizer", "l2"))
    else:
        machine = LinearSVR(loss="squared_epsilon_insensitive", epsilon=settings["epsilon"])
    machine.set_params(
        C=settings["complexity"],
        dual=False,
        tol=settings.get("tolerance", 1e-4),
        max_iter=settings.get("iterations", 100),
        random_state=problem.seed,
    )
    machine.fit(rows.x, rows.y, sample_weight=rows.weight)
    return Affine(np.atleast_2d(machine.coef_).T, np.atleast_1d(machine.intercept_))
