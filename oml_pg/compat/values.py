"""The kinds of value that a setting takes, read from numbers and from Oracle's strings."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

Shown = int | float | str


def word(given: object) -> str:
    """A name or a constant without its quotes, case and package."""
    return str(given).strip(" '\"").upper().removeprefix("DBMS_DATA_MINING.")


class Values(ABC):
    @abstractmethod
    def read(self, given: Any) -> Any:
        """The native value. Raises `ValueError` for one that is not of this kind."""

    @abstractmethod
    def __str__(self) -> str: ...

    def show(self, native: Any) -> Shown:
        return str(native)


@dataclass(frozen=True)
class Whole(Values):
    low: int
    high: float = math.inf

    def read(self, given: Any) -> int:
        number = float(word(given))
        if not (number.is_integer() and self.low <= number <= self.high):
            raise ValueError(given)
        return int(number)

    def show(self, native: Any) -> Shown:
        return int(native)

    def __str__(self) -> str:
        end = "up" if self.high == math.inf else f"to {self.high}"
        return f"a whole number from {self.low} {end}"


@dataclass(frozen=True)
class Number(Values):
    """Above zero, unless `or_zero`."""

    high: float = 1e12
    or_zero: bool = False

    def read(self, given: Any) -> float:
        number = float(word(given))
        if not (0 < number <= self.high or (self.or_zero and number == 0)):
            raise ValueError(given)
        return number

    def show(self, native: Any) -> Shown:
        return float(native)

    def __str__(self) -> str:
        return f"a number {'from 0 to' if self.or_zero else 'above 0, up to'} {self.high:g}"


@dataclass(frozen=True)
class OneOf(Values):
    """Oracle's constants, `prefix` and a key, or their native values."""

    prefix: str
    natives: Mapping[str, Any]

    def read(self, given: Any) -> Any:
        for key, native in self.natives.items():
            if word(given) in (self.prefix + key, word(native)):
                return native
        raise ValueError(given)

    def show(self, native: Any) -> Shown:
        return next(self.prefix + key for key, own in self.natives.items() if own == native)

    def __str__(self) -> str:
        return " or ".join(self.prefix + key for key in self.natives)


@dataclass(frozen=True)
class Several(Values):
    each: Values

    def read(self, given: Any) -> list[Any]:
        parts = given if isinstance(given, list | tuple) and given else str(given).split(",")
        return [self.each.read(part) for part in parts]

    def show(self, native: Any) -> Shown:
        return ", ".join(repr(self.each.show(part)) for part in native)

    def __str__(self) -> str:
        return f"a list with commas, each {self.each}"


@dataclass(frozen=True)
class Text(Values):
    """A name from the user's table, which keeps its case."""

    def read(self, given: Any) -> str:
        return str(given)

    def __str__(self) -> str:
        return "a name"


def constants(prefix: str, *keys: str) -> OneOf:
    return OneOf(prefix, {key: key.lower() for key in keys})


def switch(prefix: str) -> OneOf:
    return OneOf(prefix, {"ENABLE": True, "DISABLE": False})


ON_OFF = OneOf("", {"ON": True, "OFF": False})
