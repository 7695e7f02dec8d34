"""Reads the training rows: as many as fit, with the chosen columns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from oml_pg.catalog.versions import Version
from oml_pg.checks.duplicates import check_duplicates, stamps_of
from oml_pg.checks.findings import Finding
from oml_pg.dataset import Shape
from oml_pg.executor import Cluster, Executor
from oml_pg.features.expressions import Feature, feature_sql
from oml_pg.features.sequences import texts_in
from oml_pg.features.target import TargetStats
from oml_pg.frame.dataframe import find_column, find_columns
from oml_pg.outcomes.labels import PREVIOUS
from oml_pg.sampling.plan import SplitPlan, identified_by, pattern_hash, sampling_rates
from oml_pg.sampling.reading import read_dataset
from oml_pg.sampling.related import row_columns
from oml_pg.sampling.validation import Validation
from oml_pg.training.column_choice import Chosen, choose_features
from oml_pg.training.related import (
    useful_candidates,
    with_chosen,
)
from oml_pg.training.sizing import rows_within_memory, rows_within_time
from oml_pg.training.source import Source
from oml_pg.training.split_choice import Clues
from oml_pg.training.target import Labelling
from oml_pg.versions.promotion.source_sample import TrainingSource


def _settle_cases(
    source: Source, chosen: Chosen, incumbent: Version | None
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
    n_wanted = min(source.max_rows, rows_within_time(len(features), seconds))
    shape = Shape(n_wanted, n_codes, len(stats.target.classes))
    return n_wanted, rows_within_memory(shape, executor)


@dataclass(frozen=True)
class Sample:
    chosen: Chosen
    source: Source
    findings: list[Finding]
    clues: Clues
    reader: TrainingSource
    """The training rows, with the means to read more for the gate."""
    rate: float
    is_short_of_memory: bool


def read_rows(
    labelling: Labelling,
    withheld: dict[str, str],
    executor: Executor,
    incumbent: Version | None,
    validation: Validation | None,
    source: Source,
    chosen: Chosen | None = None,
) -> Sample:
    chosen = chosen or choose_features(source, labelling, withheld, validation is not None)
    source, findings = _settle_cases(source, chosen, incumbent)
    features, stats = [*chosen.selection.features, *chosen.sequences], labelling.stats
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
    dataset = replace(dataset, shape=replace(dataset.shape, texts=texts_in(features)))
    rows = snapshot, executor, bound, labelling.unlabelled, source.columns, source.plan.time
    reader = TrainingSource(*rows, stats, target, expressions, dataset, seed)
    if table := source.related_table:
        reader = replace(reader, unlabelled=table.joined(reader.unlabelled), related=(table,))
    is_short = n_allowed < min(n_wanted, stats.n_labelled) and not isinstance(executor, Cluster)
    return Sample(chosen, source, findings, clues, reader, min(rates), is_short)


def screen_related(
    plain: Source, wide: Sample, read: Callable[[Source], Sample], executor: Executor
) -> tuple[Sample, str]:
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
