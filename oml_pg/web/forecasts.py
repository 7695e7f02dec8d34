"""A forecaster's forecasts."""

from fastapi import Response

import oml_pg as oml
from oml_pg.errors import NotFoundError
from oml_pg.web.models import Shown
from oml_pg.web.requests import PageRequest, Pages, url
from oml_pg.web.tables import download, page_of_rows

pages = Pages()


@pages.get("/model/forecasts")
def forecasts_page(request: PageRequest) -> Response:
    shown = Shown.of(request)
    found = request.quickly(lambda: page_of_rows(request, _forecasts(shown)))
    return shown.render("forecasts", found=found)


@pages.get("/model/forecasts/csv")
def forecasts_as_csv(request: PageRequest) -> Response:
    shown = Shown.of(request)
    return download(request, _forecasts(shown), f"{shown.model.name}_forecast")


@pages.post("/model/refresh", form=forecasts_page)
def refresh(request: PageRequest) -> str:
    model = Shown.of(request).model
    return url("/job", id=oml.submit_refresh(model.name, schema=model.schema).id)


def _forecasts(shown: Shown) -> oml.DataFrame:
    if not isinstance(shown.model, oml.ForecastModel):
        raise NotFoundError("This kind of model has no forecasts.")
    return shown.model.forecasts()
