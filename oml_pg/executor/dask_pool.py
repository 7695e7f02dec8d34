"""The executor on a dask.distributed cluster."""

import asyncio
import pickle
import re
import time
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from distributed import Client

from oml_pg.errors import ConnectError, OverrunError, WorkerError
from oml_pg.executor import dask_worker
from oml_pg.executor.contract import death_error
from oml_pg.executor.dask_connection import LostError, WorkerConnection, connected, tracked
from oml_pg.executor.dask_membership import Membership
from oml_pg.executor.scratch import temporary_folder
from oml_pg.executor.serialization import Payload, pack_task

T = TypeVar("T")

_MAX_LOST_WORKERS = 5
# A host that goes down may lose the task's process a moment before the worker.
_MAX_DEATHS = 2
_CLOSING_SECONDS = 10


@dataclass(frozen=True)
class _TaskRequest:
    task: Callable[..., Any]
    arguments: tuple[Any, ...]
    deadline: float | None = None
    host: str | None = None


@contextmanager
def open_dask_pool(executor: object, parallel: int | None) -> Iterator["DaskPool"]:
    with connected(executor) as client, temporary_folder("rows") as folder:
        pool = DaskPool(client, folder, parallel)
        try:
            pool.open()
            yield pool
        finally:
            pool.close()


class DaskPool:
    """A `Cluster`. It chooses each task's worker itself, in coroutines on the client's loop."""

    max_threads = 1

    def __init__(self, client: Client, folder: Path, parallel: int | None) -> None:
        self.folder, self.n_workers = folder, 0
        self._loop = client.loop.asyncio_loop
        self._membership = Membership(client, parallel)
        self._under_way: set[asyncio.Future[Any]] = set()
        self._copying: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def open(self) -> None:
        self._start(self._membership.open()).result()
        self.n_workers = max(1, sum(self.hosts().values()))
        for address, why in [*self._membership.troubles.items()]:
            warnings.warn(f"The Dask worker {address} is left out. {why}", stacklevel=2)

    def close(self) -> None:
        async def close() -> None:
            for task in self._under_way:
                task.cancel()
            await self._membership.close()

        with suppress(TimeoutError, RuntimeError):  # The user may have closed the client.
            asyncio.run_coroutine_threadsafe(close(), self._loop).result(_CLOSING_SECONDS)

    def hosts(self) -> dict[str, int]:
        async def count() -> dict[str, int]:
            return Counter(
                link.host for link in self._membership.ready for _ in range(link.n_threads)
            )

        return self._start(count()).result()

    def submit(
        self, task: Callable[..., T], *arguments: Any, deadline: float | None = None
    ) -> Future[T]:
        return self._start(self._run(_TaskRequest(task, arguments, deadline)))

    def submit_on(self, host: str, task: Callable[..., T], *arguments: Any) -> Future[T]:
        return self._start(self._run(_TaskRequest(task, arguments, host=host)))

    def _start(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        async def run() -> T:
            return await tracked(work, self._under_way)

        return asyncio.run_coroutine_threadsafe(run(), self._loop)

    async def _run(self, order: _TaskRequest) -> Any:
        seconds = None if order.deadline is None else order.deadline - time.monotonic()
        try:
            # The host kills the process. This holds even if the host no longer answers.
            async with asyncio.timeout(seconds):
                outcome = await self._insist(order)
        except TimeoutError:
            raise OverrunError("Stopped at its deadline.") from None
        result, error = await asyncio.to_thread(pickle.loads, outcome.content)
        if error is not None:
            raise error if isinstance(error, Exception) else WorkerError(repr(error))
        return result

    async def _insist(self, order: _TaskRequest) -> Payload:
        n_lost = n_deaths = 0
        while True:
            async with self._membership.thread(order.host) as link:
                try:
                    if outcome := await self._attempt(link, order):
                        return outcome
                    n_deaths += 1
                except LostError as error:
                    self._membership.give_up(link, str(error))
                    n_lost += 1
                    if order.host or n_lost == _MAX_LOST_WORKERS:
                        raise ConnectError(
                            f"Lost the Dask worker {link.address}. {error}"
                        ) from None
            if order.host or n_deaths == _MAX_DEATHS:
                raise death_error()

    async def _attempt(self, link: WorkerConnection, order: _TaskRequest) -> Payload | None:
        task, files = await asyncio.to_thread(
            pack_task, order.task, order.arguments, self.folder, link.clock_lead
        )
        label = re.sub(r"\W", "", getattr(order.task, "__name__", "task")).strip("_")
        needed = () if order.host else tuple(files)
        deadline = None if order.deadline is None else order.deadline + link.clock_lead
        for _ in range(2):
            outcome = await link.call(label, dask_worker.run_task, task, needed, deadline)
            if not isinstance(outcome, list):
                return outcome
            # A copy that outlasts this task's deadline still serves the next task.
            copying = self._copy(link, {name: files[name] for name in outcome})
            await asyncio.shield(tracked(copying, self._under_way))
        raise LostError("It does not keep the files that it is sent.")

    async def _copy(self, link: WorkerConnection, files: dict[str, Path]) -> None:
        async with self._copying[link.host]:
            for name, path in files.items():
                await link.send_file(name, path)
