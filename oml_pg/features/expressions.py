"""A feature's SQL. Training, bulk scoring and the scoring function all use these expressions."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from oml_pg.db.binary_rows import Piece
from oml_pg.db.quoting import literal
from oml_pg.errors import DataError, Message, NotFoundError
from oml_pg.features.contents import Container, Content, Keys, literal_keys
from oml_pg.features.conversions import TEXT_TYPES, from_text, takes_text, to_text, type_from_text
from oml_pg.features.formats import DAY_IS_FIRST, Format
from oml_pg.features.spellings import caseless_codes, key_of, numerals_of
from oml_pg.features.type_groups import readable_groups, type_group
from oml_pg.features.values import bounded_sql, date_part_sql, level_sql, number_sql
from oml_pg.frame.canonical import as_number, as_text
from oml_pg.frame.plan import Column, Rows, raw, render
from oml_pg.frame.types import MOMENTS, TEXT, WORDS, ColumnType, Kind

DATE_PARTS = {Kind.DATE: ("doy", "dow", "day"), Kind.TIMESTAMP: ("doy", "dow", "day", "hour")}
LENGTH = "length"
NUMBER_PART, CODE_PART, UNIT_PART = "number", "code", "unit"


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
    """A field of a date or timestamp, a text's length, a second reading, or `content`'s label."""
    levels: tuple[str, ...] | None = None
    """A category's known levels, the most frequent first."""
    content: Content | None = None
    stored_as: str | None = None
    """The column's name in its table, if an Oracle-style proxy showed that in upper case."""
    copy: int = 0
    """Tells apart features that would otherwise have one name."""
    format: Format | None = None
    """How the value is written, where the type does not say what it holds."""
    is_bounded: bool = False
    """Whether a huge or infinite value keeps its place in the order, and is not missing."""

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
            Format(stored["format"]) if stored.get("format") else None,
            bool(stored.get("is_bounded")),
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
    def kind(self) -> Kind:
        """Of what the column is read as."""
        if self.format is None or self.format.is_level:
            return self.type.kind
        if self.format.is_moment:
            return Kind.TIMESTAMP
        return Kind.TIME if self.format is Format.CLOCK else Kind.DECIMAL

    @property
    def is_moment(self) -> bool:
        """Whether it is a date or a timestamp, in seconds."""
        return self.kind in MOMENTS and self.part is None and self.levels is None

    @property
    def is_amount(self) -> bool:
        """Whether it is the column's whole value, as a number."""
        return self.levels is None and not self.content and self.part in (None, NUMBER_PART)

    @property
    def is_hour(self) -> bool:
        return self.part == "hour" and not self.content

    @property
    def is_sequence(self) -> bool:
        """Whether it is some of a text's words. Such a value is no amount, and is never stored."""
        return self.content is not None and self.content.container is Container.SEQUENCE

    @property
    def n_codes(self) -> int:
        return 0 if self.levels is None else len(self.levels) + 1

    @property
    def codes(self) -> dict[str, int]:
        """By the texts that `input_sql` gives. Several may stand for one level."""
        levels = self.levels or ()
        return caseless_codes(levels) if self.format is Format.CASELESS else _numbered(levels)

    @property
    def stand_ins(self) -> set[str]:
        """The groups of types whose values mean the same as the text that it was trained on."""
        if self.type.kind not in WORDS or self.content or self.part == LENGTH:
            return set()
        if self.format is Format.ZONED_DATE:
            return {"timestamptz"}
        if self.format in DAY_IS_FIRST:
            return {"timestamp"} if self.is_hour else {"timestamp", "date"}
        if self.format is Format.CLOCK:
            return {"time"}
        if self.levels is None:
            return {"numeric"}
        if self.format is Format.UNIT:
            return {"numeric"} if self.levels[:1] == ("",) else set()
        if {"true", "false"} <= self.codes.keys():
            return {"bool"}
        numerals = numerals_of(self.levels)
        return {"numeric"} if numerals and self.codes.keys() >= {*filter(None, numerals)} else set()

    def level_of(self, code: float | None) -> str | None:
        """An input that has this code. 0 is for rare levels, such as one longer than the others."""
        if code is None or math.isnan(code):
            return None
        levels = self.levels or ()
        level = levels[int(code) - 1] if code else max(levels, key=len, default="") + "?"
        return key_of(level) if self.format is Format.CASELESS else level

    def input_sql(self, value: str, kind: Kind | None = None) -> str:
        """Text for a category, else float8. `kind` is the value's, if that is known."""
        if content := self.content:
            given = content.container.given(value, self.type)
            whole = content.whole(given, self.type)
            return Piece(given, whole, self.piece)
        if self.levels is not None:
            level = level_sql(value, self.type, kind)
            return self.format.sql(level) if self.format else level
        if self.format:
            is_text = self.format.takes_text
            given = as_text(value, Kind.TEXT) if is_text else number_sql(value, self.type, kind)
            return Piece(given, self.format.sql(given), self.piece)
        if self.part == LENGTH:
            length = f"pg_catalog.length(pg_catalog.rtrim({as_text(value, Kind.TEXT)}))"
            return as_number(length, Kind.INTEGER)
        number = number_sql(value, self.type, kind)
        if self.is_bounded:
            return bounded_sql(number if self.is_moment else value, number)
        return number if self.part is None else date_part_sql(self.part, number)

    def piece(self, whole: str, keys: Keys = literal_keys) -> str:
        """The input, from the column's value once that is taken apart or parsed."""
        if self.content:
            piece = self.content.piece(whole, self.type, keys)
            return self.format.sql(piece) if self.format else piece
        return date_part_sql(self.part, whole) if self.part and self.kind in MOMENTS else whole

    def sql(self, column: Column) -> str:
        given = self.input_sql(*column.value)
        if self.levels is None:
            return given
        known = f"{literal(vocabulary(self.codes))}::jsonb"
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


