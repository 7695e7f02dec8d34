"""Workbooks, Parquet files and frames; replacing and appending; the command."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from math import inf
from uuid import UUID

import duckdb
import numpy as np
import openpyxl
import pandas as pd
import pytest
from typer.testing import CliRunner

import oml_pg as oml
from oml_pg.cli.commands import app


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def written(path, text):
    path.write_text(text, encoding="utf-8")
    return path


def test_a_workbook_s_text_cells_keep_their_spelling(db, tmp_path):
    rows = [
        ["version", "mixed", "code", "count", "0.50"],
        ["1.10", "1.10", "007", "12", 0.5],
        ["1.1", 1.1, "100", "13", "2.50"],
    ]
    path = workbook(tmp_path / "spelled.xlsx", data=rows)
    oml.create(path, "spelled")
    assert db("TABLE spelled") == [("1.10", "1.10", "007", 12, 0.5), ("1.1", "1.1", "100", 13, 2.5)]
    oml.create(path, "typed", dbtypes={"version": "float"})
    assert db("SELECT version FROM typed") == [(1.1,), (1.1,)]


def test_a_workbook(db, tmp_path):
    rows = [
        (1, "007", 1.234, date(2024, 2, 1), datetime(2024, 2, 1), True, "NA"),
        (2, "12", None, date(2024, 1, 2), datetime(2024, 2, 1, 9, 30), False, 'a,"b"\nc'),
    ]
    header = ["id", "zip", "unit\nprice", "day", "at", "ok", "level"]
    cells = [[], [None, "Sales"], [], [None, *header], [None, *rows[0]], [], [None, *rows[1]]]
    cells[-1][3] = "#N/A"
    with pytest.warns(UserWarning, match="#N/A"):
        frame = oml.create(workbook(tmp_path / "a.xlsx", sales=cells), "sales")
    assert list(frame.columns) == ["id", "zip", "unit price", "day", "at", "ok", "level"]
    assert repr(db("TABLE sales")) == repr(rows)


def test_an_unclear_workbook(db, tmp_path):
    path = workbook(
        tmp_path / "a.xlsx",
        typed=[["a", "b"], ["1.234", 1]],
        broken=[["a"], [1], [2], ["broken"]],
    )
    for options, message in [
        ({}, "typed, broken.*--sheet typed"),
        ({"sheet": "types"}, "Did you mean 'typed'"),
        ({"sheet": "typed"}, "--thousands"),
        ({"sheet": "broken"}, "--null broken"),
    ]:
        with pytest.raises(oml.Error, match=message):
            oml.create(path, "t", **options)
    assert oml.push(path, sheet=1, thousands=".").pull(aslist=True) == [(1234, 1)]


def test_parquet_keeps_its_types(db, tmp_path):
    values = {
        "9007199254740993": 2**53 + 1,
        "18446744073709551615::UBIGINT": Decimal(2**64 - 1),
        "0.1::DOUBLE + 0.2::DOUBLE": 0.1 + 0.2,
        "'-inf'::FLOAT": -inf,
        "1.50::DECIMAL(9, 2)": Decimal("1.50"),
        "''": "",
        "' NA '": " NA ",
        "true": True,
        r"'\x00\xFF'::BLOB": b"\0\xff",
        "DATE '2024-02-01'": date(2024, 2, 1),
        "TIME '09:30:00'": time(9, 30),
        "TIMESTAMP_NS '2024-02-01 09:30:00.000001'": datetime(2024, 2, 1, 9, 30, 0, 1),
        "TIMESTAMPTZ '2024-02-01 09:00:00+02'": datetime(2024, 2, 1, 7, tzinfo=UTC),
        "INTERVAL 26 HOUR": timedelta(hours=26),
        f"'{UUID(int=1)}'::UUID": UUID(int=1),
        "[1.5::DOUBLE, NULL]": [1.5, None],
        "[]::INT[]": [],
        r"""['a,"b"\', 'NULL']""": ['a,"b"\\', "NULL"],
        "{k: [1]}": {"k": [1]},
        "[[1], []]": [[1], []],
        """'{"a": 1}'::JSON""": {"a": 1},
    }
    listed = ", ".join(f"CASE WHEN range = 0 THEN {v} END AS v{n}" for n, v in enumerate(values))
    duckdb.connect().execute(f"COPY (SELECT {listed} FROM range(2)) TO '{tmp_path}/a.parquet'")
    (tmp_path / "year=2024").mkdir()
    path = (tmp_path / "a.parquet").rename(tmp_path / "year=2024/[a].parquet")
    assert list(oml.create(path, "t").columns) == [f"v{n}" for n in range(len(values))]
    assert db("TABLE t") == [tuple(values.values()), (None,) * len(values)]


