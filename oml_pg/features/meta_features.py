"""What kind of table this is, from statistics computed in SQL. The meta-model reads these."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from oml_pg.db.connection import Connection
from oml_pg.features.profiling import aggregate, sharing_wholes
from oml_pg.features.selection import Selection
from oml_pg.features.target import TargetStats
from oml_pg.frame.plan import Rows

_SIGNIFICANT_Z = 4.0
# The order of the rows reaches the last digits of a sum, and must not reach a decision.
_DIGITS = 5


@dataclass(frozen=True)
class MetaFeatures:
    values: dict[str, float]
    associations: list[float]
    """For each feature, how much it says about the target by itself."""


def measure_meta_features(
    connection: Connection,
    sample: Rows,
    stats: TargetStats,
    selection: Selection,
    expressions: Sequence[str],
    target: str,
) -> MetaFeatures:
    features, n_classes = selection.features, len(stats.target.classes)
    has_classes = stats.target.task.has_classes
    sample, expressions = sharing_wholes(sample, expressions)
    calls = [
        f"oml.association(array_agg({sql}), array_agg({target}), {f.n_codes > 0}, {has_classes})"
        for f, sql in zip(features, expressions, strict=True)
    ]
    found = np.nan_to_num(np.array(list(aggregate(connection, sample, calls)))).round(_DIGITS)
    explained, z_scores, linear = found.T
    explained, n_significant = explained.clip(min=0), int((z_scores > _SIGNIFICANT_Z).sum())
    is_number = np.array([feature.levels is None for feature in features])
    profiles = [selection.profiles[feature.name] for feature in features]
    ranges = [
        (p["max"] - p["min"]) / p["std"] for p in profiles if p.get("std") and p["max"] > p["min"]
    ]
    values = {
        "log_rows": np.log(stats.n_labelled),
        "log_features": np.log(len(features)),
        "is_regression": not has_classes,
        "log_classes": np.log(max(2, n_classes)),
        "rarest_class": min(stats.class_rows) / stats.n_labelled * max(1, n_classes),
        "categories": 1 - is_number.mean(),
        "two_valued": np.mean([p["distinct"] <= 2 for p in profiles]),
        "log_distinct": np.mean([np.log(p["distinct"]) for p in profiles]),
        "missing": np.mean([p["missing"] / (p["count"] + p["missing"]) for p in profiles]),
        "log_range": np.mean(np.log(ranges or [4.0])),
        "strongest": explained.max(),
        "concentration": explained.max() / (explained.sum() + 0.01),
        "linearity": min(1.5, (linear.sum() + 0.01) / (explained[is_number].sum() + 0.01)),
        "significant": n_significant / len(features),
        "log_significant": np.log1p(n_significant),
    }
    rounded = {name: round(float(value), _DIGITS) for name, value in values.items()}
    return MetaFeatures(rounded, explained.tolist())
