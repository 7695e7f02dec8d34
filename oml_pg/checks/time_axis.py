"""Finds the columns that may tell when a row was observed, and ranks them."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from oml_pg.dataset import Floats
from oml_pg.features.expressions import Feature
from oml_pg.features.selection import is_named_like_an_id
from oml_pg.frame.plan import Column
from oml_pg.frame.types import MOMENTS, NUMBERS, Kind
from oml_pg.sampling.plan import HELD_OUT_SHARE, NO_TIME, PART_RADIX

Axis = tuple[Feature, ...]
"""One feature, or the parts of a date from the year downwards."""

# These date the thing that a row describes, or lie ahead of the row.
_OTHER_DATES = re.compile(
    r"birth|geburt|naissance|nacimiento|nascita|^(born|dob|buil[td]|blt|renovated|remod\w*|founded"
    r"|hired?|model|last|latest|expir\w+|due|maturity)$"
)
_EVENTS = {"sold", "sale", "order", "ordered", "created", "event", "transaction", "observed", "as"}
_PARTS = (
    {"year", "yr"},
    {"month", "mnth", "mon", "mo", "quarter", "week"},
    {"day"},
    {"hour", "hr"},
)
_COUNTS_OF_TIME = {"t", "time", "step", "timestep", "tick", "instant", "period", "date", "day"}
_COUNTS_OF_TIME |= {"week", "month", "year", "timestamp", "ts"}
_CYCLES = {"month": 12, "day": 31, "week": 53, "time": 24}
_FILLERS = {"no", "num", "number", "index", "idx", "id"}
_MOST_CANDIDATES, _MOST_TRIED, _LEAST_TIMES, _MOST_MISSING = 6, 2, 8, 0.2
_FIRST_YEAR, _LAST_YEAR = 1800, 2200
_LIKE_A_RANDOM_WALK = 0.95


def candidate_axes(columns: Sequence[Column], features: Sequence[Feature]) -> list[Axis]:
    """By names and types alone: dates, then years with their finer parts, then counters."""
    whole = [Feature(c.name, c.type) for c in columns if c.type.kind in MOMENTS | NUMBERS]
    usable = [
        f
        for f in dict.fromkeys([*whole, *features])
        if not any(map(_OTHER_DATES.search, _words(f)))
    ]
    usable.sort(key=lambda feature: not _is_of_an_event(feature))
    dates = [feature for feature in usable if feature.is_moment]
    numbers = [f for f in usable if f in whole and f.type.kind in NUMBERS]
    parts = [next((f for f in numbers if _is_part(f, names)), None) for names in _PARTS]
    if parts[1] and "week" in _words(parts[1]):
        parts[2] = None  # A day of the month would not order the days of a week.
    integers = [feature for feature in numbers if feature.type.kind is Kind.INTEGER]
    counters = [f for f in integers if _counts_time(f) or is_named_like_an_id(f.column)]
    axes: list[Axis] = [(date,) for date in dates[:_MOST_CANDIDATES]]
    axes += [tuple(filter(None, parts))] * bool(parts[0])
    return axes + [
        (counter,) for counter in sorted(counters, key=lambda f: not _counts_time(f))[:2]
    ]


def likely_axes(axes: Sequence[Axis], read: Callable[[Axis], Floats], y: Floats) -> list[Axis]:
    """`read` gives each row's position. Of several dates, the latest is the likeliest."""
    usable = [axis for axis in axes if _is_axis(axis, read, y)]
    dates = sorted((a for a in usable if a[0].is_moment), key=lambda a: -np.median(read(a)))
    named = [axis for axis in [*dates, *usable] if _is_of_an_event(axis[0])]
    return named[:1] or dates[:_MOST_TRIED] or usable[:1]


def cutoff_of(moments: Floats, weight: Floats) -> float:
    return float(np.quantile(moments, 1 - HELD_OUT_SHARE, weights=weight, method="inverted_cdf"))


def _is_axis(axis: Axis, read: Callable[[Axis], Floats], y: Floats) -> bool:
    moments, first = read(axis), axis[0]
    is_known, distinct = moments > NO_TIME, np.unique(moments)
    share_held_out = np.mean(moments >= cutoff_of(moments, np.ones(len(moments))))
    if is_known.mean() < 1 - _MOST_MISSING or len(distinct) < _LEAST_TIMES or share_held_out > 0.4:
        return False
    if first.is_moment:
        return True
    if _is_part(first, _PARTS[0]):
        years = moments[is_known] // PART_RADIX ** (len(axis) - 1)
        if years.min() >= _FIRST_YEAR and years.max() <= _LAST_YEAR:
            return True
    is_unique = len(distinct) >= 0.98 * len(moments)
    if not _counts_time(first):
        return is_unique and _wanders(y[np.argsort(moments)])
    # Evenly spaced, unlike a duration. Within these ranges it is a place in a calendar's cycle.
    steps, words = np.diff(distinct), _words(first)
    is_cycle = distinct.max() <= max((_CYCLES.get(word, -1) for word in words), default=-1)
    sizes = np.unique(moments, return_counts=True)[1]
    is_even = np.mean(steps == steps.min()) >= 0.9 and sizes.max() <= 3 * sizes.mean()
    return not is_cycle and bool(is_unique or is_even)


def _wanders(y: Floats) -> bool:
    """Like a random walk. A table that is sorted by its target only goes one way."""
    steps = np.diff(y)
    is_smooth = np.var(steps) < 2 * (1 - _LIKE_A_RANDOM_WALK) * np.var(y)
    return bool(is_smooth and min(np.mean(steps > 0), np.mean(steps < 0)) > 0.3)


def _words(feature: Feature) -> set[str]:
    return {word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", feature.origin)}


def _is_part(feature: Feature, names: set[str]) -> bool:
    words = _words(feature)
    if "of" in words:  # day_of_month is a day, and day_of_week orders nothing.
        return "day" in names and words >= {"day", "month"}
    return bool(words & names)


def _is_of_an_event(feature: Feature) -> bool:
    return bool(_words(feature) & _EVENTS) and not is_named_like_an_id(feature.column)


def _counts_time(feature: Feature) -> bool:
    return bool(words := _words(feature) - _FILLERS) and words <= _COUNTS_OF_TIME
