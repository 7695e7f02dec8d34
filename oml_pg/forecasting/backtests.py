"""Where a panel is cut: at the last window, for the score, and at earlier ones to choose."""

import math
from dataclasses import dataclass

import numpy as np

from oml_pg.forecasting.panel import Panel

_ENOUGH_WINDOWS, _LEAST_CUTS, _MOST_CUTS = 200, 3, 20


@dataclass(frozen=True)
class Cuts:
    """Columns of the panel. A series too short for either kind has none of it."""

    choosing: tuple[int, ...]
    scoring: int | None
    learning: int
    """The earliest of them. Until the choice is scored, nothing learns from later values."""

    @classmethod
    def of(cls, panel: Panel) -> "Cuts":
        horizon, end = panel.horizon, panel.n_periods
        lengths = end - np.argmax(~np.isnan(panel.values), axis=1)
        length = int(np.quantile(lengths, 0.75))
        if not (n_scored := min(horizon, length // 3)):
            return cls((), None, end)
        scoring = end - n_scored
        n_cuts = min(max(math.ceil(_ENOUGH_WINDOWS / len(panel)), _LEAST_CUTS), _MOST_CUTS)
        span = min((length - n_scored) // 3, horizon * (n_cuts - 1))
        cuts = np.linspace(scoring - span, scoring - min(horizon, span), n_cuts).round().astype(int)
        return cls(tuple(np.unique(cuts).tolist()) if span else (), scoring, scoring - span)
