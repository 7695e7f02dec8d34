"""For public calls that share their keywords as `**options: Unpack[SomeTypedDict]`."""

from collections.abc import Callable, Iterable
from dataclasses import fields
from inspect import Parameter, signature
from typing import Any, TypeVar, get_args

from oml_pg.errors import OptionError, suggest

Function = TypeVar("Function", bound=Callable[..., Any])


def show_keywords(defaults: type | None) -> Callable[[Function], Function]:
    """Has `help` and `inspect` list each keyword, with its value in `defaults` or else `...`."""

    def decorate(function: Function) -> Function:
        written = signature(function)
        *named, rest = written.parameters.values()
        (keywords,) = get_args(rest.annotation)
        for name, kind in keywords.__annotations__.items():
            default = getattr(defaults, name, ...)
            named.append(Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=kind))
        vars(function)["__signature__"] = written.replace(parameters=named)
        return function

    return decorate


def require_known(given: Iterable[str], options: Any) -> None:
    """Refuses a keyword that is no field of the dataclass `options`."""
    known = [field.name for field in fields(options)]
    for name in given:
        if name not in known:
            raise OptionError(f"There is no option {name!r}. {suggest(name, known)}")
