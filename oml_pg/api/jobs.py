"""The Python API for jobs, workers and schedules."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import pandas as pd

from oml_pg.catalog import records, runs
from oml_pg.catalog.jobs import call, listing, wait_for
from oml_pg.db.leases import creation_schema
from oml_pg.db.session import Session, current_session
from oml_pg.frame.proxy import Proxy, plan_of
from oml_pg.training.progress import Listener, listener_for
from oml_pg.training.run import name_stem
from oml_pg.worker.snippets import Code, repeating_code
from oml_pg.worker.submit import changed_options, queue_scoring, queue_training


@dataclass(frozen=True)
class Job:
    """A row of `oml.jobs`. It goes on when this process ends."""

    id: int
    _session: Session = field(default_factory=current_session, repr=False)

    @property
    def status(self) -> str:
        return str(call(self._session, "(oml.find_job(%s)).status", self.id))

    @property
    def error(self) -> str | None:
        error: str | None = call(self._session, "(oml.find_job(%s)).error", self.id)
        return error

    @property
    def record(self) -> records.JobRecord:
        """Its options, times and state, all read at one moment."""
        return records.job_record(self._session, self.id)

    @property
    def messages(self) -> list[str]:
        """The lines of progress so far."""
        return records.job_messages(self._session, self.id)

    @property
    def leaderboard(self) -> pd.DataFrame:
        """The trials that have finished so far, best first."""
        return runs.leaderboard(self._session, self.id, self.record.owner)

    @property
    def code(self) -> Code:
        """The `python` and the `sql` that repeat this training."""
        return repeating_code(self._session, self.record)

    def wait(self, progress: bool | Listener | None = None) -> None:
        """Raises the job's own error, or says that no worker is alive."""
        wait_for(self._session, self.id, listener_for(progress))

    def cancel(self) -> bool:
        """False if it had ended already."""
        return bool(call(self._session, "oml.cancel(%s)", self.id))


def submit(data: Proxy, target: str, *, name: str | None = None, **options: Any) -> Job:
    """Have a worker run `oml.train`, whose options this takes."""
    rows = plan_of(data)[0]
    if name is None:
        schema = creation_schema(rows.session, options.get("schema"))
        name = call(rows.session, "oml.free_model_name(%s, %s)", schema, name_stem(rows, target))
    return Job(queue_training(data, {"target": target, "name": name, **options}), rows.session)


def submit_apply(
    name: str,
    data: Proxy,
    table: str,
    *,
    version: int | None = None,
    schema: str | None = None,
    model_schema: str | None = None,
    case_id: str | Sequence[str] | None = None,
    replace: bool = False,
    append: bool = False,
    parallel: int | None = None,
) -> Job:
    """Have a worker run `model.apply`, with the version that is deployed by then."""
    options = {"version": version, "case_id": case_id, "parallel": parallel}
    options |= {"replace": bool(replace), "append": bool(append)}
    job_id = queue_scoring(name, model_schema, data, schema, table, options)
    return Job(job_id, plan_of(data)[0].session)


def retrain(
    name: str, *, source: str | None = None, schema: str | None = None, **options: Any
) -> Job:
    """Have a worker train the model again as its deployed version was, but for `options`."""
    routine = "oml.retrain(%s, %s, %s, %s)"
    return Job(call(current_session(), routine, name, source, changed_options(options), schema))


def schedule(
    name: str,
    cron: str,
    *,
    time_zone: str = "UTC",
    min_new_rows: int | None = None,
    min_drift: float | None = None,
    score_table: str | None = None,
    score_source: str | None = None,
    source: str | None = None,
    schema: str | None = None,
    **options: Any,
) -> datetime:
    """Retrain at each tick of `cron`, and give the first. Tables are named as in SQL."""
    first_tick: datetime = call(
        current_session(),
        "oml.schedule(%s, %s, %s, %s, %s, %s, %s, %s, %s, %s)",
        *(name, cron, time_zone, min_new_rows, min_drift, score_table, score_source, source),
        *(changed_options(options), schema),
    )
    return first_tick


def unschedule(name: str, *, schema: str | None = None) -> bool:
    """False if the model had no schedule."""
    return bool(call(current_session(), "oml.unschedule(%s, %s)", name, schema))


def find_schedule(name: str, *, schema: str | None = None) -> dict[str, Any] | None:
    """The arguments that set the model's schedule, with `next_run_at` and `last_job_id`."""
    return records.model_schedule(current_session(), name, schema)


def jobs(last: int | None = None, *, skip: int = 0) -> pd.DataFrame:
    """The oldest first: all, or the `last` ones before the `skip` newest."""
    return listing(current_session(), "jobs", last, skip)


def workers() -> pd.DataFrame:
    return listing(current_session(), "workers")


def schedules() -> pd.DataFrame:
    return listing(current_session(), "schedules")
