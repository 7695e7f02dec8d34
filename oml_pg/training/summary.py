"""Builds a version with its summary: from a search, or from a model that was fitted whole."""

import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any, NamedTuple, cast

import numpy as np

from oml_pg.algorithms.random_machines import mixed_probabilities
from oml_pg.catalog.runs import defined
from oml_pg.catalog.versions import Summary, Version
from oml_pg.checks.findings import Finding, doubt_of_score
from oml_pg.dataset import HELD_OUT, Batch, Dataset, Floats, Integers
from oml_pg.explain.effects import leading_effects
from oml_pg.explain.importance import measured, rows_to_measure
from oml_pg.features.cost import reading_cost
from oml_pg.features.drift import prediction_bins, training_bins
from oml_pg.features.selection import Selection
from oml_pg.metrics.curves import summarize_rows
from oml_pg.metrics.decision import counts_by_threshold
from oml_pg.metrics.intervals import (
    Scored,
    baseline,
    last_known,
    lead_over,
    next_score_interval,
    score_interval,
)
from oml_pg.metrics.table import score_all
from oml_pg.model.agreement import probe_rows
from oml_pg.model.cost import cost
from oml_pg.model.graph import evaluate
from oml_pg.model.monotonicity import require_monotone
from oml_pg.sampling.matrix import MIN_ROWS_FOR_A_HOLDOUT
from oml_pg.sampling.plan import SplitPlan
from oml_pg.scoring.predictor import Predictor
from oml_pg.search.blending import Ensemble, OutOfFoldScorer
from oml_pg.search.clamping import clamped_rows
from oml_pg.search.fitting import validation_rows
from oml_pg.search.refitting import Refit
from oml_pg.search.trial import winners_of
from oml_pg.training.data import Prepared
from oml_pg.training.decision import at_best_f1, decided_folds, f1_fallback, record_of_search
from oml_pg.training.progress import baseline_name
from oml_pg.training.source import Source
from oml_pg.versions.promotion.gate import (
    Challenger,
    Decision,
    decide_promotion,
    deployed_meanwhile,
)
from oml_pg.versions.promotion.paired_scores import OutOfFold
from oml_pg.versions.promotion.seen_rows import remember_rows
from oml_pg.versions.save import NewVersion, not_compared

_MAX_SCORED_ROWS = 100_000
_BINNED_ROWS, _BINNED_CELLS = 50_000, 1_000_000
_LATEST_BINNED_ROWS, _PREDICTED_ROWS = 1000, 10_000


class Scores(NamedTuple):
    metric: str
    metrics: dict[str, float | None]
    source: str
    n_rows: int


class Fit(NamedTuple):
    """What a model is, and how many rows it learned from."""

    algorithm: str
    pipeline: str
    n_rows: int


class Sample(NamedTuple):
    """What a summary tells of the rows that were read."""

    selection: Selection
    plan: SplitPlan
    n_labelled: int
    n_unlabelled: int
    n_rows: int
    binned: Batch
    held_out: Batch | None = None
    """The outputs that gave the score, weighted as `binned` is."""


def summarize(model: Predictor, fit: Fit, scores: Scores, sample: Sample) -> Summary:
    """What every version has. A search and a model class add to its details."""
    rows, few = sample.binned, slice(None, None, math.ceil(len(sample.binned) / _PREDICTED_ROWS))
    fitted = Batch(evaluate(model.graph, rows.x[few]), rows.y[few], rows.weight[few])
    predictions = prediction_bins(len(model.target.classes), fitted, sample.held_out, model.costs)
    summary = Summary(
        task=model.target.task.name,
        target=model.target.column,
        algorithm=fit.algorithm,
        metric=scores.metric,
        score=scores.metrics.get(scores.metric),
        score_source=scores.source,
        metrics=scores.metrics,
        predict_ms=(reading_cost(model.features) + cost(model.graph)) / 1000,
        details={
            "pipeline": fit.pipeline,
            "weights": [],
            "findings": [],
            "score_interval": (None, None),
            "baseline_score": None,
            "left_out": list(sample.selection.left_out.items()),
            "rows": {
                "labelled": sample.n_labelled,
                "null_target": sample.n_unlabelled,
                "sampled": sample.n_rows,
                "fitted": fit.n_rows,
                "scored": scores.n_rows,
            },
            "share_scanned": 1.0,
            "split": cast(Any, asdict(sample.plan)),
            "profile": cast(Any, sample.selection.profiles),
            "bins": cast(Any, training_bins(model.features, sample.binned.x, sample.binned.weight)),
            "prediction_bins": cast(Any, predictions),
            "importance": model.ranking,
        },
    )
    if model.target.task.has_target:
        summary.details["effects"] = leading_effects(model, sample.binned.x, sample.binned.weight)
    return summary


