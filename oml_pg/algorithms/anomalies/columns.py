"""What each feature says about a row on its own, and where it puts the row among the others.

A value's `surprise` is the negated logarithm of its density or frequency. Its `rarity` is 0 unless
under 1% of the rows have a value as rare, and then grows as 1 over that share. So one value can
make a row unusual, however ordinary its many others are.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from oml_pg.dataset import Floats
from oml_pg.model.graph import Node
from oml_pg.model.operators import (
    Bin,
    IsMissing,
    Link,
    Lookup,
    Select,
    Standardize,
    table_rows,
)
from oml_pg.model.transforms import Curves, CurveSums

RARE = 0.01
_MOST_RARITY = 1e12
_BINS, _SMOOTHING_BINS = 64, 2
_INDICATORS = 12
_YEAR = 365.25 * 86400
_YEARS_AHEAD = 50
_STEPS_OUTSIDE = np.array([0.1, 0.25, 0.5, 0.75, 1, 1.5, *range(2, 17)])


class Reading(NamedTuple):
    """How a feature is judged. With no field set, it is a number."""

    n_codes: int = 0
    is_cycle: bool = False
    """Whether its codes go round, as the hours do."""
    is_moment: bool = False
    """Times advance, so only one far from all others counts."""
    is_hour: bool = False
    """A change of the clocks moves the hours in UTC by one, so each is as usual as the next."""


@dataclass(frozen=True)
class Encoded:
    measures: tuple[Node, ...]
    """Each has two columns, whose sums over all features are the row's surprise and its rarity."""
    for_trees: tuple[Node, ...]
    coordinates: dict[Node, float]
    """Each node with the factor by which it spans a few units."""


def encode(features: Node, x: Floats, readings: Sequence[Reading]) -> list[Encoded]:
    columns = [features.then(_columns(place)) for place in range(len(readings))]
    given = list(zip(columns, x.T, readings, strict=True))
    encoded = [_category(*one) for one in given if one[2].n_codes]
    if places := [place for place, reading in enumerate(readings) if not reading.n_codes]:
        curves, for_missing, numbers = zip(*(_number(*given[n]) for n in places), strict=True)
        sums = features.then(_columns(*places), CurveSums.of(curves, np.array(for_missing)))
        encoded += [Encoded((sums,), (), {}), *numbers]
    return encoded


def _columns(*places: int) -> Select:
    return Select(np.array(places))


def _category(column: Node, values: Floats, reading: Reading) -> Encoded:
    size, n_rows = reading.n_codes + 1, len(values)
    if reading.is_cycle:  # To SQL it is a number, which a lookup would round.
        column = column.then(Bin(0, np.arange(1.0, reading.n_codes)))
    counts = np.bincount(table_rows(values, size), minlength=size)
    if reading.is_hour:
        hours = counts[: reading.n_codes]
        hours[:] = np.max([np.roll(hours, shift) for shift in (-1, 0, 1)], axis=0)
    # Code 0 holds the levels that were seen once. Their share is the chance of an unseen one.
    sizes = np.maximum(counts[:-1], 1)
    sizes[0] = sizes[0] if reading.is_cycle else 1
    order = np.argsort(sizes)
    as_rare = counts[order].cumsum()[np.searchsorted(sizes[order], sizes, "right") - 1]
    surprise = -np.log(np.append(sizes, max(counts[-1], 1)) / n_rows)
    as_rare, is_absent = np.append(as_rare, counts[-1]), np.append(sizes == 1, True)
    rarity = np.where(
        is_absent, _rarity_of_absent(as_rare, n_rows), _rarity(as_rare.clip(1) / n_rows)
    )
    measures = column.then(Lookup(0, np.column_stack([surprise, rarity])))
    if reading.is_cycle:
        angles = np.linspace(0, 2 * np.pi, reading.n_codes, endpoint=False)
        places = np.vstack([np.column_stack([np.cos(angles), np.sin(angles)]) / 2, [0, 0]])
    else:
        common = np.argsort(-counts, kind="stable")[: min(_INDICATORS, np.count_nonzero(counts))]
        places = (np.arange(size)[:, None] == common).astype(float)
    coordinates = {column.then(Lookup(0, places)): 1.0}
    return Encoded((measures,), (column.then(Lookup(0, surprise[:, None])),), coordinates)


