"""Finds the columns that later rows of other tables have changed, such as a running total."""

from collections.abc import Iterator, Sequence

import pandas as pd

from oml_pg.dataset import Floats
from oml_pg.db.quoting import identifier
from oml_pg.features.relational.children import Children, comparable_sql, read_children
from oml_pg.features.relational.definitions import AMOUNTS, TypedColumn
from oml_pg.features.relational.schema import Link, Schema, Table
from oml_pg.features.relational.sql import amount_sql
from oml_pg.features.relational.times import creation_time, in_utc
from oml_pg.frame.types import MOMENTS, WORDS

_PARENTS, _LEAST_PARENTS, _SUMMED_COLUMNS = 500, 20, 12
_IN_STEP, _NEARLY_ALL = 0.97, 0.8
_ROWS_A_PARENT = 2


def tracking_columns(schema: Schema, table: Table, is_entity: bool) -> dict[str, str]:
    """The columns that follow the count, a sum or the last time of all of a row's children.

    Of an entity, also a status that tells whether it still gets any. A row that extends its
    parent, as a subscription does an account, is judged as an entity with that parent's children.
    """
    links = schema.links(table)
    keys = {name for k in links if k.child is table for name in k.child_columns}
    keys |= {name for k in links if k.parent is table for name in k.parent_columns}
    created = creation_time(table)
    columns = [c for c in table.columns.values() if c.name not in keys]
    columns = [c for c in columns if c.type.kind in AMOUNTS | MOMENTS | WORDS]
    found: dict[str, str] = {}

    def compare(link: Link, own: Sequence[TypedColumn], may_be_status: bool) -> bool:
        """False if the rows came among those children, and so are events themselves."""
        if not own or not (sample := _sample(schema, link, own, created)):
            return True
        values, began, children = sample
        is_late = began > (children.first + children.last) / 2
        if link not in links and is_late.mean() > 1 - _NEARLY_ALL:
            return False
        for column, its_values in zip(own, map(pd.Series, values.T), strict=True):
            asked = column.type.kind, link.child.name, _IN_STEP, may_be_status
            if why := children.tracked_by(its_values, *asked):
                found.setdefault(column.name, why)
        return True

    for link in (link for link in links if link.parent is table):
        compare(link, [c for c in columns if is_entity or c.type.kind not in WORDS], is_entity)
    for link in (link for link in links if link.child is table and _may_extend(link)):
        for sibling in _siblings(schema, link):
            if not compare(sibling, [c for c in columns if c != created], True):
                break
    return found


def _may_extend(link: Link) -> bool:
    """Whether a parent seems to have about one such row."""
    child, names = link.child, link.child_columns
    if child is link.parent or not set(names) <= set(child.sample.columns):
        return child.has_unique(names) and child is not link.parent
    keys = child.sample[list(names)].dropna()
    is_few = child.estimated_rows <= _ROWS_A_PARENT * link.parent.estimated_rows
    is_few = is_few or not link.parent.estimated_rows
    return is_few and _ROWS_A_PARENT * len(keys.drop_duplicates()) >= len(keys)


def _siblings(schema: Schema, link: Link) -> Iterator[Link]:
    """The parent's other children, as if they were those of its extension. The smallest first."""
    for other in sorted(schema.links(link.parent), key=lambda one: one.child.estimated_rows):
        is_alike = (other.parent, other.parent_columns) == (link.parent, link.parent_columns)
        if is_alike and other.child not in (link.child, link.parent):
            yield Link(other.child, other.child_columns, link.child, link.child_columns)


def _sample(
    schema: Schema, link: Link, columns: Sequence[TypedColumn], created: TypedColumn | None
) -> tuple[Floats, Floats, Children] | None:
    """Of some parents: their values, when they were made, and their children."""
    parent, child = link.parent, link.child
    is_readable = set(link.child_columns) <= set(child.readable)
    is_readable &= set(link.parent_columns) <= set(parent.readable)
    if not is_readable or child.is_ours or not (time := creation_time(child, allows_nulls=True)):
        return None
    amounts = [
        column
        for name, column in child.columns.items()
        if column.type.kind in AMOUNTS and name not in (*link.child_columns, *child.primary_key)
    ][:_SUMMED_COLUMNS]
    totals = {f"the number of all {child.name}": "count(*)"}
    totals |= {f"the sum of all {child.name}.{c.name}": f"sum(x{n})" for n, c in enumerate(amounts)}
    own = [
        comparable_sql(identifier(c.name), c.type.kind) if c else "NULL"
        for c in (*columns, created)
    ]
    read = [f"{in_utc(identifier(time.name), time.type)} AS at"]
    read += [f"{amount_sql(identifier(c.name), c)} AS x{n}" for n, c in enumerate(amounts)]
    parents = (
        f"SELECT {_as_keys(link.parent_columns)}, ARRAY[{', '.join(own)}]::float8[] AS own"
        f" FROM {parent.drawn(_PARENTS)} LIMIT {2 * _PARENTS}"
    )
    query = f"SELECT {_as_keys(link.child_columns)}, {', '.join(read)} FROM {child.sql}"
    asked = parents, len(own), query, len(link.child_columns), totals
    values, children = read_children(schema.connection, *asked)
    # Children that come all at once, as an order's lines do, are known with their parent.
    values, children = values[children.are_spread], children.of(children.are_spread)
    return (values[:, :-1], values[:, -1], children) if len(values) >= _LEAST_PARENTS else None


def _as_keys(names: Sequence[str]) -> str:
    return ", ".join(f"{identifier(name)} AS k{n}" for n, name in enumerate(names))
