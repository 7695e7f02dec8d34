"""How far forecasts were from what came. A scaled error is a mean over series."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from oml_pg.dataset import Floats
from oml_pg.forecasting.forecaster import Forecasts, Method, predictions
from oml_pg.forecasting.intervals import Widths
from oml_pg.forecasting.layout import Layout
from oml_pg.forecasting.panel import Panel, mean_of, naive_error, ratio

POWERS = {"mase": 1, "rmsse": 2}
"""The metrics that can be optimised. The first is least for the median, the second for the mean."""
LEVEL = 0.9
_QUANTILES = (0.1, 0.2, 0.3, 0.4)


@dataclass(frozen=True)
class Window:
    """A backtest: the series up to a cut, and the values after it."""

    past: Panel
    actual: Floats
    layout: Layout

    @classmethod
    def at(cls, panel: Panel, cut: int, layout: Layout) -> "Window":
        past = panel.before(cut)
        return cls(past, np.where(past.has_values[:, None], panel.after(cut), np.nan), layout)

    @cached_property
    def scales(self) -> dict[int, Floats]:
        parts = [self.past.values[chunk] for chunk in self.past.chunks()]
        return {
            power: np.concatenate([naive_error(part, self.layout.season, power) for part in parts])
            for power in POWERS.values()
        }

    @cached_property
    def naive(self) -> Floats:
        method = Method("seasonal_naive", {"season": self.layout.season})
        return np.asarray(predictions([method], self.past, self.layout)[0])

    def by_series(self, forecasts: Floats, metric: str) -> Floats:
        """NaN for a series that has no value here, or was constant before."""
        power = POWERS[metric]
        errors = mean_of(np.abs(forecasts - self.actual) ** power) ** (1 / power)
        return np.asarray(errors / self.scales[power])

    def by_step(self, forecasts: Floats) -> Floats:
        return np.asarray(mean_of(np.abs(forecasts - self.actual) / self.scales[1][:, None], 0))

    def covered(self, forecasts: Forecasts, widths: Widths) -> Floats:
        lower, upper = forecasts.interval(widths.factor(LEVEL))
        is_inside = (lower <= self.actual) & (self.actual <= upper)
        return np.where(np.isnan(self.actual), np.nan, is_inside)

    def metrics(self, forecasts: Forecasts, widths: Widths) -> dict[str, float]:
        errors, size = forecasts.values - self.actual, mean_of(np.abs(self.actual), None)
        found = {name: mean_of(self.by_series(forecasts.values, name)) for name in POWERS}
        found |= {"mae": mean_of(np.abs(errors), None), "rmse": mean_of(errors**2, None) ** 0.5}
        found |= {"wape": ratio(found["mae"], size), "bias": ratio(mean_of(errors, None), size)}
        found["coverage"] = mean_of(self.covered(forecasts, widths), None)
        losses = np.abs(errors)
        for share in _QUANTILES:
            lower, upper = forecasts.interval(widths.factor(round(1 - 2 * share, 3)))
            for misses in (self.actual - lower, upper - self.actual):
                losses = losses + 2 * np.maximum(share * misses, (share - 1) * misses)
        by_series = mean_of(losses) / (1 + 2 * len(_QUANTILES)) / self.scales[1]
        found["quantile_loss"] = mean_of(by_series)
        return {name: float(value) for name, value in found.items()}

    def units(self, forecasts: Floats, metric: str) -> Floats:
        """Errors that are about independent: of each series, or among a few, of each value."""
        by_series = self.by_series(forecasts, metric)
        if (~np.isnan(by_series)).sum() >= 10:
            return by_series
        scaled = np.abs(forecasts - self.actual) / self.scales[1][:, None]
        return np.asarray(scaled.ravel() * ratio(mean_of(by_series), mean_of(scaled, None)))


def margin(values: Floats) -> float:
    """Half the 95% interval of their mean."""
    known = values[~np.isnan(values)]
    if len(known) < 2:
        return math.nan
    return float((1.96 + 3 / (len(known) - 1)) * known.std(ddof=1) / math.sqrt(len(known)))
