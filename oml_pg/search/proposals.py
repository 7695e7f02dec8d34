"""Which candidate to try next: the portfolio first, then tuning of the leading algorithms."""

import math
from collections import deque
from collections.abc import Sequence
from itertools import zip_longest

import optuna

from oml_pg.algorithms.base import Algorithm
from oml_pg.algorithms.space import Continuous, Discrete, Settings, Space
from oml_pg.dataset import Shape
from oml_pg.search.candidate import Candidate
from oml_pg.search.trial import Trial

# An algorithm whose loss is this much above the best gets 1/e of the best one's tuning time.
_LOSS_SCALE = 0.04
_MAX_FRUITLESS_TRIALS_PER_PARAMETER = 15


class Tuner:
    """Optuna's TPE over one algorithm's space, started from its portfolio."""

    def __init__(self, algorithm: Algorithm, portfolio: Sequence[Settings], seed: int) -> None:
        self.algorithm = algorithm
        self.finished: list[Trial] = []
        self._asked: dict[int, optuna.Trial] = {}
        sampler = optuna.samplers.TPESampler(n_startup_trials=len(portfolio), seed=seed)
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._study = optuna.create_study(direction="maximize", sampler=sampler)
        optuna.logging.set_verbosity(verbosity)
        for settings in portfolio:
            self._study.enqueue_trial(dict(settings))

    def ask(self, number: int) -> Trial:
        asked = self._asked[number] = self._study.ask()
        settings = _draw(self.algorithm.space, asked)
        return Trial(number, self.algorithm, Candidate.of(self.algorithm, settings))

    def tell(self, trial: Trial) -> None:
        self.finished.append(trial)
        # Optuna learns nothing from a trial marked as failed, so report the worst score.
        self._study.tell(self._asked.pop(trial.number), merit(trial))

    @property
    def best_loss(self) -> float:
        return min((t.loss for t in self.finished if t.loss is not None), default=math.inf)

    @property
    def spent(self) -> float:
        """With a guess for the trials that are still running."""
        return sum(t.price for t in self.finished) * (1 + len(self._asked) / len(self.finished))

    @property
    def has_prospects(self) -> bool:
        if self.best_loss == math.inf:
            return False
        fruitless = len(self.finished) - 1 - self.finished.index(max(self.finished, key=merit))
        patience = _MAX_FRUITLESS_TRIALS_PER_PARAMETER * len(self.algorithm.space)
        return fruitless + len(self._asked) < patience


def merit(trial: Trial) -> float:
    """The score, or the negated loss where the rows leave the metric undefined."""
    if trial.loss is None or trial.score is None:
        return -math.inf
    return -trial.loss if math.isnan(trial.score) else trial.score


def _draw(space: Space, trial: optuna.Trial) -> Settings:
    settings: dict[str, object] = {}
    for name, parameter in space.items():
        if not parameter.applies(settings):
            continue
        if isinstance(parameter, Continuous):
            value = trial.suggest_float(name, parameter.low, parameter.high, log=parameter.log)
            settings[name] = float(f"{value:.3g}")
        elif isinstance(parameter, Discrete):
            settings[name] = trial.suggest_int(
                name, parameter.low, parameter.high, log=parameter.log
            )
        else:
            settings[name] = trial.suggest_categorical(name, parameter.choices)
    return settings


class Proposer:
    def __init__(self, algorithms: Sequence[Algorithm], shape: Shape, seed: int) -> None:
        portfolios = [algorithm.portfolio(shape) for algorithm in algorithms]
        tuners = [Tuner(*pair, seed) for pair in zip(algorithms, portfolios, strict=True)]
        self._tuners = {tuner.algorithm.name: tuner for tuner in tuners}
        turns = [[tuner] * len(p) for tuner, p in zip(tuners, portfolios, strict=True)]
        self._portfolio = deque(tuner for row in zip_longest(*turns) for tuner in row if tuner)
        self.n_proposed = 0

    @property
    def has_tried_every_algorithm(self) -> bool:
        return self.n_proposed >= len(self._tuners)

    def ask(self) -> Trial | None:
        """None when there is nothing to try, at least until more results are in."""
        tuner = self._portfolio.popleft() if self._portfolio else self._most_deserving()
        if tuner is None:
            return None
        self.n_proposed += 1
        return tuner.ask(self.n_proposed)

    def tell(self, trial: Trial) -> None:
        self._tuners[trial.algorithm.name].tell(trial)

    def _most_deserving(self) -> Tuner | None:
        best = min(tuner.best_loss for tuner in self._tuners.values())

        def log_spending_for_its_promise(tuner: Tuner) -> float:
            behind = (tuner.best_loss - best) / (best + 1e-300) / _LOSS_SCALE
            return math.log(tuner.spent / tuner.algorithm.tuning_gain) + behind

        hopeful = [tuner for tuner in self._tuners.values() if tuner.has_prospects]
        return min(hopeful, key=log_spending_for_its_promise, default=None)
