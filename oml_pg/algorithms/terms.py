"""Forward selection of a linear model's terms, among its columns and their squares and cubes."""

import math
from dataclasses import dataclass

import numpy as np

from oml_pg.algorithms.base import Problem
from oml_pg.algorithms.encoders import centred_targets
from oml_pg.dataset import Floats, Integers
from oml_pg.model.graph import Node, evaluate
from oml_pg.model.operators import Features, Link, Select

_MAX_CELLS = 6_000_000


@dataclass(frozen=True)
class Terms:
    raised: Integers
    """The columns whose squares, and then cubes, follow the columns themselves."""
    kept: Integers

    def node(self, inputs: tuple[Node, ...]) -> Node:
        bases = Node(Select(self.raised), inputs)
        powers = bases.then(Link("square")), bases.then(Link("cube"))
        return Node(Select(self.kept), (*inputs, *powers))

    def of_rows(self, x: Floats) -> Floats:
        return evaluate(self.node((Node(Features(x.shape[1])),)), x)


def select_terms(problem: Problem, with_powers: bool) -> tuple[Terms, float]:
    """Gives the terms that lower the BIC of a least-squares fit, and the effort spent."""
    width = problem.train.x.shape[1]
    rows = problem.train[: max(1000, _MAX_CELLS // (3 * width))]
    raised = np.flatnonzero([with_powers and len(np.unique(column)) > 3 for column in rows.x.T])
    x = Terms(raised, np.arange(width + 2 * len(raised))).of_rows(rows.x)
    both = np.hstack([x, centred_targets(problem)[: len(rows)]])
    both = (both - np.average(both, axis=0, weights=rows.weight)) * np.sqrt(rows.weight)[:, None]
    kept = _forward(both.T @ both, x.shape[1], len(rows))
    return Terms(raised, kept), 1e-10 * both.shape[1] ** 2 * (len(rows) + 20 * len(kept))


def _forward(products: Floats, n_terms: int, n_rows: int) -> Integers:
    """`products` is of the terms, then the targets. Each chosen term is swept out of it."""
    sizes = products.diagonal().copy()
    kept: list[int] = []
    while len(kept) < min(n_terms, max(1, n_rows - 2)):
        left = products.diagonal()[:n_terms]
        is_new = left > 1e-8 * sizes[:n_terms] + 1e-12
        gains = (products[:n_terms, n_terms:] ** 2).sum(axis=1) / np.where(is_new, left, np.inf)
        best, error = int(gains.argmax()), products.diagonal()[n_terms:].sum()
        least_gain = error * -math.expm1(-math.log(n_rows) / n_rows) + 1e-12 * n_rows
        if gains[best] <= least_gain:
            break
        kept.append(best)
        products = products - np.outer(products[best], products[best]) / left[best]
    return np.array(sorted(kept) or [int(gains.argmax())])
