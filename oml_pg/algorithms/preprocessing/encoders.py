"""Turns features into the numbers that an algorithm needs. Fitted inside each fold."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from oml_pg.algorithms.base import Problem, Signal, Transformed, Transformer
from oml_pg.algorithms.space import Discrete, Settings
from oml_pg.dataset import Floats, Integers, Shape, without_rare_values
from oml_pg.model.graph import Node, evaluate
from oml_pg.model.operators import IsMissing, Link, Lookup, Select, Standardize, table_rows

_PRIOR_ROWS = 10
_INNER_FOLDS = 5
_FEW_CODES = 12
_ROWS_FOR_EDGES = 50_000
_MAX_INDICATORS, _MAX_TREE_INDICATORS = 24, 120
_MAX_DENSE_CELLS = 12_000_000


class _Encoding:
    """Collects output nodes, and the columns that training must see in another form."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.nodes: list[Node] = []
        self._cross_fitted: dict[int, Floats] = {}
        n_codes = np.array(problem.shape.n_codes)
        self.numbers = np.flatnonzero(n_codes == 0)
        self.categories = np.flatnonzero(n_codes).tolist()
        self._targets = centred_targets(problem) if len(self.categories) else np.empty((0, 0))

    def select(self, columns: Integers) -> Node:
        return Node(Select(columns), self.problem.inputs)

    def codes(self, column: int) -> tuple[Integers, int]:
        size = self.problem.shape.n_codes[column] + 1
        return table_rows(self.problem.train.x[:, column], size), size

    def add_lookup(self, column: int, table: Floats) -> None:
        self.nodes.append(Node(Lookup(column, table), self.problem.inputs))

    def add_indicators(self, column: int, most: int) -> int:
        """For the commonest levels. Gives how many levels the rows have."""
        codes, size = self.codes(column)
        counts = np.bincount(codes, minlength=size)
        seen = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        # One of two indicators says all that both do.
        shown = seen[1:] if len(seen) == 2 else seen[:most]
        self.add_lookup(column, (np.arange(size)[:, None] == shown).astype(np.float64))
        return len(seen)

    def add_target_means(self, column: int, cross_fit: bool) -> None:
        """Each level's smoothed mean target.

        A thin level's mean gives its own rows' targets away, so with `cross_fit` every training
        row gets the mean of other rows.
        """
        codes, size = self.codes(column)
        weight = self.problem.train.weight
        part = np.arange(len(codes)) % _INNER_FOLDS
        cell, n_cells = part * size + codes, _INNER_FOLDS * size
        counts = np.bincount(cell, weight, n_cells).reshape(_INNER_FOLDS, size, 1)
        sums = np.stack([np.bincount(cell, weight * t, n_cells) for t in self._targets.T], axis=1)
        sums = sums.reshape(_INNER_FOLDS, size, -1)
        if sums.shape[2] > 2:
            # Many classes: keep the two directions in which the levels differ most.
            spread = sums.sum(axis=0) / np.sqrt(counts.sum(axis=0) + _PRIOR_ROWS)
            sums = sums @ np.linalg.eigh(spread.T @ spread)[1][:, -2:]
        if cross_fit:
            others = (sums.sum(axis=0) - sums) / (counts.sum(axis=0) - counts + _PRIOR_ROWS)
            self._cross_fitted[sum(node.width for node in self.nodes)] = others[part, codes]
        self.add_lookup(column, sums.sum(axis=0) / (counts.sum(axis=0) + _PRIOR_ROWS))

    def finish(self) -> Transformed:
        x = evaluate(self.nodes, self.problem.train.x)
        for start, values in self._cross_fitted.items():
            x[:, start : start + values.shape[1]] = values
        return tuple(self.nodes), x


def centred_targets(problem: Problem) -> Floats:
    targets = problem.shape.as_outputs(problem.train.y)
    centred = targets - np.average(targets, axis=0, weights=problem.train.weight)
    return np.asarray(centred / (centred.std() or 1))


def typical_values(problem: Problem, of_numbers: Callable[[Floats], Any]) -> Floats:
    """What fills each column's gaps. For a category, that is its commonest code."""

    def typical(column: Floats, n_codes: int) -> float:
        if not len(known := column[~np.isnan(column)]):
            return 0.0
        if n_codes:
            return float(np.bincount(known.astype(np.intp)).argmax())
        return float(of_numbers(without_rare_values(known)))

    return np.array(list(map(typical, problem.train.x.T, problem.shape.n_codes)))


def order_levels(problem: Problem, settings: Settings, indicators: bool = False) -> Transformed:
    """By `indicators`, a tree can also single out one level."""
    encoding = _Encoding(problem)
    n_codes = np.array(problem.shape.n_codes)
    thin = (n_codes > _FEW_CODES) & (n_codes * 200 > len(problem.train))
    encoding.nodes.append(encoding.select(encoding.numbers))
    # Codes go by frequency, so a thin category's own code tells how common its level is.
    encoding.nodes.append(encoding.select(np.flatnonzero(thin)))
    for column in encoding.categories:
        encoding.add_target_means(column, cross_fit=thin[column])
    for column in _indicated_for_trees(problem.shape) if indicators else ():
        encoding.add_indicators(column, _MAX_INDICATORS)
    return encoding.finish()


