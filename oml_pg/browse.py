"""`oml.browse`: a quick look at what a database holds and offers."""

import os
from collections.abc import Generator
from contextlib import AbstractContextManager
from datetime import datetime
from typing import Unpack

import pandas as pd

from oml_pg.catalog.jobs import call
from oml_pg.catalog.records import coming_ticks
from oml_pg.db.deadlines import limited
from oml_pg.db.install import require_catalog
from oml_pg.db.session import current_session
from oml_pg.features.overview import describe_columns, profile_columns
from oml_pg.features.relational.overview import describe_links
from oml_pg.files.options import FileKeywords, FileOptions
from oml_pg.frame.file_preview import Preview, preview_file
from oml_pg.frame.partition import whole_number
from oml_pg.frame.proxy import Proxy, plan_of
from oml_pg.frame.relations import list_tables
from oml_pg.frame.text_rows import csv_blocks, page_of_rows
from oml_pg.frame.upload import PerColumn
from oml_pg.metrics.table import metric_names
from oml_pg.options import require_count
from oml_pg.sampling.peeking import Peek, peek_at
from oml_pg.signatures import show_keywords
from oml_pg.task import SEARCHED_TASKS

__all__ = [
    "choices",
    "columns",
    "csv",
    "links",
    "next_runs",
    "peek",
    "preview",
    "profile",
    "rows",
    "tables",
    "time_limit",
]


def tables(search: str = "", *, limit: int | None = None, offset: int = 0) -> pd.DataFrame:
    """List the readable tables and views whose name has `search`: `oml.browse.tables("cust")`."""
    return list_tables(current_session(), search, limit, offset)


def columns(x: Proxy) -> pd.DataFrame:
    """List each column's type and whether it is in the key: `oml.browse.columns(customers)`."""
    return describe_columns(*plan_of(x))


def peek(x: Proxy, n_rows: int = 5000) -> Peek:
    """Get about `n_rows` rows with no scan, at random if possible: `oml.browse.peek(customers)`."""
    require_count("n_rows", n_rows)
    return peek_at(x, n_rows)


def profile(x: Proxy) -> pd.DataFrame:
    """Compute each column's statistics and histogram in SQL: `oml.browse.profile(customers)`."""
    rows, chosen = plan_of(x)
    require_catalog(rows.session)
    return profile_columns(rows, chosen)


def rows(
    x: Proxy,
    n_rows: int = 50,
    offset: int = 0,
    *,
    sort: str | None = None,
    descending: bool = False,
) -> pd.DataFrame:
    """Get a page of rows as text, with NULL last: `oml.browse.rows(customers, sort="age")`."""
    page = whole_number(n_rows, "n_rows", 0), whole_number(offset, "offset", 0)
    return page_of_rows(*plan_of(x), *page, sort, descending)


def csv(x: Proxy, *, sort: str | None = None, descending: bool = False) -> Generator[bytes]:
    """Stream the rows as CSV in which no text is a formula: `list(oml.browse.csv(customers))`."""
    return csv_blocks(*plan_of(x), sort, descending)


@show_keywords(FileOptions)
def preview(
    path: str | os.PathLike[str],
    dbtypes: PerColumn | None = None,
    **file_options: Unpack[FileKeywords],
) -> Preview:
    """Read a file as `oml.create` would, and store nothing: `oml.browse.preview("orders.csv")`."""
    return preview_file(path, dbtypes, file_options)


def links(x: Proxy) -> pd.DataFrame:
    """List the related tables that an outcome's model would read: `oml.browse.links(customers)`."""
    rows, chosen = plan_of(x)
    require_catalog(rows.session)
    return describe_links(rows, chosen)


def next_runs(cron: str, time_zone: str = "UTC", n: int = 3) -> list[datetime]:
    """List when a schedule would run next, in its zone: `oml.browse.next_runs("0 21 * * 1")`."""
    require_count("n", n)
    return coming_ticks(current_session(), cron, time_zone, n)


def choices() -> dict[str, list[str]]:
    """List the algorithms that a job may name, and each task's metrics: `oml.browse.choices()`."""
    return {
        "algorithms": call(current_session(), "oml.option_choices('algorithm')"),
        **{name: metric_names(task) for name, task in SEARCHED_TASKS.items()},
    }


def time_limit(seconds: float) -> AbstractContextManager[None]:
    """Cancel this thread's slower queries: `with oml.browse.time_limit(5): len(customers)`."""
    return limited(current_session(), seconds)
