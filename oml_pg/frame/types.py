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
    TIME = "time"
    INTERVAL = "interval"
    MONEY = "money"
    JSON = "json"
    VECTOR = "vector"  # Arrays of numbers.
    TAGS = "tags"  # Arrays of text, enums or uuids.
    OTHER = "other"


NUMBERS = frozenset({Kind.INTEGER, Kind.FLOAT, Kind.DECIMAL})
WORDS = frozenset({Kind.TEXT, Kind.LABEL})
MOMENTS = frozenset({Kind.DATE, Kind.TIMESTAMP})
TIMES = MOMENTS | {Kind.TIME, Kind.INTERVAL}
ARRAYS = frozenset({Kind.VECTOR, Kind.TAGS})
CONTAINERS = ARRAYS | {Kind.JSON}


class Family(StrEnum):
    """Types whose values can be compared with each other."""

    NUMBER = "numbers"
    BOOLEAN = "booleans"
    STRING = "strings"
    BYTES = "bytes"
    DATETIME = "dates or times"
    TIMEDELTA = "intervals"
    OTHER = "values of another type"


_FAMILIES = {
    **dict.fromkeys(NUMBERS, Family.NUMBER),
    **dict.fromkeys(WORDS, Family.STRING),
    **dict.fromkeys(MOMENTS, Family.DATETIME),
    Kind.BOOLEAN: Family.BOOLEAN,
}
_OTHER_FAMILIES = {"bytea": Family.BYTES, "interval": Family.TIMEDELTA}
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
    "time": Kind.TIME,
    "timetz": Kind.TIME,
    "interval": Kind.INTERVAL,
    "money": Kind.MONEY,
    "json": Kind.JSON,
    "jsonb": Kind.JSON,
    **dict.fromkeys(("_int2", "_int4", "_int8", "_float4", "_float8", "_numeric"), Kind.VECTOR),
    "_uuid": Kind.TAGS,
}
# pg_type.typcategory; for an array, followed by that of its elements.
_BY_CATEGORY = {"S": Kind.TEXT, "E": Kind.LABEL, "AS": Kind.TAGS, "AE": Kind.TAGS}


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

    @property
    def portable_sql(self) -> str:
        """With text for an enum, whose type need not exist where a model scores."""
        return {Kind.LABEL: "text", Kind.TAGS: "text[]"}.get(self.kind) or self.sql

    @property
    def is_pgvector(self) -> bool:
        """Known by name, and read through its cast to real[], so the extension is not needed."""
        return self.kind is Kind.OTHER and self.name in ("vector", "halfvec")

    @property
    def element(self) -> str:
        """The name of an array's element type, and of any other type itself."""
        return self.name.removeprefix("_") if self.kind in ARRAYS else self.name

    @property
    def shown(self) -> str:
        return f"{self.name[1:]}[]" if self.name.startswith("_") else self.name

    @property
    def family(self) -> Family:
        return _FAMILIES.get(self.kind) or _OTHER_FAMILIES.get(self.name, Family.OTHER)


BOOLEAN = ColumnType("pg_catalog", "bool", Kind.BOOLEAN)
INT4 = ColumnType("pg_catalog", "int4", Kind.INTEGER)
INT8 = ColumnType("pg_catalog", "int8", Kind.INTEGER)
FLOAT8 = ColumnType("pg_catalog", "float8", Kind.FLOAT)
NUMERIC = ColumnType("pg_catalog", "numeric", Kind.DECIMAL)
TEXT = ColumnType("pg_catalog", "text", Kind.TEXT)
BYTEA = ColumnType("pg_catalog", "bytea", Kind.OTHER)
INTERVAL = ColumnType("pg_catalog", "interval", Kind.INTERVAL)
DATE = ColumnType("pg_catalog", "date", Kind.DATE)
TIMESTAMP = ColumnType("pg_catalog", "timestamp", Kind.TIMESTAMP)
TIMESTAMPTZ = ColumnType("pg_catalog", "timestamptz", Kind.TIMESTAMP)
