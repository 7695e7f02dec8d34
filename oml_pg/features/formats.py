"""The ways in which a column can hold something other than its type says, each with its SQL."""

from enum import StrEnum

from oml_pg.db.quoting import literal
from oml_pg.features.written_times import clock_sql, moment_sql, yyyymmdd_sql
from oml_pg.frame.canonical import as_text
from oml_pg.frame.types import Kind
from oml_pg.written_numbers import POSTGRESQL

SPACES = " \t\r\n"


class Format(StrEnum):
    CASELESS = "caseless"
    """A level, whatever its case and outer spaces."""
    DECIMAL_POINT = "decimal_point"
    DECIMAL_COMMA = "decimal_comma"
    UNIT = "unit"
    """What stands beside a written number, or in its place, as a level."""
    DATE = "date"
    """With the year first or the month's name, so that the order is not in doubt."""
    ZONED_DATE = "zoned_date"
    DAY_FIRST = "day_first"
    MONTH_FIRST = "month_first"
    CLOCK = "clock"
    YYYYMMDD = "yyyymmdd"
    SECONDS = "epoch_seconds"
    MILLISECONDS = "epoch_milliseconds"
    MICROSECONDS = "epoch_microseconds"
    NANOSECONDS = "epoch_nanoseconds"

    @property
    def is_level(self) -> bool:
        return self in (Format.CASELESS, Format.UNIT)

    @property
    def is_moment(self) -> bool:
        return self in {*DAY_IS_FIRST, *TICKS, Format.YYYYMMDD}

    @property
    def takes_text(self) -> bool:
        return self not in {*TICKS, Format.YYYYMMDD}

    def sql(self, value: str) -> str:
        """Text for a level, else float8, with times in seconds. No value makes it fail.

        `value` is a float8, unless the format `takes_text`.
        """
        if self is Format.YYYYMMDD:
            return yyyymmdd_sql(value)
        if self in TICKS:
            size, ticks = f"pg_catalog.abs({value})", f"{TICKS[self]}::pg_catalog.float8"
            return (
                f"CASE WHEN {size} < 1 THEN 0"
                f" WHEN {size} < {_MOST_SECONDS} * {ticks} THEN {value} / {ticks} END"
            )
        text = trimmed(value)
        if self in MARKS:
            is_plain = f"{text} ~ {literal(_PLAIN[self])}"
            written = POSTGRESQL.number(text, MARKS[self], units=True)
            is_usual, digits = POSTGRESQL.usual(text, MARKS[self])
            return (
                f"CASE WHEN {is_plain} THEN {text}::pg_catalog.float8"
                f" WHEN {is_usual} THEN {digits}::pg_catalog.float8 ELSE {written} END"
            )
        if self is Format.UNIT:
            text = as_text(POSTGRESQL.unit(text), Kind.TEXT)
        # In the collation "C" only ASCII has a case. `spellings.py` sees to the other letters.
        text = f"pg_catalog.lower({text})"
        if self.is_level:
            return text
        return clock_sql(text) if self is Format.CLOCK else moment_sql(text, DAY_IS_FIRST[self])


MARKS = {Format.DECIMAL_POINT: ".", Format.DECIMAL_COMMA: ","}
DAY_IS_FIRST = {
    Format.DATE: None,
    Format.ZONED_DATE: None,
    Format.DAY_FIRST: True,
    Format.MONTH_FIRST: False,
}
TICKS = {
    Format.SECONDS: 1,
    Format.MILLISECONDS: 10**3,
    Format.MICROSECONDS: 10**6,
    Format.NANOSECONDS: 10**9,
}
POWERS = {"k": 3, "m": 6, "mn": 6, "b": 9, "bn": 9}
"""Of ten, by the abbreviation after a number."""
_MOST_SECONDS = 2 * 10**11  # Timestamps begin shortly before its negative.
# Most values need no rewriting.
_PLAIN = {
    Format.DECIMAL_POINT: "^-?[0-9]{1,20}(?:[.][0-9]{1,20})?$",
    Format.DECIMAL_COMMA: "^-?[0-9]{1,20}$",
}


def multiplier_sql(value: str) -> str:
    """1000 for `€1.2K`, and 1 for a number that is written out."""
    text = f"pg_catalog.lower({trimmed(value)})"
    ending = f"pg_catalog.substring({text}, '[a-z]+(?=[)]?$)')"
    cases = " ".join(f"WHEN '{word}' THEN 1e{power}" for word, power in POWERS.items())
    return f"(CASE {ending} {cases} ELSE 1 END)::pg_catalog.float8"


def trimmed(value: str) -> str:
    return f"pg_catalog.btrim({as_text(value, Kind.TEXT)}, {literal(SPACES)})"
