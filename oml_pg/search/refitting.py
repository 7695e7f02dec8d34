"""The last stage: a choice's members are fitted again on more rows, where the budget allows.

Spare time fits its networks with more seeds, whose mean a student then learns.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from oml_pg.algorithms.base import Limits
from oml_pg.dataset import Floats
from oml_pg.metrics.table import loss_inputs, row_losses
from oml_pg.model.cost import cost
from oml_pg.model.graph import Node, blend, evaluate
from oml_pg.model.operators import Operator
from oml_pg.search.blending import Ensemble
from oml_pg.search.context import SearchContext
from oml_pg.search.distilling import Lesson, Member, distil, may_distil, price_of_students
from oml_pg.search.fitting import FitResult, validation_rows
from oml_pg.search.trial import Trial

# On larger tables the first fold's model scores about as a refit without the holdout would.
_MAX_ROWS_FOR_TWO_REFITS = 5000
# More rows gain more than the last rounds do, so a refit may stop at the deadline with this share.
_LEAST_ROUNDS = 0.6
CHECKING_SHARE = 0.03
"""Of the budget: for what a fit does after its last round."""
_USUAL_NETWORKS, _MAX_NETWORKS = 4, 12
_SEEDS_SHARE = 0.08  # Of a clock's budget: kept for seeds beyond the usual number.
_COMPARED_ROWS, _NOISE = 2000, 2  # The second is in standard errors.
_FOR_THE_SCORE = -1
"""In place of a seed's number, for the refit without the held-out rows."""

Plan = dict[tuple[Trial, int], float]
"""The price of each fit, by its trial and the number of its seed."""


@dataclass(frozen=True)
class Refit:
    final: Node
    library_outputs: Floats
    """What the libraries that fitted `final` give for the probe rows."""
    before_refit: Node
    """Has seen no held-out row."""
    n_rows: int
    refitted: frozenset[Trial]
    """Any other member has its model of the first fold."""
    n_distilled: int = 0
    """How many fits one student stands for in `final`."""
    n_discarded: int = 0
    """The refits that did worse than their model of the first fold."""
    calibration: tuple[Operator, ...] = ()
    """What the graphs do to the outputs that the search judged."""


def price_of_refit(context: SearchContext, members: Sequence[Trial]) -> float:
    """With the usual number of seeds, or more if a clock has time, and all that follows."""
    plan, weights = _wanted(context, members), dict.fromkeys(members, 1.0)
    usual = _more_seeds(context, weights, _USUAL_NETWORKS)
    spare = 0 if context.budget.in_order else _SEEDS_SHARE * context.budget.total
    for trial, seed in _more_seeds(context, weights, _MAX_NETWORKS):
        spare -= plan[trial, 0]
        if spare >= 0 or (trial, seed) in usual:
            plan[trial, seed] = plan[trial, 0]
    later = _price_of_students(context, members) + _price_afterwards(context, members)
    return context.budget.price_together([*plan.values()]) + later


def _price_of_students(context: SearchContext, members: Sequence[Trial]) -> float:
    return price_of_students(context) if any(may_distil(context, one) for one in members) else 0


def _price_afterwards(context: SearchContext, members: Sequence[Trial]) -> float:
    budget = context.budget
    if budget.in_order:
        return 0
    # The nested score fits about two members again for each fold.
    nested = [] if context.n_held_out else [budget.price(one.results[0]) for one in members[:2]]
    return CHECKING_SHARE * budget.total + budget.price_together(
        nested * len(context.choosing_folds)
    )


def _growth(context: SearchContext, seed: int) -> float:
    n_left_out = context.n_held_out if seed == _FOR_THE_SCORE else 0
    return (context.dataset.shape.n_rows - n_left_out) / context.fold_rows


def _wanted(context: SearchContext, members: Sequence[Trial]) -> Plan:
    """The most needed first."""
    has_two = context.n_held_out and context.dataset.shape.n_rows <= _MAX_ROWS_FOR_TWO_REFITS

    def price(trial: Trial, seed: int) -> float:
        first = trial.results[0]
        # Trees grow in number with the rows, too.
        growth = _growth(context, seed) ** (1 if trial.algorithm.is_smooth else 1.5)
        return float(context.budget.price(first) * first.kept_share * growth)

    seeds = (0, _FOR_THE_SCORE) if has_two else (0,)
    return {(trial, seed): price(trial, seed) for seed in seeds for trial in members}


def _more_seeds(
    context: SearchContext, weights: Mapping[Trial, float], n_networks: int
) -> list[tuple[Trial, int]]:
    """In the order in which they lower the variance of the blend most."""
    counts = Counter(t for t in weights if may_distil(context, t) and "rounds" in t.learned)
    more = []
    while 0 < counts.total() < n_networks:
        trial = max(counts, key=lambda t: weights[t] ** 2 / (counts[t] * (counts[t] + 1)))
        more.append((trial, counts[trial]))
        counts[trial] += 1
    return more


