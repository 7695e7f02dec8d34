"""Text files as people save them give the clean file's table, or a message with the option."""

import gzip
import sys
from datetime import UTC, date, datetime, time
from decimal import Decimal
from itertools import count
from math import inf

import pytest

import oml_pg as oml

CLEAN = """id,name,zip,price,day,level
1,Zoë,01234,1234.5,2024-01-15,None
2,Al,12345,-0.25,2024-02-01,NA
3,#3,00501,,2024-03-28,low
"""
ROWS = [
    (1, "Zoë", "01234", 1234.5, date(2024, 1, 15), "None"),
    (2, "Al", "12345", -0.25, date(2024, 2, 1), "NA"),
    (3, "#3", "00501", None, date(2024, 3, 28), "low"),
]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
FEB_1, JAN_2 = date(2024, 2, 1), date(2024, 1, 2)
NUMBERS = count()


@pytest.fixture
def load(module_db, tmp_path):
    def load(content, name="data.csv", **options):
        path, table = tmp_path / name, f"t{next(NUMBERS)}"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        try:
            frame = oml.create(path, table, **options)
        except oml.Error:
            assert table not in module_db.objects()
            raise
        return list(frame.columns), module_db(f"TABLE {table}")

    return load


def typed(values):
    return [(type(value), value) for value in values]


