"""Puts the pages behind the guard."""

import weakref
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.responses import FileResponse, PlainTextResponse
from fastapi.staticfiles import StaticFiles
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

import oml_pg as oml
from oml_pg.web import (
    accuracy,
    decisions,
    experiments,
    explanations,
    forecasts,
    jobs,
    models,
    schedules,
    scoring,
    tables,
    uploads,
)
from oml_pg.web.auth import HEADERS, Auth, is_for_this_machine, is_from_elsewhere, without_token
from oml_pg.web.requests import PageRequest

MODULES = [tables, uploads, experiments, jobs, models, schedules, scoring]
MODULES += [decisions, explanations, accuracy, forecasts]
_STATIC = Path(__file__).with_name("static")
_PUBLIC = {"/login", "/favicon.ico", *(f"/static/{file.name}" for file in _STATIC.iterdir())}


def create_app(auth: Auth) -> FastAPI:
    """Serves the database of `oml.connect`."""
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.state.auth, app.state.uploads = auth, uploads.Uploads()
    app.state.typed_rows = {}
    weakref.finalize(app, app.state.uploads.close)
    whom = oml.sync(query="SELECT current_user::text AS role, current_database()::text AS database")
    app.state.connection = whom.pull().iloc[0].to_dict()
    for module in MODULES:
        app.include_router(module.pages.router)
    app.mount("/static", StaticFiles(directory=_STATIC))
    app.add_api_route("/favicon.ico", lambda: FileResponse(_STATIC / "icon.svg"))
    app.add_api_route("/login", _log_in, methods=["GET", "POST"])
    app.add_middleware(_Guard)
    app.exception_handler(HTTPException)(_no_such_page)
    app.exception_handler(Exception)(_fault)
    return app


class _Guard:
    """Plain ASGI: Starlette's own wrapper would end a broken download as if it were whole."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                _add_headers(MutableHeaders(scope=message))
            await send(message)

        await (_refusal(Request(scope)) or self._app)(scope, receive, send_with_headers)


def _refusal(request: Request) -> Response | None:
    auth: Auth = request.app.state.auth
    if not is_for_this_machine(request):
        return PlainTextResponse("Open this server as 127.0.0.1 or localhost.\n", 403)
    if request.method not in ("GET", "HEAD") and is_from_elsewhere(request):
        return PlainTextResponse("This server takes no form from another site.\n", 403)
    token = request.query_params.get("token") if request.method == "GET" else None
    if token is not None and (response := auth.log_in(token, without_token(request))):
        return response
    if request.scope["path"] in _PUBLIC or auth.admits(request):
        return None
    destination = without_token(request) if request.method == "GET" else "/"
    return _login_page(request, destination, is_wrong=token is not None)


async def _log_in(request: Request) -> Response:
    if request.method == "GET":
        return PageRequest(request).render("login", destination="/")
    form = await request.form(max_files=0)
    token, destination = str(form.get("token", "")), str(form.get("next", "/"))
    # People paste the whole address too.
    response = request.app.state.auth.log_in(token.split("token=")[-1].strip(), destination)
    return response or _login_page(request, destination, is_wrong=True)


def _login_page(request: Request, destination: str, is_wrong: bool) -> Response:
    return PageRequest(request).render("login", 403, destination=destination, is_wrong=is_wrong)


def _no_such_page(request: Request, error: HTTPException) -> Response:
    if error.status_code in (404, 405):
        title, message = "There is no such page", "Check the address, or start from the tables."
    else:
        title, message = "The request cannot be read", error.detail
    return PageRequest(request).problem(error.status_code, title, message)


def _fault(request: Request, error: Exception) -> Response:
    message = "This is a fault in oml_pg. The terminal that runs oml-pg ui shows the details."
    response = PageRequest(request).problem(500, "Something went wrong", message)
    _add_headers(response.headers)
    return response


def _add_headers(headers: MutableHeaders) -> None:
    for name, value in HEADERS.items():
        headers.setdefault(name, value)
