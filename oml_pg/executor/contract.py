"""What the stages may expect of an executor."""

from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any, Protocol, TypeVar, runtime_checkable

from oml_pg.errors import Message, WorkerError

T = TypeVar("T")

# One thread a worker: the pool already fills the cores, and sums keep one order.
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class Executor(Protocol):
    n_workers: int
    max_threads: int
    """The most threads that one task may run while the other workers are idle."""
    folder: Path
    """Private scratch space, which goes when the executor closes.

    A task can read the files in it that its arguments name as `Path`s.
    """

    def submit(
        self, task: Callable[..., T], *arguments: Any, deadline: float | None = None
    ) -> Future[T]:
        """Queue a task. Past `deadline` (`time.monotonic`) it ends with `OverrunError`.

        A task whose process dies ends with `WorkerError`. Neither disturbs other tasks.
        Among the arguments, a dataclass's field `deadline` arrives on the task's own clock.
        """


@runtime_checkable
class Cluster(Executor, Protocol):
    """An executor whose hosts each have their own copy of `folder`.

    It runs a task again if the worker is lost, so a task must be safe to repeat. With no worker
    left, tasks end with `ConnectError`.
    """

    def hosts(self) -> dict[str, int]:
        """How many tasks each host runs at once."""

    def submit_on(self, host: str, task: Callable[..., T], *arguments: Any) -> Future[T]:
        """Run a task once at most, to make that host's copy of a file. No file is sent for it."""


def death_error() -> WorkerError:
    return WorkerError("A worker process died.", Message("If memory ran out, lower {parallel}."))
