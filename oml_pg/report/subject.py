"""What a report reads of a model. `oml.Model` has all of it."""

from datetime import datetime
from typing import Any, Protocol

import pandas as pd

from oml_pg.outcomes.definition import Outcome


class Subject(Protocol):
    name: str
    schema: str
    version: int
    task: str
    target: str
    pipeline: str
    predict_ms: float
    metric: str
    metrics: dict[str, float]
    score_source: str
    score_interval: tuple[float, float]
    baseline_score: float
    baseline: str
    beats_baseline: bool
    rows: dict[str, int]
    left_out: dict[str, str]
    findings: list[dict[str, Any]]
    chart_data: dict[str, Any]
    cluster_sizes: list[int]
    monotone: dict[str, int]

    @property
    def deployed(self) -> bool: ...
    @property
    def held_back(self) -> str | None: ...
    @property
    def created_at(self) -> datetime: ...
    @property
    def classes(self) -> list[Any]: ...
    @property
    def positive(self) -> Any: ...
    @property
    def threshold(self) -> float | None: ...
    @property
    def decision_rule(self) -> dict[str, Any]: ...
    @property
    def outcome(self) -> Outcome | None: ...
    @property
    def importance(self) -> pd.DataFrame: ...
    @property
    def leading_effects(self) -> dict[str, pd.DataFrame]: ...
    @property
    def source(self) -> str | None: ...
    @property
    def leaderboard(self) -> pd.DataFrame: ...
    @property
    def score_history(self) -> pd.DataFrame: ...
    @property
    def scoring_sql(self) -> str: ...
