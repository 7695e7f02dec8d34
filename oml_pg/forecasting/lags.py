"""The rows from which one model learns all series: a cut of one series, and a step beyond it.

Every mean is a difference of running sums up to the cut, so a row reads no later value, and a long
window costs no more than a short one.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oml_pg.dataset import Floats, Integers
from oml_pg.forecasting.layout import Covariate, Layout
from oml_pg.forecasting.panel import Panel, Singles, carried_forward, either, mean_of, ratio

SCALINGS = ("level", "ratio", "season", "log")
_LAGS, _CYCLES, _LONG_CYCLES, _INDICATORS = 12, 7, 3, 10
_LIMIT = 50


@dataclass(frozen=True)
class Rows:
    amounts: Singles
    """Inputs in the target's own unit, less `level` and over `spread`."""
    others: Singles
    level: Floats
    spread: Floats
    """A typical change. 0 for a series that has been constant."""
    size: Floats
    """A typical distance from 0."""
    seasonal: Floats
    """A first guess, from the same point of earlier seasons."""

    def __len__(self) -> int:
        return len(self.level)

    def __getitem__(self, rows: slice | NDArray[Any]) -> "Rows":
        return Rows(*(getattr(self, field.name)[rows] for field in fields(self)))

    @classmethod
    def joined(cls, parts: list["Rows"]) -> "Rows":
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    def frame(self, scaling: str) -> tuple[Floats, Floats]:
        """What is taken from an amount, and what it is then divided by."""
        if scaling in ("ratio", "log"):
            return np.zeros(len(self)), np.where(self.size > 0, self.size, 1)
        centre = self.level if scaling == "level" else self.seasonal
        return centre, np.where(self.spread > 0, self.spread, 1)

    def inputs(self, scaling: str) -> Singles:
        (centre, unit), width = self.frame(scaling), self.amounts.shape[1]
        x = np.empty((len(self), width + self.others.shape[1]), np.float32)
        amounts, x[:, width:] = x[:, :width], self.others
        np.multiply(self.amounts, (self.spread / unit).astype(np.float32)[:, None], out=amounts)
        amounts += ((self.level - centre) / unit).astype(np.float32)[:, None]
        amounts[:] = _bent(amounts, scaling).clip(-_LIMIT, _LIMIT)
        return x

    def scaled(self, y: Floats, scaling: str) -> Floats:
        centre, unit = self.frame(scaling)
        return np.asarray(_bent((y - centre) / unit, scaling).clip(-_LIMIT, _LIMIT))

    def unscaled(self, outputs: Floats, scaling: str) -> Floats:
        centre, unit = self.frame(scaling)
        outputs = np.sinh(outputs.clip(-7, 7)) / 4 if scaling == "log" else outputs
        return np.where(self.spread > 0, centre + unit * outputs, self.level)


def _bent(values: Any, scaling: str) -> Any:
    return np.arcsinh(4 * values) if scaling == "log" else values


class _Means:
    """The means of some series' values over any windows."""

    def __init__(self, values: NDArray[Any], series: Integers) -> None:
        is_known, self._starts = ~np.isnan(values), series * (values.shape[1] + 1)
        self._sums, self._counts = np.zeros((2, len(values), values.shape[1] + 1))
        np.cumsum(np.where(is_known, values, 0), axis=1, out=self._sums[:, 1:])
        np.cumsum(is_known, axis=1, out=self._counts[:, 1:])

    def __call__(self, end: Integers, length: int | None = None) -> Floats:
        last = self._starts + end.clip(0)
        first = self._starts + (0 if length is None else (end - length).clip(0))
        sums, counts = (one.take(last) - one.take(first) for one in (self._sums, self._counts))
        return np.asarray(ratio(sums, counts))

    def count(self, end: Integers) -> Floats:
        return np.asarray(self._counts.take(self._starts + end))


