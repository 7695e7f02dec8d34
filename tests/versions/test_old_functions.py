"""The upgrade writes anew the functions that release 0.1.0 generated."""

import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from function_bodies import numbers_in_functions
from recordings import restore
from typer.testing import CliRunner
from workers import OML_PG

import oml_pg as oml
from oml_pg.cli.commands import app
from oml_pg.db import install
from oml_pg.db.connection import Address
from oml_pg.db.session import Session, current_session
from oml_pg.scoring.upgrading import upgrade_own_models

OUTDATED = "SELECT id FROM oml.model_versions v WHERE oml.is_outdated(v) ORDER BY 1"
SCORES = """SELECT churn_probability(p, 'yes'), jsonb_array_length(churn_explain(p)),
            oml.predict('churn', p)
            FROM probes p ORDER BY id"""
GRANTED = """SELECT oid, proowner, proacl::text FROM pg_proc
             WHERE pronamespace = 'public'::regnamespace"""


@pytest.fixture
def old(db):
    restore(db, "0.1.0")
    return db


@pytest.fixture
def stranger(old):
    """The models' owner is a role that the catalog's owner cannot act as."""
    role = f"stranger_{uuid.uuid4().hex}"
    with old.connect("postgres") as admin:
        admin.execute(f'CREATE ROLE {role} LOGIN; REASSIGN OWNED BY "Ann" TO {role}')
        # That also gave away the databases, which other tests share the server with.
        owned = f"SELECT datname FROM pg_database WHERE datdba = '{role}'::regrole"
        for (name,) in admin.execute(owned).fetchall():
            admin.execute(f'ALTER DATABASE {name} OWNER TO "Ann"')
        admin.execute("SELECT oml.grant_catalog('\"Ann\"')")
        admin.execute('GRANT CREATE ON SCHEMA public TO "Ann"')
        for kind, query in [
            ("FUNCTION", "oid::regprocedure FROM pg_proc WHERE pronamespace"),
            ("TABLE", "oid::regclass FROM pg_class WHERE relkind = 'r' AND relnamespace"),
        ]:
            for (name,) in admin.execute(f"SELECT {query} = 'public'::regnamespace").fetchall():
                admin.execute(f'ALTER {kind} {name} OWNER TO "Ann"')
    return role


def upgrade(db, role="Ann"):
    result = CliRunner().invoke(app, ["upgrade", "--dsn", db.dsn(role)])
    oml.connect(db.dsn())
    return result


def test_the_functions_keep_their_oids_grants_and_scores(old):
    old(
        """CREATE VIEW pinned AS
           SELECT oml_v1_predict(p), oml_v3_score('{30,2}', '{pro}') FROM probes p"""
    )
    answers, functions = (old(SCORES), old("TABLE pinned")), old(GRANTED)
    assert numbers_in_functions(old)
    with old.connect("bob") as warm, old.connect("bob") as reader:
        assert warm.execute(SCORES, prepare=True).fetchall() == answers[0]
        # It holds locks on the old parameters, and its snapshot lacks the new ones.
        reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
        assert reader.execute(SCORES).fetchall() == answers[0]
        assert upgrade(old).exit_code == 0
        for grantee in (warm, reader):
            assert grantee.execute(SCORES, prepare=True).fetchall() == answers[0]
    assert (old(SCORES), old("TABLE pinned")) == answers
    assert set(functions) < set(old(GRANTED))
    assert (old(OUTDATED), numbers_in_functions(old)) == ([], set())
    assert not old(
        "SELECT FROM pg_proc WHERE pronamespace = 'public'::regnamespace"
        " AND oml.is_accessor(proname) AND has_function_privilege('bob', oid, 'EXECUTE')"
    )
    assert old("SELECT churn_predict(p) FROM (SELECT) s LEFT JOIN probes p ON false") == [(None,)]
    with pytest.raises(psycopg.Error, match="plan has the type integer"):
        old("DROP VIEW pinned; ALTER TABLE probes ALTER plan TYPE int USING 1; " + SCORES)


