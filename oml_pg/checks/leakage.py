"""Checks, in SQL and before the search, for columns that give the target away."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from oml_pg.checks.findings import (
    DECIDING,
    FEW_VALUES,
    LIKE_TARGETS,
    NEARLY_FOR_NUMBERS,
    Finding,
    error_share,
    finding_for,
    may_name_groups,
    subject_of,
)
from oml_pg.db.connection import Connection
from oml_pg.features.expressions import Feature
from oml_pg.features.relational.definitions import RelatedFeatures, has_event_time
from oml_pg.features.selection import COUNTER, ID_REASONS, Selection, aggregate
from oml_pg.features.target import Target
from oml_pg.frame.plan import Rows
from oml_pg.frame.types import Kind

_NOISE_IN_ROWS = 30
_LEAST_SURPRISE = 14  # In nats: about one in a million.
_EXAMINED_AT_ONCE = 6
_LEAST_COLLISIONS = 10


@dataclass(frozen=True)
class Probe:
    """A sample of the rows, and SQL over it."""

    connection: Connection
    sample: Rows
    features: Sequence[str]
    target: str
    turn: str
    """A hash that shuffles the rows."""
    learned: Target
    """What the SQL in `target` stands for."""
    has_groups: bool


def check_columns(
    probe: Probe,
    selection: Selection,
    associations: Sequence[float],
    keep: Collection[str],
    with_a_role: Collection[str],
    related: RelatedFeatures,
) -> tuple[Selection, list[Finding]]:
    """Gives the selection without sure leaks, and at most one finding a column or key."""
    features = selection.features
    found: dict[str | None, Finding] = {}
    suspects = (
        *(one for one in _ids(selection) if one.column not in with_a_role),
        *_null_leaks(probe, selection),
        *_value_leaks(probe, features, associations),
        *_filler_leaks(probe, selection),
    )
    for finding in sorted(_in_time(suspects, related), key=lambda finding: not finding.left_out):
        found.setdefault(finding.column, finding)
    is_all = all(f.origin in found and found[f.origin].left_out for f in features)
    is_all &= not any(feature.column in keep for feature in features)
    findings = [
        Finding("id", column, reason, True)
        for column, reason in selection.left_out.items()
        if reason in ID_REASONS
    ]
    for origin, finding in found.items():
        column = next(feature.column for feature in features if feature.origin == origin)
        if finding.left_out and column not in keep and not is_all:
            remedy = f" (keep=[{column!r}] keeps it)"
            finding = replace(finding, message=finding.message + remedy)
            selection = selection.without(str(origin), finding.message)
        elif finding.left_out:
            why = "as asked" if column in keep else "since no other feature is left"
            finding = replace(finding, message=f"{finding.message}; kept {why}", left_out=False)
        findings.append(finding)
    return selection, findings


def _in_time(suspects: Iterable[Finding], related: RelatedFeatures) -> Iterator[Finding]:
    """Events before a row's time are known by then, however well they predict its target."""
    by_name = {feature.name: feature for feature in related.features}
    for finding in suspects:
        feature = by_name.get(str(finding.column))
        if not (feature and has_event_time(feature.hops)):
            # Rows of one parent are alike in its columns, and the split sees to that.
            if not feature or LIKE_TARGETS not in finding.message:
                yield finding
        elif feature.column and finding.left_out:
            message = f"it decides the target; make sure that {feature.column.name!r} is not "
            yield Finding("strong", finding.column, f"{message}changed after its row's time", False)


def _ids(selection: Selection) -> Iterator[Finding]:
    """Whole numbers that never repeat, though they lie so close that measurements would."""
    for feature in selection.features:
        profile = selection.profiles[feature.name]
        if feature.kind is Kind.INTEGER and feature.levels is None and not profile["missing"]:
            count, span = profile["count"], profile["max"] - profile["min"] + 1
            if profile["distinct"] == count >= 100 and count**2 / 2 >= _LEAST_COLLISIONS * span:
                yield Finding("id", feature.column, COUNTER, True)


