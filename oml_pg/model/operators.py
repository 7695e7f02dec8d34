"""The operators of a portable model, each with its array evaluation.

An operator maps a float64 matrix to another, row by row. Its fields are plain numbers, strings
and arrays, which is all that a stored model may hold.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from oml_pg.dataset import LARGEST_INPUT, Floats, Integers
from oml_pg.errors import FormatError

# PostgreSQL raises an error where exp() would underflow or overflow, so both evaluators clamp.
LARGEST_LOGIT = 50.0
LARGEST_EXPONENT = 300.0


def require(condition: object, problem: str) -> None:
    if not condition:
        raise FormatError(f"The model is damaged: {problem}.")


def require_indices(indices: Integers, stop: int) -> None:
    require(indices.dtype.kind == "i", "an index is not an integer")
    require(((indices >= 0) & (indices < stop)).all(), "an index is out of range")


class Operator(ABC):
    @abstractmethod
    def width(self, n_inputs: int) -> int:
        """The number of output columns. Raises `FormatError` if the fields do not fit."""

    @abstractmethod
    def apply(self, x: Floats) -> Floats: ...


@dataclass(frozen=True, eq=False)
class Features(Operator):
    """The model's input. Infinite and absurdly large values become missing."""

    n_features: int

    def width(self, n_inputs: int) -> int:
        return self.n_features

    def apply(self, x: Floats) -> Floats:
        require(x.shape[1] == self.n_features, "it expects another number of features")
        absurd = (x > LARGEST_INPUT) | (x < -LARGEST_INPUT)
        return np.where(absurd, np.nan, x) if absurd.any() else x


@dataclass(frozen=True, eq=False)
class Select(Operator):
    columns: Integers

    def width(self, n_inputs: int) -> int:
        require_indices(self.columns, n_inputs)
        return len(self.columns)

    def apply(self, x: Floats) -> Floats:
        return x.take(self.columns, axis=1)


@dataclass(frozen=True, eq=False)
class IsMissing(Operator):
    def width(self, n_inputs: int) -> int:
        return n_inputs

    def apply(self, x: Floats) -> Floats:
        return np.isnan(x).astype(np.float64)


@dataclass(frozen=True, eq=False)
class Lookup(Operator):
    """The row of `table` that a category's code names. The last row is for a missing one."""

    column: int
    table: Floats

    def width(self, n_inputs: int) -> int:
        require(0 <= self.column < n_inputs and self.table.ndim == 2, "a lookup does not fit")
        return int(self.table.shape[1])

    def apply(self, x: Floats) -> Floats:
        return self.table[table_rows(x[:, self.column], len(self.table))]


def table_rows(codes: Floats, n_rows: int) -> Integers:
    return np.asarray(np.fmin(codes, n_rows - 1).astype(np.intp))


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
        require(self.weights.shape == (n_inputs, *self.bias.shape), "weights do not fit")
        return len(self.bias)

    def apply(self, x: Floats) -> Floats:
        return x @ self.weights + self.bias


def _softmax(x: Floats) -> Floats:
    raised = np.exp(np.maximum(x - x.max(axis=1, keepdims=True), -LARGEST_LOGIT))
    return np.asarray(raised / raised.sum(axis=1, keepdims=True))


_LINKS: dict[str, Callable[[Floats], Floats]] = {
    "relu": lambda x: np.maximum(x, 0),
    "asinh": np.arcsinh,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x.clip(-LARGEST_LOGIT, LARGEST_LOGIT))),
    "softmax": _softmax,
    "expm1": lambda x: np.exp(x.clip(-LARGEST_EXPONENT, LARGEST_EXPONENT)) - 1,
}


@dataclass(frozen=True, eq=False)
class Link(Operator):
    function: str

    def width(self, n_inputs: int) -> int:
        require(self.function in _LINKS, f"the link {self.function!r} is unknown")
        return n_inputs

    def apply(self, x: Floats) -> Floats:
        return _LINKS[self.function](x)
