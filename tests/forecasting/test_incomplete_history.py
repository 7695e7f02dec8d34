"""Rows that are postdated, stray, not loaded yet or of another grain do not distort a history."""

import numpy as np
import pytest
from series import over, read_series

import oml_pg as oml
from oml_pg.errors import DataError

pytestmark = pytest.mark.usefixtures("module_db")
START = "date '2024-01-01'"


def events(start=START, n_days=150, where="true"):
    """40 a day, which add up to 1,200."""
    return over(40 * n_days, f"{start} + i / 40 AS t, 10.5 + i % 40 AS y", where)


def and_rows(query, start, days):
    return f"{query} UNION ALL SELECT {start} + d, 5 FROM unnest(ARRAY{days}) AS d"


@pytest.mark.parametrize("start", [START, "current_date - 150"])
@pytest.mark.parametrize("days", [[153], [156, 163], [152, 155, 159], [150, 151]])
def test_a_few_later_rows_do_not_extend_the_history(start, days):
    history = read_series(and_rows(events(start), start, days))
    assert history.panel.values.tolist() == [[1200] * 150]
    assert history.last_time == read_series(events(start)).last_time
    assert "Left out" in history.notes[0]


def test_periods_that_have_not_ended_are_no_history():
    history = read_series(events("current_date - 100"))
    assert history.panel.values.tolist() == [[1200] * 100]
    assert history.notes[0] == "Left out 1,960 rows that are dated in the future"
    with pytest.raises(DataError, match="that has ended"):
        read_series(events("current_date"))


def test_readings_in_the_future_count_only_if_they_go_on_steadily():
    start = "current_date - 60"
    postdated = and_rows(over(60, f"{start} + i AS t, 100.5 + i AS y"), start, [66, 73])
    assert read_series(postdated).panel.values.tolist() == [[100.5 + n for n in range(60)]]
    assert read_series(over(90, f"{start} + i AS t, 100.5 + i AS y")).panel.n_periods == 90


def test_a_stray_row_does_not_finish_the_day_before_it():
    time = "timestamp '2024-01-01' + i * interval '30 min' + i % 7 * interval '3 min'"
    rows = over(48 * 60 + 30, f"{time} AS t, 1 + i % 2 AS y")
    history = read_series(f"{rows} UNION ALL SELECT '2024-03-17 23:59', 5", frequency="day")
    assert history.panel.values.tolist() == [[72] * 60]
    assert history.notes == [
        "Left out 1 stray rows after 2024-03-01, where the history ends",
        "The last period, 2024-03-01, is incomplete and was left out",
    ]


@pytest.mark.parametrize(
    ("n_days", "where"),
    [
        pytest.param(150, "i / 40 NOT BETWEEN 130 AND 148", id="reopened"),
        pytest.param(150, "i / 40 < 130 OR i % 40 < 2", id="a lasting fall"),
        pytest.param(701, "i / 40 % 364 < 280 OR i % 160 = 0", id="a quiet season"),
    ],
)
def test_real_quiet_times_are_history(n_days, where):
    history = read_series(events(n_days=n_days, where=where))
    assert not any("stray" in note for note in history.notes)
    assert history.panel.n_periods >= n_days - 4


def stores(where):
    """Store 0 has only the rows that `where` keeps."""
    each = over(40 * 150, f"{START} + i / 40 AS t, 10.5 + i % 40 AS y, i / 40 AS day")
    return f"SELECT s, t, y FROM ({each}) e, generate_series(0, 2) s WHERE s > 0 OR {where}"


@pytest.mark.parametrize("n_days", [1, 3])
@pytest.mark.parametrize("is_open", ["true", "day % 7 <> 5"])
def test_a_silence_beyond_chance_is_not_loaded_yet(n_days, is_open):
    history = read_series(stores(f"day < {150 - n_days} AND {is_open}"), series="s")
    assert np.isnan(history.panel.values).sum(axis=1).tolist() == [n_days, 0, 0]
    assert history.panel.values[0, -n_days - 1] == 1200
    assert f"not loaded yet: s 0 after 2024-05-{29 - n_days}" in history.notes[0]


@pytest.mark.parametrize(
    ("where", "note"),
    [
        pytest.param("day % 7 <> 2", None, id="closed on that weekday"),
        pytest.param("abs(hashint4(day)) % 3 = 0 AND day < 147", None, id="intermittent"),
        pytest.param("day < 120", "count as 0: s 0 after 2024-04-29", id="closed for good"),
    ],
)
def test_other_silences_are_zeros(where, note):
    history = read_series(stores(where), series="s")
    assert history.panel.values[0, -1] == 0
    assert note in history.notes[0] if note else history.notes == []


def test_a_refresh_keeps_its_forecasts_right_or_refuses(module_db):
    module_db(f"CREATE TABLE sold AS {stores('true')}")
    asked = {"time_column": "t", "horizon": 2, "algorithms": "ets", "parallel": 1}
    module_db("UPDATE sold SET y = y + abs(hashtext(s || t::text)) % 100 / 100.0")
    model = oml.forecast(oml.sync(table="sold"), "y", series="s", **asked)
    module_db("DELETE FROM sold WHERE s = 0 AND t > '2024-05-26'")
    module_db("INSERT INTO sold VALUES (1, '2024-06-05', 5), (0, '2024-06-12', 5)")
    found = model.refresh().forecasts().pull()
    assert found["forecast"].tolist() == pytest.approx([1220] * 6, abs=20)
    assert str(found["t"].min()) == "2024-05-30" and "s 0 after 2024-05-26" in repr(model)

    module_db(f"CREATE TABLE daily AS {DAILY}")
    model = oml.forecast(oml.sync(table="daily"), "y", **asked)
    before = model.forecasts().pull()
    module_db(f"INSERT INTO daily {later(27, 4, '25')}")
    with pytest.raises(DataError, match="From 2024-05-30 on, a period has several rows"):
        model.refresh()
    assert model.forecasts().pull().equals(before)


DAILY = over(150, f"{START} + i AS t, 98 + i % 5 AS y")


def later(n_days, n_rows, value):
    return over(n_days * n_rows, f"{START} + 150 + i / {n_rows}, {value}")


@pytest.mark.parametrize(("n_days", "value"), [(1, "25"), (5, "22 + i % 4 * 2"), (5, "97 + i % 4")])
def test_a_finer_grain_needs_to_be_told_what_to_do(n_days, value):
    rows = f"{DAILY} UNION ALL {later(n_days, 4, value)}"
    with pytest.raises(DataError, match=r"several rows where it had one.*aggregate"):
        read_series(rows)
    total, mean = (read_series(rows, aggregate=how).panel.values[0, -1] for how in ("sum", "mean"))
    assert total == 4 * mean == (394 if "97" in value else 100)


def test_the_latest_days_loaded_twice_are_no_finer_grain():
    history = read_series(f"{DAILY} UNION ALL {DAILY} AND i > 140")
    assert history.panel.values[0].tolist() == [98 + n % 5 for n in range(150)]
