"""Folds within one fit's training rows, which keep groups together and time in order."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from oml_pg.dataset import Dataset, Floats, Integers, Mask
from oml_pg.errors import DataError
from oml_pg.splits import Timeline, deal

INNER_FOLDS = 4


@dataclass(frozen=True)
class InnerFolds:
    places: Floats
    """Each row's moment or, without time order, a hash that all of its group share."""
    in_time_order: bool
    gap: float = 0.0
    groups: Floats | None = None

    @classmethod
    def of(cls, dataset: Dataset, rows: Integers) -> "InnerFolds":
        facts = dataset.facts[rows]
        groups = facts["unit"] if dataset.has_groups else None
        return cls(facts["position"], dataset.in_time_order, dataset.time_gap, groups)

    def __getitem__(self, rows: Integers) -> "InnerFolds":
        groups = None if self.groups is None else self.groups[rows]
        return replace(self, places=self.places[rows], groups=groups)

    def splits(self) -> Sequence[tuple[Integers, Integers]]:
        """The rows to learn from and the rows to score. In time order, only later ones."""
        if self.in_time_order:
            masks = list(self._in_time())
        else:
            fold = deal(self.places, INNER_FOLDS)
            masks = [(fold != n, fold == n) for n in range(INNER_FOLDS)]
        splits = [(np.flatnonzero(a), np.flatnonzero(b)) for a, b in masks if a.any() and b.any()]
        if not splits:
            units = "moments before time_gap" if self.gap else "moments"
            units = units if self.in_time_order else "groups"
            raise DataError(f"The rows have too few {units} to give a stack out-of-fold inputs.")
        return splits

    def _in_time(self) -> Iterator[tuple[Mask, Mask]]:
        """With groups, periods are twice as long, and each half of the groups is scored apart."""
        timeline = Timeline(self.places, self.gap, self.groups)
        every = np.ones_like(self.places, bool)
        parts = [every] if self.groups is None else [deal(self.groups, 2) == n for n in range(2)]
        shares = np.linspace(0.3, 1, INNER_FOLDS // len(parts), endpoint=False).tolist()
        for (start, period), part in product(timeline.periods(every, shares), parts):
            yield timeline.split(every, start, period & part)[::-1]
