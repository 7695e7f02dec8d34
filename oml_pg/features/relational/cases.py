"""The rows that get features, and the tables that their columns come from."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from oml_pg.db.connection import fetch_row
from oml_pg.features.relational.definitions import TypedColumn
from oml_pg.features.relational.schema import Schema, Table
from oml_pg.frame.lookup import find_column
from oml_pg.frame.plan import Column, Relation, Rows, raw, render

_STORED = """
    SELECT coalesce(pg_partition_root(attrelid)::oid, attrelid), attname::text, place
    FROM unnest(%s::oid[], %s::int2[]) WITH ORDINALITY AS given (attrelid, attnum, place)
    JOIN pg_catalog.pg_attribute USING (attrelid, attnum) ORDER BY place
"""


@dataclass(frozen=True)
class Cases:
    rows: Rows
    columns: Sequence[Column]
    """The frame's, then the source's others."""
    stored: dict[Table, dict[str, TypedColumn]]
    """For each table that the rows come from, its columns as the rows have them."""
    labels: Table | None
    """The table that holds the target, if any does."""
    inputs: Collection[str]
    """The columns of `labels` that the model may read."""
    target: tuple[Table, str] | None
    time: Column | None

    @property
    def time_name(self) -> str:
        return shown_name(self.time.name, self.time.stored_as or "") if self.time else ""

    def stored_name(self, table: Table, name: str) -> str | None:
        return next((n for n, c in self.stored.get(table, {}).items() if c.name == name), None)


def trace_cases(
    schema: Schema,
    rows: Rows,
    columns: Sequence[Column],
    time_column: str | None,
    target: str | None,
    excluded: Collection[str],
    entity: Relation | None,
) -> Cases:
    offered = {column.name: column for column in columns}
    offered |= {c.name: c for c in rows.source_columns if c.name not in offered}
    every = list(offered.values())
    stored: dict[Table, dict[str, TypedColumn]] = {}
    origins: dict[str, tuple[Table, str]] = {}
    if entity:
        root = "SELECT coalesce(pg_partition_root(%(oid)s::oid)::oid, %(oid)s::oid)"
        table = schema.table(fetch_row(schema.connection, root, {"oid": entity.oid})[0])
        names = {
            c.name: c.stored_as or c.name for c in every if c.name not in (target, time_column)
        }
        origins = {name: (table, own) for name, own in names.items() if own in table.columns}
    else:
        origins = _origins(schema, rows, every)
    for name, (table, own) in origins.items():
        shown = shown_name(name, own)
        stored.setdefault(table, {}).setdefault(own, TypedColumn(shown, offered[name].type))
    holders = [origins[name][0] for name in (target, time_column) if name and name in origins]
    labels = None if entity else next(iter([*holders, *stored]), None)
    readable = {column.name for column in columns} - {*excluded, target}
    inputs = {own for name, (table, own) in origins.items() if table is labels and name in readable}
    time = find_column(every, time_column) if time_column else None
    return Cases(rows, every, stored, labels, inputs, origins.get(target or ""), time)


def shown_name(name: str, stored: str) -> str:
    """A model must know that a table's names are in lower case, whatever the proxy shows."""
    return stored if name == stored.upper() else name


def _origins(schema: Schema, rows: Rows, columns: Sequence[Column]) -> dict[str, tuple[Table, str]]:
    """The server tells which table's column each output is, also through a query."""
    query = rows.select(*(raw(column.sql) for column in columns)).limit(0)
    result = schema.connection.execute(render(query)).pgresult
    assert result is not None
    places = range(len(columns))
    arguments = [[result.ftable(n) for n in places], [result.ftablecol(n) for n in places]]
    found = schema.connection.execute(_STORED, arguments).fetchall()
    return {columns[place - 1].name: (schema.table(oid), name) for oid, name, place in found}
