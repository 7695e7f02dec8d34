"""What hybrid_gbm, spline_nn and kernel_ridge learn that their plain forms do not."""

import numpy as np
import pandas as pd
import pytest
from arrays import fit_arrays

import oml_pg as oml
from oml_pg.algorithms import hybrid_gbm
from oml_pg.algorithms.base import Limits, Problem
from oml_pg.algorithms.solvers.networks import Design, Network, NumericEmbeddings
from oml_pg.dataset import Batch, Shape
from oml_pg.errors import FormatError
from oml_pg.metrics.table import Loss
from oml_pg.model.graph import Node, evaluate
from oml_pg.model.operators import Features, Gaussian
from oml_pg.model.transforms import Curves

NAMES = ("hybrid_gbm", "spline_nn", "kernel_ridge")


def normal(n_rows, n_columns, seed=0):
    return np.random.default_rng(seed).normal(size=(n_rows, n_columns))


def error(name, x, truth, new, **settings):
    done = fit_arrays(name, x, truth(x), fold=0, **settings)
    return np.sqrt(np.mean((evaluate(done.graph, new)[:, 0] - truth(new)) ** 2))


def test_a_linear_start_learns_slopes_that_trees_cannot():
    def truth(x):
        return x.sum(axis=1)

    rows = normal(600, 12), truth, normal(600, 12, seed=1)
    with_start, without = (error("hybrid_gbm", *rows, linear_start=on) for on in (True, False))
    assert with_start < without / 3


def test_differences_find_a_ratio_of_skewed_columns():
    def draw(seed):
        size, ratio = normal(1000, 2, seed).T
        return np.exp(np.column_stack([size, size + 0.1 * ratio]))

    def truth(x):
        return np.sin(15 * x[:, 1] / x[:, 0])

    rows = draw(0), truth, draw(1)
    with_them, without = (error("hybrid_gbm", *rows, differences=on) for on in (True, False))
    assert with_them < 0.7 * without


@pytest.mark.parametrize("linear_start", [False, True])
def test_a_log_link_stays_positive_and_sane_far_from_the_rows(linear_start):
    x = normal(800, 3)
    y = np.random.default_rng(1).poisson(np.exp(x[:, 0] - 1)) * 1.0
    done = fit_arrays("hybrid_gbm", x, y, fold=0, log_link=True, linear_start=linear_start)
    predicted = evaluate(done.graph, np.vstack([x, 1e20 * x]))[:, 0]
    assert -1e-9 < predicted.min() < predicted.max() < 10 * y.max()
    assert predicted[:800].mean() == pytest.approx(y.mean(), rel=0.1)


def test_a_log_link_is_not_used_on_a_negative_target():
    x = normal(400, 2)
    assert error("hybrid_gbm", x, lambda x: x[:, 0], x, log_link=True) < 0.1


def test_a_refit_keeps_its_trial_s_link_when_a_negative_row_joins():
    x = normal(800, 3)
    y = np.random.default_rng(1).poisson(np.exp(2 * x[:, 0])) * 1.0
    learned = fit_arrays("hybrid_gbm", x, y, fold=0, log_link=True).learned
    y[0] = -1
    assert evaluate(fit_arrays("hybrid_gbm", x, y, **learned).graph, x).min() > -1e-9
    assert not fit_arrays("hybrid_gbm", x, y, fold=0, log_link=True).learned["log_link"]


def test_the_linear_start_scores_rows_beyond_those_it_learns_from(monkeypatch):
    monkeypatch.setattr(hybrid_gbm, "dense_max_rows", lambda shape: 200)
    x = normal(1000, 12)
    assert error("hybrid_gbm", x, lambda x: x.sum(axis=1), normal(300, 12, seed=1)) < 0.6
    y = np.where(np.arange(1000) == 999, 2, x.sum(axis=1) > 0) * 1.0
    chances = evaluate(fit_arrays("hybrid_gbm", x, y, 3, fold=0).graph, x)
    assert np.mean(chances.argmax(axis=1) == y) > 0.9


@pytest.mark.slow
def test_whole_numbers_between_those_seen_score_alike_in_sql(db):
    """A threshold lies halfway between two values, which is where an odd number falls."""
    random = np.random.default_rng(0)
    a = 2 * random.integers(0, 12, 800)
    b = a + 2 * random.integers(-2, 3, 800)
    rows = pd.DataFrame({"a": a, "b": b, "y": (a - b) % 4 + random.normal(0, 0.1, 800)})
    model = oml.train(oml.push(rows), "y", algorithms="hybrid_gbm", max_trials=1)
    grid = pd.DataFrame([(a, b) for a in range(24) for b in range(24)], columns=["a", "b"])
    stored = oml.create(grid.assign(id=range(len(grid))), "grid")
    arrays = model.apply(stored, "scores", case_id="id").pull().sort_values("id")
    in_sql = model.predict(stored, stored["id"]).pull().sort_values("id")
    assert in_sql["PREDICTION"].tolist() == pytest.approx(arrays["prediction"].tolist(), abs=1e-9)


def test_curves_let_a_network_draw_many_bends():
    def truth(x):
        return np.sin(5 * x[:, 0]) + np.abs(x[:, 1])

    rows = normal(1500, 4).clip(-1.5, 1.5), truth, normal(500, 4, seed=1).clip(-1.5, 1.5)
    limits = Limits(1000, 0.1)
    embedded, plain = (error("spline_nn", *rows, pieces=n, limits=limits) for n in (32, 0))
    assert embedded < plain / 2


