"""Workers that die or pause, servers that restart, and tables that change under a read."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import psycopg
import pytest
from databases import Database
from tables import QUICK, create_customers
from workers import PHASES, Workers, ended, eventually, stopped_at, submit, survivors

import oml_pg as oml
from oml_pg.db.local import LocalCluster
from oml_pg.frame.proxy import plan_of
from oml_pg.sampling.snapshot import open_snapshot

pytestmark = pytest.mark.slow
SHORT_LEASE = ("--lease", "2")


@pytest.fixture
def workers(db, tmp_path):
    create_customers()
    oml.models()
    with Workers(db, tmp_path) as started:
        yield started


def assert_one_whole_version(db):
    (version_id,) = db.column("SELECT id FROM oml.model_versions WHERE deployed AND version = 1")
    assert db.value("SELECT count(*) FROM oml.model_versions") == 1
    assert db.value("SELECT count(*) FROM oml.deployments") == 1
    own = (
        "customers",
        "churn_",
        f"oml_v{version_id}_",
        *(f"oml_v0_m{version_id}{slot}_" for slot in ("", "a", "b")),
    )
    assert [name for name in db.objects() if not name.startswith(own)] == []
    assert db.value("SELECT avg((churn_predict(c) = churned)::int) FROM customers c") > 0.85


@pytest.mark.parametrize("phase", PHASES)
def test_kill_9_in_each_phase(db, workers, tmp_path, phase):
    worker = workers.start(*SHORT_LEASE)
    with stopped_at(db, phase) as reached:
        job = submit(db)
        reached()
        children = psutil.Process(worker.pid).children(recursive=True)
        worker.kill()
        assert children
        assert survivors(children) == []
    assert list(tmp_path.glob("oml_pg-*")) == []
    workers.start()
    assert ended(db, job) == ("succeeded", None)
    assert db("SELECT attempt FROM oml.jobs") == [(2,)]
    assert_one_whole_version(db)


@pytest.mark.parametrize("phase", ["reading", "finishing"])
def test_kill_9_during_bulk_scoring(db, workers, phase):
    oml.train(oml.sync(table="customers"), "churned", name="churn", **QUICK)
    worker = workers.start(*SHORT_LEASE)
    with stopped_at(db, phase) as reached:
        job = db.value("SELECT oml.submit_apply('churn', 'customers', 'scores')")
        reached()
        worker.kill()
    assert db.value("SELECT to_regclass('scores')") is None
    workers.start()
    assert ended(db, job) == ("succeeded", None)
    assert db.value("SELECT count(*) FROM scores") == 1200


@pytest.mark.parametrize("phase", ["reading", "searching", "deploying"])
def test_a_paused_worker_that_comes_back_writes_nothing(db, workers, phase):
    paused = workers.start(*SHORT_LEASE)
    with stopped_at(db, phase) as reached:
        job = submit(db)
        reached()
        paused.send_signal(signal.SIGSTOP)
    other = workers.start()
    assert ended(db, job) == ("succeeded", None)
    other.terminate()
    other.wait()
    paused.send_signal(signal.SIGCONT)
    eventually(lambda: paused.log().count(f"Job {job}") == 2)
    assert "succeeded" not in paused.log()
    assert db("SELECT status, attempt FROM oml.jobs") == [("succeeded", 2)]
    assert_one_whole_version(db)
    assert ended(db, submit(db, "next")) == ("succeeded", None)


def test_a_job_that_kills_three_workers_fails_with_the_reason(db, workers):
    with stopped_at(db, "searching"):
        job = submit(db)
        for attempt in (1, 2, 3):
            worker = workers.start(*SHORT_LEASE)
            eventually(lambda: f"attempt {attempt}" in worker.log())  # noqa: B023
            worker.kill()
    workers.start()
    outcome, error = ended(db, job)
    assert outcome == "failed"
    assert "three times" in error
    assert f":{worker.pid}) died" in error


@pytest.mark.parametrize("mode", ["fast", "immediate"])
@pytest.mark.parametrize("phase", ["reading", "deploying"])
def test_a_database_restart(public_tmp, tmp_path, phase, mode):
    cluster = LocalCluster(public_tmp / "restarted")
    with cluster.running():
        with psycopg.connect(cluster.dsn("postgres", "postgres"), autocommit=True) as admin:
            admin.execute("""DO $$ BEGIN CREATE ROLE "Ann" LOGIN;
                EXCEPTION WHEN duplicate_object THEN END $$""")
        db = Database(cluster)
        oml.connect(db.dsn())
        create_customers()
        oml.disconnect()
        with Workers(db, tmp_path) as workers:
            worker = workers.start()
            with stopped_at(db, phase) as reached:
                job = submit(db)
                reached()
                cluster._run("pg_ctl", "stop", "-D", cluster.data, "-m", mode)
                eventually(lambda: "Trying again" in worker.log())
                cluster._start()
            db.connection = db.connect()
            assert ended(db, job) == ("succeeded", None)
            assert worker.poll() is None
            assert_one_whole_version(db)


def test_200_jobs_on_4_workers_each_run_once(db, workers):
    db("CREATE TABLE small AS SELECT age, income, churned FROM customers WHERE id <= 60")
    started = [workers.start() for _ in range(4)]
    jobs = [submit(db, f"model_{number}", "small") for number in range(200)]
    assert {ended(db, job) for job in jobs} == {("succeeded", None)}
    assert db("SELECT max(attempt), count(DISTINCT worker) FROM oml.jobs") == [(1, 4)]
    assert db.column("SELECT job_id FROM oml.model_versions ORDER BY 1") == jobs
    assert sum(worker.log().count("attempt") for worker in started) == 200


@pytest.mark.parametrize("phase", ["profiling", "reading"])
@pytest.mark.parametrize(
    "change", ["TRUNCATE customers", "ALTER TABLE customers ALTER age TYPE numeric"]
)
def test_a_change_during_the_read_waits_for_it(db, workers, change, phase):
    workers.start()
    with db.connect() as other:
        changing = threading.Thread(target=other.execute, args=[change])
        with stopped_at(db, phase) as reached:
            job = submit(db)
            reached()
            changing.start()
            eventually(lambda: db("SELECT FROM pg_locks WHERE NOT granted AND relation > 0"))
        assert ended(db, job) == ("succeeded", None)
        changing.join()
    assert oml.load("churn").rows["sampled"] == 1200


def test_a_rewrite_that_a_read_waits_for_hides_no_rows(db):
    create_customers()
    db("CREATE TABLE more AS TABLE customers; UPDATE more SET id = -id")
    rows = plan_of(oml.sync(query="TABLE customers UNION ALL TABLE more"))[0]

    def count():
        with open_snapshot(rows) as snapshot:
            return snapshot.connection.execute(f"SELECT count(*) FROM {rows.source} t").fetchone()

    with ThreadPoolExecutor() as threads, db.connect() as other:
        with other.transaction():
            other.execute("ALTER TABLE more ALTER age TYPE numeric")
            counted = threads.submit(count)
            eventually(lambda: db("SELECT FROM pg_locks WHERE NOT granted"))
        assert counted.result() == (2400,)
