import numpy as np
import pandas as pd
import pytest
from tables import QUICK, create_customers

import oml_pg as oml


def test_ids_constants_and_other_types_are_left_out_with_reasons(db):
    db("""
        CREATE TABLE t AS SELECT
            n AS serial, n * 7919 % 100003 AS "customerId", md5(n::text) AS token,
            gen_random_uuid() AS uuid, 'x' AS fixed, NULL::text AS empty, point(n, n) AS place,
            n * 7919 % 100003 AS paid, n % 5 AS shop_id, CASE WHEN n % 3 = 0 THEN 1 END AS flag,
            CASE WHEN n % 3 = 1 THEN n END AS claim,
            n % 2 AS y
        FROM generate_series(1, 300) n
    """)
    model = oml.train(oml.sync(table="t"), "y", **QUICK)
    assert model.features == ["paid", "shop_id", "flag", "claim"]
    assert {name: reason.split(":")[0] for name, reason in model.left_out.items()} == {
        "serial": "an id",
        "customerId": "an id",
        "token": "an id or free text",
        "uuid": "an id or free text",
        "fixed": "constant",
        "empty": "always NULL",
        "place": "the type point is not supported",
    }
    kept = oml.train(oml.sync(table="t"), "y", keep=["serial", "customerId"], **QUICK)
    assert kept.features[:2] == ["serial", "customerId"]
    assert "left out 'fixed': constant" in repr(oml.load(model.name))


@pytest.mark.parametrize(
    ("expression", "signal"),
    [
        ("(n % 10)::smallint", "n % 10 > 4"),
        ("(n % 10 / 3.0)::real", "n % 10 > 4"),
        ("CASE WHEN n = 1 THEN 1e400 WHEN n = 2 THEN 1e-400 ELSE n % 10 / 3.0 END", "n % 10 > 4"),
        ("n % 3 = 0", "n % 3 = 0"),
        ("(enum_range(NULL::mood))[n % 3 + 1]", "n % 3 = 1"),
        ("(n % 3)::text::char(4)", "n % 3 = 1"),
        ("(n % 10)::positive", "n % 10 > 4"),
        ("date '2024-01-01' + n", "n % 7 = 5"),
        ("timestamp '2024-01-01' + n * interval '5 hours'", "n * 5 % 24 < 8"),
        ("timestamptz '2024-01-01 00:00Z' + n * interval '5 hours'", "n * 5 % 24 < 8"),
    ],
)
@pytest.mark.slow
def test_each_type_carries_its_signal_under_any_settings(db, expression, signal):
    db("CREATE TYPE mood AS ENUM ('low', 'fine', 'high'); CREATE DOMAIN positive AS int")
    db(f"CREATE TABLE t AS SELECT n, {expression} x, {signal} y FROM generate_series(1, 700) n")
    model = oml.train(
        oml.sync(table="t"), "y", name="m", case_id="n", algorithms="gbm", max_trials=1
    )
    assert model.metrics["accuracy"] > 0.98
    query = "SELECT float8send(public.m_probability({}, 'true')) FROM public.t ORDER BY n"
    expected = db(query.format("t"))
    assert db(query.format("to_jsonb(t)")) == expected
    with db.connect() as other:
        other.execute(
            "SET TimeZone = 'Asia/Kathmandu'; SET DateStyle = 'SQL, DMY';"
            " SET extra_float_digits = -10; SET search_path = ''"
        )
        assert other.execute(query.format("t")).fetchall() == expected


