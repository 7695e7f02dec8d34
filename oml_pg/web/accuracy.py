"""How well a model does on a table's segments, and on the labels that came after its scores."""

import threading
import warnings
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from fastapi import Response

import oml_pg as oml
from oml_pg.db.quoting import identifier
from oml_pg.errors import OptionError, TransientError
from oml_pg.frame.typed import Number
from oml_pg.scoring.evaluation import Evaluation
from oml_pg.web import charts, formatting
from oml_pg.web.models import Shown
from oml_pg.web.requests import PageRequest, Pages, records

pages = Pages()
_PERIODS = {name: name.capitalize() for name in ("hour", "day", "week", "month", "quarter", "year")}
_OTHER_METRICS = ("accuracy", "precision", "recall", "neg_mean_absolute_error", "r2")
_MOST_VALUES, _RANGE = 20, "oml_range"
_listening = threading.Lock()


@pages.get("/model/segments")
def segments_page(request: PageRequest) -> Response:
    shown = Shown.of(request)
    model, source, by = shown.model, request.table() or shown.source, request.text("by")

    def measured(schema: str, table: str) -> dict[str, Any]:
        frame = oml.sync(schema, table=table)
        found: dict[str, Any] = {"names": frame.columns}
        if by in frame.columns:
            sample = oml.browse.peek(frame)
            evaluation, found["segments"] = _by_segment(model, sample.frame, by)
            wanted = dict.fromkeys((model.metric, *_OTHER_METRICS))
            found |= {"sample": sample, "overall": evaluation.metrics}
            found["metrics"] = [name for name in wanted if name in evaluation.metrics]
        return found

    result = _attempt(request, lambda: measured(*source)) if source else {}
    if source and result.get("obstacle") and by:  # Another column may do.
        result["found"] = _attempt(request, lambda: {"names": _names(*source)})["found"]
    tables = records(oml.browse.tables())
    return shown.render("segments", tables=tables, source=source, by=by, result=result)


def _by_segment(
    model: oml.Model, frame: oml.DataFrame, by: str
) -> tuple[Evaluation, list[dict[str, Any]]]:
    """An amount with many values is divided at its quintiles. A code is not."""
    column, ranges = frame[by], {}
    is_amount = isinstance(column, oml.Float) or any(
        one.name == by and not one.levels for one in model.inputs
    )
    if is_amount and isinstance(column, Number) and column.nunique() > _MOST_VALUES:
        edges = sorted(set(column.describe([0.2, 0.4, 0.6, 0.8])["min":"max"]))
        shown = [formatting.measurement(edge, min(np.diff(edges))) for edge in edges]
        ranges = dict(enumerate(f"over {low}, up to {high}" for low, high in pairwise(shown)))
        ranges[0] = f"{shown[0]} to {shown[1]}"
        bins = column.cut(edges, labels=False, include_lowest=True)
        frame = frame.concat({_RANGE: bins})
    evaluation = model.evaluate(frame, by=_RANGE if ranges else by)
    assert evaluation.segments is not None
    rows = records(evaluation.segments)
    return evaluation, [row | {by: ranges.get(row[_RANGE])} for row in rows] if ranges else rows


def _names(schema: str, table: str) -> list[str]:
    return oml.sync(schema, table=table).columns


@pages.get("/model/performance")
def performance_page(request: PageRequest) -> Response:
    shown = Shown.of(request)
    model, scores, labels = shown.model, request.table("scores"), request.table("labels")

    if (period := request.text("period") or "week") not in _PERIODS:
        raise OptionError("Choose a period from the list.")

    def measured(score_table: str) -> dict[str, Any]:
        every = oml.performance(
            model.name,
            score_table,
            labels and identifier(*labels),
            period=period,
            target=request.text("target") or None,
            case_id=request.text("case_id") or None,
            label_case_id=request.text("label_case_id") or None,
            label_time=request.text("label_time") or None,
            schema=model.schema,
        )
        metrics = list(dict.fromkeys(every.dropna(subset="value")["metric"]))
        wanted = (request.text("metric"), model.metric, "accuracy", *metrics)
        metric = next((name for name in wanted if name in metrics), None)
        rows = records(every[every["metric"] == metric].sort_values(["period", "version"]))
        return {"rows": rows, "metrics": metrics, "metric": metric, "chart": _over_time(rows)}

    result = _attempt(request, lambda: measured(identifier(*scores))) if scores else {}
    tables = records(oml.browse.tables())
    return shown.render("performance", tables=tables, periods=_PERIODS, result=result)


def _over_time(rows: list[dict[str, Any]]) -> charts.Lines | None:
    """Errors are drawn as they are shown, which is positive."""
    if len({row["period"] for row in rows}) < 2:
        return None
    sign = -1 if rows[0]["metric"].startswith("neg_") else 1
    return charts.lines(
        {
            name: [(r["period"].timestamp(), sign * r[key]) for r in rows if r[key] is not None]
            for name, key in (("Measured", "value"), ("Promised by training", "promised"))
        }
    )


def _attempt(request: PageRequest, work: Callable[[], object]) -> dict[str, Any]:
    """What was `found` with its `warnings`, or the `obstacle`. Neither, if it takes long."""
    # Catching warnings is not safe in threads.
    with _listening, warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always", UserWarning)
        try:
            found = request.quickly(work)
        except TransientError:
            raise
        except oml.Error as error:
            return {"found": None, "obstacle": formatting.plain(error)}
    said = [str(one.message) for one in heard if one.category is UserWarning]
    return {"found": found, "warnings": list(dict.fromkeys(said)), "is_slow": found is None}
