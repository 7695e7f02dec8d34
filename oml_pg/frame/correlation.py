"""Correlations of pairs of columns, each over the rows where both have a value."""

from collections.abc import Sequence
from itertools import combinations_with_replacement

import numpy as np
import pandas as pd

from oml_pg.errors import OptionError, suggest
from oml_pg.frame.fetch import fetch_aggregates, run
from oml_pg.frame.plan import Column, Rows, raw, render
from oml_pg.frame.values import as_float

_SPEARMAN = """
    SELECT corr(x, y), count(*) FROM (
        SELECT rank() OVER (ORDER BY x) + count(*) OVER (PARTITION BY x) / 2::float8 AS x,
               rank() OVER (ORDER BY y) + count(*) OVER (PARTITION BY y) / 2::float8 AS y
        FROM ({}) AS pairs) AS ranks
"""
_KENDALL = """
    WITH cells AS (SELECT x, y, count(*)::float8 AS n FROM ({}) AS pairs GROUP BY x, y)
    SELECT sum(n * dx * dy) / nullif(sqrt(sum(n * abs(dx)) * sum(n * abs(dy))), 0),
           (SELECT coalesce(sum(n), 0) FROM cells)
    FROM (SELECT a.n * b.n AS n, (a.x > b.x)::integer AS dx,
                 (a.y > b.y)::integer - (a.y < b.y)::integer AS dy
          FROM cells AS a JOIN cells AS b ON (a.x, a.y) > (b.x, b.y)) AS steps
"""
_BY_RANK = {"spearman": _SPEARMAN, "kendall": _KENDALL}


def correlations(
    rows: Rows, columns: Sequence[Column], method: str, min_periods: int, skipna: bool
) -> pd.DataFrame:
    if method not in (methods := ("pearson", *_BY_RANK)):
        raise OptionError(f"There is no correlation {method!r}. {suggest(method, methods)}")
    values = [as_float(column) for column in columns]
    pairs = list(combinations_with_replacement(range(len(columns)), 2))
    if method == "pearson":
        found = fetch_aggregates(rows, [_pearson(values[i], values[j]) for i, j in pairs])
    else:
        found = [_by_rank(rows, method, values[i], values[j]) for i, j in pairs]
    least = min_periods if skipna else max(min_periods, *fetch_aggregates(rows, ["count(*)"]))
    matrix = np.full((len(columns), len(columns)), np.nan)
    for (i, j), (correlation, count) in zip(pairs, found, strict=True):
        if correlation is not None and count >= least:
            matrix[i, j] = matrix[j, i] = correlation
    names = [column.name for column in columns]
    return pd.DataFrame(matrix.clip(-1, 1), index=names, columns=names)


def _pearson(x: str, y: str) -> str:
    pair = f"({y}, {x})"
    # Rounding leaves a constant column a small variance, from which corr() would make a number.
    varies = " AND ".join(
        f"sqrt(regr_s{axis * 2}{pair} / regr_count{pair})"
        f" > abs(regr_avg{axis}{pair}) * regr_count{pair} * 2.3e-16"
        for axis in "xy"
    )
    return f"ARRAY[CASE WHEN {varies} THEN corr{pair} END, regr_count{pair}]"


def _by_rank(rows: Rows, method: str, x: str, y: str) -> Sequence[float | None]:
    complete = rows.where(raw(f"{x} IS NOT NULL AND {y} IS NOT NULL"))
    pairs = render(complete.select(raw(x).label("x"), raw(y).label("y")))
    return run(rows, _BY_RANK[method].format(pairs))[0]
