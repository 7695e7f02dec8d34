"""Names as Oracle's users write them.

Oracle folds an unquoted name to upper case, and PostgreSQL to lower case. A name that exists as
written always wins, so these rules only give a meaning to what would otherwise be an error.
"""

import re
from collections.abc import Iterator, Sequence

import psycopg

from oml_pg.db.connection import Connection
from oml_pg.db.quoting import identifier
from oml_pg.db.session import Session
from oml_pg.errors import NotFoundError, suggest
from oml_pg.frame.plan import Column
from oml_pg.frame.relations import look_up

_SAMPLE_USER = "OMLUSER"
_UNQUOTED = re.compile(r"[a-z_][a-z0-9_$]*")
_PART = r'"(?:[^"]|"")+"|[^\W\d][\w$]*'
_DOTTED = re.compile(rf"(?:({_PART})\s*\.\s*)?({_PART})")
_UPPER_CASE_TABLE = re.compile(
    r"\b(?i:from)\s+(?!LATERAL|ONLY|ROWS|CURRENT_)[A-Z][A-Z0-9_$.]*\s*(?:$|[\s,;])(?![()])"
)
_PROBE = "SELECT FROM (\n{}\n) AS probe LIMIT 0"


def resolve_schema(session: Session, schema: str | None) -> str | None:
    """In Oracle a user is a schema, so one's own name stands for the search path: None."""
    if schema is None:
        return None
    ((user, schemas),) = session.query(
        "SELECT current_user::text, array_agg(nspname::text ORDER BY nspname)"
        " FROM pg_catalog.pg_namespace"
    )
    if schema in schemas:
        return schema
    if str(schema).isupper() and schema.lower() in schemas:
        return schema.lower()
    if str(schema).upper() in (_SAMPLE_USER, user.upper()):
        return None
    visible = [name for name in schemas if not name.startswith(("pg_", "information_schema"))]
    raise NotFoundError(f"The schema {schema!r} does not exist. {suggest(schema, visible)}")


def resolve_table(session: Session, schema: str | None, name: str) -> str:
    """CUSTOMERS also finds customers, which is what an unquoted CREATE TABLE CUSTOMERS makes."""
    with session.connection() as connection:
        is_folded = (
            look_up(connection, schema, name) is None
            and name.isupper()
            and look_up(connection, schema, name.lower()) is not None
        )
    return name.lower() if is_folded else name


def in_upper_case(columns: Sequence[Column]) -> list[Column]:
    """The names that Oracle would have given to columns that were created without quotes."""
    taken = {column.name for column in columns}
    return [
        c.called(c.name.upper())
        if _UNQUOTED.fullmatch(c.name) and c.name.upper() not in taken
        else c
        for c in columns
    ]


def is_in_oracle_style(query: str) -> bool:
    """Whether the query names a table in upper case, without quotes."""
    return bool(_UPPER_CASE_TABLE.search(query))


def resolve_query(connection: Connection, query: str, schema: str | None) -> str:
    """Quote in upper case each unquoted name that the server finds only so.

    The server's parser points at the name, so keywords, strings and comments are never touched.
    """
    place = _unknown_name_at(connection, query)
    while place is not None:
        for attempt in _respellings(query, place, schema):
            if (following := _unknown_name_at(connection, attempt)) != place:
                query, place = attempt, following
                break
        else:
            break
    return query


def _unknown_name_at(connection: Connection, query: str) -> int | None:
    try:
        connection.execute(_PROBE.format(query), binary=True)
    except (psycopg.errors.UndefinedTable, psycopg.errors.UndefinedColumn) as error:
        if error.diag.statement_position is None:
            raise
        return int(error.diag.statement_position) - 1 - _PROBE.index("{")
    return None


def _respellings(query: str, place: int, schema: str | None) -> Iterator[str]:
    if not (found := _DOTTED.match(query, place)):
        return
    owner, name = found.groups()
    prefixes = [f"{spelling}." for spelling in _spellings(owner)] if owner else [""]
    if owner and owner.strip('"').upper() == _SAMPLE_USER:
        prefixes.append("")
    if schema and not owner:
        prefixes.append(f"{identifier(schema)}.")
    for prefix in prefixes:
        for spelling in _spellings(name):
            yield f"{query[:place]}{prefix}{spelling}{query[found.end() :]}"


def _spellings(name: str) -> list[str]:
    return [name] if name.startswith('"') else [name, identifier(name.upper())]
