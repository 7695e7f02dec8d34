"""How the deployed version and a new one behave on a sample of the whole source.

Both are taken as they would run in production, after their refit. They have seen some of these
rows, so no score here is a fair one.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from oml_pg.checks.jumps import LEAST_ROWS, Jump, Labels, jump_in_labels, jump_in_predictions
from oml_pg.dataset import Dataset, Floats, Integers
from oml_pg.executor import Executor
from oml_pg.features.relational.definitions import RelatedFeatures, TypedColumn
from oml_pg.features.target import TargetStats
from oml_pg.frame.canonical import as_number, seeded_hash
from oml_pg.frame.lookup import find_column
from oml_pg.frame.plan import Column, Rows, raw
from oml_pg.frame.steps import Limit, SortKey
from oml_pg.frame.types import FLOAT8, MOMENTS, Kind
from oml_pg.metrics.intervals import Scored, baseline, lead_over
from oml_pg.metrics.table import Metric
from oml_pg.model.graph import evaluate
from oml_pg.sampling.plan import BoundPlan, sampling_rates
from oml_pg.sampling.reading import read_matrix
from oml_pg.sampling.related import RelatedTable
from oml_pg.sampling.snapshot import Snapshot
from oml_pg.scoring.predictor import Predictor
from oml_pg.versions.promotion.incumbent import Incumbent, answers_for, costs_for
from oml_pg.versions.promotion.seen_rows import Changes, changes_by_key, changes_since

MAX_ROWS, MAX_CELLS = 20_000, 2_000_000
_UNLABELLED_SHARE, _RECENT_SHARE = 0.25, 0.1


@dataclass(frozen=True)
class TrainingSource:
    """The rows of the new version's run, and its SQL over them."""

    snapshot: Snapshot
    executor: Executor
    plan: BoundPlan
    unlabelled: Rows
    columns: Sequence[Column]
    time_column: str | None
    stats: TargetStats
    target: str
    features: Sequence[str]
    dataset: Dataset
    seed: int
    related: tuple[RelatedTable, ...] = ()
    """The related features that are joined to the rows."""

    def joined(self, related: RelatedFeatures) -> "TrainingSource":
        """With another version's related features, whatever the new version calls so."""
        if related.is_timed and not related.time and self.time_column:
            time = find_column([*self.columns, *self.plan.rows.source_columns], self.time_column)
            related = replace(related, time=TypedColumn(time.name, time.type))
        table = RelatedTable(self.snapshot, related, self.plan.rows, self.columns)
        return replace(
            self,
            plan=replace(self.plan, rows=table.joined(self.plan.rows)),
            unlabelled=table.joined(self.unlabelled),
            columns=[*(c for c in self.columns if c.name not in related.names), *table.columns],
            related=(*self.related, table),
        )

    def read(self, rows: Rows, expressions: Sequence[str]) -> Floats:
        for table in self.related:
            table.fill(rows)
        matrix, positions = read_matrix(self.snapshot, self.executor, rows, expressions)
        return matrix.mapped()[positions]

    def sample(self, plan: BoundPlan, seed: int, n_rows: int, more: Sequence[str]) -> Floats:
        """About `n_rows`, in sample order: their hash of order, target, weight, unit and `more`."""
        rates, weight = sampling_rates(self.stats.class_rows, n_rows), self.plan.weight
        facts = [f"{plan.order(seed)}::float8", self.target, weight or "1::float8", self.plan.unit]
        table = self.read(plan.sample(seed, rates, self.target), [*facts, *more])
        if self.stats.target.task.has_classes:
            table[:, 2] /= np.asarray(rates)[table[:, 1].astype(np.intp)]
        return table[np.argsort(table[:, 0])]


