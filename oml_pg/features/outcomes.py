"""Tells a target value that only looks like a placeholder: one that a feature determines.

The price of one plan may be 999. An outage is determined by the features too, but there they are
missing or stuck themselves.
"""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from oml_pg.dataset import Mask
from oml_pg.db.connection import Connection
from oml_pg.features.candidates import is_named_like_an_id
from oml_pg.features.formats import trimmed
from oml_pg.features.recognition import TIME_WORDS
from oml_pg.features.relational.schema import words_of
from oml_pg.frame.canonical import as_text
from oml_pg.frame.plan import Column, Rows, raw, render
from oml_pg.frame.types import NUMBERS, WORDS, Kind

_MOST_ROWS, _MOST_CELLS, _MOST_COLUMNS = 5000, 200_000, 200
_LEAST_ROWS, _ROWS_OF_A_LEVEL, _FEW_VALUES = 10, 5, 20
_MOST_ERRORS = 0.2  # Of those made without the feature.
_UNKNOWN = ("", "?", "-", "na", "n/a", "nan", "null", "unknown", "missing")
_PERIODS = {*TIME_WORDS, "year", "quarter", "month", "week", "day"}


def determined_values(
    connection: Connection,
    rows: Rows,
    columns: Sequence[Column],
    target: str,
    values: Collection[float],
) -> list[float]:
    """Those of `values` that are an ordinary outcome of one of the columns."""
    columns = [c for c in columns if c.type.kind in {*NUMBERS, *WORDS, Kind.BOOLEAN}]
    if not values or not (columns := columns[:_MOST_COLUMNS]):
        return []
    sample = _sample(connection, rows, columns, target)
    cells = {column.name: _read(sample[n]) for n, column in enumerate(columns, 1)}
    found = []
    for value in values:
        has_it = (sample[0] == value).to_numpy()
        n_rarer = min(has_it.sum(), (~has_it).sum())
        if n_rarer < _LEAST_ROWS or any(_is_out(x, has_it, value) for x in cells.values()):
            continue
        # An outage lasts for a time, so the time determines it as well.
        causes = [x for name, x in cells.items() if not _may_be_time(name, x)]
        if any(_errors(x, has_it) <= _MOST_ERRORS * n_rarer for x in causes):
            found.append(value)
    return found


def _sample(
    connection: Connection, rows: Rows, columns: Sequence[Column], target: str
) -> pd.DataFrame:
    """The target, then each column as text."""
    given = rows.select(
        *(
            raw(f"({sql})").label(f"c{n}")
            for n, sql in enumerate([target, *(c.sql for c in columns)])
        )
    )
    texts = (trimmed(as_text(f"c{n}", c.type.kind)) for n, c in enumerate(columns, 1))
    n_rows = min(_MOST_ROWS, _MOST_CELLS // len(columns))
    found = connection.execute(
        f"SELECT c0, {', '.join(f'lower(left({text}, 100))' for text in texts)} FROM (SELECT *"
        f" FROM ({render(given)}) AS given WHERE c0 IS NOT NULL"
        f" ORDER BY hashint8(row_number() OVER ()) LIMIT {n_rows}) AS drawn",
        binary=True,
    )
    return pd.DataFrame(found.fetchall())


def _read(texts: pd.Series) -> pd.Series:
    """As numbers if all are, and with words for "unknown" as missing."""
    texts = texts.mask(texts.isin(_UNKNOWN))
    numbers = pd.to_numeric(texts, errors="coerce").astype(float)
    return numbers if numbers.count() == texts.count() else texts


def _is_out(x: pd.Series, has_it: Mask, value: float) -> bool:
    """Whether the column is missing in those rows, or stuck at an end of what it measures."""
    is_out, others = x.isna() | (x == value), x[~has_it]
    if x.dtype == float and others.nunique() > _FEW_VALUES and x[has_it].count():
        usual = x[has_it].mode()[0]
        if usual in (x.min(), x.max()):
            is_out |= x == usual
    return bool(is_out[has_it].mean() - is_out[~has_it].mean() >= 0.5)


def _may_be_time(name: str, x: pd.Series) -> bool:
    if _PERIODS.intersection(words_of(name)):
        return True
    if x.dtype != float or x.nunique() <= _FEW_VALUES:
        return False
    # A counter or a clock steps evenly, though a sample skips some of its steps.
    steps = np.diff(np.unique(x.dropna()))
    return is_named_like_an_id(name) or (x.is_unique and bool(np.all(steps % steps.min() == 0)))


def _errors(x: pd.Series, has_it: Mask) -> int:
    """Of the best rule on this column alone: a set of levels, or a threshold."""
    counts = pd.Series(has_it).groupby(x, dropna=False, sort=x.dtype == float).agg(["sum", "size"])
    hits, sizes = counts["sum"].to_numpy(), counts["size"].to_numpy()
    is_level = sizes >= _ROWS_OF_A_LEVEL
    # The rows of a rare level get the commoner answer.
    rarer = hits if has_it.mean() < 0.5 else sizes - hits
    by_level = np.where(is_level, np.minimum(hits, sizes - hits), rarer).sum()
    if x.dtype != float:
        return int(by_level)
    if_above = hits.cumsum() + (sizes - hits).sum() - (sizes - hits).cumsum()
    return int(min(by_level, if_above.min(), len(x) - if_above.max()))
