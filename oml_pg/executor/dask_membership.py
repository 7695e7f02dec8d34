"""Follows a Dask cluster's workers as they come and go, and deals out their threads."""

import asyncio
import time
import uuid
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from distributed import Client

from oml_pg.errors import ConnectError, WorkerError
from oml_pg.executor.dask_connection import WorkerConnection, tracked

PATIENCE_SECONDS = 20
"""How long a run waits while it has no worker at all."""
_POLL_SECONDS = 0.25
_STRAGGLER_SECONDS = 3
_MAX_FAILURES = 2


class Membership:
    """Use it on the client's event loop."""

    def __init__(self, client: Client, parallel: int | None) -> None:
        self.troubles: dict[str, str] = {}
        """By address, why a worker was last given up."""
        self._client, self._parallel, self._run = client, parallel, uuid.uuid4().hex
        self._links: dict[str, WorkerConnection] = {}
        self._failures: Counter[str] = Counter()
        self._background_tasks: set[asyncio.Future[None]] = set()
        self._changed = asyncio.Event()
        self._had_workers_at = time.monotonic()

    @property
    def ready(self) -> list[WorkerConnection]:
        return [link for link in self._links.values() if link.host]

    async def open(self) -> None:
        tracked(self._follow(), self._background_tasks)
        while not self.ready:
            self._require_a_worker()
            await self._changed.wait()
        with suppress(TimeoutError):
            async with asyncio.timeout(_STRAGGLER_SECONDS):
                while len(self.ready) < len(self._links):
                    await self._changed.wait()

    async def close(self) -> None:
        for chore in self._background_tasks:
            chore.cancel()
        await asyncio.gather(*(link.close() for link in self._links.values()))

    @asynccontextmanager
    async def thread(self, host: str | None) -> AsyncIterator[WorkerConnection]:
        """A worker with a thread to spare, on `host` if that is given."""
        while True:
            fitting = [link for link in self.ready if host in (None, link.host)]
            if host and not fitting:
                raise WorkerError("Its workers have gone.")
            free = [link for link in fitting if link.n_busy < link.n_threads]
            if free:
                break
            self._require_a_worker()
            await self._changed.wait()
        link = min(free, key=lambda link: link.n_busy / link.n_threads)
        link.n_busy += 1
        try:
            yield link
        finally:
            link.n_busy -= 1
            self._announce()

    def give_up(self, link: WorkerConnection, cause: str) -> None:
        """A worker that is still listed afterwards gets another chance."""
        if self._links.get(link.address) is link:
            del self._links[link.address]
            self._failures[link.address] += 1
            self.troubles[link.address] = cause
            link.cut()
            self._announce()

    async def _follow(self) -> None:
        while True:
            listed: dict[str, int] = {}
            with suppress(Exception):  # Without its scheduler, a cluster has no workers.
                async with asyncio.timeout(PATIENCE_SECONDS):
                    listed = await self._client.nthreads()
            for link in [*self._links.values()]:
                if link.address not in listed:
                    self.give_up(link, "It has left the cluster.")
            self._failures = Counter({address: self._failures[address] for address in listed})
            for address, n_threads in listed.items():
                if address not in self._links and self._failures[address] < _MAX_FAILURES:
                    self._enlist(address, n_threads)
            if self.ready:
                self._had_workers_at = time.monotonic()
            self._announce()
            await asyncio.sleep(_POLL_SECONDS)

    def _enlist(self, address: str, n_threads: int) -> None:
        if self._parallel:
            enlisted = sum(link.n_threads for link in self._links.values())
            n_threads = min(n_threads, self._parallel - enlisted)
        if n_threads > 0:
            link = self._links[address] = WorkerConnection(self._client, address, n_threads)
            tracked(self._connect_to(link), self._background_tasks)

    async def _connect_to(self, link: WorkerConnection) -> None:
        try:
            await link.open(self._run)
        except Exception as error:
            self.give_up(link, f"{type(error).__name__}: {error}")
        else:
            self.troubles.pop(link.address, None)
            self._had_workers_at = time.monotonic()
            self._announce()

    def _require_a_worker(self) -> None:
        if not self.ready and time.monotonic() > self._had_workers_at + PATIENCE_SECONDS:
            causes = "".join(f"\n  {address}: {why}" for address, why in self.troubles.items())
            raise ConnectError(
                f"The Dask cluster has had no usable worker for {PATIENCE_SECONDS} s. Each needs "
                f"the same release of oml_pg, and must be reachable from here.{causes}"
            )

    def _announce(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
