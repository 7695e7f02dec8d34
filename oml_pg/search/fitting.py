"""Fits one candidate on some rows. This is what a pool worker runs."""

import gc
import time
import warnings
from dataclasses import dataclass, replace

import numpy as np

from oml_pg.algorithms.base import Algorithm, Limits, Problem, Signal
from oml_pg.algorithms.common import adjusted, chosen_rows, reweighed
from oml_pg.algorithms.preprocessing.encoders import dense_max_rows
from oml_pg.algorithms.space import Settings
from oml_pg.dataset import Batch, Dataset, Floats, Integers
from oml_pg.errors import Message, TooCostlyError
from oml_pg.metrics.table import Loss
from oml_pg.model.agreement import probe_rows, require_agreement, threshold_rows
from oml_pg.model.cost import cost
from oml_pg.model.graph import Node, evaluate, moved
from oml_pg.model.monotonicity import require_monotone
from oml_pg.model.operators import Affine, Features, Link, Operator, Select, apply_all
from oml_pg.model.trees import load_evaluator
from oml_pg.search.candidate import Candidate
from oml_pg.search.classes import certainty, without_gaps
from oml_pg.search.composing import fit_composed
from oml_pg.search.inner_folds import InnerFolds

_MAX_VALID_ROWS = _DATED_ROWS = 20_000
_YEAR = 366 * 86_400


@dataclass(frozen=True)
class FitTask:
    dataset: Dataset
    candidate: Candidate
    loss: Loss
    seed: int
    limits: Limits
    max_rows: int
    fold: int | None
    """The fold to predict. None asks for a refit, which predicts nothing."""
    with_held_out: bool = False


@dataclass(frozen=True)
class FitResult:
    graph: Node
    valid_outputs: Floats
    library_outputs: Floats
    """What the fitting library itself gives for `probe_rows`."""
    learned: Settings
    n_rows: int
    microseconds: float
    effort: float
    seconds: float
    kept_share: float = 1.0


def validation_rows(dataset: Dataset, fold: int) -> Integers:
    return dataset.rows_in(fold)[:_MAX_VALID_ROWS]


def load_libraries() -> None:
    """Lets a worker do its imports while the table is still being profiled."""
    gc.disable()  # Imports make many objects and free few, so collecting only slows them.
    try:
        import lightgbm  # noqa: F401

        load_evaluator()
    finally:
        gc.enable()


def fit_candidate(task: FitTask) -> FitResult:
    shape, used = task.dataset.shape, _used_features(task)
    if len(used) == shape.n_features:
        return _fit(task, probe_rows(task.dataset))
    dataset = task.dataset.with_features(used.tolist())
    result = _fit(replace(task, dataset=dataset), probe_rows(task.dataset)[:, used])
    given = Node(Features(shape.n_features)).then(Select(used))
    return replace(result, graph=moved([result.graph], result.graph.nodes()[0], (given,))[0])


def _used_features(task: FitTask) -> Integers:
    """Within one year, the day of the year repeats the date, but ends its trend in January."""
    shape, step = task.dataset.shape, task.candidate.step
    reads_text = isinstance(step, Algorithm) and step.reads_text
    used = set(range(shape.n_features) if reads_text else shape.plain_features)
    for date, day_of_year in shape.dates:
        seconds = task.dataset.with_features([date]).take(_training_rows(task)[:_DATED_ROWS]).x
        if np.fmax.reduce(seconds, None) - np.fmin.reduce(seconds, None) < _YEAR:
            used.discard(day_of_year)
    return np.array(sorted(used), np.intp)


