"""Shapley values and global importance: one method, through every interface."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import psycopg
import pytest
from sums import weighted_sum
from tables import QUICK, create_customers

import oml_pg as oml
from oml_pg.algorithms.registry import ALGORITHMS
from oml_pg.errors import FormatError
from oml_pg.explain.importance import measured
from oml_pg.features.expressions import Feature
from oml_pg.frame.types import FLOAT8, TEXT
from oml_pg.model.blob import from_blob, to_blob
from oml_pg.scoring.predictor import Predictor
from oml_pg.scoring.sql.functions import create_version_objects
from oml_pg.scoring.sql.program import Names

ODD = 'it\'s 100%: "é"'


@pytest.fixture(scope="module")
def linear(module_db):
    """A frame, its model, and each column's true weight in each row."""
    random = np.random.default_rng(0)
    local = pd.DataFrame({"id": range(400), "a": random.normal(5, 1, 400)})
    local[ODD] = random.normal(size=400)
    local["kind"] = random.choice(["secret-usual"] * 300 + ["secret-rare"] * 100, 400, False)
    local["noise"] = random.normal(size=400)
    terms = (local[["a", ODD, "noise"]] - local[["a", ODD, "noise"]].mean()) * [3, -1, 0]
    terms["kind"] = 2.0 * (local["kind"] == "secret-rare") - 0.5
    frame = oml.create(local.assign(y=terms.sum(axis=1)), "sums")
    model = oml.train(frame, "y", name="sums", case_id="id", algorithms="glm", max_trials=1)
    return frame, model, terms


@pytest.fixture(scope="module")
def tiers(module_db):
    frame = create_customers("tier", n_rows=600)
    return frame, oml.train(frame, "tier", name="tier", case_id="id", **QUICK)


def weights_by_column(model, frame, **options):
    found = model.explain(frame, frame["id"], top=100, **options).pull().set_index("id")
    found = found.sort_index()
    names, weights = found.filter(like="NAME_").to_numpy(), found.filter(like="WEIGHT_").to_numpy()
    assert (np.diff(np.abs(weights)) <= 1e-5 * np.abs(weights[:, 1:])).all()
    np.testing.assert_allclose(found["BASE_VALUE"] + weights.sum(axis=1), found["OUTPUT"], 0, 1e-9)
    return pd.DataFrame(dict(zip(*row, strict=True)) for row in zip(names, weights, strict=True))


def assert_sql_follows_arrays(model, frame, **options):
    """A pulled frame is computed on arrays, and a stored one in SQL."""
    explained = model.explain(frame, frame["id"], top=100, **options)
    on_arrays, in_sql = (f.sort_values("id").pull() for f in (explained, explained.materialize()))
    pd.testing.assert_frame_equal(on_arrays, in_sql, rtol=0, atol=1e-6)
    assert weights_by_column(model, frame, **options).abs().to_numpy().max() > 0.01
    if model.classes:
        chances = model.predict_proba(frame, frame["id"]).sort_values("id").pull()
        outputs = [chances[f"PROBABILITY_OF_{as_sql(c)}"][n] for n, c in in_sql["LABEL"].items()]
    else:
        outputs = in_sql["PREDICTION"]
    np.testing.assert_allclose(in_sql["OUTPUT"], outputs, 0, 1e-9)
    return in_sql


def as_sql(label):
    return str(label).lower() if isinstance(label, bool) else label


def test_the_weights_of_a_sum_are_its_terms(linear):
    frame, model, terms = linear
    np.testing.assert_allclose(weights_by_column(model, frame)[list(terms)], terms, atol=1e-2)
    first = ["PREDICTION", "BASE_VALUE", "OUTPUT"]
    assert list(model.explain(frame, top=1).columns) == [*first, "NAME_1", "VALUE_1", "WEIGHT_1"]


