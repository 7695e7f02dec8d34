"""A lazy table."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from numbers import Integral
from typing import Any, overload

import pandas as pd

from oml_pg.errors import NotFoundError, OptionError, suggest
from oml_pg.frame.canonical import hash_quantile, key_text, seeded_hash
from oml_pg.frame.fetch import fetch_frame
from oml_pg.frame.plan import Column, Rows, raw
from oml_pg.frame.proxy import Proxy
from oml_pg.frame.series import Series, filtered


class DataFrame(Proxy):
    """A table, view or query that stays in the database until `pull`."""

    def _on(self, rows: Rows) -> "DataFrame":
        return DataFrame(rows, self._columns)

    @property
    def columns(self) -> list[str]:
        return [column.name for column in self._columns]

    def __iter__(self) -> Iterator[str]:
        return iter(self.columns)

    def pull(self) -> pd.DataFrame:
        return fetch_frame(self._rows, self._columns)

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
            mask, choice = (key, slice(None)) if isinstance(key, Series | slice) else (None, key)
        every_row = mask is None or (isinstance(mask, slice) and mask == slice(None))
        rows = self._rows if every_row else filtered(self._rows, mask)
        if isinstance(choice, slice):
            return DataFrame(rows, self._columns[choice])
        if isinstance(choice, str | Integral):
            return Series(rows, find_column(self._columns, choice))
        return DataFrame(rows, find_columns(self._columns, choice))

    def drop(self, columns: str | Sequence[str]) -> "DataFrame":
        """The frame without these columns."""
        gone = {column.name for column in find_columns(self._columns, columns)}
        return DataFrame(
            self._rows, [column for column in self._columns if column.name not in gone]
        )

    def split(
        self,
        ratio: Sequence[float] = (0.7, 0.3),
        seed: int = 12345,
        *,
        hash_cols: str | Sequence[str] | None = None,
    ) -> list["DataFrame"]:
        """Disjoint parts of about these shares, the same on every run.

        Rows are assigned by a hash of `hash_cols`, else of the primary key, else of all the
        source's columns. Rows with equal values there stay together.
        """
        if not ratio or min(ratio) <= 0 or sum(ratio) > 1 + 1e-9:
            raise OptionError(f"ratio must hold positive shares that sum to 1 or less: {ratio!r}.")
        key = (
            find_columns(self._columns, hash_cols)
            if hash_cols
            else self._rows.key_columns or self._rows.source_columns
        )
        position = seeded_hash(key_text([column.value for column in key]), "split", seed)
        edges = [hash_quantile(round(share, 12)) for share in accumulate(ratio, initial=0.0)]
        return [
            self._on(self._rows.where(raw(f"{position} <@ int8range({low}, {high})")))
            for low, high in pairwise(edges)
        ]


def find_column(columns: Sequence[Column], key: object) -> Column:
    """A column by name or position."""
    if isinstance(key, Integral) and not isinstance(key, bool):
        if not -len(columns) <= int(key) < len(columns):
            raise NotFoundError(f"There is no column {key}: the frame has {len(columns)}.")
        return columns[int(key)]
    for column in columns:
        if isinstance(key, str) and column.name == key:
            return column
    raise NotFoundError(f"There is no column {key!r}. {suggest(key, (c.name for c in columns))}")


def find_columns(columns: Sequence[Column], keys: str | Sequence[str]) -> list[Column]:
    return [find_column(columns, key) for key in ([keys] if isinstance(keys, str) else keys)]
