"""The tables that an outcome's model would learn from, for people to choose among."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from oml_pg.features.relational.cases import trace_cases
from oml_pg.features.relational.paths import Walk
from oml_pg.features.relational.schema import Schema, Table
from oml_pg.frame.plan import Column, Rows, raw
from oml_pg.frame.types import TIMESTAMPTZ

_FIELDS = ["schema_name", "table", "via_schema", "via", "on", "is_many", "left_out"]


def describe_links(rows: Rows, columns: Sequence[Column]) -> pd.DataFrame:
    """Each table once, by its shortest path. Those that training would leave out come last."""
    with rows.session.transaction() as connection:
        schema = Schema(connection)
        cases = trace_cases(schema, rows, columns, None, None, (), rows.origin)
        now = Column("", raw("pg_catalog.now()"), TIMESTAMPTZ)
        walk = Walk(schema, replace(cases, time=now), None, True, None)
        routes = walk.routes()
    found: dict[Table, tuple[object, ...]] = {}
    for route in routes:
        if (link := route.link) and route.table not in (*found, *cases.stored):
            via = link.child if link.parent is route.table else link.parent
            on = ", ".join(link.child_columns)
            found[route.table] = via.schema, via.name, on, route.hops[-1].many, None
    for table, reason in walk.skipped.items():
        if table not in cases.stored:
            found.setdefault(table, (None, None, None, False, reason))
    listed = [(table.schema, table.name, *facts) for table, facts in found.items()]
    return pd.DataFrame(listed, columns=_FIELDS, dtype=object)
