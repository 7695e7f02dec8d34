"""The question that `oml.outcome` asks, as data that a job and a version can store."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from datetime import timedelta
from typing import Any

from oml_pg.db.quoting import MAX_NAME_BYTES, check_name, shorten
from oml_pg.errors import Message, OptionError, invalid_option, suggest
from oml_pg.frame.oracle_names import resolve_table
from oml_pg.frame.plan import Rows
from oml_pg.frame.proxy import Proxy, plan_of
from oml_pg.frame.relations import find_relation, look_up, split_name
from oml_pg.frame.serialization import spec_of

MEASURES = {"any": "any", "none": "no", "count": "count of", "sum": "sum of"}
"""Each with the words that begin the target's name."""
ENTITIES = ("active", "all")
_MAX_WINDOW_BYTES = 30


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """What to predict of an entity's coming events. `oml.outcome` explains each field."""

    table: str
    within: str
    measure: str = "any"
    column: str | None = None
    on: Mapping[str, str] | None = None
    time_column: str | None = None
    entities: str = "active"
    created_column: str | None = None
    schema: str | None = None
    query: str | None = None
    """The events, where they are not all of `table`. Empty if a file has left it behind."""

    @classmethod
    def parse(cls, given: object) -> "Outcome":
        """From keywords or JSON. None stands for the default."""
        if isinstance(given, Outcome):
            return given
        if not isinstance(given, Mapping):
            raise invalid_option("outcome", f"takes what oml.outcome returns, not {given!r}")
        known = [field.name for field in fields(cls)]
        for name in given.keys() - known:
            raise OptionError(f"An outcome has no {name!r}.", suggest(name, known), "outcome")
        values = {name: value for name, value in given.items() if value is not None}
        for name in {"table", "within"} - values.keys():
            raise invalid_option("outcome", f"needs {name!r}")
        if isinstance(values["table"], Proxy):
            values |= _source_of(values["table"])
        if isinstance(window := values["within"], timedelta):
            is_whole = window == timedelta(days=window.days)
            seconds = f"{window.total_seconds():.15g} seconds"
            values["within"] = f"{window.days} days" if is_whole else seconds
        return cls(**values)

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if name != "on" and not isinstance(value, str | None):
                example = " such as '60 days'" * (name == "within")
                raise invalid_option("outcome", f"takes {name} as a string{example}, not {value!r}")
        for name, choices in (("measure", MEASURES), ("entities", ENTITIES)):
            if (value := getattr(self, name)) not in choices:
                cause = f"An outcome's {name} cannot be {value!r}."
                raise OptionError(cause, suggest(value, choices), "outcome")
        if (self.measure == "sum") != (self.column is not None):
            raise invalid_option("outcome", "takes a column for the measure 'sum', and only then")
        if self.on is not None:
            if not isinstance(self.on, Mapping) or not self.on:
                example = "such as {'customer_id': 'id'}"
                raise invalid_option("outcome", f"takes on as pairs of columns, {example}")
            for name in (*self.on, *self.on.values()):
                check_name(name)

    @property
    def is_amount(self) -> bool:
        return self.measure in ("count", "sum")

    @property
    def needs_activity(self) -> bool:
        return self.entities == "active"

    @property
    def name(self) -> str:
        """The target's: "no orders within 60 days"."""
        subject = self.table + (f".{self.column}" if self.column else "")
        window = f" within {shorten(self.within, _MAX_WINDOW_BYTES)}"
        room = MAX_NAME_BYTES - len(window.encode())
        return shorten(f"{MEASURES[self.measure]} {subject}", room) + window

    def located(self, entities: Rows) -> "Outcome":
        """With the table's schema, since a worker may have another search path.

        A bare name is looked for beside the entities' table, and then on the search path.
        """
        if self.query == "":
            cause = "The events of this outcome were a query, which an exported file does not hold."
            raise OptionError(cause, Message("Give the {outcome} again."))
        if self.query:
            return self
        session, home = entities.session, entities.origin.schema if entities.origin else None
        schema, name = split_name(session, self.schema, self.table)
        name = resolve_table(session, schema, name)
        with session.connection() as connection:
            found = look_up(connection, schema or home, name)
            found = found or look_up(connection, schema, name)
            found = found or find_relation(connection, schema or home, name)
        return replace(self, schema=found.schema, table=found.name)

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}


def _source_of(events: Proxy) -> dict[str, str | None]:
    rows = plan_of(events)[0]
    # The key and the time count even if the frame does not show them.
    if (spec := spec_of(events, [column.name for column in rows.source_columns])) is None:
        raise OptionError(
            "The events end with this process, as a pushed table does, and the model needs them "
            "whenever it scores.",
            "Store them with oml.create first.",
            "outcome",
        )
    origin = rows.origin
    schema, table = (origin.schema, origin.name) if origin else (None, "events")
    return {"schema": schema, "table": table, "query": spec.get("query")}
