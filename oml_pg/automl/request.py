"""Turns the arguments that the four classes share into a training run."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

from oml_pg.algorithms.registry import ALGORITHMS, ORACLE_ALGORITHMS
from oml_pg.compat.inputs import with_target
from oml_pg.errors import OptionError
from oml_pg.frame.proxy import Proxy
from oml_pg.options import TrainOptions
from oml_pg.sampling.validation import Validation
from oml_pg.search.budget import EffortBudget
from oml_pg.task import SEARCHED_TASKS
from oml_pg.training.cross_validation import MAX_FOLDS
from oml_pg.training.progress import listener_for
from oml_pg.training.run import Training, training_run

_ROWS_TO_VALIDATE = 2500


@dataclass(frozen=True)
class Request:
    """`docs/reference/automl.md` explains each argument."""

    X: Proxy
    y: Proxy | str
    case_id: str | Sequence[str] | None
    cv: int | str | None
    X_valid: Proxy | None
    y_valid: Proxy | str | None
    adaptive_sampling: bool
    time_budget: float | None
    started: float = field(default_factory=time.monotonic)

    @property
    def seconds_left(self) -> float | None:
        return self.time_budget and max(1.0, self.started + self.time_budget - time.monotonic())

    @contextmanager
    def run(self, kind: str, effort: float = 1.0, **given: Any) -> Iterator[Training]:
        """`effort` is a share of `oml.train`'s, and `given` are further options of that."""
        frame, target = with_target(self.X, self.y)
        given |= {"target": target, "case_id": self.case_id, "time_budget": self.time_budget}
        given["keep"] = [*given.get("keep", ()), target]  # As the model classes do.
        if given.get("algorithms") is None:
            task = SEARCHED_TASKS[given["task"]]
            given["algorithms"] = [one for one in ORACLE_ALGORITHMS if ALGORITHMS[one].suits(task)]
        validation, options = self._validation(), TrainOptions.parse(given)
        if others := [name for name in options.algorithms or () if name not in ORACLE_ALGORITHMS]:
            raise OptionError(f"{others[0]} has no model class. Use oml.train(algorithms=...).")
        with training_run(frame, options, listener_for(False), validation, kind) as training:
            shape = training.context.dataset.shape
            context = replace(
                training.context,
                budget=training.context.budget if self.time_budget else EffortBudget(shape, effort),
                rows_to_screen=float("inf") if validation.n_folds else _ROWS_TO_VALIDATE,
                max_rows=None if self.adaptive_sampling else shape.n_rows,
            )
            yield replace(training, context=context)

    def _validation(self) -> Validation:
        is_open = self.cv in (None, "auto")
        if self.X_valid is not None and self.y_valid is not None:
            if not is_open:
                raise OptionError("Give either cv or X_valid and y_valid, not both.")
            return Validation(None, *with_target(self.X_valid, self.y_valid))
        if self.X_valid is not None or self.y_valid is not None:
            raise OptionError("X_valid and y_valid go together. Give both.")
        if is_open:
            return Validation()
        if not isinstance(self.cv, Integral) or not 2 <= int(self.cv) <= MAX_FOLDS:
            raise OptionError(f"cv must be 'auto' or from 2 to {MAX_FOLDS} folds, not {self.cv!r}.")
        return Validation(int(self.cv))
