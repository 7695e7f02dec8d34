"""Profiles the columns in SQL, and decides which become features."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from oml_pg.db.connection import Connection
from oml_pg.errors import DataError
from oml_pg.features.candidates import (
    CandidatesByColumn,
    container_columns,
    in_levels,
    is_named_like_an_id,
    require_numerals,
    single_values,
)
from oml_pg.features.discovery import MAX_FEATURES, MAX_JSON_DEPTH, discover
from oml_pg.features.distinct_spellings import differ_in_target
from oml_pg.features.expressions import LENGTH, Feature, positions_by_column
from oml_pg.features.profiling import (
    MAX_LEVELS,
    FeatureCandidate,
    Profile,
    aggregate,
    profile_features,
)
from oml_pg.features.readings import find_readings
from oml_pg.features.roles import require_suited
from oml_pg.frame.plan import Column, Rows
from oml_pg.frame.types import NUMBERS, Kind

__all__ = ["MAX_LEVELS", "Selection", "aggregate", "is_named_like_an_id", "select_features"]

LEAST_ROWS_OF_A_COUNTER = 100
_MOST_LISTED = 10
COUNTER = "an id: it numbers the rows"
_NAMED_ID = "an id: named like one, and its values hardly repeat"
_FOREIGN_KEY = "an id: a foreign key whose values hardly repeat"
ID_REASONS = (COUNTER, _NAMED_ID, _FOREIGN_KEY)
_EMPTY, _CONSTANT = "always NULL", "constant"
_EXACT = "a category in which each spelling is a level of its own"
_CASELESS = "a category in which case and outer spaces do not count"


@dataclass(frozen=True)
class Selection:
    features: list[Feature]
    left_out: dict[str, str]
    """The reason, by column."""
    profiles: dict[str, Profile]
    """By feature name. A text's sequence has none."""
    readings: dict[str, str] = field(default_factory=dict)
    """By column, what it is read as, where its type does not say so."""

    @property
    def features_by_column(self) -> dict[str, list[int]]:
        return positions_by_column(self.features)

    @property
    def unvarying(self) -> list[str]:
        return [name for name, reason in self.left_out.items() if reason in (_EMPTY, _CONSTANT)]

    def keeping(self, positions: Sequence[int], reason: str) -> "Selection":
        kept = [self.features[position] for position in positions]
        used = {feature.column for feature in kept}
        dropped = {f.column: reason for f in self.features if f.column not in used}
        profiles = {f.name: self.profiles[f.name] for f in kept if not f.is_sequence}
        return Selection(kept, self.left_out | dropped, profiles, self.readings)

    def without(self, origin: str, reason: str) -> "Selection":
        """Without the features of one column, or of one key of a document."""
        others = [n for n, feature in enumerate(self.features) if feature.origin != origin]
        rest = self.keeping(others, reason)
        return replace(rest, left_out=rest.left_out | {origin: reason})


def describe_left_out(left_out: Mapping[str, str]) -> list[str]:
    """A line a column, but one line for many columns that share a reason."""
    by_reason: dict[str, list[str]] = {}
    for name, reason in left_out.items():
        by_reason.setdefault(reason, []).append(repr(name))
    for names in by_reason.values():
        if len(names) > _MOST_LISTED:
            names[:] = [f"{', '.join(names[:3])} and {len(names) - 3:,} more columns"]
    return [f"{name}: {reason}" for reason, names in by_reason.items() for name in names]


def describe_readings(selection: Selection) -> list[str]:
    """A line for each way in which columns in use are read."""
    by_reading: dict[str, list[str]] = {}
    for name in selection.features_by_column:
        if name in selection.readings:
            by_reading.setdefault(selection.readings[name], []).append(repr(name))
    lines = []
    for reading, names in by_reading.items():
        verb = "is" if len(names) == 1 else "are"
        if len(names) > _MOST_LISTED:
            names[3:] = [f"and {len(names) - 3:,} more columns"]
        lines.append(f"{', '.join(names)} {verb} read as {reading}")
    return lines


