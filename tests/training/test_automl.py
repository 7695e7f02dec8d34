"""The four AutoML classes, the tuner and the meta-model."""

import json
import math
import time
from importlib.resources import files

import numpy as np
import pandas as pd
import pytest
from tables import create_customers

import oml_pg as oml
from oml_pg import automl
from oml_pg.algorithms.registry import ALGORITHMS, ORACLE_ALGORITHMS
from oml_pg.algorithms.space import Categorical, Continuous, Discrete
from oml_pg.search import algorithm_selection
from oml_pg.search.tuning import GradientTuner

LINEAR = {"glm", "glm_ridge", "svm_linear"}


def made(n_rows, n_noise=0, seed=0):
    """`ring` needs a non-linear model, and `plane` does not."""
    random = np.random.default_rng(seed)
    x = pd.DataFrame(random.normal(size=(n_rows, 3 + n_noise))).add_prefix("x")
    ring = np.where(x["x0"] ** 2 + x["x1"] ** 2 + x["x2"] ** 2 > 2.4, "out", "in")
    plane = x["x0"] + x["x1"] - x["x2"] + random.normal(0, 0.3, n_rows)
    frame = oml.push(x.assign(id=range(n_rows), ring=ring, plane=plane))
    return frame.drop(["ring", "plane"]), frame["ring"], frame["plane"]


def trials_of(db, kind):
    return db(
        "SELECT algorithm, training_rows FROM oml.trials JOIN oml.jobs j ON j.id = job_id"
        " WHERE kind = %s ORDER BY job_id, trial",
        [kind],
    )


@pytest.mark.slow
def test_selection_ranks_by_what_suits_the_table(db):
    X, ring, plane = made(500)
    ranking = automl.AlgorithmSelection("CLASSIFICATION").select(X, ring, case_id="id", k=20, cv=2)
    names, scores = zip(*ranking, strict=True)
    assert set(names) == set(ORACLE_ALGORITHMS)
    assert set(names[-3:]) == LINEAR
    assert list(scores) == sorted(scores, reverse=True)
    assert scores[0].round(2) > 0.9
    assert {rows for _, rows in trials_of(db, "AlgorithmSelection")} == {250}

    ranking = automl.AlgorithmSelection("regression").select(X, plane, case_id="id", k=20, cv=2)
    assert {name for name, _ in ranking} == set(ORACLE_ALGORITHMS) - {"nb"}
    assert dict(ranking)["glm"] > dict(ranking)["rf"] > 0.8


def test_without_confirmation_nothing_is_fitted_and_the_table_still_matters(db):
    X, ring, plane = made(500)
    found = [
        dict(automl.AlgorithmSelection(task).select(X, y, case_id="id", k=20, confirm=False))
        for task, y in (("classification", ring), ("regression", plane))
    ]
    assert db.value("SELECT count(*) FROM oml.trials") == 0
    assert found[0]["glm"] < found[0]["gbm"]
    assert found[1]["glm"] > found[0]["glm"]


@pytest.mark.parametrize("adaptive", [True, False])
def test_the_sample_grows_until_the_ranking_settles(db, monkeypatch, adaptive):
    monkeypatch.setattr(algorithm_selection, "_FIRST_SAMPLE", 100)
    X, ring, _ = made(4000)
    ranking = automl.AlgorithmSelection().select(
        X, ring, "id", k=1, cv=2, adaptive_sampling=adaptive, algorithms=["glm", "rf"]
    )
    assert ranking[0][0] == "rf"
    sizes = {rows for _, rows in trials_of(db, "AlgorithmSelection")}
    assert sizes == ({100, 400} if adaptive else {2000})


def test_given_validation_rows_are_the_ones_scored(db):
    X, _, plane = made(300)
    X_valid, _, y_valid = made(200, seed=1)
    result = automl.ModelTuning("regression").tune(
        "glm", X, plane, case_id="id", cv=None, X_valid=X_valid, y_valid=y_valid
    )
    assert result["all_evals"][0][0] == pytest.approx(result["best_model"].score(X_valid, y_valid))


