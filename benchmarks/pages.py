"""Times each page of `oml-pg ui` beside a large table: python benchmarks/pages.py [ROWS]

The table has 12 columns, an index on its id, and has never been analysed. Beside it are a view that
sorts it, a partitioned table with a tenth of its rows, a table of 1,000 columns, 3,000 more tables
and 5,000 jobs. A time runs from the request to the last byte. "loading" marks a page that gave its
loading state, because the source did not answer in time. Last come a sort of the whole table, and
downloads of a hundredth and a tenth of it, with the server's memory.
"""

import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path

import httpx2
import psutil
from common import make_table, median_seconds, scratch_server, sql

import oml_pg as oml

QUICK = {"algorithms": ["gbm"], "max_trials": 2, "time_budget": 20}


def fill(n_rows):
    columns = ", ".join(f"random() AS x{n}" for n in range(7))
    sql(
        "CREATE UNLOGGED TABLE big WITH (autovacuum_enabled = off) AS SELECT *,"
        " (x0 + x1 + random() > 1.5)::int AS y FROM (SELECT id, 'city ' || id % 50 AS city,"
        " md5(id::text) AS code, now() - id * interval '1 s' AS at,"
        f" {columns} FROM generate_series(1, {n_rows}) id) AS made"
    )
    sql("CREATE INDEX ON big (id)")
    for name, share in (("tenth", 10), ("hundredth", 100)):
        sql(f"CREATE UNLOGGED TABLE {name} AS SELECT * FROM big LIMIT {n_rows // share}")
    sql("CREATE VIEW sorted AS SELECT * FROM big ORDER BY code")
    sql("CREATE TABLE parts (LIKE big) PARTITION BY HASH (id)")
    for n in range(100):
        sql(f"CREATE TABLE part{n} PARTITION OF parts FOR VALUES WITH (MODULUS 100, REMAINDER {n})")
    sql(f"INSERT INTO parts SELECT * FROM big LIMIT {n_rows // 10}")
    for n in range(3000):
        sql(f"CREATE TABLE small_{n} (x integer)")
    wide = make_table("wide", 2000, 1000)
    oml.train(oml.sync(table="big"), "y", name="big", **QUICK)
    oml.train(wide, "y", name="wide", algorithms=["glm_ridge"], max_trials=1)
    sql(
        "INSERT INTO oml.jobs (kind, schema_name, model, source, options, status)"
        " SELECT 'train', 'public', 'm' || n, 'big', '{}', 'cancelled'"
        " FROM generate_series(1, 5000) n"
    )


def requests():
    for path in (
        "/",
        "/upload",
        "/?search=small_29",
        "/experiment",
        "/models",
        "/jobs",
        "/job?id=1",
    ):
        yield "GET", path
    for table in ("big", "parts", "wide", "sorted"):
        for path in ("/table?", "/table/rows?", "/experiment?", "/experiment?question=outcome&"):
            yield "GET", f"{path}schema=public&table={table}"
    for more in ("page=1000", "sort=id&descending=1", "sort=x0&descending=1"):
        yield "GET", f"/table/rows?schema=public&table=big&{more}"
    for model in ("big", "wide"):
        for tab in ("", "/report", "/versions", "/score", "/apply", "/schedule", "/drift", "/code"):
            yield "GET", f"/model{tab}?model={model}"
        for tab in ("/explain?", "/threshold?", "/segments?by=y&", "/performance?"):
            yield "GET", f"/model{tab}model={model}"
        yield "POST", f"/model/score?model={model}"


def time_pages(url, server):
    address, token = url.split("/?token=")
    headers, slowest = {"Authorization": f"token {token}"}, 0
    print(f"{'page':<65} {'first, s':>8} {'median':>8}")
    with httpx2.Client(
        base_url=address, headers=headers, trust_env=False, timeout=60, follow_redirects=True
    ) as client:
        for method, path in requests():
            seconds, is_loading = [], False
            for _ in range(3):
                started = time.perf_counter()
                is_loading |= "data-load" in client.request(method, path).raise_for_status().text
                seconds.append(time.perf_counter() - started)
            slowest = max(slowest, *seconds)
            figures = f"{seconds[0]:8.3f} {statistics.median(seconds):8.3f}"
            print(f"{method:<5}{path:<60} {figures}{'  loading' * is_loading}", flush=True)
        print(f"Slowest: {slowest:.3f} s")
        sort = "/table/rows?schema=public&table=big&sort=x0&descending=1&wait=1"
        seconds = median_seconds(lambda: client.get(sort).raise_for_status())
        print(f"Sorted by a column with no index: {seconds:.2f} s")
        for table in ("hundredth", "tenth"):
            time_download(client, table, server)


def time_download(client, table, server):
    before = peak = server.memory_info().rss
    n_lines, started = 0, time.perf_counter()
    with client.stream("GET", f"/table/csv?schema=public&table={table}") as response:
        for block in response.raise_for_status().iter_bytes(2**20):
            n_lines, peak = n_lines + block.count(b"\n"), max(peak, server.memory_info().rss)
    seconds, grown = time.perf_counter() - started, (peak - before) / 2**20
    print(
        f"Download of {n_lines - 1:,} rows: {seconds:.2f} s, and the server grew by {grown:.1f} MB"
    )


if __name__ == "__main__":
    with scratch_server() as dsn:
        fill(int(sys.argv[1]) if len(sys.argv) > 1 else 10_000_000)
        command = [Path(sys.executable).with_name("oml-pg"), "ui", "--port", "0", "--dsn", dsn]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                url = next(line.strip() for line in server.stdout if "http" in line)
                while oml.workers().empty:
                    time.sleep(0.2)
                time_pages(url, psutil.Process(server.pid))
            finally:
                server.send_signal(signal.SIGINT)
