"""The parts of which a user builds a space of pipelines, and their JSON form."""

import json
from collections.abc import Mapping
from functools import cached_property
from inspect import signature
from pathlib import Path
from typing import Any, ClassVar

from oml_pg.algorithms.ensembles import BAG, VOTE
from oml_pg.algorithms.registry import find_step
from oml_pg.algorithms.space import Categorical, Continuous, as_probabilities, is_list
from oml_pg.errors import OptionError, suggest
from oml_pg.search.ranges import Ranges, to_json

_MAX_LENGTH = 10
_MAX_STEPS = 1000


class Part:
    """Wherever a part is expected, a name is a step, a list a pipeline, and None does nothing."""

    keyword: ClassVar[str]

    def __init__(self, *parts: Any, **options: Any) -> None:
        self.parts = tuple(map(as_part, parts))
        self._options = {name: value for name, value in options.items() if value is not None}
        if not parts and type(self) is not Pipeline:
            raise OptionError(f"{type(self).__name__} is empty. Give it at least one part.")

    def to_json(self) -> Any:
        """The form that SQL and `--space` take: `Choice("glm", "gbm").to_json()`."""
        options = {
            name: value.to_json() if isinstance(value, Part) else to_json(value)
            for name, value in self._options.items()
        }
        return {self.keyword: [part.to_json() for part in self.parts], **options}

    def __repr__(self) -> str:
        options = [f"{name}={value!r}" for name, value in self._options.items()]
        return f"{type(self).__name__}({', '.join([*map(repr, self.parts), *options])})"

    @property
    def members(self) -> tuple["Part", ...]:
        """The parts as the search sees them."""
        return self.parts

    @cached_property
    def n_steps(self) -> int:
        return 1 + sum(part.n_steps for part in self.members)

    @cached_property
    def steps(self) -> frozenset["Step"]:
        own = frozenset([self] if isinstance(self, Step) else [])
        return own.union(*(part.steps for part in self.members))

    @property
    def step_names(self) -> set[str]:
        return {step.name for step in self.steps}


class Step(Part):
    """A transformer or a model with its settings: `Step("pca", components=Discrete(2, 8))`.

    A setting is a value or a range, and one that is not named keeps its own range. `forbidden`
    lists combinations of settings that are never tried.
    """

    def __init__(self, name: str, /, forbidden: Any = (), **settings: Any) -> None:
        self.name, self.parts = name, ()
        self.ranges = Ranges(find_step(name), settings, forbidden)

    def to_json(self) -> Any:
        return {self.name: to_json(self.ranges.given)} if self.ranges.given else self.name

    def __repr__(self) -> str:
        settings = "".join(f", {name}={value!r}" for name, value in self.ranges.given.items())
        return f"Step({self.name!r}{settings})" if settings else repr(self.name)


class Pipeline(Part):
    """Runs its parts one after the other: `Pipeline("standardize", "pca", "glm")`."""

    keyword = "pipeline"

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)

    def to_json(self) -> Any:
        return super().to_json() if self.parts else None

    def __repr__(self) -> str:
        return super().__repr__() if self.parts else "None"

    def _sequence(self) -> tuple[Part, ...]:
        return self.parts

    @cached_property
    def members(self) -> tuple[Part, ...]:
        nested = (p.members if isinstance(p, Pipeline) else (p,) for p in self._sequence())
        return tuple(part for parts in nested for part in parts)


class Choice(Part):
    """Lets the search choose one of its parts: `Choice("glm", "gbm")`."""

    keyword = "choice"
    avoids_repeats = False

    def __init__(self, *parts: Any, probabilities: Any = None) -> None:
        chances = as_probabilities(probabilities, len(parts))
        super().__init__(*parts, probabilities=chances)
        self.parameter = Categorical(range(len(parts)), chances)


class ChainStep(Choice):
    """One place in a chain. It repeats an earlier step only if no other fits."""

    avoids_repeats = True


class ChainEnd(Choice):
    """Whether a chain ends here or goes on."""


class Chain(Pipeline):
    """Some of its parts, in any order that fits: `Chain("standardize", "pca", max_length=2)`."""

    keyword = "chain"

    def __init__(self, *parts: Any, min_length: int = 1, max_length: int = 3) -> None:
        Part.__init__(self, *parts, min_length=min_length, max_length=max_length)
        are_whole = type(min_length) is type(max_length) is int
        if not are_whole or not 0 <= min_length <= max_length <= _MAX_LENGTH:
            raise OptionError(
                f"A chain needs whole numbers with 0 <= min_length <= max_length <= {_MAX_LENGTH}, "
                f"not {min_length!r} and {max_length!r}."
            )

    def _sequence(self) -> tuple[Part, ...]:
        link, least = ChainStep(*self.parts), self._options["min_length"]
        rest: Part = Pipeline()
        for _ in range(self._options["max_length"] - least):
            rest = ChainEnd(None, [link, rest])
        return (*[link] * least, rest)