@dataclass(frozen=True)
class SourceSample:
    labels: Labels
    old: Scored
    """The deployed version's outputs."""
    old_unlabelled: Floats
    x: Floats
    """The new version's features: of the labelled rows, then of some without a label."""
    changes: Changes
    times: Mapping[str, Floats]
    """Each order in which rows may have arrived, by the words for its newest rows."""
    recent: Integers

    def deployed_has_failed(self, metric: Metric) -> str | None:
        """Its score beside the baseline's, unless it is clearly the better of the two."""
        constant = baseline(metric, self.old, self.old.y, self.old.weight)
        lead, margin = lead_over(metric, self.old, constant)
        scores = f"{metric.name} {self.old.score(metric):.4g} against {constant.score(metric):.4g}"
        return scores if lead <= margin else None

    def label_jump(self) -> tuple[str, Jump] | None:
        """The rows in words, and their jump. One among the deployed version's is known."""
        expected = self.old.outputs
        for words, moments in self.times.items():
            if jump := jump_in_labels(self.labels, moments, expected, self.changes.are_mostly_new):
                return words, jump
        return None

    def prediction_jump(
        self, incumbent: Incumbent, challenger: Predictor
    ) -> tuple[str, Jump] | None:
        labels, old = self.labels, self.old.outputs
        new, new_unlabelled = np.vsplit(evaluate(challenger.graph, self.x), [len(old)])
        known = self.changes.old_rows if len(self.changes.old_rows) else np.arange(len(old))
        usual, lately = incumbent.mean_label(labels.target), labels.mean(labels.values, self.recent)
        compared = [
            ("the same", old[known], new[known], labels.weight[known], labels.watched(usual)),
            ("recent", old[self.recent], new[self.recent], labels.weight[self.recent], lately),
            ("unlabelled", self.old_unlabelled, new_unlabelled, None, lately),
        ]
        n_learned = incumbent.version.summary.details["rows"]["labelled"]
        for which, before, after, weight, expected in compared:
            if len(before) >= LEAST_ROWS:
                means = np.average(before, 0, weight), np.average(after, 0, weight)
                if jump := jump_in_predictions(
                    labels, *means, expected, min(len(before), n_learned)
                ):
                    return f"{which} rows", jump
        return None


def read_review(source: TrainingSource, incumbent: Incumbent) -> SourceSample:
    stats, details = source.stats, incumbent.version.summary.details
    cases = details.get("cases")
    clocks, both = _possible_times(source), [*source.features, *incumbent.features]
    n_wanted = min(MAX_ROWS, MAX_CELLS // (4 + len(clocks) + len(both)))
    # In the deployed version's own order, so that the sample holds the cases that it remembers.
    plan, seed = incumbent.plan or source.plan, cases["seed"] if cases else 0
    table = source.sample(plan, seed, n_wanted, [*(as_number(*c.value) for c in clocks), *both])
    facts, moments, x = np.hsplit(table, [4, 4 + len(clocks)])
    order, y, weight, unit = facts.T
    if stats.n_unlabelled >= LEAST_ROWS:
        # Related features are computed for these rows first, so the query must repeat.
        keys = tuple(SortKey(seeded_hash(table.key, "order")) for table in source.related)
        some = source.unlabelled.then(Limit(keys, int(_UNLABELLED_SHARE * n_wanted)))
        x = np.vstack([x, source.read(some, both)])
    x, old_x = np.hsplit(x, [len(source.features)])

    outputs, threshold = answers_for(stats.target, incumbent.final, old_x)
    outputs, old_unlabelled = np.vsplit(outputs, [len(y)])
    old = Scored(
        y, outputs, weight, unit, threshold, costs=costs_for(stats.target, incumbent.final)
    )
    rate = min(sampling_rates(stats.class_rows, n_wanted))
    changes = changes_since(cases if incumbent.plan else None, order, y, stats.target, rate)
    is_keyed = clocks and clocks[-1].type.kind is Kind.INTEGER and not source.time_column
    if is_keyed and "cases" not in details and details["share_scanned"] == 1:
        changes = changes_by_key(moments[:, -1], details["rows"]["labelled"] / stats.n_labelled)
    times = {
        f"the latest rows by {clock.name!r}": at
        for clock, at in zip(clocks, moments.T, strict=True)
        if source.time_column or _tells_the_newest(clock, incumbent, changes)
    }
    recent = np.arange(len(y))
    if source.time_column:
        recent = np.flatnonzero(moments >= np.quantile(moments, 1 - _RECENT_SHARE))
    elif changes.are_appended:
        recent = np.flatnonzero(changes.is_new == 1)
    if changes.are_appended and not any(map(changes.are_last_in, times.values())):
        times["the new rows"] = changes.is_new
    return SourceSample(
        Labels.of(stats.target, y, weight), old, old_unlabelled, x, changes, times, recent
    )


def _possible_times(source: TrainingSource) -> list[Column]:
    """Without a `time_column`, any date may tell which rows are the newest, and so may a key."""
    rows, columns = source.plan.rows, source.columns
    if source.time_column:
        return [Column(source.time_column, raw(source.plan.position), FLOAT8)]
    keys = [key for key in rows.key_columns if key.type.kind is Kind.INTEGER]
    return [*(column for column in columns if column.type.kind in MOMENTS), *keys]


def _tells_the_newest(clock: Column, incumbent: Incumbent, changes: Changes) -> bool:
    if clock.type.kind is Kind.INTEGER:
        return len(changes.old_rows) > 0
    # A date such as that of the last update may go with the label. A version that reads it knows.
    return clock.name in {*incumbent.final.columns} - {*incumbent.removed} or changes.are_appended
