"""Runs a worker in a child process whenever the role has no other that is alive."""

import json
import logging
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from oml_pg.catalog.jobs import call
from oml_pg.db.connection import Address
from oml_pg.db.install import require_revision
from oml_pg.db.session import Session
from oml_pg.errors import Error

_POLL_SECONDS, _RESTART_SECONDS, _STOP_SECONDS, _LEASE_SECONDS = 1, 5, 20, 15


@contextmanager
def standing_by(session: Session, parallel: int | None) -> Iterator[None]:
    """At the end the worker stops, and its job goes back to the queue."""
    closing = threading.Event()
    keeper = threading.Thread(target=_keep, args=(session, parallel, closing), daemon=True)
    keeper.start()
    try:
        yield
    finally:
        closing.set()
        keeper.join()


def _keep(session: Session, parallel: int | None, closing: threading.Event) -> None:
    while not closing.is_set():
        if _is_needed(session):
            with _child(session, parallel) as child:
                while child.poll() is None and not closing.wait(_POLL_SECONDS):
                    pass
            closing.wait(_RESTART_SECONDS)
        closing.wait(_POLL_SECONDS)


def _is_needed(session: Session) -> bool:
    try:
        # First, because a worker would install again a catalog that someone has removed.
        require_revision(session)
        return not call(session, "oml.has_worker(oml.current_owner())")
    except Error:
        return False


@contextmanager
def _child(session: Session, parallel: int | None) -> Iterator[subprocess.Popen[bytes]]:
    # In a session of its own, so that Ctrl-C does not kill its pool's processes under the job.
    command = [sys.executable, "-P", "-m", __name__]
    child = subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0, start_new_session=True)
    assert child.stdin is not None
    try:
        with suppress(BrokenPipeError):
            # Other users can read a command line, and the address may hold a password.
            child.stdin.write(json.dumps([session.address.conninfo, parallel]).encode() + b"\n")
        yield child
    finally:
        child.stdin.close()
        try:
            child.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            child.kill()
            child.wait()


def _work_for_parent() -> None:
    """Stops when its input closes, which also happens if the parent is killed."""
    from oml_pg.worker.loop import log, work

    def stop_with_parent() -> None:
        os.read(0, 1)
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)

    conninfo, parallel = json.loads(sys.stdin.readline())
    threading.Thread(target=stop_with_parent, daemon=True).start()
    logging.basicConfig(format="%(asctime)s %(message)s")
    log.setLevel(logging.INFO)
    session = Session(Address(conninfo))
    try:
        work(session, parallel, _LEASE_SECONDS, drain=False)
    except Error as error:
        sys.exit(f"The worker has stopped: {error}")
    finally:
        session.close()


if __name__ == "__main__":
    _work_for_parent()
