"""A feed-forward network under training: its weights, its gradient and Adam's step.

It is written in NumPy because scikit-learn's has no dropout and cannot learn its input curves.
Signals are (units, rows), and each layer's last column is its bias.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oml_pg.algorithms.base import Problem
from oml_pg.dataset import Floats, Integers
from oml_pg.metrics.table import Loss
from oml_pg.model.graph import Node
from oml_pg.model.operators import GELU_RATE, Affine
from oml_pg.model.transforms import Curves

Values = NDArray[Any]
"""In float32 while training, and in float64 for the finished model."""

_FEW_VALUES = 4
_ROWS_FOR_KNOTS = 5000
_MAX_COLUMNS, _MANY_COLUMNS = 100, 24
CURVES = 3
_LEAST_PIECE = 1e-4
_MOMENTUM, _MEMORY = 0.9, 0.99
# Masks and noise are slices of one draw, which is this many batches long.
_DRAWN_BATCHES = 8


@dataclass(frozen=True)
class Design:
    widths: Sequence[int]
    activation: str
    """relu, gelu, tanh or identity."""
    batch_size: int
    learning_rate: float
    penalty: float = 0.0
    """On the squared weights, against the summed loss of a batch."""
    weight_decay: float = 0.0
    dropout: float = 0.0
    noise: float = 0.0
    smoothing: float = 0.0
    """The share of each label that goes to all classes."""
    scaling_rate: float = 0.0
    """How much faster than the weights each input's own factor is learned."""


class NumericEmbeddings:
    """The curves that a network learns of each number, which let it draw a sharp step.

    The knots are at each number's quantiles. With no pieces, nothing is bent.
    """

    def __init__(self, x: Floats, n_pieces: int, most_curves: int = CURVES) -> None:
        x = x[:_ROWS_FOR_KNOTS]
        wanted = range(x.shape[1] if n_pieces else 0)
        varied = [n for n in wanted if len(np.unique(x[:, n])) > _FEW_VALUES]
        self.columns = np.array(varied[:_MAX_COLUMNS], np.intp)
        self.n_curves = most_curves if len(varied) <= _MANY_COLUMNS else 1
        knots = np.quantile(x[:, self.columns], np.linspace(0, 1, n_pieces + 1), axis=0).T
        self._knots = (np.round(knots / _LEAST_PIECE) * _LEAST_PIECE).astype(np.float32)[:, :, None]
        lengths = np.diff(self._knots.astype(np.float64), axis=1)
        self._rates = np.divide(1, lengths, out=np.zeros_like(lengths), where=lengths > 0)
        self._means = np.zeros_like(self._rates)
        self._means = self.progress(x.T).mean(axis=2, keepdims=True)
        self.shape = len(self.columns), self.n_curves, n_pieces

    @property
    def n_outputs(self) -> int:
        return len(self.columns) * self.n_curves

    def progress(self, x: Values) -> Values:
        """(columns, pieces, rows): how far through each piece a value is, less the usual."""
        shares = x[self.columns, None] - self._knots[:, :-1]
        shares *= self._rates.astype(x.dtype)
        shares.clip(0, 1, out=shares)
        shares -= self._means.astype(x.dtype)
        return np.asarray(shares)

    def nodes(self, rises: Floats, inputs: tuple[Node, ...]) -> list[Node]:
        """`rises` says how much each curve climbs over each piece."""
        nodes = []
        for column, knots, own, means in zip(
            self.columns.tolist(), self._knots[:, :, 0], rises, self._means, strict=True
        ):
            is_long = np.diff(knots) > 0
            climbed = np.pad(own[:, is_long].cumsum(axis=1), [(0, 0), (1, 0)]) - own @ means
            places = np.unique(knots).astype(np.float64)
            if len(places) == 1:
                places, climbed = np.append(places, places + 1), climbed.repeat(2, axis=1)
            nodes.append(Node(Curves(column, places, np.ascontiguousarray(climbed.T)), inputs))
        return nodes


