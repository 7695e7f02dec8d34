"""The Python API for stored models: versions, sharing, export and import. The rules are in SQL."""

import warnings
from collections.abc import Mapping, Sequence
from datetime import timedelta
from os import PathLike
from pathlib import Path

import pandas as pd

from oml_pg.api.forecasts import model_of
from oml_pg.api.models import Model
from oml_pg.catalog import records, versions
from oml_pg.db.connection import server_warnings
from oml_pg.db.quoting import check_name
from oml_pg.db.session import current_session
from oml_pg.errors import Message, OptionError
from oml_pg.frame.upload import drop_relation
from oml_pg.metrics.decision import checked_rule
from oml_pg.versions.export import export_version, import_version


def load(name: str, version: int | None = None, *, schema: str | None = None) -> Model:
    """Get the deployed version of a model, or the one with that number: `oml.load("churn")`."""
    session = current_session()
    return model_of(session, versions.find_version(session, name, version, schema))


def models() -> pd.DataFrame:
    """List every version of every model that this role may use: `oml.models()`."""
    return versions.list_versions(current_session())


def drop(
    table: str | None = None,
    view: str | None = None,
    model: str | None = None,
    *,
    schema: str | None = None,
) -> None:
    """Drop one table, view or model, but nothing that depends on it: `oml.drop(table="old")`."""
    if sum(given is not None for given in (table, view, model)) != 1:
        raise OptionError("Give exactly one of table=, view= and model=.")
    if model is not None:
        drop_model(model, schema=schema)
    else:
        drop_relation(str(table or view), schema, is_view=view is not None)


def model_versions(name: str, *, schema: str | None = None) -> pd.DataFrame:
    """List a model's versions with their jobs, newest first: `oml.model_versions("churn")`."""
    return records.model_versions(current_session(), name, schema)


def deployments(name: str, *, schema: str | None = None) -> pd.DataFrame:
    """List the decisions to deploy a version or not, newest first: `oml.deployments("churn")`."""
    return records.model_decisions(current_session(), name, schema)


def deploy(
    name: str, version: int, reason: str | None = None, *, schema: str | None = None
) -> Model:
    """Make the model's SQL functions call this version: `oml.deploy("churn", 2)`."""
    model = load(name, version, schema=schema)
    _run("CALL oml.deploy(%s, %s::integer, %s, %s)", [name, version, reason, schema])
    return model


def rollback(name: str, reason: str | None = None, *, schema: str | None = None) -> Model:
    """Go back one deployment, and one further with each call: `oml.rollback("churn")`."""
    schema = versions.find_schema(current_session(), name, schema)
    _run("CALL oml.rollback(%s, %s, %s)", [name, reason, schema])
    return load(name, schema=schema)


def set_threshold(
    name: str,
    threshold: float | None = None,
    *,
    costs: Mapping[str, float] | None = None,
    flag_rate: float | None = None,
    reason: str | None = None,
    version: int | None = None,
    schema: str | None = None,
) -> Model:
    """Deploy a copy of the deployed version, or of another, with a new decision rule.

    Give one of `threshold`, `costs` and `flag_rate`. Nothing is fitted, `oml.rollback` undoes it,
    and retraining keeps the rule.

    Examples:
        >>> oml.set_threshold("churn", costs={"false_positive": 1, "false_negative": 5})
    """
    rule = checked_rule(threshold, costs, flag_rate)
    if not rule and threshold is not None:
        raise OptionError(
            "Only training chooses a threshold by itself.",
            f"Run oml.retrain({name!r}, threshold='auto'), or deploy a version that has no rule.",
            "threshold",
        )
    if not rule:
        raise OptionError(Message("Give one of {threshold}, {costs} and {flag_rate}."))
    session = current_session()
    original = versions.find_version(session, name, version, schema)
    made = versions.deploy_rule(session, original, version, rule, reason)
    return load(name, made, schema=original.schema)


def prune(
    name: str,
    keep: int | None = None,
    older_than: timedelta | str | None = None,
    *,
    schema: str | None = None,
) -> list[int]:
    """Remove old versions and return their numbers. The deployed one and the one before it stay.

    So do the newest `keep` (default 5), and those in use within `older_than` (default 30 days).

    Examples:
        >>> oml.prune("churn", keep=3, older_than="90 days")
    """
    session = current_session()
    arguments = [name, keep, older_than, versions.find_schema(session, name, schema)]
    pruned = session.query("SELECT oml.prune(%s, %s::integer, %s::interval, %s)", arguments)
    return [number for (number,) in pruned]


def drop_model(name: str, *, schema: str | None = None) -> None:
    """Remove a model with all its versions and functions: `oml.drop_model("old_churn")`."""
    schema = versions.find_schema(current_session(), name, schema)
    current_session().query("CALL oml.drop_model(%s, %s)", [name, schema])


def grant_model(name: str, role: str, *, schema: str | None = None) -> None:
    """Let a role score in SQL, also with later versions: `oml.grant_model("churn", "analyst")`."""
    _share(name, role, True, schema)


def revoke_model(name: str, role: str, *, schema: str | None = None) -> None:
    """Take a grant back, also from open connections: `oml.revoke_model("churn", "analyst")`."""
    _share(name, role, False, schema)


def export_model(
    name: str,
    path: str | PathLike[str],
    version: int | None = None,
    *,
    schema: str | None = None,
    replace: bool = False,
) -> Model:
    """Write the deployed or another version to a file: `oml.export_model("churn", "a.oml")`."""
    session = current_session()
    found = versions.find_version(session, name, version, schema)
    export_version(session, found, Path(path), replace)
    return model_of(session, found)


def import_model(
    path: str | PathLike[str],
    name: str | None = None,
    *,
    schema: str | None = None,
    deploy: bool | None = None,
    related_schemas: Mapping[str, str] | None = None,
) -> Model:
    """Add a version. Only `deploy=True` replaces a deployed one.

    `related_schemas`, such as {"dev": "shop"}, says where this database has the related tables.

    Examples:
        >>> oml.import_model("m.oml")
    """
    session = current_session()
    return model_of(
        session, import_version(session, Path(path), name, schema, deploy, related_schemas)
    )


def _share(model: str, role: str, is_granted: bool, schema: str | None) -> None:
    session = current_session()
    check_name(role)
    arguments = [model, versions.find_schema(session, model, schema), role, is_granted]
    _run("SELECT oml.share_model(oml.find_model(%s, %s), %s, %s)", arguments, stacklevel=4)


def _run(statement: str, arguments: Sequence[object], stacklevel: int = 3) -> None:
    """The server's warnings become Python's: a role keeps other rights, or forecasts are old."""
    with current_session().transaction() as connection, server_warnings(connection) as heard:
        connection.execute(statement, arguments)
    for message in heard:
        warnings.warn(message, stacklevel=stacklevel)
