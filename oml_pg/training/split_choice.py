"""Decides whether to validate on later rows or on new entities, where no option says.

A stricter split is taken only if a quick model does clearly worse under it than under a random one,
on the same rows.
"""

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from oml_pg.catalog.runs import defined
from oml_pg.catalog.versions import Version
from oml_pg.checks.entities import (
    FEW_ROWS,
    are_entities,
    attribute_places,
    candidate_codes,
    candidate_ids,
    groups_of,
    hidden_entities,
    recur_in_time,
)
from oml_pg.checks.findings import Finding
from oml_pg.checks.time_axis import Axis, candidate_axes, cutoff_of, likely_axes
from oml_pg.dataset import Dataset, Floats, Integers, Mask
from oml_pg.executor import Executor
from oml_pg.features.selection import Selection
from oml_pg.metrics.intervals import Scored, baseline, lead_over
from oml_pg.metrics.table import Metric
from oml_pg.sampling.plan import SplitPlan, pattern_hash, time_sql
from oml_pg.search.quick_fit import quick_outputs
from oml_pg.training.source import Source

if TYPE_CHECKING:
    from oml_pg.catalog.details import SplitChoice

_LEAST_ROWS, _MOST_FEATURES, _MOST_OUTPUTS = 150, 30, 40_000
_PROBED_ROWS = 4000, 16_000
_ROWS_A_BLOCK, _LEAST_BLOCKS, _ROWS_FOR_ATTRIBUTES = 32, 125, 20_000
_LEARNED_GROUPS = 0.65
# "Clearly worse", beside the interval: by this factor, and by this share of the baseline's error.
_ERROR_RATIO, _SKILL = 1.08, 0.01
# On many rows the factor guards against chance, so the interval may be 90% on one side.
_ONE_SIDED, _MANY_TESTED = 0.65, 600


@dataclass(frozen=True)
class Clues:
    """Columns that may show a time or an entity, with the SQL that is read beside the features."""

    axes: dict[Axis, str]
    ids: dict[str, str]
    previous: str | None = None
    """An outcome's label over the window before a case, which is its baseline."""

    @classmethod
    def of(cls, source: Source, selection: Selection, earlier: SplitPlan | None) -> "Clues":
        options, plan = source.options, source.plan
        others = {options.target, plan.weight, *source.related.names}
        columns = [column for column in source.columns if column.name not in others]
        features = [feature for feature in selection.features if feature.column not in others]
        axes = candidate_axes(columns, features) if options.detects_time else []
        ids = candidate_ids(
            [c for c in columns if c.name != plan.time], plan.case * plan.has_case_id
        )
        codes = candidate_codes(selection)
        ids += [c for c in columns if c.name in codes and c not in ids and c.name != plan.time]
        if earlier and options.detects_time and (known := earlier.time_features):
            axes += [known] * (
                {f.column: f.type for f in known}.items()
                <= {c.name: c.type for c in columns}.items()
            )
        # With a time, an entity gives the last known value.
        ids = ids if options.detects_groups or axes or plan.time else []
        return cls(
            {axis: time_sql(axis, source.columns) for axis in axes},
            {column.name: f"{pattern_hash([column])}::float8" for column in ids},
        )

    @property
    def expressions(self) -> list[str]:
        return [*self.axes.values(), *self.ids.values(), *filter(None, [self.previous])]

    def read(self, dataset: Dataset, expression: str) -> Floats:
        place = self.expressions.index(expression) - len(self.expressions)
        return np.asarray(dataset.matrix.mapped()[dataset.facts["row"], place])

    def entities(self, dataset: Dataset) -> dict[str, Floats]:
        found = {name: self.read(dataset, sql) for name, sql in self.ids.items()}
        return {name: groups for name, groups in found.items() if are_entities(groups)}


@dataclass(frozen=True, eq=False)
class Split:
    """A stricter way to validate."""

    plan: SplitPlan
    columns: tuple[str, ...]
    units: Integers
    """Equal for the rows of an entity, or of a short run in time."""
    is_tested: Mask


