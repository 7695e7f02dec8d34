"""A candidate: a typed graph of steps with their settings, not yet fitted."""

from dataclasses import dataclass, field, replace

from oml_pg.algorithms.base import Algorithm, Signal, Transformer
from oml_pg.algorithms.space import Settings
from oml_pg.errors import OptionError


@dataclass(frozen=True)
class Blend:
    """The weighted mean of its inputs. Its one setting is `weights`."""

    name: str = "blend"
    takes: Signal = Signal.SCORES
    gives: Signal = Signal.SCORES


@dataclass(frozen=True)
class Candidate:
    """`step` applied to the outputs of `inputs`, or to the features when there are none."""

    step: Transformer | Algorithm | Blend
    settings: Settings = field(default_factory=dict)
    inputs: tuple["Candidate", ...] = ()

    def __post_init__(self) -> None:
        for given in [source.step.gives for source in self.inputs] or [Signal.FEATURES]:
            if not given.satisfies(self.step.takes):
                raise OptionError(
                    f"{self.step.name} takes {self.step.takes.name} and is given {given.name}."
                )

    @classmethod
    def of(cls, algorithm: Algorithm, settings: Settings) -> "Candidate":
        """The algorithm behind its usual preparation."""
        return cls(algorithm, settings, (cls(algorithm.preparation),))

    def with_settings(self, more: Settings) -> "Candidate":
        return replace(self, settings={**self.settings, **more})

    def __str__(self) -> str:
        if isinstance(self.step, Blend):
            pairs = zip(self.settings["weights"], self.inputs, strict=True)
            return " + ".join(f"{weight:.2f} * {member}" for weight, member in pairs)
        return f"{self.step.name}({', '.join(map(str, self.inputs)) or 'features'})"
