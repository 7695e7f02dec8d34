"""Seeds, students, and what a search does with time to spare."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import oml_pg as oml
from oml_pg.algorithms import base
from oml_pg.search import distilling, refitting
from oml_pg.search.trial import Trial

PLAIN = {"time_column": False, "group_column": False}
NETWORKS = {"algorithms": "spline_nn", "max_trials": 1}


def draw(n_rows, seed, noise=0.5):
    random = np.random.default_rng(seed)
    x = random.normal(size=(n_rows, 4))
    kind = random.choice(["a", "b", "c"], n_rows)
    y = np.sin(x[:, 0]) * x[:, 1] + x[:, 2] * (kind == "a") + noise * random.normal(size=n_rows)
    x[random.random(n_rows) < 0.1, 3] = np.nan
    return pd.DataFrame(x).add_prefix("x").assign(kind=kind, y=y)


TARGETS = {
    "neg_root_mean_squared_error": lambda y: 1000 + 50 * y,
    "neg_mean_absolute_error": lambda y: 1e-3 * y,
    "neg_mean_squared_log_error": lambda y: np.exp(5 + y),
    "roc_auc": lambda y: y > 0,
    "neg_log_loss": lambda y: np.digitize(y, [-0.5, 0.5]).astype(str),
}


def error(model, rows, metric):
    score = model.evaluate(rows).metrics[metric]
    return 1 - score if metric == "roc_auc" else -score


def distilled(db, model):
    query = "SELECT details -> 'distilled' FROM oml.model_versions WHERE model = %s"
    return db.value(query, [model.name])


def always_deploy(monkeypatch, part):
    monkeypatch.setattr(refitting, "distil", lambda context, lesson, _: getattr(lesson, part))


@pytest.mark.parametrize(
    "metric",
    [pytest.param(one, marks=[pytest.mark.slow] * (n > 0)) for n, one in enumerate(TARGETS)],
)
@pytest.mark.slow
def test_a_student_is_cheaper_than_its_network_and_as_good(db, monkeypatch, metric):
    known, new = (
        oml.push(rows.assign(y=TARGETS[metric](rows["y"])))
        for rows in (draw(3000, 0), draw(4000, 1))
    )
    lines, options = [], {"metric": metric, **NETWORKS, **PLAIN}
    student = oml.train(known, "y", progress=lines.append, **options)
    always_deploy(monkeypatch, "rival")
    network = oml.train(known, "y", **options)
    assert distilled(db, student) > 1
    assert distilled(db, network) == 0
    assert any("Distilled" in line for line in lines)
    assert student.predict_ms < network.predict_ms / 3
    assert error(student, new, metric) < 1.03 * error(network, new, metric)


@pytest.mark.slow
def test_a_student_that_is_far_from_its_teacher_is_not_deployed(db, monkeypatch):
    monkeypatch.setattr(distilling, "SIZES", ({**distilling.SIZES[0], "width": 1},))
    model = oml.train(oml.push(draw(1500, 0)), "y", **NETWORKS, **PLAIN)
    assert distilled(db, model) == 0
    assert model.evaluate(oml.push(draw(2000, 1))).metrics["r2"] > 0.65


@pytest.mark.slow
def test_a_refit_that_does_worse_than_its_fold_is_discarded(db, monkeypatch):
    learned = Trial.learned.fget
    monkeypatch.setattr(Trial, "learned", property(lambda one: learned(one) | {"rounds": 1e-9}))
    lines = []
    model = oml.train(oml.push(draw(3000, 0)), "y", progress=lines.append, **NETWORKS, **PLAIN)
    assert any("The refit did worse" in line for line in lines)
    assert model.evaluate(oml.push(draw(2000, 1))).metrics["r2"] > 0.65


def test_trimming_keeps_what_fits_below_a_jump_in_cost(monkeypatch):
    monkeypatch.setattr(base, "cost", lambda size: size / 10 if size <= 900 else size / 2)
    graph, size = base.trim_to_cost(lambda size: size, 1000, base.Limits(170, 1))
    assert 810 <= graph == size <= 900


@pytest.mark.slow
def test_a_student_that_fails_leaves_the_members(db, monkeypatch):
    monkeypatch.setattr(distilling, "STUDENT", replace(distilling.STUDENT, fit=None))
    model = oml.train(oml.push(draw(1500, 0)), "y", max_predict_ms=0.3, **NETWORKS, **PLAIN)
    assert distilled(db, model) == 0
    assert model.predict_ms <= 0.3
    assert model.evaluate(oml.push(draw(2000, 1))).metrics["r2"] > 0.65


def test_no_student_replaces_an_algorithm_that_was_asked_for_alone(db):
    model = oml.train(oml.push(draw(1500, 0)), "y", algorithms="nn", max_trials=1, **PLAIN)
    assert distilled(db, model) == 0


@pytest.mark.slow
def test_a_student_extrapolates_a_trend_as_its_teacher_does(db, monkeypatch):
    rows = draw(4600, 0).assign(t=np.arange(4600.0))
    rows = rows.assign(level=rows["t"] / 100, y=rows["y"] + rows["t"] / 500)
    known, later = oml.push(rows[:4000]), oml.push(rows[4000:])
    student = oml.train(known, "y", time_column="t", **NETWORKS)
    always_deploy(monkeypatch, "teacher")
    teacher = oml.train(known, "y", time_column="t", **NETWORKS)
    metric = "neg_root_mean_squared_error"
    assert distilled(db, student)
    assert error(student, later, metric) < 1.05 * error(teacher, later, metric)


@pytest.mark.slow
def test_a_search_ends_early_and_says_so_where_more_trials_cannot_be_told_apart(db):
    lines, options = [], {"algorithms": "gbm", **PLAIN}
    model = oml.train(
        oml.push(draw(300, 0)), "y", time_budget=200, progress=lines.append, **options
    )
    assert len(model.leaderboard) == 14
    assert any("early: more trials would fit the luck" in line for line in lines)
    assert len(oml.train(oml.push(draw(300, 0)), "y", max_trials=20, **options).leaderboard) == 20
