"""Every error that the package raises on purpose, and how each interface words one.

A message keeps as data the names that differ between Python, SQL, the command line and the pages.
Python's and SQL's spellings are here; `cli/spelling.py` and `web/formatting.py` have the others.
"""

import ast
import json
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from difflib import get_close_matches
from string import Formatter
from typing import Any, NamedTuple, Self


class Term(NamedTuple):
    kind: str
    """`option`, `setting` (an option that is given a value), `call`, `metric`, `word`, or `load`
    (a whole call that loads a file, with its arguments and keywords as the value)."""
    name: str
    value: Any = None


Spelling = Callable[[Term], str]


def setting(name: str, value: object) -> Term:
    return Term("setting", name, value)


class Message:
    """A template's text and terms.

    `{seed}` names an option. `{seed=1}` sets it, as does `{seed=}`, to the keyword's value if any.
    `{train:call}` is a term of another kind. `{}` takes the next argument: a term, a message,
    or anything else as plain text. Users' text goes there, never into the template.
    """

    def __init__(self, template: str = "", /, *arguments: object, **values: object) -> None:
        self.parts: list[str | Term] = []
        waiting = iter(arguments)
        for text, field, kind, conversion in Formatter().parse(template):
            self.parts += [text] if text else []
            if field and "=" in field:
                name, value = field.split("=")
                self.parts.append(
                    setting(name, ast.literal_eval(value) if value else values.get(name))
                )
            elif field:
                self.parts.append(Term(kind or "option", field))
            elif field is None:
                continue
            elif isinstance(given := next(waiting), Message):
                self.parts += given.parts
            else:
                shown = repr if conversion else str
                self.parts.append(given if isinstance(given, Term) else shown(given))

    @classmethod
    def joined(cls, separator: str, parts: Sequence[object]) -> Self:
        return cls(separator.join(["{}"] * len(parts)), *parts)

    def worded(self, spell: Spelling) -> str:
        return "".join(part if isinstance(part, str) else spell(part) for part in self.parts)


class Error(Exception):
    """Base class of all oml_pg errors.

    It has a `cause`, a `remedy` and the `option` that it concerns: unless given, the first named.
    """

    def __init__(
        self, cause: str | Message = "", remedy: str | Message = "", option: str | None = None
    ) -> None:
        self.cause, self.remedy = Message("{}", cause), Message("{}", remedy)
        terms = [part for part in self.cause.parts + self.remedy.parts if isinstance(part, Term)]
        named = (term.name for term in terms if term.kind in ("option", "setting"))
        self.option = option or next(named, None)
        super().__init__(self.worded(in_python))

    def worded(self, spell: Spelling) -> str:
        return self.as_message().worded(spell)

    def as_message(self) -> Message:
        filled = [message for message in (self.cause, self.remedy) if any(message.parts)]
        return Message.joined("" if self.cause.parts[-1:] == ["\n"] else " ", filled)

    def after(self, context: str) -> Self:
        """The same error, with some words before its cause."""
        return type(self)(Message("{} {}", context, self.cause), self.remedy, self.option)

    def as_data(self) -> dict[str, Any]:
        """For `oml.jobs.error_data`."""
        return {"cause": self.cause.parts, "remedy": self.remedy.parts, "option": self.option}

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> Self:
        cause, remedy = (
            Message.joined("", [p if isinstance(p, str) else Term(*p) for p in parts])
            for parts in (data["cause"], data["remedy"])
        )
        return cls(cause, remedy, data["option"])


class TransientError(Error):
    """The same call may well succeed later."""


class ConnectError(TransientError):
    """There is no usable connection to a server."""


class DatabaseError(Error):
    """PostgreSQL refused a statement. The text is the server's, so it has SQL's names."""

    def __str__(self) -> str:
        return self.worded(in_sql)


class InterruptionError(DatabaseError, TransientError):
    """The connection broke, or the statement lost a deadlock."""


class TimeLimitError(Error):
    """A query was cancelled by `oml.time_limit`."""


class JobError(Error):
    """A job failed, was cancelled, or has gone to another worker."""


class CatalogError(Error):
    """The `oml` schema is absent, outdated or closed to this role."""


class NotFoundError(Error, LookupError):
    """A table, column or model does not exist."""


class AbsentError(Error, AttributeError):
    """A name of OML4Py's that is not offered. `hasattr` gives False for it."""


class OptionError(Error, ValueError):
    """An argument has a value that cannot be used."""


class DataError(Error, ValueError):
    """The rows cannot be used as asked."""


class LibraryError(Error):
    """A library that the work needs cannot be loaded on this machine."""


class ReaderError(DataError):
    """DuckDB refused a file or an option."""


class UnclearError(DataError):
    """Each setting in the remedy would settle it, and the likeliest comes first."""


