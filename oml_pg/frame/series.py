"""One lazy column."""

import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd
import sqlalchemy as sa

from oml_pg.db.quoting import literal
from oml_pg.errors import OptionError
from oml_pg.frame.fetch import fetch_frame
from oml_pg.frame.plan import Column, Expression, Rows, raw, render
from oml_pg.frame.proxy import Proxy
from oml_pg.frame.types import BOOLEAN, Kind


class Series(Proxy):
    """A column that stays in the database until `pull`.

    Comparisons treat missing values as pandas does: only `!=` holds for them.
    """

    def __init__(self, rows: Rows, column: Column) -> None:
        super().__init__(rows, (column,))
        self._column = column

    def _on(self, rows: Rows) -> "Series":
        return Series(rows, self._column)

    @property
    def name(self) -> str:
        return self._column.name

    def pull(self) -> list[Any]:
        return fetch_frame(self._rows, self._columns).iloc[:, 0].tolist()

    def __getitem__(self, mask: "Series") -> "Series":
        return self._on(filtered(self._rows, mask))

    def isnull(self) -> "Series":
        return self._mask(self._rows, sa.not_(_is_present(self._column)))

    def notnull(self) -> "Series":
        return self._mask(self._rows, _is_present(self._column))

    def isin(self, values: Iterable[object]) -> "Series":
        if isinstance(values, str):
            raise OptionError(f"isin takes a list of values. Write isin([{values!r}]).")
        constants = [_constant(value) for value in values if not _is_missing(value)]
        found = self._column.expression.in_(constants) if constants else sa.false()
        return self._mask(self._rows, sa.and_(found, _is_present(self._column)))

    def __eq__(self, other: object) -> "Series":  # type: ignore[override]
        return self._compare(operator.eq, other)

    def __ne__(self, other: object) -> "Series":  # type: ignore[override]
        return ~(self == other)

    def __lt__(self, other: object) -> "Series":
        return self._compare(operator.lt, other)

    def __le__(self, other: object) -> "Series":
        return self._compare(operator.le, other)

    def __gt__(self, other: object) -> "Series":
        return self._compare(operator.gt, other)

    def __ge__(self, other: object) -> "Series":
        return self._compare(operator.ge, other)

    def __and__(self, other: "Series") -> "Series":
        return self._mask(self._shared_rows(other), sa.and_(_truth(self), _truth(other)))

    def __or__(self, other: "Series") -> "Series":
        return self._mask(self._shared_rows(other), sa.or_(_truth(self), _truth(other)))

    def __invert__(self) -> "Series":
        return self._mask(self._rows, sa.not_(_truth(self)))

    def __bool__(self) -> bool:
        raise OptionError("A series has no single truth value. Combine masks with &, | and ~.")

    def _compare(self, compare: Callable[[Any, Any], Any], other: object) -> "Series":
        left = self._column.expression
        if self._column.type.kind is Kind.TEXT and compare is not operator.eq:
            left = raw(f'{self._column.sql} COLLATE "C"')
        if isinstance(other, Series):
            holds = sa.and_(compare(left, other._column.expression), _is_present(other._column))
        else:
            holds = sa.false() if _is_missing(other) else compare(left, _constant(other))
        return self._mask(self._shared_rows(other), sa.and_(holds, _is_present(self._column)))

    def _shared_rows(self, other: object) -> Rows:
        if not isinstance(other, Series):
            return self._rows
        later, earlier = (self, other) if self._rows.descends_from(other._rows) else (other, self)
        return later._rows.serving(earlier._rows, f"The series {earlier.name!r}")

    def _mask(self, rows: Rows, condition: Expression) -> "Series":
        return Series(rows, Column(self.name, raw(f"({render(condition)})"), BOOLEAN))


def filtered(rows: Rows, mask: Series) -> Rows:
    condition = _truth(mask)
    return rows.serving(mask._rows, "The mask").where(condition)


def _truth(mask: object) -> Expression:
    if not isinstance(mask, Series) or mask._column.type.kind is not Kind.BOOLEAN:
        raise OptionError("A mask must be a boolean series, such as frame['age'] > 30.")
    return mask._column.expression


def _is_present(column: Column) -> Expression:
    present = column.expression.is_not(None)
    if column.type.kind in (Kind.FLOAT, Kind.DECIMAL):
        return sa.and_(present, column.expression != raw("'NaN'"))
    return present


def _is_missing(value: Any) -> bool:
    return pd.isna(value) is True


def _constant(value: object) -> Expression:
    if isinstance(value, np.datetime64):
        value = pd.Timestamp(value)
    return raw(literal(value.item() if isinstance(value, np.generic) else value))
