"""From the option `related` to the candidate features, and notes on how they were chosen."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

from oml_pg.db.connection import Connection, fetch_row
from oml_pg.db.install import require_catalog
from oml_pg.db.quoting import identifier
from oml_pg.errors import DataError, Message, OptionError
from oml_pg.features.relational.candidates import Offer
from oml_pg.features.relational.cases import Cases, trace_cases
from oml_pg.features.relational.cost import (
    MOST_PAIRS,
    PAIRS_A_ROW,
    count_pairs,
    most_cases_of_a_key,
)
from oml_pg.features.relational.declared import declare
from oml_pg.features.relational.definitions import (
    MAX_FEATURES,
    Path,
    RelatedFeatures,
    TypedColumn,
    referring_columns,
    stem_of,
)
from oml_pg.features.relational.future import (
    counting_columns,
    following_columns,
    overwritten_columns,
    rewritten_columns,
    settling_columns,
)
from oml_pg.features.relational.notes import future_notes, path_notes
from oml_pg.features.relational.option import MAX_PATHS, listed_tables
from oml_pg.features.relational.paths import LIST_TABLES, Route, Walk
from oml_pg.features.relational.schema import Schema, Table
from oml_pg.features.relational.sql import DAY, case_time
from oml_pg.features.relational.tables import cases_sql
from oml_pg.features.relational.times import change_time
from oml_pg.features.relational.tracking import tracking_columns
from oml_pg.frame.plan import Column, Relation, Rows, raw, render
from oml_pg.frame.relations import look_up
from oml_pg.frame.types import MOMENTS, NUMBERS

_ROUND_WINDOWS = [60, 600, 3600, 6 * 3600, *(DAY * n for n in (1, 7, 30, 90, 365))]


@dataclass(frozen=True)
class RelatedPlan:
    related: RelatedFeatures
    notes: list[str]


def plan_related(
    connection: Connection,
    rows: Rows,
    columns: Sequence[Column],
    related: object,
    time_column: str | None = None,
    gap: float | None = None,
    window: float | None = None,
    *,
    target: str | None = None,
    excluded: Collection[str] = (),
    kept: Collection[str] = (),
    entity: Relation | None = None,
    also: Mapping[str, object] | None = None,
    most: int = MAX_FEATURES,
) -> RelatedPlan:
    """Up to `most` candidates for `rows`, which must be the user's own and no scratch copy.

    `gap` and the label's `window` are in seconds, or in the units of a numeric time. Without a
    gap, the target of the table's earlier rows is not read; nor ever the columns `excluded`.
    A column that is `kept`, as "orders.status", is read although it seems to change later.
    With `entity`, the rows may be any query that has that table's columns, such as an outcome's.
    `also` is a join that counts beside the foreign keys, if those are followed.
    """
    require_catalog(rows.session)
    schema, entries, notes = Schema(connection), listed_tables(related), list[str]()
    follows_keys = entries is None
    entries = listed_tables(also) if follows_keys and also else entries
    cases = trace_cases(schema, rows, columns, time_column, target, excluded, entity)
    if cases.time and cases.time.type.kind not in MOMENTS | NUMBERS:
        cause = Message("{related} needs a {time_column} that is a date, a timestamp or a number.")
        raise OptionError(cause)
    if cases.labels and not schema.links(cases.labels) and not any(e.on for e in entries or ()):
        schema.declared += schema.links_by_name(cases.labels)
        notes += [
            f"{k.child.name} has no foreign key, so {k.child_columns[0]} is taken to refer to "
            f"{k.parent.name}."
            for k in schema.declared
        ]
    named = None if entries is None else declare(schema, cases, entries)
    walk = Walk(schema, cases, named, follows_keys, gap)
    routes = _affordable(walk, walk.routes())
    _require_reached(walk, routes)
    time = TypedColumn(cases.time_name, cases.time.type) if cases.time else None
    keys = {route.table: _linked_columns(schema, route.table) for route in routes}
    future = {
        table: {name: why for name, why in found.items() if f"{table.name}.{name}" not in kept}
        for table, found in _holding_the_future(walk, routes).items()
    }
    withheld = {route: {*_withheld(walk, route), *future.get(route.table, ())} for route in routes}
    for route in routes:
        if key := _overwritten_key(schema, route, future):
            withheld[route] = set(route.table.columns)
            notes.append(f"Left out {route.table.name} by {key}: that key may have been changed.")
    offer = Offer(
        time, window or gap or _usual_step(connection, cases), keys, withheld, cases.labels
    )
    features = offer.features(routes, [c.name for c in cases.columns], min(most, MAX_FEATURES))
    used = {feature.hops for feature in features}
    notes += path_notes(walk, [route for route in routes if route.hops in used])
    notes += future_notes(future, keys)
    return RelatedPlan(RelatedFeatures(tuple(features), bool(time), time), notes)


def related_table_names(connection: Connection, relation: Relation) -> list[str]:
    """The readable tables that a foreign key links to `relation`."""
    schema = Schema(connection)
    ends = [t for k in schema.links(schema.table(relation.oid)) for t in (k.child, k.parent)]
    return sorted({t.name for t in ends if t.oid != relation.oid and t.readable and not t.is_ours})


def missing_indexes(connection: Connection, related: RelatedFeatures) -> list[str]:
    """A CREATE INDEX for each join that would scan a table to score one row."""
    schema, statements = Schema(connection), dict[str, None]()
    for hop in dict.fromkeys(hop for feature in related.features for hop in feature.hops):
        relation, names = look_up(connection, hop.schema, hop.table), [c.name for c, _ in hop.on]
        if relation is None or relation.relkind not in "rpm":
            continue
        if not any(key[0] in names for key, _, _ in schema.table(relation.oid).indexes):
            statements[f"CREATE INDEX ON {hop.sql} ({', '.join(map(identifier, names))})"] = None
    return list(statements)


def _affordable(walk: Walk, routes: Sequence[Route]) -> list[Route]:
    connection, cases = walk.schema.connection, walk.cases
    time = case_time(*cases.time.value) if cases.time else None
    repeats = cache(lambda n_keys, query: most_cases_of_a_key(connection, n_keys, query))
    stems = dict.fromkeys((stem_of(route.hops) for route in routes), False)
    if (n_near := len({stem_of(r.hops) for r in routes if r.depth <= 1})) > MAX_PATHS:
        cause = Message(
            "{related} finds {} related tables, and takes at most {}.", n_near, MAX_PATHS
        )
        raise OptionError(cause, LIST_TABLES)

    def is_affordable(stem: Path) -> bool:
        query = cases_sql([key for _, key in stem[0].on], cases.rows, cases.columns, time)
        # Going down along keys, a row meets only the cases of one entity.
        is_downward = all(hop.many for hop in stem) and not walk.schema.has_loose_join
        if is_downward and repeats(len(stem[0].on), query) <= PAIRS_A_ROW:
            return True
        pairs, table = count_pairs(connection, stem, query), walk.schema.table_of(stem[-1])
        if pairs <= max(MOST_PAIRS, PAIRS_A_ROW * table.estimated_rows):
            return True
        way = " and ".join(map(referring_columns, stem))
        walk.costly[table] = f"by {way}, its rows would be read {pairs:,.0f} times"
        return False

    for number, stem in enumerate(stems):
        if number < MAX_PATHS:
            stems[stem] = not stem[-1].many or is_affordable(stem)
        else:
            reason = f"only the nearest {MAX_PATHS} paths are followed"
            walk.skipped.setdefault(walk.schema.table_of(stem[-1]), reason)
    return [route for route in routes if stems[stem_of(route.hops)]]


def _require_reached(walk: Walk, routes: Sequence[Route]) -> None:
    reached = {route.table for route in routes}
    join = Message(
        "Declare a join, as in {related=}.", related=[{"table": "t", "on": {"its_key": "id"}}]
    )
    for table in walk.named or ():
        if table in reached or table in walk.cases.stored:
            continue
        if reason := walk.costly.get(table) or walk.skipped.get(table):
            raise DataError(Message("{related} cannot use {}: {}.", table.name, reason))
        cause = Message("No foreign keys lead to {} of {related} within two hops.", table.name)
        raise OptionError(cause, join)


def _linked_columns(schema: Schema, table: Table) -> set[str]:
    links = schema.links(table)
    ends = [(k.child, k.child_columns) for k in links] + [
        (k.parent, k.parent_columns) for k in links
    ]
    return {name for end, names in ends if end is table for name in names}


def _withheld(walk: Walk, route: Route) -> set[str]:
    """The columns at a path's end that may hold the answer."""
    cases, table, hop = walk.cases, route.table, route.hops[-1]
    withheld = set(table.columns) - set(cases.inputs) if table is cases.labels else set()
    if cases.target and cases.target[0] is table:
        is_known_later = table is cases.labels and hop.time and walk.gap is not None
        withheld = withheld - {cases.target[1]} if is_known_later else withheld | {cases.target[1]}
    if cases.time and cases.time.type.kind not in MOMENTS:
        # Nothing tells whether a date lies before such a case.
        withheld |= {name for name, column in table.columns.items() if column.type.kind in MOMENTS}
    return withheld


