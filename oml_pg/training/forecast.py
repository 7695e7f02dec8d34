"""Runs a forecaster's stages in order: read, search, forecast, save. A refresh skips the search."""

import time
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from oml_pg.catalog import forecasts, origins, versions
from oml_pg.catalog.runs import Run, defined, running
from oml_pg.catalog.versions import Version
from oml_pg.db.connection import as_json
from oml_pg.db.install import require_catalog
from oml_pg.db.leases import creation_schema
from oml_pg.db.session import Session
from oml_pg.errors import Message, OptionError
from oml_pg.forecast_options import ForecastOptions
from oml_pg.forecasting.backtests import Cuts
from oml_pg.forecasting.forecaster import Forecaster
from oml_pg.forecasting.history import History, read_history
from oml_pg.forecasting.inference import infer_layout
from oml_pg.forecasting.reading import Source, snapshot
from oml_pg.forecasting.search import Request, Tried, search
from oml_pg.forecasting.seasons import find_seasons
from oml_pg.frame.proxy import Proxy, plan_of
from oml_pg.frame.serialization import frame_from, spec_of
from oml_pg.options import count_workers
from oml_pg.task import FORECAST
from oml_pg.training.forecast_summary import describe_reading, run_of, summarize
from oml_pg.training.progress import Listener, describe_score
from oml_pg.training.run import name_stem
from oml_pg.versions.forecasts import NewForecaster, save_forecaster, store_run
from oml_pg.versions.promotion.forecasts import Deployed, decide
from oml_pg.versions.promotion.gate import Decision


def forecast_version(
    frame: Proxy, options: ForecastOptions, listener: Listener, claimed: Run | None = None
) -> Version:
    started, (rows, columns) = time.monotonic(), plan_of(frame)
    say, session = partial(_say, listener, started), rows.session
    n_threads, schema = count_workers(options.parallel), creation_schema(session, options.schema)
    require_catalog(session)
    if options.name is not None:
        session.query("SELECT oml.check_model_name(%s, %s)", [schema, options.name])
        session.query(
            "SELECT oml.require_same_use(%s, %s, %s)", [schema, options.name, FORECAST.name]
        )
    with snapshot(session) as connection:
        layout, left_out = infer_layout(connection, rows, columns, options)
        source = Source(connection, rows, columns, layout)
        history = _with_seasons(read_history(source), options)
        standing = options.name and versions.deployed_version(connection, schema, options.name)
        is_gated = standing and options.deploy is None
        deployed = Deployed.open(standing, source, history) if standing and is_gated else None
    layout, panel = history.layout, history.panel
    say(f"Read {len(panel):,} series of up to {panel.n_periods:,} periods.")
    for line in (*describe_reading(layout, options.metric), *history.notes):
        say(f"{line}.")

    name = options.name or name_stem(rows, options.target)
    with _run(claimed, frame, "train", schema, name, asdict(options), not options.name) as run:
        run.record_metric(f"neg_{options.metric}")
        budget, gate_passes = options.time_budget, int(deployed is not None)
        ets = {k: v for k in ("trend", "seasonality") if (v := getattr(options, k))}
        limits = budget and started + budget, n_threads, gate_passes, options.seed
        request = Request(layout, options.metric, options.algorithms, ets, *limits)
        found = search(panel, replace(request, on_trial=partial(_record, run, say)))
        say(f"Chose {found.final}.")
        made, latest = run_of(found.final, history, n_threads)
        summary, scores = summarize(found, history, options.metric, left_out, latest)
        verdict = deployed and decide(deployed, history, found, options.metric, n_threads)

        def challenge(now: Version) -> Decision:
            if verdict and deployed and now.id == deployed.version.id:
                return verdict
            return Decision(
                False, f"Version {now.number} was deployed meanwhile, and not compared."
            )

        blobs = {"final": found.final.to_blob(), "before_refit": found.before_refit.to_blob()}
        new = NewForecaster(summary, blobs, found.final, made, scores, history, challenge)
        version, decision = save_forecaster(run, new, options.deploy)
    say(f"Score: {describe_score(summary)}.")
    say(f"Saved {version.model!r} version {version.number}. {decision}")
    return version


def refresh_version(
    session: Session,
    version: Version,
    frame: Proxy | None,
    listener: Listener,
    parallel: int | None = None,
    claimed: Run | None = None,
) -> None:
    """Without a frame, it reads what the version was trained on."""
    say = partial(_say, listener, time.monotonic())
    session.query(
        "SELECT oml.lock_model(%s, %s, oml.current_owner())", [version.schema, version.model]
    )
    frame = source_frame(session, version) if frame is None else frame
    options = {"version": version.number}
    with _run(claimed, frame, "refresh", version.schema, version.model, options) as run:
        forecaster, history = read_for(session, version, frame)
        made, latest = run_of(forecaster, history, count_workers(parallel))
        for line in history.notes:
            say(f"{line}.")
        say(f"Forecast {len(made.keys):,} series after {latest['after']}.")
        with session.transaction() as connection:
            run.fence(connection)
            place = [version.schema, version.model]
            connection.execute("SELECT oml.lock_model(%s, %s, oml.current_owner())", place)
            store_run(connection, version, made, latest, history)
            # An import has no source until it is first given one.
            connection.execute(
                "UPDATE oml.jobs SET reads = nullif(%s::jsonb, 'null')"
                " WHERE (id, owner) = (%s, %s::oid) AND reads IS NULL",
                [as_json(spec_of(frame)), version.job_id, version.owner],
            )
            run.finish(connection, "succeeded")


def source_frame(session: Session, version: Version) -> Proxy:
    if (reads := origins.source_of(session, version)) is None:
        cause = f"Version {version.number} of {version.model!r} was not trained on a table here."
        raise OptionError(cause, Message("Name one with {source=}."))
    return frame_from(session, reads)


def read_for(session: Session, version: Version, frame: Proxy) -> tuple[Forecaster, History]:
    with snapshot(session) as connection:
        forecaster = forecasts.load_forecaster(connection, version)
        return forecaster, read_history(Source(connection, *plan_of(frame), forecaster.layout))


def _say(listener: Listener, started: float, line: str) -> None:
    listener(f"[{time.monotonic() - started:5.1f} s] {line}")


def _run(
    claimed: Run | None,
    frame: Proxy,
    kind: str,
    schema: str,
    name: str,
    options: dict[str, Any],
    name_is_stem: bool = False,
) -> AbstractContextManager[Run]:
    if claimed:
        return nullcontext(claimed)
    session = plan_of(frame)[0].session
    return running(session, kind, schema, name, frame.sql, options, name_is_stem, spec_of(frame))


def _with_seasons(history: History, options: ForecastOptions) -> History:
    panel, layout = history.panel, history.layout
    if options.seasons is None:
        early = panel.before(Cuts.of(panel).learning).values
        seasons = find_seasons(early, layout.grid, panel.n_periods)
    else:
        seasons = tuple(sorted(set(options.seasons) - {1}))
    return replace(history, layout=replace(layout, seasons=seasons))


def _record(run: Run, say: Listener, tried: Tried) -> None:
    method = tried.method
    outcome = defined(-tried.error), tried.seconds, "succeeded", None, tried.n_rows, None
    run.record_row(tried.number, method.algorithm, method.settings, *outcome)
    say(f"trial {tried.number:>3}  {method!s:<28} {tried.seconds:5.1f} s  {-tried.error:.6g}")