class _Cuts:
    """Arrays have a row for each cut, and one column or one for each of its steps."""

    def __init__(self, panel: Panel, layout: Layout, series: Integers, cuts: Integers) -> None:
        self.panel, self.layout = panel, layout
        self.series, self.cuts = series[:, None], cuts[:, None]
        self.filled = carried_forward(panel.values)
        self.mean = self.means_of(panel.values)
        self.window = layout.season * -(-_LAGS // layout.season)
        self.last = self.at(self.filled, self.cuts - 1)
        self.level = either(self.mean(self.cuts, self.window), self.last)

    def means_of(self, values: NDArray[Any]) -> _Means:
        return _Means(values, self.series)

    def at(self, values: NDArray[Any], places: Integers) -> Floats:
        found = values.take(self.series * values.shape[1] + places.clip(0))
        return np.where(places >= 0, found, np.nan)

    def typical(self, values: Floats) -> Floats:
        """Mostly of the last windows, and 0 only if it always was."""
        mean = self.means_of(values)
        always = mean(self.cuts)
        return np.asarray(0.8 * either(mean(self.cuts, 3 * self.window), always) + 0.2 * always)

    def change(self, lag: int) -> Floats:
        values, changes = self.panel.values, np.full(self.filled.shape, np.nan)
        changes[:, lag:] = np.abs(values[:, lag:] - (self.filled if lag == 1 else values)[:, :-lag])
        return self.typical(changes)

    def recent(self) -> Iterator[Floats]:
        cuts, window = self.cuts, self.window
        yield from (self.at(self.filled, cuts - lag) for lag in range(1, _LAGS + 1))
        yield from (self.mean(cuts, n) for n in (3, 6, window, 2 * window, 4 * window, None))
        yield from (self.mean(cuts - n * window, window) for n in (1, 2))

    def seasonal(self, steps: Integers, season: int, n_cycles: int) -> Iterator[Floats]:
        """The first is the best single guess."""
        cuts, values = self.cuts, self.panel.values
        back = [(-(-steps // season) + cycle) * season for cycle in range(n_cycles)]
        targets = cuts + steps - 1
        earlier = np.array([self.at(values, targets - lag) for lag in back], np.float64)
        for length in dict.fromkeys((self.window, 3, 1)):
            # What followed the like cut of earlier seasons, moved to the present level.
            now = self.mean(cuts, length)
            then = np.array([self.mean(cuts - lag, length) for lag in back])
            rises = earlier - then
            yield now + mean_of(rises[:3], 0)
            yield now + rises[0]
            both = earlier + 0 * then, then + 0 * earlier
            yield now * ratio(*(mean_of(one, 0) for one in both)).clip(0, 10)
        yield from earlier
        yield mean_of(earlier[:3], 0)
        ordered, count = np.sort(earlier, axis=0), (~np.isnan(earlier)).sum(axis=0, keepdims=True)
        middle = [np.take_along_axis(ordered, n.clip(0) // 2, 0)[0] for n in (count - 1, count)]
        yield (middle[0] + middle[1]) / 2
        yield self.at(values, targets - back[0] - 1)
        yield self.at(values, np.minimum(targets - back[0] + 1, cuts - 1))
        yield self.mean(np.minimum(targets - back[0] + 4, cuts), 7)
        yield from (self.at(values, cuts - season - lag) for lag in (1, 2))

    def known(self, steps: Integers, place: int) -> tuple[Floats, list[Floats]]:
        """The value that this column alone suggests, and its own inputs."""
        column, cuts, targets = self.layout.known[place], self.cuts, self.cuts + steps - 1
        x, y = self.panel.known[place].astype(float), self.panel.values
        own = list(_encoded(column, self.at(x, targets)))
        x = x if column.levels is None else (x > 0).astype(float)
        seen, length = x[:, : y.shape[1]] + 0 * y, 16 * self.window
        mean_x, mean_y, mean_xx, mean_xy = (
            self.means_of(one)(cuts, length) for one in (seen, y + 0 * seen, seen**2, seen * y)
        )
        variance = mean_xx - mean_x**2
        variance = np.where(variance > 1e-9 * mean_xx, variance, np.nan)
        now, deviation = self.at(x, targets), np.sqrt(variance)
        lately = self.means_of(seen)(cuts, self.window)
        season = self.layout.season
        others = [self.at(x, targets - 1), self.at(x, targets - 2), self.at(x, cuts - 1)]
        others += [self.at(x, targets - -(-steps // season) * season), mean_x, lately]
        own += [np.arcsinh((now - other) / deviation) for other in others]
        own.append(np.arcsinh(10 * (ratio(now, lately) - 1)))
        return self.level + (mean_xy - mean_x * mean_y) / variance * (now - lately), own


def _encoded(column: Covariate, values: Floats) -> Iterator[Floats]:
    yield values if column.levels else np.arcsinh(values)
    for code in range(1, 1 + min(len(column.levels or ()), _INDICATORS)):
        yield (values == code).astype(float)


def make_rows(
    panel: Panel, layout: Layout, series: Integers, cuts: Integers, steps: Integers
) -> Rows:
    """A row for each of `steps`, which has a line for each cut. Step 1 is the cut's own column."""
    at, values = _Cuts(panel, layout, series, cuts), panel.values
    changes = at.change(1), at.change(layout.season)
    spread = np.nan_to_num(0.9 * either(changes[1], changes[0]) + 0.1 * changes[0])
    sizes = at.means_of(np.abs(values))
    size = np.nan_to_num(0.8 * either(sizes(at.cuts, at.window), at.last) + 0.2 * sizes(at.cuts))
    guesses = [
        list(at.seasonal(steps, season, _LONG_CYCLES if place else _CYCLES))
        for place, season in enumerate(layout.seasons)
    ]
    slope = (at.level - at.mean(at.cuts - at.window, at.window)) / at.window
    amounts = [*at.recent(), at.level + slope * (steps + at.window / 2)]
    amounts += [guess for own in guesses for guess in own]

    zeros = at.means_of(np.where(np.isnan(values), np.nan, values == 0))
    moved = np.maximum.accumulate(np.where(np.abs(values) > 0, np.arange(values.shape[1]), -1), 1)
    others = [steps / layout.horizon, np.log(steps), np.log1p(at.mean.count(at.cuts).clip(0, 50))]
    others += [
        zeros(at.cuts, at.window),
        zeros(at.cuts),
        np.log(at.cuts - at.at(moved, at.cuts - 1)),
    ]
    others += [np.arcsinh(ratio(one, spread)) for one in (*changes, at.level)]
    periods = panel.ends[at.series] - panel.n_periods + at.cuts + steps
    distinct, places = np.unique(periods, return_inverse=True)
    for phase in layout.grid.phases(distinct, layout.seasons):
        turns = phase, np.sin(2 * np.pi * phase), np.cos(2 * np.pi * phase)
        others += [one[places].reshape(steps.shape) for one in turns]
    for place in range(len(layout.known)):
        suggested, own = at.known(steps, place)
        amounts.append(suggested)
        others += own
    for place, column in enumerate(layout.static):
        others += _encoded(column, panel.static[at.series, place])

    def table(columns: list[Floats]) -> Singles:
        stacked = np.empty((len(columns), *steps.shape), np.float32)
        for row, column in zip(stacked, columns, strict=True):
            row[:] = column.clip(-1e9, 1e9)
        return np.ascontiguousarray(stacked.reshape(len(columns), -1).T)

    unit = np.where(spread > 0, spread, 1)
    seasonal = either(guesses[0][0], guesses[0][9], at.level) if guesses else at.last
    facts = (
        np.broadcast_to(one, steps.shape).ravel() for one in (at.level, spread, size, seasonal)
    )
    return Rows(table([(one - at.level) / unit for one in amounts]), table(others), *facts)


def next_rows(panel: Panel, layout: Layout, steps: Integers) -> Rows:
    """For every series and each of its `steps` beyond the panel's end."""
    return make_rows(
        panel, layout, np.arange(len(panel)), np.full(len(panel), panel.n_periods), steps
    )
