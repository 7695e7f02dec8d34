"""Operators that know a row's whole predictive distribution, and give one quantile of it.

What follows them in a graph is a rising function (a change of units, a blend), so the same graph at
another level gives the model's quantile at that level.
"""

from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from oml_pg.dataset import Floats
from oml_pg.model.graph import Node
from oml_pg.model.operators import Affine, Link, Operator, require

SLACK = 1e-10
"""Taken off a level, since shares that add up to exactly that level may be rounded either way."""


@dataclass(frozen=True, eq=False)
class NormalQuantile(Operator):
    """Takes the mean, then columns `x`. The variance is `noise + |(x - center) @ root|^2`."""

    center: Floats
    root: Floats
    noise: float
    level: float

    def width(self, n_inputs: int) -> int:
        fits = self.center.shape == (n_inputs - 1,) and self.root.shape == (n_inputs - 1,) * 2
        require(fits and self.noise >= 0 and 0 < self.level < 1, "a posterior does not fit")
        return 1

    def apply(self, x: Floats) -> Floats:
        if self.level == 0.5:
            return x[:, :1]
        variance = self.noise + (((x[:, 1:] - self.center) @ self.root) ** 2).sum(axis=1)
        return np.asarray(x[:, :1] + NormalDist().inv_cdf(self.level) * np.sqrt(variance)[:, None])


@dataclass(frozen=True, eq=False)
class LeafQuantile(Operator):
    """The least of the rising `targets` at which the mean of some leaves' shares reaches `level`.

    Each input is a leaf's key. The last of `keys` up to `key + n` has, in `shares`, the share of
    that leaf's rows with one of the first `n` targets. A bisection over `n` then takes the same
    time however many rows the leaves hold.

    Leaves spread wider than a row's own target does, so the share to reach has the odds of `level`
    to the power `narrowing`. At 1 it is `level`, and the median is the same at any.
    """

    targets: Floats
    keys: Floats
    shares: Floats
    level: float
    narrowing: float

    def width(self, n_inputs: int) -> int:
        require(
            self.targets.ndim == self.keys.ndim == 1
            and self.keys.shape == self.shares.shape
            and min(n_inputs, len(self.targets), len(self.keys)) > 0
            and (np.diff(self.keys) > 0).all()
            and 0 < self.level < 1
            and 0 < self.narrowing <= 1,
            "the rows of the leaves do not fit",
        )
        return 1

    @property
    def steps(self) -> list[int]:
        return [2**power for power in reversed(range(len(self.targets).bit_length()))]

    def apply(self, x: Floats) -> Floats:
        leaves, n_below = np.ascontiguousarray(x.T), np.zeros(len(x), np.intp)
        below, above = self.level**self.narrowing, (1 - self.level) ** self.narrowing
        wanted = below / (below + above) - SLACK
        for step in self.steps:
            tried = np.minimum(n_below + step, len(self.targets) - 1)
            shares = self.shares[np.searchsorted(self.keys, leaves + tried, "right") - 1]
            n_below = np.where(shares.mean(axis=0) < wanted, tried, n_below)
        return self.targets[n_below, None]


def has_quantiles(graph: Node) -> bool:
    """Whether the output is a rising function of such operators, and of nothing else."""
    found: dict[Node, bool] = {}
    for node in graph.nodes():
        operator = node.operator
        rises = (isinstance(operator, Affine) and (operator.weights >= 0).all()) or (
            isinstance(operator, Link) and operator.function in ("expm1", "relu")
        )
        found[node] = isinstance(operator, NormalQuantile | LeafQuantile) or bool(
            rises and node.width == 1 and all(found[source] for source in node.inputs)
        )
    return found[graph]


def final_quantiles(graph: Node) -> frozenset[Operator]:
    """Those that feed no other. In a stack, the later model learned from the others' medians."""
    reached = {graph}
    for node in reversed(graph.nodes()):
        if node in reached and not isinstance(node.operator, NormalQuantile | LeafQuantile):
            reached.update(node.inputs)
    operators = (node.operator for node in reached)
    return frozenset(one for one in operators if isinstance(one, NormalQuantile | LeafQuantile))


def at_level(graph: Node, level: float) -> Node:
    rebuilt: dict[Node, Node] = {}
    final = final_quantiles(graph)
    for node in graph.nodes():
        operator = node.operator
        if isinstance(operator, NormalQuantile | LeafQuantile) and operator in final:
            operator = replace(operator, level=level)
        rebuilt[node] = Node(operator, tuple(rebuilt[source] for source in node.inputs))
    return rebuilt[graph]