def version_without_search(
    source: Source,
    selection: Selection,
    x: Floats,
    model: Predictor,
    fit: Fit,
    scores: Scores,
    checked: tuple[Floats, Floats],
) -> NewVersion:
    """`x` is the sample's features. `checked` are some such rows, and the right outputs."""
    model, binned = measured(model, x), Batch(x, np.zeros(len(x)), np.ones(len(x)))
    sample = Sample(selection, source.plan, source.n_rows, 0, len(x), binned)
    challenge = not_compared("It held out no rows on which to compare it with")
    return NewVersion(summarize(model, fit, scores, sample), model, model, *checked, challenge)


def version_from_search(
    prepared: Prepared,
    scorer: OutOfFoldScorer,
    choice: Ensemble,
    refit: Refit,
    nested: Scored | None,
) -> NewVersion:
    """`nested` gives the score of a table without a holdout."""
    require_monotone(refit.final, prepared.dataset.shape.monotone)
    features, target = tuple(prepared.selection.features), prepared.stats.target
    rows = _rows_to_score(prepared.dataset, scorer.folds if nested else (0,))
    latest = _rows_for_drift(prepared) if prepared.outcome else None
    chosen_on, rates = decided_folds(prepared, scorer, choice, refit, latest)
    if target.positive is not None and (fallback := f1_fallback(prepared.metric, chosen_on)):
        chosen_on = replace(chosen_on, threshold=fallback[0])
        nested = nested and at_best_f1(nested, prepared.dataset.facts["fold"][rows])
        prepared = replace(prepared, findings=[*prepared.findings, fallback[1]])
    threshold = float(chosen_on.threshold)
    final = Predictor(features, target, refit.final, threshold, costs=prepared.metric.costs)
    if (related := prepared.related.keeping(final.columns)).features:
        final = replace(final, related=related.as_of_now() if prepared.outcome else related)
    scored = nested or _scored(prepared.dataset, rows, replace(final, graph=refit.before_refit))
    final = _with_measures(final, prepared.dataset, scored)
    before_refit = replace(final, graph=refit.before_refit)
    known = prepared.dataset.facts[prepared.dataset.facts["fold"] >= 0]
    constant = baseline(prepared.metric, scored, known["y"], known["weight"])
    folds = _out_of_fold(prepared, scorer.folds, nested or chosen_on)
    if folds and final.graph.is_clamped:
        folds = replace(folds, scored=clamped_rows(folds.scored))
    challenger = Challenger(
        final, before_refit, scored, constant, prepared.metric, folds, prepared.stats.n_labelled
    )
    summary = _search_summary(prepared, choice, refit, challenger, rows)
    _add_baseline(summary, prepared, rows, challenger)
    if target.positive is not None or final.costs:
        summary.details["decision"] = record_of_search(prepared.metric, chosen_on, rates, scored)
    if prepared.plan.weight:
        _add_unweighted(summary, prepared, scored)
    gate_inputs = prepared.gate_inputs
    decision = gate_inputs and decide_promotion(gate_inputs, challenger, prepared.monotone)
    if gate_inputs and decision and decision.deploy:
        summary.details["series"] = gate_inputs.incumbent.version.series

    def challenge(standing: Version) -> Decision:
        if decision and gate_inputs and gate_inputs.incumbent.version.id == standing.id:
            return decision
        return deployed_meanwhile(standing)

    probes = probe_rows(prepared.dataset)
    return NewVersion(summary, final, before_refit, probes, refit.library_outputs, challenge)


