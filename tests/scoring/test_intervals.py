"""Conformal intervals, in Python and in SQL."""

import numpy as np
import pandas as pd
import psycopg
import pytest
from tables import QUICK, create_customers

import oml_pg as oml
from oml_pg.scoring.sql.intervals import calibrate


def prices(n_rows, seed):
    """The noise grows with the price."""
    random = np.random.default_rng(seed)
    size = random.uniform(1, 10, n_rows)
    price = 10 * size + size * random.normal(size=n_rows)
    return pd.DataFrame({"id": range(n_rows), "size": size, "price": price})


def covered(model, frame, level):
    found = model.predict_interval(frame, level, frame).pull()
    return found.assign(inside=found["price"].between(found["LOWER"], found["UPPER"]))


@pytest.fixture(scope="module")
def fresh(module_db):
    return oml.create(prices(6000, seed=1), "fresh")


@pytest.fixture(scope="module")
def model(module_db):
    return oml.train(oml.push(prices(12_000, seed=0)), "price", name="price", case_id="id", **QUICK)


@pytest.mark.parametrize("level", [0.5, 0.9, 0.99])
def test_new_rows_are_covered_at_the_level(model, fresh, level):
    # Three standard errors, for 2,400 held-out rows and 6,000 new ones.
    margin = 3 * (level * (1 - level) * (1 / 2400 + 1 / 6000)) ** 0.5
    assert covered(model, fresh, level)["inside"].mean() == pytest.approx(level, abs=margin)


def test_the_width_follows_the_noise(model, fresh):
    found = covered(model, fresh, 0.9)
    by_size = found.groupby(pd.cut(found["size"], 3), observed=True)["inside"].mean()
    assert by_size.between(0.86, 0.94).all()


def test_rows_json_and_python_give_the_same_interval(model, fresh, module_db):
    expected = model.predict_interval(fresh.sort_values("id"), level=0.8).pull()
    assert list(expected) == ["LOWER", "UPPER"]
    for row in ("f", "to_jsonb(f)"):
        found = module_db.column(f"SELECT price_interval({row}, 0.8) FROM fresh f ORDER BY id")
        assert found == expected.to_numpy().tolist()
    assert module_db.value("SELECT price_interval(f, NULL) FROM fresh f LIMIT 1") is None


@pytest.mark.slow
def test_a_model_that_memorises_its_rows_is_not_calibrated_on_them(fresh):
    for n_rows in (450, 3000):  # Without a holdout, and with one.
        seen = oml.push(prices(n_rows, seed=2))
        forest = oml.rf(
            mining_function="regression", TREE_TERM_MINREC_NODE=1, TREE_TERM_MINREC_SPLIT=2
        )
        forest.fit(seen, "price", case_id="id")
        few = fresh.head(1500)
        assert covered(forest, few, 0.8)["inside"].mean() == pytest.approx(0.8, abs=0.06)
        assert covered(forest, seen.head(400), 0.8)["inside"].mean() > 0.87


def test_heavy_rows_decide_the_width(module_db):
    local = prices(3000, seed=3)
    is_heavy = local["id"] % 2 == 0
    noise = np.random.default_rng(4).normal(size=3000) * np.where(is_heavy, 1, 20)
    local = local.assign(price=10 * local["size"] + noise, w=np.where(is_heavy, 1000, 1))
    frame = oml.push(local)
    found = covered(oml.train(frame, "price", case_id="id", weight="w", **QUICK), frame, 0.9)
    assert np.average(found["inside"], weights=found["w"]) == pytest.approx(0.9, abs=0.05)
    assert found["inside"].mean() < 0.6


def test_a_level_beyond_the_rows_gives_an_infinite_interval(module_db):
    frame = oml.create(prices(19, seed=0), "few")
    small = oml.train(frame, "price", name="few", case_id="id", **QUICK)
    assert np.isfinite(small.predict_interval(frame, 0.95).pull()).all(axis=None)
    with pytest.warns(UserWarning, match=r"levels up to 0\.95,"):
        beyond = small.predict_interval(frame, 0.951).pull()
    assert beyond.drop_duplicates().to_numpy().tolist() == [[0, np.inf]]  # No price is negative.
    assert module_db.value("SELECT few_interval(f, 0.951) FROM few f") == [0, np.inf]


@pytest.mark.parametrize("level", [0, 1, 90, -0.5, float("nan")])
def test_a_level_outside_0_and_1_is_refused(model, fresh, module_db, level):
    with pytest.raises(oml.Error, match="between 0 and 1"):
        model.predict_interval(fresh, level)
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="between 0 and 1"):
        module_db("SELECT price_interval(f, %s) FROM fresh f", [level])


def test_a_classifier_has_no_intervals(module_db):
    frame = create_customers(n_rows=100)
    with pytest.raises(oml.Error, match="predict_proba"):
        oml.train(frame, "churned", name="churn", **QUICK).predict_interval(frame)
    assert "churn_interval" not in module_db.objects()


def test_the_kept_errors_are_the_conformal_quantiles():
    kept = calibrate(np.zeros(99), np.arange(1.0, 100), np.ones(99))
    np.testing.assert_allclose(kept.levels, np.arange(1, 100) / 100)
    np.testing.assert_allclose(np.multiply(kept.factors, kept.scales), np.arange(1, 100))
    many = np.random.default_rng(0).normal(size=(2, 20_000))
    assert len(calibrate(*many, np.ones(20_000)).levels) < 220


def test_equal_predictions_without_any_error_give_intervals_of_no_width():
    kept = calibrate(np.ones(1000), np.ones(1000), np.ones(1000))
    assert set(kept.factors) == {0}
