"""What a model relies on, and how each column acts."""

from typing import Any

import pandas as pd
from fastapi import Response

import oml_pg as oml
from oml_pg.errors import DataError, NotFoundError, OptionError
from oml_pg.web import charts, formatting
from oml_pg.web.models import Shown
from oml_pg.web.requests import PageRequest, Pages, records

pages = Pages()
_COLUMNS_A_PAGE, _MOST_CLASSES = 20, 100


@pages.get("/model/explain")
def explanation_page(request: PageRequest) -> Response:
    shown = Shown.of(request)
    model, effect, obstacle = shown.model, None, None
    importance = records(model.importance)
    column = request.text("column") or next((row["variable"] for row in importance), None)
    classes = list(map(str, model.classes)) if len(model.classes) > 2 else []
    label = request.text("label") or next(iter(classes), None)
    try:
        effect = column and request.quickly(lambda: _drawn(_effect(shown, column, label)))
    except (OptionError, DataError, NotFoundError) as error:
        obstacle = formatting.plain(OptionError(error.cause))
    listed, has_more = request.page_of(importance, _COLUMNS_A_PAGE)
    return shown.render(
        "explain",
        importance=listed,
        largest=importance[0]["importance"] if importance else 0,
        total=sum(row["importance"] for row in importance),
        has_more=has_more,
        column=column,
        classes=classes[:_MOST_CLASSES],
        label=label or model.positive,
        effect=effect,
        obstacle=obstacle,
    )


def _effect(shown: Shown, column: str, label: str | None) -> pd.DataFrame:
    """As it was stored, or else on a sample, which does not take a scan of the table."""
    rows = None
    if column not in shown.model.leading_effects and (source := shown.source):
        rows = oml.browse.peek(oml.sync(source[0], table=source[1])).frame
    return shown.model.effects(column, rows, label=label)


def _drawn(effect: pd.DataFrame) -> dict[str, Any]:
    """A line over numbers or times, and else a bar for each value."""
    values, outputs = effect["value"], effect["mean_output"]
    drawn = {"rows": records(effect), "low": outputs.min(), "high": outputs.max(), "chart": None}
    if values.dtype.kind in "iufM" and values.notna().sum() > 2:
        known = effect[values.notna()].sort_values("value")
        points = list(zip(pd.to_numeric(known["value"]), known["mean_output"], strict=True))
        low, high = known["value"].iloc[[0, -1]].tolist()
        ends = formatting.ends(low, high, None if values.dtype.kind == "M" else (high - low) / 20)
        drawn |= {"chart": charts.lines({"": points}), "ends": ends}
    return drawn
