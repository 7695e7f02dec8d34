"""Partial dependence."""

import numpy as np
import pandas as pd
import psycopg
import pytest
from related_models import SHOP
from tables import QUICK, customers

import oml_pg as oml

COLUMNS = ["age", "income", "plan", "active", "joined", "born"]


@pytest.fixture(scope="module")
def rows(module_db):
    frame = oml.create(customers(500), "t")
    options = {"features": COLUMNS, "parallel": 1, "time_column": False, "group_column": False}
    oml.train(frame, "churned", name="churn", algorithms="gbm", max_trials=1, **options)
    oml.train(frame, "tier", name="tier", task="classification", **options, **QUICK)
    return frame


def by_definition(db, column, values, where="true", model="churn", label="yes"):
    query = (
        f"SELECT avg({model}_probability(to_jsonb(t) || jsonb_build_object('{column}', %s), %s))"
        f" FROM t WHERE {where}"
    )
    typed = [query.replace("%s", "%s::text", 1) if isinstance(v, str) else query for v in values]
    return [db.value(*pair) for pair in zip(typed, ([v, label] for v in values), strict=True)]


@pytest.mark.parametrize("column", COLUMNS)
def test_an_effect_is_the_mean_output_with_that_value(rows, module_db, column):
    model = oml.load("churn")
    stored, measured = model.effects(column), model.effects(column, rows[rows["id"] <= 60])
    assert list(stored) == ["value", "mean_output"]
    assert len(stored) == {"plan": 3, "active": 2}.get(column, 20)
    assert stored["value"].dtype.kind == dict(zip(COLUMNS, "ifObMM", strict=True))[column]
    for found, where, tolerance in [(stored, "true", 0.02), (measured, "id <= 60", 1e-9)]:
        found = found.iloc[[0, -1]]
        expected = by_definition(module_db, column, found["value"].tolist(), where)
        assert found["mean_output"].tolist() == pytest.approx(expected, abs=tolerance)
    in_sql = module_db("SELECT mean_output, label FROM oml.effects('churn', %s)", [column])
    assert in_sql == [(output, "yes") for output in stored["mean_output"]]


def test_classes(rows, module_db):
    churn, tier = oml.load("churn"), oml.load("tier")
    both = churn.effects("age", label="no")["mean_output"] + churn.effects("age")["mean_output"]
    assert np.allclose(both, 1)
    each = tier.effects("plan")
    assert np.allclose(each.groupby("value")["mean_output"].sum(), 1)
    one = tier.effects("plan", rows, label=30)
    expected = by_definition(module_db, "plan", list(one["value"]), model="tier", label="30")
    assert one["mean_output"].tolist() == pytest.approx(expected)
    in_sql = module_db("SELECT * FROM oml.effects('tier', 'plan')")
    assert in_sql == list(each.astype({"label": str}).itertuples(index=False))
    assert "on “<bdi>" in tier.report()


def test_without_a_stored_effect_the_training_table_is_read(rows, module_db, tmp_path):
    oml.export_model("churn", tmp_path / "m.oml")
    copy = oml.import_model(tmp_path / "m.oml", "copy")
    for column in COLUMNS:
        pd.testing.assert_frame_equal(copy.effects(column), oml.load("churn").effects(column))
    oml.train(rows, "spend", name="spend", features=["age", "plan"], parallel=1, **QUICK)
    with psycopg.connect(module_db.dsn("postgres"), autocommit=True) as admin:
        admin.execute(
            "UPDATE oml.model_versions SET details = details - 'effects'"
            " WHERE model IN ('copy', 'spend')"
        )
    spend = oml.load("spend")
    pd.testing.assert_frame_equal(spend.effects("age"), spend.effects("age", rows))
    assert spend.effects("age")["mean_output"].is_monotonic_increasing
    with pytest.raises(oml.Error, match="Give rows"):
        oml.load("copy").effects("age")
    with pytest.raises(psycopg.Error, match="no stored effect of 'age'"):
        module_db("SELECT oml.effects('spend', 'age')")


def test_bad_input(rows):
    model = oml.load("churn")
    for call, message in [
        (lambda: model.effects("incom"), "Did you mean 'income'"),
        (lambda: model.effects("city"), "It was left out"),
        (lambda: model.effects("age", label="maybe"), "no class 'maybe'"),
        (lambda: model.effects("age", rows[rows["id"] < 0]), "no rows"),
    ]:
        with pytest.raises(oml.Error, match=message):
            call()


@pytest.mark.slow
def test_an_outcome_with_related_features(rows, module_db):
    module_db(SHOP + "ALTER TABLE shop.orders ADD FOREIGN KEY (customer_id) REFERENCES customers")
    people, gone = oml.sync(table="customers"), oml.outcome("shop.orders", "20 days", "none")
    options = {"name": "gone", "parallel": 1, "progress": False, **QUICK}
    model = oml.train(people, gone, monotone={"age": 1}, **options)
    feature = model.related["feature"][0]
    for found in (model.effects(feature), model.effects(feature, people)):
        assert found["value"].is_monotonic_increasing and np.ptp(found["mean_output"]) > 0.01
    assert model.effects("age")["mean_output"].round(12).is_monotonic_increasing
    assert len(model.evaluate(people, by="region").segments) == 4
    with pytest.raises(oml.Error, match="'id', which related features depend on"):
        oml.train(people, gone, monotone={"id": 1}, **options)
