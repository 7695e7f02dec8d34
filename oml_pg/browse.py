"""`oml.browse`: a quick look at what a database holds and offers."""

from contextlib import AbstractContextManager

import pandas as pd

from oml_pg.catalog.jobs import call
from oml_pg.db.deadlines import limited
from oml_pg.db.install import require_catalog
from oml_pg.db.session import current_session
from oml_pg.features.overview import describe_columns, profile_columns
from oml_pg.frame.listing import list_tables
from oml_pg.frame.proxy import Proxy, plan_of
from oml_pg.metrics.table import METRICS
from oml_pg.options import require_count
from oml_pg.sampling.peeking import Peek, peek_at

__all__ = ["choices", "columns", "peek", "profile", "tables", "time_limit"]


def tables(search: str = "", *, limit: int | None = None, offset: int = 0) -> pd.DataFrame:
    """The tables and views that this role may read and whose `schema.table` holds `search`."""
    return list_tables(current_session(), search, limit, offset)


def columns(x: Proxy) -> pd.DataFrame:
    """Each column's name and PostgreSQL type, and whether it is part of the primary key."""
    return describe_columns(*plan_of(x))


def peek(x: Proxy, n_rows: int = 5000) -> Peek:
    """About `n_rows` rows, without a scan: drawn at random from a table, else the first rows."""
    require_count("n_rows", n_rows)
    return peek_at(x, n_rows)


def profile(x: Proxy) -> pd.DataFrame:
    """Each column's statistics and histogram, computed in SQL. Give a large frame's `peek`."""
    rows, chosen = plan_of(x)
    require_catalog(rows.session)
    return profile_columns(rows, chosen)


def choices() -> dict[str, list[str]]:
    """The `algorithms` that a job may name, and the metrics of each task."""
    return {
        "algorithms": call(current_session(), "oml.option_choices('algorithm')"),
        "classification": [name for name, metric in METRICS.items() if metric.fits(2)],
        "regression": [name for name, metric in METRICS.items() if metric.fits(0)],
    }


def time_limit(seconds: float) -> AbstractContextManager[None]:
    """Inside, this thread's queries are cancelled after `seconds`, with a `TimeLimitError`."""
    return limited(current_session(), seconds)
