"""A few thousand rows of any source, at a cost that does not grow with its size."""

from dataclasses import dataclass
from typing import Literal

from oml_pg.db.connection import fetch_row
from oml_pg.frame.canonical import hash_quantile
from oml_pg.frame.dataframe import DataFrame
from oml_pg.frame.plan import SOURCE_ALIAS, Rows, raw, render
from oml_pg.frame.proxy import Proxy, plan_of
from oml_pg.frame.steps import Limit
from oml_pg.sampling.snapshot import Snapshot, open_snapshot
from oml_pg.sampling.tablesample import random_pages

_PAGE_BYTES = 8192
# Neighbouring rows are often alike, so a few rows of many pages say more than all rows of a few.
_PAGES, _PAGES_KEPT_WHOLE = 1000, 64
_ROW_HASH = (
    f"pg_catalog.hashtidextended({SOURCE_ALIAS}.ctid, {SOURCE_ALIAS}.tableoid::pg_catalog.int8)"
)
_LEAST_ROWS = 50


@dataclass(frozen=True)
class Peek:
    frame: DataFrame
    n_rows: int
    method: Literal["all", "random", "first"]


def peek_at(frame: Proxy, n_rows: int) -> Peek:
    rows, columns = plan_of(frame)
    with open_snapshot(rows) as snapshot:
        if snapshot.estimated_rows and (sample := _at_random(snapshot, rows, n_rows)):
            method: Literal["all", "random"] = "all" if sample is rows else "random"
            return Peek(DataFrame(sample, columns), _count(snapshot, sample), method)
        if (found := _count(snapshot, rows.then(Limit((), n_rows + 1)))) <= n_rows:
            return Peek(DataFrame(rows, columns), found, "all")
        return Peek(DataFrame(rows.then(Limit((), n_rows)), columns), n_rows, "first")


def _count(snapshot: Snapshot, rows: Rows) -> int:
    return int(fetch_row(snapshot.connection, render(rows.select(raw("count(*)"))))[0])


def _at_random(snapshot: Snapshot, rows: Rows, n_rows: int) -> Rows | None:
    """None if the pages are nearly empty, as row-level security or a mass delete can leave them."""
    # Column grants forbid reading a row's place.
    has_places = rows.relation and rows.relation.whole_row_readable
    least_bytes = _PAGE_BYTES * (_PAGES if has_places else _PAGES_KEPT_WHOLE)
    share = max(n_rows / snapshot.estimated_rows, least_bytes / snapshot.n_bytes)
    pages = rows if share >= 1 else random_pages(rows, share, seed=0)
    # Counted, because the estimate for a table that was never analysed can be far off.
    found = _count(snapshot, pages)
    if share < 1 and found < min(n_rows / 2, _LEAST_ROWS):
        return None
    if found > 1.2 * n_rows and has_places:
        return pages.where(raw(f"{_ROW_HASH} < {hash_quantile(n_rows / found)}"))
    return pages
