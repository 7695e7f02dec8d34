"""OML4Py's model classes, called as its scripts call them."""

import gc
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import r2_score
from tables import create_customers, customers, probabilities

import oml_pg as oml
from oml_pg import algo, rf, svm
from oml_pg.algorithms.registry import ORACLE_ALGORITHMS
from oml_pg.compat.models import model_for
from oml_pg.db import leases
from oml_pg.mlx import GlobalFeatureImportance

ONE = {"case_id": "id", "parallel": 1}


def simple(n_rows=700):
    random = np.random.default_rng(0)
    a, noise = random.normal(50, 10, n_rows), random.normal(size=n_rows)
    kind = random.choice(["p", "q", "r"], n_rows, p=[0.5, 0.3, 0.2])
    amount = 3 + 0.2 * a + 2 * (kind == "q") + random.logistic(size=n_rows)
    columns = {"id": np.arange(n_rows), "a": a, "noise": noise, "kind": kind, "amount": amount}
    return pd.DataFrame(columns | {"high": (amount > 14.5) * 1})


def parts(data, target):
    frame = oml.push(data)
    return frame.drop(["amount", "high"]), frame[target]


def design(data):
    return np.c_[np.ones(len(data)), data[["a", "noise"]], data.kind == "q", data.kind == "r"]


def test_a_forest_predicts_scores_and_ranks(db):
    frame = create_customers("tier", n_rows=600)
    x, y = frame.drop("tier"), frame["tier"]
    model = rf(rfor_num_trees="12", TREE_TERM_MAX_DEPTH=6).fit(x, y, **ONE)
    scored = model.predict(x, frame[["id", "tier"]], proba=True).pull().sort_values("id")
    assert list(scored) == ["id", "tier", "PREDICTION", "PROBABILITY"]
    accuracy = (scored["tier"] == scored["PREDICTION"]).mean()
    assert model.score(x, y).round(9) == model.score(frame, "tier").round(9) == round(accuracy, 9)
    assert accuracy > 0.6

    top = model.predict_proba(x, frame["id"], topN=2).pull().sort_values("id")
    assert list(top) == ["id", "TOP_1", "TOP_1_PROB", "TOP_2", "TOP_2_PROB"]
    chances = probabilities(model, frame)
    assert top["TOP_2"].tolist() == (10 * np.argsort(-chances, stable=True)[:, 1]).tolist()
    assert top["TOP_1_PROB"].tolist() == chances.max(axis=1).tolist()

    importance = model.importance.pull()
    assert importance["ATTRIBUTE_NAME"][0] in ("age", "born")
    assert importance["ATTRIBUTE_IMPORTANCE"].sum() == pytest.approx(1)
    assert model.get_params() == {"RFOR_NUM_TREES": "12", "TREE_TERM_MAX_DEPTH": "6"}
    assert "RFOR_MTRY" in model.settings
    assert model.global_stats.pull().iloc[0].tolist() == ["NUM_ROWS", 600]
    for part in ("Algorithm Name: Random Forest", "Target: tier", "RFOR_NUM_TREES: 12", "age"):
        assert part in repr(model)


