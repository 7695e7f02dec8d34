"""Timestamps made from fields and from text, whatever the session's time zone."""

import re
from collections.abc import Sequence

from oml_pg.db.quoting import literal
from oml_pg.errors import OptionError
from oml_pg.frame.partition import whole_number
from oml_pg.frame.plan import Column
from oml_pg.frame.types import DATE, TIMESTAMP, TIMESTAMPTZ, Kind
from oml_pg.frame.values import cast, comparable, reading_once

_RANGES = {
    "year": (1, 9999),
    "month": (1, 12),
    "day": (1, 31),
    "hour": (0, 23),
    "minute": (0, 59),
    "second": (0, 59),
    "microsecond": (0, 999_999),
}
_ORACLE_PATTERNS = {"RRRR": "YYYY", "RR": "YY", "FF": "US"}


def with_fields(column: Column, values: Sequence[int | None]) -> Column:
    """`values` go from the year to the microsecond. None keeps a field. A zone counts as UTC."""
    given = {n: whole_number(v, n) for n, v in zip(_RANGES, values, strict=True) if v is not None}
    for name, value in given.items():
        low, high = _RANGES[name]
        if not low <= value <= high:
            raise OptionError(f"{name} must be from {low} to {high}, not {value}.")

    def build(column: Column) -> Column:
        moment = cast(column, TIMESTAMP).sql
        own = {name: f"floor(date_part('{name}', {moment}))::integer" for name in _RANGES}
        own["microsecond"] += " % 1000000"
        *whole, fraction = map(str, (own | given).values())
        made = f"make_timestamp({', '.join(whole)}) + {fraction} * interval '1 microsecond'"
        sql = f"CASE WHEN isfinite({moment}) THEN {made} ELSE {moment} END"
        result = column.computing(sql, TIMESTAMP)
        if column.type.kind is Kind.DATE and given.keys() <= {"year", "month", "day"}:
            return cast(result, DATE)
        return cast(result, TIMESTAMPTZ) if column.type == TIMESTAMPTZ else result

    return reading_once(build, column)


def parsed(text: Column, format: str) -> Column:
    if "%" in format:
        raise OptionError(f"format takes SQL's patterns, such as 'YYYY-MM-DD', not {format!r}.")
    pattern = re.sub(r"(?i)RRRR|RR|FF(?![1-6])\d?", _own_pattern, format)
    value = comparable(text).sql
    if "TZH" in pattern.upper():
        sql, column_type = f"to_timestamp({value}, {literal(pattern)})", TIMESTAMPTZ
    else:
        # In the session's zone, a time that a clock change skips would move.
        in_utc = f"to_timestamp('+00 ' || {value}, {literal(f'TZH {pattern}')})"
        sql, column_type = f"timezone('UTC', {in_utc})", TIMESTAMP
    if re.search(r"(?i)(?<!R)RR(?!R)", format):  # PostgreSQL's two-digit years go on to 2069.
        sql += f" - (date_part('year', {sql}) >= 2050)::integer * interval '100 years'"
    return text.computing(sql, column_type)


def _own_pattern(found: re.Match[str]) -> str:
    return _ORACLE_PATTERNS[found[0].upper().rstrip("0123456789")]
