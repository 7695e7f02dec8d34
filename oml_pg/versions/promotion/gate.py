"""The promotion gate: whether a new version may replace the deployed one."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import psycopg

from oml_pg.catalog.versions import Version, first_of_series, load_predictor
from oml_pg.db.quoting import identifier
from oml_pg.errors import NotFoundError
from oml_pg.features.placeholders import describe_placeholders
from oml_pg.metrics.intervals import Scored, lead_over
from oml_pg.metrics.table import Metric
from oml_pg.scoring.predictor import Predictor
from oml_pg.versions.promotion.callers import Barred, barred_columns, columns_read
from oml_pg.versions.promotion.constraints import ConstraintChanges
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
_MUCH_SKILL, _NEARLY_ALL_SKILL = 0.6, 0.9
FEW_ROWS, _SOME_IMPORTANCE = 0.1, 0.1


@dataclass(frozen=True)
class GateInputs:
    """What the gate reads of the source, under the snapshot of the training rows."""

    incumbent: Incumbent
    review: SourceSample | None = None
    """None if the deployed version answers another question."""
    comparison: ComparedRows | None = None
    """None also if it cannot score the source, or held out no rows."""
    label_jump: str | None = None
    emptied: Sequence[str] = ()
    """Columns that matter to the deployed version, and that have become NULL or constant."""
    n_placeholders: int = 0
    barred: Barred = field(default_factory=dict)

    def with_features(self, features: Sequence[int]) -> "GateInputs":
        review, comparison = self.review, self.comparison
        return replace(
            self,
            review=review and replace(review, x=review.x[:, features]),
            comparison=comparison and replace(comparison, x=comparison.x[:, features]),
        )


def read_gate_inputs(
    source: TrainingSource,
    version: Version,
    withheld: Collection[str],
    leaks: Collection[str],
    emptied: Collection[str],
) -> GateInputs:
    """The columns that the options exclude, that the checks do, and that no longer vary."""
    connection, own = source.snapshot.connection, source
    source, incumbent = _open(own, version, withheld, leaks)
    old, new = incumbent.final.target, source.stats.target
    if (old.column, old.task) != (new.column, new.task):
        return GateInputs(incumbent)
    review, comparison = read_review(source, incumbent), None
    jump = _label_jump(incumbent, review)
    # Unfinished labels may arrive a few a night, and each version then learns to expect them.
    if not jump and (first := first_of_series(connection, version)):
        its_source, earlier = _open(own, first, withheld, leaks)
        jump = _label_jump(earlier, read_review(its_source, earlier))
    if not incumbent.fault and version.summary.score_source in ("holdout", "cross_validation"):
        comparison = read_comparison(source, incumbent, review.changes.are_all_kept)
    least = _SOME_IMPORTANCE * sum(incumbent.final.importance)
    emptied = [name for name, size in incumbent.final.ranking if name in emptied and size > least]
    barred = {}
    for table in own.related:
        barred = barred_columns(connection, version, incumbent.final.related, table.related)
    return GateInputs(
        incumbent, review, comparison, jump, emptied, source.stats.n_placeholders, barred
    )


def _open(
    source: TrainingSource, version: Version, withheld: Collection[str], leaks: Collection[str]
) -> tuple[TrainingSource, Incumbent]:
    """The source with that version's related features, if they can still be computed."""
    connection, fault = source.snapshot.connection, None
    final = load_predictor(connection, version)
    if final.related:
        try:
            with connection.transaction():
                source = source.joined(final.related)
        except (NotFoundError, psycopg.ProgrammingError) as error:
            fault = str(error).splitlines()[0]
    rows = source.plan.rows, source.columns
    incumbent = open_incumbent(connection, version, final, *rows, withheld, leaks)
    return source, replace(incumbent, fault=fault or incumbent.fault)


