"""Random pages of a table that is too large to scan within a time budget."""

from dataclasses import dataclass, replace

from oml_pg.db.connection import fetch_row
from oml_pg.db.quoting import literal
from oml_pg.features.classes import count_classes
from oml_pg.features.target import has_value
from oml_pg.frame.canonical import as_text
from oml_pg.frame.plan import SOURCE_ALIAS, Column, Rows, raw, render
from oml_pg.sampling.snapshot import Snapshot

# What a second of the budget pays for, so that reading takes about a fifth of it.
_ROWS_A_SECOND, _BYTES_A_SECOND = 100_000, 20e6
_COMMON_CLASS_ROWS = 200


@dataclass(frozen=True)
class PageSample:
    rows: Rows
    share: float = 1.0
    weight: str | None = None
    """SQL for the weight that undoes keeping the rare classes whole."""


def random_pages(rows: Rows, share: float, seed: int) -> Rows:
    return replace(
        rows, table_sample=f" TABLESAMPLE SYSTEM ({100 * share:.6g}) REPEATABLE ({seed})"
    )


def sample_pages(
    snapshot: Snapshot,
    rows: Rows,
    target: Column,
    task: str | None,
    seconds: float | None,
    seed: int,
) -> PageSample:
    if seconds is None or rows.relation is None or not snapshot.estimated_rows:
        return PageSample(rows)
    share = seconds * min(
        _ROWS_A_SECOND / snapshot.estimated_rows, _BYTES_A_SECOND / snapshot.n_bytes
    )
    # However short the budget, a table of a second's worth is read whole.
    share = max(share, share / seconds)
    if share > 0.8:
        return PageSample(rows)
    pages = random_pages(rows, share, seed)
    counts = count_classes(snapshot.connection, pages, target, task)
    if counts is None or (len(counts.sizes) > 1 and min(counts.sizes) >= _COMMON_CLASS_ROWS):
        return PageSample(pages, share)
    if not rows.relation.whole_row_readable:
        return PageSample(rows)

    # The pages hold too few rows of some class. One full scan finds where all of those are.
    common = [
        label for one in counts.classes if sum(one.values()) >= _COMMON_CLASS_ROWS for label in one
    ]
    is_common = f"{as_text(*target.value)} = ANY ({literal(common)}::text[])"
    rare = rows.where(has_value(target)).where(raw(f"NOT {is_common}"))
    ctid = f"{SOURCE_ALIAS}.ctid"
    (places,) = fetch_row(snapshot.connection, render(rare.select(raw(f"array_agg({ctid})::text"))))
    parts = (
        pages.where(raw(is_common)),
        rare.where(raw(f"{ctid} = ANY ({literal(places)}::tid[])")),
    )
    names = tuple(str(column.stored_as) for column in rows.source_columns)
    stored = [column.called(name) for column, name in zip(rows.source_columns, names, strict=True)]
    source = " UNION ALL ".join(render(part.select_columns(stored)) for part in parts)
    both = replace(rows, source=f"({source})", fields=names, steps=(), origin=None)
    return PageSample(both, share, f"CASE WHEN {is_common} THEN {1 / share!r} ELSE 1 END::float8")
