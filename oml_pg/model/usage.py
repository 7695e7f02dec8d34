"""Which features can change a graph's outputs."""

from collections import defaultdict

import numpy as np

from oml_pg.model.graph import Node
from oml_pg.model.operators import Affine, Impute, IsMissing, Lookup, Select, Standardize
from oml_pg.model.trees import Trees


def used_features(graph: Node) -> set[int]:
    """It may name a feature too many, and never one too few."""
    needed: dict[Node, set[int]] = defaultdict(set, {graph: set(range(graph.width))})
    features: set[int] = set()
    for node in reversed(graph.nodes()):
        if not node.inputs:
            features |= needed[node]
        elif needed[node]:
            given = [(source, column) for source in node.inputs for column in range(source.width)]
            for place in _read(node, sorted(needed[node]), len(given)):
                source, column = given[place]
                needed[source].add(column)
    return features


def _read(node: Node, outputs: list[int], n_inputs: int) -> list[int]:
    """The inputs that these outputs of the node depend on."""
    match node.operator:
        case Select(columns):
            return list(columns[outputs].tolist())
        case Impute() | IsMissing() | Standardize():
            return outputs
        case Lookup(column):
            return [column]
        case Affine(weights):
            return list(np.flatnonzero(weights[:, outputs].any(axis=1)).tolist())
        case Trees(column=columns):
            return list(np.unique(columns).tolist())
    return list(range(n_inputs))
