"""The command `oml-pg ui`, and a whole visit in Chromium."""

import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import httpx2
import psutil
import pytest
from tables import create_customers
from web import AGE, MODEL, PRO, TABLE, TARGET, YES, create_marked_up_table, served
from workers import Workers, eventually, survivors

import oml_pg as oml

CHROMIUM = os.environ.get("OML_PG_CHROMIUM") or next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
QUIET = ["background-networking", "component-update", "sync", "quic"]

pytestmark = pytest.mark.slow


@pytest.fixture
def chromium():
    if CHROMIUM is None:
        pytest.fail("Install Chromium (apt-get install chromium), or set OML_PG_CHROMIUM.")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        flags = [f"--disable-{feature}" for feature in QUIET]
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=flags)


def test_from_an_empty_catalog_to_a_scored_row(db, chromium, tmp_path):
    create_marked_up_table(db)
    assert db.value("SELECT to_regnamespace('oml')") is None
    complaints, requested = [], []

    def new_page():
        page = chromium.new_page()
        page.set_default_timeout(120_000)
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        page.on("dialog", complaints.append)
        page.on("request", lambda request: requested.append(request.url))
        page.goto(server.url)
        return page

    def follow(name):
        page.get_by_role("link", name=name, exact=True).last.click()

    with served(db.dsn(), tmp_path / "log") as server:
        page = new_page()
        assert "token" not in page.url
        page.keyboard.press("Tab")
        assert page.locator(":focus").inner_text() == "Skip to the content"
        follow(TABLE)
        page.get_by_role("heading", name=AGE).wait_for()
        follow("New experiment")
        page.get_by_label("Column to predict").select_option(label=TARGET)
        page.get_by_text("Algorithms", exact=True).click()
        page.get_by_label("Ridge linear model").check()
        page.get_by_label("Model name").fill(MODEL)
        page.get_by_label("Model name").press("Enter")
        page.get_by_role("button", name="Cancel the job").wait_for()
        page.close()

        page = new_page()
        follow("Jobs")
        follow("Training #1")
        page.get_by_role("link", name=TABLE).focus()
        page.get_by_role("heading", name="Version 1 is saved and deployed").wait_for()
        assert page.locator(":focus").inner_text() == TABLE
        follow("Open the model")
        page.frame_locator("iframe").get_by_role("heading", name=MODEL).wait_for()
        with page.expect_download() as download:
            follow("Download the report")
        assert download.value.path().read_text() == oml.load(MODEL).report()

        follow("Score a row")
        page.get_by_label(AGE).fill("70")
        page.get_by_label("plan & 'kind'").fill(PRO)
        page.get_by_role("button", name="Score this row").press("Enter")
        assert page.locator("output").inner_text() == YES
        assert AGE in page.get_by_role("list", name="Reasons").inner_text()
        assert oml.load(MODEL).deployed and len(oml.load(MODEL).features) == 4

        page.set_viewport_size({"width": 400, "height": 800})
        for name in ("Versions", "Score a table", "Schedule", "Drift", "Code", "Models", "Tables"):
            follow(name)
            page.wait_for_load_state()
            assert page.evaluate("document.documentElement.scrollWidth") <= 400, name
    assert complaints == []
    address, token = server.url.split("?token=")
    assert [url for url in requested if not url.startswith(address)] == []
    assert server.returncode == 0 and token not in (tmp_path / "log").read_text()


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
