"""Settles the task, the classes and the metric, and which rows have a label."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

from oml_pg.checks.findings import Finding
from oml_pg.db.connection import Connection, fetch_row
from oml_pg.errors import DataError, Message, OptionError
from oml_pg.features.classes import are_few_or_codes, count_classes, first_values
from oml_pg.features.recognition import Numbers, numbers_in
from oml_pg.features.selection import LEAST_ROWS_OF_A_COUNTER, is_named_like_an_id
from oml_pg.features.target import MIN_ROWS, Target, TargetStats, without_blanks
from oml_pg.frame.dataframe import find_column
from oml_pg.frame.plan import Column, Rows, raw, render
from oml_pg.frame.types import NUMBERS, WORDS, Kind
from oml_pg.metrics.table import Loss, Metric, find_metric, metric_for
from oml_pg.options import TrainOptions
from oml_pg.sampling.plan import with_weight
from oml_pg.sampling.tablesample import PageSample, sample_pages
from oml_pg.task import CLASSIFICATION, REGRESSION
from oml_pg.training.algorithms import asks_for_regression, named_steps
from oml_pg.training.source import Source
from oml_pg.training.target_values import amount_stats, class_stats, labelled_text

_PROBED_ROWS = 2000


@dataclass(frozen=True)
class Labelling:
    stats: TargetStats
    metric: Metric
    has_ordered_classes: bool
    unlabelled: Rows
    pages: PageSample
    """Only some of the table's, if the time budget allows no more."""
    findings: Sequence[Finding]


def read_labels(source: Source, deployed: Target | None) -> tuple[Source, Labelling]:
    """Gives the source with its labelled rows only. Refuses a target that cannot be learned.

    `deployed` is the same column as the version in use reads it.
    """
    connection, options, columns = source.connection, source.options, source.columns
    column = values = find_column(columns, options.target)
    _refuse_an_id(source, column)
    if column.type.kind is Kind.TEXT and not options.keeps_target:
        values = replace(without_blanks(column), refers=column.refers)
    numbers = _written_numbers(source, values)
    target = Target(column.name, column.type, ())
    if numbers:
        target = replace(target, format=numbers.format, is_abbreviated=numbers.are_abbreviated)
    task = _task(options, target)
    # Text that holds numbers is a regression unless it has few values, or they are codes.
    is_open = numbers is not None and task is None
    if is_open and _has_amounts(connection, first_values(source.rows, values), values):
        task = REGRESSION.name
    if task == REGRESSION.name:
        values = target.amounts(values)
    pages = sample_pages(
        source.snapshot, source.rows, values, task, options.time_budget, options.seed
    )
    rows = pages.rows
    if options.weight:
        weight = find_column([*columns, *rows.source_columns], options.weight)
        rows = with_weight(connection, rows, weight, values)
    counts = count_classes(connection, rows, values, task, merges=not options.keeps_target)
    if counts and not (is_open and not are_few_or_codes(column, counts)):
        stats, findings = class_stats(column, counts, options, deployed)
    else:
        stats, findings = amount_stats(connection, rows, columns, column, target, options, deployed)
    stats, is_ordered = _rank_classes(connection, stats, options)
    metric = metric_for(options.metric, len(stats.target.classes))
    if metric.loss is Loss.SQUARED_LOG:
        _require_logarithms(stats)
    is_labelled = stats.target.is_labelled(column)
    if numbers and stats.target.format:
        is_labelled, finding = labelled_text(connection, rows, column, stats, numbers)
        findings = [finding, *findings]
    unlabelled = rows.where(raw(f"({render(is_labelled)}) IS NOT TRUE"))
    source = replace(
        source,
        rows=rows.where(is_labelled),
        class_rows=stats.class_rows,
        target_sql=stats.target.sql(column),
    )
    return source, Labelling(stats, metric, is_ordered, unlabelled, pages, findings)


def _task(options: TrainOptions, target: Target) -> str | None:
    """A regression metric settles what a column of a few whole numbers leaves open."""
    for_regression = options.metric is not None and find_metric(options.metric).task == REGRESSION
    for_regression = for_regression or asks_for_regression(options)
    has_numbers = target.type.kind in NUMBERS or target.format
    return options.task or (REGRESSION.name if for_regression and has_numbers else None)


