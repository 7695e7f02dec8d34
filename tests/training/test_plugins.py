"""Algorithms from outside the package, and the examples of the page on spaces."""

import importlib
import os
import subprocess
import sys
import threading

import numpy as np
import pytest
from manual import examples
from tables import QUICK, create_customers

import oml_pg as oml
from oml_pg.algorithms import registry
from oml_pg.plugin import Affine, Fit, Node, Signal, declare
from oml_pg.space import Categorical, Discrete

MODULE = """
import numpy as np
from oml_pg.plugin import Affine, Fit, Node, declare

def solve(x, y):
    return np.linalg.solve(x.T @ x + np.eye(x.shape[1]), x.T @ y)

def fit(problem, settings):
    weights = solve(problem.train.x, problem.train.y)
    graph = Node(Affine(weights[:, None], np.zeros(1)), problem.inputs)
    return Fit(graph, lambda x: x @ weights, effort=0.01)

MINE = declare("mine", fit, does_classification=False)
"""


@pytest.fixture(autouse=True)
def nothing_registered(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})


@pytest.mark.slow
def test_the_examples_run(db, monkeypatch):
    monkeypatch.setenv("OML_PG_DSN", db.dsn())
    create_customers(n_rows=900)
    names = {"__name__": "__main__"}
    for page in (
        "docs/guides/pipelines.md",
        "docs/reference/spaces.md",
        "docs/guides/own-algorithm.md",
    ):
        for script in examples(page, "python"):
            exec(script, names)
    trials = names["model"].leaderboard
    assert list(trials["algorithm"]).count("lda") == 3
    assert trials["score"].min() > 0.85
    (text,) = examples("docs/reference/spaces.md", "json")
    stack = oml.train(names["customers"], "churned", space=text, max_trials=1)
    assert stack.metrics["roc_auc"] > 0.85
    assert db("SELECT DISTINCT status FROM oml.trials") == [("succeeded",)]


@pytest.mark.slow
def test_a_module_that_running_workers_cannot_import(db, monkeypatch, tmp_path):
    frame = create_customers("spend", n_rows=300)
    oml.train(frame, "spend", **QUICK)
    (tmp_path / "loose_module.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    oml.register_algorithm(importlib.import_module("loose_module").MINE)
    assert oml.train(frame, "spend", algorithms="mine").metrics["r2"] > 0.7
    assert "mine" not in [algorithm.name for algorithm in registry.choose_algorithms(None, ())]
    with pytest.raises(oml.Error, match="mine does only regression"):
        oml.train(frame, "active", algorithms="mine")


@pytest.mark.slow
def test_an_entry_point_is_found_and_is_not_needed_to_score(db, tmp_path):
    create_customers("spend", n_rows=300)
    (tmp_path / "my_package.py").write_text(MODULE)
    (about := tmp_path / "my_package-1.dist-info").mkdir()
    (about / "METADATA").write_text("Name: my_package\nVersion: 1\n")
    (about / "entry_points.txt").write_text(
        "[oml_pg.algorithms]\nmine = my_package:MINE\nbroken = nowhere:THING\n"
    )
    environment = {**db.environment(), "PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    command = [sys.executable, "-c", "from oml_pg.cli.commands import main; main()", "train", "m"]
    command += ["customers", "--target", "spend", "--parallel", "1", "--algorithms", "mine"]
    subprocess.run(command, env=environment, check=True, capture_output=True)
    assert oml.load("m").algorithm == "mine"
    assert db.value("SELECT corr(m_predict(c), spend) FROM customers c") > 0.85


@pytest.mark.slow
def test_an_estimator_becomes_an_algorithm(db):
    from sklearn.ensemble import GradientBoostingRegressor
    from sklearn.pipeline import make_pipeline

    # A pipeline takes no weights, and the bag gives it some.
    boosted = make_pipeline(GradientBoostingRegressor(n_estimators=40, subsample=0.7))
    ranges = {"gradientboostingregressor__max_depth": Discrete(2, 4)}
    oml.register_algorithm(oml.plugin.from_estimator("boosted", boosted, ranges))
    frame, space = create_customers("spend", n_rows=600), oml.space.Bag("boosted", members=2)
    first, again = (oml.train(frame, "spend", space=space, max_trials=1) for _ in range(2))
    assert first.metrics == again.metrics
    assert first.metrics["r2"] > 0.6


def too_wide(problem, settings):
    width = problem.train.x.shape[1]
    assert problem.train.x.min() >= 0
    return Fit(Node(Affine(np.ones((width, 3)), np.zeros(3)), problem.inputs), np.asarray, 0.0)


@pytest.mark.slow
def test_a_fit_of_the_wrong_width_is_named(db):
    oml.register_algorithm(declare("wide", too_wide, takes=Signal.NON_NEGATIVE))
    with pytest.raises(oml.Error, match="wide must return a Fit whose graph has 1 outputs"):
        oml.train(create_customers(n_rows=100), "churned", algorithms="wide")


def holding(lock):
    return lambda problem, settings: lock


@pytest.mark.parametrize(
    ("algorithm", "message"),
    [
        (lambda: too_wide, "Algorithm is needed"),
        (lambda: declare("gbm", too_wide), "cannot be called 'gbm'"),
        (lambda: declare("stack", too_wide), "cannot be called 'stack'"),
        (lambda: declare("a", too_wide, {"k": (1, 5)}), "k of a must be Continuous"),
        (lambda: declare("a", too_wide, {"k": Discrete(1, 2, when={"k": 1})}), "cycle"),
        (lambda: declare("a", too_wide, {"k": Discrete(1, 1)}, forbidden={"k": 1}), "no valid"),
        (lambda: declare("a", too_wide, {"k": Categorical([abs])}), "stored as JSON"),
        (lambda: declare("a", holding(threading.Lock())), "cannot be sent to a worker"),
    ],
)
def test_a_bad_algorithm_is_refused(algorithm, message):
    with pytest.raises(oml.Error, match=message):
        oml.register_algorithm(algorithm())
