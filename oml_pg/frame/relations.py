"""Finds tables and views, and makes the plans that read them."""

import re
from collections import Counter
from dataclasses import replace

import pandas as pd
import psycopg

from oml_pg.db.connection import Connection, fetch_row
from oml_pg.db.quoting import MAX_NAME_BYTES, identifier
from oml_pg.db.session import Session
from oml_pg.errors import DataError, Message, NotFoundError, OptionError, suggest
from oml_pg.frame.plan import Column, Relation, Rows
from oml_pg.frame.steps import AS_GIVEN, AS_STORED, SYSTEM_COLUMNS, SortKey
from oml_pg.frame.types import ColumnType, Kind
from oml_pg.frame.values import comparable

INTERNAL = "^oml_(scratch_[0-9a-f]{32}|v[0-9]+_parameters)$"
"""Matches the names of the tables that are ours."""
_RELATIONS = """
    SELECT c.oid, nspname, relname, relkind::text, has_table_privilege(c.oid, 'SELECT')
    FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
    WHERE relkind IN ('r', 'p', 'v', 'm', 'f')
"""
_NAME_PARTS = """
    SELECT pg_catalog.parse_ident(%s), pg_catalog.current_database()::text,
           ARRAY(SELECT nspname::text FROM pg_catalog.pg_namespace)
"""
FAMILY = """
    WITH RECURSIVE family (oid) AS (
        SELECT %s::regclass::oid
        UNION
        SELECT inhrelid FROM pg_catalog.pg_inherits JOIN family ON inhparent = family.oid
    )
"""
"""A relation, with its partitions and the tables that inherit from it."""
_STORAGE = f"""
    {FAMILY}
    SELECT bool_and(amname IS NOT DISTINCT FROM 'heap'),
           EXISTS (SELECT FROM pg_catalog.pg_extension WHERE extname = 'timescaledb')
    FROM family JOIN pg_catalog.pg_class USING (oid) LEFT JOIN pg_catalog.pg_am ON pg_am.oid = relam
    WHERE relkind <> 'p'
"""
# A compressed chunk looks like an empty heap, and a policy may compress another at any moment.
_COMPRESSIBLE = """
    SELECT FROM timescaledb_information.hypertables
    LEFT JOIN timescaledb_information.chunks USING (hypertable_schema, hypertable_name)
    WHERE compression_enabled
      AND (%s, %s) IN ((hypertable_schema, hypertable_name), (chunk_schema, chunk_name))
    LIMIT 1
"""
_TABLES = f"""
    WITH RECURSIVE listed AS (
        SELECT c.oid, nspname, relname, relkind
        FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
        WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND relpersistence <> 't'
          AND nspname !~ '^(pg_|(information_schema|oml)$)'
          AND relname !~ '{INTERNAL}'
          AND strpos(lower(nspname || '.' || relname COLLATE "default"), lower(%s::text)) > 0
          AND has_schema_privilege(n.oid, 'USAGE') AND has_any_column_privilege(c.oid, 'SELECT')
          AND NOT (relispartition AND EXISTS (
              SELECT FROM pg_catalog.pg_inherits
              WHERE inhrelid = c.oid AND has_any_column_privilege(inhparent, 'SELECT')))
        ORDER BY nspname, relname LIMIT %s OFFSET %s
    ),
    family (root, member) AS (
        SELECT oid, oid FROM listed
        UNION
        SELECT root, inhrelid FROM pg_catalog.pg_inherits JOIN family ON inhparent = member
    ),
    sizes AS (
        -- The statistics' count serves a table that has not been analysed since it grew.
        SELECT root, sum(greatest(reltuples::bigint, nullif(pg_stat_get_live_tuples(oid), 0))) AS n
        FROM family JOIN pg_catalog.pg_class ON oid = member
        WHERE relkind <> 'p' AND (reltuples >= 0 OR pg_stat_get_live_tuples(oid) > 0)
        GROUP BY root
    )
    SELECT nspname::text, relname::text,
           CASE relkind WHEN 'r' THEN 'table' WHEN 'p' THEN 'partitioned table' WHEN 'v' THEN 'view'
                        WHEN 'm' THEN 'materialized view' ELSE 'foreign table' END,
           CASE WHEN NOT row_security_active(oid) THEN n::bigint END
    FROM listed LEFT JOIN sizes ON root = oid ORDER BY nspname, relname
"""


