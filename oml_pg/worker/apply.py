"""Bulk scoring as a recorded run."""

import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import asdict

from oml_pg.catalog.runs import Run, running
from oml_pg.catalog.versions import Version
from oml_pg.db.leases import creation_schema
from oml_pg.db.quoting import identifier
from oml_pg.frame.dataframe import DataFrame
from oml_pg.frame.proxy import Proxy, plan_of
from oml_pg.frame.refilling import reclaim_space
from oml_pg.frame.relations import relation_rows, split_name
from oml_pg.frame.sources import source_frame
from oml_pg.options import count_workers, require_count
from oml_pg.scoring.bulk import scored_rows
from oml_pg.scoring.bulk_dask import on_cluster
from oml_pg.scoring.queries import Scorer, require_same_session
from oml_pg.scoring.score_tables import Place, ScoreTable


def apply_version(
    scorer: Scorer,
    version: Version,
    frame: Proxy,
    place: Place,
    case_id: str | Sequence[str] | None,
    parallel: int | None,
    executor: object,
    claimed: Run | None = None,
) -> DataFrame:
    rows, columns = plan_of(frame)
    session = scorer.session
    require_same_session(rows, session)
    require_count("parallel", parallel)
    schema, table = split_name(session, place.schema, place.table)
    schema = creation_schema(session, schema)
    place = Place(schema, table, bool(place.replace), bool(place.append))
    destination = ScoreTable(version.id, place, rows.origin)
    layout = destination.plan(rows, columns, case_id)
    is_local = executor is None
    n_workers = count_workers(parallel) if is_local else 1
    options = {"version": version.number, **asdict(place)}
    options |= {"at": scorer.at.isoformat()} if scorer.at else {}
    job = "apply", version.schema, version.model, frame.sql, options
    scored = scorer.at_one_time(), version.number, rows, columns, layout, schema
    with (
        nullcontext(claimed) if claimed else running(session, *job) as run,
        nullcontext() if is_local else on_cluster(rows, schema, executor, parallel) as run_shards,
        scored_rows(*scored, n_workers, run_shards) as scratch,
        session.transaction() as connection,
    ):
        run.fence(connection)
        heard = destination.publish(connection, scratch)
        run.finish(connection, "succeeded")
    if place.replace and not layout.is_new:
        reclaim_space(session, identifier(schema, table))
    for warning in heard:
        warnings.warn(warning, stacklevel=3)
    return source_frame(relation_rows(session, schema, table))
