"""Copies pandas frames into tables, and drops tables."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from oml_pg.db.connection import Connection
from oml_pg.db.quoting import check_name, identifier, literal
from oml_pg.db.session import current_session
from oml_pg.errors import DataError, NotFoundError, OptionError, suggest
from oml_pg.frame.dataframe import DataFrame
from oml_pg.frame.dbtypes import inferred_type, named_type
from oml_pg.frame.fetch import python_values
from oml_pg.frame.lookup import pick
from oml_pg.frame.oracle_names import resolve_schema, resolve_table
from oml_pg.frame.plan import Column
from oml_pg.frame.relations import columns_of, find_relation, look_up, relation_rows
from oml_pg.frame.sources import sync
from oml_pg.frame.storing import Destination
from oml_pg.frame.types import NUMBERS, Kind

Data = pd.DataFrame | Sequence[Sequence[Any]]
PerColumn = Mapping[str, str] | Sequence[str]

_CHUNK_CELLS = 500_000
_DROPPED_AS = {"v": "VIEW", "m": "MATERIALIZED VIEW", "f": "FOREIGN TABLE"}


def create(
    x: Data,
    table: str,
    oranumber: bool = True,
    dbtypes: PerColumn | None = None,
    append: bool = False,
    comments: str | PerColumn | None = None,
    *,
    schema: str | None = None,
) -> DataFrame:
    """Copy a pandas frame, without its index, or a list of tuples into a new table.

    The rows appear whole or not at all. With `append` they join a table that exists. `comments`
    is one for the table, or a dict or list of them for columns. `oranumber` changes nothing:
    floats are stored exactly, as double precision.
    """
    session = current_session()
    check_name(table)
    if append:
        schema = resolve_schema(session, schema)
        stored = resolve_table(session, schema, table)
        with session.connection() as connection:
            exists = look_up(connection, schema, stored) is not None
        if exists:
            _append(x, schema, stored, comments)
            return sync(schema, table=table)
    return _upload(x, schema, table, dbtypes, comments)


def push(
    x: Data, oranumber: bool = True, dbtypes: PerColumn | None = None, *, schema: str | None = None
) -> DataFrame:
    """Like `create`, into a scratch table that lasts while a proxy refers to it."""
    return _upload(x, schema, None, dbtypes, None)


def drop_relation(name: str, schema: str | None, is_view: bool) -> None:
    """Takes the exact name: scripts drop blindly, and must not hit a table in another case."""
    session = current_session()
    schema = resolve_schema(session, schema)
    with session.connection() as connection:
        relation = find_relation(connection, schema, name)
        if is_view != (relation.relkind in "vm"):
            actual = "table" if is_view else "view"
            raise OptionError(f"{relation.sql} is a {actual}. Drop it with {actual}=.")
        connection.execute(f"DROP {_DROPPED_AS.get(relation.relkind, 'TABLE')} {relation.sql}")


def _upload(
    x: Data,
    schema: str | None,
    table: str | None,
    dbtypes: PerColumn | None,
    comments: str | PerColumn | None,
) -> DataFrame:
    data = _as_frame(x)
    names = list(data.columns)
    chosen = _per_column(dbtypes, names, "dbtypes")
    types = [named_type(chosen[n]) if n in chosen else inferred_type(data[n]) for n in names]
    definition = ", ".join(f"{identifier(n)} {t}" for n, t in zip(names, types, strict=True))
    destination = Destination.choose(current_session(), schema, table)
    with destination.creating(f"({definition})") as connection:
        target = destination.sql
        if chosen:
            _copy_as_text(connection, data, target, columns_of(connection, f"TABLE {target}"))
        else:
            _copy(connection, data, f"COPY {target} FROM STDIN (FORMAT binary, FREEZE)", types)
        _comment(connection, target, names, comments)
        connection.execute(f"ANALYZE {target}")
    rows = destination.rows()
    return DataFrame(rows, rows.source_columns)


def _append(x: Data, schema: str | None, table: str, comments: str | PerColumn | None) -> None:
    """A frame's columns are matched by name, and those of tuples by position."""
    data, rows = _as_frame(x), relation_rows(current_session(), schema, table)
    keys = list(data.columns) if isinstance(x, pd.DataFrame) else range(data.shape[1])
    columns = pick(rows.source_columns, keys)
    with rows.session.transaction() as connection:
        _copy_as_text(connection, data, rows.source, columns)
        _comment(connection, rows.source, [column.name for column in columns], comments)


