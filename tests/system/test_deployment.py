"""PgBouncer in transaction mode, and the commands of the compose file."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import psycopg
import pytest
from poolers import pgbouncer
from psycopg.conninfo import conninfo_to_dict
from tables import QUICK, create_customers
from workers import OML_PG, QUICK_JSON, Workers, ended, eventually

import oml_pg as oml
from oml_pg.db.local import LocalCluster

ROOT = Path(__file__).parents[2]
TRAIN = f"CALL oml.train('churn', 'customers', target => 'churned', options => '{QUICK_JSON}')"

pytestmark = pytest.mark.slow


def test_everything_works_through_pgbouncer(db, public_tmp, tmp_path):
    with pgbouncer(db, public_tmp) as dsn, Workers(db, tmp_path) as workers:
        oml.connect(dsn)
        frame = create_customers(n_rows=5000)
        workers.start(dsn=dsn)
        db.connection = psycopg.connect(dsn, autocommit=True, prepare_threshold=None)
        db(TRAIN)
        model = oml.train(frame[frame["age"] > 19], "churned", name="churn", parallel=2, **QUICK)
        assert (model.version, model.deployed) == (2, True)
        assert len(model.apply(frame, "by_python")) == len(frame.pull()) == 5000
        assert len(model.predict(oml.push(frame.head(9).pull())).pull()) == 9

        db("CALL oml.rollback('churn')")
        db("CALL oml.apply('churn', 'customers', 'by_sql')")
        assert db("SELECT count(*), max(model_version) FROM by_sql") == [(5000, 1)]
        assert db.value("SELECT max(psi) FROM oml.drift('churn', 'customers')") < 0.01
        accuracy = "SELECT value FROM oml.evaluate('churn', 'customers') WHERE metric = 'accuracy'"
        hits = "SELECT avg((churn_predict(c) = churned)::int)::float8 FROM customers c"
        assert db.value(accuracy) == pytest.approx(db.value(hits))

        oml.schedule("churn", "@daily", score_table="by_schedule")
        db("UPDATE oml.schedules SET next_run_at = now()")
        eventually(lambda: db.value("SELECT to_regclass('by_schedule')"))
        slow = oml.submit(frame, "churned", name="slow", time_budget=200)
        eventually(lambda: slow.status == "running")
        assert slow.cancel()
        assert ended(db, oml.retrain("churn").id) == ("succeeded", None)
        assert set(oml.jobs()["attempt"]) == {1}
        oml.disconnect()


@pytest.fixture(scope="module")
def compose(public_tmp):
    """Runs `docker compose config`, which needs no Docker engine."""
    command = ["docker", "compose"]
    if not shutil.which("docker") or subprocess.run(command, capture_output=True).returncode:
        prefix = public_tmp / "compose"
        create = ["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge"]
        subprocess.run([*create, "docker-compose"], check=True)
        command = [prefix / "bin/docker-compose"]
    return lambda **variables: subprocess.run(
        [*command, "--env-file", os.devnull, "--profile", "*", "config", "--format", "json"],
        cwd=ROOT,
        env={"PATH": os.environ["PATH"], **variables},
        capture_output=True,
        text=True,
    )


def test_the_compose_file_has_no_password_and_its_commands_work(compose, public_tmp):
    assert "Choose a password" in compose(POSTGRES_PASSWORD="x").stderr
    assert "Choose a password" in compose(ANALYST_PASSWORD="x").stderr
    password = "it's @ \\ secret"
    config = compose(POSTGRES_PASSWORD="x", ANALYST_PASSWORD=password)
    services = json.loads(config.stdout)["services"]
    ports = [port for service in services.values() for port in service.get("ports", ())]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    on_dask = [service for service in services.values() if service.get("profiles") == ["dask"]]
    assert len(on_dask) == 3 and not any("ports" in service for service in on_dask)

    cluster = LocalCluster(public_tmp / "composed")
    with cluster.running():
        rules = cluster.data / "pg_hba.conf"
        rules.write_text("local all analyst scram-sha-256\n" + rules.read_text())
        (script,) = [v["source"] for v in services["db"]["volumes"] if v["type"] == "bind"]
        psql = [cluster.programs / "psql", "-X", "-v", "ON_ERROR_STOP=1", "-f", script]
        subprocess.run(
            [*psql, "-c", "SELECT pg_reload_conf()", cluster.dsn("postgres", "postgres")],
            env=os.environ | services["db"]["environment"],
            check=True,
        )

        def start(service):
            host = {"PGHOST": conninfo_to_dict(cluster.dsn())["host"], "OML_PG_DSN": ""}
            env = os.environ | services[service]["environment"] | host
            command = [OML_PG, *services[service]["command"]]
            return subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True)

        assert start("catalog").wait() == 0
        worker = start("worker")
        try:
            assert "takes the jobs of analyst" in worker.stderr.readline()
            oml.connect(cluster.dsn("analyst", "analytics"), password=password)
            create_customers()
            assert oml.cursor().execute(TRAIN).execute("TABLE oml.model_versions").rowcount == 1
        finally:
            oml.disconnect()
            worker.terminate()
        assert "secret" not in worker.stderr.read()
        assert worker.wait() == 0
