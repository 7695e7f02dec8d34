"""Using a trained model: from SQL, lazily and in bulk."""

import numpy as np
import psycopg
import pytest
from sklearn.metrics import log_loss, roc_auc_score
from tables import QUICK, create_customers, probabilities

import oml_pg as oml
from oml_pg.scoring import bulk


@pytest.fixture
def trained(db):
    frame = create_customers()
    return oml.train(frame, "churned", name="churn", case_id="id", **QUICK), frame


def test_predictions_are_lazy_frames(db, trained):
    model, frame = trained
    old = frame[frame["age"] > 60]
    predicted = model.predict(old, supplemental_cols=frame[["id", "age"]])
    chances = model.predict_proba(old, supplemental_cols=old["id"])
    assert predicted.columns == ["id", "age", "PREDICTION"]
    assert chances.columns == ["id", "PROBABILITY_OF_no", "PROBABILITY_OF_yes"]
    leaving = db.column("SELECT id FROM customers c WHERE age > 60 AND churn_predict(c) = 'yes'")
    assert predicted[predicted["PREDICTION"] == "yes"]["id"].pull() == leaving
    assert old[chances["PROBABILITY_OF_yes"] > 0.5].head(9)["id"].pull() == leaving[:9]
    with pytest.raises(oml.Error, match="other rows"):
        model.predict(frame, supplemental_cols=old["id"])


def test_evaluate_agrees_with_scikit_learn(trained):
    model, frame = trained
    metrics = model.evaluate(frame).metrics
    actual, chances = frame["churned"].pull(), probabilities(model, frame)
    assert list(metrics) == list(model.metrics)
    assert metrics["roc_auc"] == pytest.approx(roc_auc_score(actual, chances[:, 1]), abs=1e-9)
    assert metrics["neg_log_loss"] == pytest.approx(-log_loss(actual, chances), abs=1e-9)
    with pytest.raises(oml.Error, match="nothing to score"):
        model.evaluate(frame.head(0))


def test_missing_and_retyped_columns_are_named(db, trained):
    model, frame = trained
    with pytest.raises(oml.Error, match="lacks: 'age', 'plan'"):
        model.predict(frame.drop(["age", "plan"]))
    with pytest.raises(psycopg.Error, match="keys that the model needs: plan"):
        db("SELECT churn_predict(to_jsonb(c) - 'plan') FROM customers c")
    with pytest.raises(psycopg.Error, match="no class 'yess'"):
        db("SELECT churn_probability(c, 'yess') FROM customers c")
    db("ALTER TABLE customers ALTER age TYPE text USING age || ' years'")
    with pytest.raises(oml.Error, match="'age' has the type text"):
        model.apply(oml.sync(table="customers"), "scores")


def test_a_warm_connection_follows_alter_table(db, trained):
    query = "SELECT churn_probability(c, 'yes') FROM customers c ORDER BY id"
    before = db(query)
    db("""
        ALTER TABLE customers ALTER age TYPE numeric, ADD spare float8;
        UPDATE customers SET spare = income;
        ALTER TABLE customers DROP income; ALTER TABLE customers RENAME spare TO income
    """)
    assert db(query) == before


def test_the_function_is_inlined_runs_in_parallel_and_works_in_views(db, trained):
    query = "SELECT id, churn_probability(c, 'yes') FROM customers c"
    serial = db(query)
    db(f"CREATE VIEW scored AS {query}")
    db("SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0")
    db("SET min_parallel_table_scan_size = 0; SET parallel_leader_participation = off")
    plan = "\n".join(db.column("EXPLAIN (VERBOSE, ANALYZE) SELECT * FROM scored"))
    assert "Workers Launched" in plan
    assert "_score(ARRAY[" in plan
    assert sorted(db("SELECT * FROM scored")) == serial


def test_a_snapshot_older_than_the_version_scores(db):
    frame = create_customers()
    with db.connect() as reader:
        reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        oml.train(frame, "churned", name="churn", **QUICK)
        query = "SELECT churn_probability(c, 'yes') FROM customers c"
        assert reader.execute(query).fetchall() == db(query)


