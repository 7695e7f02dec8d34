"""A model at work: on one row, on a table, and beside rows that may have drifted."""

import secrets
from typing import Any

from fastapi import Response
from starlette.datastructures import FormData

import oml_pg as oml
from oml_pg.errors import (
    DatabaseError,
    DataError,
    InterruptionError,
    NotFoundError,
    OptionError,
    TimeLimitError,
)
from oml_pg.web import formatting
from oml_pg.web.models import Shown
from oml_pg.web.requests import PageRequest, Pages, records, url

pages = Pages()
_KEPT_ROWS = 200
_DRIFT_ROWS, _DRIFT_CELLS, _LEAST_DRIFT_ROWS = 5000, 100_000, 1000


@pages.get("/model/score")
def row_form(request: PageRequest) -> Response:
    shown = Shown.of(request)
    inputs, answer = shown.model.inputs, None
    typed = _typed_rows(request).get(request.text("row"))
    values = {one.name: one.spelled((typed or {}).get(one.name, "")) for one in inputs}
    if typed is not None:
        request.form = FormData({f"value_{n}": v or "" for n, v in enumerate(values.values())})
        try:
            answer = shown.model.predict_row(values, at=_as_of(request))
        except (DataError, OptionError) as error:
            request.error = formatting.plain(error)
    return shown.render("score", inputs=inputs, answer=answer, row=secrets.token_hex(8))


@pages.post("/model/score", form=row_form)
def score_row(request: PageRequest) -> str:
    """The values wait here and the address names them, so that Back and Reload work."""
    shown, rows = Shown.of(request), _typed_rows(request)
    key = request.text("row") or secrets.token_hex(8)
    inputs = enumerate(shown.as_in_form.inputs)
    rows[key] = {one.name: request.text(f"value_{place}") for place, one in inputs}
    for old in list(rows)[:-_KEPT_ROWS]:
        rows.pop(old, None)
    return shown.url("/model/score", row=key, at=_as_of(request))


def _as_of(request: PageRequest) -> str | None:
    return request.text("at").strip() or None


def _typed_rows(request: PageRequest) -> dict[str, dict[str, str]]:
    rows: dict[str, dict[str, str]] = request.http.app.state.typed_rows
    return rows


@pages.get("/model/apply")
def bulk_form(request: PageRequest) -> Response:
    shown = Shown.of(request)
    return shown.render(
        "apply", tables=records(oml.browse.tables()), source=request.table() or shown.source
    )


@pages.post("/model/apply", form=bulk_form)
def score_table(request: PageRequest) -> str:
    model = Shown.of(request).as_in_form
    destination = request.destination("destination", model.schema)
    if (source := request.table()) is None or not destination:
        raise OptionError("Choose the rows to score, and name the table for the result.")
    job = oml.submit_apply(
        model.name,
        oml.sync(source[0], table=source[1]),
        destination[1],
        version=model.version,
        schema=destination[0],
        model_schema=model.schema,
        replace=request.text("earlier") == "replace",
        append=request.text("earlier") == "append",
        at=_as_of(request),
    )
    return url("/job", id=job.id)


@pages.get("/model/drift")
def drift_page(request: PageRequest) -> Response:
    shown = Shown.of(request)
    model, source, drift = shown.model, request.table() or shown.source, None

    def measured(schema: str, table: str) -> dict[str, Any]:
        n_rows = max(_LEAST_DRIFT_ROWS, min(_DRIFT_ROWS, _DRIFT_CELLS // len(model.features)))
        sample = oml.browse.peek(oml.sync(schema, table=table), n_rows)
        found = model.drift(sample.frame, max_rows=None, at=_as_of(request))
        return {"sample": sample, "features": records(found)}

    tables, obstacle = records(oml.browse.tables()), None
    try:
        drift = source and request.quickly(lambda: measured(*source))
    except InterruptionError:
        raise
    except (DatabaseError, DataError, NotFoundError, OptionError, TimeLimitError) as error:
        obstacle = formatting.plain(error)
    return shown.render("drift", tables=tables, source=source, drift=drift, obstacle=obstacle)
