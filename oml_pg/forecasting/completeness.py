"""Tells complete periods from those that are unfinished, stray or not loaded."""

import math

import numpy as np

from oml_pg.dataset import Floats, Integers, Mask
from oml_pg.forecasting.grid import Grid
from oml_pg.forecasting.reading import Series, Source

_LEAST_EXPECTED, _STRAY_SHARE, _MOST_STRAYS = 10, 0.1, 0.05
_RECENT, _LEAST_SEEN, _MOST_SEEN = 28, 14, 6000
_CHANCE = 1e-3


def leave_out_incomplete(source: Source, series: list[Series], notes: list[str]) -> Integers:
    """Makes those periods' values unknown. Gives the others that have any, if rows are counted."""
    layout, grid, now = source.layout, source.layout.grid, source.now()
    is_counted = layout.has_events or layout.gaps == "zero"
    if not is_counted and not any(one.seen[-1] > now for one in series):
        return np.empty(0, np.int64)
    periods, table = source.activity()
    kept = [one.periods[[0, -1]] for one in series]
    is_kept = (periods >= np.min(kept)) & (periods <= np.max(kept))
    periods, table = periods[is_kept], table[is_kept]

    count = int(np.searchsorted(periods, now, "right"))
    # Times without a zone may be those of a clock that is hours ahead of the session's.
    may_be_ahead = not is_counted or (grid.is_below_a_day and grid.zone is None)
    is_steady = not count or 2 * (len(periods) - count) > periods[-1] - periods[count - 1]
    if may_be_ahead and is_steady:
        count = len(periods)
    if n_future := int(table[count:, 0].sum()):
        notes.append(f"Left out {n_future:,} rows that are dated in the future")
    if is_counted and count:
        n_steady = _count_steady(periods[:count], table[:count, 0], grid)
        if n_stray := int(table[n_steady:count, 0].sum()):
            end = grid.shown(periods[n_steady - 1])
            notes.append(f"Left out {n_stray:,} stray rows after {end}, where the history ends")
        count = n_steady

    is_complete = np.arange(len(periods)) < count
    if is_counted and count:
        for which, place in (("first", 0), ("last", count - 1)):
            is_open = which == "last" and layout.has_events and periods[place] >= now
            if is_open or _is_cut_short(periods[:count], table[:count], which, grid):
                shown = grid.shown(periods[place])
                notes.append(f"The {which} period, {shown}, is incomplete and was left out")
                is_complete[place] = False
    complete = periods[is_complete]
    if not is_complete.all():
        first, last = complete[[0, -1]] if len(complete) else (math.inf, math.inf)
        for one in series:
            one.cells[(one.periods < first) | (one.periods > last), 0] = np.nan
    return complete


def _count_steady(periods: Integers, counts: Floats, grid: Grid) -> int:
    """How many of the periods come before the strays.

    As in `oml.event_history`, those begin at the likeliest change point of a Poisson process. Here
    a quiet season and a lasting fall are history, so strays must also be scattered or very few.
    """
    so_far = np.append(0, np.cumsum(counts))

    def rows(after: Integers, until: Integers) -> Floats:
        low, high = (so_far[np.searchsorted(periods, one, "right")] for one in (after, until))
        return np.asarray(high - low)

    total, usual = so_far[-1], np.median(counts)
    early, late = periods[np.searchsorted(so_far[1:], [0.1 * total, 0.9 * total])]
    edges = periods[:-1]
    beyond, length, n_later = (
        total - so_far[1:-1],
        periods[-1] - edges,
        np.arange(len(edges), 0, -1),
    )
    expected = least = 0.8 * total / max(late - early, 1) * length
    before = edges - np.maximum(length, _RECENT)
    for cycle in grid.cycles:
        lag = -(-length // cycle) * cycle
        growth = (rows(before, edges) / rows(before - lag, edges - lag).clip(1)).clip(1)
        then = growth * rows(edges - lag, periods[-1] - lag)
        least = np.minimum(least, np.where(edges - lag >= periods[0], then, np.inf))
    is_scattered = (2 * n_later <= length) & (beyond <= n_later * max(1, usual / 2))
    fits = is_scattered | (beyond <= _STRAY_SHARE * usual)
    fits &= (beyond <= _MOST_STRAYS * total) & (beyond < _STRAY_SHARE * least)
    fits &= least >= _LEAST_EXPECTED
    if not fits.any():
        return len(periods)
    likelihood = expected - beyond - beyond * np.log(expected / beyond)
    return int(np.argmax(np.where(fits, likelihood, -np.inf))) + 1


def _is_cut_short(periods: Integers, table: Floats, which: str, grid: Grid) -> bool:
    """Whether the first or last period's rows cover less of it than usual, or are far fewer."""
    if len(periods) < 3:
        return False
    counts, first, last = table.T
    starts, lengths = grid.times(periods), grid.times(periods + 1) - grid.times(periods)
    lengths = lengths if grid.unit == "month" else np.full(len(periods), grid.size)
    place, missed = (0, first - starts) if which == "first" else (-1, starts + lengths - last)
    missed, distance = missed / lengths, np.abs(periods - periods[place])
    like = (distance > 0) & (distance % next(iter(grid.cycles), 1) == 0)
    like = like if like.sum() >= 4 else distance > 0
    near = np.flatnonzero(like)[np.argsort(distance[like])[:12]]
    is_short = missed[place] > missed[near].max() + max(0.02, 2 * missed[near].std())
    return bool(is_short or (which == "last" and 2 * counts[place] < counts[near].min() >= 20))


def have_fallen_silent(series: list[Series], complete: Integers, grid: Grid) -> Mask:
    """For each series, whether it is beyond chance that it has no row in the last periods."""
    least, cycles = -math.log(_CHANCE / len(series)), grid.cycles
    return np.array([_surprise(one, complete, cycles) > least for one in series])


def _surprise(one: Series, complete: Integers, cycles: list[int]) -> float:
    """Minus the logarithm of that chance, or 0 if the series has come back from a like gap."""
    seen = one.seen
    if one.n_rows * int(complete[-1] - seen[-1]) < seen[-1] - seen[0]:
        return 0
    span = complete[np.searchsorted(complete, seen[0]) :][-_MOST_SEEN:]
    if (n_before := np.searchsorted(span, seen[-1], "right")) < _LEAST_SEEN:
        return 0
    cycle = max([1, *(length for length in cycles if 4 * length <= seen[-1] - span[0])])
    phases, is_empty = span % cycle, ~np.isin(span, seen)
    n_all = np.bincount(phases[:n_before], minlength=cycle)
    n_empty = np.bincount(phases[:n_before], is_empty[:n_before], cycle)
    is_open = n_empty < n_all
    usual = max(math.exp(-one.n_rows / len(seen)), n_empty[is_open].sum() / n_all[is_open].sum())
    chances = np.where(is_open, (n_empty + usual) / (n_all + 1), 1).clip(1e-12)
    *earlier, latest = np.bincount(np.cumsum(~is_empty), -np.log(chances)[phases] * is_empty)
    return float(latest) if latest > max(earlier) else 0
