"""A frame's rows with the related features that a version reads, as of one time."""

from collections.abc import Sequence
from datetime import UTC, date, datetime

import psycopg

from oml_pg.db.connection import Connection, error_from
from oml_pg.db.quoting import literal
from oml_pg.db.session import Session
from oml_pg.errors import DataError, OptionError, invalid_option
from oml_pg.features.expressions import columns_for
from oml_pg.features.relational.sql import case_time
from oml_pg.features.relational.tables import with_related
from oml_pg.frame.plan import Column, Rows
from oml_pg.frame.types import WORDS, ColumnType, Kind
from oml_pg.scoring.predictor import Predictor
from oml_pg.scoring.sql.program import Names

Time = str | date | None
"""One without a zone is in UTC."""
_MISFITS = (
    psycopg.errors.UndefinedTable,
    psycopg.errors.UndefinedColumn,
    psycopg.errors.DatatypeMismatch,
    psycopg.errors.InsufficientPrivilege,
)


def instant(session: Session, at: Time) -> datetime:
    """The time that `at` names, or the server's own for None."""
    if not isinstance(at, str | date | None):
        raise invalid_option(
            "at", f"takes a date, a datetime or text such as '2026-06-01', not {at!r}"
        )
    query = "SELECT coalesce(oml.instant(%s::text), pg_catalog.now()) AT TIME ZONE 'UTC'"
    with session.connection() as connection:
        try:
            found = connection.execute(query, [at if at is None else str(at)], binary=True)
            moment: datetime = found.fetchall()[0][0]
        except psycopg.DataError:
            raise invalid_option("at", f"takes a time such as '2026-06-01', not {at!r}") from None
    return moment.replace(tzinfo=UTC)


def instant_sql(at: datetime) -> str:
    return f"{literal(at.isoformat())}::pg_catalog.timestamptz"


def require_takes_time(predictor: Predictor) -> None:
    """`oml.require_takes_time` says the same in SQL."""
    if not predictor.takes_time:
        raise OptionError(
            "This model takes no time, because it was not trained on an outcome.",
            "Leave it out. A row is scored as of its own time column, if the model has one.",
            "at",
        )


def require_tables(connection: Connection, names: Names) -> None:
    """Refuses related tables that have changed or may not be read, and locks the others."""
    try:
        connection.execute(f"SELECT {names('tables_fit')}(true)")
    except _MISFITS as error:
        raise error_from(error, DataError) from None


def join_columns(predictor: Predictor, rows: Rows, columns: Sequence[Column]) -> list[Column]:
    """The keys and the time from which related features start, under the model's names."""
    needed = predictor.join_columns
    # A frame of the features alone still knows its source's keys.
    found = columns_for(needed, [*rows.source_columns, *columns], rows)
    return [
        column.computing(key_sql(column.sql, feature.type)).called(feature.column)
        for feature, column in zip(needed, found, strict=True)
    ]


def key_sql(value: str, trained: ColumnType) -> str:
    """Text may stand in for a uuid or an enum, but does not compare with one."""
    return f"{value}::{trained.sql}" if trained.kind in WORDS else value


def related_columns(
    predictor: Predictor, rows: Rows, starts: Sequence[Column], at: datetime | None
) -> tuple[Rows, list[Column]]:
    """`starts` are the `join_columns`. Without `at`, an outcome's time is that of each query."""
    assert predictor.related
    time = case_time(instant_sql(at), Kind.TIMESTAMP) if at else None
    rows, columns = with_related(predictor.related, rows, starts, time)
    return rows, columns[len(starts) :]
