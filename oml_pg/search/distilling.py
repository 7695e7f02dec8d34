"""Replaces the networks and kernels of a blend, with all their seeds, by one small network."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from oml_pg.algorithms.base import Limits
from oml_pg.algorithms.nn import SPLINE_NN
from oml_pg.algorithms.student import SIZES, STUDENT, Teacher
from oml_pg.dataset import Dataset, Floats
from oml_pg.metrics.table import Loss
from oml_pg.model.cost import cost
from oml_pg.model.graph import Node, blend
from oml_pg.search.blending import Ensemble
from oml_pg.search.candidate import Candidate
from oml_pg.search.context import SearchContext
from oml_pg.search.fitting import FitResult
from oml_pg.search.trial import Trial

# The share of the error that a cheaper model may be expected to add.
_TOLERANCE = 0.01
# In tolerances. The score is not a student's own, so it must stay near even if the rival does not.
_FURTHEST = 2.5
_USUAL_MICROSECONDS = 100
_BUDGET_SHARE, _LEAST_EFFORT, _ROWS_A_SECOND = 0.05, 0.3, 1200
_TREND_ROWS, _LEAST_TREND, _LATER_SHARE = 20_000, 0.8, 0.25


@dataclass(frozen=True, eq=False)
class Member:
    """A part of the final model."""

    graph: Node
    library_outputs: Floats

    @classmethod
    def of(cls, fit: FitResult) -> "Member":
        return cls(fit.graph, fit.library_outputs)

    @classmethod
    def mean(cls, members: Sequence["Member"], weights: Sequence[float]) -> "Member":
        shares = [weight / sum(weights) for weight in weights]
        outputs = np.tensordot(shares, [member.library_outputs for member in members], 1)
        return cls(blend([member.graph for member in members], shares), outputs)


def may_distil(context: SearchContext, trial: Trial) -> bool:
    """A student is a `spline_nn`, so the search must allow that."""
    return trial.algorithm.is_smooth and context.may_blend and SPLINE_NN in context.algorithms


def likely_cost(context: SearchContext, choice: Ensemble) -> float:
    """In microseconds, if a student takes the place of the members that it may."""
    smooth = sum(trial.microseconds for trial in choice.weights if may_distil(context, trial))
    return choice.microseconds - smooth + min(smooth, _USUAL_MICROSECONDS)


def price_of_students(context: SearchContext) -> float:
    """Without a clock, the larger student is fitted only if the smaller one falls short."""
    budget = context.budget
    return budget.price_together([_usual_effort(context)] * (1 if budget.in_order else len(SIZES)))


def _usual_effort(context: SearchContext) -> float:
    budget = context.budget
    share = _BUDGET_SHARE * (len(SIZES) if budget.in_order else 1)
    return min(_most_effort(context), max(_LEAST_EFFORT, share * budget.span))


def _most_effort(context: SearchContext) -> float:
    return 2 * _LEAST_EFFORT + context.dataset.shape.n_rows / _ROWS_A_SECOND


@dataclass(frozen=True)
class Lesson:
    teacher: Member
    rival: Member
    """One fit of each trial. It keeps to the limit on cost."""
    trial: Trial
    """Is charged with the time."""
    n_rows: int
    microseconds: float
    share: float
    """Of the whole blend."""
    loss: float
    """Of the whole blend."""


def distil(context: SearchContext, lesson: Lesson, reserve: float) -> Member:
    """Of students, rival and teacher, the cheapest that is about as good as the best that fits."""
    tolerance = _tolerance(context.metric.loss, lesson)
    divergences = {lesson.rival: 0.0}
    if cost(lesson.teacher.graph) <= lesson.microseconds:
        divergences[lesson.teacher] = 0.0
    for student in _students(context, lesson, reserve):
        divergences[lesson.rival] = student.learned["rival"]
        if student.learned["own"] <= _FURTHEST * tolerance:
            divergences[Member.of(student)] = student.learned["own"]
        if context.budget.in_order and student.learned["own"] <= tolerance:
            break
    most = min(divergences.values()) + tolerance
    near = [member for member, divergence in divergences.items() if divergence <= most]
    return min(near, key=lambda member: cost(member.graph))


def _tolerance(loss: Loss, lesson: Lesson) -> float:
    """As a divergence. A part's own error counts in a blend by the square of its share."""
    squared = lesson.loss**2 if loss is Loss.ABSOLUTE else lesson.loss
    return _TOLERANCE * (lesson.loss if loss is Loss.LOG else 2 * squared) / lesson.share**2


def _students(context: SearchContext, lesson: Lesson, reserve: float) -> Iterator[FitResult]:
    budget, shape = context.budget, context.dataset.shape
    effort = _usual_effort(context)
    if not budget.in_order:
        wall = (budget.left() - reserve) / budget.price_together([1.0] * len(SIZES))
        if (effort := min(wall, _most_effort(context))) < _LEAST_EFFORT / 2:
            return
    places = np.zeros(shape.n_features, np.intp)
    places[shape.plain_features] = range(len(shape.plain_features))
    graph, later = lesson.teacher.graph, _later_rows(context.dataset)
    teacher = Teacher(graph, lesson.rival.graph, places, cost(graph), later)
    limits = Limits(lesson.microseconds, effort, budget.deadline(reserve))
    candidates = [Candidate.of(STUDENT, {**size, "teacher": teacher}) for size in SIZES]
    # Its made-up rows tell a day of the year from the date.
    context = replace(context, dataset=replace(context.dataset, shape=replace(shape, dates=())))
    futures = (context.submit(one, None, lesson.n_rows, limits, True) for one in candidates)
    for future in futures if budget.in_order else list(futures):
        if isinstance(outcome := context.collect(lesson.trial, future), FitResult):
            yield outcome


def _later_rows(dataset: Dataset) -> Floats:
    """The latest rows, with each number that follows the time moved on."""
    dataset = dataset.with_features(dataset.shape.plain_features)
    if not dataset.in_time_order:
        return np.empty((0, dataset.shape.n_features))
    x, moments = dataset.take(slice(_TREND_ROWS)).x, dataset.facts["position"][:_TREND_ROWS]
    rank = np.argsort(np.argsort(moments, kind="stable")) / len(moments) - 0.5
    with np.errstate(all="ignore"):
        slopes = rank @ np.nan_to_num(x - np.nanmean(x, axis=0)) / (rank @ rank)
        has_trend = np.abs(slopes) * rank.std() > _LEAST_TREND * np.nanstd(x, axis=0)
    slopes = np.where(has_trend & np.equal(dataset.shape.n_codes, 0), slopes, 0)
    return np.asarray(x[rank > 0.5 - _LATER_SHARE] + _LATER_SHARE * slopes)
