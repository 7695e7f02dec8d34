"""The tables, and one table's profile."""

from typing import Any

from fastapi import Response

import oml_pg as oml
from oml_pg.errors import NotFoundError
from oml_pg.web.requests import PAGE_SIZE, PageRequest, Pages, records

pages = Pages()
_COLUMNS_A_PAGE = 24


@pages.get("/")
def table_list(request: PageRequest) -> Response:
    skipped = (request.page - 1) * PAGE_SIZE
    found = records(
        oml.browse.tables(request.text("search").strip(), limit=PAGE_SIZE + 1, offset=skipped)
    )
    return request.render("tables", tables=found[:PAGE_SIZE], has_more=len(found) > PAGE_SIZE)


@pages.get("/table")
def table_profile(request: PageRequest) -> Response:
    if (named := request.table()) is None:
        raise NotFoundError("The address names no table.")
    schema, table = named

    def profiled() -> dict[str, Any]:
        frame = oml.sync(schema, table=table)
        names, has_more = request.page_of(frame.columns, _COLUMNS_A_PAGE)
        if not names:
            raise NotFoundError("The table has no more columns.")
        sample = oml.browse.peek(frame[list(names)])
        return {
            "columns": records(oml.browse.profile(sample.frame)),
            "n_columns": len(frame.columns),
            "sample": sample,
            "has_more": has_more,
        }

    listed = records(oml.browse.tables(f"{schema}.{table}"))
    about = next((row for row in listed if (row["schema_name"], row["table"]) == named), None)
    found = request.quickly(profiled)
    return request.render("table", schema=schema, table=table, about=about, profile=found)
