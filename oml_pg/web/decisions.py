"""A model's threshold, with what each choice of it gains and costs."""

from typing import Any

import numpy as np
from fastapi import Response

import oml_pg as oml
from oml_pg.metrics.decision import MISTAKES, describe_rule
from oml_pg.report.thresholds import trade_off
from oml_pg.web import charts
from oml_pg.web.models import Shown
from oml_pg.web.requests import PageRequest, Pages, records

pages = Pages()
_LISTED_SHARES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75)


@pages.get("/model/threshold")
def threshold_page(request: PageRequest) -> Response:
    shown = Shown.of(request)
    model, own = shown.model, shown.threshold
    assert own is not None
    chart, top, choices = None, 1.0, []
    if (curve := trade_off(model)) is not None:
        points = {name: curve[["threshold", name]].to_numpy() for name in ("precision", "recall")}
        named = {name.capitalize(): xy.tolist() for name, xy in points.items()}
        chart, top = charts.lines(named, (0, 1), own), curve["threshold"].max()
        near = np.interp(_LISTED_SHARES, curve["flagged"][::-1], curve["threshold"][::-1])
        listed = trade_off(model, [own, *(float(f"{value:.2g}") for value in near)])
        assert listed is not None
        choices = records(listed.drop_duplicates("flagged").sort_values("flagged"))
    rule = describe_rule(model.decision_rule, model.outcome.to_json() if model.outcome else None)
    return shown.render("threshold", chart=chart, top=top, choices=choices, rule=rule)


@pages.post("/model/threshold", form=threshold_page)
def set_threshold(request: PageRequest) -> str:
    shown = Shown.of(request)
    rule: dict[str, Any] = {}
    if request.has_any(MISTAKES):
        rule["costs"] = {name: request.number(name, "A cost") for name in MISTAKES}
    rule["flag_rate"] = request.share("percent", "The share to flag")
    if text := request.text("threshold").strip():
        rule["threshold"] = (
            0.0 if not text.strip("0.") else request.number("threshold", "The threshold")
        )
    model = shown.as_in_form
    oml.set_threshold(model.name, version=model.version, schema=model.schema, **rule)
    return shown.url("/model/threshold", version=None, done="decided")
