"""Each row's Shapley values in SQL. `explain/shapley.py` takes the same steps on arrays.

explain(row[, class][, at])        inlined
  inputs(row[, at])                the two arrays that `score` takes, and the values to show
  explained(inputs, class)         adds names and values, with the caller's rights
    shapley(float8[], text[], ...) the method; runs as its owner
"""

import json
from collections.abc import Callable, Iterator

import numpy as np

from oml_pg.db.connection import Connection
from oml_pg.model.cost import cost
from oml_pg.scoring.permutations import Permutations
from oml_pg.scoring.predictor import Predictor
from oml_pg.scoring.sql.inputs import RowInputs
from oml_pg.scoring.sql.program import AS_OWNER, INLINED, PINNED, Definition, Names, Program
from oml_pg.scoring.sql.related import answering_functions, column_names_sql, time_parameters

DEFAULT_TOP = 5
SMOOTHING = 1e-4
"""Added to both sides of the odds, since a tree's probability can be 0 or 1."""
LEAST_DISTANCE = 1e-5
"""Between log-odds that are closer, the slope of the probability is its derivative."""
ROUNDING = 1e-13
"""A weight below this share of the outputs is 0, so that rounding decides no rank."""
RANK_STEPS = 2**20
"""Weights whose logarithms differ by less than one of these steps rank by their columns' order."""
BASE, OUTPUT, PLACE, OTHERS, FIRST_REASON = range(1, 6)
"""Subscripts in what `shapley` gives. Each reason is a column's number, from 1, and its weight."""
_COST_OF_A_MICROSECOND = 50
# A quoted time has no type, so PostgreSQL takes it to the function for a class.
_IS_TIME = "$2 OPERATOR(pg_catalog.~*) '[0-9]{2}|now|today|tomorrow|yesterday|epoch|infinity'"


def reason_functions(
    connection: Connection, predictor: Predictor, program: Program
) -> list[Definition]:
    if not predictor.background:
        return []
    names = program.names

    def inputs(row: RowInputs) -> str:
        values = ", ".join(row.values.values())
        return f"{names('described')}({row.numbers}, {row.texts}, ROW({values}))"

    return [
        _shapley(predictor, program),
        _described(),
        _explained(predictor, names),
        *answering_functions(connection, predictor, names, "inputs", "jsonb", inputs),
        *_entries(predictor, names),
    ]


def _entries(predictor: Predictor, names: Names) -> Iterator[Definition]:
    def entry(parameters: str, label: str, time: str) -> Definition:
        body = f"SELECT {names('explained')}({names('inputs')}($1{time}), {label})"
        return "explain", parameters, f"jsonb {INLINED}", body

    yield entry("jsonb", "NULL", "")
    for parameter, time in time_parameters(predictor, "$2"):
        yield entry(f"anyelement{parameter}", "NULL", time)
    if not predictor.target.task.has_classes:
        return
    if predictor.takes_time:
        label = f"CASE WHEN NOT {_IS_TIME} THEN $2 END"
        yield entry("anyelement, text", label, f", CASE WHEN NOT {_IS_TIME} THEN 'now' ELSE $2 END")
        yield entry("anyelement, text, anycompatible", "$2", ", $3")
    else:
        yield entry("anyelement, text", "$2", "")


