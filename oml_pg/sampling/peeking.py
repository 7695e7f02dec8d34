"""A few thousand rows of any source, at a cost that does not grow with its size."""

from dataclasses import dataclass
from typing import Literal

from oml_pg.db.connection import fetch_row
from oml_pg.frame.dataframe import DataFrame
from oml_pg.frame.plan import Rows, raw, render
from oml_pg.frame.proxy import Proxy, plan_of
from oml_pg.frame.steps import Limit
from oml_pg.sampling.snapshot import open_snapshot
from oml_pg.sampling.thinning import random_pages

# The estimate for a table that was never analysed can be far off, either way.
_LEAST_BYTES, _SLACK = 64 * 8192, 5
_LEAST_ROWS = 50


@dataclass(frozen=True)
class Peek:
    frame: DataFrame
    n_rows: int
    method: Literal["all", "random_pages", "first_rows"]


def peek_at(frame: Proxy, n_rows: int) -> Peek:
    rows, columns = plan_of(frame)
    with open_snapshot(rows) as snapshot:

        def count(some: Rows) -> int:
            return int(fetch_row(snapshot.connection, render(some.select(raw("count(*)"))))[0])

        most = n_rows
        if snapshot.estimated_rows:
            most *= _SLACK
            share = max(n_rows / snapshot.estimated_rows, _LEAST_BYTES / snapshot.n_bytes)
            if share < 0.5:
                pages = random_pages(rows, share, seed=0).then(Limit((), most))
                # Row-level security or a mass delete can leave those pages nearly empty.
                if (found := count(pages)) >= _LEAST_ROWS:
                    return Peek(DataFrame(pages, columns), found, "random_pages")
        if (found := count(rows.then(Limit((), most + 1)))) <= most:
            return Peek(DataFrame(rows, columns), found, "all")
        first = rows.then(Limit((), most))
        return Peek(DataFrame(first, columns), most, "first_rows")
