"""What the catalog knows of one job or one model."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

import pandas as pd
import psycopg
from psycopg.rows import dict_row

from oml_pg.catalog.versions import find_schema
from oml_pg.db.connection import fetch_row
from oml_pg.db.install import require_catalog
from oml_pg.db.session import Session
from oml_pg.errors import Error, JobError, NotFoundError
from oml_pg.frame.fetch import fetch_table

_JOB = """
    SELECT j.id, j.kind, j.schema_name, j.model, j.source, j.reads, j.options, j.status, j.error,
           j.error_data, j.created_at, j.started_at, j.finished_at, j.worker, j.metric,
           pg_catalog.date_part('epoch', coalesce(j.finished_at, now()) - j.started_at) AS seconds,
           pg_catalog.pg_get_userbyid(j.owner)::text AS role, j.owner::oid AS owner,
           oml.has_worker(j.owner) AS has_worker,
           (SELECT count(*) FROM oml.jobs o WHERE o.owner = j.owner AND o.is_submitted
              AND o.id < j.id AND o.status IN ('queued', 'running')) AS jobs_ahead,
           (SELECT min(version) FROM oml.model_versions v
            WHERE (v.job_id, v.owner) = (j.id, j.owner)) AS version
    FROM oml.find_job(%s::bigint) j
"""
_MESSAGES = """
    SELECT m.message FROM oml.find_job(%s::bigint) j
    JOIN oml.job_messages m ON (m.job_id, m.owner) = (j.id, j.owner) ORDER BY m.id
"""
_VERSIONS = """
    SELECT v.version, v.deployed, v.algorithm, v.metric, v.score, v.created_at, v.job_id,
           v.version IS NOT DISTINCT FROM m.deployed_before[place] AS is_rollback_target,
           oml.hold_reason(v) AS held_back, oml.baseline_warning(v) AS baseline_warning,
           (j.reads ->> 'schema') || '.' || (j.reads ->> 'table') AS source,
           (v.details #>> '{rows,labelled}')::bigint AS n_rows,
           (v.details ->> 'baseline_score')::float8 AS baseline_score
    FROM oml.find_model(%s, %s) m, oml.rollback_place(m) AS place, oml.versions_of(m) v
    LEFT JOIN oml.jobs j ON (j.id, j.owner) = (v.job_id, v.owner)
    ORDER BY v.version DESC
"""
_DECISIONS = """
    SELECT d.version, d.deployed, d.reason, d.decided_by, d.decided_at,
           d.challenger_score, d.incumbent_score
    FROM oml.find_model(%s, %s) m
    JOIN oml.deployments d ON (d.model, d.schema_name, d.owner) = (m.name, m.schema_name, m.owner)
    ORDER BY d.id DESC
"""
_SCHEDULE = """
    SELECT s.cron, s.time_zone, s.min_new_rows, s.min_drift, s.options, s.min_drop,
           s.performance ->> 'scores' AS scores, s.performance ->> 'labels' AS labels,
           s.performance - ARRAY['scores', 'labels', 'time_zone'] AS performance,
           {} AS score_table, {} AS score_source, {} AS source, s.next_run_at, s.last_job_id,
           (SELECT max(j.id) FROM oml.jobs j
            WHERE (j.model, j.schema_name, j.owner) = (s.model, s.schema_name, s.owner)
              AND j.id > s.last_job_id AND j.schedule ->> 'kind' = 'train' AND j.kind = 'apply'
           ) AS last_scoring_job_id
    FROM oml.find_model(%s, %s) m
    JOIN oml.schedules s ON (s.model, s.schema_name, s.owner) = (m.name, m.schema_name, m.owner)
    WHERE s.kind = 'train'
""".format(
    *(
        f"CASE WHEN s.{name} IS NOT NULL THEN oml.source_text(s.{name}) END"
        for name in ("score_table", "score_source", "source")
    )
)


@dataclass(frozen=True)
class JobRecord:
    """A job at one moment."""

    id: int
    kind: str
    schema_name: str
    model: str
    source: str
    reads: dict[str, Any] | None
    """The source's `schema` and `table`, or its `query`. None if it ended with its process."""
    options: dict[str, Any]
    status: str
    error: str | None
    """Why it failed or was cancelled, in Python's names. `failure` has it as data."""
    failure: Error | None
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    worker: str | None
    metric: str | None
    """What its trials are scored by. None until it has read the rows."""
    seconds: float | None
    role: str
    owner: int
    has_worker: bool
    """Whether a worker of `role` is alive. No other takes the job."""
    jobs_ahead: int
    version: int | None
    """The version that it made, while that exists."""


def job_record(session: Session, job_id: int) -> JobRecord:
    job = _of_job(session, _JOB, job_id)[0]
    # A job that SQL or release 0.1.0 ended has only the text.
    data, text = job.pop("error_data"), job["error"]
    failure = JobError.from_data(data) if data else None if text is None else JobError(text)
    job |= {"error": failure and str(failure), "failure": failure}
    return JobRecord(**job)


def job_messages(session: Session, job_id: int) -> list[str]:
    return [row["message"] for row in _of_job(session, _MESSAGES, job_id)]


def model_versions(session: Session, model: str, schema: str | None) -> pd.DataFrame:
    found = fetch_table(session, _VERSIONS, [model, find_schema(session, model, schema)])
    return found.astype({"score": float, "job_id": "Int64"})


def model_decisions(session: Session, model: str, schema: str | None) -> pd.DataFrame:
    return fetch_table(session, _DECISIONS, [model, find_schema(session, model, schema)])


def model_schedule(session: Session, model: str, schema: str | None) -> dict[str, Any] | None:
    schema = find_schema(session, model, schema)
    with session.connection() as connection, connection.cursor(row_factory=dict_row) as cursor:
        return cursor.execute(_SCHEDULE, [model, schema], binary=True).fetchone()


def coming_ticks(session: Session, cron: str, time_zone: str, n: int) -> list[datetime]:
    require_catalog(session)
    with session.transaction() as connection:
        ticks = [fetch_row(connection, "SELECT oml.first_tick(%s, %s)", [cron, time_zone])[0]]
        while len(ticks) < n:
            given = [cron, time_zone, ticks[-1]]
            ticks += fetch_row(connection, "SELECT oml.next_tick(%s, %s, %s)", given)
        # The driver gives times in the session's zone.
        connection.execute("SELECT pg_catalog.set_config('TimeZone', %s, true)", [time_zone])
        return list(fetch_row(connection, "SELECT %s::timestamptz[]", [ticks])[0])


def _of_job(session: Session, query: str, job_id: int) -> list[dict[str, Any]]:
    require_catalog(session)
    with session.connection() as connection, connection.cursor(row_factory=dict_row) as cursor:
        try:
            return cursor.execute(query, [job_id], binary=True).fetchall()
        except psycopg.errors.UndefinedObject as error:
            raise NotFoundError(f"{error.diag.message_primary}.") from None
