"""Accuracy in production, as `sql/performance.sql` measures it, and how far it has fallen."""

import warnings
from dataclasses import dataclass
from typing import Any

import pandas as pd

from oml_pg.catalog.versions import Version
from oml_pg.db.connection import as_json, server_warnings
from oml_pg.db.session import Session

_LEAST_CASES = 100
TOO_FEW = f"no period has {_LEAST_CASES} labelled cases that this version scored"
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

    @property
    def size(self) -> float:
        return self.promised - self.value

    def __str__(self) -> str:
        return (
            f"{self.metric} is {self.value:.4g} on the latest {self.n_rows:,} labelled cases, "
            f"against {self.promised:.4g} in training"
        )


def latest_drop(performance: pd.DataFrame, version: int, metric: str) -> Drop | None:
    """None until a period has enough cases. Accuracy stands in for a metric that scores lack."""
    own = performance[(performance["version"] == version) & (performance["n_rows"] >= _LEAST_CASES)]
    metric = metric if (own["metric"] == metric).any() else "accuracy"
    own = own[own["metric"] == metric].dropna(subset=["value", "promised"])
    if own.empty:
        return None
    latest = own.sort_values("period", na_position="first").iloc[-1]
    return Drop(metric, float(latest["value"]), float(latest["promised"]), int(latest["n_rows"]))
