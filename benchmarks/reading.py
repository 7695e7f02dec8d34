"""Reads 1,000,000 rows of 28 columns, beside pandas.read_sql."""

import pandas as pd
import psycopg
import sqlalchemy as sa
from common import make_table, median_seconds, scratch_server

from oml_pg.executor import LocalPool, usable_cores
from oml_pg.frame.canonical import as_number
from oml_pg.frame.proxy import plan_of
from oml_pg.sampling.plan import SplitPlan
from oml_pg.sampling.reading import read_dataset
from oml_pg.sampling.snapshot import open_snapshot

N_ROWS, N_COLUMNS = 1_000_000, 28


def read_for_training(frame):
    """All columns of all rows, hashed, put in sample order and dealt into folds."""
    rows, columns = plan_of(frame)
    plan = SplitPlan(("id",), has_case_id=True).bind(rows, columns)
    *features, target = (as_number(*column.value) for column in columns)
    with LocalPool(usable_cores()) as pool, open_snapshot(rows) as snapshot:
        codes = (0,) * len(features)
        dataset = read_dataset(snapshot, pool, plan, features, codes, target, [1, 1], seed=0)
        assert (dataset.shape.n_rows, dataset.shape.n_features) == (N_ROWS, N_COLUMNS - 1)


with scratch_server() as dsn:
    table = make_table("wide", N_ROWS, N_COLUMNS)
    engine = sa.create_engine("postgresql+psycopg://", creator=lambda: psycopg.connect(dsn))
    timings = {
        "pandas.read_sql": median_seconds(lambda: pd.read_sql("SELECT * FROM wide", engine)),
        "training read, starting the pool": median_seconds(lambda: read_for_training(table), 1),
        "training read": median_seconds(lambda: read_for_training(table)),
        "frame.pull()": median_seconds(table.pull),
    }
    for name, seconds in timings.items():
        print(f"{name:34}{seconds:6.2f} s {timings['pandas.read_sql'] / seconds:6.1f}x")
