"""The operators of a portable model, each with its array evaluation.

An operator maps a float64 matrix to another, row by row. Its fields are plain numbers, strings
and arrays, which is all that a stored model may hold.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from oml_pg.dataset import LARGEST_INPUT, Floats, Integers
from oml_pg.errors import FormatError

# PostgreSQL raises an error where exp() would underflow or overflow, so both evaluators clamp.
LARGEST_LOGIT = 50.0
LARGEST_EXPONENT = 300.0
LARGEST_BASE = 1e6
GELU_RATE = 0.851
"""With it, `x * (1 + tanh(rate * x)) / 2` is close to the Gaussian error linear unit."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise FormatError(f"The model is damaged: {problem}.")


def require_indices(indices: Integers, stop: int) -> None:
    require(indices.dtype.kind == "i", "an index is not an integer")
    require(((indices >= 0) & (indices < stop)).all(), "an index is out of range")


class Operator(ABC):
    def width(self, n_inputs: int) -> int:
        """The number of output columns. Raises `FormatError` if the fields do not fit."""
        return n_inputs

    @abstractmethod
    def apply(self, x: Floats) -> Floats: ...


def apply_all(operators: Iterable[Operator], x: Floats) -> Floats:
    for operator in operators:
        x = operator.apply(x)
    return x


@dataclass(frozen=True, eq=False)
class Features(Operator):
    """The model's input. Infinite and absurdly large values become missing."""

    n_features: int

    def width(self, n_inputs: int) -> int:
        require(self.n_features >= 0, "the number of features is negative")
        return self.n_features

    def apply(self, x: Floats) -> Floats:
        require(x.shape[1] == self.n_features, "it expects another number of features")
        absurd = (x > LARGEST_INPUT) | (x < -LARGEST_INPUT)
        return np.where(absurd, np.nan, x) if absurd.any() else x


@dataclass(frozen=True, eq=False)
class Select(Operator):
    columns: Integers

    def width(self, n_inputs: int) -> int:
        require(self.columns.ndim == 1, "a selection does not fit")
        require_indices(self.columns, n_inputs)
        return len(self.columns)

    def apply(self, x: Floats) -> Floats:
        return x.take(self.columns, axis=1)


@dataclass(frozen=True, eq=False)
class IsMissing(Operator):
    def apply(self, x: Floats) -> Floats:
        return np.isnan(x).astype(np.float64)


@dataclass(frozen=True, eq=False)
class Impute(Operator):
    """Each column's own value in place of a missing one."""

    values: Floats

    def width(self, n_inputs: int) -> int:
        require(self.values.shape == (n_inputs,), "the values for gaps do not fit")
        return n_inputs

    def apply(self, x: Floats) -> Floats:
        return np.where(np.isnan(x), self.values, x)


@dataclass(frozen=True, eq=False)
class Lookup(Operator):
    """The row of `table` that a category's code names. The last row is for a missing one."""

    column: int
    table: Floats

    def width(self, n_inputs: int) -> int:
        fits = 0 <= self.column < n_inputs and self.table.ndim == 2
        require(fits and len(self.table), "a lookup does not fit")
        return int(self.table.shape[1])

    def apply(self, x: Floats) -> Floats:
        return self.table[table_rows(x[:, self.column], len(self.table))]


def table_rows(codes: Floats, n_rows: int | Integers) -> Integers:
    return np.asarray(np.fmin(codes, n_rows - 1).clip(0).astype(np.intp))


@dataclass(frozen=True, eq=False)
class Bin(Operator):
    """A number's code: how many of the rising `edges` it reaches. A missing one stays missing."""

    column: int
    edges: Floats

    def width(self, n_inputs: int) -> int:
        fits = 0 <= self.column < n_inputs and self.edges.ndim == 1
        require(fits and (np.diff(self.edges) > 0).all(), "the edges of bins do not fit")
        return 1

    def apply(self, x: Floats) -> Floats:
        values = x[:, self.column, None]
        return np.where(np.isnan(values), np.nan, np.searchsorted(self.edges, values, "right"))


@dataclass(frozen=True, eq=False)
class Standardize(Operator):
    """`(x - center) * factor`, and 0 for a missing value."""

    center: Floats
    factor: Floats

    def width(self, n_inputs: int) -> int:
        require(self.center.shape == self.factor.shape == (n_inputs,), "a scaler does not fit")
        return n_inputs

    def apply(self, x: Floats) -> Floats:
        scaled = (x - self.center) * self.factor
        scaled[np.isnan(scaled)] = 0
        return scaled


@dataclass(frozen=True, eq=False)
class Affine(Operator):
    """`x @ weights + bias`: a linear model, a layer, a change of units or a blend."""

    weights: Floats
    bias: Floats

    def width(self, n_inputs: int) -> int:
        fits = self.bias.ndim == 1 and self.weights.shape == (n_inputs, len(self.bias))
        require(fits, "weights do not fit")
        return len(self.bias)

    def apply(self, x: Floats) -> Floats:
        return x @ self.weights + self.bias


@dataclass(frozen=True, eq=False)
class Gaussian(Operator):
    """`exp(-gamma * squared distance)` from a row to each of the `pivots`."""

    pivots: Floats
    gamma: float

    def width(self, n_inputs: int) -> int:
        require(self.pivots.shape[1:] == (n_inputs,) and self.gamma > 0, "a kernel does not fit")
        return len(self.pivots)

    @property
    def exponents(self) -> Affine:
        """The exponents without the part that all pivots share, `-gamma * |x|^2`."""
        return Affine(2 * self.gamma * self.pivots.T, -self.gamma * (self.pivots**2).sum(axis=1))

    def apply(self, x: Floats) -> Floats:
        exponents = self.exponents.apply(x) - self.gamma * (x**2).sum(axis=1, keepdims=True)
        return np.asarray(np.exp(exponents.clip(-LARGEST_LOGIT, 0)))


def _softmax(x: Floats) -> Floats:
    raised = np.exp(np.maximum(x - x.max(axis=1, keepdims=True), -LARGEST_LOGIT))
    return np.asarray(raised / raised.sum(axis=1, keepdims=True))


_LINKS: dict[str, Callable[[Floats], Floats]] = {
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x * (1 + np.tanh(GELU_RATE * x)) / 2,
    "asinh": np.arcsinh,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x.clip(-LARGEST_LOGIT, LARGEST_LOGIT))),
    "tanh": np.tanh,
    "bipolar": lambda x: np.tanh(x / 2),
    "square": lambda x: x.clip(-LARGEST_BASE, LARGEST_BASE) ** 2,
    "cube": lambda x: x.clip(-LARGEST_BASE, LARGEST_BASE) ** 3,
    "softmax": _softmax,
    "exp": lambda x: np.exp(x.clip(-LARGEST_LOGIT, LARGEST_LOGIT)),
    "log1p": lambda x: np.log(1 + np.maximum(x, 0)),
    "expm1": lambda x: np.exp(x.clip(-LARGEST_EXPONENT, LARGEST_EXPONENT)) - 1,
}


@dataclass(frozen=True, eq=False)
class Link(Operator):
    function: str

    def width(self, n_inputs: int) -> int:
        require(self.function in _LINKS, f"the link {self.function!r} is unknown")
        require(n_inputs or self.function != "softmax", "a softmax has no input")
        return n_inputs

    def apply(self, x: Floats) -> Floats:
        return _LINKS[self.function](x)
