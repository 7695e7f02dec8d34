"""Copies pandas frames and files into tables, and drops tables."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, Unpack

import pandas as pd

from oml_pg.db.connection import Connection
from oml_pg.db.quoting import check_name, identifier, literal
from oml_pg.db.session import current_session
from oml_pg.errors import (
    REPLACE_OR_APPEND,
    DataError,
    Message,
    NotFoundError,
    OptionError,
    RefusedFileError,
    Term,
    suggest,
)
from oml_pg.files.options import FileKeywords, FileOptions
from oml_pg.files.staging import Declare, Staged, staged
from oml_pg.frame.copying import copy_converted, copy_file, copy_frame
from oml_pg.frame.dataframe import DataFrame
from oml_pg.frame.dbtypes import inferred_type, named_type
from oml_pg.frame.lookup import pick, require_distinct
from oml_pg.frame.oracle_names import resolve_schema, resolve_table
from oml_pg.frame.plan import Column, Rows
from oml_pg.frame.refilling import reclaim_space, refusals, reloading, require_routines
from oml_pg.frame.relations import find_relation, look_up, relation_rows, split_name
from oml_pg.frame.sources import source_frame, sync
from oml_pg.frame.storing import Destination
from oml_pg.signatures import require_known, show_keywords

Data = pd.DataFrame | Sequence[Any] | str | os.PathLike[str]
PerColumn = Mapping[str, str] | Sequence[str]

_DROPPED_AS = {"v": "VIEW", "m": "MATERIALIZED VIEW", "f": "FOREIGN TABLE"}
# A file's columns may also have these, and there `date` is PostgreSQL's and not Oracle's.
_TYPES_OF_FILES = ("date", "time", "uuid", "jsonb")


@show_keywords(FileOptions)
def create(
    x: Data,
    table: str,
    oranumber: bool = True,
    dbtypes: PerColumn | None = None,
    append: bool = False,
    comments: str | PerColumn | None = None,
    *,
    schema: str | None = None,
    replace: bool = False,
    **file_options: Unpack[FileKeywords],
) -> DataFrame:
    """Copy a file, a pandas frame without its index, or a list of tuples into a new table.

    The rows appear whole or not at all. With `append` they join a table that exists, and with
    `replace` they take the place of its rows. Either way the table keeps its own columns and types.
    `comments` is one for the table, or a dict or list of them for columns. `oranumber` changes
    nothing: floats are stored exactly, in their own width. A file is CSV, Excel or Parquet, and
    the keywords from `encoding` on settle what it leaves open.

    Examples:
        >>> orders = oml.create("orders.csv", "orders", date_format="%d/%m/%Y")
    """
    options = given_options(x, file_options)
    keywords = {"schema": schema, "append": append, "replace": replace, "dbtypes": dbtypes}
    with _completing("create", [x, table], {**keywords, "comments": comments, **options}):
        session = current_session()
        schema, table = split_name(session, schema, table)
        check_name(table)
        if append and replace:
            raise OptionError(Message("Give either {append} or {replace}, not both."))
        if append:
            schema = resolve_schema(session, schema)
            stored = resolve_table(session, schema, table)
            with session.connection() as connection:
                exists = look_up(connection, schema, stored) is not None
            if exists:
                rows = relation_rows(session, schema, stored)
                _load_into(x, rows, None, comments, options, replace=False)
                return sync(schema, table=table)
        destination = Destination.choose(session, schema, table)
        if not session.query("SELECT to_regclass(%s) IS NOT NULL", [destination.sql])[0][0]:
            return _upload(x, destination, dbtypes, comments, options)
        if not replace:
            raise DataError(f"{destination.sql} exists already.", REPLACE_OR_APPEND)
        require_routines(session)
        # Before a file is read, which may take long.
        with session.connection() as connection, refusals():
            connection.execute("SELECT oml.require_refillable(%s::regclass)", [destination.sql])
        rows = destination.rows()
        _load_into(x, rows, dbtypes, comments, options, replace=True)
        reclaim_space(session, destination.sql)
        return source_frame(rows)


@show_keywords(FileOptions)
def push(
    x: Data,
    oranumber: bool = True,
    dbtypes: PerColumn | None = None,
    *,
    schema: str | None = None,
    **file_options: Unpack[FileKeywords],
) -> Any:
    """Like `create`, into a table that lasts while a proxy refers to it: `oml.push([(1, "a")])`.

    It gives a frame, or a series for a list of single values.
    """
    options = given_options(x, file_options)
    destination = Destination.choose(current_session(), schema, None)
    with _completing("push", [x], {"schema": schema, "dbtypes": dbtypes, **options}):
        frame = _upload(x, destination, dbtypes, None, options)
    return frame[:, 0] if _is_one_column(x) else frame


def drop_relation(name: str, schema: str | None, is_view: bool) -> None:
    """Takes the exact name: scripts drop blindly, and must not hit a table in another case."""
    session = current_session()
    schema, name = split_name(session, resolve_schema(session, schema), name)
    with session.connection() as connection:
        relation = find_relation(connection, schema, name)
        if is_view != (relation.relkind in "vm"):
            actual = "table" if is_view else "view"
            raise OptionError(f"{relation.sql} is a {actual}. Drop it with {actual}=.")
        connection.execute(f"DROP {_DROPPED_AS.get(relation.relkind, 'TABLE')} {relation.sql}")


def given_options(x: Data, keywords: Mapping[str, Any]) -> dict[str, Any]:
    require_known(keywords, FileOptions)
    options = FileOptions.of(keywords)
    if not isinstance(x, str | os.PathLike):
        options.refuse_others("a frame, only to a file", ())
    given = (name for name in keywords if getattr(options, name) != getattr(FileOptions, name))
    return {name: keywords[name] for name in given if keywords[name] is not None}


@contextmanager
def _completing(call: str, arguments: list[Any], keywords: dict[str, Any]) -> Iterator[None]:
    """Ends a file's refusal with the same call, and in it the options that settle the file."""
    try:
        yield
    except RefusedFileError as error:
        settled = {name: value for name, value in error.options.items() if value is not None}
        if all(keywords.get(name) == value for name, value in settled.items()):
            raise
        given = {name: value for name, value in (keywords | settled).items() if value}
        given |= {name: value for name, value in settled.items() if name != "dbtypes"}
        again = Term("load", call, [list(map(str, arguments)), given])
        lead = "With the other lines corrected, this" if error.needs_editing else "This"
        remedy = Message("{} loads it, if these choices are right:\n  {}", lead, again)
        raise DataError(Message("{}\n", error.cause), remedy, error.option) from None


