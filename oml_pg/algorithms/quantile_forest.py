"""Meinshausen's quantile regression forest on scikit-learn's trees. It predicts the median."""

import math
from dataclasses import replace

import numpy as np

from oml_pg.algorithms.base import Fit, Portfolio, Problem, define_algorithm, trim_to_cost
from oml_pg.algorithms.preprocessing.encoders import ORDER_LEVELS
from oml_pg.algorithms.solvers.scikit_trees import join_trees
from oml_pg.algorithms.space import Continuous, Discrete, Settings, Space
from oml_pg.dataset import Floats, Integers
from oml_pg.model.graph import Node
from oml_pg.model.quantiles import SLACK, LeafQuantile

MAX_KEPT_ROWS = 20_000
_MAX_TREES, _MIN_TREES = 60, 25
_CALIBRATED_LEVEL, _LEAST_NARROWING = 0.9, 0.3

SPACE: Space = {
    "max_features": Continuous(0.1, 1.0, log=True),
    # Smaller leaves give quantiles that lie too close together.
    "min_samples_leaf": Discrete(5, 100, log=True),
}
PORTFOLIO: Portfolio = [{"max_features": 0.5, "min_samples_leaf": 5}]


def _fit(problem: Problem, settings: Settings) -> Fit:
    from sklearn.ensemble import RandomForestRegressor

    train = problem.train[:MAX_KEPT_ROWS]
    columns = max(1, settings["max_features"] * train.x.shape[1])
    tree_effort = 0.003 + (1e-7 + 2.4e-8 * columns) * len(train) * math.log2(len(train) + 1)
    affordable = np.clip(problem.limits.effort / tree_effort, _MIN_TREES, _MAX_TREES)
    forest = RandomForestRegressor(
        round(settings.get("n_trees", affordable)),
        max_features=settings["max_features"],
        min_samples_leaf=settings["min_samples_leaf"],
        random_state=problem.seed,
    )
    forest.fit(train.x, train.y, sample_weight=train.weight if np.ptp(train.weight) else None)
    leaves = forest.apply(train.x)
    targets, ranks = np.unique(train.y, return_inverse=True)
    stride, first_key = len(targets) + 1, 0
    nodes, keys, shares, places = [], [], [], []
    among_ties = np.random.default_rng(problem.seed).random(len(train))
    members = zip(forest.estimators_, leaves.T, forest.estimators_samples_, strict=True)
    for estimator, own, drawn in members:
        trees = join_trees([estimator], 0)
        n_leaves, leaf = len(trees.values), np.unique(own, return_inverse=True)[1]
        leaf_keys = first_key + stride * np.arange(n_leaves, dtype=np.float64)[:, None]
        nodes.append(Node(replace(trees, values=leaf_keys), problem.inputs))
        own_keys, own_shares = _cumulative_shares(leaf, ranks, train.weight, stride)
        keys.append(first_key + own_keys)
        shares.append(own_shares)
        first_key += stride * n_leaves
        # The share of the leaf's other rows that lie below each row that the tree did not see.
        entry = np.searchsorted(own_keys, stride * leaf + ranks + 1)
        itself = train.weight / np.bincount(leaf, train.weight)[leaf]
        itself[drawn] = np.nan
        ties = own_shares[entry] - own_shares[entry - 1] - itself
        places.append((own_shares[entry - 1] + among_ties * ties) / (1 - itself).clip(SLACK))

    def build(size: int) -> Node:
        kept = targets, np.hstack(keys[:size]), np.hstack(shares[:size])
        narrowing = _narrowing(np.array(places[:size]), train.weight)
        return Node(LeafQuantile(*kept, 0.5, narrowing), tuple(nodes[:size]))

    graph, size = trim_to_cost(build, len(nodes), problem.limits)

    def library(x: Floats) -> Floats:
        medians = []
        for reached in forest.apply(x)[:, :size]:
            beside = (leaves[:, :size] == reached) * train.weight[:, None]
            weights = beside @ (1 / beside.sum(axis=0))
            medians.append(
                np.quantile(train.y, [0.5 - SLACK], weights=weights, method="inverted_cdf")
            )
        return np.array(medians)

    return Fit(graph, library, tree_effort * len(nodes), {"n_trees": size})


def _narrowing(places: Floats, weight: Floats) -> float:
    """The power that makes a central interval cover its share of the out-of-bag rows.

    `places` has a row for each tree, with NaN for the rows that it was grown on.
    """
    if not (is_out := ~np.isnan(places).all(axis=0)).any():
        return 1.0
    distances = np.abs(2 * np.nanmean(places[:, is_out], axis=0) - 1)
    needed = np.quantile(
        distances, _CALIBRATED_LEVEL, weights=weight[is_out], method="inverted_cdf"
    )
    power = math.atanh(min(needed, _CALIBRATED_LEVEL)) / math.atanh(_CALIBRATED_LEVEL)
    return max(_LEAST_NARROWING, power)


def _cumulative_shares(
    leaf: Integers, ranks: Integers, weight: Floats, stride: int
) -> tuple[Floats, Floats]:
    """One tree's keys and shares. Each leaf starts with an entry for no rows."""
    totals = np.bincount(leaf, weight)
    entries = np.append(stride * leaf + ranks + 1, stride * np.arange(len(totals)))
    keys, entry = np.unique(entries, return_inverse=True)
    running = np.bincount(entry[: len(leaf)], weight / totals[leaf], len(keys)).cumsum()
    return keys.astype(np.float64), running - running[entry[len(leaf) :]][keys // stride]


QUANTILE_FOREST = define_algorithm(
    "quantile_forest",
    ORDER_LEVELS,
    SPACE,
    PORTFOLIO,
    _fit,
    max_rows=lambda shape: MAX_KEPT_ROWS,
    tuning_gain=0.2,
    is_default=False,
    does_classification=False,
)
