"""SQL for what lies inside a value: a JSON key, a tag, a word or a vector's element.

It has three steps, so that a value is taken apart once however many features read it: the value as
a built-in type, that parsed into a whole, and each feature's piece of the whole.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from oml_pg.db.quoting import literal
from oml_pg.features.values import (
    document_sql,
    folded,
    number_sql,
    vector_sql,
    without_zero_decimals,
)
from oml_pg.frame.canonical import as_number, as_text, seeded_hash
from oml_pg.frame.types import ColumnType, Kind
from oml_pg.model.terms import HASHES

MAX_TEXT_CHARACTERS = 20_000
# Spelled out, because which characters are letters depends on the locale. Latin-1's punctuation
# is absent: in a SQL_ASCII database its codes are the second bytes of accented letters.
# The space is absent too: most words end at one, and each match takes time.
_BETWEEN_WORDS = r"[\u0001-\u001f!-/:-@\[-`{-\u007f\u2000-\u206f\u3000-\u303f]+"

# Thai, Lao, Burmese and Khmer spell a word with more signs than Chinese and Japanese do.
LETTERS = r"\u0e01-\u0eff\u1000-\u109f\u1780-\u17ff"
SYLLABLES = r"\u3041-\u30ff\u3400-\u9fff\uff66-\uff9f"
# In a sequence, each of these is a word by itself, and the other punctuation is a space.
_SIGNS = f"[!#$%?@{LETTERS}{SYLLABLES}]"
_PUNCTUATION = r'[\u0001-\u001f"&-/:->\[-`{-\u007f\u2000-\u206f\u3000-\u303f\uff0c]+'

Keys = Callable[[Sequence[str]], str]
"""Gives SQL for a text[] of values from rows: a literal in a query, a parameter in a function."""


class Container(StrEnum):
    JSON = "json"
    TAGS = "tags"
    WORDS = "words"
    VECTOR = "vector"
    UNSPACED = "unspaced"
    """Text without spaces between its words, which is searched for short pieces."""
    SEQUENCE = "sequence"
    """The hashes of a text's words, in the form that `model/terms.py` describes."""

    @property
    def given_type(self) -> str:
        types = {"json": "jsonb", "tags": "text[]", "vector": "float8[]"}
        return f"pg_catalog.{types.get(self, 'text')}"

    @property
    def whole_type(self) -> str:
        if self is Container.SEQUENCE:
            return "pg_catalog.float8[]"
        is_kept = self in (Container.VECTOR, Container.UNSPACED)
        return self.given_type if is_kept else "pg_catalog.jsonb"

    def given(self, value: str, trained: ColumnType) -> str:
        if trained.is_pgvector:
            return f"({value})::pg_catalog.float4[]::{self.given_type}"
        if self is Container.VECTOR:
            return vector_sql(value)
        return document_sql(value) if trained.name == "json" else f"({value})::{self.given_type}"

    def whole(self, given: str, trained: ColumnType) -> str:
        """Of `whole_type`. A large value is also unpacked here, once."""
        match self:
            case Container.JSON:
                return f"({given} #> '{{}}')"
            case Container.VECTOR:
                # A slice counts from 1, whatever the array's bounds. A matrix is read row by row.
                return (
                    f"(CASE WHEN pg_catalog.array_ndims({given}) > 1"
                    f" THEN ARRAY(SELECT pg_catalog.unnest({given})) ELSE ({given})[:] END)"
                )
            case Container.UNSPACED:
                start = f"pg_catalog.left({given}, {MAX_TEXT_CHARACTERS})"
                return f"pg_catalog.lower({as_text(start, Kind.TEXT)})"
            case Container.TAGS:
                tags = f"pg_catalog.to_jsonb({given})"
                if trained.kind is Kind.VECTOR:
                    return f"{without_zero_decimals(tags)}::pg_catalog.jsonb"
                return f"{folded(tags)}::pg_catalog.jsonb" if trained.element == "citext" else tags
        text = folded(f"pg_catalog.left({given}, {MAX_TEXT_CHARACTERS})")
        if self is Container.SEQUENCE:
            return _sequence_sql(text)
        # Two spaces put an empty value behind each word, and an object's keys are found fast.
        text = f"pg_catalog.regexp_replace({text}, {literal(_BETWEEN_WORDS)}, ' ', 'g')"
        spaced = f"pg_catalog.replace({text}, ' ', '  ') || ' '"
        return f"pg_catalog.jsonb_object(pg_catalog.string_to_array({spaced}, ' '))"


