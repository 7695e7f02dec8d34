"""From a caller's row, or a JSON object, to the two arrays that a version's core takes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby

from oml_pg.db.binary_rows import Piece, sharing
from oml_pg.db.connection import Connection
from oml_pg.db.quoting import identifier, literal
from oml_pg.features.conversions import to_text
from oml_pg.features.expressions import Feature, by_column, decimal_mark_sql
from oml_pg.features.values import document_sql
from oml_pg.frame.canonical import as_number, stored_amount, within_range
from oml_pg.frame.types import ARRAYS, MOMENTS, NUMBERS, NUMERIC, WORDS, Kind
from oml_pg.scoring.sql.program import INLINED, PINNED, Definition, Names, chain
from oml_pg.scoring.sql.readers import ReadFeature
from oml_pg.scoring.sql.type_checks import (
    json_check,
    json_value,
    row_check,
    takes_json_numbers,
)

_TYPES_OF_ANY_ROW = ['"any"', "record", "anyelement", "anynonarray", "anycompatible"]
_MAX_INLINED_COLUMNS = 200


@dataclass(frozen=True)
class RowInputs:
    """SQL over the function's first argument."""

    numbers: str
    texts: str
    values: dict[str, str]
    """By column, its value as it is."""


def input_arrays(features: Sequence[Feature], inputs: Sequence[str]) -> tuple[str, str]:
    """The numbers and the texts among `inputs`, which are each feature's `input_sql`."""
    pairs = list(zip(features, inputs, strict=True))
    return (
        _array([(f, sql) for f, sql in pairs if f.levels is None], "float8"),
        _array([(f, sql) for f, sql in pairs if f.levels is not None], "text"),
    )


def _array(pairs: Sequence[tuple[Feature, str]], element: str) -> str:
    def listed(values: Sequence[str]) -> str:
        return f"ARRAY[{', '.join(values)}]::pg_catalog.{element}[]"

    def call(pair: tuple[Feature, str]) -> str | None:
        feature, sql = pair
        if isinstance(feature, ReadFeature) and isinstance(sql, Piece):
            return f"{feature.function}({sql.given})"
        return None

    def joined(reader: str | None, run: list[tuple[Feature, str]]) -> str:
        if not reader:
            return sharing([sql for _, sql in run], listed)
        # Drift asks for a date without its parts, which follow it.
        return reader if run[0][0].content else f"({reader})[:{len(run)}]"

    runs = [joined(reader, list(run)) for reader, run in groupby(pairs, call)]
    return chain("||", runs) if len(runs) > 1 else (runs or [listed([])])[0]


def row_functions(
    connection: Connection,
    features: Sequence[Feature],
    names: Names,
    role: str,
    result: str,
    answer: Callable[[RowInputs], str],
) -> list[Definition]:
    """The functions for rows and for JSON. They run with the caller's rights."""
    # A function of its own, or the parser would stumble over a wrong type before it is named.
    # The row of a subquery has no named type, so only JSON can tell its columns.
    checked = (
        f"SELECT CASE WHEN {row_check(names)} THEN {names(f'row_{role}')}($1)"
        f" ELSE {names(f'record_{role}')}($1) END"
    )
    as_json = f"SELECT {names(role)}(pg_catalog.to_jsonb($1))"
    return [
        (f"record_{role}", "anyelement", f"{result} {INLINED} SET extra_float_digits = 1", as_json),
        unchecked_row_function(connection, features, f"row_{role}", result, answer),
        (role, "anyelement", f"{result} {INLINED}", checked),
        json_function(features, role, result, answer),
    ]


def json_function(
    features: Sequence[Feature], role: str, result: str, answer: Callable[[RowInputs], str]
) -> Definition:
    settings = f"{PINNED} SET TimeZone = UTC SET DateStyle = YMD"
    returns = f"{result} LANGUAGE plpgsql STABLE STRICT {settings}"
    return role, "jsonb", returns, _json_body(features, answer)


def unchecked_row_function(
    connection: Connection,
    features: Sequence[Feature],
    role: str,
    result: str,
    answer: Callable[[RowInputs], str],
) -> Definition:
    """For a caller that has checked the row's types."""
    if any(f.content and not isinstance(f, ReadFeature) for f in features):
        raise ValueError("Keys from rows would stand in a function's body. Use with_readers.")
    # Where a row lacks the column, PostgreSQL would silently read (row).count as count(row).
    # Bare names avoid that, at the price of not being inlined.
    is_ambiguous = connection.execute(
        "SELECT FROM pg_catalog.pg_proc WHERE proname = ANY (%s::name[])"
        " AND pronargs - pronargdefaults <= 1 AND proargtypes[0] = ANY (%s::text[]::regtype[])",
        [[f.stored_as or f.column for f in features], _TYPES_OF_ANY_ROW],
    ).rowcount
    # For each (row).column, the parser copies the description of all columns.
    is_bare = is_ambiguous or len(by_column(features)) > _MAX_INLINED_COLUMNS
    prefix, source = ("", " FROM (SELECT ($1).*) AS oml_pg_row") if is_bare else ("($1).", "")

    values = {f.column: prefix + identifier(f.stored_as or f.column) for f in features}
    # IS NULL would also hold for a row of NULLs. The fields spare most rows being put together.
    is_absent = " AND ".join(
        f"{value} IS NOT DISTINCT FROM NULL" for value in [*list(values.values())[:2], "$1"]
    )
    arrays = input_arrays(features, [f.input_sql(values[f.column]) for f in features])
    values |= {f.column: document_sql(values[f.column]) for f in features if f.type.name == "json"}
    found = answer(RowInputs(*arrays, values))
    body = f"SELECT CASE WHEN {is_absent} THEN NULL ELSE {found} END{source}"
    return role, "anyelement", f"{result} {INLINED}", body