def relation_rows(
    session: Session, schema: str | None, name: str, keeps_alive: tuple[object, ...] = ()
) -> Rows:
    """In the order of the primary key, else as stored, else as the server gives them."""
    with session.connection() as connection:
        relation = find_relation(connection, schema, name)
        readable = connection.execute(
            "SELECT attname FROM pg_catalog.pg_attribute WHERE attrelid = %s AND attnum > 0"
            " AND NOT attisdropped AND has_column_privilege(attrelid, attnum, 'SELECT')"
            " ORDER BY attnum",
            [relation.oid],
        ).fetchall()
        if not readable:
            raise DataError(
                f"This role may read no column of {relation.sql}. Ask for GRANT SELECT on it."
            )
        names = tuple(name for (name,) in readable)
        listed = ", ".join(map(identifier, names))
        columns = columns_of(connection, f"SELECT {listed} FROM {relation.sql}")
        key_names = _primary_key(connection, relation)
        key_names = key_names if set(key_names) <= set(names) else ()
        by_ctid = not key_names and relation.whole_row_readable and has_pages(connection, relation)
    key = tuple(columns[names.index(name)] for name in key_names)
    order: tuple[SortKey, ...] = AS_GIVEN
    if key:
        order = tuple(SortKey((comparable(c) if c.type.kind is Kind.TEXT else c).sql) for c in key)
    elif by_ctid:
        order, names = AS_STORED, (*names, *SYSTEM_COLUMNS)
    return Rows(
        session,
        relation.sql,
        columns,
        names,
        order,
        origin=relation,
        key=key,
        primary_key=key_names,
        keeps_alive=keeps_alive,
    )


def query_rows(session: Session, source: str) -> Rows:
    """`source` is a query in parentheses."""
    with session.connection() as connection:
        columns = columns_of(connection, f"SELECT * FROM {source} AS t")
    return Rows(session, source, columns, tuple(column.name for column in columns))


def has_pages(connection: Connection, relation: Relation) -> bool:
    """Whether all rows lie in heap pages, where `ctid` and TABLESAMPLE find them."""
    is_heap, has_timescale = fetch_row(connection, _STORAGE, [relation.sql])
    if is_heap and has_timescale:
        return not connection.execute(_COMPRESSIBLE, [relation.schema, relation.name]).rowcount
    return bool(is_heap)


def look_up(connection: Connection, schema: str | None, name: str) -> Relation | None:
    """A table or view in `schema`, or else on the search path."""
    found = connection.execute(
        f"{_RELATIONS} AND c.oid = to_regclass(%s)", [_qualified(schema, name)]
    ).fetchone()
    return None if found is None else Relation(*found)


def split_name(session: Session, schema: str | None, name: str) -> tuple[str | None, str]:
    """The schema and the table of `schema.table` or `database.schema.table`, read as in SQL.

    A name stays whole if a table has it exactly. Without quotes, it also stays whole unless it
    names a schema of this database: a new table may be called sales.csv.
    """
    if schema is not None or not isinstance(name, str) or "." not in name or "\0" in name:
        return schema, name
    with session.connection() as connection:
        if len(name.encode()) <= MAX_NAME_BYTES and look_up(connection, None, name):
            return None, name
        try:
            parts, database, schemas = fetch_row(connection, _NAME_PARTS, [name])
        except psycopg.errors.InvalidParameterValue:
            return None, name
    if len(parts) not in (2, 3) or ('"' not in name and parts[-2] not in schemas):
        return None, name
    if parts[:-2] not in ([], [database]):
        raise OptionError(
            f"{name} is in the database {parts[0]!r}, and this is {database!r}. "
            "Connect to that database, or give schema.table."
        )
    return parts[-2], parts[-1]


