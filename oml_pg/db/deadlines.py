"""A time limit for the queries of one thread or task.

It sends cancel requests. `statement_timeout` would count each statement anew, and behind a pooler
in transaction mode it would stay on connections that others use.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

import psycopg
from sqlalchemy import event

from oml_pg.db.connection import Connection
from oml_pg.db.session import Session
from oml_pg.errors import DatabaseError, TimeLimitError

_POLL_SECONDS = 0.02
_deadline: ContextVar[float | None] = ContextVar("oml_pg_deadline", default=None)
_listening = threading.Lock()


@contextmanager
def limited(session: Session, seconds: float) -> Iterator[None]:
    """The innermost limit holds."""
    with _listening:
        if not event.contains(session.engine, "checkout", _watch):
            event.listen(session.engine, "checkin", _release)
            event.listen(session.engine, "checkout", _watch)
    deadline = time.monotonic() + seconds
    before = _deadline.set(deadline)
    try:
        yield
    except DatabaseError as error:
        is_cancelled = isinstance(error.__cause__, psycopg.errors.QueryCanceled)
        if is_cancelled and time.monotonic() >= deadline:
            raise TimeLimitError(
                f"The database gave no answer within {seconds:g} s. "
                "The source may be slow, or locked by another session."
            ) from error
        raise
    finally:
        _deadline.reset(before)


def expire_all() -> None:
    """Bring forward the limit of every query that is running under one."""
    for thread in threading.enumerate():
        if isinstance(thread, _Watch):
            thread.deadline = 0


class _Watch(threading.Thread):
    def __init__(self, connection: Connection, deadline: float) -> None:
        super().__init__(name="oml_pg deadline", daemon=True)
        self.returned, self.has_cancelled = threading.Event(), False
        self._connection, self.deadline = connection, deadline

    def run(self) -> None:
        # Again and again, because a request that arrives between two statements does nothing.
        while not self.returned.wait(_POLL_SECONDS):
            if time.monotonic() >= self.deadline:
                self.has_cancelled = True
                with suppress(psycopg.Error):
                    self._connection.cancel_safe(timeout=5)


def _watch(connection: Connection, record: Any, _proxy: object) -> None:
    if (deadline := _deadline.get()) is not None:
        watch = record.record_info["watch"] = _Watch(connection, deadline)
        watch.start()


def _release(_connection: object, record: Any) -> None:
    if watch := record.record_info.pop("watch", None):
        watch.returned.set()
        watch.join()
        if watch.has_cancelled:
            # A request that is still on its way must not hit the connection's next user.
            record.invalidate()
