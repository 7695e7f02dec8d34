"""The Python front door for stored models: versions, sharing, export and import."""

from collections.abc import Mapping
from datetime import timedelta
from os import PathLike
from pathlib import Path

import pandas as pd

from oml_pg.api.models import Model
from oml_pg.catalog import management, records, versions
from oml_pg.db.session import current_session
from oml_pg.scoring.queries import Scorer
from oml_pg.scoring.single import Answer, Input, answer_for, inputs_of
from oml_pg.training.transfer import export_version, import_version


def model_versions(name: str, *, schema: str | None = None) -> pd.DataFrame:
    """The model's versions, the newest first, each with the job that made it."""
    return records.model_versions(current_session(), name, schema)


def deployments(name: str, *, schema: str | None = None) -> pd.DataFrame:
    """Each decision to deploy a version of the model or not, the newest first."""
    return records.model_decisions(current_session(), name, schema)


def model_inputs(
    name: str, version: int | None = None, *, schema: str | None = None
) -> list[Input]:
    """The columns that the model reads, with their types and known levels."""
    return inputs_of(_scorer(name, version, schema).predictor)


def score_row(
    name: str,
    values: Mapping[str, object],
    version: int | None = None,
    *,
    schema: str | None = None,
) -> Answer:
    """One row's prediction and reasons. Text is read as its column's type; no value is NULL."""
    return answer_for(_scorer(name, version, schema), values)


def _scorer(name: str, version: int | None, schema: str | None) -> Scorer:
    session = current_session()
    return versions.load_scorer(session, versions.find_version(session, name, version, schema))


def deploy(
    name: str, version: int, reason: str | None = None, *, schema: str | None = None
) -> Model:
    """Make NAME_predict and its like call this version."""
    session = current_session()
    return Model(session, management.deploy(session, name, version, reason, schema))


def rollback(name: str, reason: str | None = None, *, schema: str | None = None) -> Model:
    """Return to the version that was deployed before. Each call goes further back."""
    session = current_session()
    return Model(session, management.roll_back(session, name, reason, schema))


def prune(
    name: str,
    keep: int | None = None,
    older_than: timedelta | str | None = None,
    *,
    schema: str | None = None,
) -> list[int]:
    """Remove old versions and give their numbers. The deployed one and the one before it stay.

    So do the newest `keep` (default 5), and those in use within `older_than` (default 30 days).
    """
    return management.prune(current_session(), name, keep, older_than, schema)


def drop_model(name: str, *, schema: str | None = None) -> None:
    """Remove a model with all its versions and functions."""
    versions.drop_model(current_session(), name, schema)


def grant_model(name: str, role: str, *, schema: str | None = None) -> None:
    """Let a role score with the model in SQL, also with its later versions."""
    management.share(current_session(), name, role, True, schema)


def revoke_model(name: str, role: str, *, schema: str | None = None) -> None:
    """Take a grant back, also from connections that are open."""
    management.share(current_session(), name, role, False, schema)


def export_model(
    name: str,
    path: str | PathLike[str],
    version: int | None = None,
    *,
    schema: str | None = None,
    replace: bool = False,
) -> Model:
    """Write the deployed version, or the one with that number, to a file."""
    session = current_session()
    found = versions.find_version(session, name, version, schema)
    export_version(session, found, Path(path), replace)
    return Model(session, found)


def import_model(
    path: str | PathLike[str],
    name: str | None = None,
    *,
    schema: str | None = None,
    deploy: bool | None = None,
) -> Model:
    """Add the version in a file. It replaces a deployed version only with `deploy=True`."""
    session = current_session()
    return Model(session, import_version(session, Path(path), name, schema, deploy))
