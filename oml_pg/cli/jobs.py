"""The commands for workers, jobs and schedules."""

import logging
from typing import Annotated, Any

import typer

import oml_pg as oml
from oml_pg.catalog.jobs import key_argument, listing
from oml_pg.cli.display import print_table
from oml_pg.cli.parameters import (
    Append,
    CaseId,
    Features,
    LabelCaseId,
    LabelTarget,
    LabelTime,
    ModelName,
    ModelSchema,
    Parallel,
    Replace,
    Source,
    TimeZone,
    option,
)
from oml_pg.cli.results import Result, trained
from oml_pg.cli.spelling import on_the_command_line
from oml_pg.db.session import current_session

JobId = Annotated[int, typer.Argument(help="The job's id.")]
Cron = Annotated[str, typer.Argument(help="Five fields, such as '0 3 * * 1'.")]
NewSource = Annotated[str | None, option("Learn from this table. Default: the same as before.")]


def worker(
    parallel: Parallel = None,
    lease: Annotated[float, typer.Option(help="Seconds of silence that count as its death.")] = 15,
    drain: Annotated[bool, typer.Option("--drain", help="Stop when no job is queued.")] = False,
    dask: Annotated[str | None, option("Run jobs on the Dask scheduler at this address.")] = None,
) -> None:
    """Run the connected role's jobs and schedules."""
    from oml_pg.worker.loop import log, work

    logging.basicConfig(format="%(asctime)s %(message)s")
    log.setLevel(logging.INFO)
    work(current_session(), parallel, lease, drain, dask)


def jobs(
    last: Annotated[int, typer.Option(min=1, help="How many of the latest jobs to show.")] = 50,
) -> Result:
    """List the jobs, the schedules and the workers."""
    latest = listing(current_session(), "jobs", last, spell=on_the_command_line)
    schedules, workers = oml.schedules(), oml.workers().query("alive")
    for title, listed, if_empty in [
        ("Jobs", latest, "There are no jobs yet."),
        ("Schedules", schedules, "There are no schedules."),
        ("Workers", workers, "No worker is alive. Start one: oml-pg worker"),
    ]:
        print(if_empty if listed.empty else title)
        if not listed.empty:
            print_table(listed.drop(columns=["schema_name", "alive"], errors="ignore"))
    return Result({"jobs": latest, "schedules": schedules, "workers": workers})


def wait(job: JobId) -> Result:
    """Show a job's progress until it ends."""
    oml.Job(job).wait(progress=True)
    print(f"Job {job} succeeded.")
    record = oml.Job(job).record
    if record.kind != "train" or record.version is None:
        return Result({"job": job})
    model = oml.load(record.model, record.version, schema=record.schema_name)
    return trained(model, record.options.get("deploy"), job=job)


def cancel(job: JobId) -> Result:
    """Stop a queued or running job."""
    was_open = oml.Job(job).cancel()
    print(f"Job {job} {'is cancelled' if was_open else 'had ended already'}.")
    return Result({"job": job, "cancelled": was_open})


def retrain(
    name: ModelName,
    source: NewSource = None,
    features: Features = None,
    waits: Annotated[bool, option("Wait until it has ended.", "--wait")] = False,
    model_schema: ModelSchema = None,
) -> Result:
    """Have a worker train a model again, as its deployed version was."""
    changes: dict[str, Any] = {"features": features} if features else {}
    job = oml.retrain(name, source=source, schema=model_schema, **changes)
    return wait(job.id) if waits else print_queued(job)


def schedule(
    context: typer.Context,
    name: ModelName,
    cron: Cron,
    time_zone: TimeZone = "UTC",
    min_new_rows: Annotated[int | None, option("Only after this many new labelled rows.")] = None,
    min_drift: Annotated[float | None, option("Only if a PSI reaches this.")] = None,
    min_drop: Annotated[float | None, option("Only if its score has fallen by this.")] = None,
    scores: Annotated[str | None, option("For --min-drop: the table of its scores.")] = None,
    labels: Annotated[str | None, option("For --min-drop: the table of later labels.")] = None,
    period: Annotated[str | None, option("For --min-drop. Default: week.")] = None,
    target: LabelTarget = None,
    label_case_id: LabelCaseId = None,
    label_time: LabelTime = None,
    score_table: Annotated[str | None, option("Afterwards, score into this table.")] = None,
    score_source: Annotated[str | None, option("What to score. Default: the source.")] = None,
    source: NewSource = None,
    model_schema: ModelSchema = None,
) -> Result:
    """Retrain a model on a schedule."""
    given = {k: v for k, v in context.params.items() if k not in ("model_schema", "dsn", "local")}
    given["label_case_id"] = key_argument(label_case_id)
    more = {key: given.pop(key) for key in ("period", "target", "label_case_id", "label_time")}
    performance = {key: value for key, value in more.items() if value}
    first_tick = oml.schedule(**given, performance=performance, schema=model_schema)
    print(f"{name} is next due at {first_tick}.")
    return Result({"model": name, "next_run_at": first_tick})


def unschedule(name: ModelName, model_schema: ModelSchema = None) -> Result:
    """End the schedule on which a model is retrained."""
    had_one = oml.unschedule(name, schema=model_schema)
    print(f"{name} {'is no longer scheduled' if had_one else 'had no schedule'} for retraining.")
    return Result({"model": name, "removed": had_one})


def schedule_apply(
    name: ModelName,
    cron: Cron,
    source: Source,
    table: Annotated[str, typer.Argument(help="The table for the scores.")],
    case_id: CaseId = None,
    replace: Replace = False,
    append: Append = False,
    time_zone: TimeZone = "UTC",
    model_schema: ModelSchema = None,
) -> Result:
    """Score a table or view on a schedule."""
    how: dict[str, Any] = {"replace": replace, "append": append, "time_zone": time_zone}
    due = oml.schedule_apply(name, cron, source, table, case_id=case_id, schema=model_schema, **how)
    print(f"{name} next scores into {table} at {due}.")
    return Result({"model": name, "next_run_at": due})


def unschedule_apply(
    name: ModelName,
    table: Annotated[str | None, typer.Argument(help="Default: all its score tables.")] = None,
    model_schema: ModelSchema = None,
) -> Result:
    """End a model's scheduled scoring."""
    had_one = oml.unschedule_apply(name, table, schema=model_schema)
    print(f"{name} {'is no longer scheduled' if had_one else 'had no schedule'} for that scoring.")
    return Result({"model": name, "removed": had_one})


def print_queued(job: "oml.Job") -> Result:
    print(f"Job {job.id} is queued. Follow it with: oml-pg wait {job.id}")
    return Result({"job": job.id})
