"""Jobs and workers, and one job's live leaderboard."""

from fastapi import Response

import oml_pg as oml
from oml_pg.catalog.jobs import listing
from oml_pg.db.session import current_session
from oml_pg.errors import NotFoundError
from oml_pg.report.formatting import Measure
from oml_pg.web.formatting import on_a_page
from oml_pg.web.requests import PAGE_SIZE, PageRequest, Pages, records, url

pages = Pages()
_SHOWN_TRIALS, _SHOWN_MESSAGES = 25, 500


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
    made = None
    if record.version is not None:
        made = oml.load(record.model, record.version, schema=record.schema_name)
    return request.render(
        "job",
        job=record,
        model=made,
        trials=records(trials.head(_SHOWN_TRIALS)),
        n_trials=len(trials),
        measure=Measure.of(record.metric or "Score"),
        messages=messages[-_SHOWN_MESSAGES:],
    )


@pages.post("/job/cancel", form=job_page)
def cancel_job(request: PageRequest) -> str:
    job = _job(request)
    job.cancel()
    return url("/job", id=job.id)


def _job(request: PageRequest) -> oml.Job:
    if (job_id := request.count("id", "A job's id")) is None:
        raise NotFoundError("The address names no job.")
    return oml.Job(job_id)
