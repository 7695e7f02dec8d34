"""Fits on rows that lack some of the classes."""

from dataclasses import replace

import numpy as np

from oml_pg.algorithms.base import Fit, Problem
from oml_pg.dataset import Batch, Integers
from oml_pg.model.graph import Node
from oml_pg.model.operators import Affine, Operator, Select


def without_gaps(problem: Problem) -> tuple[Problem, list[Operator]]:
    """The problem on the classes that it has rows of, and the operators that undo that."""
    shape, train, valid = problem.shape, problem.train, problem.valid
    if not shape.task.has_classes or len(present := np.unique(train.y)) == shape.n_classes:
        return problem, []

    def recoded(rows: Batch) -> Batch:
        return replace(rows, y=np.searchsorted(present, rows.y).astype(np.float64))

    closed = replace(
        problem,
        shape=replace(shape, n_classes=len(present)),
        train=recoded(train),
        valid=None if valid is None else recoded(valid[np.isin(valid.y, present)] or train),
    )
    return closed, [_with_absent_classes(present.astype(np.intp), shape.n_classes, len(train))]


def _with_absent_classes(present: Integers, n_classes: int, n_rows: int) -> Affine:
    """Spreads the outputs over all classes, with half a row's chance for those never seen."""
    doubt = 0.5 / (n_rows + 1)
    placed = np.eye(n_classes)[present] * (1 - doubt)
    bias = np.where(placed.any(axis=0), 0, doubt / (n_classes - len(present)))
    if len(present) == 2:
        placed, bias = placed[1:] - placed[:1], bias + placed[0]
    shown = slice(1 if n_classes == 2 else 0, None)
    return Affine(placed[:, shown], bias[shown])


def certainty(features: Node) -> Fit:
    """The fit for rows that are all of one class."""
    nothing = features.then(Select(np.empty(0, np.intp)))
    graph = nothing.then(Affine(np.empty((0, 1)), np.ones(1)))
    return Fit(graph, lambda x: np.ones((len(x), 1)), effort=0.0)
