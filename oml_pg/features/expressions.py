"""A feature's SQL. Training, bulk scoring and the scoring function all use these expressions."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from oml_pg.db.binary_rows import Piece
from oml_pg.db.quoting import literal
from oml_pg.errors import DataError, Message, NotFoundError
from oml_pg.features.contents import Content, literal_keys
from oml_pg.features.type_groups import readable_groups, type_group
from oml_pg.features.values import date_part_sql, level_sql, number_sql
from oml_pg.frame.canonical import as_number, as_text
from oml_pg.frame.plan import Column, Rows, raw, render
from oml_pg.frame.types import MOMENTS, ColumnType, Kind

DATE_PARTS = {Kind.DATE: ("doy", "dow", "day"), Kind.TIMESTAMP: ("doy", "dow", "day", "hour")}
LENGTH = "length"


@dataclass(frozen=True)
class Feature:
    """One float8 input of a model.

    It is computed in two steps. `input_sql` needs the column, and holds no value from any row
    unless the feature has `content`. A category's text then goes through `code_sql`, whose
    vocabulary is a parameter.
    """

    column: str
    type: ColumnType
    part: str | None = None
    """A field of a date or timestamp, a text's length, or the label of `content`."""
    levels: tuple[str, ...] | None = None
    """A category's known levels, the most frequent first."""
    content: Content | None = None
    stored_as: str | None = None
    """The column's name in its table, if an Oracle-style proxy showed that in upper case."""
    copy: int = 0
    """Tells apart features that would otherwise have one name."""

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Feature":
        return cls(
            stored["column"],
            stored_type(stored["type"]),
            stored["part"],
            None if stored["levels"] is None else tuple(stored["levels"]),
            None if stored["content"] is None else Content.from_json(stored["content"]),
            stored["stored_as"],
            int(stored["copy"]),
        )

    @property
    def name(self) -> str:
        """With `content` it holds values from rows, so it must not stand in a function's body."""
        name = f"{self.column}.{self.part}" if self.part else self.column
        return f"{name} ({self.copy + 1})" if self.copy else name

    @property
    def origin(self) -> str:
        """The column, or the key of a document: keys are as independent as columns are."""
        path = self.content.path if self.content and self.type.kind is Kind.JSON else ()
        return ".".join([self.column, *path])

    @property
    def is_hour(self) -> bool:
        return self.part == "hour" and not self.content

    @property
    def is_moment(self) -> bool:
        """Whether it is a date or a timestamp, in seconds."""
        return self.type.kind in MOMENTS and self.part is None and self.levels is None

    @property
    def n_codes(self) -> int:
        return 0 if self.levels is None else len(self.levels) + 1

    def level_of(self, code: float | None) -> str | None:
        """Code 0 stands for rare levels, and a text longer than every level is one."""
        if code is None or math.isnan(code):
            return None
        levels = self.levels or ()
        return levels[int(code) - 1] if code else max(levels, key=len, default="") + "?"

    def input_sql(self, value: str, kind: Kind | None = None) -> str:
        """Text for a category, else float8. `kind` is the value's, if that is known."""
        if content := self.content:
            given = content.container.given(value, self.type)
            whole = content.container.whole(given, self.type)
            return Piece(given, whole, lambda sql: content.piece(sql, self.type, literal_keys))
        if self.levels is not None:
            return level_sql(value, self.type, kind)
        if self.part == LENGTH:
            length = f"pg_catalog.length(pg_catalog.rtrim({as_text(value, Kind.TEXT)}))"
            return as_number(length, Kind.INTEGER)
        number = number_sql(value, self.type, kind)
        return number if self.part is None else date_part_sql(self.part, number)

    def sql(self, column: Column) -> str:
        given = self.input_sql(*column.value)
        if self.levels is None:
            return given
        known = vocabulary_sql(self.levels)
        if isinstance(given, Piece):
            read = given.read
            return Piece(given.given, given.whole, lambda whole: code_sql(read(whole), known))
        return code_sql(given, known)


def positions_by_column(features: Sequence[Feature]) -> dict[str, list[int]]:
    grouped: dict[str, list[int]] = {}
    for position, feature in enumerate(features):
        grouped.setdefault(feature.column, []).append(position)
    return grouped


def stored_type(stored: dict[str, Any]) -> ColumnType:
    return ColumnType(stored["schema"], stored["name"], Kind(stored["kind"]))


def vocabulary(levels: Sequence[str]) -> str:
    """JSON from level to code. PostgreSQL finds a key in it by binary search, bytewise."""
    return json.dumps({level: code for code, level in enumerate(levels, 1)}, ensure_ascii=False)


def vocabulary_sql(levels: Sequence[str]) -> str:
    return f"{literal(vocabulary(levels))}::jsonb"


def code_sql(text: str, vocabulary: str) -> str:
    """NULL stays NULL, and a rare or unseen level is 0. JSON keeps the padding of a char(n)."""
    codes = (f"({vocabulary} ->> {key})::float8" for key in (text, f"pg_catalog.rtrim({text})"))
    return f"CASE WHEN {text} IS NOT NULL THEN coalesce({', '.join(codes)}, 0) END"


def columns_for(
    features: Sequence[Feature], columns: Sequence[Column], rows: Rows | None = None
) -> list[Column]:
    """Each feature's column in a frame that is to be scored.

    Given `rows`, a column that is always NULL may have any type: an upload can only guess that.
    """
    # An Oracle-style proxy shows a table's lower-case names in upper case.
    by_name = {c.name.swapcase(): c for c in columns if c.name.isupper() or c.name.islower()}
    by_name |= {column.name: column for column in columns}
    if absent := list(dict.fromkeys(f.column for f in features if f.column not in by_name)):
        names = ", ".join(map(repr, absent))
        raise NotFoundError(
            Message("The model needs columns that the {frame:word} lacks: {}.", names)
        )
    with_hour = {feature.column for feature in features if feature.is_hour}
    for name, trained_on in {feature.column: feature.type for feature in features}.items():
        column, reads_hour = by_name[name], name in with_hour
        if rows and not _is_like(column, trained_on, reads_hour) and _is_always_null(rows, column):
            by_name[name] = column.computing(f"NULL::{trained_on.portable_sql}", trained_on)
        require_like(by_name[name], trained_on, reads_hour)
    return [by_name[feature.column] for feature in features]


def _is_like(column: Column, trained_on: ColumnType, reads_hour: bool) -> bool:
    return type_group(column.type) in readable_groups(trained_on, reads_hour)


def _is_always_null(rows: Rows, column: Column) -> bool:
    filled = rows.where(column.expression.is_not(None)).select(raw("1")).limit(1)
    return not rows.session.query(render(filled))


def require_like(column: Column, trained_on: ColumnType, reads_hour: bool = False) -> None:
    if not _is_like(column, trained_on, reads_hour):
        raise DataError(
            f"The column {column.name!r} has the type {column.type.shown}, and the model was "
            f"trained on {trained_on.shown}. Cast it in a view or a query."
        )


def feature_sql(
    features: Sequence[Feature], columns: Sequence[Column], rows: Rows | None = None
) -> list[str]:
    pairs = zip(features, columns_for(features, columns, rows), strict=True)
    return [feature.sql(column) for feature, column in pairs]
