"""Creates one version's objects: its parameter table and its functions.

    predict(row), probability(row, class)   inlined into the caller's query
    answer(jsonb)                           what oml.predict gives
      outputs(row), outputs(jsonb)          check the columns' types, and cast them into two arrays
        score(float8[], text[])             the model; runs as its owner
          floats(n), bits(n), ...           read the parameter table, once a connection
    watched_numbers(row), watched_texts(row)  what oml.drift counts

`sql/slots.sql` then moves the PL/pgSQL bodies into functions that a model's versions share.
`docs/design/sql-scoring.md` says why simpler wirings give wrong answers.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import attrgetter

from oml_pg.db.connection import Connection
from oml_pg.db.quoting import literal
from oml_pg.features.drift import is_watched
from oml_pg.features.expressions import Feature, code_sql, vocabulary
from oml_pg.features.formats import trimmed
from oml_pg.features.target import label_key_sql
from oml_pg.frame.canonical import as_text
from oml_pg.frame.types import WORDS, Kind
from oml_pg.model.cost import cost
from oml_pg.scoring.predictor import Predictor
from oml_pg.scoring.sql.inputs import input_arrays, unchecked_row_function
from oml_pg.scoring.sql.intervals import interval_functions
from oml_pg.scoring.sql.operators import translate_graph
from oml_pg.scoring.sql.parameters import accessors, create_parameter_table
from oml_pg.scoring.sql.program import AS_OWNER, INLINED, PINNED, Definition, Names, Program
from oml_pg.scoring.sql.quantiles import quantile_functions
from oml_pg.scoring.sql.readers import reader_functions, with_readers
from oml_pg.scoring.sql.reasons import reason_functions
from oml_pg.scoring.sql.related import answering_functions, related_functions, time_parameters
from oml_pg.scoring.sql.type_checks import row_check_functions

_OPERATORS_PER_MICROSECOND = 50  # COST counts in calls of a built-in operator.
_IS_VERSION = "(v.id, v.owner) = (%s, oml.current_owner())"


def create_version_objects(
    connection: Connection, names: Names, predictor: Predictor, replaces: bool = False
) -> None:
    """Call it inside the transaction that records the version, unless it `replaces` functions."""
    standing = _standing_roles(connection, names) if replaces else Counter()
    # A statement may be running the old functions, so the parameters that those read stay.
    program = Program(names, "new_" if replaces else "")
    predictor = replace(predictor, features=with_readers(predictor.features, names))
    definitions = [
        *reader_functions(predictor.features, program),
        *row_check_functions(connection, predictor.inputs, names),
        _score(predictor, program),
        *quantile_functions(predictor, program, _score),
        *answering_functions(
            connection,
            predictor,
            names,
            "outputs",
            "float8[]",
            lambda row: f"{names('score')}({row.numbers}, {row.texts})",
        ),
        *_json_answers(predictor, names),
        *(
            related_functions(connection, predictor, program)
            if predictor.related
            else _watched(connection, predictor.features)
        ),
    ]
    definitions.extend(_answers(predictor, program))
    definitions.extend(reason_functions(connection, predictor, program))
    definitions.extend(interval_functions(predictor, program))
    create_parameter_table(connection, program)
    definitions[:0] = accessors(program)
    # The check would compile each function, and the connection would keep that for good.
    connection.execute("SET LOCAL check_function_bodies = off")
    for role, parameters, returns, body in definitions:
        connection.execute(
            f"CREATE {'OR REPLACE ' * (role in standing)}FUNCTION {names(role)}({parameters})"
            f" RETURNS {returns} AS {literal(body)}"
        )
    # A standing role may have gained a form with other parameters.
    added = {f"{program.prefix}parameters", *(Counter(role for role, *_ in definitions) - standing)}
    connection.execute(
        "SELECT oml.make_private(%s, unnest(%s::text[]))", [names.schema, [*map(names.bare, added)]]
    )
    connection.execute(
        "SELECT oml.copy_grants(v, ARRAY(SELECT function FROM oml.version_functions(v)"
        " WHERE NOT is_accessor AND substr(suffix, 2) = ANY (%s)))"
        f" FROM oml.model_versions v WHERE {_IS_VERSION}",
        [list(added), names.version_id],
    )
    connection.execute(
        f"SELECT oml.take_slot(v) FROM oml.model_versions v WHERE {_IS_VERSION}", [names.version_id]
    )


def _standing_roles(connection: Connection, names: Names) -> Counter[str]:
    listed = "SELECT substr(suffix, 2) FROM oml.model_versions v, oml.version_functions(v)"
    found = connection.execute(f"{listed} WHERE {_IS_VERSION}", [names.version_id])
    return Counter(role for (role,) in found)


def score_call(names: Names, features: Sequence[Feature], inputs: Sequence[str]) -> str:
    """SQL for the model's outputs, given each feature's `input_sql`.

    Regression gives {prediction}; classification {position of the class, probabilities...}.
    """
    return f"{names('score')}({', '.join(input_arrays(with_readers(features, names), inputs))})"


def prediction_sql(names: Names, predictor: Predictor, outputs: str) -> str:
    if not predictor.target.task.has_classes:
        return f"({outputs})[1]"
    return f"({names('labels')}())[({outputs})[1]]::{predictor.target.type.sql}"


def _score(predictor: Predictor, program: Program) -> Definition:
    inputs, n_numbers, n_texts = [], 0, 0
    for feature in predictor.features:
        if feature.levels is None:
            inputs.append(f"numbers[{(n_numbers := n_numbers + 1)}]")
        else:
            known = program.vocabulary(vocabulary(feature.codes))
            inputs.append(program.bind(code_sql(f"texts[{(n_texts := n_texts + 1)}]", known)))
    outputs = [program.bind(sql) for sql in translate_graph(predictor.graph, inputs, program)]
    listed = ", ".join(outputs)
    if len(predictor.target.classes) == 2:
        threshold = program.threshold(predictor.threshold)
        listed = f"1 + ({listed} > {threshold})::integer, 1 - {listed}, {listed}"
    elif predictor.costs:
        terms = (zip(outputs, column, strict=True) for column in zip(*predictor.costs, strict=True))
        sums = (" + ".join(f"{p} * {program.scalar(cost)}" for p, cost in one) for one in terms)
        expected = ", ".join(map(program.bind, sums))
        listed = f"array_position(ARRAY[{expected}], least({expected})), {listed}"
    elif predictor.target.task.has_classes:
        listed = f"array_position(ARRAY[{listed}], greatest({listed})), {listed}"
    planner_cost = round(cost(predictor.graph) * _OPERATORS_PER_MICROSECOND)
    returns = f"float8[] STABLE COST {planner_cost} {AS_OWNER}"
    return "score", "numbers float8[], texts text[]", returns, program.body(f"ARRAY[{listed}]")


def _answers(predictor: Predictor, program: Program) -> Iterator[Definition]:
    names, target = program.names, predictor.target
    if target.task.has_classes:
        labels = program.texts(target.classes)
        yield "labels", "", f"text[] IMMUTABLE {AS_OWNER}", f"BEGIN RETURN {labels}; END"
        asked = (
            "$1"
            if target.type.kind in WORDS
            else as_text(f"$1::{target.type.sql}", target.type.kind)
        )
        place = f'array_position({labels}, {asked} COLLATE "C")'
        if target.type.kind is Kind.TEXT:
            keys = f"ARRAY(SELECT {label_key_sql('label')} FROM unnest({labels}) AS label)"
            place += f", array_position({labels}, {trimmed('$1')})"
            place = f"coalesce({place}, array_position({keys}, {label_key_sql('$1')}))"
        body = f"""DECLARE
    place integer := {place};
