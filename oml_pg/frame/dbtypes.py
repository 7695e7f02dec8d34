"""The SQL type of a column that is uploaded: inferred from its values, or named by the user."""

import datetime
import re
from typing import Any

import pandas as pd

from oml_pg.errors import DataError, OptionError, suggest

_TYPES = {
    "boolean": "bool",
    "integer": "int8",
    "floating": "float8",
    "mixed-integer-float": "float8",
    "decimal": "numeric",
    "string": "text",
    "empty": "text",
    "bytes": "bytea",
    "date": "date",
    "time": "time",
    "datetime": "timestamp",
    "datetime64": "timestamp",
    "timedelta": "interval",
    "timedelta64": "interval",
}
_NAMED = {
    name: sql
    for sql, names in {
        "numeric{}": "NUMBER, NUMERIC, DECIMAL",
        "float8": "BINARY_DOUBLE, FLOAT, DOUBLE PRECISION",
        "float4": "BINARY_FLOAT, REAL",
        "int8": "INTEGER, INT, SMALLINT, BIGINT",
        "varchar{}": "VARCHAR2, NVARCHAR2, VARCHAR",
        "char{}": "CHAR, NCHAR",
        "text": "CLOB, NCLOB, LONG, TEXT",
        "bytea": "BLOB, RAW, LONG RAW, BYTEA",
        "bool": "BOOLEAN",
        # Oracle's DATE holds a time of day.
        "timestamp{}": "DATE, TIMESTAMP",
        "timestamptz{}": "TIMESTAMP WITH TIME ZONE, TIMESTAMP WITH LOCAL TIME ZONE, TIMESTAMPTZ",
        "interval": "INTERVAL, INTERVAL DAY TO SECOND",
    }.items()
    for name in names.split(", ")
}
_SIZE = re.compile(r"\(\s*(\d+(?:\s*,\s*-?\d+)?)\s*(?:BYTE|CHAR)?\s*\)", re.ASCII)


def named_type(dbtype: object) -> str:
    """PostgreSQL's type for one of Oracle's. Only digits of the given text reach the result."""
    text = str(dbtype).upper()
    name = " ".join(_SIZE.sub(" ", text).split())
    if name not in _NAMED:
        raise OptionError(f"dbtypes has the unknown type {dbtype!r}. {suggest(name, _NAMED)}")
    size = _SIZE.search(text)
    return _NAMED[name].format(f"({size[1]})" if size else "")


def inferred_type(column: "pd.Series[Any]") -> str:
    values = column.dropna()
    if isinstance(values.dtype, pd.CategoricalDtype):
        values = values.astype(values.dtype.categories.dtype)
    inferred = pd.api.types.infer_dtype(values)
    if inferred not in _TYPES:
        held = ", ".join(sorted({type(value).__name__ for value in values}))
        raise DataError(
            f"The column {column.name!r} holds values of type {held}, which fit no one SQL type. "
            "Convert it first, for example with astype(str)."
        )
    if (
        inferred == "integer"
        and len(values)
        and max(-int(values.min()) - 1, int(values.max())) >= 2**63
    ):
        return "numeric"
    if inferred == "floating" and str(values.dtype).lower() in ("float16", "float32"):
        return "float4"
    if inferred == "date" and any(isinstance(value, datetime.datetime) for value in values):
        raise DataError(
            f"The column {column.name!r} mixes dates and timestamps. "
            "Convert it first, for example with pandas.to_datetime."
        )
    if _TYPES[inferred] in ("timestamp", "time") and _has_zone(values):
        return f"{_TYPES[inferred]}tz"
    return _TYPES[inferred]


def _has_zone(moments: "pd.Series[Any]") -> bool:
    if moments.dtype != object:
        return isinstance(moments.dtype, pd.DatetimeTZDtype)
    zoned = {moment.tzinfo is not None for moment in moments}
    if len(zoned) > 1:
        raise DataError(
            f"The column {moments.name!r} mixes times with and without a zone. "
            "Convert it first, for example with pandas.to_datetime(..., utc=True)."
        )
    return zoned.pop()
