"""Scores a whole source into a scratch table, in constant memory."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime

from oml_pg.db import leases
from oml_pg.db.binary_rows import pack
from oml_pg.db.connection import Connection, fetch_row
from oml_pg.db.quoting import identifier, literal
from oml_pg.executor import LocalPool
from oml_pg.features.expressions import columns_for
from oml_pg.frame.plan import Column, Rows, raw, render
from oml_pg.frame.steps import Limit
from oml_pg.frame.storing import has_read_secured_rows
from oml_pg.sampling.shards import read_shards
from oml_pg.sampling.snapshot import open_snapshot
from oml_pg.scoring.bulk_dask import RunShards
from oml_pg.scoring.bulk_writer import ShardScorer
from oml_pg.scoring.predictor import Predictor
from oml_pg.scoring.queries import Scorer
from oml_pg.scoring.related import instant_sql, join_columns, related_columns, require_tables
from oml_pg.scoring.score_tables import ResultColumns, Scratch

# Below this, starting workers takes longer than they save.
_LEAST_ROWS_FOR_A_POOL = 200_000


@contextmanager
def scored_rows(
    model: Scorer,
    version: int,
    rows: Rows,
    columns: Sequence[Column],
    layout: ResultColumns,
    schema: str,
    n_workers: int,
    run_shards: RunShards | None = None,
) -> Iterator[Scratch]:
    """Fills a scratch table, which is dropped afterwards unless it has been published."""
    session, predictor = rows.session, model.predictor
    query_of = _shard_query(model, rows, columns, layout)
    empty = rows.select_columns(layout.carried).add_columns(*map(raw, layout.scores.values()))
    with leases.scratch_table(session, schema, f"AS {render(empty)} WITH NO DATA") as name:
        scratch = identifier(schema, name)
        with open_snapshot(rows) as snapshot:
            if predictor.related:
                require_tables(snapshot.connection, model.names)

            def shard_queries(n_shards: int) -> list[str]:
                return [query_of(shard) for shard in snapshot.shards(rows, n_shards)]

            scorer = ShardScorer(
                predictor.graph,
                len(predictor.features),
                predictor.threshold,
                predictor.costs,
                _label_fields(snapshot.connection, predictor),
                tuple(layout.scores),
                _run_fields(snapshot.connection, version, model.at),
                scratch,
            )
            is_large = snapshot.estimated_rows >= _LEAST_ROWS_FOR_A_POOL
            queries = shard_queries(n_workers if is_large else 1)
            if run_shards:
                run_shards(snapshot.connection, shard_queries, scorer)
                # Only running the source shows which tables its functions read.
                snapshot.connection.execute(query_of(rows.then(Limit((), 1))))
            elif len(queries) == 1:
                scorer(snapshot.connection, queries[0], 0)
            else:
                with LocalPool(n_workers) as pool:
                    read_shards(snapshot.connection, pool, queries, scorer)
            is_row_secured = has_read_secured_rows(snapshot.connection)
        yield Scratch(scratch, layout.has_key, is_row_secured)


def _shard_query(
    model: Scorer, rows: Rows, columns: Sequence[Column], layout: ResultColumns
) -> Callable[[Rows], str]:
    """Gives the query that a `ShardScorer` takes, for any part of `rows`."""
    predictor = model.predictor
    starts = join_columns(predictor, rows, columns)
    computed = predictor.related.names if predictor.related else []
    own = [feature for feature in predictor.features if feature.column not in computed]
    found = dict(zip((f.column for f in own), columns_for(own, columns, rows), strict=True))
    first = f"pg_catalog.int2send({len(layout.carried) + len(layout.scores)}::int2)"
    start = " || ".join([first, *(_copy_field(column.sql) for column in layout.carried)])

    def query_of(part: Rows) -> str:
        # Each part aggregates the related rows of its own keys alone.
        joined = related_columns(predictor, part, starts, model.at) if computed else (part, [])
        by_name = found | {column.name: column for column in joined[1]}
        features = [feature.sql(by_name[feature.column]) for feature in predictor.features]
        return render(joined[0].select(raw(start), raw(pack(features))))

    return query_of


def _copy_field(value: str) -> str:
    """A value of any type as a COPY field: a record's binary form, less its count and type."""
    return f"pg_catalog.substr(pg_catalog.record_send(ROW({value})), 9)"


def _label_fields(connection: Connection, predictor: Predictor) -> tuple[bytes, ...]:
    target = predictor.target
    fields = [_copy_field(f"{literal(label)}::{target.type.sql}") for label in target.classes]
    return fetch_row(connection, f"SELECT {', '.join(fields)}") if fields else ()


def _run_fields(connection: Connection, version: int, at: datetime | None) -> bytes:
    time = instant_sql(at) if at else "pg_catalog.now()"
    fields = map(_copy_field, [f"{version:d}::pg_catalog.int4", time])
    return b"".join(fetch_row(connection, f"SELECT {', '.join(fields)}"))
