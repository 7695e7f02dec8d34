"""A version's functions that read related tables. All of them run with the caller's rights.

    outputs(row[, at]), inputs(row[, at])    inlined, as for any model
      given(row)               the row's own columns, as JSON
      related(jsonb, at)       adds the related features: one query, planned once a connection
      joined_outputs(jsonb)    casts all of them into two arrays, and scores
    query_texts()              set-based SQL, for oml.apply, oml.evaluate and oml.drift

A related feature's name may hold a level, so in these bodies it has a number instead.
"""

import uuid
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import cast

from oml_pg.db.connection import Connection
from oml_pg.db.quoting import identifier, literal
from oml_pg.db.session import Session
from oml_pg.features.drift import is_watched
from oml_pg.features.expressions import Feature
from oml_pg.features.relational.definitions import RelatedFeatures, TypedColumn
from oml_pg.features.relational.sql import case_time, one_row_sql
from oml_pg.features.relational.tables import select_sql
from oml_pg.frame.plan import Column, Relation, Rows, raw
from oml_pg.frame.steps import field
from oml_pg.frame.types import MOMENTS, NUMBERS, TEXT, Kind
from oml_pg.scoring.predictor import Predictor
from oml_pg.scoring.related import key_sql
from oml_pg.scoring.sql.inputs import (
    RowInputs,
    input_arrays,
    json_function,
    keys_check,
    row_functions,
    unchecked_row_function,
)
from oml_pg.scoring.sql.program import AS_OWNER, INLINED, PINNED, Definition, Names, Program
from oml_pg.scoring.sql.related_checks import table_check_functions, tables_check
from oml_pg.scoring.sql.type_checks import json_check, json_value, row_check

_WHOLE_ROW = "oml_pg row"


def answering_functions(
    connection: Connection,
    predictor: Predictor,
    names: Names,
    role: str,
    result: str,
    answer: Callable[[RowInputs], str],
) -> list[Definition]:
    """What `row_functions` gives, for a model with or without related features."""
    if not predictor.related:
        return row_functions(connection, predictor.features, names, role, result, answer)
    definitions = [json_function(_numbered(predictor)[0], f"joined_{role}", result, answer)]
    for parameter, argument in time_parameters(predictor, "$2"):
        time = argument or ", pg_catalog.now()"
        joined = f"{names('related')}({names('given')}($1){time})"
        body = f"SELECT {names(f'joined_{role}')}({joined})"
        definitions.append((role, f"anyelement{parameter}", f"{result} {INLINED}", body))
    return definitions


def time_parameters(predictor: Predictor, argument: str) -> list[tuple[str, str]]:
    """For each form of a function, what follows its other parameters, and its other arguments."""
    return [("", ""), *[(", anycompatible", f", {argument}")] * predictor.takes_time]


def column_names_sql(predictor: Predictor, names: Names) -> str:
    if predictor.related:
        return f"{names('column_names')}()"
    return f"{literal(list(predictor.columns))}::text[]"


def related_functions(
    connection: Connection, predictor: Predictor, program: Program
) -> Iterator[Definition]:
    assert predictor.related
    levels = [*dict.fromkeys(f.level for f in predictor.related.features if f.level is not None)]
    for role, texts in (("column_names", list(predictor.columns)), ("levels", levels)):
        if texts:
            body = f"BEGIN RETURN {program.texts(texts)}; END"
            yield role, "", f"text[] IMMUTABLE {AS_OWNER}", body
    yield from table_check_functions(predictor.related, program.names)
    yield from _given(connection, predictor, program.names)
    yield _related(predictor, program.names, levels)
    # Its name makes it an accessor, which no grantee gets.
    # A version's copies share its parameters, so those name functions without its id.
    own, blank = f'."{program.names.bare("")}', '."oml_pg version '
    stored = program.texts([t.replace(own, blank) for t in _query_texts(predictor, program.names)])
    named = f"pg_catalog.replace(one, {literal(blank)}, {literal(own)})"
    texts_sql = f"ARRAY(SELECT {named} FROM pg_catalog.unnest({stored}) AS one)"
    yield "query_texts", "", f"text[] {INLINED}", f"SELECT {texts_sql}"


def _numbered(predictor: Predictor) -> tuple[tuple[Feature, ...], RelatedFeatures]:
    """The model's features and the related ones, with a number for each related one's name."""
    related = predictor.related
    assert related
    numbers = {name: f"oml_pg related {n}" for n, name in enumerate(related.names, 1)}
    features = (replace(f, column=numbers.get(f.column, f.column)) for f in predictor.features)
    renamed = (replace(feature, name=numbers[feature.name]) for feature in related.features)
    return tuple(features), replace(related, features=tuple(renamed))


def _given(connection: Connection, predictor: Predictor, names: Names) -> Iterator[Definition]:
    """Only the columns that are needed, since another may be large."""
    types = {f.stored_as or f.column: f.type for f in predictor.inputs}
    columns = [Feature(name, its_type, levels=()) for name, its_type in types.items()]
    as_json = f"jsonb LANGUAGE plpgsql STABLE STRICT {PINNED} SET extra_float_digits = 1"
    body = f"""BEGIN RETURN (
    SELECT jsonb_object_agg(({literal(list(types))}::text[])[substr(key, 2)::integer], value)
    FROM jsonb_each(to_jsonb($1))); END"""
    yield "named", "anyelement", as_json, body
    yield "record_given", "anyelement", as_json, "BEGIN RETURN to_jsonb($1); END"

    def named(row: RowInputs) -> str:
        return f"{names('named')}(ROW({', '.join(row.values.values())}))"

    yield unchecked_row_function(connection, columns, "row_given", "jsonb", named)
    # The tables are locked while the statement is planned, which is before it takes its snapshot.
    is_checked = f"{names('tables_fit')}(false)"
    body = (
        f"SELECT CASE WHEN {is_checked} AND {row_check(names)} THEN {names('row_given')}($1)"
        f" ELSE {names('record_given')}($1) END"
    )
    yield "given", "anyelement", f"jsonb {INLINED}", body
    yield "given", "jsonb", f"jsonb {INLINED}", f"SELECT CASE WHEN {is_checked} THEN $1 END"