def _fit(task: FitTask, probes: Floats) -> FitResult:
    started = time.perf_counter()
    dataset, algorithm = task.dataset, task.candidate.step
    assert isinstance(algorithm, Algorithm)
    rows = _training_rows(task)[: min(task.max_rows, _max_rows(task))]
    valid = None if task.fold is None else dataset.take(validation_rows(dataset, task.fold))
    settings = task.candidate.settings
    train = chosen_rows(dataset.take(rows), settings)
    problem = _problem_for(task, train, valid and reweighed(valid, settings))
    if dataset.shape.texts:
        problem = replace(problem, units=dataset.facts["unit"][rows])

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Such as an optimiser's iteration limit.
        if problem.shape.n_classes == 1:
            fit = certainty(*problem.inputs)
        elif not task.candidate.is_usual:
            fit = fit_composed(task.candidate, problem, InnerFolds.of(dataset, rows))
        else:
            problem = _prepare(algorithm, adjusted(problem, settings))
            fit = algorithm.fit(problem, settings)
    graph = fit.graph.then(*problem.restore)
    require_monotone(graph, dataset.shape.monotone)
    if (microseconds := cost(graph)) > task.limits.microseconds:
        needed, allowed = (
            f"{max(n, 0) / 1000:.3g}" for n in (microseconds, task.limits.microseconds)
        )
        raise TooCostlyError(
            Message("It needs about {} ms a row, and {max_predict_ms} leaves {}.", needed, allowed)
        )

    checked = np.vstack([probes, threshold_rows(graph, probes)])
    library_outputs = apply_all(problem.restore, fit.library(evaluate(problem.inputs, checked)))
    require_agreement(evaluate(graph, checked), library_outputs, "The arrays and the library")

    return FitResult(
        graph,
        valid_outputs=evaluate(graph, checked[:0] if valid is None else valid.x),
        library_outputs=library_outputs[: len(probes)],
        learned=fit.learned,
        n_rows=len(rows),
        microseconds=microseconds,
        effort=fit.effort + 0.01 + 3e-8 * problem.train.x.size,
        seconds=time.perf_counter() - started,
        kept_share=fit.kept_share,
    )


def _max_rows(task: FitTask) -> int:
    steps, shape = [part.step for part in task.candidate.parts()], task.dataset.shape
    most = min(step.max_rows(shape) for step in steps if isinstance(step, Algorithm))
    # Any other step than a model's own preparation may make the columns dense.
    is_plain = all(isinstance(s, Algorithm) or s.name == "order_levels" for s in steps)
    return most if task.candidate.is_usual or is_plain else min(most, dense_max_rows(shape))


def _training_rows(task: FitTask) -> Integers:
    if task.fold is not None:
        return task.dataset.rows_to_predict(task.fold)
    return np.flatnonzero((task.dataset.facts["fold"] >= 0) | task.with_held_out)


def _problem_for(task: FitTask, train: Batch, valid: Batch | None) -> Problem:
    """The problem in the form that algorithms expect. Its `restore` undoes that form."""
    shape = replace(task.dataset.shape, n_rows=len(train))
    features = Node(Features(shape.n_features))
    in_logs = task.loss is Loss.SQUARED_LOG
    restore: list[Operator] = []
    center, spread = 0.0, 1.0
    if not shape.task.has_classes:
        values = np.log1p(train.y) if in_logs else train.y
        center, spread = values.mean(), values.std() or 1.0
        restore.append(Affine(np.array([[spread]]), np.array([center])))
        restore.extend([Link("expm1")] if in_logs else [])

    def posed(batch: Batch) -> Batch:
        y = ((np.log1p(batch.y) if in_logs else batch.y) - center) / spread
        return Batch(features.operator.apply(batch.x), y, batch.weight)

    loss = Loss.SQUARED if in_logs else task.loss
    rows = posed(train), valid and posed(valid)
    problem, to_all = without_gaps(Problem(shape, loss, task.seed, task.limits, (features,), *rows))
    # What `restore` costs must come out of the algorithm's allowance.
    allowance = task.limits.microseconds - 0.2 * problem.shape.n_outputs
    limits = replace(task.limits, microseconds=allowance)
    return replace(problem, limits=limits, restore=(*restore, *to_all))


def _prepare(algorithm: Algorithm, problem: Problem) -> Problem:
    """The problem as the algorithm sees it behind its usual preparation."""
    problem = problem.through(*algorithm.preparation.fit(problem, {}))
    if algorithm.takes is Signal.FEATURES:
        return problem
    return replace(problem, shape=replace(problem.shape, n_codes=(0,) * problem.train.x.shape[1]))
