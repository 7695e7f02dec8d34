"""Keeps the pool busy with trials, and scores each on the screening folds."""

import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass

from oml_pg.algorithms.base import Limits
from oml_pg.errors import Message, SearchError, TooCostlyError
from oml_pg.search.blending import Ensemble, OutOfFoldScorer
from oml_pg.search.composing import count_fits
from oml_pg.search.context import SearchContext
from oml_pg.search.fitting import FitResult
from oml_pg.search.trial import Status, Trial

_MAX_SHARES = 4
_KEPT_RESERVE = 0.75  # A trial that has started may use the rest.


@dataclass(frozen=True)
class _Running:
    trial: Trial
    futures: list[Future[FitResult]]
    started: float


class Runner:
    """A proposal sees all but the last few results, and nothing waits for a whole batch.

    Unless the budget is a clock, results are taken in trial order, so that the number of workers
    changes nothing.
    """

    def __init__(self, context: SearchContext, reserve: Callable[[], float] = lambda: 0.0) -> None:
        """`reserve` gives the part of the budget to leave for later stages."""
        self.context = context
        self.scorer = OutOfFoldScorer(context.dataset, context.metric, context.screening_folds)
        self.finished: list[Trial] = []
        self._reserve = reserve
        self._running: list[_Running] = []

    def run(
        self, propose: Callable[[], Trial | None], is_owed: Callable[[], bool]
    ) -> Iterator[Trial]:
        """Trials as they finish, while the budget lasts.

        While `is_owed`, a budget that is not a clock may be overdrawn.
        """
        while True:
            while self._has_room(is_owed()) and (trial := propose()):
                self._start(trial)
            if not self._running:
                return
            if finished := self._await_progress():
                yield self._finish(finished)

    def run_all(self, trials: Iterable[Trial]) -> list[Trial]:
        """Those of the trials that succeeded in time."""
        waiting = iter(trials)
        done = self.run(lambda: next(waiting, None), is_owed=lambda: True)
        return [trial for trial in done if trial.results]

    def require_success(self) -> None:
        if self._has_success:
            return
        causes = {trial.algorithm.name: trial.error for trial in self.finished}
        statuses = {trial.status for trial in self.finished}
        failure, remedy = SearchError, "Allow other algorithms or settings."
        if Status.TOO_COSTLY in statuses:
            failure, remedy = TooCostlyError, "Raise {max_predict_ms}, or use fewer columns."
        elif Status.TIMED_OUT in statuses:
            remedy = "Raise {time_budget}."
        alike = {error: [n for n in causes if causes[n] == error] for error in causes.values()}
        listed = "".join(f"\n  {', '.join(names)}: {error}" for error, names in alike.items())
        raise failure("No trial gave a usable model.", Message(remedy + "{}", listed))

    @property
    def _has_success(self) -> bool:
        return any(trial.status is Status.SUCCEEDED for trial in self.finished)

    @property
    def _is_last_hope(self) -> bool:
        """A late model is better than none."""
        return not self._running and not self._has_success

    def _has_room(self, is_owed: bool) -> bool:
        budget = self.context.budget
        # By the clock, a trial's time runs from its start, so it must not queue behind many fits.
        under_way = self._running if budget.in_order else self._unfinished_fits()
        if len(under_way) >= budget.in_flight:
            return False
        if self._is_last_hope or (is_owed and budget.in_order):
            return True
        return self.can_afford_more()

    def can_afford_more(self) -> bool:
        budget = self.context.budget
        usual = sum(trial.price for trial in self.finished) / max(1, len(self.finished))
        under_way = usual * len(self._running) if budget.in_order else 0
        return budget.left() - under_way - usual > self._reserve()

    def _start(self, trial: Trial) -> None:
        context, budget = self.context, self.context.budget
        folds, effort, now = context.screening_folds, context.screening_effort, time.monotonic()
        deadline = budget.deadline(_KEPT_RESERVE * self._reserve())
        if deadline is not None:
            # The fits of an ensemble divide the trial's time among them.
            effort *= min(count_fits(trial.candidate), _MAX_SHARES)
            deadline = min(deadline, now + 2 * effort * len(folds) + 1)
        limits = Limits(context.microseconds, effort, deadline)
        may_kill = not (self._is_last_hope and budget.left() < budget.total / 4)
        own = context if trial.features is None else context.with_features(trial.features)
        futures = [
            own.submit(trial.candidate, fold, context.screening_rows, limits, may_kill=may_kill)
            for fold in folds
        ]
        self._running.append(_Running(trial, futures, now))

    def _unfinished_fits(self) -> list[Future[FitResult]]:
        return [fit for running in self._running for fit in running.futures if not fit.done()]

    def _await_progress(self) -> _Running | None:
        """The next trial to finish, or None when only one of its fits has."""
        if self.context.budget.in_order:
            return self._running.pop(0)
        unfinished = self._unfinished_fits()
        for running in self._running:
            if not any(fit in unfinished for fit in running.futures):
                self._running.remove(running)
                return running
        wait(unfinished, None, FIRST_COMPLETED)
        return None

    def _finish(self, running: _Running) -> Trial:
        context, trial = self.context, running.trial
        outcomes = [context.collect(trial, future) for future in running.futures]
        trial.results = {n: one for n, one in enumerate(outcomes) if isinstance(one, FitResult)}
        if errors := [outcome for outcome in outcomes if isinstance(outcome, Exception)]:
            trial.fail(errors[0])
            trial.seconds = time.monotonic() - running.started
            trial.price = context.screening_effort
        else:
            alone = Ensemble({trial: 1.0})
            trial.score, trial.loss = self.scorer.score(alone), self.scorer.loss(alone)
            trial.price = sum(map(context.budget.price, trial.results.values()))
        self.finished.append(trial)
        context.on_trial(trial)
        return trial
