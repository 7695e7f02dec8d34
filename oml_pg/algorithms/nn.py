"""Feed-forward networks: a plain one, and one that learns curves of its numbers."""

import math
from collections.abc import Iterator
from dataclasses import fields, replace
from itertools import pairwise

import numpy as np

from oml_pg.algorithms.base import Fit, Portfolio, Problem, define_algorithm
from oml_pg.algorithms.preprocessing.encoders import SQUASH
from oml_pg.algorithms.solvers.networks import CURVES, Design, Network, NumericEmbeddings, Values
from oml_pg.algorithms.space import Continuous, Discrete, Settings, Space
from oml_pg.dataset import Integers, Shape
from oml_pg.metrics.table import mean_loss
from oml_pg.model.cost import cost, network_cost
from oml_pg.model.graph import Node
from oml_pg.model.operators import Affine, Link, Select

_STEPS_PER_ROUND, _STEPS_PER_MEAN = 24, 4
_AMPLE_ROUNDS, _MAX_EPOCHS = 200, 100
_MAX_VALID_ROWS = 2000
_COST_SHARE = 0.7  # The rest is for partners in a blend.

ACTIVATIONS = {
    "relu": "relu",
    "gelu": "gelu",
    "linear": "identity",
    "tanh": "tanh",
    "sigmoid": "tanh",
    "bipolar": "tanh",
}
"""What each is trained as. That must be the same for all layers of a network."""

SPACE: Space = {
    "layers": Discrete(1, 3),
    "width": Discrete(16, 192, log=True),
    "learning_rate": Continuous(1e-3, 2e-2, log=True),
    "penalty": Continuous(1e-4, 3.0, log=True),
}


def _portfolio(shape: Shape) -> Portfolio:
    small = shape.n_rows < 3000
    return [(2, 64 if small else 128, 5e-3, 0.03 if small else 0.01), (2, 48, 8e-3, 0.3)]


