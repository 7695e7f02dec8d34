"""Installs, checks and upgrades the catalog: tables by Alembic revision, routines from `sql/`."""

import io
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import cast
from weakref import WeakSet

import psycopg

from oml_pg.db.built_ins import CAN_ADD_BUILT_INS, DEFINE_BUILT_INS
from oml_pg.db.connection import Connection, fetch_row, translated_errors
from oml_pg.db.quoting import identifier, literal
from oml_pg.db.routines import MARK_NEW_ROUTINES, replace_routines
from oml_pg.db.session import Session
from oml_pg.errors import CatalogError

_PACKAGE = Path(__file__).parents[1]
# The wheel carries both folders inside the package; a checkout has them beside it.
_ROOT = _PACKAGE if (_PACKAGE / "migrations").is_dir() else _PACKAGE.parent
_INSTALL_LOCK = int.from_bytes(b"oml_pg")
_RENEW_GRANTS = "SELECT oml.renew_catalog_grants();"
# Else what a superuser's upgrade creates would be out of the owner's reach at the next.
_AS_CATALOG_OWNER = """
    SELECT pg_catalog.set_config('role', pg_catalog.pg_get_userbyid(relowner), true)
    FROM pg_catalog.pg_class WHERE oid = 'oml.alembic_version'::regclass
"""
_first_steps: dict[Callable[[Session], None], WeakSet[Session]] = {}


def at_first_use(step: Callable[[Session], None]) -> None:
    """Has `require_catalog` run a step of a higher layer, once a session."""
    _first_steps[step] = WeakSet()


def head_revision() -> str:
    """Read from the file names, because importing Alembic would delay every first call."""
    return max(path.name[:4] for path in (_ROOT / "migrations/versions").glob("[0-9]*.py"))


def require_catalog(session: Session) -> None:
    """Install the catalog if it is absent, and refuse one of another revision."""
    if not session.catalog_checked:
        with session.connection() as connection:
            found = installed_revision(connection)
        if found is None:
            install(session)
        else:
            _refuse_other_revision(found)
            _add_built_ins(session)
        session.query("SELECT oml.expire_leases()")
        session.catalog_checked = True
    for step, done in list(_first_steps.items()):
        if session not in done:
            step(session)
            done.add(session)


def require_revision(session: Session) -> None:
    """For a long-lived process, under which the catalog may be upgraded or removed."""
    with session.connection() as connection:
        found = installed_revision(connection)
    if found is None:
        raise CatalogError("The catalog (schema oml) has been removed.", "Run: oml-pg init")
    _refuse_other_revision(found)


def install(session: Session, grant: Sequence[str] = ()) -> None:
    """Create the catalog unless it exists, and let the roles in `grant` use it."""
    _change_catalog(session, grant, may_upgrade=False)


def upgrade(session: Session) -> None:
    """Bring the catalog to this release's revision, in one transaction.

    A role that does not own the catalog may call it once that is done.
    """
    with session.connection() as connection:
        if installed_revision(connection) == head_revision():
            is_owner = "SELECT pg_has_role(nspowner, 'USAGE') FROM pg_catalog.pg_namespace"
            if fetch_row(connection, f"{is_owner} WHERE nspname = 'oml'") == (False,):
                return
    _change_catalog(session, (), may_upgrade=True)


def install_script(grant: Sequence[str] = ()) -> str:
    """What `install` runs, as a script for a DBA."""
    tables = io.StringIO()
    _migrate(script=tables)
    parts = ["BEGIN;", "CREATE SCHEMA IF NOT EXISTS oml;", tables.getvalue(), _routines()]
    return "\n\n".join([*parts, _RENEW_GRANTS, *map(_grant_statement, grant), "COMMIT;\n"])


def installed_revision(connection: Connection) -> str | None:
    usable = connection.execute(
        "SELECT has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT'),"
        " current_user FROM pg_catalog.pg_class c"
        " JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace"
        " WHERE n.nspname = 'oml' AND c.relname = 'alembic_version'"
    ).fetchone()
    if usable is None:
        return None
    if not usable[0]:
        raise CatalogError(
            f"The role {usable[1]!r} may not use the catalog (schema oml). "
            f"Ask its owner to run: oml-pg init --grant {usable[1]}"
        )
    return str(fetch_row(connection, "SELECT version_num FROM oml.alembic_version")[0])


def _change_catalog(session: Session, grant: Sequence[str], may_upgrade: bool) -> None:
    engine = session.engine.execution_options(isolation_level="READ COMMITTED")
    with translated_errors(), engine.begin() as managed:
        connection = cast(Connection, managed.connection.driver_connection)
        connection.execute("SELECT pg_catalog.pg_advisory_xact_lock(%s)", [_INSTALL_LOCK])
        found = installed_revision(connection)
        if found is not None and not (may_upgrade and found < head_revision()):
            _refuse_other_revision(found)
        if found is None or may_upgrade or grant:
            _own_schema(connection, must_own=found is not None)
        if found is not None and may_upgrade:
            connection.execute(_AS_CATALOG_OWNER)
        if found is None or may_upgrade:
            _migrate(connection=managed)
            replace_routines(connection, _routines())
            connection.execute(_RENEW_GRANTS)
        for role in grant:
            connection.execute(_grant_statement(role))


def _add_built_ins(session: Session) -> None:
    """A newer build may have more algorithms than the one that installed this revision."""
    if session.query(CAN_ADD_BUILT_INS) == [(True,)]:
        with session.transaction() as connection:
            connection.execute("SELECT pg_catalog.pg_advisory_xact_lock(%s)", [_INSTALL_LOCK])
            connection.execute(DEFINE_BUILT_INS)


def _own_schema(connection: Connection, must_own: bool) -> None:
    schema = connection.execute(
        "SELECT CASE WHEN %s THEN pg_has_role(nspowner, 'USAGE')"
        " ELSE has_schema_privilege(oid, 'CREATE') END, nspowner::regrole::text"
        " FROM pg_catalog.pg_namespace WHERE nspname = 'oml'",
        [must_own],
    ).fetchone()
    if schema is not None and not schema[0]:
        raise CatalogError(f"The schema oml belongs to {schema[1]}. Run this as that role.")
    if schema is None:
        role = connection.info.user
        try:
            connection.execute("CREATE SCHEMA oml")
        except psycopg.errors.InsufficientPrivilege:
            raise CatalogError(
                f"The catalog (schema oml) is absent and the role {role!r} may not create it. "
                f"Ask the database's owner to run: oml-pg init --grant {role}"
            ) from None


def _refuse_other_revision(found: str) -> None:
    expected = head_revision()
    if found != expected:
        remedy = "Run: oml-pg upgrade" if found < expected else "Install a newer oml_pg."
        raise CatalogError(
            f"The catalog is at revision {found} and this oml_pg needs {expected}. {remedy}"
        )


def _migrate(connection: object = None, script: io.StringIO | None = None) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(output_buffer=script, attributes={"connection": connection})
    config.set_main_option("script_location", str(_ROOT / "migrations").replace("%", "%%"))
    command.upgrade(config, "head", sql=script is not None)


def _routines() -> str:
    files = sorted((_ROOT / "sql").glob("*.sql"))
    routines = [path.read_text(encoding="utf-8") for path in files]
    # A routine may call one from a later file.
    unchecked = "SET LOCAL check_function_bodies = off;"
    return "\n".join([unchecked, DEFINE_BUILT_INS, *routines, MARK_NEW_ROUTINES])


def _grant_statement(role: str) -> str:
    return f"SELECT oml.grant_catalog({literal(identifier(role))});"
