"""Friedman's multivariate adaptive regression splines: grow products of hinges, then prune them.

Terms are chosen by least squares, on class indicators where there are classes. scikit-learn then
fits a linear or logistic regression on them.
"""

from dataclasses import replace

import numpy as np

from oml_pg.algorithms.base import Fit, Portfolio, Problem, define_algorithm
from oml_pg.algorithms.glm import AT_OPTIMUM, fit_weights
from oml_pg.algorithms.preprocessing.encoders import (
    STANDARDIZE,
    bin_edges,
    centred_targets,
    dense_max_rows,
)
from oml_pg.algorithms.solvers.term_selection import StepwiseFit, cross_products
from oml_pg.algorithms.space import Continuous, Discrete, Settings, Space
from oml_pg.dataset import Batch, Floats, Integers
from oml_pg.model.graph import Node
from oml_pg.model.transforms import MAX_DEGREE, Hinges

_MAX_TERMS = 100
_KNOTS, _MAX_HINGES = 24, 2000
_MAX_CELLS = 5_000_000
# A term on fewer rows would follow their noise, and extrapolate it.
_MIN_SUPPORT = 15

SPACE: Space = {
    "max_terms": Discrete(4, _MAX_TERMS, log=True),
    "degree": Discrete(1, MAX_DEGREE),
    "knot_cost": Continuous(1.0, 8.0, log=True),
}
PORTFOLIO: Portfolio = [(40, 2, 3.0), (40, 1, 2.0)]

Term = tuple[int, ...]
"""The hinges whose product it is."""


