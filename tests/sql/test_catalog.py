"""Installing the catalog, and who may see what."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from databases import Database
from tables import QUICK, create_customers

import oml_pg as oml
from oml_pg.db import install
from oml_pg.db.connection import Address
from oml_pg.db.session import Session, current_session


def test_an_ordinary_role_installs_it_with_row_security_on_every_table(db):
    assert oml.models().empty
    assert not db.value("SELECT rolsuper FROM pg_roles WHERE rolname = current_user")
    assert db.column("SELECT extname FROM pg_extension") == ["plpgsql"]
    unguarded = "SELECT tablename FROM pg_tables WHERE schemaname = 'oml' AND NOT rowsecurity"
    assert db.column(unguarded) == ["alembic_version"]
    assert not db("SELECT FROM pg_proc WHERE pronamespace = 'oml'::regnamespace AND prosecdef")


def test_the_script_for_a_dba_gives_the_same_catalog(db, cluster):
    def dump(database):
        command = [cluster.programs / "pg_dump", "--schema=oml", database.dsn()]
        text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        return [line for line in text.splitlines() if "restrict" not in line]

    install.install(current_session(), grant=["bob"])
    by_hand = Database(cluster)
    by_hand(install.install_script(grant=["bob"]))
    assert dump(by_hand) == dump(db)


def test_first_calls_may_race(db):
    sessions = [Session(Address(db.dsn())) for _ in range(4)]
    with ThreadPoolExecutor() as threads:
        list(threads.map(install.require_catalog, sessions))
    assert db.column("SELECT version_num FROM oml.alembic_version") == [install.head_revision()]


@pytest.mark.parametrize(
    ("revision", "remedy"), [("0000", "oml-pg upgrade"), ("9999", "newer oml_pg")]
)
def test_another_revision_is_never_used_or_upgraded_silently(db, revision, remedy):
    oml.models()
    db("UPDATE oml.alembic_version SET version_num = %s", [revision])
    oml.connect(db.dsn())
    with pytest.raises(oml.Error, match=remedy):
        oml.models()


def test_upgrade_restores_the_routines_and_keeps_the_models(db):
    oml.train(create_customers(), "churned", name="churn", **QUICK)
    db("DROP FUNCTION oml.classification_metrics")
    install.upgrade(current_session())
    assert oml.load("churn").evaluate(oml.sync(table="customers")).metrics["roc_auc"] > 0.9


def test_a_role_without_rights_is_told_what_to_ask_for(db):
    for message in ("may not create it.*init --grant bob", "may not use.*init --grant bob"):
        oml.connect(db.dsn("bob"))
        with pytest.raises(oml.Error, match=message):
            oml.models()
        oml.connect(db.dsn())
        oml.models()


def test_roles_do_not_see_each_other_s_work(db):
    install.install(current_session(), grant=["bob"])
    db("CREATE SCHEMA shared; GRANT ALL ON SCHEMA shared TO bob")
    frame = create_customers()
    db("GRANT SELECT ON customers TO bob")
    db("ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO bob")
    db("ALTER DEFAULT PRIVILEGES GRANT ALL ON FUNCTIONS TO bob")
    oml.train(frame, "churned", name="churn", schema="shared", **QUICK)

    with db.connect("bob") as bob:
        for table in ("jobs", "trials", "models", "model_versions", "model_blobs", "deployments"):
            assert db.value(f"SELECT count(*) FROM oml.{table}") > 0
            assert bob.execute(f"SELECT FROM oml.{table}").rowcount == 0
        for statement in (
            "SELECT shared.churn_predict(c) FROM customers c",
            "SELECT shared.oml_v1_score('{}', '{}')",
            "SELECT * FROM shared.oml_v1_parameters",
            """INSERT INTO oml.models VALUES ('"Ann"', 'shared', 'forged', 1)""",
        ):
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                bob.execute(statement)
        assert not bob.execute("SELECT FROM pg_proc WHERE prosrc ~ 'secret-city|basic'").rowcount

    oml.connect(db.dsn("bob"))
    frame = oml.sync(table="customers")
    with pytest.raises(oml.Error, match="no model 'churn'"):
        oml.load("churn")
    with pytest.raises(oml.Error, match="no model of this role"):
        oml.train(frame, "churned", name="churn", schema="shared", **QUICK)
    oml.train(frame, "churned", name="his", schema="shared", **QUICK)
    assert oml.models()["model"].tolist() == ["his"]


def test_a_run_that_lost_its_job_saves_nothing(db):
    def cancel(line):
        if "Refitting" in line:
            db("UPDATE oml.jobs SET status = 'cancelled'")

    with pytest.raises(oml.Error, match="was cancelled"):
        oml.train(create_customers(), "churned", progress=cancel, **QUICK)
    assert db.objects() == ["customers"]
    assert db.column("SELECT status FROM oml.jobs") == ["cancelled"]


def test_a_newer_build_s_names_arrive_when_the_owner_connects(db):
    install.install(current_session(), grant=["bob"])
    older = db.value("SELECT (oml.built_ins() #- '{choices,algorithm,0}')::text")
    db(
        "CREATE OR REPLACE FUNCTION oml.built_ins() RETURNS jsonb LANGUAGE sql"
        f" AS $$ SELECT '{older}'::jsonb $$"
    )
    check = """SELECT oml.check_options('{"target": "y", "algorithms": "gbm"}', '{y}')"""
    oml.connect(db.dsn("bob"))
    assert oml.models().empty
    with pytest.raises(psycopg.Error, match="no algorithm 'gbm'"):
        db(check)
    oml.connect(db.dsn())
    oml.models()
    assert "gbm" in db.value("SELECT oml.option_choices('algorithm')")
    db(check)
