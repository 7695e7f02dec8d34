"""A model at work: on one row, on a table, and beside rows that may have drifted."""

from typing import Any

from fastapi import Response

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
_DRIFT_ROWS, _DRIFT_CELLS, _LEAST_DRIFT_ROWS = 5000, 100_000, 1000


@pages.get("/model/score")
def row_form(request: PageRequest) -> Response:
    shown = Shown.of(request)
    return shown.render("score", inputs=shown.model.inputs, answer=None)


@pages.post("/model/score", form=row_form)
def score_row(request: PageRequest) -> Response:
    shown = Shown.of(request)
    model, inputs = shown.model, shown.model.inputs
    values = {}
    for place, one in enumerate(inputs):
        typed = request.text(f"value_{place}")
        # Spaces around a value are a slip, unless the model knows the value with them.
        values[one.name] = typed if typed and typed in one.levels else typed.strip() or None
    answer = model.predict_row(values)
    return shown.render("score", inputs=inputs, answer=answer)


@pages.get("/model/apply")
def bulk_form(request: PageRequest) -> Response:
    shown = Shown.of(request)
    return shown.render(
        "apply", tables=records(oml.browse.tables()), source=request.table() or shown.source
    )


@pages.post("/model/apply", form=bulk_form)
def score_table(request: PageRequest) -> str:
    model, destination = Shown.of(request).model, request.text("destination").strip()
    if (source := request.table()) is None or not destination:
        raise OptionError("Choose the rows to score, and name the table for the result.")
    job = oml.submit_apply(
        model.name,
        oml.sync(source[0], table=source[1]),
        destination,
        version=model.version,
        schema=request.text("destination_schema").strip() or None,
        model_schema=model.schema,
        replace=bool(request.text("replace")),
        append=bool(request.text("append")),
    )
    return url("/job", id=job.id)


@pages.get("/model/drift")
def drift_page(request: PageRequest) -> Response:
    shown = Shown.of(request)
    model, source, drift = shown.model, request.table() or shown.source, None

    def measured(schema: str, table: str) -> dict[str, Any]:
        n_rows = max(_LEAST_DRIFT_ROWS, min(_DRIFT_ROWS, _DRIFT_CELLS // len(model.features)))
        sample = oml.browse.peek(oml.sync(schema, table=table), n_rows)
        return {"sample": sample, "features": records(model.drift(sample.frame, max_rows=None))}

    tables, obstacle = records(oml.browse.tables()), None
    try:
        drift = source and request.quickly(lambda: measured(*source))
    except InterruptionError:
        raise
    except (DatabaseError, DataError, NotFoundError, TimeLimitError) as error:
        obstacle = formatting.plain(error)
    return shown.render("drift", tables=tables, source=source, drift=drift, obstacle=obstacle)
