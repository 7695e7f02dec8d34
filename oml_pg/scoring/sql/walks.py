"""Tree ensembles in SQL, walked split by split in a loop over constant arrays."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from oml_pg.dataset import Floats, Integers
from oml_pg.model.trees import Trees
from oml_pg.scoring.sql.masks import bin_sql
from oml_pg.scoring.sql.program import Program


@dataclass(frozen=True)
class Walk:
    """`statements` take the variable `node` down to a leaf, and add its values to `sums`."""

    node: str
    statements: str
    sums: list[str]
    numbers: Integers
    """What `node` holds for each node of the trees, and then for a leaf whose values are 0."""


def walk(
    trees: Trees, splits: Integers, x: Sequence[str], program: Program, by_turns: bool
) -> Walk:
    """`splits` are all those that the walk may meet."""
    node, loop = program.declare("integer"), ""
    numbers = np.zeros(trees.n_splits + len(trees.values) + 1, np.int32)
    values = np.pad(trees.values, [(0, 1), (0, 0)])
    numbers[trees.n_splits :] = np.arange(-len(values), 0)
    if len(splits):
        step = (_turn if by_turns else _comparison)(trees, splits, numbers, node, x, program)
        loop = f"WHILE {node} >= 0 LOOP {node} := {step}; END LOOP; "
    sums = [program.declare("float8") for _ in values.T]
    program.add(" ".join(f"{total} := 0;" for total in sums))
    additions = " ".join(
        f"{total} := {total} + {program.floats(own, first=-len(values))}[{node}];"
        for total, own in zip(sums, values.T, strict=True)
    )
    return Walk(node, loop + additions, sums, numbers)


def _comparison(
    trees: Trees, splits: Integers, numbers: Integers, node: str, x: Sequence[str], program: Program
) -> str:
    """SQL for the next node. Fills in the splits' `numbers`."""
    numbers[splits] = np.arange(len(splits))
    # NaN is above every number, so it goes right unless it is replaced.
    used, slot = np.unique(trees.paired_column[splits], return_inverse=True)
    values = [program.bind(x[paired // 2]) for paired in used]
    cells = [
        f"coalesce(nullif({value}, 'NaN'), '-Infinity')" if paired % 2 else value
        for paired, value in zip(used, values, strict=True)
    ]
    row = program.bind(f"ARRAY[{', '.join(cells)}]", "float8[]")
    left, right = (program.integers(side, first=0) for side in numbers[trees.children[splits]].T)
    return (
        f"CASE WHEN {row}[{program.integers(slot + 1, first=0)}[{node}]]"
        f" <= {program.floats(trees.threshold[splits], first=0)}[{node}]"
        f" THEN {left}[{node}] ELSE {right}[{node}] END"
    )


def _turn(
    trees: Trees, splits: Integers, numbers: Integers, node: str, x: Sequence[str], program: Program
) -> str:
    """Like `_comparison`, but first sets a bit for each split at which the row would go right."""
    splits = splits[np.lexsort((trees.threshold[splits], trees.column[splits]))]
    columns, firsts = np.unique(trees.column[splits], return_index=True)
    parts, n_bits = [], 0
    for column, own in zip(columns, np.split(splits, firsts[1:]), strict=True):
        numbers[own] = n_bits + np.arange(len(own))
        n_bits += (size := -(-len(own) // 8) * 8)
        missing = np.pad(~trees.missing_left[own], (0, size - len(own)))
        parts.append(_turns_of(x[column], trees.threshold[own], missing, program))
    children = np.zeros((n_bits, 2), np.int32)
    children[numbers[splits]] = numbers[trees.children[splits]]
    turns = program.bind(_concatenated(parts), "varbit")
    return f"{program.integers(children, first=0)}[{node}][get_bit({turns}, {node})]"


def _turns_of(value: str, thresholds: Floats, missing: NDArray[np.bool_], program: Program) -> str:
    """The thresholds rise, so the bits are ones and then zeros: a window on a stored run of both.

    Only whole bytes are copied quickly. So the run is stored eight times, each one bit further on.
    """
    size = len(missing)
    period = 2 * size + 7
    runs = np.tile(np.arange(period) < size, 8)
    distinct = np.unique(thresholds)
    n_left = size - np.append(0, np.searchsorted(thresholds, distinct, "right"))
    starts = 1 + np.append(n_left + n_left % 8 * period, len(runs))
    place, starts = bin_sql(value, distinct, starts, program)
    stored = program.bits(np.packbits(np.append(runs, missing)).tobytes())
    return f"substring({stored}, {program.integers(starts, first=0)}[{place}], {size})"


def _concatenated(parts: Sequence[str]) -> str:
    """By halves, because each `||` copies both sides."""
    half = len(parts) // 2
    return f"({_concatenated(parts[:half])} || {_concatenated(parts[half:])})" if half else parts[0]
