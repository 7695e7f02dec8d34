"""Boosted trees that start from a linear model, and may split on differences of columns.

Trees draw a slope, or a ratio of two columns, only as many small steps. The linear start and the
differences give them both at once.
"""

from dataclasses import replace

import numpy as np

from oml_pg.algorithms import gbm
from oml_pg.algorithms.base import Fit, Limits, Portfolio, Problem, define_algorithm
from oml_pg.algorithms.glm import fit_weights
from oml_pg.algorithms.preprocessing.encoders import (
    SQUASH,
    UNCHANGED,
    dense_max_rows,
    order_levels,
    scaler,
    width_for_trees,
)
from oml_pg.algorithms.space import Categorical, Continuous, Settings, Space
from oml_pg.dataset import Batch, Floats, Shape
from oml_pg.metrics.table import Loss
from oml_pg.model.graph import Node, evaluate
from oml_pg.model.operators import Affine, Link, Select
from oml_pg.model.transforms import Curves, Rescale

_SURVEYED_ROWS, _LINEAR_CELLS = 5000, 1_000_000
_MAX_CELLS = 24_000_000
_FEW_VALUES = 4
_MAX_COMPARED, _MAX_DIFFERENCES, _LEAST_CORRELATION = 200, 40, 0.4
_PENALTY, _PASSES = 3.0, 40
_TRUST_IN_LOGITS = 0.7  # Trees add confidence readily, and take it away slowly.
_TWEEDIE_POWER, _BEYOND = 1.3, 0.2
_TWEEDIE = {"objective": "tweedie", "tweedie_variance_power": _TWEEDIE_POWER, "metric": "l2"}
_SWITCH = Categorical((False, True))

SPACE: Space = {
    **gbm.SPACE,
    "path_smooth": Continuous(0.1, 50.0, log=True),
    "linear_start": _SWITCH,
    "differences": _SWITCH,
    "log_link": Categorical((False, True), regression_only=True),
}


