"""Runs tasks in worker processes, on this machine or on a Dask cluster."""

from contextlib import AbstractContextManager
from importlib.util import find_spec

from oml_pg.errors import Message, OptionError
from oml_pg.executor.contract import Cluster, Executor
from oml_pg.executor.local import LocalPool, usable_cores

__all__ = ["Cluster", "Executor", "LocalPool", "open_cluster", "require_cluster", "usable_cores"]


def open_cluster(executor: object, parallel: int | None) -> AbstractContextManager[Cluster]:
    """`executor` is a Dask client or a scheduler's address. `parallel` limits the tasks at once."""
    _require_dask()
    from oml_pg.executor.dask_pool import open_dask_pool

    return open_dask_pool(executor, parallel)


def require_cluster(executor: object) -> None:
    """Raises unless the scheduler answers. It need not have workers yet."""
    _require_dask()
    from oml_pg.executor.dask_connection import connected

    with connected(executor):
        pass


def _require_dask() -> None:
    if find_spec("distributed") is None:
        raise OptionError(Message("{executor=} needs Dask."), "Run: pip install 'oml-pg[dask]'")
