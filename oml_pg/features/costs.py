"""Costs by the names of classes, as a matrix in a target's order."""

from collections.abc import Mapping

import numpy as np

from oml_pg.errors import Message, OptionError, invalid_option, suggest
from oml_pg.features.target import Target
from oml_pg.metrics.decision import CostMatrix, class_key

_MOST_CLASSES = 50  # SQL works out a product for each pair of them.


def cost_matrix(costs: Mapping[str, Mapping[str, float]], target: Target) -> CostMatrix:
    """A mistake that is not listed costs 1, and a right answer 0."""
    if len(target.classes) > _MOST_CLASSES:
        raise invalid_option("costs", f"takes at most {_MOST_CLASSES} classes")
    texts = {class_key(target.label(text)): text for text in target.classes}

    def place(name: str) -> int:
        text = name if name in target.classes else texts.get(name) or target.find_class(name)
        if text not in target.classes:
            cause = Message("{costs} names {!r}, which is no class of {!r}.", name, target.column)
            raise OptionError(cause, suggest(name, target.classes))
        return target.classes.index(text)

    matrix = 1 - np.eye(len(target.classes))
    for actual, row in costs.items():
        for predicted, cost in row.items():
            matrix[place(actual), place(predicted)] = cost
    return tuple(map(tuple, matrix.tolist()))
