"""Finds the seasons: the calendar's, and any other cycle that the series clearly have."""

import numpy as np

from oml_pg.dataset import Floats
from oml_pg.forecasting.grid import Grid
from oml_pg.forecasting.layout import MAX_SEASON
from oml_pg.forecasting.panel import mean_of

_MOST_SERIES, _MOST_PERIODS, _LONGEST = 300, 5000, 400
_CLEAR = 0.3


def find_seasons(values: Floats, grid: Grid, n_periods: int) -> tuple[int, ...]:
    """`values` end before the first backtest. The whole history has `n_periods`."""
    seasons = [cycle for cycle in grid.cycles if 1.25 * cycle <= n_periods and cycle <= MAX_SEASON]
    sample = values[:: -(-len(values) // _MOST_SERIES), -_MOST_PERIODS:]
    own = _strongest_cycle(sample)
    # A peak at half of the calendar's first season, or at twice any, is part of that season.
    is_new = own and not any(
        own % cycle == 0 or abs(own - cycle) <= cycle // 20 for cycle in seasons
    )
    if own and is_new and not (seasons and seasons[0] % own == 0):
        seasons.append(own)
    return tuple(sorted(seasons))


def _strongest_cycle(values: Floats) -> int | None:
    """The lag at which the series, less a line, repeat themselves after a clear dip."""
    n_periods = values.shape[1]
    if (longest := min(_LONGEST, n_periods // 3)) < 2:
        return None
    rest = values - mean_of(values)[:, None]
    times = np.where(np.isnan(values), np.nan, np.arange(n_periods))
    times = np.nan_to_num(times - mean_of(times)[:, None])
    rest = np.nan_to_num(rest)
    rest -= times * ((rest * times).sum(1) / np.maximum((times**2).sum(1), 1))[:, None]
    rest /= np.maximum(np.linalg.norm(rest, axis=1, keepdims=True), 1e-300)
    spectrum = (np.abs(np.fft.rfft(rest, 2 * n_periods)) ** 2).mean(axis=0)
    correlation = np.fft.irfft(spectrum)[: longest + 2]
    correlation /= max(correlation[0], 1e-300)
    lags = np.arange(2, longest + 1)
    here = correlation[lags]
    rise = here - np.minimum.accumulate(correlation)[lags]
    least = max(_CLEAR, 3 / np.sqrt(n_periods * min(len(values), 10)))
    is_peak = (here > correlation[lags - 1]) & (here >= correlation[lags + 1])
    is_peak &= (here > least) & (rise > least)
    if not is_peak.any():
        return None
    return int(lags[is_peak & (here >= 0.9 * here[is_peak].max())][0])
