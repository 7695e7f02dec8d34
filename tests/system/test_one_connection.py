"""PgBouncer in transaction mode, with one server connection for all of its clients."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from poolers import pgbouncer
from tables import QUICK, create_customers, customers
from workers import Workers, ended, eventually, stopped_at, submit

import oml_pg as oml
from oml_pg.db import leases
from oml_pg.scoring import bulk

# PgBouncer lets a client wait for 120 seconds.
pytestmark = [pytest.mark.slow, pytest.mark.timeout(110, func_only=True)]


@pytest.fixture
def dsn(db, public_tmp):
    create_customers(n_rows=5000)
    with pgbouncer(db, public_tmp, pool_size=1) as dsn:
        oml.connect(dsn)
        yield dsn
        oml.disconnect()


def test_python_trains_scores_and_loads(db, dsn, monkeypatch, tmp_path):
    monkeypatch.setattr(bulk, "_LEAST_ROWS_FOR_A_POOL", 0)
    frame, options = oml.sync(table="customers"), {"name": "churn", "parallel": 2, **QUICK}
    first = oml.train(frame, "churned", **options)
    second = oml.train(oml.sync(query="TABLE customers"), "churned", **options)
    assert (first.version, second.version) == (1, 2)
    for _ in range(2):
        assert len(first.apply(frame, "scores", parallel=2, replace=True)) == 5000
    assert first.evaluate(frame).metrics["roc_auc"] > 0.9
    assert first.drift(frame)["psi"].max() < 0.01

    customers(50).to_csv(tmp_path / "more.csv", index=False)
    for how in ({}, {"replace": True}, {"append": True}):
        loaded = oml.create(tmp_path / "more.csv", "loaded", **how)
    assert len(loaded) == 100

    oml.connect(db.dsn())
    direct = oml.train(oml.sync(table="customers"), "churned", **options | {"name": "direct"})
    assert direct.metrics == first.metrics


def test_a_job_keeps_its_lease_through_a_read_that_holds_the_connection(db, dsn, tmp_path):
    with Workers(db, tmp_path) as workers:
        for _ in range(2):
            workers.start("--lease", "3", "--parallel", "2", dsn=dsn)
        with stopped_at(db, "profiling") as reached:
            job = submit(db)
            reached()
            eventually(lambda: db.value("SELECT lease_ends_at < now() FROM oml.jobs"))
        assert ended(db, job) == ("succeeded", None)
        scoring = oml.submit_apply("churn", oml.sync(table="customers"), "scores")
        assert ended(db, scoring.id) == ("succeeded", None)
    assert db.column("SELECT attempt FROM oml.jobs") == [1, 1]
    assert db.value("SELECT count(*) FROM scores") == 5000


def test_the_next_client_finds_a_python_runs_lease_renewed(db, dsn, monkeypatch):
    monkeypatch.setattr(leases, "_RENEWAL_SECONDS", 1000)
    frame = oml.sync(table="customers")
    model = oml.train(frame, "churned", name="churn", **QUICK)
    with ThreadPoolExecutor(2) as threads:
        with stopped_at(db, "reading") as reached:
            scoring = threads.submit(model.apply, frame, "scores")
            reached()
            db("UPDATE oml.jobs SET lease_ends_at = now() WHERE status = 'running'")
            tidying = threads.submit(oml.cursor().execute, "SELECT oml.expire_leases()")
            time.sleep(1.2)
            assert not tidying.done()
        assert len(scoring.result()) == 5000