def test_importance_is_the_mean_size_of_the_weights(linear, module_db):
    _, _, terms = linear
    found = oml.load("sums").importance
    assert found["variable"].tolist() == ["a", ODD, "kind", "noise"]
    expected = terms.abs().mean()[found["variable"]]
    np.testing.assert_allclose(found["importance"], expected, atol=0.02)
    stored = module_db.value("SELECT details FROM oml.model_versions WHERE model = 'sums'")
    assert stored["importance"] == found.to_numpy().tolist()


def test_a_date_is_one_column_and_of_many_classes_the_predicted_one_is_explained(tiers):
    frame, model = tiers
    assert len(model._scorer.predictor.features) > len(model.features)
    found = assert_sql_follows_arrays(model, frame[frame["id"] <= 20])
    assert found["LABEL"].nunique() > 1 and found["LABEL"].equals(found["PREDICTION"])
    other = model.classes[0]
    assert set(assert_sql_follows_arrays(model, frame.head(5), label=other)["LABEL"]) == {other}


@pytest.mark.slow
def test_a_blend_speaks_of_the_positive_class_unless_another_is_asked_for(module_db):
    frame = create_customers("churned", "blended", n_rows=400)
    algorithms = ["gbm", "nb", "glm"]
    model = oml.train(frame, "churned", name="b", case_id="id", algorithms=algorithms, max_trials=3)
    assert model.algorithm == "blend"
    few, (other,) = frame[frame["id"] <= 12], set(model.classes) - {model.positive}
    found = assert_sql_follows_arrays(model, few)
    assert set(found["LABEL"]) == {model.positive} and found["PREDICTION"].nunique() == 2
    against = weights_by_column(model, few, label=other)
    pd.testing.assert_frame_equal(against, -weights_by_column(model, few))
    query = "SELECT b_explain(c) -> 0, b_explain(c, %s) -> 0 FROM blended c WHERE id = 1"
    ((usual, asked),) = module_db(query, [as_sql(other)])
    assert (usual["label"], asked["label"]) == (as_sql(model.positive), as_sql(other))
    assert usual["weight"] == pytest.approx(-asked["weight"])
    assert usual["output"] == pytest.approx(1 - asked["output"])


def test_a_class_that_the_model_lacks_is_named(tiers, linear, module_db):
    with pytest.raises(oml.Error, match="no class '77'"):
        tiers[1].explain(tiers[0], label="77")
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="no class '77'"):
        module_db("SELECT tier_explain(c, '77') FROM customers c")
    with pytest.raises(oml.Error, match="no classes"):
        linear[1].explain(linear[0], label="77")


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_algorithm_has_reasons(module_db, algorithm):
    target = "spend" if ALGORITHMS[algorithm].does_regression else "tier"
    frame = create_customers(target, f"for_{algorithm}", n_rows=200)
    model = oml.train(frame, target, case_id="id", algorithms=algorithm, max_trials=1)
    assert_sql_follows_arrays(model, frame[frame["id"] <= 10])


def test_rows_json_and_python_give_the_same_reasons(tiers, module_db):
    frame, model = tiers
    few = frame[frame["id"] <= 10]
    expected = model.explain(few, few["id"]).sort_values("id").pull().to_dict("records")
    found = module_db(
        "SELECT tier_explain(c), tier_explain(to_jsonb(c)), to_jsonb(c) FROM customers c"
        " WHERE id <= 10 ORDER BY id"
    )
    assert len(found) == 10
    for (by_row, by_json, given), row in zip(found, expected, strict=True):
        assert by_row == by_json
        assert [(reason["column"], reason["weight"]) for reason in by_row] == [
            (row[f"NAME_{n}"], pytest.approx(row[f"WEIGHT_{n}"], abs=1e-9)) for n in range(1, 6)
        ]
        first, total = by_row[0], sum(reason["weight"] for reason in by_row)
        assert first["base_value"] + total + first["others"] == pytest.approx(first["output"])
        assert (first["label"], first["output"]) == (
            str(row["LABEL"]),
            pytest.approx(row["OUTPUT"]),
        )
        for reason in by_row:
            if reason["column"] != "joined":
                assert reason["value"] == given[reason["column"]]


