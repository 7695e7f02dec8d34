"""Spaces on tables: each shape in SQL, out-of-fold inputs, and warm starts."""

import json

import numpy as np
import pandas as pd
import pytest
from odd_rows import ODD_ROWS
from tables import create_customers, probabilities
from typer.testing import CliRunner

import oml_pg as oml
from oml_pg.algorithms import registry
from oml_pg.cli.commands import app
from oml_pg.plugin import Affine, Fit, Lookup, Node, Signal, declare
from oml_pg.space import Bag, Branches, Chain, Choice, Discrete, Pipeline, Stack, Step, Vote

SMALL_GBM = Step("gbm", num_leaves=Discrete(4, 8))
SHAPES = {
    "single": SMALL_GBM,
    "unscaled": Pipeline("impute", "one_hot", "interactions", "scale", "glm_ridge"),
    "binned": Pipeline("bin", Choice("nb", Pipeline("one_hot", "select_chi2", "glm_ridge"))),
    "chain": Pipeline(Chain("impute", "target_encode", "min_max", "select"), "glm_ridge"),
    "graph": Pipeline(
        Branches(Pipeline("squash", Branches("pca", None)), "missing_indicators"), "select", "dt"
    ),
    "vote": Vote(SMALL_GBM, "glm_ridge", weights=[1, Discrete(1, 3)]),
    "bag": Bag("dt", members=3, share=0.8),
    "stack": Stack(SMALL_GBM, Vote("glm", "dt"), "standardize"),
}
CASES = [
    pytest.param(shape, target, marks=[] if (m + n) % 3 == 0 else pytest.mark.slow)
    for m, shape in enumerate(SHAPES)
    for n, target in enumerate(("churned", "tier", "spend"))
]


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "target"), CASES)
def test_every_shape_learns_and_scores_in_sql(db, shape, target):
    frame = create_customers(target, n_rows=900)
    model = oml.train(
        frame, target, name="m", case_id="id", space=SHAPES[shape], max_trials=2, parallel=1
    )
    metric, least = {"spend": ("r2", 0.4), "tier": ("accuracy", 0.45)}.get(target, ("roc_auc", 0.8))
    assert model.metrics[metric] > least
    board = model.leaderboard
    assert list(board["status"]) == ["succeeded"] * 2
    (winner,) = board[board["weight"] == 1]["settings"]
    assert winner.get("pipeline", "gbm(order_levels(features))") == model.pipeline
    assert db.value("SELECT options -> 'space' FROM oml.jobs") == SHAPES[shape].to_json()

    db(ODD_ROWS)
    arrays = model.apply(frame, "scores", parallel=1).pull().sort_values("id")
    in_sql = db.column("SELECT m_predict(c) FROM customers c ORDER BY id")
    expected = list(arrays["prediction"])
    assert in_sql == (pytest.approx(expected, rel=1e-6) if target == "spend" else expected)


def test_interactions_find_a_product(db):
    x = np.random.default_rng(0).normal(size=(600, 8))
    frame = oml.push(pd.DataFrame(x).add_prefix("x").assign(y=x[:, 2] * x[:, 5] + x[:, 0]))
    space = ["standardize", Choice(None, Step("interactions", pairs=1)), "glm"]
    model = oml.train(frame, "y", space=space, parallel=1)
    assert model.pipeline == "glm(interactions(standardize(features)))"
    assert model.metrics["r2"] > 0.999
    assert len(model.leaderboard) == 2


@pytest.mark.slow
def test_an_ensemble_keeps_to_max_predict_ms(db):
    frame, options = create_customers("spend", n_rows=600), {"max_trials": 1, "parallel": 1}
    space = Stack("rf", Bag("gbm", members=2))
    free = oml.train(frame, "spend", space=space, **options)
    tight = oml.train(frame, "spend", space=space, max_predict_ms=0.015, **options)
    assert tight.predict_ms <= 0.015 < free.predict_ms
    assert tight.metrics["r2"] > 0.4


@pytest.mark.slow
def test_workers_change_nothing(db):
    frame = create_customers(n_rows=900)
    space = Choice(SHAPES["chain"], Stack(Bag("glm_ridge", members=2), "dt"))
    first, second = (
        oml.train(frame, "churned", case_id="id", space=space, max_trials=8, parallel=n)
        for n in (1, 2)
    )
    assert list(first.leaderboard["settings"]) == list(second.leaderboard["settings"])
    assert np.array_equal(probabilities(first, frame), probabilities(second, frame))