def test_a_frame_s_values_arrive_exactly(db):
    moment = datetime(1969, 12, 31, 23, 59, 59, 999_999)
    columns = {
        "int": (pd.array([-(2**63), None, 0], "Int64"), [-(2**63), None, 0]),
        "objects": (pd.array([2**62 + 1, None, 256], object), [2**62 + 1, None, 256]),
        "huge": (np.array([2**64 - 1, 0, 1], "uint64"), [2**64 - 1, 0, 1]),
        "float": (np.array([0.5, np.nan, -inf], "float32"), [0.5, None, -inf]),
        "bool": (pd.array([False, None, True], "boolean"), [False, None, True]),
        "text": (["", None, "é\\N\t"], ["", None, "é\\N\t"]),
        "level": (pd.Categorical(["a", None, "a"]), ["a", None, "a"]),
        "nothing": ([None] * 3, [None] * 3),
        "at": (pd.to_datetime([moment, None, moment]).as_unit("ns"), [moment, None, moment]),
        "zoned": (
            pd.to_datetime([moment, None, None], utc=True).tz_convert("Asia/Tokyo"),
            [moment.replace(tzinfo=UTC), None, None],
        ),
        "span": (
            pd.to_timedelta([1, None, -1], "h"),
            [timedelta(hours=1), None, -timedelta(hours=1)],
        ),
        "day": ([date(2024, 2, 1), None, None], [date(2024, 2, 1), None, None]),
    }
    frame = pd.DataFrame({name: given for name, (given, _) in columns.items()})
    oml.create(frame.iloc[[0, 1, 2] * 2000], "t")
    oml.create(frame, "t", append=True)
    for name, (_, expected) in columns.items():
        assert db.column(f'SELECT "{name}" FROM t') == expected * 2001, name


def test_a_table_is_replaced_only_when_asked_and_only_whole(db, tmp_path):
    oml.create(written(tmp_path / "a.csv", "id,day\n1,2024-02-01\n"), "t")
    newer = written(tmp_path / "b.csv", "id,day\n2,2024-02-02\n")
    with pytest.raises(oml.Error, match=r"exists already.*--replace"):
        oml.create(newer, "t")
    for bad in ("id,day\n2,2024-02-02\n3,2024-02-30\n", "id\n1\n1e999\n"):
        with pytest.raises(oml.Error, match=r"2024-02-30|1e999"):
            oml.create(written(tmp_path / "bad.csv", bad), "t", replace=True)
    assert db("TABLE t") == [(1, date(2024, 2, 1))]
    db("CREATE VIEW v AS TABLE t")
    oml.create(newer, "t", replace=True)
    assert db("TABLE v") == [(2, date(2024, 2, 2))]
    with pytest.raises(oml.Error, match=r"bigint.*other"):
        oml.create([("other", None)], "t", replace=True)
    assert db("TABLE v") == [(2, date(2024, 2, 2))]


def test_an_appended_file_is_read_as_the_table_s_types(db, tmp_path):
    db("CREATE TABLE t (id serial, code text, n int CHECK (n > 0), price numeric, day date)")
    path = written(tmp_path / "a.csv", "day;code;n;price\n13.02.2024;1.10;NA;2,50\n")
    oml.create(path, "t", append=True)
    with pytest.raises(oml.Error, match="check constraint"):
        oml.create(written(path, "n\n1\n0\n"), "t", append=True)
    with pytest.raises(oml.Error, match="day first or month first"):
        oml.create(written(path, "day\n01/02/2024\n"), "t", append=True)
    assert db("TABLE t") == [(1, "1.10", None, Decimal("2.50"), date(2024, 2, 13))]


def test_the_command(db, tmp_path):
    path = written(tmp_path / "a.csv", "Title\n1;01/02/2024;1.234;?\n")
    options = (
        "--skip 1 --no-header --date-format %d/%m/%Y --thousands . --null ? --type column1=text"
    )
    arguments = ["load", str(path), "--table", "t", "--dsn", db.dsn(), *options.split()]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert "column2: date" in result.output
    assert db("TABLE t") == [("1", date(2024, 2, 1), 1234, None)]


def test_a_failure_midway_leaves_the_old_table(db, tmp_path):
    oml.create(pd.DataFrame({"v": ["old"]}), "t")
    db("CREATE TABLE numbers AS SELECT 1 AS v")
    path = tmp_path / "a.parquet"
    duckdb.connect().execute(
        f"COPY (SELECT 'v' || range AS v FROM range(100000)) TO '{path}' (ROW_GROUP_SIZE 10000)"
    )
    with pytest.raises(oml.Error, match="data row 1, column v"):
        oml.create(path, "numbers", replace=True)
    assert db("TABLE numbers") == [(1,)]
    content = bytearray(path.read_bytes())
    half = len(content) // 2
    content[half : half + half // 2] = bytes(half // 2)
    path.write_bytes(content)
    with pytest.raises(oml.Error, match="Cannot load"):
        oml.create(path, "t", replace=True)
    assert db("TABLE t") == [("old",)]
