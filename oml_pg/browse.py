"""`oml.browse`: a quick look at what a database holds and offers."""

from contextlib import AbstractContextManager

import pandas as pd

from oml_pg.catalog.jobs import call
from oml_pg.db.deadlines import limited
from oml_pg.db.install import require_catalog
from oml_pg.db.session import current_session
from oml_pg.features.overview import describe_columns, profile_columns
from oml_pg.frame.proxy import Proxy, plan_of
from oml_pg.frame.relations import list_tables
from oml_pg.metrics.table import metric_names
from oml_pg.options import require_count
from oml_pg.sampling.peeking import Peek, peek_at
from oml_pg.task import SEARCHED_TASKS

__all__ = ["choices", "columns", "peek", "profile", "tables", "time_limit"]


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


def choices() -> dict[str, list[str]]:
    """List the algorithms that a job may name, and each task's metrics: `oml.browse.choices()`."""
    return {
        "algorithms": call(current_session(), "oml.option_choices('algorithm')"),
        **{name: metric_names(task) for name, task in SEARCHED_TASKS.items()},
    }


def time_limit(seconds: float) -> AbstractContextManager[None]:
    """Cancel this thread's slower queries: `with oml.browse.time_limit(5): len(customers)`."""
    return limited(current_session(), seconds)