def _out_of_fold(prepared: Prepared, folds: Sequence[int], scored: Scored) -> OutOfFold | None:
    comparison = prepared.gate_inputs and prepared.gate_inputs.comparison
    if not comparison or comparison.places is None:
        return None
    rows = np.concatenate([validation_rows(prepared.dataset, fold) for fold in folds])
    return OutOfFold(prepared.dataset, rows, scored)


def _with_measures(predictor: Predictor, dataset: Dataset, scored: Scored) -> Predictor:
    """The refitted model has seen every row, so the errors are those that gave the score."""
    rows = dataset.take(slice(rows_to_measure(dataset.shape.n_features)))
    return measured(predictor, rows.x, rows.weight, Batch(scored.outputs, scored.y, scored.weight))


def _rows_to_score(dataset: Dataset, folds: Sequence[int]) -> Integers:
    """With a single fold nothing can be nested, and the model before the refit is that fold's."""
    rows = dataset.rows_in(HELD_OUT)[:_MAX_SCORED_ROWS]
    return rows if len(rows) else np.concatenate([validation_rows(dataset, n) for n in folds])


def _scored(dataset: Dataset, rows: Integers, model: Predictor) -> Scored:
    batch, facts = dataset.take(rows), dataset.facts[rows]
    outputs, in_a_fold = evaluate(model.graph, batch.x), bool(facts["fold"][0] != HELD_OUT)
    return Scored(
        batch.y, outputs, batch.weight, facts["unit"], model.threshold, in_a_fold, model.costs
    )


def _search_summary(
    prepared: Prepared, choice: Ensemble, refit: Refit, challenger: Challenger, rows: Integers
) -> Summary:
    dataset, stats, metric = prepared.dataset, prepared.stats, prepared.metric
    scored, model = challenger.scored, challenger.final
    metrics = _metrics(dataset, scored)
    source = "cross_validation" if scored.is_cross_validated else "holdout"
    counts = stats.n_labelled, stats.n_unlabelled, dataset.shape.n_rows
    held_out = _counted_once(prepared, Batch(scored.outputs, scored.y, scored.weight))
    summary = summarize(
        model,
        Fit(choice.candidate.step.name, str(choice.candidate), refit.n_rows),
        Scores(metric.name, metrics, source, len(scored.y)),
        Sample(prepared.selection, prepared.plan, *counts, _rows_for_drift(prepared), held_out),
    )
    low, high = _interval(prepared, scored, rows)
    constant = challenger.baseline.score(metric)
    doubts = doubt_of_score(metrics, len(scored.y), model.ranking, prepared.findings)
    summary.details.update(
        {
            "weights": [(trial.number, weight) for trial, weight in choice.weights.items()],
            "winners": cast(Any, winners_of(choice.weights)),
            "kernel_probabilities": mixed_probabilities(
                ((trial if trial in refit.refitted else trial.results[0]).learned, weight)
                for trial, weight in choice.weights.items()
            ),
            "score_interval": (defined(low), defined(high)),
            "baseline_score": defined(constant),
            "beats_baseline": low > constant or challenger.beats_baseline(),
            "cases": prepared.cases,
            "calibrated": bool(refit.calibration),
            "distilled": refit.n_distilled,
            "findings": [
                cast(Any, asdict(one)) for one in (*prepared.findings, *doubts, *_fallback(dataset))
            ],
            "holdout": cast(Any, summarize_rows(scored, stats.target.classes)),
            "share_scanned": prepared.share_scanned,
            "row_security_active": prepared.row_security_active,
        }
    )
    if prepared.monotone:
        summary.details["monotone"] = cast(Any, prepared.monotone)
    if prepared.outcome:
        summary.details["outcome"] = prepared.outcome
    if prepared.split_choice:
        summary.details["split_choice"] = prepared.split_choice
    if stats.n_placeholders:
        summary.details["rows"]["placeholder"] = stats.n_placeholders
    if scored.is_cross_validated:
        summary.details["seen"] = remember_rows(dataset, prepared.plan)
    return summary


def _metrics(dataset: Dataset, scored: Scored) -> dict[str, float | None]:
    rows = scored.y, scored.outputs, scored.weight
    scores = score_all(dataset.shape.n_classes, *rows, scored.threshold, scored.costs)
    return {name: defined(score) for name, score in scores.items()}


