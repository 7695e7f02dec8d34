"""Each option of the search, repeatability, and trials that go wrong."""

import os
import time
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import RidgeCV
from sklearn.metrics import root_mean_squared_error
from tables import QUICK, create_customers, customers, probabilities

import oml_pg as oml
from oml_pg.algorithms import registry
from oml_pg.algorithms.gbm import GBM
from oml_pg.algorithms.glm import GLM
from oml_pg.algorithms.space import Categorical, Discrete
from oml_pg.dataset import Shape
from oml_pg.executor import usable_cores
from oml_pg.search.candidate import BLEND, Candidate
from oml_pg.search.tuning import GradientTuner


def test_the_default_search_tries_everything_tunes_and_blends(db):
    model = oml.train(create_customers(), target="churned")
    trials = model.leaderboard
    plain = {"gbm", "glm_ridge", "extra_trees", "nn"}
    assert set(trials["algorithm"]) == plain | {"hybrid_gbm", "spline_nn", "kernel_ridge"}
    assert set(trials["status"]) == {"succeeded"}
    assert trials["score"].is_monotonic_decreasing
    assert trials["weight"].sum() == pytest.approx(1)
    assert (model.name, model.version, model.deployed) == ("customers_churned", 1, True)
    assert model.metrics["roc_auc"] > 0.93
    fresh = model.evaluate(create_customers(table="fresh", n_rows=3000, seed=1)).metrics
    assert fresh["roc_auc"] == pytest.approx(model.metrics["roc_auc"], abs=0.03)


@pytest.mark.slow
def test_a_blend_beats_its_members_where_they_differ(db):
    random = np.random.default_rng(0)
    x = random.normal(size=(1500, 12))
    y = x[:, 1:].sum(axis=1) + 4 * (np.abs(x[:, 0]) > 0.7) + random.normal(size=1500)
    frame = oml.push(pd.DataFrame(x).add_prefix("x").assign(y=y))
    scores = {
        names: oml.train(frame, "y", algorithms=names, max_trials=len(names))
        for names in (("glm",), ("extra_trees",), ("glm", "extra_trees"))
    }
    *alone, blended = scores.values()
    assert blended.algorithm == "blend"
    assert blended.metrics["r2"] > max(model.metrics["r2"] for model in alone)


@pytest.mark.slow
def test_algorithms_exclude_and_max_trials(db):
    frame = create_customers(n_rows=300)
    trials = oml.train(frame, "churned", algorithms=["gbm", "glm"], max_trials=9).leaderboard
    assert sorted(trials["algorithm"]) == ["gbm"] * 8 + ["glm"]
    assert len({str(settings) for settings in trials["settings"]}) == 9
    trials = oml.train(frame, "churned", exclude=["gbm", "nn"], max_trials=3).leaderboard
    assert sorted(trials["algorithm"]) == ["extra_trees", "glm_ridge", "kernel_ridge"]


@pytest.mark.slow
def test_the_metric_steers_the_model(db):
    random = np.random.default_rng(0)
    x = random.normal(size=4000)
    rare = random.random(4000) < 1 / (1 + np.exp(3.5 - x))
    frame = oml.push(pd.DataFrame({"x": x, "y": rare}))
    plain, tuned = (oml.train(frame, "y", metric=name, **QUICK) for name in ("accuracy", "f1"))
    assert (plain.threshold, tuned.metric) == (0.5, "f1")
    assert tuned.evaluate(frame).metrics["f1"] > plain.evaluate(frame).metrics["f1"] + 0.1

    skewed = oml.push(pd.DataFrame({"x": x, "y": np.exp(x / 2 + 1.5 * random.normal(size=4000))}))
    options = {"algorithms": "gbm", "max_trials": 1}
    squared = oml.train(skewed, "y", **options).metrics
    for name in ("neg_mean_absolute_error", "neg_mean_squared_log_error"):
        assert oml.train(skewed, "y", metric=name, **options).metrics[name] > 0.9 * squared[name]


