"""`describe`, as SQL aggregates."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
import pandas as pd

from oml_pg.db.quoting import literal
from oml_pg.errors import OptionError
from oml_pg.frame.fetch import fetch_aggregates, run
from oml_pg.frame.percentiles import quick_percentiles
from oml_pg.frame.plan import Column, Rows, render
from oml_pg.frame.types import NUMBERS
from oml_pg.frame.values import as_float, comparable

_OF_LEVELS = ("count", "unique", "top", "freq")


def describe(
    rows: Rows, columns: Sequence[Column], percentiles: Sequence[float] | None
) -> pd.DataFrame:
    if not columns:
        raise OptionError("No column is left to describe. Check include and exclude.")
    shares = sorted(
        {*map(float, (0.25, 0.5, 0.75) if percentiles is None else np.ravel(percentiles))}
    )
    if not all(0 <= share <= 1 for share in shares):
        raise OptionError(f"percentiles must lie between 0 and 1, not {percentiles!r}.")
    numbers = [column for column in columns if column.type.kind in NUMBERS]
    statistics = ["mean", "std", "min", *(f"{share * 100:g}%" for share in shares), "max"]
    found = {}
    for column, values in zip(numbers, _describe_numbers(rows, numbers, shares), strict=True):
        # Without values there are no percentiles, so that array comes back short.
        found[column] = pd.Series(dict(zip_longest(["count", *statistics], values)), dtype=float)
    found |= {column: _describe_levels(rows, column) for column in columns if column not in found}
    table = pd.concat([found[column].rename(column.name) for column in columns], axis=1)
    return table.reindex([name for name in [*_OF_LEVELS, *statistics] if name in table.index])


def _describe_numbers(rows: Rows, columns: Sequence[Column], shares: Sequence[float]) -> list[Any]:
    known = quick_percentiles(rows, columns, shares)

    def statistics(column: Column) -> str:
        x = as_float(column)
        by_sort = f"percentile_cont({literal(list(shares))}::float8[]) WITHIN GROUP (ORDER BY {x})"
        return (
            f"ARRAY[count({x}), avg({x}), stddev_samp({x}), min({x})]"
            f" || {literal(known[column]) if column in known else by_sort}::float8[]"
            f" || max({x})"
        )

    return fetch_aggregates(rows, [statistics(column) for column in columns])


def _describe_levels(rows: Rows, column: Column) -> "pd.Series[Any]":
    value = comparable(column).expression.label("level")
    found = run(
        rows,
        "SELECT sum(count(*)) OVER ()::bigint, count(*) OVER (), level, count(*)"
        f" FROM ({render(rows.select(value))}) AS levels WHERE level IS NOT NULL"
        " GROUP BY level ORDER BY 4 DESC, level LIMIT 1",
    )
    values = found[0] if found else (0, 0)
    return pd.Series(dict(zip(_OF_LEVELS, values, strict=False)), dtype=object)
