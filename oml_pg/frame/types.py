"""What the package needs to know about a column's PostgreSQL type."""

from dataclasses import dataclass
from enum import StrEnum

from oml_pg.db.quoting import identifier


class Kind(StrEnum):
    INTEGER = "integer"
    FLOAT = "float"
    DECIMAL = "decimal"
    BOOLEAN = "boolean"
    TEXT = "text"
    LABEL = "label"  # Enums and uuids: named values that are not free text.
    DATE = "date"
    TIMESTAMP = "timestamp"
    OTHER = "other"


NUMBERS = frozenset({Kind.INTEGER, Kind.FLOAT, Kind.DECIMAL})
WORDS = frozenset({Kind.TEXT, Kind.LABEL})
MOMENTS = frozenset({Kind.DATE, Kind.TIMESTAMP})

_BUILT_IN = {
    "int2": Kind.INTEGER,
    "int4": Kind.INTEGER,
    "int8": Kind.INTEGER,
    "float4": Kind.FLOAT,
    "float8": Kind.FLOAT,
    "numeric": Kind.DECIMAL,
    "bool": Kind.BOOLEAN,
    "uuid": Kind.LABEL,
    "date": Kind.DATE,
    "timestamp": Kind.TIMESTAMP,
    "timestamptz": Kind.TIMESTAMP,
}
_BY_CATEGORY = {"S": Kind.TEXT, "E": Kind.LABEL}


@dataclass(frozen=True)
class ColumnType:
    """A type by name. A domain appears as its base type."""

    schema: str
    name: str
    kind: Kind

    @classmethod
    def classify(cls, schema: str, name: str, category: str) -> "ColumnType":
        known = _BUILT_IN.get(name) if schema == "pg_catalog" else None
        return cls(schema, name, known or _BY_CATEGORY.get(category, Kind.OTHER))

    @property
    def sql(self) -> str:
        return identifier(self.schema, self.name)


BOOLEAN = ColumnType("pg_catalog", "bool", Kind.BOOLEAN)
INT4 = ColumnType("pg_catalog", "int4", Kind.INTEGER)
INT8 = ColumnType("pg_catalog", "int8", Kind.INTEGER)
FLOAT8 = ColumnType("pg_catalog", "float8", Kind.FLOAT)