def test_reasons_ignore_the_settings_of_the_session(tiers, module_db):
    query = "SELECT tier_explain(c)::text FROM customers c WHERE id <= 10 ORDER BY id"
    with module_db.connect() as other:
        other.execute("SET TimeZone = 'Asia/Tokyo'; SET extra_float_digits = -9")
        other.execute("SET DateStyle = German; SET parallel_setup_cost = 0")
        other.execute("SET min_parallel_table_scan_size = 0")
        assert other.execute(query).fetchall() == module_db(query)
    assert '"joined"' in str(module_db(query))


def test_odd_values_have_reasons_and_a_missing_key_is_named(linear, module_db):
    row = {"a": "Infinity", ODD: None, "kind": "never seen", "noise": 1e300}
    found = module_db.value("SELECT sums_explain(%s::jsonb)", [json.dumps(row)])
    assert {reason["column"]: reason["value"] for reason in found} == row | {"noise": 10**300}
    assert np.isfinite([reason["weight"] for reason in found]).all()
    with pytest.raises(psycopg.errors.UndefinedColumn, match="kind"):
        module_db("""SELECT sums_explain('{"a": 1}'::jsonb)""")


def test_a_lone_text_column_may_be_named_like_a_function(module_db):
    local = pd.DataFrame({"count": ["a", "a", "b"] * 20, "y": [0.5, 0.5, 2.5] * 20})
    oml.train(oml.create(local, "lone"), "y", name="lone", task="regression", **QUICK)
    (reason,) = module_db.value("SELECT lone_explain(l) FROM lone l WHERE y > 1 LIMIT 1")
    step = module_db.value("SELECT max(lone_predict(l)) - min(lone_predict(l)) FROM lone l")
    assert step > 1 and (reason["column"], reason["value"]) == ("count", "b")
    assert reason["weight"] == pytest.approx(step * 2 / 3, rel=0.02)


def test_no_background_stands_in_a_function_and_others_may_not_call_one(linear, module_db):
    mean = linear[1]._scorer.predictor.background[0][0]
    (bodies,) = module_db.column(
        "SELECT string_agg(prosrc, '') FROM pg_proc WHERE proname ~ '_(shapley|expla.*)$'"
    )
    assert "mixed_numbers" in bodies and "secret" not in bodies and str(mean)[:8] not in bodies
    assert not module_db.value(
        "SELECT bool_or(has_function_privilege('bob', oid, 'EXECUTE')) FROM pg_proc"
        " WHERE proname ~ '^(oml_v[0-9]+|sums)_'"
    )


@pytest.mark.parametrize("top", [0, -1, 1.5, "3", None])
def test_a_bad_number_of_reasons_is_refused(linear, top):
    with pytest.raises(oml.Error, match="whole number of reasons"):
        linear[1].explain(linear[0], top=top)


def test_counting_or_pulling_explained_rows_explains_none_in_sql(linear, module_db):
    frame, model, _ = linear
    explained = model.explain(frame)
    few = explained.head(20)
    led_by_a = few[few["NAME_1"] == "a"].pull()
    function = model._scorer.names("shapley")
    module_db(f"REVOKE EXECUTE ON FUNCTION {function} FROM CURRENT_USER")
    try:
        assert len(explained) == 400
        pulled = few[["WEIGHT_1", "NAME_1"]].pull().query("NAME_1 == 'a'")
        assert len(pulled) > 5
        np.testing.assert_allclose(pulled["WEIGHT_1"], led_by_a["WEIGHT_1"])
        assert explained.head(0).pull().shape == (0, 15)
    finally:
        module_db(f"GRANT EXECUTE ON FUNCTION {function} TO CURRENT_USER")


