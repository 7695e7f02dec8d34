"""What a version remembers of its rows, so that a later run can tell which are new to it."""

import zlib
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from oml_pg.dataset import Dataset, Floats, Integers, Mask
from oml_pg.features.target import Target
from oml_pg.frame.canonical import hash_quantile
from oml_pg.sampling.plan import SplitPlan

if TYPE_CHECKING:
    from oml_pg.catalog.details import Cases, Seen

_MOST_REMEMBERED, _MOST_UNLABELLED, _LEAST_ROWS = 5000, 1000, 30
_HARDLY_ANY, _MANY, _MOSTLY = 0.02, 0.1, 0.8


def remember_rows(dataset: Dataset, plan: SplitPlan) -> "Seen | None":
    """For a version without a holdout: all that it learned from, by time, group or case."""
    positions = dataset.facts["position"]
    if plan.time:
        return {"latest": float(positions.max())}
    hashes = np.unique(_short_hashes(positions))
    return {"hashes": hashes.tolist()} if len(hashes) <= _MOST_REMEMBERED else None


def are_unseen(seen: "Seen", positions: Floats) -> Mask:
    if "latest" in seen:
        return positions > float(seen["latest"])
    return ~np.isin(_short_hashes(positions), seen["hashes"])


def remember_cases(dataset: Dataset, target: Target, seed: int, rate: float) -> "Cases":
    """Hashes of the first cases in sample order, each with its label.

    That order is the same in a later run, so among its rows up to `below`, those with another
    hash were added or relabelled. `rate` is the least at which a class was sampled.
    """
    orders = orders_of(dataset)
    below = float(hash_quantile(rate))
    if len(orders) > _MOST_REMEMBERED:
        below = min(below, np.partition(orders, _MOST_REMEMBERED - 1)[_MOST_REMEMBERED - 1])
    first = orders <= below
    hashes = np.unique(_case_hashes(orders[first], dataset.facts["y"][first], target))
    return {
        "seed": seed,
        "below": float(below),
        "hashes": hashes[:_MOST_REMEMBERED].tolist(),
        "first": np.unique(_short_hashes(orders[first]))[:_MOST_UNLABELLED].tolist(),
    }


@dataclass(frozen=True)
class Changes:
    """How a sample of a source differs from the cases that a version remembers."""

    is_new: Floats
    """1 for a row that was added since, 0 for one that is as it was, else NaN."""
    share_gone: float
    """Of the remembered cases, those that were deleted or changed."""

    @property
    def are_all_kept(self) -> bool:
        return self.share_gone <= _HARDLY_ANY

    @property
    def old_rows(self) -> Integers:
        """Empty if they are too few to stand for the version's rows."""
        rows = np.flatnonzero(self.is_new == 0)
        return rows if len(rows) >= _LEAST_ROWS else rows[:0]

    @property
    def are_appended(self) -> bool:
        """Whether the new rows are a fair sample. Without a key, a few may be relabelled ones."""
        n_old, n_new = len(self.old_rows), int((self.is_new == 1).sum())
        are_few_gone = n_old * self.share_gone < _MANY * n_new * (1 - self.share_gone)
        return n_new >= _LEAST_ROWS and (are_few_gone or n_new >= _MANY * (n_old + n_new))

    def are_mostly_new(self, rows: Integers) -> bool:
        flags = self.is_new[rows]
        return bool((flags == 1).sum() >= _MOSTLY * (~np.isnan(flags)).sum())

    def are_last_in(self, moments: Floats) -> bool:
        old, new = (moments[(self.is_new == flag) & ~np.isnan(moments)] for flag in (0, 1))
        return bool(len(old) and len(new) and np.mean(new > np.quantile(old, _MOSTLY)) >= _MOSTLY)


def changes_since(
    cases: "Cases | None", orders: Floats, y: Floats, target: Target, rate: float
) -> Changes:
    """`rate` is the least at which a class is in this sample."""
    if cases is None:
        return Changes(np.full(len(y), np.nan), 1.0)
    hashes, remembered = _case_hashes(orders, y, target), np.array(cases["hashes"], np.int64)
    is_new = np.where(orders <= cases["below"], ~np.isin(hashes, remembered), np.nan)
    # A table that has grown is sampled more thinly. The upper half of a hash gives its order.
    in_reach = remembered[remembered >> 16 < hash_quantile(rate) >> 48]
    gone = in_reach[~np.isin(in_reach, hashes)]
    is_relabelled = (is_new == 1) & np.isin(hashes >> 16, gone >> 16)
    share_gone = len(gone) / len(in_reach) if len(in_reach) else 1.0
    return Changes(np.where(is_relabelled, np.nan, is_new), share_gone)


def changes_by_key(keys: Floats, share_learned: float) -> Changes:
    """For a version that remembers no cases, as those of 0.1.0: the highest keys came last."""
    return Changes((keys > np.quantile(keys, min(1.0, share_learned))).astype(float), 1.0)


def _case_hashes(orders: Floats, y: Floats, target: Target) -> Integers:
    if target.task.has_classes:
        labels = np.array([zlib.crc32(label.encode()) for label in target.classes])
        of_label = labels[y.astype(np.intp)]
    else:
        of_label = np.array([zlib.crc32(value.tobytes()) for value in y], np.int64)
    return np.asarray(_short_hashes(orders) ^ (of_label & 0xFFFF))


def orders_of(dataset: Dataset) -> Floats:
    """Each row's hash of order. Call it before any feature is taken out of the dataset."""
    return np.asarray(dataset.matrix.mapped()[dataset.facts["row"], dataset.shape.n_features + 2])


def _short_hashes(hashes: Floats) -> Integers:
    return (hashes // 2**32).astype(np.int64)