@contextmanager
def _file(
    x: "str | os.PathLike[str]", options: dict[str, Any], declare: Declare
) -> Iterator[Staged]:
    with staged(Path(x).expanduser(), options, declare) as file:
        yield file
    if file.notes:
        warnings.warn("\n- ".join([f"While loading {str(x)!r}:", *file.notes]), stacklevel=5)


def _upload(
    x: Data,
    destination: Destination,
    dbtypes: PerColumn | None,
    comments: str | PerColumn | None,
    options: dict[str, Any],
) -> DataFrame:
    target = destination.sql

    def creating(types: Mapping[str, str]) -> AbstractContextManager[Connection]:
        listed = ", ".join(f"{identifier(name)} {sql}" for name, sql in types.items())
        return destination.creating(f"({listed})")

    if isinstance(x, str | os.PathLike):
        with (
            _file(x, {**options, "dbtypes": dbtypes}, declared_types) as file,
            creating(file.types) as connection,
        ):
            copy_file(connection, file.blocks, target, file.types, freeze=True)
            _finish(connection, target, list(file.types), comments)
    else:
        data = _as_frame(x)
        names = list(data.columns)
        named, found = _named(dbtypes, names), {name: inferred_type(data[name]) for name in names}
        with creating(found | named) as connection:
            if named:
                copy_converted(connection, data, list(found.values()), target)
            else:
                copy_frame(connection, data, list(found.values()), target, freeze=True)
            _finish(connection, target, names, comments)
    return source_frame(destination.rows())


