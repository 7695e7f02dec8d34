"""Finds all of a file's problems, by reading it again with the options that settle those so far."""

from collections.abc import Callable
from typing import Any

from oml_pg.errors import DataError, RefusedFileError, Term, UnclearError


def settled(read: Callable[[dict[str, Any]], Any], given: dict[str, Any]) -> Any:
    """`read` takes the options. It raises a problem that stops it, or at its end a group."""
    problems, options, before = list[Any](), given, None
    while options != before:
        try:
            before, table, found, is_read = options, read(options), list[Any](), True
        except (DataError, ExceptionGroup) as error:
            before, found = options, list(getattr(error, "exceptions", [error]))
            is_read = isinstance(error, ExceptionGroup) and not error.subgroup(UnclearError)
        problems += found
        for problem in found:
            terms = problem.remedy.parts if isinstance(problem, UnclearError) else []
            new = [t for t in terms if isinstance(t, Term) and _with(before, t) != before]
            options = _with(options, new[0]) if new else options
    if problems:
        raise RefusedFileError.of(problems, options if is_read else given, bool(found))
    return table


def _with(options: dict[str, Any], term: Term) -> dict[str, Any]:
    """Adds to the options that take several values, and overrules no other."""
    old, new = options.get(term.name), term.value
    if term.name in ("null", "date_format"):
        lists = ([v] if isinstance(v, str | int | float) else v or () for v in (old, new))
        new = list(dict.fromkeys(value for values in lists for value in values))
    elif term.name == "dbtypes" and not isinstance(old, list | tuple):
        new = {**(old or {}), **new}
    elif term.name == "footer" and old:
        new = max(old, new)
    elif old is not None or new in {options.get("decimal"), options.get("thousands")} - {None}:
        return options
    return options | {term.name: new}