def test_linear_coefficients_and_their_errors_are_the_textbook_ones(db):
    data = simple()
    x, y = parts(data, "amount")
    model = oml.glm("regression", GLMS_SOLVER="dbms_data_mining.GLMS_SOLVER_QR").fit(x, y, **ONE)
    matrix = design(data)
    expected, (error,), *_ = np.linalg.lstsq(matrix, data.amount)
    errors = np.sqrt(np.diag(np.linalg.inv(matrix.T @ matrix)) * error / 695)
    coef = model.coef.pull()
    assert coef["attribute name"].tolist() == ["(Intercept)", "a", "noise", "kind", "kind"]
    assert coef["attribute value"][3:].tolist() == ["q", "r"]
    assert coef["coefficient"].tolist() == pytest.approx(expected, abs=1e-5)
    assert coef["std error"].tolist() == pytest.approx(errors, rel=1e-6)
    assert coef["p value"][2] == pytest.approx(2 * stats.t.sf(abs(expected / errors)[2], 695), 1e-4)
    assert (model.deviance, model.rank, model.converged) == (pytest.approx(error), 5, True)
    assert model.score(x, y) == pytest.approx(r2_score(data.amount, matrix @ expected))
    assert (model.residuals(x, y).pull()["RESIDUAL"] ** 2).sum() == pytest.approx(error)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_logistic_coefficients_are_against_the_reference_class(db, n_classes):
    data = simple()
    data["high"] = np.digitize(data.amount, [14.5, 16][: n_classes - 1])
    model = oml.glm(GLMS_REFERENCE_CLASS_NAME=1).fit(*parts(data, "high"), **ONE)
    matrix, others = design(data), [0, 2][: n_classes - 1]
    peer = LogisticRegression(C=1e12, solver="newton-cg", tol=1e-10, fit_intercept=False)
    peer.fit(matrix, data.high)
    weights = np.vstack([np.zeros((n_classes - len(peer.coef_), 5)), peer.coef_])
    information = sum(
        np.kron(np.diag(p) - np.outer(p, p), np.outer(row, row))
        for p, row in zip(peer.predict_proba(matrix)[:, others], matrix, strict=True)
    )
    coef = model.coef.pull()
    assert coef["nonreference"].tolist() == np.repeat(others, 5).astype(str).tolist()
    expected = (weights[others] - weights[1]).ravel()
    assert coef["coefficient"].tolist() == pytest.approx(expected, abs=1e-3)
    errors = np.sqrt(np.diag(np.linalg.inv(information)))
    assert coef["std error"].tolist() == pytest.approx(errors, rel=1e-3)
    assert model.converged


def test_generated_terms_are_shown_in_the_columns_own_units(db):
    data = simple()
    data["amount"] += 0.05 * (data.a - 50) ** 2 + 0.01 * (data.a - 50) ** 3
    switches = {name: f"{name}_ENABLE" for name in ("GLMS_FTR_SELECTION", "GLMS_FTR_GENERATION")}
    model = oml.glm("regression", **switches).fit(*parts(data, "amount"), **ONE)
    coef = model.coef.pull().set_index(["attribute name", "attribute value"])["coefficient"]
    assert coef["a", f"(x - {data.a.mean():.10g})^3"] == pytest.approx(0.01, rel=0.02)
    extreme = oml.push(pd.DataFrame({"a": [1e29, 5e-324], "noise": -1e29, "kind": "new"}))
    assert np.isfinite(model.predict(extreme).pull()["PREDICTION"]).all()


def test_the_conditions_of_a_tree_select_its_rows(db):
    frame = oml.create(customers(600)[["id", "age", "income", "plan", "churned"]], "customers")
    model = oml.dt(TREE_TERM_MAX_DEPTH=5, TREE_TERM_MINPCT_NODE=4).fit(frame, "churned", **ONE)
    nodes = model.nodes.pull()
    assert len(nodes) > 8
    assert nodes["row.count"][0] == 600
    assert nodes["row.count"].min() >= 24
    assert nodes["split"].str.contains("plan IN").any()
    for condition, count in zip(nodes["full.splits"][1:], nodes["row.count"][1:], strict=True):
        assert db.value(f"SELECT count(*) FROM customers WHERE {condition}") == count
    totals = model.distributions.pull().groupby("NODE_ID")["TARGET_COUNT"].sum()
    assert totals.tolist() == nodes["row.count"].tolist()


def test_naive_bayes_counts_and_takes_priors(db):
    data = simple()
    x, y = parts(data, "high")
    priors = oml.push(pd.DataFrame({"TARGET_VALUE": [0, 1], "PRIOR_PROBABILITY": [0.1, 0.9]}))
    model = oml.nb().fit(x, y, priors=priors, **ONE)
    assert model.priors.pull()["PRIOR_PROBABILITY"].tolist() == pytest.approx([0.1, 0.9])
    assert probabilities(model, x)[:, 1].mean() > 0.7 > 0.4 > data.high.mean()
    found = model.conditionals.pull().set_index(["TARGET_VALUE", "ATTRIBUTE_VALUE"])
    expected = (data.kind[data.high == 1] == "q").mean()
    assert found["CONDITIONAL_PROBABILITY"].to_dict()[1, "q"] == pytest.approx(expected)


