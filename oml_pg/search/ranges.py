"""One step's settings as a user narrows them, checked against what the step declares."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from oml_pg.algorithms.base import Algorithm, Transformer
from oml_pg.algorithms.common import OPTIONAL_SETTINGS
from oml_pg.algorithms.points import (
    as_forbidden,
    check_conditions,
    for_task,
    in_order,
    middle,
    valid_point,
)
from oml_pg.algorithms.space import (
    Categorical,
    Condition,
    Continuous,
    Discrete,
    Parameter,
    Range,
    Settings,
    Space,
    is_list,
    is_number,
    plain,
)
from oml_pg.dataset import Shape
from oml_pg.errors import OptionError, suggest
from oml_pg.task import Task

_TYPES = {
    "continuous": (Continuous, "log"),
    "discrete": (Discrete, "log"),
    "categorical": (Categorical, "probabilities"),
}


class Ranges:
    def __init__(
        self,
        step: Algorithm | Transformer,
        settings: Mapping[str, Any],
        forbidden: Any = (),
        limits: Space | None = None,
    ) -> None:
        """A step's own ranges only say where to look. `limits` may not be left."""
        self.step, owner = step, step.name
        known = limits or {**OPTIONAL_SETTINGS.get(owner, {}), **step.space}
        self.given: dict[str, Any] = {}
        """For printing and storing."""
        space = dict(step.space)
        for name in sorted(settings):
            if name not in known:
                advice = suggest(name, known) if known else "It has none."
                raise OptionError(f"{owner} has no setting {name!r}. {advice}")
            try:
                self.given[name] = _from_json(settings[name])
                space[name] = _like(known[name], self.given[name], is_limit=limits is not None)
            except OptionError as error:
                raise OptionError(f"{name} of {owner}: {error}") from None
        if banned := as_forbidden(_conditions_from_json(forbidden)):
            self.given["forbidden"] = list(banned)
        conditions = [*banned, *(space[name].when for name in settings)]
        self.declared: Space = {name: known[name] for name in space}
        check_conditions(owner, list(map(own_part, conditions)), self.declared)
        self.foreign = [{n: v} for one in conditions for n, v in one.items() if "." in str(n)]
        """What its conditions ask of earlier steps, under names such as `pca.components`."""
        # Where a point is forbidden, later settings give way, so probabilities come first.
        weighted = {n: p for n, p in space.items() if getattr(p, "probabilities", None)}
        self.space = in_order(owner, {**weighted, **space})
        self.forbidden = (*(step.forbidden if isinstance(step, Algorithm) else ()), *banned)
        self.point({}, np.random.default_rng(0), None, {})

    def point(
        self,
        preferred: Settings,
        random: np.random.Generator,
        task: Task | None,
        earlier: Settings,
    ) -> Settings:
        """`earlier` has the settings of the steps that lead here, each under `step.setting`."""
        space = for_task(self.space, task)
        return valid_point(self.step.name, space, self.forbidden, preferred, random, earlier)

    def portfolio(self, shape: Shape) -> list[Settings]:
        step = self.step
        return step.portfolio(shape) if isinstance(step, Algorithm) else [middle(step.space)]

    def settings(self, point: Settings, shape: Shape) -> Settings:
        """A setting that the step needs and a user's condition has switched off is at its usual."""
        settings = dict(point)
        own = in_order(self.step.name, for_task(self.step.space, shape.task))
        for name, parameter in own.items():
            if name not in settings and parameter.applies(settings):
                settings[name] = {**middle(own), **self.portfolio(shape)[0]}[name]
        return settings


def own_part(condition: Condition) -> Condition:
    """Without what it asks of other steps."""
    return {name: values for name, values in condition.items() if "." not in str(name)}


def _like(own: Parameter, given: Any, is_limit: bool) -> Parameter:
    """The given value or range as a parameter that can take the place of the step's own."""
    parameter: Parameter = given if isinstance(given, Parameter) else Categorical([given])
    values = parameter.choices if isinstance(parameter, Categorical) else (given.low, given.high)
    if isinstance(own, Categorical):
        spanned = range(given.low, given.high + 1) if isinstance(given, Discrete) else values
        fits = not isinstance(given, Continuous) and all(one in own.choices for one in spanned)
        wanted = f"one of {list(own.choices)}"
    else:
        is_whole = isinstance(own, Discrete)
        least = own.low if is_limit else min(own.low, 1 if is_whole else 0)
        most = own.high if is_limit else np.inf
        fits = all(is_number(value) and least <= value <= most for value in values)
        if is_whole:
            fits = fits and not isinstance(given, Continuous) and not any(v % 1 for v in values)
        wanted = f"a {'whole ' * is_whole}number from {least:g}" + f" to {most:g}" * is_limit
        if fits and is_whole and isinstance(parameter, Categorical):
            parameter = replace(parameter, choices=list(map(int, values)))
    if not fits:
        raise OptionError(f"It takes {wanted}, not {given!r}.")
    return replace(
        parameter,
        when={**own.when, **parameter.when},
        regression_only=own.regression_only or parameter.regression_only,
    )


def _from_json(given: Any) -> Any:
    """A list stands for a choice among its values."""
    if is_list(given):
        return Categorical(given)
    if not isinstance(given, Mapping):
        return plain(given)
    options = dict(given)
    kind, extra = _TYPES.get(str(options.pop("type", "")).lower(), (None, ""))
    values = options.pop("range", None)
    if kind is None or not is_list(values):
        raise OptionError(
            f"A range needs a 'type' ({', '.join(_TYPES)}) and a list 'range'. It is {given!r}."
        )
    for name in options.keys() - (known := [extra, "when", "regression_only"]):
        raise OptionError(f"This range has no option {name!r}. {suggest(name, known)}")
    options["when"] = _conditions_from_json(options.get("when", {}))
    if kind is Categorical:
        return Categorical(values, **options)
    if len(values) != 2:
        raise OptionError(f"The range must be [low, high], not {values!r}.")
    return kind(*values, **options)


def _conditions_from_json(given: Any) -> Any:
    if is_list(given):
        return list(map(_conditions_from_json, given))
    if not isinstance(given, Mapping):
        return given
    return {name: _from_json(v) if isinstance(v, Mapping) else v for name, v in given.items()}


def to_json(given: Any) -> Any:
    if isinstance(given, Mapping):
        return {name: to_json(value) for name, value in given.items()}
    if isinstance(given, list | tuple):
        return list(map(to_json, given))
    if not isinstance(given, Parameter):
        return given
    values = (given.low, given.high) if isinstance(given, Range) else given.choices
    name = type(given).__name__.lower()
    options = {key: getattr(given, key) for key in (_TYPES[name][1], "when", "regression_only")}
    return to_json({"type": name, "range": values} | {k: v for k, v in options.items() if v})
