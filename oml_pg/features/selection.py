"""Profiles the columns in SQL, and decides which become features."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from oml_pg.db.connection import Connection, fetch_row
from oml_pg.errors import DataError
from oml_pg.features.expressions import DATE_PARTS, Feature
from oml_pg.frame.plan import Column, Rows, raw, render
from oml_pg.frame.types import WORDS, Kind

MAX_LEVELS = 10_000
_CALLS_PER_QUERY = 1600
_ID_NAME = re.compile(
    r"(^|[\W_])((?i:id|key|pk|index|idx|row_?(names?|no|num|number)))$|[a-z]I[Dd]$"
)
_LEAST_ROWS_OF_A_COUNTER = 100

Profile = dict[str, Any]


@dataclass(frozen=True)
class Selection:
    features: list[Feature]
    left_out: dict[str, str]
    """The reason, by column."""
    profiles: dict[str, Profile]
    """By feature name."""

    @property
    def features_by_column(self) -> dict[str, list[int]]:
        grouped: dict[str, list[int]] = {}
        for position, feature in enumerate(self.features):
            grouped.setdefault(feature.column, []).append(position)
        return grouped

    def keeping(self, positions: Sequence[int], reason: str) -> "Selection":
        kept = [self.features[position] for position in positions]
        dropped = {f.column: reason for f in self.features if f not in kept}
        return Selection(
            kept, self.left_out | dropped, {f.name: self.profiles[f.name] for f in kept}
        )


def select_features(
    connection: Connection,
    rows: Rows,
    columns: Sequence[Column],
    reserved: dict[str, str],
    keep: Collection[str],
    n_rows: int,
) -> Selection:
    """`rows` is a sample of `n_rows`. `reserved` gives the reasons for columns with another use."""
    left_out = dict(reserved)
    offered = [pair for c in columns if c.name not in reserved for pair in _possible_features(c)]
    features, profiles, counters = [], {}, []
    for (column, feature), profile in zip(
        offered, _profile(connection, rows, offered), strict=True
    ):
        may_be_id = column.name not in keep
        if reason := _reason_against(feature, profile, may_be_id):
            left_out.setdefault(column.name, reason)
            continue
        if feature.levels is not None:
            feature = replace(feature, levels=tuple(level for level, _ in profile["levels"]))
        features.append(feature)
        profiles[feature.name] = profile
        if may_be_id and _is_counter(feature, profile, n_rows):
            counters.append(feature)
    # With nothing else to go by, a counter is evidently what the user wants to learn from.
    if len(counters) < len(features):
        left_out |= {feature.column: "an id: it numbers the rows" for feature in counters}
        features = [feature for feature in features if feature not in counters]

    used = {feature.column for feature in features}
    left_out = {
        column.name: left_out.get(column.name, f"the type {column.type.name} is not supported")
        for column in columns
        if column.name not in used
    }
    if not features:
        reasons = "".join(f"\n  {name}: {reason}" for name, reason in list(left_out.items())[:20])
        raise DataError(
            "No column can serve as a feature. Add columns that vary from row to row: "
            f"numbers, booleans, categories or dates.{reasons}"
        )
    return Selection(features, left_out, {f.name: profiles[f.name] for f in features})


def _possible_features(column: Column) -> Iterator[tuple[Column, Feature]]:
    kind = column.type.kind
    if kind is not Kind.OTHER:
        yield column, Feature(column.name, column.type, levels=() if kind in WORDS else None)
    for part in DATE_PARTS.get(kind, ()):
        yield column, Feature(column.name, column.type, part)


def _profile(
    connection: Connection, rows: Rows, offered: Sequence[tuple[Column, Feature]]
) -> Iterator[Profile]:
    calls = [
        f"oml.profile_numbers(array_agg({feature.input_sql(column.sql)}))"
        if feature.levels is None
        else f"oml.profile_levels(array_agg({feature.input_sql(column.sql)}), {MAX_LEVELS})"
        for column, feature in offered
    ]
    return aggregate(connection, rows, calls)


def aggregate(connection: Connection, rows: Rows, calls: Sequence[str]) -> Iterator[Any]:
    """The results of aggregate calls, in as few queries as the limit on output columns allows."""
    for start in range(0, len(calls), _CALLS_PER_QUERY):
        outputs = map(raw, calls[start : start + _CALLS_PER_QUERY])
        yield from fetch_row(connection, render(rows.select(*outputs)))


def _reason_against(feature: Feature, profile: Profile, may_be_id: bool) -> str | None:
    count, distinct = profile["count"], profile["distinct"]
    if count == 0:
        return "always NULL"
    if distinct == 1 and profile["missing"] == 0:
        return "constant"
    if feature.levels is not None:
        in_levels = sum(n for _, n in profile["levels"])
        # Even free text tells something by being absent, unless it never is.
        if in_levels < 0.1 * count and count > 0.9 * (count + profile["missing"]):
            return "an id or free text: its values hardly repeat (cast numbers and dates first)"
    elif (
        may_be_id
        and _is_whole(feature, profile)
        and is_named_like_an_id(feature.column)
        and distinct > 0.9 * count
    ):
        return "an id: named like one, and its values hardly repeat"
    return None


def is_named_like_an_id(column: str) -> bool:
    return bool(_ID_NAME.search(column))


def _is_whole(feature: Feature, profile: Profile) -> bool:
    if feature.type.kind is Kind.DECIMAL:
        return all(float(profile[end]).is_integer() for end in ("min", "max"))
    return feature.type.kind is Kind.INTEGER


def _is_counter(feature: Feature, profile: Profile, n_rows: int) -> bool:
    """Distinct whole numbers from about 1 upwards, with few gaps."""
    count = profile["count"]
    return bool(
        _is_whole(feature, profile)
        and not profile["missing"]
        and profile["distinct"] == count >= _LEAST_ROWS_OF_A_COUNTER
        and 0 <= profile["min"] <= n_rows / 10
        and profile["max"] < 2 * n_rows
    )
