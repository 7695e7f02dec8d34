"""Support vector machines: linear, and on a low-rank (Nyström) form of the Gaussian kernel."""

from oml_pg.algorithms.base import Fit, Problem, define_algorithm
from oml_pg.algorithms.preprocessing.encoders import STANDARDIZE
from oml_pg.algorithms.solvers.linear_svm import EPSILON, fit_margins, margins_effort
from oml_pg.algorithms.space import Continuous, Discrete, Settings
from oml_pg.model.cost import pivot_cost, weights_cost
from oml_pg.model.graph import Node
from oml_pg.model.operators import Affine, Gaussian

_COST_SHARE = 0.8  # The rest is for preparing the inputs.


def _fit_linear(problem: Problem, settings: Settings) -> Fit:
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


def _fit_gaussian(problem: Problem, settings: Settings) -> Fit:
    from sklearn.kernel_approximation import Nystroem

    x = problem.train.x
    per_pivot = pivot_cost(x.shape[1]) + weights_cost(problem.shape.n_outputs)
    affordable = max(1, _COST_SHARE * problem.limits.microseconds / per_pivot)
    # A refit is allowed what its trial cost, which pays for that trial's pivots.
    affordable = max(affordable, settings.get("fitted_pivots", 0))
    n_pivots = int(min(len(x), settings["pivots"], affordable))
    row_effort = margins_effort(problem, settings, n_pivots)
    row_effort += n_pivots * (1e-8 + 5e-11 * (n_pivots + x.shape[1]))
    train, learned = problem.affordable_rows(row_effort, settings)

    gamma = float(1 / (settings["kernel_width"] ** 2 * max(x.var(axis=0).sum(), 1e-6)))
    kernel = Nystroem(gamma=gamma, n_components=n_pivots, random_state=problem.seed).fit(train.x)
    scores = fit_margins(problem, settings, train, n_pivots, kernel.transform)
    graph = Node(Gaussian(kernel.components_, gamma), problem.inputs)
    graph = graph.then(Affine(kernel.normalization_.T @ scores.weights, scores.bias))
    return Fit(
        problem.with_link(graph),
        lambda rows: problem.linked(scores.apply(kernel.transform(rows))),
        effort=0.01 + 1e-9 * n_pivots**3 + row_effort * len(train),
        learned={**learned, "fitted_pivots": n_pivots},
    )


SVM_LINEAR = define_algorithm(
    "svm_linear",
    STANDARDIZE,
    {"complexity": Continuous(1e-3, 30.0, log=True), "epsilon": EPSILON},
    [{"complexity": 0.1, "epsilon": 0.1}],
    _fit_linear,
    tuning_gain=0.03,
    is_default=False,
)
SVM_GAUSSIAN = define_algorithm(
    "svm_gaussian",
    STANDARDIZE,
    {
        "complexity": Continuous(0.03, 300.0, log=True),
        # At 1, two typical rows are two deviations of the kernel apart.
        "kernel_width": Continuous(0.3, 8.0, log=True),
        "pivots": Discrete(50, 600, log=True),
        "epsilon": EPSILON,
    },
    [(2.0, 1.5, 200, 0.1), (10.0, 1.0, 400, 0.1), (3.0, 3.5, 200, 0.1)],
    _fit_gaussian,
    tuning_gain=0.5,
    is_default=False,
)
