"""The command `oml-pg ui` as a process."""

import signal
from concurrent.futures import ThreadPoolExecutor

import httpx2
import psutil
import pytest
from tables import create_customers
from web import served
from workers import Workers, eventually, survivors

import oml_pg as oml

pytestmark = pytest.mark.slow


def test_ctrl_c_does_not_wait_for_a_slow_page(db, tmp_path):
    db("CREATE VIEW slow AS SELECT 1 AS x FROM pg_sleep(600)")
    sleeping = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
    with ThreadPoolExecutor() as pool, served(db.dsn(), tmp_path / "log") as server:
        url = server.url.replace("/?", "/table?schema=public&table=slow&wait=1&")
        page = pool.submit(httpx2.get, url, follow_redirects=True, timeout=60, trust_env=False)
        eventually(lambda: db.value(sleeping))
    assert "anceling statement" in page.result().text and db.value(sleeping) == 0
    assert server.returncode == 0 and "Traceback" not in (tmp_path / "log").read_text()


def test_it_stands_in_for_a_worker_and_loses_no_job(db, tmp_path):
    frame, dsn = create_customers(), f"{db.dsn()} password=hunter2"
    with Workers(db, tmp_path) as workers:
        other = workers.start("--lease", "2")
        with served(dsn, tmp_path / "log") as server:
            with httpx2.Client(follow_redirects=True, trust_env=False) as client:
                assert "hunter2" not in client.get(server.url).raise_for_status().text
            assert psutil.Process(server.pid).children() == []
            other.kill()
            other.wait()
            job = oml.submit(frame, "churned", max_trials=500, time_budget=600)
            eventually(lambda: job.status == "running")
            children = psutil.Process(server.pid).children(recursive=True)
            assert children and "hunter2" not in str([child.cmdline() for child in children])
    assert server.returncode == 0 and survivors(children) == []
    assert job.status == "queued" and "Traceback" not in (tmp_path / "log").read_text()

    with served(dsn, tmp_path / "log") as server:
        eventually(lambda: job.status == "running")
        children = psutil.Process(server.pid).children(recursive=True)
        server.send_signal(signal.SIGKILL)
        assert survivors(children) == [] and job.status == "queued"


def test_a_download_that_breaks_or_is_given_up(db, tmp_path):
    db("CREATE VIEW breaks AS SELECT 1 / (n - 200000) AS x FROM generate_series(1, 200000) n")
    db("CREATE VIEW endless AS SELECT generate_series(1, 1e12::bigint) AS n")
    locks = "SELECT count(*) FROM pg_locks WHERE relation = 'endless'::regclass"
    with served(db.dsn(), tmp_path / "log") as server, httpx2.Client(trust_env=False) as client:
        client.get(server.url)
        address = server.url.partition("/?")[0] + "/table/csv?schema=public&table="
        with pytest.raises(httpx2.RemoteProtocolError):
            client.get(f"{address}breaks", timeout=60)
        with client.stream("GET", f"{address}endless", timeout=60) as response:
            blocks = response.iter_bytes()
            assert next(blocks) and db.value(locks) == 1
        eventually(lambda: db.value(locks) == 0)
