"""Tree ensembles in SQL: by bit masks where the trees are small, else by walking them."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from oml_pg.dataset import LARGEST_INPUT, Floats, Integers
from oml_pg.model.cost import LEAVES_PER_WORD
from oml_pg.model.trees import Trees
from oml_pg.scoring.program import Program, chain

# 2 is a primitive root of 67, so each single bit of a word leaves another remainder, never 0.
_MODULUS = 67
_REMAINDER_OF_BIT = np.array([pow(2, bit, _MODULUS) for bit in range(LEAVES_PER_WORD)])


def mask_trees(trees: Trees, x: Sequence[str], program: Program) -> list[str]:
    """Every leaf has a bit, and every bin of every column a mask of the leaves that it allows.

    The masks of a row's bins have exactly one bit a tree in common, which names that tree's leaf.
    """
    tree_of_leaf = trees.leaf_places[0]
    leaves = np.argsort(tree_of_leaf, kind="stable")
    n_bits = 8 * -(-len(leaves) // 8)
    masks = []
    for column, thresholds, allowed in _allowed_leaves(trees, leaves):
        # A value on a threshold belongs to the bin below. NaN is above all, in a bin of its own.
        edges = program.floats(np.nextafter(np.append(thresholds, LARGEST_INPUT), np.inf))
        start = f"width_bucket({program.bind(x[column])}, {edges}) * {n_bits} + 1"
        masks.append(f"substring({program.bits(allowed.tobytes())}, {start}, {n_bits})")
    reached = program.bind(chain("&", masks), "varbit")

    words = list(_words(np.bincount(tree_of_leaf)))
    table = np.zeros((len(words), _MODULUS))
    for row, (start_bit, size) in zip(table, words, strict=True):
        row[_REMAINDER_OF_BIT[:size][::-1]] = trees.values[leaves[start_bit : start_bit + size], 0]
    terms = [
        f"{program.floats(row)}[(substring({reached}, {start_bit + 1}, {size})::int8 % {_MODULUS})"
        "::integer + 1]"
        for row, (start_bit, size) in zip(table, words, strict=True)
    ]
    return [program.bind(chain("+", terms))]


def _words(tree_sizes: Integers) -> Iterator[tuple[int, int]]:
    """The first bit and the size of runs of leaves that lie in one tree and fit a bigint."""
    start = 0
    for stop in tree_sizes.cumsum().tolist():
        for first in range(start, stop, LEAVES_PER_WORD):
            yield first, min(LEAVES_PER_WORD, stop - first)
        start = stop


def _allowed_leaves(
    trees: Trees, leaves: Integers
) -> Iterator[tuple[int, Floats, NDArray[np.uint8]]]:
    """For each column: its thresholds, and a packed mask for each bin and for a missing value."""
    levels = list(trees.levels())
    n_nodes = trees.n_splits + len(trees.values)
    for column, thresholds in trees.thresholds_by_column.items():
        # The bins from `low` to `high` can reach a node.
        low, high = np.zeros(n_nodes, np.int32), np.full(n_nodes, len(thresholds), np.int32)
        missing = np.ones(n_nodes, bool)
        for splits in levels:
            for reach in (low, high, missing):
                reach[trees.children[splits]] = reach[splits, None]
            own = splits[trees.column[splits] == column]
            left, right = trees.children[own].T
            last_left_bin = np.searchsorted(thresholds, trees.threshold[own])
            high[left] = np.minimum(high[left], last_left_bin)
            low[right] = np.maximum(low[right], last_left_bin + 1)
            missing[left] &= trees.missing_left[own]
            missing[right] &= ~trees.missing_left[own]
        at = trees.n_splits + leaves
        bins = np.arange(len(thresholds) + 1, dtype=np.int32)[:, None]
        allowed = np.vstack([(low[at] <= bins) & (bins <= high[at]), missing[at]])
        yield column, thresholds, np.packbits(allowed, axis=1)


def walk_trees(trees: Trees, x: Sequence[str], program: Program) -> list[str]:
    """A loop over constant arrays, whose size does not grow with the columns."""
    n_outputs = trees.values.shape[1]
    sums = [program.declare("float8") for _ in range(n_outputs)]
    for total in sums:
        program.add(f"{total} := 0;")

    def subscripts(nodes: Integers) -> str:
        """A split by its subscript, and a leaf by the negated subscript of its values."""
        return program.integers(
            np.where(nodes < trees.n_splits, nodes + 1, trees.n_splits - nodes - 1)
        )

    node, walk = program.declare("integer"), ""
    if trees.n_splits:
        # NaN is above every number, so it goes right unless it is replaced.
        used, slot = np.unique(trees.paired_column, return_inverse=True)
        values = [program.bind(x[paired // 2]) for paired in used]
        cells = [
            f"coalesce(nullif({value}, 'NaN'), '-Infinity')" if paired % 2 else value
            for paired, value in zip(used, values, strict=True)
        ]
        row = program.bind(f"ARRAY[{', '.join(cells)}]", "float8[]")
        left, right = map(subscripts, trees.children.T)
        walk = (
            f"WHILE {node} > 0 LOOP {node} := CASE"
            f" WHEN {row}[{program.integers(slot + 1)}[{node}]]"
            f" <= {program.floats(trees.threshold)}[{node}]"
            f" THEN {left}[{node}] ELSE {right}[{node}] END; END LOOP;"
        )
    additions = " ".join(
        f"{total} := {total} + {program.floats(values)}[-{node}];"
        for total, values in zip(sums, trees.values.T, strict=True)
    )
    program.add(
        f"FOREACH {node} IN ARRAY {subscripts(trees.roots)} LOOP {walk} {additions} END LOOP;"
    )
    return sums
