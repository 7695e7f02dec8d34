"""Operators that transform numbers: piecewise-linear curves, hinges, products and scalers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from oml_pg.dataset import Floats, Integers
from oml_pg.model.operators import LARGEST_BASE, Operator, require, require_indices


@dataclass(frozen=True, eq=False)
class Curves(Operator):
    """Straight pieces between rising `knots`, level beyond them. NaN counts as past the last."""

    column: int
    knots: Floats
    values: Floats
    """(knots, curves)."""

    def width(self, n_inputs: int) -> int:
        require(
            0 <= self.column < n_inputs
            and self.values.ndim == 2
            and self.knots.shape == self.values.shape[:1]
            and len(self.knots) >= 2
            and (np.diff(self.knots) > 1e-100).all(),
            "the curves do not fit",
        )
        return int(self.values.shape[1])

    @property
    def slopes(self) -> Floats:
        return np.asarray(np.diff(self.values, axis=0) / np.diff(self.knots)[:, None])

    def apply(self, x: Floats) -> Floats:
        at = np.fmin(x[:, self.column], self.knots[-1]).clip(self.knots[0])
        piece = np.searchsorted(self.knots[1:-1], at, "right")
        run = (at - self.knots[piece])[:, None]
        return np.asarray(self.values[piece] + run * self.slopes[piece])


@dataclass(frozen=True, eq=False)
class CurveSums(Operator):
    """The sum over all columns of each one's own `Curves`, which SQL computes in one loop."""

    ends: Integers
    """Where each column's rows of `knots` and `values` end."""
    knots: Floats
    values: Floats
    for_missing: Floats
    """(columns, curves)."""

    @classmethod
    def of(cls, curves: Sequence[Curves], for_missing: Floats) -> Self:
        knots, values = [one.knots for one in curves], [one.values for one in curves]
        return cls(np.cumsum([*map(len, knots)]), np.hstack(knots), np.vstack(values), for_missing)

    @cached_property
    def curves(self) -> list[Curves]:
        parts = (np.split(array, self.ends[:-1]) for array in (self.knots, self.values))
        return [Curves(column, *own) for column, own in enumerate(zip(*parts, strict=True))]

    def width(self, n_inputs: int) -> int:
        require(
            self.ends.shape == (n_inputs,)
            and n_inputs
            and (self.knots.ndim, self.values.ndim) == (1, 2)
            and self.ends[-1] == len(self.knots) == len(self.values)
            and self.for_missing.shape == (n_inputs, self.values.shape[1]),
            "the curves do not fit",
        )
        require_indices(self.ends, len(self.knots) + 1)
        return min(curves.width(n_inputs) for curves in self.curves)

    def apply(self, x: Floats) -> Floats:
        sums = np.zeros((len(x), self.values.shape[1]))
        for curves, missing in zip(self.curves, self.for_missing, strict=True):
            sums += np.where(np.isnan(x[:, curves.column, None]), missing, curves.apply(x))
        return sums


MAX_DEGREE = 3


@dataclass(frozen=True, eq=False)
class Hinges(Operator):
    """Products of `max(0, sign * (x[column] - knot))`. All arrays are (terms, factors)."""

    columns: Integers
    knots: Floats
    signs: Integers
    """0 where a term has fewer factors."""

    def width(self, n_inputs: int) -> int:
        require(
            self.columns.shape == self.knots.shape == self.signs.shape
            and self.columns.ndim == 2
            and 1 <= self.columns.shape[1] <= MAX_DEGREE
            and np.isin(self.signs, (-1, 0, 1)).all(),
            "the hinges do not fit",
        )
        require_indices(self.columns, n_inputs)
        return len(self.columns)

    def apply(self, x: Floats) -> Floats:
        factors = (self.signs * (x[:, self.columns] - self.knots)).clip(0, LARGEST_BASE)
        return np.asarray(np.where(self.signs, factors, 1).prod(axis=2))


# PostgreSQL raises an error where a product would underflow or overflow.
LEAST_FACTOR, LARGEST_FACTOR = 1e-30, 1e15


@dataclass(frozen=True, eq=False)
class Products(Operator):
    """For each row of `pairs`, the product of those two columns. None may be missing."""

    pairs: Integers

    def width(self, n_inputs: int) -> int:
        require(self.pairs.shape[1:] == (2,), "the pairs of a product do not fit")
        require_indices(self.pairs, n_inputs)
        return len(self.pairs)

    def apply(self, x: Floats) -> Floats:
        factors = np.where(np.abs(x) < LEAST_FACTOR, 0, x.clip(-LARGEST_FACTOR, LARGEST_FACTOR))
        return factors[:, self.pairs[:, 0]] * factors[:, self.pairs[:, 1]]


@dataclass(frozen=True, eq=False)
class Rescale(Operator):
    """`(x * factor - center) / divisor`.

    In this order it rounds as scikit-learn's scalers do, so a value on a later threshold stays
    on its side.
    """

    factor: Floats
    center: Floats
    divisor: Floats

    def width(self, n_inputs: int) -> int:
        fits = self.factor.shape == self.center.shape == self.divisor.shape == (n_inputs,)
        require(fits and self.divisor.all(), "a scaler does not fit")
        return n_inputs

    def apply(self, x: Floats) -> Floats:
        return (x * self.factor - self.center) / self.divisor


@dataclass(frozen=True, eq=False)
class MissingAt(Operator):
    """Makes one value missing. A stored table holds finite numbers only, so it needs a mark."""

    mark: float

    def apply(self, x: Floats) -> Floats:
        return np.where(x == self.mark, np.nan, x)