SAME = {
    "clean": (CLEAN, {}),
    "byte-order mark and CRLF": ("\ufeff" + CLEAN.replace("\n", "\r\n"), {}),
    "mixed line ends": (CLEAN.replace("\n", "\r\n", 2).rstrip(), {}),
    "decimal commas": (GERMAN, {}),
    "tabs": (CLEAN.replace(",", "\t"), {"name": "data.tsv"}),
    "spaces": (CLEAN.replace(",", " , "), {}),
    "title": ("Sales, by day\n\n" + CLEAN, {}),
    "padded title": ("Sales;;;;;\n;;;;;\n" + GERMAN, {}),
    "title of two lines": ('"Sales\nby day",,,,,\n\n' + CLEAN, {}),
    "sep line": ("sep=;\n" + GERMAN, {}),
    "empty rows": ("\n" + CLEAN.replace("\n2", "\n\n  \n,,,,,\n2") + ",,,,,\n\n", {}),
    "empty column": (CLEAN.replace("\n", ",\n"), {}),
    "split accents": (CLEAN.replace("ë", "e\u0308"), {}),
    "gzip": (gzip.compress(CLEAN.encode()), {"name": "DATA.CSV.GZ"}),
    "pattern in the name": (CLEAN, {"name": "it's [a]*?.csv"}),
    "cp1252": (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
    "utf-16": (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
    "thousands": (GERMAN.replace("1234,5", "1.234,5"), {"thousands": "."}),
    "thin spaces": (GERMAN.replace("1234,5", "1\u202f234,5"), {"thousands": " "}),
    "skip and footer": ("a,b,c,d,e,f\n" + CLEAN + "Total,,,9,,\n\n", {"skip": 1, "footer": 1}),
}


@pytest.mark.parametrize("case", SAME)
def test_the_same_table(load, case):
    content, options = SAME[case]
    names, rows = load(content, **options)
    assert names == ["id", "name", "zip", "price", "day", "level"]
    assert list(map(typed, rows)) == list(map(typed, ROWS))


def column(cells, delimiter=";"):
    return f"id{delimiter}x\n" + "".join(f"{n}{delimiter}{c}\n" for n, c in enumerate(cells))


@pytest.mark.filterwarnings("ignore:While loading")
@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["1", "NA", "", "+3"], {}, [1, None, None, 3]),
        (["NA", "NA"], {}, ["NA", "NA"]),
        (["1", "?", "2"], {"null": "?"}, [1, None, 2]),
        (["1.", ".5", "1e3", "-inf", "1.234"], {}, [1.0, 0.5, 1000.0, -inf, 1.234]),
        ([2**63 - 1, -(2**63)], {}, [2**63 - 1, -(2**63)]),
        ([2**63, 10**40 + 1], {}, [Decimal(2**63), Decimal(10**40 + 1)]),
        ([2**53 + 1, "0.5"], {}, [Decimal(2**53 + 1), Decimal("0.5")]),
        ([f"{2**53 + 1}.25"], {}, [Decimal(f"{2**53 + 1}.25")]),
        (["+4915112345", "+4915112346"], {}, ["+4915112345", "+4915112346"]),
        (["0x1F", "1_000"], {}, ["0x1F", "1_000"]),
        (["0", "1", "3+"], {}, ["0", "1", "3+"]),
        (["Yes", "No"], {}, ["Yes", "No"]),
        (["TRUE", "false", "NA"], {}, [True, False, None]),
        (["1,234", "2,5"], {}, [1.234, 2.5]),
        (["1,234", "2"], {"thousands": ","}, [1234, 2]),
        (["1.234", "2"], {"decimal": "."}, [1.234, 2.0]),
        (["1.10", "1,2"], {"dbtypes": {"x": "text"}}, ["1.10", "1,2"]),
        (["$1,200.50", "07 %"], {"dbtypes": {"x": "float"}, "thousands": ","}, [1200.5, 7.0]),
        (["007", "8.0"], {"dbtypes": {"x": "integer"}}, [7, 8]),
        (["01/02/2024", "13/02/2024"], {}, [FEB_1, date(2024, 2, 13)]),
        (["1/2/2024", "2/13/2024", "NA"], {}, [JAN_2, date(2024, 2, 13), None]),
        (["1 Feb 2024", "January 2, 2024"], {}, [FEB_1, JAN_2]),
        (["1/13/2024 1:05 PM"], {}, [datetime(2024, 1, 13, 13, 5)]),
        (["01.02.24"], {"date_format": "%d.%m.%y"}, [FEB_1]),
        (["Feb-24"], {"date_format": "%b-%y"}, [FEB_1]),
        (["20240201"], {"date_format": "%Y%m%d", "dbtypes": {"x": "date"}}, [FEB_1]),
        (
            ["2024-02-01", "2024-02-01T09:30"],
            {},
            [datetime(2024, 2, 1), datetime(2024, 2, 1, 9, 30)],
        ),
        (["2024-02-01T09:00:00Z"], {}, [datetime(2024, 2, 1, 9, tzinfo=UTC)]),
        (["2024-02-01 09:00:00+02"], {}, [datetime(2024, 2, 1, 7, tzinfo=UTC)]),
        (["2024-02-01 09:00:00+02"], {"dbtypes": {"x": "timestamp"}}, [datetime(2024, 2, 1, 7)]),
        (["9:30", "23:59:59"], {}, [time(9, 30), time(23, 59, 59)]),
        (['"a ""b"";\nc"', '5" pipe', "C:\\"], {}, ['a "b";\nc', '5" pipe', "C:\\"]),
    ],
)
def test_a_column_s_values(load, cells, options, expected):
    _, rows = load(column(cells), **options)
    assert typed(row[1] for row in rows) == typed(expected)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (column(["01/02/2024", "03/04/2024"]), "day first or month first.*--date-format %d/%m/%Y"),
        (column(["13/02/2024", "02/13/2024"]), r"'02/13/2024' \(line 3\).*--type x=text"),
        (column(["13/02/24"]), "'13/02/24'.*--date-format"),
        (column(["2024-02-01", "2024-02-02", "soon"]), "--null soon"),
        (column(["2024-02-01", "2024-02-30"]), "2024-02-30"),
        (column(["2024-02-01 09:00:00Z", "2024-02-01 09:00:00"]), "09:00:00Z"),
        (column(["1.234", "12"]), r"'1\.234'.*--thousands \..*--decimal \."),
        (column(["1,234", "12"]), "'1,234'.*--thousands ,.*--decimal ,"),
        (column(['"1,2"', "3"], ","), "--decimal ,"),
        (column(["1.234", "2,5"]), "--thousands"),
        ("a;b\n1,5;2.5\n", "--decimal ,"),
        (column(["1", "2", "unknown"]), "--null unknown.*--type x=text"),
        ("a,b\n1,2\n3\n4,5\n", "line 3 has 1"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "line 3 has 3"),
        ("a,b\n1,2\n3,4,5,6,7\n", "Line:? 3"),
        ("a,b\nw,x\nk,l,m,n,o\n", "Line:? 3"),
        ("a,b\nu,v,w\nx,y,z\n", "Line:? 2"),
        ('a,b\n1,"open\n2,x\n', "quote"),
        ("1,2\n3,4\n", "--no-header"),
        ("price\n1,5\n2,5\n", "--delimiter"),
        ("price, net;n\n1,5;2\n2,5;3\n", "--delimiter ';'"),
        ("a,,\n1,2,3\n4,5,6\n", "looks like data"),
        ("a,b,a\n1,2,3\n", "named 'a'.*--fix-names"),
        ("a,,c\n1,2,3\n", "Column 2 has no name.*--skip"),
        (f"a,{'é' * 32}\n1,2\n", "63 bytes.*--fix-names"),
        ("a,b\nx,1\nTotal,1\n", "--footer 1"),
        (",".join(f"c{n}" for n in range(1601)), "1,601 columns"),
        (CLEAN.encode("cp1252"), "--encoding cp1252"),
        (CLEAN.encode("utf-16-le"), "--encoding utf-16"),
        ("a,b\n1,x\0\n", "Line 2 holds a NUL"),
        ("\n", "empty"),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_what_is_unclear_is_refused(load, content, message):
    with pytest.raises(oml.Error, match=message):
        load(content)


