"""Tells a column that holds a calendar period by its name and values.

The rows need not show that it advances: a year is constant until 1 January.
"""

import re

import pandas as pd

from oml_pg.features.expressions import Feature
from oml_pg.frame.types import NUMBERS, Kind

# The numbers of values with which each has gone all the way round.
_WHOLE_CYCLES = {
    "quarter": (4,),
    "season": (4,),
    "month": (12,),
    "week": (52, 53),
    "day": (7, 31, 365, 366),
}
_SHORT = {"qtr": "quarter", "mnth": "month", "wk": "week", "doy": "day"}
_NAME = re.compile(
    r"(?P<of>.+ )??(?:(?:fiscal|calendar|iso|accounting) ?)?"
    r"(?P<unit>year|yr|fy|quarter|qtr|season|month|mnth|week|wk|day|doy|period)"
    r"(?: ?of ?(?:year|month))?(?: (?:no|nr|num|number|name|id|key|code))?"
)
_OF_AN_AMOUNT = re.compile(r"\b(per|of|a|by|in|last|this|next|past|prev|previous|prior|\d+) $")
_MONTH = re.compile(
    r"jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    r"|oct(ober)?|(nov|dec)(ember)?"
)
_YEAR = re.compile(r"(?<!\d)20(?!00)[0-4]\d([0-5]\d([0-3]\d)?)?(?!\d)")
_DATED = re.compile(rf"([\W\d_qwmhtz]|fy|utc|{_MONTH.pattern})+")
_MOST_NUMBERS = 60


def is_open_period(feature: Feature, values: "pd.Series[float]") -> bool:
    """Whether the next period may bring a value that these rows lack."""
    shares = _shares_by_label(feature, values)
    if shares.empty:
        return False
    labels, is_number = list(shares.index), feature.kind in NUMBERS
    is_dated = [bool(_YEAR.search(label) and _DATED.fullmatch(label)) for label in labels]
    if shares[is_dated].sum() > 0.5 and (not is_number or len(labels) <= _MOST_NUMBERS):
        return True
    if shares[[bool(_MONTH.fullmatch(label)) for label in labels]].sum() > 0.5:
        return len(labels) < 12
    words = re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", feature.origin).lower().strip()
    named = _NAME.fullmatch(words)
    if not named or _OF_AN_AMOUNT.search(named["of"] or ""):
        return False
    unit = _SHORT.get(named["unit"], named["unit"])
    cycles = _WHOLE_CYCLES.get(unit, ())
    if all(label.isdecimal() for label in labels):
        # Days may also be counted from 1 to 400, and `visits_month` is an amount.
        numbers = [int(label) for label in labels]
        if named["of"] and not (min(numbers) >= 1 and max(numbers) <= max(cycles, default=0)):
            return False
        return len(labels) not in cycles or max(numbers) > len(labels)
    is_numbered = all(re.fullmatch(r"(q|w|m|p|fy|week|month) ?\d+", label) for label in labels)
    is_named = not is_number and not named["of"] and unit in ("month", "season")
    return (is_numbered or is_named) and len(labels) not in cycles


def _shares_by_label(feature: Feature, values: "pd.Series[float]") -> "pd.Series[float]":
    """Empty unless the values are levels or whole numbers."""
    shares = values.value_counts(normalize=True)
    if levels := feature.levels:
        shares = shares[shares.index > 0]
        return shares.set_axis([levels[int(code) - 1].strip().lower() for code in shares.index])
    is_number = feature.kind in {*NUMBERS, Kind.JSON} and feature.levels is None
    if is_number and not (values.dropna() % 1).any():
        return shares.set_axis([str(int(number)) for number in shares.index])
    return shares.iloc[:0]
