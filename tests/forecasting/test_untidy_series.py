"""A table is taken as it is: any frequency, raw events, gaps, and series of every kind."""

import numpy as np
import pandas as pd
import pytest
from series import WEEK, notes, over, read_series, sales

import oml_pg as oml
from oml_pg.errors import DataError, OptionError

NOISE = "(abs(hashint4(i)) % 1000)"


@pytest.fixture
def read(module_db):
    return read_series


def next_times(history):
    grid = history.layout.grid
    times = grid.wall_times(history.panel.ends[0] + np.arange(1, 3))
    if grid.unit == "number":
        return ", ".join(f"{time:.0f}" for time in times)
    return ", ".join(pd.to_datetime(times, unit="s").strftime("%F %R")).replace(" 00:00", "")


def every(start, step):
    return f"timestamp '{start}' + i * interval '{step}'"


@pytest.mark.parametrize(
    ("time", "name", "following"),
    [
        (every("2024-01-01", "1 min"), "minute", "2024-01-01 01:00, 2024-01-01 01:01"),
        (
            every("2024-01-01", "15 min") + f" + ({NOISE} - 500) * interval '40 ms'",
            "15 minutes",
            "2024-01-01 15:00, 2024-01-01 15:15",
        ),
        (every("2024-01-01 00:30", "1 h"), "hour", "2024-01-03 12:30, 2024-01-03 13:30"),
        ("date '2024-01-01' + i", "day", "2024-03-01, 2024-03-02"),
        (every("2024-01-01 23:00", "1 day"), "day", "2024-03-01 23:00, 2024-03-02 23:00"),
        ("date '2024-01-01' + i / 5 * 7 + i % 5", "business day", "2024-03-25, 2024-03-26"),
        (
            "timestamp '2024-01-01 09:00' + (i / 2 * 24 + i % 2) * interval '1 h'",
            "business hour",
            "2024-01-31 09:00, 2024-01-31 10:00",
        ),
        ("date '2023-01-05' + 7 * i - (i = 30)::int", "week", "2024-02-29, 2024-03-07"),
        ("date '2020-01-06' + 28 * i", "4 weeks", "2024-08-12, 2024-09-09"),
        (every("2019-01-01", "1 month"), "month", "2024-01-01, 2024-02-01"),
        (every("2019-01-31", "1 month"), "month", "2024-01-31, 2024-02-29"),
        (every("2009-03-31", "3 month"), "quarter", "2024-03-31, 2024-06-30"),
        ("make_date(1960 + i, 7, 1)", "year", "2020-07-01, 2021-07-01"),
        ("1900 + 2 * i", "2 steps", "2020, 2022"),
        ("(2019 + i / 12) * 100 + i % 12 + 1", "month", "2024-01-01, 2024-02-01"),
        ("to_char(date '2024-01-01' + i, 'YYYY-MM-DD')", "day", "2024-03-01, 2024-03-02"),
    ],
)
def test_the_frequency_is_found_despite_gaps(time, name, following, read):
    history = read(over(60, f"{time} AS t, 100 + i AS y", "i NOT IN (7, 20, 21)"))
    assert (history.layout.grid.name, next_times(history)) == (name, following)
    expected = np.where(np.isin(np.arange(60), [7, 20, 21]), np.nan, 100 + np.arange(60))
    np.testing.assert_array_equal(history.panel.values[0], expected)


def test_events_are_summed_and_an_unfinished_day_is_left_out(read, module_db):
    time = f"timestamp '2024-01-01' + i * interval '20 min' + {NOISE} * interval '1 s'"
    events = over(72 * 30 + 30, f"{time} AS t, 1 + i % 3 AS y", "i / 72 <> 9")
    history = read(events)
    assert (history.layout.grid.name, history.layout.aggregate) == ("day", "sum")
    assert history.panel.values[0].tolist() == [144 * (day != 9) for day in range(30)]
    assert history.notes == ["The last period, 2024-01-31, is incomplete and was left out"]
    temperatures = read(f"SELECT t, y AS temperature FROM ({events}) AS e", target="temperature")
    assert np.nanmax(temperatures.panel.values) == 2 and np.isnan(temperatures.panel.values[0, 9])