def test_the_upgrade_brings_shapley_values_against_the_stored_typical_row(old):
    view = "SELECT oml_v3_reasons('{30,2}', '{pro}', 1)"
    before = old(view)
    assert upgrade(old).exit_code == 0
    assert old(view) == before
    query = """SELECT churn_explain(p), churn_explain(to_jsonb(p)), churn_explain(p, 'yes'),
               churn_probability(p, 'no') FROM probes p ORDER BY id"""
    with old.connect("bob") as grantee:
        found = grantee.execute(query).fetchall()
    for reasons, from_json, against, chance in found:
        total = reasons[0]["base_value"] + sum(reason["weight"] for reason in reasons)
        assert (total, reasons[0]["label"]) == (pytest.approx(chance), "no")
        assert reasons == from_json and against[0]["output"] == pytest.approx(1 - chance)
    pulled = oml.load("churn").explain(oml.sync(table="probes").sort_values("id")).pull()
    assert pulled["WEIGHT_1"].tolist() == pytest.approx([row[0][0]["weight"] for row in found])
    assert not old(
        "SELECT FROM pg_proc WHERE proname ~ '_explain$'"
        " AND has_function_privilege('public', oid, 'EXECUTE')"
    )


def test_old_functions_go_on_until_their_own_role_connects(old, stranger):
    before = old(SCORES)
    result = upgrade(old, stranger)
    assert "old functions: Ann." in result.output and result.exit_code == 0
    old("CALL oml.rollback('churn')")
    assert old(SCORES) != before
    old("CALL oml.deploy('churn', 2)")
    assert old(SCORES) == before

    oml.connect(old.dsn() + " options=-cdefault_transaction_read_only=on")
    assert len(oml.models()) == len(old(OUTDATED)) == 3
    sessions = [Session(Address(old.dsn())) for _ in range(2)]
    with ThreadPoolExecutor() as threads:
        list(threads.map(install.require_catalog, sessions))
    for session in sessions:
        session.close()
    assert (old(OUTDATED), old(SCORES)) == ([], before)


@pytest.mark.parametrize("role", ["Ann", "postgres"])
def test_the_role_itself_or_a_superuser_upgrades_what_remains(old, stranger, role):
    before = old(SCORES)
    upgrade(old, stranger)
    result = upgrade(old, role)
    assert (result.exit_code, "old functions" in result.output) == (0, False)
    assert (old(OUTDATED), old(SCORES)) == ([], before)
    assert {owner for _, owner, _ in old(GRANTED)} == {old.value("SELECT oml.current_owner()::oid")}


@pytest.mark.slow
def test_a_worker_upgrades_its_role_s_models(old):
    install.upgrade(current_session())
    old("UPDATE oml.jobs SET status = 'cancelled' WHERE status = 'queued'; TRUNCATE oml.schedules")
    assert old(OUTDATED)
    subprocess.run([OML_PG, "worker", "--drain"], env=old.environment(), check=True)
    assert not old(OUTDATED)


def test_a_version_that_fails_stays_as_it_was_beside_the_others(old, caplog):
    old("UPDATE oml.model_blobs SET blob = substr(blob, 9) WHERE version_id = 1")
    second, functions = old(SCORES), "SELECT prosrc FROM pg_proc WHERE proname = 'oml_v1_score'"
    body = old(functions)
    result = upgrade(old)
    assert result.exit_code and "Version 1 of 'churn'" in result.output + str(result.exception)
    assert (old.column(OUTDATED), old(functions)) == ([1], body)
    upgrade_own_models(current_session())
    assert "Version 1 of 'churn'" in caplog.text

    old("CALL oml.rollback('churn')")
    with old.connect("bob") as grantee:
        assert grantee.execute(SCORES).fetchall() == old(SCORES) != second
    old("CALL oml.deploy('churn', 2); CALL oml.drop_model('churn'); CALL oml.drop_model('spend')")
    assert not [name for name in old.objects() if name.startswith("oml_v")]
