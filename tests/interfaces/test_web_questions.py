"""The kinds of experiment, and the pages that explain a model and measure it."""

import json
import re

import pytest
from shops import create_shop, shop
from tables import QUICK, create_customers
from web import Browser, create_sales, work

import oml_pg as oml
from oml_pg.web.formatting import percent, score

pytestmark = pytest.mark.slow
CUSTOMERS = {"schema": "public", "table": "customers"}
PEOPLE = json.dumps(["public", "people"])
FAST = {"algorithms": ["glm_ridge"], "max_trials": "1"}


@pytest.fixture(scope="module")
def browser(module_db):
    create_shop(module_db, *shop())
    module_db(
        "CREATE TABLE lines AS SELECT id AS order_id, 1 AS n FROM orders;"
        " CREATE TABLE notes AS SELECT id AS customer_id, 'x' AS note FROM customers;"
        " ALTER TABLE lines ADD FOREIGN KEY (order_id) REFERENCES orders;"
        " ALTER TABLE notes ADD FOREIGN KEY (customer_id) REFERENCES customers"
    )
    oml.submit(create_customers(table="people"), "churned", name="m", case_id="id", **QUICK)
    work()
    return Browser()


def started(browser, fields, question, **source):
    browser.submit("/experiment", fields, question=question, **source or CUSTOMERS)
    return oml.Job(int(browser.last.url.params["id"]))


def test_an_outcome_learns_from_the_ticked_tables(browser):
    form = browser.read("/experiment", question="outcome", wait=1, **CUSTOMERS)
    assert (
        "orders many for each row of customers, by customer_id lines many for each row of orders"
        in form
    )
    assert "Not notes: it has no time column" in form

    orders, lines = '"public"."orders"', '"public"."lines"'
    fields = FAST | {"events": '["public", "orders"]', "measure": "none", "within": "60 days"}
    fields |= {"lists_related": "yes"}
    assert "add up" in browser.submit(
        "/experiment", fields | {"measure": "sum"}, 400, question="outcome", **CUSTOMERS
    )
    for ticked, related in [([orders, lines], True), ([], False)]:
        job = started(browser, fields | {"related": ticked}, "outcome")
        assert job.record.options["related"] in (related, None if related else False)
        job.cancel()
    job = started(
        browser, fields | {"related": [orders, '"public"."notes"'], "name": "gone"}, "outcome"
    )
    assert job.record.options["related"] == [orders]
    work()
    assert oml.load("gone").target == "no orders within 60 days"
    again = browser.get("/experiment", params=CUSTOMERS | {"like": job.id, "wait": 1}).text
    assert (
        'value="none" selected' in again
        and 'value="60 days"' in again
        and "cannot hold" not in again
    )
    assert 'orders&#34;" checked' in again and 'lines&#34;" checked' not in again
    assert "The mean probability of true" in browser.read("/model/explain", model="gone", wait=1)
    assert (
        "All"
        in browser.read("/model/segments", model="gone", by="age", wait=1).partition("ROC AUC Acc")[
            2
        ]
    )


def test_an_outcome_with_an_old_history_is_scored_as_of_a_date(browser, module_db):
    gone = oml.outcome("orders", within="60 days", measure="none")
    job = oml.submit(oml.sync(table="customers"), gone, name="idle", **QUICK)
    work()
    at = module_db.value("SELECT (max(placed_at)::date - 90)::text FROM orders")
    assert "The history ends at" in browser.read("/job", id=job.id)
    for tab in ("apply", "score", "drift"):
        assert "The history ends at" in browser.read(f"/model/{tab}", model="idle", wait=1)
    assert "Clear shift" in browser.read("/model/drift", model="idle", wait=1)
    assert "takes a time such as" in browser.read("/model/drift", model="idle", at="x", wait=1)

    fields = {"source": '["public", "customers"]', "destination": "idle_scores", "at": at}
    browser.submit("/model/apply", fields, model="idle")
    work()
    expected = f"SELECT id, idle_probability(c, 'true', '{at}') FROM customers c ORDER BY id"
    stored = "SELECT id, probability_true FROM idle_scores ORDER BY id"
    assert dict(module_db(stored)) == pytest.approx(dict(module_db(expected)))

    model, key = oml.load("idle"), module_db.value("SELECT min(customer_id) FROM orders")
    typed = {f"value_{n}": key for n, one in enumerate(model.inputs) if one.name == "id"}
    then, now = (model.predict_row({"id": key}, at=t).probabilities[True] for t in (at, None))
    page = browser.submit("/model/score", typed | {"at": at}, model="idle")
    assert f"true {percent(then)}" in page and percent(then) != percent(now)
    assert "No row of orders" not in page
    for stranger in ("-1", ""):
        page = browser.submit("/model/score", dict.fromkeys(typed, stranger), model="idle")
        assert "No row of orders matches it" in page


