"""What is to be predicted: the task, the classes, and the target's SQL."""

from dataclasses import asdict, dataclass, field
from typing import Any

from oml_pg.dataset import LARGEST_INPUT
from oml_pg.db.quoting import float_literal, literal
from oml_pg.features.expressions import code_sql, require_like, stored_type, vocabulary_sql
from oml_pg.features.formats import SPACES, Format, multiplier_sql, trimmed
from oml_pg.features.values import folded
from oml_pg.frame.canonical import as_number, as_text
from oml_pg.frame.plan import Column, Expression, Rows, raw, render
from oml_pg.frame.types import BOOLEAN, FLOAT8, NUMBERS, WORDS, ColumnType, Kind
from oml_pg.task import ANOMALY, Task, supervised_task

MAX_CLASSES = 1000
MIN_ROWS = 5


@dataclass(frozen=True)
class Target:
    column: str
    type: ColumnType
    classes: tuple[str, ...]
    """The labels as text, in the order of the model's outputs. Of two, the positive is last."""
    given_task: Task | None = field(default=None, compare=False)
    """Needed where the column is not learned from. A version's record holds it, not its blob."""
    placeholders: tuple[float, ...] = ()
    """Numbers that stand for a missing value."""
    format: Format | None = None
    """How a text column writes the numbers of a regression."""
    is_abbreviated: bool = False
    """Whether a K, M or B after such a number multiplies it."""

    @classmethod
    def from_json(cls, stored: dict[str, Any], task: Task | None) -> "Target":
        return cls(
            stored["column"],
            stored_type(stored["type"]),
            tuple(stored["classes"]),
            task,
            tuple(map(float, stored.get("placeholders", ()))),
            Format(stored["format"]) if stored.get("format") else None,
            bool(stored.get("is_abbreviated")),
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "column": self.column,
            "type": asdict(self.type),
            "classes": self.classes,
            "placeholders": self.placeholders,
            "format": self.format,
            "is_abbreviated": self.is_abbreviated,
        }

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
            return as_number(*self.amounts(column).value)
        return f"({code_sql(self.class_sql(column), vocabulary_sql(self.classes))} - 1)"

    def amounts(self, column: Column) -> Column:
        """The column of a regression, with any text read as numbers."""
        if self.format and column.type.kind in WORDS:
            return column.computing(self.amount_sql(column.sql), FLOAT8)
        return column

    def amount_sql(self, text: str) -> str:
        assert self.format
        number = self.format.sql(text)
        return f"({number} * {multiplier_sql(text)})" if self.is_abbreviated else number

    def require_readable(self, column: Column) -> None:
        if not (self.format and column.type.kind in NUMBERS):
            require_like(column, self.type)

    def class_sql(self, column: Column) -> str:
        """A row's class as text, in the spelling that the model uses."""
        text = as_text(*column.value)
        if self.type.kind is not Kind.TEXT:
            return text
        classes = f"{literal(list(self.classes))}::text[]"
        keys = ", ".join(label_key_sql(literal(label)) for label in self.classes)
        # Classes may differ in case alone.
        place = (
            f"coalesce(pg_catalog.array_position({classes}, {trimmed(text)}),"
            f" pg_catalog.array_position(ARRAY[{keys}], {label_key_sql(text)}))"
        )
        return (
            f"CASE WHEN {text} = ANY ({classes}) THEN {text}"
            f" ELSE coalesce(({classes})[{place}], {text}) END"
        )

    def is_labelled(self, column: Column) -> Expression:
        """Whether a row has a target that is neither blank nor a placeholder."""
        column = self.amounts(column)
        if self.placeholders:
            is_real = f"NOT {self.is_placeholder(column)}"
            return raw(f"({render(has_value(column))} AND {is_real})")
        if self.classes and self.type.kind is Kind.TEXT and all(map(label_key, self.classes)):
            return has_value(without_blanks(column))
        return has_value(column)

    def is_placeholder(self, column: Column) -> str:
        listed = ", ".join(map(float_literal, self.placeholders))
        return f"({self.sql(column)} = ANY (ARRAY[{listed}]::float8[]))"

    def scorable(self, rows: Rows, column: Column) -> Rows:
        """Those that have a target. No model can be right about a class that training never saw."""
        self.require_readable(column)
        rows = rows.where(self.is_labelled(column))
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

    def find_class(self, given: object) -> str | None:
        """The class that a value names, as its text, as a Python value or in another spelling."""
        same = [text for text in self.classes if given in (text, self.label(text))]
        if not same and isinstance(given, str) and self.type.kind is Kind.TEXT:
            same = [text for text in self.classes if label_key(text) == label_key(given)]
            same.sort(key=lambda text: text != given.strip(SPACES))
        return same[0] if same else None


IS_ANOMALY = Target("is_anomaly", BOOLEAN, ("false", "true"), ANOMALY)


@dataclass(frozen=True)
class TargetStats:
    target: Target
    n_unlabelled: int
    class_rows: tuple[int, ...]
    """Labelled rows by class. Regression has one entry."""
    n_placeholders: int = 0
    """Rows that are counted neither as labelled nor as unlabelled."""
    lowest: float | None = None
    """Of a regression's target."""

    @property
    def n_labelled(self) -> int:
        return sum(self.class_rows)

    @property
    def is_never_negative(self) -> bool:
        return self.lowest is not None and self.lowest >= 0

    @property
    def n_rows(self) -> int:
        return self.n_labelled + self.n_unlabelled + self.n_placeholders


def has_value(column: Column) -> Expression:
    if column.type.kind in (Kind.FLOAT, Kind.DECIMAL, Kind.INTERVAL):
        return raw(f"pg_catalog.abs({as_number(*column.value)}) <= {LARGEST_INPUT}")
    return column.expression.is_not(None)


def without_blanks(column: Column) -> Column:
    """A text column, with NULL where it holds nothing but spaces."""
    is_filled = f"{trimmed(column.sql)} <> ''"
    return column.computing(f"CASE WHEN {is_filled} THEN {column.sql} END")


def label_key_sql(text: str) -> str:
    """Equal for the spellings of one class. `oml.target_sql` has the same rule."""
    return folded(trimmed(text))


def label_key(text: str) -> str:
    return text.strip(SPACES).lower()
