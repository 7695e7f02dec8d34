"""Which features a column could give, by its type, its name and its role."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import product

from oml_pg.db.connection import Connection
from oml_pg.db.quoting import literal
from oml_pg.errors import DataError
from oml_pg.features.contents import Container
from oml_pg.features.discovery import UNSPACED_RUN, ContainerColumn
from oml_pg.features.expressions import DATE_PARTS, Feature
from oml_pg.features.formats import Format
from oml_pg.features.profiling import Profile, aggregate
from oml_pg.features.roles import CATEGORY, NUMBER, TEXT, is_whole_array
from oml_pg.frame.canonical import as_text
from oml_pg.frame.plan import Column, Rows
from oml_pg.frame.types import CONTAINERS, WORDS, Kind

_ID_NAME = re.compile(
    r"(^|[\W_])((?i:id|key|pk|index|idx|row_?(names?|no|num|number)))$|[a-z]I[Dd]$"
)
_CODE_NAME = re.compile(r"(^|[\W_])(?i:id|key|(zip|post)?code|zip)$|[a-z](I[Dd]|Code)$")
_TWO_WORDS = r"[A-Za-z\u00c0-\uffff]\S*\s+\S"

CandidatesByColumn = dict[str, list[tuple[Feature, Profile]]]
"""By column."""


def is_named_like_an_id(column: str) -> bool:
    return bool(_ID_NAME.search(column))


def is_named_like_a_code(column: str) -> bool:
    return bool(_CODE_NAME.search(column)) and not column.lower().endswith("of_code")


def single_values(column: Column, role: str | None, is_kept: bool) -> Iterator[Feature]:
    """What may be a code is offered as a category and then as a number."""
    kind = column.type.kind
    if kind in CONTAINERS or role == TEXT or (kind is Kind.OTHER and role != CATEGORY):
        return
    is_category = role == CATEGORY or (kind in WORDS and not role)
    is_hinted = not (role or is_kept) and (column.refers or is_named_like_a_code(column.name))
    spelling = Format.CASELESS if kind is Kind.TEXT else None
    if is_category or (is_hinted and kind in (Kind.INTEGER, Kind.DECIMAL)):
        yield Feature(column.name, column.type, levels=(), format=spelling)
    if not is_category:
        for part in (None, *DATE_PARTS.get(kind, ())):
            yield Feature(column.name, column.type, part)


def in_levels(profile: Profile) -> float:
    """The share of a category's values that have a level of their own."""
    return float(sum(n for _, n in profile["levels"]) / max(1, profile["count"]))


def container_columns(
    connection: Connection,
    rows: Rows,
    columns: Sequence[Column],
    roles: Mapping[str, str],
    offers: CandidatesByColumn,
) -> list[ContainerColumn]:
    """The columns to look inside, and as what."""
    varied = [
        column
        for column in columns
        if column.type.kind is Kind.TEXT
        and column.name not in roles
        and in_levels(offers[column.name][0][1]) < 0.9
    ]
    texts = [*varied, *(column for column in columns if roles.get(column.name) == TEXT)]
    asked = list(product(texts, (_TWO_WORDS, UNSPACED_RUN)))
    calls = [
        f"avg((left({as_text(*column.value)}, 200) ~ {literal(pattern)})::integer) >= 0.2"
        for column, pattern in asked
    ]
    holds = dict(zip(asked, aggregate(connection, rows, calls), strict=True))
    found = []
    for column in columns:
        kind, role = column.type.kind, roles.get(column.name)
        applies = {
            Container.JSON: kind is Kind.JSON,
            Container.WORDS: role == TEXT or holds.get((column, _TWO_WORDS)),
            Container.UNSPACED: holds.get((column, UNSPACED_RUN)),
            Container.VECTOR: (kind is Kind.VECTOR and role != CATEGORY) or column.type.is_pgvector,
            Container.TAGS: kind is Kind.TAGS or (is_whole_array(column.type) and role != NUMBER),
        }
        found.extend([(column, container) for container in applies if applies[container]])
    return found


def require_numerals(
    connection: Connection,
    rows: Rows,
    columns: Sequence[Column],
    roles: Mapping[str, str],
    offers: CandidatesByColumn,
) -> None:
    """As a number, "n/a" is missing. "1-5" would be too, and must not be lost silently."""
    texts = [c for c in columns if c.type.kind is Kind.TEXT and roles.get(c.name) == NUMBER]
    calls = [
        f"min({as_text(*c.value)}) FILTER (WHERE {as_text(*c.value)} ~ '[0-9]'"
        f" AND {offers[c.name][0][0].input_sql(*c.value)} IS NULL)"
        for c in texts
    ]
    for column, example in zip(texts, aggregate(connection, rows, calls), strict=True):
        if example is not None:
            raise DataError(
                f"The column {column.name!r} has the role 'number' and holds {example[:40]!r}. "
                "Convert it in a view, for example with to_number."
            )
