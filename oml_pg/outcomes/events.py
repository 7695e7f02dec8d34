"""Finds an outcome's events: how they link to the entities, and when each happened."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from oml_pg.db.quoting import identifier
from oml_pg.errors import Message, NotFoundError, OptionError, suggest
from oml_pg.features.relational.cases import shown_name
from oml_pg.features.relational.definitions import AMOUNTS, TypedColumn
from oml_pg.features.relational.schema import Link, Schema, Table, are_comparable
from oml_pg.features.relational.sql import DAY, amount_sql
from oml_pg.features.relational.times import creation_time, in_utc, is_overwritten
from oml_pg.frame.plan import Column, Relation, Rows, raw, render
from oml_pg.frame.relations import look_up, query_rows, relation_rows
from oml_pg.frame.types import MOMENTS, NUMBERS, Kind
from oml_pg.outcomes.definition import Outcome

_MOST_NUMBERS = 8


@dataclass(frozen=True)
class Events:
    table: str
    sql: str
    """Selects the entity's key as k0, k1, ..., the time in UTC as `at`, what the measure adds up
    as `amount`, and the `numbers` as x0, x1, ..."""
    entity_key: Sequence[Column]
    time_name: str
    kind: Kind
    """Of the time."""
    numbers: Sequence[str]
    entity_table: Relation | None
    """The table whose foreign keys are the entities'."""
    join: dict[str, object] | None
    """The events as an entry of `related`, unless foreign keys tell it all."""
    activity: str | None
    """Where rows exist before their event, selects each entity's key and its first row's `at`."""
    link: dict[str, object]
    """The same as data, from which `oml.events_sql` makes its query."""

    @property
    def key_names(self) -> str:
        return ", ".join(f"k{n}" for n in range(len(self.entity_key)))


class _Way(NamedTuple):
    """From the events to the entities, perhaps `through` a link to the events' parent."""

    names: tuple[str, ...]
    """The columns of the events, or of that parent, that are equal to `entity_key`."""
    entity_key: tuple[Column, ...]
    through: Link | None = None
    entity: Table | None = None


def find_events(entities: Rows, columns: Sequence[Column], outcome: Outcome) -> Events:
    session, table = entities.session, outcome.table
    if outcome.query:
        events = query_rows(session, f"(\n{outcome.query}\n)")
    else:
        events = relation_rows(session, outcome.schema, table)
    own, offered = events.source_columns, [*columns, *entities.source_columns]
    event_oids, entity_oids = _tables_read(events), _tables_read(entities)
    with session.connection() as connection:
        schema = Schema(connection)
        tables, parents = [schema.table(oid) for oid in event_oids], list[Link]()
        for link in (link for one in tables for link in schema.links(one) if link.child is one):
            is_readable = set(link.parent_columns) <= set(link.parent.readable)
            parents += [link] * (is_readable and bool(_all_of(own, link.child_columns)))
        if outcome.on:
            way = _declared(own, offered, outcome)
        else:
            way = _only_way(_ways(schema, parents, own, offered, entity_oids), table)
        # An entity is older than the events that name it. An order is as old as its lines.
        dating = [way.through] if way.through else parents
        dating = [link for link in dating if link.parent.oid not in entity_oids]
        time, dated_by = _time(own, tables, dating, outcome)
        created = None if dated_by else _creation(schema, outcome, time)
        reached = way.entity and look_up(connection, way.entity.schema, way.entity.name)

    source, through = f"({render(events.select_columns(own))}) AS event", way.through or dated_by
    if through:
        pairs = zip(_all_of(own, through.child_columns), through.parent_columns, strict=True)
        equal = (f"{identifier('event', a.name)} = {identifier('parent', b)}" for a, b in pairs)
        source += f" JOIN {through.parent.sql} AS parent ON {' AND '.join(equal)}"
    keys = [identifier("parent" if way.through else "event", name) for name in way.names]
    at = in_utc(identifier("parent" if dated_by else "event", time.name), time.type)
    linking = {*way.names, *(name for link in parents for name in link.child_columns)}
    linking |= {name for one in tables for name in one.primary_key}
    numbers = [c for c in own if c.type.kind in NUMBERS | {Kind.MONEY} and c.name not in linking]
    numbers = sorted(numbers, key=lambda c: c.name != outcome.column)[:_MOST_NUMBERS]
    outputs = [
        *(f"{sql} AS k{n}" for n, sql in enumerate(keys)),
        f"{at} AS at",
        f"{_summed(own, outcome)} AS amount",
        *(f"{_amount(column)} AS x{n}" for n, column in enumerate(numbers)),
    ]
    time_name = f"{dated_by.parent.name if dated_by else table}.{time.name}"
    sql, names = (
        f"SELECT {', '.join(outputs)} FROM {source}",
        [f"{table}.{c.name}" for c in numbers],
    )
    join = _as_related(outcome, events, way, None if dated_by else created or time)
    activity = None
    # A filter may choose the rows by what became of them later.
    if created and not outcome.query:
        began = in_utc(identifier("event", created.name), created.type)
        activity = (
            f"SELECT {', '.join(outputs[: len(keys)])}, min({began}) AS at FROM {source}"
            f" WHERE {began} >= '0200-01-01' GROUP BY {', '.join(keys)}"
        )
    entity = reached or entities.origin
    link_data = _as_data(way, dated_by, time, created if activity else None, own, outcome)
    found = table, sql, way.entity_key, time_name, time.type.kind, names
    return Events(*found, entity, join, activity, link_data)


