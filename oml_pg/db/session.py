"""The process's current database, and its pool of connections."""

import atexit
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from typing import Any, cast

import psycopg
import sqlalchemy as sa
from psycopg.conninfo import make_conninfo

from oml_pg.db.connection import (
    Address,
    Connection,
    fetch_row,
    transaction_timeout_error,
    translated_errors,
)
from oml_pg.db.local import LocalCluster
from oml_pg.errors import ConnectError, DatabaseError, Error, Message, OptionError

OLDEST_SERVER = 14
_READ_COMMITTED = "read committed"
_LONG_SECONDS = 1
_TRANSACTION_TIMEOUT = "SELECT pg_catalog.current_setting('transaction_timeout', true)::interval"
_NO_USER_NAME = re.compile(r"[=:/\s]|^$")
_EASY_CONNECT = re.compile(r"(?://)?(?P<host>[\w.-]+)(?::(?P<port>\d+))?/(?P<dbname>[\w.$-]+)")


class Session:
    """Lends autocommit connections to one database, from any thread."""

    def __init__(self, address: Address, is_local: bool = False) -> None:
        self.address, self.is_local = address, is_local
        self.engine = sa.create_engine(
            "postgresql+psycopg://",
            creator=address.open,
            isolation_level="AUTOCOMMIT",
            pool_pre_ping=True,
            max_overflow=-1,
            use_native_hstore=False,
        )
        sa.event.listen(self.engine, "handle_error", _drivers_own_error)
        self.on_close = ExitStack()
        self.renewals: list[Callable[[], Iterable[str]]] = []
        """Each gives the statements that renew some leases of this process."""
        self.catalog_checked = False
        self.closed = False
        self._users_connection: Connection | None = None

    @contextmanager
    def connection(self, is_reused: bool = True) -> Iterator[Connection]:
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
                if connection.closed or not is_reused:
                    pooled.invalidate()
                pooled.close()

    @contextmanager
    def transaction(
        self, isolation: str = _READ_COMMITTED, is_reused: bool = True
    ) -> Iterator[Connection]:
        """Never the role's default: a stricter one would fail when a lease is renewed beside it."""
        is_default, started = isolation == self._default_isolation, time.monotonic()
        with self.connection(is_reused) as connection:
            try:
                with connection.transaction():
                    if not is_default:
                        connection.execute(f"SET TRANSACTION ISOLATION LEVEL {isolation}")
                    yield connection
                    if time.monotonic() - started > _LONG_SECONDS:
                        self._commit_and_renew(connection)
            except (psycopg.Error, DatabaseError) as error:
                # The server's reason gets lost if the connection was idle, or is behind a pooler.
                if connection.closed and self._is_past_timeout(time.monotonic() - started):
                    raise transaction_timeout_error() from error
                raise

    def _commit_and_renew(self, connection: Connection) -> None:
        """Behind a pooler, the transaction may have kept renewals from the only connection.

        Chaining keeps that connection, so the leases are whole before others can find them expired.
        """
        if renewals := [statement for due in [*self.renewals] for statement in due()]:
            connection.execute("COMMIT AND CHAIN")
            with suppress(psycopg.Error):
                isolation = f"SET TRANSACTION ISOLATION LEVEL {_READ_COMMITTED}"
                connection.execute("; ".join([isolation, *renewals]))

    def _is_past_timeout(self, seconds: float) -> bool:
        with suppress(Error), self.connection() as connection:
            limit = fetch_row(connection, _TRANSACTION_TIMEOUT)[0]
            return bool(limit and limit.total_seconds() <= seconds)
        return False

    @cached_property
    def _default_isolation(self) -> str:
        with self.connection() as connection:
            return str(fetch_row(connection, "SHOW transaction_isolation")[0])

    def query(self, statement: str, parameters: Any = None) -> list[tuple[Any, ...]]:
        """Run one statement in a transaction of its own and return its rows."""
        is_default = self._default_isolation == _READ_COMMITTED
        with self.connection() if is_default else self.transaction() as connection:
            # Binary results do not depend on DateStyle or extra_float_digits.
            cursor = connection.execute(statement, parameters, binary=True)
            return cursor.fetchall() if cursor.description else []

    def cursor(self) -> psycopg.Cursor[tuple[Any, ...]]:
        """On a connection outside the pool, so that what the user sets there affects no proxy."""
        if self._users_connection is None or self._users_connection.closed:
            self._users_connection = self.address.open()
        return self._users_connection.cursor()

    def close(self, cleanup: bool = True) -> None:
        # A session that is closed first cannot release its leases, which then run out later.
        self.closed = not cleanup
        try:
            if self._users_connection is not None:
                self._users_connection.close()
            self.on_close.close()
        finally:
            self.closed = True
            self.engine.dispose()


