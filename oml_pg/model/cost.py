"""What a model costs in SQL, in microseconds a row, from the shapes of its operators alone.

The constants come from `benchmarks/scoring_cost.py`. No clock is read, so the search stays
repeatable.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from oml_pg.model.graph import Node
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
from oml_pg.model.pivots import Distances, Kernels, Nearest, Neighbours
from oml_pg.model.quantiles import LeafQuantile, NormalQuantile
from oml_pg.model.terms import Terms
from oml_pg.model.top_splits import leaf_shares
from oml_pg.model.transforms import Curves, CurveSums, Hinges, MissingAt, Products, Rescale
from oml_pg.model.tree_forms import PER_STEP, tree_cost as tree_cost, tree_forms
from oml_pg.model.trees import Trees

VALUES_PER_RECORD = 258
"""The weights that one turn of a layer's loop takes."""

CALL = 2.0
_SORT = 12.0
_PER_COLUMN = {
    Features: 0,  # `features/cost.py` counts them, once for all members of a blend.
    Select: 0,
    Rescale: 0.15,
    MissingAt: 0.03,
    IsMissing: 0.03,
    Impute: 0.05,
    Lookup: 0.08,
    Bin: 0.15,
    Standardize: 0.06,
    Link: 0.1,
    Hinges: 0.12,
    Curves: 0.25,
    Products: 0.2,
}
_PER_WEIGHT = 0.022
_PER_LAYER_WEIGHT = 0.012
_PER_SPARSE_WEIGHT = 0.016
_PER_UNIT = 0.15
_PER_RECORD_PASSED = 0.0015  # A subscript finds a record by stepping over those before it.
_ACTIVE_SHARE = 0.55  # Of the units behind a ReLU. Trained networks had 0.15 to 0.62.
_PER_PIVOT = 0.2
_PER_PIVOT_VALUE = 0.014
_PER_ARRAY_VALUE = 0.045
_PER_POINT = 0.28
_PER_POINT_VALUE = 0.048
_PER_LEAF_SEARCH = 0.3
_PER_QUERY, _PER_WORD, _PER_SUM, _PER_WORD_SUMMED = 10.0, 0.8, 0.6, 0.05
# Masks cost this share of their form's cost, and more as a model's classes crowd the CPU's cache.
_UNCROWDED, _CROWDING = 0.55, 1 / 250
_LEAST_LAYER, _LEAST_OUTPUTS = 400, 4


def cost(graph: Node) -> float:
    # Quick, and on the safe side: the form that is deployed is chosen by a closer guess.
    forms = tree_forms(graph, leaf_shares)
    total, texts = CALL, dict[object, Terms]()
    for ensembles in dict.fromkeys([(graph,), *(node.inputs for node in graph.nodes())]):
        masked = [
            forms[node].cost for node in ensembles if node in forms and forms[node].sums_masks
        ]
        total += sum(masked) * (_UNCROWDED + _CROWDING * (sum(masked) - max(masked, default=0)))
    for node in graph.nodes():
        operator = node.operator
        if isinstance(operator, Trees):
            total += 0 if forms[node].sums_masks else forms[node].cost
        elif isinstance(operator, Affine):
            total += _affine_cost(operator, node.inputs)
        elif isinstance(operator, Kernels):
            total += len(operator.pivots) * kernels_cost(operator.pivots.shape[1])
        elif isinstance(operator, Distances):
            total += node.width * (_PER_PIVOT + 2 * _PER_ARRAY_VALUE * operator.pivots.shape[1])
        elif isinstance(operator, Gaussian | Nearest):
            total += len(operator.pivots) * pivot_cost(operator.pivots.shape[1])
        elif isinstance(operator, CurveSums):
            total += len(operator.ends) * PER_STEP * (8 + node.width)
        elif isinstance(operator, Neighbours):
            total += _neighbours_cost(operator)
        elif isinstance(operator, Terms):
            # SQL computes once what the members of a blend have fitted alike.
            texts[operator.weights.shape, operator.weights.sum()] = operator
        elif isinstance(operator, LeafQuantile):
            total += _PER_LEAF_SEARCH * len(operator.steps) * len(node.inputs)
        elif isinstance(operator, NormalQuantile):
            total += 0 if operator.level == 0.5 else _PER_ARRAY_VALUE * operator.root.size
        else:
            total += _PER_COLUMN[type(operator)] * node.width
    return total + sum(terms_cost(one.usual_words, one.weights.shape[1]) for one in texts.values())


