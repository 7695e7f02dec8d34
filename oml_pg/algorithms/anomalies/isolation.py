"""scikit-learn's isolation forest as a graph."""

from dataclasses import replace
from typing import Any

import numpy as np

from oml_pg.algorithms.solvers.scikit_trees import join_trees
from oml_pg.dataset import Floats
from oml_pg.model.graph import Node
from oml_pg.model.operators import Link


def isolation_graph(forest: Any, inputs: tuple[Node, ...]) -> Node:
    """Gives `-forest.score_samples`, from 0 to 1, which rises as fewer splits isolate a row."""
    columns, lengths = [], []
    for member, drawn in zip(forest.estimators_, forest.estimators_features_, strict=True):
        tree = member.tree_
        is_leaf = tree.children_left < 0
        # A tree that was offered all columns took them in their own order.
        own = drawn if len(drawn) < forest.n_features_in_ else np.arange(len(drawn))
        columns.append(own[tree.feature[~is_leaf]])
        lengths.append((tree.compute_node_depths() - 1 + _mean_depth(tree.n_node_samples))[is_leaf])
    usual = len(lengths) * max(float(_mean_depth(np.array(forest.max_samples_))), 1)
    trees = replace(
        join_trees(forest.estimators_, 0),
        column=np.concatenate(columns).astype(np.int32),
        values=-np.log(2) / usual * np.concatenate(lengths)[:, None],
    )
    return Node(trees, inputs).then(Link("exp"))


def _mean_depth(n_rows: Floats) -> Floats:
    """Of a tree that goes on until that many rows are apart (Liu, Ting and Zhou, 2008)."""
    harmonic = np.log(np.maximum(n_rows - 1, 1)) + np.euler_gamma
    return np.where(n_rows > 2, 2 * harmonic - 2 * (n_rows - 1) / n_rows, n_rows - 1)
