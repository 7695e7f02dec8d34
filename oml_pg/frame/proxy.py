"""What frames and series have in common."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from numbers import Integral
from typing import Self

import pandas as pd
import sqlalchemy as sa

from oml_pg.errors import OptionError
from oml_pg.frame.describe import describe
from oml_pg.frame.fetch import fetch_frame
from oml_pg.frame.plan import Column, Rows, render

_PREVIEW_ROWS = 10


class Proxy(ABC):
    """Columns over rows. Only `pull`, `shape`, `describe` and printing run a query."""

    def __init__(self, rows: Rows, columns: Sequence[Column]) -> None:
        self._rows = rows
        self._columns = tuple(columns)

    @abstractmethod
    def _on(self, rows: Rows) -> Self:
        """The same columns over other rows of the same source."""

    @property
    def sql(self) -> str:
        """The query that this proxy stands for."""
        return render(self._rows.select_columns(self._columns))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self._columns)

    def __len__(self) -> int:
        return int(self._rows.session.query(render(self._rows.select(sa.func.count())))[0][0])

    def head(self, n: int = 5) -> Self:
        if not isinstance(n, Integral) or n < 0:
            raise OptionError(f"head takes a whole number of rows, 0 or more, not {n!r}.")
        return self._on(self._rows.first(int(n)))

    def describe(
        self, percentiles: Sequence[float] | None = None, include: str | None = None
    ) -> pd.DataFrame:
        """Statistics as pandas gives them, computed in the database.

        Only numeric columns are described, unless there is none or `include="all"`.
        """
        return describe(self._rows, self._columns, percentiles, include)

    def __repr__(self) -> str:
        preview = fetch_frame(self._rows.first(_PREVIEW_ROWS + 1), self._columns)
        more = "\n..." if len(preview) > _PREVIEW_ROWS else ""
        return f"{preview.head(_PREVIEW_ROWS)!r}{more}"


def plan_of(proxy: Proxy) -> tuple[Rows, tuple[Column, ...]]:
    """A proxy's plan, for the stages that build on it."""
    if not isinstance(proxy, Proxy):
        remedy = "oml.push(frame)" if isinstance(proxy, pd.DataFrame) else "oml.sync(table=...)"
        raise OptionError(f"Expected an oml frame, not {type(proxy).__name__}. Use {remedy}.")
    return proxy._rows, proxy._columns
