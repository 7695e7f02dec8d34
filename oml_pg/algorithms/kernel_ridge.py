"""Ridge regression on a Gaussian kernel, in a space that it learns from its own gradients.

Each round stretches the directions along which the last fit changed most, and drops the flattest
(Radhakrishnan and others, "Mechanism for feature learning in neural networks", 2024).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from oml_pg.algorithms.base import Fit, Portfolio, Problem, define_algorithm
from oml_pg.algorithms.preprocessing.encoders import SQUASH, dense_max_rows
from oml_pg.algorithms.solvers.calibration import fit_logits, places_in_class
from oml_pg.algorithms.space import Continuous, Discrete, Settings, Space
from oml_pg.dataset import Batch, Floats
from oml_pg.model.cost import pivot_cost, weights_cost
from oml_pg.model.graph import Node
from oml_pg.model.operators import Affine, Gaussian

_PENALTIES = (30.0, 3.0, 0.3, 0.03, 3e-3, 3e-4)
_ROUNDS, _ROUND_ROWS, _ROUND_PIVOTS = 3, 1500, 300
_MAX_COLUMNS, _MAX_DIRECTIONS, _KEPT_VARIANCE = 200, 24, 0.99
_MAX_ROWS, _CHUNK_ROWS = 50_000, 2000
_ROWS_IN_A_PIVOT = 3
_COST_SHARE = 0.5  # The rest is for preparing the inputs, and for partners in a blend.

SPACE: Space = {
    # At 1, two typical rows are two deviations of the kernel apart.
    "kernel_width": Continuous(0.4, 4.0, log=True),
    "pivots": Discrete(100, 1000, log=True),
}
PORTFOLIO: Portfolio = [(1.0, 500), (2.0, 300)]


@dataclass(frozen=True)
class _Solution:
    projection: Floats
    kernel: Gaussian
    weights: Floats
    penalty: float
    loss: float
    root: Floats
    """The Cholesky factor of the normal equations."""

    def similarities(self, x: Floats) -> Floats:
        return self.kernel.apply(x @ self.projection)


def _fit(problem: Problem, settings: Settings) -> Fit:
    from sklearn.metrics.pairwise import rbf_kernel

    shape, n_columns = problem.shape, min(problem.train.x.shape[1], _MAX_COLUMNS)
    row_effort = settings["pivots"] * (1e-8 + 2e-11 * settings["pivots"])
    given, learned = problem.affordable_rows(row_effort, settings)
    means = np.average(shape.as_outputs(given.y), axis=0, weights=given.weight)
    train = replace(given, y=shape.as_outputs(given.y) - means)
    valid = problem.valid and replace(problem.valid, y=shape.as_outputs(problem.valid.y) - means)

    trials = list(_rounds(train[:_ROUND_ROWS], valid and valid[:1000], settings))
    rounds = len(trials) - 1 if valid is None else int(np.argmin([one.loss for one in trials]))
    projection = _without_flat_directions(trials[rounds].projection, train.x[:_ROUND_ROWS])
    per_pivot = pivot_cost(projection.shape[1]) + weights_cost(shape.n_outputs)
    share = 0.9 if valid is None else _COST_SHARE  # A refit is allowed what its trial cost.
    room = share * problem.limits.microseconds - weights_cost(int(np.count_nonzero(projection)))
    n_pivots = int(np.clip(room / per_pivot, 1, settings.get("fitted_pivots", settings["pivots"])))
    penalties = [settings["penalty"]] if valid is None else _PENALTIES
    best = _solve(train, valid and valid[:_CHUNK_ROWS], projection, n_pivots, penalties)

    output = Affine(np.eye(1), means)
    if shape.task.has_classes:
        # Class by class, or a rare one might have no row among them.
        (places, sizes), per_class = places_in_class(given.y), 20 + _CHUNK_ROWS // shape.n_classes
        used, weight = places < per_class, given.weight * np.maximum(1, sizes / per_class)
        output = fit_logits(_left_out_scores(best, train[used]), given.y[used], weight[used])
    scores = Affine(best.weights @ output.weights, output.bias)
    graph = Node(Affine(projection, np.zeros(projection.shape[1])), problem.inputs)
    per_round = 0.01 + 1e-8 * len(train.x[:_ROUND_ROWS]) * _ROUND_PIVOTS + 1e-9 * n_columns**3
    return Fit(
        problem.with_link(graph.then(best.kernel, scores)),
        lambda x: problem.linked(scores.apply(rbf_kernel(x @ projection, best.kernel.pivots, 1))),
        effort=per_round * len(trials) + row_effort * (len(train) + 2 * n_pivots),
        learned={
            **learned,
            "stretches": rounds,
            "round_penalty": trials[max(0, rounds - 1)].penalty,
            "penalty": best.penalty,
            "fitted_pivots": n_pivots,
        },
    )


def _rounds(train: Batch, valid: Batch | None, settings: Settings) -> Iterator[_Solution]:
    """Small fits, each in the space that the one before suggests."""
    penalties = [settings["round_penalty"]] if valid is None else _PENALTIES
    solution = None
    for _ in range(1 + (settings["stretches"] if valid is None else _ROUNDS)):
        some = train.x[: 2 * _ROUND_PIVOTS]
        projection = _steepest_directions(solution, some) if solution else _first_columns(train)
        spread = np.sqrt(2 * (train.x @ projection).var(axis=0).sum()) or 1.0
        projection = projection / (spread * settings["kernel_width"])
        yield (solution := _solve(train, valid, projection, _ROUND_PIVOTS, penalties))


def _first_columns(train: Batch) -> Floats:
    """Picks the columns most related to the target, since a round's work grows as their cube."""
    centred = train.x - train.x.mean(axis=0)
    relation = np.square(centred.T @ train.y).sum(axis=1) / (np.square(centred).sum(axis=0) + 1)
    chosen = np.sort(np.argsort(-relation, kind="stable")[:_MAX_COLUMNS])
    return np.asarray(np.arange(len(relation))[:, None] == chosen, np.float64)


