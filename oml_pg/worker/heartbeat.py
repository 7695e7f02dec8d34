"""Keeps a worker's leases, and interrupts a job that is no longer its own."""

import os
import signal
import socket
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from oml_pg.catalog.runs import Run
from oml_pg.db.quoting import literal
from oml_pg.db.session import Session
from oml_pg.errors import Error

_POLL_SECONDS = 0.25
_RENEWALS_A_LEASE = 5


class JobInterrupt(KeyboardInterrupt):
    """Unwinds a job as Ctrl-C does: psycopg cancels its query, and the pool kills its processes."""


class Heartbeat:
    """Make it in the main thread, which alone can be interrupted."""

    def __init__(self, session: Session, lease_seconds: float, algorithms: Sequence[str]) -> None:
        self.name = f"{socket.gethostname()}:{os.getpid()}"
        self.is_stopping = False
        self._session, self.lease_seconds, self._algorithms = session, lease_seconds, algorithms
        self._id = uuid.uuid4()
        self._run: Run | None = None
        self._lost: Run | None = None
        self._renewed_at = 0.0
        self._closing = threading.Event()

    @contextmanager
    def beating(self) -> Iterator[None]:
        handlers = {
            signal.SIGTERM: self._stop,
            signal.SIGINT: self._stop,
            signal.SIGUSR1: self._drop,
        }
        before = {number: signal.signal(number, handler) for number, handler in handlers.items()}
        self._renew()
        thread = threading.Thread(target=self._keep, name="oml_pg heartbeat", daemon=True)
        thread.start()
        self._session.renewals.append(self._renewals)
        try:
            yield
        finally:
            self._session.renewals.remove(self._renewals)
            self._closing.set()
            thread.join(2)
            with suppress(Error):
                self._session.query("DELETE FROM oml.workers WHERE id = %s", [self._id])
            for number, handler in before.items():
                signal.signal(number, handler)

    @contextmanager
    def holding(self, run: Run) -> Iterator[None]:
        """Inside, a stop or the loss of the job raises `JobInterrupt`, once."""
        self._run = run
        try:
            if self.is_stopping:
                self._interrupt()
            yield
        finally:
            self._run = None

    def _stop(self, number: int, frame: object) -> None:
        self.is_stopping = True
        self._interrupt()

    def _drop(self, number: int, frame: object) -> None:
        if self._lost is self._run:
            self._interrupt()

    def _interrupt(self) -> None:
        if self._run is not None:
            self._run = None
            raise JobInterrupt

    def _keep(self) -> None:
        while not self._closing.wait(_POLL_SECONDS):
            # While the server is away, the job goes on and the leases run out by themselves.
            with suppress(Error):
                if time.monotonic() - self._renewed_at > self.lease_seconds / _RENEWALS_A_LEASE:
                    self._renew()
                if (run := self._run) and run.is_lost():
                    self._lost = run
                    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR1)

    def _renew(self) -> None:
        for statement in self._renewals():
            self._session.query(statement)
        self._renewed_at = time.monotonic()

    def _renewals(self) -> list[str]:
        lease = f"pg_catalog.make_interval(secs => {literal(self.lease_seconds)})"
        worker = ", ".join(map(literal, [self._id, self.name, [*self._algorithms]]))
        calls = [f"oml.renew_worker({worker}, {lease})"]
        if run := self._run:
            calls.append(f"oml.renew_job({run.job_id:d}, {run.attempt:d}, {lease})")
        return [f"SELECT {', '.join(calls)}"]
