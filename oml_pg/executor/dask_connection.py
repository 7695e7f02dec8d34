"""The line to one Dask worker. The scheduler learns a task's name, never its input or result."""

import asyncio
import time
import uuid
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

from distributed import Client
from distributed.utils_comm import gather_from_workers

from oml_pg.errors import ConnectError, OptionError
from oml_pg.executor import dask_worker
from oml_pg.executor.serialization import Payload

T = TypeVar("T")

_CONNECT_SECONDS = 10
_PARTING_SECONDS = 3
_PIECE_BYTES = 16 << 20


@contextmanager
def connected(executor: object) -> Iterator[Client]:
    """A client that the user gave stays open."""
    if isinstance(executor, Client):
        if executor.asynchronous or executor.status != "running":
            raise OptionError("executor must be a Dask client that is open and not asynchronous.")
        yield executor
        return
    if not isinstance(executor, str) or not executor.strip():
        raise OptionError(
            "executor must be a dask.distributed.Client or a scheduler's address, such as "
            f"'tcp://scheduler:8786', not {type(executor).__name__ if executor else 'empty'}."
        )
    try:
        client = Client(executor.strip(), timeout=_CONNECT_SECONDS, set_as_default=False)
    except OSError as error:
        raise ConnectError(f"Cannot reach the Dask scheduler: {error}.") from None
    except (ValueError, TypeError, RuntimeError) as error:
        raise OptionError(f"{executor!r} is no usable Dask address: {error}") from None
    with client:
        yield client


def tracked(work: Awaitable[T], under_way: set[asyncio.Future[Any]]) -> asyncio.Future[T]:
    """Start `work`, which is in `under_way` until it ends."""
    future = asyncio.ensure_future(work)
    under_way.add(future)
    future.add_done_callback(under_way.discard)
    return future


class LostError(Exception):
    """The worker has gone, or cannot go on."""


class WorkerConnection:
    """Use it on the client's event loop."""

    def __init__(self, client: Client, address: str, n_threads: int) -> None:
        self.address, self.n_threads, self.n_busy = address, n_threads, 0
        self.host = ""
        """Empty until the link is open."""
        self.clock_lead = 0.0
        self._client = client
        self._ticket: Any = None
        self._calls: set[asyncio.Future[Any]] = set()
        self._sendings: set[asyncio.Future[Any]] = set()
        self._is_cut = False

    async def open(self, run: str) -> None:
        # Plain text, which a worker without oml_pg can take too.
        self._ticket = await self._unless_cut(self._send(run))
        arrival = dask_worker.arrive, self._ticket.key, run, dask_worker.release_name()
        answers = await self._unless_cut(self._client.run(*arrival, workers=[self.address]))
        self.host, their_time = answers[self.address]
        # Too small by the answer's travel time, so deadlines err on the early side.
        self.clock_lead = their_time - time.monotonic()

    def cut(self) -> None:
        """Ends the calls under way. The worker, if it lives, soon clears up by itself."""
        self._is_cut = True
        for call in self._calls:
            call.cancel()
        if self._ticket is not None:
            self._ticket.release()

    async def close(self) -> None:
        """As `cut`, but waits a little for the worker to be clean."""
        with suppress(Exception):
            async with asyncio.timeout(_PARTING_SECONDS):
                if self._ticket is not None:
                    await self._client.run(
                        dask_worker.leave, self._ticket.key, workers=[self.address]
                    )
                await asyncio.gather(*self._sendings)
        self.cut()

    async def call(self, label: str, function: Callable[..., T], packed: Payload, *rest: Any) -> T:
        """Run a function of `dask_worker` as a Dask task. Only `rest` passes the scheduler."""
        try:
            return await self._unless_cut(self._call(label, function, packed, rest))
        except Exception as error:
            raise LostError(f"{type(error).__name__}: {error}") from error

    async def send_file(self, name: str, path: Path) -> None:
        size = path.stat().st_size
        with path.open("rb") as file:
            for offset in range(0, max(1, size), _PIECE_BYTES):
                piece = Payload(await asyncio.to_thread(file.read, _PIECE_BYTES))
                if await self.call("copy", dask_worker.store_piece, piece, name, offset, size):
                    return

    async def _unless_cut(self, work: Awaitable[T]) -> T:
        """Dask would wait for ever for a worker that a task is bound to."""
        call = tracked(work, self._calls)
        try:
            if not self._is_cut:
                await asyncio.wait([call])
            if not call.done() or call.cancelled():
                raise ConnectionError("The worker has left the cluster.")
            return call.result()
        finally:
            call.cancel()

    async def _send(self, packed: Payload | str) -> Any:
        sending = self._client.scatter(
            packed, workers=[self.address], direct=True, hash=False, timeout=_CONNECT_SECONDS
        )
        # Cut short, it would leave a value on the worker that the scheduler never frees.
        return await asyncio.shield(tracked(sending, self._sendings))

    async def _call(
        self, label: str, function: Callable[..., T], packed: Payload, rest: tuple[Any, ...]
    ) -> T:
        key = f"oml_pg_{label}-{uuid.uuid4().hex}"
        held = [await self._send(packed)]
        try:
            # Bound in a partial, or Dask would take the ticket's key for its value.
            bound = partial(function, self._ticket.key)
            held.append(self._client.submit(bound, *held, *rest, key=key, workers=[self.address]))
            if error := await held[-1].exception():
                raise error
            # The client's own gather would turn to the scheduler if the worker did not answer.
            found, *_ = await gather_from_workers({key: [self.address]}, rpc=self._client.rpc)
            if key not in found:
                raise ConnectionError("Its result cannot be fetched.")
            return cast(T, found[key])
        finally:
            for future in held:
                future.release()