def width_for_trees(shape: Shape) -> int:
    """About how many columns `order_levels` gives with indicators."""
    return shape.n_features + sum(shape.n_codes[column] for column in _indicated_for_trees(shape))


def _indicated_for_trees(shape: Shape) -> list[int]:
    few = [n for n, n_codes in enumerate(shape.n_codes) if 3 < n_codes <= _MAX_INDICATORS + 1]
    return few if sum(shape.n_codes[n] for n in few) <= _MAX_TREE_INDICATORS else []


def ordering_keeps_width(shape: Shape) -> bool:
    """Whether `ORDER_LEVELS` gives one column for each feature, on any rows."""
    return max(shape.n_codes) <= (_FEW_CODES if shape.n_classes <= 2 else 0)


def bin_edges(column: Floats, n_bins: int) -> Floats:
    """Edges between neighbouring values that give bins of about equal size. At least one."""
    values = column[:_ROWS_FOR_EDGES]
    distinct = np.unique(values := values[~np.isnan(values)])
    if len(distinct) > n_bins:
        ends = np.quantile(values, np.arange(1, n_bins) / n_bins, method="lower")
        after = np.searchsorted(distinct, ends, "right").clip(max=len(distinct) - 1)
    else:
        after = np.arange(1, len(distinct))
    return np.unique((distinct[after - 1] + distinct[after]) / 2) if len(after) else np.zeros(1)


def _make_dense(problem: Problem, settings: Settings, squash: bool) -> Transformed:
    encoding = _Encoding(problem)
    if len(encoding.numbers):
        x = problem.train.x[:, encoding.numbers]
        scaled = encoding.select(encoding.numbers).then(scaler(x, trim=0.05 if squash else 0))
        encoding.nodes.append(scaled.then(Link("asinh")) if squash else scaled)
        if len(gappy := encoding.numbers[np.isnan(x).any(axis=0)]):
            encoding.nodes.append(encoding.select(gappy).then(IsMissing()))
    for column in encoding.categories:
        if encoding.add_indicators(column, _MAX_INDICATORS) > _MAX_INDICATORS:
            encoding.add_target_means(column, cross_fit=True)
    return encoding.finish()


def _encode(problem: Problem, settings: Settings) -> Transformed:
    """The numbers as they are, and each category as indicators or else as its mean target."""
    encoding = _Encoding(problem)
    encoding.nodes.append(encoding.select(encoding.numbers))
    for column in encoding.categories:
        if "max_levels" in settings:
            encoding.add_indicators(column, settings["max_levels"])
        else:
            encoding.add_target_means(column, cross_fit=True)
    return encoding.finish()


def scaler(x: Floats, trim: float) -> Standardize:
    """Scales by the values between the `trim` quantiles, so that outliers do not set the unit."""
    center, spread = np.zeros(x.shape[1]), np.zeros(x.shape[1])
    for index, column in enumerate(without_rare_values(x).T):
        if len(values := column[~np.isnan(column)]) and np.ptp(values):
            inner = values.clip(*np.quantile(values, [trim, 1 - trim])) if trim else values
            center[index], spread[index] = inner.mean(), max(inner.std(), 0.1 * values.std())
    usable = spread > 1e-100
    # Subtracting a centre of some size absorbs the tiny values on which SQL would underflow.
    center = np.where(np.abs(center) < spread * 1e-9, spread * 1e-9, center)
    return Standardize(center, usable / np.where(usable, spread, 1))


def dense_max_rows(shape: Shape) -> int:
    width = sum(min(n_codes, _MAX_INDICATORS) or 1 for n_codes in shape.n_codes)
    return int(shape.scale * _MAX_DENSE_CELLS / (width + shape.n_outputs))


UNCHANGED = Transformer(
    "unchanged",
    Signal.FEATURES,
    Signal.FEATURES,
    lambda problem, settings: (problem.inputs, problem.train.x),
    inherits=Signal.FEATURES,
)
ORDER_LEVELS = Transformer(
    "order_levels", Signal.FEATURES, Signal.NUMBERS, order_levels, inherits=Signal.MISSING
)
TARGET_ENCODE = Transformer(
    "target_encode", Signal.FEATURES, Signal.NUMBERS, _encode, inherits=Signal.MISSING
)
ONE_HOT = Transformer(
    "one_hot",
    Signal.FEATURES,
    Signal.NUMBERS,
    _encode,
    inherits=Signal.NUMBERS,
    space={"max_levels": Discrete(12, 48, log=True)},
)
_dense = partial(
    Transformer, takes=Signal.FEATURES, gives=Signal.COMPLETE_NUMBERS, max_rows=dense_max_rows
)
STANDARDIZE = _dense("standardize", fit=partial(_make_dense, squash=False))
SQUASH = _dense("squash", fit=partial(_make_dense, squash=True))
