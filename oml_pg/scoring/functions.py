"""Creates one version's objects: its parameter table and its functions.

    predict(row), probability(row, class)   inlined into the caller's query
      outputs(row), outputs(jsonb)          cast the row's columns into two arrays
        score(float8[], text[])             the model; runs as its owner
          floats(n), bits(n), ...           read the parameter table, once a connection

`docs/architecture.md` says why simpler wirings give wrong answers.
"""

import struct
from collections.abc import Iterator, Sequence

from oml_pg.db.connection import Connection
from oml_pg.db.packed import COPY_NULL, copy_binary
from oml_pg.db.quoting import identifier, literal
from oml_pg.features.expressions import Feature, code_sql, vocabulary
from oml_pg.frame.canonical import as_text
from oml_pg.frame.types import FLOAT8, WORDS, Kind
from oml_pg.model.cost import cost
from oml_pg.scoring.operators import translate_graph
from oml_pg.scoring.predictor import Predictor
from oml_pg.scoring.program import PARAMETER_TYPES, Names, Program, number

_PINNED = "PARALLEL SAFE SET search_path = pg_catalog, pg_temp"
_AS_OWNER = f"LANGUAGE plpgsql SECURITY DEFINER {_PINNED}"
_INLINED = "LANGUAGE sql STABLE PARALLEL SAFE"
_TYPES_OF_ANY_ROW = ['"any"', "record", "anyelement", "anynonarray", "anycompatible"]
_OPERATORS_PER_MICROSECOND = 50  # COST counts in calls of a built-in operator.

Definition = tuple[str, str, str, str]
"""A function's role, its parameters, its result with its attributes, and its body."""


def create_version_objects(connection: Connection, names: Names, predictor: Predictor) -> None:
    """Call it inside the transaction that records the version."""
    program = Program(names)
    definitions = [
        _score(predictor, program),
        _row_outputs(connection, predictor, names),
        _json_outputs(predictor, names),
    ]
    definitions.extend(_answers(predictor, program))
    _create_parameter_table(connection, program)
    definitions[:0] = _accessors(program)
    for role, parameters, returns, body in definitions:
        connection.execute(
            f"CREATE FUNCTION {names(role)}({parameters}) RETURNS {returns} AS {literal(body)}"
        )
    roles = {"parameters", *(definition[0] for definition in definitions)}
    connection.execute(
        "SELECT oml.make_private(%s, unnest(%s::text[]))", [names.schema, [*map(names.bare, roles)]]
    )


def score_call(names: Names, features: Sequence[Feature], inputs: Sequence[str]) -> str:
    """SQL for the model's outputs, given each feature's `input_sql`.

    Regression gives {prediction}; classification {position of the class, probabilities...}.
    """
    return f"{names('score')}({', '.join(input_arrays(features, inputs))})"


def input_arrays(features: Sequence[Feature], inputs: Sequence[str]) -> tuple[str, str]:
    numbers = [sql for f, sql in zip(features, inputs, strict=True) if f.levels is None]
    texts = [sql for f, sql in zip(features, inputs, strict=True) if f.levels is not None]
    return (
        f"ARRAY[{', '.join(numbers)}]::pg_catalog.float8[]",
        f"ARRAY[{', '.join(texts)}]::pg_catalog.text[]",
    )


def prediction_sql(names: Names, predictor: Predictor, outputs: str) -> str:
    if not predictor.target.classes:
        return f"({outputs})[1]"
    return f"({names('labels')}())[({outputs})[1]]::{predictor.target.type.sql}"


def _score(predictor: Predictor, program: Program) -> Definition:
    inputs, n_numbers, n_texts = [], 0, 0
    for feature in predictor.features:
        if feature.levels is None:
            inputs.append(f"numbers[{(n_numbers := n_numbers + 1)}]")
        else:
            known = program.vocabulary(vocabulary(feature.levels))
            inputs.append(program.bind(code_sql(f"texts[{(n_texts := n_texts + 1)}]", known)))
    outputs = [program.bind(sql) for sql in translate_graph(predictor.graph, inputs, program)]
    listed = ", ".join(outputs)
    if len(predictor.target.classes) == 2:
        listed = f"1 + ({listed} > {number(predictor.threshold)})::integer, 1 - {listed}, {listed}"
    elif predictor.target.classes:
        listed = f"array_position(ARRAY[{listed}], greatest({listed})), {listed}"
    planner_cost = round(cost(predictor.graph) * _OPERATORS_PER_MICROSECOND)
    returns = f"float8[] STABLE COST {planner_cost} {_AS_OWNER}"
    return "score", "numbers float8[], texts text[]", returns, program.body(f"ARRAY[{listed}]")


