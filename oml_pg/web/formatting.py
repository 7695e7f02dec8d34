"""Figures, names and errors as people read them."""

import math
import re
from collections.abc import Callable
from datetime import date, datetime, timedelta
from typing import Any

from cronsim import CronSim, CronSimError

import oml_pg as oml
from oml_pg.errors import Error, Term, in_python, setting
from oml_pg.metrics.table import METRICS
from oml_pg.report.formatting import Measure, algorithm

DONE = {
    "loaded": "The file is loaded.",
    "deployed": "The version is deployed. Queries use it from now on.",
    "rolled_back": "Rolled back. Queries use the earlier version from now on.",
    "decided": "A new version with this rule is deployed. Versions can roll it back.",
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
LABELS = {
    "algorithms": "Algorithms",
    "append": "Keep the earlier scores",
    "at": "As of",
    "case_id": "Case id",
    "column": "Column to add up",
    "costs": "Costs",
    "cron": "When",
    "deploy": "Deploy",
    "entities": "Rows that count",
    "features": "Columns to learn from",
    "flag_rate": "Share to flag",
    "keep": "Columns to keep",
    "label_case_id": "Case id in the labels",
    "label_time": "When a label became known",
    "labels": "Labels",
    "max_predict_ms": "Most milliseconds to score a row",
    "on": "Linking column",
    "outcome": "What to predict",
    "positive": "Positive class",
    "related": "Tables to learn from",
    "threshold": "Threshold",
    "time_gap": "Gap before the test rows",
    "time_zone": "Time zone",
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
    # Of a forecast.
    "aggregate": "A period's rows give their",
    "frequency": "Period",
    "gaps": "A period without a row is",
    "horizon": "Periods ahead",
    "known": "Known ahead",
    "series": "One series for each",
    # Of a file.
    "date_format": "Date format",
    "dbtypes": "Type",
    "decimal": "Decimal mark",
    "delimiter": "Delimiter",
    "encoding": "Encoding",
    "existing": "If the table exists",
    "fix_names": "Repair the names",
    "footer": "Lines to leave out at the end",
    "header": "The first row has the names",
    "null": "Texts that mean no value",
    "quote": "Quotation mark",
    "sheet": "Sheet",
    "skip": "Lines to skip at the top",
    "thousands": "Thousands mark",
}
FILE_TYPES = ["text", "integer", "float", "boolean", "date", "time", "timestamp", "timestamptz"]
_NUMBER_TYPES = {"int2", "int4", "int8", "float4", "float8", "numeric"}
_CRON_WORDS = {"@hourly": "Every hour", "@weekly": "At 00:00 on Sunday"}
_CRON_WORDS |= dict.fromkeys(("@daily", "@midnight"), "At 00:00 every day")
_CRON_WORDS |= dict.fromkeys(("@yearly", "@annually"), "At 00:00 on January 1")
_CRON_WORDS |= {"@monthly": "At 00:00 on the first day of every month"}
# Advice that the catalog keeps in Python's names, and the same in those of the forms.
_ADVICE = {
    r"\(keep=\[.*?\] keeps it\)": f"(to use it, tick it under “{LABELS['keep']}”)",
    r"\((time|group)_column=False gives it\)": "(“Split at random” gives it)",
    r"the outcome's entities='all'": f"“{LABELS['entities']}” set to all",
    r"ask for the metric rmsse, which gives means": "set “Each forecast is a” to mean",
}
_NUMBERS = r"( -?\d\S*(( against| to|, and) -?\d\S*)*)?"
_SCORES = re.compile(rf"\b(?P<name>{'|'.join(METRICS)}|neg_mase|neg_rmsse)\b(?P<scores>{_NUMBERS})")
_OF_THE_TABLE = ("schema", "append", "replace")
_WORDS = {"frame": "table", "pass": "tick"}


def on_a_page(term: Term) -> str:
    if term.kind == "metric":
        return metric(term.name)
    if term.kind == "word":
        return _WORDS[term.name]
    if term.kind == "load":
        given = (setting(*pair) for pair in term.value[1].items() if pair[0] not in _OF_THE_TABLE)
        return ", ".join(map(on_a_page, given))
    if term.name not in LABELS:
        return in_python(term)
    is_ticked = term.value is True and term.name not in ("header", "fix_names")
    chosen = "" if term.value is None or is_ticked else f" set to {_as_typed(term.value)}"
    return field_label(term.name) + chosen


def field_label(name: str) -> str:
    return f"“{LABELS[name]}”"


def _as_typed(value: object) -> str:
    match value:
        case bool():
            return "yes" if value else "no"
        case dict():
            return ", ".join(f"{_as_typed(one)} for {name}" for name, one in value.items())
        case list() | tuple():
            return ", ".join(map(_as_typed, value))
        case str() if len(value) == 1 and not value.isalnum():
            return "tab" if value == "\t" else f"“{value}”"
    return str(value)


def plain(error: Error) -> str:
    # The pages list the tables themselves, so they need no advice on naming one.
    worded = (error.cause if error.option == "table" else error).worded(on_a_page)
    return prose(worded).replace("pass “", "use “").replace("Pass “", "Use “")


def prose(stored: str) -> str:
    """A sentence that the catalog keeps as text, and so has in Python's names."""
    for pattern, advice in _ADVICE.items():
        stored = re.sub(pattern, advice, stored)
    return _SCORES.sub(_said, stored)


def _said(found: re.Match[str]) -> str:
    measure, scores = Measure.of(found["name"]), found["scores"]
    if "_" not in found["name"] and not scores:  # Such as "accuracy", which is a plain word too.
        return found[0]
    return measure.title + (re.sub(r"(?<= )-", "", scores) if measure.is_error else scores)


def cron(text: str) -> str:
    """In words."""
    try:
        return _CRON_WORDS.get(text.strip().lower()) or CronSim(text, datetime.min).explain()
    except CronSimError:  # The catalog takes a few forms more, such as fri-sun.
        return f"At the times of {text}"


def is_number_type(name: str) -> bool:
    return name in _NUMBER_TYPES


def short_number(text: str) -> str:
    """A cell without the far digits of a computed fraction. Up to eight decimals stay as typed."""
    whole = text.partition(".")[0]
    if len(whole) > 9 or not re.fullmatch(r"-?\d+\.\d{9,}(e[-+]\d+)?", text):
        return text
    return f"{float(text):.{len(whole.lstrip('-0')) + 5}g}"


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
    if step and value and math.isfinite(value + step):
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
    return figure(None) if value is None or math.isnan(value) else Measure.of(metric).text(value)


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
    line = prose(re.sub(r"^\[[ \d.]+ s\] ", "", message))
    return "Trying algorithms and their settings." if line.startswith("trial ") else line


def verdict(model: oml.Model) -> str:
    if model.task == "anomaly":
        share = percent(1 - float(model.threshold or 0))
        return f"It flags scores above {model.threshold:.4g}: up to {share} of the training rows."
    if model.score_source not in ("holdout", "cross_validation"):
        return "It has no score on rows that it did not learn from."
    rows = "held-out rows" if model.score_source == "holdout" else "cross-validated rows"
    return (
        f"{metric(model.metric)} {score(model.metrics[model.metric], model.metric)} on {rows}. "
        f"{model.baseline.capitalize()} scores {score(model.baseline_score, model.metric)}."
    )


FILTERS: dict[str, Callable[..., Any]] = {
    function.__name__: function
    for function in (
        *(is_number_type, short_number, prose, cron),
        *(plain, algorithm, metric, ranking_score, settings, step, verdict),
        *(figure, measurement, label, score, percent, moment, duration, counted),
    )
}
