"""Listing, peeking at and profiling tables, and the other calls behind the web interface."""

import re
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from tables import QUICK, create_customers

import oml_pg as oml
from oml_pg.errors import TimeLimitError


def test_tables_are_listed_with_estimates(db):
    db(
        "CREATE TABLE parts (x int) PARTITION BY HASH (x);"
        " CREATE TABLE part_0 PARTITION OF parts FOR VALUES WITH (MODULUS 2, REMAINDER 0);"
        " CREATE TABLE part_1 PARTITION OF parts FOR VALUES WITH (MODULUS 2, REMAINDER 1);"
        ' CREATE VIEW "100% View" AS TABLE parts; INSERT INTO parts SELECT generate_series(1, 900)'
    )
    db("ANALYZE parts")
    scratch = oml.push(pd.DataFrame({"x": [1]}))
    listed = oml.browse.tables()
    assert len(scratch) == 1 and listed["table"].tolist() == ["100% View", "parts"]
    assert listed["estimated_rows"].tolist() == [pd.NA, 900]
    assert oml.browse.tables("% v")["table"].tolist() == ["100% View"]
    assert oml.browse.tables(limit=1, offset=1)["kind"].tolist() == ["partitioned table"]


def test_a_peek_spreads_over_a_table_that_was_never_analysed(db):
    db(
        "CREATE TABLE big WITH (autovacuum_enabled = off, fillfactor = 10) AS"
        " SELECT id FROM generate_series(1, 60000) id; CREATE VIEW seen AS TABLE big;"
        " GRANT SELECT (id) ON big TO bob"
    )
    sample = oml.browse.peek(oml.sync(table="big"), 2000)
    ids = sample.frame.pull()["id"]
    assert (sample.method, sample.n_rows) == ("random", len(ids)) and 1800 < len(ids) < 2200
    assert np.histogram(ids, 10, (0, 60000))[0].min() > 120
    first = oml.browse.peek(oml.sync(view="seen"), 10)
    assert (first.method, first.n_rows, len(first.frame)) == ("first", 10, 10)
    oml.connect(db.dsn("bob"))
    granted = oml.browse.peek(oml.sync(table="big"), 2000)
    assert granted.method == "random" and granted.frame.pull()["id"].max() > 50000


def test_a_profile_agrees_with_numpy(db):
    frame = create_customers()
    found, rows = oml.browse.profile(frame).set_index("column"), frame.pull()
    income, known = found.loc["income"], rows["income"].dropna()
    assert [n for *_, n in income["histogram"]] == np.histogram(known, 20)[0].tolist()
    assert (income["missing"], income["mean"]) == (1200 - len(known), pytest.approx(known.mean()))
    assert sum(count for *_, count in found.loc["age", "histogram"]) == rows["age"].count()
    for low, high, count in found.loc["age", "histogram"]:
        assert rows["age"].between(low, high).sum() == count
    assert found.loc["plan", "levels"] == list(rows["plan"].value_counts().items())
    assert found.loc["born", "min"] == pd.Timestamp(rows["born"].min()).date()


def test_a_profile_takes_any_values(db):
    db(
        "CREATE TABLE odd (f float8, n numeric, d date, i interval, j json, p point, m money);"
        " CREATE TABLE nothing (LIKE odd); INSERT INTO odd VALUES"
        " ('NaN', 1e400, 'infinity', '1 day', '{}', '(1,2)', 1), (5e-324, 1e30, '5000000-01-01',"
        " '170000000 years', NULL, NULL, NULL), (0, -1e-320, '2020-01-01', NULL, NULL, NULL, 2),"
        " (1e-200, 0.5, NULL, NULL, NULL, NULL, NULL)"
    )
    found = oml.browse.profile(oml.sync(table="odd")).set_index("column")
    assert found["count"].tolist() == [3, 3, 2, 2, 1, 1, 2]
    assert (found.loc["d", "min"], found.loc["d", "max"]) == (date(2020, 1, 1), None)
    empty = oml.browse.peek(oml.sync(table="nothing"))
    assert (empty.method, oml.browse.profile(empty.frame)["count"].sum()) == ("all", 0)


@pytest.mark.slow
def test_the_example_in_the_manual_runs(db, monkeypatch):
    monkeypatch.setenv("OML_PG_DSN", db.dsn())
    create_customers()
    page = (Path(__file__).parents[2] / "docs/reference/web-interface.md").read_text()
    exec(re.search("```python\n(.*?)```", page, re.DOTALL)[1], names := {})
    assert names["answer"].prediction == "yes"


def test_a_time_limit_ends_with_its_block(db):
    slow = oml.sync(query="SELECT 1 AS x FROM pg_sleep(0.3)")
    with pytest.raises(TimeLimitError, match=r"within 0\.05 s"), oml.browse.time_limit(0.05):
        slow.pull()
    assert len(slow) == 1


def test_a_regression_on_a_query_scores_a_row_and_can_be_repeated(db, monkeypatch):
    create_customers("spend")
    db("ALTER TABLE customers ADD PRIMARY KEY (id)")
    frame = oml.sync(table="customers")
    chosen = frame[frame["age"] > 25][["age", "plan", "joined", "spend"]]
    model = oml.train(chosen, "spend", name="m", parallel=1, **QUICK)
    values = {"age": 40, "plan": "it's \\ 100%", "joined": "2021-03-04 05:00+00"}
    answer = model.predict_row(values)
    row = oml.sync(
        query="SELECT 40 age, E'it''s \\\\ 100%' plan, '2021-03-04 05:00Z'::timestamptz joined"
    )
    assert answer.prediction == model.predict(row).pull().iloc[0, 0]
    assert list(answer.interval) == model.predict_interval(row).pull().iloc[0].tolist()
    with pytest.raises(oml.Error, match="Did you mean 'age'"):
        model.predict_row({"Age": 1})

    monkeypatch.setenv("OML_PG_DSN", db.dsn())
    code = oml.Job(int(oml.model_versions("m")["job_id"][0])).code
    exec(code.python, names := {})
    assert names["model"].metrics == model.metrics
    db(code.sql.replace("CALL oml.train", "SELECT oml.submit"))
    assert oml.jobs(1)["status"].tolist() == ["queued"]
    assert oml.jobs(1, skip=1)["status"].tolist() == ["succeeded"]
