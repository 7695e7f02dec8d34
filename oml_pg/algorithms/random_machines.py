"""Random Machines (Ara, Maia, Louzada and Macêdo): bagged SVMs that each draw their kernel.

`docs/design/random-machines.md` has the method, and where this departs from its authors'.
"""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np

from oml_pg.algorithms.base import Fit, Portfolio, Problem, define_algorithm
from oml_pg.algorithms.preprocessing.encoders import SQUASH
from oml_pg.algorithms.solvers.calibration import calibrate, places_in_class
from oml_pg.algorithms.solvers.kernel_svm import (
    KERNELS,
    Machines,
    estimate_gamma,
    low_rank_machines,
)
from oml_pg.algorithms.solvers.linear_svm import EPSILON
from oml_pg.algorithms.space import Continuous, Discrete, Settings, Space
from oml_pg.dataset import Floats, Integers
from oml_pg.model.cost import cost, kernels_cost, weights_cost
from oml_pg.model.graph import Node, blend
from oml_pg.model.operators import Affine, Select
from oml_pg.model.pivots import Kernels

MEMBERS = 25
_BETA = 2
_VALIDATED_EVERY = 4
_MAX_SCORED_ROWS = 3000
_LEAST_CLASS_DRAWS = 20
_LEAST_DRAWS = 1000
_MEMBER_CELLS = 4_000_000

SPACE: Space = {
    "complexity": Continuous(0.1, 300.0, log=True),
    # At 1, the Gaussian and Laplacian kernels of two typical rows are 1 / e.
    "kernel_width": Continuous(0.2, 3.0, log=True),
    "pivots": Discrete(100, 1000, log=True),
    "epsilon": EPSILON,
}
PORTFOLIO: Portfolio = [(10.0, 1.0, 600, 0.1), (3.0, 0.5, 600, 0.1)]


@dataclass(frozen=True)
class _Member:
    kernel: int
    scores: Affine
    """From the kernel's columns to logits, or to the prediction."""
    error: float
    """The Brier score or the RMSE, on rows that it did not learn from."""


def kernel_probabilities(errors: Floats, classifies: bool) -> Floats:
    if not classifies:
        return member_weights(errors, classifies)
    merits = np.log((1 - errors).clip(1e-12) / errors).clip(0)
    return np.asarray(
        merits / merits.sum() if merits.any() else np.full_like(errors, 1 / len(errors))
    )


def member_weights(errors: Floats, classifies: bool) -> Floats:
    if classifies:
        weights = errors**-2.0
    else:
        spread = errors.std(ddof=1) if np.ptp(errors) > 1e-12 else 1.0
        weights = np.exp(-_BETA * (errors - errors.min()) / spread)
    return np.asarray(weights / weights.sum())


def mixed_probabilities(parts: Iterable[tuple[Settings, float]]) -> dict[str, float] | None:
    """By kernel, from what each trial of a blend learned and its weight. None for other models."""
    # In a pipeline, a step's number comes before the name.
    own = [
        (chances, weight)
        for learned, weight in parts
        for name, chances in learned.items()
        if name.rpartition("/")[2] == "kernel_probabilities"
    ]
    if not own:
        return None
    chances, weights = zip(*own, strict=True)
    return dict(zip(KERNELS, np.average(chances, 0, weights).tolist(), strict=True))


def _fit(problem: Problem, settings: Settings) -> Fit:
    train, classifies = problem.train, problem.task.has_classes
    n_members = settings.get("members", MEMBERS)
    machines = _set_up(problem, settings, n_members)
    n_pivots, n_outputs = len(machines.kernels.pivots), problem.shape.n_outputs
    draw_effort = (n_members + len(KERNELS)) * (n_pivots + 50) * (5e-8 + 6e-8 * n_outputs**0.6)
    affordable = max(_LEAST_DRAWS, problem.limits.effort / draw_effort) / len(train)
    row_share = min(1.0, settings.get("row_share", affordable))
    most_draws = max(_LEAST_DRAWS, _MEMBER_CELLS / (n_pivots * n_outputs**0.5))
    share = 1.0 if machines.is_exact else min(row_share, most_draws / len(train))

    # Every member has a seed of its own, so the order in which threads finish changes nothing.
    random, *own = np.random.default_rng(problem.seed).spawn(1 + n_members)
    with ThreadPoolExecutor(problem.limits.cores) as threads:
        if (chances := settings.get("kernel_probabilities")) is None:
            validate = partial(_fit_member, machines, *_validation_split(problem, share))
            errors = np.array([one.error for one in threads.map(validate, range(len(KERNELS)))])
            chances = kernel_probabilities(errors, classifies).tolist()
        drawn = np.ravel(random.choice(len(KERNELS), n_members, p=chances)).tolist()

        def bag(number: int) -> _Member | None:
            if number and problem.limits.is_overdue():
                return None
            return _fit_member(machines, *_bootstrap(problem, share, own[number]), drawn[number])

        members = [member for member in threads.map(bag, range(n_members)) if member]

    weights = member_weights(np.array([member.error for member in members]), classifies)
    if not (classifies and machines.is_exact):
        members, weights = _pooled(members, weights)

    def library(x: Floats) -> Floats:
        outputs = [problem.linked(m.scores.apply(machines.columns(m.kernel, x))) for m in members]
        return np.tensordot(weights, outputs, 1)

    return Fit(
        _graph(problem, machines.kernels, members, weights),
        library,
        effort=0.1 + 2e-9 * n_pivots**3 + draw_effort * share * len(train),
        learned={"row_share": row_share, "kernel_probabilities": tuple(chances)},
    )


