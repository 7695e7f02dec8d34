"""Brings a plan's rows into pandas."""

from collections.abc import Sequence
from contextlib import nullcontext
from itertools import count, islice
from typing import Any

import numpy as np
import pandas as pd

from oml_pg.db.binary_rows import batches, pack, unpack
from oml_pg.db.connection import Connection
from oml_pg.db.session import Session
from oml_pg.frame.plan import Column, Rows, raw, render
from oml_pg.frame.steps import POSITION, LocalCall
from oml_pg.frame.types import TIMES, TIMESTAMP, TIMESTAMPTZ, WORDS, ColumnType, Family, Kind
from oml_pg.frame.values import cast

_OUTPUTS_A_QUERY = 800
_LONGEST_SECONDS = 9e12  # Of a timedelta64[us].


def pin_settings(connection: Connection, query: str) -> None:
    """For this transaction, make a source list its rows alike in every statement."""
    # Compiling a wide select list costs more than it saves.
    settings = "SET LOCAL synchronize_seqscans = off; SET LOCAL jit = off"
    if POSITION in query:
        settings += "; SET LOCAL max_parallel_workers_per_gather = 0"
    connection.execute(settings)


def run(rows: Rows, query: str) -> list[tuple[Any, ...]]:
    """The result of a query that was built on `rows`."""
    with rows.session.transaction() as connection:
        pin_settings(connection, query)
        return connection.execute(query, binary=True).fetchall()


def fetch_aggregates(rows: Rows, aggregates: Sequence[str]) -> list[Any]:
    found: list[Any] = []
    rows = rows.only_for(" ".join(aggregates))
    for start in range(0, len(aggregates), _OUTPUTS_A_QUERY):
        outputs = map(raw, aggregates[start : start + _OUTPUTS_A_QUERY])
        found.extend(run(rows, render(rows.select(*outputs)))[0])
    return found


def fetch_table(session: Session, query: str, parameters: Any = None) -> pd.DataFrame:
    """The result of a small query, under its own column names."""
    with session.connection() as connection:
        cursor = connection.execute(query, parameters, binary=True)
        return pd.DataFrame(cursor.fetchall(), columns=[c.name for c in cursor.description or ()])


def python_values(values: "pd.Series[Any]") -> list[Any]:
    """With None for all that is missing."""
    # astype keeps a categorical's integers whole, where to_numpy would make floats of them.
    cells = values.astype(object).to_numpy(copy=True)
    cells[values.isna().to_numpy()] = None
    return list(cells)


def fetch_frame(
    rows: Rows, columns: Sequence[Column], within: Connection | None = None
) -> pd.DataFrame:
    """`within` is a connection with an open transaction to read in."""
    calls = _local_calls(rows, columns)
    computed = {sql for call in calls for sql in call.columns}
    fetched = [index for index, column in enumerate(columns) if column.sql not in computed]
    floats = [index for index in fetched if columns[index].type.name == "float8"]
    others = sorted(set(fetched) - set(floats))
    outputs = [_readable(columns[index]) for index in others]
    outputs += [sql for call in calls for sql in call.inputs]
    outputs.append(pack(columns[index].sql for index in floats))
    if calls:
        rows = rows.only_for(" ".join([*outputs, *map(str, rows.order)]))
    fields: list[list[Any]] = [[] for _ in others]
    results: dict[str, list[Any]] = {sql: [] for sql in computed}
    blocks = [np.empty((0, len(floats)))]
    with nullcontext(within) if within else rows.session.transaction() as connection:
        query = render(rows.select(*map(raw, outputs), ordered=not rows.is_plain_scan))
        pin_settings(connection, query)
        if rows.is_plain_scan:
            connection.execute("SET LOCAL enable_indexonlyscan = off")
        for batch in batches(connection, query, len(columns)):
            for position, field in enumerate(fields):
                field.extend([row[position] for row in batch])
            if floats:
                blocks.append(unpack([row[-1] for row in batch], len(floats)))
            positions = count(len(others))
            for call in calls:
                inputs = [[row[n] for row in batch] for n in islice(positions, len(call.inputs))]
                for sql, values in zip(call.columns, call.compute(inputs), strict=True):
                    results[sql].extend(values)
    data: dict[int, Any] = dict(zip(floats, np.concatenate(blocks).T, strict=True))
    for index, field in zip(others, fields, strict=True):
        data[index] = _to_series(field, columns[index])
    data |= {n: _to_series(results[c.sql], c) for n, c in enumerate(columns) if c.sql in computed}
    frame = pd.DataFrame({index: data[index] for index in range(len(columns))})
    frame.columns = pd.Index([column.name for column in columns])
    return frame


