"""Whether a target holds classes, how each is spelled, and which is the positive one."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from oml_pg.db.connection import Connection, fetch_row
from oml_pg.errors import DataError, Message, OptionError, suggest
from oml_pg.features.candidates import is_named_like_a_code
from oml_pg.features.distinct_spellings import apart_by_case
from oml_pg.features.formats import SPACES
from oml_pg.features.target import MAX_CLASSES, Target, has_value, label_key, label_key_sql
from oml_pg.frame.canonical import as_text
from oml_pg.frame.plan import Column, Rows, raw, render
from oml_pg.frame.steps import Limit
from oml_pg.frame.types import NUMBERS, WORDS, Kind

_MAX_NUMBERED_CLASSES, _ROWS_A_CLASS = 20, 5
_PROBED_ROWS = 10_000
_AMOUNTS = (Kind.MONEY, Kind.INTERVAL)
_CLASS_NAME = re.compile(r"(^|[\W_])(?i:class|category|type)$|[a-z](Class|Category|Type)$")
_PADDED = re.compile("0[0-9]+")
_POSITIVE = ("1", "true", "yes", "y", "positive")
# Alone, each of these may stand for something else, as "t" does for "treated".
_OPPOSITE_OF_POSITIVE = {"t": "f", "pos": "neg", "on": "off", "1.0": "0.0", "+": "-"}

Spellings = dict[str, int]
"""The rows that have each spelling of one class, the commonest first."""


@dataclass(frozen=True)
class ClassCounts:
    classes: list[Spellings]
    """In the labels' order."""
    n_unlabelled: int

    @property
    def sizes(self) -> list[int]:
        return [sum(spellings.values()) for spellings in self.classes]


def count_classes(
    connection: Connection, rows: Rows, column: Column, task: str | None, merges: bool = True
) -> ClassCounts | None:
    """None if the target holds amounts. With `merges`, a label's spellings are one class."""
    kind = column.type.kind
    if kind in _AMOUNTS and task != "classification":
        return None
    if kind not in {*NUMBERS, *WORDS, Kind.BOOLEAN} or (task == "regression" and kind in WORDS):
        raise DataError(
            f"The target {column.name!r} has the type {column.type.name}, which does not suit "
            f"{task or 'a target'}. Cast it in a view or a query."
        )
    is_inferred = task is None and kind in NUMBERS and not column.refers
    if task == "regression" or (is_inferred and _has_many_values(connection, rows, column)):
        return None
    value = as_text(*column.value) if kind is Kind.TEXT else column.sql
    labels = rows.select(raw(f"CASE WHEN {render(has_value(column))} THEN {value} END").label("y"))
    is_merged = kind is Kind.TEXT and (merges or column.type.name == "citext")
    # In the target's own order, an enum's too.
    found = connection.execute(
        f"SELECT array_agg({as_text('y', kind)} ORDER BY n DESC, y), array_agg(n ORDER BY n DESC)"
        f" FROM (SELECT y, count(*) AS n FROM ({render(labels)}) AS labels GROUP BY y) AS counted"
        f" GROUP BY {label_key_sql('y') if is_merged else 'y'}"
        f" ORDER BY (array_agg(y ORDER BY n DESC, y))[1] NULLS FIRST LIMIT {MAX_CLASSES + 2}"
    ).fetchall()
    classes = [dict(zip(texts, sizes, strict=True)) for texts, sizes in found if texts != [None]]
    # Nothing but "yes" and "Yes" is a table that lacks its other class.
    if (
        is_merged
        and column.type.name != "citext"
        and not (len(classes) == 1 and _affirmative(classes[0]))
    ):
        classes = apart_by_case(classes)
    counts = ClassCounts(classes, sum(sizes[0] for texts, sizes in found if texts == [None]))
    return None if is_inferred and not _look_like_classes(column, counts) else counts