def list_relations(connection: Connection, schema: str | None) -> list[Relation]:
    found = connection.execute(
        f"{_RELATIONS} AND nspname <> 'pg_catalog'"
        " AND coalesce(nspname = %s, pg_table_is_visible(c.oid)) ORDER BY relname",
        [schema],
    )
    return [Relation(*row) for row in found]


def list_tables(session: Session, search: str, limit: int | None, offset: int) -> pd.DataFrame:
    """The tables and views that this role may read. It takes no lock on any of them."""
    with session.transaction() as connection:
        # The recursive part is estimated so high that compiling would take longer than running.
        connection.execute("SET LOCAL jit = off")
        found = connection.execute(_TABLES, [search, limit, offset], binary=True).fetchall()
    names = ["schema_name", "table", "kind", "estimated_rows"]
    return pd.DataFrame(found, columns=names).astype({"estimated_rows": "Int64"})


def find_relation(connection: Connection, schema: str | None, name: str) -> Relation:
    if relation := look_up(connection, schema, name):
        return relation
    remedy: str | Message
    if schema is None and "." in name:
        remedy = Message("Give the schema on its own, with {schema=}.")
    elif others := list_relations(connection, schema):
        remedy = suggest(name, [one.name for one in others if not re.match(INTERNAL, one.name)])
    else:
        remedy = "Check the database and the schema."
    raise NotFoundError(f"There is no table or view {_qualified(schema, name)}.", remedy, "table")


def _qualified(schema: str | None, name: str) -> str:
    return identifier(name) if schema is None else identifier(schema, name)


def _primary_key(connection: Connection, relation: Relation) -> tuple[str, ...]:
    # A parent's key does not span the tables that inherit from it.
    key = connection.execute(
        "SELECT attname FROM pg_catalog.pg_constraint k"
        " JOIN pg_catalog.pg_class c ON c.oid = conrelid"
        " JOIN pg_catalog.pg_attribute ON attrelid = conrelid AND attnum = ANY (conkey)"
        " WHERE conrelid = %s AND contype = 'p' AND (relkind = 'p' OR NOT relhassubclass)"
        " ORDER BY array_position(conkey, attnum)",
        [relation.oid],
    )
    return tuple(name for (name,) in key)


def columns_of(connection: Connection, query: str) -> tuple[Column, ...]:
    cursor = connection.execute(f"{query} LIMIT 0", binary=True)
    described, result = cursor.description or [], cursor.pgresult
    for name, count in Counter(field.name for field in described).items():
        if count > 1:
            raise DataError(f"The query has {count} columns named {name!r}. Rename them with AS.")
    found = connection.execute(
        "SELECT t.oid, nspname, t.typname, concat(t.typcategory, element.typcategory)"
        " FROM pg_catalog.pg_type t JOIN pg_catalog.pg_namespace n ON n.oid = typnamespace"
        " LEFT JOIN pg_catalog.pg_type element ON element.typarray = t.oid"
        " WHERE t.oid = ANY (%s::oid[])",
        [[field.type_code for field in described]],
    )
    types = {oid: ColumnType.classify(*details) for oid, *details in found}
    origins = [(result.ftable(n), result.ftablecol(n)) for n in range(len(described)) if result]
    referring = connection.execute(
        "SELECT conrelid, unnest(conkey) FROM pg_catalog.pg_constraint"
        " WHERE contype = 'f' AND conrelid = ANY (%s::oid[])",
        [list({table for table, _ in origins})],
    ).fetchall()
    return tuple(
        replace(Column.of_source(field.name, types[field.type_code]), refers=origin in referring)
        for field, origin in zip(described, origins, strict=True)
    )
