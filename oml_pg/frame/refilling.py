"""What Python adds to the routines that refill a table, which are in sql/refilling.sql."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from psycopg import errors

from oml_pg.db.connection import error_from
from oml_pg.db.install import require_catalog
from oml_pg.db.session import Session
from oml_pg.errors import DataError, Error, OptionError

_REFUSALS = (
    errors.DatatypeMismatch,
    errors.DuplicateColumn,
    errors.DuplicateTable,
    errors.ObjectInUse,
    errors.UndefinedColumn,
    errors.WrongObjectType,
)


@contextmanager
def refusals() -> Iterator[None]:
    """A routine's refusal as the package's own error."""
    try:
        yield
    except errors.InvalidParameterValue as error:
        raise error_from(error, OptionError) from None
    except _REFUSALS as error:
        raise error_from(error, DataError) from None


def require_routines(session: Session) -> None:
    """A role that only loads and stores rows may call these without rights in the catalog."""
    if session.query("SELECT to_regproc('oml.refill_table') IS NULL")[0][0]:
        require_catalog(session)


def reclaim_space(session: Session, table: str) -> None:
    """Lets the next refill use the old rows' space, however far behind autovacuum is."""
    # The rows are committed, so a failure here is not the refill's. Truncating would lock readers.
    with suppress(Error), session.connection() as connection:
        connection.execute(f"VACUUM (SKIP_LOCKED, TRUNCATE false) {table}")
