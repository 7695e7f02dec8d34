"""Plain psycopg connections. Pool workers use these without loading SQLAlchemy."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.errors import Diagnostic

from oml_pg.errors import (
    REPLACE_OR_APPEND,
    ConnectError,
    DatabaseError,
    Error,
    InterruptionError,
    Message,
)

Connection = psycopg.Connection[tuple[Any, ...]]
# SQLSTATEs: a broken connection, a deadlock, a shutdown, an idle transaction that was ended.
_INTERRUPTIONS = ("08", "40", "57P", "25P03")
_TRANSACTION_TIMEOUT = "25P04"
_SECRETS = ("password", "secret", "_key")  # How the names of such parameters end.
_NAME_THE_KEY = Message("Name the one that has the case id as {label_case_id}.")
# A routine in sql/ gives the option as COLUMN, and the remedy in SQL's names as HINT. These are
# the remedies that other interfaces word differently, by the error's class and that option.
_REMEDIES = {
    ("AmbiguousColumn", "label_case_id"): _NAME_THE_KEY,
    ("AmbiguousParameter", "model_schema"): Message("Choose with {model_schema=}."),
    ("DuplicateTable", "replace"): REPLACE_OR_APPEND,
    ("InvalidParameterValue", "case_id"): Message("Name it as {case_id}."),
    ("InvalidParameterValue", "source"): Message("Name one with {source=}."),
    ("ObjectNotInPrerequisiteState", "version"): Message("{deploy:call} takes any version."),
    ("UndefinedColumn", "label_case_id"): _NAME_THE_KEY,
    ("UndefinedColumn", "target"): Message("Name the one that has the labels as {target}."),
    ("UndefinedTable", "source"): Message("Name another with {source=}."),
}


@dataclass(frozen=True)
class Address:
    """Where and how to connect. It may hold a password, so it never prints."""

    conninfo: str = field(repr=False)

    @classmethod
    def behind(cls, connection: Connection) -> "Address":
        """The very server that `connection` reached, whatever the environment says later."""
        info = connection.info
        reached: dict[str, Any] = {"host": info.host, "hostaddr": info.hostaddr, "port": info.port}
        return cls(make_conninfo(info.dsn, password=info.password or None, **reached))

    @property
    def without_secrets(self) -> tuple[str, bool]:
        """The connection string as it may be shown, and whether that lacks anything."""
        given: dict[str, Any] = conninfo_to_dict(self.conninfo)
        shown = {name: value for name, value in given.items() if not name.endswith(_SECRETS)}
        return make_conninfo(**shown), shown != given

    def open(self) -> Connection:
        try:
            given = conninfo_to_dict(self.conninfo)
        except psycopg.ProgrammingError:
            # The driver's message quotes the text, password included.
            raise ConnectError(
                "The connection string is malformed. Write it as "
                "postgresql://user@host:port/database or as 'host=... dbname=...'."
            ) from None
        if any("@" in host[1:] and host[0] != "/" for host in str(given.get("host")).split(",")):
            # What follows the first "@" of a password would be shown as the host's name.
            raise ConnectError("The connection string is malformed. Write @ in a password as %40.")
        defaults = {
            "connect_timeout": os.environ.get("PGCONNECT_TIMEOUT", "10"),
            "fallback_application_name": "oml_pg",
            # The system's default notices a vanished server only after two hours.
            "keepalives_idle": "60",
            "keepalives_interval": "10",
        }
        conninfo = make_conninfo("", **{**defaults, **given, "client_encoding": "UTF8"})
        try:
            # Prepared statements would not survive a pooler in transaction mode.
            return psycopg.connect(conninfo, autocommit=True, prepare_threshold=None)
        except psycopg.Error as error:
            remedy = Message(
                "Check that the server runs and that the DSN (or OML_PG_DSN) is right, or start a "
                "private server with {local=True}."
            )
            cause = f"Cannot connect to PostgreSQL: {str(error).splitlines()[0]}."
            raise ConnectError(cause, remedy) from None


@contextmanager
def translated_errors() -> Iterator[None]:
    """Turn the driver's errors into the package's own."""
    try:
        yield
    except psycopg.Error as last:
        # A rollback on a connection that the server has ended hides the reason.
        earlier = last.__context__
        error = earlier if last.sqlstate is None and isinstance(earlier, psycopg.Error) else last
        if error.sqlstate == _TRANSACTION_TIMEOUT:
            raise transaction_timeout_error() from error
        kind = InterruptionError if _is_interruption(error) else DatabaseError
        raise error_from(error, kind) from error


def error_from(error: psycopg.Error, kind: type[Error]) -> Error:
    """The driver's error as one of the package's, made from the server's fields."""
    fields = error.diag
    # Unlike the RAISE of a user's trigger, those of sql/ name their condition.
    is_ours = fields.source_function == "exec_stmt_raise" and error.sqlstate != "P0001"
    origin = "PostgreSQL: " if issubclass(kind, DatabaseError) and not is_ours else ""
    message = (fields.message_primary or str(error)).rstrip(".")
    option = fields.column_name if is_ours else None
    remedy = _REMEDIES.get((type(error).__name__, option or "")) or fields.message_hint or ""
    return kind(f"{origin}{message}. {fields.message_detail or ''}".strip(), remedy, option)


def transaction_timeout_error() -> DatabaseError:
    """No interruption, because another attempt would take as long."""
    return DatabaseError(
        "PostgreSQL ended a transaction that ran longer than transaction_timeout, and undid it. "
        "Raise the limit for this role (ALTER ROLE ... SET transaction_timeout), then connect "
        "again or restart the worker."
    )


def _is_interruption(error: psycopg.Error) -> bool:
    if error.sqlstate is None:
        return isinstance(error, psycopg.OperationalError)
    return error.sqlstate.startswith(_INTERRUPTIONS)


def as_json(value: object) -> str:
    """Without \\u escapes, which a database in SQL_ASCII refuses."""
    return json.dumps(value, ensure_ascii=False)


def fetch_row(connection: Connection, query: str, parameters: Any = None) -> tuple[Any, ...]:
    """The result of a query that gives exactly one row."""
    (row,) = connection.execute(query, parameters, binary=True).fetchall()
    return row


@contextmanager
def on_notice(connection: Connection, listener: Callable[[Diagnostic], None]) -> Iterator[None]:
    connection.add_notice_handler(listener)
    try:
        yield
    finally:
        connection.remove_notice_handler(listener)


@contextmanager
def server_warnings(connection: Connection) -> Iterator[list[str]]:
    """Collects the warnings that the server sends during the block."""
    found: list[str] = []

    def keep(notice: Diagnostic) -> None:
        if notice.severity_nonlocalized == "WARNING":
            found.append(f"{notice.message_primary}.")

    with on_notice(connection, keep):
        yield found