def _local_calls(rows: Rows, columns: Sequence[Column]) -> list[LocalCall]:
    """Those of the calls that the server need not run at all."""
    found = []
    for lateral in rows.laterals:
        if local := lateral.local:
            rest = [column.sql for column in columns if column.sql not in local.columns]
            in_sql = rows.only_for(" ".join([*rest, *map(str, rows.order)])).laterals
            if len(rest) < len(columns) and lateral not in in_sql:
                found.append(local)
    return found


def _readable(column: Column) -> str:
    """Text, for the types whose binary form the driver would pass on as bytes."""
    column_type, value = column.type, column.sql
    element = ColumnType.classify(column_type.schema, column_type.name.removeprefix("_"), "")
    if column_type == TIMESTAMPTZ:
        # In the session's zone, the last day of 9999 may be past Python's last.
        return _readable(cast(column, TIMESTAMP))
    if column_type.kind in TIMES:
        return _in_pythons_range(value, element)
    if element.kind in TIMES:
        each = f"SELECT {_in_pythons_range('element', element)} FROM unnest({value}) AS element"
        return f"CASE WHEN array_ndims({value}) = 1 THEN ARRAY({each}) ELSE {value} END"
    is_known = column_type.kind is Kind.TEXT or element.kind not in (Kind.OTHER, Kind.MONEY)
    is_known |= element.name in ("bytea", "text", "varchar")
    return value if is_known and column_type.schema == "pg_catalog" else f"{value}::text"


def _in_pythons_range(value: str, its_type: ColumnType) -> str:
    """NULL for a date or an interval that Python cannot hold. Its day ends just before 24:00."""
    if its_type.kind is Kind.TIME:
        last = f"{value} - interval '1 microsecond'"
        return f"CASE WHEN date_part('hour', {value}) = 24 THEN {last} ELSE {value} END"
    held = f"{value} >= '0001-01-01' AND {value} < '10000-01-01'"
    if its_type.kind is Kind.INTERVAL:
        held = f"abs(date_part('epoch', {value})) < {_LONGEST_SECONDS}"
    return f"CASE WHEN {held} THEN {value} END"


def _to_series(values: list[Any], column: Column) -> "pd.Series[Any]":
    kind = column.type.kind
    if kind is Kind.INTEGER:
        return pd.Series(values, dtype="Int64" if None in values else "int64")
    if kind is Kind.BOOLEAN:
        return pd.Series(values, dtype="boolean" if None in values else "bool")
    # A float would lose whole digits, as it does for a long numeric id.
    if kind is Kind.DECIMAL and any(v and v.is_finite() and abs(v) > 2**53 for v in values):
        return pd.Series(values, dtype=object)
    if kind in (Kind.FLOAT, Kind.DECIMAL):
        return pd.Series(values, dtype="float64")
    if kind is Kind.TIMESTAMP:
        # Nanoseconds, which pandas 2 would choose, end in 2262.
        zone = ", UTC" if column.type.name == "timestamptz" else ""
        return pd.Series(values, dtype=f"datetime64[us{zone}]")
    if column.type.family is Family.TIMEDELTA:
        return pd.Series(values, dtype="timedelta64[us]")
    return pd.Series(values, dtype=None if kind in WORDS else object)
