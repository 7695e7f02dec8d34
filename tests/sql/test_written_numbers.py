import random

import duckdb
import psycopg
import pytest

from oml_pg.written_numbers import DUCKDB, POSTGRESQL, Reading, decimal_mark, reading, unit

# The text, its value with a decimal point and with a decimal comma, and its unit.
WRITTEN = [
    ("007", 7, 7, ""),
    (" +12 ", 12, 12, ""),
    ("1,596.03", 1596.03, None, ""),
    ("1.596,03", None, 1596.03, ""),
    ("1 596,03", None, 1596.03, ""),
    ("1\u202f596\xa0€", 1596, 1596, "€"),
    ("CHF 1'596.03", 1596.03, None, "CHF"),
    ("12,34,567", 1234567, None, ""),
    ("1.234.567", None, 1234567, ""),
    ("1,234", 1234, 1.234, ""),
    ("0,234", None, 0.234, ""),
    ("-$1596.03", -1596.03, None, "$"),
    ("R$ -1,5", None, -1.5, "R$"),
    ("($1,596.03)", -1596.03, None, "$"),
    ("\u22125", -5, -5, ""),
    ("5,5-", None, -5.5, ""),
    (".5", 0.5, None, ""),
    ("12 %", 12, 12, "%"),
    ("1.5E-3", 0.0015, None, ""),
    ("5 EUR", 5, 5, "EUR"),
    ("88.7 bhp", 88.7, None, "bhp"),
    ("70m2", 70, 70, None),
    *[(text, None, None, None) for text in ("", "-", "$", "1e999", "9" * 400, "1,2,3", "A17")],
    *[(text, None, None, None) for text in ("2024-01-31", "1,234 567", "(5", "3+", "NaN", "٣")],
]


@pytest.fixture(params=["PostgreSQL", "DuckDB"])
def read(request, cluster):
    dialect = POSTGRESQL if request.param == "PostgreSQL" else DUCKDB
    parts = [dialect.number("v", mark, units=True) for mark in ".,"]
    parts += [dialect.reading("v", units=True), dialect.unit("v"), dialect.is_number("v", ".")]
    query = f"SELECT {', '.join(parts)} FROM (SELECT unnest({{}}::text[]) AS v) AS t"
    if dialect is DUCKDB:
        connection, query = duckdb.connect(), query.replace("{}", "?")
    else:
        connection = psycopg.connect(cluster.dsn("postgres", "postgres"))
        query = query.replace("{}", "%s")
    with connection:
        yield lambda texts: connection.execute(query, [texts]).fetchall()


def test_each_form_has_its_value_and_unit(read):
    rows = read([text for text, *_ in WRITTEN])
    for (text, point, comma, its_unit), row in zip(WRITTEN, rows, strict=True):
        assert row[:2] == (point, comma), text
        assert its_unit in (None, row[3]), text


def test_a_unit_is_admitted_only_on_request(read):
    assert [row[4] for row in read(["88.7 bhp", "88.7 €"])] == [False, True]


def test_no_text_fails_and_python_reads_as_sql_does(read):
    rng = random.Random(0)
    pieces = [*"0123456789.,.,-+()$%€' e\xa0\n", "123", "000", "kg", "e-", "EUR"]
    texts = ["".join(rng.choices(pieces, k=rng.randint(1, 6))) for _ in range(5000)]
    for text, (point, comma, found, its_unit, _) in zip(texts, read(texts), strict=True):
        assert (found, its_unit) == (reading(text, units=True), unit(text)), text
        assert (found == Reading.NEITHER) == (point is None and comma is None), text
        assert found != Reading.EITHER or point == comma, text


@pytest.mark.parametrize(
    ("texts", "mark"),
    [
        (["1,234", "5"], None),
        (["1,234", "1,596.03"], "."),
        (["1,234", "12,5", "n/a"], ","),
        (["1.234", "1.234.567"], ","),
        (["1.5", "1,5"], None),
        (["1", "$2"], "."),
    ],
)
def test_a_column_has_the_decimal_mark_that_its_values_prove(texts, mark):
    assert decimal_mark({reading(text) for text in texts}) == mark
