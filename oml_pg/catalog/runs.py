"""Runs and their trials."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import pandas as pd

from oml_pg.db import leases
from oml_pg.db.connection import Connection, as_json, fetch_row
from oml_pg.db.session import Session
from oml_pg.errors import Error, JobError, in_sql
from oml_pg.frame.fetch import fetch_table
from oml_pg.search.trial import Trial

_IDLE_LIMIT = "30s"
_LEADERBOARD = """
    SELECT t.trial, t.algorithm, t.settings, t.score, t.seconds, t.status, t.training_rows,
           t.predict_ms, t.error
    FROM oml.trials t
    JOIN oml.jobs j ON (j.id, j.owner, j.attempt) = (t.job_id, t.owner, t.attempt)
    WHERE j.id = %s AND j.owner = %s::oid
    ORDER BY t.status <> 'succeeded', t.score DESC NULLS LAST, t.trial
"""


@dataclass(frozen=True)
class Run:
    """One attempt at a row of `oml.jobs`. Every write is refused once the attempt is over."""

    session: Session
    job_id: int
    attempt: int
    schema: str
    model: str

    def fence(self, connection: Connection) -> None:
        """Call it first in a transaction that `finish` will end. Raises if the attempt is over."""
        # A process that is paused here would keep its locks from the next attempt.
        connection.execute(f"SET LOCAL idle_in_transaction_session_timeout = {_IDLE_LIMIT!r}")
        self._require(connection, "oml.holds_job(%s, %s)")

    def finish(self, connection: Connection, status: str, error: str | None = None) -> None:
        """Raises if the attempt is over, which rolls the transaction's other writes back."""
        self._require(connection, "oml.finish_job(%s, %s, %s, %s)", status, error)

    def fail(self, error: Exception) -> None:
        """`oml.jobs.error` gets SQL's wording, and `error_data` what the others need for theirs."""
        known = error if isinstance(error, Error) else Error(str(error))
        data = as_json(known.as_data())
        self._call("oml.finish_job(%s, %s, 'failed', %s, %s)", known.worded(in_sql), data)

    def release(self, cause: str | None) -> None:
        """Give the job back to the queue. A `cause` counts against it."""
        self._call("oml.release_job(%s, %s, %s)", cause)

    def say(self, message: str) -> None:
        self._call("oml.say(%s, %s, %s)", message)

    def record_metric(self, metric: str) -> None:
        """What the trials' scores measure. Without the option, the rows decide it."""
        self._call("oml.record_metric(%s, %s, %s)", metric)

    def is_lost(self) -> bool:
        """Whether the job was taken from this attempt, as opposed to finished by it."""
        return not self.session.query(
            "SELECT 1 FROM oml.jobs WHERE (id, attempt, owner) = (%s, %s, oml.current_owner())"
            " AND status IN ('running', 'succeeded')",
            [self.job_id, self.attempt],
        )

    def _call(self, routine: str, *arguments: object) -> None:
        self.session.query(f"SELECT {routine}", [self.job_id, self.attempt, *arguments])

    def _require(self, connection: Connection, routine: str, *arguments: object) -> None:
        given = [self.job_id, self.attempt, *arguments]
        if not fetch_row(connection, f"SELECT {routine}", given)[0]:
            raise JobError(f"Job {self.job_id} was cancelled, or its lease ran out. Run it again.")

    def record(self, trial: Trial, reading: float = 0.0) -> None:
        """`reading` is what its features cost a row, in microseconds."""
        fit = trial.results.get(0)
        self.record_row(
            *(trial.number, trial.algorithm.name, trial.candidate.shown_settings),
            *(defined(trial.score), trial.seconds, trial.status.value, trial.error),
            *((fit.n_rows, (reading + fit.microseconds) / 1000) if fit else (None, None)),
        )

    def record_row(self, number: int, algorithm: str, settings: Any, *outcome: object) -> None:
        """`outcome` is the score, seconds, status, error, training rows and predict_ms."""
        with self.session.transaction() as connection:
            # The job's last commit makes these durable too.
            connection.execute("SET LOCAL synchronous_commit = off")
            self.fence(connection)
            connection.execute(
                "INSERT INTO oml.trials (job_id, attempt, trial, model, algorithm, settings, score,"
                " seconds, status, error, training_rows, predict_ms)"
                " VALUES (%s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s, %s)"
                " ON CONFLICT (job_id, owner, attempt, trial) DO UPDATE SET"
                " (score, seconds, status, error, training_rows, predict_ms) = (excluded.score,"
                " excluded.seconds, excluded.status, excluded.error, excluded.training_rows,"
                " excluded.predict_ms)",
                [
                    *(self.job_id, self.attempt, number, self.model, algorithm),
                    *(as_json(settings), *outcome),
                ],
            )


def defined(score: float | None) -> float | None:
    """NULL for an undefined score: PostgreSQL would sort NaN first, and JSON has none."""
    return None if score is None or math.isnan(score) else score


@contextmanager
def running(
    session: Session,
    kind: str,
    schema: str,
    model: str,
    source: str,
    options: dict[str, Any],
    name_is_stem: bool = False,
    reads: dict[str, Any] | None = None,
) -> Iterator[Run]:
    """Record a run of this process, and hold its lease.

    With `name_is_stem`, the model gets the first of `model`, `model_2`, ... that is free.
    `reads` says how a worker can find the source again, for retraining.
    """
    with session.transaction() as connection:
        if name_is_stem:
            (model,) = fetch_row(connection, "SELECT oml.free_model_name(%s, %s)", [schema, model])
        (job_id,) = fetch_row(
            connection,
            "SELECT oml.start_job(%s, %s, %s, %s, %s, %s)",
            [kind, schema, model, source, as_json(options), reads and as_json(reads)],
        )
    run = Run(session, job_id, 1, schema, model)
    lease = leases.Lease(
        renewal=f"SELECT oml.renew_job({job_id}, 1)",
        release=f"SELECT oml.finish_job({job_id}, 1, 'cancelled', 'Interrupted.')",
    )
    try:
        leases.hold(session, lease)
        yield run
        session.query("SELECT oml.finish_job(%s, 1, 'succeeded')", [job_id])
    except Exception as error:
        with suppress(Error):
            run.fail(error)
        raise
    finally:
        leases.release(session, lease)


def leaderboard(session: Session, job_id: int | None, owner: int) -> pd.DataFrame:
    """The trials of a job's last attempt, best first."""
    found = fetch_table(session, _LEADERBOARD, [job_id, owner])
    return found.astype({"score": float, "predict_ms": float})
