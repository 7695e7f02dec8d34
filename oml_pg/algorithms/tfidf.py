"""Free text's own learner: a ridge regression on the TF-IDF of its words and pairs of words.

The ridge's scores take the text's place beside the other columns, for a linear model or for boosted
trees. Those learn from scores of rows that the ridge has not seen, which also calibrates them.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from oml_pg.algorithms.base import Fit, Problem, define_algorithm
from oml_pg.algorithms.glm import GLM_RIDGE, fit_weights
from oml_pg.algorithms.hybrid_gbm import HYBRID_GBM
from oml_pg.algorithms.preprocessing.encoders import SQUASH, STANDARDIZE, UNCHANGED, centred_targets
from oml_pg.algorithms.space import Settings
from oml_pg.dataset import Floats, Integers, Mask, Shape
from oml_pg.model.cost import cost
from oml_pg.model.graph import Node, evaluate, moved
from oml_pg.model.operators import Affine, Features, Select
from oml_pg.model.terms import Terms, term_counts, terms_in, tf_idf
from oml_pg.splits import deal

if TYPE_CHECKING:
    from scipy.sparse import csr_array

LEAST_TEXTS = 3
"""A rarer term may single a person out, and is not stored."""
_MAX_TERMS, _MAX_WEIGHTS = 200_000, 2_000_000
_MAX_CELLS, _MAX_SCORES = 16_000_000, 4_000_000
_WORDS_FOR_A_VOCABULARY = 2_500_000
_INNER_FOLDS = 5
_PENALTIES = (10.0, 3.0, 1.0, 0.3, 0.1)
_SCALE_OF_OTHERS = 0.1  # About that of a term, since they share the penalty.
_TOLERANCE, _MAX_STEPS = 0.01, 50


def vocabulary(sequences: Floats, units: Floats, most: int) -> Floats:
    """The rising keys of the commonest terms. Copies of a text count once, and so does a unit."""
    from scipy.sparse import csr_array

    n_words = 2 * (sequences >= 1).sum(axis=1)
    first = sequences[: 1 + np.searchsorted(n_words.cumsum(), _WORDS_FOR_A_VOCABULARY)]
    originals = list({row.tobytes(): place for place, row in enumerate(first)}.values())
    rows, found = terms_in(first[originals])
    keys, places = np.unique(found, return_inverse=True)
    owners = np.unique(units[originals], return_inverse=True)[1][rows]
    shape = len(keys), len(originals)
    spread = np.diff(csr_array((np.ones(len(rows), bool), (places, owners)), shape).indptr)
    commonest = np.argsort(-spread, kind="stable")[:most]
    return np.sort(keys.take(commonest[spread[commonest] >= LEAST_TEXTS]))


class _Ridge:
    """Solved by conjugate gradients, for all outputs at once and in the space of the rows.

    The other columns take part, or what they explain would be noise to the text.
    """

    def __init__(self, x: "csr_array", others: Floats, targets: Floats, weight: Floats) -> None:
        self._x, self._targets, self._weight = x, targets, weight / weight.mean()
        self._dense = np.column_stack([np.ones(len(others)), _SCALE_OF_OTHERS * others])
        self.effort = 0.0

    def solve(self, rows: Mask, penalty: float) -> tuple[Floats, Floats]:
        """The weights of the terms. Then the bias, and the weights of the other columns."""
        from scipy.sparse.linalg import LinearOperator, cg

        x, dense = self._x[np.flatnonzero(rows)], self._dense[rows]
        root = np.sqrt(self._weight[rows])[:, None]
        wanted = root * self._targets[rows]

        def product(flat: Floats) -> Floats:
            self.effort += 1e-4 + 1e-9 * (x.nnz + x.shape[1] + dense.size) * (1 + wanted.shape[1])
            dual = root * flat.reshape(wanted.shape)
            return np.ravel(root * (x @ (x.T @ dual) + dense @ (dense.T @ dual))) + penalty * flat

        system = LinearOperator((wanted.size,) * 2, product, dtype=np.float64)
        found = cg(system, wanted.ravel(), rtol=_TOLERANCE, maxiter=_MAX_STEPS)[0]
        dual = root * found.reshape(wanted.shape)
        return x.T @ dual, dense.T @ dual

    def scores(self, is_tested: Mask, penalty: float) -> tuple[Floats, Floats]:
        """Of rows that it does not learn from: the text's part with the bias, and the others'."""
        weights, dense = self.solve(~is_tested, penalty)
        own = self._x[np.flatnonzero(is_tested)] @ weights + dense[0]
        return own, self._dense[is_tested, 1:] @ dense[1:]

    def best_penalty(self, is_tested: Mask) -> float:
        """Judged apart from the scores' scale, which the next model sets."""
        targets, weight = self._targets[is_tested], self._weight[is_tested, None]
        best, most = _PENALTIES[0], -np.inf
        for penalty in _PENALTIES:
            scores = np.add(*self.scores(is_tested, penalty))
            scores -= scores.mean(axis=0)
            fit = (weight * scores * targets).sum() / np.sqrt((weight * scores**2).sum() + 1e-30)
            if fit <= most:
                break
            best, most = penalty, fit
        return best


