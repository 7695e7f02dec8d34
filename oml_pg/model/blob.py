"""A model as bytes: safetensors arrays, and one JSON document that says how they connect."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from oml_pg.errors import FormatError
from oml_pg.model import operators, pivots, quantiles, terms, transforms, trees
from oml_pg.model.checks import MAX_BYTES, build_graph, require_within
from oml_pg.model.graph import Node
from oml_pg.model.operators import require

FORMAT = 2

_OPERATORS: dict[str, Any] = {
    "features": operators.Features,
    "select": operators.Select,
    "is_missing": operators.IsMissing,
    "impute": operators.Impute,
    "lookup": operators.Lookup,
    "bin": operators.Bin,
    "gaussian": operators.Gaussian,
    "kernels": pivots.Kernels,
    "distances": pivots.Distances,
    "nearest": pivots.Nearest,
    "rescale": transforms.Rescale,
    "missing_at": transforms.MissingAt,
    "standardize": operators.Standardize,
    "affine": operators.Affine,
    "link": operators.Link,
    "products": transforms.Products,
    "trees": trees.Trees,
    "hinges": transforms.Hinges,
    "curves": transforms.Curves,
    "curve_sums": transforms.CurveSums,
    "neighbours": pivots.Neighbours,
    "normal_quantile": quantiles.NormalQuantile,
    "leaf_quantile": quantiles.LeafQuantile,
    "terms": terms.Terms,
}
_NAMES = {kind: name for name, kind in _OPERATORS.items()}


def to_blob(graph: Node, signature: dict[str, Any]) -> bytes:
    """`signature` is any JSON that says what the graph's inputs and outputs mean."""
    numbers = {node: number for number, node in enumerate(graph.nodes())}
    arrays, described = {}, []
    for node, number in numbers.items():
        operator: Any = node.operator
        scalars = {}
        for field in fields(operator):
            value = getattr(operator, field.name)
            if isinstance(value, np.ndarray):
                arrays[f"{number}.{field.name}"] = np.ascontiguousarray(value)
            else:
                scalars[field.name] = value
        inputs = [numbers[source] for source in node.inputs]
        described.append({"operator": _NAMES[type(operator)], "inputs": inputs, "fields": scalars})
    document = json.dumps({"format": FORMAT, "signature": signature, "nodes": described})
    return seal({"json": np.frombuffer(document.encode(), np.uint8), **arrays})


def seal(arrays: dict[str, Any]) -> bytes:
    """The checksum tells of damage. Anyone can forge it, so it spares no other check."""
    return safetensors.numpy.save({**arrays, "sha256": np.frombuffer(_digest(arrays), np.uint8)})


def _digest(arrays: dict[str, Any]) -> bytes:
    digest = hashlib.sha256()
    for name in sorted(arrays.keys() - {"sha256"}):
        array = arrays[name]
        digest.update(json.dumps([name, array.dtype.name, array.shape]).encode())
        digest.update(array.tobytes())
    return digest.digest()


@contextmanager
def reading_a_model() -> Iterator[None]:
    """Whatever a part of the wrong form raises becomes a `FormatError`."""
    malformed = (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError)
    try:
        yield
    except (SafetensorError, *malformed) as error:
        raise FormatError(f"The model is damaged: {error!r:.200}.") from error


def from_blob(blob: bytes) -> tuple[Node, dict[str, Any]]:
    """Gives a graph that is safe to evaluate and to turn into SQL, or raises `FormatError`."""
    require_within(len(blob), MAX_BYTES, "bytes")
    with reading_a_model():
        arrays = safetensors.numpy.load(blob)
        document = json.loads(arrays["json"].tobytes())
        if (found := document["format"]) not in range(1, FORMAT + 1):
            raise FormatError(
                f"The model has format {found:d} and this oml_pg reads up to {FORMAT}. "
                "Install a newer oml_pg."
            )
        require(arrays["sha256"].tobytes() == _digest(arrays), "its checksum does not match")
        return build_graph(_steps(document["nodes"], arrays)), document["signature"]


def _steps(described: Any, arrays: dict[str, Any]) -> Iterator[tuple[operators.Operator, Any]]:
    for number, node in enumerate(described):
        kind, scalars = _OPERATORS[node["operator"]], node["fields"]
        stored = {
            f.name: arrays[f"{number}.{f.name}"] for f in fields(kind) if f.name not in scalars
        }
        yield kind(**scalars, **stored), node["inputs"]


def require_ends(graph: Node, n_features: int, n_outputs: int) -> None:
    """The graph takes and gives as many columns as its signature says."""
    taken = {node.width for node in graph.nodes() if not node.inputs}
    require(taken == {n_features} and graph.width == n_outputs, "its signature does not fit")
