"""What every step of a candidate declares, is given and returns."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from enum import Flag
from typing import Any

import numpy as np

from oml_pg.algorithms.points import as_forbidden, check_conditions, for_task, in_order
from oml_pg.algorithms.space import Condition, Parameter, Settings, Space
from oml_pg.dataset import Batch, Floats, Integers, Shape
from oml_pg.errors import OptionError
from oml_pg.metrics.table import Loss
from oml_pg.model.cost import cost
from oml_pg.model.graph import Node, evaluate
from oml_pg.model.monotonicity import directions
from oml_pg.model.operators import Link, Operator
from oml_pg.task import Task

_MIN_ROWS = 2000


class Signal(Flag):
    """What flows along an edge of a candidate, by what its columns may hold."""

    NON_NEGATIVE = 0
    NEGATIVE = 1
    MISSING = 2
    CATEGORIES = 4
    SCORES = 8  # The outputs of one model.

    COMPLETE_NUMBERS = NEGATIVE
    NUMBERS = NEGATIVE | MISSING
    FEATURES = NEGATIVE | MISSING | CATEGORIES

    @property
    def columns(self) -> "Signal":
        """To any step but an average, scores are numbers like any others."""
        return Signal.COMPLETE_NUMBERS if self is Signal.SCORES else self

    def satisfies(self, needed: "Signal") -> bool:
        return self is needed if Signal.SCORES in needed else self.columns in needed

    def objection(self, needed: "Signal") -> str:
        """The rest of a sentence about a step that needs more than this."""
        if needed is Signal.SCORES:
            return "takes the scores of models, and is given columns."
        excess = [_REMEDIES[flag] for flag in _REMEDIES if flag in self.columns & ~needed]
        faults, steps = (" and ".join(words) for words in zip(*excess, strict=True))
        return f"cannot take {faults}, which its input may hold. Put {steps} before it."


_REMEDIES = {
    Signal.MISSING: ("missing values", "impute"),
    Signal.CATEGORIES: ("categories", "one_hot"),
    Signal.NEGATIVE: ("negative numbers", "min_max"),
}


@dataclass(frozen=True)
class Limits:
    microseconds: float
    """The most that the model may cost a row in SQL."""
    effort: float
    """The most work to plan for. Effort is counted, not timed; a unit takes about a second."""
    deadline: float | None = None
    """When (`time.monotonic`) to stop and keep what there is."""
    cores: int = 1
    """The threads that the fit may run: more than one only while other workers are idle."""
    least_share: float = 0.0
    """The share of its rounds that a fit must run, deadline or not."""

    def is_overdue(self, share_done: float = 0.0) -> bool:
        is_late = self.deadline is not None and time.monotonic() > self.deadline
        return is_late and share_done >= self.least_share


@dataclass(frozen=True)
class Problem:
    """One fit. Classes are numbered without gaps, and a numeric target is standardised."""

    shape: Shape
    loss: Loss
    seed: int
    limits: Limits
    inputs: tuple[Node, ...]
    """The nodes that give the columns of `train.x`."""
    train: Batch
    valid: Batch | None
    """Rows for early stopping. A refit has none, and gets `Fit.learned` in its settings."""
    restore: tuple[Operator, ...] = ()
    """What follows the fit. It gives a numeric target its own unit back."""
    units: Floats | None = None
    """For an algorithm that `reads_text`: equal for rows of `train` that belong together."""

    @property
    def task(self) -> Task:
        return self.shape.task

    @property
    def signs(self) -> Integers:
        """For each column: 1 or -1 if the output may only rise or fall with it, and else 0."""
        if any(self.shape.monotone):
            return directions(self.inputs, self.shape.monotone)
        return np.zeros(self.train.x.shape[1], np.intp)

    def through(self, nodes: Sequence[Node], x: Floats) -> "Problem":
        """As a step behind `nodes` sees it. `x` is what they give for the training rows."""
        valid = self.valid and replace(self.valid, x=evaluate(nodes, self.valid.x))
        return replace(self, inputs=tuple(nodes), train=replace(self.train, x=x), valid=valid)

    def with_link(self, scores: Node) -> Node:
        """Logits as probabilities."""
        return scores.then(self.link) if self.task.has_classes else scores

    def linked(self, scores: Floats) -> Floats:
        return self.link.apply(scores) if self.task.has_classes else scores

    @property
    def link(self) -> Link:
        return Link("sigmoid" if self.shape.n_classes == 2 else "softmax")

    def affordable_rows(self, row_effort: float, settings: Settings) -> tuple[Batch, Settings]:
        """The first rows that the effort pays for, and what keeps a refit to the same share."""
        n_rows = len(self.train)
        affordable = max(_MIN_ROWS, self.limits.effort / row_effort)
        share = min(1.0, settings.get("row_share", affordable / n_rows))
        return self.first_rows(share * n_rows), {"row_share": share}

    def first_rows(self, count: float) -> Batch:
        """With one row more for each class that they lack."""
        kept = np.arange(len(self.train)) < count
        kept[self.first_of_each_class] = True
        return self.train if kept.all() else self.train[kept]

    @property
    def first_of_each_class(self) -> Integers:
        """Rows of `train`. Regression has none."""
        y = self.train.y if self.task.has_classes else self.train.y[:0]
        return np.unique(y, return_index=True)[1]


@dataclass(frozen=True)
class Fit:
    graph: Node
    library: Callable[[Floats], Floats]
    """The fitting library's own outputs for rows like `train.x`, to check the graph against."""
    effort: float
    learned: Settings = field(default_factory=dict)
    """Settings that early stopping found, and that a refit needs."""
    kept_share: float = 1.0
    """Of the rounds that were run. A refit runs no others."""


