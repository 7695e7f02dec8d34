"""Writes anew, from their blobs, the functions of versions that an earlier release stored."""

import logging

import numpy as np
import psycopg

from oml_pg.dataset import Floats
from oml_pg.db.connection import Connection, server_warnings
from oml_pg.db.session import Session
from oml_pg.errors import Error
from oml_pg.model.graph import evaluate
from oml_pg.scoring.predictor import Predictor
from oml_pg.scoring.sql.functions import create_version_objects
from oml_pg.scoring.sql.program import Names
from oml_pg.scoring.verification import verify
from oml_pg.task import TASKS

log = logging.getLogger("oml_pg")

_OUTDATED = """
    SELECT id, schema_name, model, version FROM oml.model_versions v
    WHERE owner = %s::oid AND oml.is_outdated(v) ORDER BY id
"""
_OWNERS = """
    SELECT r.oid, r.rolname, r.rolname = current_user FROM pg_catalog.pg_roles r
    WHERE r.oid IN (SELECT owner FROM oml.models UNION SELECT owner FROM oml.jobs) ORDER BY 2
"""
_TABLES = "SELECT oml.upgrade_score_tables()"
_TABLES_AND_SCHEDULES = f"{_TABLES}, oml.warn_of_refused_schedules()"
_N_PROBES = 8


def upgrade_own_models(session: Session) -> None:
    """What a process does before it first uses the catalog. A failure is logged."""
    ((role, is_read_only),) = session.query(
        "SELECT oml.current_owner()::oid, current_setting('transaction_read_only')::boolean"
    )
    if not is_read_only:
        for failure in _upgrade_role(session, role, None, _TABLES):
            log.warning("%s Run: oml-pg upgrade", failure)


def upgrade_all_models(session: Session) -> tuple[list[str], list[str]]:
    """For each role that this one can act as. Gives the failures, and the roles that remain."""
    failures, remaining = [], []
    for role, name, is_own in session.query(_OWNERS):
        if is_own or _can_act_as(session, name):
            failures += _upgrade_role(
                session, role, None if is_own else name, _TABLES_AND_SCHEDULES
            )
        elif session.query(_OUTDATED, [role]):
            remaining.append(name)
    return failures, remaining


def _can_act_as(session: Session, name: str) -> bool:
    with session.transaction() as connection:
        try:
            with connection.transaction():
                _act_as(connection, name)
        except psycopg.errors.InsufficientPrivilege:
            return False
    return True


def _act_as(connection: Connection, name: str | None) -> None:
    """A role writes its own rows and blobs, so they must never be used with another's rights."""
    connection.execute("SET LOCAL search_path = pg_catalog, pg_temp; SET LOCAL lock_timeout = 5000")
    if name is not None:
        connection.execute("SELECT set_config('role', %s, true)", [name])


def _upgrade_role(session: Session, role: int, name: str | None, last_step: str) -> list[str]:
    """Each version in a transaction of its own, so that one that fails stays as it was."""
    failures = []

    for version_id, schema, model, number in session.query(_OUTDATED, [role]):
        try:
            with session.transaction() as connection:
                _act_as(connection, name)
                _rewrite(connection, Names(schema, version_id), model, is_checked=name is None)
        except Error as error:
            failures.append(f"Version {number} of {model!r} in {schema!r} is not upgraded. {error}")
    try:
        with session.transaction() as connection, server_warnings(connection) as heard:
            _act_as(connection, name)
            connection.execute(last_step)
        failures += heard
    except Error as error:
        failures.append(f"The score tables of {name or 'this role'} are not upgraded. {error}")
    return failures


def _rewrite(connection: Connection, names: Names, model: str, is_checked: bool) -> None:
    connection.execute("SELECT oml.lock_model(%s, %s, oml.current_owner())", [names.schema, model])
    found = connection.execute(
        "SELECT task, coalesce(blob, '') FROM oml.model_versions v LEFT JOIN oml.model_blobs b"
        " ON (b.version_id, b.owner, b.stage) = (v.id, v.owner, 'final')"
        " WHERE (v.id, v.owner) = (%s, oml.current_owner()) AND oml.is_outdated(v)",
        [names.version_id],
    ).fetchone()
    # Another process may have done it, or pruned the version, while this one waited for the lock.
    if found is None:
        return
    task, blob = found
    predictor = Predictor.from_blob(blob, TASKS[task])
    create_version_objects(connection, names, predictor, replaces=True)
    # It may have functions now that release 0.1.0 did not make public.
    connection.execute(
        "SELECT oml.point_public_functions(v) FROM oml.model_versions v"
        " WHERE (v.id, v.owner) = (%s, oml.current_owner()) AND v.deployed",
        [names.version_id],
    )
    # No function of another role is run, since code under SET ROLE can reset the role.
    if is_checked:
        probes = _probes(predictor)
        verify(connection, names, predictor, probes, evaluate(predictor.graph, probes))


def _probes(predictor: Predictor) -> Floats:
    """Rows of features around one of the background, the first of them all missing."""
    random, n_features = np.random.default_rng(0), len(predictor.features)
    typical = np.nan_to_num(np.array((*predictor.background, [1] * n_features)[0], float))
    n_codes = np.array([feature.n_codes for feature in predictor.features])
    spread = random.random((_N_PROBES, n_features))
    probes: Floats = np.where(n_codes, np.floor(spread * n_codes), typical * (0.5 + spread))
    probes[0] = np.nan
    return probes
