"""Makes proxies for what is already in the database."""

from collections import Counter

from oml_pg.db.connection import Connection
from oml_pg.db.quoting import identifier
from oml_pg.db.session import Session, current_session
from oml_pg.errors import DataError, NotFoundError, OptionError, suggest
from oml_pg.frame.dataframe import DataFrame
from oml_pg.frame.plan import Column, Relation, Rows
from oml_pg.frame.types import ColumnType

_READABLE = "relkind IN ('r', 'p', 'v', 'm', 'f')"


def sync(
    schema: str | None = None,
    *,
    table: str | None = None,
    view: str | None = None,
    query: str | None = None,
) -> DataFrame:
    """A proxy for a table, a view or a query. Names are taken exactly as written."""
    if sum(given is not None for given in (table, view, query)) != 1:
        raise OptionError("Give exactly one of table=, view= and query=.")
    session = current_session()
    if query is None:
        return relation_frame(session, schema, str(view if table is None else table))
    if schema is not None:
        raise OptionError("schema= does not apply to a query. Qualify the names in the query.")
    # The line breaks close a trailing comment.
    source = f"(\n{query.strip().rstrip(';')}\n)"
    with session.connection() as connection:
        columns = _columns_of(connection, f"SELECT * FROM {source} AS t")
    return DataFrame(Rows(session, source, columns, lineage=(source,)), columns)


def relation_frame(
    session: Session, schema: str | None, name: str, keeps_alive: tuple[object, ...] = ()
) -> DataFrame:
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
        names = [name for (name,) in readable]
        listed = ", ".join(map(identifier, names))
        columns = _columns_of(connection, f"SELECT {listed} FROM {relation.sql}")
        key = _primary_key(connection, relation)
    rows = Rows(
        session,
        relation.sql,
        columns,
        lineage=(relation.sql,),
        relation=relation,
        primary_key=key if set(key) <= set(names) else (),
        keeps_alive=keeps_alive,
    )
    return DataFrame(rows, columns)


def find_relation(connection: Connection, schema: str | None, name: str) -> Relation:
    """A table or view in `schema`, or else on the search path."""
    quoted = identifier(name) if schema is None else identifier(schema, name)
    tables = "pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace"
    found = connection.execute(
        "SELECT c.oid, nspname, relname, relkind::text, has_table_privilege(c.oid, 'SELECT')"
        f" FROM {tables} WHERE c.oid = to_regclass(%s) AND {_READABLE}",
        [quoted],
    ).fetchone()
    if found is not None:
        return Relation(*found)
    others = connection.execute(
        f"SELECT relname FROM {tables} WHERE {_READABLE} AND nspname <> 'pg_catalog'"
        " AND coalesce(nspname = %s, pg_table_is_visible(c.oid)) ORDER BY 1",
        [schema],
    ).fetchall()
    if schema is None and "." in name:
        remedy = "Give the schema on its own, with schema= or --schema."
    elif others:
        remedy = suggest(name, [other for (other,) in others])
    else:
        remedy = "Check the database and the schema."
    raise NotFoundError(f"There is no table or view {quoted}. {remedy}")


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


def _columns_of(connection: Connection, query: str) -> tuple[Column, ...]:
    described = connection.execute(f"{query} LIMIT 0", binary=True).description or []
    for name, count in Counter(field.name for field in described).items():
        if count > 1:
            raise DataError(f"The query has {count} columns named {name!r}. Rename them with AS.")
    found = connection.execute(
        "SELECT t.oid, nspname, typname, typcategory::text FROM pg_catalog.pg_type t"
        " JOIN pg_catalog.pg_namespace n ON n.oid = typnamespace WHERE t.oid = ANY (%s::oid[])",
        [[field.type_code for field in described]],
    )
    types = {oid: ColumnType.classify(*details) for oid, *details in found}
    return tuple(Column.of_source(field.name, types[field.type_code]) for field in described)