@pytest.mark.slow
@pytest.mark.parametrize(("task", "algorithm"), [("classification", "gbm"), ("regression", "glm")])
def test_reduce_finds_the_columns_that_matter(db, task, algorithm):
    X, ring, plane = made(1500, n_noise=40)
    y = ring if task == "classification" else plane
    kept = automl.FeatureSelection(task).reduce(algorithm, X, y, case_id="id", cv=3)
    assert kept == ["x0", "x1", "x2"] == X[:, kept].columns


def test_reduce_keeps_a_date_s_parts_together(db):
    frame = create_customers("spend")
    kept = automl.FeatureSelection("regression").reduce("gbm", frame, "spend", case_id="id")
    assert {"joined", "plan", "city"} <= set(kept) <= set(frame.columns) - {"id", "spend"}


@pytest.mark.slow
def test_train_narrows_a_wide_table(db):
    X, _, plane = made(800, n_noise=120)
    frame = X.concat(plane)
    options = {"name": "m", "case_id": "id", "algorithms": "glm_ridge", "max_trials": 1}
    model = oml.train(frame, "plane", **options)
    assert model.features[:3] == ["x0", "x1", "x2"]
    assert sum("feature selection" in reason for reason in model.left_out.values()) > 100
    assert model.evaluate(frame[[*model.features, "plane"]]).metrics["r2"] > 0.95
    assert oml.train(frame, "plane", **options).deployed


def test_tune_searches_a_param_space(db):
    X, ring, _ = made(400)
    space = {
        "RFOR_SAMPLING_RATIO": {"type": "continuous", "range": [0.3, 0.9]},
        "RFOR_NUM_TREES": {"type": "discrete", "range": [10, 15]},
        "TREE_IMPURITY_METRIC": {
            "type": "categorical",
            "range": ["TREE_IMPURITY_ENTROPY", "TREE_IMPURITY_GINI"],
        },
    }
    tuner = automl.ModelTuning(score_metric="f1_macro")
    result = tuner.tune("rf", X, ring, case_id="id", cv=2, param_space=space, max_trials=10)
    scores, settings = zip(*result["all_evals"], strict=True)
    assert len(scores) == 10
    assert list(scores) == sorted(scores, reverse=True)
    for one in settings:
        assert list(map(type, one.values())) == [float, int, str]
        assert 0.3 <= one["RFOR_SAMPLING_RATIO"] <= 0.9
        assert 10 <= one["RFOR_NUM_TREES"] <= 15
    assert result["best_model"].get_params()["RFOR_NUM_TREES"] == str(settings[0]["RFOR_NUM_TREES"])
    assert result["best_model"].score(X, ring) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ORACLE_ALGORITHMS)
def test_every_algorithm_is_tuned_to_a_model_that_does_as_promised(db, algorithm):
    train, test = create_customers(n_rows=1500).split((0.5, 0.5))
    result = automl.ModelTuning().tune(algorithm, train, "churned", "id", cv=2, max_trials=3)
    score = result["best_model"].score(test, test["churned"])
    assert score == pytest.approx(result["all_evals"][0][0], abs=0.05)


@pytest.mark.slow
def test_tuning_repeats_for_any_number_of_workers(db):
    X, _, plane = made(300)
    first, second = (
        automl.ModelTuning("regression", parallel=n).tune(
            "gbm", X, plane, "id", cv=2, max_trials=14
        )
        for n in (1, 2)
    )
    assert first["all_evals"] == second["all_evals"]


