"""Bayesian linear regression, fitted by scikit-learn, with its posterior predictive quantiles."""

import numpy as np

from oml_pg.algorithms.base import Fit, Problem, define_algorithm, scikit_outputs
from oml_pg.algorithms.preprocessing.encoders import STANDARDIZE
from oml_pg.algorithms.space import Continuous, Settings
from oml_pg.errors import DataError
from oml_pg.model.graph import Node
from oml_pg.model.operators import Affine
from oml_pg.model.quantiles import NormalQuantile

MAX_TERMS = 3000  # The posterior takes the square of this.


def _fit(problem: Problem, settings: Settings) -> Fit:
    from sklearn.linear_model import BayesianRidge

    train, strength = problem.train, settings["prior_strength"]
    if (width := train.x.shape[1]) > MAX_TERMS:
        raise DataError(
            f"bayesian_linear takes {MAX_TERMS:,} terms, and the columns give {width:,}. "
            "Use fewer columns, or glm_ridge."
        )
    center = np.average(train.x, axis=0, weights=train.weight)
    model = BayesianRidge(lambda_1=strength, lambda_2=strength)
    model.fit(train.x - center, train.y, sample_weight=train.weight / train.weight.mean())
    variances, axes = np.linalg.eigh(model.sigma_)
    root = axes * np.sqrt(variances.clip(0))
    root[np.abs(root) < 1e-30] = 0  # SQL would underflow.
    mean = Affine(model.coef_[:, None], np.array([model.intercept_ - center @ model.coef_]))
    posterior = NormalQuantile(center, root, float(1 / model.alpha_), level=0.5)
    return Fit(
        Node(posterior, (Node(mean, problem.inputs), *problem.inputs)),
        lambda x: scikit_outputs(model, x - center, 0),
        effort=0.01 + train.x.size * (5e-8 + 5e-10 * width) + 1e-9 * width**3,
    )


BAYESIAN_LINEAR = define_algorithm(
    "bayesian_linear",
    STANDARDIZE,
    # The rows decide the penalty. This is how firmly a prior holds the weights' precision near 1.
    {"prior_strength": Continuous(1e-6, 10.0, log=True)},
    [{"prior_strength": 1e-6}],
    _fit,
    tuning_gain=0.01,
    is_default=False,
    does_classification=False,
)
