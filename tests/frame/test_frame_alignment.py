"""Splits, and models on derived frames."""

import numpy as np
import pandas as pd
import pytest
from tables import QUICK, create_customers, probabilities

import oml_pg as oml
from oml_pg.compat.inputs import with_target
from oml_pg.frame.proxy import plan_of


@pytest.fixture(scope="module")
def frame(module_db):
    create_customers(n_rows=600)
    module_db("ALTER TABLE customers ADD PRIMARY KEY (id)")
    return oml.sync(table="customers")


@pytest.fixture(scope="module")
def model(frame):
    return oml.train(frame, "churned", **QUICK)


@pytest.fixture(scope="module")
def prices(frame):
    return oml.push(pd.DataFrame({"plan": ["pro", "basic", "gone"], "price": [9.5, 2.0, 0.0]}))


def test_strata_are_split_in_the_same_shares(frame):
    sizes = frame.pull()["city"].value_counts()
    train, _ = frame.split((0.75, 0.25), strata_cols="city")
    assert (train.pull()["city"].value_counts() - 0.75 * sizes).abs().max(skipna=False) <= 1
    train, _ = frame.split((0.75, 0.25), strata_cols=frame.columns)
    assert len(train) == pytest.approx(450, abs=40)
    train, test = frame.split(strata_cols="churned", hash_cols="city")
    assert set(train["city"]) and set(test["city"]) and not set(train["city"]) & set(test["city"])


def test_equal_rows_part_only_without_use_hash(module_db):
    same = oml.push([(1,)] * 1000)
    assert sorted(map(len, same.split())) == [0, 1000]
    assert len(same.split(use_hash=False)[0]) == pytest.approx(700, abs=50)
    halves = oml.push([(n // 500,) for n in range(1000)])
    assert halves.sample(n=200)["COL1"].mean() == pytest.approx(0.5, abs=0.12)


def test_samples_repeat_and_nest(frame):
    small, large = (set(frame.sample(n=n, random_state=3)["id"]) for n in (20, 60))
    assert small < large == set(frame.sample(0.1, random_state=3)["id"])
    assert small != set(frame.sample(n=20)["id"])
    assert len(frame.sample()) == 1


def test_a_split_ignores_the_session_s_settings(module_db):
    query = (
        "SELECT n, n * interval '25 hours' AS i, int4send(n) AS b, n / 7::float8 AS f,"
        " timestamptz '2020-01-01 UTC' + n * interval '1 hour' AS at FROM generate_series(1, 99) n"
    )
    part = oml.sync(query=query).split()[0]["n"]
    with module_db.connect() as odd:
        odd.execute(
            "SET IntervalStyle = iso_8601; SET bytea_output = escape; SET DateStyle = German;"
            " SET TimeZone = 'Asia/Tokyo'; SET extra_float_digits = -9"
        )
        assert [n for (n,) in odd.execute(part.sql)] == part.pull()


def test_y_follows_x(frame, prices):
    labels = frame.pull().set_index("id")["churned"]
    x, y = frame.drop("churned"), frame["churned"]
    for derived in (
        x[x["age"] > 40].sort_values("income").tail(30),
        x.split(strata_cols="plan")[1].sample(n=25),
        x.merge(prices, on="plan", how="inner", suffixes=("", "")).head(40),
        x.assign(total=x["age"].cumsum()).drop_duplicates("city"),
    ):
        both = with_target(derived, y)[0].pull()
        assert both["id"].tolist() == derived["id"].pull() != []
        assert both["churned"].tolist() == labels[both["id"]].tolist()


def test_a_running_sum_keeps_the_rows_that_it_was_made_for(frame):
    local, old = frame.pull(), frame[frame["age"] > 60]
    found = old.head(9).concat({"all": frame["age"].cumsum(), "old": old["age"].cumsum()}).pull()
    is_old = local["age"] > 60
    assert found["all"].tolist() == local["age"].cumsum()[is_old].head(9).tolist()
    assert found["old"].tolist() == local["age"][is_old].cumsum().head(9).tolist()


def test_unrelated_rows_are_refused(frame):
    train, test = frame.split()
    for x, y in [
        (train, test),
        (frame, frame.head(600)),
        (frame.head(9), frame.sort_values("age").head(9)),
        (frame, frame.materialize()),
        (frame.append(frame), frame),
    ]:
        for combine in (with_target, lambda x, y: x.concat({"y": y}), lambda x, y: x[y == "no"]):
            with pytest.raises(oml.Error, match="other rows"):
                combine(x, y["churned"])


@pytest.mark.slow
def test_predictions_line_up_with_their_frame(frame, model, prices):
    chances = pd.Series(probabilities(model, frame)[:, 1], index=range(1, 601))
    ranked = frame.concat(model.predict_proba(frame)).sort_values("PROBABILITY_OF_yes", False)
    assert ranked.head(7)["id"].pull() == chances.nlargest(7).index.tolist()
    assert ranked.crosstab("churned").shape == (2, 2)
    for derived in (
        frame.sort_values(["plan", "age"]).tail(50),
        frame.merge(prices, on="plan", how="inner", suffixes=("", "")).split()[1],
        frame.append(frame.head(5)).sample(0.2),
        ranked.head(20)[frame.columns].merge(prices, on="plan", suffixes=("", "")),
    ):
        scored = model.predict_proba(derived)
        expected = chances[derived["id"].pull()].tolist()
        assert scored["PROBABILITY_OF_yes"].pull() == expected != []
        assert derived.concat(scored).pull()["PROBABILITY_OF_yes"].tolist() == expected


def test_training_and_bulk_scoring_on_a_derived_frame(frame, prices):
    derived = frame.merge(prices, on="plan", suffixes=("", "")).sort_values("age")
    derived = derived.assign(log_income=derived["income"].log()).drop("income")
    derived.rename({"churned": "left", "id": "customer"})
    train, test = derived.split(strata_cols="left")
    model = oml.train(train, "left", case_id="customer", **QUICK)
    assert {"price", "log_income"} <= set(model.features)
    assert model.evaluate(test).metrics["roc_auc"] > 0.85
    applied = model.apply(test, "scores").sort_values("customer")["prediction"].pull()
    assert applied == model.predict(test.sort_values("customer"))["PREDICTION"].pull()


def test_a_second_version_trains_on_a_frame_of_repeating_rows(frame):
    patterns = frame.append(frame).append(frame).append(frame).sort_values("age").head(2300)
    patterns = patterns[["plan", "active", "churned"]]
    for version in (1, 2):
        model = oml.train(patterns, "churned", name="patterns", **QUICK)
        assert (model.version, model.score_source) == (version, "holdout")


def test_sorting_and_renaming_change_no_model(frame, model):
    renamed = frame.sort_values("income").rename({"id": "number"})
    again = oml.train(renamed, "churned", **QUICK)
    assert again.left_out == {"number": model.left_out["id"]}
    assert np.array_equal(probabilities(again, frame), probabilities(model, frame))
    rows, _ = plan_of(renamed)
    assert rows.relation.name == "customers"
    assert plan_of(renamed.head())[0].relation is None
    assert plan_of(frame.assign(id=1))[0].primary_key == ()
