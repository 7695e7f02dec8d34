"""An upgrade from a release whose routines were different."""

import pytest

import oml_pg as oml
from oml_pg.db import install
from oml_pg.db.session import current_session

ROUTINES = (
    "SELECT prokind::text, proname, pg_get_function_arguments(oid), pg_get_function_result(oid),"
    " proowner FROM pg_proc WHERE pronamespace = 'oml'::regnamespace ORDER BY 1, 2, 3"
)
OLD = "FUNCTION oml.f(a int, b int = 1) RETURNS int LANGUAGE sql AS 'SELECT 1'"
CHANGED = {
    "parameter added": OLD.replace("= 1", "= 1, c int = 2"),
    "parameter type": OLD.replace("a int", "a bigint"),
    "parameter name": OLD.replace("a int", "z int"),
    "default removed": OLD.replace(" = 1", ""),
    "result": OLD.replace("RETURNS int", "RETURNS bigint"),
    "kind": OLD.replace("FUNCTION", "PROCEDURE").replace("RETURNS int", ""),
}


@pytest.fixture
def upgrade_to(monkeypatch, tmp_path):
    """Installs or upgrades to a release that has these routines beside the real ones."""
    (tmp_path / "migrations").symlink_to(install._ROOT / "migrations")
    (tmp_path / "sql").mkdir()
    for path in (install._ROOT / "sql").iterdir():
        (tmp_path / "sql" / path.name).symlink_to(path)
    monkeypatch.setattr(install, "_ROOT", tmp_path)

    def upgrade_to(*routines):
        extra = "".join(f"CREATE OR REPLACE {routine};" for routine in routines)
        (tmp_path / "sql/extra.sql").write_text(extra)
        install.upgrade(current_session())

    return upgrade_to


@pytest.mark.parametrize("change", CHANGED)
def test_a_changed_routine_takes_the_old_one_s_place_and_grants(db, upgrade_to, change):
    upgrade_to(OLD)
    db("REVOKE ALL ON ROUTINE oml.f FROM PUBLIC")
    db("GRANT ALL ON ROUTINE oml.f TO bob WITH GRANT OPTION")
    stored = "SELECT oid, proacl::text FROM pg_proc WHERE proname = 'f'"
    ((old, granted),) = db(stored)
    upgrade_to(CHANGED[change])
    ((new, still_granted),) = db(stored)
    assert new != old
    assert still_granted == granted


def test_a_removed_routine_goes_and_users_objects_stay(db, upgrade_to):
    upgrade_to()
    install.install(current_session(), grant=["bob"])
    db("CREATE FUNCTION oml.f(text) RETURNS int LANGUAGE sql AS 'SELECT 7'")
    db("CREATE VIEW mine AS SELECT oml.f('a'::text), oml.current_owner()")
    before = db(ROUTINES)
    upgrade_to(OLD)
    assert len(db(ROUTINES)) == len(before) + 1
    upgrade_to()
    assert db(ROUTINES) == before
    assert db.value("SELECT f FROM mine") == 7


def test_a_view_on_an_outdated_routine_stops_the_whole_upgrade(db, upgrade_to):
    upgrade_to(OLD)
    db("CREATE VIEW mine AS SELECT oml.f(1)")
    before = db(ROUTINES)
    with pytest.raises(oml.Error, match=r"view mine depends on function oml\.f"):
        upgrade_to(CHANGED["result"])
    assert db(ROUTINES) == before
    upgrade_to(OLD.replace("SELECT 1", "SELECT 2").replace("a int", "a int = 0"))
    assert db.value("SELECT f FROM mine") == 2


def test_a_superuser_s_upgrade_leaves_everything_to_the_owner(db, upgrade_to):
    upgrade_to()
    oml.connect(db.dsn("postgres"))
    upgrade_to(OLD)
    assert len({owner for *_, owner in db(ROUTINES)}) == 1
