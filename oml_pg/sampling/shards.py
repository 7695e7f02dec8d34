"""Reads one query in parts, on several connections that all see the same snapshot."""

import selectors
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import TypeVar

import psycopg

from oml_pg.db.connection import Address, Connection, fetch_row, translated_errors
from oml_pg.db.quoting import literal
from oml_pg.errors import ConnectError
from oml_pg.executor import Executor

T = TypeVar("T")
ShardReader = Callable[[Connection, str, int], T]
"""Takes a connection inside the snapshot, the shard's query and the shard's number."""

_LOCK_WAIT = "1s"
_POOLER_WAIT_SECONDS = 1
# Without the check, a slow FETCH would outlive a killed client. Not every system's server has it.
READING_SETTINGS = """
    SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL jit = off;
    SELECT set_config('client_connection_check_interval', '500', true) WHERE version() ~ 'linux'
"""


@dataclass(frozen=True)
class SharedSnapshot:
    address: Address
    snapshot_id: str


def export_snapshot(exporter: Connection) -> SharedSnapshot:
    (snapshot_id,) = fetch_row(exporter, "SELECT pg_catalog.pg_export_snapshot()")
    return SharedSnapshot(Address.behind(exporter), snapshot_id)


def read_shards(
    exporter: Connection, executor: Executor, queries: Sequence[str], reader: ShardReader[T]
) -> list[T]:
    """Each shard's result. A shard that a worker cannot get at is read on `exporter` itself."""
    share = export_snapshot(exporter)
    futures = [executor.submit(read_in_worker, share, reader, q, n) for n, q in enumerate(queries)]
    return [
        (future.result() or [reader(exporter, queries[number], number)])[0]
        for number, future in enumerate(futures)
    ]


def read_in_worker(
    share: SharedSnapshot, reader: ShardReader[T], query: str, number: int
) -> list[T]:
    """The result, or nothing if there is no connection to spare or a lock is in the way."""
    try:
        connection = share.address.open()
    except ConnectError:
        return []
    with translated_errors(), closing(connection):
        if not _begin(connection):
            return []
        try:
            connection.execute(f"SET TRANSACTION SNAPSHOT {literal(share.snapshot_id)}")
            # An ALTER that waits for the exporter's lock would make this wait for ever.
            connection.execute(f"SET LOCAL lock_timeout = {literal(_LOCK_WAIT)}")
            connection.execute(READING_SETTINGS)
            result = reader(connection, query, number)
        except psycopg.errors.LockNotAvailable:
            connection.rollback()
            return []
        connection.commit()
        return [result]


def _begin(connection: Connection) -> bool:
    """A pooler lets every client in, and then has it wait for a connection to the server.

    That may be the exporter's, which is not given back before the shards are read.
    """
    wire = connection.pgconn
    wire.send_query(b"BEGIN ISOLATION LEVEL REPEATABLE READ")
    with selectors.DefaultSelector() as selector:
        selector.register(wire.socket, selectors.EVENT_READ)
        while wire.is_busy():
            if not selector.select(_POOLER_WAIT_SECONDS):
                return False
            wire.consume_input()
    while wire.get_result():
        pass
    return wire.transaction_status == psycopg.pq.TransactionStatus.INTRANS
