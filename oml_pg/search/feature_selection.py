"""Feature selection: the smallest subset of the columns that is as good within noise."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from oml_pg.algorithms.base import Algorithm
from oml_pg.dataset import Floats
from oml_pg.errors import WorkerError
from oml_pg.search import meta
from oml_pg.search.blending import Ensemble
from oml_pg.search.context import SearchContext
from oml_pg.search.importance import column_importance
from oml_pg.search.runner import Runner
from oml_pg.search.trial import Trial, merit

RANKINGS = ("statistics", "importance", "permutation")
_TRIED_RANKINGS = 2
_SIZE_STEP = 1.5
# However noisy the rows are, a subset may not give up more than this share of the score.
_SCORE_SLACK = 0.003
# In standard errors. The luckiest few of many useless columns gain more than one.
_NOISE = 2


@dataclass(frozen=True)
class Columns:
    """The columns to choose from."""

    features: Sequence[Sequence[int]]
    """Each column's features. A date has several."""
    associations: Sequence[float]
    """By feature."""
    meta_features: Mapping[str, float]


class SubsetSearch:
    """Tries starts of some rankings of the columns, beside all of them."""

    def __init__(
        self, context: SearchContext, algorithm: Algorithm, columns: Columns, reserve: float = 0.0
    ) -> None:
        # These trials are steps on the way, not candidates for the leaderboard.
        self._context = replace(
            context, on_trial=lambda trial: None, microseconds=1e9, numbers=itertools.count(1)
        )
        self._runner = Runner(self._context, lambda: reserve)
        self._algorithm, self._columns, self._reserve = algorithm, columns, reserve
        self._tried: set[frozenset[int]] = set()
        self.subsets: dict[Trial, list[int]] = {}
        """The columns of each trial that succeeded."""

    def run(self, smallest: bool = True) -> list[int]:
        """The meta-model says where to look. Without `smallest`, gives the best subset."""
        known, n_columns = self._columns.meta_features, len(self._columns.features)
        rankings = self.rank(meta.promising_rankings(known)[:_TRIED_RANKINGS])
        likely = min(n_columns, meta.likely_subset_size(known))
        sizes = {round(likely * _SIZE_STEP**power) for power in (-1, 0, 1, 2)}
        self.try_subsets(
            [list(range(n_columns)), *(r[:n] for n in sorted(sizes) for r in rankings)]
        )
        while True:
            chosen = self.subsets[self.choose(smallest)] if self.subsets else list(range(n_columns))
            # Go on from the choice in both directions, until neither changes it.
            ranking = next((r for r in rankings if r[: len(chosen)] == chosen), rankings[0])
            nearby = _sizes_near(len(chosen), [len(subset) for subset in self._tried])
            if not self.subsets or not self.try_subsets([ranking[:size] for size in nearby]):
                return sorted(chosen)

    def rank(self, names: Sequence[str]) -> list[list[int]]:
        """The columns in each way's order, most useful first."""
        context, features = self._context, self._columns.features
        alone = np.array([max(self._columns.associations[n] for n in own) for own in features])
        deadline = context.budget.deadline(self._reserve)
        futures = {
            name: context.executor.submit(
                column_importance,
                context.dataset,
                features,
                context.seed,
                name == "permutation",
                deadline=deadline,
            )
            for name in names
            if name != "statistics"
        }

        def scores(name: str) -> Floats:
            try:
                return futures[name].result() if name in futures else alone
            except WorkerError:
                return alone

        return [np.lexsort((-alone, -scores(name))).tolist() for name in names]

    def try_subsets(self, subsets: Sequence[list[int]]) -> bool:
        """Whether any new subset got a result."""
        trials = {}
        for subset in subsets:
            if subset and frozenset(subset) not in self._tried:
                self._tried.add(frozenset(subset))
                features = sorted(n for column in subset for n in self._columns.features[column])
                shape = self._context.dataset.with_features(features).shape
                trial = self._context.new_trial(
                    self._algorithm, self._algorithm.portfolio(shape)[0]
                )
                trial.features = features
                trials[trial] = subset
        succeeded = self._runner.run_all(trials)
        self.subsets |= {trial: trials[trial] for trial in succeeded}
        return bool(succeeded)

    def loses_to(self, algorithm: Algorithm) -> bool:
        """Whether that one, on all columns, does better than the best subset."""
        trial = self._context.new_trial(
            algorithm, algorithm.portfolio(self._context.dataset.shape)[0]
        )
        # Time is kept for the search, of which this is a small part.
        Runner(self._context).run_all([trial])
        best = min((one.loss or 0.0 for one in self.subsets), default=math.inf)
        return trial.loss is not None and trial.loss < best

    def choose(self, smallest: bool = True) -> Trial:
        best, scorer = min(self.subsets, key=lambda trial: trial.loss or 0.0), self._runner.scorer
        least = merit(best) - _SCORE_SLACK * abs(merit(best))
        close = [trial for trial in self.subsets if smallest and merit(trial) >= least]
        leader = Ensemble({best: 1.0})
        alike = [t for t in close if scorer.is_within_noise(Ensemble({t: 1.0}), leader, _NOISE)]
        return min([best, *alike], key=lambda trial: (len(self.subsets[trial]), trial.loss))


def _sizes_near(size: int, tried: Sequence[int]) -> list[int]:
    """Halfway to the tried sizes on either side, where that is more than a tenth away."""
    below = max((other for other in tried if other < size), default=size / 4)
    above = min((other for other in tried if other > size), default=size)
    halfway = (round(math.sqrt(size * other)) for other in (below, above))
    return [other for other in halfway if abs(other - size) > size / 10]
