"""The bins over which a feature's training rows spread. `sql/drift.sql` compares later rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oml_pg.dataset import LARGEST_INPUT, Floats, Integers
from oml_pg.features.expressions import Feature
from oml_pg.frame.types import MOMENTS

_NUMBER_BINS, _LEVEL_BINS = 10, 25


def is_watched(feature: Feature) -> bool:
    """The parts of a date follow the calendar: this week never spreads as all the weeks did."""
    return feature.kind not in MOMENTS or feature.part is None


def training_bins(features: Sequence[Feature], x: Floats, weight: Floats) -> list[dict[str, Any]]:
    """JSON for each watched feature. Its `shares` and its `null_rate` add up to 1.

    A number has `edges`, the first and last of which bound its range, and a share between each two.
    A category has `levels`, which gives the bin of each key. Bin 0 is for all other values.
    """
    return [
        _bins(feature, values, weight / weight.sum())
        for feature, values in zip(features, x.T, strict=True)
        if is_watched(feature)
    ]


def _bins(feature: Feature, values: Floats, weight: Floats) -> dict[str, Any]:
    is_known = np.abs(values) <= LARGEST_INPUT
    found = {"feature": feature.name, "null_rate": float(weight[~is_known].sum())}
    values, weight = values[is_known], weight[is_known]
    if feature.levels is not None:
        # Levels come by frequency, so rare ones share a bin with others about as rare.
        masses = np.bincount(values.astype(np.intp), weight, feature.n_codes)
        bins = np.r_[0, _grouped(masses[1:], _LEVEL_BINS) + 1]
        levels = {key: int(bins[code]) for key, code in feature.codes.items()}
        return {**found, "levels": levels, "shares": np.bincount(bins, masses).tolist()}
    if not len(values):
        return {**found, "edges": [0.0, 0.0], "shares": [0.0]}
    distinct, positions = np.unique(values, return_inverse=True)
    masses = np.bincount(positions, weight)
    # Dates move on by nature. With one bin, only their NULL rate counts towards stability.
    is_date = feature.kind in MOMENTS
    bins = np.zeros(len(masses), np.intp) if is_date else _grouped(masses, _NUMBER_BINS)
    starts = distinct[np.unique(bins, return_index=True)[1]]
    edges = [*starts.tolist(), float(np.nextafter(distinct[-1], np.inf))]
    return {**found, "edges": edges, "shares": np.bincount(bins, masses).tolist()}


def _grouped(masses: NDArray[Any], n_bins: int) -> Integers:
    """Each value's bin, from 0. Bins hold equal masses, and a heavy value has its own."""
    if len(masses) <= n_bins:
        return np.arange(len(masses))
    scaled = masses * n_bins / (masses.sum() or 1)
    quantile = np.minimum((scaled.cumsum() - scaled / 2).astype(np.intp), n_bins - 1)
    is_heavy = scaled >= 0.5
    return np.cumsum(np.append(False, (np.diff(quantile) > 0) | is_heavy[1:] | is_heavy[:-1]))
