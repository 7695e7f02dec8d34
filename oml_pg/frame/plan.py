"""Immutable query plans. Building one, printing it and running it are separate steps."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql.base import PGDialect
from sqlalchemy.ext.compiler import compiles

from oml_pg.db.quoting import identifier
from oml_pg.db.session import Session
from oml_pg.errors import OptionError
from oml_pg.frame.canonical import Value
from oml_pg.frame.types import ColumnType

Expression = sa.ColumnElement[Any]

SOURCE_ALIAS = "t"
# With named parameters SQLAlchemy leaves "%" alone. No plan has parameters.
_DIALECT = PGDialect(paramstyle="named")  # type: ignore[no-untyped-call]


def render(element: sa.ClauseElement) -> str:
    return str(element.compile(dialect=_DIALECT, compile_kwargs={"literal_binds": True}))


def raw(sql: str) -> Expression:
    """An expression from SQL whose names and values went through `oml_pg.db.quoting`."""
    return sa.literal_column(sql)


class _Source(sa.TextClause):
    """A FROM item. `sa.text` would take a colon in a name or a query for a parameter."""

    inherit_cache = False

    def __init__(self, sql: str) -> None:
        super().__init__("")
        self.sql = sql


@compiles(_Source)
def _render_source(source: _Source, _compiler: object, **_options: object) -> str:
    return source.sql


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    expression: Expression
    type: ColumnType
    stored_as: str | None = None
    """The source's column, when the expression is nothing but that."""

    @classmethod
    def of_source(cls, name: str, column_type: ColumnType) -> "Column":
        return cls(name, raw(identifier(SOURCE_ALIAS, name)), column_type, name)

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
    """Which rows a proxy stands for.

    Every step keeps the source's columns under one alias, so an expression that was built on
    earlier rows can be evaluated on later ones. That is what keeps proxies aligned.
    """

    session: Session
    source: str
    source_columns: tuple[Column, ...]
    lineage: tuple[str, ...]
    filters: tuple[Expression, ...] = ()
    relation: Relation | None = None
    """Set while `source` is a relation itself, which can then be read in shards."""
    primary_key: tuple[str, ...] = ()
    keeps_alive: tuple[object, ...] = ()
    table_sample: str = ""
    laterals: tuple[str, ...] = ()
    """Function calls joined to each row, for results that several columns share."""

    def select(self, *outputs: Expression) -> sa.Select[Any]:
        joins = "".join(f" CROSS JOIN LATERAL {lateral}" for lateral in self.laterals)
        source = _Source(f"{self.source} AS {SOURCE_ALIAS}{self.table_sample}{joins}")
        return sa.select(*outputs).select_from(source).where(*self.filters)

    def select_columns(self, columns: Sequence[Column]) -> sa.Select[Any]:
        return self.select(*(c.expression.label(sa.quoted_name(c.name, True)) for c in columns))

    def where(self, condition: Expression) -> "Rows":
        lineage = (*self.lineage, render(condition))
        return replace(self, filters=(*self.filters, condition), lineage=lineage)

    def first(self, count: int) -> "Rows":
        """The first rows: by primary key if there is one, else as the server finds them."""
        key = [column.expression for column in self.key_columns]
        query = self.select_columns(self.source_columns).order_by(*key).limit(count)
        return replace(self._reading(query), lineage=(*self.lineage, f"LIMIT {count}"))

    def with_source_column(self, column: Column) -> tuple["Rows", Column]:
        """Compute `column` in a subquery, as a window function needs before it can be filtered."""
        stored = Column.of_source(column.name, column.type)
        rows = self._reading(self.select_columns([*self.source_columns, column]))
        return replace(rows, source_columns=(*self.source_columns, stored)), stored

    def with_lateral(self, call: str) -> tuple["Rows", str]:
        """Call a function once a row. Gives the rows, and SQL for the result."""
        alias = f"call_{hashlib.sha256(call.encode()).hexdigest()[:12]}"
        laterals = dict.fromkeys([*self.laterals, f"{call} AS {alias} (result)"])
        return replace(self, laterals=tuple(laterals)), f"{alias}.result"

    def _reading(self, query: sa.Select[Any]) -> "Rows":
        source = f"({render(query)})"
        return replace(self, source=source, filters=(), relation=None, table_sample="")

    @property
    def key_columns(self) -> list[Column]:
        by_name = {column.name: column for column in self.source_columns}
        return [by_name[name] for name in self.primary_key]

    def descends_from(self, other: "Rows") -> bool:
        return self.session is other.session and self.lineage[: len(other.lineage)] == other.lineage

    def serving(self, other: "Rows", what: str) -> "Rows":
        """These rows, made ready for expressions that were built on `other`."""
        if not self.descends_from(other):
            raise OptionError(
                f"{what} comes from other rows than this frame, so they cannot be lined up. "
                "Take both from the same frame."
            )
        return replace(self, laterals=tuple(dict.fromkeys([*self.laterals, *other.laterals])))
