"""Finds columns by name or position."""

from collections import Counter
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any

from oml_pg.errors import NotFoundError, OptionError, suggest
from oml_pg.frame.plan import Column

Names = str | Sequence[str]


def find_column(columns: Sequence[Column], key: object) -> Column:
    """A column by its exact name, or by position."""
    if isinstance(key, Integral) and not isinstance(key, bool):
        if not -len(columns) <= int(key) < len(columns):
            raise NotFoundError(f"There is no column {key}: the frame has {len(columns)}.")
        return columns[int(key)]
    for column in columns:
        if isinstance(key, str) and column.name == key:
            return column
    raise NotFoundError(f"There is no column {key!r}. {suggest(key, (c.name for c in columns))}")


def find_columns(columns: Sequence[Column], keys: Names) -> list[Column]:
    return [find_column(columns, key) for key in listed(keys)]


def pick(columns: Sequence[Column], keys: object) -> list[Column]:
    """Like `find_columns`, but TOTAL also finds total, as after an unquoted `AS TOTAL`."""
    names = {column.name for column in columns}

    def spelled(key: object) -> object:
        if isinstance(key, str) and key not in names and key.isupper() and key.lower() in names:
            return key.lower()
        return key

    return [find_column(columns, spelled(key)) for key in listed(keys)]


def listed(given: Any) -> list[Any]:
    """One thing or several, as a list. A proxy is one thing."""
    is_one = isinstance(given, str | bytes) or hasattr(given, "pull")
    return list(given) if isinstance(given, Iterable) and not is_one else [given]


def require_distinct(names: Iterable[str], remedy: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise OptionError(f"There would be {count} columns named {name!r}. {remedy}")
