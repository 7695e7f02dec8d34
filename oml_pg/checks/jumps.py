"""Finds a jump: a change in the mean label or prediction that is too large for chance or drift."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from oml_pg.dataset import Floats, Integers, Mask
from oml_pg.features.target import Target

LEAST_ROWS = 30
_STANDARD_ERRORS = 4
# What counts as large: for two classes, for more, and for numbers.
_ODDS_RATIO, _SHARE, _DEVIATIONS, _RATIO = 2.5, 0.2, 1.0, 1.5
_MOST_CLASSES = 20
_NEWEST_SHARES = np.geomspace(0.01, 0.5, 16)
_TIMES_EARLIER_CHANGES = 2


@dataclass(frozen=True)
class Jump:
    label: str | None
    """The class whose share jumps. None for regression."""
    before: float
    after: float
    n_rows: int

    def __str__(self) -> str:
        if self.label is None:
            return f"the mean goes from {self.before:.4g} to {self.after:.4g}"
        before, after = (f"{100 * share:.3g}%" for share in (self.before, self.after))
        return f"the share of {self.label!r} goes from {before} to {after}"


@dataclass(frozen=True)
class Labels:
    """Labels in the form of a model's outputs: the number, or 0 and 1 for each watched class."""

    values: Floats
    weight: Floats
    outputs: Integers
    """Which of a model's outputs the columns of `values` stand for."""
    target: Target

    @classmethod
    def of(cls, target: Target, y: Floats, weight: Floats) -> "Labels":
        if target.n_outputs == 1:
            return cls(y[:, None], weight, np.zeros(1, np.intp), target)
        common = np.argsort(-np.bincount(y.astype(np.intp), weight))[:_MOST_CLASSES]
        return cls(np.equal.outer(y, common).astype(float), weight, common, target)

    def watched(self, outputs: Floats) -> Floats:
        return outputs[..., self.outputs]

    def mean(self, values: Floats, rows: Integers) -> Floats:
        return np.asarray(np.average(values[rows], 0, self.weight[rows]))

    def spread(self, rows: Integers) -> Floats:
        deviations = self.values[rows] - self.mean(self.values, rows)
        return np.sqrt(np.average(deviations**2, 0, self.weight[rows]))

    def effective_size(self, rows: Integers) -> float:
        return float(self.weight[rows].sum() ** 2 / (self.weight[rows] ** 2).sum())

    def are_far_apart(self, a: Floats, b: Floats, spread: Floats) -> Mask:
        low, high = np.minimum(a, b), np.maximum(a, b)
        if len(self.target.classes) == 2:
            return np.asarray(high * (1 - low) > _ODDS_RATIO * low * (1 - high))
        if self.target.task.has_classes:
            return np.asarray(high - low > _SHARE)
        is_amount = self.values.min() >= 0
        return np.asarray((high - low > _DEVIATIONS * spread) | (is_amount & (high > _RATIO * low)))

    def largest(self, before: Floats, after: Floats, counts: Mask, n_rows: int) -> Jump | None:
        if not counts.any():
            return None
        place, classes = int(np.argmax(abs(after - before) * counts)), self.target.classes
        label = self.target.positive or (classes[self.outputs[place]] if classes else None)
        return Jump(label, float(before[place]), float(after[place]), n_rows)


def jump_in_labels(
    labels: Labels,
    moments: Floats,
    expected: Floats | None = None,
    may_count: Callable[[Integers], bool] = lambda newest: True,
) -> Jump | None:
    """Between the newest rows and as many just before them. A NaN moment leaves its row out.

    A change that the outputs in `expected` follow is explained by the features, and one like the
    table's earlier changes is its usual movement.
    """
    # Shuffled, because the sample's order has the rare classes last.
    rows = np.random.default_rng(0).permutation(np.flatnonzero(~np.isnan(moments)))
    rows = rows[np.argsort(moments[rows], kind="stable")]
    if len(rows) < 2 * LEAST_ROWS:
        return None
    sizes = np.maximum(LEAST_ROWS, _NEWEST_SHARES * len(rows)).astype(np.intp)
    jumps = []
    for start in np.unique(np.searchsorted(moments[rows], moments[rows[-sizes]])):
        earlier, newest = rows[:start], rows[start:]
        if len(earlier) >= max(LEAST_ROWS, len(newest) / 2) and may_count(newest):
            jumps.append(_step(labels, earlier, newest, expected))
    found = (jump for jump in jumps if jump)
    return max(found, key=lambda j: abs(j.after - j.before) * j.n_rows**0.5, default=None)


def _step(
    labels: Labels, earlier: Integers, newest: Integers, expected: Floats | None
) -> Jump | None:
    previous = earlier[-len(newest) :]
    before, after = (labels.mean(labels.values, rows) for rows in (previous, newest))
    counts = labels.are_far_apart(before, after, labels.spread(previous))
    if not counts.any():
        return None
    change = after - before
    error = labels.spread(np.concatenate([previous, newest])) * np.sqrt(
        1 / labels.effective_size(previous) + 1 / labels.effective_size(newest)
    )
    # Over shorter spans, chance makes larger changes and a trend smaller ones.
    span = min(len(newest), len(earlier) // 2)
    shorter = len(newest) / span
    usual = shorter * (_largest_change(labels, earlier, span) - 2 * error * shorter**0.5)
    counts &= abs(change) > np.maximum(_STANDARD_ERRORS * error, _TIMES_EARLIER_CHANGES * usual)
    if expected is not None:
        outputs = labels.watched(expected)
        followed = labels.mean(outputs, newest) - labels.mean(outputs, previous)
        counts &= followed * change < change**2 / 2
    return labels.largest(before, after, counts, len(newest))


def _largest_change(labels: Labels, rows: Integers, size: int) -> Floats:
    """Between any `size` rows and the next as many."""
    weight = labels.weight[rows, None]
    totals, sizes = (
        np.pad(part, [(1, 0), (0, 0)]).cumsum(axis=0)
        for part in (weight * labels.values[rows], weight)
    )
    means = (totals[size:] - totals[:-size]) / (sizes[size:] - sizes[:-size])
    return np.asarray(abs(means[size:] - means[:-size]).max(axis=0))


def jump_in_predictions(
    labels: Labels, old: Floats, new: Floats, expected: Floats, n_rows: int
) -> Jump | None:
    """Between two models' mean outputs on `n_rows`. A move towards the `expected` mean is none."""
    old, new = labels.watched(old), labels.watched(new)
    spread = labels.spread(np.arange(len(labels.weight)))
    counts = labels.are_far_apart(old, new, spread)
    counts &= abs(new - old) > _STANDARD_ERRORS * spread / np.sqrt(n_rows)
    counts &= ~(abs(new - expected) < abs(old - expected))
    return labels.largest(old, new, counts, n_rows)
