"""Finds whole numbers that are codes: the target follows their values, but not their order."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from itertools import compress

from oml_pg.db.connection import Connection
from oml_pg.features.expressions import CODE_PART, Feature, feature_sql
from oml_pg.features.profiling import aggregate, profile_features
from oml_pg.features.selection import Selection
from oml_pg.frame.dataframe import find_column
from oml_pg.frame.plan import Column, Rows
from oml_pg.frame.types import NUMBERS

_MEASURE_NAME = re.compile(
    r"(^|[\W_])(?i:age|amo?u?nt|amt|balance|cost|count|distance|income|price|qty|quantity|total"
    r"|year|month|week|day|hour)($|[\W_])"
)
_LEAST_VALUES, _ROWS_OF_A_VALUE = 7, 4  # Trees set fewer values apart by themselves.
_CELLS, _FEW_ROWS, _MANY_ROWS, _TESTED_ROWS_OF_A_VALUE = 100_000, 1000, 20_000, 20
_LEAST_Z, _LEAST_SHARE = 5.0, 0.04
_ROUGHNESS = 0.5, 3.0  # Above it, single values such as round amounts stand out.
_COMMONEST = 0.35  # A count has more of its rows at one value.
_DIGITS = 5  # The order of the rows reaches the last digits of a sum.


def with_codes(
    connection: Connection,
    selection: Selection,
    columns: Sequence[Column],
    sample: Callable[[int], Rows],
    n_profiled: int,
    target: tuple[str, bool],
    settled: Collection[str],
    group: str | None,
) -> Selection:
    """Adds a category beside each such number. `target` is its SQL, and whether it is a class."""
    numbers = [f for f in selection.features if f.column not in settled and _may_be(f, selection)]
    if not numbers:
        return selection
    n_wanted = _TESTED_ROWS_OF_A_VALUE * max(
        selection.profiles[f.name]["distinct"] for f in numbers
    )
    n_rows = max(_FEW_ROWS, min(_MANY_ROWS, _CELLS // len(numbers), max(n_wanted, 4 * _FEW_ROWS)))
    calls = [
        f"oml.disorder(array_agg({sql}), array_agg({target[0]}), {target[1]})"
        for sql in feature_sql(numbers, columns)
    ]
    found = zip(numbers, aggregate(connection, sample(n_rows), calls), strict=True)
    codes = [replace(f, part=CODE_PART, levels=()) for f, figures in found if _is_code(figures)]
    codes = [code for code in codes if code.name not in selection.profiles]
    if group:
        # Any number that is constant in each group would seem to be a code.
        calls = [
            f"count(DISTINCT ({group}, {find_column(columns, code.column).sql}))"
            f" > 1.5 * count(DISTINCT {group})"
            for code in codes
        ]
        codes = list(compress(codes, aggregate(connection, sample(n_profiled), calls)))
    offered = [(find_column(columns, code.column), code) for code in codes]
    features, profiles = list(selection.features), dict(selection.profiles)
    found_profiles = profile_features(connection, sample(n_profiled), offered)
    for code, profile in zip(codes, found_profiles, strict=True):
        code = replace(code, levels=tuple(level for level, _ in profile["levels"]))
        features.insert([f.column for f in features].index(code.column) + 1, code)
        profiles[code.name] = profile
    description = "numbers and as a category, since the target does not follow their order"
    readings = selection.readings | {code.column: description for code in codes}
    return replace(selection, features=features, profiles=profiles, readings=readings)


def _may_be(feature: Feature, selection: Selection) -> bool:
    profile = selection.profiles[feature.name]
    return (
        feature.kind in NUMBERS
        and feature.type.kind in NUMBERS
        and feature.levels is None
        and not _MEASURE_NAME.search(feature.column)
        and _LEAST_VALUES <= profile["distinct"] <= profile["count"] / _ROWS_OF_A_VALUE
        and profile["min"] >= -1
        and all(float(profile[end]).is_integer() for end in ("min", "max"))
    )


def _is_code(figures: Sequence[float | None] | None) -> bool:
    z_score, share, roughness, commonest = (round(one or 0, _DIGITS) for one in figures or [0] * 4)
    is_rough = _ROUGHNESS[0] < roughness < _ROUGHNESS[1]
    return is_rough and z_score > _LEAST_Z and share > _LEAST_SHARE and commonest < _COMMONEST
