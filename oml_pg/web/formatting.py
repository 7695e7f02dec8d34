"""Figures, names and errors as people read them."""

import math
import re
from collections.abc import Callable
from datetime import date, datetime, timedelta
from typing import Any

import oml_pg as oml
from oml_pg.errors import Error, Term, in_python
from oml_pg.report.formatting import Measure, algorithm

DONE = {
    "deployed": "The version is deployed. Queries use it from now on.",
    "rolled_back": "Rolled back. Queries use the earlier version from now on.",
    "scheduled": "The schedule is saved.",
    "unscheduled": "The schedule is removed.",
}
KINDS = {
    "train": "Training",
    "apply": "Scoring",
    "register": "Registration",
    "cluster": "Clustering",
    "refresh": "Refreshing",
}
HINTS = {
    "text": "Text",
    "timestamp": "A date and time, such as 2025-03-31 14:30",
    "time": "A time, such as 14:30",
    "interval": "A duration, such as 3 days",
    "money": "An amount",
    "json": 'JSON, such as {"key": 1}',
    "vector": "Numbers, such as {1.5,2}",
    "tags": "Tags, such as {red,green}",
}
# The forms' labels for options and their buttons for calls. What they lack keeps Python's name.
_LABELS = {
    "algorithms": "Algorithms",
    "append": "Keep the earlier scores",
    "case_id": "Case id",
    "deploy": "Deploy",
    "group_column": "Group column",
    "max_trials": "Most trials",
    "metric": "Metric",
    "replace": "Replace the earlier scores",
    "source": "Learn from",
    "target": "Column to predict",
    "task": "Kind of prediction",
    "time_budget": "Time limit in seconds",
    "time_column": "Time column",
    "train": "New experiment",
}
_WORDS = {"frame": "table", "pass": "tick"}


def on_a_page(term: Term) -> str:
    if term.kind == "metric":
        return metric(term.name)
    if term.kind == "word":
        return _WORDS[term.name]
    if term.name not in _LABELS:
        return in_python(term)
    chosen = "" if term.value is None or term.value is True else f" set to {term.value}"
    return f"“{_LABELS[term.name]}”{chosen}"


def plain(error: Error) -> str:
    # The pages list the tables themselves, so they need no advice on naming one.
    return (error.cause if error.option == "table" else error).worded(on_a_page)


def by_title(algorithms: list[str]) -> list[str]:
    return sorted(algorithms, key=algorithm)


def metric(name: str) -> str:
    return Measure.of(name).title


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


def measurement(value: object, step: float | None = None) -> str:
    """A column's value, with the digits that tell it from one `step` away. Else with all."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return figure(value)
    if step and value:
        digits = math.floor(math.log10(abs(value))) - math.floor(math.log10(step)) + 2
        whole_digits = len(f"{abs(value):.0f}") if abs(value) < 1e15 else 0
        value = float(f"{value:.{max(4, digits, whole_digits)}g}")
    # No comma in four digits, which are often a year.
    return f"{value:{',' if abs(value) >= 10_000 else ''}.15g}"


def bar_width(column: dict[str, Any]) -> float | None:
    """The width of a bar in a profiled column's histogram, if it holds numbers."""
    if not isinstance(column["min"], int | float):
        return None
    return float(column["max"] - column["min"]) / len(column["histogram"])


def label(value: object) -> str:
    """A class, which is never rounded."""
    return figure(value) if isinstance(value, bool) else str(value)


def ends(low: object, high: object, step: float | None) -> list[str]:
    """Of an axis. The time of day is left out where it says little."""
    if isinstance(low, datetime) and isinstance(high, datetime) and (high - low).days > 2:
        low, high = low.date(), high.date()
    return [measurement(low, step), measurement(high, step)]


def score(value: float | None, metric: str) -> str:
    return figure(None) if value is None else Measure.of(metric).text(value)


def ranking_score(value: float | None, measure: Measure) -> str:
    """With more decimals, and a fixed number, so that close trials differ and line up."""
    shown = None if value is None else measure.value(value)
    return f"{shown:.4f}" if shown is not None and 0.01 <= abs(shown) < 1000 else figure(shown)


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
    if model.task == "anomaly":
        return f"It flags scores above {model.threshold:.4g}."
    if model.score_source not in ("holdout", "cross_validation"):
        return "It has no score on rows that it did not learn from."
    rows = "held-out rows" if model.score_source == "holdout" else "cross-validated rows"
    return (
        f"{metric(model.metric)} {score(model.metrics[model.metric], model.metric)} on {rows}. "
        f"{model.baseline.capitalize()} scores {score(model.baseline_score, model.metric)}."
        + " The model is not clearly better than that."
        * (not model.beats_baseline)
    )


FILTERS: dict[str, Callable[..., Any]] = {
    function.__name__: function
    for function in (
        *(plain, algorithm, metric, ranking_score, settings, step, verdict),
        *(figure, measurement, label, score, percent, moment, duration, counted),
    )
}
