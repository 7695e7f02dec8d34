"""Turns a choice into a version: scored, checked, recorded and deployed in one transaction."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from oml_pg.catalog import versions
from oml_pg.catalog.runs import Run, defined
from oml_pg.catalog.versions import Summary, Version
from oml_pg.dataset import HELD_OUT
from oml_pg.errors import CatalogError
from oml_pg.metrics.table import score_all
from oml_pg.model.agreement import probe_rows
from oml_pg.model.cost import cost
from oml_pg.model.graph import evaluate
from oml_pg.scoring.functions import create_version_objects
from oml_pg.scoring.predictor import Predictor
from oml_pg.scoring.verification import verify
from oml_pg.search.blending import Choice, Judge
from oml_pg.search.refitting import Refit
from oml_pg.training.gate import decide_promotion
from oml_pg.training.preparation import Prepared

_MAX_SCORED_ROWS = 100_000


def save_version(
    run: Run,
    prepared: Prepared,
    judge: Judge,
    choice: Choice,
    refit: Refit,
    deploy: bool | None,
    describe: Callable[[Predictor], dict[str, Any]] = lambda predictor: {},
) -> tuple[Version, str]:
    """Gives the version, and what was decided about deploying it. May raise `MismatchError`.

    `describe` gives more JSON to keep in the version's details.
    """
    features, target = tuple(prepared.selection.features), prepared.census.target
    threshold = judge.threshold(choice)
    before_refit = Predictor(features, target, refit.before_refit, threshold)
    blobs = {"final": Predictor(features, target, refit.final, threshold).to_blob()}
    if (earlier := before_refit.to_blob()) != blobs["final"]:
        blobs["before_refit"] = earlier
    # Check what later readers will get, not what is in memory now.
    stored = Predictor.from_blob(blobs["final"])
    summary = _summarize(prepared, judge, choice, refit, threshold)
    summary.details.update(describe(stored))
    contest = prepared.contest
    verdict = contest and decide_promotion(contest, before_refit, prepared.metric)

    with run.session.transaction() as connection:
        run.fence(connection)
        version = versions.add_version(connection, run, summary, blobs)
        create_version_objects(connection, version.names, stored)
        verify(
            connection, version.names, stored, probe_rows(prepared.dataset), refit.library_outputs
        )
        standing = versions.deployed_version(connection, run.schema, run.model)
        if deploy is not None:
            verdict = deploy, f"Asked for with deploy={deploy}."
        elif standing is None:
            verdict = True, "No other version was deployed."
        elif not verdict or not contest or contest.incumbent.id != standing.id:
            verdict = False, f"Version {standing.number} was deployed while this one was trained."
        deployed, reason = versions.record_decision(connection, version, *verdict)
        run.finish(connection, "succeeded")
    if deploy and not deployed:
        raise CatalogError(f"Version {version.number} was saved, but cannot be deployed. {reason}")
    return version, f"{'Deployed' if deployed else 'Not deployed'}. {reason}"


def _summarize(
    prepared: Prepared, judge: Judge, choice: Choice, refit: Refit, threshold: float
) -> Summary:
    dataset, census = prepared.dataset, prepared.census
    held_out = dataset.take(dataset.rows_in(HELD_OUT)[:_MAX_SCORED_ROWS])
    if len(held_out):
        y, outputs, weight = held_out.y, evaluate(refit.before_refit, held_out.x), held_out.weight
    else:
        y, outputs, weight = judge.y, judge.outputs(choice), judge.weight
    scores = score_all(dataset.shape.n_classes, y, outputs, weight, threshold)
    metrics = {name: defined(score) for name, score in scores.items()}
    return Summary(
        task=census.target.task,
        target=census.target.column,
        algorithm=choice.candidate.step.name,
        metric=prepared.metric.name,
        score=metrics[prepared.metric.name],
        score_source="holdout" if len(held_out) else "cross_validation",
        metrics=metrics,
        predict_ms=cost(refit.final) / 1000,
        details={
            "pipeline": str(choice.candidate),
            "weights": [[trial.number, weight] for trial, weight in choice.weights.items()],
            "left_out": list(prepared.selection.left_out.items()),
            "rows": {
                "labelled": census.n_labelled,
                "null_target": census.n_unlabelled,
                "sampled": dataset.shape.n_rows,
                "fitted": refit.n_rows,
                "scored": len(y),
            },
            "share_scanned": prepared.share_scanned,
            "split": asdict(prepared.plan),
            "profile": prepared.selection.profiles,
        },
    )
