"""A graph together with the meaning of its inputs and outputs: all that scoring needs."""

from dataclasses import asdict, dataclass
from typing import Any

from oml_pg.features.expressions import Feature
from oml_pg.features.target import Target
from oml_pg.frame.types import ColumnType, Kind
from oml_pg.model.blob import from_blob, to_blob
from oml_pg.model.graph import Node


@dataclass(frozen=True)
class Predictor:
    features: tuple[Feature, ...]
    target: Target
    graph: Node
    threshold: float
    """With two classes, the positive one is predicted above this probability."""

    def to_blob(self) -> bytes:
        signature = {
            "features": [asdict(feature) for feature in self.features],
            "target": asdict(self.target),
            "threshold": self.threshold,
        }
        return to_blob(self.graph, signature)

    @classmethod
    def from_blob(cls, blob: bytes) -> "Predictor":
        graph, signature = from_blob(blob)
        features = tuple(
            Feature(
                f["column"], _type(f), f["part"], None if f["levels"] is None else (*f["levels"],)
            )
            for f in signature["features"]
        )
        stored = signature["target"]
        target = Target(stored["column"], _type(stored), tuple(stored["classes"]))
        return cls(features, target, graph, float(signature["threshold"]))


def _type(owner: dict[str, Any]) -> ColumnType:
    stored = owner["type"]
    return ColumnType(stored["schema"], stored["name"], Kind(stored["kind"]))
