"""A space of pipelines as flat hyperparameters for the tuner, and its points as candidates."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from oml_pg.algorithms.base import Algorithm, Signal
from oml_pg.algorithms.points import for_task
from oml_pg.algorithms.preprocessing.encoders import UNCHANGED
from oml_pg.algorithms.space import Condition, Parameter, Settings
from oml_pg.dataset import Shape
from oml_pg.errors import OptionError
from oml_pg.search.candidate import Candidate
from oml_pg.search.parts import Bag, Branches, Choice, Part, Pipeline, Step, Vote, read_space
from oml_pg.search.ranges import Ranges, own_part
from oml_pg.search.space_checks import Flow, Rules, as_columns, checked_space
from oml_pg.task import Task

_LEAST_PORTFOLIO = 3
_MAX_WALKS = 500
_ANY_SHAPE = Shape(1000, (0,) * 10, 0)

Sources = tuple[Candidate, ...]


class Subspace:
    """The pipelines of a space that end in one algorithm. They are tuned together.

    A parameter's name is the path to its step. The last step's path is empty, so a lone model's
    parameters have the names that they have in the default search.
    """

    def __init__(self, pipeline: Pipeline, probability: float, rules: Rules) -> None:
        last = pipeline.members[-1]
        assert isinstance(last, Step | Vote | Bag) and isinstance(last.ranges.step, Algorithm)
        self.algorithm, self.probability = last.ranges.step, probability
        self._pipeline, self._last, self._rules = pipeline, last.ranges, rules
        self.space = dict(self._parameters(pipeline, "", {}))
        self.is_one_step = len(pipeline.members) == 1 and isinstance(last, Step)
        self._last_resort: Settings = {}
        if any(step.ranges.foreign for step in pipeline.steps):
            self._last_resort = self.complete({}, np.random.default_rng(0), _ANY_SHAPE)

    def portfolio(self, shape: Shape, seed: int) -> list[Settings]:
        """Each step's strong settings, with the choices taken in turn."""
        random, size = np.random.default_rng(seed), len(self._last.portfolio(shape))
        ranks = range(max(size, _LEAST_PORTFOLIO))
        points = [self._walked({}, random, shape, rank)[0] for rank in ranks]
        return [point for n, point in enumerate(points) if point not in points[:n]]

    def complete(self, preferred: Settings, random: np.random.Generator, shape: Shape) -> Settings:
        """A valid point that keeps as much of `preferred` as it can."""
        return self._walked(preferred, random, shape)[0]

    def candidate(self, point: Settings, random: np.random.Generator, shape: Shape) -> Candidate:
        """`random` decides what the point leaves open."""
        return self._walked(point, random, shape)[1]

    def _walked(
        self,
        preferred: Settings,
        random: np.random.Generator,
        shape: Shape,
        rank: int | None = None,
    ) -> tuple[Settings, Candidate]:
        for n_left in reversed(range(_MAX_WALKS)):
            preferred = preferred if n_left else self._last_resort
            walk = _Walk(self._rules, preferred, random, shape, rank)
            try:
                (candidate,), _ = walk.through(self._pipeline, "", (), None, {Signal.SCORES})
            except OptionError as error:
                # Earlier steps left a later one no point. Let go of some values, and try again.
                preferred = {name: v for name, v in preferred.items() if random.random() < 0.7}
                cause, rank = error, None
            else:
                return walk.point, candidate
        raise OptionError(f"{cause} That held in {_MAX_WALKS} draws of the steps before it.")

    def _parameters(
        self, part: Part, path: str, when: Condition
    ) -> Iterator[tuple[str, Parameter]]:
        if isinstance(part, Choice):
            yield f"{path}choice", replace(part.parameter, when=when)
        for n, (member, own_path) in enumerate(_with_paths(part, path)):
            own_when = {f"{path}choice": n} if isinstance(part, Choice) else when
            yield from self._parameters(member, own_path, own_when)
        if isinstance(part, Step | Vote | Bag):
            for name, one in for_task(part.ranges.space, self._rules.task).items():
                own = {path + parent: values for parent, values in own_part(one.when).items()}
                yield path + name, replace(one, when={**when, **own})


def _with_paths(part: Part, path: str) -> list[tuple[Part, str]]:
    if isinstance(part, Pipeline):
        return [
            (member, path if n == len(part.members) else f"{path}step{n}.")
            for n, member in enumerate(part.members, 1)
        ]
    return [(member, f"{path}{part.keyword}{n}.") for n, member in enumerate(part.members, 1)]


