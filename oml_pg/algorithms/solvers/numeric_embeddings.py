"""The curves that a network learns of each number, which let it draw a sharp step."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from oml_pg.dataset import Floats
from oml_pg.model.graph import Node
from oml_pg.model.transforms import Curves

Values = NDArray[Any]
"""In float32 while training, and in float64 for the finished model."""

_FEW_VALUES = 4
_ROWS_FOR_KNOTS = 5000
_MAX_COLUMNS, _MANY_COLUMNS = 100, 24
_CURVES = 3
_LEAST_PIECE = 1e-4


class NumericEmbeddings:
    """The knots are at each number's quantiles. With no pieces, nothing is bent."""

    def __init__(self, x: Floats, n_pieces: int) -> None:
        x = x[:_ROWS_FOR_KNOTS]
        wanted = range(x.shape[1] if n_pieces else 0)
        varied = [n for n in wanted if len(np.unique(x[:, n])) > _FEW_VALUES]
        self.columns = np.array(varied[:_MAX_COLUMNS], np.intp)
        self.n_curves = _CURVES if len(varied) <= _MANY_COLUMNS else 1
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