def _set_up(problem: Problem, settings: Settings, n_members: int) -> Machines:
    """Exact if every row can be a pivot within the cost limit."""
    x, n_outputs = problem.train.x, problem.shape.n_outputs
    prepared = cost(Node(Select(np.empty(0, np.intp)), problem.inputs))

    def most_pivots(n_machines: int) -> int:
        fixed = prepared + n_machines * n_outputs * (0.2 + weights_cost(x.shape[1]))
        per_pivot = kernels_cost(x.shape[1]) + weights_cost(n_machines * n_outputs)
        affordable = (problem.limits.microseconds - fixed) / per_pivot
        return int(np.clip(affordable, 1, settings["pivots"]))

    n_pooled = len(KERNELS) - 1
    gamma = estimate_gamma(x, settings["kernel_width"])
    if len(x) <= most_pivots(n_members if problem.task.has_classes else n_pooled):
        return Machines(problem, settings, Kernels(x, gamma), bases=None)
    return low_rank_machines(problem, settings, gamma, most_pivots(n_pooled))


def _strata(problem: Problem) -> Floats:
    return problem.train.y if problem.task.has_classes else np.zeros(len(problem.train))


def _validation_split(problem: Problem, share: float) -> tuple[Integers, Floats]:
    """Three quarters of each class, or its share of them, with the weight of each row."""
    places, sizes = places_in_class(_strata(problem))
    wanted = np.maximum(share * sizes, np.minimum(sizes, _LEAST_CLASS_DRAWS))
    rows = np.flatnonzero((places % _VALIDATED_EVERY < _VALIDATED_EVERY - 1) & (places < wanted))
    return rows, (share * sizes / wanted)[rows]


def _bootstrap(
    problem: Problem, share: float, random: np.random.Generator
) -> tuple[Integers, Floats]:
    """The rows drawn and how much each counts. Class by class, so that none is lost."""
    strata, counts = _strata(problem), np.zeros(len(problem.train))
    for stratum in np.unique(strata):
        rows = np.flatnonzero(strata == stratum)
        n_draws = max(round(share * len(rows)), min(len(rows), _LEAST_CLASS_DRAWS))
        np.add.at(counts, random.choice(rows, n_draws), share * len(rows) / n_draws)
    return np.flatnonzero(counts), counts[counts > 0]


def _fit_member(machines: Machines, rows: Integers, counts: Floats, kernel: int) -> _Member:
    problem, scores = machines.problem, machines.fit(kernel, rows, counts)
    strata, is_out = _strata(problem), np.ones(len(problem.train), bool)
    is_out[rows] = False
    # A class with no row left over is judged on its own rows.
    left = np.flatnonzero(is_out | ~np.isin(strata, strata[is_out]))
    firsts = np.unique(strata[left], return_index=True)[1]
    judged = problem.train[np.union1d(left[:_MAX_SCORED_ROWS], left[firsts])]
    outputs = scores.apply(machines.columns(kernel, judged.x))
    if not problem.task.has_classes:
        error = np.average((outputs[:, 0] - judged.y) ** 2, weights=judged.weight) ** 0.5
        return _Member(kernel, scores, error)
    logits = calibrate(judged, lambda x: outputs, lambda rows: scores.apply, n_parameters=0)
    actual = problem.shape.as_outputs(judged.y)
    misses = ((problem.linked(logits.apply(outputs)) - actual) ** 2).sum(axis=1)
    # Halved, the sum over all classes is what one class gives where there are two.
    brier = np.average(misses, weights=judged.weight) / min(2, outputs.shape[1])
    calibrated = Affine(scores.weights @ logits.weights, logits.apply(scores.bias))
    return _Member(kernel, calibrated, max(brier, 0.5 / (len(judged) + 1)))


def _pooled(members: Sequence[_Member], weights: Floats) -> tuple[list[_Member], Floats]:
    """One machine for each kernel, so that scoring costs the same for any number of members."""
    pools, totals = [], []
    for kernel in sorted({member.kernel for member in members}):
        places = [place for place, member in enumerate(members) if member.kernel == kernel]
        mean = partial(np.average, axis=0, weights=weights[places])
        own = [members[place].scores for place in places]
        scores = Affine(mean([one.weights for one in own]), mean([one.bias for one in own]))
        pools.append(_Member(kernel, scores, np.nan))
        totals.append(weights[places].sum())
    return pools, np.array(totals)


def _graph(problem: Problem, kernels: Kernels, members: Sequence[_Member], weights: Floats) -> Node:
    shared = Node(kernels, problem.inputs)
    blocks = np.arange(shared.width).reshape(len(KERNELS) - 1, -1)
    sources = [problem.inputs, *((shared.then(Select(block)),) for block in blocks)]
    parts = [problem.with_link(Node(m.scores, sources[m.kernel])) for m in members]
    return blend(parts, weights.tolist())


# Without SQUASH, one outlier in a new row would make the polynomial members explode.
RANDOM_MACHINES = define_algorithm(
    "random_machines", SQUASH, SPACE, PORTFOLIO, _fit, tuning_gain=0.5, is_default=False
)
