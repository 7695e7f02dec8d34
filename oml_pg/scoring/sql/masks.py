"""Trees in SQL by bit masks.

Every leaf has a bit, and every bin of every column a mask of the leaves that it allows. The masks
of a row's bins have exactly one bit a tree in common, which names that tree's leaf. The masks, and
the tables of leaf values, may each take `spare_bytes` more to save time.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, reduce
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from oml_pg.dataset import LARGEST_INPUT, Floats, Integers
from oml_pg.model.tree_forms import LEAVES_PER_WORD
from oml_pg.model.trees import Trees
from oml_pg.scoring.sql.program import CleanedFeature, Program, chain

_MOST_MASKS, _MOST_STAGES = 2048, 8
_WORDS_A_TURN, _LEAST_TURNS = 6, 3
_MOST_SUMS = 999  # Beyond this, a word's modulus takes long to find.
_LEAST_BYTES_SAVED = 200  # About the time that one more stage takes.
_MOST_PADDING = 0.07  # About what whole bytes save, since they are copied without a shift.


class _Slot(NamedTuple):
    """A tree's bits, or some of them. Those that are not for leaves come first, and are 0."""

    n_bits: int
    n_leaves: int


class LeafBits(NamedTuple):
    name: str
    """Of the variable in which the bit of each tree's leaf is set."""
    bits: Integers
    """Each leaf's bit."""
    slots: tuple[_Slot, ...]


def reach_leaves(
    trees: Trees, x: Sequence[str], program: Program, spare_bytes: float, whole_bytes: bool = False
) -> LeafBits:
    """With `whole_bytes`, no two trees share a byte."""
    tree_of_leaf = trees.leaf_places[0]
    order, stages = _stages(trees)
    place_of_leaf = np.argsort(order)[tree_of_leaf]
    sizes = np.bincount(place_of_leaf)
    padding = -sizes % 8
    padding *= whole_bytes or padding.sum() <= _MOST_PADDING * sizes.sum()
    bits = np.argsort(np.argsort(place_of_leaf, kind="stable")) + padding.cumsum()[place_of_leaf]
    every_leaf, first_bytes = np.packbits(np.bincount(bits)), np.cumsum([0, *sizes + padding]) // 8
    tables = {}
    for column, thresholds, allowed in _allowed_leaves(trees, bits):
        place, masks = bin_sql(x[column], thresholds, allowed & every_leaf, program)
        tables[column] = _Masks([(place, 1)], masks)

    common, end = "", 0
    for columns, first_tree in reversed(stages):
        start = first_bytes[first_tree]
        own = [_Masks(tables[n].bins, tables[n].masks[:, start:]) for n in columns.tolist()]
        own, spare_bytes = _joined(own, spare_bytes)
        terms = [_mask(table, program) for table in own]
        if common:
            terms.append(f'({program.bits(every_leaf[start:end].tobytes())} || {common})::"bit"')
        common, end = chain("&", terms), start
    slots = tuple(map(_Slot, (sizes + padding).tolist(), sizes.tolist()))
    return LeafBits(program.bind(common, "varbit"), bits, slots)


def _stages(trees: Trees) -> tuple[Integers, list[tuple[Integers, int]]]:
    """An order of the trees, and groups of columns, each with the first tree that may use them.

    Many trees do without the weak columns. They go first, and those columns' masks leave them out.
    """
    columns, places = np.unique(trees.column, return_inverse=True)
    uses = np.zeros((len(columns), len(trees.roots)), bool)
    uses[places, trees.node_places[0][: trees.n_splits]] = True
    n_bytes = np.bincount(trees.leaf_places[0]) / 8
    weak, busy = np.argsort(uses.sum(axis=1), kind="stable"), np.arange(len(trees.roots))
    idle = busy[:0]
    stages: list[tuple[Integers, int]] = []
    while len(stages) < _MOST_STAGES:
        without = ~np.logical_or.accumulate(uses[weak][:, busy])
        saved = np.arange(len(weak)) * (without @ n_bytes[busy])
        if saved.max() < _LEAST_BYTES_SAVED:
            break
        last = int(saved.argmax())
        stages.append((columns[weak[last + 1 :]], len(idle)))
        idle, busy = np.append(idle, busy[without[last]]), busy[~without[last]]
        weak = weak[: last + 1]
    return np.append(idle, busy), [*stages, (columns[weak], len(idle))]


