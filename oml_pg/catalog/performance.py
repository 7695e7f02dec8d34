"""Accuracy in production, as `sql/performance.sql` measures it, and how far it has fallen."""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from oml_pg.catalog.versions import Version
from oml_pg.db.connection import as_json, server_warnings
from oml_pg.db.session import Session
from oml_pg.metrics.intervals import Scored, score_interval
from oml_pg.metrics.table import METRICS, Metric

_LEAST_CASES, _SAMPLED_CASES = 100, 20_000
_CASES = """
    SELECT c.*, v.signature ->> 'positive'
    FROM oml.model_versions v, oml.cases_of_period(v, %s, %s::timestamptz, %s::integer) c
    WHERE (v.id, v.owner) = (%s, %s::oid)
"""
_CASE_COLUMNS = ["actual", "predicted", "chance", "weight", "positive"]
_MEASURED = """
    SELECT p.* FROM oml.model_versions v, oml.measure_performance(v, %s) p
    WHERE (v.id, v.owner) = (%s, %s::oid)
"""
_TYPES = {"version": int, "metric": str, "value": float, "n_rows": int, "promised": float}


def measure_performance(session: Session, version: Version, terms: dict[str, Any]) -> pd.DataFrame:
    """`terms` are the arguments of oml.performance. The server's warnings become Python's."""
    with session.connection() as connection, server_warnings(connection) as heard:
        arguments = [as_json(terms), version.id, version.owner]
        rows = connection.execute(_MEASURED, arguments, binary=True).fetchall()
    for warning in heard:
        warnings.warn(warning, stacklevel=3)
    table = pd.DataFrame(rows, columns=["period", *_TYPES]).astype(_TYPES)
    return table.assign(period=pd.to_datetime(table["period"], utc=True))


@dataclass(frozen=True)
class Drop:
    """How a version did in its latest period, against what its training promised."""

    metric: str
    value: float
    promised: float
    n_rows: int
    margin: float | None
    """How far below the true score chance may put that of these cases. None for no bound."""

    @property
    def size(self) -> float:
        return self.promised - self.value

    @property
    def is_beyond_chance(self) -> bool:
        return self.margin is not None and self.size > self.margin

    def reaches(self, min_drop: float) -> bool:
        return self.size >= min_drop and self.is_beyond_chance

    def __str__(self) -> str:
        doubt = " (within chance)" if self.size > 0 and not self.is_beyond_chance else ""
        return (
            f"{self.metric} is {self.value:.4g} on the latest {self.n_rows:,} labelled cases, "
            f"against {self.promised:.4g} in training{doubt}"
        )


def latest_drop(session: Session, version: Version, terms: dict[str, Any]) -> Drop | str:
    """Or why none can be measured. Accuracy stands in for a metric that the scores lack."""
    details = version.summary.details
    if details["split"]["weight"] and "unweighted" not in details:
        return "its training kept only weighted scores, so a drop is known only after a retraining"
    terms = terms | {"version": version.number, "with_copies": True}
    own = measure_performance(session, version, terms)
    own = own[own["n_rows"] >= _LEAST_CASES]
    metric = version.summary.metric if version.summary.metric in set(own["metric"]) else "accuracy"
    own = own[own["metric"] == metric].dropna(subset=["value", "promised"])
    if own.empty:
        return f"no period has {_LEAST_CASES} labelled cases that this version scored"
    latest = own.sort_values("period", na_position="first").iloc[-1]
    period = None if pd.isna(latest["period"]) else latest["period"].to_pydatetime()
    arguments = [as_json(terms), period, _SAMPLED_CASES, version.id, version.owner]
    cases = pd.DataFrame(session.query(_CASES, arguments), columns=_CASE_COLUMNS)
    margin = _margin(METRICS[metric], cases)
    value, promised = float(latest["value"]), float(latest["promised"])
    return Drop(metric, value, promised, int(latest["n_rows"]), margin)


def _margin(metric: Metric, cases: pd.DataFrame) -> float | None:
    """From the cases' score to the upper end of its 95% interval."""
    labels, weight = cases[["actual", "predicted"]].to_numpy(), cases["weight"].to_numpy(float)
    if not metric.task.has_classes:
        y, outputs = labels[:, 0].astype(float), labels[:, 1:].astype(float)
    elif metric.binary_only or metric.of_outputs:
        y, is_flagged = (labels == cases["positive"].iloc[0]).T.astype(float)
        outputs = (cases["chance"].to_numpy(float) if metric.of_outputs else is_flagged)[:, None]
    else:
        codes, classes = pd.factorize(labels.ravel())
        y, outputs = codes[::2].astype(float), np.eye(max(2, len(classes)))[codes[1::2]]
    # Resampling cannot tell what a class would have scored that has no case.
    if metric.of_confusion and metric.name != "accuracy" and not np.ptp(y):
        return None
    scored = Scored(y, outputs, weight, np.arange(len(y), dtype=float))
    # All the cases are surer than their sample, by at least what its least thinned class gains.
    margin = (score_interval(metric, scored)[1] - scored.score(metric)) / math.sqrt(weight.min())
    return None if math.isnan(margin) else margin