def _related(predictor: Predictor, names: Names, levels: list[str]) -> Definition:
    related = _numbered(predictor)[1]
    read = {feature.column: feature for feature in predictor.join_columns}

    def value(column: TypedColumn) -> str:
        text, kind = json_value(read[column.name])[1], column.type.kind
        if kind is Kind.INTEGER:  # It may have been widened, and JSON may write 7 as 7.0.
            return f"trim_scale({text}::numeric)::text::int8"
        return f"{text}::{column.type.sql}"

    def level(text: str) -> str:
        return f"({names('levels')}())[{levels.index(text) + 1}]"

    instant = "$2::timestamptz"
    time = case_time(instant, Kind.TIMESTAMP)
    if own := related.time:
        is_number, text = own.type.kind in NUMBERS, json_value(read[own.name])[1]
        time = case_time(f"{text}::{'float8' if is_number else 'timestamptz'}", _widest_kind(own))
    given = [*related.keys, *related.own_times.values()]
    keys = {key: f"oml_pg_key_{n}" for n, key in enumerate(given)}
    declared = (
        f"{name} {'int8' if key.type.kind is Kind.INTEGER else key.type.sql} := {value(key)};"
        for key, name in keys.items()
    )
    query = one_row_sql(related, keys.__getitem__, "oml_pg_time", level)
    named = f"({query}) AS oml_pg_features ({', '.join(map(identifier, related.names))})"
    # Only this query's plan depends on the partitions, so the check must be planned with it too.
    checked = f"{named} WHERE {names('tables_fit')}(true)"
    added = f" || (SELECT to_jsonb(oml_pg_features.*) FROM {checked})" if related.features else ""
    body = f"""BEGIN
    IF NOT isfinite({instant}) THEN
        RAISE invalid_parameter_value USING MESSAGE = format('Give a date or a time, not %s', $2);
    END IF;
    {keys_check(predictor.inputs)}
    {json_check(predictor.join_columns)}
    {tables_check(related, names)}
    DECLARE {" ".join(declared)} oml_pg_time float8 := {time};
    BEGIN
        RETURN $1{added};
    END;
END"""
    settings = (
        "SET TimeZone = UTC SET DateStyle = YMD SET extra_float_digits = 1 SET jit = off"
        " SET plan_cache_mode = force_generic_plan SET max_parallel_workers_per_gather = 0"
    )
    returns = f"jsonb LANGUAGE plpgsql STABLE STRICT COST 10000 {PINNED} {settings}"
    return "related", "jsonb, anycompatible", returns, body


def _widest_kind(time: TypedColumn) -> Kind:
    return Kind.TIMESTAMP if time.type.kind in MOMENTS else Kind.FLOAT


def _query_texts(predictor: Predictor, names: Names) -> list[str]:
    """What oml.scoring_parts chooses from."""
    features, related = _numbered(predictor)

    def arrays(chosen: list[Feature]) -> str:
        values = (f.input_sql(identifier("oml_pg_row", f.stored_as or f.column)) for f in chosen)
        return ", ".join(input_arrays(chosen, list(values)))

    return [
        f"{names('score')}({arrays(list(features))})",
        arrays([feature for feature in features if is_watched(feature)]),
        _from_item(related, relkind="r"),
        _from_item(related, relkind="v"),
    ]


def _from_item(related: RelatedFeatures, relkind: str) -> str:
    """A table's or a view's rows with the features, as a format for its name and the time."""
    source, instant = uuid.uuid4().hex, uuid.uuid4().hex
    starts = [column.name for column in related.row_columns]
    # Its other columns are not known yet, so they travel as one value.
    listed = [f"oml_pg_source AS {identifier(_WHOLE_ROW)}"]
    listed += [key_sql(identifier(column.name), column.type) for column in related.row_columns]
    rows = Rows(
        cast(Session, None),
        f"(SELECT {', '.join(listed)} FROM {source} AS oml_pg_source)",
        tuple(Column.of_source(column.name, column.type) for column in related.row_columns),
        (_WHOLE_ROW, *starts),
        origin=Relation(0, "", source, relkind, whole_row_readable=True),
    )
    time = case_time(f"{instant}::pg_catalog.timestamptz", Kind.TIMESTAMP)
    if own := related.time:
        time = case_time(field(own.name), _widest_kind(own))
    query = select_sql(related, rows, [Column(_WHOLE_ROW, raw(field(_WHOLE_ROW)), TEXT)], time)
    outputs = [f"({identifier(_WHOLE_ROW)}).*", *map(identifier, related.names)]
    item = f"(SELECT {', '.join(outputs)} FROM ({query}) AS joined) AS oml_pg_row"
    return item.replace("%", "%%").replace(source, "%1$s").replace(instant, "%2$L")
