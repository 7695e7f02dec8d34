"""Counts a target's classes or amounts, and says what was made of its odd values."""

from dataclasses import replace

from oml_pg.checks.findings import Finding
from oml_pg.db.connection import Connection, fetch_row
from oml_pg.errors import DataError, Message, in_python
from oml_pg.features.classes import ClassCounts, chosen_spelling, ordered_classes
from oml_pg.features.formats import MARKS
from oml_pg.features.placeholders import (
    describe_placeholders,
    find_placeholders,
    may_be_placeholder,
)
from oml_pg.features.recognition import Numbers
from oml_pg.features.target import MIN_ROWS, Target, TargetStats, has_value, without_blanks
from oml_pg.frame.canonical import as_text
from oml_pg.frame.plan import Column, Rows, raw, render
from oml_pg.frame.types import Kind
from oml_pg.options import TrainOptions

_MOST_NAMED = 5


def class_stats(
    column: Column, counts: ClassCounts, options: TrainOptions, deployed: Target | None
) -> tuple[TargetStats, list[Finding]]:
    is_text = column.type.kind is Kind.TEXT
    known = deployed.classes if deployed and is_text and not options.keeps_target else ()
    classes = {chosen_spelling(spellings, known): spellings for spellings in counts.classes}
    sizes = dict(zip(classes, counts.sizes, strict=True))
    hint = Message()
    if is_text and not options.keeps_target:
        hint = Message(" If case, spaces or a blank tell its classes apart, {}", _keep(column))
    _require_learnable(column, sum(counts.sizes), counts.n_unlabelled, len(sizes) > 1, hint)
    target = Target(
        column.name, column.type, ordered_classes(column, sizes, options.positive, deployed)
    )
    stats = TargetStats(target, counts.n_unlabelled, tuple(map(sizes.__getitem__, target.classes)))
    respelled = [(text, label) for label in classes for text in classes[label] if text != label]
    if not respelled or column.type.name == "citext":
        return stats, []
    n_rows = sum(classes[label][text] for text, label in respelled)
    listed = ", ".join(f"{text!r} as {label!r}" for text, label in respelled[:_MOST_NAMED])
    message = Message(
        "Labels that differ only in case or outer spaces are one class, which reads {}{} in {} "
        "rows; to tell them apart, {}",
        listed,
        " and more" * (len(respelled) > _MOST_NAMED),
        f"{n_rows:,}",
        _keep(column),
    )
    return stats, [_about_target(message)]


def amount_stats(
    connection: Connection,
    rows: Rows,
    column: Column,
    target: Target,
    options: TrainOptions,
    deployed: Target | None,
) -> tuple[TargetStats, list[Finding]]:
    n_rows, n_labelled, lowest, highest = _count_amounts(connection, rows, column, target)
    _require_learnable(column, n_labelled, n_rows - n_labelled, lowest != highest, Message())
    stats = TargetStats(target, n_rows - n_labelled, (n_labelled,), lowest=lowest)
    if options.keeps_target or not (may_be_placeholder(lowest) or may_be_placeholder(highest)):
        return stats, []
    labelled, known = rows.where(target.is_labelled(column)), deployed and deployed.placeholders
    if not (found := find_placeholders(connection, labelled, target.amounts(column), known or ())):
        return stats, []
    target, n_found = replace(target, placeholders=tuple(found)), sum(found.values())
    _, n_labelled, lowest, highest = _count_amounts(connection, rows, column, target)
    message = Message(
        "{}, since the others lie from {} to {}; if it is a real value, {}",
        describe_placeholders(found, n_found),
        f"{lowest:.7g}",
        f"{highest:.7g}",
        _keep(column),
    )
    stats = TargetStats(target, stats.n_unlabelled, (n_labelled,), n_found, lowest)
    return stats, [_about_target(message)]


def describe_numbers(
    connection: Connection, rows: Rows, column: Column, target: Target, numbers: Numbers
) -> Finding:
    is_unread = f"({render(has_value(target.amounts(column)))}) IS NOT TRUE"
    unread = rows.where(has_value(without_blanks(column))).where(raw(is_unread))
    outputs = "count(*)", f"mode() WITHIN GROUP (ORDER BY left({as_text(*column.value)}, 40))"
    n_unread, example = fetch_row(connection, render(unread.select(*map(raw, outputs))))
    said = "The target is text that holds numbers, so it is learned as a regression"
    if numbers.is_mark_guessed:
        said += f", with {MARKS[numbers.format]!r} taken for the decimal mark"
    if n_unread:
        said += f", without the {n_unread:,} row{'s' * (n_unread > 1)} with no number, such as "
        said += repr(example)
    return _about_target(Message("{}; if they are labels, use {task='classification'}", said))


def _about_target(message: Message) -> Finding:
    return Finding("target", None, message.worded(in_python).rstrip("."), False)


def _keep(column: Column) -> Message:
    return Message("name {!r} in {keep}.", column.name)


def _count_amounts(
    connection: Connection, rows: Rows, column: Column, target: Target
) -> tuple[int, int, float, float]:
    """All rows and the labelled ones, then the lowest and the highest value."""
    amount = f"CASE WHEN {render(target.is_labelled(column))} THEN {target.sql(column)} END"
    amounts = render(rows.select(raw(amount).label("y")))
    return fetch_row(connection, f"SELECT count(*), count(y), min(y), max(y) FROM ({amounts}) AS a")


def _require_learnable(
    column: Column, n_labelled: int, n_unlabelled: int, varies: bool, hint: Message
) -> None:
    if n_labelled + n_unlabelled == 0:
        raise DataError("The source is empty: it has no rows. Load some, or widen the filter.")
    if n_labelled == 0:
        nothing = "NULL or blank" if column.type.kind is Kind.TEXT else "NULL"
        raise DataError(f"The target {column.name!r} is {nothing} in every row. Label some rows.")
    if not varies:
        raise DataError(
            f"The target {column.name!r} has only one class or value, so there is nothing to "
            "learn.",
            Message("Train on rows with at least two.{}", hint),
            "target",
        )
    if n_labelled < MIN_ROWS:
        raise DataError(f"Only {n_labelled} rows have a target. Give at least {MIN_ROWS}.")