def _fit(problem: Problem, settings: Settings) -> Fit:
    hinges = _candidates(problem.train.x)
    rows = problem.train[: max(1000, _MAX_CELLS // len(hinges.columns))]
    targets = centred_targets(problem)[: len(rows)]
    grown = _grow(hinges, rows, targets, problem, settings)
    products = cross_products(_multiplied(hinges, grown).apply(rows.x), targets, rows.weight)
    kept = _prune(products, len(grown), len(rows), settings["knot_cost"])
    terms = _multiplied(hinges, [grown[index] for index in kept])

    x = terms.apply(problem.train.x)
    # A penalty that only matters where the classes are separable.
    penalty = {"penalty": 0.01, **AT_OPTIMUM} if problem.task.has_classes else {}
    linear = replace(problem, valid=None).through([Node(terms, problem.inputs)], x)
    fit = fit_weights(linear, {**penalty, **settings})
    effort = len(rows) * len(hinges.columns) * (5e-8 + len(grown) * (3e-9 + 2e-10 * len(grown)))
    return replace(fit, library=lambda x: fit.library(terms.apply(x)), effort=fit.effort + effort)


def _candidates(x: Floats) -> Hinges:
    """Every single hinge. Hinge `n` and hinge `n ^ 1` mirror each other."""
    n_bins = int(np.clip(_MAX_HINGES / 2 / x.shape[1], 2, _KNOTS))
    knots = [bin_edges(column, n_bins) for column in x.T]
    columns = np.repeat(np.arange(x.shape[1]), [2 * len(own) for own in knots])
    signs = np.resize([1, -1], len(columns))
    return Hinges(columns[:, None], np.hstack(knots).repeat(2)[:, None], signs[:, None])


def _multiplied(hinges: Hinges, terms: list[Term]) -> Hinges:
    degree = max(map(len, terms))
    at = np.array([[*term, *[-1] * (degree - len(term))] for term in terms])
    return Hinges(hinges.columns[at, 0], hinges.knots[at, 0], hinges.signs[at, 0] * (at >= 0))


def _grow(
    hinges: Hinges, rows: Batch, targets: Floats, problem: Problem, settings: Settings
) -> list[Term]:
    """Adds the best product of a term and a hinge, and its mirror, until there are enough."""
    growth = _Growth(hinges, rows, targets, settings["degree"])
    most = min(settings["max_terms"], len(rows) // 2)
    while len(growth.terms) < most and (best := growth.best()):
        parent, hinge = best
        growth.add(parent, hinge)
        if len(growth.terms) < most and growth.is_open(parent)[hinge ^ 1]:
            growth.add(parent, hinge ^ 1)
        if problem.limits.is_overdue():
            break
    return growth.terms or [(0,)]


class _Growth:
    """Keeps, for every parent times every hinge, the part that the terms do not yet span."""

    def __init__(self, hinges: Hinges, rows: Batch, targets: Floats, degree: int) -> None:
        self.terms: list[Term] = []
        self._columns, self._degree = hinges.columns[:, 0], degree
        self._hinges = hinges.apply(rows.x)
        self._squares, self._support = self._hinges**2, (self._hinges > 0).astype(np.float32)
        root = np.sqrt(rows.weight)
        self._basis = (root / np.linalg.norm(root))[None]  # Orthonormal, a row a term.
        self._residuals = targets * root[:, None]
        self._residuals -= self._basis.T @ (self._basis @ self._residuals)
        self._least_gain = 1e-9 * (self._residuals**2).sum()
        self._parents: dict[Term, Floats] = {}
        self._floors: dict[Term, Floats] = {}
        self._unspanned: dict[Term, Floats] = {}
        self._overlaps: dict[Term, Floats] = {}
        self._add_parent((), root)

    def is_open(self, parent: Term) -> Floats:
        return np.asarray(self._unspanned[parent] > self._floors[parent])

    def best(self) -> tuple[Term, int] | None:
        gains = {
            parent: (overlaps**2).sum(axis=0)
            / np.where(self.is_open(parent), self._unspanned[parent], np.inf)
            for parent, overlaps in self._overlaps.items()
        }
        parent = max(gains, key=lambda term: gains[term].max())
        hinge = int(gains[parent].argmax())
        return (parent, hinge) if gains[parent][hinge] > self._least_gain else None

    def add(self, parent: Term, hinge: int) -> None:
        values = self._parents[parent] * self._hinges[:, hinge]
        new = values - (self._basis @ values) @ self._basis
        new /= np.linalg.norm(new)
        explained = new @ self._residuals
        self._residuals -= np.outer(new, explained)
        self._basis = np.vstack([self._basis, new])
        spanned = (np.array(list(self._parents.values())) * new) @ self._hinges
        for term, own in zip(self._parents, spanned, strict=True):
            self._unspanned[term] -= own**2
            self._overlaps[term] -= np.outer(explained, own)
        self.terms.append(term := (*parent, hinge))
        if len(term) < self._degree:
            self._add_parent(term, values)

    def _add_parent(self, term: Term, values: Floats) -> None:
        sizes = values**2 @ self._squares
        n_rows = (values > 0).astype(np.float32) @ self._support
        is_barred = np.isin(self._columns, self._columns[list(term)])
        is_barred |= n_rows < min(_MIN_SUPPORT, len(values) / 4)
        self._parents[term] = values
        self._floors[term] = np.where(is_barred, np.inf, 1e-6 * sizes)
        self._unspanned[term] = sizes - (((self._basis * values) @ self._hinges) ** 2).sum(axis=0)
        self._overlaps[term] = (self._residuals.T * values) @ self._hinges


def _prune(products: Floats, n_terms: int, n_rows: int, knot_cost: float) -> Integers:
    """Drops terms one by one, and gives the set with the least generalised cross-validation."""
    fit = StepwiseFit(products, n_terms)
    for term in range(n_terms):
        if fit.changes()[term] < 0:
            fit.toggle(term)
    best, least = np.zeros(1, np.intp), np.inf
    while len(kept := np.flatnonzero(fit.is_in)):
        freedom = n_rows - 1 - len(kept) * (1 + knot_cost / 2)
        if freedom > 0 and fit.error / freedom**2 <= least:
            best, least = kept, fit.error / freedom**2
        fit.toggle(kept[fit.changes()[kept].argmin()])
    return best


MARS = define_algorithm(
    "mars",
    STANDARDIZE,
    SPACE,
    PORTFOLIO,
    _fit,
    max_rows=lambda shape: min(dense_max_rows(shape), 10 * _MAX_CELLS // _MAX_TERMS // MAX_DEGREE),
    tuning_gain=0.3,
    is_default=False,
)
