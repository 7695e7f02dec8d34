"""Related features for many rows: as more columns of a frame, or as one SELECT."""

from collections.abc import Sequence
from dataclasses import replace

from oml_pg.db.quoting import identifier
from oml_pg.features.relational.definitions import RelatedFeatures, TypedColumn
from oml_pg.features.relational.sql import (
    NOW,
    are_equal,
    case_time,
    days_since,
    finished,
    groups_of,
    many_rows_sql,
)
from oml_pg.frame.lookup import find_column
from oml_pg.frame.plan import Column, Rows, raw, render
from oml_pg.frame.steps import HELD_ROWS, Join, digest, field

# Compiling hundreds of aggregates takes longer than running them.
SETTINGS = "SET LOCAL jit = off; SET LOCAL work_mem = '64MB'"


def with_related(
    related: RelatedFeatures,
    rows: Rows,
    columns: Sequence[Column],
    time: str | None = None,
    is_table: bool = False,
) -> tuple[Rows, list[Column]]:
    """The same rows, and `columns` followed by the features. Nothing runs, and no index is needed.

    `time` is a `case_time`, in place of the rows' own or, if they have none, of now.
    In that case it must be the same for all rows. `is_table` vouches for a scratch table's rows.
    """
    offered = [*columns, *rows.source_columns]
    common_time = (time or NOW) if related.is_timed and not related.time else None
    own_time = related.time
    time = (time or case_time(*find_column(offered, own_time.name).value)) if own_time else None
    joined, added = rows, {}
    # A view or a query may give other rows each time that it is read, as one with LIMIT does.
    holds_rows = not (is_table or (rows.relation and rows.relation.relkind in "rpm"))
    cases = replace(rows, source=HELD_ROWS, steps=(), table_sample="") if holds_rows else rows
    for group in groups_of(related):
        case = _case(group.keys, offered, time)
        wanted = cases_sql(group.keys, cases, offered, time)
        query = many_rows_sql(group, wanted, bool(time), common_time)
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
    for feature, own_column in related.own_times.items():
        sql = days_since(
            feature, find_column(offered, own_column.name).sql, time or common_time or NOW
        )
        added[feature.name] = Column(feature.name, raw(sql), feature.type)
    return joined, [*columns, *(added[name] for name in related.names)]


def cases_sql(
    keys: Sequence[TypedColumn], rows: Rows, columns: Sequence[Column], time: str | None
) -> str:
    """The keys as k0, k1, ... and any time as t. Cases that share these share their features."""
    outputs = (raw(sql).label(name) for name, sql in _case(keys, columns, time).items())
    return render(rows.select(*outputs))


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