@pytest.mark.parametrize(
    ("early", "late", "first", "last"),
    [
        ("1", "1.5", 1.0, 1.5),
        ("1", "007", "1", "007"),
        ("", "7", None, 7),
        ("x", '"a;""b"""', "x", 'a;"b"'),
        ("01/02/2024", "01/13/2024", JAN_2, date(2024, 1, 13)),
    ],
)
def test_the_last_row_counts_like_the_first(load, early, late, first, last):
    _, rows = load(column([early] * 25_000 + [late]))
    assert len(rows) == 25_001
    assert typed([rows[0][1], rows[-1][1]]) == typed([first, last])


def test_other_columns_settle_what_one_leaves_open(load):
    _, rows = load("a;b;c;d\n1,234;2,5;01.02.2024;13.02.2024\n")
    assert rows == [(1.234, 2.5, FEB_1, date(2024, 2, 13))]
    assert load(column(["1.234"], ","))[1] == [(0, 1.234)]


def test_names(load):
    long = "n" * 70
    names, _ = load(f'a,A,a,,{long},{long},"50% ""x""\ny"\n1,2,3,4,5,6,7\n', fix_names=True)
    assert names == ["a", "A", "a_2", "column4", "n" * 63, "n" * 61 + "_2", '50% "x" y']
    assert load(",a\n0,1\n") == (["column1", "a"], [(0, 1)])
    assert load("1,2\n3,4\n", header=False) == (["column1", "column2"], [(1, 2), (3, 4)])
    assert load("1,2\n3,4\n", header=True) == (["1", "2"], [(3, 4)])
    assert load("a,b\n") == (["a", "b"], [])


def test_one_column(load):
    assert load("x\na b\n\\.\nc\n")[1] == [("a b",), ("\\.",), ("c",)]
    assert load("x\n1,5\n2\n", delimiter=";")[1] == [(1.5,), (2.0,)]


def test_a_long_value(load):
    assert load(column(["x" * 500_000]))[1] == [(0, "x" * 500_000)]
    with pytest.raises(oml.Error, match=r"size|limit"):
        load(column(["x", "x" * 3_000_000]))


def test_bad_paths_and_options(load, tmp_path, monkeypatch):
    for options, message in [
        ({"delimeter": ";"}, "Did you mean 'delimiter'"),
        ({"header": 2}, "skip="),
        ({"decimal": ",", "thousands": ","}, "must differ"),
        ({"encoding": "nope"}, "not an encoding"),
        ({"sheet": "a"}, "does not apply"),
        ({"date_format": "%Q"}, "%Q"),
        ({"skip": 99}, "skip"),
        ({"dbtypes": {"name": "integer"}}, "'name'"),
        ({"dbtypes": {"price": "integer"}}, r"1234\.5.*data row 1, column price"),
        ({"name": "data.csv.gz"}, "gzip"),
        ({"name": "data.parquet"}, "Cannot load"),
        ({"name": "data.xlsx"}, "not a workbook"),
    ]:
        with pytest.raises(oml.Error, match=message):
            load(CLEAN, **options)
    with pytest.raises(oml.Error, match="damaged"):
        load(gzip.compress(CLEAN.encode())[:-9], name="cut.csv.gz")
    with pytest.raises(oml.Error, match="no file"):
        oml.create(tmp_path / "*.csv", "none")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "s3:").mkdir()
    (tmp_path / "s3:/a.csv").write_text(CLEAN, encoding="utf-8")
    assert len(oml.push("s3://a.csv")) == 3
    monkeypatch.setitem(sys.modules, "duckdb", None)
    with pytest.raises(oml.Error, match=r"oml-pg\[files\]"):
        load(CLEAN)
