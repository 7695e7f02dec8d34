"""A PL/pgSQL function body under construction, with the constants that it reads."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oml_pg.dataset import LARGEST_INPUT
from oml_pg.db.binary_rows import with_lengths
from oml_pg.db.quoting import float_literal, identifier

PARAMETER_TYPES = {
    "scalar": "float8",
    "threshold": "float8",
    "floats": "float8[]",
    "integers": "integer[]",
    "bits": "varbit",
    "vocabulary": "jsonb",
    "texts": "text[]",
}
"""The columns of a version's parameter table. Each row fills one of them, or is a record."""
RECORD = "record"
"""Stands for the further columns p1, p2, ..., which are points."""
PINNED = "PARALLEL SAFE SET search_path = pg_catalog, pg_temp"
AS_OWNER = f"LANGUAGE plpgsql SECURITY DEFINER {PINNED}"
INLINED = "LANGUAGE sql STABLE PARALLEL SAFE"
_TERMS_PER_GROUP = 64

Definition = tuple[str, str, str, str]
"""A function's role, its parameters, its result with its attributes, and its body."""


@dataclass(frozen=True)
class Names:
    """The names of one version's objects."""

    schema: str
    version_id: int

    def bare(self, role: str) -> str:
        return f"oml_v{self.version_id}_{role}"

    def __call__(self, role: str) -> str:
        return identifier(self.schema, self.bare(role))


class CleanedFeature(str):
    """SQL for a feature that is NaN where `raw` is NULL or absurdly large."""

    raw: str

    def __new__(cls, raw: str) -> "CleanedFeature":
        sql = f"(CASE WHEN abs({raw}) <= {float_literal(LARGEST_INPUT)} THEN {raw} ELSE 'NaN' END)"
        cleaned = super().__new__(cls, sql)
        cleaned.raw = raw
        return cleaned


class Program:
    """Nothing fitted stands in the body, which anyone may read. It is a parameter."""

    def __init__(self, names: Names, prefix: str = "") -> None:
        self.names = names
        self.prefix = prefix
        """Of the roles of the parameter table and its accessors."""
        self.parameters: list[tuple[str, bytes]] = []
        """A column of the parameter table, and its value in COPY's binary form."""
        self.levelled: frozenset[object] = frozenset()
        """The operators whose quantile's level is an argument, in place of their own."""
        self._slots: dict[tuple[str, bytes], int] = {}
        self._declarations: list[str] = []
        self._statements: list[str] = []
        self._variables: dict[str, str] = {}

    def taking_level(self, levelled: frozenset[object]) -> "Program":
        """Another body, which shares this one's parameters."""
        other = Program(self.names, self.prefix)
        other.parameters, other._slots, other.levelled = self.parameters, self._slots, levelled
        return other

    def declare(self, sql_type: str) -> str:
        name = f"v{len(self._declarations)}"
        self._declarations.append(f"{name} {sql_type};")
        return name

    def add(self, statement: str) -> None:
        self._statements.append(statement)

    def bind(self, expression: str, sql_type: str = "float8") -> str:
        """A variable with this value, so that it is computed once however often it is used."""
        if expression.isidentifier():
            return expression
        if expression not in self._variables:
            self._variables[expression] = name = self.declare(sql_type)
            self.add(f"{name} := {expression};")
        return self._variables[expression]

    def body(self, result: str) -> str:
        lines = ["DECLARE", *self._declarations, "BEGIN", *self._statements, f"RETURN {result};"]
        return "\n".join([*lines, "END"])

    def scalar(self, value: float) -> str:
        return self._parameter("scalar", struct.pack(">d", value))

    def threshold(self, value: float) -> str:
        """The one parameter that `oml.set_threshold` changes. Read it only in PL/pgSQL."""
        return self._parameter("threshold", struct.pack(">d", value))

    def floats(self, values: NDArray[Any], first: int = 1) -> str:
        """`first` is the subscript of the first value, in each dimension."""
        return self._parameter("floats", _binary_array(values, ">f8", oid=701, first=first))

    def integers(self, values: NDArray[Any], first: int = 1) -> str:
        return self._parameter("integers", _binary_array(values, ">i4", oid=23, first=first))

    def records(self, rows: NDArray[np.complex128]) -> str:
        """An array with a record for each row, whose fields p1, p2, ... are points."""
        values = [row.tobytes() for row in rows.astype(">c16")]
        key = f"{RECORD} of {rows.shape[1]}", b"".join(values)
        if key not in self._slots:
            self._slots[key] = len(self.parameters) + 1
            self.parameters.extend((RECORD, value) for value in values)
        return f"({self.names(self.prefix + 'records')}({self._slots[key]}, {len(rows)}))"

    def bits(self, packed: bytes) -> str:
        return self._parameter("bits", struct.pack(">i", 8 * len(packed)) + packed)

    def vocabulary(self, document: str) -> str:
        return self._parameter("vocabulary", b"\1" + document.encode())

    def texts(self, values: Sequence[str]) -> str:
        elements = (struct.pack(">i", len(text)) + text for text in map(str.encode, values))
        return self._parameter("texts", _array_header([len(values)], oid=25) + b"".join(elements))

    def _parameter(self, column: str, value: bytes) -> str:
        if (column, value) not in self._slots:
            self.parameters.append((column, value))
            self._slots[column, value] = len(self.parameters)
        return f"({self.names(self.prefix + column)}({self._slots[column, value]}))"


def _array_header(shape: Sequence[int], oid: int, first: int = 1) -> bytes:
    bounds = b"".join(struct.pack(">2i", length, first) for length in shape)
    return struct.pack(">3i", len(shape), 0, oid) + bounds


def _binary_array(values: NDArray[Any], dtype: str, oid: int, first: int) -> bytes:
    return _array_header(values.shape, oid, first) + with_lengths(values, dtype).tobytes()


def chain(operator: str, terms: Sequence[str]) -> str:
    """Terms joined in groups, because the parser's stack grows with the length of a chain."""
    while len(terms) > _TERMS_PER_GROUP:
        starts = range(0, len(terms), _TERMS_PER_GROUP)
        terms = [chain(operator, terms[start : start + _TERMS_PER_GROUP]) for start in starts]
    return f"({f' {operator} '.join(terms)})"
