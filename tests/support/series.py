"""Made-up series."""

import numpy as np
import pandas as pd

import oml_pg as oml

LOCAL = {"algorithms": ["seasonal_naive", "ets", "theta"], "parallel": 1}
WEEK = np.array([0.8, 0.9, 1.0, 1.0, 1.2, 1.6, 0.5])


def sales(n_days=140, n_stores=4, seed=0, start="2024-01-01"):
    """Each store has its own size, and all have the same week."""
    random, days = np.random.default_rng(seed), pd.date_range(start, periods=n_days)
    noise = random.normal(1, 0.04, (n_days, n_stores))
    units = WEEK[days.day_of_week, None] * 100 * np.arange(1, n_stores + 1) * noise
    stores = np.tile(np.arange(1, n_stores + 1), n_days)
    columns = {"store": stores, "day": days.repeat(n_stores).date, "units": units.ravel().round(1)}
    return pd.DataFrame(columns)


def demand(table="sales", **options):
    given = {"name": "demand", "time_column": "day", "series": "store", "horizon": 7}
    return oml.forecast(oml.sync(table=table), "units", **given | LOCAL | options)


def notes(model):
    return ". ".join(finding["message"] for finding in model.findings)
