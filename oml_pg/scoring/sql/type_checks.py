"""SQL that refuses a value which a version would misread, naming its column and both types.

A row's types are checked once, while the statement is planned. JSON has few types, so each value
is checked by its form.
"""

import re
from collections.abc import Iterator, Sequence

from oml_pg.db.connection import Connection, as_json, fetch_row
from oml_pg.db.quoting import literal
from oml_pg.features.conversions import NO_VALUE, TEXT_TYPES
from oml_pg.features.expressions import Feature, accepted_groups, accepted_types, by_column
from oml_pg.frame.types import MOMENTS, NUMBERS, WORDS, Kind
from oml_pg.scoring.sql.program import PINNED, Definition, Names

_MISFIT = "The column %I has the type %s, and the model was trained on %s"
_NUMERAL = r"^\s*[-+]?(([0-9]+[.]?[0-9]*|[.][0-9]+)(e[-+]?[0-9]+)?|nan|inf|infinity)\s*$"
_FLAG = r"^\s*(t|true|y|yes|on|1|f|false|n|no|off|0)\s*$"
_MOMENT = r"^[^:]*[0-9]{4}|infinity|^\s*(now|today|tomorrow|yesterday|epoch)"
_CLOCK = r"^\s*[0-9]+:|^[-0-9]+[T ][0-9]+:"
_OFFSET, _DIGITS_ONLY = r":[0-9.]+ ?[-+][0-9]", r"^[-0-9T :.]+(BC)?$"
_DAY_ONLY = r"^[0-9]{4,}-[0-9]{2}-[0-9]{2}( BC)?$"
_DOCUMENT = r"^\s*([{]\s*[\"}].*|\[.*\]\s*)$"
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]*[1-9])?")


def row_check(names: Names) -> str:
    """True, an error, or false for a row of no named type, whose columns cannot be looked up.

    It is given a constant of the row's type, so the planner folds it.
    """
    return f"{names('fits')}(CASE WHEN false THEN $1 END)"


def row_check_functions(
    connection: Connection, features: Sequence[Feature], names: Names
) -> Iterator[Definition]:
    # A copy, because a version's functions go on without the catalog.
    source = "SELECT prosrc FROM pg_catalog.pg_proc WHERE oid = 'oml.type_group'::regproc"
    (body,) = fetch_row(connection, source)
    yield "type_group", "regtype", f"text LANGUAGE plpgsql STABLE {PINNED}", body

    built_in: dict[str, str] = dict(
        connection.execute(
            "SELECT typname, oid::text FROM pg_catalog.pg_type"
            " WHERE typnamespace = 'pg_catalog'::regnamespace AND typname = ANY (%s::name[])",
            [[*TEXT_TYPES, "_float4", *{feature.type.name for feature in features}]],
        ).fetchall()
    )
    needed = {}  # By column: the types that need no look-up, the readable groups, the trained type.
    for own in by_column(features).values():
        first, trained = own[0], own[0].type
        usual = [built_in.get(trained.name)] if trained.schema == "pg_catalog" else []
        usual += [built_in[name] for name in accepted_types(trained)]
        needed[first.stored_as or first.column] = [usual, accepted_groups(own), trained.shown]
    body = f"""DECLARE
    needed jsonb := {literal(as_json(needed))};
    given record;
BEGIN
    FOR given IN
        SELECT attname, atttypid::regtype, needed -> attname AS needed FROM pg_attribute
        WHERE attrelid = (SELECT typrelid FROM pg_type WHERE oid = pg_typeof($1)) AND attnum > 0
          AND NOT needed -> attname -> 0 ? atttypid::text
    LOOP
        IF NOT given.needed -> 1 ? {names("type_group")}(given.atttypid) THEN
            RAISE datatype_mismatch USING
                MESSAGE = format('{_MISFIT}', given.attname, given.atttypid, given.needed ->> 2),
                HINT = 'Cast it in a view, or train the model again.';
        END IF;
    END LOOP;
    RETURN pg_typeof($1) <> 'record'::regtype;
END"""
    returns = (
        f"boolean LANGUAGE plpgsql IMMUTABLE {PINNED} SET plan_cache_mode = force_generic_plan"
    )
    yield "fits", "anyelement", returns, body


def refusal_function() -> Definition:
    """Takes a text whose meaning is not plain, its column and the trained type."""
    body = f"""BEGIN
    RAISE datatype_mismatch USING
        MESSAGE = format('{_MISFIT}', $2, 'text', $3),
        DETAIL = format('It holds %L.', left($1, 40)),
        HINT = 'Cast it in a view, or train the model again.';
END"""
    return "refuse", "text, text, text", f"boolean LANGUAGE plpgsql STABLE {PINNED}", body


def json_value(feature: Feature) -> tuple[str, str]:
    """SQL for the column's value in the object $1, as jsonb and as text."""
    node, text = f"($1 -> {literal(feature.column)})", f"($1 ->> {literal(feature.column)})"
    if feature.stored_as:
        node = f"coalesce($1 -> {literal(feature.stored_as)}, {node})"
        text = f"({node} #>> '{{}}')"
    return node, text


