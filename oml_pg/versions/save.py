"""Writes a version: recorded, compiled to SQL, checked and deployed in one transaction."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from oml_pg.catalog import versions
from oml_pg.catalog.runs import Run, running
from oml_pg.catalog.versions import Summary, Version
from oml_pg.dataset import Floats
from oml_pg.db.connection import Connection
from oml_pg.errors import CatalogError
from oml_pg.frame.proxy import Proxy, plan_of
from oml_pg.options import TrainOptions
from oml_pg.scoring.predictor import Predictor
from oml_pg.scoring.sql.functions import create_version_objects
from oml_pg.scoring.verification import verify, verify_related
from oml_pg.task import TASKS
from oml_pg.versions.promotion.gate import Decision


@dataclass(frozen=True)
class NewVersion:
    summary: Summary
    final: Predictor
    before_refit: Predictor
    probes: Floats
    """Rows of features on which SQL is checked."""
    library_outputs: Floats
    """The right answers for those."""
    challenge: Callable[[Version], Decision]
    """Whether to replace that deployed version, and why."""


def not_compared(reason: str) -> Callable[[Version], Decision]:
    """The `challenge` of a version with no held-out rows. `reason` ends before the other's name."""
    return lambda standing: Decision(False, f"{reason} version {standing.number}.")


def save_version(run: Run, new: NewVersion, deploy: bool | None) -> tuple[Version, str]:
    """Gives the version, and what was decided about deploying it. May raise `MismatchError`."""
    blobs = {"final": new.final.to_blob()}
    if (earlier := new.before_refit.to_blob()) != blobs["final"]:
        blobs["before_refit"] = earlier
    # Check what later readers will get, not what is in memory now.
    stored = Predictor.from_blob(blobs["final"], TASKS[new.summary.task])

    def install(connection: Connection, version: Version) -> None:
        create_version_objects(connection, version.names, stored)
        verify(connection, version.names, stored, new.probes, new.library_outputs)
        if stored.related:
            verify_related(connection, version.names, stored)

    signature = versions.signature_of(stored)
    return store_version(run, new.summary, signature, blobs, install, new.challenge, deploy)


def store_version(
    run: Run,
    summary: Summary,
    signature: dict[str, Any],
    blobs: dict[str, bytes],
    install: Callable[[Connection, Version], None],
    challenge: Callable[[Version], Decision],
    deploy: bool | None,
) -> tuple[Version, str]:
    """The transaction itself, for every task. `install` creates the version's functions."""
    # A connection keeps the plans of every model that it has checked, and they slow its DDL.
    with run.session.transaction(is_reused=False) as connection:
        run.fence(connection)
        version = versions.add_version(connection, run, summary, signature, blobs)
        install(connection, version)
        connection.execute("SELECT oml.inherit_grants(%s)", [version.id])
        standing = versions.deployed_version(connection, run.schema, run.model)
        if deploy is not None:
            decision = Decision(deploy, f"Asked for with deploy={deploy}.")
        else:
            first = Decision(True, "No other version was deployed.")
            decision = challenge(standing) if standing else first
        deployed, reason = versions.record_decision(connection, version, *decision[:2])
        versions.record_scores(connection, version, *decision[2:])
        refusal = None
        if deploy and not deployed:
            refusal = f"Version {version.number} was saved, but cannot be deployed. {reason}"
        run.finish(connection, "failed" if refusal else "succeeded", refusal)
    if refusal:
        raise CatalogError(refusal)
    return version, f"{'Deployed' if deployed else 'Not deployed'}. {reason}"


def save_in_own_run(frame: Proxy, kind: str, options: TrainOptions, new: NewVersion) -> Version:
    """For a version that comes from no search. `options` has its name and schema."""
    session, schema, name = plan_of(frame)[0].session, str(options.schema), str(options.name)
    given = {option: getattr(options, option) for option in ("name", "schema", "case_id", "deploy")}
    with running(session, kind, schema, name, frame.sql, given) as run:
        version, decision = save_version(run, new, options.deploy)
    if options.deploy is None and not versions.is_deployed(session, version):
        warnings.warn(
            f"The name {version.model!r} was in use, so this is its version {version.number}, and "
            f"SQL still calls an earlier one. {decision} Pass deploy=True to replace that.",
            stacklevel=4,
        )
    return version