def _activate(units: Values, activation: str) -> Values:
    """In place. Gives the slopes."""
    if activation == "tanh":
        return np.asarray(1 - np.square(np.tanh(units, out=units)))
    if activation != "gelu":
        gate = (units > 0 if activation == "relu" else units == units).astype(units.dtype)
        units *= gate
        return gate
    gate = np.tanh(GELU_RATE * units)
    gate += 1
    gate *= 0.5
    units *= gate
    slope = 1 - gate
    slope *= units
    slope *= 2 * GELU_RATE
    slope += gate
    return np.asarray(slope)


class Network:
    """All parameters lie in one flat array, so that a step takes a few operations in all."""

    def __init__(self, problem: Problem, design: Design, embeddings: NumericEmbeddings) -> None:
        """`problem.train.y` may also be the outputs to give, with a column for each."""
        self._problem, self._design, self._embeddings = problem, design, embeddings
        self._random = random = np.random.default_rng(problem.seed)
        train, shape = problem.train, problem.shape
        self._x, self._weight = train.x.astype(np.float32), train.weight.astype(np.float32)
        y = train.y if train.y.ndim == 2 else shape.as_outputs(train.y)
        usual = np.average(y, axis=0, weights=train.weight)
        smoothing = design.smoothing * shape.task.has_classes
        self._y = ((1 - smoothing) * y + smoothing * usual).astype(np.float32)

        n_inputs = train.x.shape[1]
        sizes = [n_inputs + embeddings.n_outputs, *design.widths, shape.n_outputs]
        layers = [random.normal(0, max(1, a) ** -0.5, (b, a + 1)) for a, b in pairwise(sizes)]
        layers[-1] *= 0.1
        if shape.task.has_classes:
            odds = usual.clip(1e-6) / ((1 - usual).clip(1e-6) if shape.n_classes == 2 else 1)
            layers[-1][:, -1] = np.log(odds)
        rises = random.normal(0, 0.3 / max(1, embeddings.shape[2]) ** 0.5, embeddings.shape)
        parts = [*layers, rises, np.ones((n_inputs, 1))]
        self._shapes = [part.shape for part in parts]
        self._ends = np.cumsum([0, *(part.size for part in parts)]).tolist()
        self.parameters = np.concatenate([part.ravel() for part in parts]).astype(np.float32)

        self._gradient, self._mean, self._square = np.zeros((3, self._ends[-1]), np.float32)
        self._rates = np.full_like(self.parameters, design.learning_rate)
        self._parts(self._rates)[-1][:] *= design.scaling_rate
        self._kept = 1 - self._rates * design.weight_decay
        for layer in self._parts(self._kept)[:-2]:
            layer[:, -1] = 1
        self._own, self._slopes = self._parts(self.parameters), self._parts(self._gradient)
        self._n_steps = 0

        n_drawn = _DRAWN_BATCHES * design.batch_size
        is_kept = random.random(n_drawn * max(design.widths), np.float32) >= design.dropout
        self._masks = is_kept / np.float32(1 - design.dropout)
        self._noise = design.noise * random.standard_normal(n_drawn * n_inputs, np.float32)

    def _parts(self, flat: Values) -> list[Values]:
        """Each layer, the curves' rises and the inputs' factors."""
        places = zip(pairwise(self._ends), self._shapes, strict=True)
        return [flat[start:end].reshape(shape) for (start, end), shape in places]

    def outputs(self, parameters: Values, x: Floats) -> Floats:
        """Computed in the precision of `parameters`."""
        signals = self._forward(self._parts(parameters), x.T.astype(parameters.dtype), False)[0]
        return self._problem.linked(signals[-1].T.astype(np.float64))

    def layers(self, parameters: Floats) -> tuple[tuple[Node, ...], list[Affine]]:
        """The first layer's inputs, and every layer."""
        *layers, rises, factors = self._parts(parameters.copy())
        layers[0][:, : len(factors)] *= factors.T
        inputs = self._problem.inputs
        affines = [Affine(layer[:, :-1].T.copy(), layer[:, -1].copy()) for layer in layers]
        return (*inputs, *self._embeddings.nodes(rises, inputs)), affines

    def step(self, rows: Integers) -> None:
        self._n_steps += 1
        gradient, mean, square = self.gradient(rows), self._mean, self._square
        # The floor keeps an idle unit's moments out of the slow subnormal numbers.
        gradient += 1e-12
        mean *= _MOMENTUM
        mean += (1 - _MOMENTUM) * gradient
        gradient *= gradient
        gradient -= square
        gradient *= (1 - _MEMORY) / (1 - _MEMORY**self._n_steps)
        square += gradient
        move = np.sqrt(square, out=gradient)
        move += 1e-8
        np.divide(mean, move, out=move)
        move *= self._rates
        self.parameters *= self._kept
        self.parameters -= move

    def _forward(
        self, parts: list[Values], x: Values, is_training: bool
    ) -> tuple[list[Values], list[Values], Values]:
        """What enters each layer and then the scores; each activation's slope; the progress."""
        *layers, rises, factors = parts
        (n_inputs, n_rows), design = x.shape, self._design
        signal = np.empty((layers[0].shape[1], n_rows), x.dtype)
        np.multiply(x, factors, out=signal[:n_inputs])
        progress = self._embeddings.progress(x) if rises.size else x
        if rises.size:
            np.matmul(rises, progress, out=signal[n_inputs:-1].reshape(*rises.shape[:2], n_rows))
        signal[-1] = 1
        signals, slopes = [signal], []
        for layer in layers[:-1]:
            signal = np.empty((len(layer) + 1, n_rows), x.dtype)
            signal[-1] = 1
            units = np.matmul(layer, signals[-1], out=signal[:-1])
            signals.append(signal)
            slopes.append(slope := _activate(units, design.activation))
            if is_training and design.dropout:
                units *= (mask := self._drawn(self._masks, units.shape))
                slope *= mask
        return [*signals, layers[-1] @ signal], slopes, progress

    def _drawn(self, draws: Values, shape: tuple[int, ...]) -> Values:
        size = shape[0] * shape[1]
        start = self._random.integers(len(draws) - size + 1)
        return draws[start : start + size].reshape(shape)

    def gradient(self, rows: Integers) -> Values:
        design, x = self._design, self._x[rows].T
        if design.noise:
            x = x + self._drawn(self._noise, x.shape)
        signals, slopes, progress = self._forward(self._own, x, True)
        errors = self._predicted(signals[-1]) - self._y[rows].T
        if self._problem.loss is Loss.ABSOLUTE:
            errors = (10 * errors).clip(-1, 1)
        errors *= self._weight[rows] / len(rows)
        for depth in reversed(range(len(slopes) + 1)):
            layer, slope = self._own[depth], self._slopes[depth]
            np.matmul(errors, signals[depth].T, out=slope)
            if design.penalty:
                slope[:, :-1] += design.penalty / len(rows) * layer[:, :-1]
            if depth or self._embeddings.n_outputs or design.scaling_rate:
                # np.dot, because matmul is slow where the inner size is 1.
                errors = np.dot(layer[:, :-1].T, errors)
            if depth:
                errors *= slopes[depth - 1]
        *_, rises, factors = self._slopes
        if rises.size:
            embedded = errors[len(x) :].reshape(*rises.shape[:2], len(rows))
            np.matmul(embedded, progress.transpose(0, 2, 1), out=rises)
        if design.scaling_rate:
            factors[:, 0] = np.einsum("ij,ij->i", errors[: len(x)], x)
        return np.asarray(self._gradient)

    def _predicted(self, scores: Values) -> Values:
        if self._problem.shape.n_classes == 2:
            return np.asarray(0.5 + 0.5 * np.tanh(0.5 * scores))
        if self._problem.task.has_classes:
            raised = np.exp((scores - scores.max(axis=0)).clip(-30))
            return np.asarray(raised / raised.sum(axis=0))
        return scores