@pytest.mark.parametrize(
    ("expression", "classes", "positive"),
    [
        ("n % 3 > 0", [False, True], True),
        ("(n % 3 > 0)::int", [0, 1], 1),
        ("CASE WHEN n % 3 = 0 THEN 'a' ELSE 'b' END", ["a", "b"], "a"),
        ("(n % 3 * 5)::float8", [0, 5, 10], None),
        ("(n % 3 = 0)::int * 1.50", [0, 1.5], 1.5),
        ("9007199254740993 + n % 3", [9007199254740993 + n for n in range(3)], None),
        ("(enum_range(NULL::mood))[n % 3 + 1]", ["fine", "high", "low"], None),
    ],
)
def test_labels_come_back_in_the_target_s_own_type(db, expression, classes, positive):
    db("CREATE TYPE mood AS ENUM ('low', 'fine', 'high')")
    db(
        f"CREATE TABLE t AS SELECT n, (n % 3)::text AS x, {expression} AS y"
        " FROM generate_series(1, 90) n"
    )
    frame = oml.sync(table="t")
    model = oml.train(frame, "y", name="m", case_id="n", **QUICK)
    assert (model.classes, model.positive, model.score_source) == (
        classes,
        positive,
        "cross_validation",
    )
    assert db.value(
        "SELECT bool_and(m_predict(t) = y AND pg_typeof(m_predict(t)) = pg_typeof(y)) FROM t"
    )
    assert db.value("SELECT min(m_probability(t, y::text)) FROM t") > 0.5
    assert model.evaluate(frame).metrics["accuracy"] == 1
    model.apply(frame, "scores")
    assert db.value("SELECT count(*) FROM t JOIN scores USING (n) WHERE prediction = y") == 90


@pytest.mark.slow
def test_the_task_is_inferred_and_can_be_set(db):
    frame = oml.sync(
        query="SELECT n % 50 AS x, n % 50 AS many, n % 4 AS few FROM generate_series(1, 400) n"
    )
    assert oml.train(frame, "many", **QUICK).task == "regression"
    assert oml.train(frame, "few", **QUICK).task == "classification"
    assert oml.train(frame, "few", task="regression", **QUICK).task == "regression"
    assert oml.train(frame, "few", metric="r2", **QUICK).task == "regression"
    assert len(oml.train(frame, "many", task="classification", **QUICK).classes) == 50


@pytest.mark.parametrize(("target", "missing"), [("churned", "NULL"), ("spend", "'NaN'")])
@pytest.mark.slow
def test_rows_without_a_target_are_left_out_and_counted(db, target, missing):
    frame = create_customers(target)
    db(f"UPDATE customers SET {target} = NULL WHERE id <= 50")
    db(f"UPDATE customers SET {target} = {missing} WHERE id BETWEEN 51 AND 100")
    model = oml.train(frame, target, **QUICK)
    assert (model.rows["null_target"], model.rows["fitted"]) == (100, 1100)
    assert "100 rows with a NULL target" in repr(model)
    assert model.evaluate(frame).metrics == pytest.approx(
        model.evaluate(frame[frame["id"] > 100]).metrics
    )


@pytest.mark.parametrize("labels", [[0] * 19 + [1], [0] * 9 + [1] * 10 + [2], [0, 0, 0, 1, 1]])
@pytest.mark.slow
def test_tiny_tables_and_classes_of_one_row(db, labels):
    local = pd.DataFrame({"x": np.arange(len(labels)) / 7, "word": "a", "y": labels})
    local.loc[::2, "word"] = "b"
    frame = oml.push(local)
    model = oml.train(frame, "y", task="classification", max_trials=6)
    assert set(model.leaderboard["status"]) == {"succeeded"}
    assert model.predict_proba(frame).pull().sum(axis=1).tolist() == pytest.approx(
        [1] * len(labels)
    )


def test_awkward_names_everywhere(db):
    names = ["100%", ":x", 'a"b', "it's", "t", "numbers", "{}", "$1", "é" * 31]
    random = np.random.default_rng(0)
    local = pd.DataFrame(random.normal(size=(200, len(names))), columns=names)
    local = local.assign(**{"%s": random.choice(["$$", "\\", "%s"], 200), "id;": range(200)})
    local["y'"] = np.where(local["100%"] > 0, "'; DROP --" * 8, "'; DROP --" * 8 + "%")
    db('CREATE SCHEMA "My %schema"')
    frame = oml.create(local, "a'b", schema="My %schema")
    model = oml.train(frame, "y'", name='m"; --', schema="My %schema", case_id="id;", **QUICK)
    predicted = db.column('SELECT "My %schema"."m""; --_predict"(r) FROM "My %schema"."a\'b" r')
    assert predicted == model.predict(frame)["PREDICTION"].pull()
    assert predicted == model.apply(frame, 'o"%s')["prediction"].pull()
    assert model.evaluate(frame).metrics["accuracy"] == np.mean(local["y'"] == predicted) > 0.9
    assert len(set(model.predict_proba(frame).head().pull().columns)) == 2
