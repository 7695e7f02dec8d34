"""What is to be predicted: the task, the classes, and the target's SQL."""

from dataclasses import asdict, dataclass, field
from typing import Any

from oml_pg.dataset import LARGEST_INPUT
from oml_pg.db.connection import Connection, fetch_row
from oml_pg.db.quoting import literal
from oml_pg.errors import DataError, Message, OptionError, suggest
from oml_pg.features.expressions import code_sql, require_like, stored_type, vocabulary_sql
from oml_pg.features.values import folded
from oml_pg.frame.canonical import as_number, as_text
from oml_pg.frame.plan import Column, Expression, Rows, raw, render
from oml_pg.frame.types import FLOAT8, NUMBERS, WORDS, ColumnType, Kind
from oml_pg.task import Task, supervised_task

MAX_CLASSES = 1000
MIN_ROWS = 5
_MAX_NUMBERED_CLASSES = 20
_PROBED_ROWS = 10_000
_AMOUNTS = (Kind.MONEY, Kind.INTERVAL)


@dataclass(frozen=True)
class Target:
    column: str
    type: ColumnType
    classes: tuple[str, ...]
    """The labels as text, in the order of the model's outputs. Of two, the positive is last."""
    given_task: Task | None = field(default=None, compare=False)
    """Needed where the column is not learned from. A version's record holds it, not its blob."""

    @classmethod
    def from_json(cls, stored: dict[str, Any], task: Task | None) -> "Target":
        return cls(stored["column"], stored_type(stored["type"]), tuple(stored["classes"]), task)

    def to_json(self) -> dict[str, Any]:
        return {"column": self.column, "type": asdict(self.type), "classes": self.classes}

    @property
    def task(self) -> Task:
        return self.given_task or supervised_task(len(self.classes))

    @property
    def n_outputs(self) -> int:
        return self.task.n_outputs(len(self.classes))

    @property
    def prediction_type(self) -> ColumnType:
        return self.type if self.task.has_classes else FLOAT8

    @property
    def positive(self) -> str | None:
        return self.classes[1] if len(self.classes) == 2 else None

    def sql(self, column: Column) -> str:
        """The number to predict, or the position of the class."""
        if not self.task.has_classes:
            return as_number(*column.value)
        return f"({code_sql(self.class_sql(column), vocabulary_sql(self.classes))} - 1)"

    def class_sql(self, column: Column) -> str:
        """A row's class as text. For citext, in the spelling that the model uses."""
        text = as_text(*column.value)
        if self.type.name != "citext":
            return text
        spellings = ", ".join(folded(literal(label)) for label in self.classes)
        place = f"pg_catalog.array_position(ARRAY[{spellings}], {folded(text)})"
        return f"coalesce(({literal(list(self.classes))}::text[])[{place}], {text})"

    def scorable(self, rows: Rows, column: Column) -> Rows:
        """Those that have a target. No model can be right about a class that training never saw."""
        require_like(column, self.type)
        rows = rows.where(is_labelled(column))
        return rows.where(raw(f"{self.sql(column)} >= 0")) if self.task.has_classes else rows

    @property
    def labels(self) -> list[Any]:
        """The classes as Python values, sorted."""
        return sorted(map(self.label, self.classes))

    def label(self, text: str) -> Any:
        """A class as a Python value."""
        if self.type.kind is Kind.BOOLEAN:
            return text == "true"
        if self.type.kind in NUMBERS:
            return int(text) if text.lstrip("-").isdigit() else float(text)
        return text


@dataclass(frozen=True)
class TargetStats:
    target: Target
    n_unlabelled: int
    class_rows: tuple[int, ...]
    """Labelled rows by class. Regression has one entry."""

    @property
    def n_labelled(self) -> int:
        return sum(self.class_rows)


def is_labelled(column: Column) -> Expression:
    if column.type.kind in (Kind.FLOAT, Kind.DECIMAL, Kind.INTERVAL):
        return raw(f"{as_number(*column.value)} BETWEEN {-LARGEST_INPUT} AND {LARGEST_INPUT}")
    return column.expression.is_not(None)


