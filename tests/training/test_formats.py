"""Numbers, dates and times in text and in whole numbers: how they are told, and how parsed."""

import random
from datetime import UTC, datetime, timedelta

import pytest

import oml_pg as oml
from oml_pg.features.formats import MARKS, TICKS, Format
from oml_pg.features.recognition import (
    as_numbered_times,
    as_numbers,
    as_written_times,
    numbers_in,
)
from oml_pg.frame.proxy import plan_of
from oml_pg.written_numbers import POSTGRESQL


@pytest.fixture(scope="module")
def db(module_db):
    module_db("SET TimeZone = 'Asia/Kathmandu'; SET DateStyle = 'SQL, DMY'")
    return module_db


def parsed(db, one, values, sql_type="text"):
    query = f"SELECT {one.sql('v').replace('%', '%%')} FROM unnest(%s::{sql_type}[]) AS v"
    return db.column(query, [list(values)])


def seconds(iso):
    return iso and datetime.fromisoformat(iso).replace(tzinfo=UTC).timestamp()


MOMENTS = {
    Format.DATE: {
        " 2024-01-31 ": "2024-01-31",
        "2024-02-29T13:05:09.25Z": "2024-02-29 13:05:09.25",
        "2024-01-31 13:05+02:00": "2024-01-31 11:05",
        "2024-01-31T23:05:00-0530": "2024-02-01 04:35",
        "2024-01-31 13:05:00 UTC": "2024-01-31 13:05",
        "2024/1/31": "2024-01-31",
        "2024-1-5T10:00": "2024-01-05 10:00",
        "31 Jan 2024": "2024-01-31",
        "31-JAN-99": "1999-01-31",
        "31Jan2024": "2024-01-31",
        "Jan 31, 2024": "2024-01-31",
        "Friday, March 1st, 2024 at 12:30 AM": "2024-03-01 00:30",
        "Wed, 31 Jan 2024 13:05:00 GMT": "2024-01-31 13:05",
        "Dec-2011": "2011-12-01",
        "2011-12": "2011-12-01",
        "12/2011": "2011-12-01",
        "20141013T010203": "2014-10-13 01:02:03",
        **dict.fromkeys(["2023-02-30", "1900-02-29", "2024-13-01", "2024-01-31 25:61"]),
        **dict.fromkeys(["01/02/2024", "0000-01-01", "20149913T010203", "", "n/a", "now"]),
    },
    Format.DAY_FIRST: {
        "31/01/2024": "2024-01-31",
        "01.02.2024 7:05": "2024-02-01 07:05",
        "01.02.24": "2024-02-01",
        "2024-01-02": "2024-01-02",
        **dict.fromkeys(["01/31/2024", "31/04/2024", "00.00.00", "39.39.39", "1.2.10"]),
    },
    Format.MONTH_FIRST: {"1/31/2024 1:05 PM": "2024-01-31 13:05", "31/1/2024": None},
}


@pytest.mark.parametrize("one", MOMENTS)
def test_a_written_date_is_its_seconds_or_missing(db, one):
    found = dict(zip(MOMENTS[one], parsed(db, one, MOMENTS[one]), strict=True))
    assert found == {text: seconds(iso) for text, iso in MOMENTS[one].items()}


def test_times_of_day_and_numbers(db):
    clocks = ["0:00", "13:05:30", "1:05 pm", "12:00AM", "25:61", "13:05 pm", "24:00"]
    assert parsed(db, Format.CLOCK, clocks) == [0, 47130, 47100, 0, None, None, None]
    numbers = ["007", "$1,163.74", "12%", "88.7 bhp", "-3.5", "1e999", "1e-999", "9" * 400, "NaN"]
    assert parsed(db, Format.DECIMAL_POINT, numbers) == [7, 1163.74, 12, 88.7, -3.5, *[None] * 4]
    assert parsed(db, Format.DECIMAL_COMMA, ["1.596,03", "1.596", "7"]) == [1596.03, 1596, 7]
    days = parsed(db, Format.YYYYMMDD, [20240229, 20230229, 20241301, 20240100, 0], "float8")
    assert days == [seconds("2024-02-29"), *[None] * 4]


@pytest.mark.parametrize("one", Format)
def test_no_value_is_an_error(db, one):
    if one in (*TICKS, Format.YYYYMMDD):
        values = ["NaN", "inf", "-inf", "5e-324", "1e308", "-1e308", "99991231.9", "1e7"]
        assert parsed(db, one, values, "float8")[:3] == [None] * 3
        return
    draw, values = random.Random(0), []
    for text in [*(t for texts in MOMENTS.values() for t in texts if t), "1:05 pm", "1,5e10 kg"]:
        for _ in range(60):
            at = draw.randrange(len(text))
            values.append(
                text[:at] + draw.choice("0123699-+:. tz") + text[at + draw.randrange(2) :]
            )
    assert any(value is not None for value in parsed(db, one, values))


