"""Each shortcut of the two evaluators gives what the plain definition gives."""

from itertools import count

import numpy as np
import pytest

import oml_pg as oml
from oml_pg.features.expressions import Feature
from oml_pg.features.target import Target
from oml_pg.frame.types import FLOAT8
from oml_pg.model import tree_forms
from oml_pg.model.cost import cost, network_cost
from oml_pg.model.graph import Node, evaluate
from oml_pg.model.operators import Affine, Features, Gaussian, Link, Lookup, Standardize
from oml_pg.model.pivots import Kernels
from oml_pg.model.top_splits import traffic
from oml_pg.model.tree_forms import TreeForm
from oml_pg.model.trees import Trees
from oml_pg.scoring.predictor import Predictor
from oml_pg.scoring.sql import functions, operators
from oml_pg.scoring.sql.program import Names
from oml_pg.scoring.verification import score_in_sql

WIDTH = 9
ODD = [np.nan, np.inf, -np.inf, 1e30, -1e30, 1.1e30, -1.1e30, 0.0, -0.0]
SIZES = {
    "stumps and bare leaves": [2] * 23 + [1, 2, 1],
    "small, with odd ones between": [4] * 9 + [3] + [4] * 6,
    "pairs": [31] * 41,
    "many of several words": [130] * 19 + [63] * 20,
    "at the ends of words": [31, 32, 62, 63, 64, 126, 127],
    "the largest that is swept": [256] * 4,
    "too large to sweep": [257, 5],
}
FORMS = {
    "masks": TreeForm(257, sums_masks=True, by_turns=False),
    "comparisons": TreeForm(0, sums_masks=False, by_turns=False),
    "turns": TreeForm(0, sums_masks=False, by_turns=True),
    "summed tops": TreeForm(15, sums_masks=True, by_turns=True),
    "walked tops": TreeForm(63, sums_masks=False, by_turns=False),
}
VERSIONS = count(1)


def grow(sizes, n_outputs=1):
    """Column 0 has many thresholds and the rest few. Half of the trees use two columns."""
    random, n_splits = np.random.default_rng(0), sum(sizes) - len(sizes)
    links = np.zeros(len(sizes) + 2 * n_splits, np.int32)  # The roots, then the children.
    column, split, leaf = np.zeros(n_splits, np.int32), 0, n_splits
    for tree, size in enumerate(sizes):
        open_links = [tree]
        for _ in range(size - 1):
            links[open_links.pop(random.integers(len(open_links)))] = split
            open_links += [len(sizes) + 2 * split, len(sizes) + 2 * split + 1]
            column[split] = random.choice(
                [0, random.integers(WIDTH if tree > len(sizes) / 2 else 2)]
            )
            split += 1
        links[open_links], leaf = leaf + np.arange(size), leaf + size
    coarse = random.choice([-1e30, -0.5, 0, 0.5, 1e30], n_splits)
    return Trees(
        links[: len(sizes)],
        column,
        np.where(column, coarse, random.normal(size=n_splits)),
        random.random(n_splits) < 0.5,
        links[len(sizes) :].reshape(-1, 2),
        random.normal(size=(sum(sizes), n_outputs)),
    )


def rows_for(trees, n_rows):
    random = np.random.default_rng(1)
    x = random.choice(trees.threshold, (n_rows, WIDTH))
    x = np.nextafter(x, x + random.integers(-1, 2, x.shape))
    return np.where(random.random(x.shape) < 0.2, random.choice(ODD, x.shape), x)


def by_definition(trees, x):
    x, sums = np.where(np.abs(x) <= 1e30, x, np.nan), 0
    for root in trees.roots:
        at = np.full(len(x), root)
        while len(rows := np.flatnonzero(at < trees.n_splits)):
            node = at[rows]
            value = x[rows, trees.column[node]]
            left = np.where(
                np.isnan(value), trees.missing_left[node], value <= trees.threshold[node]
            )
            at[rows] = trees.children[node, 1 - left]
        sums = sums + trees.values[at - trees.n_splits]
    return sums


def in_sql(db, graph, x):
    features = tuple(Feature(f"x{n}", FLOAT8) for n in range(x.shape[1]))
    predictor = Predictor(features, Target("y", FLOAT8, ()), graph, 0.5)
    names = Names("public", next(VERSIONS))
    oml.models()
    with db.connection.transaction():
        functions.create_version_objects(db.connection, names, predictor)
    [body] = db.column(f"SELECT prosrc FROM pg_proc WHERE proname = '{names.bare('score')}'")
    return score_in_sql(db.connection, names, predictor, x), body


@pytest.mark.parametrize("n_outputs", [1, 3])
@pytest.mark.parametrize("case", SIZES)
def test_arrays_follow_the_definition(case, n_outputs):
    trees = grow(SIZES[case], n_outputs)
    x = rows_for(trees, 2100)
    assert np.array_equal(evaluate(Node(Features(WIDTH)).then(trees), x), by_definition(trees, x))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("case", SIZES)
