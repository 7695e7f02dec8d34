"""Fits a candidate of any shape: chains of steps, branches, and models that feed on models.

Each step is fitted as if its inputs were the features, and its nodes are then moved onto the real
inputs. So no step needs to know what stands before it.
"""

from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np

from oml_pg.algorithms.base import Algorithm, Fit, Problem, Signal, Transformer
from oml_pg.algorithms.ensembles import BAG
from oml_pg.algorithms.solvers.calibration import CONTRAST, magnifier
from oml_pg.algorithms.space import Settings
from oml_pg.dataset import Batch, Floats, Integers
from oml_pg.errors import OptionError
from oml_pg.model.agreement import require_agreement
from oml_pg.model.cost import cost, weights_cost
from oml_pg.model.graph import Node, evaluate, moved
from oml_pg.model.operators import Affine, Features, Link, Operator, Select, apply_all
from oml_pg.search.candidate import Candidate
from oml_pg.search.classes import certainty, without_gaps
from oml_pg.search.inner_folds import INNER_FOLDS, InnerFolds

MAX_FITS = 1000
_ODDS = 1000.0  # About the longest odds that a later step can tell apart.


def count_models(candidate: Candidate, per_inner_model: int = 1) -> int:
    """The models in the fitted graph. One that feeds another step counts `per_inner_model`."""
    counts = [count_models(source, per_inner_model) for source in candidate.inputs]
    if candidate.step.takes is Signal.SCORES:
        return sum(counts) * int(candidate.settings.get("members", 1))
    return isinstance(candidate.step, Algorithm) + sum(
        count * (per_inner_model if source.gives is Signal.SCORES else 1)
        for source, count in zip(candidate.inputs, counts, strict=True)
    )


def count_fits(candidate: Candidate) -> int:
    return count_models(candidate, 1 + INNER_FOLDS)


def fit_composed(candidate: Candidate, problem: Problem, folds: InnerFolds) -> Fit:
    """The fit's `library` takes features. What a step learned is named `<its number>/<name>`."""
    limits, parts = problem.limits, candidate.parts()
    if (n_fits := count_fits(candidate)) > MAX_FITS:
        raise OptionError(f"It takes {n_fits:,} fits, and the most is {MAX_FITS:,}. Nest less.")
    if limits.deadline is not None:
        limits = replace(limits, effort=limits.effort / n_fits)
    n_models = count_models(candidate)
    joining = weights_cost(problem.shape.n_outputs) if n_models > 1 else 0
    shared = _Shared((limits.microseconds - cost(problem.inputs[0])) / n_models - joining)
    for key, value in candidate.settings.items():
        number, is_learned, name = key.partition("/")
        if is_learned and number.isdigit():
            shared.learned.setdefault(id(parts[int(number)]), {})[name] = value
    fit = _Fitter(replace(problem, limits=limits), folds, shared).model(candidate)
    learned = {
        f"{number}/{name}": value
        for number, part in enumerate(parts)
        for name, value in shared.learned.get(id(part), {}).items()
    }
    return replace(fit, effort=shared.effort, learned=learned)


@dataclass
class _Shared:
    """What the fits of one candidate share, on whichever rows they run."""

    microseconds: float
    """For each model, with the steps that prepare its inputs."""
    effort: float = 0.0
    learned: dict[int, dict[str, float]] = field(default_factory=dict)
    """By a step's `id`. Its first fit stops early, and later ones follow it as a refit would."""


@dataclass(frozen=True)
class _Columns:
    nodes: tuple[Node, ...]
    n_codes: tuple[int, ...]
    rows: Integers
    """The training rows that have values. In time order, no model can score the earliest."""
    x: Floats
    models: tuple[Fit, ...] = ()
    """Those among the steps that lead here."""


