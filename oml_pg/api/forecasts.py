"""The Python API for forecasts."""

import warnings
from functools import cached_property
from typing import Any, Unpack

import pandas as pd

from oml_pg.api.models import Model
from oml_pg.catalog import forecasts, versions
from oml_pg.db.session import Session
from oml_pg.forecast_options import ForecastKeywords, ForecastOptions
from oml_pg.forecasting.layout import Layout
from oml_pg.frame.dataframe import DataFrame
from oml_pg.frame.proxy import Proxy, plan_of
from oml_pg.signatures import show_keywords
from oml_pg.task import FORECAST
from oml_pg.training.forecast import forecast_version, refresh_version
from oml_pg.training.progress import Listener, describe_score, listener_for
from oml_pg.versions import forecast_frames


class ForecastModel(Model):
    """One version of a model that forecasts: `oml.load("demand").forecasts()`."""

    def __init__(self, session: Session, version: versions.Version) -> None:
        super().__init__(session, version)
        self.chart_data = dict(forecasts.details_of(version)["forecast"])
        self.frequency: str = self.chart_data["frequency"]
        self.seasons: list[int] = self.chart_data["seasons"]
        self.horizon: int = self.chart_data["horizon"]
        self._pushed: Proxy | None = None

    @cached_property
    def _layout(self) -> Layout:
        with self._session.connection() as connection:
            return forecasts.load_forecaster(connection, self._version).layout

    @property
    def features(self) -> list[str]:
        """The columns that a refresh needs."""
        return self._layout.columns

    @property
    def scoring_sql(self) -> str:
        """A query that gives this version's forecasts, and runs as it stands."""
        return forecast_frames.forecasts_sql(self._session, self._version)

    def forecasts(self, level: float = 0.9) -> DataFrame:
        """A lazy frame: the series columns, the time column, forecast, lower and upper.

        Examples:
            >>> forecaster.forecasts(level=0.8)
        """
        return forecast_frames.called(self._session, self._version, "forecast", level)

    def vs_actual(self, level: float = 0.9) -> DataFrame:
        """A lazy frame of earlier forecasts beside what came: `forecaster.vs_actual()`."""
        return forecast_frames.called(self._session, self._version, "vs_actual", level)

    @property
    def scores_by_step(self) -> pd.DataFrame:
        """In the last backtest: each step's MASE, that of seasonal naive, and the coverage."""
        columns = ["mase", "seasonal_naive", "coverage"]
        found = pd.DataFrame(self.chart_data["by_step"], columns=columns, dtype=float)
        return found.assign(step=found.index + 1)[["step", *columns]]

    @property
    def scores_by_series(self) -> DataFrame:
        """In the last backtest: each series' error and that of seasonal naive, as a lazy frame."""
        return forecast_frames.scores(self._session, self._version, self._layout)

    def refresh(
        self,
        source: Proxy | None = None,
        *,
        parallel: int | None = None,
        progress: bool | Listener | None = None,
    ) -> "ForecastModel":
        """Forecast from the latest rows, with no new search: `forecaster.refresh()`.

        By default it reads the table that the version was trained on.
        """
        frame = self._pushed if source is None else source
        refresh_version(self._session, self._version, frame, listener_for(progress), parallel)
        self._version = versions.find_version(self._session, self.name, self.version, self.schema)
        self.chart_data = dict(forecasts.details_of(self._version)["forecast"])
        return self

    def __repr__(self) -> str:
        state = "deployed" if self.deployed else "no longer deployed"
        if reason := self.held_back:
            state = f"not deployed. {reason}"
        latest = self.chart_data["latest"]
        notes = [*(finding["message"] for finding in self.findings), *latest["notes"]]
        lines = [
            f"Model {self.name!r}, version {self.version}: forecast of {self.target!r}",
            state,
            f"{latest['n_series']:,} series, {self.horizon} periods after {latest['after']}",
            self.pipeline,
            describe_score(self._version.summary),
            *(f"left out {name!r}: {reason}" for name, reason in self.left_out.items()),
            *(f"note: {note}" for note in dict.fromkeys(notes)),
        ]
        return "\n  ".join(lines)


def model_of(session: Session, version: versions.Version) -> Model:
    return (ForecastModel if version.summary.task == FORECAST.name else Model)(session, version)


@show_keywords(ForecastOptions)
def forecast(
    data: Proxy,
    target: str,
    *,
    time_column: str,
    horizon: int,
    name: str | None = None,
    schema: str | None = None,
    progress: bool | Listener | None = None,
    **options: Unpack[ForecastKeywords],
) -> ForecastModel:
    """Search for the best way to forecast `target` in each series, and store the forecasts.

    Keyword Args:
        time_column: When each row happened: a date, a timestamp, or a number that counts periods.
        horizon: How many periods to forecast.
        name: The model's name. A name in use adds a version. Default: `<table>_<target>`.
        schema: Where the model's functions are created. Default: the first on the search path.
        progress: True, False or a function that takes each line. Default: on in a terminal.
        series: The columns that tell the series apart. Default: the table is one series.
        known: Columns that are known ahead, such as a price. Their future values are rows whose
            target is NULL.
        static: Columns with one value for each series. Default: all such columns.
        frequency: The period, such as "15 minutes", "business day" or "month". Default: inferred.
        aggregate: "sum" or "mean" of a period's rows. Default: inferred.
        gaps: Whether a period without a row is "zero" or "missing". Default: inferred.
        time_zone: Where days begin, for a column with a time zone. Default: the session's.
        seasons: Their lengths in periods, or 1 for none. Default: inferred.
        metric: "mase" gives medians, and "rmsse" means, which can be added up. Default: "mase".
        algorithms: Some of "seasonal_naive", "ets", "theta", "gbm" and "nn". Default: all.
        trend: For "ets": "none", "damped" or "linear". Default: by series.
        seasonality: For "ets": "none", "additive" or "multiplicative". Default: by series.
        time_budget: Seconds from the call to the saved model. Default: a fixed amount of work.
        seed: Sets the samples and the fits. Default: 0.
        parallel: The number of threads. Default: one for each core, up to 8.
        deploy: Whether SQL calls the new version. Default: the promotion gate decides.

    Examples:
        >>> oml.forecast(sales, "units", time_column="day", series="store", horizon=14)
    """
    given: dict[str, Any] = {"target": target, "time_column": time_column, "horizon": horizon}
    parsed = ForecastOptions.parse(given | {"name": name, "schema": schema, **options})
    rows = plan_of(data)[0]
    model = ForecastModel(rows.session, forecast_version(data, parsed, listener_for(progress)))
    model._pushed = data if rows.keeps_alive else None
    if parsed.deploy is None and progress is None and (reason := model.held_back):
        message = f"Version {model.version} of {model.name!r} was held back. {reason}"
        warnings.warn(message, stacklevel=2)
    return model
