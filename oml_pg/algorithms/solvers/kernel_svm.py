"""One support vector machine with one of four kernels: exact, or on a few shared pivots."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from oml_pg.algorithms.base import Problem
from oml_pg.algorithms.solvers.linear_svm import solve_margins
from oml_pg.algorithms.space import Settings
from oml_pg.dataset import Batch, Floats, Integers
from oml_pg.model.operators import Affine
from oml_pg.model.pivots import Kernels

KERNELS = ("linear", "polynomial", "gaussian", "laplacian")

_ROWS_FOR_GAMMA = 1000
_ROWS_PER_PIVOT = 20
_FIRST_PIVOTS = 200
_LEAST_EIGENVALUE = 1e-8  # Of the largest.
_MAX_STEPS_PER_ROW = 200


def estimate_gamma(x: Floats, width: float) -> float:
    """At a width of 1, the inverse of the median squared distance between rows that differ."""
    from scipy.spatial.distance import pdist

    distances = pdist(x[:_ROWS_FOR_GAMMA], "sqeuclidean")
    distances = distances[distances > 1e-12]
    return float(1 / (width**2 * (np.median(distances) if len(distances) else 1)))


def low_rank_machines(
    problem: Problem, settings: Settings, gamma: float, n_pivots: int
) -> "Machines":
    """The pivots are cluster centres, drawn towards the rows that a first machine gets wrong.

    Those are the rows that the exact form would keep as support vectors.
    """
    from sklearn.cluster import KMeans

    rows = problem.train[: _ROWS_PER_PIVOT * n_pivots]
    distinct, copy_of = np.unique(rows.x, axis=0, return_inverse=True)

    def on(pivots: Floats) -> Machines:
        kernels = Kernels(pivots, gamma)
        return Machines(problem, settings, kernels, _bases(kernels))

    if len(distinct) <= n_pivots:
        return on(distinct)
    first, kernel = on(rows.x[: min(n_pivots, _FIRST_PIVOTS)]), KERNELS.index("laplacian")
    fitted = np.union1d(np.arange(len(rows)), problem.first_of_each_class)
    scores = first.fit(kernel, fitted, np.ones(len(fitted))).apply(first.columns(kernel, rows.x))
    if problem.task.has_classes:
        signs = 2 * problem.shape.as_outputs(rows.y) - 1
        losses = (1 - signs * scores).clip(0).max(axis=1)
    else:
        losses = np.abs(scores[:, 0] - rows.y)
        # At a typical distance from the tube, the squared loss then pulls as the plain one does.
        typical = max(0.05, losses.mean() - settings["epsilon"])
        settings = {**settings, "complexity": settings["complexity"] / (2 * typical)}
    pull = np.bincount(copy_of.ravel(), rows.weight * (losses + 0.05 * losses.mean() + 1e-12))
    clusters = KMeans(n_pivots, init="random", n_init=1, max_iter=10, random_state=problem.seed)
    return on(clusters.fit(distinct, sample_weight=pull).cluster_centers_)


def _bases(kernels: Kernels) -> list[Floats]:
    """Nyström's maps from a kernel's columns to numbers whose plain product is about the kernel."""
    bases = [np.sqrt(2 * kernels.gamma) * np.eye(kernels.pivots.shape[1])]
    for block in range(len(KERNELS) - 1):
        values, vectors = np.linalg.eigh(kernels.block(kernels.pivots, block))
        kept = values > _LEAST_EIGENVALUE * values[-1]
        bases.append(vectors[:, kept] / np.sqrt(values[kept]))
    return bases


@dataclass(frozen=True)
class Machines:
    """Fits machines on rows of `problem.train`. In the exact form, those rows are the pivots."""

    problem: Problem
    settings: Settings
    kernels: Kernels
    bases: list[Floats] | None
    """For each kernel, its low-rank map. The exact form has none."""

    @property
    def is_exact(self) -> bool:
        return self.bases is None

    def columns(self, kernel: int, x: Floats) -> Floats:
        """What a machine with this kernel is linear in."""
        return self.kernels.block(x, kernel - 1) if kernel else x

    def fit(self, kernel: int, rows: Integers, counts: Floats) -> Affine:
        """From `columns` to a margin for each class, or to the prediction."""
        drawn = self.problem.train[rows]
        drawn = replace(drawn, weight=drawn.weight * counts)
        if self.bases is None:
            return self._fit_exact(kernel, rows, drawn)
        basis = self.bases[kernel]
        drawn = replace(drawn, x=self.columns(kernel, drawn.x) @ basis)
        margins = solve_margins(self.problem, {"tolerance": 1e-3, **self.settings}, drawn)
        return Affine(basis @ margins.weights, margins.bias)

    def _fit_exact(self, kernel: int, rows: Integers, drawn: Batch) -> Affine:
        from sklearn.svm import SVC, SVR

        scaled, shape = 2 * self.kernels.gamma * drawn.x.T, self.problem.shape
        gram = self.columns(kernel, drawn.x)[:, rows] if kernel else drawn.x @ scaled
        machine: Any = SVC() if shape.task.has_classes else SVR(epsilon=self.settings["epsilon"])
        machine.set_params(
            kernel="precomputed",
            C=self.settings["complexity"],
            max_iter=_MAX_STEPS_PER_ROW * max(100, len(rows)),
        )
        targets = shape.as_outputs(drawn.y).T
        duals, bias = np.zeros((len(self.problem.train), len(targets))), np.empty(len(targets))
        for output, y in enumerate(targets):
            machine.fit(gram, y, sample_weight=drawn.weight)
            duals[rows[machine.support_], output] = machine.dual_coef_[0]
            bias[output] = machine.intercept_[0]
        return Affine(duals if kernel else scaled @ duals[rows], bias)
