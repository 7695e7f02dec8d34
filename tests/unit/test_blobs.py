"""A damaged or hostile model is refused, or is safe to evaluate and to turn into SQL."""

import json
import re
from dataclasses import dataclass
from functools import cache

import numpy as np
import pytest
import safetensors.numpy
from arrays import fit_arrays, predictor_of

from oml_pg.algorithms.base import Limits
from oml_pg.algorithms.registry import ALGORITHMS
from oml_pg.dataset import Floats, Integers
from oml_pg.errors import FormatError
from oml_pg.model import blob, checks, kernels
from oml_pg.model.graph import Node, evaluate
from oml_pg.model.operators import Affine, Features, Link, Lookup, Operator, Select
from oml_pg.model.trees import MAX_TREE_DEPTH, Trees
from oml_pg.scoring.predictor import Predictor
from oml_pg.scoring.sql.operators import translate_graph
from oml_pg.scoring.sql.program import Names, Program

N_CODES = (0, 0, 4)
ODD_NUMBERS = [-1, 0, 1, 2, 3, 127, 2**31 - 1, -(2**31), 0.5, 1e-320, 1e199, 1e308, np.nan, np.inf]
ODD_JSON = [*ODD_NUMBERS, 10**400, True, None, "1); SELECT odd", [], [0], [-1], [0, 0], [[0]], {}]
DTYPES = ["i1", "i2", "i4", "i8", "u1", "u8", "f2", "f4", "f8", "?"]


def draw():
    random = np.random.default_rng(0)
    x = np.column_stack([random.normal(size=(80, 2)), random.integers(0, 4, 80)])
    y = 5 + x[:, 0] + (x[:, 2] == 1)
    x[::9, 1:] = np.nan
    return x, y


@cache
def real_blob(name):
    (x, y), n_classes = draw(), 0 if ALGORITHMS[name].does_regression else 2
    y = y > 5 if n_classes else y
    done = fit_arrays(name, x, y, n_classes, N_CODES, limits=Limits(300, 0.01), fold=0)
    return predictor_of(done.graph, N_CODES, n_classes).to_blob()


def forged(original, random):
    """With one array or one part of the graph changed, and a checksum to match."""

    def pick(choices):
        return choices[random.integers(len(choices))]

    arrays = safetensors.numpy.load(original)
    document = json.loads(arrays["json"].tobytes())
    # By kind first, so that a rare operator is hit as often as a common one.
    kind = pick(sorted({node["operator"] for node in document["nodes"]}))
    number = pick([n for n, node in enumerate(document["nodes"]) if node["operator"] == kind])
    node, own = document["nodes"][number], sorted(n for n in arrays if n.startswith(f"{number}."))
    if own and random.random() < 0.7:
        array = arrays[name := pick(own)].copy()
        if array.size and random.random() < 0.5:
            value = pick([pick(ODD_NUMBERS), pick(array.ravel())])
            array.flat[random.integers(array.size)] = np.array(value).astype(array.dtype)
        else:
            reshaped = [array[1:], array[:0], array[::-1], array[None], array.T, array.ravel()]
            array = pick([array.astype(pick(DTYPES)), pick([*reshaped, np.zeros((), array.dtype)])])
        arrays[name] = array.copy(order="C")
    elif (
        names := [*node["fields"], *(name.split(".")[1] for name in own)]
    ) and random.random() < 0.6:
        node["fields"][pick(names)] = pick(ODD_JSON)
    else:
        changes = [("inputs", pick(ODD_JSON)), ("inputs", [int(random.integers(number + 2))])]
        node.update([pick([*changes, ("operator", pick(list(blob._OPERATORS)))])])
    return blob.seal(arrays | {"json": np.frombuffer(json.dumps(document).encode(), np.uint8)})


def as_sql(graph):
    program = Program(Names("public", 1))
    return program.body(", ".join(translate_graph(graph, ["a", "b", "c"], program)))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ALGORITHMS)
def test_a_forged_model_is_refused_or_safe(monkeypatch, name):
    original, random, n_refused = real_blob(name), np.random.default_rng(0), 0
    # As plain Python, the evaluator raises where the compiled one would read past an array.
    monkeypatch.setattr(kernels, "sum_leaves", kernels.sum_leaves.py_func)
    monkeypatch.setattr(kernels, "sweep_leaves", kernels.sweep_leaves.py_func)
    x = np.vstack([draw()[0][:2], [-1e29, 1e29, -7]])
    for _ in range(100):
        try:
            graph = Predictor.from_blob(forged(original, random)).graph
        except FormatError:
            n_refused += 1
        else:
            assert evaluate(graph, x).shape == (3, 1)
            assert not re.search("odd|None|True|'-?inf'|'nan'", as_sql(graph))
    assert 40 < n_refused < 100


