"""Each column's statistics and histogram, for people to look at."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import pandas as pd

from oml_pg.features.profiling import Profile, aggregate
from oml_pg.features.values import number_sql
from oml_pg.frame.canonical import as_text
from oml_pg.frame.fetch import pin_settings
from oml_pg.frame.plan import Column, Rows
from oml_pg.frame.types import NUMBERS, TIMES, WORDS, Kind

_BINS, _LEVELS, _LEVEL_LENGTH = 20, 5, 200
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_FIELDS = ("count", "missing", "distinct", "min", "max", "mean", "std", "histogram", "levels")


def describe_columns(rows: Rows, columns: Sequence[Column]) -> pd.DataFrame:
    described = [(c.name, c.type.shown, c.name in rows.primary_key) for c in columns]
    return pd.DataFrame(described, columns=["column", "type", "is_key"])


def profile_columns(rows: Rows, columns: Sequence[Column]) -> pd.DataFrame:
    with rows.session.transaction() as connection:
        pin_settings(connection, "")
        profiles = list(aggregate(connection, rows, list(map(_call, columns))))
    figures = [_figures(p, c.type.kind) for p, c in zip(profiles, columns, strict=True)]
    return describe_columns(rows, columns).join(
        pd.DataFrame(figures, columns=_FIELDS, dtype=object)
    )


def _call(column: Column) -> str:
    value, kind = column.value
    if kind in {*NUMBERS, *TIMES, Kind.MONEY}:
        numbers = f"array_agg({number_sql(value, column.type, kind)})"
        return f"oml.profile_numbers({numbers}) || oml.histogram({numbers}, {_BINS})"
    if kind in {*WORDS, Kind.BOOLEAN}:
        texts = f"array_agg(left({as_text(value, kind)}, {_LEVEL_LENGTH}))"
        return f"oml.profile_levels({texts}, {_LEVELS})"
    return f"jsonb_build_object('count', count({value}), 'missing', count(*) - count({value}))"


def _figures(profile: Profile, kind: Kind) -> list[Any]:
    if "levels" in profile:
        profile["levels"] = list(map(tuple, profile["levels"]))
    if profile.get("counts"):
        start, width, counts = profile["start"], profile["width"], profile["counts"]
        reach = width - 1 if profile["is_whole"] else width
        lows = [start + width * place for place in range(len(counts))]
        profile["histogram"] = [
            (_value(low, kind), _value(min(low + reach, profile["max"]), kind), count)
            for low, count in zip(lows, counts, strict=True)
        ]
        profile |= {name: _value(profile[name], kind) for name in ("min", "max", "mean")}
    return [profile.get(name) for name in _FIELDS]


def _value(number: float, kind: Kind) -> object:
    """Times are measured in seconds. None for one that Python cannot hold."""
    try:
        match kind:
            case Kind.DATE:
                return (_EPOCH + timedelta(seconds=number)).date()
            case Kind.TIMESTAMP:
                return _EPOCH + timedelta(seconds=number)
            case Kind.TIME | Kind.INTERVAL:
                return timedelta(seconds=number)
    except OverflowError:
        return None
    return number