def test_days_become_whole_months(read):
    history = read(over(400, "date '2023-01-20' + i AS t, 2 AS y"), frequency="month")
    assert history.panel.values[0, [0, 1, -1]].tolist() == [56, 62, 62]
    assert next_times(history) == "2024-02-01, 2024-03-01" and len(history.notes) == 2
    with pytest.raises(OptionError, match="shorter than the day"):
        read(over(400, "date '2023-01-20' + i AS t, 2 AS y"), frequency="hour")


def test_a_day_without_a_sale_is_zero_and_one_without_a_reading_is_not(read):
    day, some = "date '2024-01-01' + i AS t", f"{NOISE} < 700 OR i IN (0, 99)"
    sold = read(over(100, f"{day}, 1 + i % 3 AS y", some)).panel.values
    measured = read(over(100, f"{day}, 20.5 + i % 3 AS y", some)).panel.values
    assert (sold == 0).sum() == np.isnan(measured).sum() > 20
    told = read(over(100, f"{day}, 1 + i % 3 AS y", some), gaps="missing").panel.values
    assert np.isnan(told).sum() == (sold == 0).sum()


@pytest.mark.parametrize("again", ["i % 25 = 0", "true"])
def test_rows_that_were_loaded_twice_count_once(again, read):
    columns = "date '2024-01-01' + i AS t, 100 + i AS y"
    history = read(f"{over(60, columns)} UNION ALL {over(60, columns, again)}")
    assert history.panel.values[0].tolist() == list(range(100, 160))
    assert "share their series and period" in history.notes[0]


def test_stray_times_and_values_do_no_harm(read):
    odd = "('1900-01-01', 5), ('2204-01-01', 5), (NULL, 5), ('infinity', 5),"
    odd += "('2024-03-01', real 'NaN')"
    usual = over(60, "date '2024-01-01' + i AS t, 100.0 + i AS y")
    history = read(f"{usual} UNION ALL SELECT t::date, y::numeric FROM (VALUES {odd}) v (t, y)")
    assert history.panel.values[0].tolist() == list(range(100, 160))


def test_a_clock_change_neither_drops_nor_repeats_a_period(read):
    hourly = over(
        24 * 14, "timestamptz '2024-10-13 01:00Z' + i * interval '1 h' AS t, i AS y", "i < 335"
    )
    history = read(hourly, time_zone="Europe/Berlin")
    assert history.panel.values[0].tolist() == list(range(335))
    assert next_times(history) == "2024-10-27 02:00, 2024-10-27 02:00"
    midnight = "(timestamp '2024-03-01' + i * interval '1 day') AT TIME ZONE 'America/New_York'"
    history = read(over(60, f"{midnight} AS t, i AS y"))
    assert history.panel.values[0].tolist() == list(range(60))
    assert next_times(history) == "2024-04-30, 2024-05-01"


@pytest.mark.parametrize(
    ("query", "options", "message"),
    [
        ("SELECT date '2024-01-01' AS t, 1 AS y", {}, "shows no frequency"),
        (over(9, "'soon' AS t, 1 AS y"), {}, "holds no dates"),
        (over(9, "i AS t, 'many' AS y"), {}, "is a number"),
        (over(9, "i AS t, NULL::int AS y"), {}, "No row has both"),
        (over(9, "i AS t, i AS y, i AS price"), {"known": "price"}, "No row gives 'price'"),
    ],
)
def test_what_cannot_be_forecast_is_named(query, options, message, read):
    with pytest.raises(DataError, match=message):
        read(query, **options)


def forecast(rows, **options):
    given = {"time_column": "day", "horizon": 7, "parallel": 1} | options
    model = oml.forecast(oml.push(rows), "units", **given)
    return model, model.forecasts().pull()


