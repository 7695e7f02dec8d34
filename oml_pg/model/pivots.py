"""Operators that compare a row with stored points."""

from dataclasses import dataclass

import numpy as np

from oml_pg.dataset import Floats
from oml_pg.model.operators import LARGEST_BASE, LARGEST_LOGIT, Affine, Operator, require

SHRUNK = 1 - 1e-12
"""Applied to squared lengths, it puts a row that is a pivot at a distance of exactly 0.

A root would magnify the rounding error that is otherwise left, and the evaluators would part.
"""
NEAR = 1e-9
"""Added to every squared distance, so that a row on a point divides by no zero."""
_CELLS = 500_000


def squares(x: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->i", x, x))


def _require_pivots(pivots: Floats, n_inputs: int) -> None:
    require(pivots.shape[1:] == (n_inputs,) and pivots.size, "the pivots do not fit")


@dataclass(frozen=True, eq=False)
class Distances(Operator):
    """The squared Euclidean distance from a row to each of the `pivots`."""

    pivots: Floats

    def width(self, n_inputs: int) -> int:
        _require_pivots(self.pivots, n_inputs)
        return len(self.pivots)

    def apply(self, x: Floats) -> Floats:
        return np.stack([squares(x - pivot) for pivot in self.pivots], axis=1)


@dataclass(frozen=True, eq=False)
class Nearest(Operator):
    """For each `group_size` of the `pivots` in turn, the squared distance to the nearest one."""

    pivots: Floats
    group_size: int

    def width(self, n_inputs: int) -> int:
        _require_pivots(self.pivots, n_inputs)
        fits = self.group_size > 0 and not len(self.pivots) % self.group_size
        require(fits, "the groups of pivots do not fit")
        return len(self.pivots) // self.group_size

    @property
    def partial_squares(self) -> Affine:
        """The squared distances without the part that all pivots share, `|x|^2`."""
        return Affine(-2 * self.pivots.T, squares(self.pivots))

    def apply(self, x: Floats) -> Floats:
        groups = self.partial_squares.apply(x).reshape(len(x), -1, self.group_size)
        return np.asarray(np.maximum(groups.min(axis=2) + squares(x)[:, None], 0))


@dataclass(frozen=True, eq=False)
class Kernels(Operator):
    """Three kernels that share one product with each pivot z, as three blocks of columns.

    With d = gamma |x - z|^2: polynomial (1 + 2 gamma x.z)^2, Gaussian exp(-d), and
    Laplacian exp(-sqrt(d)).
    """

    pivots: Floats
    gamma: float

    def width(self, n_inputs: int) -> int:
        _require_pivots(self.pivots, n_inputs)
        require(self.gamma > 0, "a kernel does not fit")
        return 3 * len(self.pivots)

    def apply(self, x: Floats) -> Floats:
        return np.hstack([self.block(x, block) for block in range(3)])

    def block(self, x: Floats, block: int) -> Floats:
        products: Floats = x @ (2 * self.gamma * self.pivots.T)
        if block == 0:
            return np.asarray((1 + products).clip(-LARGEST_BASE, LARGEST_BASE) ** 2)
        far = (SHRUNK * self.gamma * squares(x))[:, None] - products
        far += SHRUNK * self.gamma * squares(self.pivots)
        far = far.clip(0, LARGEST_LOGIT**block, out=far)
        return np.asarray(np.exp(-(far if block == 1 else np.sqrt(far))))


@dataclass(frozen=True, eq=False)
class Neighbours(Operator):
    """The mean of the nearest points' `values`, weighted by `mass / distance ** power`.

    Past the nearest `count`, weights fade to 0 while the squared distance grows by the share
    `fade`. So points that tie all count, and a rounding error cannot swap one point for another.
    """

    points: Floats
    mass: Floats
    values: Floats
    """(points, outputs)."""
    slopes: Floats
    """A point's value is `values + slopes @ row`. Without columns, it is `values` alone."""
    count: int
    power: int
    fade: float

    def width(self, n_inputs: int) -> int:
        require(self.mass.ndim == 1 and self.values.ndim == 2, "the neighbours do not fit")
        size = len(self.mass)
        require(
            n_inputs > 0
            and self.points.shape == (size, n_inputs)
            and len(self.values) == size
            and self.slopes.shape in ((size, 0), (size, n_inputs))
            and (self.mass > 0).all()
            and 1 <= self.count <= size
            and 0 <= self.power <= 2
            and self.fade >= 1e-6,
            "the neighbours do not fit",
        )
        return int(self.values.shape[1])

    def apply(self, x: Floats) -> Floats:
        from scipy.spatial.distance import cdist

        means = np.empty((len(x), self.values.shape[1]))
        step = max(1, _CELLS // len(self.points))
        for start in range(0, len(x), step):
            rows = x[start : start + step]
            squares = cdist(rows, self.points, "sqeuclidean") + NEAR
            edge = np.partition(squares, self.count - 1, axis=1)[:, self.count - 1, None]
            ratios = squares / edge
            weights = self.mass * ((1 + self.fade - ratios) / self.fade).clip(0, 1)
            if self.power:
                weights /= np.sqrt(ratios) if self.power == 1 else ratios
            sums = weights @ self.values
            if self.slopes.size:
                sums += ((weights @ self.slopes) * rows).sum(axis=1, keepdims=True)
            means[start : start + step] = sums / weights.sum(axis=1, keepdims=True)
        return means