def target_stats(
    connection: Connection, rows: Rows, column: Column, task: str | None, positive: object
) -> TargetStats:
    """Count the rows and settle the task. Refuses a target that cannot be learned."""
    counts = count_classes(connection, rows, column, task)
    labelled = f"FILTER (WHERE {render(is_labelled(column))})"
    if counts is None:
        number = as_number(*column.value)
        outputs = (
            "count(*)",
            f"count(*) {labelled}",
            f"min({number}) {labelled} < max({number}) {labelled}",
        )
        n_rows, n_labelled, varies = fetch_row(connection, render(rows.select(*map(raw, outputs))))
    else:
        n_rows, n_labelled, varies = counts.n_rows, sum(counts.values()), len(counts) > 1
    _require_learnable(column, n_labelled, n_rows - n_labelled, varies)
    classes = _ordered_classes(column, counts or {}, positive)
    class_rows = tuple(counts[label] for label in classes) if counts else (n_labelled,)
    return TargetStats(Target(column.name, column.type, classes), n_rows - n_labelled, class_rows)


class ClassCounts(dict[str, int]):
    n_rows: int
    """With those that have no label."""


def count_classes(
    connection: Connection, rows: Rows, column: Column, task: str | None
) -> ClassCounts | None:
    """The rows of each label, in the labels' order. None if the target holds amounts."""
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
    labels = rows.select(
        raw(f"CASE WHEN {render(is_labelled(column))} THEN {value} END").label("y")
    )
    label, key = as_text("y", kind), "labels.y"
    if column.type.name == "citext":
        label, key = "mode() WITHIN GROUP (ORDER BY y)", folded("y")
    # In the target's own order, an enum's too. A bare y would sort by the text that is output.
    found = connection.execute(
        f"SELECT {label}, count(*) FROM ({render(labels)}) AS labels"
        f" GROUP BY {key} ORDER BY {key} NULLS FIRST LIMIT {MAX_CLASSES + 2}"
    ).fetchall()
    counts = ClassCounts((label, n) for label, n in found if label is not None)
    counts.n_rows = sum(n for _, n in found)
    return None if is_inferred and not _look_like_classes(counts) else counts


def _has_many_values(connection: Connection, rows: Rows, column: Column) -> bool:
    """Spares a large table the grouping by a continuous target."""
    first = rows.select(column.expression.label("y")).where(is_labelled(column)).limit(_PROBED_ROWS)
    (distinct,) = fetch_row(connection, f"SELECT count(DISTINCT y) FROM ({render(first)}) AS probe")
    return bool(distinct > _MAX_NUMBERED_CLASSES)


def _require_learnable(column: Column, n_labelled: int, n_unlabelled: int, varies: bool) -> None:
    if n_labelled + n_unlabelled == 0:
        raise DataError("The source is empty: it has no rows. Load some, or widen the filter.")
    if n_labelled == 0:
        raise DataError(f"The target {column.name!r} is NULL in every row. Label some rows.")
    if not varies:
        raise DataError(
            f"The target {column.name!r} has only one class or value, so there is nothing to "
            "learn. Train on rows with at least two."
        )
    if n_labelled < MIN_ROWS:
        raise DataError(f"Only {n_labelled} rows have a target. Give at least {MIN_ROWS}.")


def _look_like_classes(counts: dict[str, int]) -> bool:
    if len(counts) <= 2:
        return True
    few = len(counts) <= min(_MAX_NUMBERED_CLASSES, sum(counts.values()) / 5)
    return few and all(label.lstrip("-").isdigit() for label in counts)


def _ordered_classes(column: Column, counts: dict[str, int], positive: object) -> tuple[str, ...]:
    if len(counts) > MAX_CLASSES or (counts and max(counts.values()) == 1):
        amount = f"over {MAX_CLASSES} classes" if len(counts) > MAX_CLASSES else "no value twice"
        remedy = Message(
            "If it holds amounts, cast it to a number and use {task='regression'}; otherwise merge "
            "its classes."
        )
        raise DataError(f"The target {column.name!r} has {amount}.", remedy, "target")
    if len(counts) != 2:
        if positive is not None:
            raise OptionError(
                Message("{positive=} needs two classes, which {!r} does not have.", column.name)
            )
        return tuple(counts)
    if positive is None:
        rarer = min(reversed(counts), key=counts.__getitem__)
        chosen = next((label for label in counts if label in ("1", "true")), rarer)
    else:
        as_label = Target(column.name, column.type, ()).label
        matching = [label for label in counts if positive in (label, as_label(label))]
        if not matching:
            raise OptionError(f"There is no class {positive!r}. {suggest(positive, counts)}")
        chosen = matching[0]
    return (*(label for label in counts if label != chosen), chosen)