def _standardized(problem: Problem, columns: Integers) -> Floats:
    x = problem.train.x[:, columns]
    shape, inputs = problem.shape.with_features(columns.tolist()), (Node(Features(len(columns))),)
    alone = replace(problem, shape=shape, inputs=inputs, train=replace(problem.train, x=x))
    return SQUASH.fit(alone, {})[1]


def _text_scores(
    problem: Problem, columns: Integers, others: Floats, penalty: float | None
) -> tuple[Node, Floats, float, float] | None:
    """Their node, their values out of fold, the penalty and the effort. None without any term."""
    train, sequences = problem.train, problem.train.x.take(columns, axis=1)
    units = np.arange(len(train), dtype=np.float64) if problem.units is None else problem.units
    most = min(_MAX_TERMS, _MAX_WEIGHTS // problem.shape.n_outputs)
    if not len(keys := vocabulary(sequences, units, most)):
        return None
    counts, n_words = term_counts(sequences, keys), 2 * float((sequences >= 1).sum() / len(train))
    del sequences
    idf = 1 + np.log((1 + len(train)) / (1 + np.bincount(counts.indices)))
    ridge = _Ridge(tf_idf(counts, idf), others, centred_targets(problem), train.weight)
    folds = deal(units, _INNER_FOLDS)
    penalty = penalty or ridge.best_penalty(folds == 0)
    scores = np.empty((len(train), problem.shape.n_outputs))
    for fold in np.unique(folds):
        scores[folds == fold] = ridge.scores(folds == fold, penalty)[0]
    weights, (bias, *_) = ridge.solve(folds >= 0, penalty)
    # Rounded, since SQL would underflow on a tiny weight.
    terms = Terms(keys, idf, weights.round(12), float(f"{n_words:.2g}"))
    node = Node(Select(columns), problem.inputs).then(terms, Affine(np.eye(len(bias)), bias))
    return node, scores, penalty, ridge.effort + 4e-7 * counts.nnz


def _fit(head: Callable[[Problem, Settings], Fit], problem: Problem, settings: Settings) -> Fit:
    shape, effort, learned = problem.shape, 0.0, dict[str, float]()
    replaced = [place for text in shape.texts for place in (*text.sequence, *text.words)]
    others = np.setdiff1d(np.arange(shape.n_features), replaced)
    nodes, parts = [Node(Select(others), problem.inputs)], [problem.train.x[:, others]]
    dense = _standardized(problem, others) if shape.texts and len(others) else parts[0]
    for number, text in enumerate(shape.texts):
        name = f"text_penalty_{number}"
        if found := _text_scores(problem, np.array(text.sequence), dense, settings.get(name)):
            node, scores, learned[name], spent = found
            nodes, parts, effort = [*nodes, node], [*parts, scores], effort + spent
    seen = problem.through(nodes, x := np.hstack(parts))
    n_codes = (*(shape.n_codes[place] for place in others), *(0,) * (x.shape[1] - len(others)))
    stand_in = Node(Features(x.shape[1]))
    left = problem.limits.microseconds - cost(Node(Select(others[:0]), seen.inputs))
    limits = replace(problem.limits, microseconds=left + cost(stand_in))
    shape = replace(shape, n_codes=n_codes, texts=())
    fit = head(replace(seen, shape=shape, inputs=(stand_in,), limits=limits), settings)
    return Fit(
        moved([fit.graph], stand_in, seen.inputs)[0],
        library=lambda rows: fit.library(evaluate(nodes, rows)),
        effort=effort + fit.effort,
        learned={**fit.learned, **learned},
    )


def _linear(problem: Problem, settings: Settings) -> Fit:
    nodes, x = STANDARDIZE.fit(problem, {})
    fit = fit_weights(problem.through(nodes, x), settings)
    return replace(fit, library=lambda rows: fit.library(evaluate(nodes, rows)))


def _max_rows(shape: Shape) -> int:
    width = sum(min(n_codes, 24) or 1 for n_codes in shape.n_codes)
    return int(shape.scale * min(_MAX_CELLS / width, _MAX_SCORES / shape.n_outputs))


_define = partial(define_algorithm, max_rows=_max_rows, reads_text=True)
TFIDF = _define(
    "tfidf",
    UNCHANGED,
    GLM_RIDGE.space,
    GLM_RIDGE.portfolio,
    partial(_fit, _linear),
    tuning_gain=0.03,
)
TFIDF_GBM = _define(
    "tfidf_gbm",
    UNCHANGED,
    HYBRID_GBM.space,
    lambda shape: HYBRID_GBM.portfolio(shape)[:2],
    partial(_fit, HYBRID_GBM.fit),
    tuning_gain=0.3,
    variant_of="gbm",
)
