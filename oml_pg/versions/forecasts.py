"""Writes a forecaster's version, and new forecasts of one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from oml_pg.catalog import forecasts
from oml_pg.catalog.forecasts import SeriesRows
from oml_pg.catalog.runs import Run
from oml_pg.catalog.versions import Summary, Version
from oml_pg.db.connection import Connection
from oml_pg.forecasting.forecaster import Forecaster
from oml_pg.forecasting.history import History
from oml_pg.versions.promotion.gate import Decision
from oml_pg.versions.save import store_version

if TYPE_CHECKING:
    from oml_pg.catalog.forecast_details import Latest


@dataclass(frozen=True)
class NewForecaster:
    summary: Summary
    blobs: dict[str, bytes]
    final: Forecaster
    rows: SeriesRows
    scores: SeriesRows
    history: History | None
    """None for an import."""
    challenge: Callable[[Version], Decision]


def save_forecaster(run: Run, new: NewForecaster, deploy: bool | None) -> tuple[Version, str]:
    def install(connection: Connection, version: Version) -> None:
        latest = forecasts.details_of(version)["forecast"]["latest"]
        store_run(connection, version, new.rows, latest, new.history)
        forecasts.replace_rows(connection, version, "scores", new.scores)
        connection.execute("SELECT oml.define_forecast_functions(%s)", [version.id])
        if new.history is None:  # A file's keys may not fit their types.
            connection.execute(f"SELECT count(*) FROM {version.names('forecast')}(0.9)")

    parts = new.summary, new.final.signature, new.blobs
    return store_version(run, *parts, install, new.challenge, deploy)


def store_run(
    connection: Connection,
    version: Version,
    rows: SeriesRows,
    latest: "Latest",
    history: History | None,
) -> None:
    """With the values that have come since the oldest forecast that is kept."""
    forecasts.add_run(connection, version, rows, latest)
    if history is None:
        return
    grid, panel = history.layout.grid, history.panel
    back = np.arange(1 - panel.n_periods, 1)
    origin = forecasts.earliest_origin(connection, version)
    back = back[grid.times(panel.ends.max() + back) > origin]
    values = panel.values[:, panel.n_periods - len(back) :]
    came = SeriesRows.plain(history.keys, values, grid.times(panel.ends[:, None] + back))
    forecasts.replace_rows(connection, version, "actual", came)
