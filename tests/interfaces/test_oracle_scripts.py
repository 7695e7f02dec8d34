"""Calls as scripts for OML4Py write them."""

from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import pytest
from matplotlib import cbook, pyplot
from scipy import stats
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
    local["KIND"] = random.permutation(["usual"] * 150 + ["rare"] * 50)
    terms = (local[["A", "B"]] - local[["A", "B"]].mean()) * [3, -1]
    terms["KIND"] = 2.0 * (local["KIND"] == "rare") - 0.5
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
    assert found["VALUE_1"][strongest == "KIND"].equals(local["KIND"][strongest == "KIND"])


@pytest.mark.slow
def test_reasons_of_a_classifier_support_the_predicted_class(db):
    frame = create_customers("tier")
    model = oml.rf().fit(frame, "tier", case_id="id")
    found = model.predict(frame, frame["id"], proba=True, topN_attrs=True)
    found = found.sort_values("PROBABILITY", ascending=False).head(20).pull()
    assert found.shape == (20, 3 + 3 * 5)
    assert (found["WEIGHT_1"] > 0).all()
    assert (found["WEIGHT_1"] >= found["WEIGHT_2"].abs()).all()


@pytest.mark.parametrize("name", ["em", "ar", "svd", "nmf", "esa", "xgb", "ds", "do_eval"])
def test_what_is_left_out_names_the_alternative(name):
    for module in (oml, oml.algo):
        assert not hasattr(module, name)
        with pytest.raises(oml.Error, match=rf"oml\.{name} is left out\. \w"):
            getattr(module, name)
    assert not hasattr(oml, "nonsense")


def test_the_automl_pipeline_is_absent_too():
    assert not hasattr(oml.automl, "Pipeline")
    with pytest.raises(oml.Error, match=r"left out\. oml\.train"):
        oml.automl.Pipeline()


def test_moments_and_running_sums(db):
    local = pd.DataFrame({"x": [2, None, -1, 0.5, 9], "key": list("bdeac")})
    frame = oml.push(local.assign(high=local["x"] > 1))
    z = stats.zscore(local["x"].dropna())
    assert (frame["x"].skew(), frame["x"].kurtosis()) == pytest.approx(
        ((z**3).mean(), (z**4).mean() - 3)
    )
    sums = frame.cumsum(by="key", ascending=False).pull(aslist=True)
    assert sums == [(-1, 0), (None, 0), (8, 1), (10, 2), (10.5, 2)]
    assert frame.cumsum("key", skipna=False).pull()["x"].tolist()[:3] == [0.5, 2.5, 11.5]
    assert frame.cumsum("key", skipna=False)["x"].count() == 3


def test_datetimes_from_a_list_from_text_and_from_fields(db):
    db(f"ALTER DATABASE {db.value('SELECT current_database()')} SET timezone = 'Europe/Berlin'")
    oml.connect(db.dsn())
    plain = datetime(2021, 3, 28, 2, 30, 5, 250)  # Berlin's clocks skip it.
    for moment in (plain, plain.replace(tzinfo=UTC)):
        pushed = oml.push([moment, None])
        assert type(pushed) is oml.Datetime
        for fields in ({"year": 2000}, {"month": 2, "hour": 0}, {"second": 0}, {"microsecond": 7}):
            assert pushed.replace(**fields).pull() == [moment.replace(**fields), None]
    day = oml.push([date(2024, 1, 31)])
    assert day.replace(day=1).pull() == oml.push([date(2024, 1, 1)]).pull()
    assert day.replace([date(2024, 1, 31)], [None]).count() == 0
    with pytest.raises(oml.Error, match="out of range"):
        day.replace(month=2).pull()
    with pytest.raises(oml.Error, match="month must be from 1 to 12"):
        day.replace(month=13)
    text = oml.push(["28-Mar-21 02:30:05.00025", "01-JAN-55 00:00:00.0"])
    read = oml.Datetime.strptime(text, format="DD-Mon-RR HH24:MI:SS.FF")
    assert read.pull() == [plain, datetime(1955, 1, 1)]


def test_the_plots_show_what_matplotlib_would_of_all_rows(db):
    pyplot.switch_backend("agg")
    values = np.random.default_rng(0).lognormal(size=400).round(2)
    frame = oml.push(pd.DataFrame({"x": [*values, None, np.inf], "w": 2.0, "word": "a"}))
    for bins in ({}, {"bins": "auto"}, {"bins": "scott", "range": (1, 4)}, {"bins": [0, 1, 1.5]}):
        counts, edges, _ = oml.graphics.hist(frame["x"], color="red", **bins)
        assert counts.tolist() == np.histogram(values, **bins)[0].tolist()
        assert edges == pytest.approx(np.histogram(values, **bins)[1])
    assert oml.hist(frame["x"], weights=frame["w"])[0].sum() == 800
    pyplot.close()
    axes, parts = oml.boxplot(frame[["x", "w"]], sym="r+", vert=False, showmeans=True)
    assert [label.get_text() for label in axes.get_yticklabels()] == ["x", "w"]
    (box,) = cbook.boxplot_stats(values)
    drawn = [*parts["whiskers"][:2], parts["medians"][0], parts["means"][0], parts["fliers"][0]]
    wanted = [box[name] for name in ("q1", "whislo", "q3", "whishi", "med", "med", "mean")]
    assert np.hstack([line.get_xdata() for line in drawn]) == pytest.approx(
        [*wanted, *np.unique(box["fliers"])]
    )
    with pytest.raises(oml.Error, match="does not apply to 'word'"):
        oml.boxplot(frame)
    pyplot.close()


@pytest.mark.slow
def test_the_settings_of_term_selection_and_a_regression_with_proba(db):
    local = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 4)), columns=[*"DCBA"])
    frame = oml.push(local.eval("Y = 5 * A + 3 * C ** 2 + B ** 3 + D"))
    settings = {
        "GLMS_FTR_SELECTION": "GLMS_FTR_SELECTION_ENABLE",
        "GLMS_FTR_GENERATION": "GLMS_FTR_GENERATION_ENABLE",
        "GLMS_FTR_GEN_METHOD": "GLMS_FTR_GEN_QUADRATIC",
        "GLMS_FTR_SEL_CRIT": "GLMS_FTR_SEL_AIC",
        "GLMS_PRUNE_MODEL": "GLMS_PRUNE_MODEL_ENABLE",
        "GLMS_MAX_FEATURES": "3",
    }
    model = oml.glm("regression", **settings).fit(frame, "Y", parallel=1)
    coef = model.coef.pull().query("`attribute name` != '(Intercept)'")
    assert sorted(coef["attribute name"]) == ["A", "B", "C"]
    assert coef["attribute value"].dropna().str[-2:].tolist() == ["^2"]
    assert model.predict(frame, proba=True).columns == ["PREDICTION"]
    assert model.attributes.pull()["ATTRIBUTE_NAME"].tolist() == [*"ABCD"]


@pytest.mark.slow
def test_a_cluster_has_no_rule_for_a_column_that_is_mostly_null(db):
    local = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)), columns=["A", "B"])
    frame = oml.push(local.assign(B=local["B"].where(local.index % 2 == 0)))
    rules = oml.km(2, KMNS_MIN_PCT_ATTR_SUPPORT=0.9).fit(frame).rules.pull()
    assert set(rules["lhs.var"]) == {"A"}
