"""Methods that fit each series by itself. Each loops over time only, and takes all series at once.

Exponential smoothing and Theta work on the series less its seasonal pattern. That pattern is
smoothed from cycle to cycle, and shrunk as far as it could be chance.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np

from oml_pg.dataset import Floats, Mask
from oml_pg.forecasting.panel import carried_forward, either, mean_of, ratio

TRENDS = {
    "none": [(0.0, 0.0)],
    "damped": [(0.0, 0.98), (0.05, 0.95), (0.2, 0.85)],
    "linear": [(0.0, 1.0), (0.1, 1.0)],
}
"""How fast a trend is learned, as a share of the level's rate, and how much of it lasts."""
SEASONALITIES = ("none", "additive", "multiplicative")
_RATES = (0.01, 0.05, 0.1, 0.2, 0.35, 0.55, 0.8, 1.0)
_DISCOUNTS = (1.0, 0.8, 0.5)
_CYCLES, _LEAST_PERIODS, _MOST_PERIODS = 10, 200, 6000
_MOST_SMOOTHED, _FIRST_VALUES = 500, 4


def seasonal_naive(values: Floats, horizon: int, season: int) -> Floats:
    """The latest value at the same point of the season, or else the latest of all."""
    cycles = _in_cycles(values, season)
    by_phase = carried_forward(cycles.transpose(0, 2, 1).reshape(-1, cycles.shape[1]))[:, -1]
    repeated = by_phase.reshape(len(values), season)[:, np.arange(horizon) % season]
    return np.asarray(either(repeated, carried_forward(values)[:, -1:]))


def exponential_smoothing(
    values: Floats,
    horizon: int,
    season: int,
    trend: str | None = None,
    seasonality: str | None = None,
) -> Floats:
    return smoothed(_recent(values, season), horizon, season, trend, seasonality)[:, -horizon:]


def smoothed(
    values: Floats,
    horizon: int,
    season: int,
    trend: str | None = None,
    seasonality: str | None = None,
    with_past: bool = False,
) -> Floats:
    """The forecasts, `with_past` behind each period's own from the period before."""
    pattern = _Pattern.of(values, season, horizon, seasonality)
    trends = TRENDS[trend] if trend else [*TRENDS["none"], *TRENDS["damped"], TRENDS["linear"][0]]
    return pattern.restored(_smooth(pattern.removed(values), horizon, trends, with_past))


def theta(values: Floats, horizon: int, season: int) -> Floats:
    """Simple smoothing, with half of the slope of the line through the series."""
    values = _recent(values, season)
    pattern = _Pattern.of(values, season, horizon, None)
    adjusted, n_periods = pattern.removed(values), values.shape[1]
    drift = _slope(adjusted)[:, None] / 2 * np.arange(-n_periods, horizon)
    level = _smooth(adjusted - drift[:, :n_periods], horizon, TRENDS["none"], False)
    return pattern.restored(level + drift[:, n_periods:])


def _recent(values: Floats, season: int) -> Floats:
    return values[:, -max(min(_CYCLES * season, _MOST_PERIODS), _LEAST_PERIODS, 3 * season) :]


def _in_cycles(values: Floats, season: int) -> Floats:
    """(series, cycles, season), with the last cycle ending at the last period."""
    padded = np.pad(values, [(0, 0), (-values.shape[1] % season, 0)], constant_values=np.nan)
    return padded.reshape(len(values), -1, season)


@dataclass(frozen=True)
class _Pattern:
    effects: Floats
    """(series, periods and then the horizon): what is added, or a factor less 1."""
    multiplies: Mask

    @classmethod
    def of(cls, values: Floats, season: int, horizon: int, kind: str | None) -> "_Pattern":
        n_series, n_periods = values.shape
        multiplies = np.asarray(~(values <= 0).any(axis=1, keepdims=True) & (kind != "additive"))
        if kind == "none" or not 1 < season <= n_periods // 1.5:
            return cls(np.zeros((n_series, n_periods + horizon)), multiplies)
        level = _moving_average(values, season)
        rest = np.where(multiplies, ratio(values, level) - 1, values - level)
        cycles = _smoothed_cycles(_in_cycles(rest, season))
        future = cycles[:, -1, np.arange(horizon) % season]
        effects = np.hstack([cycles.reshape(n_series, -1)[:, -n_periods:], future])
        return cls(np.where(multiplies, effects.clip(-0.99), effects), multiplies)

    def removed(self, values: Floats) -> Floats:
        effects = self.effects[:, : values.shape[1]]
        return np.where(self.multiplies, ratio(values, 1 + effects), values - effects)

    def restored(self, last_values: Floats) -> Floats:
        effects = self.effects[:, -last_values.shape[1] :]
        return np.where(self.multiplies, last_values * (1 + effects), last_values + effects)


