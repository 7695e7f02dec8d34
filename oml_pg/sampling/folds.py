"""The outer folds of a cross-validation, as rows in the database."""

from collections.abc import Sequence

from oml_pg.errors import DataError, Message
from oml_pg.frame.canonical import key_text, seeded_hash
from oml_pg.frame.cleaning import with_window
from oml_pg.frame.fetch import fetch_aggregates
from oml_pg.frame.plan import Column, Rows, raw
from oml_pg.frame.types import Kind
from oml_pg.sampling.plan import BoundPlan, SplitPlan


def outer_folds(
    plan: SplitPlan,
    rows: Rows,
    columns: Sequence[Column],
    class_sql: str | None,
    count: int,
    seed: int,
) -> list[tuple[Rows, Rows]]:
    """Pairs of rows to learn from and rows to score. What the plan keeps together stays so."""
    bound = plan.bind(rows, columns)
    # A hash of its own, or the folds would be tied to each training run's holdout.
    order = seeded_hash(key_text([(bound.unit, Kind.FLOAT)]), "fold", seed)
    if bound.by_time:
        return _in_time(bound, count, order)
    rows, stratum = bound.rows, ""
    if class_sql:
        rows, least = with_window(rows, f"min({class_sql}) OVER (PARTITION BY {bound.position})")
        stratum = f"{least}, "
    rows, turn = with_window(rows, f"dense_rank() OVER (ORDER BY {stratum}{order})")
    if (n_units := fetch_aggregates(rows, [f"max({turn})"])[0]) < count:
        raise DataError(
            f"There are only {n_units} groups or cases for {count} folds. Ask for fewer folds."
        )
    return [
        (rows.where(raw(f"{turn} % {count} <> {n}")), rows.where(raw(f"{turn} % {count} = {n}")))
        for n in range(count)
    ]


def _in_time(bound: BoundPlan, count: int, order: str) -> list[tuple[Rows, Rows]]:
    """`count + 1` periods. Each but the first is scored by a model of all before its gap."""
    moment = bound.position
    rows, period = with_window(
        bound.rows, f"(rank() OVER (ORDER BY {moment}) - 1) * {count + 1} / count(*) OVER ()"
    )
    firsts = [f"min({moment}) FILTER (WHERE {period} = {n + 1})" for n in range(count)]
    if None in (starts := fetch_aggregates(rows, firsts)):
        raise DataError(
            Message(
                "{time_column} has too few distinct values, or too uneven ones, for {} periods.",
                count + 1,
            ),
            "Ask for fewer folds.",
        )
    folds = []
    for n, start in enumerate(starts):
        has_turn = f"abs({order} % {count}) = {n}"
        marked, is_scored, is_learned = bound.split_in_time(
            rows, start, f"{period} = {n + 1}", has_turn
        )
        if bound.has_groups and not fetch_aggregates(marked, [f"bool_or({is_scored})"])[0]:
            raise DataError(f"No group is left to score in fold {n + 1}. Ask for fewer folds.")
        folds.append((marked.where(raw(is_learned)), marked.where(raw(is_scored))))
    return folds
