"""Everything that training needs from the source, read under one snapshot."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from oml_pg.catalog.versions import Version
from oml_pg.checks.duplicates import check_duplicates, stamps_of
from oml_pg.checks.findings import Finding
from oml_pg.checks.jumps import Labels, jump_in_labels
from oml_pg.checks.leakage import Probe, check_columns
from oml_pg.dataset import Dataset, Floats, Shape
from oml_pg.executor import Executor
from oml_pg.features.codes import with_codes
from oml_pg.features.expressions import Feature, feature_sql
from oml_pg.features.meta_features import MetaFeatures, measure_meta_features
from oml_pg.features.profiling import sharing_wholes
from oml_pg.features.relational.definitions import RelatedFeatures
from oml_pg.features.roles import IGNORE
from oml_pg.features.selection import Selection, describe_readings
from oml_pg.features.target import Target, TargetStats
from oml_pg.frame.dataframe import find_column, find_columns
from oml_pg.frame.plan import Column, Rows
from oml_pg.metrics.table import Metric
from oml_pg.options import TrainOptions
from oml_pg.outcomes.labels import PREVIOUS
from oml_pg.sampling.plan import SplitPlan, identified_by, pattern_hash, sampling_rates
from oml_pg.sampling.reading import read_dataset
from oml_pg.sampling.related import row_columns
from oml_pg.sampling.validation import Validation, add_validation_rows
from oml_pg.training.case_time import with_case_time
from oml_pg.training.outcome import OutcomeCases
from oml_pg.training.related import (
    mention_indexes,
    mention_related,
    plan_candidates,
    useful_candidates,
    with_candidates,
    with_chosen,
    without_entity_ids,
)
from oml_pg.training.sizing import rows_within_memory
from oml_pg.training.source import Source, has_row_security, open_source
from oml_pg.training.split_choice import Clues, choose_split, describe_choice
from oml_pg.training.target import Labelling, read_labels
from oml_pg.versions.promotion.gate import GateInputs, read_gate_inputs
from oml_pg.versions.promotion.seen_rows import remember_cases
from oml_pg.versions.promotion.source_sample import TrainingSource

if TYPE_CHECKING:
    from oml_pg.catalog.details import Cases, OutcomeLabels, SplitChoice

MAX_ROWS = 1_000_000
MAX_CELLS = 16_000_000
_ROWS_FOR_JUMPS = 50_000
_COMPARED_ROWS, _COMPARED_CELLS = 2000, 200_000
_READ_CELLS_A_SECOND = 500_000  # Of a time budget.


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
        withheld = _withheld(source)
        source, labelling = read_labels(source, deployed_target)
        source, stats = source.planned(), labelling.stats
        if validation:
            source = replace(source, plan=replace(source.plan, cutoff=sys.float_info.max))
        plain, screening = source, None
        if options.related:
            plain, candidates, planning_notes = plan_candidates(source, withheld, incumbent)
            source, notes = with_candidates(plain, candidates), notes + planning_notes
        elif not validation:
            notes += mention_related(source)
        read = partial(_read_rows, labelling, withheld, executor, incumbent, validation)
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
            sample, screening = _screened(plain, sample, read, executor)
        chosen, reader, plan = sample.chosen, sample.reader, sample.source.plan
        related = sample.source.related.keeping(chosen.selection.features_by_column)
        notes += mention_indexes(source, related)
        gate_inputs = None
        if incumbent and options.deploy is None:
            leaks = [str(one.column) for one in chosen.findings if one.left_out]
            gate_inputs = read_gate_inputs(
                reader, incumbent, withheld, leaks, chosen.selection.unvarying
            )
    dataset, share, features = reader.dataset, labelling.pages.share, chosen.selection.features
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
    )
    return Prepared(
        stats,
        chosen.selection,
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


@dataclass(frozen=True)
class _Chosen:
    selection: Selection
    meta_features: MetaFeatures
    findings: list[Finding]
    probe: Probe


def _choose_features(
    source: Source, labelling: Labelling, withheld: dict[str, str], keeps_all: bool
) -> _Chosen:
    """Profiles the columns, and leaves out ids and leaks. OML4Py's classes keep the leaks."""
    options, stats, plan = source.options, labelling.stats, source.plan
    keep = (*options.keep, *filter(None, [options.time_column or None]))
    n_rows = round(stats.n_rows / labelling.pages.share)
    roles = {name: role for name, role in (options.roles or {}).items() if name not in withheld}
    reserved = withheld | source.unused | _reserved(plan, source.rows, keep)
    offered = source.select_features(reserved, keep, n_rows, roles)
    if source.outcome:
        # The entity's times are not left out, but read as related features.
        unread = {n: why for n, why in offered.left_out.items() if n not in source.outcome.times}
        offered = replace(offered, left_out=unread)
    related = source.related
    offered = without_entity_ids(source, offered, {*keep, *roles})
    if not keeps_all:
        target = source.target_sql, stats.target.task.has_classes
        group = source.bound.unit if plan.group or plan.copies else None
        settled = {*keep, *roles, *related.names}
        drawn = source.columns, source.sample, source.n_profiled
        offered = with_codes(source.connection, offered, *drawn, target, settled, group)
    sample = source.sample(min(_COMPARED_ROWS, max(500, _COMPARED_CELLS // len(offered.features))))

    def measure(selection: Selection) -> MetaFeatures:
        expressions = feature_sql(selection.features, source.columns)
        return measure_meta_features(
            source.connection, sample, stats, selection, expressions, source.target_sql
        )

    meta_features = measure(offered)
    probe = Probe(
        source.connection,
        *sharing_wholes(sample, feature_sql(offered.features, source.columns)),
        source.target_sql,
        # The order that drew the sample has most rows of a rare class at its end.
        source.bound.order(options.seed + 1),
        stats.target,
        bool(plan.group),
    )
    kept = [column.name for column in source.columns if keeps_all or column.name in keep]
    checked = probe, offered, meta_features.associations
    selection, findings = check_columns(*checked, kept, roles, related)
    if len(selection.features) < len(offered.features):
        meta_features = measure(selection)
    findings += [Finding("reading", None, line, False) for line in describe_readings(selection)]
    return _Chosen(selection, meta_features, findings, probe)


def _settle_cases(
    source: Source, chosen: _Chosen, incumbent: Version | None
) -> tuple[Source, list[Finding]]:
    """Which rows count as one case depends on the columns that are used."""
    used, asked = list(chosen.selection.features_by_column), source.options.group_duplicates
    rows, plan = (source.rows, source.columns), source.plan
    if source.options.related:  # Related features are equal where the keys and the time are.
        read = {*used, *(column.name for column in row_columns(source.related, *rows))}
        used = [name for name in read if name not in source.related.names]
    else:
        named = [source.options.target, *used]
        plan = identified_by(source.connection, plan, *rows, named, source.n_rows, asked)
    if plan.copies:  # They mark entities, and an entity's rows include its copies.
        return replace(source, plan=plan), []
    plan, findings = check_duplicates(
        replace(chosen.probe, sample=source.sample(source.n_profiled)),
        plan,
        find_columns([*source.columns, *source.rows.source_columns], used),
        stamps_of(chosen.selection) - {plan.time},
        min(1.0, source.n_profiled / source.n_rows),
        asked,
        incumbent,
    )
    return replace(source, plan=plan), findings


def _sample_size(
    source: Source, stats: TargetStats, features: Sequence[Feature], executor: Executor
) -> tuple[int, int]:
    """The rows that the limits on size and time allow, and then those that memory does."""
    seconds, n_codes = source.options.time_budget, tuple(one.n_codes for one in features)
    n_cells = min(MAX_CELLS, seconds * _READ_CELLS_A_SECOND) if seconds else MAX_CELLS
    n_wanted = min(MAX_ROWS, source.max_rows, int(n_cells / (len(features) + 4)))
    shape = Shape(n_wanted, n_codes, len(stats.target.classes))
    return n_wanted, rows_within_memory(shape, executor)


@dataclass(frozen=True)
class _Sample:
    chosen: _Chosen
    source: Source
    findings: list[Finding]
    clues: Clues
    reader: TrainingSource
    """The training rows, with the means to read more for the gate."""
    rate: float
    is_short_of_memory: bool


def _read_rows(
    labelling: Labelling,
    withheld: dict[str, str],
    executor: Executor,
    incumbent: Version | None,
    validation: Validation | None,
    source: Source,
    chosen: _Chosen | None = None,
) -> _Sample:
    chosen = chosen or _choose_features(source, labelling, withheld, validation is not None)
    source, findings = _settle_cases(source, chosen, incumbent)
    features, stats = chosen.selection.features, labelling.stats
    n_wanted, n_allowed = _sample_size(source, stats, features, executor)
    rates = sampling_rates(stats.class_rows, n_allowed)
    earlier = SplitPlan(**cast(Any, incumbent.summary.details["split"])) if incumbent else None
    clues = Clues({}, {}) if validation else Clues.of(source, chosen.selection, earlier)
    bound, snapshot, seed = source.bound, source.snapshot, source.options.seed
    if source.outcome:
        known = [*source.columns, *source.rows.source_columns]
        clues = Clues({}, {}, stats.target.sql(find_column(known, PREVIOUS)))
        if not bound.has_groups:  # An entity's windows overlap, so its cases err alike.
            entity = pattern_hash(find_columns(known, source.outcome.entity_key))
            bound = replace(bound, unit=f"{entity}::float8")
    if labelling.pages.weight:
        bound = replace(bound, weight=f"{labelling.pages.weight} * {bound.weight or 1}")
    expressions, target = feature_sql(features, source.columns), source.target_sql
    n_codes = tuple(feature.n_codes for feature in features)
    n_folds = validation.n_folds if validation else None
    read = snapshot, executor, bound, expressions, n_codes, target, rates, seed, n_folds
    dataset = read_dataset(*read, clues.expressions)
    rows = snapshot, executor, bound, labelling.unlabelled, source.columns, source.plan.time
    reader = TrainingSource(*rows, stats, target, expressions, dataset, seed)
    if table := source.related_table:
        reader = replace(reader, unlabelled=table.joined(reader.unlabelled), related=(table,))
    is_short = n_allowed < min(n_wanted, stats.n_labelled)
    return _Sample(chosen, source, findings, clues, reader, min(rates), is_short)


def _screened(
    plain: Source, wide: _Sample, read: Callable[[Source], _Sample], executor: Executor
) -> tuple[_Sample, str]:
    """More rows, with only the useful related features. `plain` is the source without any."""
    candidates, plain = wide.source.related.names, replace(plain, plan=wide.source.plan)
    leaks = {one.column: one for one in wide.chosen.findings if one.left_out}
    screened = wide.source, wide.chosen.selection, wide.reader.dataset
    while True:
        names, unused = useful_candidates(*screened, leaks, executor)
        sample = read(replace(with_chosen(plain, wide.source, names), unused=unused))
        found = {one.column: one for one in sample.chosen.findings if one.left_out}
        if found.keys() <= leaks.keys():
            break
        leaks |= found  # Beside a leak, which more rows have shown, nothing seemed useful.
    earlier = [one for name, one in leaks.items() if name in candidates and name not in found]
    selection = sample.chosen.selection
    left_out = selection.left_out | {str(one.column): one.message for one in earlier}
    chosen = replace(
        sample.chosen,
        selection=replace(selection, left_out=left_out),
        findings=[*sample.chosen.findings, *earlier],
    )
    tables = {wide.source.related_table, sample.source.related_table}
    seconds = sum(table.seconds for table in tables if table)
    line = f"Made {len(candidates)} related features in {seconds:.1f} s, and kept {len(names)}."
    return replace(sample, chosen=chosen), line


def _withheld(source: Source) -> dict[str, str]:
    """The columns that the options exclude, with the reason."""
    options, listed = source.options, source.options.features
    columns = [column for column in source.columns if column.name != options.target]
    find_columns(columns, listed or ())
    unlisted = [column.name for column in columns if listed and column.name not in listed]
    ignored = [name for name, role in (options.roles or {}).items() if role == IGNORE]
    reason = "not among `features`, which a retraining takes from the deployed version"
    withheld = dict.fromkeys(unlisted, reason) | dict.fromkeys(ignored, "its role is 'ignore'")
    return withheld | (source.outcome.withheld if source.outcome else {})


def _late_jump(dataset: Dataset, stats: TargetStats, plan: SplitPlan) -> list[Finding]:
    if plan.time is None:
        return []
    facts = dataset.facts[:_ROWS_FOR_JUMPS]
    labels = Labels.of(stats.target, facts["y"], facts["weight"])
    if not (jump := jump_in_labels(labels, facts["position"])):
        return []
    message = f"the labels jump in its latest rows, where {jump}; if their outcome is not final "
    return [Finding("label_jump", plan.time, f"{message}yet, leave them out", False)]


def _reserved(plan: SplitPlan, rows: Rows, keep: Sequence[str]) -> dict[str, str]:
    # The parts of a composite key, such as a shop and a day, are often the best features.
    keys = {"the primary key": rows.primary_key, "the case id": plan.case * plan.has_case_id}
    reasons = {key[0]: reason for reason, key in keys.items() if len(key) == 1}
    reasons = {name: reason for name, reason in reasons.items() if name not in keep}
    roles = {plan.weight: "the weight", plan.group: "the group column"}
    return reasons | {name: reason for name, reason in roles.items() if name}
