"""Who gets a page, and what is shown when there is nothing to show."""

import socket

import psycopg
import pytest
from web import ORIGIN, PORT, Browser, text_of

import oml_pg as oml
from oml_pg.web.app import MODULES
from oml_pg.web.server import Server


def test_every_route_needs_the_token(db):
    stranger = Browser(logs_in=False)
    routes = [r for m in MODULES for r in m.pages.router.routes]
    assert len(routes) > 20
    for route in routes:
        assert stranger.head(route.path).status_code == 403
        response = stranger.request(min(route.methods), route.path)
        assert "Log in" in text_of(response, 403)
        assert db.name not in response.text and stranger.guard.form_token not in response.text
    assert "not right" in stranger.read("/", 403, token="é")
    for header, status in [(f"token {stranger.guard.token}", 200), ("token ", 403)]:
        assert stranger.get("/", headers={"Authorization": header}).status_code == status


def test_the_token_becomes_a_cookie_and_leaves_the_address(db):
    browser = Browser(logs_in=False)
    response = browser.get(f"/jobs?page=2&token={browser.guard.token}", follow_redirects=False)
    assert response.headers["location"] == "/jobs?page=2"
    cookie = response.headers["set-cookie"]
    assert cookie.startswith(f"oml_pg_{PORT}=") and "HttpOnly" in cookie and "SameSite" in cookie
    page = browser.get("/jobs")
    assert page.status_code == 200 and browser.guard.token not in page.text + cookie
    assert "frame-ancestors 'none'" in page.headers["content-security-policy"]
    assert page.headers["cache-control"] == "no-store"
    for path in ("/docs", "/openapi.json", "/jobs/", "/model/deploy"):
        assert browser.get(path).status_code in (404, 405)

    once = browser.guard.single_use_token()
    assert [bool(browser.guard.log_in(once, "/")) for _ in range(2)] == [True, False]


def test_logging_in_leads_only_to_this_server(db):
    browser = Browser(logs_in=False)
    for wanted in ("//example.test", "/\\example.test", "http://example.test", "/\t/x", "", "?a"):
        fields = {"token": f"{ORIGIN}/?token={browser.guard.token}", "next": wanted}
        assert (
            browser.post("/login", data=fields, follow_redirects=False).headers["location"] == "/"
        )


def test_other_hosts_and_other_sites_are_refused(db):
    db("CREATE TABLE t AS SELECT 1 AS x, 2 AS y")
    job, browser = oml.submit(oml.sync(table="t"), "y"), Browser()
    for host in ("example.test", "localhost.example.test", "127.0.0.1@example.test", ""):
        assert browser.get("/", headers={"Host": host}).status_code == 403
    cancel, fields = f"/job/cancel?id={job.id}", {"form_token": browser.guard.form_token}
    for headers in (
        {"Origin": "http://example.test"},
        {"Origin": f"http://127.0.0.1:{PORT + 1}"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
    ):
        assert browser.post(cancel, data=fields, headers=headers).status_code == 403
    assert "expired" in text_of(browser.post(cancel, headers={"Origin": ORIGIN}), 403)
    assert browser.get(cancel).status_code == 405
    assert job.status == "queued"
    assert "was cancelled" in browser.submit("/job/cancel", id=job.id)


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(oml.Error, match=f"Cannot listen on port {port}: Address already"):
            Server(port)


@pytest.mark.slow
def test_empty_states_and_wrong_addresses(db):
    browser = Browser()
    assert "No tables to show" in browser.read("/")
    assert "No tables to show" in browser.read("/experiment")
    assert "No models yet" in browser.read("/models")
    assert "No jobs yet" in browser.read("/jobs")
    assert "no such page" in browser.read("/nowhere", 404)
    assert "no job 7" in browser.read("/job", 404, id=7)
    assert "no model 'm'" in browser.read("/model", 404, model="m")
    assert "no table or view" in browser.read("/table", 404, schema="public", table="t")
    for path in ("/", "/table", "/experiment", "/jobs", "/job", "/model", "/model/drift"):
        for value in ("", "\0", "-1", "1e99", "nan", "[1]", '["a", "\\ud800"]', "x" * 99):
            for name in ("page", "id", "source", "table", "model", "search"):
                assert browser.get(path, params={name: value}).status_code < 500


def test_a_catalog_that_is_closed_or_removed_is_explained(db):
    browser = Browser()
    browser.read("/jobs")
    oml.connect(db.dsn("bob"))
    assert "oml-pg init --grant bob" in Browser().read("/jobs", 503)
    oml.connect(db.dsn())
    browser.read("/jobs")
    db("DROP SCHEMA oml CASCADE")
    assert "oml-pg init" in browser.read("/jobs", 503)


def test_pages_come_back_with_the_database(db):
    browser = Browser()
    browser.read("/jobs")
    with psycopg.connect(db.cluster.dsn("postgres", "postgres"), autocommit=True) as admin:
        admin.execute(f"ALTER DATABASE {db.name} ALLOW_CONNECTIONS false")
        ending = "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = %s"
        admin.execute(ending, [db.name])
        assert "The database does not answer" in browser.read("/jobs", 503)
        admin.execute(f"ALTER DATABASE {db.name} ALLOW_CONNECTIONS true")
    assert "No jobs yet" in browser.read("/jobs")


def test_a_role_sees_only_what_it_may(db):
    db("CREATE TABLE hidden AS SELECT 1 AS x, 2 AS y")
    db(
        "CREATE TABLE staff AS SELECT id, 'team ' || id % 2 AS team, id AS salary"
        " FROM generate_series(1, 100) id; ANALYZE staff; GRANT SELECT (id, team) ON staff TO bob;"
        " ALTER TABLE staff ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON staff USING (id % 2 = 0)"
    )
    job = oml.submit(oml.sync(table="hidden"), "y", name="of_ann")
    db("SELECT oml.grant_catalog('bob')")
    oml.connect(db.dsn("bob"))
    browser = Browser()
    listed = browser.read("/")
    assert "staff" in listed and "hidden" not in listed and "100" not in listed
    profile = browser.read("/table", schema="public", table="staff", wait=1)
    assert "all 50 rows" in profile and "team 0" in profile
    assert "team 1" not in profile and "salary" not in profile
    assert "may read no column" in browser.read("/table", 400, schema="public", table="hidden")
    assert "of_ann" not in browser.read("/jobs")
    browser.submit("/job/cancel", status=404, id=job.id)
    assert db.value("SELECT status FROM oml.jobs") == "queued"

    oml.connect(db.dsn("postgres"))
    assert "the role Ann , which has no worker" in Browser().read("/job", id=job.id)