Transformed = tuple[tuple[Node, ...], Floats]
"""The new nodes, and the training rows as the next step should see them."""


@dataclass(frozen=True)
class Transformer:
    name: str
    takes: Signal
    gives: Signal
    fit: Callable[[Problem, Settings], Transformed]
    inherits: Signal = Signal.NON_NEGATIVE
    """What of `gives` its output holds only if its input does."""
    space: Space = field(default_factory=dict)
    codes: Callable[[tuple[int, ...], Settings], tuple[int, ...]] = lambda n_codes, _: n_codes
    """`Shape.n_codes` of an output with categories, from that of the input."""
    max_rows: Callable[[Shape], int] = lambda shape: shape.n_rows
    """Beyond which its output would take too much memory."""


@dataclass(frozen=True)
class Algorithm:
    name: str
    takes: Signal
    preparation: Transformer
    space: Space
    portfolio: Callable[[Shape], list[Settings]]
    """Strong settings for such a table, the most promising first."""
    fit: Callable[[Problem, Settings], Fit]
    max_rows: Callable[[Shape], int] = lambda shape: shape.n_rows
    """Where more rows would cost more time or memory than they gain."""
    tuning_gain: float = 1.0
    """How much tuning tends to help, which sets its share of the tuning time."""
    pinned: Callable[[Settings, int], Settings] = lambda learned, n_rows: {}
    """`Fit.learned` as settings that a user could give, for a fit on that many rows."""
    is_default: bool = True
    """Whether `oml.train` tries it without being asked."""
    does_regression: bool = True
    does_classification: bool = True
    gives: Signal = Signal.SCORES
    forbidden: Sequence[Condition] = ()
    """Combinations of settings that are never tried."""
    variant_of: str | None = None
    """The algorithm that, when excluded, takes this one out of the default search too."""
    reads_text: bool = False
    """Whether it takes free texts' sequences. By default it is tried only if there are any."""
    is_smooth: bool = False
    """Whether its models are costly, and smooth enough for a small network to imitate."""

    def __post_init__(self) -> None:
        for name, parameter in self.space.items():
            if not isinstance(parameter, Parameter):
                raise OptionError(
                    f"{name} of {self.name} must be Continuous, Discrete or Categorical, "
                    f"not {parameter!r}."
                )
        object.__setattr__(self, "forbidden", as_forbidden(self.forbidden))
        conditions = [*self.forbidden, *(parameter.when for parameter in self.space.values())]
        check_conditions(self.name, conditions, self.space)
        object.__setattr__(self, "space", in_order(self.name, self.space))

    def space_for(self, shape: Shape) -> Space:
        """The parameters that have an effect on this task."""
        return for_task(self.space, shape.task)

    def suits(self, task: Task | None) -> bool:
        """None: the task is not known yet."""
        return not task or (self.does_classification if task.has_classes else self.does_regression)

    @property
    def objection(self) -> str:
        """Why it does not suit the other task."""
        own, other = ("classification", "regression")[:: 1 if self.does_classification else -1]
        return f"{self.name} does only {own}, and this task is {other}."


Portfolio = Sequence[Settings | tuple[Any, ...]]
"""Each entry is settings, or a value for each parameter in the order of the space."""


def define_algorithm(
    name: str,
    preparation: Transformer,
    space: Space,
    portfolio: Portfolio | Callable[[Shape], Portfolio],
    fit: Callable[[Problem, Settings], Fit],
    **options: Any,
) -> Algorithm:
    """Unless `options` say otherwise, it takes what `preparation` gives, and as many rows."""

    def settings(shape: Shape) -> list[Settings]:
        entries = portfolio(shape) if callable(portfolio) else portfolio
        return [dict(zip(space, e, strict=True) if isinstance(e, tuple) else e) for e in entries]

    options.setdefault("max_rows", preparation.max_rows)
    takes = options.pop("takes", preparation.gives)
    return Algorithm(name, takes, preparation, space, settings, fit, **options)


def trim_to_cost(build: Callable[[int], Node], size: int, limits: Limits) -> tuple[Node, int]:
    """The graph of `size` parts, or of as many as the cost limit allows."""
    too_many = size
    while (found := cost(graph := build(size))) > limits.microseconds and size > 1:
        too_many, size = size, max(1, min(size - 1, int(size * limits.microseconds / found)))
    # The cost jumps where the parts outgrow their quickest form, so that step may go far too low.
    while too_many > 1.1 * size + 1 and found < 0.9 * limits.microseconds:
        middle = (size + too_many) // 2
        if (more := cost(larger := build(middle))) <= limits.microseconds:
            graph, size, found = larger, middle, more
        else:
            too_many = middle
    return graph, size


def scikit_outputs(estimator: Any, x: Floats, n_classes: int) -> Floats:
    """A scikit-learn estimator's predictions, laid out as a graph's outputs."""
    if not n_classes:
        return np.reshape(estimator.predict(x), (-1, 1))
    return np.asarray(estimator.predict_proba(x))[:, 1 if n_classes == 2 else 0 :]