def select_features(
    connection: Connection,
    rows: Rows,
    columns: Sequence[Column],
    reserved: dict[str, str],
    keep: Collection[str],
    n_rows: int,
    roles: Mapping[str, str] | None = None,
    target: tuple[str, bool] | None = None,
    constants: bool = False,
) -> Selection:
    """`rows` is a sample of `n_rows`. `reserved` gives the reasons for columns with another use.

    `target` is its SQL, and whether it is a class. With `constants`, a column with one value stays.
    """
    roles = roles or {}
    left_out = {name: reason for name, reason in reserved.items() if name not in roles}
    usable = [column for column in columns if column.name not in left_out]
    offers, readings = _offers(connection, rows, usable, keep, n_rows, roles, target)
    lower_case = {column.name for column in rows.source_columns} - {c.name for c in columns}
    features, counters = [], set()
    profiles: dict[str, Profile] = {}
    for column in usable:
        may_be_id = column.name not in keep and column.name not in roles
        has_words = any(f.content and p["distinct"] > 1 for f, p in offers[column.name])
        for feature, profile in _chosen(offers[column.name]):
            reason = _reason_against(column, feature, profile, may_be_id, column.name in roles)
            # Under a low limit on scoring, a length may be all that fits beside a text's sequence.
            may_be_constant = constants or (feature.part == LENGTH and has_words)
            if reason and not (may_be_constant and reason == _CONSTANT):
                left_out.setdefault(column.name, reason)
                continue
            n_spellings = profile.pop("spellings", 0)
            if n_spellings > profile["distinct"] and in_levels(profile) >= 0.9:
                readings.setdefault(column.name, _CASELESS)
            if feature.levels is not None:
                feature = replace(feature, levels=tuple(level for level, _ in profile["levels"]))
            if column.name.isupper() and column.name.lower() in lower_case:
                feature = replace(feature, stored_as=column.name.lower())
            # A column or a JSON key may itself be called "born.day".
            while feature.name in profiles or (feature.part and feature.name in offers):
                feature = replace(feature, copy=feature.copy + 1)
            features.append(feature)
            profiles[feature.name] = profile
            if may_be_id and _is_counter(feature, profile, n_rows):
                counters.add(feature.column)
    # With nothing else to go by, a counter is evidently what the user wants to learn from.
    if len(counters) < len(features):
        left_out |= dict.fromkeys(counters, COUNTER)
        features = [feature for feature in features if feature.column not in counters]

    used = {feature.column for feature in features}
    left_out = {
        column.name: left_out.get(column.name) or _reason_for_no_offer(column)
        for column in columns
        if column.name not in used
    }
    if not features:
        reasons = "".join(f"\n  {name}: {reason}" for name, reason in list(left_out.items())[:20])
        raise DataError(
            "No column can serve as a feature. Add columns that vary from row to row: "
            f"numbers, booleans, categories or dates.{reasons}"
        )
    return Selection(features, left_out, {f.name: profiles[f.name] for f in features}, readings)


