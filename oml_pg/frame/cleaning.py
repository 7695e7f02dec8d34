"""Sorting, and the treatment of missing, unwanted and repeated values."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from oml_pg.errors import OptionError
from oml_pg.frame.lookup import Names, listed, pick
from oml_pg.frame.plan import Column, Rows, raw
from oml_pg.frame.steps import SortKey, order_by
from oml_pg.frame.types import INT8, Family
from oml_pg.frame.values import (
    comparable,
    compare,
    constant,
    is_missing,
    is_present,
    reading_once,
    unify,
)


def sort_rows(
    rows: Rows, by: Sequence[Column], ascending: bool | Sequence[bool], na_position: str
) -> Rows:
    if na_position not in ("first", "last"):
        raise OptionError(f"na_position must be 'first' or 'last', not {na_position!r}.")
    directions = list(ascending) if isinstance(ascending, Sequence) else [ascending] * len(by)
    if len(directions) != len(by):
        raise OptionError(f"Give ascending one value, or one for each of the {len(by)} columns.")
    keys = [
        SortKey(comparable(column).sql, not rises, na_position == "first")
        for column, rises in zip(by, directions, strict=True)
    ]
    # Ties keep their order.
    return replace(rows, order=tuple(dict.fromkeys([*keys, *rows.order])), is_sorted=True)


def with_window(rows: Rows, sql: str) -> tuple[Rows, str]:
    """Rows on which a window function's result can be used like any column, and SQL for it."""
    rows, column = rows.with_source_column(Column("window", raw(sql), INT8))
    return rows, column.sql


def number_copies(rows: Rows, keys: Sequence[str]) -> tuple[Rows, str]:
    """1 for the first row with certain keys, 2 for the next, and so on."""
    window = f"PARTITION BY {', '.join(keys)} {order_by(rows.order)}"
    return with_window(rows, f"row_number() OVER ({window})")


def without_duplicates(rows: Rows, columns: Sequence[Column]) -> Rows:
    if not columns:
        raise OptionError("Give at least one column in which to look for duplicates.")
    rows, copy = number_copies(rows, [comparable(column).sql for column in columns])
    return rows.where(raw(f"{copy} = 1"))


def without_gaps(rows: Rows, columns: Sequence[Column], how: str, thresh: int | None) -> Rows:
    if how not in ("any", "all"):
        raise OptionError(f"how must be 'any' or 'all', not {how!r}.")
    present = [is_present(column) for column in columns]
    if thresh is not None:
        count = " + ".join(["0", *(f"{each}::integer" for each in present)])
        return rows.where(raw(f"{count} >= {int(thresh)}"))
    if how == "any":
        return rows.where(raw(" AND ".join(present) or "true"))
    return rows.where(raw(" OR ".join(present) or "false"))


def filled(columns: Sequence[Column], new: object, chosen: Names | None) -> list[Column]:
    """One value fills the columns of its type; a dict gives each column its own."""
    if isinstance(new, Mapping):
        fills = dict(zip(pick(columns, list(new)), new.values(), strict=True))
    else:
        fills = dict.fromkeys(_targets(columns, [new], chosen), new)
    return [fill(c, fills[c]) if c in fills else c for c in columns]


def fill(column: Column, value: object) -> Column:
    given, filler = unify([column, constant(value, column)])
    given = comparable(given) if given.type.family is Family.NUMBER else given
    return given.computing(f"coalesce({given.sql}, {filler.sql})")


def replaced(
    columns: Sequence[Column], old: object, new: object, default: object, chosen: Names | None
) -> list[Column]:
    olds, news = listed(old), listed(new)
    news = news * len(olds) if len(news) == 1 else news
    if not olds or len(olds) != len(news):
        raise OptionError(f"old has {len(olds)} values and new has {len(news)}. Pair them up.")
    # None matches in any column, so then the new values tell which columns are meant.
    targets = _targets(columns, news if all(map(is_missing, olds)) else olds, chosen)
    return [
        reading_once(lambda x: _replace(x, olds, news, default), c) if c in targets else c
        for c in columns
    ]


def _replace(column: Column, olds: list[Any], news: list[Any], default: object) -> Column:
    keeps_type = suits(column, [*news, default])
    if default is None and not keeps_type:
        raise OptionError(
            f"The new values change the type of {column.name!r}. "
            "Give default= for the values that are not in old."
        )
    rest = column if default is None else constant(default, column if keeps_type else None)
    rest, *results = unify([rest, *(constant(value, rest) for value in news)])
    cases = " ".join(
        f"WHEN {_matches(column, value)} THEN {result.sql}"
        for value, result in zip(olds, results, strict=True)
    )
    return column.computing(f"CASE {cases} ELSE {rest.sql} END", rest.type)


def _matches(column: Column, value: object) -> str:
    if is_missing(value):
        return f"NOT {is_present(column)}"
    return compare(column, "=", constant(value, column))


def suits(column: Column, values: Sequence[object]) -> bool:
    return all(is_missing(v) or constant(v).type.family is column.type.family for v in values)


def _targets(columns: Sequence[Column], values: list[Any], chosen: Names | None) -> list[Column]:
    if chosen is not None:
        return pick(columns, chosen)
    if len(columns) == 1:
        return list(columns)
    if suitable := [column for column in columns if suits(column, values)]:
        return suitable
    raise OptionError(f"No column has the type of {values!r}. Name the columns with columns=.")