def json_check(features: Sequence[Feature]) -> str:
    """A PL/pgSQL block that checks the object $1, and makes null of a text such as "n/a"."""
    faults = [
        (condition, own[0], found)
        for own in by_column(features).values()
        for condition, found in _faults(own)
    ]
    if not faults:
        return ""
    tests = " ".join(f"WHEN {condition} THEN {n}" for n, (condition, *_) in enumerate(faults))
    described = [[f.stored_as or f.column, f.column, found, f.type.shown] for _, f, found in faults]
    return f"""DECLARE
        place integer;
        fault jsonb;
        given jsonb;
    BEGIN
        LOOP
            place := CASE {tests} END;
            EXIT WHEN place IS NULL;
            fault := {literal(as_json(described))}::jsonb -> place;
            given := coalesce($1 -> (fault ->> 0), $1 -> (fault ->> 1));
            IF (given #>> '{{}}') COLLATE "C" !~* {literal(NO_VALUE)} THEN
                RAISE datatype_mismatch USING
                    MESSAGE = format('{_MISFIT}', fault ->> 0,
                        coalesce(fault ->> 2, 'JSON ' || jsonb_typeof(given)), fault ->> 3),
                    HINT = 'Write the value as to_jsonb writes that type, or train the model'
                        ' again.';
            END IF;
            $1 := $1 || jsonb_build_object(fault ->> 0, NULL);
        END LOOP;
    END;"""


def takes_json_numbers(own: Sequence[Feature]) -> bool:
    """Whether a column's texts or tags survive as numbers. The tag '007' does not."""
    if own[0].type.kind in WORDS:
        return "numeric" in accepted_groups(own)
    known = _known_texts(own)
    return bool(known) and all(map(_PLAIN_NUMBER.fullmatch, known))


def _known_texts(own: Sequence[Feature]) -> set[str]:
    tags = {f.content.token for f in own if f.content and f.type.kind is Kind.TAGS}
    return {level for feature in own for level in feature.levels or ()} | (tags - {""})


def _faults(own: Sequence[Feature]) -> Iterator[tuple[str, str | None]]:
    """Conditions, none of which a null meets, each with the type that it shows, if not JSON's."""
    trained, (node, text) = own[0].type, json_value(own[0])
    kind, sort = trained.kind, f"jsonb_typeof({node})"

    def lacks(pattern: str) -> str:
        return f'{text} COLLATE "C" !~* {literal(pattern)}'

    def is_none_of(*sorts: str) -> str:
        return f"{sort} <> ALL ({literal([*sorts, 'null'])}::text[])"

    def is_neither(usual: str, written: str) -> str:
        return f"{is_none_of(usual)} AND ({sort} <> 'string' OR {lacks(written)})"

    def holds(condition: str) -> str:
        return f"{node} @? {literal(f'strict $.** ? ({condition})')}"

    if kind in NUMBERS:
        yield is_neither("number", _NUMERAL), None
    elif kind is Kind.BOOLEAN:
        yield f"{sort} <> 'boolean' AND {lacks(_FLAG)}", None
    elif kind in WORDS:
        sorts = ["number"] * takes_json_numbers(own)
        sorts += ["boolean"] * (
            "bool" in accepted_groups(own) or set() < _known_texts(own) <= {"true", "false"}
        )
        yield is_none_of("string", *sorts), None
    elif kind is Kind.JSON:
        # A document in a column that became text, unless the model was trained on strings.
        if not any(f.levels is not None and f.content and not f.content.path for f in own):
            yield f"{sort} = 'string' AND NOT {lacks(_DOCUMENT)}", "text"
    elif kind in (Kind.VECTOR, Kind.TAGS) or trained.is_pgvector:
        yield is_neither("array", "^ *[[{]"), None
        yield holds('@.type() == "boolean" || @.type() == "object"'), None
        if kind is not Kind.TAGS:
            numeral = f'@ like_regex {as_json(_NUMERAL)} flag "i"'
            strings = holds(f'@.type() == "string" && !({numeral})')
            yield f"{sort} = 'array' AND {strings}", "JSON array of strings"
        elif not takes_json_numbers(own):
            yield holds('@.type() == "number"'), "JSON array of numbers"
    elif kind is Kind.MONEY:
        yield is_neither("number", "^[^:]*[0-9][^:]*$"), None
    elif kind is Kind.INTERVAL:
        yield f"{is_none_of('string')} OR {lacks('[0-9]|infinity')}", None
    elif kind in MOMENTS or kind is Kind.TIME:
        yield f"{is_none_of('string')} OR {lacks(_MOMENT if kind in MOMENTS else _CLOCK)}", None
        if any(feature.is_hour for feature in own):
            yield f"NOT {lacks(_DAY_ONLY)}", "date"
        plain = "timestamp" if kind in MOMENTS else "time"
        if trained.name == f"{plain}tz":
            yield f"{lacks(_OFFSET)} AND NOT {lacks(_DIGITS_ONLY)}", f"{plain} without time zone"
        else:
            yield f"NOT {lacks(_OFFSET)}", f"{plain} with time zone"
    else:
        yield is_none_of("string"), None
