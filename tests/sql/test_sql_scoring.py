"""oml.predict, oml.apply, oml.evaluate and oml.drift."""

import numpy as np
import psycopg
import pytest
from manual import examples
from stored_models import CHANCES
from tables import QUICK, create_customers

import oml_pg as oml


def drift(db, source, model="churn", more=""):
    query = f"SELECT feature, to_jsonb(d) FROM oml.drift(%s, %s{more}) d"
    return dict(db(query, [model, source]))


@pytest.mark.slow
def test_predict_takes_any_row(add, db):
    add("narrow", "wide")
    add("spend", name="spend")
    expected = db("SELECT churn_predict(c), churn_probability(c, 'yes') FROM customers c LIMIT 40")
    db("SET extra_float_digits = -9; SET TimeZone = 'Asia/Tokyo'; SET DateStyle = 'SQL, DMY'")
    for row in ("c", "s"):
        answers = db.column(
            f"SELECT oml.predict('churn', {row})"
            " FROM customers c, LATERAL (SELECT c.*, 1 AS more) s LIMIT 40"
        )
        assert [(a["prediction"], a["probabilities"]["yes"]) for a in answers] == expected
        assert {(a["version"], *a["probabilities"]) for a in answers} == {(2, "no", "yes")}
    db("RESET ALL; CALL oml.rollback('churn')")
    given = """'{"age": 70, "city": null}'"""
    for cast in ("", "::jsonb", "::json", "::text"):
        answer = db.value(f"SELECT oml.predict('churn', {given}{cast})")
        assert answer["prediction"] == db.value(f"SELECT churn_predict({given}::jsonb)")
    answer, amount = db(
        "SELECT oml.predict('spend', c), spend_predict(c) FROM customers c LIMIT 1"
    )[0]
    assert answer == {"prediction": amount, "probabilities": None, "version": 1}
    assert db.value("SELECT oml.predict('churn', NULL::jsonb)") is None
    with pytest.raises(psycopg.Error, match="keys that the model needs: city"):
        db("SELECT oml.predict('churn', s) FROM (SELECT 1 AS age) s")
    with pytest.raises(psycopg.Error, match="no model 'absent'"):
        db("SELECT oml.predict('absent', '{}')")


@pytest.mark.parametrize(("kind", "target"), [("wide", "churned"), ("spend", "spend")])
def test_apply_and_evaluate_agree_with_python(add, db, kind, target):
    model, frame = add(kind), create_customers(target, table="New rows", n_rows=300, seed=1)
    db(f'UPDATE "New rows" SET {target} = NULL WHERE id < 9')
    metrics = dict(db("SELECT * FROM oml.evaluate('churn', 'New rows')"))
    assert metrics == pytest.approx(model.evaluate(frame).metrics)

    db("""CALL oml.apply('churn', 'public."New rows"', 'Scores')""")
    expected, found = model.apply(frame, "theirs").pull(), oml.sync(table="scores").pull()
    assert found.dtypes.equals(expected.dtypes)
    assert len(found) == len(frame) > 0
    for column in expected.drop(columns="scored_at"):
        assert found[column].tolist() == pytest.approx(expected[column].tolist(), nan_ok=True)
    assert db.column("SELECT status FROM oml.jobs WHERE kind = 'apply'") == ["succeeded"] * 2


def test_apply_chooses_its_key_and_loses_nothing(add, db):
    add("narrow")
    db("CREATE TABLE keyed (age int, city text, no serial PRIMARY KEY)")
    db("CREATE VIEW bare AS SELECT age, city FROM customers")
    db("CREATE VIEW failing AS SELECT * FROM customers WHERE 1 / (id - 1100) <= 1")
    for arguments, key in [
        ("'keyed', 'scores'", ["no"]),
        ("'bare', 'scores'", ["age", "city"]),
        ("'customers', 'scores', '{plan,born}'", ["plan", "born"]),
        ("'customers', 'scores'", ["id"]),
    ]:
        db(f"DROP TABLE IF EXISTS scores; CALL oml.apply('churn', {arguments})")
        assert oml.sync(table="scores").columns[:-5] == key
    db("CREATE VIEW reader AS TABLE scores")
    db("CALL oml.apply('churn', 'customers', 'scores', replace => true)")
    db("CALL oml.apply('churn', 'customers', 'pg_temp.mine')")
    before = db.objects()
    for arguments, message in [
        ("'customers', 'scores'", "exists already"),
        ("'bare', 'customers', replace => true", "read by the source"),
        ("'failing', 'scores', replace => true", "division by zero"),
        ("'scores', 'other'", "scores has no column age"),
        ("'customers', 'other', 'nr'", "no column 'nr'"),
        ("'absent; --', 'other'", "no table or view"),
        ("'customers', repeat('x', 64)", "63 bytes"),
    ]:
        with pytest.raises(psycopg.Error, match=message):
            db(f"CALL oml.apply('churn', {arguments})")
    assert (db.objects(), db.value("SELECT count(*) FROM reader")) == (before, 1200)


