"""Shards into one memory-mapped matrix, in sample order and with folds."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from oml_pg.dataset import (
    HELD_OUT,
    ROW_FACTS,
    SET_ASIDE,
    Dataset,
    Floats,
    Integers,
    Mask,
    Matrix,
    Shape,
)
from oml_pg.db.binary_rows import batches, unpack
from oml_pg.db.connection import Connection
from oml_pg.errors import DataError, Message, WorkerError
from oml_pg.sampling.plan import BoundPlan
from oml_pg.sampling.time_split import blocks_in_time, folds_in_time, holdout_in_time
from oml_pg.splits import Timeline

MIN_ROWS_FOR_A_HOLDOUT = 500
_MIN_HELD_OUT_OF_A_CLASS = 5
_MIN_ROWS_OF_A_SIDE, _MIN_UNITS_OF_A_SIDE = 50, 3


def append_shard(matrix: Matrix, connection: Connection, query: str, number: int) -> Integers:
    """Add a shard's packed rows to a matrix that other workers add to. Gives their positions."""
    positions = [np.empty(0, np.intp)]
    with matrix.path.open("ab", buffering=0) as file:
        for batch in batches(connection, query, matrix.width):
            rows = unpack([packed for (packed,) in batch], matrix.width)
            # One write in append mode lands in one piece.
            if file.write(rows.data) != rows.nbytes:
                raise WorkerError(f"{matrix.path.parent} is full. Point TMPDIR at a larger disk.")
            end = file.tell() // (8 * matrix.width)
            positions.append(np.arange(end - len(rows), end))
    return np.concatenate(positions)


def arrange(
    matrix: Matrix,
    rows: Integers,
    n_codes: tuple[int, ...],
    class_rates: Sequence[float],
    plan: BoundPlan,
    n_folds: int | None,
) -> Dataset:
    """The matrix holds the features, then target, weight, order, position and, in time, unit.

    Nothing in the result depends on the order of the rows or on their division into shards.
    """
    if not len(rows):
        raise DataError("No row is left to train on. Check the weights and the filter.")
    y, weight, order, position, *units = matrix.mapped()[rows, len(n_codes) :][:, :5].T
    n_classes = len(class_rates) if len(class_rates) > 1 else 0
    strata = y.astype(np.int16) if n_classes else np.zeros(len(y), np.int16)
    ranked = _stratified_order(strata, order)
    y, strata, position = y[ranked], strata[ranked], position[ranked]
    weight = weight[ranked] / np.asarray(class_rates)[strata]

    facts = np.zeros(len(y), ROW_FACTS)
    facts["y"], facts["weight"], facts["fold"] = y, weight / weight.mean(), HELD_OUT
    if plan.by_time:
        unit = units[0][ranked]
        facts["unit"] = unit if plan.has_groups else blocks_in_time(position, unit)
        timeline = Timeline(position, plan.gap, unit if plan.has_groups else None)
        n_folds = _fill_folds_in_time(facts, timeline, plan.cutoff, strata)
    else:
        facts["unit"], marked = position, position >= plan.cutoff
        is_usable = 0.1 <= marked.mean() <= 0.9 and _are_enough((marked, ~marked), strata, position)
        searched = ~(marked & is_usable)
        facts["fold"][searched], n_folds = _dealt_folds(
            position[searched], strata[searched], n_folds
        )
    facts["row"], facts["position"] = rows[ranked], position
    np.save(facts_path := matrix.path.with_suffix(".npy"), facts)
    return Dataset(
        matrix,
        tuple(range(len(n_codes))),
        facts_path,
        Shape(len(y), n_codes, n_classes),
        n_folds,
        plan.by_time,
        plan.gap,
        plan.has_groups,
    )


