"""SQL, arrays and the fitting libraries agree, and it is noticed when they do not."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from odd_rows import ODD_ROWS
from tables import QUICK, TARGETS, create_customers

import oml_pg as oml
from oml_pg.algorithms import registry
from oml_pg.algorithms.base import Limits, Problem
from oml_pg.dataset import Batch, Shape
from oml_pg.errors import FormatError, MismatchError, MismatchWarning
from oml_pg.features.expressions import Feature
from oml_pg.features.target import Target
from oml_pg.frame.types import FLOAT8
from oml_pg.metrics.table import Loss
from oml_pg.model import blob, cost
from oml_pg.model.agreement import require_agreement
from oml_pg.model.graph import Node, evaluate
from oml_pg.model.operators import Affine, Features
from oml_pg.model.tree_forms import TreeForm
from oml_pg.model.trees import Trees
from oml_pg.scoring.predictor import Predictor
from oml_pg.scoring.sql import functions, operators
from oml_pg.scoring.sql.program import Names
from oml_pg.scoring.verification import score_in_sql
from oml_pg.versions import save


def able():
    """Each algorithm with each of its targets, of which the quick suite takes one in turn."""
    for number, (name, algorithm) in enumerate(registry.ALGORITHMS.items()):
        does = {True: algorithm.does_regression, False: algorithm.does_classification}
        targets = [target for target in TARGETS if does[target == "spend"]]
        for place, target in enumerate(targets):
            is_quick = place == number % len(targets)
            yield pytest.param(name, target, marks=() if is_quick else pytest.mark.slow)


@pytest.mark.parametrize(("algorithm", "target"), list(able()))
def test_every_interface_gives_the_same_answer(db, algorithm, target):
    frame = create_customers(target, n_rows=600)
    model = oml.train(frame, target, name="m", case_id="id", algorithms=algorithm, max_trials=1)
    learned, least = (
        ("r2", 0.6) if target == "spend" else ("accuracy", 0.45 if target == "tier" else 0.78)
    )
    assert model.metrics[learned] > least
    db(ODD_ROWS)

    arrays = model.apply(frame, "scores").pull().sort_values("id")
    lazy = model.predict(frame, frame["id"], proba=target != "spend").pull().sort_values("id")
    for row in ("c", "to_jsonb(c)"):
        predicted = db.column(f"SELECT m_predict({row}) FROM customers c ORDER BY id")
        assert predicted == lazy["PREDICTION"].tolist()
        if target == "spend":
            assert predicted == pytest.approx(arrays["prediction"].tolist(), rel=1e-9)
        else:
            assert predicted == arrays["prediction"].tolist()
    if target != "spend":
        chances = db.column(
            "SELECT m_probability(c, m_predict(c)::text) FROM customers c ORDER BY id"
        )
        assert chances == lazy["PROBABILITY"].tolist()
        assert chances == pytest.approx(arrays["confidence"].tolist(), abs=1e-9)


def fit_directly(algorithm, n_classes, gaps):
    random = np.random.default_rng(1)
    x = random.normal(size=(400, 4)).round(1) * [1, 1e-3, 1e7, 1]
    score = x[:, 0] * x[:, 3] + x[:, 1] * 1e3 + (x[:, 2] >= 0)
    y = np.digitize(score, [-1, 1][: n_classes - 1]) * 1.0 if n_classes else score
    x[(random.random(x.shape) < gaps) & (score > 0)[:, None]] = np.nan
    shape, rows = Shape(400, (0,) * 4, n_classes), Batch(x, y, np.ones(400))
    loss = Loss.LOG if n_classes else Loss.SQUARED
    problem = Problem(shape, loss, 0, Limits(200, 0.3), (Node(Features(4)),), rows, rows)
    chosen = registry.ALGORITHMS[algorithm]
    return x, chosen.fit(problem, chosen.portfolio(shape)[0])


def on_every_threshold(graph, x):
    trees = next(node.operator for node in graph.nodes() if isinstance(node.operator, Trees))
    rows = []
    for column, thresholds in trees.thresholds_by_column.items():
        thresholds = thresholds[np.abs(thresholds) < 1e29]
        edges = [thresholds, *(np.nextafter(thresholds, side) for side in (-np.inf, np.inf))]
        values = np.concatenate([*edges, [np.nan, 0.0, -0.0, 1e-40, -1e-40]])
        rows.append(np.resize(x, (len(values), x.shape[1])))
        rows[-1][:, column] = values
    return np.vstack(rows)


@pytest.mark.parametrize("gaps", [0, 0.3])
@pytest.mark.parametrize("n_classes", [0, 2, 3])
@pytest.mark.parametrize("algorithm", ["gbm", "rf", "extra_trees", "dt"])
def test_trees_follow_their_library_on_every_threshold(algorithm, n_classes, gaps):
    x, fit = fit_directly(algorithm, n_classes, gaps)
    rows = on_every_threshold(fit.graph, x)
    np.testing.assert_allclose(evaluate(fit.graph, rows), fit.library(rows), rtol=0, atol=1e-12)


@pytest.mark.parametrize("masked", [True, False])
@pytest.mark.parametrize("algorithm", ["gbm", "rf"])
def test_both_sql_forms_of_trees_follow_the_library(db, monkeypatch, algorithm, masked):
    x, fit = fit_directly(algorithm, 0, gaps=0.3)
    form = TreeForm(10**6 * masked, sums_masks=masked, by_turns=False)
    monkeypatch.setattr(operators, "tree_forms", lambda last, _: dict.fromkeys(last.nodes(), form))
    features = tuple(Feature(name, FLOAT8) for name in "abcd")
    predictor, names = (
        Predictor(features, Target("y", FLOAT8, ()), fit.graph, 0.5),
        Names("public", 1),
    )
    oml.models()
    with db.connection.transaction():
        functions.create_version_objects(db.connection, names, predictor)
    assert ("oml_v1_bits" in db.objects()) == masked
    rows = on_every_threshold(fit.graph, x)[::2]
    in_sql = score_in_sql(db.connection, names, predictor, rows)
    np.testing.assert_allclose(in_sql, fit.library(rows), rtol=0, atol=1e-12)


def nudged(graph, by=1e-5):
    return graph.then(Affine(np.eye(graph.width), np.full(graph.width, by)))


def test_the_tolerance_is_one_in_a_million():
    expected = np.array([[0.5], [2e9]])
    require_agreement(expected + np.array([[9e-7], [1900]]), expected, "They")
    for error in ([[2e-6], [0]], [[0], [2100]], [[np.nan], [0]]):
        with pytest.raises(MismatchError):
            require_agreement(expected + error, expected, "They")


def test_altered_sql_is_rejected_and_the_next_best_is_saved(db, monkeypatch):
    def alter_trees(connection, names, predictor):
        if any(isinstance(node.operator, Trees) for node in predictor.graph.nodes()):
            predictor = replace(predictor, graph=nudged(predictor.graph))
        functions.create_version_objects(connection, names, predictor)

    monkeypatch.setattr(save, "create_version_objects", alter_trees)
    random = np.random.default_rng(0)
    x = random.normal(size=(600, 2))
    frame = oml.push(pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": x[:, 0] * x[:, 1] > 0}))
    with pytest.warns(MismatchWarning, match="SQL and the arrays differ by 1e-05"):
        model = oml.train(frame, "y", algorithms=["gbm", "glm"], max_trials=2)
    assert model.algorithm == "glm"
    assert model.leaderboard.set_index("algorithm")["status"]["gbm"] == "rejected"
    assert db.column("SELECT version FROM oml.model_versions") == [1]


def test_an_altered_graph_is_rejected_against_its_library(db, monkeypatch):
    honest = registry.ALGORITHMS["glm_ridge"]

    def fit(problem, settings):
        done = honest.fit(problem, settings)
        return replace(done, graph=done.graph.then(Affine(np.eye(1), np.full(1, 1e-5))))

    monkeypatch.setitem(registry.ALGORITHMS, "glm_ridge", replace(honest, fit=fit))
    with pytest.warns(MismatchWarning), pytest.raises(oml.Error, match="the library differ by"):
        oml.train(create_customers(), "churned", **QUICK)
    assert db.objects() == ["customers"]


def test_a_blob_gives_back_the_same_model():
    x, fit = fit_directly("gbm", 3, gaps=0.3)
    graph, signature = blob.from_blob(blob.to_blob(fit.graph, {"a": [1]}))
    assert signature == {"a": [1]}
    assert np.array_equal(evaluate(graph, x), evaluate(fit.graph, x))
    assert cost.cost(graph) == cost.cost(fit.graph) <= 200


@pytest.mark.parametrize("field", ["children", "column", "roots"])
def test_a_damaged_tree_never_reaches_the_evaluator(field):
    _, fit = fit_directly("rf", 0, gaps=0)
    trees = next(node.operator for node in fit.graph.nodes() if isinstance(node.operator, Trees))
    getattr(trees, field)[-1] = 10**6
    with pytest.raises(FormatError, match="out of range"):
        blob.from_blob(blob.to_blob(fit.graph, {}))


def test_other_bytes_and_newer_formats_are_refused(monkeypatch):
    with pytest.raises(FormatError, match="damaged"):
        blob.from_blob(b"\x80\x04not a model")
    with monkeypatch.context() as patch:
        patch.setattr(blob, "FORMAT", blob.FORMAT + 1)
        newer = blob.to_blob(Node(Features(1)), {})
    with pytest.raises(FormatError, match="newer oml_pg"):
        blob.from_blob(newer)


@pytest.mark.slow
def test_the_page_on_algorithms_runs(db):
    page = (Path(__file__).parents[2] / "docs/reference/algorithms.md").read_text()
    *lines, last = re.search("```python\n(.*?)```", page, re.DOTALL)[1].splitlines()
    names = {"oml": oml, "customers": create_customers("spend", n_rows=300)}
    exec("\n".join(lines), names)
    assert "income" in eval(last, names)["attribute name"].tolist()
