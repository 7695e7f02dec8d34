"""The options of a training run. Each has one definition and is checked once."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Literal

import numpy as np
from typing_extensions import TypedDict

from oml_pg.algorithms.registry import choose_algorithms
from oml_pg.built_in_algorithms import MONOTONE
from oml_pg.db.quoting import MAX_NAME_BYTES, check_name
from oml_pg.errors import Message, OptionError, invalid_option, suggest
from oml_pg.executor import usable_cores
from oml_pg.features.monotone import parse_monotone
from oml_pg.features.relational.option import listed_tables
from oml_pg.features.roles import parse_roles
from oml_pg.frame.plan import Column, Rows
from oml_pg.frame.types import MOMENTS
from oml_pg.metrics.decision import checked_rule
from oml_pg.metrics.table import find_metric
from oml_pg.outcomes.definition import Outcome
from oml_pg.sampling.time_split import plain_gap
from oml_pg.search.parts import Part
from oml_pg.search.space_checks import checked_space
from oml_pg.search.subspaces import split_space
from oml_pg.signatures import require_known
from oml_pg.task import ANOMALY, FORECAST, SEARCHED_TASKS, TRAINED_TASKS

DEFAULT_PREDICT_MS = 1.0
MAX_MODEL_NAME_BYTES = MAX_NAME_BYTES - len("_probability")
_DEFAULT_MAX_WORKERS = 8
Names = str | Sequence[str] | None
Related = bool | str | Mapping[str, Any] | Sequence[str | Mapping[str, Any]] | None


class ModelKeywords(TypedDict, total=False):
    """The options that shape a model, as a caller gives them. An exported file keeps these."""

    outcome: Outcome | Mapping[str, Any] | None
    case_id: Names
    features: Names
    keep: Names
    roles: Mapping[str, str] | None
    monotone: Mapping[str, int] | None
    task: str | None
    metric: str | None
    positive: str | float | bool | None
    threshold: float | Literal["auto"] | None
    costs: Mapping[str, Any] | None
    flag_rate: float | None
    order: Sequence[Any] | None
    algorithms: Names
    exclude: Names
    space: Part | Sequence[Any] | Mapping[str, Any] | str | Path | None
    max_trials: int | None
    time_budget: float | None
    max_predict_ms: float | None
    seed: int | None
    weight: str | None
    time_column: str | Literal[False] | None
    time_gap: float | str | timedelta | None
    group_column: str | Literal[False] | None
    group_duplicates: bool | None
    related: Related


class RunKeywords(ModelKeywords, total=False):
    """With the options that concern only one run."""

    start_from: int | None
    parallel: int | None
    deploy: bool | None


@dataclass(frozen=True, kw_only=True)
class TrainOptions:
    """The options with their defaults, after the checks. `oml.train` explains each."""

    target: str
    """Empty for a task that has none."""
    outcome: Outcome | None = None
    """If there is one, the target is named after it."""
    name: str | None = None
    schema: str | None = None
    case_id: Sequence[str] = ()
    features: Sequence[str] | None = None
    keep: Sequence[str] = ()
    roles: Mapping[str, str] | None = None
    monotone: Mapping[str, int] | None = None
    task: str | None = None
    metric: str | None = None
    positive: str | float | bool | None = None
    threshold: float | Literal["auto"] | None = None
    costs: Mapping[str, Any] | None = None
    flag_rate: float | None = None
    order: Sequence[str | float] | None = None
    algorithms: Sequence[str] | None = None
    exclude: Sequence[str] = ()
    space: Any = None
    start_from: int | None = None
    max_trials: int | None = None
    time_budget: float | None = None
    max_predict_ms: float | None = None
    seed: int = 0
    parallel: int | None = None
    weight: str | None = None
    time_column: str | Literal[False] | None = None
    time_gap: float | str | None = None
    group_column: str | Literal[False] | None = None
    group_duplicates: bool | None = None
    related: Related = None
    deploy: bool | None = None

    @classmethod
    def parse(cls, given: dict[str, Any]) -> "TrainOptions":
        """From keywords or JSON. None stands for the default, and one name for a list of one."""
        require_known(given, cls)
        values: dict[str, Any] = {}
        for option, value in given.items():
            if isinstance(value, np.generic):
                value = value.item()
            if value is not None or option == "target":
                values[option] = as_names(option, value) if option in _LISTS else value
        if values.get("task") == ANOMALY.name and values.get("target") is None:
            values["target"] = ""
        if "time_gap" in values:
            values["time_gap"] = plain_gap(values["time_gap"])
        if isinstance(values.get("target"), Outcome) and "outcome" not in values:
            values |= {"outcome": values["target"], "target": None}
        if "outcome" in values:
            outcome = values["outcome"] = Outcome.parse(values["outcome"])
            if values.get("target") not in (None, outcome.name):
                raise OptionError(Message("Give a {target} or an {outcome}, not both."))
            values["target"] = outcome.name
        return cls(**values)

    def located(self, source: Rows) -> "TrainOptions":
        """With an outcome's table found, so that the options mean the same on any search path."""
        outcome = self.outcome and self.outcome.located(source)
        return replace(self, outcome=outcome, target=outcome.name) if outcome else self

    @property
    def named_columns(self) -> list[str]:
        """Those with a role beside the target. The source may have them without the frame."""
        roles = (*self.case_id, self.weight, self.time_column, self.group_column)
        return [name for name in roles if isinstance(name, str)]

    def read_beside(self, source: Sequence[Column]) -> list[str]:
        """`named_columns`, and the foreign keys that related features may start from."""
        read = [c.name for c in source if c.refers and (self.related or self.outcome)]
        if self.outcome:  # With its own link, and what may tell when an entity began.
            linked = (self.outcome.on or {}).values()
            read += [c.name for c in source if c.name in linked or c.type.kind in MOMENTS]
        return [*self.named_columns, *read]

    @property
    def rule(self) -> dict[str, Any]:
        """The decision rule: one of threshold, costs and flag_rate, or none."""
        return checked_rule(self.threshold, self.costs, self.flag_rate)

    @property
    def detects_time(self) -> bool:
        return self.time_column is None and not self.group_column

    @property
    def detects_groups(self) -> bool:
        return self.group_column is None and not self.time_column

    @property
    def keeps_target(self) -> bool:
        """Whether its spellings, blanks and placeholders are all taken as real values."""
        return self.target in self.keep

    def __post_init__(self) -> None:
        for option in ("target", "schema", "weight", "time_column", "group_column"):
            value = getattr(self, option)
            if value is False and option.endswith("_column"):
                continue
            if not isinstance(value, str) and (value is not None or option == "target"):
                kind = type(value).__name__
                raise invalid_option(option, f"takes a name as a string, not {kind}")
        if self.name is not None:
            check_name(self.name, MAX_MODEL_NAME_BYTES)
        if self.task == FORECAST.name:
            raise OptionError(Message("For a forecast, use {forecast:call}."), option="task")
        if self.task not in (None, *TRAINED_TASKS):
            remedy = suggest(self.task, TRAINED_TASKS)
            raise OptionError(f"There is no task {self.task!r}.", remedy, "task")
        for option in TRAINED_TASKS[self.task].refused_options if self.task else ():
            if getattr(self, option, None):
                raise invalid_option(
                    option, f"means nothing for the task {self.task}. Leave it out"
                )
        if self.metric is not None:
            find_metric(self.metric)
        for option, value in self.rule.items():
            object.__setattr__(self, option, value)
        if not isinstance(self.order, list | tuple | None):
            raise invalid_option("order", "takes a list of the classes, from lowest to highest")
        object.__setattr__(self, "roles", parse_roles(self.roles, self.target))
        task = SEARCHED_TASKS.get(self.task or "")
        choose_algorithms(self.algorithms, self.exclude, task)
        if self.space is not None:
            object.__setattr__(self, "space", checked_space(self.space))
            split_space(self.space, self.algorithms, self.exclude, task)
        object.__setattr__(self, "monotone", parse_monotone(self.monotone, self.target))
        if self.monotone:
            _require_monotone_search(self)
        if self.start_from is not None and self.name is None:
            raise invalid_option("start_from", "is a version of a model. Give that model's name")
        for option in ("time_budget", "max_predict_ms"):
            _require_number(option, getattr(self, option), Real, "a number above 0", 1e-9, 1e9)
        for option in ("max_trials", "parallel", "start_from"):
            require_count(option, getattr(self, option))
        _require_number(
            "seed", self.seed, Integral, "a whole number from 0 to 2**31 - 1", 0, 2**31 - 1
        )
        for option in ("deploy", "group_duplicates"):
            if not isinstance(value := getattr(self, option), bool | None):
                raise invalid_option(option, f"must be True, False or None, not {value!r}")
        if self.group_duplicates and self.group_column:
            raise OptionError(Message("Give {group_column} or {group_duplicates}, not both."))
        if self.outcome and (self.time_column is not None or self.time_gap is not None):
            raise OptionError(
                Message("An outcome is validated on its latest dates, with no {time_column}."),
                Message("Leave out that and {time_gap}. The events' time is part of the outcome."),
            )
        if self.related is not None and self.related is not False:
            listed_tables(self.related)
        may_find_time = self.related and self.time_column is None
        if self.time_gap is not None and not (self.time_column or may_find_time):
            raise OptionError(Message("{time_gap} needs a {time_column}."))
        if self.features is not None and not self.features:
            raise invalid_option("features", "names no column. Leave it out to use them all")
        if self.target in (*self.named_columns, *(self.features or ())):
            raise OptionError(
                f"The target {self.target!r} cannot have a second role: it cannot also be the case "
                "id, the time, the group, the weight or a feature.",
                "Name another column.",
                "target",
            )


