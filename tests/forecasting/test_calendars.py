"""Seasons follow the wall clock, and a calendar that has no even periods gives no wrong dates."""

import re

import numpy as np
import pandas as pd
import pytest
from series import over, read_series

from oml_pg.errors import DataError
from oml_pg.forecasting.grid import Grid
from oml_pg.forecasting.layout import Layout
from oml_pg.forecasting.panel import Panel
from oml_pg.forecasting.scores import Window
from oml_pg.forecasting.search import Request, search
from oml_pg.frame.types import TIMESTAMPTZ

ZONE = "Europe/Berlin"


def peaks_at_nine(last, minutes):
    """Three weeks up to that day's end, and two days after it."""
    per_day, end = 1440 // minutes, pd.Timestamp(f"{last} 23:00", tz=ZONE) + pd.Timedelta(days=2)
    times = pd.date_range(end=end, periods=23 * per_day, freq=f"{minutes}min")
    noise = np.random.default_rng(0).normal(0, 0.5, len(times))
    values = 10 + 100 * (times.hour.to_numpy() == 9) + noise
    grid = Grid("second", 60 * minutes, zone=ZONE)
    layout = Layout("y", "t", TIMESTAMPTZ, grid, 2 * per_day, seasons=(per_day,))
    known = np.empty((0, 1, len(times) + layout.horizon), np.float32)
    panel = Panel(values[None], grid.buckets(np.array([end.timestamp()])), known, np.empty((1, 0)))
    return Window.at(panel, 21 * per_day, layout)


@pytest.mark.parametrize("minutes", [60, 30])
@pytest.mark.parametrize("last", ["2024-10-26", "2024-10-27", "2024-03-30", "2024-04-02"])
def test_a_season_keeps_its_hour_across_a_clock_change(last, minutes):
    window = peaks_at_nine(last, minutes)
    final = search(window.past, Request(window.layout, algorithms=["theta"])).final
    assert np.abs(final.forecast(window.past).values - window.actual).max() < 15
    assert np.abs(window.naive - window.actual).max() < 4


@pytest.mark.slow
@pytest.mark.parametrize("last", ["2024-10-26", "2024-04-02"])
def test_so_it_does_for_the_trees(last):
    window = peaks_at_nine(last, 60)
    final = search(window.past, Request(window.layout, algorithms=["gbm"])).final
    assert np.abs(final.forecast(window.past).values - window.actual).max() < 15


MONTH = "(date '2015-01-01' + i / {0} * interval '1 month')::date"


@pytest.mark.parametrize(
    ("time", "per_month"),
    [
        (MONTH.format(2) + " + i % 2 * 14", 2),
        (MONTH.format(2) + " + i % 2 * 15 - 1", 2),
        (MONTH.format(3) + " + i % 3 * 10", 3),
    ],
)
def test_several_dates_a_month_are_refused_or_added_up(time, per_month, module_db):
    rows = over(96, f"{time} AS t, 100 AS y")
    with pytest.raises(DataError, match=r"days apart.*frequency"):
        read_series(rows)
    assert read_series(rows, frequency="month").panel.values[0, 5] == 100 * per_month


@pytest.mark.parametrize("days", [10, 14, 15])
def test_even_distances_of_that_length_are_periods(days, module_db):
    rows = over(60, f"date '2015-01-01' + {days} * i AS t, 100 + i AS y", "i <> 7")
    assert read_series(rows).layout.grid.size == days * 86_400


@pytest.mark.parametrize(
    ("number", "period", "last"),
    [
        ("to_char(date '2021-01-04' + 7 * i, 'IYYYIW')", "week", "2022-02-21"),
        ("(2010 + i / 4) * 10 + i % 4 + 1", "quarter", "2024-10-01"),
        ("(2010 + i / 4) * 100 + i % 4 + 1", "quarter", "2024-10-01"),
        ("to_char(date '2023-12-01' + i, 'YYYYDDD')", "day", "2024-01-29"),
    ],
)
def test_a_year_and_its_part_in_one_number_are_refused_with_a_remedy(
    number, period, last, module_db
):
    rows = over(60, f"({number})::int AS n, 100 + i AS y")
    with pytest.raises(DataError, match=f"a year and a {period}") as refusal:
        read_series(rows, time_column="n")
    conversion = re.search(r"as with (.*)\.", str(refusal.value))[1]
    history = read_series(f"SELECT {conversion} AS t, y FROM ({rows}) AS numbered")
    grid = history.layout.grid
    assert (grid.name, grid.shown(history.panel.ends[0])) == (period, last)
