"""The steps of a plan, and the FROM and WHERE clauses that they add up to."""

import dataclasses
import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from oml_pg.db.quoting import identifier

SOURCE_ALIAS = "t"
POSITION = "oml_pg position"
"""Numbers the rows of a source that has neither a key nor a physical order."""
HELD_ROWS = '"oml_pg held rows"'
"""Under this name, the query of a join that `holds_rows` reads the rows that it is joined to."""


def field(name: str) -> str:
    return identifier(SOURCE_ALIAS, name)


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class SortKey:
    sql: str
    descending: bool = False
    nulls_first: bool = False

    def __str__(self) -> str:
        direction = " DESC" if self.descending else ""
        return f"{self.sql}{direction} NULLS {'FIRST' if self.nulls_first else 'LAST'}"

    def reversed(self) -> "SortKey":
        return SortKey(self.sql, not self.descending, not self.nulls_first)


AS_GIVEN = (SortKey(field(POSITION)),)
SYSTEM_COLUMNS = ("tableoid", "ctid")
AS_STORED = tuple(SortKey(field(name)) for name in SYSTEM_COLUMNS)


def order_by(keys: Sequence[SortKey]) -> str:
    return f"ORDER BY {', '.join(map(str, keys))}" if keys else ""


@dataclass(frozen=True)
class Keep:
    """Keeps the rows for which `sql` holds."""

    sql: str


@dataclass(frozen=True)
class Limit:
    """Keeps the first rows under an order."""

    order: tuple[SortKey, ...]
    count: int

    @property
    def sql(self) -> str:
        return order_by(self.order)


@dataclass(frozen=True)
class Compute:
    """Adds a column that depends on the other rows, as a window function does."""

    name: str
    sql: str


@dataclass(frozen=True)
class Join:
    """Adds the columns `names` of a query, on the condition `sql`."""

    kind: str
    query: str
    names: tuple[str, ...]
    sql: str
    is_lookup: bool = False
    """Whether it keeps each row exactly once."""
    holds_rows: bool = False


Step = Keep | Limit | Compute | Join


def changes_rows(step: Step) -> bool:
    return not (isinstance(step, Compute) or (isinstance(step, Join) and step.is_lookup))


@dataclass(frozen=True)
class LocalCall:
    """A faster way to the columns that read a call, for rows that are fetched anyway."""

    inputs: tuple[str, ...]
    """SQL for what is fetched in their place."""
    columns: tuple[str, ...]
    """The SQL of each column that it gives."""
    compute: Callable[[Sequence[Sequence[Any]]], list[list[Any]]]
    """From the values of the inputs to those of the columns."""


@dataclass(frozen=True)
class Lateral:
    """A function call joined to each row, for a result that several columns share."""

    alias: str
    call: str
    local: LocalCall | None = dataclasses.field(default=None, compare=False)


def merged_steps(own: Sequence[Step], earlier: Sequence[Step]) -> tuple[Step, ...]:
    """`own`, with the columns that `earlier` computes, each over the rows that it was made for."""
    places: dict[tuple[int, bool, Step], None] = {}
    for steps in (own, earlier):
        depth = 0
        for step in steps:
            places[depth, changes_rows(step), step] = None
            depth += changes_rows(step)
    return tuple(step for *_, step in sorted(places, key=lambda place: place[:2]))


def numbered(source: str, names: Sequence[str]) -> str:
    """Materialized, so that the order does not depend on which columns are read."""
    return (
        f"(WITH given AS MATERIALIZED (SELECT {', '.join(map(field, names))} FROM {source})"
        f" SELECT given.*, row_number() OVER () AS {identifier(POSITION)} FROM given)"
        f" AS {SOURCE_ALIAS}"
    )


def clauses(
    source: str, names: Sequence[str], steps: Sequence[Step], laterals: Sequence[Lateral]
) -> tuple[str, list[str]]:
    """A FROM clause that offers `names` and all that the steps add, and its conditions."""
    carried = [field(name) for name in names]
    conditions: list[str] = []

    def subquery(reads: str = "", added: Iterable[str] = (), join: str = "", end: str = "") -> str:
        where = f" WHERE {' AND '.join(conditions)}" if conditions else ""
        calls = _joined(_needed(laterals, reads + where))
        conditions.clear()
        outputs = ", ".join([*carried, *added])
        return f"(SELECT {outputs} FROM {source}{calls}{join}{where}{end}) AS {SOURCE_ALIAS}"

    for done, step in enumerate(steps):
        match step:
            case Keep():
                conditions.append(f"({step.sql})")
            case Limit():
                # Sorting rows that already come in order would read all of them.
                in_order = step.order == AS_GIVEN and only_filters(steps[:done])
                order = "" if in_order else step.sql
                source = subquery(order, end=f" {order} LIMIT {step.count}")
            case Compute():
                source = subquery(step.sql, [f"{step.sql} AS {identifier(step.name)}"])
                carried.append(field(step.name))
            case Join(holds_rows=True):
                held = subquery().removesuffix(f" AS {SOURCE_ALIAS}")
                source = f"{HELD_ROWS} AS {SOURCE_ALIAS}"
                join = f" {step.kind} JOIN ({step.query}) AS other ON {step.sql}"
                joined = subquery(step.sql, ["other.*"], join).removeprefix("(")
                source = f"(WITH {HELD_ROWS} AS MATERIALIZED {held} {joined}"
                carried.extend(map(field, step.names))
            case Join():
                # After an outer join, earlier conditions would drop the unmatched rows too.
                source = subquery() if conditions else source
                join = f" {step.kind} JOIN ({step.query}) AS other ON {step.sql}"
                source = subquery(step.sql, ["other.*"], join)
                carried.extend(map(field, step.names))
    return source + _joined(laterals), conditions


def only_filters(steps: Sequence[Step]) -> bool:
    return all(isinstance(step, Keep) for step in steps)


def _needed(laterals: Sequence[Lateral], sql: str) -> list[Lateral]:
    """The server runs even a call that nothing reads, so a subquery leaves those out."""
    needed: list[Lateral] = []
    for lateral in reversed(laterals):
        if lateral.alias in sql:
            needed.insert(0, lateral)
            sql += lateral.call
    return needed


def _joined(laterals: Sequence[Lateral]) -> str:
    return "".join(f" CROSS JOIN LATERAL {each.call} AS {each.alias} (result)" for each in laterals)
