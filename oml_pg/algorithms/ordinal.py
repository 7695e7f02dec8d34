"""Ordinal regression by proportional odds: one score a row, and a cut between each two ranks."""

import numpy as np

from oml_pg.algorithms.base import Fit, Portfolio, Problem, define_algorithm
from oml_pg.algorithms.preprocessing.encoders import STANDARDIZE, bin_edges
from oml_pg.algorithms.space import Continuous, Settings, Space
from oml_pg.dataset import Batch, Floats, Integers
from oml_pg.model.graph import Node
from oml_pg.model.operators import Affine, Link

MAX_NUMBER_RANKS = 50
_DOUBT = 1e-9  # Keeps a difference of two rounded probabilities above 0.

SPACE: Space = {"penalty": Continuous(0.001, 1000.0, log=True)}
PORTFOLIO: Portfolio = [{"penalty": 1.0}]


def _fit(problem: Problem, settings: Settings) -> Fit:
    from scipy.special import expit

    train, shape = problem.train, problem.shape
    ranks, outputs = _ranked_classes(problem) if shape.task.has_classes else _ranked_numbers(train)
    weights, cuts, n_passes = _maximize_likelihood(problem, ranks, settings["penalty"])
    graph = Node(Affine(weights[:, None], np.zeros(1)), problem.inputs).then(
        Affine(np.ones((1, len(cuts))), -cuts),
        Link("sigmoid"),  # The chance of a rank above each cut.
        Affine(np.diff(outputs, axis=0), outputs[0]),
    )

    def library(x: Floats) -> Floats:
        up_to = expit(cuts - (x @ weights)[:, None])
        return np.asarray(np.diff(up_to, axis=1, prepend=0, append=1) @ outputs)

    return Fit(graph, library, n_passes * (2e-4 + 2e-9 * len(train) * (train.x.shape[1] + 60)))


def _ranked_classes(problem: Problem) -> tuple[Integers, Floats]:
    """Each row's rank, and the model's outputs for a row that is sure to have each rank."""
    train, n_classes = problem.train, problem.shape.n_classes
    is_known = problem.shape.has_ordered_classes or n_classes == 2
    order = np.arange(n_classes) if is_known else _learn_order(train, n_classes)
    outputs = np.eye(n_classes)[order] * (1 - _DOUBT) + _DOUBT / n_classes
    return np.argsort(order)[train.y.astype(np.intp)], outputs[:, -problem.shape.n_outputs :]


def _learn_order(train: Batch, n_classes: int) -> Integers:
    """The classes along Fisher's first discriminant. The model is the same in either direction."""
    x = train.x - np.average(train.x, axis=0, weights=train.weight)
    weighted, classes = x * train.weight[:, None], train.y.astype(np.intp)
    sums, sizes = np.zeros((n_classes, x.shape[1])), np.sqrt(np.bincount(classes, train.weight))
    np.add.at(sums, classes, weighted)
    sums /= sizes[:, None]
    between = sums @ np.linalg.solve(x.T @ weighted + np.eye(x.shape[1]), sums.T)
    return np.argsort(np.linalg.eigh(between)[1][:, -1] / sizes, kind="stable")


def _ranked_numbers(train: Batch) -> tuple[Integers, Floats]:
    """Many values are grouped, and a group stands for its mean."""
    groups = np.searchsorted(bin_edges(train.y, MAX_NUMBER_RANKS), train.y)
    ranks = np.unique(groups, return_inverse=True)[1]
    means = np.bincount(ranks, train.weight * train.y) / np.bincount(ranks, train.weight)
    return ranks, means[:, None]


def _maximize_likelihood(
    problem: Problem, ranks: Integers, penalty: float
) -> tuple[Floats, Floats, int]:
    """The weights, the rising cuts, and the passes over the rows that they took."""
    from scipy.optimize import minimize
    from scipy.special import expit, log_expit, logit

    x, weight = problem.train.x, problem.train.weight
    width, total, n_cuts = x.shape[1], weight.sum(), int(ranks.max())
    if not n_cuts:
        return np.zeros(width), np.empty(0), 1

    def cuts_of(parameters: Floats) -> Floats:
        """The first cut, then the logarithm of each gap, so that the cuts always rise."""
        return np.append(parameters[width], np.exp(parameters[width + 1 :])).cumsum()

    def loss_and_gradient(parameters: Floats) -> tuple[float, Floats]:
        weights, edges = parameters[:width], np.hstack([-np.inf, cuts_of(parameters), np.inf])
        score, gaps = x @ weights, np.diff(edges)
        low, high = edges[ranks] - score, edges[ranks + 1] - score
        # expit(high) - expit(low), in a form that loses no digits in the tails.
        logs = log_expit(high) + log_expit(-low) + np.log(-np.expm1(-gaps))[ranks]
        by_gap = (1 / np.expm1(gaps))[ranks]
        by_high, by_low = weight * (expit(-high) + by_gap), -weight * (expit(low) + by_gap)
        by_cut = np.bincount(ranks, by_high)[:-1] + np.bincount(ranks, by_low)[1:]
        by_step = by_cut[::-1].cumsum()[::-1] * np.append(1, gaps[1:-1])
        gradient = np.append(penalty * weights + (by_high + by_low) @ x, -by_step)
        return (penalty * weights @ weights / 2 - weight @ logs) / total, gradient / total

    def stop_when_overdue(parameters: Floats) -> None:
        if problem.limits.is_overdue():
            raise StopIteration

    cuts = logit((np.bincount(ranks, weight).cumsum()[:-1] / total).clip(1e-12, 1 - 1e-12))
    found = minimize(
        loss_and_gradient,
        np.hstack([np.zeros(width), cuts[0], np.log(np.diff(cuts).clip(1e-8))]),
        jac=True,
        method="L-BFGS-B",
        bounds=[(None, None)] * (width + 1) + [(-20, 5)] * (n_cuts - 1),
        callback=stop_when_overdue,
        options={"maxiter": 300, "ftol": 1e-11},
    )
    return found.x[:width], cuts_of(found.x), found.nfev


ORDINAL = define_algorithm(
    "ordinal", STANDARDIZE, SPACE, PORTFOLIO, _fit, tuning_gain=0.03, is_default=False
)