def test_an_event_that_happens_once(browser, module_db):
    module_db(
        "CREATE TABLE firsts AS SELECT customer_id, min(placed_at) AS placed_at FROM orders"
        " GROUP BY customer_id"
    )
    fields = FAST | {"events": '["public", "firsts"]', "within": "60 days"}
    fields |= {"event_key": "customer_id", "entity_key": "id"}
    job = started(browser, fields, "outcome")
    work()
    assert "the outcome needs “Rows that count” set to all" in browser.read("/job", id=job.id)
    job = started(browser, fields | {"entities": "all"}, "outcome")
    work()
    assert job.error is None and job.record.options["outcome"]["entities"] == "all"
    again = browser.get("/experiment", params=CUSTOMERS | {"like": job.id, "wait": 1}).text
    assert 'value="all" selected' in again and "cannot hold" not in again


def test_an_outcome_of_tables_without_keys(browser, module_db):
    module_db("CREATE TABLE c AS TABLE customers; CREATE TABLE o AS TABLE orders")
    source, events = {"schema": "public", "table": "c"}, '["public", "o"]'
    assert "Choose a table with a row for each event" in browser.read(
        "/experiment", question="outcome", wait=1, **source
    )
    fields = FAST | {"events": events, "measure": "sum", "column": "amount", "within": "60 days"}
    job = started(
        browser, fields | {"event_key": "customer_id", "entity_key": "id"}, "outcome", **source
    )
    work()
    assert job.error is None and not oml.load(job.record.model).related.empty


def test_unusual_rows(browser):
    job = started(browser, {"percent": "5"}, "anomaly", schema="public", table="people")
    work()
    assert "up to 5% of the training rows" in browser.read("/job", id=job.id)
    assert oml.load("people_anomaly").decision_rule == {"flag_rate": 0.05}
    again = browser.get("/experiment", params={"source": PEOPLE, "like": job.id, "wait": 1}).text
    assert 'name="percent" value="5"' in again and "cannot hold" not in again
    links = re.findall('href="(/model[^"]*)"', browser.get("/model?model=people_anomaly").text)
    assert not any("segments" in link for link in links)
    for link in links:
        assert browser.get(link.replace("&amp;", "&") + "&wait=1" * ("?" in link)).is_success, link
    browser.submit("/model/threshold", {"percent": "2"}, model="people_anomaly")
    assert oml.load("people_anomaly").decision_rule == {"flag_rate": 0.02}


def test_the_threshold_s_trade_off_is_what_deploying_it_gives(browser):
    page = browser.read("/model/threshold", model="m")
    threshold, precision, recall = re.findall(r"(0\.\d+) \S+% (\S+%) (\S+%) Use", page)[-1]
    assert "is deployed" in browser.submit("/model/threshold", {"threshold": threshold}, model="m")
    model = oml.load("m")
    assert (model.version, model.threshold) == (2, float(threshold))
    assert [percent(model.metrics[name]) for name in ("precision", "recall")] == [precision, recall]
    costs = {"false_positive": 1, "false_negative": 5}
    assert "a miss that costs 5" in browser.submit("/model/threshold", costs, model="m")
    assert "“Share to flag”" in browser.submit("/model/threshold", status=400, model="m")
    assert "under 100%" in browser.submit("/model/threshold", {"percent": 100}, 400, model="m")
    oml.deploy("m", 1)


