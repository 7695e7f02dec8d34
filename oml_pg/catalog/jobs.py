"""Jobs for workers, and schedules, through the routines that SQL users call."""

import json
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import psycopg

from oml_pg.catalog.records import job_record
from oml_pg.catalog.runs import Run
from oml_pg.db.connection import fetch_row, on_notice, server_warnings
from oml_pg.db.install import require_catalog
from oml_pg.db.session import Session
from oml_pg.errors import JobError, OptionError, Spelling, in_python
from oml_pg.frame.fetch import fetch_table
from oml_pg.frame.serialization import FrameSpec

_LISTINGS = {
    "jobs": "id, kind, schema_name, model, status, attempt, worker, created_at, finished_at, error,"
    " error_data, (SELECT oml.hold_reason(v) FROM oml.model_versions v"
    " WHERE (v.model, v.job_id, v.owner) = (jobs.model, jobs.id, jobs.owner)) AS held_back,"
    " (SELECT oml.baseline_warning(v) FROM oml.model_versions v"
    " WHERE (v.model, v.job_id, v.owner) = (jobs.model, jobs.id, jobs.owner)) AS baseline_warning",
    "workers": "name, owner::text AS role, started_at, seen_at, lease_ends_at > now() AS alive",
    "schedules": "model, schema_name, cron, time_zone, next_run_at, last_run_at, last_job_id, kind,"
    " CASE WHEN score_table IS NOT NULL THEN oml.source_text(score_table) END AS score_table",
}


@dataclass(frozen=True)
class Claim:
    run: Run
    kind: str
    reads: FrameSpec
    options: dict[str, Any]
    schedule: dict[str, Any] | None
    """The row of `oml.schedules` that started it."""


def claim_job(session: Session, worker: str, lease_seconds: float) -> Claim | None:
    found = session.query(
        "SELECT id, attempt, schema_name, model, kind, reads, options, schedule"
        " FROM oml.claim_job(%s, make_interval(secs => %s))",
        [worker, lease_seconds],
    )
    return Claim(Run(session, *found[0][:4]), *found[0][4:]) if found else None


def call(session: Session, routine: str, *arguments: object) -> Any:
    """The value of an expression over the catalog's routines. A dict travels as JSON."""
    require_catalog(session)
    as_json = partial(json.dumps, ensure_ascii=False, default=_plain)
    given = [as_json(a) if isinstance(a, dict) else a for a in arguments]
    with session.transaction() as connection, server_warnings(connection) as heard:
        (value,) = fetch_row(connection, f"SELECT {routine}", given)
    for warning in heard:
        warnings.warn(warning, stacklevel=3)
    return value


def key_argument(case_id: str | Sequence[str] | None) -> str | None:
    """One column or several, as the routines take them."""
    if isinstance(case_id, str):
        return case_id
    if not case_id:
        return None
    quoted = (name.replace("\\", "\\\\").replace('"', '\\"') for name in case_id)
    return '{"' + '","'.join(quoted) + '"}'


def _plain(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise OptionError(f"A job's options are stored as JSON, which cannot hold {value!r}.")


def wait_for(session: Session, job_id: int, listener: Callable[[str], None]) -> None:
    def hear(notice: psycopg.errors.Diagnostic) -> None:
        listener(notice.message_primary or "")

    require_catalog(session)
    with session.connection() as connection, on_notice(connection, hear):
        try:
            connection.execute("CALL oml.wait(%s::bigint)", [job_id])
        except psycopg.errors.RaiseException as error:
            job = job_record(session, job_id)
            if job.status == "failed" and job.failure:
                raise job.failure.after(f"Job {job_id} failed:") from None
            raise JobError(error.diag.message_primary or "") from None


def listing(
    session: Session,
    table: str,
    last: int | None = None,
    skip: int = 0,
    spell: Spelling = in_python,
) -> pd.DataFrame:
    require_catalog(session)
    query = (
        f"SELECT * FROM (SELECT {_LISTINGS[table]} FROM oml.{table}"
        " WHERE pg_catalog.pg_has_role(owner, 'USAGE') ORDER BY 1 DESC LIMIT %s OFFSET %s)"
        " AS listed ORDER BY 1, listed"
    )
    listed = fetch_table(session, query, [last, skip])
    for row, data in listed.pop("error_data").dropna().items() if table == "jobs" else ():
        listed.loc[row, "error"] = JobError.from_data(data).worded(spell)
    return listed
