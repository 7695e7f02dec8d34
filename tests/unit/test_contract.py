"""What every registered algorithm must do, for each task that it declares."""

from functools import cache

import numpy as np
import pytest
from arrays import fit_arrays, install, predictor_of

import oml_pg as oml
from oml_pg.algorithms.base import Limits
from oml_pg.algorithms.registry import ALGORITHMS
from oml_pg.errors import TooCostlyError
from oml_pg.model.agreement import require_agreement
from oml_pg.model.blob import to_blob
from oml_pg.model.cost import cost
from oml_pg.model.graph import evaluate
from oml_pg.scoring.predictor import Predictor
from oml_pg.scoring.verification import score_in_sql

N_CODES = (0, 0, 0, 0, 4, 30)
LIMITS = Limits(microseconds=1000, effort=0.1)

every_case = pytest.mark.parametrize(
    ("name", "n_classes"),
    [
        (name, n_classes)
        for name, algorithm in ALGORITHMS.items()
        for n_classes in (0, 2, 3)
        if (algorithm.does_classification if n_classes else algorithm.does_regression)
    ],
)


def draw(n_rows, n_classes, seed=0):
    """Numbers of very different sizes, a constant and two categories, all with gaps."""
    random = np.random.default_rng(seed)
    z, codes = random.normal(size=(n_rows, 3)), random.integers(1, N_CODES[4:], (n_rows, 2))
    signal = 1.5 * z[:, 0] + z[:, 1] + (codes[:, 0] == 2) + 0.3 * random.normal(size=n_rows)
    x = np.column_stack([z * [1e-4, 1e6, 1] + [0, 1e9, 0], np.full(n_rows, 7), codes])
    x[random.random(x.shape) < 0.03] = np.nan
    return x, np.digitize(signal, [-0.5, 1][: n_classes - 1]) if n_classes else 20 + signal


def fit(name, n_classes, x, y, limits=LIMITS, **more):
    return fit_arrays(name, x, y, n_classes, N_CODES[: x.shape[1]], limits=limits, fold=0, **more)


@cache
def fitted(name, n_classes):
    """The fit has compared its graph with its library, on gaps and unseen levels too."""
    return fit(name, n_classes, *draw(500, n_classes))


def hard_rows():
    x = np.repeat(draw(10, 0, seed=3)[0], 4, axis=0)
    extremes = [0, -0.0, 5e-324, -1e-200, 1e29, -1e29, 1.7e308, np.inf, -np.inf, np.nan]
    x[np.arange(40), np.arange(40) % 4] = np.repeat(extremes, 4)
    x[::3, 4:], x[1::5, 4:] = 0, np.nan
    return np.vstack([x, np.full(6, np.nan), np.zeros(6), [1e29] * 4 + [0, 0]])


def require_sensible(outputs, n_classes):
    assert np.isfinite(outputs).all()
    if n_classes:
        assert ((outputs >= 0) & (outputs <= 1 + 1e-12)).all()
    if n_classes > 2:
        assert outputs.sum(axis=1) == pytest.approx(1)


@every_case
def test_it_learns_a_plain_signal(name, n_classes):
    x, y = draw(1000, n_classes, seed=1)
    outputs = evaluate(fitted(name, n_classes).graph, x)
    if not n_classes:
        assert np.mean((outputs[:, 0] - y) ** 2) < 0.3 * y.var()
    else:
        chosen = outputs.argmax(axis=1) if n_classes > 2 else outputs[:, 0] > 0.5
        assert np.mean(chosen != y) < 0.6 * (1 - np.bincount(y).max() / len(y))


@every_case
def test_sql_follows_the_arrays_and_the_library(module_db, name, n_classes):
    oml.models()
    done, real = fitted(name, n_classes), draw(500, n_classes)[0][:32]
    predictor, rows = predictor_of(done.graph, N_CODES, n_classes), np.vstack([real, hard_rows()])
    in_sql = score_in_sql(module_db.connection, install(module_db, predictor), predictor, rows)
    in_sql = in_sql[:, -done.graph.width :]
    require_agreement(in_sql, evaluate(done.graph, rows), "SQL and the arrays")
    require_agreement(in_sql[:32], done.library_outputs[:32], "SQL and the library")
    require_sensible(in_sql, n_classes)


@every_case
def test_it_survives_a_blob_and_keeps_to_its_cost(name, n_classes):
    done, rows = fitted(name, n_classes), hard_rows()
    stored = Predictor.from_blob(predictor_of(done.graph, N_CODES, n_classes).to_blob()).graph
    assert np.array_equal(evaluate(stored, rows), evaluate(done.graph, rows))
    assert 0 < cost(stored) == done.microseconds <= LIMITS.microseconds
    alone = np.vstack([evaluate(stored, row[None]) for row in rows[::4]])
    require_agreement(alone, evaluate(stored, rows)[::4], "A row alone and in a batch")


@pytest.mark.slow
@every_case
def test_the_same_rows_and_seed_give_the_same_model(name, n_classes):
    again = fit(name, n_classes, *draw(500, n_classes))
    assert to_blob(again.graph, {}) == to_blob(fitted(name, n_classes).graph, {})


@every_case
def test_weights_decide_between_rows_that_disagree(name, n_classes):
    x, y = draw(250, n_classes)
    opposite = (n_classes - 1 if n_classes else 40) - y
    # Without the thin category, whose cross-fitted means would tell the two copies apart.
    both = np.tile(x[:, :5], (2, 1)), np.append(y, opposite)
    done = fit(name, n_classes, *both, weight=np.repeat([1.9, 0.1], 250))
    outputs = evaluate(done.graph, x[:, :5])
    expected = outputs @ np.arange(n_classes) if n_classes > 2 else outputs[:, 0]
    assert np.mean((expected - y) ** 2) < 0.4 * np.mean((expected - opposite) ** 2)


@every_case
@pytest.mark.parametrize("kind", ["six rows", "equal rows"])
def test_a_tiny_table_gives_a_model(name, n_classes, kind):
    x, y = draw(6, 0)[0], np.arange(6) % (n_classes or 6)
    done = fit(name, n_classes, x if kind == "six rows" else x[[0] * 6], y)
    stored = Predictor.from_blob(predictor_of(done.graph, N_CODES, n_classes).to_blob())
    require_sensible(evaluate(stored.graph, hard_rows()), n_classes)


@pytest.mark.parametrize("name", ALGORITHMS)
def test_a_cost_that_cannot_be_met_is_refused(name):
    n_classes = 0 if ALGORITHMS[name].does_regression else 2
    with pytest.raises(TooCostlyError, match="max_predict_ms"):
        fit(name, n_classes, *draw(60, n_classes), limits=Limits(1, 0.01))