def test_a_stack_bears_classes_that_its_folds_lack(db):
    x = np.random.default_rng(0).normal(size=60)
    y = np.where(x > 0, "high", "low").astype(object)
    y[:2] = "once", "alone"
    frame = oml.push(pd.DataFrame({"x": x, "y": y}))
    space = Stack("glm", Bag("dt", members=2, share=0.1))
    model = oml.train(frame, "y", space=space, max_trials=1, parallel=1)
    assert model.metrics["accuracy"] > 0.8


def unit_was_seen(problem, settings):
    """Gives 1 for a row of a unit that it has learned from or, in time order, of an earlier one."""
    seen = np.unique(problem.train.x[:, 0]).astype(int)
    table = np.zeros((102, 1))
    table[np.arange(seen.max() + 1) if settings["in_time"] else seen] = 1
    graph = Node(Lookup(0, table), problem.inputs)
    return Fit(graph, lambda x: table[np.nan_to_num(x[:, 0], nan=101).astype(int)], 0.0)


def refuse_leaks(problem, settings):
    assert len(problem.train) > 100
    assert not problem.train.x.any(), "leak"
    return Fit(
        Node(Affine(np.zeros((1, 1)), np.zeros(1)), problem.inputs), lambda x: np.zeros(len(x)), 0.0
    )


@pytest.mark.parametrize("role", ["group_column", "time_column"])
def test_out_of_fold_inputs_respect_groups_and_time(db, monkeypatch, role):
    monkeypatch.setattr(registry, "_registered", {})
    in_time = {"in_time": oml.space.Categorical([role == "time_column"])}
    oml.register_algorithm(declare("spy", unit_was_seen, in_time, Signal.FEATURES))
    oml.register_algorithm(declare("guard", refuse_leaks))
    unit = np.arange(800) // 8
    rows = pd.DataFrame({"seen": unit * 1.0, "unit": unit, "y": np.sin(np.arange(800))})
    options = {"space": Stack("spy", final="guard"), "parallel": 1}
    model = oml.train(oml.push(rows), "y", **options, **{role: "unit"})
    assert model.rows["fitted"] == 800
    with pytest.raises(oml.Error, match="leak"):
        oml.train(oml.push(rows), "y", **options)


@pytest.mark.slow
def test_a_warm_start_tries_the_winners_first(db):
    frame = create_customers(n_rows=900)

    def train(**options):
        model = oml.train(frame, "churned", name="m", case_id="id", parallel=1, **options)
        return model.leaderboard.sort_values("trial")

    def winners(board):
        return list(board[board["weight"] > 0].sort_values("weight", ascending=False)["settings"])

    plain = {"algorithms": ["dt", "svm_linear"]}
    won = winners(train(**plain, max_trials=12, seed=1))
    warm = train(**plain, max_trials=len(won), start_from=1)
    assert sorted(map(str, warm["settings"])) == sorted(map(str, won))
    assert list(train(**plain, max_trials=len(won))["settings"]) != list(warm["settings"])
    assert list(train(algorithms="glm", start_from=1)["algorithm"]) == ["glm"]

    piped = winners(train(space=SHAPES["chain"], max_trials=10, seed=1))
    assert list(train(space=SHAPES["chain"], max_trials=1, start_from=5)["settings"]) == piped
    assert list(train(space=SHAPES["chain"], max_trials=1)["settings"]) != piped
    (other,) = train(space=Step("glm_ridge", penalty=7), max_trials=1, start_from=5)["settings"]
    assert other == {"penalty": 7}
    with pytest.raises(oml.Error, match="99"):
        train(start_from=99)


@pytest.mark.slow
def test_the_command_line_takes_a_file(db, tmp_path):
    create_customers(n_rows=300)
    (path := tmp_path / "space.json").write_text(json.dumps(["squash", "pca", "glm"]))
    arguments = ["train", "m", "customers", "--target", "churned", "--max-trials", "1"]
    done = CliRunner().invoke(app, [*arguments, "--space", str(path), "--dsn", db.dsn()])
    assert "glm(pca(squash(features)))" in done.output
