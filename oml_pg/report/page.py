"""Fills the report's template. Jinja's autoescape is the one way by which text enters it."""

import math
import os
import re
from datetime import UTC
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from oml_pg.errors import OptionError
from oml_pg.metrics.decision import describe_rule
from oml_pg.report import effects, figures, forecasts, formatting, tables, thresholds
from oml_pg.report.formatting import Measure
from oml_pg.report.subject import Subject
from oml_pg.task import TASKS

# Control characters, and those that would turn the rest of a line around.
_UNSEEN = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_LEASED_NAME = re.compile("oml_scratch_[0-9a-f]{32}")
_LONGEST_LABEL = 64
_OTHER_METRICS = (
    *("accuracy", "balanced_accuracy", "roc_auc", "precision", "recall", "f1", "neg_log_loss"),
    *("r2", "neg_mean_absolute_error", "neg_median_absolute_error", "neg_root_mean_squared_error"),
)
_FRAME = Markup(
    '<iframe sandbox title="Model report" srcdoc="{}" style="width: 100%; height: 640px;'
    ' border: 1px solid #dde2e9; box-sizing: border-box; resize: vertical"></iframe>'
)


def _visible(value: object) -> object:
    if isinstance(value, Markup) or not isinstance(value, str):
        return value
    return _UNSEEN.sub(lambda found: ascii(found[0])[1:-1], value)


def _label(text: str) -> str:
    """A class can be a whole paragraph. Its two ends best tell it from the others."""
    if len(text) > _LONGEST_LABEL:
        return f"{text[: _LONGEST_LABEL - 20]}…{text[-19:]}"
    return text if text.strip() else f"({'blank' if text else 'empty'})"


_TEMPLATES = Environment(
    loader=PackageLoader("oml_pg.report"),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_visible,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals["tasks"] = TASKS
_TEMPLATES.filters.update(
    number=formatting.number,
    percent=formatting.percent,
    duration=formatting.duration,
    algorithm=formatting.algorithm,
    as_score=lambda score, measure: measure.text(score),
    label=_label,
    count="{:,}".format,
)
_TEMPLATES.tests["finite"] = math.isfinite


def render(model: Subject) -> str:
    if not TASKS[model.task].scores_rows:
        return _render_forecaster(model)
    measure, trials, importance = Measure.of(model.metric), model.leaderboard, model.importance
    confusion = tables.confusion(model.chart_data.get("confusion"))
    is_binary = confusion is not None and len(confusion.classes) == 2
    positive = f"“{_label(confusion.classes[1])}”" if confusion and is_binary else None
    if not confusion and "lift" in model.chart_data:
        positive = f"“{_label(str(model.positive))}”"
    return _TEMPLATES.get_template("report.html").render(
        _common_values(model, measure),
        score=model.metrics.get(model.metric, math.nan),
        verdict=formatting.verdict(model),
        doubts=tables.doubts(model),
        other_metrics=[
            (Measure.of(name), model.metrics[name])
            for name in _OTHER_METRICS
            if name in model.metrics and name != model.metric
        ],
        confusion=confusion,
        positive=positive,
        plots=list(figures.performance(model.chart_data, positive)),
        rule=describe_rule(model.decision_rule, model.outcome.to_json() if model.outcome else None),
        threshold_plots=list(thresholds.plots(model, str(positive))),
        top_lifts=thresholds.lift_at_the_top(model),
        clusters=tables.largest_clusters(model.cluster_sizes),
        n_columns=len(importance),
        columns=tables.leading_columns(importance),
        effects=effects.panels(model),
        n_trials=len(trials),
        n_unfinished=int((trials["status"] != "succeeded").sum()),
        trials=tables.leading_trials(trials),
        progress=figures.search_progress(model.score_history, measure),
    )


def _common_values(model: Subject, measure: Measure) -> dict[str, object]:
    return {
        "model": model,
        "is_named": not _LEASED_NAME.fullmatch(model.name),
        "deployed": model.deployed,
        "held_back": model.held_back,
        "created_at": model.created_at.astimezone(UTC),
        "measure": measure,
        "comparison": figures.against_baseline(model, measure),
        "left_out": tables.left_out(model),
    }


def _render_forecaster(model: Subject) -> str:
    measure, charts = Measure.of(model.metric), model.chart_data["latest"]["charts"]
    return _TEMPLATES.get_template("forecast.html").render(
        _common_values(model, measure),
        score=model.metrics[model.metric],
        verdict=forecasts.verdict(model),
        series_plots=[forecasts.series_plot(place, one) for place, one in enumerate(charts)],
        step_plots=forecasts.step_plots(model.chart_data["by_step"]),
        trials=tables.leading_trials(model.leaderboard),
    )


def write(model: Subject, path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise OptionError(f"{path!r} is no file name. Give one such as 'report.html'.")
    file, page = Path(os.path.expanduser(path)), render(model)  # noqa: PTH111 (never raises)
    try:
        if file.is_file() and not _may_overwrite(file):
            raise OptionError(f"{file} exists and is no report. Choose another name, or delete it.")
        file.write_bytes(page.encode())
    except OSError as error:
        raise OptionError(f"Cannot write {file}: {error.strerror}.") from error
    return file


def _may_overwrite(file: Path) -> bool:
    with file.open("rb") as opened:
        start = opened.read(2000)
    return not start or b": model report</title>" in start


def framed(model: Subject) -> str:
    """For a notebook. The frame keeps the two pages' styles apart."""
    return str(_FRAME.format(render(model)))
