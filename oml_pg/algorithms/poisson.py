"""Poisson regression with a log link, fitted by scikit-learn on the target in its own unit."""

import numpy as np

from oml_pg.algorithms.base import Fit, Problem, define_algorithm
from oml_pg.algorithms.glm import LEAST_PENALTY, MAX_NEWTON_WEIGHTS
from oml_pg.algorithms.preprocessing.encoders import STANDARDIZE
from oml_pg.algorithms.space import Settings
from oml_pg.dataset import Floats
from oml_pg.errors import DataError
from oml_pg.model.graph import Node
from oml_pg.model.operators import LARGEST_LOGIT, Affine, Link, Operator, apply_all

_ROUNDING = 1e-12


def require_counts(lowest: float) -> None:
    if lowest < 0:
        raise DataError(
            f"poisson needs a target of 0 or more, and this one goes down to {lowest:g}. "
            "Filter those rows out, or choose another algorithm."
        )


def _fit(problem: Problem, settings: Settings) -> Fit:
    from sklearn.linear_model import PoissonRegressor

    train, width = problem.train, problem.train.x.shape[1]
    counts = apply_all(problem.restore, train.y[:, None])[:, 0]
    rounding = _ROUNDING * np.abs(counts).max()
    require_counts(counts.min() if counts.min() < -rounding else 0)
    # In units of the mean, so that the penalty and the tolerance mean the same for any target.
    mean = max(float(np.average(counts, weights=train.weight)), 1e-100)
    model = PoissonRegressor(
        alpha=settings.get("penalty", LEAST_PENALTY) / train.weight.sum(),
        solver="newton-cholesky" if width <= MAX_NEWTON_WEIGHTS else "lbfgs",
        tol=1e-8,
    )
    model.fit(train.x, (counts / mean).clip(_ROUNDING), sample_weight=train.weight)
    # The floor keeps a prediction above 0 through the rounding of `restore`.
    to_target = [Link("exp"), Affine(np.array([[mean]]), np.array([_ROUNDING * mean]))]
    to_target.extend(map(_inverse, reversed(problem.restore)))
    scores = Affine(model.coef_[:, None], np.array([model.intercept_]))

    def predicted(x: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return np.asarray(model.predict(x).clip(0, np.exp(LARGEST_LOGIT))[:, None])

    return Fit(
        Node(scores, problem.inputs).then(*to_target),
        lambda x: apply_all(to_target[1:], predicted(x)),
        effort=0.01 + model.n_iter_ * train.x.size * (1e-8 + 1e-10 * width),
    )


def _inverse(operator: Operator) -> Operator:
    if isinstance(operator, Affine):
        return Affine(1 / operator.weights, -operator.bias / operator.weights[0])
    return Link("log1p")


POISSON = define_algorithm(
    "poisson", STANDARDIZE, {}, [{}], _fit, is_default=False, does_classification=False
)
