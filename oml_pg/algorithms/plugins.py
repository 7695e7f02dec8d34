"""Algorithms from outside the package: declaring one briefly, checking it, and finding it."""

import re
import site
import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from importlib.metadata import EntryPoint, entry_points
from typing import Any, TypedDict, Unpack

import cloudpickle
import numpy as np

from oml_pg.algorithms.base import Algorithm, Fit, Problem, Signal, define_algorithm
from oml_pg.algorithms.points import middle, valid_point
from oml_pg.algorithms.preprocessing.encoders import ORDER_LEVELS, STANDARDIZE, UNCHANGED
from oml_pg.algorithms.preprocessing.transformers import UNIT_RANGE
from oml_pg.algorithms.space import Categorical, Condition, Settings, Space
from oml_pg.dataset import Shape
from oml_pg.errors import OptionError
from oml_pg.signatures import require_known, show_keywords

ENTRY_POINTS = "oml_pg.algorithms"

_KEYWORDS = ("pipeline", "choice", "chain", "branches", "stack", "vote", "bag", "blend")
_PREPARATIONS = (UNCHANGED, ORDER_LEVELS, STANDARDIZE, UNIT_RANGE)


class AlgorithmKeywords(TypedDict, total=False):
    """The optional fields of an `Algorithm`, which explains them."""

    max_rows: Callable[[Shape], int]
    tuning_gain: float
    pinned: Callable[[Settings, int], Settings]
    is_default: bool
    does_regression: bool
    does_classification: bool
    gives: Signal
    forbidden: Sequence[Condition]
    variant_of: str | None


@show_keywords(Algorithm)
def declare(
    name: str,
    fit: Callable[[Problem, Settings], Fit],
    space: Space | None = None,
    takes: Signal = Signal.COMPLETE_NUMBERS,
    portfolio: Sequence[Settings] = (),
    **options: Unpack[AlgorithmKeywords],
) -> Algorithm:
    """Make an algorithm of a function that fits: `oml.plugin.declare("lda", fit_lda)`."""
    require_known(options, Algorithm)
    preparation = next((step for step in _PREPARATIONS if step.gives.satisfies(takes)), UNIT_RANGE)
    return define_algorithm(name, preparation, space or {}, portfolio, fit, takes=takes, **options)


def admit(algorithm: Algorithm, taken: Collection[str]) -> Algorithm:
    """The algorithm as the search needs it: with a valid portfolio, and able to reach a worker."""
    if not isinstance(algorithm, Algorithm):
        raise OptionError(f"An oml.plugin.Algorithm is needed, not {type(algorithm).__name__}.")
    name, preparation = algorithm.name, algorithm.preparation
    if not isinstance(name, str) or not re.fullmatch(r"\w+", name) or name in (*taken, *_KEYWORDS):
        raise OptionError(
            f"An algorithm cannot be called {name!r}. Use letters, digits and _, and a name that "
            "is not built in."
        )
    if not preparation.gives.satisfies(algorithm.takes):
        raise OptionError(f"{name} {preparation.gives.objection(algorithm.takes)}")
    for setting, parameter in algorithm.space.items():
        choices = parameter.choices if isinstance(parameter, Categorical) else ()
        if not all(isinstance(choice, str | int | float | None) for choice in choices):
            raise OptionError(
                f"The choices for {setting} of {name} are stored as JSON, so they must be texts, "
                "numbers, booleans or None."
            )
    valid_point(name, algorithm.space, algorithm.forbidden, {}, np.random.default_rng(0))
    _send_by_value(algorithm.fit)
    try:
        cloudpickle.dumps(algorithm)
    except Exception as error:
        raise OptionError(
            f"{name} cannot be sent to a worker process: {error}. Create such objects inside fit."
        ) from error
    return replace(
        algorithm,
        portfolio=partial(_portfolio, algorithm),
        fit=partial(_checked_fit, algorithm),
        is_default=False,
    )


def _portfolio(algorithm: Algorithm, shape: Shape) -> list[Settings]:
    space, random = algorithm.space_for(shape), np.random.default_rng(0)
    return [
        valid_point(algorithm.name, space, algorithm.forbidden, {**middle(space), **own}, random)
        for own in algorithm.portfolio(shape) or [{}]
    ]


def _checked_fit(algorithm: Algorithm, problem: Problem, settings: Settings) -> Fit:
    fit, n_outputs = algorithm.fit(problem, settings), problem.shape.n_outputs
    if not isinstance(fit, Fit) or fit.graph.width != n_outputs:
        raise OptionError(
            f"The fit of {algorithm.name} must return a Fit whose graph has {n_outputs} outputs: "
            "one for a number or two classes, else one for each class."
        )
    return replace(fit, library=lambda x: np.reshape(fit.library(x), (len(x), -1)))


def _send_by_value(fit: Any) -> None:
    """A worker that is already running may not find a loose module, or may hold an older text."""
    module = sys.modules.get(getattr(getattr(fit, "func", fit), "__module__", ""))
    path = getattr(module, "__file__", None)
    installed = (*site.getsitepackages(), site.getusersitepackages())
    if module and path and not path.startswith(installed):
        is_ours = module.__name__.partition(".")[0] == __name__.partition(".")[0]
        if not is_ours:
            cloudpickle.register_pickle_by_value(module)


def installed_algorithms() -> dict[str, Callable[[], Algorithm]]:
    """A loader for each entry point. A package is imported only when its algorithm is named."""
    return {entry.name: partial(_load, entry) for entry in entry_points(group=ENTRY_POINTS)}


def _load(entry: EntryPoint) -> Algorithm:
    try:
        algorithm = entry.load()
    except Exception as error:
        raise OptionError(f"{entry.name} cannot be loaded from {entry.value}: {error!r}") from error
    if not isinstance(algorithm, Algorithm) or algorithm.name != entry.name:
        raise OptionError(f"{entry.value} must be an Algorithm with the name {entry.name!r}.")
    return algorithm