def _solve(
    train: Batch, valid: Batch | None, projection: Floats, n_pivots: int, penalties: Sequence[float]
) -> _Solution:
    """The penalty falls for as long as the loss on `valid` does."""
    from scipy.linalg import cho_solve, cholesky

    kernel = Gaussian(_pivots(train.x[: 2 * _CHUNK_ROWS] @ projection, n_pivots), 1.0)
    among = kernel.apply(kernel.pivots)
    gram, moments = np.zeros_like(among), np.zeros((len(among), train.y.shape[1]))
    for start in range(0, len(train), _CHUNK_ROWS):
        rows = train[start : start + _CHUNK_ROWS]
        roots = np.sqrt(rows.weight)[:, None]
        near = kernel.apply(rows.x @ projection) * roots
        gram += near.T @ near
        moments += near.T @ (rows.y * roots)
    # Pivots may coincide, and large weights would magnify the evaluators' rounding.
    gram += np.eye(len(gram)) * (1e-7 + 1e-12 * gram.trace())
    near = among if valid is None else kernel.apply(valid.x @ projection)
    found: list[_Solution] = []
    for penalty in penalties:
        root = cholesky(gram + penalty * among, lower=True)
        weights, loss = cho_solve((root, True), moments), 0.0
        if valid is not None:
            loss = float(np.square(near @ weights - valid.y).sum(axis=1) @ valid.weight)
        if found and loss >= found[-1].loss:
            break
        found = [_Solution(projection, kernel, weights, penalty, loss, root)]
    return found[-1]


def _pivots(x: Floats, count: int) -> Floats:
    """Means of neighbouring rows, so that the model does not simply copy rows."""
    far = np.square(x).sum(axis=1) - 2 * x[:count] @ x.T
    size = min(_ROWS_IN_A_PIVOT, len(x))
    return np.asarray(x[np.argpartition(far, size - 1, axis=1)[:, :size]].mean(axis=1))


def _steepest_directions(solution: _Solution, x: Floats) -> Floats:
    near, pivots = solution.similarities(x), solution.kernel.pivots
    at, products = x @ solution.projection, np.zeros((pivots.shape[1],) * 2)
    for weights in solution.weights.T:
        gradients = near @ (weights[:, None] * pivots) - (near @ weights)[:, None] * at
        products += gradients.T @ gradients
    directions, sizes, _ = np.linalg.svd(solution.projection @ _root(products), full_matrices=False)
    if not sizes.any():
        return solution.projection
    directions[~solution.projection.any(axis=1)] = 0  # Or rounding would bring them into the SQL.
    return np.asarray((directions * np.sqrt(sizes / sizes[0]))[:, :_MAX_DIRECTIONS])


def _root(square: Floats) -> Floats:
    sizes, directions = np.linalg.eigh(square)
    return np.asarray(directions * np.sqrt(sizes.clip(0)))


def _without_flat_directions(projection: Floats, x: Floats) -> Floats:
    variances = (x @ projection).var(axis=0)
    order = np.argsort(-variances, kind="stable")
    last = np.searchsorted(variances[order].cumsum(), _KEPT_VARIANCE * variances.sum())
    return np.ascontiguousarray(projection[:, order[: last + 1]])


def _left_out_scores(solution: _Solution, rows: Batch) -> Floats:
    """What each training row would score, had the ridge not seen it."""
    from scipy.linalg import solve_triangular

    near = solution.similarities(rows.x)
    leverage = np.square(solve_triangular(solution.root, near.T, lower=True)).sum(axis=0)
    room = (1 - leverage * rows.weight).clip(1e-3)[:, None]
    return np.asarray(rows.y - (rows.y - near @ solution.weights) / room)


KERNEL_RIDGE = define_algorithm(
    "kernel_ridge",
    SQUASH,
    SPACE,
    PORTFOLIO,
    _fit,
    max_rows=lambda shape: min(_MAX_ROWS, dense_max_rows(shape)),
    tuning_gain=0.2,
    is_smooth=True,
)