def test_a_rare_flag_among_1500_columns_gets_its_importance_and_its_reason(module_db):
    random = np.random.default_rng(0)
    features = [Feature(f"x{n}", FLOAT8) for n in range(1499)]
    features.append(Feature("flag", TEXT, levels=("no", "yes")))
    x = random.normal(size=(600, 1500))
    x[:, -1] = 1 + (np.arange(600) < 6)
    predictor = measured(weighted_sum(features, [1, *[0.01] * 1498, 50]), x)
    (first, size), (second, other) = predictor.ranking[:2]
    assert (first, second) == ("x0", "flag")
    assert (size, other) == pytest.approx((0.8, 0.5), rel=0.1)

    oml.models()
    with module_db.connection.transaction():
        create_version_objects(module_db.connection, Names("public", 10**6), predictor)
    columns = ", ".join(f"3::float4 AS x{n}" for n in range(1499))
    module_db(f"CREATE TABLE wide AS SELECT {columns}, 'yes' AS flag")
    found = module_db.value("SELECT oml_v1000000_explain(w) FROM wide w")
    assert [(reason["column"], reason["value"]) for reason in found[:2]] == [
        ("flag", "yes"),
        ("x0", 3),
    ]
    assert found[0]["weight"] == pytest.approx(50)
    # JIT would take seconds over so many columns.
    plan = module_db.value(
        "EXPLAIN (FORMAT JSON) SELECT oml_v1000000_explain(w) FROM wide w LIMIT 100"
    )
    assert plan[0]["Plan"]["Total Cost"] < int(module_db.value("SHOW jit_above_cost"))


@pytest.mark.parametrize(
    "damage",
    [
        {"background": [[0.0]]},
        {"background": [[0.0, 0.0, 7.0, 0.0]]},
        {"background": [["x"] * 4]},
        {"background": [[0.0] * 4] * 33},
        {"importance": [float("nan")] * 4},
        {"calibration": {"levels": [0.5], "factors": [], "edges": [], "scales": [1]}},
        {"calibration": 3},
    ],
)
def test_damaged_measures_are_refused(linear, damage):
    graph, signature = from_blob(linear[1]._scorer.predictor.to_blob())
    with pytest.raises(FormatError, match="damaged"):
        Predictor.from_blob(to_blob(graph, signature | damage))


def test_a_model_without_measures_says_so(linear):
    frame, _, _ = linear
    model = oml.load("sums")
    bare = replace(model._scorer.predictor, background=(), calibration=None)
    model._scorer = replace(model._scorer, predictor=bare)
    with pytest.raises(oml.Error, match="no reasons"):
        model.explain(frame)
    with pytest.raises(oml.Error, match="no intervals"):
        model.predict_interval(frame)


def test_a_column_of_many_features_is_one_reason(module_db):
    module_db(
        """CREATE TABLE mixed AS SELECT id,
        jsonb_build_object('hidden_key', id % 7, 'other', 'hidden_' || id % 3) AS doc,
        ARRAY['hidden_tag' || id % 2, 't' || id % 5] AS tags, ARRAY[id % 4, sin(id)] AS vector,
        'hidden' || chr(97 + id % 11) || ' said this ' || md5(id::text) AS note,
        (id % 13)::money AS paid, make_interval(days => id % 17) AS waited,
        id % 7 + 3 * (id % 2) + sin(id) + id % 13 / 10.0 AS y FROM generate_series(1, 300) id"""
    )
    frame = oml.sync(table="mixed")
    model = oml.train(frame, "y", name="mixed", case_id="id", **QUICK)
    assert set(model.importance["variable"][:2]) == {"doc", "tags"}
    assert_sql_follows_arrays(model, frame[frame["id"] <= 20])
    query = "SELECT mixed_explain(m), mixed_explain(to_jsonb(m)) FROM mixed m WHERE id = 6"
    ((by_row, by_json),) = module_db(query)
    assert by_row == by_json
    assert (by_row[0]["column"], by_row[0]["value"]["hidden_key"]) == ("doc", 6)
    assert not module_db("SELECT FROM pg_proc WHERE prosrc ~ 'hidden'")