def described(column: Column | TypedColumn | None) -> dict[str, str] | None:
    if column is None:
        return None
    stored = column.stored_as if isinstance(column, Column) else None
    return {"name": shown_name(column.name, stored or ""), "type": column.type.name}


def _as_data(
    way: _Way,
    dated_by: Link | None,
    time: TypedColumn,
    began: TypedColumn | None,
    own: Sequence[Column],
    outcome: Outcome,
) -> dict[str, object]:
    parent = None
    if link := way.through or dated_by:
        referring = (column.name for column in _all_of(own, link.child_columns))
        on = dict(zip(referring, link.parent_columns, strict=True))
        parent = {"schema": link.parent.schema, "table": link.parent.name, "on": on}
    keys = (shown_name(key.name, key.stored_as or "") for key in way.entity_key)
    summed = _typed(_named(own, outcome.column, outcome.table)) if outcome.column else None
    return {
        "parent": parent,
        "on": dict(zip(way.names, keys, strict=True)),
        "keys_of": "parent" if way.through else "event",
        "time": described(time),
        "time_of": "parent" if dated_by else "event",
        "began": described(began),
        "amount": described(summed),
    }


def _tables_read(rows: Rows) -> list[int]:
    """The table itself, or all that lie behind a view or a query."""
    if rows.origin and rows.origin.relkind in "rp":
        return [rows.origin.oid]
    with rows.session.transaction() as connection:
        # Planning locks every one of them.
        connection.execute(render(rows.select(raw("1")).limit(0)))
        found = connection.execute(
            "SELECT oid FROM pg_catalog.pg_class WHERE oid = ANY (oml.locked_relations()::oid[])"
            " AND relkind IN ('r', 'p') ORDER BY relname"
        )
        return [oid for (oid,) in found]


def _all_of(columns: Sequence[Column], stored: Sequence[str]) -> tuple[Column, ...]:
    """The columns that a table has under these names. Empty unless all are there."""
    by_name = {c.name.lower(): c for c in columns if c.name.isupper()}
    by_name |= {c.stored_as or c.name: c for c in reversed(columns)}
    return tuple(by_name[name] for name in stored) if by_name.keys() >= set(stored) else ()


def _named(columns: Sequence[Column], name: str, whose: str) -> Column:
    for column in (*(c for c in columns if c.name == name), *_all_of(columns, [name])):
        return column
    remedy = suggest(name, [column.name for column in columns])
    raise NotFoundError(f"The outcome names {name!r}, no column of {whose}.", remedy, "outcome")


def _typed(column: Column) -> TypedColumn:
    return TypedColumn(column.name, column.type)


def _declared(own: Sequence[Column], offered: Sequence[Column], outcome: Outcome) -> _Way:
    pairs = [
        (_named(own, name, repr(outcome.table)), _named(offered, other, "the source"))
        for name, other in (outcome.on or {}).items()
    ]
    for a, b in pairs:
        if not are_comparable(_typed(a), _typed(b)):
            cause = f"The outcome links {a.name!r} ({a.type.shown}) to {b.name!r} ({b.type.shown})."
            raise OptionError(cause, "Cast one of them in a view.", "outcome")
    return _Way(tuple(a.name for a, _ in pairs), tuple(b for _, b in pairs))


def _ways(
    schema: Schema,
    parents: Sequence[Link],
    own: Sequence[Column],
    offered: Sequence[Column],
    entity_oids: Sequence[int],
) -> list[_Way]:
    """The shortest ones."""

    def arriving(links: Sequence[Link]) -> Iterator[tuple[Link, tuple[Column, ...]]]:
        for link in links:
            if link.parent.oid in entity_oids and (key := _all_of(offered, link.parent_columns)):
                yield link, key

    direct = [
        _Way(tuple(c.name for c in _all_of(own, link.child_columns)), key, None, link.parent)
        for link, key in arriving(parents)
    ]
    return list(dict.fromkeys(direct)) or [
        _Way(link.child_columns, key, first, link.parent)
        for first in parents
        for link, key in arriving(schema.links(first.parent))
        if link.child is first.parent and set(link.child_columns) <= set(link.child.readable)
    ]


