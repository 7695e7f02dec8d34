"""Jobs and workers, and one job's live leaderboard."""

from itertools import dropwhile
from typing import Any

from fastapi import Response

import oml_pg as oml
from oml_pg.catalog.jobs import listing
from oml_pg.catalog.records import JobRecord
from oml_pg.db.session import current_session
from oml_pg.errors import DataError, NotFoundError
from oml_pg.report.formatting import Measure
from oml_pg.web.formatting import on_a_page
from oml_pg.web.requests import PAGE_SIZE, PageRequest, Pages, records, url
from oml_pg.web.tables import size_of

pages = Pages()
_SHOWN_MESSAGES = 500


@pages.get("/jobs")
def job_list(request: PageRequest) -> Response:
    skip = (request.page - 1) * PAGE_SIZE
    jobs = records(listing(current_session(), "jobs", PAGE_SIZE + 1, skip, on_a_page))[::-1]
    return request.render(
        "jobs",
        jobs=jobs[:PAGE_SIZE],
        has_more=len(jobs) > PAGE_SIZE,
        workers=[worker for worker in records(oml.workers()) if worker["alive"]],
    )


@pages.get("/job")
def job_page(request: PageRequest) -> Response:
    job = _job(request)
    record, trials, messages = job.record, job.leaderboard, job.messages
    made, listed = None, {}
    if record.version is not None:
        made = oml.load(record.model, record.version, schema=record.schema_name)
        versions = records(oml.model_versions(made.name, schema=made.schema))
        listed = next(row for row in versions if row["version"] == made.version)
    ranked = trials.assign(rank=range(1, len(trials) + 1))
    if not request.text("all"):
        ranked = ranked.drop_duplicates("algorithm")
    shown, has_more = request.page_of(records(ranked))
    return request.render(
        "job",
        job=record,
        model=made,
        weakness=listed.get("baseline_warning"),
        scores=_scores(record) if record.kind == "apply" else None,
        trials=shown,
        has_more=has_more,
        n_trials=len(trials),
        n_listed=len(ranked),
        measure=Measure.of(record.metric or "Score"),
        messages=messages[-_SHOWN_MESSAGES:],
    )


def _scores(job: JobRecord) -> dict[str, Any] | None:
    """A finished job's score table: its size, and the order that puts the riskiest cases first."""
    if job.status != "succeeded":
        return None
    schema, table = job.options["schema"], job.options["table"]
    try:
        columns = records(oml.browse.columns(oml.sync(schema, table=table)))
    except (NotFoundError, DataError):  # It was dropped since, or is another role's.
        return None
    # The columns before `prediction` are the source's.
    own = dropwhile(lambda column: column["column"] != "prediction", columns)
    numbers = [c["column"] for c in own if c["type"] == "float8" and c["column"] != "confidence"]
    order = {"sort": numbers[-1], "descending": 1} if numbers else {}
    return {"size": size_of(schema, table), "order": order}


@pages.post("/job/cancel", form=job_page)
def cancel_job(request: PageRequest) -> str:
    job = _job(request)
    job.cancel()
    return url("/job", id=job.id)


def _job(request: PageRequest) -> oml.Job:
    if (job_id := request.count("id", "A job's id")) is None:
        raise NotFoundError("The address names no job.")
    return oml.Job(job_id)
