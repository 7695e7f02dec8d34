"""Leases on catalog rows, so that what a dead process left behind can be told from live work."""

import threading
import uuid
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Literal

from oml_pg.db.install import require_catalog
from oml_pg.db.quoting import identifier, literal
from oml_pg.db.session import Session
from oml_pg.errors import Error, Message, OptionError

_RENEWAL_SECONDS = 15.0


@dataclass(frozen=True, eq=False)
class Lease:
    """Renewed for as long as something refers to it, then released."""

    renewal: str
    release: str


class _LeaseRenewer:
    """Renews one session's leases from a background thread."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._held: dict[str, weakref.ref[Lease]] = {}
        self._closing = threading.Event()
        threading.Thread(target=self._keep, name="oml_pg leases", daemon=True).start()
        session.renewals.append(self._renewals)
        session.on_close.callback(self._close)

    def hold(self, lease: Lease) -> None:
        self._held[lease.release] = weakref.ref(lease)

    def release(self, statement: str) -> None:
        # If the server is away, the lease runs out by itself.
        if self._held.pop(statement, None) is not None:
            with suppress(Error):
                self._session.query(statement)

    def _renewals(self) -> list[str]:
        return [lease.renewal for held in self._held.copy().values() if (lease := held())]

    def _keep(self) -> None:
        while not self._closing.wait(_RENEWAL_SECONDS):
            self._renew()

    def _renew(self) -> None:
        for release, reference in self._held.copy().items():
            if lease := reference():
                with suppress(Error):
                    self._session.query(lease.renewal)
            else:
                self.release(release)

    def _close(self) -> None:
        self._closing.set()
        for statement in self._held.copy():
            self.release(statement)
        del _renewers[self._session]


_renewers: dict[Session, _LeaseRenewer] = {}
_renewers_lock = threading.Lock()


def hold(session: Session, lease: Lease) -> Lease:
    with _renewers_lock:
        if session not in _renewers:
            _renewers[session] = _LeaseRenewer(session)
    _renewers[session].hold(lease)
    return lease


def release(session: Session, lease: Lease) -> None:
    if renewer := _renewers.get(session):
        renewer.release(lease.release)


def creation_schema(session: Session, schema: str | None = None) -> str:
    """The schema in which a new object goes, checked for the right to create there.

    The default is that of `oml.creation_schema`, which may not be installed yet.
    """
    ((name, allowed),) = session.query(
        "SELECT name, (SELECT has_schema_privilege(oid, 'CREATE') FROM pg_catalog.pg_namespace"
        " WHERE nspname = name) FROM coalesce(%s::text,"
        " (pg_catalog.array_remove(pg_catalog.current_schemas(false), 'oml'))[1]) AS name",
        [schema],
    )
    if name is None:
        remedy = Message("Name one with {new_schema=}.")
        raise OptionError("The search path has no schema to create in.", remedy)
    if not allowed:
        problem = "does not exist" if allowed is None else "does not let this role create objects"
        remedy = Message("Ask for GRANT CREATE ON SCHEMA, or name another with {new_schema=}.")
        raise OptionError(f"The schema {name!r} {problem}.", remedy)
    return str(name)


def lease_scratch_name(
    session: Session, kind: Literal["table", "model"], schema: str
) -> tuple[str, Lease]:
    """A new name. The table or model that has it when the lease ends is dropped."""
    require_catalog(session)
    name = f"oml_scratch_{uuid.uuid4().hex}"
    arguments = ", ".join(map(literal, (kind, schema, name)))
    lease = Lease(f"SELECT oml.lease_scratch({arguments})", f"SELECT oml.drop_scratch({arguments})")
    session.query(lease.renewal)
    return name, hold(session, lease)


@contextmanager
def scratch_table(
    session: Session, schema: str, definition: str, kind: str = "", settings: str = ""
) -> Iterator[str]:
    """The name of a private table that lasts for the block. `kind` may be UNLOGGED.

    `settings` are SET LOCAL statements for the query that fills it.
    A temporary table would not do: the pool workers' connections cannot see it.
    """
    name, lease = lease_scratch_name(session, "table", schema)
    try:
        with session.transaction() as connection:
            if settings:
                connection.execute(settings)
            connection.execute(f"CREATE {kind} TABLE {identifier(schema, name)} {definition}")
            connection.execute("SELECT oml.make_private(%s, %s)", [schema, name])
        yield name
    finally:
        release(session, lease)