def _only_way(ways: Sequence[_Way], table: str) -> _Way:
    if len(ways) == 1:
        return ways[0]
    remedy = "Give the outcome's {on}, which maps the events' columns to the source's."
    cause = f"No foreign key leads from {table!r} to the source, directly or through one table."
    if ways:
        routes = (
            f"{way.through.parent.name + '.' if way.through else ''}{', '.join(way.names)}"
            for way in ways
        )
        cause = f"{table!r} refers to the source in several ways: by {' and by '.join(routes)}."
    if any(way.through for way in ways):
        remedy = "Give a view that joins the one you mean, and the outcome's {on}."
    raise OptionError(cause, Message(remedy), "outcome")


def _time(
    own: Sequence[Column], tables: Sequence[Table], parents: Sequence[Link], outcome: Outcome
) -> tuple[TypedColumn, Link | None]:
    """With the link to the parent that has it, if it is not the events' own."""
    times = [column for column in own if column.type.kind in MOMENTS]
    if name := outcome.time_column:
        inherited = [(k.parent.columns[name], k) for k in parents if name in k.parent.columns]
        if len(inherited) == 1 and not _all_of(own, [name]):
            return _checked(inherited[0])
        return _checked((_typed(_named(own, name, repr(outcome.table))), None))
    marked = (_all_of(times, [time.name]) for time in map(creation_time, tables) if time)
    created = list(dict.fromkeys(column for columns in marked for column in columns))
    if len(created) == 1:
        return _typed(created[0]), None
    dated = [(time, link) for link in parents if (time := creation_time(link.parent))]
    if len(dated) == 1 and not created:
        return dated[0]
    if len(times) == 1 and not is_overwritten(_typed(times[0])):
        return _typed(times[0]), None
    names = [repr(c.name) for c in times] + [f"{c.name!r} of {k.parent.name}" for c, k in dated]
    if not names:
        cause = f"{outcome.table!r} has no date or timestamp, so its events have no time."
        raise OptionError(cause, "Give a view that joins or casts one.", "outcome")
    cause = f"It is in doubt when an event of {outcome.table!r} happened."
    raise OptionError(cause, f"Give the outcome's time_column: {' or '.join(names)}.", "outcome")


def _creation(schema: Schema, outcome: Outcome, time: TypedColumn) -> TypedColumn | None:
    """When the rows were made, if that is before their event, as with cancelled_at or a booking."""
    if not outcome.time_column or not outcome.schema:
        return None
    relation = look_up(schema.connection, outcome.schema, outcome.table)
    table = relation and schema.table(relation.oid)
    if not table or time.name not in table.sample or not (created := creation_time(table)):
        return None
    own = table.sample[time.name]
    is_earlier = (table.sample[created.name] + DAY < own).mean() > 0.5
    return created if is_earlier or own.isna().any() else None


def _checked(found: tuple[TypedColumn, Link | None]) -> tuple[TypedColumn, Link | None]:
    if (time := found[0]).type.kind not in MOMENTS:
        cause = f"The outcome's time_column {time.name!r} is {time.type.shown}, not a time."
        raise OptionError(cause, "Cast it to a date or a timestamp in a view.", "outcome")
    return found


def _amount(column: Column) -> str:
    return amount_sql(identifier("event", column.name), _typed(column))


def _summed(own: Sequence[Column], outcome: Outcome) -> str:
    """Exact, so that a sum over a moving window leaves no residue."""
    if outcome.column is None:
        return "1"
    column = _named(own, outcome.column, repr(outcome.table))
    if column.type.kind not in AMOUNTS:
        cause = f"The outcome cannot add up {column.name!r}, which is {column.type.shown}."
        raise OptionError(cause, "Cast it to a number in a view.", "outcome")
    return f"({_amount(column)})::numeric"


def _as_related(
    outcome: Outcome, events: Rows, way: _Way, time: TypedColumn | None
) -> dict[str, object] | None:
    is_view = bool(events.origin and events.origin.relkind not in "rp")
    if way.through or not outcome.schema or not (is_view or outcome.on or outcome.time_column):
        return None
    pairs = zip(way.names, way.entity_key, strict=True)
    on = {name: key.stored_as or key.name for name, key in pairs}
    table = identifier(outcome.schema, outcome.table)
    return {"table": table, "on": on, "time_column": time and time.name}
