"""The Python API for jobs, workers and schedules."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Unpack

import pandas as pd

from oml_pg.catalog import records, runs
from oml_pg.catalog.jobs import call, key_argument, listing, wait_for
from oml_pg.db.leases import creation_schema
from oml_pg.db.session import Session, current_session
from oml_pg.forecast_options import ForecastKeywords, ForecastOptions
from oml_pg.frame.proxy import Proxy, plan_of
from oml_pg.options import RunKeywords, TrainOptions
from oml_pg.outcomes.definition import Outcome
from oml_pg.scoring.related import Time, instant
from oml_pg.signatures import show_keywords
from oml_pg.training.progress import Listener, listener_for
from oml_pg.training.run import name_stem
from oml_pg.worker.snippets import Code, repeating_code
from oml_pg.worker.submit import changed_options, queue_forecast, queue_scoring, queue_training


@dataclass(frozen=True)
class Job:
    """A row of `oml.jobs`, which goes on when this process ends: `oml.Job(1).status`."""

    id: int
    _session: Session = field(default_factory=current_session, repr=False)

    @property
    def status(self) -> str:
        """One of queued, running, succeeded, failed and cancelled."""
        return str(call(self._session, "(oml.find_job(%s)).status", self.id))

    @property
    def error(self) -> str | None:
        """Why the job failed, or None."""
        return self.record.error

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
        """Wait until the job ends, and raise if it fails or no worker is alive: `job.wait()`."""
        wait_for(self._session, self.id, listener_for(progress))

    def cancel(self) -> bool:
        """Stop the job, and return False if it had already ended: `job.cancel()`."""
        return bool(call(self._session, "oml.cancel(%s)", self.id))


@show_keywords(TrainOptions)
def submit(
    data: Proxy,
    target: str | Outcome | None = None,
    *,
    name: str | None = None,
    schema: str | None = None,
    **options: Unpack[RunKeywords],
) -> Job:
    """Queue `oml.train`, with its options, for a worker: `oml.submit(customers, "churned")`."""
    rows = plan_of(data)[0]
    if name is None:
        home = creation_schema(rows.session, schema)
        parsed = TrainOptions.parse({"target": target, **options})
        stem = name_stem(rows, parsed.target or str(parsed.task))
        name = call(rows.session, "oml.free_model_name(%s, %s)", home, stem)
    given = {"target": target, "name": name, "schema": schema, **options}
    return Job(queue_training(data, given), rows.session)


@show_keywords(ForecastOptions)
def submit_forecast(
    data: Proxy,
    target: str,
    *,
    time_column: str,
    horizon: int,
    name: str | None = None,
    schema: str | None = None,
    **options: Unpack[ForecastKeywords],
) -> Job:
    """Queue `oml.forecast`, with its options, for a worker.

    Examples:
        >>> job = oml.submit_forecast(sales, "units", time_column="day", horizon=14)
    """
    given = {"target": target, "time_column": time_column, "horizon": horizon}
    parsed = ForecastOptions.parse(given | {"name": name, "schema": schema, **options})
    return Job(queue_forecast(data, parsed), plan_of(data)[0].session)


def submit_refresh(name: str, *, source: str | None = None, schema: str | None = None) -> Job:
    """Queue a refresh of the deployed version's forecasts: `oml.submit_refresh("demand")`."""
    return Job(call(current_session(), "oml.submit_refresh(%s, %s, %s)", name, source, schema))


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
    at: Time = None,
    parallel: int | None = None,
) -> Job:
    """Queue `model.apply` for a worker, which uses the version that is deployed by then.

    Examples:
        >>> job = oml.submit_apply("churn", customers, "nightly_scores")
    """
    options = {"version": version, "case_id": case_id, "parallel": parallel}
    options |= {"schema": schema, "table": table, "replace": bool(replace), "append": bool(append)}
    session = plan_of(data)[0].session
    options |= {} if at is None else {"at": instant(session, at).isoformat()}
    return Job(queue_scoring(name, model_schema, data, options), session)


