"""A generalised linear model's coefficients in the columns' own units, with their tests."""

import math
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np
import pandas as pd

from oml_pg.dataset import Batch, Floats
from oml_pg.explain.terms import Term, linear_part, nodes_of, to_own_units
from oml_pg.model.graph import evaluate
from oml_pg.model.operators import Affine, Link
from oml_pg.scoring.predictor import Predictor

_MAX_TESTED = 2000  # The covariance takes the square of this in memory.
_FLAT = 1e-4
_COLUMNS = ("attribute name", "attribute value", "coefficient", "std error", "t value", "p value")


@dataclass(frozen=True)
class _Likelihood:
    statistics: dict[str, float]
    covariances: list[Floats | None]
    """For each column of weights. None or NaN where a test would not hold."""
    freedom: float
    """Of the t distribution."""


def measure(
    predictor: Predictor, rows: Batch, reference: int, penalty: float | None
) -> tuple[pd.DataFrame, dict[str, float]]:
    """A row for each coefficient, and the statistics of the whole fit.

    It was fitted on `rows`, which have every class. The classes are compared with `reference`.
    """
    from scipy.special import stdtr

    target, links = predictor.target, {link.function for _, link in nodes_of(predictor, Link)}
    node, terms, weights = linear_part(predictor)
    if is_poisson := "exp" in links:
        (_, scores), (_, unit), *_ = nodes_of(predictor, Affine)
        weights = np.vstack([scores.bias + np.log(unit.weights), scores.weights])
    x = np.hstack([np.ones((len(rows), 1)), evaluate(node.inputs, rows.x)])
    x, terms, weights = _with_reference_levels(x, terms, weights)
    labels: list[str | None] = [None]
    if target.task.has_classes:
        weights = np.pad(weights, [(0, 0), (len(target.classes) - weights.shape[1], 0)])
        others = [place for place in range(len(target.classes)) if place != reference]
        weights = weights[:, others] - weights[:, [reference]]
        labels = [target.classes[place] for place in others]
        likelihood = _logistic(rows, x, weights, [reference, *others], penalty or 0)
    elif is_poisson:
        likelihood = _poisson(rows.y, rows.weight, x, weights[:, 0])
    else:
        y = np.log1p(rows.y) if "expm1" in links else rows.y
        likelihood = _linear(y, rows.weight, x, weights[:, 0])

    change = to_own_units(terms)
    found: list[tuple[object, ...]] = []
    names = [("(Intercept)", None), *((term.feature.name, term.value) for term in terms)]
    for label, own, covariance in zip(labels, weights.T, likelihood.covariances, strict=True):
        values, errors = change @ own, np.full(len(own), np.nan)
        # A ridge biases the coefficients, so the tests do not hold.
        if covariance is not None and penalty is None:
            errors = np.sqrt(((change @ covariance) * change).sum(axis=1))
        ratios = values / np.where(errors > 0, errors, np.nan)
        chances = 2 * stdtr(likelihood.freedom, -np.abs(ratios))
        listed = zip(names, values, errors, ratios, chances, strict=True)
        found.extend((label, *name, *numbers) for name, *numbers in listed)
    coef = pd.DataFrame(found, columns=["nonreference", *_COLUMNS])
    shown = coef if target.task.has_classes else coef.drop(columns="nonreference")
    return shown, likelihood.statistics


def _with_reference_levels(
    x: Floats, terms: list[Term], weights: Floats
) -> tuple[Floats, list[Term], Floats]:
    """Indicators for all of a category's levels repeat the intercept, so the commonest goes."""
    weights, kept = weights.copy(), np.ones(len(weights), bool)
    for place in {term.place for term in terms if term.is_level}:
        group = [n for n, term in enumerate(terms, 1) if term.is_level and term.place == place]
        if (x[:, group].sum(axis=1) == 1).all():
            weights[0] += weights[group[0]]
            weights[group] -= weights[group[0]].copy()
            kept[group[0]] = False
    return x[:, kept], [t for t, keep in zip(terms, kept[1:], strict=True) if keep], weights[kept]


def _invert(information: Floats) -> tuple[Floats, int]:
    """The covariance and the rank. What the rows leave undetermined gets a vast variance."""
    from threadpoolctl import threadpool_limits

    # On a busy machine, its threads wait for each other far longer than one alone would work.
    with threadpool_limits(1):
        sizes, directions = np.linalg.eigh(information)
    floor = 1e-13 * max(sizes[-1], 1e-100)
    return (directions / sizes.clip(floor)) @ directions.T, int((sizes > 10 * floor).sum())


