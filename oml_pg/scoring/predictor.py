"""A graph together with the meaning of its inputs and outputs: all that scoring needs."""

import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import Any

from oml_pg.features.expressions import Feature, positions_by_column
from oml_pg.features.relational.definitions import RelatedFeatures
from oml_pg.features.target import Target
from oml_pg.metrics.decision import CostMatrix
from oml_pg.model.blob import from_blob, reading_a_model, require_ends, to_blob
from oml_pg.model.cost import cost
from oml_pg.model.graph import Node
from oml_pg.model.operators import require
from oml_pg.task import Task

_PER_FEATURE_PASSED = 0.2
MAX_BACKGROUND_ROWS = 32


@dataclass(frozen=True)
class IntervalWidths:
    """An interval reaches `factor * scale` to either side of the prediction."""

    levels: tuple[float, ...]
    """Rising: the share of the errors that each factor covers."""
    factors: tuple[float, ...]
    edges: tuple[float, ...]
    """Rising: the predictions at which the second and later scales begin."""
    scales: tuple[float, ...]

    def __post_init__(self) -> None:
        require(
            len(self.levels) == len(self.factors) > 0
            and len(self.scales) == len(self.edges) + 1
            and all(a < b for rising in (self.levels, self.edges) for a, b in pairwise(rising))
            and all(map(math.isfinite, self.edges))
            and _are_sizes([*self.levels, *self.factors, *self.scales]),
            "its intervals are inconsistent",
        )

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "IntervalWidths":
        return cls(**{name: tuple(map(float, values)) for name, values in stored.items()})


@dataclass(frozen=True)
class Predictor:
    """`explain.importance.measured` fills the background, the importance and the calibration."""

    features: tuple[Feature, ...]
    target: Target
    graph: Node
    threshold: float
    """With two classes, the positive one is predicted above this probability."""
    background: tuple[tuple[float | None, ...], ...] = ()
    """Made-up rows of features, with None for missing, that Shapley values compare a row with."""
    importance: tuple[float, ...] = ()
    """For each of `columns`, the mean size of its Shapley value."""
    calibration: IntervalWidths | None = None
    related: RelatedFeatures | None = None
    """How those of `columns` that the scored row lacks are computed from other tables."""
    costs: CostMatrix = ()
    """With more than two classes, the one of least expected cost is predicted."""

    def __post_init__(self) -> None:
        n_classes = len(self.target.classes)
        is_square = n_classes > 2 and {*map(len, [self.costs, *self.costs])} == {n_classes}
        require(
            not self.costs
            or (is_square and all(abs(c) <= 1e15 for row in self.costs for c in row)),
            "its costs do not fit its classes",
        )
        require(
            len(self.background) <= MAX_BACKGROUND_ROWS
            and all(len(row) == len(self.features) for row in self.background)
            and all(
                value is None or (value in range(f.n_codes) if f.n_codes else math.isfinite(value))
                for row in self.background
                for f, value in zip(self.features, row, strict=True)
            ),
            "its background does not fit its features",
        )
        require(
            len(self.importance) in (0, len(self.columns)) and _are_sizes(self.importance),
            "its importance does not fit its columns",
        )
        computed = {f.name: f.type for f in self.related.features} if self.related else {}
        require(
            all(computed.get(f.column, f.type) == f.type for f in self.features)
            and computed.keys().isdisjoint(feature.column for feature in self.join_columns),
            "its related features do not fit its columns",
        )

    @property
    def microseconds(self) -> float:
        """What SQL takes to score a row once more, when its features have been read."""
        return cost(self.graph) + _PER_FEATURE_PASSED * len(self.features)

    @property
    def takes_time(self) -> bool:
        """Whether it scores as of now or of a given time, as an outcome's model does."""
        return bool(self.related and self.related.is_timed and not self.related.time)

    @property
    def explains_positive(self) -> bool:
        """Whether reasons are for the positive class unless asked, and not the predicted one."""
        task = self.target.task
        return (task.has_target or task.gives_score) and self.target.positive is not None

    @property
    def join_columns(self) -> tuple[Feature, ...]:
        """The keys and the time that related features read of the scored row."""
        return tuple(
            Feature(column.name, column.type, levels=())
            for column in (self.related.row_columns if self.related else ())
        )

    @property
    def inputs(self) -> tuple[Feature, ...]:
        """All that is read of the scored row, by which its columns are found and checked."""
        computed = self.related.names if self.related else ()
        return (*(f for f in self.features if f.column not in computed), *self.join_columns)

    @property
    def columns(self) -> dict[str, list[int]]:
        """The positions of each original column's features."""
        return positions_by_column(self.features)

    @property
    def ranking(self) -> list[tuple[str, float]]:
        """Each column with its importance, the highest first."""
        return sorted(zip(self.columns, self.importance, strict=False), key=lambda pair: -pair[1])

    def to_blob(self) -> bytes:
        signature = {
            "features": [asdict(feature) for feature in self.features],
            "target": self.target.to_json(),
            "threshold": self.threshold,
            "background": self.background,
            "importance": self.importance,
            "calibration": self.calibration and asdict(self.calibration),
            "costs": self.costs,
            "related": self.related and self.related.to_json(),
        }
        return to_blob(self.graph, signature)

    @classmethod
    @reading_a_model()
    def from_blob(cls, blob: bytes, task: Task | None = None) -> "Predictor":
        graph, signature = from_blob(blob)
        features = tuple(map(Feature.from_json, signature["features"]))
        target, calibration = Target.from_json(signature["target"], task), signature["calibration"]
        related = signature.get("related")  # Format 1 has none.
        # Format 1 has one row of typical values.
        rows = signature["background"] if "background" in signature else [signature["baseline"]]
        require_ends(graph, len(features), target.n_outputs)
        return cls(
            features,
            target,
            graph,
            float(signature["threshold"]),
            tuple(tuple(None if v is None else float(v) for v in row) for row in rows if row),
            tuple(map(float, signature["importance"])),
            None if calibration is None else IntervalWidths.from_json(calibration),
            None if related is None else RelatedFeatures.from_json(related),
            tuple(tuple(map(float, row)) for row in signature.get("costs", ())),
        )


def _are_sizes(values: Iterable[float]) -> bool:
    return all(0 <= value < math.inf for value in values)
