"""Brings the routines of the schema `oml` to those in `sql/`.

CREATE OR REPLACE keeps a routine's grants and dependents. But it leaves a routine that is gone or
has other parameter types, and refuses a new result, kind or parameter name. Those are dropped.
"""

from dataclasses import dataclass
from operator import eq

import psycopg

from oml_pg.db.connection import Connection
from oml_pg.db.quoting import literal
from oml_pg.errors import CatalogError

# Stored in every catalog, so it must never change. A routine without it is a user's own.
_MARK = literal("Installed by oml_pg.")
MARK_NEW_ROUTINES = f"""DO $$
DECLARE
    made pg_catalog.regprocedure;
BEGIN
    FOR made IN
        SELECT oid FROM pg_catalog.pg_proc
        WHERE pronamespace = 'oml'::regnamespace AND xmin = pg_catalog.pg_current_xact_id()::xid
    LOOP
        EXECUTE pg_catalog.format('COMMENT ON ROUTINE %s IS %L', made, {_MARK});
    END LOOP;
END
$$;"""
_LISTED = f"""
    SELECT p.oid, p.oid::regprocedure::text, proname, proargtypes::oid[], pronargdefaults,
           ROW(prokind, pg_get_function_result(p.oid), proargnames, proargmodes,
               proallargtypes)::text,
           obj_description(p.oid, 'pg_proc') IS NOT DISTINCT FROM {_MARK},
           ARRAY(SELECT ARRAY[CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
                              CASE WHEN is_grantable THEN 'WITH GRANT OPTION' ELSE '' END]
                 FROM aclexplode(coalesce(proacl, acldefault('f', proowner)))
                 WHERE grantee <> proowner)
    FROM pg_catalog.pg_proc p WHERE pronamespace = 'oml'::regnamespace ORDER BY 2
"""


@dataclass(frozen=True)
class _Routine:
    oid: int
    sql: str
    name: str
    types: list[int]
    n_defaults: int
    form: str
    """All else that CREATE OR REPLACE cannot change."""
    is_ours: bool
    grants: list[list[str]]
    """Each a role and its option, as GRANT spells them."""

    def can_become(self, new: "_Routine") -> bool:
        is_alike = (self.name, self.types, self.form) == (new.name, new.types, new.form)
        return is_alike and self.n_defaults <= new.n_defaults


def replace_routines(connection: Connection, definitions: str) -> None:
    """Call it inside the transaction that upgrades."""
    before = _listed(connection)
    outdated = _outdated(connection, [old for old in before if old.is_ours], definitions)
    if outdated:
        _drop(connection, outdated)
    connection.execute(definitions)
    known = {old.oid for old in before}
    for new in _listed(connection):
        namesakes = [old for old in outdated if old.name == new.name]
        if namesakes and new.oid not in known:
            _inherit_grants(connection, new, namesakes)


def _listed(connection: Connection) -> list[_Routine]:
    return [_Routine(*row) for row in connection.execute(_LISTED)]


def _outdated(connection: Connection, ours: list[_Routine], definitions: str) -> list[_Routine]:
    """The server reads the new definitions, in a trial with the old routines out of the way."""
    if not ours:
        return []
    with connection.transaction(force_rollback=True):
        renamings = (f"ALTER ROUTINE {old.sql} RENAME TO oml_old_{old.oid};" for old in ours)
        connection.execute("".join(renamings) + definitions)
        wanted = _listed(connection)
    return [old for old in ours if not any(map(old.can_become, wanted))]


def _drop(connection: Connection, outdated: list[_Routine]) -> None:
    try:
        connection.execute(f"DROP ROUTINE {', '.join(old.sql for old in outdated)} RESTRICT")
    except psycopg.errors.DependentObjectsStillExist as error:
        raise CatalogError(
            "Nothing was upgraded, because this release removes or changes routines that are in "
            f"use:\n{error.diag.message_detail}\nDrop those, upgrade, and create them again."
        ) from None


def _inherit_grants(connection: Connection, new: _Routine, namesakes: list[_Routine]) -> None:
    nearest = max(namesakes, key=lambda old: sum(map(eq, old.types, new.types)))
    for role, _ in new.grants:
        connection.execute(f"REVOKE ALL ON ROUTINE {new.sql} FROM {role}")
    for role, option in nearest.grants:
        connection.execute(f"GRANT EXECUTE ON ROUTINE {new.sql} TO {role} {option}")
