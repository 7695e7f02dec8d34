"""Claims jobs one at a time, and outlasts a server that goes away."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from oml_pg.algorithms.registry import algorithm_names
from oml_pg.catalog.jobs import Claim, claim_job
from oml_pg.db.install import require_catalog, require_revision
from oml_pg.db.session import Session
from oml_pg.errors import CatalogError, Error, OptionError, TransientError
from oml_pg.executor import require_cluster
from oml_pg.executor.scratch import sweep
from oml_pg.options import require_count
from oml_pg.worker.heartbeat import Heartbeat, JobInterrupt
from oml_pg.worker.tasks import run_claim

_POLL_SECONDS = 0.25
_TIDYING_SECONDS = 60

log = logging.getLogger("oml_pg.worker")


def work(
    session: Session,
    parallel: int | None,
    lease_seconds: float,
    drain: bool,
    dask: str | None = None,
) -> None:
    """Run this role's jobs until SIGTERM or Ctrl-C or, with `drain`, until none is queued."""
    require_count("parallel", parallel)
    if not 2 <= lease_seconds <= 86_400:
        raise OptionError(f"The lease must be from 2 to 86400 seconds, not {lease_seconds:g}.")
    sweep()
    require_catalog(session)
    if dask is not None:
        require_cluster(dask)
    heartbeat = Heartbeat(session, lease_seconds, algorithm_names())
    with heartbeat.beating():
        ((role, database),) = session.query("SELECT current_user, current_database()")
        log.info("Worker %s takes the jobs of %s in %s.", heartbeat.name, role, database)
        _Worker(session, heartbeat, parallel, dask).serve(drain)
    log.info("Stopped.")


@dataclass
class _Worker:
    session: Session
    heartbeat: Heartbeat
    parallel: int | None
    dask: str | None
    tidy_at: float = 0.0
    unsettled: Callable[[], None] | None = None
    """Records how the last job ended. It is tried until the server takes it."""

    def serve(self, drain: bool) -> None:
        trouble = None
        while True:
            try:
                is_idle = self._step()
            except CatalogError:
                raise
            except Error as error:
                if str(error) != trouble:
                    log.warning("Trying again: %s", error)
                trouble, is_idle = str(error), True
            else:
                if trouble:
                    log.info("The server answers again.")
                trouble = None
            if is_idle and (self.heartbeat.is_stopping or (drain and not trouble)):
                return
            time.sleep(1 if trouble else _POLL_SECONDS * is_idle)

    def _step(self) -> bool:
        """True if there was nothing to do."""
        if self.unsettled:
            self.unsettled()
            self.unsettled = None
        if self.heartbeat.is_stopping:
            return True
        require_revision(self.session)
        self.session.query("SELECT oml.fire_schedules()")
        if claim := claim_job(self.session, self.heartbeat.name, self.heartbeat.lease_seconds):
            self.unsettled = self._run(claim)
        elif time.monotonic() > self.tidy_at:
            self.tidy_at = time.monotonic() + _TIDYING_SECONDS
            sweep()
            self.session.query("SELECT oml.expire_leases(), oml.prune_expired()")
        return claim is None

    def _run(self, claim: Claim) -> Callable[[], None] | None:
        run = claim.run
        log.info("Job %s, attempt %s: %s %r.", run.job_id, run.attempt, claim.kind, run.model)
        try:
            with self.heartbeat.holding(run):
                run_claim(claim, self.parallel, self.dask)
        except JobInterrupt:
            log.info("Job %s was interrupted.", run.job_id)
            return partial(run.release, None)
        except TransientError as error:
            log.warning("Job %s was cut off: %s", run.job_id, error)
            return partial(run.release, str(error))
        except Error as error:
            log.warning("Job %s failed: %s", run.job_id, error)
            return partial(run.fail, error)
        except Exception as error:
            log.exception("Job %s failed.", run.job_id)
            return partial(run.fail, Error(f"{error!r}.", "The worker's log has the traceback."))
        log.info("Job %s succeeded.", run.job_id)
        return None
