"""Runs a claimed job, with the code behind `oml.train` and `model.apply`."""

import warnings
from typing import Any

from oml_pg.catalog import versions
from oml_pg.catalog.jobs import Claim
from oml_pg.errors import JobError
from oml_pg.frame.dataframe import DataFrame
from oml_pg.frame.serialization import frame_from
from oml_pg.options import TrainOptions
from oml_pg.training.pipeline import train_version
from oml_pg.worker.apply import apply_version
from oml_pg.worker.conditions import reason_to_skip

_APPLY_OPTIONS = ("schema", "case_id", "replace", "append", "parallel")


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
    run = claim.run
    parsed = TrainOptions.parse(options | {"name": run.model, "schema": run.schema})
    if claim.schedule and (reason := reason_to_skip(run, frame, parsed.target, claim.schedule)):
        run.say(f"Not retrained: {reason}.")
        with run.session.transaction() as connection:
            run.finish(connection, "succeeded")
    else:
        train_version(frame, parsed, run.say, claimed=run, executor=executor)


def _apply(claim: Claim, frame: DataFrame, options: dict[str, Any], executor: str | None) -> None:
    run, session = claim.run, claim.run.session
    version = versions.find_version(session, run.model, options.get("version"), run.schema)
    scorer, table = versions.load_scorer(session, version), options["table"]
    run.say(f"Scoring into {table!r} with version {version.number}.")
    settings = {name: options[name] for name in _APPLY_OPTIONS if name in options}
    apply_version(scorer, version, frame, table, **settings, claimed=run, executor=executor)


_TASKS = {"train": _train, "apply": _apply}
