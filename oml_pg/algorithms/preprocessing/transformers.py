"""The steps that a pipeline can put before a model. Each is fitted inside each fold."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from oml_pg.algorithms.base import Problem, Signal, Transformed, Transformer
from oml_pg.algorithms.preprocessing.encoders import (
    ONE_HOT,
    ORDER_LEVELS,
    SQUASH,
    STANDARDIZE,
    TARGET_ENCODE,
    bin_edges,
    centred_targets,
    scaler,
    typical_values,
)
from oml_pg.algorithms.space import Categorical, Continuous, Discrete, Settings
from oml_pg.dataset import Floats
from oml_pg.model.graph import Node, chain
from oml_pg.model.operators import (
    Affine,
    Bin,
    Impute,
    IsMissing,
    Link,
    Operator,
    Select,
    Standardize,
    apply_all,
)
from oml_pg.model.transforms import Products

_TINY = 1e-30
_MAX_CELLS = 2_000_000
_MAX_PAIRED_COLUMNS = 200


def _through(problem: Problem, *operators: Operator) -> Transformed:
    return (chain(problem.inputs, operators),), apply_all(operators, problem.train.x)


def _is_number(problem: Problem) -> Floats:
    return np.equal(problem.shape.n_codes, 0).astype(np.float64)


def _impute(problem: Problem, settings: Settings) -> Transformed:
    strategies: dict[str, Any] = {"mean": np.mean, "median": np.median, "zero": lambda known: 0}
    values = typical_values(problem, strategies[settings["strategy"]])
    # Adding a speck absorbs the values on which a later multiplication would underflow in SQL.
    absorb = Standardize(-_TINY * _is_number(problem), np.ones(len(values)))
    return _through(problem, Impute(values), absorb)


def _on_numbers(problem: Problem, scale: Standardize) -> Standardize:
    is_number = _is_number(problem)
    return Standardize(scale.center * is_number, np.where(is_number, scale.factor, 1))


def _scale(problem: Problem, settings: Settings) -> Transformed:
    trim = 0.05 if settings["robust"] else 0
    return _through(problem, _on_numbers(problem, scaler(problem.train.x, trim)))


def _min_max(problem: Problem, settings: Settings) -> Transformed:
    low, high = problem.train.x.min(axis=0), problem.train.x.max(axis=0)
    varies = high - low > _TINY
    # The ends stand in the function's body, so they are rounded outwards to be no row's values.
    step = 10 ** (np.floor(np.log10(np.where(varies, high - low, 1))) - 1)
    low, high = np.floor(low / step) * step, np.ceil(high / step) * step
    scale = Standardize(low * varies, varies / np.maximum(high - low, step))
    return _through(problem, _on_numbers(problem, scale), Link("relu"))


def _bin(problem: Problem, settings: Settings) -> Transformed:
    x, n_codes = problem.train.x, problem.shape.n_codes
    coders = [
        Select(np.array([n])) if n_codes[n] else Bin(n, bin_edges(column, max(2, settings["bins"])))
        for n, column in enumerate(x.T)
    ]
    own_code = Impute(np.array(_bin_codes(n_codes, settings)) - 1.0)
    coded = Node(own_code, tuple(Node(coder, problem.inputs) for coder in coders))
    return (coded,), own_code.apply(np.hstack([coder.apply(x) for coder in coders]))


def _bin_codes(n_codes: tuple[int, ...], settings: Settings) -> tuple[int, ...]:
    return tuple((n or max(2, settings["bins"])) + 1 for n in n_codes)


def _keep_best(problem: Problem, settings: Settings, merits: Floats) -> Transformed:
    count = max(1, math.ceil(settings["share"] * len(merits)))
    best = np.argsort(-np.nan_to_num(merits), kind="stable")[:count]
    return _through(problem, Select(np.sort(best)))


def _scaled_sample(problem: Problem) -> tuple[Floats, Floats]:
    """Some rows and their targets, centred and weighted for least squares."""
    rows = problem.train[: max(2000, _MAX_CELLS // problem.train.x.shape[1])]
    targets = centred_targets(problem)[: len(rows)] * rows.weight[:, None]
    return scaler(rows.x, 0).apply(rows.x), targets


def _select(problem: Problem, settings: Settings) -> Transformed:
    x, targets = _scaled_sample(problem)
    return _keep_best(problem, settings, ((x.T @ targets) ** 2).sum(axis=1))


def _select_chi2(problem: Problem, settings: Settings) -> Transformed:
    from sklearn.feature_selection import chi2

    train = problem.train
    classes = train.y if problem.task.has_classes else np.digitize(train.y, bin_edges(train.y, 4))
    return _keep_best(problem, settings, chi2(train.x * train.weight[:, None], classes)[0])


def _pca(problem: Problem, settings: Settings) -> Transformed:
    from sklearn.decomposition import PCA

    x = problem.train.x
    pca = PCA(min(settings["components"], *x.shape), random_state=problem.seed).fit(x)
    # Directions without variance hold only rounding errors, on which SQL and arrays differ.
    variances = pca.explained_variance_
    weights = pca.components_[: max(1, np.count_nonzero(variances > 1e-14 * variances[0]))].T
    weights = np.where(np.abs(weights) < _TINY, 0, weights)
    return _through(problem, Affine(weights, -pca.mean_ @ weights))


def _interactions(problem: Problem, settings: Settings) -> Transformed:
    """Adds the products that best explain what a linear fit leaves over."""
    x, targets = _scaled_sample(problem)
    columns = np.argsort(-((x.T @ targets) ** 2).sum(axis=1), kind="stable")[:_MAX_PAIRED_COLUMNS]
    x = x[:, columns]
    residuals = targets - x @ np.linalg.lstsq(x, targets)[0]
    merits = sum(((x.T * residual) @ x) ** 2 for residual in residuals.T[:20])
    merits = merits / ((x**2).T @ x**2 + 1e-9)
    pairs = np.transpose(np.triu_indices(len(columns)))
    best = np.argsort(-merits[pairs[:, 0], pairs[:, 1]], kind="stable")[: settings["pairs"]]
    products, values = _through(problem, Products(columns[pairs[best]]))
    return (*problem.inputs, *products), np.hstack([problem.train.x, values])


def _make_non_negative(problem: Problem, settings: Settings) -> Transformed:
    dense = replace(problem, valid=None).through(*STANDARDIZE.fit(problem, settings))
    shape = replace(problem.shape, n_codes=(0,) * dense.train.x.shape[1])
    return _min_max(replace(dense, shape=shape), settings)


_COMPLETE = Signal.CATEGORIES | Signal.NEGATIVE
_SHARE = {"share": Continuous(0.1, 1.0)}

UNIT_RANGE = Transformer(
    "unit_range",
    Signal.FEATURES,
    Signal.NON_NEGATIVE,
    _make_non_negative,
    max_rows=STANDARDIZE.max_rows,
)
TRANSFORMERS = {
    step.name: step
    for step in (
        Transformer(
            "impute",
            Signal.FEATURES,
            _COMPLETE,
            _impute,
            inherits=_COMPLETE,
            space={"strategy": Categorical(("median", "mean", "zero"))},
        ),
        Transformer(
            "missing_indicators",
            Signal.FEATURES,
            Signal.NON_NEGATIVE,
            lambda problem, settings: _through(problem, IsMissing()),
        ),
        Transformer(
            "scale",
            _COMPLETE,
            _COMPLETE,
            _scale,
            inherits=Signal.CATEGORIES,
            space={"robust": Categorical((False, True))},
        ),
        Transformer("min_max", _COMPLETE, Signal.CATEGORIES, _min_max, inherits=Signal.CATEGORIES),
        ONE_HOT,
        TARGET_ENCODE,
        Transformer(
            "bin",
            Signal.FEATURES,
            Signal.CATEGORIES,
            _bin,
            space={"bins": Discrete(3, 32, log=True)},
            codes=_bin_codes,
        ),
        Transformer("select", Signal.NUMBERS, Signal.NUMBERS, _select, Signal.NUMBERS, _SHARE),
        Transformer(
            "select_chi2", Signal.NON_NEGATIVE, Signal.NON_NEGATIVE, _select_chi2, space=_SHARE
        ),
        Transformer(
            "pca",
            Signal.COMPLETE_NUMBERS,
            Signal.COMPLETE_NUMBERS,
            _pca,
            space={"components": Discrete(2, 64, log=True)},
        ),
        Transformer(
            "interactions",
            Signal.COMPLETE_NUMBERS,
            Signal.COMPLETE_NUMBERS,
            _interactions,
            inherits=Signal.NEGATIVE,
            space={"pairs": Discrete(1, 64, log=True)},
        ),
        ORDER_LEVELS,
        STANDARDIZE,
        SQUASH,
        UNIT_RANGE,
    )
}
