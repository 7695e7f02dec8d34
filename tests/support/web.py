"""The web interface as a browser without scripts sees it, and as a process."""

import re
import signal
import subprocess
from contextlib import contextmanager
from html import unescape

from fastapi.testclient import TestClient
from workers import OML_PG

from oml_pg.catalog.jobs import claim_job
from oml_pg.db.quoting import identifier
from oml_pg.db.session import current_session
from oml_pg.errors import Error
from oml_pg.web.app import create_app
from oml_pg.web.auth import Auth
from oml_pg.worker.tasks import run_claim

PORT = 8642
ORIGIN = f"http://127.0.0.1:{PORT}"
TABLE = "<img src=x onerror=alert(1)> a/b?c#d%20.'\"é"
SCHEMA = "<i>sales</i>"
TARGET, AGE, PLAN = "<b>churned</b>", '"><script>alert(2)</script>', "plan & 'kind'\n%s"
MODEL = "<u>m</u> /?#%.'\"ü"
YES, PRO = "<em>yes</em>", "</option><svg onload=alert(3)>"
MARKUP = re.compile("<img|<i>sales|<b>|<script>|<u>|<em>|<svg onload")


def create_marked_up_table(db):
    db(f"CREATE SCHEMA {identifier(SCHEMA)}")
    db(
        "CREATE TABLE plain AS SELECT id, 18 + id * 37 % 60 AS age,"
        f" CASE WHEN id % 3 = 0 THEN '{PRO}' ELSE 'basic' END AS plan,"
        " id % 2 = 0 AS active, date '2024-01-01' + id * 7 % 300 AS joined"
        " FROM generate_series(1, 700) id"
    )
    db(
        f"CREATE TABLE {identifier(SCHEMA, TABLE)} AS SELECT id, age AS {identifier(AGE)},"
        f" plan AS {identifier(PLAN)}, active, joined,"
        " CASE WHEN age + 15 * (plan <> 'basic')::int + hashint4(id) % 20 > 55"
        f" THEN '{YES}' ELSE 'no' END AS {identifier(TARGET)} FROM plain; DROP TABLE plain"
    )
    db(f"ALTER TABLE {identifier(SCHEMA, TABLE)} ADD PRIMARY KEY (id)")


def create_sales(db):
    db(
        "CREATE TABLE sales AS SELECT store, date '2025-01-01' + n AS day,"
        " 20 * store + 5 * (n % 7) + hashint4(n * store) % 3 AS units"
        " FROM generate_series(1, 2) store, generate_series(0, 119) n"
    )


def work():
    """Run the next job, as a worker would."""
    claim = claim_job(current_session(), "test", 600)
    try:
        run_claim(claim, 1, None)
    except Error as error:
        claim.run.fail(error)


class Browser(TestClient):
    def __init__(self, logs_in=True):
        self.guard = Auth(PORT)
        super().__init__(create_app(self.guard), base_url=ORIGIN)
        if logs_in:
            self.get(f"/login?token={self.guard.token}")

    def read(self, path, status=200, **parameters):
        return text_of(self.get(path, params=parameters or None), status)

    def submit(self, path, fields=None, status=200, **parameters):
        data = {"form_token": self.guard.form_token, **(fields or {})}
        self.last = self.post(path, params=parameters, data=data, headers={"Origin": ORIGIN})
        return text_of(self.last, status)


def text_of(response, status):
    """What a person reads. No name or value may have become markup."""
    assert response.status_code == status, re.sub(r"<[^>]*>|\s+", " ", response.text)
    assert not MARKUP.search(response.text)
    return " ".join(unescape(re.sub("<[^>]*>", " ", response.text)).split())


@contextmanager
def served(dsn, log):
    """The real command. Gives its process, with the address that it printed as `url`.

    Without a `dsn`, it runs the private cluster.
    """
    with log.open("w") as errors:
        command = [OML_PG, "ui", "--port", "0", "--parallel", "1"]
        command += ["--dsn", dsn] if dsn else ["--local"]
        server = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True)
    try:
        server.url = next((line.strip() for line in server.stdout if "http" in line), None)
        assert server.url, log.read_text()
        yield server
    finally:
        server.send_signal(signal.SIGINT)
        server.wait(60)
        server.stdout.close()
