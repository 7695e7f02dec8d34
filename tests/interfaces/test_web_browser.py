"""Whole visits in Chromium. With OML_PG_SCREENSHOTS, that folder gets a picture of each page."""

import os
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from shops import create_shop, shop
from tables import create_customers, customers
from web import AGE, MODEL, PRO, TABLE, TARGET, YES, create_marked_up_table, create_sales, served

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


class Visit:
    """A user at a browser, which notes every complaint and request."""

    def __init__(self, chromium):
        self.chromium, self.complaints, self.requested = chromium, [], []

    def open(self, server):
        self.address, self.page = server.url.partition("?")[0], self.chromium.new_page()
        self.page.set_default_timeout(120_000)
        self.page.on("console", lambda message: self.complaints.append(message.text))
        self.page.on("pageerror", self.complaints.append)
        self.page.on("dialog", self.complaints.append)
        self.page.on("request", lambda request: self.requested.append(request.url))
        self.page.goto(server.url)
        return self.page

    def follow(self, name):
        self.page.get_by_role("link", name=name, exact=isinstance(name, str)).last.click()

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).last.click()

    def look(self, name):
        """Once the page is whole, it must fit a phone."""
        self.page.wait_for_load_state()
        self.page.locator("main:not([data-load])").wait_for()
        for width in (400, 1200):
            self.page.set_viewport_size({"width": width, "height": 700})
            if folder := os.environ.get("OML_PG_SCREENSHOTS"):
                self.page.screenshot(path=Path(folder, f"{name} {width}.png"), full_page=True)
            assert self.page.evaluate("document.documentElement.scrollWidth") <= width, name

    def train_quickly(self):
        self.page.get_by_text("Algorithms", exact=True).click()
        self.page.get_by_label("Ridge linear model").check()
        self.page.get_by_text("Time and trials").click()
        self.page.get_by_label("Most trials").fill("2")
        self.train()

    def train(self):
        self.press("Start the experiment")
        self.page.get_by_role("link", name="Open the model").wait_for()

    def download_scores(self, name):
        self.follow("Score a table")
        self.look(f"{name} apply")
        self.press("Score the table")
        self.page.get_by_role("heading", name="The scores are ready").wait_for()
        self.look(f"{name} scored")
        self.follow("Open the table")
        self.look(f"{name} scores")
        with self.page.expect_download() as download:
            self.follow("Download as CSV")
        return pd.read_csv(download.value.path())


@pytest.fixture
def visit(chromium):
    yield (visit := Visit(chromium))
    assert visit.complaints == []
    assert [url for url in visit.requested if not url.startswith(visit.address)] == []


def test_from_an_empty_catalog_to_a_scored_row(db, visit, tmp_path):
    create_marked_up_table(db)
    assert db.value("SELECT to_regnamespace('oml')") is None
    with served(db.dsn(), tmp_path / "log") as server:
        page = visit.open(server)
        assert "token" not in page.url
        page.keyboard.press("Tab")
        assert page.locator(":focus").inner_text() == "Skip to the content"
        visit.follow(TABLE)
        page.get_by_role("heading", name=AGE).wait_for()
        visit.follow("New experiment")
        page.get_by_label("Column to predict").select_option(label=TARGET)
        page.get_by_text("Algorithms", exact=True).click()
        page.get_by_label("Ridge linear model").check()
        page.get_by_label("Model name").fill(MODEL)
        page.get_by_label("Model name").press("Enter")
        page.get_by_role("button", name="Cancel the job").wait_for()
        page.close()

        page = visit.open(server)
        visit.follow("Jobs")
        visit.follow("Training #1")
        page.get_by_role("link", name=TABLE).focus()
        page.get_by_role("heading", name="Version 1 is saved and deployed").wait_for()
        assert page.locator(":focus").inner_text() == TABLE
        visit.follow("Open the model")
        page.frame_locator("iframe").get_by_role("heading", name=MODEL).wait_for()
        with page.expect_download() as download:
            visit.follow("Download the report")
        assert download.value.path().read_text() == oml.load(MODEL).report()

        visit.follow("Score a row")
        page.get_by_label(AGE).fill("70")
        page.get_by_label("plan & 'kind'").fill(PRO)
        page.get_by_role("button", name="Score this row").press("Enter")
        assert page.locator("output").inner_text() == YES
        assert AGE in page.get_by_role("list", name="Reasons").inner_text()
        assert oml.load(MODEL).deployed and len(oml.load(MODEL).features) == 4

        visit.look("row")
        page.go_back()
        assert page.get_by_label(AGE).input_value() == "70"

        for name in (
            "Explain",
            "Threshold",
            "Segments",
            "Score a table",
            "Over time",
            "Drift",
            "Schedule",
            "Versions",
            "Code",
            "Models",
            "Jobs",
            "Tables",
        ):
            visit.follow(name)
            visit.look(f"marked up {name}")
    token = server.url.partition("?token=")[2]
    assert server.returncode == 0 and token not in (tmp_path / "log").read_text()


