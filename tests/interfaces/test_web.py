"""The pages and their forms, on a table whose names and values hold HTML."""

import json
import re
from html import unescape
from unittest.mock import patch

import pytest
from tables import QUICK
from web import (
    AGE,
    MODEL,
    PLAN,
    PRO,
    SCHEMA,
    TABLE,
    TARGET,
    YES,
    Browser,
    create_marked_up_table,
    work,
)

import oml_pg as oml
from oml_pg.catalog.runs import Run
from oml_pg.db.quoting import identifier
from oml_pg.web import requests

SOURCE = {"schema": SCHEMA, "table": TABLE}
SENT_PLAN = PLAN.replace("\n", "\r\n")
EXPERIMENT = {
    "target": TARGET,
    "name": MODEL,
    "columns": ["id", AGE, SENT_PLAN, "active", TARGET],
    "algorithms": ["glm_ridge"],
    "max_trials": "1",
}


@pytest.fixture(scope="module")
def browser(module_db):
    create_marked_up_table(module_db)
    browser = Browser()
    assert "No worker is alive yet" in browser.submit("/experiment", EXPERIMENT, **SOURCE)
    work()
    return browser


@pytest.mark.slow
def test_every_link_leads_to_a_page_in_which_names_stay_text(browser):
    seen, waiting = set(), ["/"]
    while waiting:
        seen.add(path := waiting.pop())
        response = browser.get(path)
        assert response.status_code == 200, path
        if "/static/" not in path and "/csv?" not in path:
            assert not re.search("<img src=x|<u>|<em>|<script>|<svg onload", response.text), path
            links = re.findall('(?:href|src)="(/[^"]*)"', response.text)
            links = [link for link in links if "sort=" not in link or "sort=id" in link]
            waiting += (
                {unescape(link) for link in links if "page=3" not in link} - seen - set(waiting)
            )
    assert len({path.split("?")[0] for path in seen}) >= 17


def test_the_profile(browser):
    page = browser.read("/table", wait=1, **SOURCE)
    assert "Figures cover all 700 rows" in page
    assert f"basic 66.7% {PRO} 33.3%" in page
    assert f"{AGE} int4 18 to 20: " in page and "Distinct 60" in page


def test_a_slow_or_locked_source_gives_a_loading_state(browser, module_db, monkeypatch):
    monkeypatch.setattr(requests, "QUICK_SECONDS", 0.1)
    module_db("CREATE VIEW slow AS SELECT 42 AS x FROM pg_sleep(0.3)")
    assert "Reading a sample" in browser.read("/table", schema="public", table="slow")
    assert "Always 42" in browser.read("/table", schema="public", table="slow", wait=1)
    with module_db.connection.transaction():
        module_db(f"LOCK {identifier(SCHEMA, TABLE)}")
        assert TABLE in browser.read("/")
        assert "Reading the columns" in browser.read("/experiment", **SOURCE)
        assert "Comparing a sample" in browser.read("/model/drift", model=MODEL)


def test_the_job_shows_its_leaderboard_and_its_model(browser):
    page = browser.read("/job", id=1)
    assert "Version 1 is saved" in page and "Algorithm ROC AUC" in page
    assert f"{oml.Job(1).leaderboard['score'][0]:.4f}" in page
    assert oml.load(MODEL, 1).left_out["joined"] == "its role is 'ignore'"
    again = browser.get("/experiment", params=SOURCE | {"like": 1}).text
    assert 'value="glm_ridge" checked' in again and 'value="joined">' in again
    assert "cannot hold" not in again


def test_setting_a_job_up_again_names_what_the_form_cannot_hold(browser):
    job = oml.submit(oml.sync(**SOURCE), TARGET, name="weighed", weight=AGE, seed=3, max_trials=1)
    job.cancel()
    assert "also set seed, weight, which" in browser.read("/experiment", like=job.id, **SOURCE)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"target": ""}, "Choose the column to predict"),
        ({"columns": [TARGET]}, "Tick at least one column"),
        ({"columns": [], "lists_columns": "yes"}, "Tick at least one column"),
        ({"metric": "f1\0"}, "with a NUL character"),
        ({"time_budget": "soon"}, "must be a number above 0, not 'soon'"),
        ({"max_trials": "1.5"}, "must be a whole number"),
        ({"case_id": TARGET}, "cannot also be the case id"),
        ({"metric": "r2", "task": "classification"}, "is not for classification"),
    ],
)
def test_a_refused_experiment_keeps_what_was_typed(browser, change, message):
    before, fields = len(oml.jobs()), EXPERIMENT | {"name": "typed"} | change
    assert message in browser.submit("/experiment", fields, 400, **SOURCE)
    assert 'value="typed"' in browser.last.text and 'value="glm_ridge" checked' in browser.last.text
    assert len(oml.jobs()) == before


