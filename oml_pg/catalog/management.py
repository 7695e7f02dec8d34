"""Deploying, pruning and sharing. The rules are in `sql/`; these only call them."""

import warnings
from datetime import timedelta

from oml_pg.catalog.versions import Version, find_schema, find_version
from oml_pg.db.connection import server_warnings
from oml_pg.db.quoting import check_name
from oml_pg.db.session import Session


def deploy(
    session: Session, model: str, number: int, reason: str | None, schema: str | None
) -> Version:
    version = find_version(session, model, number, schema)
    session.query("CALL oml.deploy(%s, %s::integer, %s, %s)", [model, number, reason, schema])
    return version


def roll_back(session: Session, model: str, reason: str | None, schema: str | None) -> Version:
    schema = find_schema(session, model, schema)
    session.query("CALL oml.rollback(%s, %s, %s)", [model, reason, schema])
    return find_version(session, model, None, schema)


def prune(
    session: Session,
    model: str,
    keep: int | None,
    older_than: timedelta | str | None,
    schema: str | None,
) -> list[int]:
    arguments = [model, keep, older_than, find_schema(session, model, schema)]
    pruned = session.query("SELECT oml.prune(%s, %s::integer, %s::interval, %s)", arguments)
    return [number for (number,) in pruned]


def share(session: Session, model: str, role: str, is_granted: bool, schema: str | None) -> None:
    """The server's warnings become Python's: they say when the role is left with other rights."""
    check_name(role)
    arguments = [model, find_schema(session, model, schema), role, is_granted]
    with session.transaction() as connection, server_warnings(connection) as heard:
        connection.execute("SELECT oml.share_model(oml.find_model(%s, %s), %s, %s)", arguments)
    for message in heard:
        warnings.warn(message, stacklevel=3)