def _plan(context: SearchContext, choice: Ensemble) -> tuple[Plan, float]:
    """The affordable fits, and the part of the budget that they must leave."""
    budget, members = context.budget, list(choice.weights)
    wanted, planned = _wanted(context, members), Plan()
    for (trial, seed), price in wanted.items():
        # The scored model may never be a later one than the deployed.
        if (seed == 0 or (trial, 0) in planned) and budget.allows([*planned.values(), price]):
            planned[trial, seed] = price
    for trial in members:
        has_a_worker = not budget.in_order and len(planned) < context.executor.n_workers
        may_stop = "rounds" in trial.learned and budget.allows([_LEAST_ROUNDS * wanted[trial, 0]])
        if has_a_worker and may_stop:
            planned.setdefault((trial, 0), wanted[trial, 0])
    reserve = _price_of_students(context, members) + _price_afterwards(context, members)
    # A further seed costs nothing on a worker that would be idle.
    taken = budget.price_together([*planned.values()])
    room = max(taken, budget.left() - reserve)
    for trial, seed in _more_seeds(context, choice.weights, _MAX_NETWORKS):
        if budget.price_together([*planned.values(), wanted[trial, 0]]) <= room:
            planned[trial, seed] = wanted[trial, 0]
    return planned, max(CHECKING_SHARE * budget.total, min(reserve, budget.left() - taken) / 2)


def refit(context: SearchContext, choice: Ensemble, loss: float) -> Refit:
    """A member whose refit is unaffordable, fails or does worse keeps its model of the first fold.

    `loss` is that of the choice.
    """
    planned, reserve = _plan(context, choice)
    futures, deadline = {}, context.budget.deadline(reserve)
    cores = max(1, context.executor.max_threads // max(1, len(planned)))
    # If the time runs out, only further seeds are lost.
    for trial, seed in sorted(planned, key=lambda key: (key[1] > 0, -planned[key])):
        allowance = trial.microseconds * context.microseconds / choice.microseconds
        reseeded = {"seed": context.seed + seed} if seed > 0 else {}
        futures[trial, seed] = context.submit(
            trial.candidate.with_settings({**trial.learned, **reseeded}),
            fold=None,
            max_rows=round(trial.results[0].n_rows * _growth(context, seed)),
            limits=Limits(allowance, np.inf, deadline, cores, _LEAST_ROUNDS),
            with_held_out=seed != _FOR_THE_SCORE,
        )
    outcomes = {key: context.collect(key[0], future) for key, future in futures.items()}
    finished = {key: one for key, one in outcomes.items() if isinstance(one, FitResult)}
    done = {key: one for key, one in finished.items() if not _does_worse(context, key[0], one)}
    refits = {
        trial: [fit for (of, seed), fit in done.items() if of is trial and seed != _FOR_THE_SCORE]
        for trial in choice.weights
    }
    fits = {trial: own or [trial.results[0]] for trial, own in refits.items()}
    scored = [done.get((trial, _FOR_THE_SCORE), trial.results[0]).graph for trial in fits]
    final, n_distilled = _final_model(context, choice, fits, loss)
    return Refit(
        final.graph,
        final.library_outputs,
        before_refit=blend(scored, list(choice.weights.values())),
        n_rows=max(own[0].n_rows for own in fits.values()),
        refitted=frozenset(trial for trial, own in refits.items() if own),
        n_distilled=n_distilled,
        n_discarded=len(finished) - len(done),
    )


def _does_worse(context: SearchContext, trial: Trial, fit: FitResult) -> bool:
    """Whether a refitted network predicts the first fold worse than the fit that never saw it.

    A refit has no rows to stop on, and how long a network stays on a plateau depends on its seed.
    """
    if not (trial.algorithm.is_smooth and "rounds" in trial.learned):
        return False
    rows = context.dataset.take(validation_rows(context.dataset, 0)[:_COMPARED_ROWS])
    loss = context.metric.loss
    own, before = (
        row_losses(loss, rows.y, loss_inputs(loss, rows.y, outputs)) * rows.weight
        for outputs in (evaluate(fit.graph, rows.x), trial.results[0].valid_outputs[: len(rows)])
    )
    return bool((own - before).mean() > _NOISE * (own - before).std() / np.sqrt(len(rows)))


def _final_model(
    context: SearchContext, choice: Ensemble, fits: Mapping[Trial, list[FitResult]], loss: float
) -> tuple[Member, int]:
    """With `Refit.n_distilled`."""

    def mean(trials: Sequence[Trial], n_seeds: int | None = 1) -> Member:
        chosen = [(trial, fits[trial][:n_seeds]) for trial in trials]
        weights = [choice.weights[trial] / len(own) for trial, own in chosen for _ in own]
        return Member.mean([Member.of(fit) for _, own in chosen for fit in own], weights)

    smooth = [trial for trial in fits if may_distil(context, trial)]
    if not smooth:
        return mean(list(fits)), 0
    others = [trial for trial in fits if trial not in smooth]
    rival, share = mean(smooth), sum(choice.weights[trial] for trial in smooth)
    room = context.microseconds - cost(mean(list(fits)).graph) + cost(rival.graph)
    n_rows = max(fits[trial][0].n_rows for trial in smooth)
    lesson = Lesson(mean(smooth, None), rival, smooth[0], n_rows, room, share, loss)
    chosen = distil(context, lesson, _price_afterwards(context, list(fits)))
    members = [chosen, *(Member.of(fits[trial][0]) for trial in others)]
    final = Member.mean(members, [share, *(choice.weights[trial] for trial in others)])
    is_student = chosen not in (lesson.teacher, rival)
    return final, sum(len(fits[trial]) for trial in smooth) if is_student else 0