def room_for_trees(microseconds: float, n_ensembles: int) -> float:
    """The most that the `tree_cost` of all trees may add up to, with one ensemble an output."""
    if n_ensembles == 1 or not 0 < microseconds < math.inf:
        return microseconds
    crowding = _CROWDING * (1 - 1 / n_ensembles)
    return (math.sqrt(_UNCROWDED**2 + 4 * crowding * microseconds) - _UNCROWDED) / (2 * crowding)


def is_layer(affine: Affine) -> bool:
    """Whether the weights are so many, and so dense, that SQL loops over them."""
    n_weights = int(np.count_nonzero(affine.weights))
    is_dense = n_weights >= max(_LEAST_LAYER, 0.8 * affine.weights.size)
    return is_dense and len(affine.bias) >= _LEAST_OUTPUTS


def skips_zeros(affine: Affine, inputs: Sequence[Node]) -> bool:
    """Whether SQL loops over the inputs that are not 0, in place of the outputs."""
    n_in, n_out = affine.weights.shape
    sparse = _sparse_cost(n_in, n_out, sum(map(_count_active, inputs)))
    return is_layer(affine) and sparse < _dense_cost(n_in, n_out)


def network_cost(sizes: Sequence[int], has_relu: bool) -> float:
    """Of the layers and their activations. `sizes` goes from the inputs to the outputs."""
    total = _PER_COLUMN[Link] * sum(sizes[1:])
    for layer, (n_in, n_out) in enumerate(pairwise(sizes)):
        n_active = n_in * (_ACTIVE_SHARE if has_relu and layer else 1)
        looped = min(_dense_cost(n_in, n_out), _sparse_cost(n_in, n_out, n_active))
        is_large = n_out >= _LEAST_OUTPUTS and n_in * n_out >= _LEAST_LAYER
        total += looped if is_large else weights_cost(n_in * n_out)
    return total


def terms_cost(n_words: float, n_outputs: int) -> float:
    return _PER_QUERY + _PER_WORD * n_words + n_outputs * (_PER_SUM + _PER_WORD_SUMMED * n_words)


def weights_cost(n_weights: int) -> float:
    return _PER_WEIGHT * n_weights


def pivot_cost(n_columns: int) -> float:
    return _PER_PIVOT + _PER_PIVOT_VALUE * n_columns


def kernels_cost(n_columns: int) -> float:
    return 2 * _PER_PIVOT + pivot_cost(n_columns)


def _affine_cost(affine: Affine, inputs: Sequence[Node]) -> float:
    if not is_layer(affine):
        return weights_cost(int(np.count_nonzero(affine.weights)))
    n_in, n_out = affine.weights.shape
    return min(_dense_cost(n_in, n_out), _sparse_cost(n_in, n_out, sum(map(_count_active, inputs))))


def _dense_cost(n_in: int, n_out: int) -> float:
    return n_out * (_PER_LAYER_WEIGHT * n_in + _PER_UNIT * math.ceil(n_in / VALUES_PER_RECORD))


def _sparse_cost(n_in: int, n_out: int, n_active: float) -> float:
    finding = _PER_UNIT / 2 * n_in + (n_active + 2) * (_PER_UNIT + _PER_RECORD_PASSED * n_in)
    return (
        math.ceil(n_out / VALUES_PER_RECORD) * finding + _PER_SPARSE_WEIGHT * (n_active + 2) * n_out
    )


def _count_active(node: Node) -> float:
    """How many of its columns are not 0 in a row."""
    match node.operator:
        case Link("relu"):
            return _ACTIVE_SHARE * node.width
        case Lookup(_, table):
            return float(np.count_nonzero(table, axis=1).max())
    return node.width


def _neighbours_cost(operator: Neighbours) -> float:
    n_points, n_columns = operator.points.shape
    counted = min(n_points, operator.count * (1 + operator.fade) ** min(n_columns / 2, 8))
    adding = PER_STEP * (4 + operator.values.shape[1]) + _PER_ARRAY_VALUE * operator.slopes.shape[1]
    return float(_SORT + n_points * (_PER_POINT + _PER_POINT_VALUE * n_columns) + counted * adding)
