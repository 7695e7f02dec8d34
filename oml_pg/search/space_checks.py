"""Finds what a user wrote into a space, and a search would silently never act on."""

import warnings
from collections.abc import Collection, Iterator
from typing import Any

from oml_pg.algorithms.base import Signal
from oml_pg.algorithms.points import check_conditions
from oml_pg.errors import OptionError, suggest
from oml_pg.search.parts import Bag, ChainEnd, Choice, Part, Pipeline, Step, Vote, read_space
from oml_pg.search.typing_rules import Rules


def checked_space(space: Any) -> Any:
    """The space as JSON. A choice among whole pipelines may hold none that is invalid."""
    part, rules = read_space(space), Rules()
    _check_foreign_conditions(part, frozenset())
    if used := rules.used(part, None, frozenset([Signal.SCORES])):
        for option in part.members if isinstance(part, Choice) else ():
            if not (own := Rules()).is_model(option, None):
                raise OptionError(f"{option} is no valid pipeline. {own.explanation}")
        for option in dict.fromkeys(_unused_options(part, used)):
            causes = [one for one in rules.objections if one.split()[0] in option.step_names]
            warnings.warn(
                f"The option {option} never fits the steps around it, so it is never tried. "
                f"{''.join(causes[-1:])}".strip(),
                stacklevel=2,
            )
    return part.to_json() or []


def _unused_options(part: Part, used: Collection[Part]) -> Iterator[Part]:
    for n, member in enumerate(part.members):
        if member in used:
            yield from _unused_options(member, used)
        # A chain is meant to take only the lengths that fit.
        elif isinstance(part, Choice) and not isinstance(part, ChainEnd):
            yield from [member] * (n in part.parameter.possible)


def _check_foreign_conditions(part: Part, earlier: frozenset[Step]) -> None:
    """`earlier` are the steps that may lead to this part."""
    for member in part.members:
        _check_foreign_conditions(member, earlier)
        if isinstance(part, Pipeline):
            earlier |= member.steps
    if not isinstance(part, Step | Vote | Bag) or not part.ranges.foreign:
        return
    known = {
        f"{step.name}.{name}": parameter
        for step in earlier | (part.steps - {part})
        for name, parameter in step.ranges.declared.items()
    }
    owner = part.ranges.step.name
    for name in (name for one in part.ranges.foreign for name in one if name not in known):
        advice = suggest(name, sorted(known)) if known else "Put the condition on the later step."
        raise OptionError(
            f"A condition of {owner} names {name!r}, which no step before it searches. {advice}"
        )
    check_conditions(owner, part.ranges.foreign, known)
