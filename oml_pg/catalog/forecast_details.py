"""What a forecaster's version stores as `details`. An import validates by it."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field, with_config
from typing_extensions import TypedDict

from oml_pg.catalog.details import (
    CommonDetails,
    Count,
    Json,
    Name,
    Number,
    Origin,
    PositiveCount,
    Share,
    Size,
    Some,
    Text,
)


class SeriesChart(TypedDict):
    series: Text
    first: Text
    last: Text
    """The times at which the history begins and the forecast ends."""
    history: Some[Number | None]
    steps: Some[tuple[Number, Number, Number]]
    """Each one's forecast, and the ends of its 90% interval."""


class Latest(TypedDict):
    """Of the newest forecasts. A refresh replaces it."""

    origin: Number
    after: Text
    """The last period that they know, as a number and as text."""
    n_series: PositiveCount
    notes: list[Text]
    charts: Annotated[list[SeriesChart], Field(max_length=20)]


class Forecasting(TypedDict):
    frequency: Name
    seasons: list[PositiveCount]
    horizon: PositiveCount
    n_backtests: Count
    reading: list[Text]
    by_step: list[tuple[Size | None, Size | None, Share | None]]
    """In the last window: the MASE, that of seasonal naive, and the 90% interval's coverage."""
    share_better: Share | None
    """Of the series, than seasonal naive."""
    worst: list[tuple[Text, Size, Size]]
    """Series with their error and that of seasonal naive."""
    latest: Latest


class ForecastDetails(CommonDetails):
    beats_baseline: bool
    forecast: Forecasting


@with_config(ConfigDict(strict=True, extra="forbid", allow_inf_nan=False))
class ExportedForecaster(Origin):
    task: Literal["forecast"]
    target: Name
    algorithm: Name
    metric: Literal["neg_mase", "neg_rmsse"]
    score: Number | None
    score_source: Literal["holdout", "none"]
    metrics: dict[Name, Number | None]
    predict_ms: Size
    details: ForecastDetails
    options: dict[Name, Json]
