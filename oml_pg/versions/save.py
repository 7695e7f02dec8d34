"""Writes a version: recorded, compiled to SQL, checked and deployed in one transaction."""

from collections.abc import Callable

from oml_pg.catalog import versions
from oml_pg.catalog.runs import Run
from oml_pg.catalog.versions import Summary, Version
from oml_pg.dataset import Floats
from oml_pg.errors import CatalogError
from oml_pg.scoring.predictor import Predictor
from oml_pg.scoring.sql.functions import create_version_objects
from oml_pg.scoring.verification import verify
from oml_pg.versions.promotion.gate import Decision


def store_version(
    run: Run,
    summary: Summary,
    final: Predictor,
    before_refit: Predictor,
    probes: Floats,
    library_outputs: Floats,
    deploy: bool | None,
    challenge: Callable[[Version], Decision],
) -> tuple[Version, str]:
    """Gives the version, and what was decided about deploying it. May raise `MismatchError`.

    `library_outputs` are the right answers for the rows of features in `probes`. `challenge` says
    whether to replace a deployed version, and why, unless `deploy` decides.
    """
    blobs = {"final": final.to_blob()}
    if (earlier := before_refit.to_blob()) != blobs["final"]:
        blobs["before_refit"] = earlier
    # Check what later readers will get, not what is in memory now.
    stored = Predictor.from_blob(blobs["final"])
    with run.session.transaction() as connection:
        run.fence(connection)
        version = versions.add_version(connection, run, summary, stored, blobs)
        create_version_objects(connection, version.names, stored)
        verify(connection, version.names, stored, probes, library_outputs)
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