@pytest.mark.parametrize("least_rows_for_a_pool", [0, 10**9])
@pytest.mark.slow
def test_apply_writes_one_row_a_case(db, trained, monkeypatch, least_rows_for_a_pool):
    monkeypatch.setattr(bulk, "_LEAST_ROWS_FOR_A_POOL", least_rows_for_a_pool)
    model, _ = trained
    scores = model.apply(create_customers(table="new", n_rows=9000, seed=1), table="scores")
    chances = ["probability_yes", "confidence"]
    assert scores.columns == ["id", "prediction", *chances, "model_version", "scored_at"]
    assert (
        len(scores)
        == 9000
        == db.value(
            "SELECT count(*) FROM new n JOIN scores USING (id) WHERE prediction = churn_predict(n)"
            " AND abs(confidence - churn_probability(n, prediction)) < 1e-9"
            " AND abs(probability_yes - churn_probability(n, 'yes')) < 1e-9 AND model_version = 1"
        )
    )
    assert (
        db.column("SELECT kind || ' ' || status FROM oml.jobs ORDER BY id")[1] == "apply succeeded"
    )


def test_apply_carries_any_key(trained):
    model, frame = trained
    key = ["plan", "joined", "born"]
    assert model.apply(frame, "keyed", case_id=key)[key].pull().equals(frame[key].pull())
    keyless = oml.push(frame.drop("id").pull())
    assert model.apply(keyless, "keyless").columns[:-5] == keyless.columns


def test_apply_loses_nothing(db, trained):
    model, frame = trained
    model.apply(frame.head(5), "scores")
    db("CREATE VIEW v AS SELECT * FROM customers")
    before = db.objects()
    with pytest.raises(oml.Error, match="replace=True"):
        model.apply(frame, "scores")
    with pytest.raises(oml.Error, match="read by the source"):
        model.apply(oml.sync(query="SELECT * FROM customers"), "customers", replace=True)
    failing = oml.sync(query="SELECT * FROM customers WHERE 1 / (id - 1100) <= 1")
    with pytest.raises(oml.Error, match="division by zero"):
        model.apply(failing, "scores", replace=True)
    assert db.objects() == before
    assert db.value("SELECT count(*) FROM scores") == 5
    assert len(model.apply(frame, "scores", replace=True)) == 1200


def test_a_loaded_model_is_the_trained_one(db, trained):
    model, frame = trained
    expected, leaderboard = probabilities(model, frame), model.leaderboard
    oml.connect(db.dsn())
    loaded = oml.load("churn")
    assert (loaded.metrics, loaded.left_out) == (model.metrics, {"id": "the case id"})
    assert loaded.leaderboard.equals(leaderboard)
    assert "positive class 'yes', above 0.5" in repr(loaded)
    assert np.array_equal(probabilities(loaded, oml.sync(table="customers")), expected)
    with pytest.raises(oml.Error, match="no version 2"):
        oml.load("churn", version=2)


def test_replacing_scores_keeps_their_grants_indexes_and_views(db, trained):
    model, frame = trained
    model.apply(frame.head(5), "scores")
    db("GRANT SELECT ON scores TO bob; CREATE INDEX by_id ON scores (id)")
    db("CREATE VIEW v AS SELECT * FROM scores")
    before = db.objects()
    model.apply(frame, "scores", replace=True)
    assert db("SELECT count(*), has_table_privilege('bob', 'scores', 'SELECT') FROM v") == [
        (1200, True)
    ]
    assert db.objects() == before


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("count", "DROP count", 'column "count" does not exist'),
        ("concat", "DROP concat", 'column "concat" does not exist'),
        ("code", "DROP code", 'column "code" not found'),
        ("code", "ALTER code TYPE boolean USING code = '1'", "type boolean"),
    ],
)
def test_sql_refuses_a_lost_or_retyped_column(db, name, change, message):
    db(
        f"CREATE TABLE t AS SELECT (n % 3)::text AS {name}, n % 3 = 1 AS y"
        " FROM generate_series(1, 60) n"
    )
    oml.train(oml.sync(table="t"), "y", name="m", **QUICK)
    assert db.value("SELECT bool_and(m_predict(t) = y) FROM t")
    db(f"ALTER TABLE t {change}")
    with pytest.raises(psycopg.Error, match=message):
        db("SELECT m_predict(t) FROM t")
