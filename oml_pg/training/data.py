"""Everything that training needs from the source, read under one snapshot."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from oml_pg.catalog.versions import Version
from oml_pg.checks.duplicates import check_duplicates, stamps_of
from oml_pg.checks.findings import Finding
from oml_pg.checks.jumps import Labels, jump_in_labels
from oml_pg.checks.leakage import Probe, check_columns
from oml_pg.dataset import Dataset, Shape
from oml_pg.db.connection import Connection, fetch_row
from oml_pg.errors import DataError
from oml_pg.executor import Executor
from oml_pg.features.expressions import feature_sql
from oml_pg.features.meta_features import MetaFeatures, measure_meta_features
from oml_pg.features.profiling import sharing_wholes
from oml_pg.features.roles import IGNORE
from oml_pg.features.selection import Selection, is_named_like_an_id, select_features
from oml_pg.features.target import MIN_ROWS, TargetStats, is_labelled, target_stats
from oml_pg.frame.canonical import as_number
from oml_pg.frame.dataframe import find_column, find_columns
from oml_pg.frame.plan import Column, Rows, raw, render
from oml_pg.frame.types import NUMBERS, Kind
from oml_pg.metrics.table import Loss, Metric, find_metric, metric_for
from oml_pg.options import TrainOptions
from oml_pg.sampling.plan import SplitPlan, identified_by, make_plan, sampling_rates, with_weight
from oml_pg.sampling.reading import read_dataset
from oml_pg.sampling.snapshot import open_snapshot
from oml_pg.sampling.tablesample import sample_pages
from oml_pg.sampling.validation import Validation, add_validation_rows
from oml_pg.training.regression import asks_for_regression, rank_classes
from oml_pg.training.sizing import rows_within_memory
from oml_pg.versions.promotion.gate import GateInputs, read_gate_inputs
from oml_pg.versions.promotion.incumbent import open_incumbent
from oml_pg.versions.promotion.seen_rows import remember_cases
from oml_pg.versions.promotion.source_sample import TrainingSource

MAX_ROWS = 1_000_000
MAX_CELLS = 16_000_000
_PROFILED_ROWS, _PROFILED_CELLS = 50_000, 1_000_000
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
    cases: dict[str, Any] | None
    """What the version will remember of its rows. None if they are from some pages only."""
    findings: Sequence[Finding] = ()
    row_security_active: bool = False
    is_short_of_memory: bool = False
    """Whether the memory limit made the sample smaller."""


def prepare(
    rows: Rows,
    columns: Sequence[Column],
    options: TrainOptions,
    executor: Executor,
    incumbent: Version | None,
    validation: Validation | None = None,
) -> Prepared:
    """Bad input is refused here, before anything is written."""
    target = find_column(columns, options.target)
    others = [column for column in columns if column.name != target.name]
    seed, seconds = options.seed, options.time_budget
    keep = (*options.keep, *filter(None, [options.time_column]))
    withheld = _withheld(others, options)
    with open_snapshot(rows) as snapshot:
        connection, task = snapshot.connection, _task(options, target)
        _refuse_an_id(connection, rows, target)
        pages = sample_pages(snapshot, rows, target, task, seconds, seed)
        rows, share = pages.rows, pages.share
        if options.weight:
            weight = find_column([*columns, *rows.source_columns], options.weight)
            rows = with_weight(connection, rows, weight, target)
        stats = target_stats(connection, rows, target, task, options.positive)
        stats, is_ranked = rank_classes(connection, stats, options)
        metric = metric_for(options.metric, len(stats.target.classes))
        unlabelled = rows.where(raw(f"({render(is_labelled(target))}) IS NOT TRUE"))
        rows = rows.where(is_labelled(target))
        if metric.loss is Loss.SQUARED_LOG:
            _require_logarithms(connection, rows, target)
        plan = make_plan(
            connection,
            rows,
            columns,
            options.case_id,
            options.group_column,
            options.time_column,
            options.weight,
            stats.n_labelled,
            options.time_gap,
            options.group_duplicates,
        )
        if validation:
            plan = replace(plan, cutoff=sys.float_info.max)
        bound = plan.bind(rows, columns)
        target_sql = stats.target.sql(target)

        n_profiled = min(_PROFILED_ROWS, max(2000, _PROFILED_CELLS // len(columns)))
        profiled = bound.sample(seed, sampling_rates(stats.class_rows, n_profiled), target_sql)
        n_rows = round((stats.n_labelled + stats.n_unlabelled) / share)
        reserved = withheld | _reserved(plan, rows, keep)
        roles = {name: role for name, role in (options.roles or {}).items() if name not in withheld}
        selection = select_features(connection, profiled, others, reserved, keep, n_rows, roles)

        n_compared = min(_COMPARED_ROWS, max(500, _COMPARED_CELLS // len(selection.features)))
        sample = bound.sample(seed, sampling_rates(stats.class_rows, n_compared), target_sql)
        expressions = feature_sql(selection.features, columns)
        meta_features = measure_meta_features(
            connection, sample, stats, selection, expressions, target_sql
        )
        n_classes = len(stats.target.classes)
        probe = Probe(
            connection,
            *sharing_wholes(sample, expressions),
            target_sql,
            # The order that drew the sample has most rows of a rare class at its end.
            bound.order(seed + 1),
            n_classes,
            bool(plan.group),
        )
        # OML4Py's classes, which lay down the validation, work on the columns that they are given.
        kept = [column.name for column in others if validation or column.name in keep]
        selection, findings = check_columns(
            probe, selection, meta_features.associations, kept, roles
        )
        findings = [one for one in findings if one.left_out or one.column != plan.time]
        features = selection.features
        if len(features) < len(expressions):
            expressions = feature_sql(features, columns)
            meta_features = measure_meta_features(
                connection, sample, stats, selection, expressions, target_sql
            )
        used = [target.name, *selection.features_by_column]
        plan = identified_by(
            connection, plan, rows, columns, used, stats.n_labelled, options.group_duplicates
        )
        plan, repeated = check_duplicates(
            replace(probe, sample=profiled),
            plan,
            find_columns(columns, list(selection.features_by_column)),
            stamps_of(selection) - {plan.time},
            min(1.0, n_profiled / stats.n_labelled),
            options.group_duplicates,
            incumbent,
        )
        findings += repeated
        bound = plan.bind(rows, columns)
        if pages.weight:
            bound = replace(bound, weight=f"{pages.weight} * {bound.weight or 1}")

        n_cells = min(MAX_CELLS, seconds * _READ_CELLS_A_SECOND) if seconds else MAX_CELLS
        n_wanted = min(MAX_ROWS, int(n_cells / (len(features) + 4)))
        n_codes = tuple(feature.n_codes for feature in features)
        n_allowed = rows_within_memory(Shape(n_wanted, n_codes, n_classes), executor)
        rates = sampling_rates(stats.class_rows, n_allowed)
        n_folds = validation.n_folds if validation else None
        dataset = read_dataset(
            snapshot, executor, bound, expressions, n_codes, target_sql, rates, seed, n_folds
        )
        gate_inputs = None
        if incumbent:
            leaks = [str(finding.column) for finding in findings if finding.left_out]
            old = open_incumbent(connection, incumbent, bound.rows, columns, withheld, leaks)
            its_rows = snapshot, executor, bound, unlabelled, columns, plan.time
            source = TrainingSource(*its_rows, stats, target_sql, expressions, dataset, seed)
            gate_inputs = read_gate_inputs(source, old)
    findings += _late_jump(dataset, stats, plan)
    cases = remember_cases(dataset, stats.target, seed, min(rates)) if share == 1 else None
    if validation:
        dataset = add_validation_rows(dataset, executor, validation, features, stats.target)
    dataset = replace(dataset, shape=replace(dataset.shape, has_ordered_classes=is_ranked))
    prepared = Prepared(
        stats, selection, meta_features, plan, metric, dataset, share, gate_inputs, cases, findings
    )
    return replace(prepared, is_short_of_memory=n_allowed < min(n_wanted, stats.n_labelled))


def _task(options: TrainOptions, target: Column) -> str | None:
    """A regression metric settles what a column of a few whole numbers leaves open."""
    for_regression = options.metric is not None and find_metric(options.metric).fits(0)
    for_regression = for_regression or asks_for_regression(options)
    return options.task or (
        "regression" if for_regression and target.type.kind in NUMBERS else None
    )


def _refuse_an_id(connection: Connection, rows: Rows, target: Column) -> None:
    cause = "the primary key" if [key.sql for key in rows.key] == [target.sql] else None
    if not cause and target.type.kind is Kind.INTEGER and is_named_like_an_id(target.name):
        some = rows.select(target.expression.label("y")).limit(_COMPARED_ROWS)
        query = f"SELECT count(y), count(DISTINCT y) FROM ({render(some)}) AS probe"
        n_values, n_distinct = fetch_row(connection, query)
        cause = "named like one, and never repeats" if n_values == n_distinct >= MIN_ROWS else None
    if cause:
        raise DataError(
            f"The target {target.name!r} is an id: it is {cause}. An id names a row, and cannot "
            "be predicted. Choose the column that holds the outcome."
        )


def _withheld(columns: Sequence[Column], options: TrainOptions) -> dict[str, str]:
    """The columns that the options exclude, with the reason."""
    listed = options.features
    find_columns(columns, listed or ())
    unlisted = [column.name for column in columns if listed and column.name not in listed]
    ignored = [name for name, role in (options.roles or {}).items() if role == IGNORE]
    reason = "not among `features`, which a retraining takes from the deployed version"
    return dict.fromkeys(unlisted, reason) | dict.fromkeys(ignored, "its role is 'ignore'")


def _late_jump(dataset: Dataset, stats: TargetStats, plan: SplitPlan) -> list[Finding]:
    if plan.time is None:
        return []
    facts = dataset.facts[:_PROFILED_ROWS]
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


def _require_logarithms(connection: Connection, rows: Rows, target: Column) -> None:
    (lowest,) = fetch_row(connection, render(rows.select(raw(f"min({as_number(*target.value)})"))))
    if lowest <= -1:
        raise DataError(
            f"neg_mean_squared_log_error needs a target above -1, and {target.name!r} goes down "
            f"to {lowest:g}. Choose another metric."
        )
