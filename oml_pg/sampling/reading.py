"""Reads a sample of a source through the pool."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from oml_pg.dataset import Dataset, Floats
from oml_pg.db.packed import pack
from oml_pg.executor import Executor
from oml_pg.frame.plan import Rows
from oml_pg.sampling.matrix import ShardFile, arrange
from oml_pg.sampling.plan import BoundPlan
from oml_pg.sampling.shards import read_shards
from oml_pg.sampling.snapshot import Snapshot


@contextmanager
def read_numbers(
    snapshot: Snapshot, executor: Executor, rows: Rows, expressions: Sequence[str]
) -> Iterator[list[Floats]]:
    """One mapped matrix for each shard that has rows, with a column for each expression."""
    files = ShardFile(executor.folder, len(expressions))
    queries = snapshot.shard_queries(rows, [pack(expressions)], executor.n_workers)
    paths = read_shards(snapshot.connection, executor, queries, files)
    try:
        yield files.load(paths)
    finally:
        for path in paths:
            path.unlink()


def read_dataset(
    snapshot: Snapshot,
    executor: Executor,
    plan: BoundPlan,
    features: Sequence[str],
    n_codes: tuple[int, ...],
    target: str,
    class_rates: Sequence[float],
    seed: int,
) -> Dataset:
    bookkeeping = [target, plan.weight or "1::float8", f"{plan.order(seed)}::float8", plan.position]
    rows = plan.sample(seed, class_rates, target)
    with read_numbers(snapshot, executor, rows, [*features, *bookkeeping]) as shards:
        return arrange(shards, executor.folder, n_codes, class_rates, plan.cutoff, plan.by_time)
