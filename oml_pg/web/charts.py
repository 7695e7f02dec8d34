"""Lines, as the points that `parts.html` draws in a square of 100 by 100."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

Points = Sequence[tuple[float, float]]


@dataclass(frozen=True)
class Lines:
    points: dict[str, str]
    """By each line's name."""
    low: float
    high: float
    mark: float | None
    """Where a vertical guide stands."""


def lines(
    named: Mapping[str, Points], span: tuple[float, float] | None = None, mark: float | None = None
) -> Lines | None:
    """`span` is that of the vertical axis, and by default the values'. None without a point."""
    drawn = {name: [p for p in points if math.isfinite(p[1])] for name, points in named.items()}
    if not (every := [point for points in drawn.values() for point in points]):
        return None
    across, up = ((min(values), max(values)) for values in zip(*every, strict=True))
    up = span or up

    def placed(points: Points) -> str:
        # A line of no length still shows, as a dot.
        twice = [*points, *points[-1:]]
        return " ".join(f"{_place(x, across):.2f},{100 - _place(y, up):.2f}" for x, y in twice)

    guide = None if mark is None else round(_place(mark, across), 2)
    shown = {name: placed(points) for name, points in drawn.items() if points}
    return Lines(shown, up[0], up[1], guide)


def _place(value: float, ends: tuple[float, float]) -> float:
    return 100 * (value - ends[0]) / (ends[1] - ends[0]) if ends[1] > ends[0] else 50