class _Fitter:
    """Fits steps on one set of rows, each of them once."""

    def __init__(self, problem: Problem, folds: InnerFolds, shared: _Shared) -> None:
        self._problem, self._folds, self._shared = problem, folds, shared
        self._models: dict[int, Fit] = {}
        self._columns: dict[int, _Columns] = {}

    def model(self, candidate: Candidate) -> Fit:
        if id(candidate) not in self._models:
            step = candidate.step
            assert isinstance(step, Algorithm)
            fit = self._average if step.takes is Signal.SCORES else self._learn
            self._models[id(candidate)] = fit(candidate, step)
        return self._models[id(candidate)]

    def _learn(self, candidate: Candidate, algorithm: Algorithm) -> Fit:
        given, shared, valid = self._inputs(candidate), self._shared, self._problem.valid
        problem = self._posed(given)
        (stand_in,) = problem.inputs
        # The fit's own graph is charged for reading its inputs, which cost what is spent here.
        nodes, models = given.nodes, given.models
        spent = cost(Node(Select(np.empty(0, np.intp)), nodes)) - cost(self._problem.inputs[0])
        allowance = shared.microseconds * count_models(candidate) - spent + cost(stand_in)
        problem = replace(problem, limits=replace(problem.limits, microseconds=max(allowance, 1)))
        if valid is not None and id(candidate) not in shared.learned:
            problem = replace(problem, valid=replace(valid, x=evaluate(nodes, valid.x)))
        problem, restore = without_gaps(problem)
        if problem.shape.n_classes == 1:
            fit = certainty(stand_in)
        else:
            settings = {**candidate.settings, **shared.learned.get(id(candidate), {})}
            fit = algorithm.fit(problem, settings)
            shared.learned.setdefault(id(candidate), dict(fit.learned))
        shared.effort += fit.effort

        def library(features: Floats) -> Floats:
            for inner in models:
                outputs = evaluate(inner.graph, features)
                require_agreement(outputs, inner.library(features), "The arrays and the library")
            return apply_all(restore, fit.library(evaluate(nodes, features)))

        (graph,) = moved([fit.graph.then(*restore)], stand_in, nodes)
        return Fit(graph, library, fit.effort)

    def _average(self, candidate: Candidate, step: Algorithm) -> Fit:
        if step.name == BAG.name:
            members = self._bagged(candidate.inputs[0], candidate.settings)
        else:
            members = [self.model(source) for source in candidate.inputs]
        graphs = tuple(member.graph for member in members)
        fit = step.fit(replace(self._problem, inputs=graphs), candidate.settings)
        return replace(
            fit, library=lambda x: fit.library(np.hstack([one.library(x) for one in members]))
        )

    def _bagged(self, member: Candidate, settings: Settings) -> list[Fit]:
        train, random = self._problem.train, np.random.default_rng(self._problem.seed)
        fits = []
        for _ in range(settings["members"]):
            drawn = random.integers(len(train), size=max(5, round(settings["share"] * len(train))))
            # A row drawn twice weighs double. A copy would give its target away to an encoder.
            rows, counts = np.unique(drawn, return_counts=True)
            sample = replace(train[rows], weight=train.weight[rows] * counts)
            fits.append(self._on(rows, sample, int(random.integers(2**31))).model(member))
        return fits

    def _on(self, rows: Integers, train: Batch, seed: int) -> "_Fitter":
        problem = replace(self._problem, train=train, seed=seed)
        return _Fitter(problem, self._folds[rows], self._shared)

    def _inputs(self, candidate: Candidate) -> _Columns:
        problem = self._problem
        if not candidate.inputs:
            everything = np.arange(len(problem.train))
            return _Columns(problem.inputs, problem.shape.n_codes, everything, problem.train.x)
        for source in candidate.inputs:
            if id(source) not in self._columns:
                is_model = isinstance(source.step, Algorithm)
                fit = self._out_of_fold if is_model else self._transform
                self._columns[id(source)] = fit(source)
        parts = [self._columns[id(source)] for source in candidate.inputs]
        if len(parts) == 1:
            return parts[0]
        rows = reduce(np.intersect1d, [part.rows for part in parts])
        return _Columns(
            tuple(node for part in parts for node in part.nodes),
            tuple(n for part in parts for n in part.n_codes),
            rows,
            np.hstack([part.x[np.searchsorted(part.rows, rows)] for part in parts]),
            tuple(model for part in parts for model in part.models),
        )

    def _posed(self, given: _Columns) -> Problem:
        train = self._problem.train
        return replace(
            self._problem,
            shape=replace(self._problem.shape, n_rows=len(given.rows), n_codes=given.n_codes),
            inputs=(Node(Features(len(given.n_codes))),),
            train=Batch(given.x, train.y[given.rows], train.weight[given.rows]),
            valid=None,
        )

    def _transform(self, candidate: Candidate) -> _Columns:
        step = candidate.step
        assert isinstance(step, Transformer)
        problem = self._posed(given := self._inputs(candidate))
        nodes, x = step.fit(problem, candidate.settings)
        self._shared.effort += 1e-3 + 5e-8 * (given.x.size + x.size)
        n_codes = (0,) * x.shape[1]
        if Signal.CATEGORIES in candidate.gives:
            n_codes = step.codes(given.n_codes, candidate.settings)
        nodes = moved(nodes, problem.inputs[0], given.nodes)
        return replace(given, nodes=nodes, n_codes=n_codes, x=x)

    def _out_of_fold(self, candidate: Candidate) -> _Columns:
        """Each row's scores, from the whole branch fitted again without that row's fold."""
        fit, train = self.model(candidate), self._problem.train
        scale = _as_logits(self._problem.shape.n_outputs) if self._problem.task.has_classes else ()
        x, is_scored = np.empty((len(train), fit.graph.width)), np.zeros(len(train), bool)
        for learned, scored in self._folds.splits():
            graph = self._on(learned, train[learned], self._problem.seed).model(candidate).graph
            x[scored], is_scored[scored] = evaluate(graph.then(*scale), train.x[scored]), True
        nodes, n_codes = (fit.graph.then(*scale),), (0,) * x.shape[1]
        return _Columns(nodes, n_codes, np.flatnonzero(is_scored), x[is_scored], (fit,))


def _as_logits(width: int) -> tuple[Operator, ...]:
    """A linear model can pass logits on unchanged, but not probabilities."""
    logs = magnifier(width, _ODDS), Link("asinh")
    return logs if width > 1 else (*logs, Affine(CONTRAST, np.zeros(1)))
