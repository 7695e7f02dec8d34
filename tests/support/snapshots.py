"""A table of monthly snapshots, and a model on it, for the tests of the gate."""

import numpy as np
import pandas as pd
from tables import QUICK

import oml_pg as oml

TREES = {"algorithms": ["gbm"], "max_trials": 1}


def train(table="t", target="y", **options):
    return oml.train(oml.sync(table=table), target, name="m", parallel=1, **QUICK | options)


def snapshots(months, seed=0, n_rows=400):
    """A row a customer and month. About 14% churn."""
    random, month = np.random.default_rng(seed), np.repeat(months, n_rows)
    a, b = random.normal(size=(2, len(month)))
    signal = a + b / 2 + random.normal(size=len(month))
    return pd.DataFrame(
        {
            "id": month * n_rows + np.tile(np.arange(n_rows), len(months)),
            "as_of": (pd.Timestamp("2024-01-01") + pd.to_timedelta(30 * month, "D")).date,
            "a": a,
            "b": b,
            "y": signal > 1.6,
        }
    )


def create(db, frame, has_key=True):
    oml.create(frame, "t")
    if has_key:
        db("ALTER TABLE t ADD PRIMARY KEY (id)")