def test_effects_and_segments(browser):
    model = oml.load("m", 1)
    for column in model.importance["variable"]:
        assert "The effect of" in browser.read("/model/explain", model="m", column=column, wait=1)
    page = browser.read("/model/explain", model="m", column="plan", wait=1)
    for value, output in model.effects("plan").dropna().itertuples(index=False):
        assert f"{value} {percent(output)}" in page
    page = browser.read("/model/segments", model="m", by="plan", wait=1)
    for row in model.evaluate(oml.sync(table="people"), by="plan").segments.dropna().itertuples():
        assert f"{row.plan} {row.n_rows} {score(row.roc_auc, 'roc_auc')}" in page
    assert "learned from this table" in page
    assert "1,000" in browser.read("/model/segments", model="m", by="id", wait=1)

    ages = oml.sync(table="people").pull()["age"].dropna()
    low, first, second = ages.quantile([0, 0.2, 0.4])
    page = browser.read("/model/segments", model="m", by="age", wait=1)
    assert f"{low:g} to {first:g} {(ages <= first).sum()} " in page
    assert f"over {first:g}, up to {second:g} {ages.between(first, second, 'right').sum()} " in page


def test_accuracy_over_time(browser, module_db):
    module_db("CALL oml.apply('m', 'people', 'history', 'id')")
    module_db(
        "UPDATE history SET scored_at = '2026-03-02 12:00Z'::timestamptz + id % 2 * interval '7 d'"
    )
    assert "which has 1,200 rows" in browser.read("/job", id=oml.jobs(1)["id"].item())
    asked = {"model": "m", "scores": '["public", "history"]', "wait": 1}
    assert "labels" in browser.read("/model/performance", **asked).partition("Measure")[2]
    page = browser.read("/model/performance", labels=PEOPLE, **asked)
    with pytest.warns(UserWarning) as heard:
        found = oml.performance("m", "history", "people").query("metric == 'roc_auc'")
    assert str(heard[0].message) in page and "Measured Promised by training" in page
    for day, row in zip(("02", "09"), found.itertuples(), strict=True):
        assert f"2026-03-{day} 1 {row.value:.3f} {row.promised:.3f} {row.n_rows}" in page


def test_a_forecast(browser, module_db):
    create_sales(module_db)
    source = {"schema": "public", "table": "sales"}
    fields = {"target": "units", "time_column": "day", "series": ["store"], "time_budget": "2"}
    assert "how many periods" in browser.submit(
        "/experiment", fields, 400, question="forecast", **source
    )
    job = started(browser, fields | {"horizon": "7"}, "forecast", **source)
    work()
    page = browser.read("/job", id=job.id).partition("Leaderboard")[0]
    assert "Version 1 is saved" in page and "A period is one day" in page and "rmsse" not in page
    assert "drift" not in browser.read("/model/schedule", model="sales_units")
    again = browser.get("/experiment", params=source | {"like": job.id, "wait": 1}).text
    assert 'name="series" value="store" checked' in again and "cannot hold" not in again
    for link in re.findall('href="(/model[^"]*)"', browser.get("/model?model=sales_units").text):
        assert "report" in link or "neg_" not in browser.read(link.replace("&amp;", "&"))
    assert "has no page “Explain”" in browser.read("/model/explain", 404, model="sales_units")
    assert "has no forecasts" in browser.read("/model/forecasts/csv", 404, model="m")

    module_db(
        "INSERT INTO sales SELECT store, day + 120, units FROM sales WHERE day = '2025-01-01'"
    )
    browser.submit("/model/refresh", model="sales_units")
    work()
    assert "2 series, for 7 periods after 2025-05-01" in browser.read(
        "/model/forecasts", model="sales_units"
    )
    text = browser.get("/model/forecasts/csv?model=sales_units").content.decode("utf-8-sig")
    expected = oml.load("sales_units").forecasts().pull()["forecast"].tolist()
    assert [float(line.split(",")[2]) for line in text.splitlines()[1:]] == expected