def _add_unweighted(summary: Summary, prepared: Prepared, scored: Scored) -> None:
    weight = _counted_once(prepared, Batch(scored.outputs, scored.y, scored.weight)).weight
    record: dict[str, Any] = {"metrics": _metrics(prepared.dataset, replace(scored, weight=weight))}
    if prepared.stats.target.positive is not None:
        marks = summary.details["decision"]["flag_rates"]["threshold"]
        record["counts"] = counts_by_threshold(scored.y, scored.outputs[:, 0], weight, marks)
    summary.details["unweighted"] = cast(Any, record)


def _interval(prepared: Prepared, scored: Scored, rows: Integers) -> tuple[float, float]:
    plan, choice = prepared.plan, prepared.split_choice
    if not (plan.time or plan.group or (choice and choice["columns"])):
        return score_interval(prepared.metric, scored)
    moments = prepared.dataset.facts["position"][rows] if plan.time else None
    return next_score_interval(prepared.metric, scored, moments)


def _fallback(dataset: Dataset) -> list[Finding]:
    if len(dataset.rows_in(HELD_OUT)) or dataset.shape.n_rows < MIN_ROWS_FOR_A_HOLDOUT:
        return []
    lacking = (
        "classes, groups or times" if dataset.in_time_order or dataset.has_groups else "classes"
    )
    message = (
        f"No rows were held out, because a fifth of them would have too few of the {lacking}. "
        "The score comes from cross-validation"
    )
    return [Finding("no_holdout", None, message, False)]


def _add_baseline(
    summary: Summary, prepared: Prepared, rows: Integers, challenger: Challenger
) -> None:
    """In time, the last known value is the baseline where it beats a constant."""
    details, metric, scored = summary.details, prepared.metric, challenger.scored
    best, facts = challenger.baseline, prepared.dataset.facts
    is_beaten = details["beats_baseline"]
    if prepared.plan.time:
        entities = np.zeros(len(facts)) if prepared.entities is None else prepared.entities
        asked = np.column_stack([entities[rows], facts["position"][rows] - prepared.plan.gap])
        if prepared.previous is None:
            last = last_known(best, facts["position"], entities, facts["y"], asked)
        else:
            last = replace(best, outputs=prepared.previous[rows, None], threshold=0.5)
        if last.score(metric) > best.score(metric):
            best = last
            details["constant_score"] = details["baseline_score"]
            details["baseline_score"] = defined(last.score(metric))
            lead, margin = lead_over(metric, scored, last)
            is_beaten = lead > margin
    score, other = scored.score(metric), best.score(metric)
    if not is_beaten and not math.isnan(score + other):
        message = (
            f"The model is {'not clearly' if score > other else 'no'} better than the baseline, "
            f"{baseline_name(details)}: {metric.name} {score:.4g} against {other:.4g}"
        )
        details["findings"].append(cast(Any, asdict(Finding("baseline", None, message, False))))


def _rows_for_drift(prepared: Prepared) -> Batch:
    dataset, n_rows = prepared.dataset, prepared.dataset.shape.n_rows
    n_binned = min(n_rows, _BINNED_ROWS, max(5000, _BINNED_CELLS // dataset.shape.n_features))
    places, moments = np.arange(n_rows), dataset.facts["position"]
    if prepared.outcome:  # Totals and ages grow from date to date, which is no drift.
        places = places[moments >= np.sort(moments)[-min(n_rows, _LATEST_BINNED_ROWS)]]
    # Not the first rows: the levels were chosen on those, so too few of their values would be new.
    drawn = np.random.default_rng(0).choice(places, min(n_binned, len(places)), replace=False)
    return _counted_once(prepared, dataset.take(np.sort(drawn)))


def _counted_once(prepared: Prepared, rows: Batch) -> Batch:
    if not prepared.plan.weight:
        return rows
    # The weights undo the sampling by class. A user's own would not do: drift counts rows.
    has_classes = prepared.dataset.shape.task.has_classes
    classes = (rows.y if has_classes else np.zeros(len(rows))).astype(np.intp)
    weight = np.asarray(prepared.stats.class_rows)[classes] / np.bincount(classes)[classes]
    return replace(rows, weight=weight)
