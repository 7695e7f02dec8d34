"""The tree ensemble operator."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from oml_pg.dataset import LARGEST_INPUT, Floats, Integers
from oml_pg.model.operators import Operator, require, require_indices

MAX_TREE_DEPTH = 5000


@dataclass(frozen=True, eq=False)
class Trees(Operator):
    """The sum of one leaf's values from each tree.

    The splits of all trees are numbered first, then the leaves. A row goes left where
    `x[column] <= threshold`, and a child always has a higher number than its parent.
    """

    roots: Integers
    column: Integers
    threshold: Floats
    missing_left: NDArray[np.bool_]
    children: Integers
    """(splits, 2): the left child and the right."""
    values: Floats
    """(leaves, outputs)."""

    @property
    def n_splits(self) -> int:
        return len(self.column)

    def width(self, n_inputs: int) -> int:
        # The compiled evaluator checks no bounds, so everything it relies on is checked here.
        require(
            (self.roots.ndim, self.column.ndim, self.values.ndim) == (1, 1, 2) and len(self.roots),
            "the arrays of a tree ensemble have the wrong shape",
        )
        splits = (self.n_splits,)
        n_nodes = self.n_splits + len(self.values)
        require(
            self.column.shape == self.threshold.shape == self.missing_left.shape == splits
            and self.missing_left.dtype == bool
            and self.children.shape == (*splits, 2),
            "the arrays of a tree ensemble do not fit each other",
        )
        require_indices(self.column, n_inputs)
        reached = np.concatenate([self.roots, self.children.ravel()])
        require_indices(reached, n_nodes)
        require((np.bincount(reached, minlength=n_nodes) == 1).all(), "a node has no one parent")
        require((self.children > np.arange(self.n_splits)[:, None]).all(), "a tree has a cycle")
        require((np.abs(self.threshold) <= LARGEST_INPUT).all(), "a threshold is out of range")
        too_deep = list(islice(self.levels(), MAX_TREE_DEPTH, MAX_TREE_DEPTH + 1))
        require(not too_deep, f"a tree is more than {MAX_TREE_DEPTH:,} splits deep")
        return int(self.values.shape[1])

    def apply(self, x: Floats) -> Floats:
        from oml_pg.model.kernels import sweep_leaves  # Numba is slow to import.

        x = np.require(x, np.float64, ("C", "W"))
        if self._packed is None:
            return self._walk(x)
        return np.ascontiguousarray(sweep_leaves(x, *self._packed).T)

    @cached_property
    def _packed(self) -> "PackedTrees | None":
        is_small = np.bincount(self.leaf_places[0]).max() <= MAX_LEAVES
        return pack_trees(self) if is_small else None

    def _walk(self, x: Floats) -> Floats:
        from oml_pg.model.kernels import sum_leaves

        values = np.require(self.values, np.float64, ("C", "W"))
        return sum_leaves(x, self.roots.astype(np.uint32), *self._with_leaves_as_loops, values)

    @cached_property
    def paired_column(self) -> Integers:
        """The index into a row that holds each value twice: missing as highest, then as lowest."""
        return 2 * self.column + self.missing_left

    @cached_property
    def _with_leaves_as_loops(self) -> tuple[NDArray[Any], Floats, NDArray[Any]]:
        n_leaves = len(self.values)
        leaves = np.repeat(self.n_splits + np.arange(n_leaves), 2)
        return (
            np.pad(self.paired_column, (0, n_leaves)).astype(np.uint32),
            np.pad(self.threshold, (0, n_leaves)).astype(np.float64),
            np.concatenate([self.children.ravel(), leaves]).astype(np.uint32),
        )

    def levels(self) -> Iterator[Integers]:
        """The splits at each depth, from the roots down."""
        nodes = self.roots
        while len(splits := nodes[nodes < self.n_splits]):
            yield splits
            nodes = self.children[splits].ravel()

    @property
    def leaf_places(self) -> tuple[Integers, Integers]:
        """For each leaf, its tree and its depth."""
        tree, depth = self.node_places
        return tree[self.n_splits :], depth[self.n_splits :]

    @cached_property
    def node_places(self) -> tuple[Integers, Integers]:
        tree, depth = np.zeros((2, self.n_splits + len(self.values)), np.intp)
        tree[self.roots] = np.arange(len(self.roots))
        for level, splits in enumerate(self.levels(), start=1):
            tree[self.children[splits]] = tree[splits, None]
            depth[self.children[splits]] = level
        return tree, depth

    @cached_property
    def thresholds_by_column(self) -> dict[int, Floats]:
        return {
            int(column): np.unique(self.threshold[self.column == column])
            for column in np.unique(self.column)
        }


def load_evaluator() -> None:
    """Load the compiled evaluators now, or compile them, so that this is not paid for later."""
    none = np.empty(0, np.int32)
    stump = Trees(
        np.zeros(1, np.int32), none, np.empty(0), none > 0, none.reshape(0, 2), np.zeros((1, 1))
    )
    stump.apply(np.zeros((1, 1)))
    stump._walk(np.zeros((1, 1)))


MAX_LEAVES = 256
_EDGES_PER_SCALE = 255


class PackedTrees(NamedTuple):
    """Small trees, laid out so that one instruction takes dozens of rows through a split.

    A row's place in a tree is one byte: 0 at the root, unchanged where the row goes left, and k
    where it goes right at the tree's k-th split. Every split is tried on every row, parents first,
    which is much faster than following each row's own path. Values are compared as one-byte
    bins. A scale bins one column. A column with many thresholds has several scales.
    """

    paired_column: NDArray[np.uint32]
    """For each scale."""
    edges: Floats
    """(scales, 256): rising thresholds, then infinity."""
    first_split: NDArray[np.uint32]
    """For each tree, and for the end."""
    splits: NDArray[np.uint32]
    """(splits, 4): the scale, the last bin that goes left, the split's place, its right child's."""
    values: Floats
    """(outputs, leaves), by tree and place."""


def pack_trees(trees: Trees) -> PackedTrees:
    n_splits, n_trees = trees.n_splits, len(trees.roots)
    tree = trees.node_places[0]
    order = np.argsort(tree[:n_splits], kind="stable")
    first_split = np.searchsorted(tree[order], np.arange(n_trees + 1))
    place = np.zeros(len(tree), np.intp)
    right = trees.children[order, 1]
    place[right] = np.arange(n_splits) - first_split[tree[order]] + 1
    for level in trees.levels():
        place[trees.children[level, 0]] = place[level]
    values = np.empty(trees.values.shape[::-1])
    values[:, (first_split[tree] + tree + place)[n_splits:]] = trees.values.T

    # Complex numbers sort by their real part first.
    tests, test = np.unique(trees.paired_column + 1j * trees.threshold, return_inverse=True)
    rank = (np.arange(len(tests)) - np.searchsorted(tests.real, tests.real)) % _EDGES_PER_SCALE
    scale, columns = np.cumsum(rank == 0) - 1, tests.real[rank == 0]
    edges = np.full((len(columns), _EDGES_PER_SCALE + 1), np.inf)
    edges[scale, rank] = tests.imag
    splits = np.column_stack([scale[test[order]], rank[test[order]], place[order], place[right]])
    return PackedTrees(
        columns.astype(np.uint32),
        edges,
        first_split.astype(np.uint32),
        splits.astype(np.uint32),
        values,
    )
