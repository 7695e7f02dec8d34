"""The first stage: many trials, each scored cheaply on the same rows."""

import math
import time
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass

from oml_pg.algorithms.base import Limits
from oml_pg.errors import SearchError
from oml_pg.search.bench import Bench
from oml_pg.search.blending import MAX_MEMBERS, Choice, Judge
from oml_pg.search.fitting import FitResult
from oml_pg.search.proposals import Proposer, merit
from oml_pg.search.racing import price_of_finishing
from oml_pg.search.trial import Status, Trial

_LEAST_SHARE = 0.45
_KEPT_PER_ALGORITHM = 5
_MAX_FINALISTS = 10
_NEAR = 1.08


@dataclass(frozen=True)
class _Running:
    trial: Trial
    futures: list[Future[FitResult]]
    started: float


class Screening:
    """Proposes trials until what is left of the budget is needed to finish the leaders.

    A proposal sees all but the last few results. Unless the budget is a clock, results are taken
    in trial order, so that the number of workers changes nothing.
    """

    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self._judge = Judge(bench.dataset, bench.metric, bench.screening_folds)
        self._proposer = Proposer(bench.algorithms, bench.dataset.shape, bench.seed)
        self._running: list[_Running] = []
        self._finished: list[Trial] = []
        self._finalists: list[Trial] = []

    def run(self) -> list[Trial]:
        """The finalists, the most promising first."""
        while True:
            while self._may_start_another() and (trial := self._proposer.ask()):
                self._start(trial)
            if not self._running:
                break
            self._finish(self._next_to_finish())
        if not self._finalists:
            raise SearchError(_no_model_message(self._finished))
        return self._finalists

    def _may_start_another(self) -> bool:
        bench, budget = self._bench, self._bench.budget
        if len(self._running) >= budget.in_flight:
            return False
        if self._proposer.n_proposed >= (bench.max_trials or math.inf):
            return False
        if not self._finalists and not self._running:
            return True  # A late model is better than none.
        if budget.in_order and (bench.max_trials or not self._proposer.has_tried_every_algorithm):
            return True
        usual = sum(trial.price for trial in self._finished) / max(1, len(self._finished))
        under_way = usual * len(self._running) if budget.in_order else 0
        return budget.left() - under_way - usual > self._reserve()

    def _reserve(self) -> float:
        needed = price_of_finishing(self._bench, self._finalists)
        return min(needed, (1 - _LEAST_SHARE) * self._bench.budget.total)

    def _start(self, trial: Trial) -> None:
        bench, budget = self._bench, self._bench.budget
        folds, now = bench.screening_folds, time.monotonic()
        effort = bench.screening_effort
        deadline = budget.deadline(self._reserve() / 2)
        if deadline is not None:
            deadline = min(deadline, now + 2 * effort * len(folds) + 1)
        limits = Limits(bench.microseconds, effort, deadline)
        is_last_hope = (
            not self._finalists and not self._running and budget.left() < budget.total / 4
        )
        futures = [
            bench.submit(
                trial.candidate, fold, bench.screening_rows, limits, may_kill=not is_last_hope
            )
            for fold in folds
        ]
        self._running.append(_Running(trial, futures, now))

    def _next_to_finish(self) -> _Running:
        while not self._bench.budget.in_order:
            unfinished = [[f for f in running.futures if not f.done()] for running in self._running]
            if [] in unfinished:
                return self._running.pop(unfinished.index([]))
            wait([future for futures in unfinished for future in futures], None, FIRST_COMPLETED)
        return self._running.pop(0)

    def _finish(self, running: _Running) -> None:
        bench, trial = self._bench, running.trial
        outcomes = [bench.collect(trial, future) for future in running.futures]
        trial.results = {n: one for n, one in enumerate(outcomes) if isinstance(one, FitResult)}
        if errors := [outcome for outcome in outcomes if isinstance(outcome, Exception)]:
            trial.fail(errors[0])
            trial.seconds = time.monotonic() - running.started
            trial.price = bench.screening_effort
        else:
            alone = Choice({trial: 1.0})
            trial.score, trial.loss = self._judge.score(alone), self._judge.loss(alone)
            trial.price = sum(map(bench.budget.price, trial.results.values()))
        self._finished.append(trial)
        self._proposer.tell(trial)
        bench.on_trial(trial)
        if trial.results:
            self._forget_losers(trial)
            self._finalists = self.choose_finalists()

    def _forget_losers(self, newest: Trial) -> None:
        """Keeps memory and the time of blending flat however long the search runs."""
        peers = [t for t in self._finished if t.results and t.algorithm is newest.algorithm]
        for trial in sorted(peers, key=merit, reverse=True)[_KEPT_PER_ALGORITHM:]:
            trial.results = {}

    def choose_finalists(self) -> list[Trial]:
        """The members of the best blend, the best single trial, and affordable runners-up."""
        bench = self._bench
        if not (alive := [trial for trial in self._finished if trial.results]):
            return []
        # On a large table every finalist is dear, because it is fitted again on far more rows.
        size = MAX_MEMBERS - (bench.fold_rows > 2 * bench.screening_rows)
        members = list(self._judge.blend(alive, size, bench.microseconds).weights)
        finalists = list(dict.fromkeys([*members, max(alive, key=merit)]))
        if bench.screening_rows < bench.fold_rows or bench.choosing_folds == bench.screening_folds:
            return finalists
        # The leaders on one fold are partly lucky. More folds can tell, if their rivals run too.
        for trial in _runners_up(alive):
            more = [*finalists, trial]
            is_cheap = price_of_finishing(bench, more) < (1 - _LEAST_SHARE) * bench.budget.total
            if trial not in finalists and len(more) <= _MAX_FINALISTS and is_cheap:
                finalists = more
        return finalists


def _runners_up(trials: list[Trial]) -> list[Trial]:
    """Those near the best: first each algorithm's leader, then each one's second, and so on."""
    losses = {trial: trial.loss or 0.0 for trial in trials}
    near = sorted(
        (trial for trial in trials if losses[trial] <= _NEAR * min(losses.values())),
        key=losses.__getitem__,
    )
    place = {t: sum(o.algorithm is t.algorithm for o in near[:n]) for n, t in enumerate(near)}
    return sorted(near, key=place.__getitem__)


def _no_model_message(trials: list[Trial]) -> str:
    causes = {trial.algorithm.name: trial.error for trial in trials}
    statuses = {trial.status for trial in trials}
    remedy = "Allow other algorithms."
    if Status.TOO_COSTLY in statuses:
        remedy = "Raise max_predict_ms, or use fewer columns."
    elif Status.TIMED_OUT in statuses:
        remedy = "Raise time_budget."
    listed = "".join(f"\n  {name}: {error}" for name, error in causes.items())
    return f"No trial gave a usable model. {remedy}{listed}"
