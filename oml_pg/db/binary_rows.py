"""Moves many float8 values as one field a row, so that no cell becomes a Python object."""

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oml_pg.db.connection import Connection

# array_send writes a 20-byte header, then each element behind its length. Its time goes by the
# element, so the values travel four at a time, as the end points of line segments.
_HEADER = "V20"
_SEGMENT = np.dtype([("length", ">i4"), ("values", ">f8", (4,))])
# Batches that fit the processor's cache were the fastest.
_BATCH_CELLS = 100_000

COPY_NULL = struct.pack(">i", -1)
COPY_HEADER = b"PGCOPY\n\xff\r\n\0" + bytes(8)
COPY_TRAILER = struct.pack(">h", -1)


class Piece(str):
    """SQL that reads one piece of a costly value, such as one word of a text that must be split.

    It is valid as it stands. Where several pieces meet, `sharing` computes their whole only once.
    """

    given: str
    whole: str
    read: Callable[[str], str]

    def __new__(cls, given: str, whole: str, read: Callable[[str], str]) -> "Piece":
        """`whole` is computed from `given`, and `read` gives the piece from SQL for the whole."""
        piece = super().__new__(cls, read(whole))
        piece.given, piece.whole, piece.read = given, whole, read
        return piece


def sharing(expressions: Iterable[str], combine: Callable[[list[str]], str]) -> str:
    """`combine(expressions)`, with each whole computed once a row."""
    names: dict[str, str] = {}
    combined = combine(
        [
            sql.read(f"oml_pg_shared.{names.setdefault(sql.whole, f'w{len(names)}')}")
            if isinstance(sql, Piece)
            else sql
            for sql in expressions
        ]
    )
    wholes = ", ".join(f"{whole} AS {name}" for whole, name in names.items())
    # OFFSET keeps the planner from copying a whole back into each of its pieces.
    shared = f"(SELECT {combined} FROM (SELECT {wholes} OFFSET 0) AS oml_pg_shared)"
    return shared if names else combined


def pack(expressions: Iterable[str]) -> str:
    """SQL for one bytea that holds all the float8 expressions, with NULL as NaN."""
    return sharing(expressions, _as_segments)


def _as_segments(expressions: Iterable[str]) -> str:
    values = iter([f"coalesce({expression}, 'NaN')" for expression in expressions])
    segments = ", ".join(
        "pg_catalog.lseg(pg_catalog.point({}, {}), pg_catalog.point({}, {}))".format(*four)
        for four in zip_longest(values, values, values, values, fillvalue="0")
    )
    return f"pg_catalog.array_send(ARRAY[{segments}]::pg_catalog.lseg[])"


def unpack(fields: Sequence[bytes], width: int) -> NDArray[np.float64]:
    """One matrix row for each packed field."""
    layout = np.dtype([("header", _HEADER), ("segments", _SEGMENT, (-(-width // 4),))])
    padded = np.frombuffer(b"".join(fields), layout)["segments"]["values"].astype(np.float64)
    return np.ascontiguousarray(padded.reshape(len(fields), -1)[:, :width])


def batches(connection: Connection, query: str, width: int) -> Iterator[list[tuple[Any, ...]]]:
    """The rows of `query` through a server-side cursor. Call it inside a transaction."""
    # Compiling a wide select list costs more than it saves, and every row is wanted.
    connection.execute("SET LOCAL jit = off; SET LOCAL cursor_tuple_fraction = 1")
    with connection.cursor("oml_pg_rows", binary=True) as cursor:
        cursor.execute(query)
        while rows := cursor.fetchmany(max(100, _BATCH_CELLS // (width + 4))):
            yield rows


def copy_binary(
    connection: Connection, table: str, pieces: Iterable[bytes], freeze: bool = False
) -> None:
    """Add rows that are already laid out in COPY's binary format."""
    statement = f"COPY {table} FROM STDIN (FORMAT binary, FREEZE {freeze})"
    with connection.cursor().copy(statement) as copy:
        copy.write(b"".join([COPY_HEADER, *pieces, COPY_TRAILER]))


def with_lengths(values: NDArray[Any], dtype: str) -> NDArray[np.void]:
    """Each value behind its length, as COPY's fields and an array's elements are sent."""
    fields = np.empty(values.shape, [("length", ">i4"), ("value", dtype)])
    fields["length"], fields["value"] = np.dtype(dtype).itemsize, values
    return fields