class Branches(Part):
    """Gives its input to every part, and joins their outputs: `Branches("pca", "standardize")`."""

    keyword = "branches"

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)


class Stack(Pipeline):
    """`final` learns from the parts' out-of-fold scores: `Stack("gbm", "nb", final="glm")`."""

    keyword = "stack"

    def __init__(self, *parts: Any, final: Any = None) -> None:
        # Scores need little restraint, and a strong penalty would flatten them.
        default = Step("glm_ridge", penalty=Continuous(0.01, 10, log=True))
        Part.__init__(self, *parts, final=default if final is None else as_part(final))

    def _sequence(self) -> tuple[Part, ...]:
        return Branches(*self.parts), self._options["final"]


class Vote(Part):
    """The mean of its models. A weight may be a range: `Vote("gbm", "glm", weights=[2, 1])`."""

    keyword = "vote"

    def __init__(self, *parts: Any, weights: Any = None) -> None:
        if weights is not None and (not is_list(weights) or len(weights) != len(parts)):
            raise OptionError(f"A vote of {len(parts)} needs as many weights, not {weights!r}.")
        named = {f"weight_{n}": w for n, w in enumerate(() if weights is None else weights, 1)}
        self.ranges = Ranges(VOTE, named, limits=dict.fromkeys(named, Continuous(1e-9, 1e9)))
        super().__init__(*parts, weights=[self.ranges.given[name] for name in named] or None)


class Bag(Part):
    """The mean of fits on bootstraps of `share` times the rows: `Bag("dt", members=10)`."""

    keyword = "bag"

    def __init__(self, *parts: Any, members: Any = 5, share: Any = 1.0) -> None:
        if len(parts) != 1:
            raise OptionError(f"A bag takes one model or pipeline, not {len(parts)} parts.")
        self.ranges = Ranges(BAG, {"members": members, "share": share}, limits=BAG.space)
        super().__init__(*parts, **self.ranges.given)


_KINDS = {kind.keyword: kind for kind in (Pipeline, Choice, Chain, Branches, Stack, Vote, Bag)}


def as_part(given: Any) -> Part:
    if isinstance(given, Part):
        return given
    if isinstance(given, str):
        return Step(given)
    if given is None or isinstance(given, list | tuple):
        return Pipeline(*given or ())
    if not isinstance(given, Mapping) or not given:
        raise OptionError(f"A part of a space is a step, a list or an object, not {given!r}.")
    if keyword := next((name for name in _KINDS if name in given), None):
        return _from_keyword(keyword, dict(given))
    # By name, because jsonb does not keep the order of keys.
    steps = [_step(name, given[name]) for name in sorted(given, key=str)]
    return steps[0] if len(steps) == 1 else Choice(*steps)


def _from_keyword(keyword: str, options: dict[str, Any]) -> Part:
    parts, known = options.pop(keyword), list(signature(_KINDS[keyword]).parameters)[1:]
    for name in options:
        if name not in known:
            advice = suggest(name, known) if known else "It has none."
            raise OptionError(f"{keyword!r} has no option {name!r}. {advice}")
    return _KINDS[keyword](*(parts if isinstance(parts, list | tuple) else [parts]), **options)


def _step(name: str, settings: Any) -> Step:
    find_step(name, also=_KINDS)
    if not isinstance(settings, Mapping | None):
        raise OptionError(f"{name} takes an object of settings, not {settings!r}.")
    return Step(name, **{str(setting): value for setting, value in (settings or {}).items()})


def read_space(given: Any) -> Part:
    """Read a space from JSON values, text or a `Path`: `from_json({"vote": ["rf", "glm"]})`."""
    try:
        if isinstance(given, Path):
            given = json.loads(given.read_bytes())
        elif isinstance(given, str) and given.lstrip().startswith(("{", "[")):
            given = json.loads(given)
        part = as_part(given)
        if part.n_steps > _MAX_STEPS:
            raise OptionError(f"A space may have {_MAX_STEPS:,} parts, not {part.n_steps:,}.")
    except (OSError, json.JSONDecodeError, UnicodeError, RecursionError) as error:
        raise OptionError(f"The space cannot be read as JSON: {error}") from None
    return part
