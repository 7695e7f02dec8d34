"""The steps of writing a table of scores. The catalog's routines decide each, as for oml.apply."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from oml_pg.db.connection import Connection, as_json, server_warnings
from oml_pg.db.quoting import identifier
from oml_pg.errors import NotFoundError
from oml_pg.frame.lookup import Names, find_columns
from oml_pg.frame.plan import Column, Relation, Rows, raw, render
from oml_pg.frame.refilling import refusals


@dataclass(frozen=True)
class Place:
    schema: str | None
    table: str
    replace: bool
    append: bool


@dataclass(frozen=True)
class ResultColumns:
    carried: Sequence[Column]
    """The source's columns, under their names in the result."""
    has_key: bool
    """False if they are all its columns, for lack of a key."""
    scores: dict[str, str]
    """For each further column, by its meaning: SQL that gives its name and type."""
    is_new: bool
    """Whether the table does not exist yet."""


@dataclass(frozen=True)
class Scratch:
    """A private table that holds the scores until they are published."""

    sql: str
    has_key: bool
    is_row_secured: bool


@dataclass(frozen=True)
class ScoreTable:
    version_id: int
    place: Place
    origin: Relation | None
    """The table or view whose rows are scored."""

    def plan(self, rows: Rows, columns: Sequence[Column], case_id: Names | None) -> ResultColumns:
        """Refuses a place that the scores may not take."""
        known = [*columns, *rows.key_columns, *rows.source_columns]
        asked = [column.name for column in find_columns(known, case_id or ())]
        with rows.session.transaction() as connection:
            connection.execute(render(rows.select(raw("1")).limit(0)))
            routine = "oml.require_destination(v, %s, oml.locked_relations())"
            is_new = self._call(connection, routine, self._json) is None
            names = [column.name for column in known], list(rows.primary_key), asked
            key = self._call(connection, "oml.result_key(v, %s, %s, %s)", *names)
            carried = find_columns(known, key) if key else columns
            renamed = self._call(connection, "oml.carried_names(v, %s)", [c.name for c in carried])
            scores = self._call(connection, "(SELECT json_agg(c) FROM oml.score_columns(v) c)")
        return ResultColumns(
            [column.called(name) for column, name in zip(carried, renamed, strict=True)],
            key is not None,
            {c["meaning"]: f"NULL::{c['type']} AS {identifier(c['name'])}" for c in scores},
            is_new,
        )

    def publish(self, connection: Connection, scratch: Scratch) -> list[str]:
        """Gives the server's warnings, such as of a column that could not be added yet."""
        routine = "oml.publish_scores(v, %s::regclass, %s, %s, %s)"
        origin = self.origin
        source = {"source": {"schema": origin.schema, "table": origin.name}} if origin else {}
        given = (
            scratch.sql,
            as_json(asdict(self.place) | source),
            scratch.has_key,
            scratch.is_row_secured,
        )
        with server_warnings(connection) as heard:
            self._call(connection, routine, *given)
        return heard

    @property
    def _json(self) -> str:
        return as_json(asdict(self.place))

    def _call(self, connection: Connection, expression: str, *arguments: object) -> Any:
        with refusals():
            found = connection.execute(
                f"SELECT {expression} FROM oml.model_versions v"
                " WHERE v.id = %s AND pg_catalog.pg_has_role(v.owner, 'USAGE')",
                [*arguments, self.version_id],
            ).fetchone()
        if found is None:
            raise NotFoundError("This version has been dropped. Get another with oml.load.")
        return found[0]
