"""What a stored model must satisfy before any of it is evaluated or turned into SQL.

`check_fields` covers every operator by its annotations. How an operator's fields fit each other and
its inputs is for its own `width` to check.
"""

from collections.abc import Iterable
from dataclasses import fields
from functools import cache
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import numpy as np

from oml_pg.errors import FormatError
from oml_pg.model.graph import Node
from oml_pg.model.operators import Operator, require

MAX_BYTES = 500_000_000
MAX_NODES = 50_000
MAX_DEPTH = 200
MAX_COLUMNS = 2_000_000
"""That all nodes give together, and that any one of them takes."""
MAX_COLUMNS_READ = 100_000_000

_LARGEST_NUMBER = 1e200
# Narrower integers would wrap around in the arithmetic on indices.
_DTYPES = (np.float64, np.int32, np.int64, np.bool_)

_annotations = cache(get_type_hints)


def require_within(found: int, limit: int, unit: str) -> None:
    if found > limit:
        raise FormatError(f"The model has {found:,} {unit}, and the limit is {limit:,}.")


def check_fields(operator: Operator) -> None:
    """Each field has its declared type, and every number is finite."""
    kind: Any = type(operator)
    for field in fields(kind):
        require(
            _is_a(getattr(operator, field.name), _annotations(kind)[field.name]),
            f"{kind.__name__}.{field.name} has the wrong type or a number out of range",
        )


def _is_a(value: Any, annotation: Any) -> bool:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        return any(_is_a(value, one) for one in arguments)
    if origin is Literal:
        return any(type(value) is type(one) and value == one for one in arguments)
    if isinstance(value, np.ndarray):
        return bool(arguments) and _is_array_of(value, arguments[-1])
    if annotation is float:
        return type(value) in (int, float) and abs(value) <= _LARGEST_NUMBER
    return type(value) is annotation and (annotation is not int or abs(value) < 2**31)


def _is_array_of(array: Any, annotation: Any) -> bool:
    element = next(iter(get_args(annotation)), annotation)  # Of `np.dtype[element]`.
    return (
        array.dtype in _DTYPES
        and issubclass(array.dtype.type, get_origin(element) or element)
        # An empty array takes no bytes, whatever its other sides claim.
        and (array.size > 0 or max(array.shape) <= MAX_COLUMNS)
        and bool((np.abs(array) <= _LARGEST_NUMBER).all())
        and (array.dtype != bool or bool((array.view(np.uint8) <= 1).all()))
    )


def build_graph(steps: Iterable[tuple[Operator, Any]]) -> Node:
    """Each operator comes with the numbers of earlier nodes, so there can be no cycle.

    A graph is refused as soon as it passes a limit.
    """
    nodes: list[Node] = []
    depths: list[int] = []
    n_columns = n_read = 0
    for operator, inputs in steps:
        check_fields(operator)
        require(
            type(inputs) is list and all(type(n) is int and 0 <= n < len(nodes) for n in inputs),
            "a node's input is not an earlier node",
        )
        depths.append(1 + max((depths[number] for number in inputs), default=0))
        require_within(depths[-1], MAX_DEPTH, "steps in a row")
        require_within(len(depths), MAX_NODES, "steps")
        sources = tuple(nodes[number] for number in inputs)
        n_inputs = sum(source.width for source in sources)
        n_read += n_inputs + len(sources)
        require_within(n_inputs, MAX_COLUMNS, "columns going into one step")
        require_within(n_read, MAX_COLUMNS_READ, "columns going into its steps")
        nodes.append(node := Node(operator, sources))
        n_columns += node.width
        require_within(n_columns, MAX_COLUMNS, "columns coming out of its steps")
    return nodes[-1]
