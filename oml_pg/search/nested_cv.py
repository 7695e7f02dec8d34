"""The score of a table without a holdout.

The search's own score is too high: its folds chose the model and stopped it early. So for each fold
the choice is made again on the other folds, and fitted with the rounds that those found.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from oml_pg.algorithms.base import Limits
from oml_pg.dataset import Floats
from oml_pg.metrics.intervals import Scored
from oml_pg.model.graph import evaluate
from oml_pg.search.blending import MAX_MEMBERS, Ensemble, OutOfFoldScorer
from oml_pg.search.calibrating import Calibration, calibrate_choice
from oml_pg.search.context import SearchContext
from oml_pg.search.fitting import FitResult, validation_rows
from oml_pg.search.trial import Trial

_EARLY_TRIALS = 30


class EarlyTrials:
    """Remembers a search's first trials. Later ones are tuned to the luck of every fold."""

    def __init__(self, context: SearchContext) -> None:
        self._context, self._trials = context, dict[Trial, Trial]()
        self._are_wanted = not context.n_held_out and context.screening_rows >= context.fold_rows

    def note(self, trial: Trial) -> None:
        """Takes the place of the context's `on_trial`."""
        self._context.on_trial(trial)
        if self._are_wanted and trial.results and trial.number <= _EARLY_TRIALS:
            self._trials[trial] = replace(trial)

    def scored_by(self, scorer: OutOfFoldScorer) -> list[Trial]:
        """Those that have results for all of the scorer's folds."""
        kept = [self._trials[trial] for trial in self._trials if trial.error is None]
        is_all = len(scorer.folds) == len(self._context.screening_folds)
        return kept if is_all else []


def score_nested(
    context: SearchContext, scorer: OutOfFoldScorer, trials: Sequence[Trial], calibrates: bool
) -> Scored | None:
    """None if there is a holdout, or only one fold."""
    if context.n_held_out or len(scorer.folds) < 2:
        return None
    scorers = {
        fold: OutOfFoldScorer(
            context.dataset, context.metric, [n for n in scorer.folds if n != fold]
        )
        for fold in scorer.folds
    }
    n_members = MAX_MEMBERS if context.may_blend else 1
    choices = {n: one.blend(trials, n_members, context.microseconds) for n, one in scorers.items()}
    pinned = _predict_with_pinned_settings(context, choices)
    outputs, thresholds = [], []
    for fold, choice in choices.items():
        if calibrates:
            room = context.microseconds - choice.microseconds
            calibration = calibrate_choice(context, scorers[fold], choice, room)
        else:
            calibration = Calibration((), scorers[fold].threshold(choice))
        blended = sum(
            weight * pinned.get((fold, trial), trial.results[fold].valid_outputs)
            for trial, weight in choice.weights.items()
        )
        outputs.append(calibration.apply(np.asarray(blended)))
        thresholds.append(np.full(len(outputs[-1]), calibration.threshold))
    return Scored(
        scorer.y,
        np.vstack(outputs),
        scorer.weight,
        scorer.unit,
        np.concatenate(thresholds),
        True,
        scorer.metric.costs,
    )


def _predict_with_pinned_settings(
    context: SearchContext, choices: dict[int, Ensemble]
) -> dict[tuple[int, Trial], Floats]:
    """For the members that stopped early, as far as a time budget allows."""
    futures, prices = {}, list[float]()
    for fold, choice in choices.items():
        blind = replace(context, dataset=context.dataset.blind_to(fold))
        for trial in choice.weights:
            own, others = trial.results[fold], dict(trial.results)
            del others[fold]
            learned, price = replace(trial, results=others).learned, context.budget.price(own)
            in_time = context.budget.in_order or context.budget.allows([*prices, price])
            if learned != own.learned and in_time:
                prices.append(price)
                candidate, limits = trial.candidate.with_settings(learned), Limits(np.inf, np.inf)
                futures[fold, trial] = blind.submit(candidate, None, own.n_rows, limits)
    outputs = {}
    for (fold, trial), future in futures.items():
        if isinstance(outcome := context.collect(trial, future), FitResult):
            rows = context.dataset.take(validation_rows(context.dataset, fold))
            outputs[fold, trial] = evaluate(outcome.graph, rows.x)
    return outputs