def test_each_form_follows_the_definition(module_db, monkeypatch, case, form):
    monkeypatch.setattr(operators, "tree_forms", lambda graph, _: {graph: FORMS[form]})
    trees = grow(SIZES[case], 1 if FORMS[form].sums_masks else 3)
    x = rows_for(trees, 300)
    scores, body = in_sql(module_db, Node(Features(WIDTH)).then(trees), x)
    np.testing.assert_allclose(scores, by_definition(trees, x), rtol=0, atol=1e-12)
    if (case, form) == ("pairs", "masks"):
        assert "||" in body
        # Of the 21 words, 18 share the six of a loop.
        assert (body.count("%"), body.count("FOR turn IN 0..2 ")) == (9, 1)
        assert body.count(" & ") < WIDTH - 1


def test_walks_that_start_far_apart_are_found(module_db, monkeypatch):
    monkeypatch.setattr(operators, "tree_forms", lambda graph, _: {graph: FORMS["summed tops"]})
    trees = grow([size for gap in (62, 63, 64, 65, 130) for size in [200, *[15] * gap]] + [200])
    x = rows_for(trees, 100)
    scores, _ = in_sql(module_db, Node(Features(WIDTH)).then(trees), x)
    np.testing.assert_allclose(scores, by_definition(trees, x), rtol=0, atol=1e-12)


@pytest.mark.parametrize("form", FORMS)
def test_a_computed_value_may_be_huge_without_being_missing(module_db, monkeypatch, form):
    monkeypatch.setattr(operators, "tree_forms", lambda graph, _: {graph: FORMS[form]})
    trees = grow([70] * 3)
    scaler = Standardize(np.zeros(WIDTH), np.full(WIDTH, 4.0))
    graph, x = Node(Features(WIDTH)).then(scaler, trees), rows_for(trees, 100)
    x[np.abs(x) < 1e-100] = 0
    np.testing.assert_allclose(in_sql(module_db, graph, x)[0], evaluate(graph, x), atol=1e-12)


def test_masks_shrink_to_the_room_that_they_have(monkeypatch):
    graph, chosen = Node(Features(WIDTH)).then(grow([63] * 100)), []
    for room in (32e6, 1e6, 0):
        monkeypatch.setattr(tree_forms, "_MAX_MASK_BYTES", room)
        chosen.append(tree_forms.tree_forms(graph, traffic)[graph])
    assert [form.masked_leaves for form in chosen] == [63, 15, 0]
    assert chosen[0].cost < chosen[1].cost < chosen[2].cost


def scaled(n_inputs):
    return Node(Features(n_inputs)).then(Standardize(np.zeros(n_inputs), np.ones(n_inputs)))


def network(graph, widths, activation):
    random = np.random.default_rng(0)
    for width in widths:
        weights = random.normal(size=(graph.width, width)) / graph.width**0.5
        graph = graph.then(Affine(weights, random.normal(size=width)), Link(activation))
    return graph


@pytest.mark.parametrize(
    ("n_inputs", "widths", "activation", "n_skipping"),
    [
        (24, [100, 1], "relu", 0),
        (25, [100, 1], "relu", 0),
        (530, [7], "tanh", 0),
        (530, [40, 40, 1], "gelu", 0),
        (4, [5, 2], "gelu", 0),
        (24, [64, 65, 4], "relu", 1),
        (24, [131, 263], "relu", 2),
    ],
)
def test_a_large_layer_is_a_loop(module_db, n_inputs, widths, activation, n_skipping):
    graph = network(scaled(n_inputs), widths, activation)
    x = np.random.default_rng(0).normal(size=(20, n_inputs))
    x[0], x[1, 3] = np.nan, 1e29
    scores, body = in_sql(module_db, graph, x)
    np.testing.assert_allclose(scores, evaluate(graph, x), rtol=1e-11, atol=1e-12)
    assert body.count(" * ") < n_inputs * 2 + 400
    assert body.count("CONTINUE") == n_skipping


def test_a_layer_skips_the_indicators_that_are_off(module_db):
    indicators = Node(Features(1)).then(Lookup(0, np.eye(41, 40)))
    graph, x = network(indicators, [33], "tanh"), np.arange(42.0)[:, None]
    scores, body = in_sql(module_db, graph, x)
    np.testing.assert_allclose(scores, evaluate(graph, x), rtol=0, atol=1e-12)
    assert "CONTINUE" in body


@pytest.mark.parametrize("kernel", [Gaussian, Kernels])
@pytest.mark.parametrize("n_inputs", [1, 2, 530])
def test_kernels_of_any_width(module_db, kernel, n_inputs):
    x = np.random.default_rng(0).normal(size=(20, n_inputs))
    graph = scaled(n_inputs).then(kernel(x[:5], 1 / n_inputs))
    np.testing.assert_allclose(in_sql(module_db, graph, x)[0], evaluate(graph, x), atol=1e-9)


@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_the_cost_of_a_network_is_known_before_it_is_fitted(activation):
    graph = network(scaled(24), [128, 128, 3], activation)
    expected = network_cost([24, 128, 128, 3], has_relu=activation == "relu")
    assert cost(graph) - cost(scaled(24)) == pytest.approx(expected)
