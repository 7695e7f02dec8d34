"""The models, and a model's report, versions, schedule and code."""

import threading
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from itertools import groupby
from typing import Any

from fastapi import Response
from fastapi.responses import HTMLResponse

import oml_pg as oml
from oml_pg.db.quoting import identifier
from oml_pg.errors import NotFoundError, OptionError
from oml_pg.task import TASKS
from oml_pg.web import formatting
from oml_pg.web.auth import REPORT_POLICY
from oml_pg.web.requests import PAGE_SIZE, PageRequest, Pages, attachment, records, url

pages = Pages()
_TABS = {
    "Report": "/model",
    "Forecasts": "/model/forecasts",
    "Explain": "/model/explain",
    "Threshold": "/model/threshold",
    "Segments": "/model/segments",
    "Score a row": "/model/score",
    "Score a table": "/model/apply",
    "Over time": "/model/performance",
    "Drift": "/model/drift",
    "Schedule": "/model/schedule",
    "Versions": "/model/versions",
    "Code": "/model/code",
}
_drawing = threading.Lock()


@dataclass(frozen=True)
class Shown:
    """The version that the address names, else the deployed one, else the latest."""

    request: PageRequest
    model: oml.Model
    versions: list[dict[str, Any]]
    listed: dict[str, Any]

    @classmethod
    def of(cls, request: PageRequest) -> "Shown":
        if not (name := request.text("model")):
            raise NotFoundError("The address names no model.")
        schema = request.text("model_schema") or None
        versions = records(oml.model_versions(name, schema=schema))
        number = request.count("version", "A version") or _current(versions)["version"]
        for listed in versions:
            if listed["version"] == number:
                shown = cls(request, oml.load(name, number, schema=schema), versions, listed)
                for tab, path in _TABS.items():
                    if path == request.http.scope["path"] and not shown._suits(tab):
                        raise NotFoundError(f"This kind of model has no page “{tab}”.")
                return shown
        raise NotFoundError(f"The model {name!r} has no version {number}. It may have been pruned.")

    @property
    def chosen_version(self) -> str | None:
        """None to follow the deployed version, even if the address names that one."""
        return None if self.listed["deployed"] else self.request.text("version") or None

    def url(self, path: str, **parameters: object) -> str:
        """Another page of this model."""
        named = {"version": self.chosen_version} | parameters
        return url(path, model=self.model.name, model_schema=self.model.schema, **named)

    @property
    def as_in_form(self) -> oml.Model:
        """The version that the posted form was drawn for. Another may be deployed by now."""
        number = self.request.count("form_version", "A version")
        return oml.load(self.model.name, number, schema=self.model.schema) if number else self.model

    @property
    def job(self) -> oml.Job | None:
        return None if self.listed["job_id"] is None else oml.Job(self.listed["job_id"])

    @property
    def source(self) -> tuple[str, str] | None:
        """The table that it learned from."""
        reads = (job.record.reads if (job := self.job) else None) or {}
        return (reads["schema"], reads["table"]) if "table" in reads else None

    @property
    def threshold(self) -> float | None:
        """None unless the model decides by one."""
        task = TASKS[self.model.task]
        decides = task.has_classes and (task.has_target or task.gives_score)
        return self.model.threshold if decides else None

    @property
    def tabs(self) -> dict[str, str]:
        """The address of each page that suits the model."""
        return {name: self.url(path) for name, path in _TABS.items() if self._suits(name)}

    def _suits(self, tab: str) -> bool:
        task = TASKS[self.model.task]
        if not task.scores_rows:
            return tab in ("Report", "Forecasts", "Schedule", "Versions", "Code")
        if tab == "Threshold":
            return self.threshold is not None
        return task.has_target if tab in ("Segments", "Over time") else tab != "Forecasts"

    def render(self, template: str, **values: object) -> Response:
        return self.request.render(f"model_{template}", shown=self, model=self.model, **values)


def _current(newest_first: list[dict[str, Any]]) -> dict[str, Any]:
    return next((version for version in newest_first if version["deployed"]), newest_first[0])


@pages.get("/models")
def model_list(request: PageRequest) -> Response:
    by_model = groupby(records(oml.models()), lambda row: (row["schema_name"], row["model"]))
    listed, has_more = request.page_of([list(versions)[::-1] for _, versions in by_model])
    models = [_current(each) | {"n_versions": len(each), "newest": each[0]} for each in listed]
    return request.render("models", models=models, has_more=has_more)


@pages.get("/model")
def report_page(request: PageRequest) -> Response:
    return Shown.of(request).render("report")


@pages.get("/model/report")
def report(request: PageRequest) -> Response:
    shown = Shown.of(request)
    model, headers = shown.model, {"Content-Security-Policy": REPORT_POLICY}
    if request.text("download"):
        headers |= attachment(f"{model.name}-v{model.version}.html")
    # The SQL changes when the version is deployed, and when its table goes. A refresh redraws.
    state = shown.listed["created_at"], model.scoring_sql, str(model.chart_data.get("latest"))
    with _drawing:  # Matplotlib is not safe in threads.
        page = _report(model.name, model.schema, model.version, state)
    return HTMLResponse(page, headers=headers)


@lru_cache(maxsize=16)
def _report(name: str, schema: str, version: int, _state: tuple[datetime, str, str]) -> str:
    return oml.load(name, version, schema=schema).report()


@pages.get("/model/versions")
def versions_page(request: PageRequest) -> Response:
    shown = Shown.of(request)
    versions, has_more = request.page_of(shown.versions)
    decisions = oml.deployments(shown.model.name, schema=shown.model.schema)
    paired = records(decisions.dropna(subset=["challenger_score", "incumbent_score"]))
    return shown.render(
        "versions",
        versions=versions,
        has_more=has_more,
        decisions=records(decisions.head(PAGE_SIZE)),
        paired={decision["version"]: decision for decision in paired},
        tables=records(oml.browse.tables()),
    )


@pages.post("/model/deploy", form=versions_page)
def deploy(request: PageRequest) -> str:
    shown = Shown.of(request)
    if (number := request.count("deploy", "A version")) is None:
        raise OptionError("Choose the version to deploy.")
    oml.deploy(shown.model.name, number, schema=shown.model.schema)
    return shown.url("/model/versions", version=None, done="deployed")


@pages.post("/model/rollback", form=versions_page)
def roll_back(request: PageRequest) -> str:
    shown = Shown.of(request)
    # A second click, or a page that was left open, must not go further back than it said.
    target = next((v["version"] for v in shown.versions if v["is_rollback_target"]), None)
    if request.count("to", "A version") != target:
        raise OptionError("The deployed version has changed since this page was loaded.")
    oml.rollback(shown.model.name, schema=shown.model.schema)
    return shown.url("/model/versions", version=None, done="rolled_back")


@pages.post("/model/retrain", form=versions_page)
def retrain(request: PageRequest) -> str:
    model = Shown.of(request).model
    job = oml.retrain(model.name, source=chosen_source(request), schema=model.schema)
    return url("/job", id=job.id)


def chosen_source(request: PageRequest) -> str | None:
    return identifier(*named) if (named := request.table()) else None


@pages.get("/model/code")
def code_page(request: PageRequest) -> Response:
    shown = Shown.of(request)
    code, obstacle = None, "No job in this database made this version."
    try:
        code = job.code if (job := shown.job) else None
    except OptionError as error:
        obstacle = formatting.plain(error)
    return shown.render("code", code=code, obstacle=obstacle)
