"""Which candidate to try next: the portfolio first, then tuning of the leading algorithms."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from oml_pg.algorithms.base import Algorithm
from oml_pg.algorithms.points import valid_point
from oml_pg.algorithms.space import Settings
from oml_pg.search.candidate import Candidate
from oml_pg.search.context import SearchContext
from oml_pg.search.runner import Runner
from oml_pg.search.subspaces import Subspace
from oml_pg.search.trial import Trial, Winner, as_winner, merit
from oml_pg.search.tuning import GradientTuner, Proposal, Repair

# An algorithm whose loss is this much above the best gets 1/e of the best one's tuning time.
_LOSS_SCALE = 0.04
_LEAST_TRIALS = 6
# Each turn takes its algorithm's next entry. This order added most to a blend, per second.
_OPENING = (
    *("tfidf", "tfidf_gbm"),
    *("hybrid_gbm", "spline_nn", "spline_nn", "hybrid_gbm", "kernel_ridge", "spline_nn"),
    *("glm_ridge", "gbm", "spline_nn", "extra_trees", "hybrid_gbm", "spline_nn", "nn"),
)
_OPENING_IF_WIDE = ("glm_ridge", "glm_ridge")  # Often the best there, and the others are slow.
_MAX_FRUITLESS_TRIALS_PER_PARAMETER = 15
# More trials than the validation rows can tell apart only find the luckiest.
_ROWS_FOR_A_TRIAL, _LEAST_TUNED = 60, 10


class Tuning:
    """The trials of one algorithm, or of the pipelines that end in it, from the portfolio on."""

    def __init__(
        self,
        context: SearchContext,
        subject: Algorithm | Subspace,
        translate: Callable[[Settings], Settings] = dict,
    ) -> None:
        """`translate` turns a point of an algorithm's space into the settings of its fit."""
        self._context, self._subject, self._translate = context, subject, translate
        shape = context.dataset.shape
        self._repair: Repair
        if isinstance(subject, Subspace):
            self.algorithm, space = subject.algorithm, subject.space
            self.gain = subject.probability
            portfolio = subject.portfolio(shape, context.seed)
            self._repair = partial(subject.complete, shape=shape)
        else:
            self.algorithm, space = subject, dict(subject.space_for(shape))
            self.gain = subject.tuning_gain
            portfolio = subject.portfolio(shape)
            self._repair = partial(valid_point, subject.name, space, subject.forbidden)
        self.winners = [winner for winner in context.winners if self._allows(winner)]
        self.portfolio = [*(winner["point"] for winner in self.winners), *portfolio]
        self.finished: list[Trial] = []
        self.proposals: dict[Trial, Proposal] = {}
        self.learned: dict[Trial, Settings] = {}
        self._tuner = GradientTuner(space, self.portfolio, context.seed, self._repair)
        self._n_parameters = len(subject.space)
        self._is_exhausted = False

    def _candidate(self, point: Settings) -> Candidate:
        if isinstance(self._subject, Subspace):
            random = np.random.default_rng(0)
            return self._subject.candidate(point, random, self._context.dataset.shape)
        return Candidate.of(self._subject, self._translate(point))

    def _allows(self, winner: Winner) -> bool:
        point = self._repair(winner["point"], np.random.default_rng(0))
        return as_winner(self._candidate(point), point) == winner

    def ask(self) -> Trial | None:
        if self._is_exhausted or (proposal := self._tuner.ask()) is None:
            self._is_exhausted = True
            return None
        point = proposal.settings
        trial = Trial(
            next(self._context.numbers), self.algorithm, self._candidate(point), point=point
        )
        self.proposals[trial] = proposal
        return trial

    def tell(self, trial: Trial) -> None:
        self.finished.append(trial)
        self._tuner.tell(self.proposals[trial], merit(trial))

    @property
    def best_loss(self) -> float:
        return min((t.loss for t in self.finished if t.loss is not None), default=math.inf)

    @property
    def spent(self) -> float:
        """With a guess for the trials that are still running."""
        return sum(t.price for t in self.finished) * len(self.proposals) / len(self.finished)

    @property
    def has_prospects(self) -> bool:
        if self._is_exhausted or self.best_loss == math.inf:
            return False
        fruitless = len(self.proposals) - 1 - self.finished.index(max(self.finished, key=merit))
        return fruitless < _MAX_FRUITLESS_TRIALS_PER_PARAMETER * self._n_parameters