def test_a_network_shows_its_layers_and_fills_gaps_on_request(db):
    data = simple()
    data.loc[:49, "a"] = np.nan
    model = oml.nn("regression", nnet_hidden_layers=1, NNET_NODES=30).set_params(
        NNET_HIDDEN_LAYERS=3,
        NNET_NODES_PER_LAYER="6, 3, 4",
        NNET_ACTIVATIONS="'NNET_ACTIVATIONS_LOG_SIG', 'NNET_ACTIVATIONS_TANH', bipolar",
        ODMS_MISSING_VALUE_TREATMENT="ODMS_MISSING_VALUE_MEAN_MODE",
        NNET_HELDASIDE_RATIO=0.3,
    )
    assert model.fit(*parts(data, "amount"), **ONE).score(*parts(data, "amount")) > 0.5
    topology = model.topology.pull()
    assert topology["NUM_NODE"].tolist() == [6, 3, 4]
    assert topology["ACTIVATION_FUNCTION"][0] == "NNET_ACTIVATIONS_LOG_SIG"
    assert len(model.weights) == 6 * 6 + 7 * 3 + 4 * 4 + 5
    pair = oml.push(pd.DataFrame({"a": [np.nan, data.a.mean()], "noise": 0.0, "kind": "p"}))
    filled, given = model.predict(pair).pull()["PREDICTION"]
    assert filled == pytest.approx(given)


def test_svm_coefficients_give_its_predictions_and_weights_count(db):
    data = simple()
    data["w"] = np.where(data.index % 2, 1.0, 1e-9)
    data.loc[data.w < 1, "amount"] = 0
    x, y = parts(data, "amount")
    model = algo.svm("regression", ODMS_ROW_WEIGHT_COLUMN_NAME="w").fit(x, y, **ONE)
    coef = model.coef.pull()["COEF"].to_numpy()
    matrix = np.insert(design(data), 3, data.kind == "p", axis=1)
    predicted = model.predict(x, x["id"]).pull().sort_values("id")["PREDICTION"]
    assert predicted.tolist() == pytest.approx(matrix @ coef)
    assert coef[1] == pytest.approx(0.2, abs=0.03)


@pytest.mark.slow
def test_no_pivot_stands_in_a_function_and_none_is_trimmed(db):
    frame = create_customers(n_rows=1500)
    model = svm(svms_kernel_function="dbms_data_mining.svms_gaussian", SVMS_NUM_PIVOTS=1400)
    graph = model.fit(frame, "churned", **ONE)._scorer.predictor.graph
    (kernel,) = [node.operator for node in graph.nodes() if hasattr(node.operator, "pivots")]
    assert len(kernel.pivots) == 1400
    assert oml.models()["algorithm"].tolist() == ["svm_gaussian"]
    assert db.value("SELECT predict_ms FROM oml.model_versions") > 1
    bodies = db.value("SELECT string_agg(prosrc, '') FROM pg_proc WHERE proname LIKE 'oml_v%'")
    for values in (kernel.pivots[:, 1], kernel.exponents.weights[1]):
        assert values.any()
        assert not any(repr(value) in bodies for value in values.tolist() if value)
    with pytest.raises(oml.Error, match="has no coef"):
        _ = model.coef


def test_a_named_model_is_kept_and_loaded(db):
    frame = create_customers(n_rows=600)
    model = oml.gbm("classification", num_trees=20).fit(frame, "churned", metric="f1", **ONE)
    assert model.model_name is None
    early = model.predict(frame)
    model.model_name = "It's 100%"
    assert (model.model_name, model.model_owner) == ("It's 100%", "public")
    predicted, importance = early.pull()["PREDICTION"].tolist(), model.importance.pull()
    oml.connect(db.dsn())

    assert db.column("""SELECT "It's 100%_predict"(c) FROM customers c""") == predicted
    assert oml.load("It's 100%").threshold != 0.5
    assert db.column("SELECT model FROM oml.jobs UNION SELECT model FROM oml.trials") == [
        "It's 100%"
    ]
    loaded, frame = oml.gbm(model_name="It's 100%"), oml.sync(table="customers")
    assert loaded.get_params() == {"num_trees": "20"}
    assert loaded.predict(frame).pull()["PREDICTION"].tolist() == predicted
    pd.testing.assert_frame_equal(loaded.importance.pull(), importance)
    with pytest.raises(oml.Error, match=r"Use oml\.gbm"):
        oml.rf(model_name="It's 100%")

    with pytest.warns(UserWarning, match="still calls an earlier one"):
        oml.dt(TREE_TERM_MAX_DEPTH=2).fit(frame, "churned", "It's 100%", **ONE)
    other = oml.dt().fit(frame, "churned", "other", **ONE)
    with pytest.raises(oml.Error, match="already"):
        other.model_name = "It's 100%"
    assert other.model_name == oml.load("other").name


