"""Series as arrays: a row for each series, and a column for each period."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oml_pg.dataset import Floats, Integers, Mask

Singles = NDArray[np.float32]


@dataclass(frozen=True)
class Panel:
    values: Floats
    """(series, periods). NaN where nothing is known, as before a series began."""
    ends: Integers
    """For each series, the period of the last column."""
    known: Singles
    """(columns, series, periods and then the horizon)."""
    static: Floats
    """(series, columns)."""

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, series: slice | NDArray[Any]) -> "Panel":
        return Panel(
            self.values[series], self.ends[series], self.known[:, series], self.static[series]
        )

    @property
    def n_periods(self) -> int:
        return int(self.values.shape[1])

    @property
    def horizon(self) -> int:
        return int(self.known.shape[2]) - self.n_periods

    def before(self, cut: int) -> "Panel":
        """All that could be known at that column. Whatever backtests sees nothing else."""
        return replace(
            self,
            values=self.values[:, :cut],
            ends=self.ends - (self.n_periods - cut),
            known=self.known[:, :, : cut + self.horizon],
        )

    def after(self, cut: int) -> Floats:
        """The values that a forecast from that column is compared with."""
        found = self.values[:, cut : cut + self.horizon]
        return np.pad(found, [(0, 0), (0, self.horizon - found.shape[1])], constant_values=np.nan)

    @cached_property
    def has_values(self) -> Mask:
        return np.asarray(~np.isnan(self.values).all(axis=1))

    def chunks(self, cells: int = 1_000_000) -> list[slice]:
        size = max(1, cells // (self.n_periods + 40 * self.horizon))
        return [slice(start, start + size) for start in range(0, len(self), size)]


def carried_forward(values: NDArray[Any]) -> NDArray[Any]:
    """Each NaN takes the last number before it in its row."""
    places = np.where(np.isnan(values), 0, np.arange(values.shape[1], dtype=np.int32))
    return np.take_along_axis(values, np.maximum.accumulate(places, axis=1), axis=1)


def mean_of(values: NDArray[Any], axis: int | None = -1) -> Any:
    """Of the numbers among NaNs, and without a warning where there are none."""
    is_known = ~np.isnan(values)
    return ratio(np.where(is_known, values, 0).sum(axis), is_known.sum(axis))


def ratio(above: Any, below: Any) -> Any:
    """NaN where it would divide by zero."""
    return above / np.where(below == 0, np.nan, below)


def either(first: Any, *others: Any) -> Any:
    """The first that is no NaN, element by element."""
    for other in others:
        first = np.where(np.isnan(first), other, first)
    return first


def naive_error(values: Floats, season: int, power: int = 1) -> Floats:
    """The mean change of each series over a season, by which MASE divides.

    A series with no such change gets its change over one period. NaN if that is 0 too.
    """
    differences = (np.abs(values[:, lag:] - values[:, :-lag]) for lag in (season, 1))
    changes = (mean_of(difference**power) ** (1 / power) for difference in differences)
    return np.asarray(either(*(np.where(change > 0, change, np.nan) for change in changes)))
