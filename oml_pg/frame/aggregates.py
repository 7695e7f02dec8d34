"""Statistics of columns, as SQL aggregates."""

import math
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from oml_pg.errors import OptionError, suggest
from oml_pg.frame.fetch import fetch_aggregates
from oml_pg.frame.plan import Column, Plan, Rows
from oml_pg.frame.steps import order_by
from oml_pg.frame.types import FLOAT8, INT8, NUMERIC, TIMESTAMPTZ, Family, Kind
from oml_pg.frame.values import (
    ARITHMETIC,
    as_float,
    cast,
    comparable,
    constant,
    is_present,
    require_family,
)

_OF_FLOATS = {
    "mean": "avg({})",
    "median": "percentile_cont(0.5) WITHIN GROUP (ORDER BY {})",
    "std": "stddev_samp({})",
    "var": "var_samp({})",
}
_COUNTS = {"count": "count({})", "nunique": "count(DISTINCT {})", "size": "count(*)"}
_SHAPES = ("skew", "kurtosis")
GROUPED = (*_COUNTS, "min", "max", "sum", *_OF_FLOATS)


def statistic_name(function: object) -> str:
    """From a name, or a function of that name such as `oml.DataFrame.mean`."""
    name = str(getattr(function, "__name__", function))
    if name not in GROUPED:
        raise OptionError(f"{name!r} is no aggregate that runs in SQL. {suggest(name, GROUPED)}")
    return name


def families_for(statistic: str) -> frozenset[Family]:
    if statistic in _COUNTS:
        return frozenset(Family)
    if statistic in ("min", "max"):
        return frozenset(Family) - {Family.BYTES, Family.OTHER}
    return ARITHMETIC


def applicable(statistic: str, columns: Sequence[Column], numeric_only: bool) -> list[Column]:
    families = ARITHMETIC if numeric_only else families_for(statistic)
    return [column for column in columns if column.type.family in families]


def aggregate(statistic: str, column: Column, skipna: bool = True) -> Column:
    """Without `skipna`, a missing value makes the result missing, or counts as one more value."""
    require_family(column, families_for(statistic), statistic)
    result = _over_present(statistic, column)
    if skipna:
        return result
    if statistic == "nunique":
        return result.computing(f"{result.sql} + ({_has_gaps(column)})::integer")
    return _unless_gaps(column, result)


def _has_gaps(column: Column) -> str:
    return f"count(*) > count({comparable(column).sql})"


def _unless_gaps(column: Column, result: Column) -> Column:
    return result.computing(f"CASE WHEN NOT {_has_gaps(column)} THEN {result.sql} END")


def _over_present(statistic: str, column: Column) -> Column:
    x = comparable(column)
    if statistic in _COUNTS:
        return x.computing(_COUNTS[statistic].format(x.sql), INT8)
    if statistic in _OF_FLOATS:
        return x.computing(_OF_FLOATS[statistic].format(as_float(column)), FLOAT8)
    if statistic == "sum":
        x = summand(column)
        return x.computing(f"coalesce(sum({x.sql}), 0)::{x.type.sql}")
    if x.type.kind is Kind.BOOLEAN:
        statistic = "bool_and" if statistic == "min" else "bool_or"
    return x.computing(f"{statistic}({x.sql})")


def summand(column: Column) -> Column:
    widest = {Kind.FLOAT: FLOAT8, Kind.DECIMAL: NUMERIC}.get(column.type.kind, INT8)
    return cast(comparable(column), widest)


def running_sums(rows: Rows, columns: Sequence[Column], skipna: bool) -> Plan:
    """In the order of `rows`. Without `skipna`, a missing value ends its column's sums."""
    window, sums = f"OVER ({order_by(rows.order)} ROWS UNBOUNDED PRECEDING)", []
    for column in columns:
        value, present = summand(column), is_present(column)
        counts = present if skipna else f"bool_and({present}) {window}"
        total = f"CASE WHEN {counts} THEN (sum({value.sql}) {window})::{value.type.sql} END"
        rows, summed = rows.with_source_column(value.computing(total))
        sums.append(summed.called(column.name))
    return rows, tuple(sums)


def summarize(rows: Rows, columns: Sequence[Column], statistic: str, skipna: bool) -> list[Any]:
    """A NumPy or pandas scalar for each column. NaN where the statistic is undefined."""
    if statistic in _SHAPES:
        outputs = _shapes(rows, columns, statistic)
        outputs = outputs if skipna else list(map(_unless_gaps, columns, outputs))
    else:
        outputs = [aggregate(statistic, column, skipna) for column in columns]
    return list(map(_scalar, fetch_aggregates(rows, [output.sql for output in outputs]), outputs))


def _shapes(rows: Rows, columns: Sequence[Column], statistic: str) -> list[Column]:
    """Population moments, as in Oracle, of standard scores: raw ones cancel far from zero."""
    for column in columns:
        require_family(column, ARITHMETIC, statistic)
    values = [as_float(column) for column in columns]
    moments = [f"ARRAY[avg({x}), stddev_pop({x}), max({x}) - min({x})]" for x in values]
    outputs = []
    for column, x, found in zip(columns, values, fetch_aggregates(rows, moments), strict=True):
        mean, deviation, spread = found
        z = f"({x} - {constant(mean).sql}) / {constant(deviation).sql}"
        sql = f"avg(power({z}, 3))" if statistic == "skew" else f"avg(power({z}, 4)) - 3"
        is_defined = 0 < (spread or 0) < math.inf
        outputs.append(column.computing(sql if is_defined else "max(NULL::float8)", FLOAT8))
    return outputs


def _scalar(value: Any, output: Column) -> Any:
    if value is None:
        return np.float64("nan")
    if output.type.kind is Kind.TIMESTAMP:
        return pd.to_datetime(value, utc=output.type == TIMESTAMPTZ)
    if output.type.family is Family.TIMEDELTA:
        return pd.Timedelta(value)
    if isinstance(value, Decimal):
        return np.float64(value)
    return np.array(value)[()] if output.type.family in ARITHMETIC else value
