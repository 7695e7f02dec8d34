"""Runs tasks in worker processes that can be stopped one at a time."""

import atexit
import os
import queue
import signal
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar, cast

import loky

from oml_pg.errors import OverrunError, WorkerError
from oml_pg.executor.contract import ONE_THREAD, death_error
from oml_pg.executor.memory import workers_within_memory
from oml_pg.executor.scratch import exit_with_parent, temporary_folder

T = TypeVar("T")

_IDLE_SECONDS = 120
_WORKER_ENVIRONMENT = {
    **ONE_THREAD,
    # loky would take a mapped matrix for a leak and restart the worker.
    "LOKY_MAX_MEMORY_LEAK_SIZE": "2e9",
}


def usable_cores() -> int:
    """The cores that affinity and cgroup limits leave to this process."""
    return int(loky.cpu_count())


class LocalPool:
    """One single-process loky executor a core, so that killing one task spares the others.

    There are fewer than `n_workers` if the memory limit leaves no room for that many.
    After a clean exit the processes wait a while for the next pool, which saves their imports.
    After an error or Ctrl-C they are killed.
    """

    def __init__(self, n_workers: int) -> None:
        # Threads share their memory, so a lone task may still use every core.
        self.max_threads = n_workers
        self.n_workers = n_workers = min(n_workers, workers_within_memory())
        self._held = temporary_folder("rows")
        self.folder = self._held.path
        self._workers = [_Worker() for _ in range(n_workers)]
        self._free: queue.SimpleQueue[_Worker] = queue.SimpleQueue()
        for worker in self._workers:
            self._free.put(worker)
        self._dispatch = ThreadPoolExecutor(n_workers, thread_name_prefix="oml_pg pool")

    def submit(
        self, task: Callable[..., T], *arguments: Any, deadline: float | None = None
    ) -> Future[T]:
        call = partial(_run_task, self.folder, task, arguments)
        return self._dispatch.submit(self._run, call, deadline)

    def _run(self, call: Callable[[], T], deadline: float | None) -> T:
        worker = self._free.get()
        try:
            return worker.run(call, deadline)
        finally:
            self._free.put(worker)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._dispatch.shutdown(wait=False, cancel_futures=True)
        try:
            for worker in self._workers:
                worker.close(keep_warm=kind is None)
            self._dispatch.shutdown()
        finally:
            self._held.release()


_warm: queue.SimpleQueue[loky.ProcessPoolExecutor] = queue.SimpleQueue()


class _Worker:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: loky.ProcessPoolExecutor | None = None
        self._running: Future[Any] | None = None
        self._closed = False

    def run(self, call: Callable[[], T], deadline: float | None) -> T:
        with self._lock:
            if self._closed:
                raise WorkerError("The pool was closed.")
            future: Future[T] = self._start(call)
            self._running = future
        try:
            return future.result(None if deadline is None else deadline - time.monotonic())
        except loky.BrokenProcessPool as error:
            self._kill()
            raise death_error() from error
        except TimeoutError:
            self._kill()
            raise OverrunError("Stopped at its deadline.") from None

    def _start(self, call: Callable[[], T]) -> Future[T]:
        while True:
            self._process = self._process or _warm_or_new_process()
            try:
                return cast(Future[T], self._process.submit(call))
            except loky.BrokenProcessPool:  # It died while idle, through no fault of this task.
                self._process = None

    def close(self, keep_warm: bool) -> None:
        with self._lock:
            self._closed = True
            if keep_warm and self._process and self._running and self._running.done():
                _warm.put(self._process)
                self._process = None
        self._kill()

    def _kill(self) -> None:
        with self._lock:
            if self._process is not None:
                self._process.shutdown(kill_workers=True)
            self._process = None


def _warm_or_new_process() -> loky.ProcessPoolExecutor:
    try:
        return _warm.get_nowait()
    except queue.Empty:
        return loky.ProcessPoolExecutor(
            max_workers=1,
            timeout=_IDLE_SECONDS,
            initializer=_prepare_worker,
            initargs=(os.getpid(),),
            env=_WORKER_ENVIRONMENT,
        )


_folder_in_use: list[Path] = []


def _run_task(folder: Path, task: Callable[..., T], arguments: tuple[Any, ...]) -> T:
    _folder_in_use[:] = [folder]
    return task(*arguments)


def _prepare_worker(parent: int) -> None:
    # Ctrl-C is the parent's to handle.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, args=(parent, _folder_in_use), daemon=True).start()
    atexit.register(_exit_at_once)


def _exit_at_once() -> None:
    """The parent waits for this exit, and unloading the libraries one by one takes a while."""
    sys.stdout.flush()
    os._exit(0)
