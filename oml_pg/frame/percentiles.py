"""Exact percentiles of a large table, without sorting its columns whole.

A sample gives a narrow range around each percentile. One scan counts the values below each range,
and another sorts only those inside. The sample decides the speed and never the result.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from oml_pg.db.connection import Connection, fetch_row
from oml_pg.db.quoting import float_literal, literal
from oml_pg.frame.canonical import as_number
from oml_pg.frame.plan import Column, Rows, raw, render
from oml_pg.frame.values import as_float

MIN_ROWS = 100_000
_MAX_SHARES = 6  # Counting for more would cost as much as the sort.
_COLUMNS_A_QUERY = 100
_STANDARD_ERRORS = 3.5


def quick_percentiles(
    rows: Rows, columns: Sequence[Column], shares: Sequence[float]
) -> dict[Column, list[float]]:
    """What `percentile_cont` gives for rising `shares`, for the columns where this way pays."""
    # Only a table's own columns are cheap to read again, and sure to read the same.
    is_table = not rows.steps and rows.relation and rows.relation.relkind in "rpm"
    stored = [column for column in columns if column.stored_as]
    if not (is_table and stored and 0 < len(shares) <= _MAX_SHARES):
        return {}
    with rows.session.connection() as connection, connection.transaction():
        connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SET LOCAL jit = off")
        (n_rows,) = fetch_row(connection, render(rows.select(raw("count(*)"))))
        if n_rows < MIN_ROWS:
            return {}
        bounds = _bounds(connection, rows, stored, shares, 2 * n_rows ** (-1 / 3))
        counted = _aggregate(connection, rows, {c: _counts_sql(c, bounds[c]) for c in bounds})
        searches = [_Search(c, shares, bounds[c], counted[c]) for c in bounds]
        searches = [search for search in searches if search.is_covered]
        sorts = {search.column: search.sort_sql() for search in searches if search.places}
        found = _aggregate(connection, rows, sorts)
    return {search.column: search.percentiles(found.get(search.column, ())) for search in searches}


def _aggregate(connection: Connection, rows: Rows, sql: Mapping[Column, str]) -> dict[Column, Any]:
    outputs, found = list(map(raw, sql.values())), list[Any]()
    for start in range(0, len(outputs), _COLUMNS_A_QUERY):
        query = rows.select(*outputs[start : start + _COLUMNS_A_QUERY])
        found.extend(fetch_row(connection, render(query)))
    return dict(zip(sql, found, strict=True))


def _bounds(
    connection: Connection,
    rows: Rows,
    columns: Sequence[Column],
    shares: Sequence[float],
    rate: float,
) -> dict[Column, list[tuple[float, float]]]:
    """Disjoint ranges that very likely hold the percentiles."""
    sample = rows.where(raw(f"random() < {rate!r}"))
    sizes = _aggregate(connection, sample, {c: f"count({as_float(c)})" for c in columns})
    margins = {c: _STANDARD_ERRORS * 0.5 / math.sqrt(n) for c, n in sizes.items() if n}
    ends = {c: [s + side * m for s in shares for side in (-1, 1)] for c, m in margins.items()}
    sql = {c: _values_at(c, [min(max(end, 0.0), 1.0) for end in ends[c]]) for c in ends}
    bounds: dict[Column, list[tuple[float, float]]] = {}
    for column, values in _aggregate(connection, sample, sql).items():
        edges = [
            value if 0 < end < 1 else math.copysign(math.inf, end - 0.5)
            for end, value in zip(ends[column], values or (), strict=False)
        ]
        merged = bounds[column] = []
        for low, high in zip(edges[::2], edges[1::2], strict=True):
            merged.append((merged.pop()[0] if merged and low <= merged[-1][1] else low, high))
    return bounds


def _values_at(column: Column, shares: list[float]) -> str:
    order = f"WITHIN GROUP (ORDER BY {as_float(column)})"
    return f"percentile_disc({literal(shares)}::float8[]) {order}"


def _next_above(value: float) -> float:
    """In PostgreSQL's order, where NaN comes last."""
    return math.nan if value == math.inf else math.nextafter(value, math.inf)


def _counts_sql(column: Column, bounds: Sequence[tuple[float, float]]) -> str:
    # NaN lies above every bound, so it need not become NULL first.
    x, counts = as_number(*column.value), []
    for low, high in bounds:
        counts.append(f"count(*) FILTER (WHERE {x} < {float_literal(low)})")
        counts.append(f"count(*) FILTER (WHERE {x} <= {float_literal(high)})")
    return f"ARRAY[{', '.join([f'count({as_float(column)})', *counts])}]"


class _Search:
    """Which values one column's percentiles lie between, and where those are to be found."""

    def __init__(
        self,
        column: Column,
        shares: Sequence[float],
        bounds: Sequence[tuple[float, float]],
        counts: Sequence[int],
    ) -> None:
        self.column = column
        self._points = [share * (counts[0] - 1) for share in shares]
        wanted = {near(point) for point in self._points for near in (math.floor, math.ceil)}
        self._tied: dict[int, float] = {}
        self.places: dict[int, int] = {}
        """For each rank that is not tied, its place among the values that are sorted."""
        self._n_sorted, self._edges = 0, []
        for (low, high), first, stop in zip(bounds, counts[1::2], counts[2::2], strict=True):
            ranks = [rank for rank in wanted if first <= rank < stop]
            if low == high:
                # A range of one value needs no sort, however many rows have it.
                self._tied |= dict.fromkeys(ranks, low)
            elif low < high:
                self.places |= {rank: self._n_sorted + rank - first for rank in ranks}
                self._n_sorted += stop - first
                self._edges += [low, _next_above(high)]
        self.is_covered = wanted == {*self._tied, *self.places}

    def sort_sql(self) -> str:
        bucket = f"width_bucket({as_number(*self.column.value)}, {literal(self._edges)}::float8[])"
        shares = [(place + 0.5) / self._n_sorted for place in self.places.values()]
        return f"{_values_at(self.column, shares)} FILTER (WHERE {bucket} & 1 = 1)"

    def percentiles(self, sorted_values: Sequence[float]) -> list[float]:
        at = self._tied | dict(zip(self.places, sorted_values, strict=True))
        pairs = [(at[math.floor(p)], at[math.ceil(p)], p % 1) for p in self._points]
        return [low + part * (high - low) if part else low for low, high, part in pairs]
