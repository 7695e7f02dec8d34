"""Checks a space of hyperparameters, and finds points that its conditions and bans allow."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np

from oml_pg.algorithms.space import (
    Categorical,
    Condition,
    Discrete,
    Parameter,
    Range,
    Settings,
    Space,
    as_condition,
    holds,
    is_list,
    is_number,
)
from oml_pg.errors import OptionError, suggest
from oml_pg.task import Task

_MAX_TRIES = 20_000


def as_forbidden(given: Any) -> tuple[Condition, ...]:
    """One combination stands for a list of one."""
    return tuple(map(as_condition, given if is_list(given) else [given]))


def check_conditions(owner: str, conditions: Sequence[Condition], space: Space) -> None:
    """A misspelt name or value would make a condition that silently never holds."""
    for name, values in (pair for condition in conditions for pair in condition.items()):
        if name not in space:
            raise OptionError(
                f"A condition names {name!r}, which {owner} does not search. {suggest(name, space)}"
            )
        parameter = space[name]
        listed = (values.low, values.high) if isinstance(values, Range) else values
        if isinstance(parameter, Range):
            fits, wanted = all(map(is_number, listed)), "a number"
        else:
            fits = isinstance(values, Range) or all(one in parameter.choices for one in listed)
            wanted = f"one of {list(parameter.choices)}"
        if not fits or not listed:
            raise OptionError(f"A condition gives {name} of {owner} {values!r}. It is {wanted}.")


def in_order(owner: str, space: Space) -> Space:
    """Each parameter after those that it depends on, and otherwise as given."""
    try:
        TopologicalSorter({name: one.when for name, one in space.items()}).prepare()
    except CycleError as error:
        raise OptionError(
            f"The conditions of {owner} form a cycle: {' -> '.join(error.args[1])}."
        ) from None
    ordered: dict[str, Parameter] = {}
    while len(ordered) < len(space):
        for name, one in space.items():
            if all(parent in ordered or parent not in space for parent in one.when):
                ordered[name] = one
    return ordered


def for_task(space: Space, task: Task | None) -> Space:
    """The parameters that have an effect on the task. None: the task is not known yet."""
    return {n: p for n, p in space.items() if not (p.regression_only and task and task.has_classes)}


def middle(space: Space) -> Settings:
    return {
        name: one.possible[0]
        if isinstance(one, Categorical)
        else (one.at(0.5) if isinstance(one, Discrete) else one.shortened(one.at(0.5)))
        for name, one in space.items()
    }


def valid_point(
    owner: str,
    space: Space,
    forbidden: Sequence[Condition],
    preferred: Settings,
    random: np.random.Generator,
    settled: Settings | None = None,
) -> Settings:
    """Keeps the preferred values as far as they are allowed, and draws the others.

    The space must be `in_order`. The search is exhaustive, so it fails only if there is no point.
    Conditions may also name what is `settled` outside the space.
    """
    conditions = [*forbidden, *(one.when for one in space.values())]
    names, tries = list(space), itertools.count()

    def extended(point: Settings, start: int) -> Settings | None:
        if next(tries) > _MAX_TRIES:
            raise OptionError(
                f"No valid point of {owner} was found in {_MAX_TRIES:,} tries. Forbid less."
            )
        if any(holds(combination, point) for combination in forbidden):
            return None
        place = next((n for n in range(start, len(names)) if space[names[n]].applies(point)), None)
        if place is None:
            return point
        name = names[place]
        tests = [condition[name] for condition in conditions if name in condition]
        tried = set()
        for value in _values(space[name], preferred.get(name, ...), tests, random):
            # Values that pass the same tests lead to the same end.
            if (outcome := tuple(value in test for test in tests)) not in tried:
                tried.add(outcome)
                if (found := extended({**point, name: value}, place + 1)) is not None:
                    return found
        return None

    if (point := extended(dict(settled or {}), 0)) is None:
        raise OptionError(f"The space of {owner} has no valid point: all of it is forbidden.")
    return {name: value for name, value in point.items() if name in space}


def _values(
    parameter: Parameter, preferred: Any, tests: Sequence[Any], random: np.random.Generator
) -> Iterator[Any]:
    """The preferred one, a drawn one, then one from each stretch that the tests tell apart."""
    if isinstance(parameter, Categorical):
        left = parameter.possible
        if preferred in left:
            yield left.pop(left.index(preferred))
        while left:
            yield left.pop(left.index(parameter.draw(random, left)))
        return
    is_whole = isinstance(parameter, Discrete)
    if is_number(preferred):
        yield min(parameter.high, max(parameter.low, round(preferred) if is_whole else preferred))
    yield parameter.draw(random)
    marks = [m for t in tests for m in ((t.low, t.high) if isinstance(t, Range) else t)]
    if is_whole:
        marks = [whole(mark) for mark in marks for whole in (math.floor, math.ceil)]
    cuts = sorted({parameter.low, parameter.high, *(mark for mark in marks if mark in parameter)})
    gaps = [(low + is_whole, high - is_whole) for low, high in itertools.pairwise(cuts)]
    for low, high in (gaps[n] for n in random.permutation(len(gaps))):
        if low <= high:
            yield replace(parameter, low=low, high=high).draw(random)
            yield (low + high) // 2 if is_whole else (low + high) / 2
    yield from cuts
