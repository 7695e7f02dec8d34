"""The periods of a series, numbered without holes, and their times.

A time is a number: seconds since 1970 on the wall clock of the grid's zone, or a plain number for
a column that counts periods. Below a day, a zoned time is in UTC, so that a clock change neither
drops nor repeats a period.
"""

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from oml_pg.dataset import Floats, Integers, Mask
from oml_pg.errors import invalid_option
from oml_pg.model.operators import require

DAY = 86_400
WEEK = 7 * DAY
MONDAY = 4 * DAY
"""The first one in 1970."""
BUSINESS_DAYS = (0, 1, 2, 3, 4)
_SECONDS = {"week": WEEK, "day": DAY, "hour": 3600, "minute": 60, "second": 1}
_MONTHS = {"year": 12, "quarter": 3, "month": 1}
_ADVERBS = {"daily": "day", "min": "minute"} | {f"{unit}ly": unit for unit in (*_SECONDS, *_MONTHS)}

Unit = Literal["second", "month", "number"]


@dataclass(frozen=True)
class Grid:
    unit: Unit
    size: int
    """A period's length in units."""
    anchor: int = 0
    """The time of period 0, or for months its number since 1970."""
    rounds: bool = False
    """Whether a time belongs to the nearest period, as a reading does, or to the one it is in."""
    day: int = 1
    """For months: the day that names a period. 31 stands for the last."""
    time_of_day: int = 0
    """For months."""
    open: tuple[int, ...] = ()
    """The days or shorter parts of a week that count, from 0 for Monday's first. Empty for all."""
    zone: str | None = None
    """For a column with a time zone."""

    def __post_init__(self) -> None:
        numbers = self.size, self.anchor, self.day, self.time_of_day, *self.open
        require(
            self.unit in ("second", "month", "number")
            and all(type(n) is int and abs(n) < 2**53 for n in numbers)
            and self.size > 0
            and 1 <= self.day <= 31
            and self.open == tuple(sorted(n for n in {*self.open} if 0 <= n < self.per_week))
            and isinstance(self.zone, str | None),
            "its periods are malformed",
        )

    @classmethod
    def named(cls, frequency: object) -> "Grid":
        """From text such as "day", "15 minutes" or "business day"."""
        found = re.fullmatch(r"([1-9][0-9]{0,5})? *([a-z _]+?)s?", str(frequency).strip().lower())
        count, word = (int(found[1] or 1), _ADVERBS.get(found[2], found[2])) if found else (1, "")
        if word.replace("_", " ") == "business day" and count == 1:
            return cls("second", DAY, open=BUSINESS_DAYS)
        if word in _MONTHS:
            return cls("month", count * _MONTHS[word])
        if word not in _SECONDS:
            examples = '"15 minutes", "hour", "day", "business day", "week", "month" or "year"'
            raise invalid_option(
                "frequency", f"takes a period such as {examples}, not {frequency!r}"
            )
        size = count * _SECONDS[word]
        return cls("second", size, 0 if size % WEEK else MONDAY)

    @property
    def name(self) -> str:
        units = {"second": _SECONDS, "month": _MONTHS, "number": {"step": 1}}[self.unit]
        word, length = next(pair for pair in units.items() if self.size % pair[1] == 0)
        word = f"business {word}" if self.open else word
        return word if self.size == length else f"{self.size // length} {word}s"

    @property
    def per_week(self) -> int:
        """0 unless it is a day or divides one, and is no shorter than a minute."""
        fits = self.unit == "second" and self.size >= 60 and DAY % self.size == 0
        return WEEK // self.size * fits

    @property
    def is_below_a_day(self) -> bool:
        return self.unit == "second" and self.size < DAY

    @property
    def is_in_utc(self) -> bool:
        return self.zone is not None and self.is_below_a_day

    @property
    def is_shifted_by_clock(self) -> bool:
        """Whether a clock change would move the seasons by whole periods."""
        return self.is_in_utc and 3600 % self.size == 0 and not self.open

    @property
    def cycles(self) -> list[int]:
        """The calendar's seasons in periods, the shortest first."""
        if self.unit == "month":
            return [12 // self.size] if self.size < 12 and 12 % self.size == 0 else []
        if self.unit == "number":
            return []
        if self.size == DAY:
            return [week := len(self.open) or 7, 52 * week]
        if self.open:
            per_day = np.bincount(np.array(self.open) * self.size // DAY)
            is_even = len({*per_day} - {0}) == 1 and 1 < per_day.max() < len(self.open)
            return [*[int(per_day.max())] * bool(is_even), len(self.open)]
        spans = (52 * WEEK,) if self.size > DAY else (3600, DAY) if self.size < 60 else (DAY, WEEK)
        return [span // self.size for span in spans if span % self.size == 0 and span > self.size]

    def bucket_sql(self, time: str) -> str:
        """SQL for a time's bucket, which is its period if the whole week counts."""
        if self.unit == "month":
            moment = f"(timestamp 'epoch' + {time} * interval '1 second')"
            month = f"(date_part('year', {moment}) - 1970) * 12 + date_part('month', {moment}) - 1"
            return f"floor(({month} - ({self.anchor})) / {self.size})"
        return f"floor(({time} - ({self._start})) / {self.size})"

    @property
    def _start(self) -> float:
        return self.anchor - self.rounds * self.size / 2

    def buckets(self, times: Floats) -> Integers:
        if self.unit == "month":
            months = times.astype("datetime64[s]").astype("datetime64[M]").astype(np.int64)
            return (months - self.anchor) // self.size
        return np.floor((times - self._start) / self.size).astype(np.int64)

    def periods(self, buckets: Integers) -> tuple[Integers, Mask]:
        """Each bucket's period, and whether it has one. A closed one gets the next one's."""
        if not self.open:
            return buckets, np.ones(buckets.shape, bool)
        week, part = np.divmod(buckets - MONDAY // self.size, self.per_week)
        place = np.searchsorted(self.open, part)
        return week * len(self.open) + place, np.take(self.open, place, mode="clip") == part

    def times(self, periods: Integers) -> Floats:
        if self.open:
            week, place = np.divmod(periods, len(self.open))
            periods = self.per_week * week + np.take(self.open, place) + MONDAY // self.size
        units = self.anchor + periods.astype(np.int64) * self.size
        if self.unit != "month":
            return units.astype(float)
        first, following = (
            months.astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)
            for months in (units, units + 1)
        )
        days = np.minimum(first + self.day - 1, following - 1)
        return np.asarray(days * DAY + self.time_of_day, float)

    def wall_times(self, periods: Integers) -> Floats:
        times = self.times(periods)
        if not self.is_in_utc:
            return times
        moments = pd.DatetimeIndex(times.astype("datetime64[s]"), tz="UTC").tz_convert(self.zone)
        return moments.tz_localize(None).to_numpy("datetime64[s]").astype(float)

    def shown(self, period: int) -> str:
        time = self.wall_times(np.array([period]))[0]
        if self.unit == "number":
            return f"{time:.0f}"
        unit = "datetime64[m]" if self.is_below_a_day else "datetime64[D]"
        return str(np.datetime64(int(time), "s").astype(unit)).replace("T", " ")

    def phases(self, periods: Integers, seasons: tuple[int, ...]) -> list[Floats]:
        """How far each period is through each season, and for days through the month: 0 to 1.

        The periods are those of a panel that is `on_the_wall_clock`.
        """
        times, found = (self.times if self.is_shifted_by_clock else self.wall_times)(periods), []
        for season in seasons:
            if (
                self.unit != "second"
                or season not in self.cycles
                or (self.open and self.size < DAY)
            ):
                found.append(periods % season / season)
            elif self.size >= DAY and season > 7:
                found.append(times / (365.2425 * DAY) % 1)
            else:
                span = WEEK if self.size == DAY else season * self.size
                found.append((times - MONDAY) % span / span)
        if (self.unit, self.size) == ("second", DAY):
            days = times.astype("datetime64[s]").astype("datetime64[D]")
            found.append((days - days.astype("datetime64[M]")).astype(float) / 31)
        return found
