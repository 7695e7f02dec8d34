"""Lines the series up: where the history ends, which series go on, and what fills their gaps."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from oml_pg.dataset import Integers, Mask
from oml_pg.errors import DataError, Message
from oml_pg.forecasting.completeness import have_fallen_silent, leave_out_incomplete
from oml_pg.forecasting.layout import Layout
from oml_pg.forecasting.panel import Panel, Singles, carried_forward
from oml_pg.forecasting.reading import Key, Series, Source

_MOST_CELLS, _MOST_PERIODS = 50_000_000, 50_000
_LEAST_LAG, _LEAST_SHARE_CURRENT = 3, 0.25
_MOST_NAMED = 5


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
    if not (series := [one for one in read if len(one.seen)]):
        raise DataError(f"No row has both a time and a value in {layout.target!r}.", "Load some.")
    _require_same_grain(series, layout)
    notes, n_rows = [], sum(one.n_rows for one in read)
    if n_stray := sum(one.n_stray for one in read):
        notes.append(f"Left out {n_stray:,} periods at unusual times, or far from all others")
    n_more = n_rows - n_stray - sum(len(one.seen) for one in series)
    if n_more > 0 and not layout.has_events:
        done = "added to it" if layout.aggregate == "sum" else "averaged with it"
        notes.append(f"{n_more:,} rows share their series and period with another, and were {done}")
    complete = leave_out_incomplete(source, series, notes)
    if not (series := [one for one in series if len(one.seen)]):
        cause = f"No row lies in a period of {layout.time!r} that has ended."
        raise DataError(cause, Message("Load earlier rows, or shorten {frequency}."))
    if n_empty := len(read) - len(series):
        notes.append(f"{n_empty:,} series have no value yet, and get no forecast")
    del read
    ends, goes_on = _ends(series, layout, notes)
    is_late = _not_loaded(series, complete, layout, notes)
    return History(
        layout,
        _panel(series, ends, goes_on, is_late, layout, notes),
        [s.key for s in series],
        goes_on,
        n_rows,
        notes,
    )


def _require_same_grain(series: list[Series], layout: Layout) -> None:
    """A mean is right for rows that were loaded twice, but not for the parts of a total."""
    if layout.aggregate == "sum" or layout.is_aggregate_given:
        return
    shared = [one.shared for one in series if one.shared]
    finer = [one.since for one in shared if one.is_finer]
    if finer and 2 * len(finer) >= len(shared):
        raise DataError(
            f"From {layout.grid.shown(min(finer))} on, a period has several rows where it had one, "
            f"and the table does not show whether to add or to average {layout.target!r}.",
            Message(
                "Merge them in a view, or make a new version with {aggregate='sum'} or "
                "{aggregate='mean'}."
            ),
        )


def _not_loaded(series: list[Series], complete: Integers, layout: Layout, notes: list[str]) -> Mask:
    """Where gaps are 0: the series whose last periods are unknown all the same."""
    if layout.gaps != "zero":
        return np.zeros(len(series), bool)
    grid, lasts = layout.grid, np.array([one.seen[-1] for one in series])
    is_silent = have_fallen_silent(series, complete, grid)
    is_recent = complete[-1] - lasts <= max(_LEAST_LAG, len(grid.open) or grid.per_week)
    for chosen, taken in (
        (is_recent, "are taken as not loaded yet"),
        (~is_recent, "have been empty for so long that they count as 0"),
    ):
        if len(rows := np.flatnonzero(is_silent & chosen)):
            named = "; ".join(
                f"{layout.label(series[row].key)} after {grid.shown(lasts[row])}"
                for row in rows[:_MOST_NAMED]
            )
            notes.append(
                f"{len(rows):,} series stopped abruptly, and their last periods {taken}: {named}"
                + "; and others" * (len(rows) > _MOST_NAMED)
            )
    return np.asarray(is_silent & is_recent)


def _ends(series: list[Series], layout: Layout, notes: list[str]) -> tuple[Integers, Mask]:
    """The period after which each series is forecast, and whether it is."""
    seen = (one.seen for one in series)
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
        notes.append(f"Most series end at {layout.grid.shown(end)}, so all are forecast from there")
    is_planned = np.array([one.periods[-1] > end for one in series])
    goes_on = is_planned | (end - own <= np.maximum(longest, max(layout.horizon, _LEAST_LAG)))
    if n_ended := int((~goes_on).sum()):
        notes.append(f"{n_ended:,} series ended long before the others, and get no forecast")
    return np.full(len(own), end), goes_on


def _panel(
    series: list[Series],
    ends: Integers,
    goes_on: Mask,
    is_late: Mask,
    layout: Layout,
    notes: list[str],
) -> Panel:
    firsts = np.array([one.seen[0] for one in series])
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
        if is_late[row]:
            values[row, max(0, one.seen[-1] - start) :] = np.nan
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
                f"No row gives {column.name!r} after {layout.grid.shown(ends.max())}.",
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
