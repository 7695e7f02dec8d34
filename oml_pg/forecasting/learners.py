"""One model for all series: boosted trees or a network, fitted on rows from random cuts."""

import math
from dataclasses import dataclass

import numpy as np

from oml_pg.algorithms.base import Limits, Problem
from oml_pg.algorithms.gbm import boost
from oml_pg.algorithms.nn import NN
from oml_pg.dataset import Batch, Floats, Shape
from oml_pg.forecasting.clock import on_the_wall_clock
from oml_pg.forecasting.lags import Rows, make_rows
from oml_pg.forecasting.layout import Layout
from oml_pg.forecasting.panel import Panel, Singles, either, mean_of, naive_error
from oml_pg.metrics.table import Loss
from oml_pg.model.graph import Node
from oml_pg.model.operators import Affine, Features, Standardize

LEAST_ROWS = 50
_MOST_CELLS = 6_000_000
_STEPS_PER_CUT = 3
# Seconds on one core: of a row in a round of boosting, and of a row in a network's step.
_TREE_EFFORT, _NETWORK_EFFORT = 2.5e-7, 2.5e-6
_BATCH, _STEPS_PER_ROUND = 256, 24


@dataclass(frozen=True)
class Examples:
    """In random order, so that any start of them is a sample."""

    rows: Rows
    y: Floats
    error: Floats
    """What the metric divides each row's error by."""
    n_values: int
    """How many different values `y` comes from."""


def draw_examples(panel: Panel, layout: Layout, n_rows: int, seed: int) -> Examples | None:
    """None if the series are too short to learn from."""
    random = np.random.default_rng(seed)
    if panel.values.size > _MOST_CELLS:
        panel = panel[np.sort(random.permutation(len(panel))[: _MOST_CELLS // panel.n_periods + 1])]
    n_values = int((~np.isnan(panel.values)).sum())
    n_steps = min(_STEPS_PER_CUT, layout.horizon)
    # A value teaches little more once it has been the target of a few cuts.
    n_cuts = min(n_rows, n_values * min(layout.horizon, 12)) / n_steps
    parts = []
    for chunk in panel.chunks():
        own, _ = on_the_wall_clock(panel[chunk], layout.grid)
        seen = np.cumsum(~np.isnan(own.values), axis=1)[:, :-1]
        # Each series counts about alike, as in the metric, and its later cuts more.
        odds = (seen > 1) * seen / np.maximum(seen[:, -1:], 1) ** 1.5
        wanted = round(n_cuts * len(own) / len(panel))
        if not (odds.any() and wanted):
            continue
        series, cuts = np.divmod(
            random.choice(odds.size, wanted, p=odds.ravel() / odds.sum()), odds.shape[1]
        )
        cuts += 1
        reach = np.minimum(layout.horizon, own.n_periods - cuts)[:, None]
        steps = 1 + (random.random((wanted, n_steps)) * reach).astype(int)
        rows = make_rows(own, layout, series, cuts, steps)
        y = own.values[series[:, None], cuts[:, None] + steps - 1].ravel()
        error = naive_error(own.values, layout.season)[series].repeat(n_steps)
        usable = ~np.isnan(y) & (rows.spread > 0)
        parts.append((rows[usable], y[usable], either(error, rows.spread)[usable]))
    if sum(len(part[0]) for part in parts) < LEAST_ROWS:
        return None
    rows = Rows.joined([part[0] for part in parts])
    y, error = (np.concatenate([part[place] for part in parts]) for place in (1, 2))
    del parts
    order = random.permutation(len(y))
    return Examples(rows[order], y[order], error[order], n_values)


def rows_for(effort: float) -> int:
    """How many rows a fit of so many seconds can use."""
    return int(np.clip(60_000 * math.sqrt(effort), 5000, 300_000))


def fit_learner(
    examples: Examples, algorithm: str, scaling: str, loss: Loss, limits: Limits, seed: int
) -> Node:
    """Gives a graph from `Rows.inputs` to `Rows.scaled` targets."""
    taken = slice(rows_for(limits.effort / (2 if algorithm == "gbm" else 1)))
    rows = examples.rows[taken]
    x, y = rows.inputs(scaling), rows.scaled(examples.y[taken], scaling)
    # With these weights the loss is the metric. The cap keeps a few series from being all of it.
    weight = np.ones(len(y)) if scaling == "log" else rows.frame(scaling)[1] / examples.error[taken]
    weight = np.minimum(weight, 10 * np.median(weight)) ** (1 if loss is Loss.ABSOLUTE else 2)
    middle = float(np.median(y) if loss is Loss.ABSOLUTE else np.average(y, weights=weight))
    unit = float(np.abs(y - middle).mean() or 1)
    source = Node(Features(x.shape[1]))
    if algorithm == "nn":
        source = _standardized(x, source)
    train = Batch(x, (y - middle) / unit, weight / weight.mean())  # type: ignore[arg-type]
    shape = Shape(len(y), (0,) * x.shape[1], 0)
    problem = Problem(shape, loss, seed, limits, (source,), train, None)
    graph = (_boosted if algorithm == "gbm" else _network)(problem, examples.n_values)
    return graph.then(Affine(np.array([[unit]]), np.array([middle])))


def _standardized(x: Singles, source: Node) -> Node:
    """Changes `x`, and gives the node that does the same."""
    sample = x[:20_000].astype(float)
    means = np.nan_to_num(mean_of(sample, 0))
    deviations = np.sqrt(np.nan_to_num(mean_of((sample - means) ** 2, 0)))
    # An input that never varied must not act through its untrained weights.
    factors = (deviations > 1e-6) / np.maximum(deviations, 0.05)
    x -= means.astype(np.float32)
    x *= factors.astype(np.float32)
    x[np.isnan(x)] = 0
    return source.then(Standardize(means, factors))


def _boosted(problem: Problem, n_values: int) -> Node:
    n_rows = len(problem.train)
    enough = 8 * math.sqrt(n_values) + 50
    rounds = int(np.clip(problem.limits.effort / (n_rows * _TREE_EFFORT), 20, min(enough, 1000)))
    settings = {
        "num_trees": rounds,
        "learning_rate": float(np.clip(20 / rounds, 0.03, 0.25) * min(1, 0.4 + n_values / 20_000)),
        "num_leaves": int(np.clip(math.sqrt(min(n_values, n_rows)) / 4, 6, 63)),
        "min_data_in_leaf": int(np.clip(n_rows / 100, 5, 60)),
        "feature_fraction": 0.4,
        "bagging_fraction": 0.7,
        "lambda_l2": 1.0,
        "max_bin": 127,
    }
    return boost(problem, settings).graph


def _network(problem: Problem, n_values: int) -> Node:
    n_rows = len(problem.train)
    # It has no rows to stop by, so it sees each value a bounded number of times.
    n_seen = min(problem.limits.effort / _NETWORK_EFFORT, 40 * n_values + 50_000)
    settings = {
        "widths": [128, 128] if n_values > 5000 else [48],
        "fitted_width": 1,
        "batch_size": _BATCH,
        "learning_rate": 3e-3,
        "weight_decay": 0.1,
        "dropout": 0.1,
        "rounds": max(3, n_seen / (_BATCH * _STEPS_PER_ROUND)) / n_rows,
    }
    return NN.fit(problem, settings).graph
