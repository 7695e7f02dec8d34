"""Values of another type than a model was trained on, where their meaning is plain.

A file that is loaded apart can come out so: zip codes as bigint, an empty column as text.
"""

from oml_pg.db.quoting import literal
from oml_pg.features.formats import trimmed
from oml_pg.features.written_times import ISO_CLOCK, ISO_DAY, ISO_ZONE
from oml_pg.frame.canonical import as_text
from oml_pg.frame.types import NUMBERS, NUMERIC, WORDS, ColumnType, Kind

TEXT_TYPES = ("text", "varchar")
NO_VALUE = r"^\s*(|-|[?]|na|n/a|#n/a|nan|null|none|\\n)\s*$"
"""In lower case."""
_NUMERAL = "[-+]?(([0-9]{1,99}([.][0-9]{0,99})?|[.][0-9]{1,99})(e[-+]?[0-9]{1,3})?|inf|infinity)"
_PLAIN = {
    **dict.fromkeys(("int2", "int4", "int8", "float4", "float8", "numeric"), _NUMERAL),
    "bool": "t|true|y|yes|1|f|false|n|no|0",
    "date": ISO_DAY,
    "timestamp": f"{ISO_DAY}[t ]{ISO_CLOCK}",
    "timestamptz": f"{ISO_DAY}[t ]{ISO_CLOCK}{ISO_ZONE}",
    "time": ISO_CLOCK,
}


def takes_text(trained: ColumnType) -> bool:
    """Whether text is converted for this type, which then is judged value by value."""
    return trained.kind not in {*WORDS, Kind.OTHER}


def type_from_text(trained: ColumnType) -> ColumnType:
    if trained.kind is Kind.TAGS:
        return ColumnType("pg_catalog", "_text", Kind.TAGS)
    return NUMERIC if trained.kind in NUMBERS else trained


def from_text(value: str, trained: ColumnType) -> tuple[str, str]:
    """SQL for the value in `type_from_text`, and the condition that its meaning is not plain."""
    text, wanted = f"pg_catalog.lower({trimmed(value)})", type_from_text(trained).sql
    is_unclear = f"{text} !~ {literal(NO_VALUE)}"
    if trained.name not in _PLAIN:
        return f"NULL::{wanted}", is_unclear
    is_plain = f"{text} ~ {literal(f'^(?:{_PLAIN[trained.name]})$')}"
    return f"CASE WHEN {is_plain} THEN {text}::{wanted} END", f"NOT {is_plain} AND {is_unclear}"


def to_text(value: str, given: ColumnType, mark: str) -> str:
    """A number or a time as text that a model reads alike. `mark` is SQL for the decimal mark."""
    if given.kind in NUMBERS:
        # A real's own cast to numeric keeps six digits: too few for a code, right for a fraction.
        if given.name == "float4":
            whole = f"WHEN {value} = pg_catalog.trunc({value}) THEN ({value} + 0)::numeric"
            value = f"CASE {whole} ELSE ({value})::numeric END"
        return f"pg_catalog.replace(nullif({as_text(value, Kind.DECIMAL)}, 'NaN'), '.', {mark})"
    if given.name == "timestamptz":
        value = f"pg_catalog.timezone('UTC', {value})"
    return f"(pg_catalog.to_jsonb({value}) #>> '{{}}')"
