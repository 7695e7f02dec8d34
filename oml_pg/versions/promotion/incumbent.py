"""The deployed version, as far as it can be run on the source of a new one."""

import math
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from oml_pg.catalog.versions import Version, load_predictor
from oml_pg.dataset import Floats, Mask
from oml_pg.db.connection import Connection
from oml_pg.errors import DataError, NotFoundError
from oml_pg.features.expressions import Feature, columns_for
from oml_pg.features.target import Target
from oml_pg.frame.plan import Column, Rows
from oml_pg.metrics.decision import CostMatrix
from oml_pg.metrics.table import Metric
from oml_pg.model.graph import evaluate
from oml_pg.sampling.plan import BoundPlan, SplitPlan
from oml_pg.scoring.predictor import Predictor


@dataclass(frozen=True)
class Incumbent:
    version: Version
    final: Predictor
    before_refit: Predictor
    split: SplitPlan
    plan: BoundPlan | None
    """None if the source lacks a column that it split its rows by."""
    features: Sequence[str]
    """SQL for its features, with NULL for a column that it cannot read."""
    fault: str | None
    """Why it cannot score the source."""
    removed: tuple[str, ...]
    """Columns that the user has taken out. It is judged with NULL for them."""

    @property
    def name(self) -> str:
        return f"version {self.version.number}"

    @property
    def judged_as(self) -> str:
        without = f" without {', '.join(map(repr, self.removed))}" if self.removed else ""
        return self.name + without

    @property
    def suspected_leaks(self) -> set[str]:
        return _suspected_leaks(self.version)

    @property
    def beat_the_baseline(self) -> bool:
        """When it was trained. Only the interval can tell for a version that does not say."""
        details = self.version.summary.details
        low, baseline = details["score_interval"][0], details["baseline_score"]
        is_above = low is not None and baseline is not None and low > baseline
        return details.get("beats_baseline", is_above)

    def recorded_skill(self, metric: Metric) -> float:
        """When it was trained. NaN if that was by another metric."""
        summary = self.version.summary
        score, constant = (
            summary.score,
            summary.details.get("constant_score", summary.details["baseline_score"]),
        )
        if summary.metric != metric.name or score is None or constant is None:
            return math.nan
        return metric.skill(score, constant)

    def mean_label(self, target: Target) -> Floats:
        """Of the rows that gave its score, in the form of outputs for `target`. NaN if unknown."""
        scored = self.version.summary.details.get("holdout", {})
        if "pairs" in scored:
            return np.array([np.mean(scored["pairs"]["actual"])])
        if "confusion" not in scored:
            return np.full(max(1, len(target.classes)), np.nan)
        sizes = np.sum(scored["confusion"]["rows"], axis=1)
        shares = sizes / sizes.sum() @ _same_class(self.final.target, target)
        return np.asarray(shares if target.positive is None else shares[1:])


def open_incumbent(
    connection: Connection,
    version: Version,
    final: Predictor,
    rows: Rows,
    columns: Sequence[Column],
    withheld: Collection[str],
    leaks: Collection[str],
) -> Incumbent:
    """`withheld` are the columns that the options exclude, and `leaks` those that the checks do."""
    before_refit = load_predictor(connection, version, "before_refit")
    split, plan = SplitPlan(**cast(Any, version.summary.details["split"])), None
    with suppress(NotFoundError):
        plan = split.bind(rows, columns)
    given = {column.sql for column in columns if column.name not in withheld}
    found, fault = dict[str, Column](), None
    for name, places in final.columns.items():
        try:
            own = [final.features[place] for place in places]
            found[name] = columns_for(own, [*rows.source_columns, *columns])[0]
        except (NotFoundError, DataError) as error:
            fault = fault or str(error)
    suspected = _suspected_leaks(version)
    absent = {name for name, column in found.items() if column.sql not in given}
    # A run without half of the columns is more likely a mistake than the removal of a leak.
    is_deliberate = len(absent) == 1 or 2 * len(absent) < len(final.columns)

    def is_removed(feature: Feature) -> bool:
        if feature.origin in suspected:
            return feature.column in absent or feature.origin in leaks
        return feature.column in absent and is_deliberate

    features = [
        f.sql(found[f.column]) if f.column in found and not is_removed(f) else "NULL::float8"
        for f in final.features
    ]
    removed = tuple(dict.fromkeys(f.origin for f in final.features if is_removed(f)))
    return Incumbent(version, final, before_refit, split, plan, features, fault, removed)


def _suspected_leaks(version: Version) -> set[str]:
    findings = version.summary.details["findings"]
    return {one["column"] for one in findings if one["kind"] != "label_jump" and one["column"]}


def _same_class(old: Target, new: Target) -> Mask:
    """A row for each old class and a column for each new one, whatever their spellings."""
    respelled = [label if label in new.classes else new.find_class(label) for label in old.classes]
    return np.array([[label == other for other in new.classes] for label in respelled])


def costs_for(target: Target, model: Predictor) -> CostMatrix:
    """A model's cost matrix, in which a class that it does not know is never the cheapest."""
    if not model.costs or model.target.classes == target.classes:
        return model.costs
    same, costs = _same_class(model.target, target), np.array(model.costs)
    moved = np.where(same.any(axis=0), same.T @ costs @ same, costs.max() + 1)
    return tuple(map(tuple, moved.tolist()))


def answers_for(target: Target, model: Predictor, x: Floats) -> tuple[Floats, float]:
    """A model's outputs and threshold, for classes that may have changed since it was trained."""
    outputs = evaluate(model.graph, x)
    if model.target.classes == target.classes:
        return outputs, model.threshold
    if outputs.shape[1] == 1:
        outputs = np.hstack([1 - outputs, outputs])
    same = _same_class(model.target, target)
    outputs, threshold = outputs @ same, 0.5
    if same.shape == (2, 2) and same.any(axis=0).all():
        threshold = model.threshold if same[1, 1] else 1 - model.threshold
    return (outputs if target.positive is None else outputs[:, 1:]), threshold
