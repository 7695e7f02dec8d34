"""Runs a view or query once, into a scratch table, because training reads its source many times."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from psycopg import errors

from oml_pg.db import leases
from oml_pg.db.quoting import identifier
from oml_pg.errors import DatabaseError
from oml_pg.frame.plan import Column, Rows, raw, render
from oml_pg.frame.proxy import plan_of
from oml_pg.frame.sources import relation_frame
from oml_pg.frame.types import Kind

# A larger result is more likely a plain view of a large table, and cheaper to scan than to copy.
_MAX_BYTES = 200e6


@contextmanager
def staged(
    rows: Rows, columns: Sequence[Column], named: Collection[str], schema: str
) -> Iterator[tuple[Rows, Sequence[Column]]]:
    """`named` are columns with a role, which may be the source's without being the frame's."""
    session = rows.session
    wanted = {c.name: c for c in rows.source_columns if c.name in {*named, *rows.primary_key}}
    wanted |= {c.name: c for c in columns if c.type.kind is not Kind.OTHER or c.name in named}
    # A model must know that a table's names are in lower case, whatever the proxy shows.
    lower_case = {column.name for column in rows.source_columns} - set(wanted)
    names = {n: n.lower() if n.isupper() and n.lower() in lower_case else n for n in wanted}
    query = render(rows.select_columns([column.called(names[n]) for n, column in wanted.items()]))
    is_table = rows.relation and rows.relation.relkind in "rpm"
    if is_table or _estimated_bytes(rows, query) > _MAX_BYTES:
        yield rows, columns
        return
    name, lease = leases.lease_table_name(session, schema)
    try:
        if not _stored(rows, query, schema, name):
            yield rows, columns
            return
        copy, stored = plan_of(relation_frame(session, schema, name))
        by_name = {
            n: replace(column, name=n, refers=wanted[n].refers)
            for n, column in zip(wanted, stored, strict=True)
        }
        key = tuple(by_name[part] for part in rows.primary_key)
        yield (
            replace(copy, key=key, primary_key=rows.primary_key),
            [by_name.get(c.name) or Column(c.name, raw("NULL"), c.type) for c in columns],
        )
    finally:
        leases.release(session, lease)


def _stored(rows: Rows, query: str, schema: str, name: str) -> bool:
    """False if the query's rows are wider than a table's may be."""
    try:
        with rows.session.transaction() as connection:
            connection.execute(f"CREATE UNLOGGED TABLE {identifier(schema, name)} AS {query}")
            connection.execute("SELECT oml.make_private(%s, %s)", [schema, name])
    except DatabaseError as error:
        if isinstance(error.__cause__, errors.ProgramLimitExceeded | errors.TooManyColumns):
            return False
        raise
    return True


def _estimated_bytes(rows: Rows, query: str) -> float:
    plan = rows.session.query(f"EXPLAIN (FORMAT JSON) {query}")[0][0][0]["Plan"]
    return float(plan["Plan Rows"] * (28 + plan["Plan Width"]))
