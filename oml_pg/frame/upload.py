"""Copies pandas frames into tables, and drops tables."""

from collections import Counter
from typing import Any

import pandas as pd
import psycopg

from oml_pg.db.leases import creation_schema, lease_table_name
from oml_pg.db.quoting import identifier
from oml_pg.db.session import Session, current_session
from oml_pg.errors import DataError, OptionError
from oml_pg.frame.dataframe import DataFrame
from oml_pg.frame.sources import find_relation, relation_frame

_CHUNK_CELLS = 500_000
_TYPES = {
    "boolean": "bool",
    "integer": "int8",
    "floating": "float8",
    "mixed-integer-float": "float8",
    "decimal": "numeric",
    "string": "text",
    "empty": "text",
    "bytes": "bytea",
    "date": "date",
    "time": "time",
    "datetime": "timestamp",
    "datetime64": "timestamp",
    "timedelta": "interval",
    "timedelta64": "interval",
}
_DROPPED_AS = {"v": "VIEW", "m": "MATERIALIZED VIEW", "f": "FOREIGN TABLE"}


def create(x: pd.DataFrame, table: str, *, schema: str | None = None) -> DataFrame:
    """Copy a pandas frame, without its index, into a new table. It appears whole or not at all."""
    session = current_session()
    schema = creation_schema(session, schema)
    _copy_into_new_table(session, x, identifier(schema, table), scratch=None)
    return relation_frame(session, schema, table)


def push(x: pd.DataFrame, *, schema: str | None = None) -> DataFrame:
    """Like `create`, into a scratch table that lasts while a proxy refers to it."""
    session = current_session()
    schema = creation_schema(session, schema)
    table, lease = lease_table_name(session, schema)
    _copy_into_new_table(session, x, identifier(schema, table), scratch=(schema, table))
    return relation_frame(session, schema, table, keeps_alive=(lease,))


def drop_relation(name: str, schema: str | None, is_view: bool) -> None:
    with current_session().connection() as connection:
        relation = find_relation(connection, schema, name)
        if is_view != (relation.relkind in "vm"):
            actual = "table" if is_view else "view"
            raise OptionError(f"{relation.sql} is a {actual}. Drop it with {actual}=.")
        connection.execute(f"DROP {_DROPPED_AS.get(relation.relkind, 'TABLE')} {relation.sql}")


def _copy_into_new_table(
    session: Session, x: pd.DataFrame, table: str, scratch: tuple[str, str] | None
) -> None:
    if not isinstance(x, pd.DataFrame):
        raise OptionError(f"Expected a pandas DataFrame, not {type(x).__name__}.")
    names = [str(name) for name in x.columns]
    if not names:
        raise DataError("The frame has no columns.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise DataError(f"The frame has several columns named {repeated[0]!r}. Rename them.")
    types = [_column_type(values) for _, values in x.items()]
    columns = ", ".join(f"{identifier(n)} {t}" for n, t in zip(names, types, strict=True))
    with session.transaction() as connection:
        try:
            connection.execute(f"CREATE {'UNLOGGED ' if scratch else ''}TABLE {table} ({columns})")
        except psycopg.errors.DuplicateTable:
            raise DataError(
                f"{table} exists already. Choose another name, or drop it with oml.drop(table=...)."
            ) from None
        if scratch:
            connection.execute("SELECT oml.make_private(%s, %s)", scratch)
        with connection.cursor().copy(f"COPY {table} FROM STDIN (FORMAT binary, FREEZE)") as copy:
            copy.set_types(types)
            step = max(1, _CHUNK_CELLS // len(names))
            for start in range(0, len(x), step):
                chunk = x.iloc[start : start + step]
                for row in zip(*(_cells(values) for _, values in chunk.items()), strict=True):
                    copy.write_row(row)
        connection.execute(f"ANALYZE {table}")


def _column_type(column: "pd.Series[Any]") -> str:
    values = column.dropna()
    if isinstance(values.dtype, pd.CategoricalDtype):
        values = values.astype(values.dtype.categories.dtype)
    inferred = pd.api.types.infer_dtype(values)
    if inferred not in _TYPES:
        held = ", ".join(sorted({type(value).__name__ for value in values}))
        raise DataError(
            f"The column {column.name!r} holds values of type {held}, which fit no one SQL type. "
            "Convert it first, for example with astype(str)."
        )
    if (
        inferred == "integer"
        and len(values)
        and max(-int(values.min()) - 1, int(values.max())) >= 2**63
    ):
        return "numeric"
    if _TYPES[inferred] == "timestamp" and _has_zone(values):
        return "timestamptz"
    return _TYPES[inferred]


def _has_zone(moments: "pd.Series[Any]") -> bool:
    if moments.dtype != object:
        return isinstance(moments.dtype, pd.DatetimeTZDtype)
    zoned = {moment.tzinfo is not None for moment in moments}
    if len(zoned) > 1:
        raise DataError(
            f"The column {moments.name!r} mixes times with and without a zone. "
            "Convert it first, for example with pandas.to_datetime(..., utc=True)."
        )
    return zoned.pop()


def _cells(column: "pd.Series[Any]") -> list[Any]:
    cells = column.to_numpy(dtype=object, copy=True)
    cells[column.isna().to_numpy()] = None
    return list(cells)
