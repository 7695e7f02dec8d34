"""Reads a sample of a source through the pool."""

import uuid
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial

import numpy as np

from oml_pg.dataset import Dataset, Integers, Matrix
from oml_pg.db.binary_rows import pack
from oml_pg.executor import Cluster, Executor
from oml_pg.frame.plan import Rows
from oml_pg.sampling.matrix import append_shard, arrange
from oml_pg.sampling.plan import BoundPlan
from oml_pg.sampling.remote_read import host_reads
from oml_pg.sampling.shards import read_shards
from oml_pg.sampling.snapshot import Snapshot


def read_matrix(
    snapshot: Snapshot,
    executor: Executor,
    rows: Rows,
    expressions: Sequence[str],
    matrix: Matrix | None = None,
    for_tasks: bool = False,
) -> tuple[Matrix, Integers]:
    """A new or extended matrix with a column for each expression, and the rows' positions.

    The hosts of a cluster read it too if it is `for_tasks`, and not for this process alone.
    """
    matrix = matrix or Matrix(executor.folder / f"{uuid.uuid4().hex}.rows", len(expressions))
    packed = pack(expressions)
    if isinstance(executor, Cluster):
        (query,) = snapshot.shard_queries(rows, [packed], 1)
        on_hosts = for_tasks and not snapshot.tables
        with host_reads(snapshot, executor, rows, packed, matrix) if on_hosts else nullcontext():
            return matrix, append_shard(matrix, snapshot.connection, query, 0)
    queries = snapshot.shard_queries(rows, [packed], executor.n_workers)
    if len(queries) == 1:
        return matrix, append_shard(matrix, snapshot.connection, queries[0], 0)
    shards = read_shards(snapshot.connection, executor, queries, partial(append_shard, matrix))
    return matrix, np.concatenate(shards)


def read_dataset(
    snapshot: Snapshot,
    executor: Executor,
    plan: BoundPlan,
    features: Sequence[str],
    n_codes: tuple[int, ...],
    target: str,
    class_rates: Sequence[float],
    seed: int,
    n_folds: int | None = None,
    more: Sequence[str] = (),
) -> Dataset:
    """`more` are read into the matrix's last columns."""
    bookkeeping = [target, plan.weight or "1::float8", f"{plan.order(seed)}::float8", plan.position]
    bookkeeping += [plan.unit] * plan.by_time
    rows = plan.sample(seed, class_rates, target)
    expressions = [*features, *bookkeeping, *more]
    matrix, positions = read_matrix(snapshot, executor, rows, expressions, for_tasks=True)
    return arrange(matrix, positions, n_codes, class_rates, plan, n_folds)