def _as_frame(x: Data) -> pd.DataFrame:
    if isinstance(x, list) and all(isinstance(row, tuple | list) for row in x):
        if len({len(row) for row in x}) > 1:
            raise DataError("The tuples differ in length. Fill the gaps with None.")
        # As objects, or an integer beside a None would turn into a float.
        x = pd.DataFrame(x, dtype=object).rename(columns=lambda place: f"COL{place + 1}")
    if not isinstance(x, pd.DataFrame):
        raise OptionError(
            f"Expected a pandas DataFrame or a list of tuples, not {type(x).__name__}."
        )
    names = pd.Index([str(name) for name in x.columns])
    if names.empty:
        raise DataError("The frame has no columns.")
    if names.has_duplicates:
        repeated = names[names.duplicated()][0]
        raise DataError(f"The frame has several columns named {repeated!r}. Rename them.")
    return x.set_axis(names, axis=1)


def _per_column(given: PerColumn | None, names: Sequence[str], option: str) -> dict[str, str]:
    if given is None:
        return {}
    if isinstance(given, Mapping):
        for name in map(str, given):
            if name not in names:
                raise NotFoundError(f"{option} names no column: {name!r}. {suggest(name, names)}")
        return {str(name): value for name, value in given.items()}
    if isinstance(given, str) or len(given) != len(names):
        raise OptionError(f"Give {option} as a dict, or as a list for all {len(names)} columns.")
    return dict(zip(names, given, strict=True))


def _comment(
    connection: Connection, table: str, names: Sequence[str], comments: str | PerColumn | None
) -> None:
    if isinstance(comments, str):
        connection.execute(f"COMMENT ON TABLE {table} IS {literal(comments)}")
        return
    for name, text in _per_column(comments, names, "comments").items():
        connection.execute(f"COMMENT ON COLUMN {table}.{identifier(name)} IS {literal(text)}")


def _copy_as_text(
    connection: Connection, data: pd.DataFrame, table: str, columns: Sequence[Column]
) -> None:
    """The server parses each value as its column's type, and refuses one that does not fit."""
    data = data.copy()
    for name, column in zip(data.columns, columns, strict=True):
        inferred = inferred_type(data[name])
        is_flag = inferred == "bool" and column.type.kind in NUMBERS
        # pandas keeps integers with gaps as floats.
        if is_flag or (inferred == "float8" and column.type.kind is Kind.INTEGER):
            whole = [
                int(v) if v is not None and v % 1 == 0 else v for v in python_values(data[name])
            ]
            data[name] = pd.Series(whole, index=data.index, dtype=object)
    connection.execute("SET LOCAL TimeZone = 'UTC'; SET LOCAL IntervalStyle = 'postgres'")
    names = ", ".join(identifier(column.name) for column in columns)
    _copy(connection, data, f"COPY {table} ({names}) FROM STDIN")


def _copy(
    connection: Connection, data: pd.DataFrame, statement: str, types: Sequence[str] = ()
) -> None:
    with connection.cursor().copy(statement) as copy:
        if types:
            copy.set_types(types)
        step = max(1, _CHUNK_CELLS // data.shape[1])
        for start in range(0, len(data), step):
            chunk = data.iloc[start : start + step]
            for row in zip(*(python_values(values) for _, values in chunk.items()), strict=True):
                copy.write_row(row)