@show_keywords(None)
def retrain(
    name: str,
    *,
    source: str | None = None,
    schema: str | None = None,
    **options: Unpack[RunKeywords],
) -> Job:
    """Queue a training like that of the deployed version, on the same source or on `source`.

    An option of `oml.train` that is left out stays as it was, and None restores its default.

    Examples:
        >>> job = oml.retrain("churn", time_budget=600)
    """
    routine = "oml.retrain(%s, %s, %s, %s)"
    return Job(call(current_session(), routine, name, source, changed_options(options), schema))


@show_keywords(None)
def schedule(
    name: str,
    cron: str,
    *,
    time_zone: str = "UTC",
    min_new_rows: int | None = None,
    min_drift: float | None = None,
    min_drop: float | None = None,
    scores: str | None = None,
    labels: str | None = None,
    performance: Mapping[str, str] | None = None,
    score_table: str | None = None,
    score_source: str | None = None,
    source: str | None = None,
    schema: str | None = None,
    **options: Unpack[RunKeywords],
) -> datetime:
    """Run `oml.retrain` whenever `cron` says, and return the time of the first run.

    `min_new_rows`, `min_drift` and `min_drop` skip a run when too little has changed. The drop is
    that of `oml.performance` on `scores` and `labels`, with further arguments in `performance`.
    After a run, `score_source` is scored into `score_table`. Tables are named as in SQL.

    Examples:
        >>> oml.schedule("churn", "0 3 * * 1", min_new_rows=1000)
    """
    first_tick: datetime = call(
        current_session(),
        "oml.schedule(%s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s)",
        *(name, cron, time_zone, min_new_rows, min_drift, score_table, score_source, source),
        *(changed_options(options), schema, min_drop, scores, labels, dict(performance or {})),
    )
    return first_tick


def schedule_apply(
    name: str,
    cron: str,
    source: str,
    table: str,
    *,
    case_id: str | Sequence[str] | None = None,
    replace: bool = False,
    append: bool = False,
    time_zone: str = "UTC",
    schema: str | None = None,
) -> datetime:
    """Score `source` into `table` whenever `cron` says, and return the time of the first run.

    A model has one such schedule for each table, beside that of `oml.schedule`. Tables are named as
    in SQL. Without `replace` or `append`, a run appends if the table's last run did.

    Examples:
        >>> oml.schedule_apply("churn", "0 2 * * *", "customers", "history", append=True)
    """
    first_tick: datetime = call(
        current_session(),
        "oml.schedule_apply(%s, %s, %s, %s, %s, %s, %s, %s, %s)",
        *(name, cron, source, table, key_argument(case_id), bool(replace), bool(append)),
        *(time_zone, schema),
    )
    return first_tick


def unschedule_apply(name: str, table: str | None = None, *, schema: str | None = None) -> bool:
    """End the scoring into `table`, or into all tables: `oml.unschedule_apply("churn")`."""
    return bool(call(current_session(), "oml.unschedule_apply(%s, %s, %s)", name, table, schema))


def unschedule(name: str, *, schema: str | None = None) -> bool:
    """End a model's retraining, and return False if it had none: `oml.unschedule("churn")`."""
    return bool(call(current_session(), "oml.unschedule(%s, %s)", name, schema))


def find_schedule(name: str, *, schema: str | None = None) -> dict[str, Any] | None:
    """`oml.schedule`'s arguments, `next_run_at`, `last_job_id`: `oml.find_schedule("churn")`."""
    return records.model_schedule(current_session(), name, schema)


def jobs(last: int | None = None, *, skip: int = 0) -> pd.DataFrame:
    """List all jobs, oldest first, or the `last` before the `skip` newest: `oml.jobs(last=10)`."""
    return listing(current_session(), "jobs", last, skip)


def workers() -> pd.DataFrame:
    """List the workers, and whether each is alive: `oml.workers()`."""
    return listing(current_session(), "workers")


def schedules() -> pd.DataFrame:
    """List the schedules, of the `kind` train or apply: `oml.schedules()`."""
    return listing(current_session(), "schedules")
