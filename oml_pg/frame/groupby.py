"""Groups of rows, and the keys and aggregates that a grouping's arguments stand for."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from oml_pg.errors import OptionError
from oml_pg.frame.aggregates import applicable, statistic_name
from oml_pg.frame.grouping import Aggregate, tabulate
from oml_pg.frame.lookup import Names, listed, pick
from oml_pg.frame.plan import Column, Rows
from oml_pg.frame.proxy import Proxy, plan_of
from oml_pg.frame.statistics import Statistics

Frame = TypeVar("Frame")
Keys = str | Proxy | Sequence[str | Proxy]


def resolve(
    rows: Rows, columns: Sequence[Column], *groups: Keys | None
) -> tuple[Rows, list[list[Column]]]:
    """The columns for each group of names and series, and rows that serve them all."""
    found: list[list[Column]] = []
    for keys in groups:
        found.append([])
        for key in [] if keys is None else listed(keys):
            if isinstance(key, Proxy):
                their_rows, theirs = plan_of(key)
                rows = rows.serving(their_rows, "A series among the arguments")
                found[-1].extend(theirs)
            else:
                found[-1].extend(pick(columns, key))
    return rows, found


def other_columns(columns: Sequence[Column], keys: Sequence[Column]) -> list[Column]:
    used = {(key.name, key.sql) for key in keys}
    return [column for column in columns if (column.name, column.sql) not in used]


@dataclass(frozen=True)
class GroupBy(Statistics, Generic[Frame]):
    """Groups of rows. Each result is a lazy frame, sorted by key: `frame.groupby("plan").max()`."""

    make_frame: Callable[[Rows, Sequence[Column]], Frame]
    rows: Rows
    keys: Sequence[Column]
    columns: Sequence[Column]
    chosen: Sequence[Column] | None = None

    def __getitem__(self, names: Names) -> "GroupBy[Frame]":
        return replace(self, chosen=pick(self.columns, names))

    def size(self) -> Frame:
        """The number of rows in each group: `frame.groupby("plan").size()`."""
        return self._measured([Aggregate("size", "size", self.keys[0])])

    def agg(self, func: Any = None, **named: tuple[str, Any]) -> Frame:
        """Compute statistics for each group: `frame.groupby("plan").agg(total=("income", "sum"))`.

        `func` is a statistic such as "mean", a list of them, or a dict such as `{"x": ["min"]}`.
        A list gives columns named like `min(x)`.
        """
        measures = []
        if isinstance(func, Mapping):
            for key, functions in func.items():
                measures += aggregates_of(pick(self.columns, [key]), functions, leave_out=False)
        elif func is not None:
            measures += aggregates_of(self._values(), func, leave_out=self.chosen is None)
        for name, pair in named.items():
            if not isinstance(pair, tuple) or len(pair) != 2:
                raise OptionError(f"Write {name}=(column, statistic), as in total=('x', 'sum').")
            measures.append(
                Aggregate(name, statistic_name(pair[1]), pick(self.columns, pair[0])[0])
            )
        return self._measured(measures)

    aggregate = agg

    def _statistic(self, name: str, skipna: bool, numeric_only: bool) -> Frame:
        statistic, columns = statistic_name(name), self._values()
        if self.chosen is None or numeric_only:
            columns = applicable(statistic, columns, numeric_only)
        return self._measured([Aggregate(c.name, statistic, c, skipna) for c in columns])

    def _values(self) -> Sequence[Column]:
        return other_columns(self.columns, self.keys) if self.chosen is None else self.chosen

    def _measured(self, measures: Sequence[Aggregate]) -> Frame:
        return self.make_frame(*tabulate(self.rows, self.keys, [], measures).long())

    def __repr__(self) -> str:
        return f"Groups by {', '.join(repr(key.name) for key in self.keys)}"


def aggregates_of(columns: Sequence[Column], functions: object, leave_out: bool) -> list[Aggregate]:
    is_list = isinstance(functions, list | tuple)
    return [
        Aggregate(f"{statistic}({column.name})" if is_list else column.name, statistic, column)
        for column in columns
        for statistic in map(statistic_name, listed(functions))
        if not leave_out or applicable(statistic, [column], numeric_only=False)
    ]


def renamed(keys: list[Column], names: Names | None) -> list[Column]:
    if names is None:
        return keys
    if len(listed(names)) != len(keys):
        raise OptionError(f"{names!r} must hold a name for each of the {len(keys)} keys.")
    return list(map(Column.called, keys, listed(names)))
