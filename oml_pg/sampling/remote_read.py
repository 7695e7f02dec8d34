"""Has each host of a cluster read a matrix for itself, and end with the same bytes as here."""

import hashlib
import time
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oml_pg.dataset import Matrix
from oml_pg.errors import Error, WorkerError
from oml_pg.executor import Cluster
from oml_pg.frame.plan import Rows
from oml_pg.sampling.matrix import append_shard
from oml_pg.sampling.shards import export_snapshot, read_in_worker
from oml_pg.sampling.snapshot import Snapshot

_BLOCK_CELLS = 1 << 18
_LEAST_WAIT_SECONDS, _WAIT_IN_OWN_READS = 30, 5


@contextmanager
def host_reads(
    snapshot: Snapshot, cluster: Cluster, rows: Rows, packed: str, matrix: Matrix
) -> Iterator[None]:
    """The hosts read `matrix` while the block does.

    A host that fails keeps nothing, so the cluster sends it this process's file when needed.
    """
    started, share = time.monotonic(), export_snapshot(snapshot.connection)
    arrived = replace(matrix, path=matrix.path.with_suffix(".arrived"))
    reader = partial(append_shard, arrived)
    reads = {
        host: [
            cluster.submit_on(host, read_in_worker, share, reader, query, number)
            for number, query in enumerate(snapshot.shard_queries(rows, [packed], n_workers))
        ]
        for host, n_workers in cluster.hosts().items()
    }
    yield
    now = time.monotonic()
    until = now + _LEAST_WAIT_SECONDS + _WAIT_IN_OWN_READS * (now - started)
    with matrix.path.open("rb") as file:
        wanted = _row_keys(matrix), hashlib.file_digest(file, "sha256").digest()
    orderings = {
        host: cluster.submit_on(host, _put_in_order, arrived, matrix, *wanted)
        for host, shards in reads.items()
        if _succeeded(host, shards, until)
    }
    for host, ordering in orderings.items():
        _succeeded(host, [ordering], until)


def _succeeded(host: str, futures: Sequence[Future[Any]], until: float) -> bool:
    try:
        if all(future.result(until - time.monotonic()) for future in futures):
            return True
        cause = "It cannot connect to PostgreSQL, or a lock is in the way."
    except TimeoutError:
        cause = "It took too long."
    except (Error, OSError) as error:
        cause = str(error)
    for future in futures:
        future.cancel()
    warnings.warn(f"The Dask host {host} gets its rows from this process. {cause}", stacklevel=2)
    return False


def _put_in_order(arrived: Matrix, matrix: Matrix, keys: NDArray[np.uint64], digest: bytes) -> bool:
    """Makes `matrix` from the rows as they arrived, if that gives the bytes of `digest`."""
    draft, found = matrix.path.with_suffix(".draft"), hashlib.sha256()
    try:
        rows, source = arrived.mapped(), np.empty(len(keys), np.intp)
        if len(rows) == len(keys):
            source[np.argsort(keys)] = np.argsort(_row_keys(arrived))
            with draft.open("wb") as file:
                for block in _blocks(len(rows), matrix.width):
                    found.update(ordered := rows[source[block]].data)
                    file.write(ordered)
        if len(rows) != len(keys) or found.digest() != digest:
            raise WorkerError("It read other rows: the source differs from one read to the next.")
        draft.rename(matrix.path)
    finally:
        arrived.path.unlink(missing_ok=True)
        draft.unlink(missing_ok=True)
    return True


def _row_keys(matrix: Matrix) -> NDArray[np.uint64]:
    """A hash of each row. It only pairs rows up; the digest proves them equal."""
    cells = matrix.mapped().view(np.uint64)
    factors = (2 * np.arange(matrix.width, dtype=np.uint64) + 1) * np.uint64(0x9E3779B97F4A7C15)
    keys = np.empty(len(cells), np.uint64)
    for block in _blocks(*cells.shape):
        mixed = cells[block] + factors
        for _ in range(2):
            mixed = (mixed ^ (mixed >> np.uint64(32))) * factors
        keys[block] = (mixed ^ (mixed >> np.uint64(32))).sum(axis=1)
    return keys


def _blocks(n_rows: int, width: int) -> Iterator[slice]:
    step = max(1, _BLOCK_CELLS // width)
    return (slice(start, start + step) for start in range(0, n_rows, step))
