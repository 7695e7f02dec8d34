"""Replaces a table's rows by loaded ones, in the table's own types and without rounding any.

The routines that do the refill are in sql/refilling.sql.
"""

import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from psycopg import errors

from oml_pg.db.connection import Connection, error_from, fetch_row
from oml_pg.db.install import require_catalog
from oml_pg.db.quoting import identifier
from oml_pg.db.session import Session
from oml_pg.errors import DataError, Error, Message, OptionError
from oml_pg.frame.plan import Relation

_REFUSALS = (
    errors.DatatypeMismatch,
    errors.DuplicateColumn,
    errors.DuplicateTable,
    errors.ObjectInUse,
    errors.UndefinedColumn,
    errors.WrongObjectType,
)
_INTERCHANGEABLE = ({"int2", "int4", "int8"}, {"text", "varchar", "bpchar"})
_WITH_PRECISION = ("numeric", "timestamp", "timestamptz", "time", "timetz", "interval")
# For a column's type: one that holds more, and the types of the values that may need it.
_WIDER = {
    "float4": ("float8", ("float8", "int8", "numeric", "text")),
    "float8": ("numeric", ("int8", "numeric")),
    "money": ("numeric", ("float4", "float8", "numeric")),
    "date": ("timestamp", ("timestamp", "timestamptz", "text")),
}


@dataclass(frozen=True)
class _Type:
    """A domain appears as its base type."""

    name: str
    """For an array, that of its elements."""
    sql: str
    has_size: bool
    brackets: str

    def wider_for(self, found: str) -> str | None:
        """A type that holds such values unchanged, if this one may round them."""
        wider, needy = _WIDER.get(self.name, ("", ()))
        if self.has_size and self.name in _WITH_PRECISION:
            return f"pg_catalog.{self.name}{self.brackets}"
        return f"pg_catalog.{wider}{self.brackets}" if found.removesuffix("[]") in needy else None

    def is_meant_by(self, named: "_Type") -> bool:
        is_alike = any({self.name, named.name} <= names for names in _INTERCHANGEABLE)
        return self == named or (not named.has_size and (is_alike or self.name == named.name))


@contextmanager
def refusals() -> Iterator[None]:
    """A routine's refusal as the package's own error."""
    try:
        yield
    except errors.InvalidParameterValue as error:
        raise error_from(error, OptionError) from None
    except _REFUSALS as error:
        raise error_from(error, DataError) from None


def require_routines(session: Session) -> None:
    """A role that only loads and stores rows may call these without rights in the catalog."""
    if session.query("SELECT to_regproc('oml.refill_table') IS NULL")[0][0]:
        require_catalog(session)


def reclaim_space(session: Session, table: str) -> None:
    """Lets the next refill use the old rows' space, however far behind autovacuum is."""
    # The rows are committed, so a failure here is not the refill's. Truncating would lock readers.
    with suppress(Error), session.connection() as connection:
        connection.execute(f"VACUUM (SKIP_LOCKED, TRUNCATE false) {table}")


