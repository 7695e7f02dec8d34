"""Values at the ends of their types, where scoring, reasons and `pull` meet them."""

import datetime

import awkward
import pandas as pd
import pytest

import oml_pg as oml
from oml_pg.features.selection import describe_left_out

LINEAR = {"algorithms": "glm_ridge", "max_trials": 1, "parallel": 1, "case_id": "n"}


@pytest.fixture(scope="module")
def model(module_db):
    module_db("""
        CREATE DOMAIN amounts AS numeric[];
        CREATE TABLE t AS SELECT
            n, ARRAY[n % 7, n % 5]::float8[] AS v, json_build_object('k', n % 3) AS j,
            date '2024-01-01' + n AS d, to_timestamp(17e8 + n % 11 * 1e5) AS at,
            n % 7 + n % 5 + n % 3 + sin(n) / 9 AS y
        FROM generate_series(1, 300) AS n
    """)
    return oml.train(oml.sync(table="t"), "y", name="m", **LINEAR)


def one_row(db, **values):
    columns = ", ".join(f"{values.get(name, name)} AS {name}" for name in ("v", "j", "d", "at"))
    db(f"DROP VIEW IF EXISTS one; CREATE VIEW one AS SELECT n, {columns} FROM t WHERE n = 1")
    return oml.sync(table="one")


@pytest.mark.parametrize(
    ("column", "extreme", "plain"),
    [
        ("v", "'{1e400,3}'::numeric[]", "'{NULL,3}'::float8[]"),
        ("v", "'[0:1]={1e-400,-1e400}'::amounts", "'{0,NULL}'::float8[]"),
        (
            "j",
            r"""'{"k": 2, "a": "\u0000 \\u0000 \\\uD800 \udc00"}'::json""",
            """'{"k": 2}'::json""",
        ),
        ("j", """'{"k": 2, "a": [1e999999]}'::json""", "NULL::json"),
        ("j", """('{"k": 0.' || repeat('1', 20000) || '}')::json""", "NULL::json"),
    ],
)
def test_a_value_that_a_plain_cast_refuses_is_scored(model, module_db, column, extreme, plain):
    one_row(module_db, **{column: plain})
    expected = module_db.value("SELECT m_predict(one) FROM one")
    frame = one_row(module_db, **{column: extreme})
    found = {
        "row": module_db.column("SELECT m_predict(one) FROM one"),
        "reasons": model.explain(frame).pull()["PREDICTION"],
        "arrays": model.apply(frame, "scores", case_id="n", replace=True).pull()["prediction"],
    }
    if column == "v":
        found["json"] = module_db.column("SELECT m_predict(to_jsonb(one)) FROM one")
    awkward.assert_all_equal(found, [expected])
    assert module_db.value("SELECT jsonb_array_length(m_explain(one)) FROM one") == 4


@pytest.mark.parametrize(
    ("day", "moment"),
    [
        ("infinity", "-infinity"),
        ("5874897-12-31", "294276-12-31 23:59:59"),
        ("0044-03-15 BC", "0044-03-15 12:00:00 BC"),
    ],
)
def test_reasons_show_every_date(model, module_db, day, moment):
    frame = one_row(module_db, d=f"date '{day}'", at=f"timezone('UTC', timestamp '{moment}')")
    row = model.explain(frame).pull().iloc[0]
    shown = {row[f"NAME_{rank}"]: row[f"VALUE_{rank}"] for rank in range(1, 5)}
    assert (shown["d"], shown["at"]) == (day, moment)


@pytest.mark.parametrize("zone", ["Pacific/Kiritimati", "America/St_Johns"])
def test_pull_holds_what_python_can(module_db, zone):
    expected = {
        "date '5874897-12-31'": None,
        "date '0044-03-15 BC'": None,
        "date '9999-12-31'": datetime.date.max,
        "timestamp '10000-01-01'": None,
        "timestamptz '9999-12-31 23:59:59Z'": pd.Timestamp("9999-12-31 23:59:59Z"),
        "timestamptz '0001-01-01 00:00Z'": pd.Timestamp("0001-01-01 00:00Z"),
        "interval '178000000 years'": None,
        "interval '3 days'": pd.Timedelta(days=3),
        "time '24:00'": datetime.time.max,
        "'{infinity,2024-02-29}'::date[]": [None, datetime.date(2024, 2, 29)],
    }
    query = ", ".join(f"{sql} AS c{n}" for n, sql in enumerate(expected))
    oml.connect(awkward.dsn_with(module_db, {"TimeZone": zone}))
    row = oml.sync(query=f"SELECT {query}").pull().iloc[0]
    assert [None if value is pd.NaT else value for value in row] == list(expected.values())


def test_many_columns_with_one_reason_take_one_line():
    left_out = {"id": "the case id", **{f"c{n}": "constant" for n in range(1400)}}
    assert describe_left_out(left_out) == [
        "'id': the case id",
        "'c0', 'c1', 'c2' and 1,397 more columns: constant",
    ]
