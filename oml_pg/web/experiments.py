"""The form that becomes a training job."""

import re
from typing import Any

from fastapi import Response
from starlette.datastructures import FormData

import oml_pg as oml
from oml_pg.errors import OptionError
from oml_pg.web.requests import PageRequest, Pages, records, url

pages = Pages()
_COLUMN_OPTIONS = ("case_id", "time_column", "group_column")


@pages.get("/experiment")
def experiment_form(request: PageRequest) -> Response:
    if (named := request.table()) is None:
        return request.render("choose_table", tables=records(oml.browse.tables()))
    schema, table = named
    columns = request.quickly(lambda: records(oml.browse.columns(oml.sync(schema, table=table))))
    lost = []
    if columns and (earlier := request.count("like", "A job's id")):
        job = oml.Job(earlier)
        request.form = _filled_like(job, [column["column"] for column in columns])
        lost = [name for name, value in job.code.options.items() if _is_lost(name, value)]
    choices = oml.browse.choices()
    return request.render(
        "experiment", schema=schema, table=table, columns=columns, choices=choices, lost=lost
    )


def _is_lost(option: str, value: Any) -> bool:
    """Whether the form has no field that can hold it."""
    if option == "roles":
        return set(value.values()) != {"ignore"}
    if option in _COLUMN_OPTIONS:
        return isinstance(value, list) and len(value) > 1
    return option not in ("task", "metric", "algorithms", "time_budget", "max_trials")


def _filled_like(job: oml.Job, columns: list[str]) -> FormData:
    record = job.record
    roles = record.options.get("roles") or {}
    listed = record.options.get("features") or columns
    used = [name for name in columns if name in listed and roles.get(name) != "ignore"]
    more = {"name": record.model, "columns": used}
    if record.options.get("time_column") is record.options.get("group_column") is False:
        more |= {"random_split": "on", "time_column": "", "group_column": ""}
    return FormData(
        [
            (option, str(value))
            for option, given in (record.options | more).items()
            for value in (given if isinstance(given, list) else [given])
            if value is not None
        ]
    )


@pages.post("/experiment", form=experiment_form)
def start_experiment(request: PageRequest) -> str:
    if (named := request.table()) is None:
        raise OptionError("Choose a table.")
    frame = oml.sync(named[0], table=named[1])
    # A browser sends every line break as CR LF.
    as_sent = {re.sub(r"\r\n?|\n", "\r\n", name): name for name in frame.columns}

    def column(sent: str) -> str:
        return as_sent.get(sent, sent)

    if not (target := column(request.text("target"))):
        raise OptionError("Choose the column to predict.")
    special: dict[str, Any] = {o: column(request.text(o)) or None for o in _COLUMN_OPTIONS}
    if request.text("random_split"):
        special |= {option: special[option] or False for option in ("time_column", "group_column")}
    ticked = set(map(column, request.texts("columns")))
    if not ticked and not request.text("lists_columns"):  # A script that names only the target.
        ticked = set(frame.columns)
    others = [name for name in frame.columns if name not in (target, *special.values())]
    if ticked.isdisjoint(others):
        raise OptionError("Tick at least one column to learn from, other than the one to predict.")
    job = oml.submit(
        frame,
        target,
        name=request.text("name").strip() or None,
        roles={name: "ignore" for name in others if name not in ticked} or None,
        task=request.text("task") or None,
        metric=request.text("metric") or None,
        algorithms=request.texts("algorithms") or None,
        time_budget=request.number("time_budget", "The time limit"),
        max_trials=request.count("max_trials", "The number of trials"),
        **special,
    )
    return url("/job", id=job.id)
