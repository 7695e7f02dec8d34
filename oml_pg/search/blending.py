"""Chooses among trials, and blends of them, by their out-of-fold predictions."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from oml_pg.dataset import Dataset, Floats
from oml_pg.metrics.table import Loss, Metric, loss_inputs, row_losses
from oml_pg.search.candidate import BLEND, Candidate
from oml_pg.search.fitting import validation_rows
from oml_pg.search.trial import Trial

MAX_MEMBERS = 5
_GREEDY_STEPS = 16
# Two models are alike if the paired loss cannot tell them apart and their errors are this close.
_SAME_ERROR, _SAME_LOSS = 0.003, 0.006


@dataclass(frozen=True)
class Ensemble:
    """Trials with their shares in a prediction."""

    weights: dict[Trial, float]

    @property
    def microseconds(self) -> float:
        return sum(trial.microseconds for trial in self.weights)

    @property
    def candidate(self) -> Candidate:
        members = tuple(trial.candidate for trial in self.weights)
        if len(members) == 1:
            return members[0]
        return Candidate(BLEND, {"weights": list(self.weights.values())}, members)


class OutOfFoldScorer:
    """Scores predictions for a fixed set of folds."""

    def __init__(self, dataset: Dataset, metric: Metric, folds: Sequence[int]) -> None:
        self.metric, self.folds = metric, folds
        facts = dataset.facts[np.concatenate([validation_rows(dataset, fold) for fold in folds])]
        self.y, self.weight = facts["y"].copy(), facts["weight"].copy()
        self.unit = facts["unit"].copy()

    def outputs(self, choice: Ensemble) -> Floats:
        return np.asarray(sum(w * self._outputs(trial) for trial, w in choice.weights.items()))

    def threshold(self, choice: Ensemble) -> float:
        return self.metric.best_threshold(self.y, self.outputs(choice), self.weight)

    def score(self, choice: Ensemble) -> float:
        threshold = self.threshold(choice) if self.metric.of_confusion else 0.5
        return self.metric.score(
            self.y, self.outputs(choice), self.weight, threshold, self.metric.costs
        )

    def loss(self, choice: Ensemble) -> float:
        return float(np.average(self._row_losses(choice), weights=self.weight))

    def blend(self, trials: Sequence[Trial], max_members: int, microseconds: float) -> Ensemble:
        """Greedy selection with replacement, on the metric's smooth loss."""
        inputs = {t: loss_inputs(self.metric.loss, self.y, self._outputs(t)) for t in trials}
        picks: Counter[Trial] = Counter()
        total, best, best_loss = np.zeros(len(self.y)), picks, np.inf
        for step in range(1, _GREEDY_STEPS + 1):
            room = microseconds - sum(trial.microseconds for trial in picks)
            losses = {
                trial: (
                    row_losses(self.metric.loss, self.y, (total + own) / step) * self.weight
                ).sum()
                for trial, own in inputs.items()
                if trial in picks or (len(picks) < max_members and trial.microseconds <= room)
            }
            pick = min(losses, key=losses.__getitem__)
            picks[pick] += 1
            total += inputs[pick]
            if losses[pick] < best_loss * (1 - 1e-4):
                best, best_loss = picks.copy(), losses[pick]
        return Ensemble({trial: count / best.total() for trial, count in best.most_common()})

    def rank(
        self, trials: Sequence[Trial], microseconds: float, cost: Callable[[Ensemble], float]
    ) -> list[Ensemble]:
        """Single trials and blends, best first. Of those alike to the best, the cheapest leads."""
        choices = [Ensemble({trial: 1.0}) for trial in trials]
        for size in range(2, min(MAX_MEMBERS, len(trials)) + 1):
            if (choice := self.blend(trials, size, microseconds)) not in choices:
                choices.append(choice)
        # An undefined metric is so for every choice, and then the loss decides. It does so too
        # for a metric of probabilities, whose value turns on a few rows of the rarer class.
        choices.sort(key=self.loss)
        if self.metric.of_confusion or self.metric.loss is not Loss.LOG:
            choices.sort(key=lambda choice: -np.nan_to_num(self.score(choice)))
        best, *others = choices
        alike = [best, *(other for other in others if self._is_as_good(other, best))]
        cheapest = min(alike, key=cost)
        return [cheapest, *(choice for choice in choices if choice is not cheapest)]

    def is_within_noise(self, choice: Ensemble, best: Ensemble, errors: float = 1) -> bool:
        """Whether the paired loss exceeds the best one's by that many standard errors at most."""
        excess = (self._row_losses(choice) - self._row_losses(best)) * self.weight
        return bool(excess.mean() <= errors * excess.std() / np.sqrt(len(excess)))

    def _is_as_good(self, choice: Ensemble, best: Ensemble) -> bool:
        error, best_error = (self.metric.error(self.score(one)) for one in (choice, best))
        is_close = self.loss(choice) <= self.loss(best) * (1 + _SAME_LOSS)
        is_close &= not error > best_error * (1 + _SAME_ERROR)
        return is_close and self.is_within_noise(choice, best)

    def _outputs(self, trial: Trial) -> Floats:
        return np.concatenate([trial.results[fold].valid_outputs for fold in self.folds])

    def _row_losses(self, choice: Ensemble) -> Floats:
        loss = self.metric.loss
        return row_losses(loss, self.y, loss_inputs(loss, self.y, self.outputs(choice)))
