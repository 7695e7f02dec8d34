"""Files in and out through the pages."""

import csv
import io
import re
from html import unescape

import pandas as pd
import pytest
from web import ORIGIN, Browser, text_of

import oml_pg as oml
from oml_pg.web import uploads


@pytest.fixture(scope="module")
def browser(module_db):
    oml.jobs()  # Installs the catalog, as the command does.
    return Browser()


def upload(browser, name, content, status=200, **fields):
    data = {"form_token": browser.guard.form_token} | fields
    sent = {"content": (name, content)}
    browser.last = browser.post("/upload", data=data, files=sent, headers={"Origin": ORIGIN})
    return text_of(browser.last, status), browser.last.url.params.get("file")


def cells(browser, table, **more):
    page = browser.get("/table/rows", params={"schema": "public", "table": table, "wait": 1} | more)
    rows = re.findall("<tr>(<td.*)</tr>", page.raise_for_status().text)
    return [list(map(unescape, re.findall("<td.*?>(.*?)</td>", row))) for row in rows]


def test_a_file_is_previewed_and_then_loaded(browser, module_db):
    page, key = upload(browser, "../顧客 List.csv", b"zip,<b>paid\n1234,1.5\n5678,\n")
    assert re.search("zip (int8|bigint)", page) and "1234 5678" in page
    assert oml.browse.tables().empty
    stored = browser.app.state.uploads.find(key).path
    page = browser.submit("/upload/load", {"table": "public.顧客", "type of zip": "text"}, file=key)
    assert "The file is loaded" in page and "2 rows" in page and not stored.exists()
    assert module_db("TABLE 顧客") == [("1234", 1.5), ("5678", None)]
    assert "Upload it again" in browser.submit("/upload/load", {"table": "x"}, 404, file=key)

    _, key = upload(browser, "顧客 List.csv", "zip\n9\n")
    assert 'value="顧客_list"' in browser.last.text
    refused = browser.submit("/upload/load", {"table": "顧客"}, 400, file=key)
    assert "exists already. Choose another name, or see “If the table exists”" in refused
    assert "3 rows" in browser.submit(
        "/upload/load", {"table": "顧客", "existing": "append"}, file=key
    )


def test_the_loader_s_questions_are_fields(browser, module_db):
    lines = [f"0{n % 9 + 1}/02/2024;{n};Zürich" for n in range(30)]
    content = "\n".join(["day;n;city", *lines, "03/02/2024;unknown;Bern"]).encode("cp1252")
    page, key = upload(browser, "sales.csv", content)
    assert (
        "Cannot load" not in page and "likeliest answers" in page and "“Date format” set to" in page
    )
    assert not re.search("oml[.-]|date_format|/tmp", page)
    assert 'name="encoding" value="cp1252"' in browser.last.text and "Zürich" in page
    assert ">unknown</textarea>" in browser.last.text

    assert "“Encoding”" in browser.submit("/upload/load", {"table": "sales"}, 400, file=key)
    answers = {"encoding": "cp1252", "date_format": "%m/%d/%Y", "null": "unknown\r\nother"}
    page = browser.submit("/upload/preview", answers, file=key)
    assert "2024-01-02" in page and "likeliest answers" not in page
    assert "number of lines" in browser.submit("/upload/preview", {"skip": "a"}, 400, file=key)
    browser.submit("/upload/load", answers | {"table": "sales"}, file=key)
    assert module_db("SELECT max(day)::text, count(n) FROM sales") == [("2024-09-02", 30)]


@pytest.mark.slow
def test_workbooks_and_parquet(browser, module_db, tmp_path):
    import duckdb

    with pd.ExcelWriter(tmp_path / "b.xlsx") as book:
        for name, start in (("North", 0), ("South", 10)):
            pd.DataFrame({"a": range(start, start + 5), "b": "x"}).to_excel(
                book, sheet_name=name, index=False
            )
    page, key = upload(browser, "b.XLSX", (tmp_path / "b.xlsx").read_bytes())
    assert "“Sheet” set to North" in page
    browser.submit("/upload/load", {"table": "book", "sheet": "South"}, file=key)
    duckdb.sql(f"COPY (SELECT 7 AS a) TO '{tmp_path}/p.parquet'")
    _, key = upload(browser, "p.parquet", (tmp_path / "p.parquet").read_bytes())
    browser.submit("/upload/load", {"table": "book", "existing": "append"}, file=key)
    assert module_db.value("SELECT sum(a) FROM book") == 67
    assert "Cannot load 'p.parquet'" in upload(browser, "p.parquet", b"broken", 400)[0]


