"""Turns any measure of how unusual a row is into the share of training rows that are less so."""

import numpy as np

from oml_pg.dataset import Floats
from oml_pg.model.transforms import Curves

_EVEN_KNOTS, _TOP_KNOTS = 2001, 2000
# A steeper piece would magnify rounding errors until SQL and the arrays part.
_LEAST_GAP = 1e-6
_STEPS_BEYOND = np.arange(1, 41) / 2


def rank_curve(measures: Floats, unit: float) -> Curves:
    """Past the highest measure it goes on rising: every `unit` halves what is left to 1."""
    values, counts = np.unique(measures, return_counts=True)
    shares = (counts.cumsum() - counts) / len(measures)
    is_apart = np.diff(values, prepend=-np.inf) > _LEAST_GAP * unit
    values, shares = values[is_apart], shares[is_apart]
    even = np.searchsorted(shares, np.linspace(0, 1, _EVEN_KNOTS), "right") - 1
    # With its successor, a value that many rows share is a step and not a slope.
    kept = np.unique(
        [*even, *(even[even + 1 < len(values)] + 1), *range(len(values))[-_TOP_KNOTS:]]
    )
    knots = np.append(values[kept], values[-1] + unit * _STEPS_BEYOND)
    shares = np.append(shares[kept], 1 - (1 - shares[-1]) * 0.5**_STEPS_BEYOND)
    return Curves(0, knots, shares[:, None])