@pytest.mark.slow
def test_max_predict_ms(db):
    frame = create_customers("spend")
    options = {"algorithms": ["gbm", "nn", "rf"], "max_trials": 3}
    free = oml.train(frame, "spend", **options)
    tight = oml.train(frame, "spend", max_predict_ms=0.02, **options)
    assert tight.predict_ms <= 0.02 < free.predict_ms <= 1
    assert tight.leaderboard["predict_ms"].max() <= 0.02
    assert tight.metrics["r2"] > 0.5
    with pytest.raises(oml.Error, match="Raise max_predict_ms"):
        oml.train(frame, "spend", max_predict_ms=0.0001, **options)


@pytest.mark.slow
def test_the_seed_alone_decides_the_model(db):
    frame = create_customers(n_rows=600)
    options = {"case_id": "id", "algorithms": ["gbm"], "max_trials": 1}
    first, again, other = (oml.train(frame, "churned", seed=n, **options) for n in (1, 1, 2))
    assert np.array_equal(probabilities(first, frame), probabilities(again, frame))
    assert not np.array_equal(probabilities(first, frame), probabilities(other, frame))


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"algorithms": ["gbm", "glm_ridge"], "max_trials": 14}])
def test_row_order_and_workers_change_nothing(db, options):
    frame = create_customers(n_rows=2500)
    first = oml.train(frame, "churned", case_id="id", parallel=2, **options)
    db("CREATE INDEX shuffled ON customers (md5(id::text)); CLUSTER customers USING shuffled")
    second = oml.train(frame, "churned", case_id="id", parallel=1, **options)
    assert frame.head(3)["id"].pull() != [1, 2, 3]
    assert np.array_equal(probabilities(first, frame), probabilities(second, frame))
    assert first.metrics == second.metrics


@pytest.mark.parametrize("case_id", ["id", None])
@pytest.mark.slow
def test_a_sampled_table_repeats_too(db, monkeypatch, case_id):
    monkeypatch.setattr("oml_pg.training.sizing.USUAL_ROWS", 1000)
    local = customers(5000).drop(columns=["tier", "spend"])
    frames = [oml.push(local), oml.push(local.sample(frac=1, random_state=0))]
    first, second = (oml.train(f, "churned", case_id=case_id, **QUICK) for f in frames)
    assert 900 < first.rows["sampled"] < 1100
    assert np.array_equal(probabilities(first, frames[0]), probabilities(second, frames[0]))


def with_fit(monkeypatch, name, fit):
    monkeypatch.setitem(registry.ALGORITHMS, name, replace(GLM, name=name, fit=fit))


@pytest.mark.skipif(usable_cores() < 2, reason="needs two cores")
@pytest.mark.parametrize("parallel", [1, 2])
@pytest.mark.slow
def test_parallel_sets_the_number_of_worker_processes(db, monkeypatch, tmp_path, parallel):
    def fit(problem, settings):
        (tmp_path / str(os.getpid())).touch()
        time.sleep(0.5)
        return GLM.fit(problem, settings)

    with_fit(monkeypatch, "glm", fit)
    oml.train(create_customers(n_rows=100), "churned", algorithms="glm", parallel=parallel)
    workers = {int(path.name) for path in tmp_path.iterdir()}
    assert len(workers) == parallel
    assert os.getpid() not in workers


@pytest.mark.slow
def test_crashes_and_overruns_are_recorded_and_the_budget_holds(db, monkeypatch):
    with_fit(monkeypatch, "gbm", lambda problem, settings: os._exit(9))
    with_fit(monkeypatch, "nn", lambda problem, settings: time.sleep(600))
    with_fit(monkeypatch, "rf", lambda problem, settings: 1 / 0)
    frame = create_customers(n_rows=20_000)
    started = time.monotonic()
    algorithms = ["gbm", "nn", "rf", "glm", "glm_ridge"]
    model = oml.train(frame, "churned", algorithms=algorithms, time_budget=15)
    assert time.monotonic() - started < 1.1 * 15 + 1
    assert model.deployed
    assert model.metrics["roc_auc"] > 0.9
    stored = db("SELECT algorithm, status, left(error, 12) FROM oml.trials WHERE error IS NOT NULL")
    assert sorted(stored) == [
        ("gbm", "failed", "WorkerError:"),
        ("nn", "timed_out", "OverrunError"),
        ("rf", "failed", "ZeroDivision"),
    ]


