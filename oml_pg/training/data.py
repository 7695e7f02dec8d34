"""Everything that training needs from the source, read under one snapshot."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from oml_pg.catalog.versions import Version
from oml_pg.checks.findings import Finding
from oml_pg.checks.jumps import Labels, jump_in_labels
from oml_pg.dataset import Dataset, Floats
from oml_pg.executor import Executor
from oml_pg.features.expressions import dates_among
from oml_pg.features.meta_features import MetaFeatures
from oml_pg.features.monotone import signs_of
from oml_pg.features.relational.definitions import RelatedFeatures
from oml_pg.features.selection import Selection
from oml_pg.features.target import Target, TargetStats
from oml_pg.frame.plan import Column, Rows
from oml_pg.metrics.table import Metric
from oml_pg.options import TrainOptions
from oml_pg.sampling.plan import SplitPlan
from oml_pg.sampling.validation import Validation, add_validation_rows
from oml_pg.training.case_time import with_case_time
from oml_pg.training.column_choice import withheld_columns
from oml_pg.training.monotone import require_constrainable, require_one_output
from oml_pg.training.outcome import OutcomeCases
from oml_pg.training.related import (
    mention_indexes,
    mention_related,
    plan_candidates,
    with_candidates,
)
from oml_pg.training.sample import read_rows, screen_related
from oml_pg.training.source import has_row_security, open_source
from oml_pg.training.split_choice import choose_split, describe_choice
from oml_pg.training.target import read_labels
from oml_pg.versions.promotion.gate import GateInputs, read_gate_inputs
from oml_pg.versions.promotion.seen_rows import remember_cases

if TYPE_CHECKING:
    from oml_pg.catalog.details import Cases, OutcomeLabels, SplitChoice

_ROWS_FOR_JUMPS = 50_000


@dataclass(frozen=True)
class Prepared:
    stats: TargetStats
    selection: Selection
    meta_features: MetaFeatures
    plan: SplitPlan
    metric: Metric
    dataset: Dataset
    share_scanned: float
    """Below 1 if the time budget allowed only some of the table's pages."""
    gate_inputs: GateInputs | None
    cases: "Cases | None"
    """What the version will remember of its rows. None if they are from some pages only."""
    findings: Sequence[Finding]
    row_security_active: bool
    is_short_of_memory: bool
    """Whether the memory limit made the sample smaller."""
    split_choice: "SplitChoice | None"
    entities: Floats | None
    """In a split by time: whose row each is, if that is known."""
    related: RelatedFeatures
    """Those of the selection's columns that come from related tables."""
    screening: str | None
    """A line on how those were chosen."""
    outcome: "OutcomeLabels | None"
    previous: Floats | None
    """For each case of an outcome, its label over the window before it."""

    @property
    def monotone(self) -> dict[str, int]:
        """The constrained columns, with their directions."""
        signs = zip(self.selection.features, self.dataset.shape.monotone, strict=False)
        return {feature.column: sign for feature, sign in signs if sign}

    def keeping(self, features: Sequence[int], reason: str) -> "Prepared":
        """With only these features. `reason` is for the columns that are left with none."""
        known = self.meta_features.associations
        associations = [known[place] for place in features if place < len(known)]
        return replace(
            self,
            selection=self.selection.keeping(features, reason),
            meta_features=replace(self.meta_features, associations=associations),
            dataset=self.dataset.with_features(features),
            gate_inputs=self.gate_inputs and self.gate_inputs.with_features(features),
        )


