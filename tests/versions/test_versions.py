"""Training under a used name, the promotion gate, and dropping."""

import pytest
from tables import QUICK, create_customers

import oml_pg as oml

OPTIONS = {"name": "churn", "case_id": "id", **QUICK}
SCORES = "SELECT churn_probability(c, 'yes') FROM customers c"


def test_the_gate_passes_a_good_version_and_stops_a_worse_one(db):
    frame = create_customers(n_rows=3000)
    oml.train(frame[frame["id"] <= 1500], "churned", **OPTIONS)
    db(f"CREATE VIEW scored AS {SCORES}")
    first_scores = db("SELECT * FROM scored")

    worse = oml.train(frame[["id", "active", "churned"]], "churned", **OPTIONS)
    assert (worse.version, worse.deployed) == (2, False)
    assert db("SELECT * FROM scored") == first_scores
    assert len(worse.predict(frame).pull()) == 3000

    assert oml.train(frame, "churned", **OPTIONS).deployed
    assert db("SELECT * FROM scored") != first_scores
    assert (oml.load("churn").version, oml.load("churn", version=1).deployed) == (3, False)
    assert (
        "not shown to be worse than version 1" in db.column("SELECT reason FROM oml.deployments")[2]
    )


@pytest.mark.slow
def test_a_challenger_with_the_same_columns_and_a_wrecked_signal_is_clearly_worse(db):
    frame = create_customers(n_rows=3000)
    oml.train(frame, "churned", **OPTIONS)
    stump = {**OPTIONS, "algorithms": "gbm", "max_predict_ms": 0.0027}
    assert not oml.train(frame, "churned", **stump).deployed
    assert "clearly worse than version 1" in db.column("SELECT reason FROM oml.deployments")[1]


@pytest.mark.slow
def test_a_forest_s_memory_of_the_holdout_does_not_win(db):
    frame = create_customers(n_rows=3000)
    forest = oml.train(frame, "churned", **{**OPTIONS, "algorithms": "rf"})
    assert forest.evaluate(frame).metrics["roc_auc"] > 0.995
    assert oml.train(frame, "churned", **OPTIONS).deployed


@pytest.mark.slow
def test_deploy_overrides_the_gate(db):
    frame = create_customers(n_rows=200)
    assert not oml.train(frame, "churned", deploy=False, **OPTIONS).deployed
    assert "churn_predict" not in db.objects()
    assert oml.train(frame, "churned", **OPTIONS).deployed
    assert not oml.train(frame, "churned", **OPTIONS).deployed  # Too few rows to compare on.
    assert oml.train(frame, "churned", deploy=True, **OPTIONS).deployed
    assert oml.models()["deployed"].tolist() == [False, False, False, True]


@pytest.mark.slow
def test_a_run_without_a_name_never_touches_another_model(db):
    frame = create_customers(n_rows=200)
    names = [oml.train(frame, "churned", **QUICK).name for _ in range(2)]
    assert names == ["customers_churned", "customers_churned_2"]


@pytest.mark.slow
def test_a_new_result_type_replaces_the_function_unless_a_view_needs_it(db):
    oml.train(create_customers(), "churned", **OPTIONS)
    spend = create_customers("spend", table="spend")
    db(f"CREATE VIEW scored AS {SCORES}")
    before = db("SELECT * FROM scored")
    with pytest.raises(oml.Error, match=r"Version 2 was saved.*view public\.scored depends on"):
        oml.train(spend, "spend", deploy=True, **OPTIONS)
    assert db("SELECT * FROM scored") == before
    db("DROP VIEW scored")
    oml.train(spend, "spend", deploy=True, **OPTIONS)
    assert db.value("SELECT churn_predict(s) FROM spend s") > 100
    assert "churn_probability" not in db.objects()


@pytest.mark.slow
def test_dropping_a_model_removes_all_of_it_and_nothing_else(db):
    frame = create_customers(n_rows=200)
    oml.train(frame, "churned", name="other", **QUICK)
    before = db.objects()
    for _ in range(2):
        oml.train(frame, "churned", **OPTIONS)
    oml.drop(model="churn")
    assert db.objects() == before
    assert db.column("SELECT model FROM oml.model_versions") == ["other"]