def test_one_row_scores_as_in_sql(browser, module_db):
    places = {one.name: f"value_{n}" for n, one in enumerate(oml.load(MODEL).inputs)}
    page = browser.submit("/model/score", {places[AGE]: " 44 ", places[PLAN]: PRO}, model=MODEL)
    row = json.dumps({AGE: 44, PLAN: PRO, "active": None})
    expected = module_db.value("SELECT oml.predict(%s, %s::jsonb)", [MODEL, row])
    assert f"Predicted {TARGET} {expected['prediction']}" in page
    assert f"{YES} {expected['probabilities'][YES]:.1%}".replace(".0%", "%") in page
    assert f"{AGE} 44" in page and '<option value="basic">' in browser.last.text

    refused = browser.submit("/model/score", {places[AGE]: "old"}, 400, model=MODEL)
    assert "which cannot hold 'old'" in refused and 'value="old"' in browser.last.text


def test_bulk_scoring_replaces_a_table_only_when_asked(browser, module_db):
    module_db('CREATE TABLE "<b>scores" AS SELECT 1 AS precious')
    fields = {"source": json.dumps([SCHEMA, TABLE]), "destination": "<b>scores"}
    refused = browser.submit("/model/apply", fields | {"earlier": "replace"}, 400, model=MODEL)
    assert "not a table of scores" in refused
    assert module_db('TABLE "<b>scores"') == [(1,)]
    module_db('DROP TABLE "<b>scores"')
    for earlier, n_rows in [("", 700), ("append", 1400), ("replace", 700)]:
        browser.submit("/model/apply", fields | {"earlier": earlier}, model=MODEL)
        work()
        assert "The scores are ready" in browser.read(str(browser.last.url))
        assert module_db.value('SELECT count(prediction) FROM "<b>scores"') == n_rows
    assert "or tick “Replace" in browser.submit("/model/apply", fields, 400, model=MODEL)


def test_deploying_and_rolling_back(browser):
    browser.submit("/model/retrain", model=MODEL)
    work()
    browser.submit("/model/deploy", {"deploy": 1}, model=MODEL)
    assert "Roll back to version 1" in browser.submit("/model/deploy", {"deploy": 2}, model=MODEL)
    assert oml.load(MODEL).version == 2
    assert "Rolled back from version 2" in browser.submit("/model/rollback", {"to": 1}, model=MODEL)
    assert "has changed" in browser.submit("/model/rollback", {"to": 1}, 400, model=MODEL)
    assert oml.load(MODEL).version == 1


def test_the_schedule_keeps_what_the_form_has_no_field_for(browser):
    oml.schedule(MODEL, "@yearly", source=identifier(SCHEMA, TABLE), seed=7)
    browser.submit("/model/schedule", {"cron": "often"}, 400, model=MODEL)
    assert 'value="often"' in browser.last.text
    fields = {"cron": "0 3 * * 1", "time_zone": "Asia/Tokyo", "min_new_rows": "10"}
    assert "At 03:00 on Monday, in Asia/Tokyo" in browser.submit(
        "/model/schedule", fields, model=MODEL
    )
    found = oml.find_schedule(MODEL)
    assert (found["cron"], found["min_new_rows"]) == ("0 3 * * 1", 10)
    assert (found["options"], found["source"]) == ({"seed": 7}, identifier(SCHEMA, TABLE))
    oml.schedule_apply(MODEL, "@daily", identifier(SCHEMA, TABLE), "public.nightly")
    page = browser.submit("/model/unschedule", model=MODEL)
    assert "No schedule for retraining" in page and "Scoring into public.nightly" in page
    browser.submit("/model/unschedule_apply", model=MODEL, scored="public.nightly")
    assert oml.schedules().empty


def test_drift(browser, module_db):
    assert "Clear shift" not in browser.read("/model/drift", model=MODEL, wait=1)
    source = identifier(SCHEMA, TABLE)
    module_db(f"CREATE VIEW old AS SELECT * FROM {source} WHERE {identifier(AGE)} > 60")
    page = browser.read("/model/drift", model=MODEL, schema="public", table="old", wait=1)
    assert re.search(f"{re.escape(AGE)} [0-9.]+ Clear shift", page)