def prepare(
    rows: Rows,
    columns: Sequence[Column],
    options: TrainOptions,
    executor: Executor,
    incumbent: Version | None,
    validation: Validation | None = None,
    deployed_target: Target | None = None,
    outcome: OutcomeCases | None = None,
) -> Prepared:
    """Bad input is refused here, before anything is written."""
    options, notes = with_case_time(rows, columns, options, incumbent)
    with open_source(rows, columns, options, outcome) as source:
        withheld = withheld_columns(source)
        source, labelling = read_labels(source, deployed_target)
        source, stats = source.planned(), labelling.stats
        require_one_output(source, stats.target)
        if validation:
            source = replace(source, plan=replace(source.plan, cutoff=sys.float_info.max))
        plain, screening = source, None
        if options.related:
            plain, candidates, planning_notes = plan_candidates(source, withheld, incumbent)
            source, notes = with_candidates(plain, candidates), notes + planning_notes
        elif not validation:
            notes += mention_related(source)
        read = partial(read_rows, labelling, withheld, executor, incumbent, validation)
        sample, choice = read(source), None
        if not validation and (options.detects_time or options.detects_groups):
            chosen, dataset = sample.chosen, sample.reader.dataset
            known = chosen.selection, chosen.meta_features.associations, sample.clues
            plan, choice = choose_split(
                source, *known, dataset, labelling.metric, executor, incumbent
            )
            if plan:
                # A group column is no feature, so the others are judged without it.
                sample = read(replace(source, plan=plan), None if plan.group else chosen)
        if source.related.features:
            sample, screening = screen_related(plain, sample, read, executor)
        chosen, reader, plan = sample.chosen, sample.reader, sample.source.plan
        related = sample.source.related.keeping(chosen.selection.features_by_column)
        require_constrainable(source, chosen.selection, related)
        notes += mention_indexes(source, related)
        gate_inputs = None
        if incumbent and options.deploy is None:
            leaks = [str(one.column) for one in chosen.findings if one.left_out]
            gate_inputs = read_gate_inputs(
                reader, incumbent, withheld, leaks, chosen.selection.unvarying
            )
    features = [*chosen.selection.features, *chosen.sequences]
    dataset, share = reader.dataset, labelling.pages.share
    split_by = [*filter(None, [plan.time]), *(choice["columns"] if choice else ())]
    findings = [one for one in chosen.findings if one.left_out or one.column not in split_by]
    findings = [
        *(outcome.findings if outcome else ()),
        *labelling.findings,
        *findings,
        *sample.findings,
    ]
    findings += describe_choice(choice, plan, labelling.metric)
    findings += [*_late_jump(dataset, stats, plan), *notes]
    cases = remember_cases(dataset, stats.target, options.seed, sample.rate) if share == 1 else None
    entities = next(iter(sample.clues.entities(dataset).values()), None) if plan.time else None
    previous = sample.clues.read(dataset, sql) if (sql := sample.clues.previous) else None
    if validation:
        dataset = add_validation_rows(dataset, executor, validation, features, stats.target)
    shape = replace(
        dataset.shape,
        has_ordered_classes=labelling.has_ordered_classes,
        given_task=stats.target.task,
        monotone=signs_of(features, options.monotone or {}),
        dates=dates_among(features) if plan.time else (),
    )
    return Prepared(
        stats,
        replace(chosen.selection, features=features),
        chosen.meta_features,
        plan,
        labelling.metric,
        replace(dataset, shape=shape),
        share,
        gate_inputs,
        cases,
        findings,
        row_security_active=has_row_security(rows),
        is_short_of_memory=sample.is_short_of_memory,
        split_choice=choice,
        entities=dataset.facts["unit"] if plan.time and plan.group else entities,
        related=related,
        screening=screening,
        outcome=outcome.record if outcome else None,
        previous=previous,
    )


def _late_jump(dataset: Dataset, stats: TargetStats, plan: SplitPlan) -> list[Finding]:
    if plan.time is None:
        return []
    facts = dataset.facts[:_ROWS_FOR_JUMPS]
    labels = Labels.of(stats.target, facts["y"], facts["weight"])
    if not (jump := jump_in_labels(labels, facts["position"])):
        return []
    message = f"the labels jump in its latest rows, where {jump}; if their outcome is not final "
    return [Finding("label_jump", plan.time, f"{message}yet, leave them out", False)]
