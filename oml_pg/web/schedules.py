"""A model's schedules."""

from functools import cache
from typing import Any
from zoneinfo import available_timezones

from fastapi import Response

import oml_pg as oml
from oml_pg.db.quoting import identifier
from oml_pg.errors import NotFoundError
from oml_pg.web.models import Shown, chosen_source
from oml_pg.web.requests import PageRequest, Pages, records

pages = Pages()
_WITHOUT_A_FIELD = {"min_drop", "scores", "labels", "performance"}


@pages.get("/model/schedule")
def schedule_page(request: PageRequest) -> Response:
    shown = Shown.of(request)
    schedule = oml.find_schedule(shown.model.name, schema=shown.model.schema)
    model = {"model": shown.model.name, "schema_name": shown.model.schema, "kind": "apply"}
    scorings = [one for one in records(oml.schedules()) if model.items() <= one.items()]
    return shown.render(
        "schedule",
        schedule=schedule and _with_runs(schedule),
        scorings=list(map(_with_runs, scorings)),
        tables=records(oml.browse.tables()),
        zones=_zones(),
    )


def _with_runs(schedule: dict[str, Any]) -> dict[str, Any]:
    ids = filter(None, (schedule.get(key) for key in ("last_job_id", "last_scoring_job_id")))
    coming = oml.browse.next_runs(schedule["cron"], schedule["time_zone"])
    return schedule | {
        "coming": coming,
        "is_overdue": schedule["next_run_at"] < coming[0],
        "last_jobs": [job for job_id in ids if (job := _record(int(job_id)))],
    }


def _record(job_id: int) -> object:
    try:
        return oml.Job(job_id).record
    except NotFoundError:  # Finished jobs may be deleted.
        return None


@cache
def _zones() -> list[str]:
    return ["UTC", *sorted(z for z in available_timezones() if "/" in z and "Etc/" not in z)]


@pages.post("/model/schedule", form=schedule_page)
def set_schedule(request: PageRequest) -> str:
    shown = Shown.of(request)
    name, schema = shown.model.name, shown.model.schema
    # What was set in Python or SQL, and has no field here, stays.
    before = oml.find_schedule(name, schema=schema) or {}
    score_table = identifier(*to) if (to := request.destination("score_table", schema)) else None
    oml.schedule(
        name,
        request.text("cron").strip(),
        time_zone=request.text("time_zone").strip() or "UTC",
        min_new_rows=request.count("min_new_rows", "The number of new rows"),
        min_drift=request.number("min_drift", "The drift"),
        score_table=score_table,
        score_source=before.get("score_source") if score_table else None,
        source=chosen_source(request) or before.get("source"),
        schema=schema,
        **{key: before[key] for key in before.keys() & _WITHOUT_A_FIELD},
        **{k: v for k, v in before.get("options", {}).items() if k not in ("name", "schema")},
    )
    return shown.url("/model/schedule", done="scheduled")


@pages.post("/model/unschedule", form=schedule_page)
def remove_schedule(request: PageRequest) -> str:
    shown = Shown.of(request)
    oml.unschedule(shown.model.name, schema=shown.model.schema)
    return shown.url("/model/schedule", done="unscheduled")


@pages.post("/model/unschedule_apply", form=schedule_page)
def remove_scoring_schedule(request: PageRequest) -> str:
    shown = Shown.of(request)
    oml.unschedule_apply(shown.model.name, request.text("scored"), schema=shown.model.schema)
    return shown.url("/model/schedule", done="unscheduled")