@pytest.mark.slow
def test_a_budget_too_short_for_anything_still_gives_a_model(db):
    assert oml.train(create_customers(), "churned", time_budget=0.01).deployed


def test_each_trial_is_in_the_catalog_when_it_is_announced(db):
    seen = []

    def listen(line):
        if "] trial" in line:
            seen.append(db("SELECT count(*), min(j.status) FROM oml.trials, oml.jobs j")[0])
            # No transaction stays open while models are fitted.
            assert not db("SELECT FROM pg_stat_activity WHERE state = 'idle in transaction'")

    oml.train(create_customers(), "churned", algorithms="glm_ridge", max_trials=3, progress=listen)
    assert seen == [(1, "running"), (2, "running"), (3, "running")]
    assert db("SELECT model, status, attempt FROM oml.jobs") == [
        ("customers_churned", "succeeded", 1)
    ]


def test_a_candidate_is_typed():
    scorer = Candidate.of(GLM, {})
    assert str(Candidate(BLEND, {"weights": [1]}, (scorer,))) == "1.00 * glm(standardize(features))"
    with pytest.raises(oml.Error, match="glm cannot take missing values"):
        Candidate(GLM, {}, (Candidate(GBM.preparation),))
    with pytest.raises(oml.Error, match="takes the scores of models"):
        Candidate(BLEND, {"weights": [1]})


def test_a_conditional_parameter_exists_only_under_its_condition():
    space = {"kind": Categorical(("a", "b")), "depth": Discrete(1, 5, when={"kind": ("b",)})}
    tuner, drawn = GradientTuner(space, [], seed=0), []
    while proposal := tuner.ask():
        tuner.tell(proposal, proposal.settings.get("depth", 0))
        drawn.append(proposal.settings)
    assert len(drawn) == 6
    assert {(one["kind"], "depth" in one) for one in drawn} == {("a", False), ("b", True)}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", [Shape(5, (0,), 0), Shape(10**6, (0,) * 1500, 200)])
def test_portfolios_lie_inside_their_spaces(shape):
    for algorithm in registry.ALGORITHMS.values():
        portfolio = algorithm.portfolio(shape)
        assert portfolio, algorithm.name
        tuner = GradientTuner(algorithm.space, portfolio, seed=0)
        for settings in portfolio:
            near = {
                n: v if type(v) is str else pytest.approx(v, rel=0.01) for n, v in settings.items()
            }
            assert tuner.ask().settings == near


def test_a_trend_goes_on_over_the_new_year(db):
    days = np.arange(420)
    rows = pd.DataFrame({"day": pd.date_range("2025-01-01", periods=len(days)).date})
    rows["y"] = 0.1 * days + np.random.default_rng(0).normal(size=len(days))
    options = {"algorithms": "glm_ridge", "max_trials": 1, "parallel": 1, "progress": False}
    model = oml.train(oml.push(rows[:350]), "y", time_column="day", **options)
    errors = model.predict(oml.push(rows[350:])).pull().to_numpy().ravel() - rows["y"][350:]
    assert np.sqrt(np.mean(errors**2)) < 1.3


@pytest.mark.slow
def test_many_weak_columns_are_all_kept(db):
    random = np.random.default_rng(5)
    x = random.normal(size=(900, 400))
    rows = pd.DataFrame(x.astype("float32")).add_prefix("x")
    rows["y"] = x @ random.normal(size=400) * 0.1 + random.normal(size=900)
    model = oml.train(oml.push(rows[:500]), "y", progress=False)
    ridge = RidgeCV(np.logspace(0, 4, 13)).fit(x[:500], rows["y"][:500])
    theirs = root_mean_squared_error(rows["y"][500:], ridge.predict(x[500:]))
    ours = -model.evaluate(oml.push(rows[500:])).metrics["neg_root_mean_squared_error"]
    assert len(model.features) == 400 and ours < 1.05 * theirs