_LISTS = ("case_id", "features", "keep", "algorithms", "exclude")


def _require_monotone_search(options: TrainOptions) -> None:
    named = [name for name in options.algorithms or () if name not in options.exclude]
    remedy = f"Choose from: {', '.join(MONOTONE)}."
    for subspace in split_space(options.space, options.algorithms, options.exclude):
        if not subspace.is_one_step:
            cause = Message("{monotone} needs a {space} of single algorithms, with no pipeline.")
            raise OptionError(cause, remedy)
        named.append(subspace.algorithm.name)
    for name in named:
        if name not in MONOTONE:
            cause = Message("The algorithm {!r} cannot keep {monotone} constraints.", name)
            raise OptionError(cause, remedy)
    if set(options.exclude) >= {"gbm", "glm_ridge"} and not named:
        cause = Message("{exclude} leaves no algorithm that can keep {monotone} constraints.")
        raise OptionError(cause, remedy)


def as_names(option: str, value: object) -> tuple[str, ...]:
    names = tuple(value) if isinstance(value, list | tuple | set) else (value,)
    if not all(isinstance(name, str) for name in names):
        raise invalid_option(option, "takes a name or a list of names, as strings")
    return names


def _require_number(
    option: str, value: Any, kind: Any, wanted: str, low: float, high: float
) -> None:
    is_valid = isinstance(value, kind) and not isinstance(value, bool) and low <= value <= high
    if value is not None and not is_valid:
        raise invalid_option(option, f"must be {wanted}, not {value!r}")


def require_count(option: str, value: object) -> None:
    _require_number(option, value, Integral, "a whole number, 1 or more", 1, math.inf)


def count_workers(parallel: int | None) -> int:
    require_count("parallel", parallel)
    cores = usable_cores()
    if parallel is not None and parallel > cores:
        warnings.warn(f"parallel={parallel} is lowered to the {cores} usable cores.", stacklevel=4)
    # Each worker holds its own copy of the rows that it fits.
    return min(parallel or _DEFAULT_MAX_WORKERS, cores)