def test_drift_finds_what_changed_and_nothing_else(add, db):
    model = add("wide")
    same = drift(db, "customers")
    assert set(same) == {*model.features, "(prediction)"}
    for row in same.values():
        assert row["psi"] == pytest.approx(0, abs=1e-12)
        assert row["null_rate"] == pytest.approx(row["training_null_rate"])
        assert not row["new_level_rate"] and not row["out_of_range_rate"]

    db("""CREATE VIEW later AS SELECT age + 20 AS age, active, born, joined + '5 years' AS joined,
              CASE WHEN id % 2 = 0 THEN income ELSE 'NaN' END AS income, plan,
              CASE WHEN id % 4 = 0 THEN 'new' ELSE city END AS city FROM customers""")
    later = drift(db, "later")
    shifted = {"age", "income", "city"}
    assert {name for name, row in later.items() if row["psi"] > 0.25} == {*shifted, "joined"}
    assert set(model.drifted(model.drift(oml.sync(view="later")))) == shifted
    assert (later["city"]["new_level_rate"], later["joined"]["out_of_range_rate"]) == (0.25, 1)
    missing = db.value("SELECT avg((income IS NULL OR income = 'NaN')::int)::float8 FROM later")
    assert later["income"]["null_rate"] == pytest.approx(missing)
    in_python = model.drift(oml.sync(view="later")).set_index("feature")["psi"]
    assert in_python.to_dict() == pytest.approx({name: row["psi"] for name, row in later.items()})

    db("CREATE VIEW older AS SELECT * FROM customers WHERE age > 60")
    assert drift(db, "older")["(prediction)"]["psi"] > 0.25
    db("CREATE VIEW skewed AS SELECT * FROM customers WHERE active OR id % 5 = 0")
    shares = "SELECT count(*) / sum(count(*)) OVER () FROM {} GROUP BY active ORDER BY active"
    now, then = (np.array(db.column(shares.format(t)), float) for t in ("skewed", "customers"))
    assert drift(db, "skewed")["active"]["psi"] == pytest.approx((now - then) @ np.log(now / then))
    assert 200 < drift(db, "customers", more=", max_rows => 300")["age"]["n_rows"] < 400
    with pytest.raises(oml.Error, match="no rows"):
        model.drift(oml.sync(table="customers").head(0))


def test_a_date_drifts_as_far_as_it_has_left_the_training_range(add, db):
    model = add("wide")
    moved = "CREATE VIEW {} AS SELECT age, active, born, income, plan, city, {} AS joined"
    moved += " FROM customers"
    db(moved.format("grown", "joined + (id % 20 = 0)::int * interval '5 years'"))
    now, then = np.array([0.9 * 0.95, 1 - 0.9 * 0.95]), np.array([0.9, 0.1])
    assert drift(db, "grown")["joined"]["psi"] == pytest.approx((now - then) @ np.log(now / then))
    db(moved.format("recent", "greatest(joined, '2022-09-01')"))
    assert drift(db, "recent")["joined"]["psi"] == 0
    db(moved.format("emptied", "CASE WHEN id % 2 = 0 THEN joined END"))
    assert "joined" in model.drifted(model.drift(oml.sync(view="emptied")))


@pytest.mark.slow
@pytest.mark.parametrize("target", ["churned", "tier", "spend"])
def test_a_forest_s_predictions_drift_with_the_rows_and_not_with_their_newness(db, target):
    options = {"algorithms": ["rf"], "max_trials": 1, "case_id": "id", "parallel": 1}
    oml.train(create_customers(target, n_rows=2500), target, name="churn", **options)
    create_customers(target, "fresh", seed=1)
    db("CREATE VIEW old AS SELECT * FROM fresh WHERE age > 60")
    same, fresh, old = (drift(db, t)["(prediction)"]["psi"] for t in ("customers", "fresh", "old"))
    assert same < 1e-4 and fresh < 0.05 and old > 0.25


@pytest.mark.parametrize("weight", [None, "w"])
def test_a_sample_with_a_rare_class_shows_no_drift(db, monkeypatch, weight):
    monkeypatch.setattr("oml_pg.training.sizing.USUAL_ROWS", 4000)
    db("SELECT setseed(0)")
    db("""CREATE TABLE t AS SELECT id, y, random() + 3 * y::int AS x, 1 + 9 * (id % 2) AS w,
              id % 2 AS odd, CASE WHEN y THEN 'rare' ELSE 'k' || id % 300 END AS kind
          FROM generate_series(1, 40000) id, LATERAL (SELECT id % 50 = 0) AS made (y)""")
    model = oml.train(oml.sync(table="t"), "y", name="m", case_id="id", weight=weight, **QUICK)
    assert model.rows["sampled"] < 5000
    assert max(row["psi"] for row in drift(db, "t", "m").values()) < 0.02


def test_the_manual_s_examples_run(add, db):
    add("narrow", "wide")
    db("CREATE VIEW holdout AS TABLE customers; CREATE VIEW customers_this_week AS TABLE customers")
    db("CREATE VIEW outcomes AS SELECT id, churned FROM customers")
    # An imported version does not know its table.
    db("""UPDATE oml.jobs SET reads = oml.reads_of('customers')""")
    before = db(CHANCES)
    *scripts, last = examples("docs/guides/deploy.md", "sql")
    for page in ("docs/guides/score.md", "docs/guides/monitor.md", "docs/guides/privileges.md"):
        scripts += examples(page, "sql")
    for script in scripts:
        db(script.replace("'reporting'", "'bob'"))
    assert (db(CHANCES), db.value("SELECT count(*) FROM scores")) == (before, 1200)
    db(last)
    assert oml.models().empty
