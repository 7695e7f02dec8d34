"""A candidate: a typed graph of steps with their settings, not yet fitted."""

from collections import Counter
from dataclasses import dataclass, field, replace

from oml_pg.algorithms.base import Algorithm, Signal, Transformer
from oml_pg.algorithms.ensembles import VOTE
from oml_pg.algorithms.space import Settings
from oml_pg.errors import OptionError

BLEND = replace(VOTE, name="blend")
"""The weighted mean that a search makes of its trials. Its one setting is `weights`."""


def output_of(step: Transformer | Algorithm, given: Signal) -> Signal:
    """Raises `OptionError` if the step cannot take what it is given."""
    if not given.satisfies(step.takes):
        raise OptionError(f"{step.name} {given.objection(step.takes)}")
    if isinstance(step, Transformer):
        return step.gives & ~(step.inherits & ~given.columns)
    return step.gives


@dataclass(frozen=True)
class Candidate:
    """`step` applied to the outputs of `inputs`, or to the features when there are none.

    Branches that start from one step hold the same object, which is fitted once.
    """

    step: Transformer | Algorithm
    settings: Settings = field(default_factory=dict)
    inputs: tuple["Candidate", ...] = ()
    gives: Signal = field(init=False)

    def __post_init__(self) -> None:
        gives = Signal.NON_NEGATIVE
        for given in [source.gives for source in self.inputs] or [Signal.FEATURES]:
            gives |= output_of(self.step, given)
        object.__setattr__(self, "gives", gives)

    @classmethod
    def of(cls, algorithm: Algorithm, settings: Settings) -> "Candidate":
        """The algorithm behind its usual preparation."""
        return cls(algorithm, settings, (cls(algorithm.preparation),))

    @property
    def is_usual(self) -> bool:
        """Whether it is what `of` gives."""
        return isinstance(self.step, Algorithm) and [
            (source.step.name, source.inputs, source.settings) for source in self.inputs
        ] == [(self.step.preparation.name, (), {})]

    def with_settings(self, more: Settings) -> "Candidate":
        return replace(self, settings={**self.settings, **more})

    def parts(self) -> list["Candidate"]:
        """Every step once, each after its inputs."""
        earlier = {id(part): part for source in self.inputs for part in source.parts()}
        return [*earlier.values(), self]

    @property
    def shown_settings(self) -> Settings:
        """For the leaderboard. A pipeline shows its form, and each setting under its step."""
        if self.is_usual:
            return self.settings
        shown, seen = {"pipeline": str(self)}, Counter[str]()
        for part in self.parts():
            seen[name := part.step.name] += 1
            label = name if seen[name] == 1 else f"{name}_{seen[name]}"
            shown |= {f"{label}.{setting}": value for setting, value in part.settings.items()}
        return shown

    def __str__(self) -> str:
        if self.step is BLEND:
            pairs = zip(self.settings["weights"], self.inputs, strict=True)
            return " + ".join(f"{weight:.2f} * {member}" for weight, member in pairs)
        return f"{self.step.name}({', '.join(map(str, self.inputs)) or 'features'})"
