"""The second stage: the finalists get more rows, then more folds, while the budget lasts."""

from collections.abc import Sequence

from oml_pg.algorithms.base import Limits
from oml_pg.search.blending import MAX_MEMBERS, Ensemble, OutOfFoldScorer
from oml_pg.search.context import SearchContext
from oml_pg.search.fitting import FitResult
from oml_pg.search.refitting import CHECKING_SHARE, price_of_refit
from oml_pg.search.trial import Trial

_LEAST_GROWTH = 1.4


def price_of_finishing(
    context: SearchContext, finalists: Sequence[Trial], members: Sequence[Trial]
) -> float:
    """About what it would take to race the finalists now, and to refit these of them."""
    prices = [context.budget.price(trial.results[0]) for trial in finalists]
    growth = max(1.0, context.fold_rows / context.screening_rows)
    n_fits = 1 if growth > 1 else len(context.choosing_folds) - len(context.screening_folds)
    racing = context.budget.price_together([price * growth for price in prices] * n_fits)
    return racing + growth * price_of_refit(context, members)


def race(context: SearchContext, finalists: Sequence[Trial]) -> OutOfFoldScorer:
    """Extends the finalists' results, and gives a scorer for the folds that all of them have."""
    n_folds = len(context.screening_folds)
    if context.screening_rows < context.fold_rows:
        _grow(context, finalists)
    else:
        n_folds += _add_folds(context, finalists)
    return OutOfFoldScorer(context.dataset, context.metric, range(n_folds))


def _grow(context: SearchContext, finalists: Sequence[Trial]) -> None:
    budget = context.budget
    one_each = budget.price_together([1.0] * len(finalists))
    prices = [budget.price(trial.results[0]) for trial in finalists]
    left = max(budget.left(), 0.5 * budget.total if budget.in_order else 0)
    full_price = budget.price_together(prices) * context.fold_rows / context.screening_rows
    # More rows now gain more than a refit later, so the refit only gets what they do not need.
    available = min(left, max(0.4 * left, 1.5 * full_price))
    effort = 0.9 * available / one_each
    # A fit that is still being checked when the time is up would be lost whole.
    limits = Limits(context.microseconds, effort, budget.deadline(CHECKING_SHARE * budget.total))
    futures = {}
    for trial, price in sorted(zip(finalists, prices, strict=True), key=lambda pair: -pair[1]):
        # At worst, an iterative fit gives up half of its rounds to see more rows.
        growth = min(2 * effort / price, context.fold_rows / trial.results[0].n_rows)
        if growth >= _LEAST_GROWTH:
            n_rows = round(growth * trial.results[0].n_rows)
            futures[trial] = [
                context.submit(trial.candidate, fold, n_rows, limits)
                for fold in context.screening_folds
            ]
    scorer = OutOfFoldScorer(context.dataset, context.metric, context.screening_folds)
    for trial, fits in futures.items():
        outcomes = [context.collect(trial, future) for future in fits]
        grown = {n: one for n, one in enumerate(outcomes) if isinstance(one, FitResult)}
        if len(grown) == len(outcomes):
            alone, before = Ensemble({trial: 1.0}), trial.results
            loss_before, trial.results = scorer.loss(alone), grown
            if scorer.loss(alone) <= loss_before:
                trial.score, trial.loss = scorer.score(alone), scorer.loss(alone)
            else:
                trial.results = before


def _add_folds(context: SearchContext, finalists: Sequence[Trial]) -> int:
    """Gives how many folds every finalist gained."""
    budget, first = context.budget, len(context.screening_folds)
    prices = [budget.price(trial.results[0]) for trial in finalists]
    scorer = OutOfFoldScorer(context.dataset, context.metric, context.screening_folds)
    likely = scorer.blend(finalists, MAX_MEMBERS if context.may_blend else 1, context.microseconds)
    reserve = price_of_refit(context, list(likely.weights))
    folds = context.choosing_folds[first:]
    # Without a holdout these folds also give the score that the user sees.
    if len(finalists) == 1 and context.n_held_out:
        return 0
    while folds and budget.price_together(prices * len(folds)) > budget.left() - reserve:
        folds = folds[:-1]
    limits = Limits(context.microseconds, context.screening_effort, budget.deadline(0.75 * reserve))
    futures = [
        (fold, trial, context.submit(trial.candidate, fold, context.screening_rows, limits))
        for fold in folds
        for trial in finalists
    ]
    gained = len(folds)
    for fold, trial, future in futures:
        outcome = context.collect(trial, future)
        if isinstance(outcome, FitResult):
            trial.results[fold] = outcome
        else:
            gained = min(gained, fold - first)
    return gained
