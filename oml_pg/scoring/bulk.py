"""Scores a whole source into a scratch table, in constant memory."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from oml_pg.db import leases
from oml_pg.db.binary_rows import pack
from oml_pg.db.connection import Connection, fetch_row
from oml_pg.db.quoting import identifier, literal
from oml_pg.executor import LocalPool
from oml_pg.features.expressions import feature_sql
from oml_pg.frame.plan import Column, Rows, raw, render
from oml_pg.frame.storing import has_read_secured_rows
from oml_pg.sampling.shards import read_shards
from oml_pg.sampling.snapshot import open_snapshot
from oml_pg.scoring.bulk_dask import RunShards
from oml_pg.scoring.bulk_writer import ShardScorer
from oml_pg.scoring.predictor import Predictor
from oml_pg.scoring.score_tables import ResultColumns, Scratch

# Below this, starting workers takes longer than they save.
_LEAST_ROWS_FOR_A_POOL = 200_000


@contextmanager
def scored_rows(
    predictor: Predictor,
    version: int,
    rows: Rows,
    columns: Sequence[Column],
    layout: ResultColumns,
    schema: str,
    n_workers: int,
    run_shards: RunShards | None = None,
) -> Iterator[Scratch]:
    """Fills a scratch table, which is dropped afterwards unless it has been published."""
    session = rows.session
    features = feature_sql(predictor.features, columns, rows)
    empty = rows.select_columns(layout.carried).add_columns(*map(raw, layout.scores.values()))
    with leases.scratch_table(session, schema, f"AS {render(empty)} WITH NO DATA") as name:
        scratch = identifier(schema, name)
        start = f"pg_catalog.int2send({len(layout.carried) + len(layout.scores)}::int2)"
        carried = (_copy_field(column.sql) for column in layout.carried)
        outputs = [" || ".join([start, *carried]), pack(features)]
        with open_snapshot(rows) as snapshot:
            scorer = ShardScorer(
                predictor.graph,
                len(features),
                predictor.threshold,
                _label_fields(snapshot.connection, predictor),
                "positive" in layout.scores,
                _run_fields(snapshot.connection, version),
                scratch,
            )
            is_large = snapshot.estimated_rows >= _LEAST_ROWS_FOR_A_POOL
            queries = snapshot.shard_queries(rows, outputs, n_workers if is_large else 1)
            if run_shards:
                run_shards(snapshot, outputs, scorer)
                # Only running the source shows which tables its functions read.
                snapshot.connection.execute(render(rows.select(*map(raw, outputs)).limit(1)))
            elif len(queries) == 1:
                scorer(snapshot.connection, queries[0], 0)
            else:
                with LocalPool(n_workers) as pool:
                    read_shards(snapshot.connection, pool, queries, scorer)
            is_row_secured = has_read_secured_rows(snapshot.connection)
        yield Scratch(scratch, layout.has_key, is_row_secured)


def _copy_field(value: str) -> str:
    """A value of any type as a COPY field: a record's binary form, less its count and type."""
    return f"pg_catalog.substr(pg_catalog.record_send(ROW({value})), 9)"


def _label_fields(connection: Connection, predictor: Predictor) -> tuple[bytes, ...]:
    target = predictor.target
    fields = [_copy_field(f"{literal(label)}::{target.type.sql}") for label in target.classes]
    return fetch_row(connection, f"SELECT {', '.join(fields)}") if fields else ()


def _run_fields(connection: Connection, version: int) -> bytes:
    fields = map(_copy_field, [f"{version:d}::pg_catalog.int4", "pg_catalog.now()"])
    return b"".join(fetch_row(connection, f"SELECT {', '.join(fields)}"))
