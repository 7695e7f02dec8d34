"""Counts a target's classes or amounts, and says what was made of its odd values."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from oml_pg.checks.findings import Finding
from oml_pg.db.connection import Connection, fetch_row
from oml_pg.db.quoting import float_literal, literal
from oml_pg.errors import DataError, Message, in_python
from oml_pg.features.classes import ClassCounts, chosen_spelling, ordered_classes
from oml_pg.features.formats import MARKS
from oml_pg.features.outcomes import determined_values
from oml_pg.features.placeholders import (
    describe_placeholders,
    find_placeholders,
    may_be_placeholder,
)
from oml_pg.features.recognition import Numbers
from oml_pg.features.roles import IGNORE
from oml_pg.features.target import (
    MIN_ROWS,
    Target,
    TargetStats,
    has_value,
    label_key,
)
from oml_pg.frame.canonical import as_text
from oml_pg.frame.plan import Column, Expression, Rows, raw, render
from oml_pg.frame.types import FLOAT8, Kind
from oml_pg.options import TrainOptions

_MOST_NAMED, _MOST_LISTED = 5, 1000
_PLAUSIBLE = 100  # No outcome is more times the largest of the others.


def class_stats(
    column: Column, counts: ClassCounts, options: TrainOptions, deployed: Target | None
) -> tuple[TargetStats, list[Finding]]:
    is_text = column.type.kind is Kind.TEXT
    known: Sequence[str] = (
        deployed.classes if deployed and is_text and not options.keeps_target else ()
    )
    keys = (
        Counter(label_key(min(spellings)) for spellings in counts.classes) if is_text else Counter()
    )
    known = [label for label in known if keys[label_key(label)] == 1]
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
    findings = []
    if (apart := [c for c in classes if keys[label_key(c)] > 1]) and not options.keeps_target:
        named = ", ".join(map(repr, apart[:_MOST_NAMED])) + " and more" * (len(apart) > _MOST_NAMED)
        said = "Case tells the classes {} apart; if it should not, use lower() in a view or a query"
        findings.append(_about_target(Message(said, named)))
    if not respelled or column.type.name == "citext":
        return stats, findings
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
    return stats, [*findings, _about_target(message)]


def amount_stats(
    connection: Connection,
    rows: Rows,
    columns: Sequence[Column],
    column: Column,
    target: Target,
    options: TrainOptions,
    deployed: Target | None,
) -> tuple[TargetStats, list[Finding]]:
    values = _amounts_query(rows, column, target)
    n_rows, n_labelled, lowest, highest = _count_amounts(connection, values, ())
    _require_learnable(column, n_labelled, n_rows - n_labelled, lowest != highest, Message())
    stats = TargetStats(target, n_rows - n_labelled, (n_labelled,), lowest=lowest)
    if options.keeps_target or not (may_be_placeholder(lowest) or may_be_placeholder(highest)):
        return stats, []
    known = deployed.placeholders if deployed else ()
    if not (found := find_placeholders(connection, values, column.name, known)):
        return stats, []
    _, n_labelled, lowest, highest = _count_amounts(connection, values, found)
    most = _PLAUSIBLE * max(abs(lowest), abs(highest))
    in_doubt = [value for value in found if value not in known and abs(value) <= most]
    causes = _possible_causes(columns, options)
    findings = []
    if real := determined_values(connection, rows, causes, target.sql(column), in_doubt):
        said = (
            "The target {} looks like a placeholder, but a feature determines it, so it is taken as"
            ' a real value; if it stands for "unknown", set it to NULL in a view or a query'
        )
        findings.append(_about_target(Message(said, " or ".join(f"{v:.15g}" for v in real))))
        if not (found := {value: n for value, n in found.items() if value not in real}):
            return stats, findings
        _, n_labelled, lowest, highest = _count_amounts(connection, values, found)
    target, n_found = replace(target, placeholders=tuple(found)), sum(found.values())
    message = Message(
        "{}, since the others lie from {} to {}; if it is a real value, {}",
        describe_placeholders(found, n_found),
        f"{lowest:.7g}",
        f"{highest:.7g}",
        _keep(column),
    )
    stats = TargetStats(target, stats.n_unlabelled, (n_labelled,), n_found, lowest)
    return stats, [*findings, _about_target(message)]


def _possible_causes(columns: Sequence[Column], options: TrainOptions) -> list[Column]:
    ignored = [name for name, role in (options.roles or {}).items() if role == IGNORE]
    others = {options.target, options.time_column, options.weight, *ignored}
    return [column for column in columns if column.name not in others]


def labelled_text(
    connection: Connection, rows: Rows, column: Column, stats: TargetStats, numbers: Numbers
) -> tuple[Expression, Finding]:
    """Which of these rows hold a real number. Listing the others spares each pass the parsing."""
    target, text, others = stats.target, as_text(*column.value), []
    is_labelled = target.is_labelled(column)
    if stats.n_labelled < stats.n_rows:
        left = rows.where(has_value(column)).where(raw(f"({render(is_labelled)}) IS NOT TRUE"))
        outputs = text, "count(*)", f"bool_or({target.is_placeholder(column)})"
        query = f"{render(left.select(*map(raw, outputs)))} GROUP BY 1 ORDER BY 2 DESC, 1"
        others = connection.execute(f"{query} LIMIT {_MOST_LISTED}").fetchall()
    if len(others) < _MOST_LISTED:
        listed = literal([value for value, *_ in others])
        is_labelled = raw(f"({text} IS NOT NULL AND {text} <> ALL ({listed}::text[]))")
    unread = [value for value, _, is_number in others if label_key(value) and not is_number]
    said = "The target is text that holds numbers, so it is learned as a regression"
    if numbers.is_mark_guessed:
        said += f", with {MARKS[numbers.format]!r} taken for the decimal mark"
    if target.is_abbreviated:
        said += ", with K, M and B for thousands, millions and billions"
    if unread:
        said += f", and rows with no number, such as {unread[0][:40]!r}, count as without a target"
    remedy = Message("{}; if they are labels, use {task='classification'}", said)
    return is_labelled, _about_target(remedy)


def _about_target(message: Message) -> Finding:
    return Finding("target", None, message.worded(in_python).rstrip("."), False)


def _keep(column: Column) -> Message:
    return Message("name {!r} in {keep}.", column.name)


def _amounts_query(rows: Rows, column: Column, target: Target) -> str:
    """Gives `y`, which is NULL where a row has no number."""
    # OFFSET 0 has a text parsed once a row.
    fence = " OFFSET 0" * bool(target.format)
    given, y = (
        render(rows.select(raw(target.sql(column)).label("y"))),
        Column("y", raw("y"), FLOAT8),
    )
    return f"SELECT CASE WHEN {render(has_value(y))} THEN y END AS y FROM ({given}{fence}) AS given"


def _count_amounts(
    connection: Connection, values: str, without: Iterable[float]
) -> tuple[int, int, float, float]:
    """All rows and the labelled ones, then the lowest and the highest value."""
    is_real = f"y IS NULL OR y <> ALL (ARRAY[{', '.join(map(float_literal, without))}]::float8[])"
    counts = f"SELECT count(*), count(y), min(y), max(y) FROM ({values}) AS amounts"
    return fetch_row(connection, f"{counts} WHERE {is_real}")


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
