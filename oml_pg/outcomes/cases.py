"""Turns entities and an outcome into cases: an entity at a past date, with its label."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from oml_pg.db.leases import scratch_table
from oml_pg.errors import DataError, OptionError
from oml_pg.features.relational.definitions import TypedColumn
from oml_pg.features.relational.future import counting_columns, rewritten_columns, settling_columns
from oml_pg.features.relational.schema import Schema
from oml_pg.features.relational.times import is_overwritten
from oml_pg.features.relational.tracking import tracking_columns
from oml_pg.frame.lookup import find_column
from oml_pg.frame.plan import Column, Plan, Rows
from oml_pg.frame.relations import query_rows, relation_rows
from oml_pg.frame.steps import field
from oml_pg.frame.storing import store
from oml_pg.frame.types import MOMENTS, Kind
from oml_pg.outcomes.dates import Dates, History, Window, one_date, read_history
from oml_pg.outcomes.definition import Outcome
from oml_pg.outcomes.entities import EntitySample, sample_entities
from oml_pg.outcomes.events import Events, find_events
from oml_pg.outcomes.labels import AS_OF, PREVIOUS, CaseSample, labels_sql

_SETTINGS = "SET LOCAL jit = off; SET LOCAL work_mem = '64MB'"


@dataclass(frozen=True)
class Labeller:
    """What is known of the entities and their events before any label is made."""

    outcome: Outcome
    entities: Rows
    events: Events
    window: Window
    history: History
    sample: EntitySample
    created: Column | None
    """From when an entity exists."""

    @classmethod
    def open(cls, rows: Rows, columns: Sequence[Column], outcome: Outcome) -> "Labeller":
        outcome = outcome.located(rows)
        for name in {AS_OF, PREVIOUS, outcome.name} & {column.name for column in columns}:
            raise DataError(f"The outcome needs the name {name!r}.", "Rename that column.")
        events, created = find_events(rows, columns, outcome), None
        if outcome.created_column:
            created = find_column([*columns, *rows.source_columns], outcome.created_column)
            if created.type.kind not in MOMENTS:
                cause = f"The created_column {created.name!r} is {created.type.shown}, not a time."
                raise OptionError(cause, option="outcome")
        # A frame may have left out the column that tells when an entity began.
        shown = {column.sql for column in columns} | {column.name for column in columns}
        times = [c for c in rows.source_columns if c.type.kind in MOMENTS]
        known = [*columns, *(c for c in times if not {c.sql, c.name} & shown)]
        with rows.session.transaction("repeatable read") as connection:
            connection.execute(_SETTINGS)
            window = Window.measure(connection, outcome.within, events.kind)
            history = read_history(connection, events, window)
            sample = sample_entities(connection, rows, known, events)
        if not sample.events.exist.any():
            keys = ", ".join(repr(key.name) for key in events.entity_key)
            raise DataError(
                f"No row of the source has an event in {events.table!r}, going by {keys}.",
                "Check the filters, and the columns that link the two.",
                "outcome",
            )
        created = created or sample.creation_column()
        return cls(outcome, rows, events, window, history, sample, created)

    @property
    def happens_once(self) -> bool:
        """Whether the question is if an event comes that no entity has twice, as a cancellation."""
        return not self.outcome.is_amount and self.sample.has_single_events

    def count_cases(self, dates: Dates) -> tuple[float, float]:
        """Before any sampling: the cases, and their entities. Estimates for a large table."""
        return self.sample.count_cases(dates, self.created, self.outcome.needs_activity)

    def signs_of_the_future(self, columns: Sequence[Column], dates: Dates) -> dict[str, str]:
        """By name, the columns that were written after the dates, and what shows it."""
        columns, stored = [c for c in columns if c is not self.created], dict[str, str]()
        if columns and self.events.entity_table:
            # The rules for any parent, which know the entity's other children too.
            with self.entities.session.transaction() as connection:
                connection.execute(_SETTINGS)
                schema = Schema(connection)
                table = schema.table(self.events.entity_table.oid)
                stored = rewritten_columns(table, dates.origin + dates.first * dates.window.step)
                stored = settling_columns(table, None) | counting_columns(table, None) | stored
                stored |= tracking_columns(schema, table, is_entity=True)

        def sign(column: Column) -> str | None:
            if is_overwritten(TypedColumn(column.name, column.type)):
                return "its name says that a later time replaces it"
            read = (why for name, why in stored.items() if field(name) in column.sql)
            return next(read, None) or self.sample.sign_of_the_future(column)

        return {column.name: why for column in columns if (why := sign(column))}

    def query(self, columns: Sequence[Column], dates: Dates, sample: CaseSample) -> str:
        asked = self.created, self.events, self.outcome
        return labels_sql(self.entities, columns, *asked, dates, sample, self.happens_once)

    @contextmanager
    def table(
        self,
        columns: Sequence[Column],
        hidden: Sequence[Column],
        dates: Dates,
        sample: CaseSample,
        schema: str,
    ) -> Iterator[Plan]:
        """The cases in a private scratch table: `columns` and the label, and `hidden` ones."""
        session, stored = self.entities.session, self._stored(columns, hidden)
        query = self.query(list(stored.values()), dates, sample)
        with scratch_table(session, schema, f"AS {query}", "UNLOGGED", _SETTINGS) as name:
            cases = relation_rows(session, schema, name)
            session.query(f"ANALYZE {cases.source}")
            yield _shown(cases, stored, columns)

    def at_one_date(self, columns: Sequence[Column], asked: float | None) -> tuple[Plan, datetime]:
        """Every entity that counts at that time, or else at the latest closed date."""
        dates = one_date(self.events, self.window, self.history, asked)
        stored = self._stored(columns, ())
        query = self.query(list(stored.values()), dates, CaseSample())
        # Stored for as long as it is referred to, because an evaluation reads it several times.
        cases = query_rows(self.entities.session, f"({query})")
        cases = store(cases, cases.source_columns, None, "table")
        return _shown(cases, stored, columns), dates.at(0).replace(tzinfo=UTC)

    def _stored(self, columns: Sequence[Column], hidden: Sequence[Column]) -> dict[str, Column]:
        """By the name that the frame gives it, each column of the entity that a case carries."""
        rows = self.entities
        links = [*self.events.entity_key, *rows.key, *(c for c in rows.source_columns if c.refers)]
        needed = {column.sql for column in (*hidden, *links)}
        stored: dict[str, Column] = {}
        for column in (*columns, *hidden, *links):
            # A model must know that a table's names are in lower case, whatever the proxy shows.
            is_folded = column.stored_as and column.name == column.stored_as.upper()
            copy = column.called(str(column.stored_as)) if is_folded else column
            if column.type.kind is Kind.OTHER and column.sql not in needed:
                copy = copy.computing(f"NULL::{column.type.sql}")  # It may be large, and is unused.
            if column.name not in stored and all(copy.name != c.name for c in stored.values()):
                stored[column.name] = copy
        return stored


def _shown(cases: Rows, stored: Mapping[str, Column], columns: Sequence[Column]) -> Plan:
    found = dict(zip(stored, cases.source_columns, strict=False))
    own = [replace(found[c.name], name=c.name, refers=c.refers) for c in columns]
    return cases, [*own, cases.source_columns[-1]]
