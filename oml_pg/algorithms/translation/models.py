"""The last step of a pipeline. Each translator takes the step, its columns and sample rows."""

from collections.abc import Callable
from typing import Any

import numpy as np

from oml_pg.algorithms.anomalies.isolation import isolation_graph
from oml_pg.algorithms.nn import layers_graph
from oml_pg.algorithms.solvers.scikit_trees import join_trees
from oml_pg.algorithms.translation import boosting
from oml_pg.algorithms.translation.boosting import EXP, to_probabilities
from oml_pg.algorithms.translation.columns import Column, completed, for_trees
from oml_pg.dataset import Floats
from oml_pg.errors import OptionError
from oml_pg.model.graph import Node
from oml_pg.model.operators import Affine

_LINKS = {"identity": "linear", "logistic": "sigmoid"}


def _require_one_target(n_targets: int) -> None:
    if n_targets != 1:
        raise OptionError(f"It predicts {n_targets} targets, and a model has one.")


def _linear(step: Any, columns: list[Column], rows: Floats | None) -> Node:
    coef = step.coef_.toarray() if hasattr(step.coef_, "toarray") else step.coef_
    weights = np.array(np.atleast_2d(coef).T, float)
    bias = np.full(weights.shape[1], step.intercept_, float)
    scores = Node(Affine(weights, bias), completed(columns, rows))
    if hasattr(step, "classes_"):
        return to_probabilities(scores)
    _require_one_target(scores.width)
    return scores


def _generalized(step: Any, columns: list[Column], rows: Floats | None) -> Node:
    is_log = type(step._base_loss.link).__name__ == "LogLink"
    return _linear(step, columns, rows).then(*(EXP if is_log else ()))


def _stochastic(step: Any, columns: list[Column], rows: Floats | None) -> Node:
    if step.loss != "log_loss" or len(step.classes_) > 2:
        raise OptionError("It is translated only for two classes, with loss='log_loss'.")
    return _linear(step, columns, rows)


def _forest(step: Any, columns: list[Column], rows: Floats | None) -> Node:
    _require_one_target(step.n_outputs_)
    members = getattr(step, "estimators_", [step])
    summed = Node(join_trees(members, len(getattr(step, "classes_", ()))), for_trees(columns))
    return summed.then(Affine(np.eye(summed.width) / len(members), np.zeros(summed.width)))


def _network(step: Any, columns: list[Column], rows: Floats | None) -> Node:
    if step.out_activation_ != "softmax":
        _require_one_target(step.n_outputs_)
    pairs = zip(step.coefs_, step.intercepts_, strict=True)
    layers = [Affine(weights.astype(float), bias.astype(float)) for weights, bias in pairs]
    activations = [_LINKS.get(step.activation, step.activation)] * (len(layers) - 1)
    scores = layers_graph(layers, activations, completed(columns, rows))
    if hasattr(step, "classes_"):
        return to_probabilities(scores)
    return scores.then(*EXP) if step.out_activation_ == "exp" else scores


_LINEAR = (
    *("LinearRegression", "Ridge", "RidgeCV", "Lasso", "LassoCV", "ElasticNet", "ElasticNetCV"),
    *("Lars", "LassoLars", "BayesianRidge", "ARDRegression", "HuberRegressor", "LinearSVR"),
    *("QuantileRegressor", "TheilSenRegressor", "SGDRegressor"),
    *("LogisticRegression", "LogisticRegressionCV", "LinearDiscriminantAnalysis"),
)
_FAMILIES = {
    **dict.fromkeys(("DecisionTree", "ExtraTree", "RandomForest", "ExtraTrees"), _forest),
    "GradientBoosting": boosting.translate_gradient_boosting,
    "HistGradientBoosting": boosting.translate_histogram_boosting,
    "LGBM": boosting.translate_lightgbm,
    "MLP": _network,
}
MODELS: dict[str, Callable[[Any, list[Column], Floats | None], Node]] = {
    **dict.fromkeys(_LINEAR, _linear),
    **dict.fromkeys(("PoissonRegressor", "GammaRegressor", "TweedieRegressor"), _generalized),
    **{name + task: f for name, f in _FAMILIES.items() for task in ("Classifier", "Regressor")},
    "IsolationForest": lambda step, columns, rows: isolation_graph(step, for_trees(columns)),
    "SGDClassifier": _stochastic,
    "Booster": boosting.translate_lightgbm,
}
"""By class name."""