def _stratified_order(strata: Integers, order: Floats) -> Integers:
    """By hash within each class, with the classes interleaved in proportion."""
    by_hash = np.argsort(order)
    if not strata.any():
        return by_hash
    by_class = by_hash[np.argsort(strata[by_hash], kind="stable")]
    sizes = np.bincount(strata)
    rank = np.arange(len(order)) - np.repeat(sizes.cumsum() - sizes, sizes)
    return by_class[np.argsort(rank / np.repeat(sizes, sizes), kind="stable")]


def _are_enough(sides: Sequence[Mask], strata: Integers, unit: Floats) -> bool:
    """Whether both sides of a holdout are large enough to mean anything."""

    def is_enough(side: Mask) -> bool:
        n_filled = np.count_nonzero(np.bincount(strata[side]) >= _MIN_HELD_OUT_OF_A_CLASS)
        return bool(
            side.sum() >= _MIN_ROWS_OF_A_SIDE
            and n_filled >= (2 if strata.any() else 1)
            and len(np.unique(unit[side][:10_000])) >= _MIN_UNITS_OF_A_SIDE
        )

    return len(strata) >= MIN_ROWS_FOR_A_HOLDOUT and all(map(is_enough, sides))


def _dealt_folds(position: Floats, strata: Integers, n_folds: int | None) -> tuple[Integers, int]:
    """Deals out rows that must stay together, class by class, in sample order."""
    _, unit = np.unique(position, return_inverse=True)
    first_row = np.empty(unit.max() + 1, np.intp)
    first_row[unit[::-1]] = np.arange(len(unit))[::-1]
    n_folds = min(len(first_row), n_folds or (5 if len(position) < 40_000 else 10))
    if n_folds < 2:
        raise DataError("All rows form one group, so none can be left to validate on.")
    firsts = np.sort(first_row)
    turn = np.empty(len(first_row), np.intp)
    turn[unit[firsts[np.argsort(strata[firsts], kind="stable")]]] = np.arange(len(firsts))
    sizes = np.bincount(strata)
    if len(sizes) == 2 and 1 < sizes.min() < n_folds:
        # The first fold may be the only one that is scored, so it must have both classes.
        turn -= turn[unit[np.argmax(strata == sizes.argmin())]]
    return turn[unit] % n_folds, n_folds


def _fill_folds_in_time(
    facts: NDArray[np.void], timeline: Timeline, cutoff: float, strata: Integers
) -> int:
    """Gives the number of folds. Rows that are only learned from get that number as their fold."""
    held_out, searched = sides = holdout_in_time(timeline, cutoff)
    folds = folds_in_time(timeline, searched) if _are_enough(sides, strata, facts["unit"]) else []
    if not folds:
        held_out, searched = np.zeros_like(held_out), np.ones_like(searched)
        folds = folds_in_time(timeline, searched)
    if not folds:
        raise DataError(
            Message(
                "{time_column} has too few distinct values to set later rows apart."
                if not timeline.gap and timeline.groups is None
                else "No earlier rows are left to learn from. Shorten {time_gap}, or check that "
                "{time_column} and {group_column} have enough distinct values."
            )
        )
    facts["fold"] = np.select([held_out, searched], [HELD_OUT, len(folds)], SET_ASIDE)
    for fold, (tested, learned) in enumerate(folds):
        facts["fold"][tested] = fold
        facts["teaches"][learned] |= 1 << fold
    return len(folds)


def with_validation_rows(dataset: Dataset, rows: Integers) -> Dataset:
    """These further rows of the matrix as the one fold, predicted from all the others."""
    given = np.zeros(len(rows), ROW_FACTS)
    given["y"], _, order, _ = dataset.matrix.mapped()[rows, dataset.shape.n_features :].T
    given["row"], given["weight"], given["unit"] = rows, 1, order
    learned = np.array(dataset.facts)
    learned["fold"] = learned["teaches"] = 1
    facts_path = dataset.facts_path.with_suffix(".given.npy")
    np.save(facts_path, np.concatenate([learned, given[np.argsort(order)]]))
    return replace(dataset, facts_path=facts_path, n_folds=1, in_time_order=True)
