"""One candidate's record in a search, and what a version keeps of it for a warm start."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from oml_pg.algorithms.base import Algorithm
from oml_pg.algorithms.space import Settings
from oml_pg.errors import MismatchError, OverrunError, TooCostlyError
from oml_pg.search.candidate import Candidate
from oml_pg.search.fitting import FitResult


class Status(StrEnum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    TIMED_OUT = "timed_out"
    TOO_COSTLY = "too_costly"
    REJECTED = "rejected"


_STATUS_OF = {
    OverrunError: Status.TIMED_OUT,
    TooCostlyError: Status.TOO_COSTLY,
    MismatchError: Status.REJECTED,
}


@dataclass(eq=False)
class Trial:
    number: int
    algorithm: Algorithm
    candidate: Candidate
    features: Sequence[int] | None = None
    """The features that it may use, if not all."""
    point: Settings | None = None
    """Where it lies in the space that it was drawn from."""
    status: Status = Status.SUCCEEDED
    error: str | None = None
    seconds: float = 0.0
    score: float | None = None
    """The metric on the rows that every trial is screened on."""
    loss: float | None = None
    price: float = 0.0
    """What screening took from the budget."""
    results: dict[int, FitResult] = field(default_factory=dict)
    """By fold. Emptied once the trial has no chance left."""

    def fail(self, error: BaseException) -> None:
        self.status = _STATUS_OF.get(type(error), Status.FAILED)  # type: ignore[arg-type]
        self.error = f"{type(error).__name__}: {error}"
        self.results = {}

    @property
    def learned(self) -> Settings:
        """What early stopping found, as the median over the folds."""
        found = [result.learned for result in self.results.values()]
        names = dict.fromkeys(name for one in found for name in one)
        return {
            name: statistics.median_low(one[name] for one in found if name in one) for name in names
        }

    @property
    def microseconds(self) -> float:
        return self.results[0].microseconds


def merit(trial: Trial) -> float:
    """The score, or the negated loss where the rows leave the metric undefined."""
    if trial.loss is None or trial.score is None:
        return -math.inf
    return -trial.loss if math.isnan(trial.score) else trial.score


Winner = dict[str, Any]


def as_winner(candidate: Candidate, point: Any) -> Winner:
    """`point` is where the tuner had it. The rest tells whether that point still means the same."""
    return {
        "algorithm": candidate.step.name,
        "pipeline": str(candidate),
        "settings": dict(candidate.shown_settings),
        "point": dict(point),
    }


def winners_of(trials: Iterable[Trial]) -> list[Winner]:
    return [as_winner(trial.candidate, trial.point or trial.candidate.settings) for trial in trials]
