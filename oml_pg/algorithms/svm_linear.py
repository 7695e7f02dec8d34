"""A linear support vector machine."""

from oml_pg.algorithms.base import Fit, Portfolio, Problem, define_algorithm
from oml_pg.algorithms.preprocessing.encoders import STANDARDIZE
from oml_pg.algorithms.solvers.linear_svm import EPSILON, fit_margins, margins_effort
from oml_pg.algorithms.space import Continuous, Settings, Space
from oml_pg.model.graph import Node

SPACE: Space = {"complexity": Continuous(1e-3, 30.0, log=True), "epsilon": EPSILON}
PORTFOLIO: Portfolio = [{"complexity": 0.1, "epsilon": 0.1}]


def _fit(problem: Problem, settings: Settings) -> Fit:
    width = problem.train.x.shape[1]
    row_effort = margins_effort(problem, settings, width)
    train, learned = problem.affordable_rows(row_effort, settings)
    scores = fit_margins(problem, settings, train, width)
    return Fit(
        problem.with_link(Node(scores, problem.inputs)),
        lambda x: problem.linked(scores.apply(x)),
        effort=0.01 + row_effort * len(train),
        learned=learned,
    )


SVM_LINEAR = define_algorithm(
    "svm_linear", STANDARDIZE, SPACE, PORTFOLIO, _fit, tuning_gain=0.03, is_default=False
)
