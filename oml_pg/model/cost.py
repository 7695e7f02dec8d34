"""What a model costs in SQL, in microseconds a row, from the sizes of its operators alone.

The constants come from `benchmarks/scoring.py`, with room for a slower server. No clock is read, so
the search stays repeatable.
"""

import math

import numpy as np

from oml_pg.model.curves import Curves
from oml_pg.model.graph import Node
from oml_pg.model.hinges import Hinges
from oml_pg.model.neighbours import Neighbours
from oml_pg.model.operators import (
    Affine,
    Bin,
    Features,
    Gaussian,
    Impute,
    IsMissing,
    Link,
    Lookup,
    Select,
    Standardize,
)
from oml_pg.model.pivots import Distances, Kernels
from oml_pg.model.products import Products
from oml_pg.model.quantiles import LeafQuantile, NormalQuantile
from oml_pg.model.rescaling import MissingAt, Rescale
from oml_pg.model.trees import Trees

LEAVES_PER_WORD = 63
"""The leaves whose bits fit one non-negative bigint."""

_CALL = 4.0
_SORT = 12.0
_PER_COLUMN = {
    Features: 0.2,
    Select: 0,
    Rescale: 0.15,
    MissingAt: 0.03,
    IsMissing: 0.03,
    Impute: 0.05,
    Lookup: 0.08,
    Bin: 0.15,
    Standardize: 0.1,
    Link: 0.1,
    Hinges: 0.12,
    Curves: 0.25,
    Products: 0.2,
}
_PER_WEIGHT = 0.022
_PER_PIVOT = 0.25
_PER_PIVOT_VALUE = 0.045
_PER_POINT = 0.28
_PER_POINT_VALUE = 0.048
_PER_LEAF_SEARCH = 0.3
_PER_STEP = 0.11
_PER_MASK = 0.12
_PER_MASK_BYTE = 0.0006
_PER_WORD = 0.07
_MOST_LEAVES_IN_HALF_A_WORD = 8  # Larger trees share words only where memory is to spare.
_LEAST_LAYER = 2000
# Each connection that scores keeps the masks in memory.
_MAX_MASK_BYTES = 32e6


def cost(graph: Node) -> float:
    masked = masked_trees(graph)
    total = _CALL
    for node in graph.nodes():
        operator = node.operator
        if isinstance(operator, Trees):
            total += _masking_cost(operator) if node in masked else _walking_cost(operator)
        elif isinstance(operator, Affine):
            total += _PER_WEIGHT * int(np.count_nonzero(operator.weights))
        elif isinstance(operator, Kernels):
            total += len(operator.pivots) * kernels_cost(operator.pivots.shape[1])
        elif isinstance(operator, Distances):
            total += node.width * pivot_cost(2 * operator.pivots.shape[1])
        elif isinstance(operator, Gaussian):
            total += node.width * pivot_cost(operator.pivots.shape[1])
        elif isinstance(operator, Neighbours):
            total += _neighbours_cost(operator)
        elif isinstance(operator, LeafQuantile):
            total += _PER_LEAF_SEARCH * len(operator.steps) * len(node.inputs)
        elif isinstance(operator, NormalQuantile):
            total += 0 if operator.level == 0.5 else _PER_PIVOT_VALUE * operator.root.size
        else:
            total += _PER_COLUMN[type(operator)] * node.width
    return total


def masked_trees(graph: Node) -> set[Node]:
    """The ensembles to score by bit masks. The others are walked node by node."""
    chosen, nodes = set(), graph.nodes()
    sizes = {node: _mask_bytes(node) for node in nodes}
    for consumer in nodes:
        room = _MAX_MASK_BYTES  # Shared by the ensembles of one model's classes.
        for node in consumer.inputs:
            if sizes[node] <= room:
                chosen.add(node)
                room -= sizes[node]
    return chosen


def _mask_bytes(node: Node) -> float:
    """Infinite where masks cannot be used, or would not pay."""
    trees = node.operator
    if not isinstance(trees, Trees) or node.width != 1 or not trees.n_splits:
        return math.inf
    n_masks = sum(len(edges) + 3 for edges in trees.thresholds_by_column.values())
    pays = _masking_cost(trees) < _walking_cost(trees)
    return n_masks * len(trees.values) / 8 if pays else math.inf


def is_layer(affine: Affine) -> bool:
    """Whether the weights are so many, and so dense, that SQL loops over the outputs."""
    n_weights = int(np.count_nonzero(affine.weights))
    return len(affine.bias) >= 4 and n_weights >= max(_LEAST_LAYER, 0.8 * affine.weights.size)


def weights_cost(n_weights: int) -> float:
    return _PER_WEIGHT * n_weights


def pivot_cost(n_columns: int) -> float:
    return _PER_PIVOT + _PER_PIVOT_VALUE * n_columns


def kernels_cost(n_columns: int) -> float:
    return 2 * _PER_PIVOT + pivot_cost(n_columns)


def tree_cost(n_leaves: int, n_columns: int) -> float:
    """About what one more tree adds, before it is fitted."""
    masking = _PER_MASK_BYTE * n_columns * n_leaves / 8 + _PER_WORD * _count_words(n_leaves)
    return min(masking, _PER_STEP * (math.log2(n_leaves) + 3))


def _neighbours_cost(operator: Neighbours) -> float:
    n_points, n_columns = operator.points.shape
    counted = min(n_points, operator.count * (1 + operator.fade) ** min(n_columns / 2, 8))
    adding = (
        _PER_STEP * (4 + operator.values.shape[1]) + _PER_PIVOT_VALUE * operator.slopes.shape[1]
    )
    return float(_SORT + n_points * (_PER_POINT + _PER_POINT_VALUE * n_columns) + counted * adding)


def _count_words(n_leaves: int) -> float:
    return 0.5 if n_leaves <= _MOST_LEAVES_IN_HALF_A_WORD else math.ceil(n_leaves / LEAVES_PER_WORD)


def _masking_cost(trees: Trees) -> float:
    words = sum(map(_count_words, np.bincount(trees.leaf_places[0]).tolist()))
    per_column = _PER_MASK + _PER_MASK_BYTE * len(trees.values) / 8
    return float(len(trees.thresholds_by_column) * per_column + _PER_WORD * words)


def _walking_cost(trees: Trees) -> float:
    steps = trees.leaf_places[1].mean() + trees.values.shape[1]
    return float(_PER_STEP * len(trees.roots) * steps)
