"""The features of columns that hold something other than their type says."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from oml_pg.db.connection import Connection
from oml_pg.features.candidates import CandidatesByColumn, in_levels, is_named_like_an_id
from oml_pg.features.expressions import DATE_PARTS, NUMBER_PART, UNIT_PART, Feature
from oml_pg.features.formats import Format
from oml_pg.features.profiling import Profile
from oml_pg.features.recognition import (
    Numbers,
    Times,
    Values,
    as_numbered_times,
    as_numbers,
    as_written_times,
    sample_values,
)
from oml_pg.features.roles import NUMBER
from oml_pg.frame.plan import Column, Rows
from oml_pg.frame.types import NUMBERS, Kind

_FIRST_YYYYMMDD = 19_000_101
_FEW_LEVELS = 30
_DIGITS_OF_AN_ID = 7
_TIMES = {
    Format.DAY_FIRST: "dates with the day first",
    Format.MONTH_FIRST: "dates with the month first",
    Format.CLOCK: "times of day",
    Format.YYYYMMDD: "dates written as YYYYMMDD",
    Format.SECONDS: "times, in seconds since 1970",
    Format.MILLISECONDS: "times, in milliseconds since 1970",
    Format.MICROSECONDS: "times, in microseconds since 1970",
    Format.NANOSECONDS: "times, in nanoseconds since 1970",
}


@dataclass(frozen=True)
class Reading:
    features: list[Feature]
    description: str
    """Completes "read as"."""
    keeps_levels: bool = False
    """Whether the column stays a category too."""


def find_readings(
    connection: Connection,
    rows: Rows,
    columns: Sequence[Column],
    roles: Mapping[str, str],
    offers: CandidatesByColumn,
) -> dict[str, Reading]:
    """By column. `offers` are the features that the types give, with their profiles."""
    asked = [c for c in columns if _is_worth_a_look(c, roles.get(c.name), offers[c.name])]
    found = {
        column.name: _reading(column, values, offers[column.name][0][1], column.name in roles)
        for column, values in zip(asked, sample_values(connection, rows, asked), strict=True)
    }
    return {name: reading for name, reading in found.items() if reading}


def _is_worth_a_look(column: Column, role: str | None, own: list[tuple[Feature, Profile]]) -> bool:
    if role or not own:
        return role == NUMBER and column.type.kind is Kind.TEXT
    profile = own[-1][1]
    if column.type.kind is Kind.TEXT:
        has_digits = any(re.search("[0-9]", level) for level, _ in profile["levels"])
        return profile["distinct"] > 2 and (has_digits or in_levels(profile) < 0.9)
    is_exact = column.type.kind in NUMBERS and column.type.name != "float4"
    return is_exact and (profile["max"] or 0) >= _FIRST_YYYYMMDD


def _reading(column: Column, values: Values, profile: Profile, has_role: bool) -> Reading | None:
    is_text = column.type.kind is Kind.TEXT
    if not has_role:
        times = as_numbered_times(column.name, values) or (is_text and as_written_times(values))
        if times:
            return _of_times(column, times)
    if not is_text or not (numbers := as_numbers(values)):
        return None
    if has_role:
        return _of_numbers(column, numbers, may_be_code=False)
    repeats = in_levels(profile) >= 0.1
    widths = {len(text) for text in values if text.isdigit()}
    is_serial = len(widths) == 1 and min(widths) >= _DIGITS_OF_AN_ID and not repeats
    if numbers.are_digits and (is_serial or is_named_like_an_id(column.name) or column.refers):
        return None
    is_quantity = len(numbers.units) == 1 and "" not in numbers.units
    may_be_code = repeats and (not is_quantity or profile["distinct"] <= _FEW_LEVELS)
    return _of_numbers(column, numbers, may_be_code)


def _of_times(column: Column, times: Times) -> Reading:
    parts = DATE_PARTS[Kind.TIMESTAMP if times.has_clock else Kind.DATE]
    whole = Feature(column.name, column.type, format=times.format)
    description = _TIMES.get(times.format, "dates")
    if times.is_order_guessed:
        description += ", although each value fits the other order too"
    features = [replace(whole, part=part) for part in parts if times.format.is_moment]
    return Reading([whole, *features], description)


def _of_numbers(column: Column, numbers: Numbers, may_be_code: bool) -> Reading:
    part = NUMBER_PART if may_be_code else None
    features = [Feature(column.name, column.type, part, format=numbers.format)]
    description = "numbers"
    if numbers.format is Format.DECIMAL_COMMA or numbers.is_mark_guessed:
        description += f" with a {numbers.format.replace('_', ' ')}"
    if len(numbers.units) > 1:
        features.append(Feature(column.name, column.type, UNIT_PART, (), format=Format.UNIT))
        description += ", each with its unit"
    return Reading(features, description + " and as a category" * may_be_code, may_be_code)
