"""The process's current database, and its pool of connections."""

import atexit
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, cast

import sqlalchemy as sa

from oml_pg.db.connection import Address, Connection, translated_errors
from oml_pg.db.local import LocalCluster
from oml_pg.errors import ConnectError, OptionError

OLDEST_SERVER = 14


class Session:
    """Lends autocommit connections to one database, from any thread."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self.engine = sa.create_engine(
            "postgresql+psycopg://",
            creator=address.open,
            isolation_level="AUTOCOMMIT",
            pool_pre_ping=True,
            max_overflow=-1,
            use_native_hstore=False,
        )
        self.on_close = ExitStack()
        self.catalog_checked = False
        self.closed = False

    @contextmanager
    def connection(self) -> Iterator[Connection]:
        if self.closed:
            raise ConnectError(
                "This object belongs to a connection that was closed. "
                "Get it again with oml.sync() or oml.load()."
            )
        with translated_errors():
            pooled = self.engine.raw_connection()
            connection = cast(Connection, pooled.driver_connection)
            try:
                yield connection
            finally:
                if connection.closed:
                    pooled.invalidate()
                pooled.close()

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        with self.connection() as connection, connection.transaction():
            yield connection

    def query(self, statement: str, parameters: Any = None) -> list[tuple[Any, ...]]:
        """Run one statement in a transaction of its own and return its rows."""
        with self.connection() as connection:
            # Binary results do not depend on DateStyle or extra_float_digits.
            cursor = connection.execute(statement, parameters, binary=True)
            return cursor.fetchall() if cursor.description else []

    def close(self) -> None:
        try:
            self.on_close.close()
        finally:
            self.closed = True
            self.engine.dispose()


_current: Session | None = None


def connect(dsn: str | None = None, *, local: bool = False) -> None:
    """Make a database the current one, and close the one before.

    Without `dsn`, OML_PG_DSN is used, then libpq's PG* variables. `local=True` starts a private
    cluster, which keeps its data between runs and stops when its last user ends.
    """
    global _current
    if local and dsn is not None:
        raise OptionError("Give either a DSN or local=True, not both.")
    with ExitStack() as on_failure:
        if local:
            dsn = on_failure.enter_context(LocalCluster().running())
        session = Session(Address(os.environ.get("OML_PG_DSN", "") if dsn is None else dsn))
        with session.connection() as connection:
            major = connection.info.server_version // 10_000
        if major < OLDEST_SERVER:
            raise ConnectError(f"The server is PostgreSQL {major}. Use {OLDEST_SERVER} or newer.")
        session.on_close.push(on_failure.pop_all())
    disconnect()
    _current = session


@atexit.register
def disconnect() -> None:
    """Close the current connection and drop the tables that `push` made."""
    global _current
    session, _current = _current, None
    if session is not None:
        session.close()


def isconnected() -> bool:
    return _current is not None


def current_session() -> Session:
    if _current is None:
        raise ConnectError(
            "Not connected. Call oml.connect(dsn), or oml.connect(local=True) for a private server."
        )
    return _current


def _drop_inherited_connections() -> None:
    if _current is not None:
        _current.engine.dispose(close=False)


os.register_at_fork(after_in_child=_drop_inherited_connections)
