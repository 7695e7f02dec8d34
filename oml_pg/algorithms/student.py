"""A small network that learns the outputs of a costly model, on real rows and on made-up ones.

A made-up row takes some of its values from a row like it (Buciluă, Caruana and Niculescu-Mizil,
"Model compression", 2006).
"""

from dataclasses import dataclass, replace

import numpy as np

from oml_pg.algorithms.base import Algorithm, Fit, Problem, Signal
from oml_pg.algorithms.nn import SPLINE_NN
from oml_pg.algorithms.preprocessing.encoders import SQUASH, UNCHANGED, dense_max_rows
from oml_pg.algorithms.space import Settings
from oml_pg.dataset import Batch, Floats, Integers
from oml_pg.metrics.scores import EPSILON
from oml_pg.model.graph import Node, evaluate
from oml_pg.model.operators import Affine

_NETWORK: Settings = {
    "layers": 2,
    "pieces": 24,
    "weight_decay": 0.003,
    "scaling_rate": 2.0,
    "batch_size": 256,
    "cost_share": 0.95,
}
SIZES: tuple[Settings, ...] = (
    {"width": 40, "curves": 1, "learning_rate": 0.013},
    {"width": 112, "curves": 2, "learning_rate": 0.007},
)
_CHECKED_ROWS, _MAX_CELLS = 1000, 8_000_000
_LABELLING_SHARE, _EFFORT_A_MICROSECOND = 0.3, 8e-9
_COMPARED_ROWS, _NEIGHBOURS, _MOST_SWAPPED = 500, 3, 0.6


@dataclass(frozen=True)
class Teacher:
    graph: Node
    rival: Node
    """What would be deployed in place of a student."""
    places: Integers
    """For each feature of those graphs, its place among the student's."""
    microseconds: float
    later_rows: Floats
    """In a split by time: rows as production will have them. The student is judged on those."""


def _fit(problem: Problem, settings: Settings) -> Fit:
    """It learns how far it, and the rival, are from the teacher on rows that neither has seen."""
    teacher, random = settings["teacher"], np.random.default_rng(problem.seed)
    nodes, _ = SQUASH.fit(problem, {})
    width = sum(node.width for node in nodes)
    row_effort = _EFFORT_A_MICROSECOND * (teacher.microseconds + 300 + 12 * width)
    affordable = _LABELLING_SHARE * problem.limits.effort / row_effort
    n_rows = int(max(2 * _CHECKED_ROWS, min(affordable, _MAX_CELLS / width)))
    real, later = problem.train.x[: 2 * n_rows // 3], teacher.later_rows[: n_rows // 4]

    def like(rows: Floats, count: int) -> Floats:
        return _made_up(rows, evaluate(nodes, rows), count, random)

    parts = [real, like(real, n_rows - len(real))]
    if len(later):
        parts.append(like(later, n_rows // 3))
    checked = like(later if len(later) else real[: 2 * _CHECKED_ROWS], _CHECKED_ROWS)
    # The first rows set the knots of the network's curves.
    x = random.permutation(np.vstack(parts))

    def outputs(graph: Node, rows: Floats) -> Floats:
        return _as_posed(evaluate(graph, rows[:, teacher.places]), problem)

    taught = Batch(evaluate(nodes, x), outputs(teacher.graph, x), np.ones(len(x)))
    limits = replace(problem.limits, effort=problem.limits.effort - row_effort * n_rows / 2)
    lesson = replace(problem, inputs=nodes, train=taught, limits=limits)
    fit = SPLINE_NN.fit(lesson, {**_NETWORK, **settings})
    right = outputs(teacher.graph, checked)
    given = {"own": evaluate(fit.graph, checked), "rival": outputs(teacher.rival, checked)}
    return Fit(
        fit.graph,
        lambda rows: fit.library(evaluate(nodes, rows)),
        fit.effort + row_effort * n_rows,
        {name: _divergence(right, found, problem) for name, found in given.items()},
    )


def _made_up(x: Floats, scaled: Floats, count: int, random: np.random.Generator) -> Floats:
    """A row's neighbours are sought among a few hundred others, so that the time stays linear."""
    scaled, near = scaled.astype(np.float32), []
    for start in range(0, len(x), _COMPARED_ROWS):
        others = random.permutation(len(x))[:_COMPARED_ROWS]
        far = np.square(scaled[others]).sum(axis=1)
        far = far - 2 * scaled[start : start + _COMPARED_ROWS] @ scaled[others].T
        far[others == np.arange(start, start + len(far))[:, None]] = np.inf
        size = min(_NEIGHBOURS, len(others))
        near.append(others[np.argpartition(far, size - 1, axis=1)[:, :size]])
    rows = random.integers(len(x), size=count)
    partners = np.vstack(near)[rows, random.integers(size, size=count)]
    is_swapped = random.random((count, x.shape[1])) < _MOST_SWAPPED * random.random((count, 1))
    return np.where(is_swapped, x[partners], x[rows])


def _as_posed(outputs: Floats, problem: Problem) -> Floats:
    """Undoes `problem.restore`."""
    if problem.task.has_classes:
        return outputs
    unit, *from_logs = problem.restore
    assert isinstance(unit, Affine)
    values = np.log1p(outputs.clip(EPSILON - 1)) if from_logs else outputs
    return np.asarray((values - unit.bias) / unit.weights[0])


def _divergence(right: Floats, found: Floats, problem: Problem) -> float:
    """What the loss gains if the teacher is right: the log loss, or else the squared error."""
    if not problem.task.has_classes:
        unit = problem.restore[0]
        assert isinstance(unit, Affine)
        return float(np.square((right - found) * unit.weights[0]).mean())
    if right.shape[1] == 1:
        right, found = np.hstack([right, 1 - right]), np.hstack([found, 1 - found])
    return float((right * np.log(right.clip(EPSILON) / found.clip(EPSILON))).sum(axis=1).mean())


STUDENT = Algorithm(
    "student", Signal.FEATURES, UNCHANGED, {}, lambda shape: [*SIZES], _fit, dense_max_rows
)
