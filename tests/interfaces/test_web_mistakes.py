"""What the pages say when a user errs, or a job disappoints."""

import json
import re
from datetime import UTC, datetime
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from tables import QUICK
from web import Browser, work

import oml_pg as oml
from oml_pg.db.session import current_session
from oml_pg.metrics.table import METRICS
from oml_pg.training.split_choice import describe_choice
from oml_pg.web import formatting

SOURCE = {"schema": "public", "table": "顧客"}
FAST = {"algorithms": ["glm_ridge"], "max_trials": "1"}


@pytest.fixture(scope="module")
def browser(module_db):
    module_db(
        "CREATE TABLE 顧客 AS SELECT *, 2000 + tenure / 1000.0 + abs(noise) / 1e6 AS level,"
        " tenure + 30 * (contract = 'Two year')::int + hashint4(n) % 20 < 45 AS churn FROM ("
        "SELECT n, md5(n::text) AS code, n * 37 % 72 AS tenure, hashint4(-n) % 100 AS noise,"
        " (ARRAY['Monthly', 'One year', 'Two year'])[1 + n / 7 % 3] AS contract"
        " FROM generate_series(1, 500) n) AS made; ALTER TABLE 顧客 ADD PRIMARY KEY (n)"
    )
    train("churn", name="m", features=["tenure", "contract"])
    return Browser()


def train(target, **options):
    job = oml.submit(oml.sync(table="顧客"), target, **QUICK | options)
    work()
    return job


def score(browser, model="m", status=200, **values):
    places = {one.name: f"value_{n}" for n, one in enumerate(oml.load(model).inputs)}
    fields = {places[name]: value for name, value in values.items()}
    return browser.submit("/model/score", fields, status, model=model)


def test_setting_up_again_after_a_wrong_target(browser):
    fields = FAST | {"target": "code", "columns": ["code", "tenure", "contract", "churn"]}
    assert "顧客_code" in browser.submit("/experiment", fields, **SOURCE)
    job = browser.last.url.params["id"]
    work()
    page = browser.read("/job", id=job)
    assert "'code' looks like an id" in page and "Set it up again" in page
    form = browser.get("/experiment", params=SOURCE | {"like": job, "wait": 1}).text
    assert 'name="name" value=""' in form
    assert re.findall(r'name="columns" value="(\w+)" checked', form) == [
        "tenure",
        "contract",
        "churn",
    ]
    assert 'name="name" value="m"' in browser.get("/experiment", params=SOURCE | {"like": 1}).text


@pytest.mark.parametrize(
    ("stored", "shown"),
    [
        (
            "worse than v1: neg_root_mean_squared_error -3.5 against -2e-05, on 9 rows.",
            "worse than v1: Root mean squared error 3.5 against 2e-05, on 9 rows.",
        ),
        ("r2 -0.5 against 0.1; accuracy is fine", "R² -0.5 against 0.1; accuracy is fine"),
        ("a leak (keep=['x'] keeps it)", "a leak (to use it, tick it under “Columns to keep”)"),
    ],
)
def test_stored_sentences_get_the_form_s_words(stored, shown):
    assert formatting.prose(stored) == shown


def test_a_row_s_unknown_values_are_named(browser):
    exact = score(browser, tenure="10", contract="Two year")
    assert "does not know" not in exact and "outside" not in exact
    assert score(browser, tenure="10", contract=" two YEAR") == exact
    page = score(browser, tenure="-5", contract="Two years")
    assert (
        "does not know 'Two years', and treats it as a rare value. Did you mean 'Two year'?" in page
    )
    assert "tenure : -5 is outside the range of the training rows, 0 to 71." in page


def test_a_scored_row_has_an_address_that_holds_no_value(browser):
    page = score(browser, tenure="17", contract="Monthly")
    address = str(browser.last.url)
    assert browser.last.request.method == "GET" and "Monthly" not in address
    assert browser.read(address) == page and 'value="17"' in browser.get(address).text
    assert "No row scored yet" in Browser().read(address)


def test_one_name_means_one_table_on_every_page(browser, module_db):
    fields = {"source": json.dumps(["public", "顧客"]), "destination": "public.scores"}
    browser.submit("/model/apply", fields, model="m")
    work()
    job = browser.get(
        str(browser.last.url), params={"id": browser.last.url.params["id"], "wait": 1}
    )
    assert "which has 500 rows" in job.text
    link = re.search('href="([^"]*)">Open the table', job.text)[1].replace("&amp;", "&")
    highest = module_db.value("SELECT max(probability_true)::text FROM scores")
    assert (
        re.search('<tr><td class="number" title="(.*?)"', browser.get(f"{link}&wait=1").text)[1]
        == highest
    )
    browser.submit(
        "/model/schedule", {"cron": "@yearly", "score_table": "public.scores"}, model="m"
    )
    assert oml.find_schedule("m")["score_table"] == "public.scores"