class RefusedFileError(DataError):
    """All of a file's problems."""

    options: Mapping[str, Any] = {}
    """Those with which it was then read to its end, or else the given ones."""
    needs_editing = False
    """Whether that reading passed over lines that no option settles."""

    @classmethod
    def of(cls, problems: Sequence[Error], options: Mapping[str, Any], needs_editing: bool) -> Self:
        listed = list({str(p): p.as_message() for p in problems}.values())
        shown = [f"It has {len(listed)} problems:", *listed[:30], *["and more"][: len(listed) > 30]]
        error = cls(Message.joined("\n- ", shown) if len(listed) > 1 else listed[0])
        error.options, error.needs_editing = options, needs_editing
        return error

    def after(self, context: str) -> Self:
        error = super().after(context)
        error.options, error.needs_editing = self.options, self.needs_editing
        return error


class SearchError(Error):
    """The search ended without a usable model."""


class WorkerError(Error):
    """A pool worker died while it ran a task."""


class OverrunError(WorkerError):
    """A task ran past its deadline and was stopped."""


class TooCostlyError(SearchError):
    """A candidate, or each candidate of a search, cannot score a row within `max_predict_ms`."""


class FormatError(Error):
    """A stored model is damaged, or was written by a newer release."""


class MismatchError(Error):
    """Two evaluators of one model disagree."""


class MismatchWarning(UserWarning):
    """A candidate was rejected because its evaluators disagree."""


_FLAGS = {"dbtypes": "type", "executor": "dask", "features": "feature", "roles": "role"}
_FLAGS |= {"related_schemas": "related-schema"}
# For the options of loading, Python names the flag beside the keyword.
_LOADING = "append date_format dbtypes decimal delimiter encoding fix_names footer header null"
_LOADING += " replace sheet skip thousands"
_SQL_ARGUMENTS = {"append", "case_id", "replace", "schema_name", "source", "target", "time_budget"}
_SQL_ARGUMENTS |= {"at"}


def as_flag(term: Term) -> str:
    """An option as a shell takes it."""
    flag, value = _FLAGS.get(term.name, term.name.replace("_", "-")), term.value
    if value is None or isinstance(value, bool):
        return f"--no-{flag}" if value is False else f"--{flag}"
    if isinstance(value, dict):
        return " ".join(f"--{flag} {shlex.quote(f'{k}={v}')}" for k, v in value.items())
    values = value if isinstance(value, list | tuple | set) else [value]
    return " ".join(f"--{flag} {shlex.quote(str(one))}" for one in values)


def as_load_command(term: Term) -> str:
    (file, table), keywords = term.value
    flags = (as_flag(setting(k, v)) for k, v in {"table": table, **keywords}.items())
    return f"oml-pg load {shlex.quote(file)} {' '.join(flags)}"


def _as_load_call(term: Term) -> str:
    arguments, keywords = term.value
    listed = [*map(repr, arguments), *(f"{name}={value!r}" for name, value in keywords.items())]
    call = f"oml.{term.name}({', '.join(listed)})"
    # The command makes no scratch table, and takes no comments and nothing by position.
    by_position = isinstance(keywords.get("sheet"), int) or isinstance(
        keywords.get("dbtypes"), list
    )
    if term.name == "push" or "comments" in keywords or by_position:
        return call
    return f"{call}\nor in a shell:\n  {as_load_command(term)}"


def in_python(term: Term) -> str:
    if term.kind == "load":
        return _as_load_call(term)
    name = "schema" if term.name in ("model_schema", "new_schema") else term.name
    if term.kind == "setting":
        keyword = f"{name}=" if term.value is None else f"{name}={term.value!r}"
        return f"{keyword} ({as_flag(term)})" if name in _LOADING.split() else keyword
    return f"oml.{name}" if term.kind == "call" else name


def in_sql(term: Term) -> str:
    renamed = {"model_schema": "schema_name", "new_schema": "schema_name", "frame": "source"}
    name, value = renamed.get(term.name, term.name), json.dumps(term.value, ensure_ascii=False)
    if term.kind != "setting":
        return f"oml.{name}" if term.kind == "call" else name
    if name not in _SQL_ARGUMENTS:
        return f'"{name}" in options' if term.value is None else f'"{name}": {value} in options'
    if isinstance(term.value, str):
        value = "'" + term.value.replace("'", "''") + "'"
    return f"{name} => {'...' if term.value is None else value}"


REPLACE_OR_APPEND = Message("Choose another name, or {pass:word} {replace=True} or {append=True}.")


def invalid_option(option: str, fault: str) -> OptionError:
    """`fault` goes on from the option's name."""
    return OptionError(Message("{} {}.", Term("option", option), fault))


def suggest(name: object, known: Iterable[str]) -> str:
    """A sentence that names the likely intended name, or else the choices."""
    by_folded = {choice.casefold(): choice for choice in known}
    if close := get_close_matches(str(name).casefold(), by_folded, n=1, cutoff=0.75):
        return f"Did you mean {by_folded[close[0]]!r}?"
    choices = list(by_folded.values())
    return f"Choose from: {', '.join(choices[:30])}{', ...' if len(choices) > 30 else '.'}"