def test_the_report_downloads_and_runs_no_script(browser):
    response = browser.get("/model/report", params={"model": MODEL, "version": 1, "download": 1})
    assert response.text == oml.load(MODEL, 1).report()
    assert response.headers["content-security-policy"].startswith("default-src 'none'; style-src")
    assert re.fullmatch(
        r"attachment; filename\*=UTF-8''[\w%.-]+", response.headers["content-disposition"]
    )


def test_the_code_repeats_the_experiment(browser, module_db, monkeypatch):
    page = browser.get("/model/code", params={"model": MODEL, "version": 1}).text
    code = {k: unescape(v) for k, v in re.findall('<pre id="(.*?)".*?>(.*?)</pre>', page, re.S)}
    assert len(module_db(code["scoring-sql"])) > 0
    first = oml.load(MODEL, 1)

    job = oml.Job(module_db.value(code["sql"].replace("CALL oml.train", "SELECT oml.submit")))
    work()
    assert oml.load(MODEL, job.record.version).metrics == first.metrics

    monkeypatch.setenv("OML_PG_DSN", module_db.dsn())
    exec(code["python"], names := {})
    assert names["model"].metrics == first.metrics


def test_a_running_job_names_the_metric_that_the_rows_decided(browser, module_db):
    fields = {"target": AGE, "name": "live", "algorithms": ["glm"], "max_trials": "1"}
    browser.submit("/experiment", fields, **SOURCE)
    job, pages = oml.Job(int(browser.last.url.params["id"])), []
    assert job.record.metric is None and not job.record.options.get("roles")
    record = Run.record

    def record_and_look(*arguments):
        record(*arguments)
        module_db("DELETE FROM oml.job_messages")
        pages.append(browser.read("/job", id=job.id))

    with patch.object(Run, "record", record_and_look):
        work()
    assert "Running" in pages[0] and "Algorithm Root mean squared error" in pages[0]
    assert job.record.metric == oml.load("live").metric


def test_a_model_whose_table_has_gone_learns_from_another(browser, module_db):
    module_db(f"CREATE TABLE brief AS TABLE {identifier(SCHEMA, TABLE)}")
    oml.train(oml.sync(table="brief"), TARGET, name="orphan", parallel=1, **QUICK)
    assert "FROM public.brief" in browser.get("/model/report?model=orphan").text
    module_db("DROP TABLE brief")
    assert "FROM public.brief" not in browser.get("/model/report?model=orphan").text
    assert "oml_v" not in browser.read("/model/drift", model="orphan", wait=1)
    refused = browser.submit("/model/retrain", status=400, model="orphan")
    assert 'The table or view "public.brief" does not exist' in refused

    other = {"source": json.dumps([SCHEMA, TABLE])}
    browser.submit("/model/schedule", other | {"cron": "often"}, 400, model="orphan")
    assert " selected>&lt;img" in browser.last.text
    browser.submit("/model/schedule", other | {"cron": "@yearly"}, model="orphan")
    assert oml.find_schedule("orphan")["source"] == identifier(SCHEMA, TABLE)
    browser.submit("/model/retrain", other, model="orphan")
    work()
    assert "Version 2 is saved" in browser.read(str(browser.last.url))


@pytest.mark.parametrize(
    ("values", "shown"),
    [
        ("2000 + n", "2000 2019 Missing None Distinct 20 Mean 2009.5"),
        ("37.7701 + n / 1e4", "37.7701 37.772 Missing None Distinct 20 Mean 37.77105"),
        ("1e9 + n / 100.0", "1,000,000,000 1,000,000,000.19 Missing"),
        ("1234567 * n", "0 23,456,773 Missing"),
        ("3.14159", "Always 3.14159"),
    ],
)
def test_a_profile_shows_the_digits_in_which_values_differ(browser, module_db, values, shown):
    module_db(
        "DROP VIEW IF EXISTS narrow;"
        f" CREATE VIEW narrow AS SELECT {values} AS x FROM generate_series(0, 19) n"
    )
    assert shown in browser.read("/table", schema="public", table="narrow", wait=1)


def test_no_scheduled_scoring_takes_the_place_of_a_table_of_data(browser, module_db):
    module_db("CREATE TABLE precious AS SELECT 1 AS x")
    fields = {"cron": "@yearly", "score_table": "precious"}
    assert "precious" in browser.submit("/model/schedule", fields, 400, model=MODEL)