def _offers(
    connection: Connection,
    rows: Rows,
    columns: Sequence[Column],
    keep: Collection[str],
    n_rows: int,
    roles: Mapping[str, str],
    target: tuple[str, bool] | None,
) -> tuple[CandidatesByColumn, dict[str, str]]:
    """With what is said of the columns that their types do not describe."""
    for column in columns:
        if column.name in roles:
            require_suited(column.name, column.type, roles[column.name])
    singles = [(c, f) for c in columns for f in single_values(c, roles.get(c.name), c.name in keep)]
    offers: CandidatesByColumn = {column.name: [] for column in columns}

    def offer(candidates: Sequence[FeatureCandidate]) -> None:
        profiles = profile_features(connection, rows, candidates)
        for (column, feature), profile in zip(candidates, profiles, strict=True):
            offers[column.name].append((feature, profile))

    offer(singles)
    exact = [
        (column, replace(offers[column.name].pop()[0], format=None))
        for column in columns
        if offers[column.name]
        and _spellings_matter(connection, rows, column, *offers[column.name][-1], target)
    ]
    offer(exact)
    readings = find_readings(connection, rows, columns, roles, offers)
    offers |= {name: offers[name][: reading.keeps_levels] for name, reading in readings.items()}
    offer([(c, f) for c in columns if c.name in readings for f in readings[c.name].features])
    require_numerals(connection, rows, columns, roles, offers)
    unread = [column for column in columns if column.name not in readings]
    to_open = container_columns(connection, rows, unread, roles, offers)
    room = MAX_FEATURES - sum(map(len, offers.values()))
    for (column, feature), profile in discover(connection, rows, to_open, n_rows, room):
        offers[column.name].append((feature, profile))
    said = {name: one.description for name, one in readings.items() if name not in roles}
    return offers, {column.name: _EXACT for column, _ in exact} | said


def _spellings_matter(
    connection: Connection,
    rows: Rows,
    column: Column,
    feature: Feature,
    profile: Profile,
    target: tuple[str, bool] | None,
) -> bool:
    if profile.get("spellings", 0) <= profile["distinct"]:
        return False
    if profile["distinct"] == 1 and not profile["missing"]:
        return True
    level = replace(feature, format=None).input_sql(*column.value)
    return target is not None and differ_in_target(connection, rows, level, *target)


def _chosen(offered: list[tuple[Feature, Profile]]) -> list[tuple[Feature, Profile]]:
    """Settles between a code as a category or a number, and between a text's levels and words."""
    if len(offered) > 1 and offered[0][0].levels is not None and not offered[0][0].content:
        category, profile = offered[0]
        if category.type.kind in NUMBERS:
            is_code = in_levels(profile) >= 0.5 and _is_whole(*offered[1])
            return [offered[0 if is_code else 1]]
        if in_levels(profile) < 0.1:
            return offered[1:]
    return offered


def _reason_against(
    column: Column, feature: Feature, profile: Profile, may_be_id: bool, has_role: bool
) -> str | None:
    count, distinct = profile["count"], profile["distinct"]
    if count == 0:
        return _EMPTY
    if distinct == 1 and profile["missing"] == 0:
        return _CONSTANT
    if feature.levels is not None:
        # Even free text tells something by being absent, unless it never is.
        if not has_role and in_levels(profile) < 0.1 and count > 0.9 * (count + profile["missing"]):
            return "an id or free text: its values hardly repeat"
    elif may_be_id and _is_whole(feature, profile) and distinct > 0.9 * count:
        if is_named_like_an_id(feature.name):
            return _NAMED_ID
        if column.refers:
            return _FOREIGN_KEY
    return None


def _reason_for_no_offer(column: Column) -> str:
    if column.type.kind is Kind.JSON:
        return f"no key within {MAX_JSON_DEPTH} levels has a value in enough rows"
    if column.type.kind is not Kind.OTHER or column.type.is_pgvector:
        return "no word or tag is in enough rows"
    return f"the type {column.type.shown} is not supported"


def _is_whole(feature: Feature, profile: Profile) -> bool:
    if feature.kind in (Kind.DECIMAL, Kind.JSON):
        return bool(profile["count"]) and all(
            float(profile[end]).is_integer() for end in ("min", "max")
        )
    return feature.kind is Kind.INTEGER


def _is_counter(feature: Feature, profile: Profile, n_rows: int) -> bool:
    """Distinct whole numbers from about 1 upwards, with few gaps."""
    count = profile["count"]
    return bool(
        feature.levels is None
        and not feature.content
        and _is_whole(feature, profile)
        and not profile["missing"]
        and profile["distinct"] == count >= LEAST_ROWS_OF_A_COUNTER
        and 0 <= profile["min"] <= n_rows / 10
        and profile["max"] < 2 * n_rows
    )