@pytest.mark.slow
def test_series_that_are_short_new_ended_constant_negative_or_mostly_zero(module_db):
    rows = sales(n_stores=9).astype({"store": object})
    store, day, random = rows["store"], np.arange(len(rows)) // 9, np.random.default_rng(0)
    rows.loc[store == 1, "units"] = 0.1
    rows.loc[store == 2, "units"] = 0
    rows.loc[store == 3, "units"] = random.poisson(0.15, 140)
    rows.loc[store == 4, "units"] -= 1000
    rows = rows[
        ~((store == 5) & (day < 139) | (store == 6) & (day < 130) | (store == 7) & (day > 60))
    ]
    rows = rows.assign(store=rows["store"].map(lambda n: None if n == 9 else f"it's {n}"))
    model, found = forecast(rows, series="store")
    by_store = {str(name)[-1]: own for name, own in found.fillna({"store": "9"}).groupby("store")}
    assert sorted(by_store) == [*"12345689"] and "1 series ended" in notes(model)
    assert found["day"].nunique() == 7 and found.iloc[:, 2:].notna().all().all()
    assert ((found["lower"] <= found["forecast"]) & (found["forecast"] <= found["upper"])).all()
    assert (by_store["1"].iloc[:, 2:] == 0.1).all().all() and (
        by_store["2"].iloc[:, 2:] == 0
    ).all().all()
    assert by_store["3"]["forecast"].max() < 0.5 and by_store["3"]["lower"].min() == 0
    assert by_store["4"]["forecast"].tolist() == pytest.approx(400 * WEEK - 1000, abs=40)
    assert (by_store["5"]["lower"] < by_store["5"]["upper"]).all() and by_store["5"][
        "lower"
    ].min() >= 0
    assert by_store["9"]["forecast"].tolist() == pytest.approx(900 * WEEK, rel=0.07)


@pytest.mark.parametrize("n_days", [2, 3, 5])
def test_a_very_short_history_still_gives_forecasts_and_a_report(n_days, module_db):
    model, found = forecast(sales(n_days, 1))
    assert len(found) == 7 and found["forecast"].between(40, 160).all()
    assert (found["lower"] < found["upper"]).all() and "model report" in model.report()


@pytest.mark.slow
def test_known_columns_and_holidays_are_used(module_db):
    rows, random = sales(407, 6), np.random.default_rng(1)
    rows["price"] = random.choice([1.0, 2.0], len(rows))
    is_holiday = np.repeat((random.random(407) < 0.06) | (np.arange(407) == 403), 6)
    rows["holiday"] = np.where(is_holiday, "fair", None)
    rows["units"] *= np.where(is_holiday, 0.2, 1) / rows["price"]
    came = rows[-42:].sort_values(["store", "day"])["units"].to_numpy()
    rows.loc[len(rows) - 42 :, "units"] = np.nan
    informed, blind = (
        forecast(rows, series="store", algorithms=["ets", "nn"], known=known)[1]
        for known in (["price", "holiday"], None)
    )
    assert (
        np.abs(informed["forecast"] - came).mean() < 0.3 * np.abs(blind["forecast"] - came).mean()
    )


@pytest.mark.slow
def test_means_add_up_where_medians_do_not(module_db):
    rows = sales(100, 40).assign(units=np.random.default_rng(0).poisson(0.3, 4000))
    model, medians = forecast(rows, series="store", algorithms=["ets", "nn"])
    assert medians["forecast"].mean() < 0.1 and "less than what came" in notes(model)
    _, means = forecast(rows, series="store", algorithms=["ets", "nn"], metric="rmsse")
    assert means["forecast"].mean() == pytest.approx(0.3, rel=0.1)


def test_a_cycle_that_no_calendar_has_is_found(module_db):
    steps = np.arange(200)
    noise = np.random.default_rng(0).normal(0, 0.3, 200)
    rows = pd.DataFrame({"day": steps, "units": steps % 11 + steps / 20 + noise})
    model, found = forecast(rows, algorithms=["ets"])
    assert model.seasons == [11] and found["day"].tolist() == list(range(200, 207))
    assert found["forecast"].tolist() == pytest.approx(
        found["day"] % 11 + found["day"] / 20, abs=0.6
    )


def test_static_columns_are_found_and_a_second_row_is_added_on_request(read):
    keys = "i % 2 AS store, i / 2 % 3 AS item, date '2024-01-01' + i / 6 AS t"
    more = "(ARRAY['north', 'south'])[1 + i % 2] AS region, 50 * (i % 2) AS area, i AS id"
    query = over(120, f"{keys}, 100 AS y, {more}")
    twice = f"({query}) UNION ALL ({query} AND i = 0)"
    history = read(twice, series=["store", "item"], aggregate="sum")
    assert [one.name for one in history.layout.static] == ["store", "item", "region", "area"]
    assert history.keys[-1] == ("1", "2") and history.panel.static[-1].tolist() == [2, 3, 2, 50]
    assert history.panel.values[0, :2].tolist() == [200, 100]
