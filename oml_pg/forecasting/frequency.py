"""Finds the periods that a sample of times falls into."""

from dataclasses import replace

import numpy as np
import pandas as pd

from oml_pg.dataset import Floats, Integers
from oml_pg.forecasting.grid import DAY, MONDAY, Grid

_ROUND_SECONDS = np.outer([1, 60], [1, 2, 5, 10, 15, 20, 30]).ravel()
_ROUND_SECONDS = np.append(_ROUND_SECONDS, 3600 * np.array([1, 2, 3, 4, 6, 8, 12]))
_LEAST_PERIODS = 14
_LATE_IN_A_MONTH = 26


def regular_grid(series: Integers, wall: Floats, utc: Floats) -> Grid | None:
    """For readings at even distances, with gaps or not. None for events at any time."""
    distances = _distances(series, utc)
    if np.quantile(distances, 0.25) < 20 * 3600:
        return _below_a_day(series, utc, distances)
    days, time_of_day = np.divmod(wall.round().astype(np.int64), DAY)
    usual = _commonest(time_of_day)
    is_punctual = np.mean(np.abs((time_of_day - usual + DAY // 2) % DAY - DAY // 2) <= 3600) >= 0.9
    usual *= is_punctual
    if monthly := _by_month(series, days):
        return replace(monthly, time_of_day=int(usual))
    days = np.round((wall - usual) / DAY).astype(np.int64) if is_punctual else days
    steps = _distances(series, days)
    size = _step(steps)
    if not is_punctual and np.mean(steps == size) < 0.7:
        return None
    anchor = _commonest(days % size) * DAY + int(usual)
    return Grid("second", size * DAY, anchor, rounds=bool(is_punctual or size > 1))


def grid_of_events(span: float) -> Grid:
    """Days, unless the history has too few."""
    size = next((size for size in (DAY, 3600) if span >= _LEAST_PERIODS * size), 60)
    return Grid("second", size)


def uneven_distances(grid: Grid, times: Floats) -> tuple[int, int] | None:
    """The days between dates that keep a rhythm that is not the grid's, such as twice a month."""
    steps = np.diff(np.unique(times // DAY))
    if grid.unit != "second" or grid.size < DAY or len(steps) < 5:
        return None
    size, (short, long) = grid.size // DAY, np.quantile(steps, [0.25, 0.75])
    if short <= 7 or long > 1.5 * short:
        return None
    # A holiday may move a weekly date. Any other that is moved stays so, and leaves the grid.
    drifts = size % 7 and np.mean(steps % size == 0) < 0.85
    usual = steps[steps <= 1.5 * short]
    return (int(usual.min()), int(usual.max())) if drifts or 3 * size <= short else None


def numbered_grid(series: Integers, numbers: Floats) -> Grid:
    whole = numbers.astype(np.int64)
    size = _step(_distances(series, whole))
    return Grid("number", size, _commonest(whole % size), rounds=True)


def when_open(grid: Grid, times: Floats) -> Grid:
    """Without the weekdays or hours that hardly ever have a row, if that can be no chance."""
    if not grid.per_week or (grid.size < DAY and not grid.rounds):
        return grid
    buckets = np.unique(grid.buckets(times))
    counts = np.bincount((buckets - MONDAY // grid.size) % grid.per_week, minlength=grid.per_week)
    n_weeks = np.ptp(buckets) / grid.per_week
    parts = np.flatnonzero(counts > 0.03 * n_weeks)
    is_clear = 1 < len(parts) <= 6 * grid.per_week // 7 and counts[parts].mean() >= max(
        3, 0.7 * n_weeks
    )
    return replace(grid, open=tuple(parts.tolist())) if is_clear else grid


def _distances(series: Integers, times: Floats | Integers) -> Floats:
    """Between the different times of each series, or else of all together."""
    order = np.lexsort((times, series))
    found = np.diff(times[order])[np.diff(series[order]) == 0]
    found = found[found > 0] if (found > 0).any() else np.diff(np.unique(times))
    return found.astype(float) if len(found) else np.ones(1)


def _commonest(values: Floats | Integers) -> int:
    return int(pd.Series(values).mode().iloc[0])


def _step(distances: Floats) -> int:
    """The commonest distance, if the others are its multiples, give or take a holiday."""
    usual = _commonest(distances)
    multiples = distances / usual
    is_near = np.abs(multiples - multiples.round().clip(1)) <= 0.15
    if is_near.mean() >= 0.85 and np.mean(distances == usual) >= 0.3:
        return usual
    return int(np.gcd.reduce(distances.astype(np.int64)))


def _by_month(series: Integers, days: Integers) -> Grid | None:
    dates = days.astype("datetime64[D]")
    months = dates.astype("datetime64[M]")
    day = (dates - months).astype(np.int64) + 1
    usual, is_late = _commonest(day), np.mean(day >= _LATE_IN_A_MONTH) >= 0.95
    steps = _distances(series, days)
    if np.quantile(steps, 0.1) < 25 or (len(steps) > 2 and (steps == 28).all()):
        return None
    own_day = pd.Series(day).groupby(series).transform("median")
    if not (is_late or np.mean(np.abs(day - own_day) <= 3) >= 0.9):
        return None
    size = _step(_distances(series, months.astype(np.int64)))
    at_the_end = is_late and (
        len(set(day)) > 1 or (months != (dates + 1).astype(months.dtype)).all()
    )
    return Grid(
        "month", size, _commonest(months.astype(np.int64) % size), day=31 if at_the_end else usual
    )


def _below_a_day(series: Integers, times: Floats, distances: Floats) -> Grid | None:
    usual = np.median(distances[distances < 1.5 * np.quantile(distances, 0.25)])
    nearest = _ROUND_SECONDS[np.argmin(np.abs(_ROUND_SECONDS - usual))]
    size = int(nearest if abs(nearest - usual) <= 0.1 * usual else max(1, round(usual)))
    multiples = distances / size
    is_even = np.abs(multiples - multiples.round().clip(1)) <= 0.2
    # Dense events whose times are cut to the second or the minute only look even.
    is_crowded = size < 900 and len(distances) + len(np.unique(series)) < 0.9 * len(times)
    if is_even.mean() < 0.9 or np.mean(is_even & (multiples < 1.5)) < 0.5 or is_crowded:
        return None
    turn = np.angle(np.exp(2j * np.pi * (times % size) / size).mean()) / (2 * np.pi)
    offsets = (times % size).round()
    anchor = _commonest(offsets)
    if np.mean(offsets == anchor) < 0.5:
        anchor = 0 if abs(turn) < 0.2 else round(turn * size)
    return Grid("second", size, anchor, rounds=True)
