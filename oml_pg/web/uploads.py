"""From a file to a table: the upload, its preview with the loader's questions, and the load."""

import math
import re
import secrets
import shutil
import tempfile
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from fastapi import Response
from starlette.datastructures import FormData, UploadFile

import oml_pg as oml
from oml_pg.db.quoting import MAX_NAME_BYTES, plain_name
from oml_pg.errors import NotFoundError, OptionError, RefusedFileError, TransientError
from oml_pg.web import formatting
from oml_pg.web.requests import PageRequest, Pages, url

pages = Pages()
MAX_MEGABYTES = 200
_MOST_WAITING = 5
_WORDS, _MARKS = ("encoding", "sheet"), ("delimiter", "quote", "decimal", "thousands")
_COUNTS, _LISTS, _SWITCHES = ("skip", "footer"), ("date_format", "null"), ("header", "fix_names")
_TYPE = "type of "


@dataclass(frozen=True)
class Upload:
    name: str
    path: Path

    def plain(self, error: oml.Error) -> str:
        return formatting.plain(error).replace(str(self.path), self.name)


class Uploads:
    """The latest files that are not loaded yet. They end with the server."""

    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="oml_pg_uploads_")
        self._waiting: dict[str, Upload] = {}
        self._lock = threading.RLock()

    def add(self, name: str, content: BinaryIO) -> str:
        # Of the sender's name, only the ending reaches the disk: it says what kind of file it is.
        key, ending = secrets.token_hex(16), re.search(r"(\.[A-Za-z0-9]{1,8})?\Z", name)
        path = Path(self._folder.name, key + (ending[0] if ending else ""))
        with path.open("wb") as file:
            shutil.copyfileobj(content, file)
        with self._lock:
            self._waiting[key] = Upload(name, path)
            for old in list(self._waiting)[:-_MOST_WAITING]:
                self.remove(old)
        return key

    def find(self, key: str) -> Upload:
        if (found := self._waiting.get(key)) is None:
            raise NotFoundError("This file is loaded already, or no longer here. Upload it again.")
        return found

    def remove(self, key: str) -> None:
        with self._lock:
            if found := self._waiting.pop(key, None):
                found.path.unlink()

    def close(self) -> None:
        self._folder.cleanup()


def _uploads(request: PageRequest) -> Uploads:
    uploads: Uploads = request.http.app.state.uploads
    return uploads


@pages.get("/upload")
def upload_form(request: PageRequest) -> Response:
    return request.render("upload", max_megabytes=MAX_MEGABYTES)


@pages.post("/upload", form=upload_form, max_megabytes=MAX_MEGABYTES)
def receive_file(request: PageRequest) -> str:
    file = request.form.get("content")
    if not isinstance(file, UploadFile) or not file.filename:
        raise OptionError("Choose a file.")
    try:
        return url("/upload/preview", file=_uploads(request).add(file.filename, file.file))
    except OSError as error:
        raise OptionError(f"The server cannot keep the file: {error.strerror}.") from None


@pages.get("/upload/preview")
def preview_page(request: PageRequest) -> Response:
    upload = _uploads(request).find(request.text("file"))
    preview, questions, asked = None, None, set[str]()
    try:
        given = _options(request)
        try:
            preview = oml.browse.preview(upload.path, **given)
        except RefusedFileError as refusal:
            questions, request.error = upload.plain(refusal), None
            asked = {name for name, value in refusal.options.items() if value != given.get(name)}
            request.form = FormData(dict(request.form) | _fields(refusal.options))
            if asked and not refusal.needs_editing:
                preview = oml.browse.preview(upload.path, **refusal.options)
                questions = questions.removeprefix(f"Cannot load {upload.name!r}. ")
    except TransientError:
        raise
    except oml.Error as error:
        request.error = upload.plain(error)
    return request.render(
        "upload_preview",
        400 if request.is_post or not (preview or asked) else 200,
        upload=upload,
        preview=preview,
        questions=questions,
        asked=asked,
        table=plain_name(upload.name.partition(".")[0], "table", MAX_NAME_BYTES),
        type_field=_TYPE,
    )


@pages.post("/upload/preview", form=preview_page)
def preview_again(request: PageRequest) -> str:
    filled = {name: value for name, value in request.form.items() if value and name != "form_token"}
    return url("/upload/preview", **{**filled, "file": request.text("file")})


@pages.post("/upload/load", form=preview_page)
def load_file(request: PageRequest) -> str:
    upload, options = _uploads(request).find(request.text("file")), _options(request)
    if (destination := request.destination("table")) is None:
        raise OptionError("Name the table.")
    schema, table = destination
    options |= {way: request.text("existing") == way for way in ("append", "replace")}
    try:
        with oml.browse.time_limit(math.inf):
            oml.create(upload.path, table, schema=schema, **options)
    except oml.Error as error:
        is_taken = error.option == "replace"
        remedy = f" Choose another name, or see {formatting.field_label('existing')}."
        raise OptionError(
            upload.plain(OptionError(error.cause)) + remedy if is_taken else upload.plain(error)
        ) from None
    _uploads(request).remove(request.text("file"))
    return url("/table/rows", schema=schema, table=table, done="loaded")


def _options(request: PageRequest) -> dict[str, Any]:
    """The fields, as `oml.create` takes them."""
    given: dict[str, Any] = {name: request.text(name).strip() or None for name in _WORDS}
    given |= {name: request.text(name) or None for name in _MARKS}
    given |= {name: [*filter(None, request.text(name).splitlines())] or None for name in _LISTS}
    given |= {name: {"yes": True, "no": False}.get(request.text(name)) for name in _SWITCHES}
    for name in _COUNTS:
        text = request.text(name).strip()
        given[name] = int(text) if re.fullmatch("[0-9]{1,9}", text) else text or None
    typed = (name for name in (*request.form, *request.http.query_params) if name.startswith(_TYPE))
    types = {name.removeprefix(_TYPE): request.text(name) for name in typed if request.text(name)}
    given["dbtypes"] = types or None
    return {name: value for name, value in given.items() if value is not None}


def _fields(options: Mapping[str, Any]) -> dict[str, str]:
    """The other way round."""
    fields = {_TYPE + name: its_type for name, its_type in (options.get("dbtypes") or {}).items()}
    for name, value in options.items():
        if name in _SWITCHES:
            fields[name] = "yes" if value else "no"
        elif name in _LISTS:
            fields[name] = "\n".join(value)
        elif name != "dbtypes":
            fields[name] = "tab" if value == "\t" else str(value)
    return fields
