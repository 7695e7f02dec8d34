"""A request as the pages see it, and how its errors become pages."""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, urlencode

import pandas as pd
from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData

import oml_pg as oml
from oml_pg.db.install import require_revision
from oml_pg.db.leases import creation_schema
from oml_pg.db.quoting import check_name
from oml_pg.db.session import current_session
from oml_pg.errors import (
    CatalogError,
    DatabaseError,
    NotFoundError,
    OptionError,
    TimeLimitError,
    TransientError,
)
from oml_pg.frame.relations import split_name
from oml_pg.task import TASKS
from oml_pg.web import formatting

PAGE_SIZE = 50
QUICK_SECONDS, PATIENT_SECONDS = 0.6, 30
_MAX_FIELDS = 3500  # A table has up to 1,600 columns, and a form two fields for each.
_FORM_BYTES = 4096  # What a browser sends around a file.
_MAX_WHOLE = 10**15


def url(path: str, /, **parameters: object) -> str:
    """Names travel in the query, where any character is safe."""
    query = urlencode({name: value for name, value in parameters.items() if value is not None})
    return f"{path}?{query}" if query else path


def records(frame: pd.DataFrame) -> list[dict[Any, Any]]:
    """With None for all that is missing."""
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def attachment(name: str) -> dict[str, str]:
    """The header that makes a response a file."""
    return {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}"}


def table_key(schema: str, table: str) -> str:
    """A table as the value of a form's field."""
    return json.dumps([schema, table])


