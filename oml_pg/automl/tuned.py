"""Tuning in OML4Py's terms: its `param_space`, its setting names and its result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from oml_pg.algorithms.base import Algorithm
from oml_pg.algorithms.space import Categorical, Continuous, Discrete, Space, plain
from oml_pg.compat.settings import to_native, to_oracle
from oml_pg.errors import OptionError
from oml_pg.search.context import SearchContext
from oml_pg.search.proposals import tune
from oml_pg.search.trial import Trial, merit

_RATIO_FOR_A_LOG_SCALE = 100


@dataclass(frozen=True)
class Tuned:
    algorithm: str
    evaluations: list[tuple[np.float64, dict[str, Any]]]
    """Score and settings, best first."""


def tune_algorithm(
    context: SearchContext,
    algorithm: Algorithm,
    param_space: Mapping[str, Any] | None,
    reserve: float,
) -> Tuned:
    name, shape = algorithm.name, context.dataset.shape
    if param_space:
        space = _space(param_space)
        for setting, one in space.items():
            # Refuse a wrong name or value now, not in the middle of the search.
            for value in one.choices if isinstance(one, Categorical) else (one.low, one.high):
                to_native(name, {setting: value}, shape)
        own = replace(algorithm, space=space, portfolio=lambda shape: [])
        tuning = tune(context, own, reserve, lambda settings: to_native(name, settings, shape))
    else:
        tuning = tune(context, algorithm, reserve)
    succeeded = [trial for trial in tuning.finished if trial.score is not None]
    trials = sorted(succeeded, key=lambda trial: (-merit(trial), trial.loss))

    def settings_of(trial: Trial) -> dict[str, Any]:
        if param_space:
            return dict(tuning.proposals[trial].settings)
        learned = tuning.learned[trial]
        pinned = algorithm.pinned(learned, shape.n_rows) if learned else {}
        return to_oracle(name, {**trial.candidate.settings, **learned, **pinned}, shape)

    return Tuned(name, [(np.float64(trial.score), settings_of(trial)) for trial in trials])


def tune_leaders(context: SearchContext, leaders: Sequence[Trial], reserve: float) -> Tuned:
    """Tunes each leader's algorithm with an equal part of what is left, and gives the best."""
    results: list[Tuned] = []
    for place, leader in enumerate(leaders):
        spare = max(0.0, context.budget.left() - reserve)
        if spare or not results or context.budget.in_order:
            for_the_rest = spare * (1 - 1 / (len(leaders) - place))
            results.append(tune_algorithm(context, leader.algorithm, None, reserve + for_the_rest))
    return max(results, key=lambda tuned: tuned.evaluations[0][0])


def _space(param_space: Mapping[str, Any]) -> Space:
    if not isinstance(param_space, Mapping):
        raise OptionError("param_space maps each setting's name to a dict with 'type' and 'range'.")
    return {name: _parameter(name, given) for name, given in param_space.items()}


def _parameter(name: str, given: Any) -> Continuous | Discrete | Categorical:
    if (
        not isinstance(given, Mapping)
        or set(given) != {"type", "range"}
        or np.ndim(given["range"]) != 1
    ):
        raise OptionError(f"param_space[{name!r}] must be a dict with 'type' and a list 'range'.")
    kind = str(given["type"]).lower()
    values = list(map(plain, given["range"]))
    if kind == "categorical" and values:
        return Categorical(tuple(values))
    if kind not in ("continuous", "discrete"):
        raise OptionError(
            f"param_space[{name!r}] needs the type 'continuous', 'discrete' or 'categorical', "
            "and a range that is not empty."
        )
    are_numbers = all(isinstance(value, Real) and np.isfinite(float(value)) for value in values)
    if len(values) != 2 or not are_numbers or values[0] > values[1]:
        raise OptionError(f"The range of {name} must be [low, high], not {given['range']!r}.")
    low, high = values
    log = low > 0 and high >= _RATIO_FOR_A_LOG_SCALE * low
    if kind == "continuous":
        return Continuous(float(low), float(high), log)
    if low % 1 or high % 1:
        raise OptionError(f"The discrete range of {name} must hold whole numbers: {values!r}.")
    return Discrete(int(low), int(high), log)