def test_what_an_upload_refuses(browser):
    ragged, _ = upload(browser, "r.csv", b"a,b\n1,2\n3,4,5\n", 400)
    assert "Line 3 has more fields" in ragged and "Load the table" not in ragged
    assert "It is empty" in upload(browser, "e.csv", b"", 400)[0]
    assert "Choose a file" in browser.submit("/upload", status=400)
    assert "expired" in upload(browser, "a.csv", b"a\n1", 403, form_token="")[0]
    too_long = {"Content-Length": str((uploads.MAX_MEGABYTES + 1) * 2**20)}
    assert "limit is 200 MB" in text_of(browser.post("/upload", headers=too_long), 413)
    assert "200 MB" in browser.read("/upload")
    assert browser.post("/job/cancel", files={"content": ("a", b"a")}).status_code == 400


@pytest.mark.parametrize("source", ["ranked", "ranked_view"])
def test_rows_are_paged_and_sorted_with_null_last(browser, module_db, source):
    module_db(
        "CREATE TABLE IF NOT EXISTS ranked AS SELECT n, nullif(n % 3, 0) AS tie, '{}'::json AS j,"
        " 2000 + n / 7.0::float8 AS x FROM generate_series(1, 120) n;"
        " CREATE OR REPLACE VIEW ranked_view AS TABLE ranked"
    )
    assert cells(browser, source)[0] == ["1", "1", "{}", "2000.14286"]
    for descending, order in [("", "12"), ("1", "21")]:
        pages = [
            cells(browser, source, sort="tie", descending=descending, page=p) for p in (1, 2, 3)
        ]
        rows = [row for page in pages for row in page]
        assert [row[1] for row in rows] == [tie for tie in (*order, "NULL") for _ in range(40)]
        assert len({row[0] for row in rows}) == 120
    assert len(cells(browser, source, sort="j")) == 50
    assert "120 rows" in browser.read("/table/rows", schema="public", table=source, wait=1)
    browser.read("/table/rows", 404, schema="public", table=source, sort="absent")


def test_a_download_keeps_formulas_as_text_and_numbers_as_numbers(browser, module_db):
    formulas = ["=1+1", "+49", "-1+1", "@SUM(1)", " =1", "\t1", "-5\n=1"]
    plain = ["-5", "-1.5e3", 'a,"b"\nü', "a=1"]
    module_db('CREATE TABLE cells ("=name" text, n float8, id serial)')
    for text in [*formulas, *plain]:
        module_db("INSERT INTO cells VALUES (%s, -0.1::float8 - 0.2)", [text])
    named = {"schema": "public", "table": "cells", "sort": "id", "descending": 1}
    response = browser.get("/table/csv", params=named)
    assert response.headers["content-disposition"].endswith("cells.csv")
    header, *rows = csv.reader(io.StringIO(response.content.decode("utf-8-sig"), newline=""))
    assert header == ["'=name", "n", "id"] and {row[1] for row in rows} == {repr(-0.1 - 0.2)}
    assert [row[0] for row in rows[::-1]] == [*(f"'{text}" for text in formulas), *plain]
    module_db("CREATE VIEW broken AS SELECT 1 / (n - 3) AS x FROM generate_series(1, 5) n")
    assert "division by zero" in browser.read("/table/csv", 400, schema="public", table="broken")


def test_csv_comes_in_blocks_and_a_reader_may_stop(module_db):
    blocks = oml.browse.csv(oml.sync(query="SELECT generate_series(1, 1e12::bigint) AS n"))
    assert all(len(next(blocks)) < 70_000 for _ in range(3))
    blocks.close()
    copying = "SELECT count(*) FROM pg_stat_activity WHERE state = 'active' AND query ^@ 'COPY'"
    assert module_db.value(f"{copying} AND datname = current_database()") == 0


def test_a_small_table_s_profile_is_exact(browser, module_db):
    module_db("CREATE TABLE telco AS SELECT nullif(n, 9) AS x FROM generate_series(1, 7043) n")
    page = browser.read("/table", schema="public", table="telco", wait=1)
    assert "all 7,043 rows" in page and "Missing 1 (<0.1%)" in page
