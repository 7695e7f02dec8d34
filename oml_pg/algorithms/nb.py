"""Naive Bayes on categories and binned numbers, fitted by scikit-learn and then calibrated."""

from functools import partial
from typing import Any

import numpy as np

from oml_pg.algorithms.base import Fit, Portfolio, Problem, define_algorithm
from oml_pg.algorithms.preprocessing.encoders import UNCHANGED, bin_edges
from oml_pg.algorithms.solvers.calibration import ScoreFunction, as_logits, calibrate, count_fits
from oml_pg.algorithms.space import Continuous, Discrete, Settings, Space
from oml_pg.dataset import Batch, Floats, Shape
from oml_pg.model.graph import Node, evaluate
from oml_pg.model.operators import Affine, Bin, Lookup, Select, table_rows

_MAX_SCORES = 20_000_000

SPACE: Space = {"bins": Discrete(2, 64, log=True), "smoothing": Continuous(0.05, 20.0, log=True)}


def _portfolio(shape: Shape) -> Portfolio:
    bins = int(np.clip(1.5 * (shape.n_rows / shape.n_outputs) ** (1 / 3), 3, 64))
    return [{"bins": bins, "smoothing": 1.0}]


def _fit(problem: Problem, settings: Settings) -> Fit:
    shape = problem.shape
    row_effort = shape.n_features * (8e-8 + 1.5e-8 * shape.n_classes)
    train, learned = problem.affordable_rows(row_effort, settings)
    coded_by = [_coder(problem, column, settings["bins"]) for column in range(shape.n_features)]
    coders, sizes = zip(*coded_by, strict=True)

    def codes(x: Floats) -> Any:
        return table_rows(evaluate(coders, x), np.array(sizes))

    count = partial(_count, sizes=sizes, settings=settings)
    coded = Batch(codes(train.x), train.y, train.weight)
    model = count(coded)
    logits = calibrate(coded, _scorer(model), lambda rows: _scorer(count(rows)), sum(sizes))
    evidence = [
        coder.then(Lookup(0, as_logits(table.T)))
        for coder, table in zip(coders, model.feature_log_prob_, strict=True)
    ]
    total = Affine(np.tile(logits.weights, (len(evidence), 1)), logits.bias)
    graph = problem.with_link(Node(total, tuple(evidence)))
    return Fit(
        graph,
        lambda x: problem.linked(logits.apply(_scorer(model)(codes(x)))),
        effort=0.01 + count_fits(len(train), sum(sizes)) * row_effort * (len(train) + 2000),
        learned=learned,
    )


def _coder(problem: Problem, column: int, n_bins: int) -> tuple[Node, int]:
    """The node that gives a column's codes, and their number. The last is for a missing value."""
    if n_codes := problem.shape.n_codes[column]:
        return Node(Select(np.array([column])), problem.inputs), n_codes + 1
    edges = bin_edges(problem.train.x[:, column], n_bins)
    return Node(Bin(column, edges), problem.inputs), len(edges) + 2


def _count(rows: Batch, sizes: tuple[int, ...], settings: Settings) -> Any:
    from sklearn.naive_bayes import CategoricalNB

    # The calibration's biases take the place of the priors.
    model = CategoricalNB(alpha=settings["smoothing"], fit_prior=False, min_categories=sizes)
    model.fit(rows.x, rows.y, sample_weight=rows.weight)
    total = model.class_count_.sum()
    shares = model.class_count_[:, None] / total
    for index, counts in enumerate(model.category_count_):
        seen = counts.sum(axis=0) > total * settings.get("min_value_share", 0)
        kept = np.where(counts >= total * settings.get("min_pair_share", 0), counts, 0)
        # Equal pseudo-counts would make every rare value speak for the rare classes.
        smoothed = kept + settings["smoothing"] * len(shares) * shares
        chances = smoothed / smoothed[:, seen].sum(axis=1, keepdims=True)
        model.feature_log_prob_[index] = np.where(seen, np.log(chances), 0)
    return model


def _scorer(model: Any) -> ScoreFunction:
    return lambda codes: as_logits(model.predict_joint_log_proba(codes))


NB = define_algorithm(
    "nb",
    UNCHANGED,
    SPACE,
    _portfolio,
    _fit,
    max_rows=lambda shape: _MAX_SCORES // shape.n_outputs,
    tuning_gain=0.05,
    is_default=False,
    does_regression=False,
)
