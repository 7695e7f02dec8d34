"""Turns the choice of a search into a version, with its scores."""

from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from oml_pg.algorithms.random_machines import mixed_probabilities
from oml_pg.catalog.runs import Run, defined
from oml_pg.catalog.versions import Summary, Version
from oml_pg.checks.findings import doubt_of_score
from oml_pg.dataset import HELD_OUT, Batch, Dataset
from oml_pg.explain.importance import measured, rows_to_measure
from oml_pg.metrics.curves import summarize_rows
from oml_pg.metrics.intervals import Scored, baseline, score_interval
from oml_pg.metrics.table import score_all
from oml_pg.model.agreement import probe_rows
from oml_pg.model.cost import cost
from oml_pg.model.graph import evaluate
from oml_pg.scoring.predictor import Predictor
from oml_pg.search.blending import Choice, OutOfFoldScorer
from oml_pg.search.fitting import validation_rows
from oml_pg.search.refitting import Refit
from oml_pg.search.warm_start import winners_of
from oml_pg.training.data import Prepared
from oml_pg.training.provenance import source_details
from oml_pg.versions.promotion.gate import Challenger, Decision, decide_promotion
from oml_pg.versions.promotion.paired_scores import OutOfFold
from oml_pg.versions.promotion.seen_rows import remember_rows
from oml_pg.versions.save import store_version

_MAX_SCORED_ROWS = 100_000


def save_version(
    run: Run,
    prepared: Prepared,
    scorer: OutOfFoldScorer,
    choice: Choice,
    refit: Refit,
    deploy: bool | None,
    describe: Callable[[Predictor], dict[str, Any]] = lambda predictor: {},
    nested: Scored | None = None,
) -> tuple[Version, str]:
    """Gives the version, and what was decided about deploying it. May raise `MismatchError`.

    `describe` gives more JSON to keep in the version's details. `nested` gives the score of a
    table without a holdout.
    """
    features, target = tuple(prepared.selection.features), prepared.stats.target
    threshold = scorer.threshold(choice) if refit.threshold is None else refit.threshold
    final = Predictor(features, target, refit.final, threshold)
    scored = nested or _scored_rows(prepared.dataset, replace(final, graph=refit.before_refit))
    final = _with_measures(final, prepared.dataset, scored)
    before_refit = replace(final, graph=refit.before_refit)
    known = prepared.dataset.facts[prepared.dataset.facts["fold"] >= 0]
    constant = baseline(prepared.metric, scored, known["y"], known["weight"])
    folds = _out_of_fold(prepared, scorer, choice, nested)
    challenger = Challenger(final, before_refit, scored, constant, prepared.metric, folds)
    summary = _summarize(prepared, choice, refit, challenger)
    summary.details.update(describe(final), importance=final.ranking)
    doubts = doubt_of_score(summary.metrics, len(scored.y), final.ranking, prepared.findings)
    summary.details["findings"] += map(asdict, doubts)
    if scored.is_cross_validated:
        summary.details["seen"] = remember_rows(prepared.dataset, prepared.plan)
    gate_inputs = prepared.gate_inputs
    decision = gate_inputs and decide_promotion(gate_inputs, challenger)

    def challenge(standing: Version) -> Decision:
        if decision and gate_inputs and gate_inputs.incumbent.version.id == standing.id:
            return decision
        return Decision(
            False, f"Version {standing.number} was deployed while this one was trained."
        )

    probes = probe_rows(prepared.dataset)
    return store_version(
        run, summary, final, before_refit, probes, refit.library_outputs, deploy, challenge
    )


def _out_of_fold(
    prepared: Prepared, scorer: OutOfFoldScorer, choice: Choice, nested: Scored | None
) -> OutOfFold | None:
    comparison = prepared.gate_inputs and prepared.gate_inputs.comparison
    if not comparison or comparison.places is None:
        return None
    rows = np.concatenate([validation_rows(prepared.dataset, fold) for fold in scorer.folds])
    scored = nested or Scored(
        scorer.y, scorer.outputs(choice), scorer.weight, scorer.unit, scorer.threshold(choice)
    )
    return OutOfFold(prepared.dataset, rows, scored)


def _with_measures(predictor: Predictor, dataset: Dataset, scored: Scored) -> Predictor:
    """The refitted model has seen every row, so the errors are those that gave the score."""
    rows = dataset.take(slice(rows_to_measure(dataset.shape.n_features)))
    return measured(predictor, rows.x, rows.weight, Batch(scored.outputs, scored.y, scored.weight))


def _scored_rows(dataset: Dataset, model: Predictor) -> Scored:
    rows = dataset.rows_in(HELD_OUT)[:_MAX_SCORED_ROWS]
    if not len(rows):
        # With a single fold nothing can be nested. The model before the refit is that fold's.
        rows = validation_rows(dataset, 0)
    batch, facts = dataset.take(rows), dataset.facts[rows]
    outputs, in_a_fold = evaluate(model.graph, batch.x), bool(facts["fold"][0] != HELD_OUT)
    return Scored(batch.y, outputs, batch.weight, facts["unit"], model.threshold, in_a_fold)


def _summarize(prepared: Prepared, choice: Choice, refit: Refit, challenger: Challenger) -> Summary:
    dataset, stats, metric = prepared.dataset, prepared.stats, prepared.metric
    scored = challenger.scored
    low, high = score_interval(metric, scored)
    constant = challenger.baseline.score(metric)
    scores = score_all(
        dataset.shape.n_classes, scored.y, scored.outputs, scored.weight, scored.threshold
    )
    metrics = {name: defined(score) for name, score in scores.items()}
    return Summary(
        task=stats.target.task,
        target=stats.target.column,
        algorithm=choice.candidate.step.name,
        metric=prepared.metric.name,
        score=metrics[prepared.metric.name],
        score_source="cross_validation" if scored.is_cross_validated else "holdout",
        metrics=metrics,
        predict_ms=cost(refit.final) / 1000,
        details={
            "pipeline": str(choice.candidate),
            "weights": [[trial.number, weight] for trial, weight in choice.weights.items()],
            "winners": winners_of(choice.weights),
            "kernel_probabilities": mixed_probabilities(
                ((trial if refit.has_refitted(trial) else trial.results[0]).learned, weight)
                for trial, weight in choice.weights.items()
            ),
            "left_out": list(prepared.selection.left_out.items()),
            "rows": {
                "labelled": stats.n_labelled,
                "null_target": stats.n_unlabelled,
                "sampled": dataset.shape.n_rows,
                "fitted": refit.n_rows,
                "scored": len(scored.y),
            },
            "score_interval": [defined(low), defined(high)],
            "baseline_score": defined(constant),
            "beats_baseline": low > constant or challenger.beats_baseline(),
            "cases": prepared.cases,
            "calibrated": refit.threshold is not None,
            "findings": list(map(asdict, prepared.findings)),
            "holdout": summarize_rows(scored, stats.target.classes),
            "share_scanned": prepared.share_scanned,
            "split": asdict(prepared.plan),
            "profile": prepared.selection.profiles,
            **source_details(prepared),
        },
    )
