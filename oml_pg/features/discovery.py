"""Finds the keys, tags, words and elements that are frequent enough to become features."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from oml_pg.db.connection import Connection
from oml_pg.db.quoting import literal
from oml_pg.errors import DataError
from oml_pg.features.contents import (
    LETTERS,
    MAX_TEXT_CHARACTERS,
    SYLLABLES,
    Container,
    Content,
    ValueKind,
)
from oml_pg.features.expressions import LENGTH, Feature
from oml_pg.features.formats import Format
from oml_pg.features.profiling import FeatureCandidate, Profile, aggregate, profile_features
from oml_pg.features.roles import is_whole_array
from oml_pg.frame.canonical import key_text, seeded_hash
from oml_pg.frame.plan import Column, Rows, raw
from oml_pg.frame.steps import Limit, SortKey
from oml_pg.frame.types import INT8, WORDS

MAX_FEATURES = 10_000
MAX_JSON_DEPTH = 16
MAX_ELEMENTS = 4096
_SEARCHED_ROWS = 4000
_SEARCHED_BYTES = 200_000
_LEAST_SHARE, _LEAST_ROWS = 0.005, 3
# Each feature leaves room for fewer rows in the training matrix, so a large table gets fewer.
_FEW_FEATURES, _MANY_FEATURES, _CELLS = 128, 500, 16_000_000
_FEATURES_OF_ALL_COLUMNS = 2000
_READINGS = {
    "number": ValueKind.NUMBER,
    "string": ValueKind.STRING,
    "array": ValueKind.COUNT,
    "tag": ValueKind.HAS,
}
UNSPACED_RUN = f"[{LETTERS}{SYLLABLES}]{{4}}"
# A pattern, and the size of its pieces. Latin words among them stay whole.
_CUTS = (
    *((f"[{SYLLABLES}]+", size) for size in (1, 2)),
    *((f"[{LETTERS}]+", size) for size in (3, 4)),
    ("[a-z0-9]{2,20}", None),
)
_CUT_CHARACTERS = 300

ContainerColumn = tuple[Column, Container]


def discover(
    connection: Connection,
    rows: Rows,
    containers: Sequence[ContainerColumn],
    n_rows: int,
    room: int,
) -> list[tuple[FeatureCandidate, Profile]]:
    """The features inside these columns, at most `room`. `rows` is a sample of `n_rows`."""
    if not containers:
        return []
    rows = _subsample(rows, [column for column, _ in containers])
    most = min(_MANY_FEATURES, max(_FEW_FEATURES, _CELLS // n_rows))
    most = max(8, min(most, _FEATURES_OF_ALL_COLUMNS // len(containers)))
    least = max(_LEAST_ROWS, math.ceil(_LEAST_SHARE * min(n_rows, _SEARCHED_ROWS)))
    calls = [_search_sql(column, container, least, most) for column, container in containers]
    answers = list(aggregate(connection, rows, [*calls, *(_size_sql(c) for c, _ in containers)]))
    offered: list[FeatureCandidate] = []
    for (column, container), found, size in zip(
        containers, answers, answers[len(calls) :], strict=False
    ):
        if container is Container.VECTOR:
            contents = _elements(column, found, (column, Container.TAGS) in containers)
        elif container is Container.UNSPACED:
            contents = islice(_pieces(found), most)
        else:
            contents = _frequent(container, found)
        features = [
            _feature(column, replace(content, size=float(f"{size:.2g}"))) for content in contents
        ]
        length = Feature(column.name, column.type, LENGTH)
        if features and column.type.kind in WORDS and (column, length) not in offered:
            features.insert(0, length)
        offered.extend((column, feature) for feature in features)
    if len(offered) > room:
        widest, count = Counter(column.name for column, _ in offered).most_common(1)[0]
        raise DataError(
            f"The columns give more than the limit of {MAX_FEATURES:,} features; {widest!r} alone "
            f"gives {count:,}. Give some columns the role 'ignore'."
        )
    return list(zip(offered, profile_features(connection, rows, offered), strict=True))


def _feature(column: Column, content: Content) -> Feature:
    feature = Feature(column.name, column.type, content.label, content=content)
    is_string = content.reading is ValueKind.STRING
    return replace(feature, levels=(), format=Format.CASELESS) if is_string else feature


def _subsample(rows: Rows, columns: Sequence[Column]) -> Rows:
    """Whatever the rows' order. Equal values are numbered, or all or none would be drawn."""
    key = key_text([column.value for column in columns])
    number = raw(f"row_number() OVER (PARTITION BY {key})")
    rows, copy = rows.with_source_column(Column("copy", number, INT8))
    order = SortKey(seeded_hash(f"({key} || ' ' || {copy.sql})", "contents"))
    return rows.then(Limit((order,), _SEARCHED_ROWS))


def _size_sql(column: Column) -> str:
    text = f"({column.sql})::text"
    text = f"left({text}, {MAX_TEXT_CHARACTERS})" if column.type.kind in WORDS else text
    return f"avg(coalesce(octet_length({text}), 0))::float8"


def _search_sql(column: Column, container: Container, least: int, most: int) -> str:
    if container is Container.VECTOR:
        array = f"({column.sql})::float4[]" if column.type.is_pgvector else column.sql
        length = f"nullif(cardinality({array}), 0)"
        return f"percentile_disc(ARRAY[0.1, 0.9]) WITHIN GROUP (ORDER BY {length})"
    whole = container.whole(container.given(column.sql, column.type), column.type)
    if container is Container.UNSPACED:
        patterns, sizes = (literal(list(each)) for each in zip(*_CUTS, strict=True))
        texts = f"array_agg(left({whole}, {_CUT_CHARACTERS}))"
        return f"oml.profile_pieces({texts}, {patterns}, {sizes}::integer[], {least}, {4 * most})"
    documents = f"array_agg({whole})"
    if container is not Container.WORDS:
        documents += f" FILTER (WHERE pg_column_size({whole}) <= {_SEARCHED_BYTES})"
    return f"oml.profile_documents({documents}, {least}, {MAX_JSON_DEPTH}, {most})"


def _frequent(container: Container, found: list[list[Any]]) -> Iterator[Content]:
    for path, sort, tag, _ in found:
        if container is Container.WORDS:
            if path[0]:
                yield Content(container, ValueKind.HAS, token=path[0])
        elif container is Container.JSON or not path:
            yield Content(container, _READINGS[sort], tuple(path), tag or "")


def _pieces(found: list[list[Any]]) -> Iterator[Content]:
    """Without those that are in hardly fewer texts than a part of them is."""
    counts = dict(found)
    for piece, n in found:
        parts = () if piece.isascii() else (piece[1:], piece[:-1])
        if all(counts.get(part, math.inf) > 1.05 * n for part in parts):
            yield Content(Container.UNSPACED, ValueKind.HAS, token=piece)


def _elements(column: Column, lengths: list[int] | None, has_tags: bool) -> Iterator[Content]:
    short, long = lengths or (0, 0)
    if has_tags and is_whole_array(column.type) and short != long:
        # Probably a list of ids, whose order says little.
        long = min(long, 8)
    if long > MAX_ELEMENTS:
        raise DataError(
            f"The arrays in {column.name!r} have {long:,} elements, and the limit is "
            f"{MAX_ELEMENTS:,}. Take a slice in a view, or give the column the role 'ignore'."
        )
    yield Content(Container.VECTOR, ValueKind.COUNT)
    for position in range(1, long + 1):
        yield Content(Container.VECTOR, ValueKind.NUMBER, (str(position),))
