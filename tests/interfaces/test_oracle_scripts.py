"""Calls as scripts for OML4Py write them."""

import numpy as np
import pandas as pd
import pytest
from tables import create_customers

import oml_pg as oml


def test_a_query_in_upper_case_on_tables_made_without_quotes(db):
    create_customers()
    db("CREATE SCHEMA sh; ALTER TABLE customers SET SCHEMA sh")
    data = oml.sync(query="select ID, AGE, PLAN, CHURNED from SH.CUSTOMERS")
    assert data.columns == ["ID", "AGE", "PLAN", "CHURNED"]
    model = oml.dt().fit(data.drop("CHURNED"), data["CHURNED"], case_id="ID")
    expected = model.predict(data)["PREDICTION"].pull()
    for same in (
        oml.sync("SH", query="SELECT * FROM CUSTOMERS"),
        oml.sync("sh", table="customers"),
    ):
        assert model.predict(same)["PREDICTION"].pull() == expected
    assert oml.sync(query="SELECT COUNT(*) FROM sh.customers").columns == ["count"]
    assert data.select_types(include=[oml.Float]).columns == ["ID", "AGE"]
    assert len(data[data["PLAN"] != None]) == db.value("SELECT count(plan) FROM sh.customers")  # noqa: E711


def test_a_model_class_uses_a_column_that_counts_upwards(db):
    frame = oml.push(
        pd.DataFrame({"STEP": range(120), "Z": np.sin(range(120))}).eval("Y = 2.5 * STEP")
    )
    assert oml.glm("regression").fit(frame, "Y").score(frame, "Y") > 0.999


def test_reasons_of_a_linear_model_are_its_terms(db):
    random = np.random.default_rng(0)
    local = pd.DataFrame(random.normal(size=(200, 2)), columns=["A", "B"])
    local["KIND"] = random.choice(["usual", "rare"], 200, p=[0.7, 0.3])
    terms = (local[["A", "B"]] - local[["A", "B"]].mean()) * [3, -1]
    terms["KIND"] = 2.0 * (local["KIND"] == "rare")
    frame = oml.push(local.assign(Y=terms.sum(axis=1)))
    found = oml.glm("regression").fit(frame, "Y").predict(frame, topN_attrs=2).pull()
    assert list(found) == [
        "PREDICTION",
        "NAME_1",
        "VALUE_1",
        "WEIGHT_1",
        "NAME_2",
        "VALUE_2",
        "WEIGHT_2",
    ]
    strongest = terms.abs().idxmax(axis=1)
    assert found["NAME_1"].tolist() == strongest.tolist()
    assert found["WEIGHT_1"].tolist() == pytest.approx(
        [terms[n][i] for i, n in strongest.items()], abs=1e-3
    )
    assert set(found["VALUE_1"][strongest == "KIND"]) == {"rare"}


def test_reasons_of_a_classifier_support_the_predicted_class(db):
    frame = create_customers("tier")
    model = oml.rf().fit(frame, "tier", case_id="id")
    found = model.predict(frame, frame["id"], proba=True, topN_attrs=True)
    found = found.sort_values("PROBABILITY", ascending=False).head(20).pull()
    assert found.shape == (20, 3 + 3 * 5)
    assert (found["WEIGHT_1"] > 0).all()
    assert (found["WEIGHT_1"] >= found["WEIGHT_2"].abs()).all()


def test_what_is_left_out_names_the_alternative():
    for name in ("boxplot", "do_eval"):
        with pytest.raises(oml.Error, match="pull"):
            getattr(oml, name)
    assert not hasattr(oml, "nonsense")