def sum_leaves(reached: LeafBits, values: Floats, program: Program, spare_bytes: float) -> str:
    by_bit = np.zeros(reached.bits.max() + 1)
    by_bit[reached.bits] = values
    alike = defaultdict(list)
    for start, slots in _words(reached.slots, spare_bytes):
        alike[slots].append(start)
    terms = []
    for slots, starts in alike.items():
        n_turns = len(starts) // _WORDS_A_TURN
        n_looped = n_turns * _WORDS_A_TURN if n_turns >= _LEAST_TURNS else 0
        if n_looped:
            terms.append(_sum_in_a_loop(reached.name, starts[:n_looped], slots, by_bit, program))
        for start in starts[n_looped:]:
            table = program.floats(_table(start, slots, by_bit), first=0)
            terms.append(f"{table}[{_remainder(reached.name, str(start + 1), slots)}]")
    return program.bind(chain("+", terms))


def bin_sql(
    value: str, thresholds: Floats, by_bin: NDArray[Any], program: Program
) -> tuple[str, NDArray[Any]]:
    """SQL for a subscript, from 0, and the table for it. `by_bin` ends with a missing value's."""
    # A value on a threshold belongs to the bin below. NaN is above all, in a bin of its own.
    edges = np.nextafter(np.append(thresholds, np.nan), np.inf)
    if isinstance(value, CleanedFeature):
        # One more bin for missing values does the cleaning at no cost.
        value, edges = f"coalesce({value.raw}, 'NaN')", np.append(-LARGEST_INPUT, edges)
        edges[-1] = np.nextafter(LARGEST_INPUT, np.inf)
        by_bin = np.concatenate([by_bin[-1:], by_bin])
    return f"width_bucket({value}, {program.floats(edges)})", by_bin


class _Masks(NamedTuple):
    bins: list[tuple[str, int]]
    """SQL for a column's bin, and the number of masks from one of its bins to the next."""
    masks: NDArray[np.uint8]


def _joined(tables: list[_Masks], spare_bytes: float) -> tuple[list[_Masks], float]:
    """Columns with few bins share masks, one for each combination, because `&` is slow."""
    while len(tables) > 1:
        first, second, *others = sorted(tables, key=lambda table: len(table.masks))
        added = first.masks.size * len(second.masks) - first.masks.size - second.masks.size
        if added > spare_bytes or len(first.masks) * len(second.masks) > _MOST_MASKS:
            break
        bins = [(sql, stride * len(second.masks)) for sql, stride in first.bins] + second.bins
        tables = [_Masks(bins, np.concatenate(first.masks[:, None] & second.masks)), *others]
        spare_bytes -= added
    return tables, spare_bytes


def _mask(table: _Masks, program: Program) -> str:
    n_bits = 8 * table.masks.shape[1]
    start = " + ".join(f"{sql} * {stride * n_bits}" for sql, stride in table.bins)
    return f"substring({program.bits(table.masks.tobytes())}, {start} + 1, {n_bits})"