def _weighted_inverse(x: Floats, weight: Floats) -> tuple[Floats | None, int]:
    """More terms than rows allow no tests. The rank then comes from the smaller product."""
    scaled = x * np.sqrt(weight)[:, None]
    if x.shape[1] > len(x):
        return None, _invert(scaled @ scaled.T)[1]
    return _invert(scaled.T @ scaled)


def _linear(y: Floats, weight: Floats, x: Floats, weights: Floats) -> _Likelihood:
    n_rows = len(x)
    inverse, rank = _weighted_inverse(x, weight)
    error = float(weight @ (y - x @ weights) ** 2)
    total = float(weight @ (y - np.average(y, weights=weight)) ** 2) or math.nan
    variance = error / (n_rows - rank) if n_rows > rank else math.nan
    log_likelihood = -n_rows / 2 * (math.log(2 * math.pi * max(error, 1e-300) / n_rows) + 1)
    statistics = {
        "ADJUSTED_R_SQUARE": 1 - variance * (n_rows - 1) / total,
        "AIC": 2 * rank - 2 * log_likelihood - float(np.log(weight).sum()),
        "CONVERGED": 1.0,  # Least squares are solved directly.
        "DEVIANCE": error,
        "NULL_DEVIANCE": total,
        "NUM_ROWS": n_rows,
        "RANK": rank,
        "ROOT_MEAN_SQ": math.sqrt(variance),
        "R_SQ": 1 - error / total,
    }
    covariance = None if inverse is None else variance * inverse
    return _Likelihood(statistics, [covariance], max(1, n_rows - rank))


def _poisson(y: Floats, weight: Floats, x: Floats, weights: Floats) -> _Likelihood:
    """Real counts vary more than a Poisson's, so the variance is scaled by Pearson's dispersion."""
    means = Link("exp").apply(x @ weights)
    inverse, rank = _weighted_inverse(x, weight * means)
    pearson = float(weight @ ((y - means) ** 2 / means))
    dispersion = pearson / (len(x) - rank) if len(x) > rank else math.nan
    covariance = None if inverse is None else dispersion * inverse
    return _Likelihood({}, [covariance], max(1, len(x) - rank))


def _logistic(
    rows: Batch, x: Floats, weights: Floats, classes: list[int], penalty: float
) -> _Likelihood:
    """`classes` has the reference, then the class of each column of weights."""
    weight, (width, n_others) = rows.weight, weights.shape
    actual = rows.y[:, None] == np.array(classes)
    chances = Link("softmax").apply(np.pad(x @ weights, [(0, 0), (1, 0)]))
    shares = weight @ actual / weight.sum()
    rank = n_others * _weighted_inverse(x, np.ones(len(x)))[1]
    deviance = float(-2 * weight @ np.log(chances[actual]))
    # The penalty pulls on each class's own weights, and of more than two those sum to 0.
    own = weights - (weights.sum(axis=1, keepdims=True) / (n_others + 1) if n_others > 1 else 0)
    slope = x.T @ (weight[:, None] * (actual - chances)[:, 1:])
    slope[1:] -= penalty * own[1:]
    statistics = {
        "AIC": deviance + 2 * rank,
        "CONVERGED": float(np.abs(slope).max() <= _FLAT * weight.sum()),
        "DEVIANCE": deviance,
        "NULL_DEVIANCE": float(-2 * weight.sum() * shares @ np.log(shares)),
        "NUM_ROWS": len(x),
        "RANK": rank,
    }
    if weights.size > _MAX_TESTED or width > len(x):
        return _Likelihood(statistics, [None] * n_others, math.inf)
    information = np.empty((n_others, width, n_others, width))
    for a, b in combinations_with_replacement(range(n_others), 2):
        curvature = weight * chances[:, a + 1] * ((a == b) - chances[:, b + 1])
        information[a, :, b] = information[b, :, a] = x.T @ (x * curvature[:, None])
    inverse = _invert(information.reshape(weights.size, -1))[0].reshape(information.shape)
    return _Likelihood(statistics, [inverse[n, :, n] for n in range(n_others)], math.inf)