_templates = Environment(
    loader=PackageLoader("oml_pg.web"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals |= {"url": url, "table_key": table_key, "formatting": formatting, "tasks": TASKS}
_templates.filters |= formatting.FILTERS


@dataclass
class PageRequest:
    http: Request
    form: FormData = field(default_factory=FormData)
    error: str | None = None
    """Why the form that was posted is shown again."""

    @property
    def is_post(self) -> bool:
        return self.http.method == "POST"

    def text(self, name: str, default: str = "") -> str:
        """A field of the form, else of the address."""
        return str(self.form.get(name, self.http.query_params.get(name, default)))

    def texts(self, name: str) -> list[str]:
        return list(map(str, self.form.getlist(name)))

    def has_any(self, names: Sequence[str]) -> bool:
        return any(map(self.text, names))

    def number(self, name: str, label: str) -> float | None:
        if not (text := self.text(name).strip()):
            return None
        try:
            if 0 < (value := float(text)) < math.inf:
                return value
        except ValueError:
            pass
        raise OptionError(f"{label} must be a number above 0, not {text!r}.")

    def share(self, name: str, label: str) -> float | None:
        """Of a field in percent."""
        if (percent := self.number(name, label)) and percent >= 100:
            raise OptionError(f"{label} must be under 100%.")
        return percent and round(percent / 100, 12)

    def count(self, name: str, label: str) -> int | None:
        value = self.number(name, label)
        if value is not None and not (value.is_integer() and value < _MAX_WHOLE):
            raise OptionError(f"{label} must be a whole number, not {self.text(name)!r}.")
        return None if value is None else int(value)

    def destination(self, name: str, schema: str | None = None) -> tuple[str, str] | None:
        """A table to write, typed as `name` or `schema.name`. A bare name goes to `schema`."""
        if not (text := self.text(name).strip()):
            return None
        own_schema, table = split_name(current_session(), None, text)
        return creation_schema(current_session(), own_schema or schema), table

    def table(self, field: str = "source") -> tuple[str, str] | None:
        """The schema and the table that the form or the address names."""
        if not (key := self.text(field)):
            is_named = field == "source" and self.text("table")
            return (self.text("schema"), self.text("table")) if is_named else None
        try:
            schema, table = json.loads(key)
            check_name(schema)
            check_name(table)
        except (ValueError, TypeError):
            raise OptionError("Choose a table from the list.") from None
        return schema, table

    @property
    def page(self) -> int:
        return self.count("page", "The page") or 1

    def page_of(self, items: Sequence[Any], size: int = PAGE_SIZE) -> tuple[Sequence[Any], bool]:
        """This page's items, and whether more follow."""
        return items[(self.page - 1) * size : self.page * size], len(items) > self.page * size

    def here(self, path: str | None = None, **changes: object) -> str:
        kept = {k: v for k, v in self.http.query_params.items() if k not in ("done", "token")}
        return url(path or self.http.scope["path"], **(kept | changes))

    def quickly(self, work: Callable[[], Any]) -> Any:
        """None if it takes long. The page then says so, and its script asks again with `wait`."""
        if self.text("wait") or self.is_post:
            return work()
        try:
            with oml.browse.time_limit(QUICK_SECONDS):
                return work()
        except TimeLimitError:
            return None

    def render(self, template: str, status: int = 200, /, **values: object) -> Response:
        state = self.http.app.state
        shared = {
            "request": self,
            "done": formatting.DONE.get(self.text("done")),
            "connection": None,
        }
        if state.auth.admits(self.http):
            shared |= {"connection": state.connection, "form_token": state.auth.form_token}
        page = _templates.get_template(f"{template}.html").render(shared | values)
        return HTMLResponse(page, 400 if self.error and status == 200 else status)

    def problem(self, status: int, title: str, message: str) -> Response:
        self.error = None
        return self.render("problem", status, title=title, message=message, may_pass=status > 500)


Page = Callable[[PageRequest], Response]


class Pages:
    def __init__(self) -> None:
        self.router = APIRouter()

    def get(self, path: str) -> Callable[[Page], Page]:
        """A page. It changes nothing."""

        def add(page: Page) -> Page:
            def serve(http: Request) -> Response:
                return _shown(page, PageRequest(http))

            self.router.add_api_route(path, serve, methods=["GET", "HEAD"])
            return page

        return add

    def post(
        self, path: str, form: Page, max_megabytes: int = 0
    ) -> Callable[[Callable[[PageRequest], str | Response]], None]:
        """An action, which gives the address to go to. If it is refused, `form` shows why.

        With `max_megabytes`, it takes one file.
        """

        def add(action: Callable[[PageRequest], str | Response]) -> None:
            def act(request: PageRequest) -> Response:
                try:
                    if any("\0" in str(value) for _, value in request.form.multi_items()):
                        raise OptionError("PostgreSQL cannot take text with a NUL character.")
                    with oml.browse.time_limit(PATIENT_SECONDS):
                        result = action(request)
                except oml.Error as error:
                    request.error = formatting.plain(error)
                    return _shown(form, request)
                return RedirectResponse(result, 303) if isinstance(result, str) else result

            async def serve(http: Request) -> Response:
                if max_megabytes and not _fits(http, max_megabytes):
                    message = f"The limit is {max_megabytes} MB. oml-pg load takes any size."
                    return PageRequest(http).problem(413, "The file is too large", message)
                async with http.form(max_files=bool(max_megabytes), max_fields=_MAX_FIELDS) as sent:
                    request = PageRequest(http, sent)
                    if not http.app.state.auth.admits_form(http, request.text("form_token")):
                        message = "It was opened before the server last started. Load it again."
                        return request.problem(403, "This form has expired", message)
                    return await run_in_threadpool(act, request)

            self.router.add_api_route(path, serve, methods=["POST"])

        return add


def _fits(http: Request, max_megabytes: int) -> bool:
    """Known before a byte is read. The server holds a sender to the length that it states."""
    length = http.headers.get("content-length", "")
    is_stated = length.isdecimal() and "transfer-encoding" not in http.headers
    return is_stated and int(length) <= max_megabytes * 2**20 + _FORM_BYTES


def _shown(page: Page, request: PageRequest) -> Response:
    try:
        if any("\0" in value for value in request.http.query_params.values()):
            raise NotFoundError("No name holds a NUL character.")
        with oml.browse.time_limit(PATIENT_SECONDS):
            return page(request)
    except oml.Error as error:
        return _explained(request, error)


def _explained(request: PageRequest, error: oml.Error) -> Response:
    if isinstance(error, TransientError):
        message = "Check that PostgreSQL is running. Jobs and models are safe in the database."
        return request.problem(503, "The database does not answer", message)
    if isinstance(error, DatabaseError):
        try:
            require_revision(current_session())
        except oml.Error as cause:
            error = cause
    status, title = {
        CatalogError: (503, "The catalog is not ready"),
        TimeLimitError: (504, "This takes too long"),
        NotFoundError: (404, "Not found"),
    }.get(type(error), (400, "This cannot be shown"))
    return request.problem(status, title, formatting.plain(error))
