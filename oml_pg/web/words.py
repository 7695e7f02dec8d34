"""Figures, names and errors as people read them."""

import math
import re
from collections.abc import Callable
from datetime import date, datetime, timedelta
from typing import Any

import oml_pg as oml

DONE = {
    "deployed": "The version is deployed. Queries use it from now on.",
    "rolled_back": "Rolled back. Queries use the earlier version from now on.",
    "scheduled": "The schedule is saved.",
    "unscheduled": "The schedule is removed.",
}
KINDS = {"train": "Training", "apply": "Scoring", "import": "Import", "register": "Registration"}
ALGORITHMS = {
    "gbm": "Gradient boosting",
    "glm": "Linear model",
    "glm_ridge": "Ridge linear model",
    "rf": "Random forest",
    "extra_trees": "Extra trees",
    "nn": "Neural network",
    "dt": "Decision tree",
    "nb": "Naive Bayes",
    "svm_linear": "Linear SVM",
    "svm_gaussian": "Gaussian SVM",
    "knn": "Nearest neighbours",
    "mars": "MARS",
    "loess": "LOESS",
    "stepwise": "Stepwise regression",
    "ordinal": "Ordinal regression",
    "poisson": "Poisson regression",
}
EXAMPLES = {
    "date": "2025-03-31",
    "timestamp": "2025-03-31 14:30",
    "time": "14:30",
    "interval": "3 days",
    "json": '{"key": 1}',
    "vector": "{1.5,2}",
    "tags": "{red,green}",
}
# The API's messages name its keywords. A form has fields in their place.
_REWORDINGS = {
    r"^PostgreSQL: ": "",
    r"or pass replace => true": "or tick “Replace the table if it exists”",
    r"Set task=, or choose": "Change “Kind of prediction”, or choose",
    r'use task="regression"': "set “Kind of prediction” to a number",
    r"leave case_id out": "leave the case id on automatic",
    r"The case_id": "The case id",
    r"use group_column": "choose a group column",
    r"Train one with oml\.train\.": "Start an experiment to make one.",
    r" Name another with schema= or search_path, or ask": " Ask",
    r" oml\.deploy takes any version\.": "",
    r"Give score_table another name": "Choose another name",
    r"(?<=has been removed\.)": " Install it again with: oml-pg init",
}


def plain(error: object) -> str:
    message = str(error)
    for pattern, replacement in _REWORDINGS.items():
        message = re.sub(pattern, replacement, message)
    # A table's or a column's name keeps its case.
    return re.sub("^(permission|could|cannot|invalid) ", lambda m: m[0].capitalize(), message)


def algorithm(name: str) -> str:
    return ALGORITHMS.get(name) or name.replace("_", " ").capitalize()


def figure(value: object) -> str:
    """About four digits, and every digit before the point."""
    match value:
        case None:
            return "\N{EN DASH}"
        case bool():
            return str(value).lower()
        case datetime():
            return f"{value:%Y-%m-%d %H:%M}"
        case date():
            return value.isoformat()
        case timedelta():
            return str(timedelta(seconds=round(value.total_seconds())))
        case int():
            return f"{value:,}"
        case float() if math.isnan(value):
            return figure(None)
        case float():
            return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"
    return str(value)


def label(value: object) -> str:
    """A class, which is never rounded."""
    return figure(value) if isinstance(value, bool) else str(value)


def score(value: float | None) -> str:
    """With a fixed number of decimals, so that a column of scores lines up."""
    return f"{value:.4f}" if value is not None and 0.01 <= abs(value) < 100 else figure(value)


def percent(share: float | None) -> str:
    if share is None or math.isnan(share):
        return figure(None)
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return f"{share:.1%}".replace(".0%", "%")


def moment(value: datetime | None) -> str:
    """In this machine's time zone."""
    if value is None:
        return figure(None)
    return f"{datetime.fromtimestamp(value.timestamp()).astimezone():%Y-%m-%d %H:%M %Z}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return figure(None)
    if seconds < 60:
        return f"{max(seconds, 0):.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def settings(given: dict[str, object]) -> str:
    return ", ".join(f"{name} {figure(value)}" for name, value in given.items()) or "defaults"


def step(message: str) -> str:
    """A line of a job's progress, without its time."""
    line = re.sub(r"^\[[ \d.]+ s\] ", "", message)
    return "Trying algorithms and their settings." if line.startswith("trial ") else line


def verdict(model: oml.Model) -> str:
    if model.score_source not in ("holdout", "cross_validation"):
        return "It has no score on rows that it did not learn from."
    rows = "held-out rows" if model.score_source == "holdout" else "cross-validated rows"
    return (
        f"{model.metric} {score(model.metrics[model.metric])} on {rows}. "
        f"A constant answer scores {score(model.baseline_score)}."
    )


FILTERS: dict[str, Callable[..., Any]] = {
    function.__name__: function
    for function in (
        *(plain, algorithm, settings, step, verdict),
        *(figure, label, score, percent, moment, duration, counted),
    )
}
