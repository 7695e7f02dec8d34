"""One lazy column."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self, cast

import pandas as pd

from oml_pg.errors import OptionError
from oml_pg.frame.aggregates import summarize
from oml_pg.frame.arithmetic import calculate
from oml_pg.frame.cleaning import sort_rows
from oml_pg.frame.describe import describe
from oml_pg.frame.fetch import fetch_frame, python_values
from oml_pg.frame.plan import Column, Rows, raw
from oml_pg.frame.proxy import Proxy
from oml_pg.frame.types import BOOLEAN, ColumnType, Family, Kind
from oml_pg.frame.values import (
    comparable,
    compare,
    constant,
    fit_together,
    is_missing,
    is_present,
    unify,
)

Operator = Callable[["Series", object], "Series"]


def _arithmetic(symbol: str) -> tuple[Operator, Operator]:
    """An operator's method, and its reflected one."""

    def forward(self: "Series", other: object) -> "Series":
        rows, operand = self._operand(other)
        return self._result(calculate(self._column, symbol, operand), rows)

    def reflected(self: "Series", other: object) -> "Series":
        rows, operand = self._operand(other)
        return self._result(calculate(operand, symbol, self._column), rows)

    return forward, reflected


def _comparison(symbol: str) -> Operator:
    def method(self: "Series", other: object) -> "Series":
        rows, operand = self._operand(other)
        return self._derive(compare(self._column, symbol, operand), BOOLEAN, rows)

    return method


def _logic(keyword: str) -> Operator:
    def method(self: "Series", other: object) -> "Series":
        rows, operand = self._operand(other)
        return self._derive(f"{_truth(self._column)} {keyword} {_truth(operand)}", BOOLEAN, rows)

    return method


class Series(Proxy):
    """A column that stays in the database until `pull`: `frame["age"] + 1`.

    Its class follows its type. As in pandas, only the comparison `!=` holds for a missing value.
    """

    _classes: ClassVar[dict[Family | Kind, type["Series"]]] = {}

    def __init_subclass__(cls, holds: Family | Kind | None = None) -> None:
        if holds is not None:
            cls._classes[holds] = cls

    def __init__(self, rows: Rows, column: Column) -> None:
        super().__init__(rows, (column,))
        self._column = column

    @classmethod
    def class_for(cls, column: Column) -> type["Series"]:
        if column.type.kind is Kind.INTEGER:
            return cls._classes[Kind.INTEGER]
        return cls._classes.get(column.type.family, Series)

    def _with(self, rows: Rows, columns: Sequence[Column]) -> Self:
        return cast(Self, self.class_for(columns[0])(rows, columns[0]))

    @property
    def name(self) -> str:
        """The column's name."""
        return self._column.name

    def pull(self) -> list[Any]:
        """Fetch a list, with NaN for a missing float and None for others: `frame["age"].pull()`."""
        values = fetch_frame(self._rows, self._columns).iloc[:, 0]
        return values.tolist() if values.dtype == float else python_values(values)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.pull())

    def __getitem__(self, mask: "Series") -> Self:
        return self._on(filtered(self._rows, mask))

    def sort_values(self, ascending: bool = True, na_position: str = "last") -> Self:
        """Sort the values: `frame["age"].sort_values(ascending=False)`."""
        return self._on(sort_rows(self._rows, self._columns, ascending, na_position))

    def describe(self, percentiles: Sequence[float] | None = None) -> "pd.Series[Any]":
        """Statistics as pandas gives them: `frame["age"].describe()`."""
        return describe(self._rows, self._columns, percentiles).iloc[:, 0]

    def _statistic(self, name: str, skipna: bool, numeric_only: bool) -> Any:
        return summarize(self._rows, self._columns, name, skipna)[0]

    def isnull(self) -> "Series":
        """Whether each value is missing: `frame["income"].isnull()`."""
        return ~self.notnull()

    def notnull(self) -> "Series":
        """Whether each value is present: `frame["income"].notnull()`."""
        return self._derive(is_present(self._column), BOOLEAN)

    isna, notna = isnull, notnull

    def isin(self, values: Iterable[object]) -> "Series":
        """Whether each value is listed. A missing one never is: `frame["plan"].isin(["pro"])`."""
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise OptionError(f"isin takes a list of values. Write isin([{values!r}]).")
        given = [constant(value, self._column) for value in values if not is_missing(value)]
        own, *choices = unify([self._column, *(c for c in given if fit_together(self._column, c))])
        listed = ", ".join(choice.sql for choice in choices)
        found = f"{comparable(own).sql} IN ({listed})" if choices else "false"
        return self._derive(f"{found} AND {is_present(self._column)}", BOOLEAN)

    __add__, __radd__ = _arithmetic("+")
    __sub__, __rsub__ = _arithmetic("-")
    __mul__, __rmul__ = _arithmetic("*")
    __truediv__, __rtruediv__ = _arithmetic("/")
    __floordiv__, __rfloordiv__ = _arithmetic("//")
    __mod__, __rmod__ = _arithmetic("%")
    __pow__, __rpow__ = _arithmetic("**")
    __lt__, __le__ = _comparison("<"), _comparison("<=")
    __gt__, __ge__ = _comparison(">"), _comparison(">=")
    __and__ = __rand__ = _logic("AND")
    __or__ = __ror__ = _logic("OR")
    __xor__ = __rxor__ = _logic("<>")

    def __eq__(self, other: object) -> "Series":  # type: ignore[override]
        return self.isnull() if other is None else _comparison("=")(self, other)

    def __ne__(self, other: object) -> "Series":  # type: ignore[override]
        return ~(self == other)

    def __neg__(self) -> "Series":
        return self * -1

    def __invert__(self) -> "Series":
        return self._derive(f"NOT {_truth(self._column)}", BOOLEAN)

    def __bool__(self) -> bool:
        raise OptionError("A series has no single truth value. Combine masks with &, | and ~.")

    def _operand(self, other: object) -> tuple[Rows, Column]:
        """The other side of an operator, and the rows that both sides have."""
        if not isinstance(other, Series):
            return self._rows, constant(other, self._column)
        later, earlier = (self, other) if self._rows.descends_from(other._rows) else (other, self)
        return later._rows.serving(earlier._rows, f"The series {earlier.name!r}"), other._column

    def _derive(
        self, sql: str, column_type: ColumnType | None = None, rows: Rows | None = None
    ) -> "Series":
        return self._result(self._column.computing(sql, column_type), rows)

    def _result(self, column: Column, rows: Rows | None = None) -> "Series":
        return self._with(rows or self._rows, [replace(column, name=self.name, named=False)])


def filtered(rows: Rows, mask: object) -> Rows:
    if not isinstance(mask, Series):
        raise OptionError(
            "Rows are chosen by a boolean series, such as frame['age'] > 30, or by head and tail."
        )
    condition = _truth(mask._column)
    return rows.serving(mask._rows, "The mask").where(raw(condition))


def _truth(mask: Column) -> str:
    if mask.type.kind is not Kind.BOOLEAN:
        raise OptionError("A mask must be a boolean series, such as frame['age'] > 30.")
    return mask.sql
