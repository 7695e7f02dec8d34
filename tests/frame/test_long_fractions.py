"""A fraction in a text file keeps every digit that was written."""

from decimal import Decimal

import pytest

import oml_pg as oml

AMOUNTS = ["98765432109876.54", "-1234567890.123456789", "0.12345678901234567891"]
FLOATS = [
    "0.30000000000000004",
    "0.10000000000000001",
    "+2.000000000000000000",
    "1.2345678901234567e-5",
]


@pytest.mark.parametrize("mark", ".,")
def test_a_column_is_numeric_only_where_a_float_would_change_a_digit(db, tmp_path, mark):
    rows = [["a", "b", "c", "d"], *([*AMOUNTS, value] for value in FLOATS)]
    (tmp_path / "t.csv").write_text("\n".join(map(";".join, rows)).replace(".", mark))
    oml.create(tmp_path / "t.csv", "t", delimiter=";")
    assert db("TABLE t") == [(*map(Decimal, AMOUNTS), float(value)) for value in FLOATS]
    assert db.value("SELECT pg_typeof(d)::text FROM t") == "double precision"
