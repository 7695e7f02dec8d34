"""Brings a plan's rows into pandas."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from oml_pg.db.packed import batches, pack, unpack
from oml_pg.frame.plan import Column, Rows, raw, render
from oml_pg.frame.types import WORDS, Kind


def fetch_frame(rows: Rows, columns: Sequence[Column]) -> pd.DataFrame:
    floats = [index for index, column in enumerate(columns) if column.type.name == "float8"]
    others = sorted(set(range(len(columns))) - set(floats))
    outputs = [_readable(columns[index]) for index in others]
    outputs.append(pack(columns[index].sql for index in floats))
    fields: list[list[Any]] = [[] for _ in others]
    blocks = [np.empty((0, len(floats)))]
    with rows.session.transaction() as connection:
        # Two pulls of one table must list its rows alike, even beside another scan of it.
        connection.execute("SET LOCAL synchronize_seqscans = off")
        query = render(rows.select(*map(raw, outputs)))
        for batch in batches(connection, query, len(columns)):
            for position, field in enumerate(fields):
                field.extend([row[position] for row in batch])
            if floats:
                blocks.append(unpack([row[-1] for row in batch], len(floats)))
    data: dict[int, Any] = dict(zip(floats, np.concatenate(blocks).T, strict=True))
    for index, field in zip(others, fields, strict=True):
        data[index] = _to_series(field, columns[index])
    frame = pd.DataFrame({index: data[index] for index in range(len(columns))})
    frame.columns = pd.Index([column.name for column in columns])
    return frame


def _readable(column: Column) -> str:
    """The driver has no binary reader for enums, extension types and a few built-in ones."""
    known = column.type.schema == "pg_catalog" and column.type.name not in ("money", "xml")
    return column.sql if known else f"{column.sql}::text"


def _to_series(values: list[Any], column: Column) -> "pd.Series[Any]":
    kind = column.type.kind
    if kind is Kind.INTEGER:
        return pd.Series(values, dtype="Int64" if None in values else "int64")
    if kind is Kind.BOOLEAN:
        return pd.Series(values, dtype="boolean" if None in values else "bool")
    if kind is Kind.DECIMAL and any(value is not None and _is_long(value) for value in values):
        return pd.Series(values, dtype=object)
    if kind in (Kind.FLOAT, Kind.DECIMAL):
        return pd.Series(values, dtype="float64")
    if kind is Kind.TIMESTAMP:
        return pd.Series(pd.to_datetime(values, utc=column.type.name == "timestamptz"))
    return pd.Series(values, dtype=None if kind in WORDS else object)


def _is_long(number: Any) -> bool:
    """Whether a float would lose whole digits, as it does for a long numeric id."""
    return bool(number.is_finite() and abs(number) > 2**53)