BEGIN
    IF place IS NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('The model has no class %L', $1),
            HINT = 'Its classes are: ' || array_to_string({labels}, ', ');
    END IF;
    RETURN place + 1;
END"""
        yield "place", "text", f"integer IMMUTABLE STRICT {AS_OWNER}", body
    if target.task.gives_score:
        yield "score", "anyelement", f"float8 {INLINED}", f"SELECT ({names('outputs')}($1))[3]"
    if "probability" in target.task.sql_functions:
        for parameter, time in time_parameters(predictor, "$3"):
            probability = f"SELECT ({names('outputs')}($1{time}))[{names('place')}($2)]"
            yield "probability", f"anyelement, text{parameter}", f"float8 {INLINED}", probability
    if target.format:  # For oml.evaluate.
        yield "amount", "text", f"float8 {INLINED}", f"SELECT {target.amount_sql('$1')}"
    for parameter, time in time_parameters(predictor, "$2"):
        prediction = prediction_sql(names, predictor, f"{names('outputs')}($1{time})")
        returns = f"{target.prediction_type.sql} {INLINED}"
        yield "predict", f"anyelement{parameter}", returns, f"SELECT {prediction}"


def _json_answers(predictor: Predictor, names: Names) -> Iterator[Definition]:
    probabilities = "NULL"
    score = ", 'score', outputs[3]" if predictor.target.task.gives_score else ""
    if "probability" in predictor.target.task.sql_functions:
        pairs = f"unnest({names('labels')}(), outputs[2:]) AS pairs (label, chance)"
        probabilities = f"(SELECT jsonb_object_agg(label, chance) FROM {pairs})"
    for parameter, time in time_parameters(predictor, "$2"):
        body = f"""DECLARE
    outputs float8[] := {names("outputs")}($1{time});
BEGIN
    RETURN jsonb_build_object(
        'prediction', {prediction_sql(names, predictor, "outputs")},
        'probabilities', {probabilities}{score});
END"""
        yield "answer", f"jsonb{parameter}", f"jsonb LANGUAGE plpgsql STABLE STRICT {PINNED}", body


def _watched(connection: Connection, features: Sequence[Feature]) -> list[Definition]:
    """Only the forms for rows, since drift is measured on tables and views."""
    features = [feature for feature in features if is_watched(feature)]
    return [
        unchecked_row_function(connection, features, f"watched_{part}", result, attrgetter(part))
        for part, result in [("numbers", "float8[]"), ("texts", "text[]")]
    ]
