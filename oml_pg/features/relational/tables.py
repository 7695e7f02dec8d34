"""Related features for many rows: as more columns of a frame, as one SELECT, or in a table."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from oml_pg.db.leases import scratch_table
from oml_pg.db.quoting import identifier
from oml_pg.features.relational.definitions import RelatedFeatures, TypedColumn
from oml_pg.features.relational.sql import (
    NOW,
    are_equal,
    case_time,
    finished,
    groups_of,
    many_rows_sql,
)
from oml_pg.frame.lookup import find_column
from oml_pg.frame.plan import Column, Rows, raw, render
from oml_pg.frame.relations import relation_rows
from oml_pg.frame.steps import HELD_ROWS, Join, digest, field

# Compiling hundreds of aggregates takes longer than running them.
SETTINGS = "SET LOCAL jit = off; SET LOCAL work_mem = '64MB'"


def with_related(
    related: RelatedFeatures, rows: Rows, columns: Sequence[Column], time: str | None = None
) -> tuple[Rows, list[Column]]:
    """The same rows, and `columns` followed by the features. Nothing runs, and no index is needed.

    `time` is a `case_time` over the rows. Without one their own time counts, or else now.
    """
    offered = [*columns, *rows.source_columns]
    if time is None:
        time = case_time(*find_column(offered, related.time.name).value) if related.time else NOW
    time = time if related.is_timed else None
    joined, added = rows, {}
    # A view or a query may give other rows each time that it is read, as one with LIMIT does.
    holds_rows = not (rows.relation and rows.relation.relkind in "rpm")
    cases = replace(rows, source=HELD_ROWS, steps=(), table_sample="") if holds_rows else rows
    for group in groups_of(related):
        case = _case(group.keys, offered, time)
        query = many_rows_sql(group, cases_sql(group.keys, cases, offered, time), related.is_timed)
        prefix = f"oml_pg {digest(query)}"
        keys = [f"{prefix} {name}" for name in case]
        values = [f"{prefix} {n}" for n in range(len(group.features))]
        named = f"SELECT * FROM ({query}) AS oml_g ({', '.join(map(identifier, keys + values))})"
        own, others, n = (
            [*case.values()],
            [identifier("other", key) for key in keys],
            len(group.keys),
        )
        condition = are_equal(group.stem[0], own[:n], others[:n])
        condition += f" AND {time} = {others[n]}" if time else ""
        joined = joined.then(
            Join("LEFT", named, tuple(values), condition, is_lookup=True, holds_rows=holds_rows)
        )
        for feature, name in zip(group.features, values, strict=True):
            sql = finished(feature, field(name))
            added[feature.name] = Column(feature.name, raw(sql), feature.type)
    return joined, [*columns, *(added[name] for name in related.names)]


def cases_sql(
    keys: Sequence[TypedColumn], rows: Rows, columns: Sequence[Column], time: str | None
) -> str:
    """Cases that share their keys and their time share their features."""
    outputs = (raw(sql).label(name) for name, sql in _case(keys, columns, time).items())
    return render(rows.select(*outputs).distinct())


def _case(
    keys: Sequence[TypedColumn], columns: Sequence[Column], time: str | None
) -> dict[str, str]:
    case = {f"k{n}": find_column(columns, key.name).sql for n, key in enumerate(keys)}
    return case | ({"t": time} if time else {})


def select_sql(
    related: RelatedFeatures, rows: Rows, columns: Sequence[Column], time: str | None = None
) -> str:
    """One SELECT of `columns` and the features."""
    rows, columns = with_related(related, rows, columns, time)
    return render(rows.select_columns(columns))


@contextmanager
def materialized(
    related: RelatedFeatures,
    rows: Rows,
    columns: Sequence[Column],
    schema: str,
    time: str | None = None,
) -> Iterator[tuple[Rows, list[Column]]]:
    """What `with_related` gives, computed once into a private scratch table in `schema`.

    The table also has the rows' primary key, and the columns that the features read of them.
    """
    offered = [*columns, *rows.key_columns, *rows.source_columns]
    needed = [c.name for c in related.row_columns if time is None or c in related.keys]
    names = dict.fromkeys([*(column.name for column in columns), *rows.primary_key, *needed])
    carried = [find_column(offered, name) for name in names]
    with ExitStack() as scratch:
        joined, outputs = with_related(related, rows, carried, time)
        copy, stored = scratch.enter_context(_copied(joined, outputs, schema))
        yield copy, [*stored[: len(columns)], *stored[len(carried) :]]


@contextmanager
def _copied(
    rows: Rows, columns: Sequence[Column], schema: str
) -> Iterator[tuple[Rows, list[Column]]]:
    session, query = rows.session, render(rows.select_columns(columns))
    with scratch_table(session, schema, f"AS {query}", "UNLOGGED", SETTINGS) as name:
        copy = relation_rows(session, schema, name)
        pairs = zip(copy.source_columns, columns, strict=True)
        stored = [replace(column, refers=given.refers) for column, given in pairs]
        key = tuple(find_column(stored, part) for part in rows.primary_key)
        yield replace(copy, key=key, primary_key=rows.primary_key), stored
