"""A new version's score beside the deployed one's, on rows that neither has learned from.

Both are taken as they were before their refit. A refitted model has seen every row, and would win
on memory alone.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from oml_pg.catalog.runs import defined
from oml_pg.catalog.versions import Summary
from oml_pg.dataset import HELD_OUT, Dataset, Floats, Integers, Mask
from oml_pg.frame.plan import Column, Rows, raw
from oml_pg.frame.types import BOOLEAN
from oml_pg.metrics.intervals import Scored, lead_over, margin_of_error
from oml_pg.metrics.table import Metric
from oml_pg.model.graph import evaluate
from oml_pg.sampling.plan import HELD_OUT_SHARE, BoundPlan
from oml_pg.sampling.time_split import blocks_in_time
from oml_pg.scoring.predictor import Predictor
from oml_pg.versions.promotion.incumbent import Incumbent, answers_for, costs_for
from oml_pg.versions.promotion.seen_rows import are_unseen, orders_of
from oml_pg.versions.promotion.source_sample import MAX_CELLS, MAX_ROWS, TrainingSource

MIN_ROWS = 50
_NEGLIGIBLE = 0.03  # Of the error. Two searches differ by this much, and it should raise no alert.
_AMPLE_HELD_OUT_ROWS = 200


class Decision(NamedTuple):
    deploy: bool
    reason: str
    challenger_score: float | None = None
    incumbent_score: float | None = None


@dataclass(frozen=True)
class ComparedRows:
    """Rows that the new version has not learned from, with the deployed version's answers."""

    name: str
    summary: Summary
    x: Floats
    old: Scored
    is_unseen: Mask
    """The rows that the deployed version held out, or that came after it."""
    is_unseen_certain: bool = True
    """False where rows have no identity but their values, and some of those have changed."""
    has_lost_columns: bool = False
    places: Integers | None = None
    """Where the rows are in the new version's dataset, if its folds must score some of them."""


@dataclass(frozen=True)
class OutOfFold:
    """The new version's answers for the rows of its folds."""

    dataset: Dataset
    rows: Integers
    scored: Scored

    def fill_in(self, new: Scored, places: Integers) -> tuple[Scored, Mask, Mask]:
        """With these answers for rows that it learned from. Then those rows, and the held-out."""
        turn = np.full(len(self.dataset.facts), -1)
        turn[self.rows] = np.arange(len(self.rows))
        turn, thresholds = turn[places], np.broadcast_to(self.scored.threshold, len(self.rows))
        filled = replace(
            new,
            outputs=np.where(turn[:, None] >= 0, self.scored.outputs[turn], new.outputs),
            threshold=np.where(turn >= 0, thresholds[turn], new.threshold),
        )
        return filled, turn >= 0, self.dataset.facts["fold"][places] == HELD_OUT