def _words(slots: tuple[_Slot, ...], spare_bytes: float) -> Iterator[tuple[int, tuple[_Slot, ...]]]:
    """Runs of bits that fit a bigint: the first bit, and what each tree has there.

    Small trees of the commonest size share a word, and a large tree takes several.
    """
    [(usual, _)] = Counter(slots).most_common(1)
    shared: tuple[_Slot, ...] = (usual,)
    while len(shared) * usual.n_bits + usual.n_leaves <= LEAVES_PER_WORD:
        more = (*shared, usual)
        if usual.n_leaves ** len(more) > _MOST_SUMS:
            break
        if 8 * _modulus(more) * len(slots) / len(more) > spare_bytes:
            break
        shared = more
    start, left = 0, slots
    while left:
        taken = shared if left[: len(shared)] == shared else left[:1]
        n_bits, n_leaves = taken[0]
        if n_leaves <= LEAVES_PER_WORD:
            yield start, taken
        else:
            for first in range(n_bits - n_leaves, n_bits, LEAVES_PER_WORD):
                size = min(LEAVES_PER_WORD, n_bits - first)
                yield start + first, (_Slot(size, size),)
        start, left = start + n_bits * len(taken), left[len(taken) :]


def _each_sum(by_bit: NDArray[Any], slots: tuple[_Slot, ...]) -> NDArray[Any]:
    """The sum for each way to take one leaf from every tree."""
    leaves = by_bit.reshape(len(slots), -1)[:, -slots[0].n_leaves :]
    return np.ravel(reduce(np.add.outer, leaves))


def _contents(slots: tuple[_Slot, ...]) -> Integers:
    return _each_sum(1 << np.arange(len(slots) * slots[0].n_bits, dtype=np.int64)[::-1], slots)


@cache
def _modulus(slots: tuple[_Slot, ...]) -> int:
    """The least by which all that a word can hold leaves different remainders, and never 0.

    Part of a large tree may hold no bit, and so keeps the remainder 0 to itself.
    """
    contents = np.append(_contents(slots), 0)
    return next(n for n in count(len(contents) | 1, 2) if np.bincount(contents % n).max() == 1)


def _table(start: int, slots: tuple[_Slot, ...], by_bit: Floats) -> Floats:
    """A word's sum of leaf values, by its remainder."""
    table, n_bits = np.zeros(_modulus(slots)), len(slots) * slots[0].n_bits
    table[_contents(slots) % len(table)] = _each_sum(by_bit[start : start + n_bits], slots)
    return table


def _remainder(reached: str, first_bit: str, slots: tuple[_Slot, ...]) -> str:
    n_bits = len(slots) * slots[0].n_bits
    is_short = n_bits <= 32 and _contents(slots).max() < 2**31
    word = f"substring({reached}, {first_bit}, {n_bits})::{'int4' if is_short else 'int8'}"
    return f"{word} % {_modulus(slots)}"


def _sum_in_a_loop(
    reached: str, starts: list[int], slots: tuple[_Slot, ...], by_bit: Floats, program: Program
) -> str:
    """Each transaction sets up every expression anew, so many words share a few."""
    total, terms = program.declare("float8"), []
    for own in np.reshape(starts, (-1, _WORDS_A_TURN)).T:
        tables = np.array([_table(start, slots, by_bit) for start in own])
        remainder = _remainder(reached, f"{program.integers(own + 1, first=0)}[turn]", slots)
        terms.append(f"{program.floats(tables, first=0)}[turn][{remainder}]")
    program.add(
        f"{total} := 0; FOR turn IN 0..{len(starts) // _WORDS_A_TURN - 1} LOOP"
        f" {total} := {total} + {chain('+', terms)}; END LOOP;"
    )
    return total


def _allowed_leaves(
    trees: Trees, bits: Integers
) -> Iterator[tuple[int, Floats, NDArray[np.uint8]]]:
    """For each column: its thresholds, and a packed mask for each bin and for a missing value."""
    levels = list(trees.levels())
    n_nodes = trees.n_splits + len(trees.values)
    at = np.zeros(bits.max() + 1, np.intp)
    at[bits] = np.arange(trees.n_splits, n_nodes)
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
        bins = np.arange(len(thresholds) + 1, dtype=np.int32)[:, None]
        allowed = np.vstack([(low[at] <= bins) & (bins <= high[at]), missing[at]])
        yield column, thresholds, np.packbits(allowed, axis=1)
