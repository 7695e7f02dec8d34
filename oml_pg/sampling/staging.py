"""Runs a view or query once, into a scratch table, because training reads its source many times."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from psycopg import errors

from oml_pg.db.leases import scratch_table
from oml_pg.errors import DatabaseError
from oml_pg.frame.plan import Column, Rows, raw, render
from oml_pg.frame.relations import relation_rows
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
    with ExitStack() as scratch:
        try:
            name = scratch.enter_context(scratch_table(session, schema, f"AS {query}", "UNLOGGED"))
        except DatabaseError as error:
            # A query's rows may be wider than a table's.
            if not isinstance(error.__cause__, errors.ProgramLimitExceeded | errors.TooManyColumns):
                raise
            yield rows, columns
            return
        copy = relation_rows(session, schema, name)
        by_name = {
            n: replace(column, name=n, refers=wanted[n].refers)
            for n, column in zip(wanted, copy.source_columns, strict=True)
        }
        key = tuple(by_name[part] for part in rows.primary_key)
        yield (
            replace(copy, key=key, primary_key=rows.primary_key),
            [by_name.get(c.name) or Column(c.name, raw("NULL"), c.type) for c in columns],
        )


def _estimated_bytes(rows: Rows, query: str) -> float:
    plan = rows.session.query(f"EXPLAIN (FORMAT JSON) {query}")[0][0][0]["Plan"]
    return float(plan["Plan Rows"] * (28 + plan["Plan Width"]))
