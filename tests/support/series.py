"""Made-up series."""

import numpy as np
import pandas as pd

import oml_pg as oml
from oml_pg.forecast_options import ForecastOptions
from oml_pg.forecasting.history import read_history
from oml_pg.forecasting.inference import infer_layout
from oml_pg.forecasting.reading import Source, snapshot
from oml_pg.frame.proxy import plan_of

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


def over(count, columns, where="true"):
    return f"SELECT {columns} FROM generate_series(0, {count - 1}) AS i WHERE {where}"


def read_series(query, **options):
    """The history of `y` over `t`, as a training reads it."""
    rows, columns = plan_of(oml.sync(query=query))
    with snapshot(rows.session) as connection:
        asked = ForecastOptions.parse({"target": "y", "time_column": "t", "horizon": 2} | options)
        layout, _ = infer_layout(connection, rows, columns, asked)
        return read_history(Source(connection, rows, columns, layout))
