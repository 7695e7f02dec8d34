"""Lines the series up: where the history ends, which series go on, and what fills their gaps."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from oml_pg.dataset import Integers, Mask
from oml_pg.errors import DataError
from oml_pg.forecasting.grid import DAY, Grid
from oml_pg.forecasting.layout import Layout
from oml_pg.forecasting.panel import Panel, Singles, carried_forward
from oml_pg.forecasting.reading import Key, Series, Source

_MOST_CELLS, _MOST_PERIODS = 50_000_000, 50_000
_LEAST_LAG, _LEAST_SHARE_CURRENT = 3, 0.25


@dataclass(frozen=True)
class History:
    layout: Layout
    panel: Panel
    keys: list[Key]
    goes_on: Mask
    """False for a series that has ended. It teaches, but gets no forecast."""
    n_rows: int
    notes: list[str]

    @cached_property
    def current(self) -> Panel:
        return self.panel if self.goes_on.all() else self.panel[self.goes_on]

    @property
    def last_time(self) -> float:
        return float(self.layout.grid.times(self.panel.ends).max())


def read_history(source: Source) -> History:
    layout, read = source.layout, list(source.series())
    read.sort(key=lambda one: [(part is None, part) for part in one.key])
    if not any(np.isfinite(one.cells[:, 0]).any() for one in read):
        raise DataError(f"No row has both a time and a value in {layout.target!r}.", "Load some.")
    notes, n_rows = [], sum(one.n_rows for one in read)
    if n_stray := sum(one.n_stray for one in read):
        notes.append(f"Left out {n_stray:,} periods at unusual times, or far from all others")
    n_more = n_rows - n_stray - sum(int(np.isfinite(one.cells[:, 0]).sum()) for one in read)
    if n_more > 0 and not layout.has_events:
        done = "added to it" if layout.aggregate == "sum" else "averaged with it"
        notes.append(f"{n_more:,} rows share their series and period with another, and were {done}")
    for period, which in _incomplete(source, read):
        notes.append(
            f"The {which} period, {shown(layout.grid, period)}, is incomplete and was left out"
        )
        for one in read:
            one.cells[one.periods == period, 0] = np.nan
    series = [one for one in read if np.isfinite(one.cells[:, 0]).any()]
    if n_empty := len(read) - len(series):
        notes.append(f"{n_empty:,} series have no value yet, and get no forecast")
    del read
    ends, goes_on = _ends(series, layout, notes)
    return History(
        layout,
        _panel(series, ends, goes_on, layout, notes),
        [s.key for s in series],
        goes_on,
        n_rows,
        notes,
    )


def shown(grid: Grid, period: int) -> str:
    return shown_time(grid, float(grid.wall_times(np.array([period]))[0]))


def shown_time(grid: Grid, time: float) -> str:
    if grid.unit == "number":
        return f"{time:.0f}"
    is_short = grid.unit == "second" and grid.size < DAY
    return str(
        np.datetime64(int(time), "s").astype(f"datetime64[{'m' if is_short else 'D'}]")
    ).replace("T", " ")


def _incomplete(source: Source, series: list[Series]) -> list[tuple[int, str]]:
    """The first or last period, if its rows cover less of it than usual, or are far fewer."""
    layout, grid = source.layout, source.layout.grid
    if not (layout.has_events or layout.gaps == "zero"):
        return []
    periods, table = source.activity()
    kept = [one.periods[[0, -1]] for one in series if len(one.periods)]
    is_kept = (periods >= np.min(kept)) & (periods <= np.max(kept))
    periods, (counts, first, last) = periods[is_kept], table[is_kept].T
    if len(periods) < 3:
        return []
    starts, lengths = grid.times(periods), grid.times(periods + 1) - grid.times(periods)
    lengths = lengths if grid.unit == "month" else np.full(len(periods), grid.size)
    found = []
    for which, place, missed in (
        ("first", 0, (first - starts) / lengths),
        ("last", -1, (starts + lengths - last) / lengths),
    ):
        distance = np.abs(periods - periods[place])
        like = (distance > 0) & (distance % next(iter(grid.cycles), 1) == 0)
        like = like if like.sum() >= 4 else distance > 0
        near = np.flatnonzero(like)[np.argsort(distance[like])[:12]]
        is_short = missed[place] > missed[near].max() + max(0.02, 2 * missed[near].std())
        is_thin = which == "last" and 2 * counts[place] < counts[near].min() >= 20
        is_open = which == "last" and layout.has_events and periods[place] == source.now()
        if is_short or is_thin or is_open:
            found.append((int(periods[place]), which))
    return found


def _ends(series: list[Series], layout: Layout, notes: list[str]) -> tuple[Integers, Mask]:
    """The period after which each series is forecast, and whether it is."""
    seen = (one.periods[np.isfinite(one.cells[:, 0])] for one in series)
    own, longest = np.array([(some[-1], np.diff(some).max(initial=1)) for some in seen]).T
    everyone = np.ones(len(series), bool)
    if layout.gaps == "zero":
        return np.full(len(own), own.max()), everyone
    recent = np.sort(own[own >= own.max() - _LEAST_LAG])
    if len(recent) < _LEAST_SHARE_CURRENT * len(own):
        notes.append("The series end at different times, and each is forecast from its own end")
        return own, everyone
    end = int(recent[len(recent) // 2])
    if end < own.max():
        notes.append(
            f"Most series end at {shown(layout.grid, end)}, so all are forecast from there"
        )
    is_planned = np.array([one.periods[-1] > end for one in series])
    goes_on = is_planned | (end - own <= np.maximum(longest, max(layout.horizon, _LEAST_LAG)))
    if n_ended := int((~goes_on).sum()):
        notes.append(f"{n_ended:,} series ended long before the others, and get no forecast")
    return np.full(len(own), end), goes_on


def _panel(
    series: list[Series], ends: Integers, goes_on: Mask, layout: Layout, notes: list[str]
) -> Panel:
    firsts = np.array([one.periods[np.isfinite(one.cells[:, 0])][0] for one in series])
    room = _MOST_CELLS // (len(series) * (1 + len(layout.known) // 2))
    n_periods = int((ends - firsts).max()) + 1
    if n_periods > (most := max(30, min(room, _MOST_PERIODS))):
        notes.append(
            f"To bound memory, only the latest {most:,} of {n_periods:,} periods were used"
        )
        n_periods = most
    values = np.full((len(series), n_periods), np.nan)
    known = np.full(
        (len(layout.known), len(series), n_periods + layout.horizon), np.nan, np.float32
    )
    for row, (one, start) in enumerate(zip(series, ends - n_periods + 1, strict=True)):
        if layout.gaps == "zero":
            values[row, max(0, firsts[row] - start) :] = 0
        places = one.periods - start
        first, last, final = np.searchsorted(places, [0, n_periods, known.shape[2]])
        values[row, places[first:last]] = one.cells[first:last, 0]
        known[:, row, places[first:final]] = one.cells[first:final, 1:].T
    for column, own in zip(layout.known, known, strict=True):
        is_given = ~np.isnan(own[goes_on, n_periods:])
        is_flag = column.levels is not None or np.isin(own[~np.isnan(own)], (0, 1)).all()
        # A flag may be NULL on ordinary days, but the rows must be there.
        has_rows = any(one.periods[-1] > end for one, end in zip(series, ends, strict=True))
        if not (is_given.any() or (is_flag and has_rows)):
            raise DataError(
                f"No row gives {column.name!r} after {shown(layout.grid, ends.max())}.",
                f"Add a row for each series and coming period, with {layout.target!r} NULL.",
                "known",
            )
        if not is_given.all():
            filled = "the value that all other series have, or else " + (
                "0" if is_flag else "the last one"
            )
            notes.append(
                f"{(~is_given).sum():,} forecasts have no {column.name!r}, and take {filled}"
            )
        _fill(own, bool(is_flag), is_aligned=np.ptp(ends) == 0)
    static = np.array([one.static for one in series], float).reshape(len(series), -1)
    return Panel(values, ends, known, static)


def _fill(known: Singles, is_flag: bool, is_aligned: bool) -> None:
    """A hole must not show: where it means that nothing was sold, it would give the target away."""
    low, high = np.fmin.reduce(known, axis=0), np.fmax.reduce(known, axis=0)
    is_shared = is_aligned & (low == high) & ((~np.isnan(known)).sum(axis=0) > 1)
    np.copyto(known, np.where(is_shared, low, np.nan), where=np.isnan(known))
    known[:] = np.nan_to_num(known) if is_flag else carried_forward(known)
