"""How much work a search may do, in seconds of one core: by the clock, or by counting.

Both kinds of budget have the same members, which the first explains.
"""

import math
import time
from collections.abc import Sequence

from oml_pg.dataset import Shape
from oml_pg.search.fitting import FitResult


class EffortBudget:
    """Counts the effort that fits report. It reads no clock and ignores the number of workers."""

    span: float
    """The total as on at most two workers. It sizes single fits, which more cores cannot hasten."""
    in_flight = 4
    """How many trials (by the clock: fits) may be under way when the next is proposed."""
    in_order = True
    """Whether results must be taken in the order of their trials."""

    def __init__(self, shape: Shape, share: float = 1.0) -> None:
        size = shape.n_rows / 10_000 * (shape.n_features / 20 * shape.n_outputs) ** 0.5
        self.total = self.span = max(2.6, 12 * share * math.sqrt(size))
        self._spent = 0.0

    def left(self) -> float:
        return self.total - self._spent

    def price(self, result: FitResult) -> float:
        return result.effort

    def price_together(self, prices: Sequence[float]) -> float:
        """What it takes to run these fits and wait for all of them."""
        return sum(prices)

    def allows(self, prices: Sequence[float]) -> bool:
        """Whether these last fits can still be run."""
        # Nobody was promised a time, so a worthwhile last step may overdraw.
        return sum(prices) <= max(self.left(), 0) + 0.5 * self.total

    def deadline(self, reserve: float = 0.0) -> float | None:
        """When fits must stop in order to leave `reserve`."""
        return None

    def charge(self, result: FitResult) -> None:
        self._spent += result.effort


class ClockBudget:
    in_order = False

    def __init__(self, ends_at: float, n_workers: int) -> None:
        self._ends_at = ends_at
        self._n_workers = self.in_flight = n_workers
        self.total = max(0.5, self.left())
        self.span = self.total / max(1, n_workers / 2)

    def left(self) -> float:
        return (self._ends_at - time.monotonic()) * self._n_workers

    def price(self, result: FitResult) -> float:
        return result.seconds

    def price_together(self, prices: Sequence[float]) -> float:
        loads = [0.0] * self._n_workers
        for price in sorted(prices, reverse=True):
            loads[loads.index(min(loads))] += price
        return max(loads) * self._n_workers

    def allows(self, prices: Sequence[float]) -> bool:
        return self.price_together(prices) <= self.left()

    def deadline(self, reserve: float = 0.0) -> float:
        return self._ends_at - reserve / self._n_workers

    def charge(self, result: FitResult) -> None:
        """The clock has run by itself."""


Budget = EffortBudget | ClockBudget