def _moving_average(values: Floats, season: int) -> Floats:
    """Centred. Over the half season at each end it goes on in a straight line."""
    is_known, n_periods = ~np.isnan(values), values.shape[1]
    sums, counts = (
        np.pad(np.cumsum(one, axis=1, dtype=float), [(0, 0), (1, 0)])
        for one in (np.where(is_known, values, 0), is_known)
    )
    n_known = counts[:, season:] - counts[:, :-season]
    means = ratio(sums[:, season:] - sums[:, :-season], n_known)
    means[(counts[:, 1 : 1 + means.shape[1]] == 0) | (2 * n_known < season)] = np.nan
    if season % 2 == 0:
        means = (means[:, 1:] + means[:, :-1]) / 2
    half = (n_periods - means.shape[1]) // 2
    slope = np.nan_to_num(means[:, -1:] - means[:, -min(season + 1, means.shape[1]), None]) / season
    head = either(*(carried_forward(means[:, ::-1])[:, ::-1], carried_forward(means)))
    ahead = head[:, -1:] + slope / 2 * np.arange(1, half + 1)
    return np.hstack([head[:, :1].repeat(half, axis=1), head, ahead])


def _smoothed_cycles(rest: Floats) -> Floats:
    """Each cycle as a mean of those near it, by the discount that best predicts one left out."""
    is_known, n_cycles = (~np.isnan(rest)).astype(float), rest.shape[1]
    filled = np.nan_to_num(rest)
    distance = np.abs(np.arange(n_cycles) - np.arange(n_cycles)[:, None])
    best, least = np.zeros_like(rest), np.full(len(rest), np.inf)
    for discount in _DISCOUNTS:
        sums, counts = discount**distance @ filled, discount**distance @ is_known
        others = np.nan_to_num(ratio(sums - filled, (counts - is_known).round(9))) * is_known
        agreement, size = (others * filled).sum(axis=(1, 2)), (others**2).sum(axis=(1, 2))
        shrunk = np.nan_to_num(ratio(agreement, size)).clip(0, 1)
        error = ((filled - shrunk[:, None, None] * others) ** 2).sum(axis=(1, 2))
        # The mean with a cycle's own value has less noise than the one without.
        n_seen = np.maximum(is_known.sum(axis=(1, 2)) / rest.shape[2], 2)
        kept = shrunk * n_seen / (n_seen - 1 + shrunk)
        is_better = error < least
        pattern = kept[:, None, None] * np.nan_to_num(ratio(sums, counts))
        best[is_better], least[is_better] = pattern[is_better], error[is_better]
    return np.asarray(best - best.mean(axis=2, keepdims=True))


def _slope(values: Floats) -> Floats:
    times = np.where(np.isnan(values), np.nan, np.arange(values.shape[1]))
    times -= mean_of(times)[:, None]
    slope = ratio(mean_of(times * (values - mean_of(values)[:, None])), mean_of(times**2))
    return np.asarray(np.where((~np.isnan(values)).sum(axis=1) > 3, slope, 0))


def _smooth(
    values: Floats, horizon: int, trends: list[tuple[float, float]], with_past: bool
) -> Floats:
    """Runs every rate with every trend, and averages them by Akaike's weights."""
    values = values if with_past else values[:, -_MOST_SMOOTHED:]
    rate, share, lasting = np.array([(a, *b) for a, b in product(_RATES, trends)]).T[:, :, None]
    n_seen = np.cumsum(~np.isnan(values), axis=1)
    slope, is_first = _slope(values), (n_seen <= _FIRST_VALUES) & ~np.isnan(values)
    first = mean_of(np.where(is_first, values - slope[:, None] * n_seen, np.nan))
    level = np.tile(first, (len(rate), 1))
    trend, squares = slope * (lasting > 0), np.zeros_like(level)
    past = []
    for value, has_begun in zip(values.T.copy(), (n_seen > 0).T.copy(), strict=True):
        trend *= np.where(has_begun, lasting, 1)
        level += trend * has_begun
        if with_past:
            past.append(level.copy())
        error = value - level
        error[:, np.isnan(value)] = 0
        squares += error * error
        error *= rate
        level += error
        trend += share * error
    count, n_parameters = n_seen[:, -1], 2 + 2 * (lasting > 0) + (share > 0)
    penalty = 2 * n_parameters * count / np.maximum(count - n_parameters - 1, 0.1)
    criterion = count * np.log(np.maximum(squares, 1e-300)) + penalty
    weights = np.exp((criterion.min(axis=0) - criterion) / 2)
    weights /= weights.sum(axis=0)
    reach = np.cumsum(lasting ** np.arange(1, horizon + 1), axis=1)
    future = (weights * level).sum(axis=0)[:, None] + (weights * trend).T @ reach
    return np.column_stack([*((weights * one).sum(axis=0) for one in past), future])
