"""Finds the columns that were written after the cases' times, and so hold their future."""

import time as clock
from collections.abc import Iterator

import pandas as pd

from oml_pg.db.quoting import identifier
from oml_pg.features.relational.definitions import AMOUNTS, TypedColumn
from oml_pg.features.relational.schema import Link, Schema, Table
from oml_pg.features.relational.sql import DAY, amount_sql, case_time
from oml_pg.features.relational.times import change_time, creation_time, is_overwritten
from oml_pg.frame.types import MOMENTS, Kind

_PARENTS, _LEAST_PARENTS, _SUMMED_COLUMNS = 500, 20, 12
_IN_STEP, _MOSTLY, _RARELY = 0.97, 0.9, 0.01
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


def running_totals(schema: Schema, table: Table) -> dict[str, str]:
    """The columns that follow the count, a sum or the last time of all of a row's children."""
    links = schema.links(table)
    keys = {name for k in links if k.child is table for name in k.child_columns}
    keys |= {name for k in links if k.parent is table for name in k.parent_columns}
    names = [
        name
        for name, column in table.columns.items()
        if column.type.kind in AMOUNTS | MOMENTS and name not in keys
    ]
    found: dict[str, str] = {}
    for link in links:
        is_readable = set(link.child_columns) <= set(link.child.readable)
        is_readable &= set(link.parent_columns) <= set(table.readable)
        if names and link.parent is table and is_readable and not link.child.is_ours:
            found = dict(_totals_of(schema, link, names)) | found
    return found


def _totals_of(schema: Schema, link: Link, names: list[str]) -> Iterator[tuple[str, str]]:
    parent, child = link.parent, link.child
    if (time := creation_time(child, allows_nulls=True)) is None:
        return
    at = case_time(identifier("c", time.name), time.type.kind)
    amounts = [
        column
        for name, column in child.columns.items()
        if column.type.kind in AMOUNTS and name not in (*link.child_columns, *child.primary_key)
    ][:_SUMMED_COLUMNS]
    totals = {f"the number of all {child.name}": "count(*)::float8"}
    for column in amounts:
        total = f"sum({amount_sql(identifier('c', column.name), column)})"
        totals[f"the sum of all {child.name}.{column.name}"] = total
    own = []
    for column in (parent.columns[name] for name in names):
        value, kind = identifier("p", column.name), column.type.kind
        own.append(
            f"max({case_time(value, kind) if kind in MOMENTS else amount_sql(value, column)})"
        )
    read = ", ".join(map(identifier, dict.fromkeys([*link.parent_columns, *names])))
    pairs = zip(link.child_columns, link.parent_columns, strict=True)
    rows = schema.connection.execute(
        f"SELECT {', '.join([f'min({at})', f'max({at})', *totals.values(), *own])}"
        f" FROM (SELECT {read} FROM {parent.sql} LIMIT {_PARENTS}) AS p JOIN {child.sql} AS c"
        f" ON {' AND '.join(f'c.{identifier(a)} = p.{identifier(b)}' for a, b in pairs)}"
        f" GROUP BY {', '.join(identifier('p', name) for name in link.parent_columns)}",
        binary=True,
    ).fetchall()
    found = pd.DataFrame(rows, columns=range(2 + len(totals) + len(own)), dtype=float)
    # Children that come all at once, as an order's lines do, are known with their parent.
    found = found[found[1] - found[0] > DAY]
    if len(found) < _LEAST_PARENTS:
        return
    in_step = found.corr("spearman", min_periods=_LEAST_PARENTS)
    for place, name in enumerate(names, 2 + len(totals)):
        if parent.columns[name].type.kind in MOMENTS:
            if ((found[place] - found[1]).abs() < DAY).mean() >= _MOSTLY:
                yield name, f"it is the time of the last of all {child.name}"
        elif parent.columns[name].type.kind is not Kind.BOOLEAN:
            for other, total in enumerate(totals, 2):
                if abs(in_step[place][other]) >= _IN_STEP:
                    yield name, f"it follows {total}"
