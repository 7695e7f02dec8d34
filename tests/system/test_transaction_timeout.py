"""A role's transaction_timeout holds, and whatever meets it ends at once with its name."""

import time

import psycopg
import pytest
from databases import connected_database
from poolers import pgbouncer
from tables import QUICK, create_customers
from workers import Workers, ended, stopped_at, submit

import oml_pg as oml
from oml_pg.db import install
from oml_pg.db.session import current_session
from oml_pg.errors import DatabaseError, TransientError
from oml_pg.executor import LocalPool
from oml_pg.frame.proxy import plan_of
from oml_pg.sampling.shards import read_shards
from oml_pg.sampling.snapshot import open_snapshot

pytestmark = pytest.mark.slow
LIMIT = 3


@pytest.fixture
def db(newest_cluster):
    for db in connected_database(newest_cluster):
        create_customers()
        oml.models()
        db(f"ALTER DATABASE {db.name} SET transaction_timeout = '{LIMIT}s'")
        oml.connect(db.dsn())
        yield db


def assert_timed_out(call):
    with pytest.raises(DatabaseError, match="transaction_timeout") as raised:
        call()
    assert not isinstance(raised.value, TransientError)


@pytest.mark.parametrize("phase", ["reading", "saving"])
def test_a_job_that_meets_it_fails_once_and_the_worker_goes_on(db, tmp_path, phase):
    with Workers(db, tmp_path) as workers:
        workers.start()
        with stopped_at(db, phase):
            status, error = ended(db, submit(db))
        assert status == "failed" and "transaction_timeout" in error
        assert ended(db, submit(db)) == ("succeeded", None)
    assert db.column("SELECT attempt FROM oml.jobs") == [1, 1]


def test_a_call_waits_for_longer(db, tmp_path):
    with Workers(db, tmp_path) as workers, db.connect() as limited:
        workers.start()
        job, started = submit(db, algorithms=None, max_trials=None, time_budget=9), time.monotonic()
        limited.execute("SET transaction_timeout = '1s'")
        limited.execute("CALL oml.wait(%s)", [job])
        assert time.monotonic() - started > 2


@pytest.mark.parametrize("is_pooled", [False, True])
def test_it_is_named_when_it_ends_an_idle_snapshot(db, public_tmp, is_pooled):
    def read(before, query):
        rows, _ = plan_of(oml.sync(table="customers"))
        with LocalPool(1) as pool, open_snapshot(rows) as snapshot:
            pool.submit(time.sleep, before)
            read_shards(snapshot.connection, pool, [query], lambda c, q, _: c.execute(q).rowcount)

    with pgbouncer(db, public_tmp) as pooled:
        oml.connect(pooled if is_pooled else db.dsn())
        assert_timed_out(lambda: read(LIMIT + 0.5, "SELECT"))
        assert_timed_out(lambda: read(0, "SELECT pg_sleep(60)"))
        oml.disconnect()


def test_another_broken_connection_is_still_an_interruption(db):
    with pytest.raises(TransientError), current_session().transaction() as connection:
        connection.execute("SELECT pg_terminate_backend(pg_backend_pid())")


def test_scoring_and_loading_leave_nothing(db):
    frame = oml.sync(table="customers")
    model = oml.train(frame, "churned", name="churn", parallel=1, **QUICK)
    rows, before = frame.head(5).pull(), db.objects()
    with stopped_at(db, "reading"):
        assert_timed_out(lambda: model.apply(frame, "scores"))
    with db.connect() as keeper, keeper.transaction():
        keeper.execute("SET LOCAL transaction_timeout = 0; LOCK customers IN SHARE MODE")
        assert_timed_out(lambda: oml.create(rows, "customers", append=True))
    assert (db.objects(), db.value("SELECT count(*) FROM customers")) == (before, 1200)


def test_an_upgrade_names_it(db, monkeypatch):
    # Migrations go through SQLAlchemy, which wraps the driver's errors.
    monkeypatch.setattr(
        install, "_migrate", lambda connection: connection.exec_driver_sql("SELECT pg_sleep(60)")
    )
    assert_timed_out(lambda: install.upgrade(current_session()))
    with psycopg.connect(db.dsn()) as keeper:
        keeper.execute("SET LOCAL transaction_timeout = 0; LOCK oml.alembic_version")
        assert_timed_out(lambda: install.upgrade(current_session()))
