"""The operator that bends one number in several ways."""

from dataclasses import dataclass

import numpy as np

from oml_pg.dataset import Floats
from oml_pg.model.operators import Operator, require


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