def choose_split(
    source: Source,
    selection: Selection,
    associations: Sequence[float],
    clues: Clues,
    dataset: Dataset,
    metric: Metric,
    executor: Executor,
    deployed: Version | None,
) -> "tuple[SplitPlan | None, SplitChoice | None]":
    """The stricter plan if one is called for, and the record of the decision if there was one."""
    earlier = deployed.summary.details.get("split_choice") if deployed else None
    # A table that has grown may show what it could not before.
    if earlier and not earlier["columns"] and source.n_rows < 2 * earlier["n_rows"]:
        return None, earlier
    if dataset.shape.n_rows < _LEAST_ROWS:
        return None, None
    splits = _stricter_splits(
        source, selection, clues, dataset, earlier["columns"] if earlier else ()
    )
    kept = [split for split in splits if earlier and list(split.columns) == earlier["columns"]]
    features = np.argsort(np.negative(associations), kind="stable")[:_MOST_FEATURES].tolist()
    strongest, used = dataset.with_features(features), selection.features_by_column
    trials = [_Trial(split, strongest, used, executor) for split in splits]
    results = {trial.split: trial.compare(metric) for trial in trials}
    worse = [split for split in splits if results[split].is_worse]
    if not (chosen := next(iter(kept), None) or _strictest(worse, splits, dataset.facts["y"])):
        return None, {"columns": [], "n_rows": source.n_rows} if splits else None
    choice: SplitChoice = {"columns": list(chosen.columns), "n_rows": source.n_rows}
    choice["scores"] = results[chosen].random, results[chosen].strict
    if chosen.plan.time and (other := next((s for s in worse if not s.plan.time), None)):
        choice["new_entities"] = list(other.columns), results[other].strict
    return chosen.plan, choice


def _strictest(worse: Sequence[Split], splits: Sequence[Split], y: Floats) -> Split | None:
    """Production gets later rows in any case, so time goes first, and then an id."""
    if not worse or (first := worse[0]).plan.time:
        return next(iter(worse), None)
    # A model for new entities would be a poor one for the next rows of those that stay.
    # And entities that a part of the date marks are days.
    for one in (split for split in splits if split.plan.time):
        if recur_in_time(first.units, one.is_tested, y) or {*one.columns} & {*first.columns}:
            return one
    return first


def describe_choice(choice: "SplitChoice | None", plan: SplitPlan, metric: Metric) -> list[Finding]:
    if not choice or not choice["columns"]:
        return []
    names = ", ".join(map(repr, choice["columns"]))
    if plan.time:
        tested, future, past = f"the latest rows by {names}", "later rows", "the period"
    else:
        tested = (
            f"new values of {names}"
            if len(choice["columns"]) == 1
            else f"new entities, told apart by {names}"
        )
        future, past = "new entities", "the entities"
    random, strict = map(_shown, choice["scores"])
    option = "time_column" if plan.time else "group_column"
    message = (
        f"The score is measured on {tested}. On a random split a quick model gets {metric.name} "
        f"{random}, and on this one {metric.name} {strict}. The score applies to {future}, and a "
        f"random split's only to more rows of {past} that the table has ({option}=False gives it)"
    )
    if "new_entities" in choice:
        columns, score = choice["new_entities"]
        names = ", ".join(map(repr, columns))
        message += f". For new values of {names} it gets only {metric.name} {_shown(score)}"
    return [Finding("split", None, message, False)]


def _shown(score: float | None) -> str:
    return "undefined" if score is None else f"{score:.4g}"


