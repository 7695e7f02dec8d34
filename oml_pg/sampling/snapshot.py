"""One consistent view of a source, and its division into shards."""

import math
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from oml_pg.db.connection import Connection, fetch_row
from oml_pg.db.quoting import identifier
from oml_pg.frame.plan import SOURCE_ALIAS, Rows, raw, render
from oml_pg.frame.relations import FAMILY, has_pages
from oml_pg.sampling.shards import READING_SETTINGS

_LEAST_SHARD_PAGES = 8
# A table that was rewritten while its lock was awaited looks empty to the older snapshot.
_REWRITTEN = """
    SELECT FROM pg_catalog.pg_locks LEFT JOIN pg_catalog.pg_class c ON c.oid = relation
    WHERE pid = pg_backend_pid() AND c.relfilenode IS DISTINCT FROM 0
      AND c.relfilenode IS DISTINCT FROM pg_catalog.pg_relation_filenode(relation)
"""
_SIZE = f"""
    {FAMILY}
    SELECT max(bytes) / current_setting('block_size')::integer, sum(bytes)::bigint,
           sum(CASE WHEN relpages > 0 AND reltuples > 0
                    THEN reltuples / relpages * bytes / current_setting('block_size')::integer
                    ELSE bytes / (28 + 8 * relnatts) END)::bigint
    FROM family JOIN pg_catalog.pg_class USING (oid),
    LATERAL pg_catalog.pg_relation_size(family.oid) AS bytes
    WHERE relkind <> 'p'
"""


@dataclass(frozen=True)
class Snapshot:
    """An open transaction that holds the source's lock. The sizes are 0 unless it has pages."""

    connection: Connection
    n_pages: int = 0
    """Of the largest partition."""
    n_bytes: int = 0
    estimated_rows: int = 0
    schema: str = ""
    """Where tables may be created."""
    tables: list[str] = field(default_factory=list)
    """Made in this transaction, so no other connection can read them."""

    def create_table(self, query: str) -> str:
        """An empty table with the columns of a query. It is dropped before the commit."""
        name = identifier(self.schema, f"oml_scratch_{uuid.uuid4().hex}")
        self.connection.execute(f"CREATE UNLOGGED TABLE {name} AS {query} WITH NO DATA")
        self.tables.append(name)
        return name

    def shard_queries(self, rows: Rows, outputs: Sequence[str], n_workers: int) -> list[str]:
        return [render(part.select(*map(raw, outputs))) for part in self.shards(rows, n_workers)]

    def shards(self, rows: Rows, n_workers: int) -> list[Rows]:
        """Parts that together have each row once.

        A page range on a partitioned table applies to every partition through the parent, which
        has the grants. A view, a query and a table with column grants are read whole.
        """
        has_ctid = rows.relation and rows.relation.whole_row_readable and not rows.table_sample
        n_shards = min(n_workers, self.n_pages // _LEAST_SHARD_PAGES) if has_ctid else 1
        if n_shards <= 1:
            return [rows]
        step = math.ceil(self.n_pages / n_shards)
        ctid = f"{SOURCE_ALIAS}.ctid"
        return [
            rows.where(raw(f"{ctid} >= '({start},0)' AND {ctid} < '({start + step},0)'"))
            for start in range(0, self.n_pages, step)
        ]


@contextmanager
def open_snapshot(rows: Rows, schema: str = "") -> Iterator[Snapshot]:
    """Without the locks, a TRUNCATE would make the shards read no rows, silently."""
    relation = rows.relation
    while True:
        with rows.session.transaction("repeatable read") as connection:
            connection.execute(READING_SETTINGS)
            connection.execute(render(rows.select(raw("1")).limit(0)))
            if connection.execute(_REWRITTEN).rowcount:
                continue
            n_pages, n_bytes, n_rows = 0, 0, 0
            if relation and has_pages(connection, relation):
                n_pages, n_bytes, n_rows = fetch_row(connection, _SIZE, [relation.sql])
            yield (snapshot := Snapshot(connection, n_pages, n_bytes, n_rows, schema))
            if snapshot.tables:
                connection.execute(f"DROP TABLE IF EXISTS {', '.join(snapshot.tables)}")
            return
