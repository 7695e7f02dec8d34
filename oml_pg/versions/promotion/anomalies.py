"""The promotion gate for anomaly models, which have no labels to be compared on.

A newer model knows better what is usual, unless a bad load has taught it that damage is.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from oml_pg.catalog.versions import Version
from oml_pg.dataset import Floats
from oml_pg.model.graph import evaluate
from oml_pg.scoring.predictor import Predictor
from oml_pg.versions.promotion.gate import (
    FEW_ROWS,
    Decision,
    breaks_callers,
    deployed_meanwhile,
    incomparable,
)
from oml_pg.versions.promotion.incumbent import Incumbent

_MOST_ADDED_SHARE = 0.1


@dataclass(frozen=True)
class Flagged:
    incumbent: Incumbent
    share: float
    """Of the source's present rows."""

    @classmethod
    def by(cls, incumbent: Incumbent, x: Floats) -> Self:
        model = incumbent.final
        return cls(incumbent, float((evaluate(model.graph, x)[:, -1] > model.threshold).mean()))


def challenge_by_flags(
    flagged: Flagged | None, new: Predictor, n_rows: int
) -> Callable[[Version], Decision]:
    def challenge(standing: Version) -> Decision:
        if flagged and flagged.incumbent.version.id == standing.id:
            return _decide(flagged.incumbent, flagged.share, new, n_rows)
        return deployed_meanwhile(standing)

    return challenge


def _decide(incumbent: Incumbent, share: float, new: Predictor, n_rows: int) -> Decision:
    old, name = incumbent.final, incumbent.name
    if old.target.task != new.target.task:
        return incomparable(incumbent, "it has another target or task")
    if n_rows < FEW_ROWS * (n_before := incumbent.version.summary.details["rows"]["labelled"]):
        counts = f"The source has {n_rows:,} rows, and had {n_before:,} for {name}."
        return Decision(False, f"{counts} Check its latest load.")
    if breakage := breaks_callers(incumbent, new, {}):
        return Decision(False, breakage)
    if incumbent.fault:
        return Decision(True, f"The deployed {name} cannot score the source. {incumbent.fault}")
    if incumbent.removed:  # It would flag every row for their NULLs.
        return Decision(True, f"It does without {', '.join(map(repr, incumbent.removed))}.")
    expected = 1 - old.threshold
    flags = (
        f"{name.capitalize()} flags {share:.1%} of the present rows, for a rate of {expected:.1%}"
    )
    if share > expected + _MOST_ADDED_SHARE:
        remedy = "Check the latest load of the source, and deploy it if the change is real."
        return Decision(False, f"{flags}, and this version would take them as usual. {remedy}")
    return Decision(True, f"{flags}, so the source is still like what that learned from.")
