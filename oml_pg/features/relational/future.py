"""Finds the columns that were written after the cases' times, from their table alone."""

import time as clock
from collections.abc import Iterator

import pandas as pd

from oml_pg.features.relational.children import rank_correlation
from oml_pg.features.relational.definitions import AMOUNTS, TypedColumn
from oml_pg.features.relational.schema import Table
from oml_pg.features.relational.sql import DAY
from oml_pg.features.relational.states import may_settle, settles_late
from oml_pg.features.relational.times import change_time, creation_time, is_overwritten
from oml_pg.frame.types import MOMENTS, Kind

_COUNTING, _RARELY, _AGED_ROWS = 0.9, 0.01, 10_000
_LEVELS, _LEAST_ROWS, _APART, _BY_CHANCE = 12, 5, 0.5, 1e-4


def rewritten_columns(
    table: Table, first_case: float, time: TypedColumn | None = None
) -> dict[str, str]:
    """All columns but the creation's, if rows were changed after the first case.

    Hiding only the changed rows would tell the model which ones are going to change.
    `time` is that from which a row counts, if it is not the creation.
    """
    changed, created = change_time(table), time or creation_time(table)
    if changed is None or changed == created:
        return {}
    is_late = table.sample[changed.name] >= first_case
    if created:
        is_late &= table.sample[changed.name] > table.sample[created.name] + DAY
    if is_late.mean() <= _RARELY:
        return {}
    reason = f"{changed.name} shows that rows were changed after the cases' times"
    return {name: reason for name, column in table.columns.items() if column != created}


def following_columns(table: Table, time: TypedColumn | None) -> dict[str, str]:
    """The columns that follow a later time in their row, as a status follows cancelled_at."""
    if (time := time or creation_time(table)) is None:
        return {}
    sample, found = table.sample, dict[str, str]()
    names = [name for name in sample.columns if table.columns[name].type.kind not in MOMENTS]
    for state, has_state in _later_states(table, time):
        if min(has_state.sum(), (~has_state).sum()) >= _LEAST_ROWS:
            reason = f"it follows whether {state}, so it is written after {time.name}"
            found = {name: reason for name in names if _differs(sample[name], has_state)} | found
    return found


def _later_states(table: Table, time: TypedColumn) -> Iterator[tuple[str, pd.Series]]:
    """What may have happened to a row since `time`, and the sampled rows to which it has."""
    own = table.sample[time.name]
    for name, column in table.columns.items():
        if column.type.kind not in MOMENTS or column == time:
            continue
        other = table.sample[name]
        # A date may stand for any time of its day.
        is_later = other + DAY * (column.type.kind is Kind.DATE) > own
        if column == change_time(table):
            yield f"{name} has moved", other > own + DAY
        elif is_later.sum() > _RARELY * other.count():
            yield f"{name} is set", other.notna()
            # The present of a copy is when its last row was made.
            for present in (clock.time(), own.max()):
                yield f"{name} has passed", (other <= present)[other.notna()]


def _differs(values: pd.Series, has_state: pd.Series) -> bool:
    """Whether the rows with and without the state have mostly other values, beyond chance."""
    # Slow to import, and scoring has no need of it.
    from scipy.stats import chi2_contingency

    codes = pd.Series(pd.factorize(values[has_state.index])[0], has_state.index)
    common = [-1, *codes.value_counts().index[:_LEVELS]]
    levels = codes.where(codes.isin(common), -2)
    counts = levels.groupby([levels, has_state]).size().unstack(fill_value=0).to_numpy()
    shares = counts / counts.sum(axis=0)
    distance = abs(shares[:, 0] - shares[:, 1]).sum() / 2
    return bool(distance >= _APART and chi2_contingency(counts).pvalue < _BY_CHANCE)


def overwritten_columns(table: Table) -> dict[str, str]:
    named = [name for name, column in table.columns.items() if is_overwritten(column)]
    return dict.fromkeys(named, "a later time replaces the value")


def settling_columns(table: Table, time: TypedColumn | None) -> dict[str, str]:
    """The columns with a value that rows get only some time after they are made."""
    if (time := time or creation_time(table)) is None or time.type.kind not in MOMENTS:
        return {}
    names = [name for name in table.sample.columns if table.columns[name].type.kind not in MOMENTS]
    names = [n for n in names if n not in table.primary_key and may_settle(table.sample[n])]
    if not names:
        return {}
    by_age = table.by_age(names, time.name, _AGED_ROWS)
    reason = (
        f"the newest rows lack a value that older ones have, so it is written after {time.name}"
    )
    return {name: reason for name in names if settles_late(by_age[name])}


def counting_columns(table: Table, time: TypedColumn | None) -> dict[str, str]:
    """The numbers that grow with a row's age until a later time is set, as months_billed does."""
    if (time := time or creation_time(table)) is None:
        return {}
    sample, found = table.sample, dict[str, str]()
    kinds = {name: table.columns[name].type.kind for name in sample.columns}
    for end in (name for name, kind in kinds.items() if kind in MOMENTS and name != time.name):
        # An open row's age differs from this by a constant, which no rank shows.
        ages = sample[end] - sample[time.name], -sample[time.name][sample[end].isna()]
        for name in (name for name, kind in kinds.items() if kind in AMOUNTS):
            if all(rank_correlation(sample[name], age) >= _COUNTING for age in ages):
                found.setdefault(name, f"it grows with the row's age until {end} is set")
    return found