def _fit(problem: Problem, settings: Settings) -> Fit:
    if problem.valid is not None and "stopping_share" in settings:
        problem = _with_own_stopping_rows(problem, settings["stopping_share"])
    train, valid = problem.train, problem.valid and problem.valid[:_MAX_VALID_ROWS]
    embeddings = NumericEmbeddings(
        train.x, settings.get("pieces", 0), settings.get("curves", CURVES)
    )
    sizes = train.x.shape[1] + embeddings.n_outputs, problem.shape.n_outputs
    width = int(settings.get("fitted_width", 0)) or _affordable_width(problem, settings, embeddings)
    widths = settings.get("widths") or [width] * settings["layers"]
    activations = settings.get("activations") or [settings.get("activation", "relu")] * len(widths)
    batch_size = int(settings.get("batch_size", np.clip(len(train) // 8, 16, 256)))
    given = {one.name: settings[one.name] for one in fields(Design) if one.name in settings}
    given |= {"widths": widths, "activation": ACTIVATIONS[activations[0]], "batch_size": batch_size}
    network = Network(problem, Design(**given), embeddings)

    n_weights = sum(a * b for a, b in pairwise([sizes[0], *widths, sizes[1]]))
    per_row = 5e-11 * n_weights + 1.5e-9 * sum(widths) + 1e-9 * math.prod(embeddings.shape[::2])
    per_step = 2e-5 * (len(widths) + 2) + 2e-9 * n_weights + batch_size * per_row
    round_effort = _STEPS_PER_ROUND * per_step + bool(valid) * _MAX_VALID_ROWS * per_row / 2
    if valid is None and "rounds" in settings:
        rounds = _pinned(settings, len(train))["max_rounds"]
    elif math.isinf(problem.limits.effort):
        # Where the classes are separable the loss falls for ever, so there has to be an end.
        by_rows = _MAX_EPOCHS * len(train) // (_STEPS_PER_ROUND * batch_size)
        rounds = settings.get("max_rounds", max(_AMPLE_ROUNDS, by_rows))
    else:
        rounds = max(3, int(problem.limits.effort / round_effort))
    rounds = min(rounds, settings.get("max_rounds", rounds))

    # A refit has no loss to watch, and runs all its rounds.
    tolerance = 0 if valid is None else settings.get("tolerance", 2e-4)
    best, best_round, best_loss, done = network.parameters, 0, math.inf, 0
    for done, averaged in enumerate(_averaged_rounds(network, problem, batch_size), start=1):
        loss = float(-done)
        if valid is not None:
            loss = mean_loss(problem.loss, valid, network.outputs(averaged, valid.x))
        if loss < best_loss - tolerance * abs(loss) or done == 1:
            best, best_round, best_loss = averaged, done, loss
        is_stalled = done - best_round >= settings.get("patience", best_round // 4 + 7)
        if done >= rounds or is_stalled or problem.limits.is_overdue(done / rounds):
            break

    # Trained in float32 for speed; from here on it computes in float64, as SQL does.
    final = best.astype(np.float64)
    return Fit(
        problem.with_link(_graph(*network.layers(final), activations)),
        lambda x: network.outputs(final, x),
        effort=round_effort * done,
        learned={
            "rounds": best_round / len(train),
            "fitted_width": width,
            "batch_size": batch_size,
        },
        kept_share=best_round / done,
    )


def _pinned(learned: Settings, n_rows: int) -> Settings:
    return {"max_rounds": math.ceil(learned["rounds"] * n_rows)}


def _with_own_stopping_rows(problem: Problem, share: float) -> Problem:
    n_rows = len(problem.train)
    first = int(np.clip(round((1 - share) * n_rows), 1, n_rows - 1))
    return replace(problem, train=problem.train[:first], valid=problem.train[first:])


def _graph(inputs: tuple[Node, ...], layers: list[Affine], activations: list[str]) -> Node:
    """tanh(x) = bipolar(2x) = 2 sigmoid(2x) - 1, so a tanh layer can be written as any of them."""
    for index, activation in enumerate(activations):
        before, after = layers[index : index + 2]
        if activation in ("sigmoid", "bipolar"):
            layers[index] = Affine(2 * before.weights, 2 * before.bias)
        if activation == "sigmoid":
            layers[index + 1] = Affine(2 * after.weights, after.bias - after.weights.sum(axis=0))
    return layers_graph(layers, activations, inputs)


def layers_graph(layers: list[Affine], activations: list[str], inputs: tuple[Node, ...]) -> Node:
    graph = Node(layers[0], inputs)
    for activation, layer in zip(activations, layers[1:], strict=True):
        graph = graph.then(layer) if activation == "linear" else graph.then(Link(activation), layer)
    return graph


def _affordable_width(problem: Problem, settings: Settings, embeddings: NumericEmbeddings) -> int:
    inputs = (*problem.inputs, *embeddings.nodes(np.zeros(embeddings.shape), problem.inputs))
    n_inputs, n_outputs = sum(node.width for node in inputs), problem.shape.n_outputs
    room = problem.limits.microseconds - cost(Node(Select(np.arange(n_inputs)), inputs))
    allowed = settings.get("cost_share", _COST_SHARE) * room
    has_relu = settings.get("activation", "relu") == "relu"
    for width in range(settings["width"], 4, -1):
        if network_cost([n_inputs, *[width] * settings["layers"], n_outputs], has_relu) <= allowed:
            return width
    return int(min(4, settings["width"]))


def _averaged_rounds(network: Network, problem: Problem, batch_size: int) -> Iterator[Values]:
    """After each round, the mean of the recent parameters.

    The mean does what a falling learning rate would, without knowing the last round in advance.
    """
    averaged = network.parameters.copy()
    batches = _shuffled_rows(len(problem.train), batch_size, problem.seed)
    for done, rows in enumerate(batches, start=1):
        network.step(rows)
        if done % _STEPS_PER_MEAN == 0:
            averaged += 5 / (done / _STEPS_PER_MEAN + 4) * (network.parameters - averaged)
        if done % _STEPS_PER_ROUND == 0:
            yield averaged.copy()


def _shuffled_rows(n_rows: int, size: int, seed: int) -> Iterator[Integers]:
    random = np.random.default_rng(seed)
    waiting = np.empty(0, np.intp)
    while True:
        while len(waiting) < size:
            waiting = np.concatenate([waiting, random.permutation(n_rows)])
        yield waiting[:size]
        waiting = waiting[size:]


NN = define_algorithm("nn", SQUASH, SPACE, _portfolio, _fit, pinned=_pinned, is_smooth=True)


# A network made for tables. Its units are smooth, and beside the curves it learns a factor for
# each input.
_SPLINE_SPACE: Space = {
    "layers": Discrete(1, 3),
    "width": Discrete(32, 256, log=True),
    "pieces": Discrete(0, 40),
    "learning_rate": Continuous(2e-3, 2e-2, log=True),
    "weight_decay": Continuous(0.01, 1.0, log=True),
    "dropout": Continuous(0.0, 0.4),
    "noise": Continuous(0.0, 0.3),
    "smoothing": Continuous(0.0, 0.1),
    "scaling_rate": Continuous(0.0, 8.0),
}


def _spline_portfolio(shape: Shape) -> Portfolio:
    return [
        (2, 128, 0, 8e-3, 0.02, 0.0, 0.08, 0.0, 3.0),
        (2, 48, 24, 0.012, 0.02, 0.0, 0.0, 0.02, 6.0),
        (2, 128, 24, 4e-3, 0.3, 0.1, 0.0, 0.0, 3.0),
        (3, 96, 12, 4e-3, 0.1, 0.1, 0.08, 0.0, 1.0),
        (2, 144, 0, 6e-3, 0.1, 0.0, 0.2, 0.01, 2.0),
        (1, 64, 24, 0.012, 0.1, 0.0, 0.2, 0.0, 1.0),
    ]


SPLINE_NN = define_algorithm(
    "spline_nn",
    SQUASH,
    _SPLINE_SPACE,
    _spline_portfolio,
    lambda problem, settings: _fit(problem, {"activation": "gelu", **settings}),
    variant_of="nn",
    is_smooth=True,
)
