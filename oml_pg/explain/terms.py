"""Says which feature, and which of its values, each column inside a graph stands for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from oml_pg.dataset import Floats
from oml_pg.features.expressions import Feature
from oml_pg.model.graph import Node
from oml_pg.model.operators import Affine, IsMissing, Link, Lookup, Select, Standardize
from oml_pg.scoring.predictor import Predictor

Kind = TypeVar("Kind")
_POWERS = {"square": 2, "cube": 3}


@dataclass(frozen=True)
class Term:
    """The column is `(what the user sees - center) * factor`."""

    place: int
    feature: Feature
    value: str | None = None
    is_level: bool = False
    center: float = 0.0
    factor: float = 1.0


def level_name(feature: Feature, code: float) -> str:
    """A code past the last level, or NaN, is a missing value."""
    names = ("(other)", *(feature.levels or ()))
    return names[int(code)] if code < len(names) else "(null)"


def terms_of(nodes: Sequence[Node], features: Sequence[Feature]) -> list[Term]:
    return [term for node in nodes for term in _terms(node, features)]


def _terms(node: Node, features: Sequence[Feature]) -> list[Term]:
    if not node.inputs:
        return [Term(place, feature) for place, feature in enumerate(features)]
    given = terms_of(node.inputs, features)
    match node.operator:
        case Select(columns):
            return [given[column] for column in columns]
        case IsMissing():
            return [replace(term, value="(null)") for term in given]
        case Standardize(centers, factors):
            triples = zip(given, centers, factors, strict=True)
            return [replace(term, center=center, factor=factor) for term, center, factor in triples]
        case Lookup(column, table):
            return [_looked_up(given[column], values) for values in table.T]
        case Link(function) if function in _POWERS:
            return [_raised(term, _POWERS[function]) for term in given]
    return given


def _looked_up(term: Term, values: Floats) -> Term:
    if np.count_nonzero(values) == values.max() == 1:
        return replace(term, value=level_name(term.feature, int(values.argmax())), is_level=True)
    return replace(term, value="(mean target)")


def _raised(term: Term, power: int) -> Term:
    value = f"({term.value or 'x'} - {term.center:.10g})^{power}"
    return replace(term, value=value, center=0.0, factor=term.factor**power)


def nodes_of(predictor: Predictor, kind: type[Kind]) -> list[tuple[Node, Kind]]:
    """Its nodes with that kind of operator, each with the operator."""
    return [(n, n.operator) for n in predictor.graph.nodes() if isinstance(n.operator, kind)]


def linear_part(predictor: Predictor) -> tuple[Node, list[Term], Floats]:
    """A linear model's node, its terms, and its intercepts above its weights.

    The weights are for the node's inputs. They give logits, or the target in its own unit.
    """
    (node, layer), *later = nodes_of(predictor, Affine)
    if not predictor.target.task.has_classes:
        unit = later[0][1]
        layer = Affine(layer.weights @ unit.weights, unit.apply(layer.bias))
    return node, terms_of(node.inputs, predictor.features), np.vstack([layer.bias, layer.weights])


def to_own_units(terms: Sequence[Term]) -> Floats:
    """The matrix that turns an intercept and weights into those for the unscaled columns."""
    change = np.diag([1.0, *(term.factor for term in terms)])
    change[0, 1:] = [-term.center * term.factor for term in terms]
    return change


def output_classes(predictor: Predictor) -> list[str | None]:
    """The class that each of the graph's outputs is for."""
    return [*predictor.target.classes[-predictor.target.n_outputs :]] or [None]
