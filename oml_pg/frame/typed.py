"""Series of strings, booleans, bytes, times and intervals."""

import re

from oml_pg.db.quoting import literal
from oml_pg.errors import OptionError
from oml_pg.frame.arithmetic import total_seconds
from oml_pg.frame.fetch import fetch_aggregates
from oml_pg.frame.partition import whole_number
from oml_pg.frame.series import Series
from oml_pg.frame.types import INT4, INT8, TIMESTAMP, Family
from oml_pg.frame.values import cast, comparable


class String(Series, holds=Family.STRING):
    """Text, enums and uuids. They compare by code point, as in Python: `frame["plan"] == "pro"`."""

    def len(self) -> Series:
        """The number of characters in each value: `frame["plan"].len()`."""
        return self._derive(f"length({comparable(self._column).sql})", INT4)

    def find(self, sub: str, start: int = 0) -> Series:
        """The first index of `sub` from `start` on, or -1: `frame["plan"].find("ro")`."""
        start = whole_number(start, "start", 0)
        place = f"strpos(substr({comparable(self._column).sql}, {start + 1}), {literal(sub)})"
        return self._derive(f"CASE {place} WHEN 0 THEN -1 ELSE {place} + {start - 1} END", INT4)

    def count_pattern(self, pat: str, flags: int = 0) -> Series:
        """How often a POSIX regular expression matches: `frame["plan"].count_pattern("[aeo]")`."""
        if flags & ~(re.IGNORECASE | re.MULTILINE | re.DOTALL):
            raise OptionError("flags may only combine re.IGNORECASE, re.MULTILINE and re.DOTALL.")
        newlines = ("ps", "nw")[bool(flags & re.MULTILINE)][bool(flags & re.DOTALL)]
        options = f"g{newlines}{'i' if flags & re.IGNORECASE else ''}"
        text = comparable(self._column).sql
        count = f"SELECT count(*) FROM regexp_matches({text}, {literal(pat)}, '{options}')"
        return self._derive(f"CASE WHEN {text} IS NOT NULL THEN ({count}) END", INT8)


class Boolean(Series, holds=Family.BOOLEAN):
    """Truth values, which also select rows: `frame[frame["active"] & (frame["age"] > 30)]`."""

    def all(self) -> bool:
        """Whether no value is false: `frame["active"].all()`."""
        return fetch_aggregates(self._rows, [f"bool_and({self._column.sql})"]) != [False]

    def any(self) -> bool:
        """Whether some value is true: `frame["active"].any()`."""
        return fetch_aggregates(self._rows, [f"bool_or({self._column.sql})"]) == [True]


class Bytes(Series, holds=Family.BYTES):
    """A column of the type bytea: `frame["photo"].len()`."""

    def len(self) -> Series:
        """The number of bytes in each value: `frame["photo"].len()`."""
        return self._derive(f"octet_length({self._column.sql})", INT4)


def _field(name: str) -> property:
    def read(self: Series) -> Series:
        return self._derive(
            f"floor(date_part('{name}', {cast(self._column, TIMESTAMP).sql}))::integer", INT4
        )

    return property(read, doc=f"The {name} of each value.")


class Datetime(Series, holds=Family.DATETIME):
    """Dates and timestamps. The fields of one with a zone are in UTC: `frame["joined"].year`."""

    year, month, day = _field("year"), _field("month"), _field("day")
    hour, minute, second = _field("hour"), _field("minute"), _field("second")


class Timedelta(Series, holds=Family.TIMEDELTA):
    """Intervals, such as the difference of two timestamps: `frame["tenure"].days`."""

    def total_seconds(self) -> Series:
        """The length of each interval in seconds: `frame["tenure"].total_seconds()`."""
        return self._result(total_seconds(self._column))

    @property
    def days(self) -> Series:
        """The whole days in each interval."""
        return self._derive(f"floor({total_seconds(self._column).sql} / 86400)::int8", INT8)
