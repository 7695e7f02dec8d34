"""Puts the pages behind the guard."""

from collections.abc import Awaitable, Callable
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.responses import FileResponse, PlainTextResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

import oml_pg as oml
from oml_pg.web import experiments, jobs, models, scoring, tables
from oml_pg.web.auth import HEADERS, Auth, is_for_this_machine, is_from_elsewhere, without_token
from oml_pg.web.requests import PageRequest

_STATIC = Path(__file__).with_name("static")
_PUBLIC = {"/login", "/favicon.ico", *(f"/static/{file.name}" for file in _STATIC.iterdir())}


def create_app(auth: Auth) -> FastAPI:
    """Serves the database of `oml.connect`."""
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.state.auth = auth
    whom = oml.sync(query="SELECT current_user::text AS role, current_database()::text AS database")
    app.state.connection = whom.pull().iloc[0].to_dict()
    for module in (tables, experiments, jobs, models, scoring):
        app.include_router(module.pages.router)
    app.mount("/static", StaticFiles(directory=_STATIC))
    app.add_api_route("/favicon.ico", lambda: FileResponse(_STATIC / "icon.svg"))
    app.add_api_route("/login", _log_in, methods=["GET", "POST"])
    app.middleware("http")(_authorized)
    app.exception_handler(HTTPException)(_no_such_page)
    app.exception_handler(Exception)(_fault)
    return app


async def _authorized(
    request: Request, serve: Callable[[Request], Awaitable[Response]]
) -> Response:
    return _with_headers(_refusal(request) or await serve(request))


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
    return _with_headers(PageRequest(request).problem(500, "Something went wrong", message))


def _with_headers(response: Response) -> Response:
    for name, value in HEADERS.items():
        response.headers.setdefault(name, value)
    return response