def _null_leaks(probe: Probe, selection: Selection) -> Iterator[Finding]:
    features = selection.features
    gappy = {n: "NULL" for n, f in enumerate(features) if selection.profiles[f.name]["missing"]}
    for n, sides in _sides(probe, gappy):
        if any(_marks_a_target(*side) for side in sides):
            message = f"a leak: whether {subject_of(features[n])} is NULL gives the target away"
            yield Finding("null_leak", features[n].origin, message, True)


def _filler_leaks(probe: Probe, selection: Selection) -> Iterator[Finding]:
    """An amount that is 0, or a reason that is "none", in all rows but most of one class."""
    fillers = {}
    for n, feature in enumerate(selection.features if probe.learned.positive is not None else ()):
        profile = selection.profiles[feature.name]
        # A flag is too little to go by, since a plain rule such as "a or b" looks the same.
        if feature.levels is None:
            if profile["distinct"] > FEW_VALUES and 0 in (profile["min"], profile["max"]):
                fillers[n] = "0"
        elif len(feature.levels) > 2:
            fillers[n] = "1"  # The code of the most frequent level.
    for n, sides in _sides(probe, fillers):
        if len(sides) == 2 and _marks_a_target(*sides[0]):
            feature = selection.features[n]
            message = f"a leak: {subject_of(feature)} leaves its usual value only for one class"
            yield Finding("leak", feature.origin, message, True)


def _sides(probe: Probe, fillers: Mapping[int, str]) -> Iterator[tuple[int, list[list[int]]]]:
    calls = [
        f"oml.targets_by_absence(array_agg({probe.features[n]}), array_agg({probe.target}), {sql})"
        for n, sql in fillers.items()
    ]
    return zip(fillers, aggregate(probe.connection, probe.sample, calls), strict=True)


def _marks_a_target(n_side: int, n_marked: int, n_of_target: int, n_rows: int) -> bool:
    """Whether these rows have one target, and are most of a minority or all of a majority."""
    share = n_of_target / n_rows
    return (
        1 - n_marked / n_side <= DECIDING * (1 - share)
        and n_marked >= n_of_target * (0.5 if share < 0.6 else 1 - DECIDING * (1 - share))
        and n_marked >= 5
        and -n_marked * math.log(share) >= _LEAST_SURPRISE
    )


def _value_leaks(
    probe: Probe, features: Sequence[Feature], associations: Sequence[float]
) -> Iterator[Finding]:
    """Only the features most associated with the target are examined, so width costs little."""
    ranked = np.argsort(np.negative(associations), kind="stable").tolist()
    examined: dict[int, dict[str, Any]] = {}
    for start in range(0, len(ranked), _EXAMINED_AT_ONCE):
        batch = ranked[start : start + _EXAMINED_AT_ONCE]
        examined |= _examine(probe, batch)
        if sum(error_share(examined[n]) <= NEARLY_FOR_NUMBERS for n in batch) < len(batch) / 2:
            break
    # An association sees only a category's most frequent levels.
    codes = [n for n in ranked if may_name_groups(features[n]) and n not in examined]
    examined |= _examine(probe, codes[: 2 * _EXAMINED_AT_ONCE])
    columns = {features[n].origin for n in examined if error_share(examined[n]) <= DECIDING}
    runner_up = next((associations[n] for n in ranked if features[n].origin not in columns), 0.0)
    for n, evidence in examined.items():
        is_alone = runner_up <= _NOISE_IN_ROWS / evidence["rows"]
        if finding := finding_for(features[n], evidence, probe.learned, probe.has_groups, is_alone):
            yield finding


def _examine(probe: Probe, batch: Sequence[int]) -> dict[int, dict[str, Any]]:
    rest = f"array_agg({probe.target}), array_agg({probe.turn}), {probe.learned.task.has_classes}"
    calls = [f"oml.decisiveness(array_agg({probe.features[n]}), {rest})" for n in batch]
    return dict(zip(batch, aggregate(probe.connection, probe.sample, calls), strict=True))