def _shapley(predictor: Predictor, program: Program) -> Definition:
    """`place` is the subscript of the class's probability in what `score` gives, or NULL."""
    features, columns = predictor.features, list(predictor.columns.values())
    permutations = Permutations.of(predictor)
    n_permutations, n_steps = permutations.orders.shape
    is_text = np.array([feature.levels is not None for feature in features])
    # A feature's subscript in its array, negated for the texts.
    subscripts = np.where(is_text, -is_text.cumsum(), (~is_text).cumsum())
    slots = program.integers(subscripts[np.concatenate(columns)])
    ends = program.integers(np.cumsum([0, *map(len, columns)]))
    # One more element each, so that neither is empty.
    orders = program.integers(np.append(permutations.orders + 1, 0))
    their_numbers = program.floats(np.append(permutations.background[:, ~is_text], 0))
    texts = [
        feature.level_of(code)
        for row in permutations.background.tolist()
        for feature, code in zip(features, row, strict=True)
        if feature.levels is not None
    ]
    their_texts = program.vocabulary(json.dumps(texts, ensure_ascii=False))
    is_predicted = predictor.target.task.has_classes and not predictor.explains_positive
    usual = "actual[1] + 1" if is_predicted else "cardinality(actual)"
    score = program.names("score")
    link, unlink = _link(predictor, program)
    body = f"""DECLARE
    actual float8[] := {score}(numbers, texts);
    watched integer := coalesce(place, {usual});
    weights float8[] := array_fill(0::float8, ARRAY[{len(columns)}]);
    output float8 := {link("actual[watched]")};
    base float8 := 0;
    noise float8;
    slope float8 := 1;
    earlier float8;
    later float8;
    mixed_numbers float8[];
    mixed_texts text[];
    replaced integer;
    slot integer;
    differs boolean;
BEGIN
    FOR permutation IN 0..{n_permutations - 1} LOOP
        mixed_numbers := numbers;
        mixed_texts := texts;
        earlier := output;
        FOR step IN 1..{n_steps} LOOP
            replaced := {orders}[permutation * {n_steps} + step];
            differs := false;
            FOR feature IN {ends}[replaced] + 1 .. {ends}[replaced + 1] LOOP
                slot := {slots}[feature];
                IF slot > 0 THEN
                    mixed_numbers[slot] := nullif(
                        {their_numbers}[permutation * {(~is_text).sum()} + slot], 'NaN');
                    differs := differs OR mixed_numbers[slot] IS DISTINCT FROM numbers[slot];
                ELSE
                    mixed_texts[-slot] :=
                        {their_texts} ->> (permutation * {is_text.sum()} - slot - 1);
                    differs := differs OR mixed_texts[-slot] IS DISTINCT FROM texts[-slot];
                END IF;
            END LOOP;
            IF differs THEN
                later := ({score}(mixed_numbers, mixed_texts))[watched];
                later := {link("later")};
                weights[replaced] := weights[replaced] + (earlier - later);
                earlier := later;
            END IF;
        END LOOP;
        base := base + earlier;
    END LOOP;
    base := base / {n_permutations};
    noise := {program.scalar(ROUNDING)} * (abs(base) + abs(output));
    {unlink}
    RETURN (
        WITH ranked AS (
            SELECT n, weight, row_number() OVER (ORDER BY size DESC NULLS LAST, n) AS rank
            FROM unnest(weights) WITH ORDINALITY AS each (total, n),
                 LATERAL (SELECT total / {n_permutations}) AS averaged (mean),
                 LATERAL (SELECT CASE WHEN abs(mean) > noise THEN slope * mean ELSE 0 END)
                     AS scaled (weight),
                 round(ln(nullif(abs(weight), 0)) * {program.scalar(RANK_STEPS)}) AS size)
        SELECT ARRAY[base, actual[watched], watched,
                     (SELECT coalesce(sum(weight), 0) FROM ranked WHERE rank > top)]
            || ARRAY(SELECT unnest(ARRAY[n, weight]) FROM ranked WHERE rank <= top ORDER BY rank));
END"""
    parameters = "numbers float8[], texts text[], top integer, place integer"
    returns = f"float8[] STABLE COST {_planner_cost(predictor)} {AS_OWNER}"
    return "shapley", parameters, returns, body


def _link(predictor: Predictor, program: Program) -> tuple[Callable[[str], str], str]:
    """What gives SQL for an output's log-odds, and statements that go back to probability."""
    if not predictor.target.task.has_classes:
        return str, ""
    smoothing = program.scalar(SMOOTHING)
    unlink = f"""DECLARE
        start float8 := 1 / (1 + exp(-base));
    BEGIN
        slope := (1 + 2 * {smoothing}) * CASE
            WHEN abs(output - base) > {program.scalar(LEAST_DISTANCE)}
            THEN (1 / (1 + exp(-output)) - start) / (output - base) ELSE start * (1 - start) END;
        base := greatest(0, least(1, (1 + 2 * {smoothing}) * start - {smoothing}));
    END;"""
    return (lambda p: f"ln(({p} + {smoothing}) / (1 - {p} + {smoothing}))"), unlink


def _planner_cost(predictor: Predictor) -> int:
    """That of one score. The true cost would have JIT compile a wide row's casts for a few rows."""
    return round(cost(predictor.graph) * _COST_OF_A_MICROSECOND)


def _described() -> Definition:
    # Not as the owner, because to_jsonb runs the casts of the caller's own types.
    result = (
        f"jsonb LANGUAGE plpgsql STABLE {PINNED} SET TimeZone = UTC SET extra_float_digits = 1"
        " SET IntervalStyle = postgres"
    )
    body = (
        "BEGIN RETURN to_jsonb($3) || jsonb_build_object('numbers', $1::text, 'texts', $2::text);"
        " END"
    )
    return "described", "float8[], text[], anyelement", result, body


def _explained(predictor: Predictor, names: Names) -> Definition:
    place, label = "NULL", ""
    if predictor.target.task.has_classes:
        place = f"{names('place')}($2)"
        label = f", 'label', ({names('labels')}())[ranked[{PLACE}] - 1]"
    body = f"""DECLARE
    ranked float8[];
    answer jsonb := '[]';
BEGIN
    IF $1 IS NULL THEN
        RETURN NULL;
    END IF;
    ranked := {names("shapley")}(
        ($1 ->> 'numbers')::float8[], ($1 ->> 'texts')::text[], {DEFAULT_TOP}, {place});
    FOR n IN {FIRST_REASON}..cardinality(ranked) BY 2 LOOP
        answer := answer || jsonb_build_object(
            'column', ({column_names_sql(predictor, names)})[ranked[n]],
            'value', $1 -> ('f' || ranked[n]),
            'weight', ranked[n + 1],
            'base_value', ranked[{BASE}], 'output', ranked[{OUTPUT}],
            'others', ranked[{OTHERS}]{label});
    END LOOP;
    RETURN answer;
END"""
    returns = (
        f"jsonb LANGUAGE plpgsql STABLE COST {_planner_cost(predictor)} {PINNED}"
        " SET extra_float_digits = 1 SET array_nulls = on"
    )
    return "explained", "jsonb, text", returns, body
