"""Scores with their intervals and baselines, calibration, and the data for charts."""

import numpy as np
import pandas as pd
import pytest
from tables import QUICK, create_customers

import oml_pg as oml
from oml_pg.algorithms.solvers.calibration import recalibration
from oml_pg.metrics.intervals import Scored, baseline, score_interval
from oml_pg.metrics.table import METRICS
from oml_pg.search.calibrating import Calibration

AUC = METRICS["roc_auc"]


def scored(y, outputs, unit=None):
    unit = np.arange(len(y)) if unit is None else unit
    return Scored(y * 1.0, np.reshape(outputs, (len(y), -1)) * 1.0, np.ones(len(y)), unit * 1.0)


@pytest.mark.parametrize(("n_positive", "copies"), [(40, 1), (2, 1), (40, 5)])
def test_the_interval_covers_chance_with_few_positives_and_with_groups(n_positive, copies):
    y, unit = np.repeat(np.arange(100) < n_positive, copies), np.repeat(np.arange(100), copies)
    draws = np.random.default_rng(0).random((50, 100))
    low, high = np.transpose([score_interval(AUC, scored(y, one[unit], unit)) for one in draws])
    assert ((low <= 0.5) & (high >= 0.5)).sum() >= 45
    assert n_positive == 2 or (high - low).mean() < 0.28


def test_a_perfect_score_on_few_rows_is_not_certain():
    y = np.arange(50) % 2
    low, high = score_interval(METRICS["accuracy"], scored(y, y))
    # Clopper and Pearson's lower end for 50 of 50.
    assert (low, high) == (pytest.approx(0.025 ** (1 / 50), abs=0.01), 1)
    assert np.isnan(score_interval(AUC, scored(y, y, unit=0 * y))).all()


@pytest.mark.parametrize(
    ("metric", "y", "expected"),
    [
        ("roc_auc", [0, 0, 0, 1], 0.5),
        ("accuracy", [0, 0, 0, 1], 0.75),
        ("f1", [0, 0, 0, 1], 0.4),
        ("r2", [1, 2, 9], 0),
        ("neg_mean_absolute_error", [1, 2, 9], -8 / 3),
    ],
)
def test_the_baseline_is_the_best_constant(metric, y, expected):
    rows = scored(np.array(y), y)
    constant = baseline(METRICS[metric], rows, rows.y, rows.weight)
    assert constant.score(METRICS[metric]) == pytest.approx(expected)


def stored(db, model):
    return db.value("SELECT details FROM oml.model_versions WHERE model = %s", [model.name])


@pytest.mark.slow
def test_a_model_reports_interval_baseline_and_curves(db):
    model = oml.train(create_customers(), "churned", **QUICK)
    (low, high), auc = model.score_interval, model.metrics["roc_auc"]
    assert model.baseline_score == pytest.approx(0.5)
    assert auc - 0.08 < low < auc < high <= 1
    assert f"95% interval {low:.4g} to {high:.4g}; baseline 0.5" in repr(model)
    charts = stored(db, model)["holdout"]
    cells, roc = np.array(charts["confusion"]["rows"]), charts["roc"]
    assert cells.trace() / model.rows["scored"] == pytest.approx(model.metrics["accuracy"])
    area = np.trapezoid(roc["true_positive_rate"], roc["false_positive_rate"])
    assert area == pytest.approx(auc, abs=0.005)
    assert (charts["lift"]["lift"][-1], charts["precision_recall"]["recall"][-1]) == (1, 1)
    assert sum(charts["calibration"]["rows"]) == model.rows["scored"]

    model = oml.train(create_customers("spend", "spend", n_rows=200), "spend", **QUICK)
    pairs = stored(db, model)["holdout"]["pairs"]
    error = np.sqrt(np.mean(np.subtract(pairs["actual"], pairs["predicted"]) ** 2))
    assert -error == pytest.approx(model.metrics[model.metric])
    assert model.baseline_score < model.score_interval[0] < -error < model.score_interval[1]


@pytest.mark.parametrize("n_classes", [2, 4])
def test_calibration_undoes_timidity_and_leaves_true_probabilities_alone(n_classes):
    random = np.random.default_rng(0)
    odds = np.exp(2 * random.normal(size=(4000, n_classes)))
    true, timid = (one / one.sum(axis=1, keepdims=True) for one in (odds, odds**0.5))
    y = (random.random((4000, 1)) > true.cumsum(axis=1)).sum(axis=1) * 1.0
    true, timid = (one[:, 1:] if n_classes == 2 else one for one in (true, timid))
    assert recalibration(true, y, np.ones(4000)) == ()
    corrected = Calibration(recalibration(timid, y, np.ones(4000)), 0.5).apply(timid)
    assert np.abs(corrected - true).mean() < 0.015 < 0.05 < np.abs(timid - true).mean()


def rare_events(db, n_rows, one_in):
    db(f"""SELECT setseed(0); CREATE TABLE events AS
           SELECT id, x, random() AS z, random() < 4 * x ^ 3 / {one_in} AS y
           FROM (SELECT id, random() AS x FROM generate_series(1, {n_rows}) id) AS made""")
    return oml.sync(table="events")


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["rf", "gbm", "nb", "glm"])
def test_one_event_in_ten_thousand_gets_its_true_chance(db, monkeypatch, algorithm):
    monkeypatch.setattr("oml_pg.training.sizing.USUAL_ROWS", 10_000)
    frame = rare_events(db, 400_000, 10_000)
    oml.train(frame, "y", name="rare", case_id="id", algorithms=algorithm, max_trials=1)
    chance = db.value("SELECT avg(rare_probability(e, 'true')) FROM events e WHERE id <= 20000")
    assert 0.7 < chance / db.value("SELECT avg(y::int)::float8 FROM events") < 1.4


@pytest.mark.slow
def test_a_forest_is_calibrated_in_sql_too(db):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.random((5000, 2)), columns=["x", "z"]).assign(id=range(5000))
    table["y"] = random.random(5000) < 0.2 + 0.2 * table["x"]
    model = oml.train(oml.push(table[:3000]), "y", case_id="id", algorithms="rf", max_trials=1)
    fresh = oml.push(table[3000:])
    answers = model.predict_proba(fresh, supplemental_cols=fresh["x"]).pull()
    assert stored(db, model)["calibrated"]
    assert np.abs(answers.iloc[:, -1] - (0.2 + 0.2 * answers["x"])).mean() < 0.06


@pytest.mark.slow
def test_a_small_table_s_score_does_not_gain_from_the_search(db):
    results = []
    for seed in range(20):
        random = np.random.default_rng(seed)
        table = pd.DataFrame(random.normal(size=(120, 6))).add_prefix("x")
        frame = oml.push(table.assign(y=random.random(120) < 0.5))
        model = oml.train(frame, "y", algorithms="gbm", max_trials=4)
        best = model.leaderboard["score"].max()
        results.append((model.metrics["roc_auc"], best, *model.score_interval))
    score, best, low, high = np.transpose(results)
    assert ((low <= 0.5) & (high >= 0.5)).sum() >= 18
    assert abs(score.mean() - 0.5) < 0.035 < best.mean() - 0.5
