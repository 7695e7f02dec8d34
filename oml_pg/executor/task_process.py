"""A process that runs a Dask worker's tasks, so that one can be killed and the worker spared.

A nanny's worker is a daemon, in which neither loky nor multiprocessing starts a process.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path

import cloudpickle

from oml_pg.errors import OverrunError
from oml_pg.executor.contract import ONE_THREAD
from oml_pg.executor.scratch import exit_with_parent
from oml_pg.executor.serialization import Payload, host_folder

_START = "import sys; from oml_pg.executor.task_process import serve; serve(*sys.argv[1:])"


class TaskProcess:
    def __init__(self, folder: Path) -> None:
        self._pipe, theirs = Pipe()
        arguments = map(str, (theirs.fileno(), os.getpid(), folder))
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, *arguments],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env={**os.environ, **ONE_THREAD, "PYTHONPATH": os.pathsep.join(sys.path)},
            )

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def run(self, task: Payload, deadline: float | None) -> Payload | None:
        """The pickled pair of a result and an error, or None if the process died."""
        outcome = None
        with suppress(EOFError, OSError):
            self._pipe.send_bytes(task.content)
            if self._pipe.poll(None if deadline is None else max(0, deadline - time.monotonic())):
                return Payload(self._pipe.recv_bytes())
            outcome = Payload(pickle.dumps((None, OverrunError("Stopped at its deadline."))))
        self.kill()
        return outcome

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()


def serve(descriptor: str, parent: str, folder: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    host_folder[:] = [Path(folder)]
    watch = threading.Thread(target=exit_with_parent, args=(int(parent), host_folder))
    watch.start()
    with suppress(EOFError, OSError), Connection(int(descriptor)) as pipe:
        while True:
            pipe.send_bytes(_outcome(pipe.recv_bytes()))
    watch.join()


def _outcome(packed: bytes) -> bytes:
    try:
        task, arguments = pickle.loads(packed)
        return bytes(cloudpickle.dumps((task(*arguments), None)))
    except BaseException as error:
        error.add_note(f"On a Dask worker:\n{''.join(traceback.format_tb(error.__traceback__))}")
        try:
            pickle.loads(outcome := bytes(cloudpickle.dumps((None, error))))
        except Exception:
            return pickle.dumps((None, RuntimeError(f"{type(error).__name__}: {error}")))
        return outcome
