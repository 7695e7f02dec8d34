"""A lazy table."""

from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any, Literal, Self, overload

import pandas as pd

from oml_pg.errors import OptionError
from oml_pg.frame.aggregates import applicable, running_sums, summarize
from oml_pg.frame.cleaning import sort_rows, without_gaps
from oml_pg.frame.combining import merged
from oml_pg.frame.correlation import correlations
from oml_pg.frame.describe import describe
from oml_pg.frame.fetch import fetch_frame, python_values
from oml_pg.frame.groupby import GroupBy, Keys, aggregates_of, other_columns, renamed, resolve
from oml_pg.frame.grouping import Aggregate, tabulate
from oml_pg.frame.lookup import Names, find_column, find_columns, listed, pick, require_distinct
from oml_pg.frame.plan import Column, Rows
from oml_pg.frame.proxy import Proxy, plan_of
from oml_pg.frame.series import Series, filtered
from oml_pg.frame.typed import Float, Integer
from oml_pg.frame.types import NUMBERS
from oml_pg.frame.values import constant

__all__ = ["DataFrame", "find_column", "find_columns"]

Classes = type[Series] | Sequence[type[Series]]


class DataFrame(Proxy):
    """A table, view or query that stays in the server until `pull`: `frame[frame["age"] > 30]`."""

    def _with(self, rows: Rows, columns: Sequence[Column]) -> Self:
        return type(self)(rows, columns)

    @property
    def columns(self) -> list[str]:
        """The names of the columns."""
        return [column.name for column in self._columns]

    @property
    def dtypes(self) -> "pd.Series[Any]":
        """Each column's class, such as `oml.Float`."""
        return pd.Series(map(Series.class_for, self._columns), index=self.columns, dtype=object)

    def __iter__(self) -> Iterator[str]:
        return iter(self.columns)

    @overload
    def pull(self, aslist: Literal[False] = False) -> pd.DataFrame: ...
    @overload
    def pull(self, aslist: Literal[True]) -> list[tuple[Any, ...]]: ...
    def pull(self, aslist: bool = False) -> pd.DataFrame | list[tuple[Any, ...]]:
        """Fetch the rows as a pandas frame or, with `aslist`, as tuples: `frame.pull()`."""
        frame = fetch_frame(self._rows, self._columns)
        if aslist:
            return list(zip(*(python_values(values) for _, values in frame.items()), strict=True))
        return frame

    @overload
    def __getitem__(self, key: str) -> Series: ...
    @overload
    def __getitem__(self, key: Series | list[str]) -> "DataFrame": ...
    @overload
    def __getitem__(self, key: tuple[Any, Any]) -> Any: ...
    def __getitem__(self, key: Any) -> "DataFrame | Series":
        """`frame[name]`, `frame[names]`, `frame[mask]`, or `frame[mask or :, columns]`."""
        if isinstance(key, tuple) and len(key) == 2:
            mask, choice = key
        else:
            mask, choice = (key, slice(None)) if isinstance(key, Proxy | slice) else (None, key)
        every_row = mask is None or (isinstance(mask, slice) and mask == slice(None))
        rows = self._rows if every_row else filtered(self._rows, mask)
        if isinstance(choice, slice):
            if any(isinstance(end, str) for end in (choice.start, choice.stop)):
                raise OptionError("A slice of columns takes positions. Give names as a list.")
            return DataFrame(rows, self._columns[choice])
        columns = pick(self._columns, choice)
        if isinstance(choice, str | Integral):
            return Series.class_for(columns[0])(rows, columns[0])
        return DataFrame(rows, columns)

    def __setitem__(self, key: object, value: object) -> None:
        raise OptionError("A proxy cannot be changed in place. Use frame.assign(name=values).")

    def drop(self, columns: Names) -> "DataFrame":
        """The frame without these columns: `frame.drop(["id", "plan"])`."""
        gone = {column.name for column in pick(self._columns, columns)}
        return DataFrame(self._rows, [c for c in self._columns if c.name not in gone])

    def rename(self, columns: Mapping[str, str] | Sequence[str]) -> "DataFrame":
        """Rename this very proxy's columns, and return it: `frame.rename({"plan": "tariff"})`."""
        if isinstance(columns, Mapping):
            new = dict(zip(pick(self._columns, list(columns)), columns.values(), strict=True))
            names = [new.get(column, column.name) for column in self._columns]
        else:
            names = listed(columns)
        if len(names) != len(self._columns) or not all(isinstance(n, str) and n for n in names):
            raise OptionError(f"Give a dict of names, or a list of {len(self._columns)} names.")
        require_distinct(names, "Choose another name.")
        self._columns = tuple(map(Column.called, self._columns, names))
        return self

    def assign(self, /, **values: object) -> "DataFrame":
        """Set columns to series, constants or functions: `frame.assign(old=frame["age"] > 64)`."""
        frame = DataFrame(self._rows, self._columns)
        for name, given in values.items():
            rows, value = frame._rows, given(frame) if callable(given) else given
            if isinstance(value, Series):
                rows, column = rows.serving(value._rows, f"The column {name!r}"), value._column
            else:
                column = constant(value)
            columns = [column.called(name) if c.name == name else c for c in frame._columns]
            frame = DataFrame(rows, columns if name in frame else [*columns, column.called(name)])
        return frame

    def select_types(
        self, include: Classes | None = None, exclude: Classes | None = None
    ) -> "DataFrame":
        """The columns of some classes: `frame.select_types([oml.Float, oml.Integer])`."""
        wanted, unwanted = _classes(include) or (Series,), _classes(exclude)
        # In OML4Py 1, every number is a Float.
        wanted += (Integer,) * (Float in wanted and Integer not in unwanted)
        unwanted += (Integer,) * (Float in unwanted and Integer not in wanted)
        classes = {c for c in self.dtypes if issubclass(c, wanted) and not issubclass(c, unwanted)}
        return DataFrame(self._rows, [c for c in self._columns if Series.class_for(c) in classes])

    def sort_values(
        self, by: Names, ascending: bool | Sequence[bool] = True, na_position: str = "last"
    ) -> "DataFrame":
        """Sort the rows. Ties keep their order: `frame.sort_values("age", ascending=False)`."""
        return self._on(sort_rows(self._rows, pick(self._columns, by), ascending, na_position))

    def cumsum(
        self,
        by: Names | None = None,
        ascending: bool | Sequence[bool] = True,
        na_position: str = "last",
        skipna: bool = True,
    ) -> "DataFrame":
        """The running sums of numbers and booleans, sorted `by` columns: `frame.cumsum("age")`."""
        if not (summed := applicable("sum", self._columns, numeric_only=True)):
            raise OptionError("cumsum needs a column of numbers or booleans.")
        ordered = self if by is None else self.sort_values(by, ascending, na_position)
        return DataFrame(*running_sums(ordered._rows, summed, skipna))

    def merge(
        self,
        other: Proxy,
        on: Names | None = None,
        left_on: Names | None = None,
        right_on: Names | None = None,
        how: str = "left",
        suffixes: Sequence[str] = ("_l", "_r"),
        nvl: bool = True,
    ) -> "DataFrame":
        """Join with another frame: `frame.merge(frame[["id", "age"]], on="id", how="inner")`.

        Without keys it is a cross join. With `nvl`, NULL keys match each other. Every column but
        those in `on` gets a suffix.
        """
        plans = plan_of(self), plan_of(other)
        return DataFrame(*merged(*plans, on, left_on, right_on, how, suffixes, nvl))

    def groupby(self, by: Keys, dropna: bool = True) -> GroupBy["DataFrame"]:
        """Group the rows for statistics: `frame.groupby("plan")["income"].mean()`."""
        rows, (keys,) = resolve(self._rows, self._columns, by)
        if not keys:
            raise OptionError("Give at least one column to group by.")
        rows = without_gaps(rows, keys, "any", None) if dropna else rows
        return GroupBy(DataFrame, rows, keys, self._columns)

    def crosstab(
        self,
        index: Keys,
        columns: Keys | None = None,
        values: Keys | None = None,
        rownames: Names | None = None,
        colnames: Names | None = None,
        aggfunc: object = None,
        margins: bool = False,
        margins_name: str = "All",
        dropna: bool = True,
        normalize: bool | int | str = False,
        pivot: bool = False,
    ) -> "DataFrame":
        """Count each group, or apply `aggfunc` to `values`: `frame.crosstab("plan", "churned")`.

        With `pivot`, it runs a query to find the keys of `columns`.
        """
        rows, (down, across, cells) = resolve(*plan_of(self), index, columns, values)
        if bool(cells) != (aggfunc is not None):
            raise OptionError("Give values and aggfunc together, or neither to count the rows.")
        if cells:
            measures = aggregates_of(cells, listed(aggfunc), leave_out=False)
        else:
            measures = [Aggregate("count", "size", key) for key in down[:1]]
        down, across = renamed(down, rownames), renamed(across, colnames)
        table = tabulate(rows, down, across, measures, margins_name if margins else None)
        if normalize is not False:
            table = table.normalized(normalize)
        return DataFrame(*(table.pivoted(dropna, is_count=not cells) if pivot else table.long()))

    def pivot_table(
        self,
        index: Keys,
        columns: Keys | None = None,
        values: Keys | None = None,
        aggfunc: object = "mean",
        margins: bool = False,
        dropna: bool = True,
        margins_name: str = "All",
    ) -> "DataFrame":
        """Aggregate into a column for each key: `frame.pivot_table("plan", "churned", "income")`.

        The columns are named like `mean(x)_(key)`. It runs a query to find the keys.
        """
        rows, (down, across, named) = resolve(*plan_of(self), index, columns, values)
        cells = named or other_columns(self._columns, [*down, *across])
        measures = []
        for function in listed(aggfunc):
            measures += aggregates_of(cells, [function], leave_out=not named)
        table = tabulate(rows, down, across, measures, margins_name if margins else None)
        return DataFrame(*table.pivoted(dropna))

    def describe(
        self,
        percentiles: Sequence[float] | None = None,
        include: Classes | Literal["all"] | None = None,
        exclude: Classes | None = None,
    ) -> pd.DataFrame:
        """Statistics as pandas gives them, by default of the numbers: `frame.describe()`."""
        chosen = self.select_types(None if include == "all" else include, exclude)._columns
        if include is None and exclude is None:
            chosen = tuple(column for column in chosen if column.type.kind in NUMBERS) or chosen
        return describe(self._rows, chosen, percentiles)

    def corr(
        self, method: str = "pearson", min_periods: int = 1, skipna: bool = True
    ) -> pd.DataFrame:
        """The correlation of each pair of numeric columns: `frame.corr()`."""
        numbers = applicable("mean", self._columns, numeric_only=True)
        return correlations(self._rows, numbers, method, min_periods, skipna)

    def _statistic(self, name: str, skipna: bool, numeric_only: bool) -> "pd.Series[Any]":
        columns = applicable(name, self._columns, numeric_only)
        values = summarize(self._rows, columns, name, skipna)
        return pd.Series(values, index=[column.name for column in columns])


def _classes(given: Classes | None) -> tuple[type[Series], ...]:
    classes = () if given is None else tuple(listed(given))
    if not all(isinstance(each, type) and issubclass(each, Series) for each in classes):
        raise OptionError(f"Expected classes such as [oml.Float, oml.String], not {given!r}.")
    return classes
