"""The promotion gate: whether a new version may replace the deployed one."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from oml_pg.catalog.versions import Version
from oml_pg.checks.findings import Finding
from oml_pg.metrics.intervals import Scored, lead_over
from oml_pg.metrics.table import Metric
from oml_pg.scoring.predictor import Predictor
from oml_pg.versions.promotion.incumbent import Incumbent, open_incumbent
from oml_pg.versions.promotion.paired_scores import (
    ComparedRows,
    Decision as Decision,
    OutOfFold,
    compare,
    read_comparison,
)
from oml_pg.versions.promotion.source_sample import SourceSample, TrainingSource, read_review

# From a 95% to a 99.8% interval. A schedule tries often, and would get lucky on broken labels.
_BEYOND_DOUBT = 1.6
_MOST_NAMED = 5


@dataclass(frozen=True)
class GateInputs:
    """What the gate reads of the source, under the snapshot of the training rows."""

    incumbent: Incumbent
    review: SourceSample | None = None
    """None if the deployed version answers another question."""
    comparison: ComparedRows | None = None
    """None also if it cannot score the source, or held out no rows."""

    def with_features(self, features: Sequence[int]) -> "GateInputs":
        review, comparison = self.review, self.comparison
        return GateInputs(
            self.incumbent,
            review and replace(review, x=review.x[:, features]),
            comparison and replace(comparison, x=comparison.x[:, features]),
        )


def read_gate_inputs(
    source: TrainingSource, version: Version, withheld: Collection[str], findings: Sequence[Finding]
) -> GateInputs:
    """`withheld` are the columns that the options exclude."""
    leaks = [str(finding.column) for finding in findings if finding.left_out]
    rows = source.snapshot.connection, version, source.plan.rows, source.columns
    incumbent = open_incumbent(*rows, withheld, leaks)
    old, new = incumbent.final.target, source.stats.target
    if (old.column, old.task) != (new.column, new.task):
        return GateInputs(incumbent)
    review = read_review(source, incumbent)
    has_held_out = incumbent.version.summary.score_source in ("holdout", "cross_validation")
    if incumbent.fault or not has_held_out:
        return GateInputs(incumbent, review)
    return GateInputs(
        incumbent, review, read_comparison(source, incumbent, review.changes.are_all_kept)
    )


@dataclass(frozen=True)
class Challenger:
    final: Predictor
    before_refit: Predictor
    scored: Scored
    """The rows that gave its score."""
    baseline: Scored
    """The best constant answer for those rows."""
    metric: Metric
    folds: OutOfFold | None

    def beats_baseline(self, certainty: float = 1.0) -> bool:
        lead, margin = lead_over(self.metric, self.scored, self.baseline)
        return lead > certainty * margin

    @property
    def against_baseline(self) -> str:
        score, constant = (one.score(self.metric) for one in (self.scored, self.baseline))
        shown = "undefined" if math.isnan(score) else f"{score:.4g} against {constant:.4g}"
        return f"{self.metric.name} {shown}"


def decide_promotion(gate_inputs: GateInputs, challenger: Challenger) -> Decision:
    incumbent, review = gate_inputs.incumbent, gate_inputs.review
    if review is None:
        return _incomparable(incumbent, "it has another target or task")
    cause = (
        "cannot score the source"
        if incumbent.fault
        else "was not trained here, and held out no rows"
    )
    decision = _incomparable(incumbent, f"that version {cause}")
    if gate_inputs.comparison:
        compared = challenger.before_refit, challenger.metric, challenger.folds
        decision = compare(gate_inputs.comparison, *compared)
    if overruled := _overrule(incumbent, review, challenger):
        is_worse_too = not (overruled.deploy or decision.deploy or decision.incumbent_score is None)
        reason = f"{overruled.reason} {decision.reason}" if is_worse_too else overruled.reason
        decision = decision._replace(deploy=overruled.deploy, reason=reason)
    if added := _added_columns(incumbent.final, challenger.final):
        reason = (
            f"It needs {added}, which {incumbent.name} does not. A trigger or an application "
            "that passes only the old columns would fail."
        )
        rest = f"Otherwise it passes. {decision.reason}" if decision.deploy else decision.reason
        return decision._replace(deploy=False, reason=f"{reason} {rest}")
    return decision


def _overrule(
    incumbent: Incumbent, review: SourceSample, challenger: Challenger
) -> Decision | None:
    """What decides whatever the two scores are. The first rule that applies does."""
    name = incumbent.name
    if found := review.label_jump():
        return Decision(
            False,
            f"The newest labels jump: in {found[0]} {found[1]}, which {name} does not expect. If "
            "their outcome is not final yet, leave those rows out or make their target NULL.",
        )
    failure = review.deployed_has_failed(challenger.metric)
    is_sound = challenger.beats_baseline(_BEYOND_DOUBT if failure else 1.0)
    had_a_leak = not incumbent.suspected_leaks.isdisjoint(incumbent.removed)
    if not is_sound and incumbent.beat_the_baseline and not had_a_leak:
        return Decision(
            False,
            f"It is not clearly better than the baseline ({challenger.against_baseline}), and "
            f"{name} was. Check the labels and the columns of the source.",
        )
    if incumbent.fault:
        return Decision(True, f"The deployed {name} cannot score the source. {incumbent.fault}")
    if failure and is_sound:
        return Decision(
            True,
            f"It beats the baseline ({challenger.against_baseline}), and on the present rows "
            f"{incumbent.judged_as} does not ({failure}).",
        )
    if found := review.prediction_jump(incumbent, challenger.final):
        return Decision(
            False,
            f"Its predictions jump: between {name} and it, for {found[0]} {found[1]}. Check "
            "the latest load of the source.",
        )
    return None


def _incomparable(incumbent: Incumbent, cause: str) -> Decision:
    return Decision(False, f"It cannot be compared with {incumbent.name}: {cause}.")


def _added_columns(old: Predictor, new: Predictor) -> str | None:
    """In words. A caller's row has the columns under their names in the table."""
    known = {feature.stored_as or feature.column for feature in old.features}
    needed = dict.fromkeys(feature.stored_as or feature.column for feature in new.features)
    if not (added := [repr(name) for name in needed if name not in known]):
        return None
    more = f" and {len(added) - _MOST_NAMED} more" if added[_MOST_NAMED:] else ""
    return f"the new column{'s' * (len(added) > 1)} {', '.join(added[:_MOST_NAMED])}{more}"
