"""A new version's decision rule: which one holds, its threshold, and what is stored of it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from oml_pg.catalog.versions import Version
from oml_pg.checks.findings import Finding
from oml_pg.dataset import Batch, Dataset, Floats
from oml_pg.errors import Message, OptionError, Term, invalid_option
from oml_pg.features.costs import cost_matrix
from oml_pg.features.target import Target
from oml_pg.metrics.decision import (
    MISTAKES,
    CostMatrix,
    Rule,
    calibration,
    counts_by_threshold,
    describe_rule,
    flag_rates,
    is_by_class,
    threshold_for_f1,
    threshold_for_rate,
)
from oml_pg.metrics.intervals import Scored
from oml_pg.metrics.table import METRICS, Metric
from oml_pg.model.graph import blend, evaluate
from oml_pg.model.operators import apply_all
from oml_pg.options import TrainOptions
from oml_pg.search.blending import Ensemble, OutOfFoldScorer
from oml_pg.search.refitting import Refit
from oml_pg.training.data import Prepared

if TYPE_CHECKING:
    from oml_pg.catalog.details import Decision, OutcomeLabels

Rates = dict[str, list[float]]
_LEAST_RECALL, _COMPARED_ROWS = 0.1, 4000
_SAME_AS_ACCURACY = ("accuracy", "f1_micro", "precision_micro", "recall_micro", "recall_weighted")


def rule_to_follow(options: TrainOptions, incumbent: Version | None) -> dict[str, Any]:
    """That of the options or, if they say nothing, the deployed version's for the same target."""
    is_silent = not options.rule and options.threshold is None
    if is_silent and incumbent and incumbent.summary.target == options.target:
        return dict(incumbent.summary.details.get("decision", {}).get("rule", {}))
    return options.rule


def with_rule(
    prepared: Prepared, options: TrainOptions, incumbent: Version | None, known: Target | None
) -> Prepared:
    """Its metric then decides by the rule. `known` is the target as the `incumbent` reads it."""
    target, given = prepared.stats.target, rule_to_follow(options, incumbent)
    if incumbent and given and not options.rule:
        fits = known is not None and _has_same_classes(given, known, target)
        source = f"the decision rule of version {incumbent.number}"
        note = f"It keeps {source}" if fits else f"It drops {source}, which was for other classes"
        findings = [*prepared.findings, Finding("decision", None, note, False)]
        prepared, given = replace(prepared, findings=findings), given if fits else {}
    if not given:
        return prepared
    if is_by_class(given) and target.classes:
        matrix = cost_matrix(given["costs"], target)
        rule = Rule(given, matrix=matrix) if matrix[2:] else _rule(prepared, _two_costs(matrix))
    elif target.positive is not None:
        rule = _rule(prepared, given)
    else:
        has = f"has {len(target.classes)}" if target.classes else "is a number"
        option = Term("option", next(iter(given)))
        remedy = Message(
            'Give {costs} by actual and predicted class, as in {{"cat": {{"dog": 2}}}}.'
        )
        cause = Message("{} needs two classes, and {!r} {}.", option, target.column, has)
        raise OptionError(cause, remedy if target.classes else "")
    return replace(prepared, metric=replace(prepared.metric, rule=rule))


def _has_same_classes(given: Mapping[str, Any], known: Target, target: Target) -> bool:
    if is_by_class(given):
        try:
            return len(cost_matrix(given["costs"], target)) > 2
        except OptionError:
            return False
    return bool(known.positive and target.positive) and (
        target.find_class(str(known.positive)) == target.positive
    )


def _two_costs(matrix: CostMatrix) -> dict[str, Any]:
    """Only what a mistake costs beyond the right answer matters."""
    (right_no, alarm), (miss, right_yes) = matrix
    if alarm <= right_no or miss <= right_yes:
        raise invalid_option("costs", "must be higher for each mistake than for the right answer")
    return {"costs": dict(zip(MISTAKES, (alarm - right_no, miss - right_yes), strict=True))}


def _rule(prepared: Prepared, given: Mapping[str, Any]) -> Rule:
    sampled = np.bincount(prepared.dataset.facts["y"].astype(np.intp), minlength=2)
    return Rule(given, tuple(np.asarray(prepared.stats.class_rows) / sampled.clip(min=1)))


def decided_folds(
    prepared: Prepared,
    scorer: OutOfFoldScorer,
    choice: Ensemble,
    refit: Refit,
    latest: Batch | None,
) -> tuple[Scored, Rates]:
    """The out-of-fold rows with the threshold that they give, and two classes' `flag_rates`.

    An outcome's rates are those of its `latest` cases, since its entities age from date to date.
    """
    metric, outputs = prepared.metric, apply_all(refit.calibration, scorer.outputs(choice))
    threshold, rates = metric.best_threshold(scorer.y, outputs, scorer.weight), {}
    if prepared.stats.target.positive is not None:
        rule = metric.rule or _rule(prepared, {})
        if latest is None:
            scores = _as_refitted(outputs[:, 0], prepared.dataset, scorer.folds, choice, refit)
            rates = flag_rates(scores, np.asarray(rule.rows_by_class)[scorer.y.astype(np.intp)])
        else:
            rates = flag_rates(evaluate(refit.final, latest.x)[:, 0], latest.weight)
        if "flag_rate" in rule.given:
            threshold = threshold_for_rate(rule.given["flag_rate"], rates)
    folds = Scored(scorer.y, outputs, scorer.weight, scorer.unit, threshold, costs=metric.costs)
    return folds, rates