def test_any_damage_is_noticed():
    original, random = real_blob("dt"), np.random.default_rng(0)
    for place in random.integers(len(original), size=500):
        flipped = bytearray(original)
        flipped[place] ^= 1 << random.integers(8)
        for damaged in (bytes(flipped), original[:place]):
            with pytest.raises(FormatError):
                Predictor.from_blob(damaged)


@dataclass(frozen=True, eq=False)
class Later(Operator):
    values: Floats
    places: Integers
    degree: int
    offset: float | None

    def width(self, n_inputs):
        return n_inputs

    def apply(self, x):
        return x


@pytest.mark.parametrize(
    "change",
    [
        {"values": np.array([np.nan])},
        {"values": np.ones(1, np.float32)},
        {"values": np.ones(1, np.int64)},
        {"values": [1.0]},
        {"places": np.ones(1, np.int8)},
        {"places": np.ones(1)},
        {"degree": "2"},
        {"degree": True},
        {"degree": np.ones(1, np.int64)},
        {"offset": np.inf},
    ],
)
def test_a_new_operator_is_checked_by_its_annotations(change):
    good = {"values": np.ones(1), "places": np.ones(1, np.int32), "degree": 2, "offset": None}
    checks.check_fields(Later(**good))
    with pytest.raises(FormatError, match=f"Later.{next(iter(change))}"):
        checks.check_fields(Later(**good | change))


def test_a_model_past_a_limit_is_refused(monkeypatch):
    wide = Node(Features(1000))
    for _ in range(12):
        wide = Node(Link("relu"), (wide, wide))
    deep = Node(Features(1)).then(*[Link("relu")] * checks.MAX_DEPTH)
    for graph, message in [(wide, "columns"), (deep, "201 steps in a row, and the limit is 200")]:
        with pytest.raises(FormatError, match=message):
            blob.from_blob(blob.to_blob(graph, {}))
    with pytest.raises(FormatError, match="damaged"):
        blob.from_blob(blob.seal({"json": np.frombuffer(b"[" * 100_000, np.uint8)}))
    original = real_blob("glm")
    monkeypatch.setattr(blob, "MAX_BYTES", len(original) - 1)
    with pytest.raises(FormatError, match="bytes, and the limit"):
        blob.from_blob(original)


def test_a_tree_may_have_no_cycle_and_no_endless_depth():
    def chain(size, back=0):
        children = np.column_stack([np.arange(1, size + 1), size + 1 + np.arange(size)])
        roots, zeros = np.array([size if back else 0]), np.zeros(size, np.int64)
        children[-1, 0] -= back
        return Trees(roots, zeros, zeros * 1.0, zeros > 0, children, np.zeros((size + 1, 1)))

    assert chain(MAX_TREE_DEPTH).width(1) == 1
    for trees, message in [(chain(MAX_TREE_DEPTH + 1), "deep"), (chain(3, back=3), "cycle")]:
        with pytest.raises(FormatError, match=message):
            trees.width(1)


def test_a_signature_must_fit_its_graph():
    graph = Predictor.from_blob(real_blob("glm")).graph
    for unfit in (
        predictor_of(graph, N_CODES[:2]).to_blob(),
        predictor_of(graph, N_CODES, n_classes=3).to_blob(),
        blob.to_blob(graph, {"features": 3}),
    ):
        with pytest.raises(FormatError, match="damaged"):
            Predictor.from_blob(unfit)


def test_a_negative_code_reads_the_first_row():
    graph = Node(Features(1)).then(Lookup(0, np.array([[1.0], [2.0], [3.0]])))
    assert evaluate(graph, np.array([[-1.0], [-1e29], [1e29]]))[:, 0].tolist() == [1, 1, 3]


def test_sql_does_not_double_with_each_layer():
    doubling = [Select(np.zeros(2, np.int64)), Affine(np.ones((2, 1)), np.zeros(1))]
    assert len(as_sql(Node(Features(3)).then(*doubling * 20))) < 50_000
