"""Weighs the methods by their backtests."""

import numpy as np

from oml_pg.dataset import Floats
from oml_pg.forecasting.panel import mean_of
from oml_pg.forecasting.scores import Window

_ROUNDS = 12
_NEAR, _EVEN_SHARE, _LEAST_WEIGHT = 0.1, 0.5, 0.06


def choose_weights(
    made: list[Floats], windows: list[Window], metric: str, n_methods: int
) -> Floats:
    """`made` has each window's (methods, series, steps). Without any error, the first method.

    A few windows share much of their luck. So half of the weight is chosen greedily, and half is
    spread over the methods that came near the best.
    """

    def error_of(weights: Floats) -> float:
        blends = (np.tensordot(weights, own, 1) for own in made)
        errors = [w.by_series(blend, metric) for w, blend in zip(windows, blends, strict=True)]
        return float(mean_of(np.concatenate([[], *errors])))

    alone = np.eye(n_methods)
    errors = np.array([error_of(one) for one in alone])
    if np.isnan(errors).any() or errors.min() < 1e-9:
        return np.asarray(alone[np.argmin(np.nan_to_num(errors))])
    counts = alone[errors.argmin()].copy()
    for size in range(2, _ROUNDS + 1):
        counts += alone[np.argmin([error_of((counts + one) / size) for one in alone])]
    near = np.exp(-(((errors / errors.min() - 1) / _NEAR) ** 2))
    weights = (1 - _EVEN_SHARE) * counts / _ROUNDS + _EVEN_SHARE * near / near.sum()
    weights[weights < min(_LEAST_WEIGHT, weights.max())] = 0
    return np.asarray(weights / weights.sum())
