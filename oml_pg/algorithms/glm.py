"""Linear and logistic regression by scikit-learn: plain, ridge, and on stepwise-selected terms."""

from dataclasses import replace

import numpy as np

from oml_pg.algorithms.base import Fit, Portfolio, Problem, define_algorithm, scikit_outputs
from oml_pg.algorithms.preprocessing.encoders import STANDARDIZE
from oml_pg.algorithms.solvers.signed_linear import fit_signed
from oml_pg.algorithms.solvers.term_selection import select_terms
from oml_pg.algorithms.space import Categorical, Continuous, Settings
from oml_pg.dataset import Shape
from oml_pg.model.graph import Node
from oml_pg.model.operators import Affine

# Keeps `glm` finite where columns are collinear or the classes are separable.
LEAST_PENALTY = 1e-4
_USUAL_PENALTY, _MOST_PENALTY = 3.0, 1000.0
MAX_NEWTON_WEIGHTS = 2000  # Newton's method holds their square in memory.
_MAX_NEWTON_WORK = 5e9  # Rows times that square, where the solver is ours to choose.
AT_OPTIMUM: Settings = {"solver": "precise"}
"""Standard errors hold only at the optimum, which the quicker solver stops short of."""


def _fit(problem: Problem, settings: Settings) -> Fit:
    if not settings.get("select_terms"):
        return fit_weights(problem, settings)
    terms, effort = select_terms(problem, settings)
    train = replace(problem.train, x=terms.of_rows(problem.train.x))
    fit = fit_weights(replace(problem, inputs=(terms.node(problem.inputs),), train=train), settings)
    return replace(fit, library=lambda x: fit.library(terms.of_rows(x)), effort=fit.effort + effort)


def fit_weights(problem: Problem, settings: Settings) -> Fit:
    from sklearn.linear_model import LogisticRegression, Ridge

    train, shape = problem.train, problem.shape
    penalty = settings.get("penalty", LEAST_PENALTY)
    pass_effort = 2e-4 + 1e-9 * len(train) * (train.x.shape[1] + 30) * shape.n_outputs**0.7
    passes = int(settings.get("passes", np.clip(problem.limits.effort / pass_effort, 20, 200)))
    if (signs := problem.signs).any():
        signed, n_passes = fit_signed(train, signs, penalty, shape.task.has_classes, passes)
        return Fit(
            problem.with_link(Node(signed, problem.inputs)),
            lambda x: problem.linked(signed.apply(x)),
            pass_effort * n_passes,
            {"passes": passes},
        )
    if shape.task.has_classes:
        model = LogisticRegression(C=1 / penalty, max_iter=passes)
        n_weights = train.x.shape[1] * shape.n_outputs
        solver, work = settings.get("solver"), len(train) * n_weights**2
        wants_newton = solver == "newton" or (solver == "precise" and work <= _MAX_NEWTON_WORK)
        if wants_newton and n_weights <= MAX_NEWTON_WEIGHTS:
            model.set_params(solver="newton-cholesky", tol=1e-8)
            pass_effort += 1e-10 * work
        elif solver == "precise":
            model.set_params(tol=1e-6)
        model.set_params(tol=settings.get("tolerance", model.tol))
        model.fit(train.x, train.y, sample_weight=train.weight)
        effort, learned = pass_effort * int(model.n_iter_.max()), {"passes": passes}
    else:
        model = Ridge(alpha=penalty).fit(train.x, train.y, sample_weight=train.weight)
        effort, learned = train.x.size * (1e-8 + 5e-11 * train.x.shape[1]), {}
    scores = Affine(np.atleast_2d(model.coef_).T, np.atleast_1d(model.intercept_))
    return Fit(
        problem.with_link(Node(scores, problem.inputs)),
        lambda x: scikit_outputs(model, x, shape.n_classes),
        effort,
        learned,
    )


def _ridge_portfolio(shape: Shape) -> Portfolio:
    """The penalties of a wide table suit columns that explain 80% and a third of the variance."""
    n_columns = len(shape.plain_features)
    penalties = (n_columns / 4, 2.0 * n_columns) if shape.is_wide else (_USUAL_PENALTY,)
    return [{"penalty": min(penalty, _MOST_PENALTY)} for penalty in penalties]


GLM = define_algorithm("glm", STANDARDIZE, {}, [{}], _fit, is_default=False)
GLM_RIDGE = define_algorithm(
    "glm_ridge",
    STANDARDIZE,
    {"penalty": Continuous(0.01, _MOST_PENALTY, log=True)},
    _ridge_portfolio,
    _fit,
    tuning_gain=0.03,
)


STEPWISE = define_algorithm(
    "stepwise",
    STANDARDIZE,
    {"criterion": Categorical(("bic", "aic"))},
    [{"criterion": "bic"}, {"criterion": "aic"}],
    lambda problem, settings: _fit(problem, {**AT_OPTIMUM, **settings, "select_terms": True}),
    tuning_gain=0.03,
    is_default=False,
)
