"""The tables, and one table's profile and rows."""

import math
from collections.abc import Generator
from itertools import chain
from typing import Any

from fastapi import Response
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

import oml_pg as oml
from oml_pg.errors import NotFoundError, TimeLimitError
from oml_pg.web import formatting
from oml_pg.web.requests import PAGE_SIZE, PageRequest, Pages, attachment, records

pages = Pages()
_COLUMNS_A_PAGE, _COLUMNS_OF_ROWS = 24, 100
_SAMPLED_ROWS, _MOST_PROFILED_WHOLE = 5000, 20_000
_MOST_COUNTED, _COUNTING_SECONDS = 2_000_000, 0.25


@pages.get("/")
def table_list(request: PageRequest) -> Response:
    skipped = (request.page - 1) * PAGE_SIZE
    found = records(
        oml.browse.tables(request.text("search").strip(), limit=PAGE_SIZE + 1, offset=skipped)
    )
    return request.render("tables", tables=found[:PAGE_SIZE], has_more=len(found) > PAGE_SIZE)


@pages.get("/table")
def table_profile(request: PageRequest) -> Response:
    schema, table = _named(request)
    about = _listed(schema, table)

    def profiled() -> dict[str, Any]:
        frame = oml.sync(schema, table=table)
        names, has_more = request.page_of(frame.columns, _COLUMNS_A_PAGE)
        if not names:
            raise NotFoundError("The table has no more columns.")
        is_small = (about.get("estimated_rows") or 0) <= _MOST_PROFILED_WHOLE
        n_rows = _MOST_PROFILED_WHOLE if is_small else _SAMPLED_ROWS
        sample = oml.browse.peek(frame[list(names)], n_rows)
        return {
            "columns": records(oml.browse.profile(sample.frame)),
            "n_columns": len(frame.columns),
            "sample": sample,
            "has_more": has_more,
        }

    found = request.quickly(profiled)
    return request.render("table_profile", schema=schema, table=table, about=about, profile=found)


@pages.get("/table/rows")
def table_rows(request: PageRequest) -> Response:
    schema, table = _named(request)
    found = request.quickly(lambda: page_of_rows(request, oml.sync(schema, table=table)))
    about, size = _listed(schema, table), found and size_of(schema, table)
    return request.render(
        "table_rows", schema=schema, table=table, about=about, found=found, size=size
    )


def page_of_rows(request: PageRequest, frame: oml.DataFrame) -> dict[str, Any]:
    """What the macro `rows` shows. With `lead`, the sorted column and the prediction come first."""
    order, names, half = _order(request), frame.columns, _COLUMNS_OF_ROWS // 2
    # The scores come after the columns that a score table carries.
    shown = names if len(names) <= _COLUMNS_OF_ROWS else [*names[:half], *names[-half:]]
    first = [order["sort"], "prediction"] if request.text("lead") else []
    if order["sort"] not in shown:
        first.insert(0, order["sort"])
    shown = list(dict.fromkeys([*(name for name in first if name in names), *shown]))
    rows = oml.browse.rows(frame[shown], PAGE_SIZE + 1, (request.page - 1) * PAGE_SIZE, **order)
    return {
        "columns": records(oml.browse.columns(frame[shown])),
        "n_columns": len(names),
        "rows": rows.head(PAGE_SIZE).to_numpy().tolist(),
        "has_more": len(rows) > PAGE_SIZE,
    }


@pages.get("/table/csv")
def table_as_csv(request: PageRequest) -> Response:
    schema, table = _named(request)
    return download(request, oml.sync(schema, table=table), table)


def download(request: PageRequest, frame: oml.DataFrame, name: str) -> Response:
    blocks = oml.browse.csv(frame, **_order(request))
    # The query starts here, so that a refusal is a page and not an empty file.
    with oml.browse.time_limit(math.inf):
        return _Download(next(blocks), blocks, f"{name}.csv")


class _Download(StreamingResponse):
    def __init__(self, first: bytes, rest: Generator[bytes], name: str) -> None:
        super().__init__(chain([first], rest), headers=attachment(name), media_type="text/csv")
        self._rest = rest

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            self._rest.close()  # A download that is given up must not keep its table locked.


def size_of(schema: str, table: str) -> str | None:
    """Its rows: counted if that is quick, and else estimated."""
    estimate = _listed(schema, table).get("estimated_rows")
    if (estimate or 0) <= _MOST_COUNTED:
        try:
            with oml.browse.time_limit(_COUNTING_SECONDS):
                return formatting.counted(len(oml.sync(schema, table=table)), "row")
        except TimeLimitError:
            pass
    return f"about {formatting.counted(estimate, 'row')}" if estimate else None


def _named(request: PageRequest) -> tuple[str, str]:
    if (named := request.table()) is None:
        raise NotFoundError("The address names no table.")
    return named


def _listed(schema: str, table: str) -> dict[str, Any]:
    listed = records(oml.browse.tables(f"{schema}.{table}"))
    return next((r for r in listed if (r["schema_name"], r["table"]) == (schema, table)), {})


def _order(request: PageRequest) -> dict[str, Any]:
    return {"sort": request.text("sort") or None, "descending": bool(request.text("descending"))}
