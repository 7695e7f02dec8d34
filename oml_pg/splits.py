"""The split by time and group, on arrays. `BoundPlan.split_in_time` is the same rule in SQL."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from oml_pg.dataset import Floats, Integers, Mask


def deal(hashes: Floats, count: int) -> Integers:
    """Numbers below `count`, dealt in turn to the distinct hashes."""
    return np.unique(hashes, return_inverse=True)[1] % count


@dataclass(frozen=True)
class Timeline:
    moments: Floats
    gap: float
    groups: Floats | None
    """The hash of each row's group."""

    def periods(self, rows: Mask, shares: Sequence[float]) -> Iterator[tuple[float, Mask]]:
        """For periods that start at these quantiles of `rows`: each one's start and its rows."""
        starts = np.unique(np.quantile(self.moments[rows], shares, method="higher"))
        for start, stop in zip(starts, [*starts[1:], math.inf], strict=True):
            yield start, rows & (self.moments >= start) & (self.moments < stop)

    def split(
        self, rows: Mask, start: float, tested: Mask, drawn: Mask | bool = True
    ) -> tuple[Mask, Mask]:
        """Which of `tested` to test on, and which of `rows` to learn from: those before the gap.

        A group with rows on both sides is tested if it is `drawn`, and else learned from.
        """
        learned = rows & (self.moments < start - self.gap)
        if self.groups is not None:
            tested = tested & (drawn | ~np.isin(self.groups, self.groups[learned]))
            learned &= ~np.isin(self.groups, self.groups[tested])
        return tested, learned