@pytest.mark.slow
def test_model_selection_selects_then_tunes_within_its_budget(db):
    X, ring, _ = made(30_000, n_noise=10)
    started = time.monotonic()
    selected = automl.ModelSelection().select(X, ring, case_id="id", k=2, time_budget=10)
    model, name = selected
    assert selected.score == model.score
    assert time.monotonic() - started < 1.1 * 10 + 1
    assert name not in LINEAR
    assert model.score(X.head(500), ring.head(500)) > 0.95
    ranking = automl.ModelSelection().select(X.head(200), ring, k=2, cv=2, tune=False)
    assert len(ranking) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"cv": 1}, "cv must be"),
        ({"algo_name": "xgb"}, "no algorithm 'xgb'"),
        ({"score_metric": "r2"}, "does not fit classification"),
        ({"X_valid": 1}, "go together"),
        ({"param_space": {"RFOR_TREES": {"type": "discrete", "range": [1, 2]}}}, "RFOR_NUM_TREES"),
        ({"param_space": {"RFOR_NUM_TREES": {"type": "discrete", "range": [5, 2]}}}, "low, high"),
        ({"param_space": {"RFOR_NUM_TREES": {"type": "discrete", "range": [0, 2]}}}, "not 0"),
        ({"param_space": {"RFOR_NUM_TREES": [1, 2]}}, "'type'"),
    ],
)
def test_bad_arguments_are_named(db, arguments, message):
    X, ring, _ = made(50)
    with pytest.raises(oml.Error, match=message):
        automl.ModelTuning().tune(**{"algo_name": "rf", "X": X, "y": ring, **arguments})


def test_x_and_y_of_unrelated_frames_are_refused(db):
    with pytest.raises(oml.Error, match="other rows"):
        automl.AlgorithmSelection().select(made(50)[0], made(50)[1])


def test_the_tuner_climbs_faster_than_chance():
    space = {name: Continuous(1e-3, 1e3, log=True) for name in "abcd"}
    space |= {"n": Discrete(0, 100), "kind": Categorical(("poor", "good"))}

    def height(settings):
        distance = sum((math.log10(settings[name]) - 1.5) ** 2 for name in "abcd")
        return -distance - (settings["n"] - 20) ** 2 / 400 - 2 * (settings["kind"] == "poor")

    def best_of_50(seed):
        tuner, waiting, heights = GradientTuner(space, [], seed), [], []
        for _ in range(50):
            waiting.append(tuner.ask())
            if len(waiting) == 4:
                heights.append(height(waiting[0].settings))
                tuner.tell(waiting.pop(0), heights[-1])
        return max(heights)

    def best_of_100_at_random(seed):
        draws = np.random.default_rng(seed).uniform(-3, 3, (100, 5))
        return max(
            height(dict(zip("abcd", 10 ** d[:4], strict=True), n=50 + d[4] * 50 / 3, kind=kind))
            for d, kind in zip(draws, ["poor", "good"] * 50, strict=True)
        )

    ours, chance = (
        np.median(list(map(way, range(9)))) for way in (best_of_50, best_of_100_at_random)
    )
    assert ours > chance / 2


def test_association_sees_what_correlation_misses(db):
    oml.models()
    curved, unrelated = db(
        "SELECT oml.association(array_agg(x), array_agg(x * x), false, false),"
        " oml.association(array_agg(x), array_agg((hashint4(n) & 1)::float8), false, true)"
        " FROM generate_series(-500, 499) n, LATERAL (SELECT n + 0.5::float8 AS x) s"
    )[0]
    x = np.arange(-500, 500) + 0.5
    explained = (x**2).reshape(10, 100).mean(axis=1).var() / (x**2).var()
    assert curved[0] == pytest.approx(explained - 9 / 1000, abs=1e-3)
    assert curved[2] == pytest.approx(0, abs=1e-9)
    assert curved[1] > 100 > 4 > abs(unrelated[1])


def test_the_meta_model_knows_the_released_algorithms_and_no_measuring_table():
    model = json.loads(files("oml_pg.search").joinpath("meta_model.json").read_text())
    # One that is added later works without an entry.
    assert set(model["algorithms"]["weights"]) <= set(ALGORITHMS)
    assert len(model["algorithms"]["weights"]) >= 22
    assert len(model["tables"]) >= 40
    assert not {name.split(".")[0] for name in model["tables"]} & {
        "modeldata",
        "Ecdat",
        "openintro",
    }
