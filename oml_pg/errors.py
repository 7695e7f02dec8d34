"""Every error that the package raises on purpose."""

from collections.abc import Iterable
from difflib import get_close_matches


class Error(Exception):
    """Base class of all oml_pg errors."""


class TransientError(Error):
    """The same call may well succeed later."""


class ConnectError(TransientError):
    """There is no usable connection to a server."""


class DatabaseError(Error):
    """PostgreSQL refused a statement."""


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


class OptionError(Error, ValueError):
    """An argument has a value that cannot be used."""


class DataError(Error, ValueError):
    """The rows cannot be used as asked."""


class SearchError(Error):
    """The search ended without a usable model."""


class WorkerError(Error):
    """A pool worker died while it ran a task."""


class OverrunError(WorkerError):
    """A task ran past its deadline and was stopped."""


class TooCostlyError(Error):
    """A candidate cannot score a row within `max_predict_ms`."""


class FormatError(Error):
    """A stored model is damaged, or was written by a newer release."""


class MismatchError(Error):
    """Two evaluators of one model disagree."""


class MismatchWarning(UserWarning):
    """A candidate was rejected because its evaluators disagree."""


def suggest(name: object, known: Iterable[str]) -> str:
    """A sentence that names the likely intended name, or else the choices."""
    by_folded = {choice.casefold(): choice for choice in known}
    if close := get_close_matches(str(name).casefold(), by_folded, n=1, cutoff=0.75):
        return f"Did you mean {by_folded[close[0]]!r}?"
    choices = list(by_folded.values())
    return f"Choose from: {', '.join(choices[:30])}{', ...' if len(choices) > 30 else '.'}"