def _json_body(features: Sequence[Feature], answer: Callable[[RowInputs], str]) -> str:
    columns = by_column(features)
    variables, read, values = [], {}, {}
    for number, (column, own) in enumerate(columns.items(), 1):
        name = f"oml_pg_{number}"
        sql_type, value, kind, shown = _from_json(own)
        variables.append(f"{name} {sql_type} := {value};")
        read[column], values[column] = (name, kind), shown or name
    arrays = input_arrays(features, [f.input_sql(*read[f.column]) for f in features])
    return f"""BEGIN
    {keys_check(features)}
    {json_check(features)}
    DECLARE {" ".join(variables)}
    BEGIN
        RETURN {answer(RowInputs(*arrays, values))};
    END;
END"""


def keys_check(features: Sequence[Feature]) -> str:
    """A PL/pgSQL block that refuses the object $1 if it lacks a column."""
    columns = by_column(features)
    keys = f"{literal([own[0].stored_as or column for column, own in columns.items()])}::text[]"
    return f"""DECLARE
    oml_pg_lacking text;
BEGIN
    IF jsonb_typeof($1) <> 'object' OR NOT $1 ?& {keys} THEN
        SELECT string_agg(key, ', ') INTO oml_pg_lacking
        FROM unnest({keys}, {literal(list(columns))}::text[]) AS needed (key, other)
        WHERE coalesce($1 -> key, $1 -> other) IS NULL;
        IF oml_pg_lacking IS NOT NULL THEN
            RAISE undefined_column USING
                MESSAGE = 'The JSON object lacks keys that the model needs: ' || oml_pg_lacking,
                HINT = 'Give null for a value that is unknown.';
        END IF;
    END IF;
END;"""


def _from_json(own: Sequence[Feature]) -> tuple[str, str, Kind, str | None]:
    """A variable's type, value and kind for one column, and the value to show if that is another.

    The type is the widest of its family, so that the column may have been widened. Money and
    intervals are parsed under the session's own settings, which `to_jsonb` printed them with.
    """
    trained, (node, text) = own[0].type, json_value(own[0])
    if trained.kind in NUMBERS:
        return "numeric", f"{text}::numeric", Kind.DECIMAL, None
    if trained.kind in WORDS:
        if takes_json_numbers(own):
            numeral = f"WHEN 'number' THEN {to_text(text, NUMERIC, decimal_mark_sql(own))}"
            text = f"CASE jsonb_typeof({node}) {numeral} ELSE {text} END"
        return "text", text, Kind.TEXT, None
    if trained.kind is Kind.JSON:
        return "jsonb", node, Kind.JSON, None
    if trained.kind is Kind.MONEY:
        printed = f"WHEN 'string' THEN {stored_amount(f'{text}::money')}"
        amount = f"CASE jsonb_typeof({node}) {printed} ELSE {text}::numeric END"
        return "numeric", amount, Kind.DECIMAL, node
    if trained.kind in MOMENTS:
        # Neither type holds all values of the other.
        seconds = (
            f"CASE WHEN strpos({text}, ':') > 0"
            f" THEN {as_number(f'{text}::timestamptz', Kind.TIMESTAMP)}"
            f" ELSE {as_number(f'{text}::date', Kind.DATE)} END"
        )
        return "float8", seconds, Kind.FLOAT, f"{text}::{trained.sql}"
    if trained.is_pgvector:
        # Its text is a JSON array, which to_jsonb gives as a string.
        array = f"CASE WHEN jsonb_typeof({node}) = 'string' THEN {text}::jsonb ELSE {node} END"
        elements = f"jsonb_array_elements_text({array}) AS given (x)"
        reals = f"ARRAY(SELECT {within_range('x::numeric', 'float4')} FROM {elements})"
        return "float4[]", f"CASE WHEN {text} IS NOT NULL THEN {reals} END", Kind.VECTOR, node
    if trained.kind in ARRAYS:
        element = "bpchar" if trained.element == "bpchar" else "text"
        array = "numeric[]" if trained.kind is Kind.VECTOR else f"{element}[]"
        record = f"jsonb_to_record(jsonb_build_object('a', {node})) AS given (a {array})"
        return array, f"(SELECT a FROM {record})", trained.kind, None
    return trained.sql, f"{text}::{trained.sql}", trained.kind, None