@pytest.mark.slow
def test_an_unnamed_model_lasts_while_something_refers_to_it(db):
    frame = create_customers(n_rows=200)

    def n_models():
        gc.collect()
        leases._renewers[oml.db.session.current_session()]._renew()
        return len(oml.models())

    scored = oml.nb().fit(frame, "churned", **ONE).predict(frame)
    assert (n_models(), len(scored.pull())) == (1, 200)
    del scored
    assert (n_models(), db.objects()) == (0, ["customers"])

    model = oml.nb().fit(frame, "churned", **ONE)
    assert len(model.priors) == 2
    oml.disconnect()
    assert (db.objects(), db("SELECT * FROM oml.jobs")) == (["customers"], [])


@pytest.mark.slow
def test_an_unnamed_model_is_cleared_up_after_a_crash(db):
    create_customers(n_rows=200)
    script = (
        "import os, oml_pg as oml; oml.connect();"
        "kept = oml.nb().fit(oml.sync(table='customers'), 'churned', parallel=1); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", script], env=db.environment(), check=True)
    assert len(oml.models()) == 1
    db("UPDATE oml.scratch_models SET lease_ends_at = now() - interval '1 second'")
    oml.connect(db.dsn())
    assert (len(oml.models()), db.objects()) == (0, ["customers"])


def test_columns_are_ranked_alone_and_by_shuffling(db):
    x, y = parts(simple(), "amount")
    oml.ai().fit(x, y, "ranking", **ONE)
    ranking = oml.ai("ranking").importance.pull()
    assert ranking[["variable", "rank"]].to_numpy().tolist() == [
        ["a", 1],
        ["kind", 2],
        ["noise", 3],
    ]

    model = oml.glm("regression").fit(x, y, **ONE)
    explainer = GlobalFeatureImportance("regression", "neg_mean_squared_error", 32, parallel=1)
    explanation = explainer.explain(model, x, y, case_id="id", n_iter=5)
    found = pd.DataFrame(explanation._explanation, columns=["name", "value", "error"])
    assert found["name"].tolist() == ["a", "kind", "noise"]
    # Shuffling a term adds twice its variance to the squared error.
    assert found["value"].tolist() == pytest.approx([2 * 4, 2 * 4 * 0.21, 0], rel=0.25, abs=0.1)
    assert repr(explanation) == repr(explainer.explain(model, x, y, case_id="id", n_iter=5))


@pytest.mark.parametrize("name", ORACLE_ALGORITHMS)
def test_every_algorithm_has_a_model_object(name):
    model = model_for(name, "classification", {"odms_random_seed": 3})
    assert model._algorithm(model.get_params()) == name
    assert model.get_params("ODMS_RANDOM_SEED") == {"ODMS_RANDOM_SEED": "3"}
    assert model.set_params(seed=None).get_params("ODMS_RANDOM_SEED") == {}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: oml.xgb("classification"), "oml.gbm"),
        (lambda: oml.glm("anomaly_detection"), "Only oml.svm"),
        (lambda: oml.glm("clustering"), "'classification' or 'regression'"),
        (lambda: oml.svm(ODMS_PARTITION_COLUMNS="a"), "each filtered frame"),
        (lambda: oml.dt().fit(None, None, cost_matrix=[[0, 1]]), "a predicted class and a cost"),
        (lambda: oml.rf().predict(None), "not fitted"),
        (lambda: oml.ai(TREE_TERM_MAX_DEPTH=3), "TREE_TERM_MAX_DEPTH"),
    ],
)
def test_what_is_left_out_names_the_alternative(call, message):
    with pytest.raises(oml.Error, match=message):
        call()
