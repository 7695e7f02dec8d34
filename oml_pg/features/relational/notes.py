"""Tells the user which times were chosen, and what was left out."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from oml_pg.features.relational.cases import Cases
from oml_pg.features.relational.definitions import (
    has_event_time,
)
from oml_pg.features.relational.paths import Route, Walk
from oml_pg.features.relational.schema import Table
from oml_pg.frame.plan import Column
from oml_pg.frame.types import TIMESTAMPTZ


def path_notes(walk: Walk, routes: Sequence[Route]) -> Iterator[str]:
    used = {route.table for route in routes}
    dated = {}
    for route in routes:
        hop = route.hops[-1]
        source = hop.dated_by or hop
        if source.time:
            dated[
                f"{hop.table} by {source.table + '.' if hop.dated_by else ''}{source.time.name}"
            ] = 1
    if dated:
        yield f"Related rows count once their time has passed: {_some(dated)}."
    if timeless := [r.table.name for r in routes if _is_timeless(r, walk.cases)]:
        tables = dict.fromkeys(timeless)
        yield f"All rows of {_some(tables)} count, even later ones: none has a time."
    if walk.cases.time and (zoned := _differing_in_zone(routes, walk.cases.time)):
        yield f"Of the cases' time and {_some(zoned)}, a time without a zone is read as UTC."
    by_reason: dict[str, list[str]] = {}
    for table, reason in walk.skipped.items():
        if table not in used:
            by_reason.setdefault(reason, []).append(table.name)
    for reason, names in by_reason.items():
        yield f"Skipped {_some(names)}: {reason}."
    for table, reason in walk.costly.items():
        yield f"Skipped a path to {table.name}: {reason}."


def _is_timeless(route: Route, cases: Cases) -> bool:
    return bool(cases.time) and route.hops[-1].many and not has_event_time(route.hops)


def _differing_in_zone(routes: Sequence[Route], time: Column) -> list[str]:
    has_zone = time.type == TIMESTAMPTZ
    hops = [hop.dated_by or hop for route in routes for hop in route.hops if hop.many]
    times = [(hop.table, hop.time) for hop in hops if hop.time]
    return sorted(
        {f"{table}.{c.name}" for table, c in times if (c.type == TIMESTAMPTZ) != has_zone}
    )


def future_notes(
    future: Mapping[Table, Mapping[str, str]], keys: Mapping[Table, Collection[str]]
) -> Iterator[str]:
    for table, reasons in future.items():
        for reason in dict.fromkeys(reasons.values()):
            unread = {*keys[table], *table.primary_key}
            names = [n for n in table.columns if reasons.get(n) == reason and n not in unread]
            if names:
                yield f"Left out {_some(names)} of {table.name}: {reason}."


def _some(names: Collection[str], most: int = 20) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(list(names)[:most]) + more
