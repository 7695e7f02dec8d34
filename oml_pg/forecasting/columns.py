"""SQL for a source's time, target and covariates as numbers."""

from oml_pg.db.quoting import literal
from oml_pg.errors import DataError
from oml_pg.forecasting.layout import Covariate
from oml_pg.frame.canonical import as_number, as_text
from oml_pg.frame.plan import Column
from oml_pg.frame.types import MOMENTS, NUMBERS, TIMESTAMPTZ, WORDS, Kind

AMOUNTS = NUMBERS | {Kind.BOOLEAN, Kind.MONEY, Kind.INTERVAL}
KEYS = NUMBERS | WORDS | {Kind.BOOLEAN, Kind.DATE}
ISO = r"\s*[0-9]{4}-[0-9]{2}(-[0-9]{2}([ T][0-9]{2}:[0-9]{2}(:[0-9.]{2,})?)?)?\s*"
_YEARS_1_TO_9999 = "BETWEEN '0001-01-02' AND '9999-12-30'"


def time_sql(column: Column, written: str | None, zone: str | None) -> str:
    """A time as `Grid` takes it, or NULL. Without `zone`, a zoned time is in UTC."""
    value, kind = column.sql, column.type.kind
    if written == "ISO":
        text = f"nullif(btrim({value}::text), '')"
        value = f"({text} || CASE length({text}) WHEN 7 THEN '-01' ELSE '' END)::timestamp"
    elif written:
        value = f"to_date({as_text(value, kind)}, {literal(written)})::timestamp"
    elif kind is Kind.DATE:
        days = f"({value} - date '1970-01-01') * 86400::float8"
        return f"CASE WHEN {value} {_YEARS_1_TO_9999} THEN {days} END"
    elif kind not in MOMENTS:
        return f"CASE WHEN {value} BETWEEN -1e15 AND 1e15 THEN {as_number(value, kind)} END"
    local = (
        f"({value} AT TIME ZONE {literal(zone)})" if zone and column.type == TIMESTAMPTZ else value
    )
    return f"CASE WHEN {value} {_YEARS_1_TO_9999} THEN {as_number(local, Kind.TIMESTAMP)} END"


def amount_sql(column: Column, role: str) -> str:
    """NULL for NaN and infinity too."""
    if column.type.kind not in AMOUNTS:
        raise DataError(
            f"The column {column.name!r} has the type {column.type.shown}, and {role} is a number.",
            "Convert it in a view, or name another.",
        )
    number = as_number(column.sql, column.type.kind)
    if column.type.kind in (Kind.INTEGER, Kind.BOOLEAN):
        return number
    return f"CASE WHEN abs({number}) <= 1e30 THEN {number} END"


def text_sql(value: str, kind: Kind) -> str:
    """Text that casts back to the same value, whatever the session's settings."""
    return f"to_char({value}, 'YYYY-MM-DD')" if kind is Kind.DATE else as_text(value, kind)


def covariate_sql(column: Column, covariate: Covariate) -> str:
    """A number, or a category's text."""
    if covariate.levels is None:
        return amount_sql(column, "what the model learned from")
    return text_sql(column.sql, column.type.kind)


def coded_sql(value: str, covariate: Covariate) -> str:
    """What `covariate_sql` gave, as a number."""
    if (levels := covariate.levels) is None:
        return value
    code = f"coalesce(array_position({literal(list(levels))}::text[], {value}), {len(levels) + 1})"
    return f"(CASE WHEN {value} <> '' THEN {code} ELSE 0 END)::float8"
