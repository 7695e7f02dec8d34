"""Runs the statistics of `sql/profile.sql` on a sample."""

from collections.abc import Iterator, Sequence
from typing import Any

from oml_pg.db.binary_rows import Piece
from oml_pg.db.connection import Connection, fetch_row
from oml_pg.features.expressions import Feature
from oml_pg.frame.plan import Column, Rows, raw, render

MAX_LEVELS = 10_000
_CALLS_PER_QUERY = 1600

Profile = dict[str, Any]
FeatureCandidate = tuple[Column, Feature]
"""A feature that a column could give."""


def profile_features(
    connection: Connection, rows: Rows, offered: Sequence[FeatureCandidate]
) -> list[Profile]:
    rows, inputs = sharing_wholes(rows, [f.input_sql(*column.value) for column, f in offered])
    calls = [
        f"oml.profile_numbers(array_agg({sql}))"
        if feature.levels is None
        else f"oml.profile_levels(array_agg({sql}), {MAX_LEVELS})"
        for (_, feature), sql in zip(offered, inputs, strict=True)
    ]
    return list(aggregate(connection, rows, calls))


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
