"""The method itself: against its definition and TreeSHAP, and what its background gives away."""

from dataclasses import replace
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from sums import weighted_sum

import oml_pg as oml
from oml_pg.algorithms.gbm import join_boosted, parse_trees
from oml_pg.explain.importance import measured
from oml_pg.explain.shapley import Explainer
from oml_pg.features.expressions import Feature
from oml_pg.frame.types import FLOAT8, TEXT
from oml_pg.model.graph import Node, evaluate
from oml_pg.model.operators import Features
from oml_pg.scoring.predictor import Predictor

SMALL = {"n_estimators": 30, "n_jobs": 1, "verbose": -1}


def numbers(n_columns):
    return [Feature(f"x{n}", FLOAT8) for n in range(n_columns)]


def background_of(features, x, weight=None):
    predictor = measured(weighted_sum(features, [1] * len(features)), x, weight)
    assert Predictor.from_blob(predictor.to_blob()).background == predictor.background
    return np.array(predictor.background, float)


@pytest.fixture(scope="module")
def paired():
    """Rows, and trees in which columns interact in pairs and the last is not used."""
    x = np.random.default_rng(0).normal(size=(320, 4)) * [1, 1, 1, 0]
    fitted = LGBMRegressor(max_depth=2, **SMALL).fit(x, x[:, 0] * (x[:, 1] > 0) + x[:, 2] ** 2)
    trees = join_boosted(parse_trees(fitted.booster_.model_to_string()))
    x[:, 3] = np.arange(320)
    predictor = replace(weighted_sum(numbers(4), [0] * 4), graph=Node(Features(4)).then(trees))
    return x, measured(predictor, x)


def test_they_are_the_mean_over_every_order_and_background_row(paired):
    x, predictor = paired
    background, orders = np.array(predictor.background), list(permutations(range(4)))
    expected = np.zeros((3, 4))
    for row, weights in zip(x, expected, strict=False):
        for order in orders:
            mixed = background.copy()
            for column in order:
                before = evaluate(predictor.graph, mixed).mean()
                mixed[:, column] = row[column]
                weights[column] += (evaluate(predictor.graph, mixed).mean() - before) / len(orders)
    explainer = Explainer(predictor)
    np.testing.assert_allclose(explainer.explain(x[:3]).weights, expected, atol=1e-12)
    assert set(explainer.orders.ravel()) == {0, 1, 2}


def test_importance_takes_the_same_values(paired):
    x, predictor = paired
    weights = Explainer(predictor).explain(x).weights
    every_row = np.tile(np.arange(len(x)), (4, 1))
    np.testing.assert_allclose(Explainer(predictor).weights_of(x, every_row).T, weights, atol=1e-12)
    np.testing.assert_allclose(predictor.importance, np.abs(weights).mean(axis=0), rtol=0.2)


def test_the_commonest_level_is_a_reason_and_a_nearly_constant_value_is_none(db):
    random, n_rows = np.random.default_rng(0), 3000
    local = pd.DataFrame(random.normal(size=(n_rows, 5)), columns=list("abcde"))
    local["contract"] = pd.Categorical(random.choice(["m", "y", "yy"], n_rows, p=[0.55, 0.25, 0.2]))
    local["arrears"] = (np.arange(n_rows) < 18) * random.uniform(500, 900, n_rows)
    inputs = list(local)
    logits = 4 * (local["contract"] == "m") + 6 * (local["arrears"] > 0) - 4
    logits += local[list("abcde")] @ [0.8, 0.6, 0.4, 0.2, 0.1]
    local["left"] = random.logistic(size=n_rows) < logits
    fitted = LGBMClassifier(min_child_samples=5, **SMALL).fit(local[inputs], local["left"])
    frame = oml.create(local.astype({"contract": str}).assign(id=range(n_rows)), "people")
    model = oml.register(fitted, frame, "left", target="left")
    found = model.explain(frame.sort_values("id").head(400), top=3).pull()
    names = found.filter(like="NAME_")

    leavers = found[found["PREDICTION"]][18:]
    assert len(leavers) > 50 and (leavers["VALUE_1"] == "m").mean() > 0.8
    assert (leavers["WEIGHT_1"] > 0).all()
    has_arrears = (names == "arrears").any(axis=1)
    assert has_arrears[:18].mean() > 0.8 and not has_arrears[18:].any()
    tree_shap = fitted.predict(local[inputs][:400], pred_contrib=True)[:, :-1]
    firsts = np.array(inputs)[np.abs(tree_shap).argmax(axis=1)]
    assert (names.to_numpy() == firsts[:, None]).any(axis=1).mean() >= 0.95


@pytest.mark.parametrize("n_rows", [3, 6, 23, 500])
def test_the_background_holds_no_training_row_s_number(n_rows):
    x = np.random.default_rng(0).lognormal(size=(n_rows, 3))
    x[2:, 2] = np.nan
    background = background_of(numbers(3), x, np.append(1000, np.ones(n_rows - 1)))
    assert not np.isin(background, x).any()


def test_the_background_does_not_keep_the_columns_of_a_row_together():
    x = np.tile(np.arange(640.0)[:, None] // 20, (1, 8))
    background = background_of(numbers(8), x)
    np.testing.assert_array_equal(np.sort(background, axis=0), x[::20])
    assert np.ptp(background, axis=1).all()


def test_the_background_follows_the_weights_and_may_be_missing():
    features = [*numbers(2), Feature("c", TEXT, levels=("x", "y"))]
    x = np.repeat([[-3, np.nan, 1], [5, 5, 2]], 80, axis=0)
    background = background_of(features, x, np.repeat([1.0, 3.0], 80))
    assert (background == x[-1]).mean(axis=0).tolist() == [0.75] * 3
    assert np.isnan(background[:, 1]).mean() == 0.25


def test_a_wide_model_gets_a_smaller_background():
    x = np.random.default_rng(0).normal(size=(50, 1000))
    assert [len(background_of(numbers(n), x[:, :n])) for n in (10, 300, 1000)] == [32, 4, 1]