def test_a_schedule_in_words_with_its_next_runs_and_its_failure(browser, module_db):
    fields = {"cron": "0 21 * * 1", "time_zone": "America/New_York"}
    page = browser.submit("/model/schedule", fields, model="m")
    assert "At 21:00 on Monday, in America/New_York" in page
    assert len(set(re.findall(r"Mon \S+ 21:00 E[SD]T", page))) == 3
    assert '<option value="Europe/Berlin">' in browser.last.text
    assert oml.browse.next_runs(*fields.values())[0] == oml.find_schedule("m")["next_run_at"]
    assert oml.browse.next_runs("@hourly", n=1)[0] > datetime.now(UTC)

    module_db("UPDATE oml.schedules SET next_run_at = now(); SELECT oml.fire_schedules()")
    with patch("oml_pg.worker.tasks.train_version", side_effect=oml.Error("The disk is full.")):
        work()
    assert re.search(
        r"last run, job \d+ , failed. The disk is full", browser.read("/model/schedule", model="m")
    )
    oml.unschedule("m")


def test_the_code_connects_alike_and_deploys_nothing(browser, module_db, monkeypatch):
    code = oml.Job(1).code
    assert "adds a version" in code.python and "adds a version" in code.sql
    assert "deploy=False" in code.python and '"deploy": false' in code.sql
    monkeypatch.setattr(current_session(), "is_local", True)
    assert "oml.connect(local=True)" in oml.Job(1).code.python
    oml.connect(f"{module_db.dsn()} password=hunter2")
    python = oml.Job(1).code.python
    assert module_db.name in python and "hunter2" not in python and "PGPASSWORD" in python


@pytest.mark.slow
def test_a_weak_or_held_back_version_is_no_success(browser):
    good = train("level", name="level", features=["tenure"])
    assert "Succeeded" in browser.read("/job", id=good.id)
    assert re.search(r"Predicted level 2000\.01\d", score(browser, "level", tenure="10"))
    weak = train("level", name="weak", features=["contract"])
    held = train("level", name="level", features=["contract"])
    for job, words in [(weak, "better than its baseline"), (held, "Held back")]:
        page = browser.read("/job", id=job.id)
        assert words in page and "Set it up again" in page
        assert "Succeeded" not in page and "neg_" not in page.partition(" Log ")[0]
    assert "Weak model" in browser.read("/jobs")

    page, gate = browser.read("/model/versions", model="level"), oml.deployments("level").iloc[0]
    assert "public.顧客 500 rows" in page and "Baseline 0.02" in page and "neg_" not in page
    assert f"{-gate.challenger_score:.4g} against {-gate.incumbent_score:.4g}" in page

    # The tabs follow the deployed version, also from a page that named it.
    assert "version=1" not in browser.get("/model/score?model=level&version=1").text
    oml.deploy("level", 2)
    page = browser.submit("/model/score", {"form_version": 1, "value_0": "3"}, model="level")
    assert "Version 2, deployed" in page


@pytest.mark.slow
def test_the_leaderboard_has_the_best_of_each_algorithm(browser):
    job = train(
        "churn", name="two", features=["tenure"], algorithms=["glm_ridge", "dt"], max_trials=6
    )
    trials = job.leaderboard
    page = browser.read("/job", id=job.id).partition(" Log ")[0]
    assert page.count("(glm_ridge)") == page.count("(dt)") == 1
    assert f"Show all {len(trials)} trials" in page
    assert browser.read("/job", id=job.id, all=1).count("(dt)") == sum(trials["algorithm"] == "dt")


@pytest.mark.slow
def test_a_reason_that_algorithms_share_is_given_once(browser):
    job = train("churn", algorithms=["glm_ridge", "glm"], max_trials=2, max_predict_ms=1e-9)
    reasons = [line.partition(": ")[2] for line in job.error.splitlines()[1:]]
    assert reasons and len(set(reasons)) == len(reasons) < 2
    assert "Raise “Most milliseconds to score a row”" in browser.read("/job", id=job.id)


def test_absent_columns_are_listed_once(browser, module_db):
    module_db("CREATE TABLE unrelated AS SELECT 1 AS n")
    fields = {"source": json.dumps(["public", "unrelated"]), "destination": "unrelated_scores"}
    page = browser.submit("/model/apply", fields, 400, model="m")
    assert page.count("has no column") == 1 and "has no column tenure, contract" in page


def test_a_stricter_split_is_told_in_the_form_s_words():
    choice = {"columns": ["day"], "scores": [-2.5, -6.25]}
    plan, metric = SimpleNamespace(time=True), METRICS["neg_root_mean_squared_error"]
    said = formatting.prose(describe_choice(choice, plan, metric)[0].message)
    assert "error 2.5, and on this one Root mean squared error 6.25." in said
    assert "“Split at random”" in said and "=" not in said