def _named(dbtypes: PerColumn | None, names: Sequence[str]) -> dict[str, str]:
    return {name: named_type(t) for name, t in _per_column(dbtypes, names, "dbtypes").items()}


def declared_types(names: Sequence[str], dbtypes: PerColumn | None) -> dict[str, str]:
    return {
        name: dbtype.lower() if str(dbtype).lower() in _TYPES_OF_FILES else named_type(dbtype)
        for name, dbtype in _per_column(dbtypes, names, "dbtypes").items()
    }


def _finish(
    connection: Connection, table: str, names: Sequence[str], comments: str | PerColumn | None
) -> None:
    _comment(connection, table, names, comments)
    # Full statistics can take longer than the load. Autovacuum gathers them soon after.
    connection.execute(f"SET LOCAL default_statistics_target = 5; ANALYZE {table}")


def _load_into(
    x: Data,
    rows: Rows,
    dbtypes: PerColumn | None,
    comments: str | PerColumn | None,
    options: dict[str, Any],
    replace: bool,
) -> None:
    """Columns are matched by name, and by position where they have none."""
    is_named = options.get("header") is not False and not isinstance(x, list)

    def matched(names: Sequence[str]) -> Sequence[Column]:
        try:
            return pick(rows.source_columns, list(names) if is_named else range(len(names)))
        except NotFoundError as error:
            raise NotFoundError(
                f"The new rows have a column that {rows.source} lacks. {error} "
                "Load them into a new table, or add the column first."
            ) from None

    def declare(names: Sequence[str], _: object) -> dict[str, str]:
        return {n: column.type.name for n, column in zip(names, matched(names), strict=True)}

    @contextmanager
    def loading(
        found: Mapping[str, str], named: Mapping[str, str]
    ) -> Iterator[tuple[Connection, str, list[str]]]:
        """The transaction, the table to copy into, and its names for the columns."""
        stored = {n: column.name for n, column in zip(found, matched(list(found)), strict=True)}
        names = list(stored.values())
        require_distinct(names, "Rename one of them.")
        with rows.session.transaction() as connection:
            if replace and rows.origin:
                types = [{stored[n]: sql for n, sql in given.items()} for given in (found, named)]
                with reloading(connection, rows.origin, *types) as table:
                    yield connection, table, names
                _finish(connection, rows.source, names, comments)
            else:
                yield connection, rows.source, names
                _comment(connection, rows.source, names, comments)

    if isinstance(x, str | os.PathLike):
        with (
            _file(x, options, declare) as file,
            loading(file.found, declared_types(list(file.found), dbtypes)) as (
                connection,
                table,
                names,
            ),
        ):
            copy_file(connection, file.blocks, table, names, freeze=False)
        return
    data = _as_frame(x)
    found = {name: inferred_type(data[name]) for name in data.columns}
    with loading(found, _named(dbtypes, list(found))) as (connection, table, names):
        copy_converted(connection, data.set_axis(names, axis=1), list(found.values()), table)


def _is_one_column(x: Data) -> bool:
    return isinstance(x, list) and bool(x) and all(map(pd.api.types.is_scalar, x))


def _as_frame(x: Data) -> pd.DataFrame:
    if isinstance(x, list) and _is_one_column(x):
        x = [(value,) for value in x]
    if isinstance(x, list) and all(isinstance(row, tuple | list) for row in x):
        if len({len(row) for row in x}) > 1:
            raise DataError("The tuples differ in length. Fill the gaps with None.")
        # As objects, or an integer beside a None would turn into a float.
        x = pd.DataFrame(x, dtype=object).rename(columns=lambda place: f"COL{place + 1}")
    if not isinstance(x, pd.DataFrame):
        raise OptionError(
            f"Expected a pandas DataFrame, a list of tuples or a path, not {type(x).__name__}."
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
