"""How a table is read as series. Training infers it, and every refresh keeps to it."""

from dataclasses import dataclass
from typing import Any, Literal

from oml_pg.db.quoting import check_name
from oml_pg.forecasting.grid import Grid
from oml_pg.frame.types import DATE, INT8, TIMESTAMP, TIMESTAMPTZ, ColumnType, Kind
from oml_pg.model.operators import require

MAX_HORIZON = 2000
MAX_SEASON = 20_000
MAX_LEVELS = 100
RESULT_COLUMNS = ("forecast", "lower", "upper", "actual", "steps_ahead", "model_version", "made_at")
WRITTEN_TIMES = ("YYYYMMDD", "YYYYMM", "ISO")
_TIME_TYPES = (DATE, TIMESTAMP, TIMESTAMPTZ, INT8)


@dataclass(frozen=True)
class Covariate:
    name: str
    levels: tuple[str, ...] | None = None
    """For a category, the commonest first. They are read as 1, 2, ..., and NULL as 0."""


@dataclass(frozen=True)
class Layout:
    target: str
    time: str
    time_type: ColumnType
    """Of the forecasts' time column."""
    grid: Grid
    horizon: int
    series: tuple[tuple[str, ColumnType], ...] = ()
    written: str | None = None
    """How a number or a text spells the time."""
    aggregate: Literal["sum", "mean"] = "mean"
    has_events: bool = False
    """Whether a period has many rows, so that the first and the last may be incomplete."""
    gaps: Literal["zero", "missing"] = "missing"
    known: tuple[Covariate, ...] = ()
    static: tuple[Covariate, ...] = ()
    seasons: tuple[int, ...] = ()
    """The shortest first."""
    is_aggregate_given: bool = False

    def __post_init__(self) -> None:
        for name in self.columns:
            check_name(name)
        levels = [one.levels for one in (*self.known, *self.static) if one.levels is not None]
        require(
            type(self.horizon) is int
            and 1 <= self.horizon <= MAX_HORIZON
            and self.time_type in _TIME_TYPES
            and (self.grid.zone is not None) == (self.time_type == TIMESTAMPTZ)
            and self.written in (None, *WRITTEN_TIMES)
            and self.aggregate in ("sum", "mean")
            and self.gaps in ("zero", "missing")
            and len(self.seasons) <= 3
            and all(type(season) is int and 1 < season <= MAX_SEASON for season in self.seasons)
            and all(len(own) <= MAX_LEVELS and all(type(x) is str for x in own) for own in levels),
            "its reading of the table is malformed",
        )

    @property
    def season(self) -> int:
        """That of the seasonal naive forecast, and of MASE."""
        return self.seasons[0] if self.seasons else 1

    @property
    def series_names(self) -> list[str]:
        return [name for name, _ in self.series]

    def label(self, key: tuple[str | None, ...]) -> str:
        pairs = zip(self.series_names, key, strict=True)
        named = (f"{name} {'NULL' if part is None else part}" for name, part in pairs)
        return ", ".join(named) or self.target

    @property
    def columns(self) -> list[str]:
        covariates = (one.name for one in (*self.known, *self.static))
        return list(dict.fromkeys([*self.series_names, self.time, self.target, *covariates]))

    @property
    def question(self) -> dict[str, Any]:
        """What two versions share if their forecasts can be compared, and have the same columns."""
        grid, typed = self.grid, (*self.series, (self.time, self.time_type))
        return {
            "target": [self.target, self.aggregate],
            "columns": [{"name": name, "type": its_type.sql} for name, its_type in typed],
            "period": [grid.unit, grid.size, grid.anchor, grid.open],
            "zone": "UTC" if grid.is_in_utc else grid.zone,
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Layout":
        def its_type(fields: dict[str, Any]) -> ColumnType:
            return ColumnType(fields["schema"], fields["name"], Kind(fields["kind"]))

        def covariates(listed: list[dict[str, Any]]) -> tuple[Covariate, ...]:
            return tuple(
                Covariate(one["name"], None if one["levels"] is None else tuple(one["levels"]))
                for one in listed
            )

        converted: dict[str, Any] = {
            "time_type": its_type(stored["time_type"]),
            "grid": Grid(**stored["grid"] | {"open": tuple(stored["grid"]["open"])}),
            "series": tuple((name, its_type(fields)) for name, fields in stored["series"]),
            "known": covariates(stored["known"]),
            "static": covariates(stored["static"]),
            "seasons": tuple(stored["seasons"]),
        }
        return cls(**stored | converted)