def _number(column: Node, values: Floats, reading: Reading) -> tuple[Curves, Floats, Encoded]:
    """With the surprise and the rarity of each value, and those of a missing one."""
    known, n_rows = np.sort(values[~np.isnan(values)]), len(values)
    n_missing, known = n_rows - len(known), known if len(known) else np.zeros(1)
    center, scale = _center_and_scale(known, reading.is_moment)
    # The inverse hyperbolic sine is a logarithm far from the centre, which tames long tails.
    places = np.arcsinh((known - center) / scale)
    knots = knots_for(places)
    if reading.is_moment:
        ahead = (known[-1] + _YEARS_AHEAD * _YEAR - center) / scale
        knots = np.union1d(knots, (np.arcsinh(ahead) + np.append(0, _STEPS_OUTSIDE)).round(6))
        late = _rarity(RARE / (1 + 2 * np.maximum(np.sinh(knots) - ahead, 0)) ** 2)
        surprise, rarity = np.zeros(len(knots)), tail_rarity(-knots, -places[::-1], 0.5) + late
    else:
        surprise = _surprise(knots, places)
        rarity = tail_rarity(-knots, -places[::-1]) + tail_rarity(knots, places)
    at, distinct = np.unique(center + scale * np.sinh(knots), return_index=True)
    curves = Curves(0, at, np.column_stack([surprise, rarity])[distinct])
    odds = max(np.log(len(known) / max(n_missing, 1)), 0)
    for_missing = np.array(
        [np.interp(0, knots, surprise) + odds, _rarity_of_absent(np.array(n_missing), n_rows)]
    )

    coordinates = {column.then(IsMissing()): 1.0} if RARE <= n_missing / n_rows <= 1 - RARE else {}
    if np.ptp(places) and not reading.is_moment:
        span = np.ptp(np.quantile(places, [0.001, 0.999], method="nearest"))
        scaler = Standardize(np.array([center]), np.array([1 / scale]))
        coordinates[column.then(scaler, Link("asinh"))] = 3 / max(span, places.std(), 1e-3)
    return curves, for_missing, Encoded((), tuple(coordinates), coordinates)


def _center_and_scale(known: Floats, is_moment: bool) -> tuple[float, float]:
    center, inner = float(np.median(known)), known.clip(*np.quantile(known, [RARE, 1 - RARE]))
    spreads = (float(some.std()) for some in (inner, known) if np.ptp(some) > 1e-60)
    spread = next(spreads, max(abs(center), 1) / 100)
    spread = max(spread, _YEAR if is_moment else abs(center) * 1e-12)
    # Subtracting a centre of some size absorbs the tiny values on which SQL would underflow.
    return center if abs(center) > spread * 1e-9 else spread * 1e-9, 2 * spread


def knots_for(places: Floats) -> Floats:
    """For sorted values: even ones, the outermost values themselves, and some beyond those."""
    outer = np.geomspace(1, max(1, RARE * len(places)), 12).astype(int)
    outside = places[0] - _STEPS_OUTSIDE, places[-1] + _STEPS_OUTSIDE
    knots = np.concatenate([_bin_edges(places), places[outer - 1], places[-outer], *outside])
    return np.unique(knots.round(6))


def _bin_edges(places: Floats) -> Floats:
    low, high = np.quantile(places, [0.001, 0.999])
    return np.linspace(max(places[0], low - 1), min(places[-1], high + 1), _BINS + 1)


def _surprise(knots: Floats, places: Floats) -> Floats:
    from scipy.ndimage import gaussian_filter1d

    edges = _bin_edges(places)
    counts = np.histogram(places, edges)[0].astype(float)
    density = gaussian_filter1d(counts, max(_SMOOTHING_BINS, _BINS / 3 / len(places) ** (1 / 3)))
    is_inside = (edges[0] - 1e-6 <= knots) & (knots <= edges[-1] + 1e-6)
    found = np.interp(knots, (edges[1:] + edges[:-1]) / 2, density) * is_inside
    return np.asarray(-np.log((found + 0.05) / len(places)))


def tail_rarity(knots: Floats, places: Floats, least_width: float = 0.05) -> Floats:
    """Of high values. Both arrays hold inverse hyperbolic sines, and `places` is sorted.

    The end of a short tail is not rare: a value must also be far past the 99th percentile.
    """
    middle, edge = np.sinh(np.quantile(places, [0.5, 1 - RARE]))
    beyond = np.maximum(np.sinh(knots) - edge, 0) / max(edge - middle, least_width)
    as_high = 1 - np.searchsorted(places, knots - 1e-6) / len(places)
    return _rarity(np.maximum(as_high, RARE / (1 + beyond) ** 3))


def _rarity_of_absent(count: Floats, n_rows: int) -> Floats:
    """Of NULL or an unseen level. It grows faster, and is high even in a small table."""
    return _rarity(np.maximum((count / n_rows) ** 2 / RARE, RARE / max(n_rows, 1000)))


def _rarity(share: Floats) -> Floats:
    return np.asarray((1 / share - 1 / RARE).clip(0, _MOST_RARITY))