@pytest.mark.parametrize("connection", ["dsn", "local"])
def test_from_a_file_to_downloaded_scores(db, visit, tmp_path, public_tmp, monkeypatch, connection):
    monkeypatch.setenv("OML_PG_HOME", str(public_tmp / db.name))
    rows = customers(600)[["id", "age", "income", "plan", "churned"]]
    rows.assign(since="03/02/2024", note="=1+1").to_csv(tmp_path / "My customers.csv", index=False)
    with served(db.dsn() if connection == "dsn" else None, tmp_path / "log") as server:
        page = visit.open(server)
        visit.follow("Upload")
        page.get_by_label("File").set_input_files(tmp_path / "My customers.csv")
        visit.look("upload")
        visit.press("Upload and preview")
        page.get_by_label("Date format").fill("%d/%m/%Y")
        visit.look("preview")
        visit.press("Load the table")
        page.get_by_text("600 rows").wait_for()
        visit.follow("Columns")
        visit.look("profile")
        visit.follow("New experiment")
        page.get_by_label("Column to predict").select_option("churned")
        visit.look("experiment")
        visit.train_quickly()
        visit.look("job")
        visit.follow("Open the model")
        scores = visit.download_scores("file")
        chances = scores.filter(like="probability_").squeeze()
        assert sorted(scores["id"]) == sorted(rows["id"]) and chances.is_monotonic_decreasing
        assert set(scores["note"]) == {"'=1+1"} and set(scores["since"]) == {"2024-02-03"}

        visit.follow("Models")
        visit.follow("my_customers_churned")
        visit.follow("Code")
        assert ("local=True" in page.locator("#python").inner_text()) == (connection == "local")
        if connection == "dsn":
            monitor(visit, db)


def monitor(visit, db):
    page = visit.page
    visit.follow("Explain")
    visit.follow("age")
    visit.look("explain")
    visit.follow("Threshold")
    page.get_by_role("button", name="Use").last.click()
    page.get_by_text("A new version with this rule is deployed").wait_for()
    visit.look("threshold")
    visit.follow("Segments")
    page.get_by_label("Divided by").select_option("plan")
    visit.press("Evaluate")
    page.get_by_role("rowheader", name="basic").wait_for()
    visit.look("segments")
    db("UPDATE my_customers_churned_scores SET scored_at = now() - id % 5 * interval '7 days'")
    visit.follow("Over time")
    page.get_by_label("Scores", exact=True).select_option(label="my_customers_churned_scores")
    page.get_by_label("Labels", exact=True).select_option(label="my_customers")
    page.get_by_text("The labels' columns").click()
    page.get_by_label("Case id", exact=True).fill("id")
    visit.press("Measure")
    page.get_by_role("img", name="Accuracy over time").wait_for()
    visit.look("over time")
    visit.follow("Schedule")
    visit.press("Save the schedule")
    page.get_by_text("At 00:00 on Sunday").wait_for()
    visit.look("schedule")


def test_what_will_happen(db, visit, tmp_path):
    create_shop(db, *shop())
    db("CREATE TABLE lines AS SELECT id AS order_id, 1 AS n FROM orders")
    db("ALTER TABLE lines ADD FOREIGN KEY (order_id) REFERENCES orders")
    with served(db.dsn(), tmp_path / "log") as server:
        page = visit.open(server)
        visit.follow("New experiment on customers")
        visit.follow(re.compile("Predict what will happen"))
        page.get_by_label("What to predict").select_option("none")
        page.get_by_label("Within").fill("60 days")
        page.get_by_role("checkbox", name=re.compile("^lines")).uncheck()
        visit.look("outcome")
        visit.train_quickly()
        visit.follow("Open the model")
        visit.follow("Explain")
        visit.look("outcome explain")
        assert len(visit.download_scores("outcome")) == 150
    model = oml.load(oml.models()["model"][0])
    assert model.target == "no orders within 60 days"
    assert len(model.related) and not model.related["path"].str.contains("lines").any()


def test_unusual_rows(db, visit, tmp_path):
    create_customers(n_rows=600)
    db("UPDATE customers SET age = 500 WHERE id = 7")
    with served(db.dsn(), tmp_path / "log") as server:
        visit.open(server)
        visit.follow("New experiment on customers")
        visit.follow(re.compile("Find unusual rows"))
        visit.look("anomaly")
        visit.train()
        visit.look("anomaly job")
        visit.follow("Open the model")
        visit.follow("Threshold")
        visit.look("anomaly threshold")
        scores = visit.download_scores("anomaly")
    assert scores["score"].is_monotonic_decreasing and 7 in scores["id"][:3].tolist()


def test_a_forecast(db, visit, tmp_path):
    create_sales(db)
    with served(db.dsn(), tmp_path / "log") as server:
        page = visit.open(server)
        visit.follow("New experiment on sales")
        visit.follow(re.compile("^Forecast"))
        page.get_by_label("Column to forecast").select_option("units")
        page.get_by_label("Time column").select_option("day")
        page.get_by_label("Periods ahead").fill("7")
        assert page.get_by_role("checkbox", name=re.compile("^(units|day) ")).count() == 0
        page.get_by_role("checkbox", name="store").check()
        visit.look("forecast")
        visit.train()
        visit.look("forecast job")
        visit.follow("Open the model")
        page.frame_locator("iframe").get_by_role("heading", name="sales_units").wait_for()
        visit.follow("Forecasts")
        visit.look("forecasts")
        with page.expect_download() as download:
            visit.follow("Download as CSV")
        forecasts = pd.read_csv(download.value.path())
    assert len(forecasts) == 14 and (forecasts["lower"] <= forecasts["upper"]).all()
