"""Metrics of predicted classes. `cells[..., actual, predicted]` may be a stack of matrices."""

from collections.abc import Callable

import numpy as np

from oml_pg.dataset import Floats, Integers

_MAX_THRESHOLDS = 200


def count(y: Floats, predicted: Integers, weight: Floats, n_outputs: int) -> Floats:
    size = max(2, n_outputs)
    flat = np.bincount(y.astype(np.intp) * size + predicted, weight, size * size)
    return flat.reshape(size, size).astype(np.float64)


def count_by_threshold(y: Floats, p: Floats, weight: Floats) -> tuple[Floats, Floats]:
    """Thresholds between the probabilities, and the two-class matrix under each."""
    distinct = np.unique(p)
    # Spread over each class's own probabilities, so that a rare class gets its share.
    shares = np.linspace(0, 1, _MAX_THRESHOLDS // 2)
    marks = np.concatenate([np.quantile(p[y == label], shares) for label in np.unique(y)])
    above = np.searchsorted(distinct, marks).clip(max=len(distinct) - 1)
    thresholds = np.union1d((distinct[np.maximum(above - 1, 0)] + distinct[above]) / 2, [0.5])
    cells = np.empty((len(thresholds), 2, 2))
    for label in (0, 1):
        rows = y == label
        below = np.bincount(np.searchsorted(thresholds, p[rows]), weight[rows], len(thresholds) + 1)
        cells[:, label, 0] = below.cumsum()[:-1]
        cells[:, label, 1] = below.sum() - cells[:, label, 0]
    return thresholds, cells


def _ratio(top: Floats, bottom: Floats) -> Floats:
    return np.asarray(top / np.where(bottom > 0, bottom, 1))


def _margins(cells: Floats) -> tuple[Floats, Floats, Floats]:
    """By class: right predictions, actual members, and predictions made."""
    return np.diagonal(cells, axis1=-2, axis2=-1), cells.sum(axis=-1), cells.sum(axis=-2)


def precision(hits: Floats, members: Floats, claims: Floats) -> Floats:
    return _ratio(hits, claims)


def recall(hits: Floats, members: Floats, claims: Floats) -> Floats:
    return _ratio(hits, members)


def f1(hits: Floats, members: Floats, claims: Floats) -> Floats:
    return _ratio(2 * hits, members + claims)


def averaged(
    rate: Callable[[Floats, Floats, Floats], Floats], average: str, cells: Floats
) -> Floats:
    if average == "micro":
        return accuracy(cells)
    hits, members, claims = _margins(cells)
    rates = rate(hits, members, claims)
    if not average:
        return rates[..., 1]
    weights = members if average == "weighted" else members + claims > 0
    return np.asarray(np.average(rates, axis=-1, weights=weights))


def accuracy(cells: Floats) -> Floats:
    hits, members, _ = _margins(cells)
    return np.asarray(hits.sum(axis=-1) / members.sum(axis=-1))


def balanced(cells: Floats) -> Floats:
    hits, members, _ = _margins(cells)
    return np.asarray(np.average(_ratio(hits, members), axis=-1, weights=members > 0))


def matthews(cells: Floats) -> Floats:
    hits, members, claims = _margins(cells)
    n = members.sum(axis=-1)
    spread = (n**2 - (members**2).sum(axis=-1)) * (n**2 - (claims**2).sum(axis=-1))
    agreement = hits.sum(axis=-1) * n - (members * claims).sum(axis=-1)
    return np.where(spread > 0, _ratio(agreement, np.sqrt(np.abs(spread))), 0.0)
