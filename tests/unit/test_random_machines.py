"""Random Machines: its formulas, its two forms, its limits, and its kernels in SQL."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.svm import SVR
from tables import create_customers

import oml_pg as oml
from oml_pg.algorithms.base import Limits, Problem
from oml_pg.algorithms.random_machines import RANDOM_MACHINES, kernel_probabilities, member_weights
from oml_pg.algorithms.solvers.kernel_svm import KERNELS, Machines
from oml_pg.dataset import Batch, Shape
from oml_pg.metrics.table import Loss, decide
from oml_pg.model.cost import cost
from oml_pg.model.graph import Node, evaluate
from oml_pg.model.operators import Features
from oml_pg.model.pivots import Kernels
from oml_pg.search import refitting

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def rings(n_rows, n_classes, seed=0):
    """No line helps here."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(n_rows, 3))
    radius = np.hypot(x[:, 0], x[:, 1]) + 0.1 * random.normal(size=n_rows)
    y = np.digitize(radius, [1.1, 1.7][: n_classes - 1]) * 1.0 if n_classes else radius
    return Batch(x, y, np.ones(n_rows))


def pose(rows, n_classes, microseconds=math.inf, cores=1, deadline=None):
    shape, loss = Shape(len(rows), (0,) * 3, n_classes), Loss.LOG if n_classes else Loss.SQUARED
    limits = Limits(microseconds, math.inf, deadline, cores=cores)
    return Problem(shape, loss, 0, limits, (Node(Features(3)),), rows, None)


def fit(problem, **changed):
    done = RANDOM_MACHINES.fit(problem, {**RANDOM_MACHINES.portfolio(problem.shape)[0], **changed})
    x = problem.train.x[:50]
    np.testing.assert_allclose(evaluate(done.graph, x), done.library(x), atol=1e-8)
    return done


def count_pivots(done):
    (kernels,) = (n.operator for n in done.graph.nodes() if isinstance(n.operator, Kernels))
    return len(kernels.pivots)


def test_the_kernels_are_those_of_the_papers():
    x = rings(9, 0).x
    far = 0.3**0.5 * cdist(x, x[:4])
    expected = np.hstack([(1 + 0.6 * x @ x[:4].T) ** 2, np.exp(-(far**2)), np.exp(-far)])
    np.testing.assert_allclose(Kernels(x[:4], 0.3).apply(x), expected, atol=1e-10)


def test_an_exact_member_is_a_machine_on_its_resample():
    rows, new = rings(80, 0), rings(20, 0, seed=1)
    drawn = np.random.default_rng(0).choice(80, 80)
    settings = {"complexity": 2.0, "epsilon": 0.1}
    machines = Machines(pose(rows, 0), settings, Kernels(rows.x, 0.3), None)
    member = machines.fit(2, *np.unique(drawn, return_counts=True))
    expected = SVR(C=2, gamma=0.3).fit(rows.x[drawn], rows.y[drawn]).predict(new.x)
    np.testing.assert_allclose(member.apply(machines.columns(2, new.x))[:, 0], expected, atol=5e-3)


def test_probabilities_and_weights_follow_the_errors():
    merits = np.log([9, 4, 1, 1])
    briers = np.array([0.1, 0.2, 0.5, 0.9])
    assert kernel_probabilities(briers, True) == pytest.approx(merits / merits.sum())
    assert kernel_probabilities(np.full(4, 0.7), True).tolist() == [0.25] * 4
    assert member_weights(np.array([0.1, 0.2]), True) == pytest.approx([0.8, 0.2])
    raised = np.exp([0, -2, -4])
    assert member_weights(np.array([1001.0, 1002, 1003]), False) == pytest.approx(
        raised / raised.sum()
    )
    assert member_weights(np.full(4, 0.3), False).tolist() == [0.25] * 4


@pytest.mark.slow
@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_the_low_rank_form_keeps_the_cost_limit_and_the_score(n_classes):
    rows, new = rings(500, n_classes), rings(5000, n_classes, seed=1)
    exact, low = fit(pose(rows, n_classes)), fit(pose(rows, n_classes, microseconds=100))
    assert count_pivots(exact) == 500
    assert 70 < cost(low.graph) <= 100

    def score(done):
        outputs = evaluate(done.graph, new.x)
        if n_classes:
            return np.mean(decide(outputs, 0.5) == new.y)
        return 1 - np.mean((outputs[:, 0] - new.y) ** 2) / new.y.var()

    assert score(exact) > 0.88
    assert score(low) > 0.99 * score(exact)
    assert np.argmin(exact.learned["kernel_probabilities"]) == KERNELS.index("linear")


@pytest.mark.slow
@pytest.mark.parametrize("pivots", [30, 600])
def test_threads_change_nothing(pivots):
    rows = rings(200, 2)
    one, four = (evaluate(fit(pose(rows, 2, cores=n), pivots=pivots).graph, rows.x) for n in (1, 4))
    assert one.tolist() == four.tolist()


@pytest.mark.parametrize("pivots", [2, 600])
def test_a_class_of_one_row_equal_rows_and_a_passed_deadline_are_borne(pivots):
    rows = Batch(np.zeros((5, 3)), np.array([0.0, 1, 0, 1, 2]), np.ones(5))
    done = fit(pose(rows, 3, deadline=0), pivots=pivots)
    assert evaluate(done.graph, rows.x).sum(axis=1) == pytest.approx(1)


@pytest.mark.slow
def test_the_kernel_probabilities_stay_with_the_version(db):
    frame = create_customers(n_rows=200)
    model = oml.train(
        frame, "churned", name="churn", algorithms="random_machines", max_trials=1, parallel=1
    )
    chances = oml.load("churn").kernel_probabilities
    assert (set(chances), sum(chances.values())) == (set(KERNELS), pytest.approx(1))
    assert model.predict_ms <= 1
    assert model.evaluate(frame).metrics["accuracy"] > 0.85
    fitted = oml.random_machines("regression", members=5, pivots=40).fit(frame, "age", parallel=1)
    assert fitted.score(frame, "age") > 0.8
    assert sum(fitted.kernel_probabilities.values()) == pytest.approx(1)


def test_the_kernel_probabilities_are_the_deployed_fits_even_in_a_pipeline(db, monkeypatch):
    first_folds = []

    def no_refits(context, choice):
        (trial,) = choice.weights
        # Folds that learned otherwise decide the median, which only a refit would use.
        own = trial.results[0]
        (name,) = (name for name in own.learned if name.endswith("/kernel_probabilities"))
        for fold in list(trial.results)[1:]:
            trial.results[fold] = replace(trial.results[fold], learned={name: (1.0, 0, 0, 0)})
        assert trial.learned[name] != own.learned[name]
        first_folds.append(own.learned[name])
        return {}, 0

    monkeypatch.setattr(refitting, "_plan", no_refits)
    space = ["squash", {"pca": {"components": 4}}, "random_machines"]
    frame = create_customers("spend", n_rows=60)
    model = oml.train(frame, "spend", space=space, max_trials=1, parallel=1)
    assert list(model.kernel_probabilities.values()) == pytest.approx(first_folds[0])


@pytest.mark.slow
def test_an_outlier_in_a_new_row_gives_no_wild_prediction(db):
    rows = pd.DataFrame(rings(300, 0).x, columns=["a", "b", "c"]).eval("y = a * a + b")
    model = oml.random_machines("regression", members=8).fit(oml.push(rows), "y", parallel=1)
    assert abs(model.predict(oml.push(rows[:1].assign(a=200.0))).pull().iloc[0, 0]) < 200