def _portfolio(shape: Shape) -> Portfolio:
    few, leaves, more, many = (gbm.usual_leaves(shape, factor) for factor in (0.4, 1, 1.5, 2))
    few, floor = max(3, few), int(np.clip(shape.n_rows // 40, 2, 20))
    # On more columns than it has rows for, a linear start fits the noise.
    is_long = not shape.is_wide
    return [
        (0.07, leaves, min(5, floor), 0.4, 1.0, 1.0, False, 30.0, is_long, True, False),
        (0.07, more, max(2, floor // 4), 0.9, 1.0, 0.3, True, 0.1, False, False, False),
        (0.07, few, min(5, floor), 0.8, 1.0, 1.0, False, 30.0, True, False, True),
        (0.05, many, 2, 0.8, 1.0, 10.0, False, 20.0, False, True, True),
        (0.07, leaves, 2, 0.3, 1.0, 10.0, True, 5.0, True, False, False),
        (0.04, leaves, 2, 0.5, 1.0, 10.0, False, 5.0, False, True, True),
        (0.07, many, floor, 0.8, 0.7, 10.0, False, 5.0, True, False, False),
    ]


def _fit(problem: Problem, settings: Settings) -> Fit:
    nodes, x = order_levels(problem, {}, indicators=True)
    if settings["differences"] and (differences := _differences(problem)):
        # Rounded, so that no threshold falls where the evaluators' last digits could part.
        more = evaluate(differences, problem.train.x).round(6)
        nodes, x = (*nodes, differences), np.hstack([x, more])
    objective, effort = gbm.usual_objective(problem), 1e-7 * x.size
    in_means = _in_means(problem) if settings.get("log_link") else None
    if in_means:
        problem = replace(
            problem,
            train=_rescaled(problem.train, in_means),
            valid=problem.valid and _rescaled(problem.valid, in_means),
        )
        back = Affine(1 / in_means.weights, -in_means.bias / in_means.weights[0])
        objective = gbm.Objective(_TWEEDIE, (Link("exp"), back))
    # The start in logs has no solver that keeps signs.
    if settings["linear_start"] and not (in_means and any(problem.shape.monotone)):
        start, scores, spent = _linear_start(problem, in_logs=bool(in_means))
        nodes, x, effort = (*nodes, start), np.hstack([x, scores]), effort + spent
        objective = replace(objective, has_start=True)
    # On a small table, finer bins cost time and gain nothing.
    settings = {"max_bin": int(np.clip(len(x) // 10, 63, 255)), **settings}
    fit = gbm.boost(problem.through(nodes, x), settings, objective)
    return replace(
        fit,
        library=lambda rows: fit.library(evaluate(nodes, rows)),
        effort=fit.effort + effort,
        learned={**fit.learned, "log_link": bool(in_means)},
    )


def _in_means(problem: Problem) -> Affine | None:
    """Gives the target as a multiple of its mean, if it is never negative.

    A refit keeps its trial's link, so that it stays the model that was scored.
    """
    if problem.loss is not Loss.SQUARED or len(problem.restore) != 1:
        return None
    (restore,) = problem.restore
    assert isinstance(restore, Affine)
    values = restore.apply(problem.train.y[:, None])
    seen = values if problem.valid is None else restore.apply(problem.valid.y[:, None])
    has_negatives = min(values.min(), seen.min()) < -1e-9 * values.max()
    if values.mean() <= 0 or (has_negatives and problem.valid is not None):
        return None
    return Affine(restore.weights / values.mean(), restore.bias / values.mean())


def _rescaled(rows: Batch, in_means: Affine) -> Batch:
    return replace(rows, y=in_means.apply(rows.y[:, None])[:, 0].clip(0))


def _linear_start(problem: Problem, in_logs: bool) -> tuple[Node, Floats, float]:
    """Its node, its scores for the training rows, and the effort that it took."""
    from sklearn.linear_model import TweedieRegressor

    n_dense = dense_max_rows(problem.shape)
    first = replace(problem, train=problem.first_rows(n_dense), valid=None)
    nodes, x = SQUASH.fit(first, {})
    dense = first.through(nodes, x)

    def scores_of(linear: Affine) -> Floats:
        later = evaluate(Node(linear, nodes), problem.train.x[n_dense:])
        return np.vstack([linear.apply(x[:n_dense]), later])

    row_effort = x.shape[1] * problem.shape.n_outputs**0.5 / _LINEAR_CELLS
    rows = replace(dense, limits=Limits(np.inf, 1)).affordable_rows(row_effort, {})[0]
    if not in_logs:
        settings = {"penalty": _PENALTY, "passes": _PASSES}
        fit = fit_weights(replace(dense, train=rows), settings)
        linear = (fit.graph.inputs[0] if problem.task.has_classes else fit.graph).operator
        assert isinstance(linear, Affine)
        trust = _TRUST_IN_LOGITS if problem.task.has_classes else 1
        linear = Affine(trust * linear.weights, trust * linear.bias)
        return Node(linear, nodes), scores_of(linear), fit.effort
    model = TweedieRegressor(
        power=_TWEEDIE_POWER, alpha=_PENALTY / len(rows), link="log", max_iter=_PASSES
    ).fit(rows.x, rows.y, sample_weight=rows.weight)
    linear = Affine(model.coef_[:, None], np.array([model.intercept_]))
    scores = scores_of(linear)
    # Under exp, a far-out row would get an absurd prediction.
    ends = np.array([scores.min() - _BEYOND, scores.max() + _BEYOND])
    clamped = Node(linear, nodes).then(Curves(0, ends, ends[:, None]))
    return clamped, scores, 0.01 + 4e-8 * rows.x.size


def _max_rows(shape: Shape) -> int:
    width = width_for_trees(shape) + min(shape.n_features, _MAX_DIFFERENCES)
    return int(shape.scale * _MAX_CELLS / width)


def _differences(problem: Problem) -> Node | None:
    """Of the numbers that go together most. Skewed ones are in logs, which makes theirs ratios."""
    x = problem.train.x[:_SURVEYED_ROWS]
    known = [column[~np.isnan(column)] for column in x.T]
    # A difference of two constrained columns could go either way.
    numbers = [
        place
        for place, (n_codes, sign) in enumerate(
            zip(problem.shape.n_codes, problem.signs, strict=True)
        )
        if not n_codes and not sign and len(np.unique(known[place])) > _FEW_VALUES
    ][:_MAX_COMPARED]
    if len(numbers) < 2:
        return None
    units = np.array([_unit_of_logs(known[place]) for place in numbers])
    logs = Node(Select(np.array(numbers)), problem.inputs).then(
        Rescale(np.ones_like(units), np.zeros_like(units), units), Link("asinh")
    )
    scaled = logs.then(scaler(evaluate(logs, x), trim=0))
    values = evaluate(scaled, x)
    firsts, seconds = np.triu_indices(len(numbers), 1)
    correlations = (values.T @ values / len(values))[firsts, seconds].round(6)
    count = min(len(numbers), _MAX_DIFFERENCES)
    closest = np.argsort(-np.abs(correlations), kind="stable")[:count]
    if not len(closest := closest[np.abs(correlations[closest]) > _LEAST_CORRELATION]):
        return None
    picks, signs = np.eye(len(numbers)), np.sign(correlations[closest])
    weights = picks[:, firsts[closest]] - picks[:, seconds[closest]] * signs
    # LightGBM has a threshold right at 0, so a difference of 0 is moved away from there.
    return scaled.then(Affine(weights, np.full(len(closest), 0.1234567)))


def _unit_of_logs(values: Floats) -> float:
    """asinh is a logarithm well above this, and a straight line well below it."""
    largest = max(float(np.abs(values).max()), 1e-30)
    centred = (values - values.mean()) / largest
    is_skewed = values.min() >= 0 and (centred**3).mean() > centred.std() ** 3
    return max(0.2 * float(np.median(values[values > 0])), 1e-30) if is_skewed else 100 * largest


HYBRID_GBM = define_algorithm(
    "hybrid_gbm", UNCHANGED, SPACE, _portfolio, _fit, max_rows=_max_rows, variant_of="gbm"
)
