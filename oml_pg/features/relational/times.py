"""Which column says when a row came to be, and which one when it was last changed."""

from collections.abc import Sequence

from oml_pg.features.relational.definitions import TypedColumn
from oml_pg.features.relational.schema import Table, words_of
from oml_pg.frame.types import MOMENTS, TIMESTAMPTZ, ColumnType, Kind

_CREATION = {"created", "creation", "create", "inserted", "recorded", "logged", "ingested", "known"}
_CREATION |= {"placed", "occurred", "added", "registered", "signup", "joined", "createdat"}
_CREATION |= {"booked", "reserved"}
_CHANGE = {"updated", "update", "modified", "changed", "edited", "updatedat", "lastmodified"}
_OVERWRITTEN = _CHANGE | {"last", "latest", "recent", "next"}
# Long before the row, or planned for long after it.
_UNRELATED = {"birth", "birthday", "birthdate", "dob", "born", "expires", "expiry", "expiration"}
_UNRELATED |= {"due", "until", "to"}
_LOGS = {"history", "log", "logs", "audit", "changes", "updates", "events", "versions", "revisions"}
_MOSTLY = 0.9


def is_overwritten(column: TypedColumn) -> bool:
    """Whether its name says that a later time replaces it, as with last_login."""
    return column.type.kind in MOMENTS and _has_word(column, _OVERWRITTEN)


def in_utc(value: str, its_type: ColumnType) -> str:
    """As a timestamp. A time without a zone is in UTC, and a date is its day's start."""
    suffix = " AT TIME ZONE 'UTC'" if its_type == TIMESTAMPTZ else "::timestamp"
    return f"({value}{suffix})"


def change_time(table: Table) -> TypedColumn | None:
    return _latest(table, [column for column in _moments(table) if _has_word(column, _CHANGE)])


def creation_time(table: Table, allows_nulls: bool = False) -> TypedColumn | None:
    """The column named for the creation, or else the latest: too late is safe, too early leaks."""
    possible = [c for c in _moments(table) if not _has_word(c, _OVERWRITTEN | _UNRELATED)]
    filled = {column: table.sample[column.name].notna().mean() for column in possible}
    named = [c for c in possible if _has_word(c, _CREATION)]
    choices = [[c for c in named if filled[c] == 1], [c for c in possible if filled[c] == 1]]
    if allows_nulls:
        choices.insert(1, [c for c in named if filled[c] >= _MOSTLY])
        choices.append([c for c in possible if _MOSTLY <= filled[c] == max(filled.values())])
    return next((_latest(table, columns) for columns in choices if columns), None)


def fullest_time(table: Table) -> TypedColumn | None:
    """For want of a creation.

    A time of change serves only in a log. Elsewhere it would hide the rows that will be changed.
    """
    is_log = not _LOGS.isdisjoint(words_of(table.name))
    possible = [column for column in _moments(table) if not _has_word(column, _UNRELATED)]
    possible = [c for c in possible if not is_overwritten(c) or (is_log and _has_word(c, _CHANGE))]
    filled = {column: table.sample[column.name].notna().mean() for column in possible}
    return _latest(table, [c for c in possible if 0.5 <= filled[c] == max(filled.values())])


def _moments(table: Table) -> list[TypedColumn]:
    return [column for column in table.columns.values() if column.type.kind in MOMENTS]


def _has_word(column: TypedColumn, words: set[str]) -> bool:
    return not words.isdisjoint(words_of(column.name))


def _latest(table: Table, columns: Sequence[TypedColumn]) -> TypedColumn | None:
    """The one that is the latest in most rows."""
    if len(columns) < 2:
        return next(iter(columns), None)
    ends = {c.name: 86_399 * (c.type.kind is Kind.DATE) for c in columns}
    times = table.sample[list(ends)] + list(ends.values())
    wins = times.eq(times.max(axis=1), axis=0).sum()
    return max(columns, key=lambda column: wins[column.name])
