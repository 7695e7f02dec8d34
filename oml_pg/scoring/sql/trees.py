"""Tree ensembles in SQL: by bit masks, by walking, or by masking the top and walking below."""

from collections.abc import Sequence

import numpy as np

from oml_pg.dataset import Integers
from oml_pg.model.top_splits import ranks, top_splits, traffic
from oml_pg.model.tree_forms import TreeForm
from oml_pg.model.trees import Trees
from oml_pg.scoring.sql.masks import LeafBits, reach_leaves, sum_leaves
from oml_pg.scoring.sql.program import Program
from oml_pg.scoring.sql.walks import Walk, walk

_BYTE_MODULUS = 11  # The least that tells apart the bytes with at most one bit.
_WINDOW = 128


def translate_trees(
    trees: Trees, form: TreeForm, x: Sequence[str], program: Program, spare_bytes: float
) -> list[str]:
    if not form.masked_leaves:
        down = walk(trees, np.arange(trees.n_splits), x, program, form.by_turns)
        roots = program.integers(down.numbers[trees.roots])
        program.add(f"FOREACH {down.node} IN ARRAY {roots} LOOP {down.statements} END LOOP;")
        return down.sums
    if form.sums_masks and form.masked_leaves >= np.bincount(trees.leaf_places[0]).max():
        reached = reach_leaves(trees, x, program, spare_bytes)
        return [sum_leaves(reached, trees.values[:, 0], program, spare_bytes)]

    is_top = ranks(trees, traffic(trees)) < form.masked_leaves - 1
    tops, ends = top_splits(trees, np.flatnonzero(is_top))
    reached = reach_leaves(tops, x, program, spare_bytes, whole_bytes=True)
    down = walk(trees, np.flatnonzero(~is_top), x, program, form.by_turns)
    if not form.sums_masks:
        _walk_on(reached, np.arange(len(ends)), ends, down, program)
        return down.sums
    _walk_on(reached, np.flatnonzero(ends < trees.n_splits), ends, down, program)
    return [f"({sum_leaves(reached, tops.values[:, 0], program, spare_bytes)} + {down.sums[0]})"]


def _walk_on(
    reached: LeafBits, walked: Integers, ends: Integers, down: Walk, program: Program
) -> None:
    """Walks from each of the `walked` ends that the row reached. No byte holds two of them.

    `ltrim` finds the next in a window, so that the rest is not copied each time. Where it finds
    none, the loop visits the byte after the window, which is harmless.
    """
    byte, bit = np.divmod(reached.bits[walked], 8)
    n_bytes = int(byte.max()) + 1
    starts = np.full((n_bytes, _BYTE_MODULUS), down.numbers[-1])
    starts[byte, (128 >> bit) % _BYTE_MODULUS] = down.numbers[ends[walked]]
    wanted = np.packbits(np.bincount(reached.bits[walked], minlength=reached.bits.max() + 1))
    # varbit_send puts four bytes of length first.
    sent = f"varbit_send({reached.name} & {program.bits(wanted.tobytes())})"
    found = program.bind(f"substr({sent}, 5) || {_zeros(_WINDOW)}", "bytea")
    place = program.declare("integer")
    start = f"{program.integers(starts, first=0)}[{place}]"
    program.add(
        f"{place} := -1; LOOP {place} := {place} + {_WINDOW + 1}"
        f" - length(ltrim(substr({found}, {place} + 2, {_WINDOW}), {_zeros(1)}));"
        f" EXIT WHEN {place} >= {n_bytes};"
        f" {down.node} := {start}[get_byte({found}, {place}) % {_BYTE_MODULUS}];"
        f" {down.statements} END LOOP;"
    )


def _zeros(n_bytes: int) -> str:
    return f"decode(repeat('00', {n_bytes}), 'hex')"
