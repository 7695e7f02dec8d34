"""Runs a claimed job, with the code behind `oml.train` and `model.apply`."""

import warnings
from typing import Any

from oml_pg.catalog import versions
from oml_pg.catalog.jobs import Claim
from oml_pg.catalog.performance import Drop, latest_drop
from oml_pg.catalog.runs import Run
from oml_pg.db.connection import as_json
from oml_pg.errors import JobError
from oml_pg.features.drift import without_passing_time
from oml_pg.features.target import has_value
from oml_pg.forecast_options import ForecastOptions
from oml_pg.frame.dataframe import DataFrame, find_column
from oml_pg.frame.proxy import plan_of
from oml_pg.frame.serialization import frame_from
from oml_pg.options import TrainOptions
from oml_pg.scoring.score_tables import Place
from oml_pg.task import FORECAST
from oml_pg.training.forecast import forecast_version, refresh_version
from oml_pg.training.outcome import count_new_cases
from oml_pg.training.pipeline import train_version
from oml_pg.worker.apply import apply_version

_DRIFT_ROWS = 100_000
# The latest version and not the deployed one, or a rejected challenger would return at every tick.
_ROWS_LAST_TIME = """
    SELECT coalesce(j.source_rows,
                    (details #>> '{rows,labelled}')::float8 / (details ->> 'share_scanned')::float8,
                    0)::bigint
    FROM oml.model_versions v LEFT JOIN oml.jobs j ON (j.id, j.owner) = (v.job_id, v.owner)
    WHERE (v.schema_name, v.model, v.owner) = (%s, %s, oml.current_owner())
    ORDER BY v.version DESC LIMIT 1
"""
_LAST_DATE = """
    SELECT details #>> '{outcome,last}' FROM oml.model_versions
    WHERE (schema_name, model, owner) = (%s, %s, oml.current_owner()) ORDER BY version DESC LIMIT 1
"""


def run_claim(claim: Claim, parallel: int | None, executor: str | None) -> None:
    """Ends the job in the transaction that writes its result. It gets at most `parallel` cores."""
    if claim.kind not in _TASKS:
        raise JobError(f"This worker cannot run a job of the kind {claim.kind!r}.")
    limits = filter(None, [parallel, claim.options.get("parallel")])
    options = claim.options | {"parallel": min(limits, default=None)}
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: claim.run.say(f"Warning: {message}")
        _TASKS[claim.kind](claim, frame_from(claim.run.session, claim.reads), options, executor)


def _train(claim: Claim, frame: DataFrame, options: dict[str, Any], executor: str | None) -> None:
    if options.get("task") == FORECAST.name:
        _forecast(claim, frame, options)
        return
    run = claim.run
    parsed = TrainOptions.parse(options | {"name": run.model, "schema": run.schema})
    if claim.schedule and (reason := _reason_to_skip(run, frame, parsed, claim.schedule)):
        run.say(f"Not retrained: {reason}.")
        with run.session.transaction() as connection:
            run.finish(connection, "succeeded")
    else:
        train_version(frame, parsed, run.say, claimed=run, executor=executor)


def _forecast(claim: Claim, frame: DataFrame, options: dict[str, Any]) -> None:
    """A schedule refreshes the forecasts if it skips the search, or its result is held back."""
    run = claim.run
    parsed = ForecastOptions.parse(options | {"name": run.model, "schema": run.schema})
    if claim.schedule and (reason := _reason_to_skip(run, frame, parsed.shared, claim.schedule)):
        run.say(f"Not retrained: {reason}.")
        _refresh(claim, frame, options, None)
        return
    version = forecast_version(frame, parsed, run.say, claimed=run)
    if claim.schedule and not versions.is_deployed(run.session, version):
        queued = "SELECT oml.queue_job('refresh', %s, %s, %s, '{}', NULL)"
        run.session.query(queued, [run.schema, run.model, as_json(claim.reads)])


def _refresh(claim: Claim, frame: DataFrame, options: dict[str, Any], _: str | None) -> None:
    run = claim.run
    version = versions.find_version(run.session, run.model, None, run.schema)
    refresh_version(run.session, version, frame, run.say, options["parallel"], claimed=run)


def _reason_to_skip(
    run: Run, frame: DataFrame, options: TrainOptions, schedule: dict[str, Any]
) -> str | None:
    """None if the schedule has no condition, or if one of them is met."""
    unmet = []
    if least := schedule["min_new_rows"]:
        if options.outcome:
            ((last,),) = run.session.query(_LAST_DATE, [run.schema, run.model])
            n_new = count_new_cases(frame, options.outcome, last)
        else:
            n_new = _count_new_rows(run, frame, options.target)
        if n_new >= least:
            return None
        kind = "labelled " if options.target else ""
        unmet.append(f"the source has grown by {n_new:,} {kind}rows, not {least:,}")
    if least := schedule["min_drift"]:
        if (largest := _largest_drift(run, frame)) >= least:
            return None
        unmet.append(f"the largest drift is {largest:.3g}, under {least:g}")
    if least := schedule.get("min_drop"):  # A job that release 0.1.0 queued has no such key.
        drop = _latest_drop(run, schedule["performance"])
        if isinstance(drop, Drop) and drop.reaches(least):
            run.say(f"Retraining, because {drop}.")
            return None
        unmet.append(drop if isinstance(drop, str) else f"{drop}, which is no drop of {least:g}")
    return ", and ".join(unmet) or None


def _count_new_rows(run: Run, frame: DataFrame, target: str) -> int:
    rows, columns = plan_of(frame)
    known = versions.deployed_target(run.session, run.schema, run.model, target)
    is_labelled = known.is_labelled if known else has_value
    counted = rows.where(is_labelled(find_column(columns, target))) if target else rows
    n_rows = len(DataFrame(counted, columns))
    ((before,),) = run.session.query(_ROWS_LAST_TIME, [run.schema, run.model])
    # Under a time budget, training itself may only estimate the count.
    run.session.query(
        "UPDATE oml.jobs SET source_rows = %s"
        " WHERE (id, attempt, owner) = (%s, %s, oml.current_owner())",
        [n_rows, run.job_id, run.attempt],
    )
    return n_rows - int(before)


def _largest_drift(run: Run, frame: DataFrame) -> float:
    deployed = versions.find_version(run.session, run.model, None, run.schema)
    scorer = versions.load_scorer(run.session, deployed)
    drift = scorer.drift(frame, _DRIFT_ROWS)
    return float(without_passing_time(drift, scorer.predictor.features).max())


def _latest_drop(run: Run, terms: dict[str, Any]) -> Drop | str:
    if run.session.query("SELECT pg_catalog.to_regclass(%s) IS NULL", [terms["scores"]])[0][0]:
        return f"there is no table {terms['scores']} yet"
    deployed = versions.find_version(run.session, run.model, None, run.schema)
    return latest_drop(run.session, deployed, terms)


def _apply(claim: Claim, frame: DataFrame, options: dict[str, Any], executor: str | None) -> None:
    run, session = claim.run, claim.run.session
    version = versions.find_version(session, run.model, options.get("version"), run.schema)
    scorer = versions.load_scorer(session, version).as_of(options.get("at"))
    table = options["table"]
    run.say(f"Scoring into {table!r} with version {version.number}.")
    replace, append = options.get("replace", False), options.get("append", False)
    place = Place(options.get("schema"), table, replace, append)
    case_id, parallel = options.get("case_id"), options["parallel"]
    apply_version(scorer, version, frame, place, case_id, parallel, executor, claimed=run)


_TASKS = {"train": _train, "apply": _apply, "refresh": _refresh}