@pytest.mark.parametrize("one", MARKS)
def test_the_quick_forms_of_a_number_read_as_the_full_pattern_does(db, one):
    draw, texts = random.Random(0), ["$1,163.74", "-1.596,03 €", "12,5%", "-£1,000,000", "0.123"]
    for text in texts * 100:
        at = draw.randrange(len(text))
        texts.append(text[:at] + draw.choice("019-,.$% ") + text[at + draw.randrange(2) :])
    full = POSTGRESQL.number("v", MARKS[one], units=True)
    assert parsed(db, one, texts) == db.column(f"SELECT {full} FROM unnest(%s::text[]) v", [texts])


def written(pattern, step=timedelta(hours=77), n=60):
    return {f"{datetime(2023, 1, 1) + step * k:{pattern}}": 1 for k in range(n)}


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (written("%Y-%m-%d") | {"unknown": 30}, Format.DATE),
        (written("%Y-%m-%dT%H:%M+01:00"), Format.ZONED_DATE),
        (written("%d/%m/%Y"), Format.DAY_FIRST),
        (written("%m/%d/%Y %I:%M %p"), Format.MONTH_FIRST),
        (written("%m.%d.%y"), Format.MONTH_FIRST),
        (written("%m/%d/%Y", timedelta(days=1), 12), Format.MONTH_FIRST),
        (written("%m/01/%Y", timedelta(days=20)), Format.MONTH_FIRST),
        (written("01/%m/%Y", timedelta(days=20)), Format.DAY_FIRST),
        (written("%H:%M"), Format.CLOCK),
        (written("%d/%m/%Y") | written("%m/%d/%Y"), None),
        ({f"1.{n % 9}.{n}": 1 for n in range(30)}, None),
    ],
)
def test_the_order_of_day_and_month_comes_from_the_values(values, expected):
    found = as_written_times(values)
    assert (found and found.format) == expected


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ("1,234.5|7|n/a", "decimal_point"),
        ("1.234,5|7", "decimal_comma"),
        ("1,234|950|2,001", "decimal_point"),
        ("1.234|950|2.001", "decimal_comma"),
        ("1.234|2|2.001", "decimal_point"),
        ("1st|2nd|3rd", None),
        ("a|b|c|1", None),
        ("12 Main Street|7 High Street", None),
        ("4000123412341234|4000123412341235", None),
    ],
)
def test_the_decimal_mark_comes_from_the_values(values, expected):
    found = as_numbers(dict.fromkeys(values.split("|"), 1))
    assert (found and found.format) == expected


@pytest.mark.parametrize(
    ("name", "first", "step", "expected"),
    [
        ("x", 1_700_000_000, 50_000, Format.SECONDS),
        ("x", 1_700_000_000_000, 50_000_000, Format.MILLISECONDS),
        ("x", 1_700_000_000_000_000, 50_000_000_000, Format.MICROSECONDS),
        ("created_at", 1_700_000_000, 1, Format.SECONDS),
        ("date_key", 20240101, 100, Format.YYYYMMDD),
        ("x", 1_700_000_000, 1, None),
        ("response_time", 1_700_000_000, 50_000, None),
        ("order_id", 1_700_000_000, 50_000, None),
        ("x", 2_010_000_000, 600_000_000, None),
        ("x", 0, 200_000_000, None),
        ("x", 20240101, 37, None),
        ("candidate_id", 1_700_000_000, 50_000, None),
        ("update_id", 1_700_000_000, 50_000, None),
        ("order_id", 20240101, 100, None),
        ("lifetime_revenue", 1_700_000_000, 50_000, None),
        ("msisdn", 1_700_000_000, 50_000, None),
        ("candidates", 100_000_000, 70_000_001, None),
        ("x", 1_510_000_000, 24_000_001, None),
        ("x", 700_000_000, 60_000_001, None),
        ("x", 700_000_020, 60_000_000, Format.SECONDS),
        ("x", 1_100_000_000_000, 50_000_000_001, Format.MILLISECONDS),
        ("priceDate", 700_000_000, 60_000_001, Format.SECONDS),
    ],
)
def test_ids_phone_numbers_and_amounts_are_no_times(name, first, step, expected):
    found = as_numbered_times(name, {str(first + step * n): 1 for n in range(12)})
    assert (found and found.format) == expected


def test_a_column_is_asked_whether_it_holds_numbers(db):
    query = "SELECT n || ',5 €' AS price, 'a' || n AS code FROM generate_series(1, 30) n"
    rows, (price, code) = plan_of(oml.sync(query=query))
    oml.models()
    found = numbers_in(db.connection, rows, price)
    assert (found.format, found.units) == (Format.DECIMAL_COMMA, {"€"})
    assert numbers_in(db.connection, rows, code) is None