def by_column(features: Sequence[Feature]) -> dict[str, list[Feature]]:
    return {name: [features[n] for n in own] for name, own in positions_by_column(features).items()}


def _numbered(levels: Sequence[str]) -> dict[str, int]:
    return {level: code for code, level in enumerate(levels, 1)}


def vocabulary(codes: dict[str, int]) -> str:
    """JSON from level to code. PostgreSQL finds a key in it by binary search, bytewise."""
    return json.dumps(codes, ensure_ascii=False)


def vocabulary_sql(levels: Sequence[str]) -> str:
    return f"{literal(vocabulary(_numbered(levels)))}::jsonb"


def code_sql(text: str, vocabulary: str) -> str:
    """NULL stays NULL, and a rare or unseen level is 0. JSON keeps the padding of a char(n)."""
    codes = (f"({vocabulary} ->> {key})::float8" for key in (text, f"pg_catalog.rtrim({text})"))
    return f"CASE WHEN {text} IS NOT NULL THEN coalesce({', '.join(codes)}, 0) END"


def columns_for(
    features: Sequence[Feature], columns: Sequence[Column], rows: Rows | None = None
) -> list[Column]:
    """Each feature's column in a frame that is to be scored.

    Given `rows`, a column that is always NULL may have any type: an upload can only guess that.
    Text is then converted too, if the meaning of each value is plain.
    """
    # An Oracle-style proxy shows a table's lower-case names in upper case.
    by_name = {c.name.swapcase(): c for c in columns if c.name.isupper() or c.name.islower()}
    by_name |= {column.name: column for column in columns}
    if absent := list(dict.fromkeys(f.column for f in features if f.column not in by_name)):
        names = ", ".join(map(repr, absent))
        raise NotFoundError(
            Message("The model needs columns that the {frame:word} lacks: {}.", names)
        )
    fitted = {name: _fitted(by_name[name], own, rows) for name, own in by_column(features).items()}
    return [fitted[feature.column] for feature in features]


def accepted_groups(own: Sequence[Feature]) -> list[str]:
    """The groups of types that a column may have, given all of its features."""
    usual = readable_groups(own[0].type, any(feature.is_hour for feature in own))
    return [*usual, *sorted(set.intersection(*(feature.stand_ins for feature in own)))]


def accepted_types(trained: ColumnType) -> list[str]:
    """The built-in types that a column may have besides those groups."""
    return ["_float4"] if trained.is_pgvector else [*TEXT_TYPES] * takes_text(trained)


def decimal_mark_sql(own: Sequence[Feature]) -> str:
    return "','" if any(feature.format is Format.DECIMAL_COMMA for feature in own) else "'.'"


def _fitted(column: Column, own: Sequence[Feature], rows: Rows | None) -> Column:
    trained, given = own[0].type, column.type
    if type_group(given) in accepted_groups(own):
        if trained.kind in WORDS and given.kind not in WORDS:
            return column.computing(to_text(column.sql, given, decimal_mark_sql(own)), TEXT)
        return column
    if trained.is_pgvector and given.name in accepted_types(trained):
        return column
    if rows and given.name in accepted_types(trained):
        converted, is_unclear = from_text(column.sql, trained)
        if _holds_nowhere(rows, is_unclear):
            return column.computing(converted, type_from_text(trained))
    elif rows and _holds_nowhere(rows, f"{column.sql} IS NOT NULL"):
        empty = "float4[]" if trained.is_pgvector else trained.portable_sql
        return column.computing(f"NULL::{empty}", trained)
    raise _misfit(column, trained)


def _holds_nowhere(rows: Rows, condition: str) -> bool:
    return not rows.session.query(render(rows.where(raw(condition)).select(raw("1")).limit(1)))


def require_like(column: Column, trained_on: ColumnType) -> None:
    if type_group(column.type) not in readable_groups(trained_on):
        raise _misfit(column, trained_on)


def _misfit(column: Column, trained_on: ColumnType) -> DataError:
    return DataError(
        f"The column {column.name!r} has the type {column.type.shown}, and the model was "
        f"trained on {trained_on.shown}. Cast it in a view or a query."
    )


def feature_sql(
    features: Sequence[Feature], columns: Sequence[Column], rows: Rows | None = None
) -> list[str]:
    pairs = zip(features, columns_for(features, columns, rows), strict=True)
    return [feature.sql(column) for feature, column in pairs]


def dates_among(features: Sequence[Feature]) -> tuple[tuple[int, int], ...]:
    """The places of each date, and of its day of the year."""
    dates = {one.column: place for place, one in enumerate(features) if one.is_moment}
    return tuple(
        (dates[one.column], place)
        for place, one in enumerate(features)
        if one.part == "doy" and one.column in dates
    )
