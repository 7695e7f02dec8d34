"""Aggregates by group, in long form or as a pivot table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from oml_pg.db.quoting import literal
from oml_pg.errors import DataError, OptionError
from oml_pg.frame.aggregates import aggregate
from oml_pg.frame.combining import derived_rows, named_like, stand_ins
from oml_pg.frame.fetch import run
from oml_pg.frame.lookup import require_distinct
from oml_pg.frame.plan import Column, Plan, Rows, raw, render
from oml_pg.frame.steps import SortKey
from oml_pg.frame.types import FLOAT8, INT4, TEXT
from oml_pg.frame.values import as_float, as_label, comparable, constant

_MAX_PIVOT_COLUMNS = 1500


@dataclass(frozen=True)
class Aggregate:
    name: str
    statistic: str
    column: Column
    skipna: bool = True


@dataclass(frozen=True)
class Axis:
    """The keys of a table's rows or of its columns, and a flag that is not 0 in its margin."""

    keys: list[Column]
    in_margin: Column

    def labels(self, margin: str | None) -> list[Column]:
        if margin is None:
            return self.keys
        case = f"CASE WHEN {self.in_margin.sql} <> 0 THEN {literal(margin)}"
        return [key.computing(f"{case} ELSE {as_label(key)} END", TEXT) for key in self.keys]

    @property
    def identity(self) -> list[Column]:
        return [self.in_margin, *self.keys]


@dataclass(frozen=True)
class Table:
    """One row for each group that occurs, sorted by its keys. NULL is a key like any other."""

    rows: Rows
    down: Axis
    across: Axis
    cells: list[Column]
    margin: str | None
    """The name of the totals, if there are any."""

    def long(self) -> Plan:
        keys = [*self.down.labels(self.margin), *self.across.labels(self.margin)]
        return _checked(self.rows, [*keys, *self.cells])

    def normalized(self, over: object) -> "Table":
        """Cells as shares of the whole table, of their row or of their column."""
        axes = {"all": [], "index": self.down.keys, "columns": self.across.keys}
        name = "all" if over is True else {"0": "index", "1": "columns"}.get(str(over), str(over))
        if name not in axes:
            raise OptionError(f"normalize must be True, 'all', 'index' or 'columns', not {over!r}.")
        within = ", ".join(c.sql for c in (self.down.in_margin, self.across.in_margin, *axes[name]))
        rows, shares = self.rows, []
        for cell in self.cells:
            share = (
                f"{as_float(cell)} / nullif(sum({as_float(cell)}) OVER (PARTITION BY {within}), 0)"
            )
            rows, stored = rows.with_source_column(cell.computing(share, FLOAT8))
            shares.append(stored)
        return replace(self, rows=rows, cells=shares)

    def pivoted(self, dropna: bool, is_count: bool = False) -> Plan:
        """Runs a query, since the keys across become the names of columns."""
        if not self.across.keys:
            return self.long()
        headings = self._headings()
        outputs = []
        for place, cell in enumerate(self.cells):
            for title, condition, counts in headings:
                if counts[place] or not dropna:
                    value = f"(array_agg({cell.sql}) FILTER (WHERE {condition}))[1]"
                    value = f"coalesce({value}, 0)" if is_count else value
                    outputs.append(cell.computing(value).called(f"{cell.name}{title}"))
        keys = self.down.identity
        rows, (flag, *stored) = _grouped(self.rows, keys, outputs, [key.sql for key in keys])
        down = Axis(stored[: len(keys) - 1], flag)
        return _checked(rows, [*down.labels(self.margin), *stored[len(keys) - 1 :]])

    def _headings(self) -> list[tuple[str, str, Sequence[int]]]:
        """Each column's title, the condition for its cells, and how many of them have values."""
        keys = self.across.identity
        labels = [as_label(key) for key in self.across.labels(self.margin)]
        counts = ", ".join(f"count({cell.sql})" for cell in self.cells)
        values = [key.expression for key in keys]
        query = self.rows.select(
            raw(f"ARRAY[{', '.join(labels)}]"), raw(f"ARRAY[{counts}]"), *values
        )
        most = _MAX_PIVOT_COLUMNS // len(self.cells)
        found = run(self.rows, render(query.group_by(*values).order_by(*values).limit(most + 1)))
        if len(found) > most:
            raise DataError(
                f"{self.across.keys[0].name!r} has over {most} values, which is too many columns. "
                "Use it in index, or bin it first."
            )
        return [
            (
                "".join(f"_({label})" for label in titles),
                " AND ".join(
                    f"{key.sql} IS NOT DISTINCT FROM {constant(value, key).sql}"
                    for key, value in zip(keys, identity, strict=True)
                ),
                filled,
            )
            for titles, filled, *identity in found
        ]


def tabulate(
    rows: Rows,
    down: Sequence[Column],
    across: Sequence[Column],
    measures: Sequence[Aggregate],
    margin: str | None = None,
) -> Table:
    if not down or not measures:
        raise OptionError("Give at least one column to group by, and one to aggregate.")
    # In a subquery first: GROUP BY could not tell two keys with one expression apart.
    given = [*map(comparable, (*down, *across)), *(measure.column for measure in measures)]
    stored = stand_ins(given)
    query = render(rows.select_columns(named_like(given, stored)))
    rows, inputs = derived_rows([rows], query, stored, ()), iter(named_like(stored, given))
    keys: list[Column] = []
    groupings = []
    for axis in (down, across):
        own = [next(inputs) for _ in axis]
        flag = f"GROUPING({own[0].sql})" if own else "0"
        keys += [Column("margin", raw(flag), INT4), *own]
        if own:
            groupings.append(f"({', '.join(key.sql for key in own)})")
    cells = [aggregate(m.statistic, next(inputs), m.skipna).called(m.name) for m in measures]
    grouping = groupings if margin is None else [f"CUBE({', '.join(groupings)})"]
    rows, outputs = _grouped(rows, keys, cells, grouping)
    middle = len(down) + 1
    return Table(
        rows,
        Axis(outputs[1:middle], outputs[0]),
        Axis(outputs[middle + 1 : len(keys)], outputs[middle]),
        outputs[len(keys) :],
        margin,
    )


def _grouped(
    rows: Rows, keys: Sequence[Column], cells: Sequence[Column], grouping: Sequence[str]
) -> tuple[Rows, list[Column]]:
    outputs = [*keys, *cells]
    stored = stand_ins(outputs)
    query = rows.select_columns(named_like(outputs, stored))
    order = [SortKey(key.sql) for key in stored[: len(keys)]]
    grouped = derived_rows([rows], render(query.group_by(*map(raw, grouping))), stored, order)
    # Rounding may move a sum between two runs, so a split hashes the keys alone.
    grouped = replace(grouped, source_columns=tuple(stored[: len(keys)]), is_sorted=True)
    return grouped, named_like(stored, outputs)


def _checked(rows: Rows, columns: Sequence[Column]) -> Plan:
    require_distinct((column.name for column in columns), "Rename a key, a value or the margin.")
    return rows, columns
