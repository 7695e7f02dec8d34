"""What the stages of a search share: the rows, the limits, and a way to run fits."""

import itertools
import math
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import cached_property

from oml_pg.algorithms.base import Algorithm, Limits
from oml_pg.algorithms.space import Settings
from oml_pg.dataset import HELD_OUT, Dataset
from oml_pg.errors import ConnectError, LibraryError, MismatchError, MismatchWarning
from oml_pg.executor import Executor
from oml_pg.metrics.table import Metric
from oml_pg.search.budget import Budget
from oml_pg.search.candidate import Candidate
from oml_pg.search.fitting import FitResult, FitTask, fit_candidate, validation_rows
from oml_pg.search.subspaces import Subspace
from oml_pg.search.trial import Trial, Winner

_ROWS_TO_CHOOSE = 8000
_ROWS_FOR_A_RARE_ONE = 7
_TRIAL_SHARE, _TRIAL_SHARE_OF_A_CLOCK = 0.1, 0.07
_FITS_PER_FOLD = 70
_GRACE_SECONDS = 0.4


@dataclass(frozen=True)
class SearchContext:
    dataset: Dataset
    metric: Metric
    algorithms: Sequence[Algorithm]
    budget: Budget
    executor: Executor
    seed: int
    max_trials: int | None
    microseconds: float
    on_trial: Callable[[Trial], None]
    """Called as each trial finishes."""
    rows_to_screen: float = 700
    """Every trial is scored on as many folds as hold this many rows."""
    max_rows: int | None = None
    """The rows that a screened trial learns from. Default: what the budget pays for."""
    numbers: Iterator[int] = field(default_factory=lambda: itertools.count(1))
    subspaces: Sequence[Subspace] = ()
    """A user's space, which is screened in place of `algorithms`."""
    winners: Sequence[Winner] = ()
    """Of an earlier version. They are tried first."""

    @property
    def may_blend(self) -> bool:
        """A blend would lie outside a user's space."""
        return not self.subspaces

    def new_trial(self, algorithm: Algorithm, settings: Settings) -> Trial:
        return Trial(next(self.numbers), algorithm, Candidate.of(algorithm, settings))

    def with_features(self, features: Sequence[int]) -> "SearchContext":
        return replace(self, dataset=self.dataset.with_features(features))

    @cached_property
    def screening_folds(self) -> range:
        """Every trial is scored on these. Spare time gains more as folds than as trials."""
        needed = self._folds_holding(self.rows_to_screen)
        if self.budget.in_order or self.max_rows is not None:
            return needed
        usual_fit = 0.08 + 4e-5 * self.fold_rows * self._row_size
        affordable = int(self.budget.span / (_FITS_PER_FOLD * usual_fit))
        return max(needed, self.choosing_folds[:affordable], key=len)

    @property
    def _row_size(self) -> float:
        shape = self.dataset.shape
        return float((shape.n_features + 10) / 30 * shape.n_outputs**0.5)

    @cached_property
    def choosing_folds(self) -> range:
        """The finalists are scored on these, as far as the budget goes."""
        return self._folds_holding(max(_ROWS_TO_CHOOSE, self.rows_to_screen))

    @cached_property
    def fold_rows(self) -> int:
        """The rows that a model for the first fold may learn from."""
        return len(self.dataset.rows_to_predict(0))

    @cached_property
    def screening_rows(self) -> int:
        if self.max_rows is not None:
            return self.max_rows
        affordable = int(max(3000, 900 * self.budget.span / self._row_size))
        return affordable if affordable < 0.4 * self.fold_rows else self.dataset.shape.n_rows

    @property
    def screening_effort(self) -> float:
        """The most that one fit of a screened trial may take."""
        share = _TRIAL_SHARE if self.budget.in_order else _TRIAL_SHARE_OF_A_CLOCK
        return share * self.budget.span / len(self.screening_folds)

    @cached_property
    def n_held_out(self) -> int:
        return len(self.dataset.rows_in(HELD_OUT))

    @cached_property
    def evidence_in_a_fold(self) -> int:
        """Its rows. With two classes, few rows of the rarer one make the others count for less."""
        y = self.dataset.facts["y"][validation_rows(self.dataset, 0)]
        if self.dataset.shape.n_classes != 2:
            return len(y)
        return min(len(y), _ROWS_FOR_A_RARE_ONE * int(max(1, min(y.sum(), len(y) - y.sum()))))

    def _folds_holding(self, n_rows: float) -> range:
        return range(math.ceil(min(self.dataset.n_folds, n_rows / self.evidence_in_a_fold)))

    def submit(
        self,
        candidate: Candidate,
        fold: int | None,
        max_rows: int,
        limits: Limits,
        with_held_out: bool = False,
        may_kill: bool = True,
    ) -> Future[FitResult]:
        """A fit that has not stopped itself soon after its deadline is killed."""
        task = FitTask(
            self.dataset,
            candidate,
            self.metric.loss,
            self.seed,
            limits,
            max_rows,
            fold,
            with_held_out,
        )
        kill_at = None
        if may_kill and (end := self.budget.deadline()) is not None:
            stop_at = end if limits.deadline is None else limits.deadline
            kill_at = min(end, stop_at + 0.2 * (stop_at - time.monotonic())) + _GRACE_SECONDS
        return self.executor.submit(fit_candidate, task, deadline=kill_at)

    def collect(self, trial: Trial, future: Future[FitResult]) -> FitResult | Exception:
        """Wait for a fit and charge it. Whatever went wrong in it is returned, not raised."""
        try:
            result = future.result()
        except (ConnectError, LibraryError):  # Neither is a fault of this trial.
            raise
        except Exception as error:
            if isinstance(error, MismatchError):
                warn_of_mismatch(trial.candidate, error)
            return error
        self.budget.charge(result)
        trial.seconds += result.seconds
        return result


def warn_of_mismatch(candidate: Candidate, error: MismatchError) -> None:
    warnings.warn(f"{candidate} was rejected. {error}", MismatchWarning, stacklevel=2)
