"""Decides whether rows with equal features share a fold."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from oml_pg.catalog.versions import Version
from oml_pg.checks.findings import Finding
from oml_pg.checks.leakage import Probe
from oml_pg.features.selection import Selection
from oml_pg.frame.plan import Column
from oml_pg.frame.types import MOMENTS, Kind
from oml_pg.sampling.copies import find_copies
from oml_pg.sampling.plan import SplitPlan

_LEAST_STAMPED_SHARE = 0.05


def stamps_of(selection: Selection) -> set[str]:
    """The columns in which a copy may differ: times, and whole numbers that hardly repeat."""
    stamps = set()
    for feature in selection.features:
        profile, kind = selection.profiles[feature.name], feature.kind
        is_unique = profile["distinct"] >= 0.98 * (profile["count"] + profile["missing"])
        if kind in MOMENTS or (kind is Kind.INTEGER and is_unique):
            stamps.add(feature.column)
    return stamps


def check_duplicates(
    probe: Probe,
    plan: SplitPlan,
    columns: Sequence[Column],
    stamps: Collection[str],
    rate: float,
    asked: bool | None,
    incumbent: Version | None,
) -> tuple[SplitPlan, list[Finding]]:
    """`columns` give the features, and `rate` is the share of the rows in the probe's sample."""
    if plan.group:
        return plan, []
    columns = sorted(columns, key=lambda column: column.name)
    names, but = tuple(column.name for column in columns), ""
    # With no key and no column but features and target, a row's copies are one case already.
    are_one_case = (
        not plan.has_case_id and plan.most_copies != 1 and len(plan.case) == len(names) + 1
    )
    copies = find_copies(
        probe.connection, probe.sample, columns, probe.target, 1.0 if are_one_case else rate
    )
    earlier = incumbent.summary.details["split"] if incumbent else None
    if incumbent and incumbent.summary.details.get("split_choice", {"columns": []})["columns"]:
        earlier = None  # Its copies may be entities, which `choose_split` keeps.
    known, common = (tuple(earlier["copies"]), tuple(earlier["common"])) if earlier else ((), ())
    others = [column for column in columns if column.name not in stamps]
    if 1 < len(others) < len(columns):
        stamped = find_copies(probe.connection, probe.sample, others, probe.target, rate)
        if stamped and stamped.share >= _LEAST_STAMPED_SHARE + (copies.share if copies else 0):
            copies, are_one_case, but = stamped, False, " but for times or numbering"
        if but or known == tuple(column.name for column in others):
            names = tuple(column.name for column in others)
    # Copies of a row with a time are of one moment, so they share a fold as it is.
    if asked is not False and plan.time not in names:
        if asked:
            plan = replace(plan, copies=names)
        elif known == names or (copies and known and set(known) < set(names)):
            # The holdout must not move because copies have become rarer, or a column was added.
            plan = replace(plan, copies=known, common=common)
        elif copies and not are_one_case:
            plan = replace(plan, copies=names, common=copies.common)
    if copies is None:
        return plan, []
    outcome = (
        "As asked, they fall into different folds, so the score may be too high"
        if asked is False and not plan.time
        else "Equal rows share a fold"
    )
    message = f"About {copies.share:.0%} of the rows repeat another{but}, far more than chance"
    return plan, [Finding("duplicates", None, f"{message} explains. {outcome}", False)]