def _holding_the_future(walk: Walk, routes: Sequence[Route]) -> dict[Table, dict[str, str]]:
    """By table and column, why its value may be from after the cases' times."""
    schema, cases = walk.schema, walk.cases
    if cases.time is None or cases.time.type.kind not in MOMENTS:
        return {}
    earliest = render(cases.rows.select(raw(f"min({case_time(*cases.time.value)})")))
    first_case = cache(lambda: fetch_row(schema.connection, earliest)[0] or 0.0)
    found = {route.table: overwritten_columns(route.table) for route in routes}
    entities = {r.table for r in routes if r.depth == 0 and not r.hops[-1].many}
    # The source's earlier rows wait for the gap, and are read as the cases' own are.
    read = [r for r in routes if r.table is not cases.labels or not any(h.many for h in r.hops)]
    for table in dict.fromkeys(route.table for route in read):
        found[table] |= tracking_columns(schema, table, table in entities)
    for table, time in dict.fromkeys((route.table, route.hops[-1].time) for route in read):
        found[table] = settling_columns(table, time) | found[table] | following_columns(table, time)
        found[table] |= counting_columns(table, time)
        if change_time(table):
            found[table] |= rewritten_columns(table, first_case(), time)
    return found


def _overwritten_key(
    schema: Schema, route: Route, future: Mapping[Table, Collection[str]]
) -> str | None:
    """A key on the way to a parent that may have referred to another row at the time."""
    for before, hop in pairwise(route.hops):
        table = schema.table_of(before)
        for _, key in () if hop.many else hop.on:
            if key.name in future.get(table, ()) and key.name not in table.primary_key:
                return f"{table.name}.{key.name}"
    return None


def _usual_step(connection: Connection, cases: Cases) -> float:
    """In place of the label's window: the time between the cases' dates, or a 24th of them all."""
    if cases.time is None:
        return 1.0
    times = render(cases.rows.select(raw(case_time(*cases.time.value)).label("t")).distinct())
    step = "(max(t) - min(t)) / nullif(least(count(t) - 1, 24), 0)"
    (length,) = fetch_row(connection, f"SELECT {step} FROM ({times}) AS times")
    if cases.time.type.kind not in MOMENTS:
        return float(f"{length or 1:.1g}")
    length = length or 30 * DAY
    return float(min(_ROUND_WINDOWS, key=lambda round: max(round / length, length / round)))