def _row_outputs(connection: Connection, predictor: Predictor, names: Names) -> Definition:
    features = predictor.features
    # Where a row lacks the column, PostgreSQL would silently read (row).count as count(row).
    # Bare names avoid that, at the price of not being inlined.
    is_ambiguous = connection.execute(
        "SELECT FROM pg_catalog.pg_proc WHERE proname = ANY (%s::name[])"
        " AND pronargs - pronargdefaults <= 1 AND proargtypes[0] = ANY (%s::text[]::regtype[])",
        [[feature.column for feature in features], _TYPES_OF_ANY_ROW],
    ).rowcount
    prefix, source = ("", " FROM (SELECT ($1).*) AS oml_pg_row") if is_ambiguous else ("($1).", "")
    inputs = []
    for feature in features:
        value = prefix + identifier(feature.column)
        # Only text has a collation, so a column that became a number is refused, not misread.
        is_text = feature.type.kind is Kind.TEXT
        inputs.append(feature.input_sql(f'{value} COLLATE pg_catalog."C"' if is_text else value))
    body = f"SELECT {score_call(names, features, inputs)}{source}"
    return "outputs", "anyelement", f"float8[] {_INLINED}", body


def _json_outputs(predictor: Predictor, names: Names) -> Definition:
    features = predictor.features
    of_json = [feature.input_sql(_json_value(feature)) for feature in features]
    needed = f"{literal(list(dict.fromkeys(feature.column for feature in features)))}::text[]"
    body = f"""BEGIN
    IF jsonb_typeof($1) <> 'object' OR NOT $1 ?& {needed} THEN
        RAISE undefined_column USING
            MESSAGE = 'The JSON object lacks keys that the model needs: '
                || (SELECT string_agg(key, ', ') FROM unnest({needed}) AS key
                    WHERE $1 -> key IS NULL),
            HINT = 'Give null for a value that is unknown.';
    END IF;
    RETURN {score_call(names, features, of_json)};
END"""
    returns = (
        f"float8[] LANGUAGE plpgsql STABLE STRICT {_PINNED} SET TimeZone = UTC SET DateStyle = YMD"
    )
    return "outputs", "jsonb", returns, body


def _json_value(feature: Feature) -> str:
    text = f"($1 ->> {literal(feature.column)})"
    if feature.type.kind in WORDS:
        # A char(n) reaches JSON with its padding.
        return f"{text}::bpchar" if feature.type.name == "bpchar" else text
    return f"{text}::{(FLOAT8 if feature.type.kind is Kind.INTEGER else feature.type).sql}"


def _answers(predictor: Predictor, program: Program) -> Iterator[Definition]:
    names, target = program.names, predictor.target
    outputs = f"{names('outputs')}($1)"
    if target.classes:
        labels = program.texts(target.classes)
        yield "labels", "", f"text[] IMMUTABLE {_AS_OWNER}", f"BEGIN RETURN {labels}; END"
        asked = (
            "$1"
            if target.type.kind in WORDS
            else as_text(f"$1::{target.type.sql}", target.type.kind)
        )
        body = f"""DECLARE
    place integer := array_position({labels}, {asked} COLLATE "C");
BEGIN
    IF place IS NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('The model has no class %L', $1),
            HINT = 'Its classes are: ' || array_to_string({labels}, ', ');
    END IF;
    RETURN place + 1;
END"""
        yield "place", "text", f"integer IMMUTABLE STRICT {_AS_OWNER}", body
        probability = f"SELECT ({outputs})[{names('place')}($2)]"
        yield "probability", "anyelement, text", f"float8 {_INLINED}", probability
    result = (target.type if target.classes else FLOAT8).sql
    yield (
        "predict",
        "anyelement",
        f"{result} {_INLINED}",
        f"SELECT {prediction_sql(names, predictor, outputs)}",
    )


def _accessors(program: Program) -> list[Definition]:
    """IMMUTABLE, so that the planner folds each call into a constant, once a connection."""
    table = program.names("parameters")
    return [
        (
            column,
            "integer",
            f"{sql_type} LANGUAGE plpgsql IMMUTABLE {_PINNED}",
            f"DECLARE found_value {sql_type}; BEGIN SELECT p.{column} INTO STRICT found_value"
            f" FROM {table} AS p WHERE p.slot = $1; RETURN found_value; END",
        )
        for column, sql_type in PARAMETER_TYPES.items()
        if any(used == column for used, _ in program.parameters)
    ]


def _create_parameter_table(connection: Connection, program: Program) -> None:
    table = program.names("parameters")
    columns = ", ".join(f"{column} {sql_type}" for column, sql_type in PARAMETER_TYPES.items())
    uncompressed = ", ".join(f"ALTER {column} SET STORAGE EXTERNAL" for column in PARAMETER_TYPES)
    connection.execute(f"CREATE TABLE {table} (slot integer PRIMARY KEY, {columns})")
    connection.execute(f"ALTER TABLE {table} {uncompressed}")
    pieces = []
    for slot, (filled, value) in enumerate(program.parameters, start=1):
        pieces.append(struct.pack(">hii", 1 + len(PARAMETER_TYPES), 4, slot))
        for column in PARAMETER_TYPES:
            pieces.extend(
                [struct.pack(">i", len(value)), value] if column == filled else [COPY_NULL]
            )
    # Frozen rows are visible to every snapshot, also to one that is older than this version.
    copy_binary(connection, table, pieces, freeze=True)
