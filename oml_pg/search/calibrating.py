"""Corrects a choice's probabilities, where its out-of-fold predictions show them to be off."""

from dataclasses import dataclass, replace

import numpy as np

from oml_pg.algorithms.solvers.calibration import recalibration
from oml_pg.dataset import HELD_OUT, Floats
from oml_pg.model.agreement import probe_rows, require_agreement
from oml_pg.model.cost import cost
from oml_pg.model.graph import Node, evaluate
from oml_pg.model.operators import Features, Operator, apply_all
from oml_pg.search.blending import Ensemble, OutOfFoldScorer
from oml_pg.search.context import SearchContext
from oml_pg.search.refitting import Refit


@dataclass(frozen=True)
class Calibration:
    """What follows a model's outputs: operators, if any, and then the decision."""

    operators: tuple[Operator, ...]
    threshold: float

    def apply(self, outputs: Floats) -> Floats:
        return apply_all(self.operators, outputs)


def calibrate_choice(
    context: SearchContext, scorer: OutOfFoldScorer, choice: Ensemble, room: float
) -> Calibration:
    """`room` is the microseconds that the operators may add."""
    outputs, dataset = scorer.outputs(choice), context.dataset
    operators: tuple[Operator, ...] = ()
    if dataset.shape.task.has_classes and np.ptp(scorer.y):
        # In time, the latest shares are the ones to go by.
        is_timeless = not dataset.in_time_order
        weight = _in_true_shares(context, scorer) if is_timeless else scorer.weight
        # A worker has SciPy loaded already.
        operators = context.executor.submit(
            recalibration, outputs, scorer.y, weight, is_timeless
        ).result()
        given = Node(Features(outputs.shape[1]))
        if operators and cost(given.then(*operators)) - cost(given) > room:
            operators = ()
    outputs = apply_all(operators, outputs)
    return Calibration(operators, scorer.metric.best_threshold(scorer.y, outputs, scorer.weight))


def _in_true_shares(context: SearchContext, scorer: OutOfFoldScorer) -> Floats:
    """A fold with two or three rows of a rare class misstates how rare it is."""
    facts, classes = context.dataset.facts, scorer.y.astype(np.intp)
    totals = np.bincount(facts["y"].astype(np.intp), facts["weight"] * (facts["fold"] != HELD_OUT))
    return np.asarray(
        scorer.weight * totals[classes] / np.bincount(classes, scorer.weight)[classes]
    )


def calibrated(
    context: SearchContext, scorer: OutOfFoldScorer, choice: Ensemble, refit: Refit
) -> Refit:
    calibration = calibrate_choice(
        context, scorer, choice, context.microseconds - cost(refit.final)
    )
    if not (operators := calibration.operators):
        return refit
    # Compared before the logarithms, which would magnify a library's rounding.
    outputs = evaluate(refit.final, probe_rows(context.dataset))
    require_agreement(outputs, refit.library_outputs, "The arrays and the library")
    return replace(
        refit,
        final=refit.final.then(*operators),
        library_outputs=apply_all(operators, outputs),
        before_refit=refit.before_refit.then(*operators),
        calibration=operators,
    )
