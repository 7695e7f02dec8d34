"""Works out from the steps' types which pipelines of a space are valid, without listing them.

It also finds what a user wrote into a space, and a search would silently never act on.
"""

import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache
from typing import Any

from oml_pg.algorithms.base import Algorithm, Signal
from oml_pg.algorithms.points import check_conditions
from oml_pg.errors import OptionError, suggest
from oml_pg.search.candidate import output_of
from oml_pg.search.parts import (
    Bag,
    Branches,
    ChainEnd,
    Choice,
    Part,
    Pipeline,
    Step,
    Vote,
    read_space,
)
from oml_pg.task import Task

_SHOWN_OBJECTIONS = 3

Flow = Signal | None
"""None is the table's own features, which a model takes through its usual preparation."""


def as_columns(flow: Flow) -> Signal:
    return Signal.FEATURES if flow is None else flow.columns


class Rules:
    def __init__(
        self,
        task: Task | None = None,
        wanted: Collection[str] | None = None,
        excluded: Collection[str] = (),
    ) -> None:
        self.task, self._wanted, self._excluded = task, wanted, excluded
        self.objections: list[str] = []
        """Why steps were ruled out, in the order in which that happened."""
        self.outputs, self.used = cache(self._outputs), cache(self._used)

    @property
    def explanation(self) -> str:
        return " ".join(list(dict.fromkeys(self.objections))[-_SHOWN_OBJECTIONS:])

    def _outputs(self, part: Part, given: Flow) -> frozenset[Flow]:
        """All that the part can give for this input. Nothing, if it cannot take it."""
        if isinstance(part, Step):
            try:
                return frozenset([self._output(part, given)])
            except OptionError as error:
                self.objections.append(str(error))
                return frozenset()
        if isinstance(part, Pipeline):
            return self.after(part.members, given)
        if isinstance(part, Choice):
            options = [part.members[n] for n in part.parameter.possible]
            return frozenset(flow for option in options for flow in self.outputs(option, given))
        if isinstance(part, Branches):
            return frozenset(self.joined(part.members, given))
        are_models = all(self.is_model(member, given) for member in part.members)
        return frozenset([Signal.SCORES] * are_models)

    def is_model(self, part: Part, given: Flow) -> bool:
        if (outputs := self.outputs(part, given)) and Signal.SCORES not in outputs:
            self.objections.append(f"{part} does not end in one model.")
        return Signal.SCORES in outputs

    def after(self, parts: Sequence[Part], given: Flow) -> frozenset[Flow]:
        flows = frozenset([given])
        for part in parts:
            flows = frozenset(out for flow in _sorted(flows) for out in self.outputs(part, flow))
        return flows

    def joined(self, branches: Sequence[Part], given: Flow) -> set[Signal]:
        signals = {Signal.NON_NEGATIVE}
        for branch in branches:
            signals = {
                one | as_columns(out) for one in signals for out in self.outputs(branch, given)
            }
        return signals

    def leading_to(
        self, member: Part, rest: Sequence[Part], given: Flow, wanted: Collection[Flow]
    ) -> frozenset[Flow]:
        """The member's outputs that the rest of its pipeline can turn into a wanted one."""
        outputs = self.outputs(member, given)
        return frozenset(out for out in outputs if not self.after(rest, out).isdisjoint(wanted))

    def joining_to(
        self, member: Part, beside: Collection[Signal], given: Flow, wanted: Collection[Flow]
    ) -> frozenset[Flow]:
        """The branch's outputs that give a wanted one together with any of `beside`."""
        outputs = self.outputs(member, given)
        return frozenset(
            out for out in outputs if any((as_columns(out) | other) in wanted for other in beside)
        )

    def _used(self, part: Part, given: Flow, wanted: frozenset[Flow]) -> frozenset[Part]:
        """The parts within it that lie on some way from this input to a wanted output."""
        if self.outputs(part, given).isdisjoint(wanted):
            return frozenset()
        found, flows = {part}, {given}
        for n, member in enumerate(part.members):
            before, rest = part.members[:n], part.members[n + 1 :]
            if isinstance(part, Pipeline):
                ways = {flow: self.leading_to(member, rest, flow, wanted) for flow in flows}
                flows = set().union(*ways.values())
            elif isinstance(part, Branches):
                beside = self.joined([*before, *rest], given)
                ways = {given: self.joining_to(member, beside, given, wanted)}
            else:
                ways = {given: wanted if isinstance(part, Choice) else frozenset([Signal.SCORES])}
            found.update(*(self.used(member, *way) for way in ways.items()))
        return frozenset(found)

    def _output(self, part: Step, given: Flow) -> Signal:
        step = part.ranges.step
        if isinstance(step, Algorithm):
            if not step.suits(self.task):
                raise OptionError(step.objection)
            if step.name in self._excluded or step.name not in (self._wanted or [step.name]):
                raise OptionError(f"algorithms or exclude leaves {step.name} out.")
            if given is None:
                return Signal.SCORES
        return output_of(step, Signal.FEATURES if given is None else given)


def _sorted(flows: Iterable[Flow]) -> list[Flow]:
    return sorted(flows, key=lambda flow: -1 if flow is None else flow.value)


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
