"""Stepwise selection of a linear model's terms, among its columns and their squares and cubes."""

import math
from dataclasses import dataclass

import numpy as np

from oml_pg.algorithms.base import Problem
from oml_pg.algorithms.preprocessing.encoders import centred_targets
from oml_pg.algorithms.space import Settings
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


def select_terms(problem: Problem, settings: Settings) -> tuple[Terms, float]:
    """Gives the terms that lower a least-squares fit's BIC, AIC or RIC, and the effort spent."""
    with_powers = settings.get("add_powers", False)
    width = problem.train.x.shape[1]
    rows = problem.train[: max(1000, _MAX_CELLS // (3 * width))]
    raised = np.flatnonzero([with_powers and len(np.unique(column)) > 3 for column in rows.x.T])
    n_offered = width + (settings.get("degree", 3) - 1) * len(raised)
    x = Terms(raised, np.arange(n_offered)).of_rows(rows.x)
    products = cross_products(x, centred_targets(problem)[: len(rows)], rows.weight)
    prices = {"bic": math.log(len(rows)), "aic": 2.0, "ric": 2 * math.log(max(2, n_offered))}
    price, fit = prices[settings.get("criterion", "bic")], StepwiseFit(products, n_offered)
    most = min(settings.get("max_terms", n_offered), max(1, len(rows) // 2))
    kept = _stepwise(fit, len(rows), price, most, settings.get("prunes", True))
    return Terms(raised, kept), 1e-10 * len(products) ** 2 * (len(rows) + 20 * len(kept))


def cross_products(x: Floats, targets: Floats, weight: Floats) -> Floats:
    both = np.hstack([x, targets])
    both = (both - np.average(both, axis=0, weights=weight)) * np.sqrt(weight)[:, None]
    return both.T @ both


class StepwiseFit:
    """A least-squares fit that terms enter and leave, from the `cross_products` alone."""

    def __init__(self, products: Floats, n_terms: int) -> None:
        self._products, self._n_terms = products.copy(), n_terms
        self._floors = 1e-8 * products.diagonal()[:n_terms] + 1e-12
        self.is_in = np.zeros(n_terms, bool)

    @property
    def error(self) -> float:
        """With a floor, so that rounding decides nothing once the fit is exact."""
        return max(float(self._products.diagonal()[self._n_terms :].sum()), 1e-8)

    def changes(self) -> Floats:
        """What toggling each term adds to the error. 0 for one that the others span."""
        size = self._n_terms
        pivots = self._products.diagonal()[:size]
        pivots = np.where(self.is_in | (pivots > self._floors), pivots, np.inf)
        return np.asarray(-(self._products[:size, size:] ** 2).sum(axis=1) / pivots)

    def toggle(self, term: int) -> None:
        own, pivot = self._products[term].copy(), self._products[term, term]
        self._products -= np.outer(own, own / pivot)
        self._products[term] = self._products[:, term] = own / abs(pivot)
        self._products[term, term] = -1 / pivot
        self.is_in[term] ^= True


def _stepwise(fit: StepwiseFit, n_rows: int, price: float, most: int, prunes: bool) -> Integers:
    """Adds or drops the term that most lowers `n log(error) + price * terms`, while one does."""
    for _ in range(4 * len(fit.is_in)):
        ratios = np.maximum(fit.error + fit.changes(), 1e-8) / fit.error
        entry = price if fit.is_in.sum() < most else np.inf
        changes = n_rows * np.log(ratios) + np.where(fit.is_in, -price if prunes else np.inf, entry)
        if changes.min() >= 0:
            break
        fit.toggle(int(changes.argmin()))
    return np.flatnonzero(fit.is_in) if fit.is_in.any() else fit.changes().argsort()[:1]