def _in_turns(tunings: list[Tuning], opening: Sequence[str]) -> list[Tuning]:
    """One turn for each portfolio entry: the opening, and then whoever has had the fewest."""
    left = [t for t in tunings for _ in range(len(t.portfolio) - len(t.winners))]
    places = {t: [n for n, name in enumerate(opening) if name == t.algorithm.name] for t in tunings}
    keys = []
    for number, tuning in enumerate(left):
        entry = number - left.index(tuning)
        keys.append(places[tuning][entry] if entry < len(places[tuning]) else len(opening) + entry)
    return [left[number] for number in np.argsort(keys, kind="stable")]


class Proposer:
    def __init__(self, context: SearchContext) -> None:
        subjects: list[Algorithm | Subspace] = [*(context.subspaces or context.algorithms)]
        self._tunings = [Tuning(context, subject) for subject in subjects]
        first = [t for winner in context.winners for t in self._tunings if winner in t.winners]
        opening = (*_OPENING_IF_WIDE * context.dataset.shape.is_wide, *_OPENING)
        self._portfolio = [*first, *_in_turns(self._tunings, () if context.subspaces else opening)]
        self._n_winners = len(first)
        self._max_trials = context.max_trials or math.inf
        self._n_proposed = 0
        evidence = context.evidence_in_a_fold * len(context.screening_folds)
        self._most_useful = len(self._portfolio) + max(_LEAST_TUNED, evidence / _ROWS_FOR_A_TRIAL)
        if context.max_trials or context.subspaces:
            self._most_useful = math.inf

    @property
    def is_owed_more(self) -> bool:
        """Every algorithm gets one trial, and `max_trials` is run in full."""
        return bool(self._owed()) or self._max_trials < math.inf

    def _owed(self) -> list[Tuning]:
        if self._n_proposed < self._n_winners:
            return self._portfolio[: self._n_winners - self._n_proposed]
        untried = (t for t in self._portfolio if len(t.proposals) <= len(t.winners))
        return list(dict.fromkeys(untried))

    def ask(self, is_overdrawn: bool = False) -> Trial | None:
        """None when there is nothing to try, at least until more results are in."""
        while self._n_proposed < self._max_trials:
            owed = self._owed()
            is_tight = is_overdrawn or self._max_trials - self._n_proposed <= len(owed)
            if waiting := (is_tight and owed) or self._promising():
                self._portfolio.remove(tuning := waiting[0])
            elif self._n_proposed < self._most_useful and (deserving := self._most_deserving()):
                tuning = deserving
                if tuning in self._portfolio:
                    self._portfolio.remove(tuning)
            else:
                break
            if trial := tuning.ask():
                self._n_proposed += 1
                return trial
        return None

    def tell(self, trial: Trial) -> None:
        next(tuning for tuning in self._tunings if trial in tuning.proposals).tell(trial)

    def _promising(self) -> list[Tuning]:
        """The waiting entries, but for algorithms that are far behind for their number of tries."""
        best = min(tuning.best_loss for tuning in self._tunings)

        def is_behind(tuning: Tuning) -> bool:
            n_scored = sum(trial.loss is not None for trial in tuning.finished)
            return n_scored > 0 and tuning.best_loss > best * (1 + 1 / n_scored**2)

        return [tuning for tuning in self._portfolio if not is_behind(tuning)]

    def _most_deserving(self) -> Tuning | None:
        best = min(tuning.best_loss for tuning in self._tunings)

        def log_spending_for_its_promise(tuning: Tuning) -> float:
            behind = (tuning.best_loss - best) / (best + 1e-300) / _LOSS_SCALE
            return math.log(tuning.spent / tuning.gain) + behind

        hopeful = [tuning for tuning in self._tunings if tuning.has_prospects]
        return min(hopeful, key=log_spending_for_its_promise, default=None)


def tune(
    context: SearchContext,
    algorithm: Algorithm,
    reserve: float = 0.0,
    translate: Callable[[Settings], Settings] = dict,
) -> Tuning:
    """Tune one algorithm: for `max_trials`, or while it gains and the budget is above `reserve`."""
    tuning = Tuning(context, algorithm, translate)
    runner = Runner(context, lambda: reserve)
    least = max(len(tuning.portfolio), min(_LEAST_TRIALS, 3 * len(algorithm.space)))

    def is_owed() -> bool:
        return len(tuning.proposals) < (context.max_trials or least)

    def propose() -> Trial | None:
        goes_on = is_owed() or (not context.max_trials and tuning.has_prospects)
        return tuning.ask() if goes_on else None

    for trial in runner.run(propose, is_owed):
        tuning.tell(trial)
        # The winner is fitted again later, so only what early stopping learned is kept.
        tuning.learned[trial], trial.results = trial.learned, {}
    runner.require_success()
    return tuning
