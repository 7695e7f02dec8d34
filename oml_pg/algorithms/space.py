"""Hyperparameters: the ranges, choices and conditions of which every search space is made."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np

from oml_pg.errors import OptionError

Settings = Mapping[str, Any]
Condition = Mapping[str, Any]
"""For each of some settings: a value, a list of values or a range. It holds if all of them do."""


def is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and abs(float(value)) < math.inf


def plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def is_list(value: object) -> bool:
    return isinstance(value, list | tuple | range) or np.ndim(value) == 1  # type: ignore[arg-type]


def as_condition(given: object) -> Condition:
    """With a tuple or a range for each setting."""
    if not isinstance(given, Mapping):
        raise OptionError(f"A condition maps settings to their values. It cannot be {given!r}.")
    return {
        name: values
        if isinstance(values, Range)
        else tuple(map(plain, values if is_list(values) else [values]))
        for name, values in given.items()
    }


def holds(condition: Condition, settings: Settings) -> bool:
    return all(name in settings and settings[name] in values for name, values in condition.items())


def as_probabilities(given: Any, n_choices: int) -> tuple[float, ...] | None:
    if given is None:
        return None
    fits = is_list(given) and len(given) == n_choices
    if not fits or not all(is_number(p) and p >= 0 for p in given) or abs(sum(given) - 1) > 0.011:
        raise OptionError(
            f"probabilities must be {n_choices} numbers from 0 to 1, one for each choice, that "
            f"add up to 1. They are {given!r}."
        )
    return tuple(map(float, given))


@dataclass(frozen=True, kw_only=True, repr=False)
class _Parameter:
    when: Condition = field(default_factory=dict)
    """What other parameters must be for this one to exist."""
    regression_only: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "when", as_condition(self.when))

    def applies(self, settings: Settings) -> bool:
        return holds(self.when, settings)

    def _shown(self, *arguments: object, **options: object) -> str:
        options |= {"when": self.when, "regression_only": self.regression_only}
        named = [f"{name}={value!r}" for name, value in options.items() if value]
        return f"{type(self).__name__}({', '.join([*map(repr, arguments), *named])})"


@dataclass(frozen=True, repr=False)
class Range(_Parameter):
    """Both ends belong to it."""

    low: float
    high: float
    log: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (is_number(self.low) and is_number(self.high) and isinstance(self.log, bool)):
            raise OptionError(f"{self} needs two finite numbers, and True or False for log.")
        if self.low > self.high:
            raise OptionError(f"The range {self} is empty. Give the low end first.")
        if self.log and self.low <= 0:
            raise OptionError(f"The logarithmic range {self} must start above 0.")
        if isinstance(self, Discrete) and (self.low % 1 or self.high % 1):
            raise OptionError(f"The ends of {self} must be whole numbers.")
        for end in ("low", "high"):
            kind = int if isinstance(self, Discrete) else float
            object.__setattr__(self, end, kind(getattr(self, end)))

    def __contains__(self, value: Any) -> bool:
        return is_number(value) and bool(self.low <= value <= self.high)

    def __repr__(self) -> str:
        return self._shown(self.low, self.high, log=self.log)

    def at(self, unit: float) -> float:
        """The value that far from the low end (0) to the high end (1)."""
        low, high = self.low, self.high
        value = low * (high / low) ** unit if self.log else low + (high - low) * unit
        return min(high, max(low, round(value) if isinstance(self, Discrete) else value))

    def unit_of(self, value: float) -> float:
        low, high, at = map(math.log if self.log else float, (self.low, self.high, value))
        return (at - low) / (high - low) if high > low else 0.5

    def shortened(self, value: float) -> float:
        return short if (short := float(f"{value:.4g}")) in self else value


@dataclass(frozen=True, repr=False)
class Continuous(Range):
    """A number in a range, spread evenly or on a log scale: `Continuous(0.01, 10, log=True)`."""

    def draw(self, random: np.random.Generator) -> float:
        return self.shortened(self.at(random.random()))


@dataclass(frozen=True, repr=False)
class Discrete(Range):
    """A whole number from `low` to `high`: `Discrete(2, 8)`."""

    low: int
    high: int

    def draw(self, random: np.random.Generator) -> int:
        # Half a step beyond each end gives the ends as much room as the other values.
        wider = Continuous(self.low - 0.5, self.high + 0.5, self.log)
        return min(self.high, max(self.low, round(wider.at(random.random()))))


@dataclass(frozen=True, repr=False)
class Categorical(_Parameter):
    """One of `choices`, drawn by `probabilities` or else by the tuner: `Categorical([1, 5])`."""

    choices: Sequence[Any]
    probabilities: Sequence[float] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not is_list(self.choices) or not len(self.choices):
            raise OptionError(f"Categorical needs a list of choices, not {self.choices!r}.")
        object.__setattr__(self, "choices", tuple(map(plain, self.choices)))
        chances = as_probabilities(self.probabilities, len(self.choices))
        object.__setattr__(self, "probabilities", chances)

    def __contains__(self, value: Any) -> bool:
        return value in self.possible

    def __repr__(self) -> str:
        return self._shown(list(self.choices), probabilities=self.probabilities)

    @property
    def possible(self) -> list[Any]:
        chances = self.probabilities
        return [one for n, one in enumerate(self.choices) if chances is None or chances[n]]

    def draw(self, random: np.random.Generator, among: Sequence[Any] | None = None) -> Any:
        chances = np.array(self.probabilities or [1.0] * len(self.choices))
        chances *= [among is None or choice in among for choice in self.choices]
        return self.choices[random.choice(len(chances), p=chances / chances.sum())]


Parameter = Continuous | Discrete | Categorical
Space = Mapping[str, Parameter]