def _as_refitted(
    scores: Floats, dataset: Dataset, folds: Sequence[int], choice: Ensemble, refit: Refit
) -> Floats:
    """A model of more rows is surer than those of the folds, and has no unseen rows to show it.

    So the scores move as their quantiles do on rows that both have learned.
    """
    before, after = [], []
    for turn, fold in enumerate(folds):
        fits = [trial.results[fold] for trial in choice.weights]
        n_rows = min(_COMPARED_ROWS, *(fit.n_rows for fit in fits))
        x = dataset.take(dataset.rows_to_predict(fold)[turn : n_rows : len(folds)]).x
        graph = blend([fit.graph for fit in fits], list(choice.weights.values()))
        before.append(apply_all(refit.calibration, evaluate(graph, x))[:, 0])
        after.append(evaluate(refit.final, x)[:, 0])
    known, moved = (np.sort(np.concatenate([[0, 1], *parts])) for parts in (before, after))
    return np.asarray(np.interp(scores, known, moved).clip(0, 1))


def f1_fallback(metric: Metric, folds: Scored) -> tuple[float, Finding] | None:
    """Another threshold, if that of these out-of-fold rows finds almost no positives."""
    if metric.rule or metric.name in _SAME_AS_ACCURACY or not (folds.y == 1).any():
        return None
    if folds.score(recall := METRICS["recall"]) >= _LEAST_RECALL:
        return None
    best = replace(folds, threshold=threshold_for_f1(folds.y, folds.outputs[:, 0], folds.weight))
    if best.score(recall) <= folds.score(recall):
        return None
    message = (
        f"The threshold {folds.threshold:.3g} would find {folds.score(recall):.0%} of the positive "
        f"rows, so it is {best.threshold:.3g}, the best for F1, which finds "
        f"{best.score(recall):.0%}. To choose another, give a threshold, costs or a flag rate"
    )
    return float(best.threshold), Finding("threshold", None, message, False)


def at_best_f1(nested: Scored, fold: Floats) -> Scored:
    """Each fold at the threshold that is best on the others."""
    thresholds = np.empty(len(fold))
    for number in np.unique(fold):
        others = nested[fold != number]
        thresholds[fold == number] = threshold_for_f1(others.y, others.outputs[:, 0], others.weight)
    return replace(nested, threshold=thresholds)


def record_of_search(metric: Metric, folds: Scored, rates: Rates, scored: Scored) -> "Decision":
    """`folds` chose the threshold, and `scored` gave the metrics."""
    given, threshold = metric.rule.given if metric.rule else {}, float(folds.threshold)
    if metric.costs:
        return {"rule": dict(given), "threshold": threshold}
    line = calibration(folds.y, folds.outputs[:, 0], folds.weight)
    return _record(given, threshold, rates, line, scored)


def record_of_given_rows(y: Floats, outputs: Floats) -> "Decision":
    """The model may have learned them, which makes it seem too cautious. So only a shift counts."""
    if not (is_known := np.isin(y, (0, 1))).any():
        return record_of_scores({}, outputs[:, 0])
    rows = Scored(y, outputs, np.ones(len(y)), np.arange(len(y), dtype=float))[is_known]
    line = calibration(rows.y, rows.outputs[:, 0], rows.weight, has_slope=False)
    return _record({}, 0.5, flag_rates(rows.outputs[:, 0], rows.weight), line, rows)


def record_of_scores(given: Mapping[str, Any], scores: Floats, default: float = 0.5) -> "Decision":
    """For rows without labels, and a rule that is no costs. Scores are from 0 to 1."""
    rates = flag_rates(scores, np.ones(len(scores)))
    threshold = given.get("threshold", default)
    if "flag_rate" in given:
        threshold = threshold_for_rate(given["flag_rate"], rates)
    return cast("Decision", {"rule": dict(given), "threshold": threshold, "flag_rates": rates})


def _record(
    given: Mapping[str, Any], threshold: float, rates: Rates, line: object, scored: Scored
) -> "Decision":
    marks = [threshold, *rates["threshold"]]
    counts = counts_by_threshold(scored.y, scored.outputs[:, 0], scored.weight, marks)
    record = {"rule": dict(given), "threshold": threshold, "flag_rates": rates}
    return cast("Decision", record | {"calibration": line, "counts": counts})


def describe_decision(decision: "Decision", outcome: "OutcomeLabels | None") -> str:
    """The threshold with its rule, and the share that a rate comes to if ties keep it off."""
    given, text = decision["rule"], f"{decision['threshold']:.3g}"
    rule = describe_rule(given, outcome and outcome["definition"])
    if "flag_rate" in given:
        rates = decision["flag_rates"]
        share = float(np.interp(decision["threshold"], rates["threshold"], rates["share"]))
        if abs(share / given["flag_rate"] - 1) > 0.2:
            return f"{text}, {rule} (equal scores make that {100 * share:.3g}%)"
    return f"{text}, {rule}" if given else text
