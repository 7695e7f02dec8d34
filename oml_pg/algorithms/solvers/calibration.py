"""Turns a classifier's scores into logits whose probabilities are true to the rows."""

from collections.abc import Callable

import numpy as np

from oml_pg.dataset import Batch, Floats, Integers
from oml_pg.metrics.scores import EPSILON, neg_log_loss
from oml_pg.model.operators import LARGEST_LOGIT, Affine, Link, Operator

_FOLDS = 3
_MAX_SCORES = 100_000
# With this many rows to a parameter, a model scores its own rows as it does new ones.
_ROWS_TO_TRUST = 30
_MAGNIFIED = 1e7
_LEAST_SLOPE = 0.05  # Keeps the order of the rows.
_LEAST_GAIN = 2.0  # In nats, beyond one for each parameter.
_LEAST_SHIFT = 0.2  # Of the log odds.
CONTRAST = np.array([[1.0], [-1.0]])

ScoreFunction = Callable[[Floats], Floats]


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
    train: Batch, score: ScoreFunction, refit: Callable[[Batch], ScoreFunction], n_parameters: int
) -> Affine:
    """One slope for all scores and a bias for each. `score` was fitted on `train`."""
    scores = score(train.x).copy()
    places, sizes = places_in_class(train.y)
    if count_fits(len(train), n_parameters) > 1:
        for fold in range(_FOLDS):
            # A class's only row stays in, so that every refit knows every class.
            if (left_out := (places % _FOLDS == fold) & (sizes > 1)).any():
                scores[left_out] = refit(train[~left_out])(train.x[left_out])
    return fit_logits(scores, train.y, train.weight)


def magnifier(width: int, factor: float) -> Affine:
    """Every class's probability times `factor`. Its asinh is a logarithm that is finite at 0."""
    if width == 1:
        return Affine(np.array([[factor, -factor]]), np.array([0, factor]))
    return Affine(factor * np.eye(width), np.zeros(width))


def recalibration(
    outputs: Floats, y: Floats, weight: Floats, in_true_shares: bool = False
) -> tuple[Operator, ...]:
    """Operators that correct these out-of-fold probabilities, or none if they gain too little.

    `in_true_shares` says that the weights give each class its share of the whole table.
    """
    width = outputs.shape[1]
    magnify = magnifier(width, _MAGNIFIED)
    contrast, link = (CONTRAST, Link("sigmoid")) if width == 1 else (np.eye(width), Link("softmax"))
    logs = np.arcsinh(magnify.apply(outputs))
    scores = logs @ contrast if width == 1 else as_logits(logs)
    fitted = fit_logits(scores, y, weight, _LEAST_SLOPE)
    # The optimiser's last digits depend on the machine.
    logits = Affine((contrast @ fitted.weights).round(6), fitted.bias.round(6))
    corrected = link.apply(logits.apply(logs))
    gain = neg_log_loss(y, corrected, weight) - neg_log_loss(y, outputs, weight)
    # The evidence lies in the rows outside the largest class, however those were sampled.
    is_telling = y != np.bincount(y.astype(np.intp), weight).argmax()
    n_rows = weight.sum() * weight[is_telling].sum() / np.square(weight[is_telling]).sum()
    if gain * n_rows > max(2, width) + _LEAST_GAIN:
        return magnify, Link("asinh"), logits, link
    if width == 1 and in_true_shares:
        # Too few rows to show a slope, but the mean is known to be the class's share.
        means = np.average([y, outputs[:, 0]], axis=1, weights=weight).clip(EPSILON, 1 - EPSILON)
        shift = -np.diff(np.log(means / (1 - means))).round(6)
        if abs(shift[0]) > _LEAST_SHIFT:
            return magnify, Link("asinh"), Affine(contrast, shift), link
    return ()


def fit_logits(scores: Floats, y: Floats, weight: Floats, least_slope: float = 0.0) -> Affine:
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    places, sizes = places_in_class(y)
    per_class = max(100, _MAX_SCORES // scores.shape[1] // max(2, scores.shape[1]))
    used = places < per_class
    # Platt's soft targets keep the slope finite where the classes are separable. Each class gives
    # up about one row, of the lightest class, or doubt alone would outweigh a rare class.
    classes = y.astype(np.intp)
    usual = np.bincount(classes, weight)[classes] / sizes
    lightest = usual[usual > 0].min()
    doubt = lightest / np.maximum(usual, lightest) / (sizes + 2)
    weight = weight * np.maximum(1, sizes / per_class)
    scores, y, weight, doubt = scores[used], y[used], weight[used], doubt[used, None]

    width, unit = scores.shape[1], scores.std() or 1.0
    n_classes = max(2, width)
    targets = np.where(y[:, None] == np.arange(n_classes), 1 - doubt, doubt / (n_classes - 1))
    scaled, shares = scores / unit, (weight / weight.sum())[:, None]
    # With a very rare class the loss is so small that the optimiser would stop at once.
    shares = shares / min(1, 10 * (1 - (shares * targets).sum(axis=0).max()))

    def loss_and_gradient(parameters: Floats) -> tuple[float, Floats]:
        logits = np.pad(parameters[0] * scaled + parameters[1:], [(0, 0), (n_classes - width, 0)])
        logs = log_softmax(logits, axis=1)
        errors = (shares * (np.exp(logs) - targets))[:, -width:]
        return -(shares * targets * logs).sum(), np.append((errors * scaled).sum(), errors.sum(0))

    bounds = [(min(1, least_slope * unit), LARGEST_LOGIT), *[(None, None)] * width]
    found = minimize(loss_and_gradient, np.eye(1 + width)[0], jac=True, bounds=bounds).x
    return Affine(found[0] / unit * np.eye(width), found[1:])