def test_curves_are_level_beyond_their_knots():
    curves = Curves(1, np.array([0.0, 1, 3]), np.array([[0.0, 5], [2, 5], [0, 7]]))
    x = np.column_stack([np.zeros(6), [-9, 0.5, 1, 2, 9, np.nan]])
    assert curves.apply(x).T.tolist() == [[0, 1, 2, 1, 0, 0], [5, 5, 5, 6, 7, 7]]
    with pytest.raises(FormatError, match="curves"):
        Curves(0, np.array([1.0, 1.0]), np.zeros((2, 1))).width(1)


@pytest.mark.parametrize("n_classes", [0, 2, 3])
@pytest.mark.parametrize("activation", ["relu", "gelu", "tanh", "identity"])
def test_the_gradient_is_that_of_the_loss(activation, n_classes):
    x, weight = normal(64, 3), np.linspace(0.5, 1.5, 64)
    y = np.arange(64.0) % n_classes if n_classes else x[:, 0] * x[:, 1]
    shape, loss = Shape(64, (0,) * 3, n_classes), Loss.LOG if n_classes else Loss.SQUARED
    problem = Problem(shape, loss, 0, Limits(1, 1), (Node(Features(3)),), Batch(x, y, weight), None)
    network = Network(
        problem, Design([5, 4], activation, 64, 0.01, scaling_rate=1), NumericEmbeddings(x, 4)
    )

    def loss_at(parameters):
        outputs = network.outputs(parameters, x)
        if not n_classes:
            return np.mean(weight * (outputs[:, 0] - y) ** 2 / 2)
        chances = np.hstack([1 - outputs, outputs]) if n_classes == 2 else outputs
        return -np.mean(weight * np.log(chances[np.arange(64), y.astype(int)]))

    at, nudges = network.parameters.astype(float), 1e-7 * np.eye(len(network.parameters))
    expected = [(loss_at(at + nudge) - loss_at(at - nudge)) / 2e-7 for nudge in nudges]
    np.testing.assert_allclose(network.gradient(np.arange(64)), expected, atol=1e-6)


def test_the_kernel_finds_the_directions_that_matter():
    def truth(x):
        return np.sin(x[:, 0] + x[:, 1]) + x[:, 2] * x[:, 3] / 2

    rows = normal(1200, 25), truth, normal(500, 25, seed=1)
    assert error("kernel_ridge", *rows) < 0.6 * error("svm_gaussian", *rows)


def test_the_kernel_starts_from_the_related_columns_of_a_wide_table():
    x = normal(1000, 900)
    done = fit_arrays("kernel_ridge", x, 3 * x[:, -1], fold=0)
    (node,) = (node for node in done.graph.nodes() if isinstance(node.operator, Gaussian))
    used = node.inputs[0].operator.weights.any(axis=1)
    assert used[-1]
    assert used.sum() <= 200


def test_the_kernel_learns_a_rare_class_that_comes_last():
    x, y = normal(4000, 3), (np.arange(4000) >= 3970) * 1.0
    x[y > 0] += 4
    chances = evaluate(fit_arrays("kernel_ridge", x, y, 2, fold=0).graph, x)[:, 0]
    assert chances[y > 0].mean() > 0.5 > 100 * chances[y == 0].mean()


def test_the_kernel_copies_no_row():
    x = normal(300, 4)
    done = fit_arrays("kernel_ridge", x, np.sin(x).sum(axis=1), fold=0)
    (node,) = (node for node in done.graph.nodes() if isinstance(node.operator, Gaussian))
    gaps = evaluate(node.inputs, x)[:, None] - node.operator.pivots
    assert np.linalg.norm(gaps, axis=2).min() > 1e-4


@pytest.mark.parametrize("name", NAMES)
def test_weights_decide_between_rows_that_disagree(name):
    x = np.tile(normal(401, 2), (2, 1))
    y, weight = x[:, 0] + np.repeat([0, 4], 401), np.repeat([1.8, 0.2], 401)
    done = fit_arrays(name, x, y, weight=weight, fold=0)
    assert np.mean(evaluate(done.graph, x)[:, 0] - x[:, 0]) == pytest.approx(0.4, abs=0.25)


@pytest.mark.parametrize("name", NAMES)
def test_a_refit_keeps_to_what_its_trial_cost(name):
    x = normal(900, 10)
    y = np.digitize(x[:, 0] * x[:, 1] + x[:, 2], [-0.5, 0.5]) * 1.0
    trial = fit_arrays(name, x, y, 3, limits=Limits(90, 0.3), fold=0)
    refit = fit_arrays(name, x, y, 3, limits=Limits(trial.microseconds, np.inf), **trial.learned)
    assert refit.microseconds <= trial.microseconds <= 90
    assert np.mean(evaluate(refit.graph, x).argmax(axis=1) == y) > 0.65


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("n_classes", [0, 2])
def test_constant_repeated_and_empty_columns_are_borne(name, n_classes):
    signal = normal(40, 1)
    x = np.hstack([signal, signal, np.ones((40, 1)), np.full((40, 1), np.nan)])
    y = (signal[:, 0] > 0) * 1.0
    predicted = evaluate(fit_arrays(name, x, y, n_classes, fold=0).graph, x)[:, 0]
    assert np.mean((predicted > 0.5) == y) > 0.85
    blind = fit_arrays(name, x[:, 2:], y, n_classes, fold=0)
    assert evaluate(blind.graph, x[:, 2:]) == pytest.approx(y.mean(), abs=0.25)
