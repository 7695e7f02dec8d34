"""The form that becomes a training job. It starts from a question."""

import re
from collections.abc import Callable
from typing import Any

from fastapi import Response
from starlette.datastructures import FormData

import oml_pg as oml
from oml_pg.catalog.records import JobRecord
from oml_pg.errors import NotFoundError, OptionError
from oml_pg.frame.proxy import plan_of
from oml_pg.training.run import name_stem
from oml_pg.web import outcomes
from oml_pg.web.requests import PageRequest, Pages, records, url

pages = Pages()
QUESTIONS = {
    "column": ("Predict a column", "From the others"),
    "outcome": ("Predict what will happen", "From events"),
    "forecast": ("Forecast", "A number, over time"),
    "anomaly": ("Find unusual rows", "With no known answers"),
}
_COLUMN_OPTIONS = ("case_id", "time_column", "group_column")
_PLAIN_OPTIONS = ("task", "metric", "positive", "time_gap")
_OF_PERIODS = ("frequency", "aggregate", "gaps", "metric")
_SHARED = {"roles", "keep", "time_budget", "max_trials", "max_predict_ms"}
_HELD = {
    "column": {*_SHARED, *_COLUMN_OPTIONS, *_PLAIN_OPTIONS, "algorithms"},
    "outcome": {*_SHARED, "outcome", "related", "algorithms", "metric"},
    "forecast": {*_OF_PERIODS, "time_column", "horizon", "series", "known", "time_budget"},
    "anomaly": {"roles", "keep", "time_budget", "task", "case_id", "flag_rate"},
}
"""The options that each question's form has a field for."""


@pages.get("/experiment")
def experiment_form(request: PageRequest) -> Response:
    if (named := request.table()) is None:
        return request.render("choose_table", tables=records(oml.browse.tables()))
    schema, table = named

    def read() -> dict[str, Any]:
        frame, lost = oml.sync(schema, table=table), []
        if earlier := request.count("like", "A job's id"):
            job = oml.Job(earlier)
            request.form = _filled_like(job.record, frame)
            lost = [k for k, v in job.code.options.items() if _is_lost(_question(request), k, v)]
        more = outcomes.choices(request, frame) if _question(request) == "outcome" else {}
        return {"columns": records(oml.browse.columns(frame)), "lost": lost, **more}

    found = request.quickly(read)
    return request.render(
        f"experiment_{_question(request)}",
        question=_question(request),
        questions=QUESTIONS,
        schema=schema,
        table=table,
        choices=oml.browse.choices(),
        **(found or {"columns": None}),
    )


def _question(request: PageRequest) -> str:
    if (question := request.text("question", "column")) not in QUESTIONS:
        raise NotFoundError(f"There is no kind of experiment called {question!r}.")
    return question


def _is_lost(question: str, option: str, value: Any) -> bool:
    """Whether the form has no field that can hold it."""
    if option not in _HELD[question]:
        return True
    if option == "roles":
        return set(value.values()) != {"ignore"}
    if option == "outcome":
        return outcomes.is_lost(value)
    return option in _COLUMN_OPTIONS and isinstance(value, list) and len(value) > 1


def _filled_like(job: JobRecord, frame: oml.DataFrame) -> FormData:
    options, target = job.options, job.options.get("target")
    roles = (options.get("roles") or {}) | {target: "ignore"}
    listed = options.get("features") or frame.columns
    used = [name for name in frame.columns if name in listed and roles.get(name) != "ignore"]
    # A name that was made from the target must follow another target.
    stem = name_stem(plan_of(frame)[0], target or str(options.get("task")))
    is_automatic = re.fullmatch(rf"{re.escape(stem)}(_\d+)?", job.model) and job.version in (
        None,
        1,
    )
    more = {"name": None if is_automatic else job.model, "columns": used, "lists_columns": "yes"}
    if options.get("time_column") is options.get("group_column") is False:
        more |= {"random_split": "on", "time_column": "", "group_column": ""}
    if options.get("outcome"):
        more |= {"question": "outcome", **outcomes.fields(options)}
    elif options.get("task") == "forecast":
        more["question"] = "forecast"
    elif options.get("task") == "anomaly":
        rate = options.get("flag_rate")
        more |= {"question": "anomaly", "percent": rate and f"{100 * rate:g}"}
    return FormData(
        [
            (option, str(value))
            for option, given in (options | more).items()
            for value in (given if isinstance(given, list) else [given])
            if value is not None and value is not False
        ]
    )


@pages.post("/experiment", form=experiment_form)
def start_experiment(request: PageRequest) -> str:
    if (named := request.table()) is None:
        raise OptionError("Choose a table.")
    frame, question = oml.sync(named[0], table=named[1]), _question(request)
    # A browser sends every line break as CR LF.
    as_sent = {re.sub(r"\r\n?|\n", "\r\n", name): name for name in frame.columns}

    def column(sent: str) -> str:
        return as_sent.get(sent, sent)

    if question == "forecast":
        return url("/job", id=_forecast(request, frame, column).id)
    options: dict[str, Any] = {o: column(request.text(o)) or None for o in _COLUMN_OPTIONS}
    target = column(request.text("target")) or None
    if question == "column" and not target:
        raise OptionError("Choose the column to predict.")
    if request.text("random_split"):
        options |= {option: options[option] or False for option in ("time_column", "group_column")}
    ticked = set(map(column, request.texts("columns")))
    if not ticked and not request.text("lists_columns"):  # A script that names only the target.
        ticked = set(frame.columns)
    others = [name for name in frame.columns if name not in (target, *options.values())]
    if question == "outcome":
        options |= outcomes.options(request, frame)
    elif ticked.isdisjoint(others):
        raise OptionError("Tick at least one column to learn from, other than the one to predict.")
    options |= {option: request.text(option).strip() or None for option in _PLAIN_OPTIONS}
    if question == "anomaly":
        options |= {"task": "anomaly", "flag_rate": request.share("percent", "The share to flag")}
    job = oml.submit(
        frame,
        target,
        name=request.text("name").strip() or None,
        roles={name: "ignore" for name in others if name not in ticked} or None,
        keep=list(map(column, request.texts("keep"))) or None,
        algorithms=request.texts("algorithms") or None,
        time_budget=request.number("time_budget", "The time limit"),
        max_trials=request.count("max_trials", "The number of trials"),
        max_predict_ms=request.number("max_predict_ms", "The time to score a row"),
        **options,
    )
    return url("/job", id=job.id)


def _forecast(request: PageRequest, frame: oml.DataFrame, column: Callable[[str], str]) -> oml.Job:
    target, time = (column(request.text(name)) for name in ("target", "time_column"))
    horizon = request.count("horizon", "The number of periods")
    if not (target and time and horizon):
        raise OptionError("Choose the column to forecast, its time, and how many periods ahead.")
    options: dict[str, Any] = {n: request.text(n).strip() or None for n in ("name", *_OF_PERIODS)}
    options |= {name: [*map(column, request.texts(name))] or None for name in ("series", "known")}
    options["time_budget"] = request.number("time_budget", "The time limit")
    return oml.submit_forecast(frame, target, time_column=time, horizon=horizon, **options)
