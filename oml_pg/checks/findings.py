"""What is said of a feature, given how nearly it decides the target."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from oml_pg.features.expressions import Feature
from oml_pg.features.selection import is_named_like_an_id
from oml_pg.features.target import Target
from oml_pg.frame.types import MOMENTS, WORDS

# A feature's errors, as a share of those of guessing.
_EXACT, DECIDING = 0.001, 0.02
_NEARLY_FOR_CLASSES, NEARLY_FOR_NUMBERS = 0.25, 0.12
# The errors of guessing that make a pattern no accident, and that make it no easy table either.
_SOME_EVIDENCE, _MUCH_EVIDENCE = 6, 100
FEW_VALUES, _FEW_LEVELS = 12, 30
_LEAST_TIES = 30
_NEARLY_PERFECT, _LEAST_SCORED_ROWS = 0.995, 50
LIKE_TARGETS = "rows with one value have like targets"
_MAKE_SURE = "make sure that it is known before the target is"


@dataclass(frozen=True)
class Finding:
    kind: str
    """One of those that `catalog/details.py` lists."""
    column: str | None
    message: str
    left_out: bool


def subject_of(feature: Feature) -> str:
    return repr(feature.name) if feature.content else "it"


def may_name_groups(feature: Feature) -> bool:
    return len(feature.levels or ()) > _FEW_LEVELS or is_named_like_an_id(feature.name)


def error_share(evidence: dict[str, Any], least_ties: float = 0.8) -> float:
    """As a share of those of guessing. `least_ties` is a share of the rows."""
    chance, ties = evidence["chance"], evidence["ties"] / evidence["rows"]
    # Levels have no order, so where nearly all rows tie only the ties count.
    changes = evidence["changes_in_ties"] / ties if ties > least_ties else math.inf
    return min(changes, evidence["changes"]) / chance if chance >= _SOME_EVIDENCE else math.inf


def finding_for(
    feature: Feature, evidence: dict[str, Any], target: Target, has_groups: bool, is_alone: bool
) -> Finding | None:
    """`is_alone` says that the columns that do not decide the target are noise."""
    column, n_rows, n_values = feature.origin, evidence["rows"], evidence["values"]
    chance, errors = evidence["chance"], error_share(evidence)
    has_classes, n_classes = target.task.has_classes, len(target.classes)
    nearly = _NEARLY_FOR_CLASSES if has_classes else NEARLY_FOR_NUMBERS
    is_code, subject = may_name_groups(feature), subject_of(feature)
    few = max(FEW_VALUES if is_code or feature.levels is None else _FEW_LEVELS, 3 * n_classes)
    in_ties = error_share(evidence, _LEAST_TIES / max(chance, 1)) if is_code else errors
    is_unordered = evidence["changes"] > 0.1 * chance * n_values / n_rows
    is_repeated = is_code or (n_values < n_rows / 5 and errors <= DECIDING)
    are_alike = in_ties <= nearly
    if is_named_like_an_id(feature.name) and math.isfinite(in_ties):
        are_alike |= 1 - in_ties > max(0.1, 4 / math.sqrt(1 + chance * evidence["ties"] / n_rows))
    if n_values > few and is_repeated and is_unordered and are_alike:
        message = f"{LIKE_TARGETS}; if the values stand for customers or "
        message += "the like, name a group_column, or the score holds only for known ones"
        is_settled = has_groups and errors > DECIDING
        return None if is_settled else Finding("strong", column, message, False)

    if errors > DECIDING:
        if errors > nearly or chance < _MUCH_EVIDENCE * (0.25 if n_values <= few else 1.5):
            return None
        message = f"{subject} nearly decides the target, as a leak with exceptions would"
        return Finding("strong", column, f"{message}; {_MAKE_SURE}", False)

    is_counted = evidence["is_whole"] or feature.kind in MOMENTS
    if has_classes and is_counted and n_values == n_rows and chance >= _MUCH_EVIDENCE / 2:
        message = "an id or a time of entry: it never repeats, and the target is sorted by it"
        return Finding("id", column, message, True)

    correlation = abs(evidence["correlation"])
    if has_classes:
        is_restated = (evidence["sameness"] or 0) >= 1 - DECIDING or correlation >= 0.995
        # A rule cuts through a measurement. A leak leaves a gap there, or is a status text.
        is_text = feature.type.kind in WORDS or feature.content is not None
        is_apart = evidence["has_gap"] if feature.levels is None else is_text and not is_code
        is_apart |= n_classes == 2 and correlation >= 0.9
    else:
        is_restated = evidence["changes"] <= _EXACT * chance or (evidence["equality"] or 0) >= 0.9
        is_apart = False
    if is_restated or (chance >= _MUCH_EVIDENCE and (is_apart or not is_alone)):
        value = f"the value of {subject}" if feature.content else "its value"
        return Finding("leak", column, f"a leak: {value} gives the target away", True)
    return Finding("strong", column, f"{subject} decides the target by itself; {_MAKE_SURE}", False)


def doubt_of_score(
    metrics: Mapping[str, float | None],
    n_rows: int,
    ranking: Sequence[tuple[str, float]],
    findings: Sequence[Finding],
) -> list[Finding]:
    """For what no single feature shows, such as a leak over several words or two columns."""
    best = max(metrics.get(name) or 0 for name in ("roc_auc", "balanced_accuracy", "r2"))
    if best < _NEARLY_PERFECT or n_rows < _LEAST_SCORED_ROWS or not ranking:
        return []
    if any(one.column and not one.left_out and one.kind != "label_jump" for one in findings):
        return []
    message = f"the score is nearly perfect, and rests most on this column; {_MAKE_SURE}"
    return [Finding("strong", ranking[0][0], message, False)]