def are_few_or_codes(column: Column, counts: ClassCounts) -> bool:
    """Whether the numbers that a text column holds are labels, as ratings and '01', '02' are."""
    labels = [label_key(next(iter(spellings))) for spellings in counts.classes]
    is_code = _is_named_like_classes(column) or any(map(_PADDED.fullmatch, labels))
    rows_a_class = sum(counts.sizes) / max(1, len(labels))
    if is_code and len(labels) <= MAX_CLASSES and rows_a_class >= _ROWS_A_CLASS:
        return True
    return len(labels) <= 2 or (len(labels) <= _MAX_NUMBERED_CLASSES and rows_a_class >= 2)


def first_values(rows: Rows, column: Column) -> Rows:
    return rows.where(has_value(column)).then(Limit((), _PROBED_ROWS))


def _is_named_like_classes(column: Column) -> bool:
    return is_named_like_a_code(column.name) or bool(_CLASS_NAME.search(column.name))


def _most_classes(column: Column) -> int:
    return MAX_CLASSES if _is_named_like_classes(column) else _MAX_NUMBERED_CLASSES


def _has_many_values(connection: Connection, rows: Rows, column: Column) -> bool:
    """Spares a large table the grouping by a continuous target."""
    first = first_values(rows, column).select(column.expression.label("y"))
    (distinct,) = fetch_row(connection, f"SELECT count(DISTINCT y) FROM ({render(first)}) AS probe")
    return bool(distinct > _most_classes(column))


def _look_like_classes(column: Column, counts: ClassCounts) -> bool:
    n_classes = len(counts.classes)
    are_few = n_classes <= min(_most_classes(column), sum(counts.sizes) / _ROWS_A_CLASS)
    are_whole = all(label.lstrip("-").isdigit() for one in counts.classes for label in one)
    return n_classes <= 2 or (are_few and are_whole)


def chosen_spelling(spellings: Mapping[str, int], deployed: Sequence[str]) -> str:
    """The deployed version's, else the commonest. Outer spaces stay only if every row has them."""
    keys = set(map(label_key, spellings))
    if known := [label for label in deployed if label_key(label) in keys]:
        return max(known, key=lambda label: spellings.get(label, 0))
    if len(spellings) == 1:
        return next(iter(spellings))
    sizes = Counter[str]()
    for label, n_rows in spellings.items():
        sizes[label.strip(SPACES)] += n_rows
    return sizes.most_common(1)[0][0]


def ordered_classes(
    column: Column, sizes: Mapping[str, int], positive: object, deployed: Target | None
) -> tuple[str, ...]:
    """Of two, the positive one comes last. Refuses labels that cannot be classes."""
    if len(sizes) > MAX_CLASSES or (sizes and max(sizes.values()) == 1):
        amount = f"over {MAX_CLASSES} classes" if len(sizes) > MAX_CLASSES else "no value twice"
        remedy = Message(
            "If it holds amounts, use {task='regression'}; otherwise merge its classes."
        )
        raise DataError(f"The target {column.name!r} has {amount}.", remedy, "target")
    if len(sizes) != 2:
        if positive is not None:
            raise OptionError(
                Message("{positive=} needs two classes, which {!r} does not have.", column.name)
            )
        return tuple(sizes)
    if positive is not None:
        chosen = Target(column.name, column.type, tuple(sizes)).find_class(positive)
        if chosen is None:
            raise OptionError(f"There is no class {positive!r}. {suggest(positive, sizes)}")
    elif deployed and set(deployed.classes) == set(sizes):
        chosen = deployed.classes[1]
    elif (chosen := _affirmative(sizes)) is None:
        chosen = min(reversed(list(sizes)), key=sizes.__getitem__)
    return (*(label for label in sizes if label != chosen), chosen)


def _affirmative(labels: Collection[str]) -> str | None:
    by_key = {label_key(label): label for label in labels}
    paired = (word for word, opposite in _OPPOSITE_OF_POSITIVE.items() if opposite in by_key)
    return next((by_key[word] for word in (*_POSITIVE, *paired) if word in by_key), None)
