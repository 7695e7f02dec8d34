"""A class of series for each family of types."""

import math
import re
from collections.abc import Sequence
from itertools import pairwise
from numbers import Integral
from typing import Any, Literal, Self

import pandas as pd

from oml_pg.db.quoting import literal
from oml_pg.errors import DataError, OptionError
from oml_pg.frame.aggregates import running_sums, summand
from oml_pg.frame.arithmetic import apply_function, total_seconds
from oml_pg.frame.datetimes import parsed, with_fields
from oml_pg.frame.fetch import fetch_aggregates
from oml_pg.frame.lookup import Names
from oml_pg.frame.partition import whole_number
from oml_pg.frame.series import Series
from oml_pg.frame.types import BOOLEAN, INT4, INT8, TIMESTAMP, Family, Kind
from oml_pg.frame.values import as_float, cast, comparable, constant, unify


class Number(Series):
    """What floats and integers share."""

    def abs(self) -> Series:
        """The absolute values: `frame["income"].abs()`."""
        value = summand(self._column)
        return self._derive(f"abs({value.sql})", value.type)

    __abs__ = abs

    def exp(self) -> Series:
        """The exponential of each value: `frame["age"].exp()`."""
        return self._result(apply_function("exp", self._column))

    def sqrt(self) -> Series:
        """The square roots: `frame["income"].sqrt()`."""
        return self._result(apply_function("sqrt", self._column))

    def log(self, base: float | None = None) -> Series:
        """The logarithms, by default the natural ones: `frame["income"].log(10)`."""
        natural = self._result(apply_function("log", self._column))
        if base is not None and (base <= 0 or base == 1):
            raise OptionError(f"A logarithm's base must be positive and not 1, not {base!r}.")
        return natural if base is None else natural / math.log(base)

    def ceil(self) -> Series:
        """Round up to whole numbers: `frame["income"].ceil()`."""
        return -(-self // 1)

    def floor(self) -> Series:
        """Round down to whole numbers: `frame["income"].floor()`."""
        return self // 1

    def isnan(self) -> Series:
        """The same as `isnull`, since an upload stores NaN as NULL: `frame["income"].isnan()`."""
        return self.isnull()

    def isinf(self) -> Series:
        """Whether each value is infinite: `frame["income"].isinf()`."""
        return self._derive(f"(abs({self._column.sql}::float8) = 'Infinity') IS TRUE", BOOLEAN)

    def dot(self, other: Series | None = None, skipna: bool = True) -> Any:
        """The inner product with `other`, or with itself: `frame["income"].dot(frame["age"])`."""
        return (self * 1.0 * (self if other is None else other)).sum(skipna)

    def cumsum(
        self, ascending: bool | None = None, na_position: str = "last", skipna: bool = True
    ) -> Series:
        """The running sum, in the order of the values if `ascending`: `frame["age"].cumsum()`."""
        rows = self._rows if ascending is None else self.sort_values(ascending, na_position)._rows
        rows, (column,) = running_sums(rows, self._columns, skipna)
        return self._result(column, rows)

    def cut(
        self,
        bins: int | Sequence[float],
        right: bool = True,
        labels: Sequence[Any] | Literal[False] | None = None,
        retbins: bool = False,
        precision: int = 3,
        include_lowest: bool = False,
    ) -> Any:
        """Each value's bin, as `pandas.cut` labels it: `frame["age"].cut([0, 30, 60, 120])`."""
        x = as_float(self._column)
        ends = [0.0]
        if isinstance(bins, Integral):
            ends = fetch_aggregates(self._rows, [f"min({x})", f"max({x})"])
            if None in ends:
                raise DataError(f"{self.name!r} has no values to bin. Give the edges as a list.")
        try:
            binned, edges = pd.cut(
                pd.Series(ends),
                bins,
                right,
                retbins=True,
                precision=precision,
                include_lowest=include_lowest,
            )
        except ValueError as error:
            raise OptionError(f"These bins cannot be used: {error}.") from None
        if labels is None:
            labels = [str(interval) for interval in binned.cat.categories]
        names = range(len(edges) - 1) if labels is False else labels
        if len(names) != len(edges) - 1:
            raise OptionError(f"There are {len(edges) - 1} bins. Give a label for each.")
        results, cases = unify([constant(name) for name in names]), []
        for place, (low, high) in enumerate(pairwise(constant(float(e)).sql for e in edges)):
            above = ">" if right and not (include_lowest and place == 0) else ">="
            inside = f"{x} {above} {low} AND {x} {'<=' if right else '<'} {high}"
            cases.append(f"WHEN {inside} THEN {results[place].sql}")
        column = results[0].computing(f"CASE {' '.join(cases)} END").called(f"Bin({self.name})")
        series = self._with(self._rows, [column])
        return (series, edges) if retbins else series


class Float(Number, holds=Family.NUMBER):
    """A column of the type real, double precision or numeric: `frame["income"] / 12`."""


class Integer(Number, holds=Kind.INTEGER):
    """A column of the type smallint, integer or bigint: `frame["age"] // 10`."""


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

    def replace(
        self,
        old: object = None,
        new: object = None,
        default: object = None,
        columns: Names | None = None,
        *,
        year: int | None = None,
        month: int | None = None,
        day: int | None = None,
        hour: int | None = None,
        minute: int | None = None,
        second: int | None = None,
        microsecond: int | None = None,
    ) -> Self:
        """Set fields, or else turn `old` values into `new`: `frame["joined"].replace(day=1)`."""
        fields = year, month, day, hour, minute, second, microsecond
        if all(field is None for field in fields):
            return super().replace(old, new, default, columns)
        if any(value is not None for value in (old, new, default)):
            raise OptionError("Give either fields such as year=, or old and new, not both.")
        return self._with(self._rows, [with_fields(self._column, fields)])

    @staticmethod
    def strptime(text: Series, format: str = "YYYY-MM-DD HH24:MI:SS") -> Series:
        """Read strings as timestamps, by a format as Oracle's TO_TIMESTAMP takes it.

        Examples:
            >>> oml.Datetime.strptime(oml.push(["14-Jul-05"]), "DD-Mon-RR")
        """
        if not isinstance(text, String):
            raise OptionError(f"strptime takes an oml.String, not {type(text).__name__}.")
        return text._result(parsed(text._column, format))


class Timedelta(Series, holds=Family.TIMEDELTA):
    """Intervals, such as the difference of two timestamps: `frame["tenure"].days`."""

    def total_seconds(self) -> Series:
        """The length of each interval in seconds: `frame["tenure"].total_seconds()`."""
        return self._result(total_seconds(self._column))

    @property
    def days(self) -> Series:
        """The whole days in each interval."""
        return self._derive(f"floor({total_seconds(self._column).sql} / 86400)::int8", INT8)
