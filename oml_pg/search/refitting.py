"""The last stage: a choice's members are fitted again on more rows, where the budget allows."""

from dataclasses import dataclass

import numpy as np

from oml_pg.algorithms.base import Limits
from oml_pg.dataset import Floats
from oml_pg.model.graph import Node, blend
from oml_pg.model.operators import Operator
from oml_pg.search.blending import Ensemble
from oml_pg.search.context import SearchContext
from oml_pg.search.fitting import FitResult
from oml_pg.search.trial import Trial

# On larger tables the first fold's model scores about as a refit without the holdout would.
_MAX_ROWS_FOR_TWO_REFITS = 5000
# More rows gain more than the last rounds do, so a refit may stop at the deadline with this share.
_LEAST_ROUNDS = 0.6
_CHECKING_SHARE = 0.12  # Of the time left: for what a fit does after its last round.


@dataclass(frozen=True)
class Refit:
    final: Node
    library_outputs: Floats
    """What the libraries that fitted `final` give for the probe rows."""
    before_refit: Node
    """Has seen no held-out row."""
    n_rows: int
    calibration: tuple[Operator, ...] = ()
    """What the graphs do to the outputs that the search judged."""

    def has_refitted(self, trial: Trial) -> bool:
        """If not, `final` holds the trial's model of the first fold."""
        return trial.results[0].graph not in self.final.nodes()


def refit_prices(context: SearchContext, trial: Trial) -> dict[bool, float]:
    """The refits worth doing, keyed by whether they include the held-out rows."""
    price = context.budget.price(trial.results[0])
    prices = {True: price * _growth(context, True) ** 1.5}
    if context.n_held_out and context.dataset.shape.n_rows <= _MAX_ROWS_FOR_TWO_REFITS:
        prices[False] = price * _growth(context, False) ** 1.5
    return prices


def _growth(context: SearchContext, with_held_out: bool) -> float:
    n_rows = context.dataset.shape.n_rows - (0 if with_held_out else context.n_held_out)
    return n_rows / context.fold_rows


def _plan(context: SearchContext, choice: Ensemble) -> dict[tuple[Trial, bool], float]:
    """The affordable refits with their prices."""
    prices = {trial: refit_prices(context, trial) for trial in choice.weights}
    planned: dict[tuple[Trial, bool], float] = {}
    for with_held_out in (True, False):
        for trial, own in prices.items():
            # The scored model may never be a later one than the deployed.
            wanted = with_held_out in own and (with_held_out or (trial, True) in planned)
            if wanted and context.budget.allows([*planned.values(), own[with_held_out]]):
                planned[trial, with_held_out] = own[with_held_out]
    for trial, own in prices.items():
        has_a_worker = not context.budget.in_order and len(planned) < context.executor.n_workers
        may_stop = "rounds" in trial.learned and context.budget.allows([_LEAST_ROUNDS * own[True]])
        if has_a_worker and may_stop:
            planned.setdefault((trial, True), own[True])
    return planned


def refit(context: SearchContext, choice: Ensemble) -> Refit:
    """A member whose refit is unaffordable, or fails, keeps its model of the first fold."""
    planned = _plan(context, choice)
    futures, deadline = {}, context.budget.deadline(_CHECKING_SHARE * context.budget.left())
    cores = max(1, context.executor.max_threads // max(1, len(planned)))
    for trial, with_held_out in sorted(planned, key=planned.__getitem__, reverse=True):
        allowance = trial.microseconds * context.microseconds / choice.microseconds
        futures[trial, with_held_out] = context.submit(
            trial.candidate.with_settings(trial.learned),
            fold=None,
            max_rows=round(trial.results[0].n_rows * _growth(context, with_held_out)),
            limits=Limits(allowance, np.inf, deadline, cores, _LEAST_ROUNDS),
            with_held_out=with_held_out,
        )
    outcomes = {key: context.collect(key[0], future) for key, future in futures.items()}

    def members(with_held_out: bool) -> list[FitResult]:
        found = [outcomes.get((trial, with_held_out)) for trial in choice.weights]
        return [
            outcome if isinstance(outcome, FitResult) else trial.results[0]
            for trial, outcome in zip(choice.weights, found, strict=True)
        ]

    final, weights = members(True), list(choice.weights.values())
    return Refit(
        final=blend([member.graph for member in final], weights),
        library_outputs=np.tensordot(weights, [member.library_outputs for member in final], 1),
        before_refit=blend([member.graph for member in members(False)], weights),
        n_rows=max(member.n_rows for member in final),
    )