def _sequence_sql(text: str) -> str:
    for pattern, by in ((_PUNCTUATION, " "), (_SIGNS, r" \& ")):
        text = f"pg_catalog.regexp_replace({text}, {literal(pattern)}, {literal(by)}, 'g')"
    # As ASCII, so that a word has one hash in databases of any encoding.
    encoding = (
        "CASE pg_catalog.getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END"
    )
    text = f"pg_catalog.encode(pg_catalog.convert_to({text}, {encoding}), 'escape')"
    words = f"SELECT pg_catalog.unnest(pg_catalog.string_to_array({text}, ' '))"
    hashed = f"1 + ({seeded_hash('oml_pg_word', 'words')} & {HASHES // 2 - 1})"
    hashes = f"SELECT {hashed} FROM ({words}) AS oml_pg_words (oml_pg_word) WHERE oml_pg_word <> ''"
    places = (
        "SELECT h, pg_catalog.generate_series(1, pg_catalog.cardinality(h), 2)"
        f" FROM (SELECT ARRAY({hashes}) OFFSET 0) AS oml_pg_hashes (h)"
    )
    cell = f"(h[n] * {HASHES} + coalesce(h[n + 1], 0))::pg_catalog.float8"
    return f"ARRAY(SELECT {cell} FROM ({places}) AS oml_pg_places (h, n))"


class ValueKind(StrEnum):
    NUMBER = "number"
    STRING = "string"
    COUNT = "count"
    HAS = "has"


@dataclass(frozen=True)
class Content:
    """Where in a value a feature lies. `path` and `token` come from rows."""

    container: Container
    reading: ValueKind
    path: tuple[str, ...] = ()
    """JSON keys, or a vector's position from 1."""
    token: str = ""
    """The tag, word or piece of text."""
    size: float = 0.0
    """The usual bytes of the value as text, by which taking it apart costs."""
    reach: int = MAX_TEXT_CHARACTERS
    """The characters of a text that are read."""

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Content":
        container, reading = Container(stored["container"]), ValueKind(stored["reading"])
        path = tuple(map(str, stored["path"]))
        is_element = container is Container.VECTOR and reading is not ValueKind.COUNT
        is_element |= container is Container.SEQUENCE
        if is_element and not (len(path) == 1 and 0 < int(path[0]) < 2**31):
            raise ValueError(f"{path} is no position in a vector")
        size, reach = float(stored.get("size", 0)), int(stored.get("reach", MAX_TEXT_CHARACTERS))
        if not (0 <= size < 2**31 and 0 <= reach <= MAX_TEXT_CHARACTERS):
            raise ValueError(f"{size} or {reach} is no size of a value")
        return cls(container, reading, path, str(stored["token"]), size, reach)

    def whole(self, given: str, trained: ColumnType) -> str:
        if self.reach < MAX_TEXT_CHARACTERS:
            given = f"pg_catalog.left({given}, {self.reach})"
        return self.container.whole(given, trained)

    @property
    def label(self) -> str:
        if self.container is Container.UNSPACED:
            return f"contains({self.token})"
        if self.container is Container.SEQUENCE:
            return f"sequence({self.path[0]})"
        ending = {"string": ["text()"], "count": ["count()"], "has": [f"has({self.token})"]}
        return ".".join([*self.path, *ending.get(self.reading, [])]) or "number()"

    def piece(self, whole: str, trained: ColumnType, keys: Keys) -> str:
        """Text for a string, else float8. NULL where the value has no such place or sort."""
        if self.container is Container.SEQUENCE:
            return f"coalesce(({whole})[{int(self.path[0])}], 0)"
        if self.container is Container.VECTOR:
            if self.reading is ValueKind.COUNT:
                return as_number(f"pg_catalog.cardinality({whole})", Kind.INTEGER)
            return number_sql(f"{whole}[{int(self.path[0])}]", trained, Kind.FLOAT)
        if self.container is Container.UNSPACED:
            found = f"pg_catalog.strpos({as_text(whole, Kind.TEXT)}, ({keys([self.token])})[1]) > 0"
            return as_number(found, Kind.BOOLEAN)
        node = f"({whole} #> {keys(self.path)})" if self.path else whole
        sort = f"CASE pg_catalog.jsonb_typeof({node})"
        match self.reading:
            case ValueKind.NUMBER:
                number = as_number(f"{node}::numeric", Kind.DECIMAL)
                flag = as_number(f"{node}::boolean", Kind.BOOLEAN)
                return f"{sort} WHEN 'number' THEN {number} WHEN 'boolean' THEN {flag} END"
            case ValueKind.STRING:
                return as_text(f"{sort} WHEN 'string' THEN {node} #>> '{{}}' END", Kind.TEXT)
            case ValueKind.COUNT:
                count = as_number(f"pg_catalog.jsonb_array_length({node})", Kind.INTEGER)
                return f"{sort} WHEN 'array' THEN {count} END"
        has = as_number(f"{node} ? ({keys([self.token])})[1]", Kind.BOOLEAN)
        return f"{sort} WHEN 'array' THEN {has} END" if self.container is Container.JSON else has


def literal_keys(keys: Sequence[str]) -> str:
    return f"ARRAY[{', '.join(map(literal, keys))}]::pg_catalog.text[]"
