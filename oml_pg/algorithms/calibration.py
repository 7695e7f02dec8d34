"""Turns a classifier's scores into logits whose probabilities are true to the rows."""

from collections.abc import Callable

import numpy as np

from oml_pg.dataset import Batch, Floats, Integers
from oml_pg.model.operators import LARGEST_LOGIT, Affine

_FOLDS = 3
_MAX_SCORES = 100_000
# With this many rows to a parameter, a model scores its own rows as it does new ones.
_ROWS_TO_TRUST = 30

Scorer = Callable[[Floats], Floats]


def places_in_class(y: Floats) -> tuple[Integers, Integers]:
    """For each row: how many earlier rows have its class, and how many rows have it in all."""
    classes = y.astype(np.intp)
    sizes, places = np.bincount(classes), np.empty(len(y), np.intp)
    places[np.argsort(classes, kind="stable")] = np.arange(len(y))
    return places - (sizes.cumsum() - sizes)[classes], sizes[classes]


def as_logits(logs: Floats) -> Floats:
    """Logarithms for each class, as the logits that a graph gives."""
    return logs[:, 1:] - logs[:, :1] if logs.shape[1] == 2 else logs - logs.mean(1, keepdims=True)


def count_fits(n_rows: int, n_parameters: int) -> int:
    """The work of a fit with its calibration, in fits on all rows."""
    return 1 if n_rows >= _ROWS_TO_TRUST * n_parameters else _FOLDS


def calibrate(
    train: Batch, score: Scorer, refit: Callable[[Batch], Scorer], n_parameters: int
) -> Affine:
    """One slope for all scores and a bias for each. `score` was fitted on `train`."""
    scores = score(train.x).copy()
    places, sizes = places_in_class(train.y)
    if count_fits(len(train), n_parameters) > 1:
        for fold in range(_FOLDS):
            # A class's only row stays in, so that every refit knows every class.
            if (left_out := (places % _FOLDS == fold) & (sizes > 1)).any():
                scores[left_out] = refit(train[~left_out])(train.x[left_out])
    per_class = max(100, _MAX_SCORES // scores.shape[1] // max(2, scores.shape[1]))
    used = places < per_class
    weight = train.weight * np.maximum(1, sizes / per_class)
    return _fit_logits(scores[used], train.y[used], weight[used], sizes[used])


def _fit_logits(scores: Floats, y: Floats, weight: Floats, class_sizes: Integers) -> Affine:
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    width, unit = scores.shape[1], scores.std() or 1.0
    n_classes = max(2, width)
    # Platt's soft targets keep the slope finite where the classes are separable.
    doubt = (1 / (class_sizes + 2))[:, None]
    targets = np.where(y[:, None] == np.arange(n_classes), 1 - doubt, doubt / (n_classes - 1))
    scaled, shares = scores / unit, (weight / weight.sum())[:, None]

    def loss_and_gradient(parameters: Floats) -> tuple[float, Floats]:
        logits = np.pad(parameters[0] * scaled + parameters[1:], [(0, 0), (n_classes - width, 0)])
        logs = log_softmax(logits, axis=1)
        errors = (shares * (np.exp(logs) - targets))[:, -width:]
        return -(shares * targets * logs).sum(), np.append((errors * scaled).sum(), errors.sum(0))

    bounds = [(0.0, LARGEST_LOGIT), *[(None, None)] * width]
    found = minimize(loss_and_gradient, np.eye(1 + width)[0], jac=True, bounds=bounds).x
    return Affine(found[0] / unit * np.eye(width), found[1:])
