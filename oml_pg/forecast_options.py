"""The options of `oml.forecast`, checked once. `sql/forecast_jobs.sql` checks a job's likewise."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from typing_extensions import TypedDict

from oml_pg.errors import Message, OptionError, invalid_option, suggest
from oml_pg.forecasting.forecaster import GLOBAL, LOCAL
from oml_pg.forecasting.grid import Grid
from oml_pg.forecasting.inference import Question
from oml_pg.forecasting.layout import MAX_HORIZON, MAX_SEASON
from oml_pg.forecasting.local import SEASONALITIES, TRENDS
from oml_pg.forecasting.scores import POWERS
from oml_pg.options import Names, TrainOptions, as_names
from oml_pg.signatures import require_known
from oml_pg.task import FORECAST

CHOICES = {
    "task": (FORECAST.name,),
    "metric": tuple(POWERS),
    "aggregate": ("sum", "mean"),
    "gaps": ("zero", "missing"),
    "trend": tuple(TRENDS),
    "seasonality": SEASONALITIES,
    "algorithms": (*LOCAL, *GLOBAL),
}
_LISTS = ("series", "known", "static", "algorithms")
_SHARED = ("target", "name", "schema", "time_budget", "seed", "parallel", "deploy")


class ForecastKeywords(TypedDict, total=False):
    series: Names
    known: Names
    static: Names
    frequency: str | None
    aggregate: str | None
    gaps: str | None
    time_zone: str | None
    seasons: int | Sequence[int] | None
    metric: str | None
    algorithms: Names
    trend: str | None
    seasonality: str | None
    time_budget: float | None
    seed: int | None
    parallel: int | None
    deploy: bool | None


@dataclass(frozen=True, kw_only=True)
class ForecastOptions(Question):
    """`oml.forecast` explains each."""

    task: str = FORECAST.name
    name: str | None = None
    schema: str | None = None
    seasons: Sequence[int] | None = None
    metric: str = "mase"
    algorithms: Sequence[str] | None = None
    trend: str | None = None
    seasonality: str | None = None
    time_budget: float | None = None
    seed: int = 0
    parallel: int | None = None
    deploy: bool | None = None

    @classmethod
    def parse(cls, given: dict[str, Any]) -> "ForecastOptions":
        """From keywords or JSON. None stands for the default, and one name for a list of one."""
        require_known(given, cls)
        values: dict[str, Any] = {
            option: as_names(option, value) if option in _LISTS else _plain(value)
            for option, value in given.items()
            if value is not None
        }
        for option in ("target", "time_column", "horizon"):
            if option not in values:
                raise invalid_option(option, "must be given")
        if isinstance(seasons := values.get("seasons"), int):
            values["seasons"] = [seasons]
        if isinstance(values.get("metric"), str):
            values["metric"] = values["metric"].removeprefix("neg_")
        return cls(**values)

    @property
    def shared(self) -> TrainOptions:
        """Those that mean the same to `oml.train`."""
        return TrainOptions.parse({option: getattr(self, option) for option in _SHARED})

    def __post_init__(self) -> None:
        _ = self.shared
        for option in ("time_column", "frequency", "time_zone"):
            if not isinstance(value := getattr(self, option), str | None):
                raise invalid_option(option, f"takes a string, not {type(value).__name__}")
        if not _is_count(self.horizon, MAX_HORIZON):
            fault = f"must be a number of periods from 1 to {MAX_HORIZON:,}, not {self.horizon!r}"
            raise invalid_option("horizon", fault)
        seasons = () if self.seasons is None else self.seasons
        is_list = isinstance(seasons, list | tuple) and len(seasons) <= 3
        if not (is_list and all(_is_count(season, MAX_SEASON) for season in seasons)):
            raise invalid_option(
                "seasons", f"takes up to 3 lengths of up to {MAX_SEASON:,} periods"
            )
        if self.frequency is not None:
            Grid.named(self.frequency)
        for option, choices in CHOICES.items():
            value = getattr(self, option)
            for one in value if option in _LISTS and value else [value]:
                if one is not None and one not in choices:
                    cause = f"{one!r} is not among a forecast's choices for {option}."
                    raise OptionError(cause, suggest(one, choices), option)
        named = [self.target, self.time_column, *self.series, *self.known]
        named += [name for name in self.static or () if name not in self.series]
        for name in (name for name in named if named.count(name) > 1):
            roles = "{target}, {time_column}, {series}, {known} and {static}"
            raise OptionError(Message(f"The column {{!r}} can be only one of {roles}.", name))


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


def _is_count(value: Any, most: int) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and 1 <= int(value) <= most