@contextmanager
def reloading(
    connection: Connection, table: Relation, found: Mapping[str, str], named: Mapping[str, str]
) -> Iterator[str]:
    """Gives the table to copy into, inside the caller's transaction.

    `found` has the type of each column's values. Naming a column's type lets it round them.
    """
    with refusals():
        connection.execute("SELECT oml.lock_for_refill(%s::regclass)", [table.sql])
    names = list(found)
    types = _types_of(connection, {name: identifier(name) for name in names}, f"FROM {table.sql}")
    _require_named_types(connection, table, types, named)
    checked = {name: found[name] for name in names if name not in named}
    for name in checked:
        if checked[name].removesuffix("[]") == f"{types[name].name}tz":
            raise _loss(table, name, types[name], "drop the time zone of its new values")
    wider = {n: sql for n in checked if (sql := types[n].wider_for(checked[n]))}
    has_more, key = fetch_row(
        connection,
        "SELECT oml.has_more_than(t, names), oml.key_among(t, names)"
        " FROM CAST(%s AS regclass) AS t, CAST(%s AS text[]) AS names",
        [table.sql, names],
    )
    if not has_more and not wider:
        with refusals():
            connection.execute("SELECT oml.empty_table(%s::regclass)", [table.sql])
        yield table.sql
        return
    # It is dropped before the commit, so no other role ever sees it.
    scratch = identifier(table.schema, f"oml_scratch_{uuid.uuid4().hex}")
    columns = ", ".join(f"{identifier(n)} {wider.get(n, types[n].sql)}" for n in names)
    connection.execute(f"CREATE UNLOGGED TABLE {scratch} ({columns})")
    yield scratch
    connection.execute("SET LOCAL extra_float_digits = 1")
    for name, sql in wider.items():
        _require_unrounded(connection, table, scratch, name, types[name], sql)
    values = ", ".join(f"{identifier(n)}::{types[n].sql} AS {identifier(n)}" for n in names)
    with refusals():
        connection.execute(
            "SELECT oml.refill_table(%s::regclass, %s, %s, %s, %s)",
            [table.sql, f"SELECT {values} FROM {scratch}", names, key or names, key is not None],
        )
    connection.execute(f"DROP TABLE {scratch}")


def _types_of(connection: Connection, values: Mapping[str, str], source: str) -> dict[str, _Type]:
    result = connection.execute(f"SELECT {', '.join(values.values())} {source} LIMIT 0").pgresult
    assert result is not None
    places = range(len(values))
    described = connection.execute(
        "SELECT coalesce(element.typname, t.typname), pg_catalog.format_type(t.oid, size),"
        " size <> -1, CASE WHEN element.oid IS NULL THEN '' ELSE '[]' END"
        " FROM unnest(%s::oid[], %s::integer[]) WITH ORDINALITY AS given (oid, size, place)"
        " JOIN pg_catalog.pg_type t USING (oid)"
        " LEFT JOIN pg_catalog.pg_type element ON element.typarray = t.oid ORDER BY place",
        [list(map(result.ftype, places)), list(map(result.fmod, places))],
    )
    return {name: _Type(*row) for name, row in zip(values, described, strict=True)}


def _require_named_types(
    connection: Connection, table: Relation, types: Mapping[str, _Type], named: Mapping[str, str]
) -> None:
    nulls = {name: f"NULL::{sql}" for name, sql in named.items()}
    for name, asked in _types_of(connection, nulls, "").items():
        if not types[name].is_meant_by(asked):
            raise OptionError(
                f"The column {name!r} of {table.sql} has the type {types[name].sql}, not "
                f"{asked.sql}, and replace keeps the table. Change the type with ALTER TABLE, or "
                "drop the table first."
            )


def _require_unrounded(
    connection: Connection, table: Relation, scratch: str, name: str, narrow: _Type, wider: str
) -> None:
    value = identifier(name)
    stored = f"{value}::{narrow.sql}"
    # A float keeps 0.1 in the sense that it prints as 0.1.
    forms = [stored, f"{stored}::text"] if narrow.name.startswith("float") else [stored]
    differs = " AND ".join(f"{form}::{wider} <> {value}" for form in forms)
    query = f"SELECT {value}::text, {stored}::text FROM {scratch} WHERE {differs} LIMIT 1"
    if lost := connection.execute(query).fetchone():
        raise _loss(table, name, narrow, f"store {lost[0][:60]} as {lost[1][:60]}")


def _loss(table: Relation, name: str, narrow: _Type, effect: str) -> DataError:
    return DataError(
        f"The column {name!r} of {table.sql} has the type {narrow.sql}, which would {effect}.",
        Message(
            "Convert the values, change the type with ALTER TABLE, or accept that by naming the "
            "column's type in {dbtypes=}."
        ),
    )
