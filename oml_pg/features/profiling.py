"""Runs the statistics of `sql/profile.sql` on a sample."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from oml_pg.db.binary_rows import Piece
from oml_pg.db.connection import Connection, fetch_row
from oml_pg.features.expressions import Feature
from oml_pg.features.formats import Format
from oml_pg.features.spellings import merged
from oml_pg.frame.plan import Column, Rows, raw, render

MAX_LEVELS = 10_000
_CALLS_PER_QUERY = 1600

Profile = dict[str, Any]
FeatureCandidate = tuple[Column, Feature]
"""A feature that a column could give."""


def profile_features(
    connection: Connection, rows: Rows, offered: Sequence[FeatureCandidate]
) -> list[Profile]:
    """That of a caseless category also counts its `spellings`."""
    spelled = [
        (replace(f, format=None) if f.format is Format.CASELESS else f).input_sql(*column.value)
        for column, f in offered
    ]
    rows, inputs = sharing_wholes(rows, spelled)
    calls = [_call(feature, sql) for (_, feature), sql in zip(offered, inputs, strict=True)]
    profiles = list(aggregate(connection, rows, calls))
    for profile in profiles:
        if "spellings" in profile:
            levels = merged(profile["levels"])
            profile["distinct"] -= len(profile["levels"]) - len(levels)
            profile["levels"] = list(map(list, levels))
    return profiles


def _call(feature: Feature, sql: str) -> str:
    if feature.levels is None:
        return f"oml.profile_numbers(array_agg({sql}))"
    function = "profile_spellings" if feature.format is Format.CASELESS else "profile_levels"
    return f"oml.{function}(array_agg({sql}), {MAX_LEVELS})"


def aggregate(connection: Connection, rows: Rows, calls: Sequence[str]) -> Iterator[Any]:
    """The results of aggregate calls, in as few queries as the limit on output columns allows."""
    for start in range(0, len(calls), _CALLS_PER_QUERY):
        outputs = map(raw, calls[start : start + _CALLS_PER_QUERY])
        yield from fetch_row(connection, render(rows.select(*outputs)))


def sharing_wholes(rows: Rows, expressions: Sequence[str]) -> tuple[Rows, list[str]]:
    """For separate outputs of one query: each whole that pieces read is computed once a row."""
    shared = {sql.whole: "" for sql in expressions if isinstance(sql, Piece)}
    for whole in shared:
        # coalesce makes a function call of an expression.
        rows, shared[whole] = rows.with_lateral(f"coalesce({whole})")
    return rows, [e.read(shared[e.whole]) if isinstance(e, Piece) else e for e in expressions]
