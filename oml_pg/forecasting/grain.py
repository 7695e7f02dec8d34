"""Tells rows that were loaded twice from a table that has begun to keep several rows a period."""

from typing import NamedTuple

import numpy as np

from oml_pg.dataset import Floats, Integers

_LEAST_PERIODS, _RECENT = 3, 28


class Shared(NamedTuple):
    """The latest periods of a series, where each has several rows and earlier ones had one."""

    since: int
    is_finer: bool
    """Whether those rows keep differing, or it takes their sum to reach the earlier values."""


def latest_shared(periods: Integers, values: Floats) -> Shared | None:
    """Of rows in the order of their periods."""
    periods, values = periods[~np.isnan(values)], values[~np.isnan(values)]
    distinct, starts, sizes = np.unique(periods, return_index=True, return_counts=True)
    end = len(sizes) - int((sizes[-1:] == 1).sum())  # The last may have only its first row yet.
    singles = np.flatnonzero(sizes[:end] == 1)
    if len(singles) < _LEAST_PERIODS or singles[-1] + 1 == end:
        return None
    shared, earlier = slice(singles[-1] + 1, end), np.abs(values[starts[singles[-_RECENT:]]])
    sums = np.abs(np.add.reduceat(values, starts))
    total, part, level = sums[shared].mean(), (sums / sizes)[shared].mean(), earlier.mean()
    are_parts = part < earlier.min() and abs(total - level) < abs(part - level)
    differ = np.maximum.reduceat(values, starts) > np.minimum.reduceat(values, starts)
    return Shared(
        int(distinct[shared][0]), bool(are_parts or differ[shared].sum() >= _LEAST_PERIODS)
    )
