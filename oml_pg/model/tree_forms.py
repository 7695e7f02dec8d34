"""The ways to score a tree ensemble in SQL, and what each costs in microseconds a row."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from oml_pg.dataset import Floats
from oml_pg.model.graph import Node
from oml_pg.model.top_splits import ends_of, ranks
from oml_pg.model.trees import Trees

LEAVES_PER_WORD = 63
"""The leaves whose bits fit one non-negative bigint."""
PER_STEP = 0.11

_PER_TURN = 0.08
_PER_COLUMN_OF_TURNS = 0.2
_PER_WALK = 0.22  # To find where it starts below the top splits.
_FOR_TOP_SPLITS = 1.0  # Their further statements, which a lone tree does not repay.
_PER_MASK = 0.12
_PER_MASK_BYTE = 0.0006
_PER_WORD = 0.07
_MOST_LEAVES_IN_HALF_A_WORD = 8  # Larger trees share words only where memory is to spare.
_TOP_SIZES = (15, 31, 63)
# Each connection that scores keeps the masks in memory.
_MAX_MASK_BYTES = 32e6


class TreeForm(NamedTuple):
    masked_leaves: int
    """Masks take each tree as far as it has this many leaves. The rest is walked."""
    sums_masks: bool
    """Whether the values of leaves that the masks reach are looked up by words, with no loop."""
    by_turns: bool
    """Whether the walk reads bits that were set in advance, in place of comparing."""
    cost: float = 0.0


Estimate = Callable[[Trees], Floats]
"""Gives the share of rows that reach each node."""
# The search asks for the same ensemble's cost many times.
_CHOSEN: WeakKeyDictionary[Trees, dict[tuple[float, Estimate], TreeForm]] = WeakKeyDictionary()


def tree_forms(graph: Node, guess: Estimate) -> dict[Node, TreeForm]:
    """The cheapest form of each ensemble. Those of one model's classes share the room for masks."""
    forms = {}
    for side_by_side in [(graph,), *(node.inputs for node in graph.nodes())]:
        ensembles = {n: n.operator for n in side_by_side if isinstance(n.operator, Trees)}
        for node, trees in ensembles.items():
            room, known = _MAX_MASK_BYTES / len(ensembles), _CHOSEN.setdefault(trees, {})
            if (room, guess) not in known:
                known[room, guess] = min(_forms(trees, room, guess), key=lambda form: form.cost)
            forms[node] = known[room, guess]
    return forms


def tree_cost(n_leaves: int, n_columns: int) -> float:
    """About what one more tree adds, before it is fitted."""
    steps = math.log2(n_leaves) + 3
    # Masking the top splits saves more steps in a lopsided tree than in a balanced one.
    top = _masking(LEAVES_PER_WORD, n_columns) + _PER_WALK + _PER_TURN * max(1, steps - 7)
    whole = _masking(n_leaves, n_columns) + _PER_WORD * _count_words(n_leaves)
    return min(whole, top, _PER_TURN * steps)


def _forms(trees: Trees, room: float, guess: Estimate) -> Iterator[TreeForm]:
    """Those that are worth comparing, and whose masks fit the room."""
    sizes, n_outputs = np.bincount(trees.leaf_places[0]), trees.values.shape[1]
    n_columns, largest = _count_columns(trees), int(sizes.max())

    def walking(size: int, sums_masks: bool, before: float, steps: float) -> TreeForm:
        comparing, turning = PER_STEP * steps, _PER_TURN * steps + _PER_COLUMN_OF_TURNS * n_columns
        cost = float(before + min(comparing, turning))
        return TreeForm(size, sums_masks, bool(turning < comparing), cost)

    def masking(leaves: list[int], sums_masks: bool) -> float:
        words = sum(map(_count_words, leaves)) if sums_masks else 0
        return _PER_MASK * n_columns + _masking(sum(leaves), n_columns) + _PER_WORD * words

    additions = n_outputs * len(sizes)
    yield (walked := walking(0, False, 0, trees.leaf_places[1].mean() * len(sizes) + additions))
    if not trees.n_splits or _PER_MASK * n_columns > walked.cost:
        return
    if n_outputs == 1 and _fits(trees, int(sizes.sum()), room):
        yield TreeForm(largest, True, False, masking(sizes.tolist(), True))
        if largest <= LEAVES_PER_WORD:
            return
    shares = guess(trees)
    rank = ranks(trees, shares)
    for size in _TOP_SIZES:
        leaves = np.minimum(sizes, size).tolist()
        if not _fits(trees, sum(leaves), room):
            return
        below = shares[: trees.n_splits][rank >= size - 1].sum()
        before = _FOR_TOP_SPLITS + masking(leaves, False) + _PER_WALK * len(sizes)
        yield walking(size, False, before, below + additions)
        if n_outputs == 1 and size < largest:
            ends = ends_of(trees, np.flatnonzero(rank < size - 1))
            n_walks = shares[ends[ends < trees.n_splits]].sum()
            before = _FOR_TOP_SPLITS + masking(leaves, True) + _PER_WALK * n_walks
            yield walking(size, True, before, below + n_walks)


def _fits(trees: Trees, n_leaves: int, room: float) -> bool:
    """Whether masks of this many of its leaves do. They have fewer thresholds than leaves."""
    n_thresholds = min(n_leaves, sum(map(len, trees.thresholds_by_column.values())))
    return (n_thresholds + 3 * _count_columns(trees)) * n_leaves / 8 <= room


def _count_columns(trees: Trees) -> int:
    return int(np.count_nonzero(np.bincount(trees.column)))


def _masking(n_leaves: int, n_columns: int) -> float:
    return _PER_MASK_BYTE * n_columns * n_leaves / 8


def _count_words(n_leaves: int) -> float:
    return 0.5 if n_leaves <= _MOST_LEAVES_IN_HALF_A_WORD else math.ceil(n_leaves / LEAVES_PER_WORD)
