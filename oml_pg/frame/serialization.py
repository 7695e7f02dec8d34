"""A frame as JSON, from which another process can make it again later."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from oml_pg.db.session import Session
from oml_pg.frame.dataframe import DataFrame, find_columns
from oml_pg.frame.plan import render
from oml_pg.frame.proxy import Proxy, plan_of
from oml_pg.frame.relations import query_rows, relation_rows
from oml_pg.frame.sources import source_frame

FrameSpec = dict[str, Any]


def spec_of(frame: Proxy, named: Collection[str] = ()) -> FrameSpec | None:
    """None if the frame reads something that ends with this process, such as a pushed table.

    `named` are columns with a role, which may be the source's without being the frame's.
    """
    rows, columns = plan_of(frame)
    if rows.keeps_alive:
        return None
    as_stored = [(c.name, c.sql) for c in columns] == [(c.name, c.sql) for c in rows.source_columns]
    if rows.origin and as_stored and not rows.steps:
        return {"schema": rows.origin.schema, "table": rows.origin.name}
    shown = [column.name for column in columns]
    extra = [*rows.key_columns, *(c for c in rows.source_columns if c.name in named)]
    hidden = {column.name: column for column in extra if column.name not in shown}
    return {
        "query": render(rows.select_columns([*columns, *hidden.values()])),
        "columns": shown,
        "extra": list(hidden),
        "key": list(rows.primary_key),
    }


def frame_from(session: Session, spec: FrameSpec) -> DataFrame:
    if "table" in spec:
        rows = relation_rows(session, spec["schema"], spec["table"])
        return source_frame(rows, spec.get("upper_case", False))
    rows = query_rows(session, f"({spec['query']})")
    key = find_columns(rows.source_columns, spec["key"])
    rows = replace(rows, key=tuple(key), primary_key=tuple(spec["key"]))
    return DataFrame(rows, find_columns(rows.source_columns, spec["columns"]))
