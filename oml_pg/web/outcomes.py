"""The fields of the question "what will happen": its events, and the related tables."""

from collections.abc import Mapping
from typing import Any

import oml_pg as oml
from oml_pg.db.quoting import identifier
from oml_pg.errors import OptionError
from oml_pg.web.requests import PageRequest, records, table_key


def choices(request: PageRequest, frame: oml.DataFrame) -> dict[str, Any]:
    links = _links(frame)
    children = [(link["schema_name"], link["table"]) for link in links if link["is_many"]]
    events = request.table("events") or next(iter(children), None)
    columns = records(oml.browse.columns(oml.sync(events[0], table=events[1]))) if events else []
    return {
        "links": links,
        "tree": _tree(links),
        "tables": records(oml.browse.tables()),
        "events": events,
        "event_columns": columns,
        "is_linked": events in children,
    }


def _links(frame: oml.DataFrame) -> list[dict[str, Any]]:
    """Each with the name that the option `related` takes."""
    found = records(oml.browse.links(frame))
    return [link | {"name": identifier(link["schema_name"], link["table"])} for link in found]


def _tree(links: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Each table `below` the one that leads to it, which is listed before it."""
    top, below = list[dict[str, Any]](), dict[tuple[str, str], list[dict[str, Any]]]()
    for link in links:
        if not link["left_out"]:
            own = list[dict[str, Any]]()
            below.get((link["via_schema"], link["via"]), top).append(link | {"below": own})
            below[link["schema_name"], link["table"]] = own
    return top


def options(request: PageRequest, frame: oml.DataFrame) -> dict[str, Any]:
    """`outcome` and `related`."""
    if (events := request.table("events")) is None:
        raise OptionError("Choose the table of events.")
    own, theirs = request.text("event_key"), request.text("entity_key")
    if bool(own) != bool(theirs):
        raise OptionError("Choose both of the columns that link the events to this table.")
    measure, time = request.text("measure", "any"), request.text("event_time") or None
    if measure == "sum" and not request.text("column"):
        raise OptionError("Choose the column to add up.")
    join: dict[str, Any] = {"on": {own: theirs}} if own else {}
    join |= {"time_column": time} if time else {}
    outcome = oml.outcome(
        oml.sync(events[0], table=events[1]),
        request.text("within").strip(),
        measure,
        column=request.text("column") if measure == "sum" else None,
        entities=request.text("entities") or "active",
        **join,
    )
    offered = [link["name"] for link in _links(frame) if not link["left_out"]]
    ticked = [name for name in offered if name in request.texts("related")]
    if ticked == offered or not request.text("lists_related"):
        return {"outcome": outcome}
    # A list takes the place of all foreign keys, so it must repeat how the events join.
    name = identifier(*events)
    related: list[object] = [one for one in ticked if one != name]
    if name in ticked or (own and name not in offered):
        related.append({"table": name, **join} if join else name)
    return {"outcome": outcome, "related": related or False}


def fields(given: Mapping[str, Any]) -> dict[str, Any]:
    """The other way round, from a job's options."""
    outcome, related = given["outcome"], given.get("related")
    own, theirs = next(iter((outcome.get("on") or {}).items()), (None, None))
    found = {name: outcome.get(name) for name in ("within", "measure", "column", "entities")}
    found |= {"event_key": own, "entity_key": theirs, "event_time": outcome.get("time_column")}
    found["events"] = outcome.get("schema") and table_key(outcome["schema"], outcome["table"])
    if related is False or isinstance(related, list):
        names = [one["table"] if isinstance(one, dict) else one for one in related or ()]
        found |= {"related": names, "lists_related": "yes"}
    return found


def is_lost(outcome: Mapping[str, Any]) -> bool:
    """Whether it has more than the fields can hold."""
    return len(outcome.get("on", ())) > 1 or "query" in outcome or "created_column" in outcome