def _drivers_own_error(context: sa.engine.ExceptionContext) -> BaseException | None:
    """Unwrapped, so that `translated_errors` sees the errors of migrations too."""
    return None if context.is_pre_ping else context.original_exception


_current: Session | None = None


def connect(
    user: str | None = None,
    password: str | None = None,
    host: str | None = None,
    port: int | str | None = None,
    sid: str | None = None,
    service_name: str | None = None,
    dsn: str | None = None,
    encoding: str = "UTF-8",
    nencoding: str = "UTF-8",
    automl: bool | str | None = None,
    *,
    local: bool = False,
    sslmode: str | None = None,
    connect_timeout: int | None = None,
    **kwargs: Any,
) -> None:
    """Make a database the current one, and close the one before.

    The first argument is a DSN or, as in OML4Py, a user. `service_name` or `sid` names the
    database, and `kwargs` are libpq's other parameters. AutoML is on, whatever `automl` says.
    Without any of these, OML_PG_DSN is used, then libpq's PG* variables. `local=True` starts a
    private cluster, which keeps its data between runs and stops when its last user ends.

    Examples:
        >>> oml.connect("postgresql://me@host/shop")
    """
    global _current
    if {encoding.upper(), nencoding.upper()} - {"UTF-8", "UTF8"}:
        raise OptionError("Text always travels as UTF-8. Leave encoding and nencoding out.")
    if dsn is None and user is not None and _NO_USER_NAME.search(user):
        user, dsn = None, user
    keywords: dict[str, Any] = {"user": user, "password": password, "host": host, "port": port}
    keywords |= {"sslmode": sslmode, "connect_timeout": connect_timeout}
    dsn = _conninfo(dsn, {**keywords, "dbname": service_name or sid, **kwargs})
    if local and dsn is not None:
        raise OptionError(Message("Give either a DSN or {local=True}, not both."))
    with ExitStack() as on_failure:
        if local:
            dsn = on_failure.enter_context(LocalCluster().running())
        session = Session(Address(os.environ.get("OML_PG_DSN", "") if dsn is None else dsn), local)
        with session.connection() as connection:
            major = connection.info.server_version // 10_000
        if major < OLDEST_SERVER:
            raise ConnectError(f"The server is PostgreSQL {major}. Use {OLDEST_SERVER} or newer.")
        session.on_close.push(on_failure.pop_all())
    disconnect()
    _current = session


def _conninfo(dsn: str | None, keywords: dict[str, Any]) -> str | None:
    given = {name: value for name, value in keywords.items() if value not in (None, "")}
    known = {option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()}
    if unknown := sorted(set(given) - known):
        raise OptionError(
            f"connect has no keyword {unknown[0]!r}. Use user, password, host, port and "
            "service_name, or a parameter of libpq such as sslmode."
        )
    if dsn and (parts := _EASY_CONNECT.fullmatch(dsn)):
        dsn, given = "", parts.groupdict() | given
    if not given:
        return dsn
    try:
        return make_conninfo(dsn or "", **given)
    except psycopg.ProgrammingError:
        # Opening a malformed string reports it without the password; the driver's message has it.
        return dsn


@atexit.register
def disconnect(cleanup: bool = True) -> None:
    """Close the connection, and with `cleanup` drop pushed tables at once: `oml.disconnect()`."""
    global _current
    session, _current = _current, None
    if session is not None:
        session.close(cleanup)


def isconnected(check_automl: bool = False) -> bool:
    """Tell whether there is a connection. All can run AutoML: `oml.isconnected()`."""
    return _current is not None


def cursor() -> psycopg.Cursor[tuple[Any, ...]]:
    """Get a DB-API cursor that commits each statement: `oml.cursor().execute("ANALYZE")`."""
    return current_session().cursor()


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
