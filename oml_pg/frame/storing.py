"""Makes new tables and views."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import psycopg

from oml_pg.db.connection import Connection, fetch_row
from oml_pg.db.leases import creation_schema, lease_scratch_name
from oml_pg.db.quoting import check_name, identifier
from oml_pg.db.session import Session
from oml_pg.errors import DataError
from oml_pg.frame.fetch import pin_settings
from oml_pg.frame.lookup import require_distinct
from oml_pg.frame.oracle_names import resolve_schema
from oml_pg.frame.plan import Column, Rows, render
from oml_pg.frame.refilling import require_routines
from oml_pg.frame.relations import relation_rows


@dataclass(frozen=True)
class Destination:
    session: Session
    schema: str
    name: str
    leases: tuple[object, ...] = ()
    """Set for a scratch table, which lasts while a proxy refers to it."""

    @classmethod
    def choose(cls, session: Session, schema: str | None, name: str | None) -> "Destination":
        schema = creation_schema(session, resolve_schema(session, schema))
        if name is not None:
            return cls(session, schema, name)
        name, lease = lease_scratch_name(session, "table", schema)
        return cls(session, schema, name, (lease,))

    @property
    def sql(self) -> str:
        return identifier(self.schema, self.name)

    @contextmanager
    def creating(self, definition: str, kind: str = "table") -> Iterator[Connection]:
        """The transaction in which the relation appears, whole or not at all."""
        with self.session.transaction() as connection:
            pin_settings(connection, definition)
            try:
                connection.execute(f"CREATE {kind} {self.sql} {definition}")
            except psycopg.errors.DuplicateTable:
                raise DataError(
                    f"{self.sql} exists already. "
                    f"Choose another name, or drop it with oml.drop({kind}=...)."
                ) from None
            if self.leases:
                connection.execute("SELECT oml.make_private(%s, %s)", [self.schema, self.name])
            yield connection

    def rows(self) -> Rows:
        return relation_rows(self.session, self.schema, self.name, self.leases)


def has_read_secured_rows(connection: Connection) -> bool:
    """Whether this transaction has read, or made a view of, a table with row-level security."""
    return bool(fetch_row(connection, "SELECT oml.is_row_secured(oml.locked_relations())")[0])


def store(rows: Rows, columns: Sequence[Column], name: str | None, kind: str) -> Rows:
    """A plan's result as a table, or its query as a view."""
    require_distinct((column.name for column in columns), "Rename them first.")
    for column in columns:
        check_name(column.name)
    query = render(rows.select_columns(columns, ordered=kind == "table" or rows.is_sorted))
    destination = Destination.choose(rows.session, None, name)
    # Where nothing has row-level security, storing needs no catalog.
    ((may_be_secured,),) = rows.session.query(
        "SELECT EXISTS (SELECT FROM pg_catalog.pg_class WHERE relrowsecurity"
        " AND relnamespace::regnamespace::text <> 'oml')"
        " OR EXISTS (SELECT FROM pg_catalog.pg_statistic_ext WHERE stxname ~ '^oml_secured_')"
    )
    if may_be_secured:
        require_routines(rows.session)
    with destination.creating(f"AS {query}", kind) as connection:
        if may_be_secured and has_read_secured_rows(connection):
            # No policy would guard these rows.
            connection.execute(
                "SELECT oml.make_private(%s, %s)", [destination.schema, destination.name]
            )
            if kind == "table":
                connection.execute("SELECT oml.mark_row_secured(%s::regclass)", [destination.sql])
        if kind == "table":
            connection.execute(f"ANALYZE {destination.sql}")
    return destination.rows()