def _label_jump(incumbent: Incumbent, review: SourceSample) -> str | None:
    if not (found := review.label_jump()):
        return None
    return (
        f"The newest labels jump: in {found[0]} {found[1]}, which {incumbent.name} does not "
        "expect. If their outcome is not final yet, leave those rows out or make their target NULL."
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
    n_labelled: int

    def keeps(self, share: float, incumbent: Incumbent) -> bool:
        """Whether it has that share of the skill that the deployed version was saved with."""
        skill = self.metric.skill(self.scored.score(self.metric), self.baseline.score(self.metric))
        return not skill < share * incumbent.recorded_skill(self.metric)

    def beats_baseline(self, certainty: float = 1.0) -> bool:
        lead, margin = lead_over(self.metric, self.scored, self.baseline)
        return lead > certainty * margin

    @property
    def against_baseline(self) -> str:
        score, constant = (one.score(self.metric) for one in (self.scored, self.baseline))
        shown = "undefined" if math.isnan(score) else f"{score:.4g} against {constant:.4g}"
        return f"{self.metric.name} {shown}"


def decide_promotion(
    gate_inputs: GateInputs, challenger: Challenger, monotone: Mapping[str, int]
) -> Decision:
    changes = ConstraintChanges.of(gate_inputs.incumbent, challenger.final, monotone)
    return changes.settle(_decide(gate_inputs, challenger, changes))


def _decide(
    gate_inputs: GateInputs, challenger: Challenger, changes: ConstraintChanges
) -> Decision:
    incumbent, review = gate_inputs.incumbent, gate_inputs.review
    if review is None:
        return incomparable(incumbent, "it has another target or task")
    cause = (
        "cannot score the source"
        if incumbent.fault
        else "was not trained here, and held out no rows"
    )
    decision = incomparable(incumbent, f"that version {cause}")
    if gate_inputs.comparison:
        compared = challenger.before_refit, challenger.metric, challenger.folds
        decision = compare(gate_inputs.comparison, *compared)
        if n_rows := gate_inputs.n_placeholders:
            left_out = describe_placeholders(challenger.final.target.placeholders, n_rows)
            decision = decision._replace(reason=f"{decision.reason} {left_out}.")
    decision = changes.despite_scores(decision)
    if overruled := _overrule(gate_inputs, review, challenger, decision):
        is_worse_too = not (overruled.deploy or decision.deploy or decision.incumbent_score is None)
        reason = f"{overruled.reason} {decision.reason}" if is_worse_too else overruled.reason
        decision = decision._replace(deploy=overruled.deploy, reason=reason)
    if breakage := breaks_callers(incumbent, challenger.final, gate_inputs.barred):
        rest = f"Otherwise it passes. {decision.reason}" if decision.deploy else decision.reason
        return decision._replace(deploy=False, reason=f"{breakage} {rest}")
    return decision


def _overrule(
    inputs: GateInputs, review: SourceSample, challenger: Challenger, by_scores: Decision
) -> Decision | None:
    """What decides whatever the two scores are. The first rule that applies does."""
    incumbent, name = inputs.incumbent, inputs.incumbent.name
    if inputs.label_jump:
        return Decision(False, inputs.label_jump)
    if inputs.emptied and not challenger.keeps(_NEARLY_ALL_SKILL, incumbent):
        return Decision(
            False,
            f"It scores lower than {name} did ({challenger.against_baseline} for the baseline), "
            f"and nothing varies any more in {_columns(inputs.emptied)}. Check the latest load.",
        )
    failure = None if incumbent.fault else review.deployed_has_failed(challenger.metric)
    is_sound = challenger.beats_baseline(_BEYOND_DOUBT if failure else 1.0)
    had_a_leak = not incumbent.suspected_leaks.isdisjoint(incumbent.removed)
    if not is_sound and incumbent.beat_the_baseline and not had_a_leak:
        return Decision(
            False,
            f"It is not clearly better than the baseline ({challenger.against_baseline}), and "
            f"{name} was. Check the labels and the columns of the source.",
        )
    # Labels that were redefined throughout are as easy to learn as before. Damaged ones are not.
    is_redefined = failure and is_sound and challenger.keeps(_MUCH_SKILL, incumbent)
    if not is_redefined and (found := review.prediction_jump(incumbent, challenger.final)):
        return Decision(
            False,
            f"Its predictions jump: between {name} and it, for {found[0]} {found[1]}. Check "
            "the latest load of the source.",
        )
    if incumbent.fault:
        return Decision(True, f"The deployed {name} cannot score the source. {incumbent.fault}")
    if failure and is_sound:
        return Decision(
            True,
            f"It beats the baseline ({challenger.against_baseline}), and on the present rows "
            f"{incumbent.judged_as} does not ({failure}).",
        )
    # On few rows no version is clearly worse, so a load that was cut short would pass.
    n_before, scores = incumbent.version.summary.details["rows"]["labelled"], by_scores[2:]
    is_lower = scores[0] is not None and scores[1] is not None and scores[0] < scores[1]
    if is_lower and by_scores.deploy and challenger.n_labelled < FEW_ROWS * n_before:
        return Decision(
            False,
            f"It learned from {challenger.n_labelled:,} rows and {name} from {n_before:,}, and it "
            "scores lower. Check the latest load of the source.",
        )
    return None


def incomparable(incumbent: Incumbent, cause: str) -> Decision:
    return Decision(False, f"It cannot be compared with {incumbent.name}: {cause}.")


def deployed_meanwhile(standing: Version) -> Decision:
    return Decision(False, f"Version {standing.number} was deployed while this one was trained.")


def breaks_callers(incumbent: Incumbent, new: Predictor, barred: Barred) -> str | None:
    """Triggers and applications cannot be checked, so a version must take and give the same."""
    old, name = incumbent.final, incumbent.name
    # A caller's row has the columns under their names in the table.
    known = {feature.stored_as or feature.column for feature in old.inputs}
    needed = dict.fromkeys(feature.stored_as or feature.column for feature in new.inputs)
    if added := [column for column in needed if column not in known]:
        return (
            f"It needs {_columns(added, 'new ')}, which {name} does not. A trigger or an "
            "application that passes only the old columns would fail."
        )
    if unread := sorted(columns_read(new.related).intersection(barred)):
        schema, table, column = unread[0]
        return (
            f"It reads {column!r} of {identifier(schema, table)}, which the role "
            f"{barred[unread[0]]} may not. That role scores with {name}, and would fail."
        )
    was, now = old.target, new.target
    lost, gained = {*was.classes} - {*now.classes}, {*now.classes} - {*was.classes}
    if was.classes and was.type.family is not now.type.family:
        change = f"the type {now.type.name}, and {name} gives {was.type.name}"
    elif lost and gained:
        change = f"the label {min(gained)!r}, and no longer {min(lost)!r} as {name} does"
    else:
        return None
    return (
        f"It gives {change}. A trigger or an application that expects the old answers would fail."
    )


def _columns(names: Sequence[str], kind: str = "") -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if names[_MOST_NAMED:] else ""
    listed = ", ".join(map(repr, names[:_MOST_NAMED]))
    return f"the {kind}column{'s' * (len(names) > 1)} {listed}{more}"
