"""The past dates at which labels are made. All times here are in UTC, without a zone."""

import math
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

import numpy as np
import psycopg

from oml_pg.dataset import Floats
from oml_pg.db.connection import Connection, fetch_row
from oml_pg.db.quoting import literal
from oml_pg.errors import DataError, OptionError, invalid_option
from oml_pg.frame.types import Kind
from oml_pg.outcomes.events import Events

DAY = 86_400
EPOCH = datetime(1970, 1, 1)
NOW = "pg_catalog.now() AT TIME ZONE 'UTC'"
_DATES_A_WINDOW = 4
_SHORTEST, _LONGEST = 60, 100 * 366 * DAY
# Months differ in length, so the window is measured from each of four years' months.
_WINDOW = """
    SELECT date_part('year', w)::int8 * 12 + date_part('month', w)::int8, date_part('epoch', w),
           (SELECT date_part('epoch', max(start + w - start))
            FROM generate_series(timestamp '2000-01-01', '2003-12-01', '1 month') AS start)
    FROM CAST(%s::text AS interval) AS w
"""


@dataclass(frozen=True)
class Window:
    text: str
    seconds: int
    """At its longest."""
    usual_seconds: float

    @classmethod
    def measure(cls, connection: Connection, text: str, kind: Kind) -> "Window":
        """`kind` is that of the events' time."""
        try:
            months, usual, longest = fetch_row(connection, _WINDOW, [text])
        except psycopg.DataError:
            fault = f"takes within as an interval such as '60 days', not {text!r}"
            raise invalid_option("outcome", fault) from None
        # PostgreSQL reads a bare number as seconds.
        is_bare = not any(c.isalpha() or c == ":" for c in text)
        if is_bare or not (usual >= _SHORTEST and longest <= _LONGEST) or longest % 1:
            fault = "takes within as whole seconds from a minute to 100 years, with a unit"
            raise invalid_option("outcome", f"{fault}, such as '60 days', not {text!r}")
        if longest % DAY and (months or kind is Kind.DATE):
            cause = "The window has months" if months else "The events have dates, with no hour"
            raise OptionError(f"{cause}, so it must be whole days, not {text!r}.", option="outcome")
        return cls(text, int(longest), usual)

    @property
    def sql(self) -> str:
        return f"{literal(self.text)}::interval"

    @property
    def step(self) -> int:
        """Seconds between dates. It depends on nothing else, so later runs keep earlier dates."""
        unit = next(unit for unit in (DAY, 3600, 60, 1) if self.seconds % unit == 0)
        return unit * max(1, self.seconds // unit // _DATES_A_WINDOW)

    @property
    def resolution(self) -> int:
        """Every window starts and ends on a multiple of it, so events can be added up by it."""
        return math.gcd(self.step, self.seconds, DAY)


@dataclass(frozen=True)
class History:
    """The time over which events were recorded, in seconds since 1970."""

    start: float
    end: float
    """The last event's. For a date that is the start of its day, which may not be over."""
    n_later: int
    """Events after it, which are dated in the future or stray."""

    @property
    def last(self) -> datetime:
        return moment(self.end)

    def __str__(self) -> str:
        return f"from {shown(moment(self.start))} to {shown(self.last)}"


@dataclass(frozen=True)
class Dates:
    """The times `origin + n * step`, for n from `first` to `last`."""

    window: Window
    first: int
    last: int
    origin: float = 0

    def __len__(self) -> int:
        return self.last - self.first + 1

    def at(self, n: int) -> datetime:
        return moment(self.origin + n * self.window.step)

    def after(self, time: datetime) -> "Dates":
        passed = math.floor(((time - EPOCH).total_seconds() - self.origin) / self.window.step)
        return replace(self, first=max(self.first, passed + 1))

    def sql(self, n: str) -> str:
        start, step = literal(moment(self.origin)), self.window.step
        return f"({start}::timestamp + ({n}) * {step}::int8 * interval '1 second')"

    def count_after(self, seconds: Floats) -> Floats:
        """For each of these times, how many of the dates are later."""
        passed = np.floor((seconds - self.origin) / self.window.step)
        return np.asarray(np.clip(self.last - passed, 0, len(self)))


def moment(seconds: float) -> datetime:
    return EPOCH + timedelta(seconds=seconds)


def shown(time: datetime) -> str:
    return time.isoformat(" ", "seconds").removesuffix(" 00:00:00")


def read_history(connection: Connection, events: Events, window: Window) -> History:
    query = "SELECT * FROM oml.event_history(%s, %s)"
    if not (found := connection.execute(query, [events.sql, window.step], binary=True).fetchone()):
        cause = f"{events.table!r} has no event whose {events.time_name} lies in the past."
        raise DataError(cause, "Check the table, its filter and its time column.", "outcome")
    return History(*found)


def training_dates(events: Events, window: Window, history: History) -> Dates:
    """Every date of the grid that has some history before it, and a closed window after it."""
    dates = Dates(window, math.ceil(history.start / window.step) + 1, _last_closed(window, history))
    # The latest to test on, the gap, and some to learn from.
    n_needed = math.ceil(1.25 * window.seconds / window.step) + 3
    if dates.last - dates.first + 1 < n_needed:
        needed = (n_needed + 1) * window.step + window.seconds
        raise DataError(
            f"The history of {events.table!r} is too short for a window of {window.text}: it runs "
            f"{history}. Learning from closed windows and testing on later ones takes "
            f"{_span(needed)}.",
            "Shorten within, or load earlier events.",
            "outcome",
        )
    return dates


def one_date(events: Events, window: Window, history: History, asked: float | None) -> Dates:
    """The time that was `asked` for, or else the latest date of the grid whose window is closed."""
    latest = _last_closed(window, history) * window.step
    chosen = latest if asked is None else asked
    if not history.start < chosen <= history.end - window.seconds:
        raise DataError(
            f"The outcome as of {shown(moment(chosen))} is not known: the history of "
            f"{events.table!r} runs {history}, and must cover the {window.text} after that time."
        )
    return Dates(window, 0, 0, chosen)


def _last_closed(window: Window, history: History) -> int:
    return math.floor((history.end - window.seconds) / window.step)


def _span(seconds: int) -> str:
    return f"{seconds // DAY} days" if seconds % DAY == 0 else f"{seconds / 3600:.3g} hours"
