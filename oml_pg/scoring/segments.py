"""A model's metrics for each segment of a frame, computed in the database."""

from collections.abc import Sequence

import pandas as pd

from oml_pg.db.quoting import literal
from oml_pg.errors import invalid_option
from oml_pg.frame.dataframe import find_column, find_columns
from oml_pg.frame.fetch import fetch_frame
from oml_pg.frame.plan import Column, render
from oml_pg.frame.proxy import Proxy, plan_of
from oml_pg.frame.relations import query_rows
from oml_pg.frame.types import Kind
from oml_pg.metrics.table import METRICS
from oml_pg.scoring.queries import Scorer


def segment_columns(scorer: Scorer, x: Proxy, by: str | Sequence[str]) -> list[Column]:
    """Refuses bad names and too many segments, before any row is scored."""
    names = list(by) if isinstance(by, list | tuple) else [by]
    if not names or not all(isinstance(name, str) for name in names):
        raise invalid_option("by", "takes a column's name or a list of names, as strings")
    (rows, columns), target = plan_of(x), scorer.predictor.target
    found = find_columns(columns, list(dict.fromkeys(map(str, names))))
    for column in found:
        if column.name in ("n_rows", *METRICS):
            fault = f"names {column.name!r}, which is a column of the result too. Rename it"
            raise invalid_option("by", fault)
        if column.type.kind is Kind.JSON:
            fault = f"names {column.name!r}, which holds JSON. Take one of its keys in a view"
            raise invalid_option("by", fault)
    labelled = rows.where(target.is_labelled(find_column(columns, target.column)))
    query = render(labelled.select(*(column.expression for column in found)))
    scorer.session.query("SELECT oml.require_few_segments(%s)", [query])
    return list(found)


def segment_metrics(
    scorer: Scorer, x: Proxy, by: Sequence[Column], metrics: Sequence[str]
) -> pd.DataFrame:
    """In the order of the segments' values, with NULL last."""
    call = scorer.metrics_call(x, f"ROW({', '.join(column.sql for column in by)})")
    fields = {f"f{place}": column.type.sql for place, column in enumerate(by, 1)}
    values = (
        f"max(value) FILTER (WHERE metric = {literal(name)}) AS m{place}"
        for place, name in enumerate(metrics)
    )
    query = (
        f"SELECT {', '.join(fields)}, n_rows, {', '.join(values)} FROM {call},"
        f" pg_catalog.jsonb_to_record(segment) AS ({', '.join(map(' '.join, fields.items()))})"
        f" GROUP BY segment, n_rows, {', '.join(fields)} ORDER BY {', '.join(fields)}"
    )
    rows = query_rows(scorer.session, f"({query})")
    table = fetch_frame(rows, rows.source_columns)
    return table.set_axis([*(column.name for column in by), "n_rows", *metrics], axis="columns")
