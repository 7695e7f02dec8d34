"""How a new version's monotone constraints differ from those of the deployed one."""

from collections.abc import Mapping
from dataclasses import dataclass

from oml_pg.scoring.predictor import Predictor
from oml_pg.versions.promotion.incumbent import Incumbent
from oml_pg.versions.promotion.paired_scores import Decision


@dataclass(frozen=True)
class ConstraintChanges:
    incumbent: str
    gained: str
    lost: str
    """Each lists columns, or is empty."""

    @classmethod
    def of(
        cls, incumbent: Incumbent, new: Predictor, monotone: Mapping[str, int]
    ) -> "ConstraintChanges":
        old, positive = incumbent.final, new.target.positive
        is_swapped = positive is not None and old.target.classes[:1] == (positive,)
        stored = incumbent.version.summary.details.get("monotone", {})
        earlier = {name: -sign if is_swapped else sign for name, sign in stored.items()}
        gained, lost = _lacking(monotone, earlier, old), _lacking(earlier, monotone, new)
        return cls(incumbent.name, gained, lost)

    def despite_scores(self, by_scores: Decision) -> Decision:
        """A constraint may cost some accuracy, and whoever asked for it wants it to hold."""
        if not self.gained or by_scores.deploy or by_scores.incumbent_score is None:
            return by_scores
        reason = f"It is monotone in {self.gained}, and {self.incumbent} is not, which outweighs"
        return by_scores._replace(deploy=True, reason=f"{reason} the scores. {by_scores.reason}")

    def settle(self, decision: Decision) -> Decision:
        if self.lost:
            reason = (
                f"It lacks the monotone constraint of {self.incumbent} on {self.lost}. Train with "
                "that, or deploy this version yourself."
            )
            rest = f"Otherwise it passes. {decision.reason}" if decision.deploy else decision.reason
            return decision._replace(deploy=False, reason=f"{reason} {rest}")
        if self.gained and not decision.deploy:
            note = f"SQL still calls {self.incumbent}, which is not monotone in {self.gained}."
            return decision._replace(reason=f"{decision.reason} {note}")
        return decision


def _lacking(wanted: Mapping[str, int], kept: Mapping[str, int], model: Predictor) -> str:
    """A model is monotone in any column that it does not read."""
    read = {feature.column for feature in model.inputs}
    names = (name for name, sign in wanted.items() if name in read and kept.get(name) != sign)
    return ", ".join(map(repr, names))
