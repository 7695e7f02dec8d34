"""A portable model: a graph of operators, named by its last node."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from oml_pg.dataset import Floats
from oml_pg.model.operators import Affine, Features, Link, Operator, require

CLAMP = Link("relu")
"""The last operator of a regression whose target is never negative."""
_CHUNK_ROWS = 4096
_CHUNK_CELLS = 16_000_000


@dataclass(frozen=True, eq=False)
class Node:
    """An operator applied to the columns of its inputs, side by side."""

    operator: Operator
    inputs: tuple["Node", ...] = ()
    width: int = field(init=False)

    def __post_init__(self) -> None:
        require(isinstance(self.operator, Features) != bool(self.inputs), "an input is missing")
        n_inputs = sum(node.width for node in self.inputs)
        object.__setattr__(self, "width", self.operator.width(n_inputs))

    @property
    def is_clamped(self) -> bool:
        return isinstance(self.operator, Link) and self.operator.function == CLAMP.function

    def then(self, *operators: Operator) -> "Node":
        node = self
        for operator in operators:
            node = Node(operator, (node,))
        return node

    def nodes(self) -> list["Node"]:
        """Every node once, each after its inputs."""
        seen: dict[Node, None] = {}

        def visit(node: Node) -> None:
            if node not in seen:
                for source in node.inputs:
                    visit(source)
                seen[node] = None

        visit(self)
        return list(seen)


def chain(inputs: tuple[Node, ...], operators: Sequence[Operator]) -> Node:
    """The operators one after the other, with the first one on the columns of `inputs`."""
    return Node(operators[0], inputs).then(*operators[1:])


def moved(nodes: Sequence[Node], stand_in: Node, inputs: tuple[Node, ...]) -> tuple[Node, ...]:
    """The same nodes, reading `inputs` where they read `stand_in`."""
    copies = {stand_in: inputs}
    for node in (node for last in nodes for node in last.nodes()):
        if node not in copies:
            sources = tuple(copy for source in node.inputs for copy in copies[source])
            copies[node] = (Node(node.operator, sources),)
    return tuple(copy for node in nodes for copy in copies[node])


def evaluate(nodes: Node | Sequence[Node], x: Floats) -> Floats:
    """The columns of these nodes for each row of features."""
    wanted = [nodes] if isinstance(nodes, Node) else nodes
    order = list(dict.fromkeys(node for last in wanted for node in last.nodes()))
    result = np.empty((len(x), sum(node.width for node in wanted)))
    widest = max((sum(source.width for source in node.inputs) for node in order), default=0)
    n_columns = 1 + widest + sum(node.width for node in order)
    step = max(1, min(_CHUNK_ROWS, _CHUNK_CELLS // n_columns))
    for start in range(0, len(x), step):
        chunk = x[start : start + step]
        values: dict[Node, Floats] = {}
        for node in order:
            values[node] = node.operator.apply(_beside([values[n] for n in node.inputs] or [chunk]))
        result[start : start + step] = _beside([values[node] for node in wanted])
    return result


def _beside(parts: list[Floats]) -> Floats:
    return parts[0] if len(parts) == 1 else np.hstack(parts)


def blend(members: Sequence[Node], weights: Sequence[float]) -> Node:
    """The weighted mean of models with the same outputs."""
    if len(members) == 1:
        return members[0]
    width = members[0].width
    mix = np.vstack([weight * np.eye(width) for weight in weights])
    return Node(Affine(mix, np.zeros(width)), tuple(members))
