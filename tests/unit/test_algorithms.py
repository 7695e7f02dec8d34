"""The algorithms on arrays: calibration, limits, and Oracle's settings as they act on a fit."""

import math
import tracemalloc

import numpy as np
import pytest
from sklearn.svm import SVC

import oml_pg as oml
from oml_pg.algorithms.base import Limits, Problem
from oml_pg.algorithms.common import chosen_rows
from oml_pg.algorithms.registry import ALGORITHMS, ORACLE_ALGORITHMS
from oml_pg.algorithms.solvers import linear_svm
from oml_pg.algorithms.space import Categorical, Continuous
from oml_pg.compat.settings import to_native, to_oracle
from oml_pg.dataset import Batch, Shape
from oml_pg.metrics.table import Loss
from oml_pg.model.cost import cost
from oml_pg.model.graph import Node, evaluate
from oml_pg.model.operators import Affine, Features, Link, Select
from oml_pg.model.trees import Trees

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

UNLIMITED = Limits(math.inf, math.inf)
SHAPE = Shape(600, (0,) * 6, 2)


def draw(n_rows, n_classes=2, seed=0, curved=False):
    """Three of the six columns are near copies, which makes naive Bayes overconfident."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(n_rows, 6))
    x[:, 4:] = x[:, :1] + 0.2 * x[:, 4:]
    signal = 2 * x[:, 1] * x[:, 2] if curved else 1.5 * x[:, 0] + x[:, 1]
    noisy = signal + 0.6 * random.logistic(size=n_rows)
    y = np.digitize(noisy, [1, 2.5][: n_classes - 1]) * 1.0 if n_classes else noisy / noisy.std()
    return Batch(x, y, np.ones(n_rows))


def fit(algorithm, rows, n_classes=2, limits=UNLIMITED, **settings):
    shape = Shape(len(rows), (0,) * rows.x.shape[1], n_classes)
    loss = Loss.LOG if n_classes else Loss.SQUARED
    valid = draw(300, n_classes, seed=2) if algorithm == "nn" else rows
    problem = Problem(shape, loss, 0, limits, (Node(Features(shape.n_features)),), rows, valid)
    done = ALGORITHMS[algorithm].fit(problem, to_native(algorithm, settings, shape))
    some = rows.x[:300]
    np.testing.assert_allclose(evaluate(done.graph, some), done.library(some), rtol=0, atol=1e-8)
    return done


def operators(done, kind):
    return [node.operator for node in done.graph.nodes() if isinstance(node.operator, kind)]


def accuracy(done, rows):
    return np.mean((evaluate(done.graph, rows.x)[:, 0] > 0.5) == rows.y)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("algorithm", ["dt", "nb", "svm_linear", "svm_gaussian", "knn", "mars"])
def test_probabilities_are_calibrated(algorithm, n_classes):
    done, new = fit(algorithm, draw(1500, n_classes), n_classes), draw(20_000, n_classes, seed=1)
    chances = evaluate(done.graph, new.x)
    chances = np.hstack([1 - chances, chances]) if n_classes == 2 else chances
    confidence, is_right = chances.max(axis=1), chances.argmax(axis=1) == new.y
    tenths = np.array_split(np.argsort(confidence), 10)
    assert np.mean([abs(confidence[t].mean() - is_right[t].mean()) for t in tenths]) < 0.04
    assert is_right.mean() > np.mean(new.y == 0) + 0.05


@pytest.mark.parametrize("algorithm", ["dt", "nb", "svm_linear", "svm_gaussian"])
def test_a_class_of_one_row_and_a_small_effort_are_borne(algorithm):
    rows = draw(6000)
    rows.y[-1] = 2
    done = fit(algorithm, rows, 3, Limits(1000, effort=1e-4))
    assert done.learned["row_share"] == pytest.approx(1 / 3)
    assert evaluate(done.graph, rows.x).sum(axis=1) == pytest.approx(1)


def test_the_low_rank_kernel_is_as_good_as_the_exact_one():
    rows, new = draw(2000, curved=True), draw(5000, seed=1, curved=True)
    exact = SVC().fit(rows.x, rows.y).score(new.x, new.y)
    assert accuracy(fit("svm_gaussian", rows), new) > exact - 0.01
    assert accuracy(fit("svm_linear", rows), new) < exact - 0.05


def test_the_kernel_keeps_to_the_cost_limit():
    assert 20 < cost(fit("svm_gaussian", draw(500), limits=Limits(40, 10)).graph) <= 40


@pytest.mark.slow
def test_blocks_bound_the_memory_and_lose_no_accuracy(monkeypatch):
    rows, new = draw(30_000, curved=True), draw(5000, seed=1, curved=True)
    whole = accuracy(fit("svm_gaussian", rows, SVMS_NUM_PIVOTS=100), new)
    monkeypatch.setattr(linear_svm, "_BLOCK_CELLS", 300_000)
    tracemalloc.start()
    done = fit("svm_gaussian", rows, SVMS_NUM_PIVOTS=100)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30_000 * 100 * 8 / 2
    assert accuracy(done, new) > whole - 0.005


@pytest.mark.parametrize("n_codes", [(0,) * 7, (0, 0, 5, 40)])
@pytest.mark.parametrize("n_classes", [0, 2, 3])
@pytest.mark.parametrize("name", ORACLE_ALGORITHMS)
def test_settings_survive_the_way_to_oracle_and_back(name, n_classes, n_codes):
    shape, random = Shape(900, n_codes, n_classes), np.random.default_rng(0)
    for _ in range(20):
        native = dict(ALGORITHMS[name].portfolio(shape)[0])
        for key, kind in ALGORITHMS[name].space_for(shape).items():
            if isinstance(kind, Categorical):
                native[key] = kind.choices[random.integers(len(kind.choices))]
            elif isinstance(kind, Continuous):
                native[key] = random.uniform(kind.low, kind.high)
            else:
                native[key] = int(random.integers(kind.low, kind.high + 1))
        shown = to_oracle(name, native, shape)
        assert {type(value) for value in shown.values()} <= {int, float, str}
        assert to_native(name, native, shape) == native
        back = dict(to_native(name, {key: str(value) for key, value in shown.items()}, shape))
        if "max_features" in native and not any(n_codes):
            tried = [max(1, int(7 * one.pop("max_features"))) for one in (native, back)]
            assert tried == [shown["RFOR_MTRY"]] * 2
        assert back == pytest.approx(native)


@pytest.mark.parametrize(
    ("algorithm", "settings", "message"),
    [
        ("rf", {"RFOR_NUM_TREE": 5}, "'RFOR_NUM_TREE'.*Did you mean 'RFOR_NUM_TREES'"),
        ("rf", {"rfor_num_trees": "2.5"}, "rfor_num_trees of rf takes a whole number"),
        ("rf", {"RFOR_SAMPLING_RATIO": "nan"}, "RFOR_SAMPLING_RATIO"),
        ("rf", {"RFOR_MTRY": 2, "max_features": 0.5}, "sets the same as RFOR_MTRY"),
        ("rf", {"ALGO_NAME": "ALGO_NAIVE_BAYES"}, "ALGO_NAME"),
        ("dt", {"ODMS_PARTITION_COLUMNS": "a"}, "ODMS_PARTITION_COLUMNS.*each filtered frame"),
        ("svm_linear", {"PREP_AUTO": "OFF"}, "PREP_AUTO"),
        ("svm_linear", {"SVMS_KERNEL_FUNCTION": "SVMS_GAUSSIAN"}, "SVMS_KERNEL_FUNCTION"),
        ("glm", {"GLMS_RIDGE_VALUE": 2}, "GLMS_RIDGE_VALUE.*glm_ridge"),
        ("glm", {"GLMS_FTR_GENERATION": "GLMS_FTR_GENERATION_ENABLE"}, "needs GLMS_FTR_SELECTION"),
        ("nn", {"NNET_ACTIVATIONS": "NNET_ACTIVATIONS_ARCTAN"}, "NNET_ACTIVATIONS"),
        ("nn", {"NNET_ACTIVATIONS": "relu, tanh"}, "can mix only"),
        ("nn", {"NNET_HIDDEN_LAYERS": 3, "NNET_NODES_PER_LAYER": "4,5"}, "Make them agree"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_named(algorithm, settings, message):
    with pytest.raises(oml.Error, match=message):
        to_native(algorithm, settings, SHAPE)


def test_a_setting_that_cannot_change_the_model_is_accepted():
    idle = {"svms_solver": "dbms_data_mining.svms_solver_sgd", "ODMS_DETAILS": "ODMS_DISABLE"}
    assert to_native("svm_linear", idle, SHAPE) == to_native("svm_linear", {}, SHAPE)


@pytest.mark.parametrize("algorithm", ["dt", "rf", "extra_trees"])
def test_trees_keep_to_their_depth_and_bins(algorithm):
    rows = draw(600)
    rows.x[rows.y * rows.x[:, 3] > 0.5, 1] = np.nan
    (trees,) = operators(fit(algorithm, rows, TREE_TERM_MAX_DEPTH="6", CLAS_MAX_SUP_BINS=4), Trees)
    assert trees.leaf_places[1].max() == 5
    for column, thresholds in trees.thresholds_by_column.items():
        quartiles = np.nanquantile(rows.x[:, column], [0.25, 0.5, 0.75])
        assert (np.abs(thresholds[thresholds < 1e29, None] - quartiles).min(axis=1) < 0.03).all()


def test_a_forest_draws_its_share_of_rows_without_replacement():
    settings = {"RFOR_NUM_TREES": 7, "RFOR_SAMPLING_RATIO": 0.25, "TREE_TERM_MINREC_NODE": 1}
    (trees,) = operators(fit("rf", draw(200, 0), 0, **settings), Trees)
    assert np.bincount(trees.leaf_places[0]).tolist() == [50] * 7


def test_boosting_grows_the_trees_that_were_asked_for():
    done = fit("gbm", draw(600), num_trees=37, num_leaves=5, learning_rate=0.001)
    assert np.bincount(operators(done, Trees)[0].leaf_places[0]).tolist() == [5] * 37
    assert done.learned["learning_rate"] == 0.001


def test_a_network_has_the_layers_that_were_asked_for():
    activations = ", ".join(f"'NNET_ACTIVATIONS_{n}'" for n in ("LOG_SIG", "TANH", "BIPOLAR_SIG"))
    done = fit("nn", draw(600), NNET_NODES_PER_LAYER="9, 3, 5", NNET_ACTIVATIONS=activations)
    assert [len(layer.bias) for layer in operators(done, Affine)] == [9, 3, 5, 1]
    links = [link.function for link in operators(done, Link)]
    assert links == ["sigmoid", "tanh", "bipolar", "sigmoid"]
    assert accuracy(done, draw(2000, seed=1)) > 0.8


def test_selection_finds_the_terms_that_matter():
    random = np.random.default_rng(0)
    x = random.normal(size=(2000, 5))
    y = x[:, 1] + x[:, 3] ** 2 + 0.3 * random.normal(size=2000)
    switches = {name: f"{name}_ENABLE" for name in ("GLMS_FTR_SELECTION", "GLMS_FTR_GENERATION")}
    done = fit("glm", Batch(x, y, np.ones(2000)), 0, **switches)
    assert operators(done, Select)[-1].columns.tolist() == [1, 5 + 3]


def test_rows_are_deleted_and_balanced_on_request():
    rows = draw(600)
    rows.x[:100, 2] = np.nan
    given = {
        "CLAS_WEIGHTS_BALANCED": "on",
        "ODMS_MISSING_VALUE_TREATMENT": "ODMS_MISSING_VALUE_DELETE_ROW",
    }
    chosen = chosen_rows(rows, to_native("nb", given, SHAPE))
    assert np.bincount(chosen.y.astype(int), chosen.weight) == pytest.approx([250, 250])