def _written_numbers(source: Source, column: Column) -> Numbers | None:
    """How a text target writes numbers, if it may be a regression of one quantity."""
    task = source.options.task
    if task == CLASSIFICATION.name or (column.refers and not task):
        return None
    numbers = numbers_in(source.connection, first_values(source.rows, column), column)
    if numbers and not numbers.are_abbreviated and len(units := sorted(numbers.units - {""})) > 1:
        if task:
            raise DataError(
                f"The target {column.name!r} has numbers in several units: {', '.join(units)}. "
                "Convert them to one in a view or a query."
            )
        return None
    return numbers


def _has_amounts(connection: Connection, rows: Rows, column: Column) -> bool:
    counts = count_classes(connection, rows, column, None)
    return counts is None or not are_few_or_codes(column, counts)


def _refuse_an_id(source: Source, target: Column) -> None:
    connection, rows = source.connection, source.rows
    cause = "the primary key" if [key.sql for key in rows.key] == [target.sql] else None
    is_whole = target.type.kind is Kind.INTEGER
    is_text = target.type.kind in WORDS
    if not cause and (is_whole or is_text or source.is_target_a_key):
        some = rows.select(target.expression.label("y")).limit(_PROBED_ROWS)
        span = "max(y)::numeric - min(y)" if is_whole else "NULL"
        query = f"SELECT count(y), count(DISTINCT y), {span} FROM ({render(some)}) AS probe"
        n_values, n_distinct, width = fetch_row(connection, query)
        if not n_values == n_distinct >= MIN_ROWS:
            return
        if source.is_target_a_key:
            cause = "the primary key of a table that the source reads"
        elif is_named_like_an_id(target.name):
            cause = "named like one, and never repeats"
        elif is_text:
            is_amount = numbers_in(connection, first_values(rows, target), target)
            cause = None if is_amount else "text that never repeats"
        elif n_values >= LEAST_ROWS_OF_A_COUNTER and width < 2 * n_values:
            cause = "a counter, which never repeats (if it is an outcome, cast it to float8)"
    if cause:
        raise DataError(
            f"The target {target.name!r} {'looks like' if is_text else 'is'} an id: it is {cause}. "
            "An id names a row, and cannot be predicted. Choose the column that holds the outcome."
        )


def _require_logarithms(stats: TargetStats) -> None:
    if (lowest := stats.lowest or 0) <= -1:
        fault = f"needs a target above -1, and {stats.target.column!r} goes down to {lowest:g}"
        cause = Message("{neg_mean_squared_log_error:metric} {}.", fault)
        raise DataError(cause, "Choose another metric.", "metric")


def _rank_classes(
    connection: Connection, stats: TargetStats, options: TrainOptions
) -> tuple[TargetStats, bool]:
    """Gives the statistics, and whether its classes now run from the lowest to the highest."""
    order: Sequence[object] | None = options.order
    if order is None and len(stats.target.classes) > 2 and "ordinal" in named_steps(options):
        order = _own_order(connection, stats.target) or None
    return (stats, False) if order is None else (_in_order(stats, order), True)


def _in_order(stats: TargetStats, order: Sequence[object]) -> TargetStats:
    """`order` may list labels that no row has."""
    target = stats.target
    if not target.task.has_classes:
        raise OptionError(
            Message("{order} lists classes, and a regression has none."), "Leave it out."
        )
    ranks, named = [], [target.find_class(given) for given in order]
    for text in target.classes:
        places = [n for n, given in enumerate(named) if given == text]
        if len(places) != 1:
            cause = "{order} must list each class of {!r} once, and it lists {!r} {} times."
            raise OptionError(Message(cause, target.column, target.label(text), len(places)))
        ranks.append(places[0])
    if len(ranks) == 2:  # The model is the same either way, and the positive class stays last.
        return stats
    _, classes, counts = zip(
        *sorted(zip(ranks, target.classes, stats.class_rows, strict=True)), strict=True
    )
    return replace(stats, target=replace(target, classes=classes), class_rows=counts)


def _own_order(connection: Connection, target: Target) -> list[object]:
    """That of numbers, or of an enum. The alphabet's order is none."""
    if target.type.kind in NUMBERS:
        return target.labels
    found = connection.execute(
        "SELECT enumlabel FROM pg_catalog.pg_enum WHERE enumtypid = %s::pg_catalog.regtype"
        " ORDER BY enumsortorder",
        [target.type.sql],
    ).fetchall()
    if not found:
        warnings.warn(
            f"The labels of {target.column!r} have no order of their own, so ordinal learns one "
            "from the rows. To state it, give order=[lowest, ..., highest].",
            stacklevel=9,
        )
    return [label for (label,) in found]
