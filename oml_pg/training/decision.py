"""A new version's decision rule: which one holds, its threshold, and what is stored of it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from oml_pg.catalog.versions import Version
from oml_pg.checks.findings import Finding
from oml_pg.dataset import Floats
from oml_pg.errors import Message, OptionError, Term
from oml_pg.features.target import Target
from oml_pg.metrics.decision import (
    Rule,
    calibration,
    counts_by_threshold,
    describe_rule,
    flag_rates,
    threshold_for_f1,
    threshold_for_rate,
)
from oml_pg.metrics.intervals import Scored
from oml_pg.metrics.table import METRICS, Metric
from oml_pg.options import TrainOptions
from oml_pg.training.data import Prepared

if TYPE_CHECKING:
    from oml_pg.catalog.details import Decision

_LEAST_RECALL = 0.1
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
    if options.rule and target.positive is None:
        has = f"has {len(target.classes)}" if target.classes else "is a number"
        option = Term("option", next(iter(given)))
        raise OptionError(Message("{} needs two classes, and {!r} {}.", option, target.column, has))
    if given and not options.rule:
        fits = known and target.positive is not None and known.positive is not None
        fits = fits and target.find_class(cast(Any, known).positive) == target.positive
        source = f"the decision rule of version {cast(Version, incumbent).number}"
        note = f"It keeps {source}" if fits else f"It drops {source}, which was for other classes"
        findings = [*prepared.findings, Finding("decision", None, note, False)]
        prepared, given = replace(prepared, findings=findings), given if fits else {}
    if not given:
        return prepared
    return replace(prepared, metric=replace(prepared.metric, rule=_rule(prepared, given)))


def _rule(prepared: Prepared, given: Mapping[str, Any]) -> Rule:
    sampled = np.bincount(prepared.dataset.facts["y"].astype(np.intp), minlength=2)
    return Rule(given, tuple(np.asarray(prepared.stats.class_rows) / sampled.clip(min=1)))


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


def record_of_search(prepared: Prepared, folds: Scored, scored: Scored) -> "Decision":
    """`folds` chose the threshold, and `scored` gave the metrics."""
    rule = prepared.metric.rule or _rule(prepared, {})
    rows = np.asarray(rule.rows_by_class)[folds.y.astype(np.intp)]
    line = calibration(folds.y, folds.outputs[:, 0], folds.weight)
    return _record(rule.given, folds, rows, line, scored)


def record_of_given_rows(y: Floats, outputs: Floats) -> "Decision":
    """The model may have learned them, which makes it seem too cautious. So only a shift counts."""
    if not (is_known := np.isin(y, (0, 1))).any():
        return record_of_scores({}, outputs[:, 0])
    rows = Scored(y, outputs, np.ones(len(y)), np.arange(len(y), dtype=float))[is_known]
    rows = replace(rows, threshold=0.5)
    line = calibration(rows.y, rows.outputs[:, 0], rows.weight, has_slope=False)
    return _record({}, rows, rows.weight, line, rows)


def record_of_scores(given: Mapping[str, Any], scores: Floats, default: float = 0.5) -> "Decision":
    """For rows without labels, and a rule that is no costs. Scores are from 0 to 1."""
    rates = flag_rates(scores, np.ones(len(scores)))
    threshold = given.get("threshold", default)
    if "flag_rate" in given:
        threshold = threshold_for_rate(given["flag_rate"], rates)
    return cast("Decision", {"rule": dict(given), "threshold": threshold, "flag_rates": rates})


def _record(
    given: Mapping[str, Any], folds: Scored, rows: Floats, line: object, scored: Scored
) -> "Decision":
    threshold, rates = float(folds.threshold), flag_rates(folds.outputs[:, 0], rows)
    marks = [threshold, *rates["threshold"]]
    counts = counts_by_threshold(scored.y, scored.outputs[:, 0], scored.weight, marks)
    record = {"rule": dict(given), "threshold": threshold, "flag_rates": rates}
    return cast("Decision", record | {"calibration": line, "counts": counts})


def describe_decision(decision: "Decision") -> str:
    """The threshold with its rule, and the share that a rate comes to if ties keep it off."""
    given, text = decision["rule"], f"{decision['threshold']:.3g}"
    if "flag_rate" in given:
        rates = decision["flag_rates"]
        share = float(np.interp(decision["threshold"], rates["threshold"], rates["share"]))
        if abs(share / given["flag_rate"] - 1) > 0.2:
            return f"{text}, {describe_rule(given)} (equal scores make that {100 * share:.3g}%)"
    return f"{text}, {describe_rule(given)}" if given else text
