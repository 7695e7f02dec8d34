"""Each row's strongest columns: replace one by its baseline, and score again.

explain(row), explain(jsonb)          cast the row's columns into two arrays
  reasons(float8[], text[], top)      the method; runs as its owner
  explanation(float8[], row)          adds names and values, with the caller's rights
"""

import json

import numpy as np

from oml_pg.db.connection import Connection
from oml_pg.model.cost import cost
from oml_pg.scoring.predictor import Predictor
from oml_pg.scoring.sql.inputs import RowInputs
from oml_pg.scoring.sql.program import AS_OWNER, PINNED, Definition, Names, Program
from oml_pg.scoring.sql.related import answering_functions, column_names_sql

DEFAULT_TOP = 5
_COST_OF_A_MICROSECOND = 50


def reason_functions(
    connection: Connection, predictor: Predictor, program: Program
) -> list[Definition]:
    if not predictor.baseline:
        return []
    names = program.names

    def answer(row: RowInputs) -> str:
        values = ", ".join(row.values.values())
        found = f"{names('reasons')}({row.numbers}, {row.texts}, {DEFAULT_TOP})"
        return f"{names('explanation')}({found}, ROW({values}))"

    return [
        _reasons(predictor, program),
        _explanation(predictor, names),
        *answering_functions(connection, predictor, names, "explain", "jsonb", answer),
    ]


def _reasons(predictor: Predictor, program: Program) -> Definition:
    """Gives {column, weight, column, weight, ...}, by falling size. Columns count from 1."""
    features, columns = predictor.features, list(predictor.columns.values())
    is_text = np.array([feature.levels is not None for feature in features])
    # A feature's subscript in its array, negated for the texts.
    subscripts = np.where(is_text, -is_text.cumsum(), (~is_text).cumsum())
    slots = program.integers(subscripts[np.concatenate(columns)])
    ends = program.integers(np.cumsum([0, *map(len, columns)]))
    pairs = list(zip(features, predictor.baseline, strict=True))
    numbers = [value for feature, value in pairs if feature.levels is None]
    usual_numbers = program.floats(np.array([*numbers, None], float))  # Never an empty array.
    texts = [feature.level_of(code) for feature, code in pairs if feature.levels is not None]
    usual_texts = program.vocabulary(json.dumps(texts, ensure_ascii=False))
    score = program.names("score")
    body = f"""DECLARE
    actual float8[] := {score}(numbers, texts);
    watched integer := {"actual[1] + 1" if predictor.target.task.has_classes else "1"};
    weights float8[] := array_fill(0::float8, ARRAY[{len(columns)}]);
    other_numbers float8[];
    other_texts text[];
    slot integer;
    differs boolean;
BEGIN
    FOR place IN 1..{len(columns)} LOOP
        other_numbers := numbers;
        other_texts := texts;
        differs := false;
        FOR feature IN {ends}[place] + 1 .. {ends}[place + 1] LOOP
            slot := {slots}[feature];
            IF slot > 0 THEN
                other_numbers[slot] := nullif({usual_numbers}[slot], 'NaN');
                differs := differs OR other_numbers[slot] IS DISTINCT FROM numbers[slot];
            ELSE
                other_texts[-slot] := {usual_texts} ->> (-slot - 1);
                differs := differs OR other_texts[-slot] IS DISTINCT FROM texts[-slot];
            END IF;
        END LOOP;
        IF differs THEN
            weights[place] := actual[watched] - ({score}(other_numbers, other_texts))[watched];
        END IF;
    END LOOP;
    RETURN ARRAY(
        SELECT unnest(pair) FROM (
            SELECT ARRAY[n, weight] FROM unnest(weights) WITH ORDINALITY AS each (weight, n)
            ORDER BY abs(weight) DESC, n LIMIT top) AS strongest (pair));
END"""
    # That of one score. The true cost would have JIT compile a wide row's casts for a few rows.
    planner_cost = round(cost(predictor.graph) * _COST_OF_A_MICROSECOND)
    parameters = "numbers float8[], texts text[], top integer"
    return "reasons", parameters, f"float8[] STABLE COST {planner_cost} {AS_OWNER}", body


def _explanation(predictor: Predictor, names: Names) -> Definition:
    # Not as the owner, because to_jsonb runs the casts of the caller's own types.
    result = (
        f"jsonb LANGUAGE plpgsql STABLE {PINNED} SET TimeZone = UTC SET extra_float_digits = 1"
        " SET IntervalStyle = postgres"
    )
    body = f"""DECLARE
    given jsonb := to_jsonb($2);
    answer jsonb := '[]';
BEGIN
    FOR n IN 1..cardinality($1) BY 2 LOOP
        answer := answer || jsonb_build_object(
            'column', ({column_names_sql(predictor, names)})[$1[n]],
            'value', given -> ('f' || $1[n]),
            'weight', $1[n + 1]);
    END LOOP;
    RETURN answer;
END"""
    return "explanation", "float8[], anyelement", result, body
