"""The promotion gate: its rows, its interval and its record."""

from types import SimpleNamespace

import numpy as np
import pytest
from tables import QUICK, create_customers

import oml_pg as oml
from oml_pg.metrics.intervals import Scored
from oml_pg.metrics.table import METRICS
from oml_pg.model.graph import Node
from oml_pg.model.operators import Features
from oml_pg.versions.promotion.paired_scores import ComparedRows, compare

OPTIONS = {"name": "churn", "case_id": "id", **QUICK}
DECISIONS = (
    "SELECT deployed, challenger_score, incumbent_score, reason FROM oml.deployments ORDER BY id"
)


@pytest.mark.parametrize(
    "split",
    [
        {},
        {"time_column": "joined", "time_gap": "10 days"},
        {"time_column": "joined", "group_column": "city", "weight": "age"},
    ],
)
def test_a_grown_table_deploys_and_a_stump_does_not(db, split):
    frame = create_customers(n_rows=3000)
    db("CREATE VIEW earlier AS SELECT * FROM customers WHERE joined < '2021-09-01'")
    oml.train(oml.sync(view="earlier"), "churned", **OPTIONS, **split)
    grown = oml.train(frame, "churned", **OPTIONS, **split)
    stump = {**OPTIONS, "algorithms": "gbm", "max_predict_ms": 0.0027}
    oml.train(frame, "churned", **stump, **split)
    first, second, third = db(DECISIONS)
    assert first[:3] == (True, None, None)
    score = grown.metrics["roc_auc"]
    assert second[:3] == (True, pytest.approx(score), pytest.approx(score, abs=0.1))
    assert (third[0], third[2]) == (False, pytest.approx(score))
    assert third[1] < score - 0.03
    assert "clearly worse" in third[3]


@pytest.mark.slow
def test_a_version_from_a_small_table_is_replaced_once_there_are_enough_new_rows(db):
    frame = create_customers(n_rows=2000)
    for n_rows in (450, 480, 2000):
        oml.train(frame[frame["id"] <= n_rows], "churned", **OPTIONS)
    assert [decision[0] for decision in db(DECISIONS)] == [True, False, True]


@pytest.mark.parametrize("split", [{}, {"time_column": "id"}])
@pytest.mark.parametrize("n_grown", [480, 700])
@pytest.mark.slow
def test_a_forest_without_a_holdout_is_judged_on_rows_that_came_after_it(db, split, n_grown):
    frame = oml.sync(
        query="""SELECT n AS id, sin(n) AS x, cos(7 * n) AS z, sin(3 * n * n) AS w,
                        sin(n) + cos(7 * n) + sin(3 * n * n) + hashint4(n) / 3e9 AS y
                 FROM generate_series(1, 700) n"""
    )
    forest = {**OPTIONS, "algorithms": "rf", "max_trials": 1, **split}
    oml.train(frame[frame["id"] <= 300], "y", **forest)
    grown = frame[frame["id"] <= n_grown]
    oml.train(grown, "y", roles={"z": "ignore", "w": "ignore"}, **forest)
    oml.train(grown, "y", **forest)
    _, worse, better = db(DECISIONS)
    assert (worse[0], better[0]) == (False, True)
    assert "clearly worse" in worse[3]
    # The noise alone makes an error of 0.41, so a smaller one would come from memory.
    assert max(better[1:3]) < -0.41


@pytest.mark.slow
def test_copies_that_the_deployed_version_learned_do_not_count_for_it(db):
    frame = oml.sync(
        query="""SELECT n + 4000 * copy AS id, sin(n) AS x, cos(7 * n) AS z,
                        abs(hashint4(n)) % 2 AS y
                 FROM generate_series(1, 4000) n, generate_series(0, n % 2 * 3) copy"""
    )
    forest = {**OPTIONS, "algorithms": "rf"}
    assert oml.train(frame, "y", group_duplicates=False, **forest).metrics["roc_auc"] > 0.7
    oml.train(frame, "y", **forest)
    assert db(DECISIONS)[1][2] == pytest.approx(0.5, abs=0.17)


def test_a_failed_run_replaces_nothing(db):
    frame = create_customers()
    oml.train(frame, "churned", **OPTIONS)
    with pytest.raises(oml.Error, match="No trial gave a usable model"):
        oml.train(frame, "churned", max_predict_ms=1e-6, **OPTIONS)
    assert (oml.load("churn").version, len(db(DECISIONS))) == (1, 1)


def decide(new, old, unit, metric="neg_mean_absolute_error"):
    """Between two models that give these predictions for a target of 1."""
    ones = np.ones(len(new))
    summary, scored = SimpleNamespace(metrics={}), Scored(ones, old[:, None], ones, unit)
    comparison = ComparedRows("version 1", summary, new[:, None], scored, ones == 1)
    challenger = SimpleNamespace(graph=Node(Features(1)), threshold=0.5, costs=())
    return compare(comparison, challenger, METRICS[metric])


def test_the_rows_of_one_group_count_as_one_witness():
    group = np.repeat(np.arange(10.0), 50)
    new, old = np.where(group < 6, 4.0, 2.0), np.full(500, 3.0)
    assert not decide(new, old, np.arange(500.0)).deploy
    assert decide(new, old, group).deploy


def test_an_undefined_metric_replaces_nothing():
    found = decide(np.ones(100), np.zeros(100), np.arange(100.0), "r2")
    assert (found.deploy, found.challenger_score) == (False, None)
    assert "r2 is undefined" in found.reason