def read_comparison(
    source: TrainingSource, incumbent: Incumbent, is_unchanged: bool
) -> ComparedRows:
    """`is_unchanged` says that the deployed version's rows are still there, as they were."""
    plan, stats, dataset = source.plan, source.stats, source.dataset
    summary, old_plan, split = incumbent.version.summary, incumbent.plan, incumbent.split
    seen = summary.details.get("seen") if old_plan else None
    rows, by_old = (old_plan or plan).rows, "false"
    if old_plan and summary.score_source == "holdout":
        rows, by_old = _held_out_by_the_deployed(plan, old_plan)
    mark_sql = old_plan.position if old_plan and seen else f"({by_old})::integer::float8"
    more = [plan.position, mark_sql, *source.features, *incumbent.features]
    n_wanted = int(min(MAX_ROWS, MAX_CELLS // (4 + len(more))) / HELD_OUT_SHARE)
    uses_folds = not len(dataset.rows_in(HELD_OUT)) or (seen and stats.n_labelled <= n_wanted)
    if not uses_folds:
        rows, by_new = plan.held_out(rows)
        rows = rows.where(raw(by_new))
    table, places = source.sample(replace(plan, rows=rows), source.seed, n_wanted, more), None
    if uses_folds:
        is_found, places = _find_in(dataset, table[:, 0])
        table = table[is_found]
    _, y, weight, unit, position, mark = table[:, :6].T
    if plan.by_time and not plan.has_groups and len(table):
        unit = blocks_in_time(position, unit, HELD_OUT_SHARE)
    x, old_x = np.hsplit(table[:, 6:], [len(source.features)])
    outputs, threshold = answers_for(stats.target, incumbent.before_refit, old_x)
    return ComparedRows(
        incumbent.judged_as,
        summary,
        x,
        Scored(y, outputs, weight, unit, threshold, costs=costs_for(stats.target, incumbent.final)),
        are_unseen(seen, mark) if seen else mark == 1,
        bool(is_unchanged or split.time or split.group or split.has_case_id),
        bool(incumbent.removed),
        places,
    )


def _held_out_by_the_deployed(plan: BoundPlan, old: BoundPlan) -> tuple[Rows, str]:
    rows, by_old = old.held_out(old.rows)
    if plan.has_groups and plan.unit != old.unit:
        # It knew nothing of these groups, and may have learned a row's twin.
        whole = raw(f"bool_and({by_old}) OVER (PARTITION BY {plan.unit})")
        rows, is_whole = rows.with_source_column(Column("whole", whole, BOOLEAN))
        by_old = is_whole.sql
    return rows, by_old


def _find_in(dataset: Dataset, orders: Floats) -> tuple[Mask, Integers]:
    """Which of these hashes of order the dataset has, and where."""
    own = orders_of(dataset)
    ranked = np.argsort(own)
    places = ranked[np.searchsorted(own, orders, sorter=ranked).clip(max=len(own) - 1)]
    is_found = own[places] == orders
    return is_found, places[is_found]


def compare(
    comparison: ComparedRows, challenger: Predictor, metric: Metric, folds: OutOfFold | None = None
) -> Decision:
    """The challenger passes unless a paired bootstrap interval, by group, shows it worse."""
    name, summary = comparison.name, comparison.summary
    new, old, n_unseen = _paired(comparison, challenger, folds)
    too_few = f"It cannot be compared with {name}: only {n_unseen} rows were held out by both."
    is_fair = n_unseen >= MIN_ROWS and comparison.is_unseen_certain
    if comparison.has_lost_columns and not is_fair:
        return Decision(True, f"It is not shown to be worse than {name}: no rows are fair to both.")
    if len(old.y) < MIN_ROWS:
        return Decision(False, too_few)
    new_score, old_score = new.score(metric), old.score(metric)
    scores = defined(new_score), defined(old_score)
    lead, margin = lead_over(metric, new, old)
    if math.isnan(lead + margin):
        cause = f"{metric.name} is undefined on their rows"
        cause = cause if None in scores else "the rows that both held out are of one group"
        return Decision(False, f"It cannot be compared with {name}: {cause}.", *scores)
    # A small table that has hardly grown gives no cause to change, short of a clear win.
    if n_unseen < MIN_ROWS and summary.details.get("seen") and lead <= margin:
        return Decision(False, too_few)

    # Memory shows as a better score than the deployed version had on its own held-out rows.
    recorded, rows = summary.metrics.get(metric.name), f"{len(old.y)} rows that both held out"
    if not is_fair:
        rows = f"{len(old.y)} rows, of which {name} may have learned some"
    if recorded is not None and old_score > recorded:
        # Two scores from different rows vary more than two from the same ones.
        noise = math.sqrt(2) * margin_of_error(lambda f: new.score(metric, f), new.unit)
        may_be_renumbered = summary.details["split"]["time"] is None
        if not is_fair or (may_be_renumbered and old_score > recorded + noise):
            lead, margin, old_score = new_score - recorded, noise, recorded
            rows = f"the rows that each held out, since {name} may have learned the same ones"
    passes = lead + max(margin, _NEGLIGIBLE * metric.error(old_score)) >= 0
    reason = (
        f"It is {'not shown to be' if passes else 'clearly'} worse than {name}: "
        f"{metric.name} {new_score:.6g} against {old_score:.6g}, on {rows}."
    )
    return Decision(passes, reason, new_score, old_score)


def _paired(
    comparison: ComparedRows, challenger: Predictor, folds: OutOfFold | None
) -> tuple[Scored, Scored, int]:
    """Both versions' answers, and how many rows neither learned from. If enough, only those."""
    old, is_unseen = comparison.old, comparison.is_unseen
    outputs = evaluate(challenger.graph, comparison.x)
    new, rows = (
        replace(old, outputs=outputs, threshold=challenger.threshold, costs=challenger.costs),
        np.ones_like(is_unseen),
    )
    if folds and comparison.places is not None:
        new, in_a_fold, is_held_out = folds.fill_in(new, comparison.places)
        is_ample = (is_held_out & is_unseen).sum() >= _AMPLE_HELD_OUT_ROWS
        rows = is_held_out if is_ample else is_held_out | in_a_fold
    if (n_unseen := int((rows & is_unseen).sum())) >= MIN_ROWS:
        rows = rows & is_unseen
    return new[rows], old[rows], n_unseen
