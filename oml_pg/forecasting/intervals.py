"""Intervals from the errors of backtests.

An error is measured in its series' own unit. Each step has a width below and above, and a level
multiplies both by the factor that covered that share of the errors.
"""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from oml_pg.dataset import Floats
from oml_pg.forecasting.panel import either, mean_of, naive_error, ratio
from oml_pg.model.operators import require

LEVELS = np.append(np.arange(1, 200) / 200, [0.998, 0.999]).round(3)
_NORMAL = np.array([NormalDist().inv_cdf(0.5 + level / 2) for level in LEVELS])
_RECENT = 40
_ENOUGH_ERRORS = 200
_UNKNOWN_SHARE = 0.3


def error_units(values: Floats, forecasts: Floats, season: int) -> Floats:
    """How large each forecast's error is likely to be, but for a factor of its step."""
    recent = values[:, -max(_RECENT, 4 * season) :]
    size, always = mean_of(np.abs(recent)), naive_error(values, season)
    change = 0.8 * either(naive_error(recent, season), 0) + 0.2 * always
    # A few equal values do not show that a series is constant.
    is_new = (~np.isnan(values)).sum(axis=1) < 4
    unit = either(change, is_new * _UNKNOWN_SHARE * size, 0)[:, None]
    # Where nothing is negative, higher values vary more.
    growth = either(0.5 + 0.5 * ratio(forecasts, size[:, None]), 1).clip(0.5, 5)
    return np.asarray(unit * np.where((values < 0).any(axis=1, keepdims=True), 1, growth))


@dataclass(frozen=True)
class Widths:
    below: tuple[float, ...]
    above: tuple[float, ...]
    """For each step."""
    factors: tuple[float, ...]
    """For each of `LEVELS`."""

    def __post_init__(self) -> None:
        require(
            len(self.below) == len(self.above)
            and len(self.factors) == len(LEVELS)
            and all(0 <= size < 1e30 for size in (*self.below, *self.above, *self.factors)),
            "its intervals are inconsistent",
        )

    def factor(self, level: float) -> float:
        return self.factors[int(np.searchsorted(LEVELS, level))]

    def halfway_to(self, other: "Widths") -> "Widths":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Widths(*(tuple(np.mean(pair, axis=0).tolist()) for pair in pairs))

    @classmethod
    def of(cls, errors: Floats, n_independent: float) -> "Widths":
        """`errors` is (forecasts, steps): the actual less the forecast in units, or NaN."""
        growth = _growth(errors)
        scaled = (errors / growth)[~np.isnan(errors)]
        if len(scaled) < 3:
            return cls(tuple(growth.tolist()), tuple(growth.tolist()), tuple(_NORMAL.tolist()))
        sides = np.abs(np.quantile(scaled, [0.05, 0.95]))
        trust = n_independent / (n_independent + 50)
        below, above = np.maximum(trust * sides + (1 - trust) * sides.mean(), 1e-9)
        needed = np.sort(np.maximum(scaled / above, -scaled / below))
        # The errors of one window are alike, so few windows say little about the far tail.
        seen = LEVELS.clip(0, max(0.8, 1 - 1 / len(needed)))
        factors = (
            np.quantile(needed, seen, method="higher") * _NORMAL / np.interp(seen, LEVELS, _NORMAL)
        )
        factors *= 1 + (1 + _NORMAL**2) / (4 * max(n_independent, 1))  # As Student's t does.
        return cls(*(tuple(one.tolist()) for one in (below * growth, above * growth, factors)))


def _growth(errors: Floats) -> Floats:
    """Each step's usual error: a power of the step, and its own as far as it has errors."""
    steps, counts = np.arange(1, errors.shape[1] + 1), (~np.isnan(errors)).sum(axis=0)
    if not counts.any():
        return np.sqrt(steps) * 1.25
    sizes = np.abs(errors)
    sizes = np.nan_to_num(mean_of(np.minimum(sizes, np.nanquantile(sizes, 0.98)), 0))
    seen, power = sizes > 0, 0.25
    if not seen.any():
        return np.ones(len(steps))
    if seen.sum() > 1:
        fitted = np.polyfit(np.log(steps[seen]), np.log(sizes[seen]), 1, w=np.sqrt(counts[seen]))[0]
        trust = counts.sum() / (counts.sum() + 20)
        power = float(np.clip(trust * fitted + (1 - trust) * power, 0, 1))
    curve = steps**power * np.average(sizes / steps**power, weights=counts)
    # At most half: a step's errors also show what happened to fall on it.
    own = 0.5 * counts / (counts + _ENOUGH_ERRORS)
    return np.asarray(own * sizes + (1 - own) * curve)
