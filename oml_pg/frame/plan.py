"""Immutable query plans. Building one, printing it and running it are separate steps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql.base import PGDialect

from oml_pg.db.quoting import identifier
from oml_pg.db.session import Session
from oml_pg.errors import OptionError
from oml_pg.frame.canonical import Value
from oml_pg.frame.steps import (
    AS_GIVEN,
    AS_STORED,
    POSITION,
    SOURCE_ALIAS as SOURCE_ALIAS,
    Compute,
    Keep,
    Lateral,
    SortKey,
    Step,
    _needed,
    changes_rows,
    clauses,
    digest,
    field,
    merged_steps,
    numbered,
    only_filters,
)
from oml_pg.frame.types import ColumnType

Expression = sa.ColumnElement[Any]

# With named parameters SQLAlchemy leaves "%" alone. No plan has parameters.
_DIALECT = PGDialect(paramstyle="named")  # type: ignore[no-untyped-call]


def render(element: sa.ClauseElement) -> str:
    return str(element.compile(dialect=_DIALECT, compile_kwargs={"literal_binds": True}))


def raw(sql: str) -> Expression:
    """An expression from SQL whose names and values went through `oml_pg.db.quoting`."""
    return sa.literal_column(sql)


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    expression: Expression
    type: ColumnType
    stored_as: str | None = None
    """The source's column, when the expression is nothing but that."""
    named: bool = True
    """False for the result of an operator, which only borrows its operand's name."""
    refers: bool = False
    """Whether it is part of a foreign key."""

    @classmethod
    def of_source(cls, name: str, column_type: ColumnType) -> "Column":
        return cls(name, raw(field(name)), column_type, name)

    def computing(self, sql: str, column_type: ColumnType | None = None) -> "Column":
        """Another expression under this name."""
        return Column(self.name, raw(f"({sql})"), column_type or self.type, named=self.named)

    def called(self, name: str) -> "Column":
        return replace(self, name=name, named=True)

    @cached_property
    def sql(self) -> str:
        text = render(self.expression)
        return text if self.stored_as else f"({text})"

    @property
    def value(self) -> Value:
        return self.sql, self.type.kind


@dataclass(frozen=True)
class Relation:
    """A table or view in the database."""

    oid: int
    schema: str
    name: str
    relkind: str
    whole_row_readable: bool
    """False under column grants, which forbid `ctid` and LOCK."""

    @property
    def sql(self) -> str:
        return identifier(self.schema, self.name)


@dataclass(frozen=True, eq=False)
class Rows:
    """Which rows a proxy stands for, and in which order.

    Every step keeps the source's columns under one alias, so an expression that was built on
    earlier rows can be evaluated on later ones. That is what keeps proxies aligned.
    """

    session: Session
    source: str
    source_columns: tuple[Column, ...]
    fields: tuple[str, ...]
    """What `source` offers: its columns, and those that only serve `order`."""
    order: tuple[SortKey, ...] = AS_GIVEN
    """Total, so that proxies which are pulled apart list their rows alike."""
    is_sorted: bool = False
    """Whether the order was asked for, and so belongs in a view."""
    steps: tuple[Step, ...] = ()
    origin: Relation | None = None
    key: tuple[Column, ...] = ()
    primary_key: tuple[str, ...] = ()
    """The names under which `key` is found among a proxy's columns, then the source's."""
    keeps_alive: tuple[object, ...] = ()
    table_sample: str = ""
    laterals: tuple[Lateral, ...] = ()

    @property
    def relation(self) -> Relation | None:
        """Set while the source is a relation itself, which can then be read in shards."""
        return self.origin if only_filters(self.steps) else None

    def select(self, *outputs: Expression, ordered: bool = False) -> sa.Select[Any]:
        order = [str(key) for key in self.order] if ordered else []
        source, fields = f"{self.source} AS {SOURCE_ALIAS}{self.table_sample}", self.fields
        if any(field(POSITION) in sql for sql in (*order, *(step.sql for step in self.steps))):
            source, fields = numbered(source, fields), (*fields, POSITION)
        source, conditions = clauses(source, fields, self.steps, self.laterals)
        # Unescaped, a colon in a name or a query would be taken for a parameter.
        query = sa.select(*outputs).select_from(sa.text(source.replace(":", r"\:")))
        return query.where(*map(raw, conditions)).order_by(*map(raw, order))

    def select_columns(self, columns: Sequence[Column], ordered: bool = False) -> sa.Select[Any]:
        outputs = (c.expression.label(sa.quoted_name(c.name, True)) for c in columns)
        return self.select(*outputs, ordered=ordered)

    def then(self, step: Step) -> "Rows":
        return replace(self, steps=(*self.steps, step))

    def where(self, condition: Expression) -> "Rows":
        return self.then(Keep(render(condition)))

    @property
    def is_plain_scan(self) -> bool:
        """Whether a sequential scan gives the rows in their order, with no sort."""
        return self.order == AS_STORED and not self.steps

    def with_source_column(self, column: Column) -> tuple["Rows", Column]:
        """Compute `column` in a subquery, as a window function needs before it can be filtered."""
        step = Compute(f"oml_pg {digest(self.lineage, column.sql)}", column.sql)
        stored = replace(column, expression=raw(field(step.name)), stored_as=step.name)
        return (self if step in self.steps else self.then(step)), stored

    def with_lateral(self, call: str) -> tuple["Rows", str]:
        """Call a function once a row. Gives the rows, and SQL for the result."""
        lateral = Lateral(f"call_{digest(call)}", call)
        laterals = tuple(dict.fromkeys([*self.laterals, lateral]))
        return replace(self, laterals=laterals), f"{lateral.alias}.result"

    def only_for(self, sql: str) -> "Rows":
        """Without the calls that neither `sql` nor a step reads."""
        reads = " ".join([sql, *(step.sql for step in self.steps)])
        return replace(self, laterals=tuple(_needed(self.laterals, reads)))

    @property
    def key_columns(self) -> list[Column]:
        return [column.called(n) for column, n in zip(self.key, self.primary_key, strict=False)]

    def seen_through(self, columns: Sequence[Column]) -> "Rows":
        """These rows, with the primary key named as `columns` name it."""
        by_sql = {column.sql: column.name for column in columns}
        taken = {column.name for column in columns}
        if any(part.sql not in by_sql and part.name in taken for part in self.key):
            return replace(self, primary_key=())
        return replace(self, primary_key=tuple(by_sql.get(p.sql, p.name) for p in self.key))

    @cached_property
    def lineage(self) -> tuple[object, ...]:
        """Equal for equal sets of rows."""
        return self.source, *filter(changes_rows, self.steps)

    def descends_from(self, other: "Rows") -> bool:
        return self.session is other.session and self.lineage[: len(other.lineage)] == other.lineage

    def serving(self, other: "Rows", what: str) -> "Rows":
        """These rows, made ready for expressions that were built on `other`."""
        if not self.descends_from(other):
            raise OptionError(
                f"{what} comes from other rows than this frame, so they cannot be lined up. "
                "Take both from the same frame, or join them with merge."
            )
        return replace(
            self,
            steps=merged_steps(self.steps, other.steps),
            keeps_alive=(*self.keeps_alive, *other.keeps_alive),
            laterals=tuple(dict.fromkeys([*self.laterals, *other.laterals])),
        )


Plan = tuple[Rows, Sequence[Column]]
