"""Proves from a graph's parameters which way its columns move, for all rows and values.

Each constrained feature may move any distance in its own direction, and never becomes missing.
"""

from collections.abc import Sequence

import numpy as np

from oml_pg.dataset import Floats, Integers, Mask
from oml_pg.errors import MismatchError
from oml_pg.model.graph import Node
from oml_pg.model.operators import (
    Affine,
    Features,
    Impute,
    IsMissing,
    Link,
    Lookup,
    Operator,
    Select,
    Standardize,
)
from oml_pg.model.trees import Trees

_NOT_RISING = ("gelu", "square", "softmax")


def directions(nodes: Sequence[Node], monotone: Sequence[int]) -> Integers:
    """For each column: 1 if it can only rise, -1 if it can only fall, and else 0."""
    rises, falls = _movements(nodes, monotone)
    return np.asarray(rises.astype(np.intp) - falls)


def is_monotone(graph: Node, monotone: Sequence[int]) -> bool:
    """`monotone` has 1, -1 or 0 for each feature. False where there is no proof."""
    return not any(monotone) or not _movements([graph], monotone)[1].any()


def require_monotone(graph: Node, monotone: Sequence[int]) -> None:
    if not is_monotone(graph, monotone):
        raise MismatchError("The fitted model does not keep its monotone constraints.")


def _movements(nodes: Sequence[Node], monotone: Sequence[int]) -> Mask:
    """(2, columns): whether each can rise, and whether it can fall."""
    found: dict[Node, Mask] = {}
    for node in dict.fromkeys(node for last in nodes for node in last.nodes()):
        if isinstance(node.operator, Features):
            found[node] = np.array([np.greater(monotone, 0), np.less(monotone, 0)])
        else:
            given = np.hstack([found[source] for source in node.inputs])
            found[node] = np.broadcast_to(_moved(node.operator, given), (2, node.width))
    return np.hstack([found[node] for node in nodes])


def _moved(operator: Operator, given: Mask) -> Mask:
    match operator:
        case Select():
            return given[:, operator.columns]
        case Impute():
            return given
        case Link() if operator.function not in _NOT_RISING:
            return given
        case IsMissing():
            return np.array(False)
        case Lookup():
            return np.array(given[:, operator.column].any())
        case Standardize():
            return given & (operator.factor > 0) | given[::-1] & (operator.factor < 0)
        case Affine():
            return given @ (operator.weights > 0) | given[::-1] @ (operator.weights < 0)
        case Trees():
            can_gain, can_lose = _steps_to_the_right(operator)
            at_splits = given[:, operator.column]
            return at_splits @ can_gain | at_splits[::-1] @ can_lose
    return np.array(given.any())


def _steps_to_the_right(trees: Trees) -> tuple[Mask, Mask]:
    """By split and output: whether a leaf on its right is above one on its left, and below."""
    lowest: Floats = np.pad(trees.values, [(trees.n_splits, 0), (0, 0)])
    highest = lowest.copy()
    for splits in reversed(list(trees.levels())):
        lowest[splits] = lowest[trees.children[splits]].min(axis=1)
        highest[splits] = highest[trees.children[splits]].max(axis=1)
    left, right = trees.children.T
    return highest[right] > lowest[left], lowest[right] < highest[left]
