"""Scores shards on a cluster, each exactly once however often it is started."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import psycopg

from oml_pg.db import leases
from oml_pg.db.connection import Connection
from oml_pg.db.quoting import identifier
from oml_pg.executor import open_cluster
from oml_pg.frame.plan import Rows
from oml_pg.sampling.shards import ShardReader, read_shards

RunShards = Callable[[Connection, Callable[[int], list[str]], ShardReader[object]], None]
"""Runs a reader that writes over all shards, given their queries for a number of workers."""


@contextmanager
def on_cluster(
    rows: Rows, schema: str, executor: object, parallel: int | None
) -> Iterator[RunShards]:
    """Enter it before the snapshot, whose transaction may come to hold a lock on the claims."""

    def run_shards(
        exporter: Connection, shard_queries: Callable[[int], list[str]], writer: ShardReader[object]
    ) -> None:
        with open_cluster(executor, parallel) as cluster:
            queries = shard_queries(cluster.n_workers)
            backends = read_shards(exporter, cluster, queries, _Once(writer, claims, name))
        if n_here := backends.count(exporter.info.backend_pid):
            warnings.warn(
                f"This process scored {n_here} of {len(queries)} shards itself. Dask workers "
                "could not connect to PostgreSQL, or a lock was in their way.",
                stacklevel=2,
            )

    with leases.scratch_table(rows.session, schema, "(shard integer PRIMARY KEY)") as name:
        claims = identifier(schema, name)
        yield run_shards


@dataclass(frozen=True)
class _Once:
    """A worker may be lost after its commit, so a shard's claim commits with its rows."""

    writer: ShardReader[object]
    claims: str
    run: str

    def __call__(self, connection: Connection, query: str, number: int) -> int:
        _take_over(connection, f"{number} {self.run}")
        try:
            with connection.transaction():
                connection.execute(f"INSERT INTO {self.claims} VALUES ({number:d})")
        except psycopg.errors.UniqueViolation:
            pass
        else:
            self.writer(connection, query, number)
        return connection.info.backend_pid


def _take_over(connection: Connection, shard: str) -> None:
    """The server may not notice for hours that a host has vanished in mid-transaction."""
    connection.execute("SELECT pg_catalog.pg_stat_clear_snapshot()")
    earlier = "SELECT pid FROM pg_catalog.pg_stat_activity WHERE application_name = %s"
    for (pid,) in connection.execute(earlier, [shard]).fetchall():
        connection.execute("SELECT pg_catalog.pg_terminate_backend(%s)", [pid])
    connection.execute("SELECT pg_catalog.set_config('application_name', %s, true)", [shard])
