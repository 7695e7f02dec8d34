"""Sends a pandas frame's rows, or a staged file's, to a table by COPY."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import psycopg
from numpy.typing import NDArray
from psycopg.pq import Format

from oml_pg.db.binary_rows import COPY_HEADER, COPY_NULL, COPY_TRAILER, with_lengths
from oml_pg.db.connection import Connection
from oml_pg.db.quoting import identifier
from oml_pg.errors import DataError, Message
from oml_pg.frame.fetch import python_values
from oml_pg.frame.relations import columns_of
from oml_pg.frame.types import NUMBERS, Kind

# The server works on one piece while the next is made.
_CHUNK_CELLS = 50_000
_LEAST_CHUNK_ROWS = 1000
_FIXED = {
    "int8": ">i8",
    "int4": ">i4",
    "int2": ">i2",
    "float8": ">f8",
    "float4": ">f4",
    "bool": "?",
}
_EPOCH = np.datetime64("2000-01-01", "us")
_SETTINGS = "SET LOCAL IntervalStyle = 'postgres'"
_length = struct.Struct(">i").pack


def copy_file(
    connection: Connection, blocks: Iterable[bytes], table: str, names: Iterable[str], freeze: bool
) -> None:
    # With the year first, the server refuses 01/02/2024 where it would otherwise guess.
    connection.execute(f"{_SETTINGS}; SET LOCAL DateStyle = 'ISO, YMD'")
    try:
        with _copying(connection, table, names, f"FORMAT csv, FREEZE {freeze}") as copy:
            for block in blocks:
                copy.write(block)
    except psycopg.DataError as error:
        where = (error.diag.context or "").partition(", line ")[2][:200]
        raise DataError(
            f"A value does not fit its column: {error.diag.message_primary}, in data row {where}.",
            Message("Correct it, or give the column another type: with {dbtypes=} in a new table."),
        ) from None


def copy_frame(
    connection: Connection, data: pd.DataFrame, types: Sequence[str], table: str, freeze: bool
) -> None:
    """`types` are those of the columns, and must hold the values as they are."""
    count = struct.pack(">h", len(types))
    with _copying(connection, table, data.columns, f"FORMAT binary, FREEZE {freeze}") as copy:
        copy.write(COPY_HEADER)
        for chunk in _chunks(data):
            fields = np.empty((len(chunk), 1 + len(types)), object)
            fields[:, 0].fill(count)
            for place, (_, values) in enumerate(chunk.items()):
                fields[:, 1 + place] = _fields(connection, values, types[place])
            copy.write(b"".join(fields.ravel().tolist()))
        copy.write(COPY_TRAILER)


def copy_converted(
    connection: Connection, data: pd.DataFrame, inferred: Sequence[str], table: str
) -> None:
    """For columns whose types may differ from those that were `inferred` from the frame."""
    names = ", ".join(map(identifier, data.columns))
    columns = columns_of(connection, f"SELECT {names} FROM {table}")
    types = ["text" if column.type.name == "varchar" else column.type.name for column in columns]
    if all(map(_fits, (values for _, values in data.items()), inferred, types)):
        copy_frame(connection, data, types, table, freeze=False)
        return
    # The server parses each value as its column's type, and refuses one that does not fit.
    data = data.copy()
    for name, found, column in zip(data.columns, inferred, columns, strict=True):
        is_flag = found == "bool" and column.type.kind in NUMBERS
        # pandas keeps integers with gaps as floats.
        if is_flag or (found.startswith("float") and column.type.kind is Kind.INTEGER):
            whole = [
                int(v) if v is not None and v % 1 == 0 else v for v in python_values(data[name])
            ]
            data[name] = pd.Series(whole, index=data.index, dtype=object)
    connection.execute(_SETTINGS)
    with _copying(connection, table, data.columns, "FORMAT text") as copy:
        for chunk in _chunks(data):
            for row in zip(*(python_values(values) for _, values in chunk.items()), strict=True):
                copy.write_row(row)


def _fits(values: "pd.Series[Any]", inferred: str, sql_type: str) -> bool:
    if inferred == "int8" and sql_type in ("int2", "int4"):
        limits, numbers = np.iinfo(_FIXED[sql_type]), values.dropna().to_numpy(np.int64)
        return bool(((limits.min <= numbers) & (numbers <= limits.max)).all())
    return inferred == sql_type


@contextmanager
def _copying(
    connection: Connection, table: str, names: Iterable[str], options: str
) -> Iterator[psycopg.Copy]:
    statement = f"COPY {table} ({', '.join(map(identifier, names))}) FROM STDIN ({options})"
    try:
        with connection.cursor().copy(statement) as copy:
            yield copy
    except psycopg.errors.ProgramLimitExceeded as error:
        raise DataError(
            f"PostgreSQL: {error.diag.message_primary}. A row holds about 1,000 8-byte numbers.",
            Message("Give columns the 4-byte type real with {dbtypes=}."),
        ) from None


def _chunks(data: pd.DataFrame) -> Iterator[pd.DataFrame]:
    step = max(_LEAST_CHUNK_ROWS, _CHUNK_CELLS // data.shape[1])
    return (data.iloc[start : start + step] for start in range(0, len(data), step))


def _fields(connection: Connection, values: "pd.Series[Any]", sql_type: str) -> NDArray[np.object_]:
    """Each value in COPY's binary form, behind its length."""
    present = values.notna().to_numpy()
    fields = np.empty(len(values), object)
    if not present.all():
        fields.fill(COPY_NULL)
        values = values[present]
    if sql_type in _FIXED:
        fields[present] = _fixed(values.to_numpy(), _FIXED[sql_type])
    elif values.dtype.kind == "M" and sql_type.startswith("timestamp"):
        moments = values.to_numpy("datetime64[us]")
        fields[present] = _fixed((moments - _EPOCH).view(np.int64), ">i8")
    elif sql_type == "text":
        texts = values.tolist()
        encoded = {text: _length(len(raw := text.encode())) + raw for text in set(texts)}
        fields[present] = np.fromiter(map(encoded.__getitem__, texts), object, len(texts))
    else:
        adapters = connection.adapters
        dumper = adapters.get_dumper_by_oid(adapters.types[sql_type].oid, Format.BINARY)
        dump: Any = dumper(type(None), connection).dump
        dumped = (_length(len(raw)) + raw for raw in map(dump, values.tolist()))
        fields[present] = np.fromiter(dumped, object, len(values))
    return fields


def _fixed(values: NDArray[Any], layout: str) -> NDArray[np.object_]:
    fields = with_lengths(values, layout)
    return fields.view(f"V{fields.itemsize}").astype(object)
