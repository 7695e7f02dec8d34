"""What a run keeps on a Dask worker: a folder and some processes. All of this runs there."""

import asyncio
import sys
import threading
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import oml_pg
from oml_pg.errors import WorkerError
from oml_pg.executor.scratch import HostFolder
from oml_pg.executor.serialization import Payload
from oml_pg.executor.task_process import TaskProcess


class _WorkerState:
    def __init__(self, folder: HostFolder) -> None:
        self.folder = folder
        self._lock = threading.Lock()
        self._idle: list[TaskProcess] = []
        self._busy: set[TaskProcess] = set()
        self._has_left = False

    def run(self, task: Payload, deadline: float | None) -> Payload | None:
        with self._lock:
            if self._has_left:
                raise WorkerError("The run has left this worker.")
            self._idle = [child for child in self._idle if child.is_alive]
            child = self._idle.pop() if self._idle else TaskProcess(self.folder.path)
            self._busy.add(child)
        outcome = child.run(task, deadline)
        with self._lock:
            self._busy.remove(child)
            self._idle.append(child)
        return outcome

    def leave(self) -> None:
        with self._lock:
            if not self._has_left:
                self._has_left = True
                for child in (*self._idle, *self._busy):
                    child.kill()
                self.folder.release()


_states: dict[str, _WorkerState] = {}


def release_name() -> str:
    return f"oml_pg {oml_pg.__version__} on Python {sys.version_info[0]}.{sys.version_info[1]}"


async def arrive(ticket: str, run: str, release: str, dask_worker: Any) -> tuple[str, float]:
    """The host's name and its clock. `ticket` is the key of a value that the client holds here.

    Dask forgets that key when the client lets go of it or dies, and then the run is removed.
    """
    if release != release_name():
        raise WorkerError(f"It has {release_name()}, not {release}.")
    folder = await asyncio.to_thread(HostFolder, Path(dask_worker.local_directory).parent, run)
    _states[ticket] = _WorkerState(folder)

    def stay() -> None:
        while (
            ticket in dask_worker.state.tasks
            and dask_worker.status.name not in ("closing", "closed")
            and threading.main_thread().is_alive()
        ):
            time.sleep(0.2)
        _states.pop(ticket).leave()

    # No daemon, so that a worker which shuts down does not leave the rows behind.
    threading.Thread(target=stay, daemon=False).start()
    return folder.host, time.monotonic()


async def leave(ticket: str) -> None:
    if state := _states.get(ticket):
        await asyncio.to_thread(state.leave)


def run_task(
    ticket: str, task: Payload, files: Iterable[str], deadline: float | None
) -> Payload | list[str] | None:
    """As `TaskProcess.run`, or else the names of the files that must be sent first."""
    state = _states[ticket]
    lacking = [name for name in files if not (state.folder.path / name).exists()]
    return lacking or state.run(task, deadline)


def store_piece(ticket: str, piece: Payload, name: str, offset: int, size: int) -> bool:
    """Whether the file is whole. Until then it has another name."""
    path = _states[ticket].folder.path / name
    if not path.exists():
        draft = path.with_name(f"{name}.{ticket}")
        with draft.open("ab" if offset else "wb") as file:
            file.write(piece.content)
        if draft.stat().st_size == size:
            draft.rename(path)
    return path.exists()
