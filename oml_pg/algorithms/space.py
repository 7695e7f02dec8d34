"""Declarative, conditional search spaces."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

Settings = Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class _Parameter:
    when: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    """The values that earlier parameters must have for this one to exist."""
    regression_only: bool = False

    def applies(self, settings: Settings) -> bool:
        return all(settings.get(name) in values for name, values in self.when.items())


@dataclass(frozen=True)
class Continuous(_Parameter):
    low: float
    high: float
    log: bool = False


@dataclass(frozen=True)
class Discrete(_Parameter):
    low: int
    high: int
    log: bool = False


@dataclass(frozen=True)
class Categorical(_Parameter):
    choices: tuple[Any, ...]


Space = Mapping[str, Continuous | Discrete | Categorical]