@dataclass
class _Walk:
    """Goes through a space once, and only takes turns from which a valid end can be reached."""

    rules: Rules
    preferred: Settings
    random: np.random.Generator
    shape: Shape
    rank: int | None
    """The place in each step's portfolio to take the preferred values from."""
    point: dict[str, Any] = field(default_factory=dict)

    def through(
        self, part: Part, path: str, sources: Sources, given: Flow, wanted: Collection[Flow]
    ) -> tuple[Sources, Flow]:
        rules, members = self.rules, _with_paths(part, path)
        if isinstance(part, Pipeline):
            for n, (member, own_path) in enumerate(members, 1):
                good = rules.leading_to(member, part.members[n:], given, wanted)
                sources, given = self.through(member, own_path, sources, given, good)
            return sources, given
        if isinstance(part, Choice):
            member, own_path = members[self._choose(part, f"{path}choice", sources, given, wanted)]
            return self.through(member, own_path, sources, given, wanted)
        if isinstance(part, Branches):
            return self._branch(part, path, sources, given, wanted)
        assert isinstance(part, Step | Vote | Bag)
        if members:
            ends = [self.through(*member, sources, given, {Signal.SCORES}) for member in members]
            sources = tuple(model for (model,), _ in ends)
        step, settings = part.ranges.step, self._settings(part.ranges, path, sources)
        if isinstance(step, Algorithm) and not sources:
            return (Candidate.of(step, settings),), Signal.SCORES
        candidate = Candidate(step, settings, sources)
        return (candidate,), candidate.gives

    def _choose(
        self, part: Choice, name: str, sources: Sources, given: Flow, wanted: Collection[Flow]
    ) -> int:
        valid = [
            n
            for n in part.parameter.possible
            if not self.rules.outputs(part.members[n], given).isdisjoint(wanted)
        ]
        if part.avoids_repeats:
            used = {earlier.step.name for source in sources for earlier in source.parts()}
            valid = [n for n in valid if not part.members[n].step_names <= used] or valid
        chosen = self.preferred.get(name)
        if self.rank is not None and part.parameter.probabilities is None:
            chosen = valid[self.rank % len(valid)]
        self.point[name] = chosen if chosen in valid else part.parameter.draw(self.random, valid)
        return int(self.point[name])

    def _branch(
        self, part: Branches, path: str, sources: Sources, given: Flow, wanted: Collection[Flow]
    ) -> tuple[Sources, Flow]:
        ends: list[Candidate] = []
        joined = Signal.NON_NEGATIVE
        for n, (member, own_path) in enumerate(_with_paths(part, path), 1):
            beside = [joined | other for other in self.rules.joined(part.members[n:], given)]
            good = self.rules.joining_to(member, beside, given, wanted)
            own, flow = self.through(member, own_path, sources, given, good)
            ends.extend(own or [Candidate(UNCHANGED)])
            joined |= as_columns(flow)
        return tuple(ends), joined

    def _settings(self, ranges: Ranges, path: str, sources: Sources) -> Settings:
        preferred = {
            n: self.preferred[path + n] for n in ranges.space if path + n in self.preferred
        }
        if self.rank is not None:
            portfolio = ranges.portfolio(self.shape)
            preferred = dict(portfolio[self.rank % len(portfolio)])
        earlier = {
            f"{part.step.name}.{name}": value
            for source in (sources if ranges.foreign else ())
            for part in source.parts()
            for name, value in part.settings.items()
        }
        own = ranges.point(preferred, self.random, self.rules.task, earlier)
        self.point |= {path + name: value for name, value in own.items()}
        return ranges.settings(own, self.shape)


def _endings(parts: Sequence[Part]) -> Iterator[tuple[Pipeline, float]]:
    """The pipeline once for each way to settle its last step, with the probability of that way."""
    pipeline = Pipeline(*parts)
    if not pipeline.members or not isinstance(last := pipeline.members[-1], Choice):
        yield pipeline, 1.0
        return
    chances = last.parameter.probabilities or [1 / len(last.members)] * len(last.members)
    for n in last.parameter.possible:
        for ending, chance in _endings([*pipeline.members[:-1], last.members[n]]):
            yield ending, chance * chances[n]


def split_space(
    space: Any,
    wanted: Sequence[str] | None = None,
    excluded: Sequence[str] = (),
    task: Task | None = None,
) -> list[Subspace]:
    """The likeliest first. Raises `OptionError` if the space holds no valid pipeline."""
    if space is None:
        return []
    part, rules = read_space(space), Rules(task, wanted, excluded)
    for name in sorted(set(wanted or ()) - part.step_names):
        raise OptionError(f"algorithms names {name!r}, and the space does not. Add it there.")
    if not rules.is_model(part, None):
        raise OptionError(f"The space has no valid pipeline. {rules.explanation}")
    endings = sorted(_endings([part]), key=lambda ending: -ending[1])
    return [Subspace(*ending, rules) for ending in endings if rules.is_model(ending[0], None)]


def sample(space: Any, n: int = 5, seed: int = 0) -> list[dict[str, Any]]:
    """Draw random valid pipelines with their settings: `sample(Choice("glm", "gbm"), n=3)`."""
    subspaces, random = split_space(checked_space(space)), np.random.default_rng(seed)
    chances = np.array([subspace.probability for subspace in subspaces])
    drawn = random.choice(len(subspaces), n, p=chances / chances.sum())
    candidates = [subspaces[index].candidate({}, random, _ANY_SHAPE) for index in drawn]
    return [{"pipeline": str(candidate), **candidate.shown_settings} for candidate in candidates]