def _stricter_splits(
    source: Source, selection: Selection, clues: Clues, dataset: Dataset, earlier: Sequence[str]
) -> list[Split]:
    """`earlier` are the columns that the deployed version chose, which go before others."""
    plan, facts, splits = source.plan, dataset.facts, list[Split]()

    def columns_of(axis: Axis) -> tuple[str, ...]:
        return tuple(feature.origin for feature in axis)

    def read(axis: Axis) -> Floats:
        return clues.read(dataset, clues.axes[axis])

    known = [axis for axis in clues.axes if columns_of(axis) == tuple(earlier)]
    for axis in likely_axes(known, read, facts["y"]) or likely_axes(
        list(clues.axes), read, facts["y"]
    ):
        moments, parts = read(axis), tuple(map(asdict, axis))
        cutoff = cutoff_of(moments, facts["weight"])
        blocks = np.argsort(np.argsort(moments, kind="stable")) // np.clip(
            len(moments) // _LEAST_BLOCKS, 1, _ROWS_A_BLOCK
        )
        timed = replace(plan, time=axis[0].column, time_parts=parts, cutoff=cutoff)
        splits.append(Split(timed, columns_of(axis), blocks, moments >= cutoff))
    if not source.options.detects_groups:
        return splits

    def add(changed: SplitPlan, columns: tuple[str, ...], groups: Floats | Integers) -> None:
        if set(selection.features_by_column) <= set(columns):
            return  # Such a model is for known values only.
        distinct, members = np.unique(groups, return_inverse=True)
        is_drawn = np.random.default_rng(0).permutation(len(distinct)) >= _LEARNED_GROUPS * len(
            distinct
        )
        splits.append(Split(changed, columns, members, is_drawn[members]))

    for name, groups in clues.entities(dataset).items():
        # A shop with hundreds of rows has an effect worth learning, so its id stays a feature.
        is_large = len(groups) >= FEW_ROWS * len(np.unique(groups))
        add(
            replace(plan, copies=(name,)) if is_large else replace(plan, group=name),
            (name,),
            groups,
        )
    related = source.related.names
    places = {n: place for n, place in attribute_places(selection).items() if n not in related}
    names = list(earlier) if len(earlier) > 1 and set(earlier) <= set(places) else []
    if places and (not names or known):
        names = _attributes(dataset.with_features(list(places.values())), list(places))
    if names and source.options.group_duplicates is not False:
        x = dataset.with_features([places[name] for name in names]).take(slice(None)).x
        add(replace(plan, copies=tuple(names)), tuple(names), groups_of(x))
    return splits


def _attributes(dataset: Dataset, names: Sequence[str]) -> list[str]:
    rows = _without_copies(dataset)[:_ROWS_FOR_ATTRIBUTES]
    return sorted(names[place] for place in hidden_entities(dataset.take(rows).x))


def _without_copies(dataset: Dataset) -> Integers:
    """Copies share a fold in any case."""
    return np.sort(np.unique(dataset.facts["unit"], return_index=True)[1])


class _Result(NamedTuple):
    """A quick model's scores on the same rows."""

    random: float | None = None
    strict: float | None = None
    is_worse: bool = False


class _Trial:
    """Two quick fits on whole units, which run while the next are submitted."""

    def __init__(
        self, split: Split, dataset: Dataset, used: Collection[str], executor: Executor
    ) -> None:
        self.split = split
        rows = _without_copies(dataset)
        distinct, members = np.unique(split.units[rows], return_inverse=True)
        turns = np.random.default_rng(1).permutation(len(distinct))[members]
        n_rows = min(
            int(np.clip(len(rows) // 6, *_PROBED_ROWS)), _MOST_OUTPUTS // dataset.shape.n_outputs
        )
        # Of a few large entities, a part of each: all must be there.
        turns = np.arange(len(rows)) if len(rows) / len(distinct) > n_rows / 50 else turns
        rows = np.sort(rows[np.argsort(turns, kind="stable")[:n_rows]])
        self._rows, self._units = dataset.take(rows), split.units[rows].astype(float)
        self._tested = split.is_tested[rows]
        shape = dataset.shape
        if not split.plan.time and set(split.columns) <= set(used):
            # A long search learns to tell the entities apart, so this one is told them.
            codes = np.unique(self._units, return_inverse=True)[1]
            self._rows = replace(self._rows, x=np.column_stack([self._rows.x, codes]))
            shape = replace(shape, n_codes=(*shape.n_codes, codes.max() + 1))
        share = float(np.clip(1 - self._tested.mean(), 0.5, 0.8))
        self._futures = (
            [
                executor.submit(quick_outputs, self._rows, shape, learned, share)
                for learned in (None, ~self._tested)
            ]
            if min(self._tested.sum(), (~self._tested).sum()) >= _LEAST_ROWS // 10
            else []
        )

    def compare(self, metric: Metric) -> _Result:
        if not self._futures:
            return _Result()
        rows, tested = self._rows, self._tested
        random, strict = (
            Scored(rows.y, f.result(), rows.weight, self._units) for f in self._futures
        )
        easy, hard = random[tested], strict[tested]
        lead, margin = lead_over(metric, easy, hard)
        constant = baseline(metric, hard, rows.y[~tested], rows.weight[~tested])
        errors = [metric.error(one.score(metric)) for one in (easy, constant)]
        margin *= _ONE_SIDED if len(hard.y) >= _MANY_TESTED else 1
        least = max(margin, (_ERROR_RATIO - 1) * errors[0], _SKILL * errors[1])
        return _Result(defined(easy.score(metric)), defined(hard.score(metric)), lead > least)
