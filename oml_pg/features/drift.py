"""The bins over which the training rows spread. `sql/drift.sql` compares later rows."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from oml_pg.dataset import LARGEST_INPUT, Batch, Floats, Integers
from oml_pg.features.expressions import Feature
from oml_pg.frame.types import MOMENTS
from oml_pg.metrics.decision import CostMatrix
from oml_pg.metrics.table import decide

if TYPE_CHECKING:
    import pandas as pd

PREDICTION = "(prediction)"
"""What drift calls the model's answers, among its features."""
_NUMBER_BINS, _LEVEL_BINS = 10, 25


def is_watched(feature: Feature) -> bool:
    """The parts of a date follow the calendar: this week never spreads as all the weeks did."""
    return (feature.kind not in MOMENTS or feature.part is None) and not feature.is_sequence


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


def prediction_bins(
    n_classes: int, fitted: Batch, held_out: Batch | None, costs: CostMatrix = ()
) -> dict[str, Any]:
    """As for a feature: of the number, the second of two classes' probability, or the class.

    Each batch has outputs as its `x`. A model is surer of the rows that it has learned from, so
    those that it had not seen get `held_out_shares` of their own.
    """
    batches = [fitted, fitted if held_out is None else held_out]
    found: dict[str, Any] = {"feature": PREDICTION, "null_rate": 0.0}
    if n_classes > 2:
        places = [decide(batch.x, 0.5, costs) for batch in batches]
        masses = np.bincount(places[0], fitted.weight, n_classes)
        bins, commonest = np.empty(n_classes, np.intp), np.argsort(-masses, kind="stable")
        bins[commonest] = _grouped(masses[commonest], _LEVEL_BINS) + 1
        found["levels"] = {str(place): int(one) for place, one in enumerate(bins, 1)}
        chosen, n_bins = [bins[place] for place in places], int(bins.max()) + 1
    else:
        found["edges"] = edges = _edges_between(fitted.x[:, -1], fitted.weight)
        chosen, n_bins = [np.digitize(b.x[:, -1], edges[1:-1]) for b in batches], len(edges) - 1
    for name, bins, batch in zip(("shares", "held_out_shares"), chosen, batches, strict=True):
        found[name] = np.bincount(bins, batch.weight / batch.weight.sum(), n_bins).tolist()
    return found


def without_passing_time(drift: "pd.DataFrame", features: Sequence[Feature]) -> "pd.Series[float]":
    """By feature, the index that a threshold applies to. For a date, that of its NULL rate."""
    drift = drift.set_index("feature")
    now, then = (np.array([drift[k], 1 - drift[k]]) for k in ("null_rate", "training_null_rate"))
    of_nulls = ((now - then) * np.log(now.clip(1e-4) / then.clip(1e-4))).sum(axis=0)
    is_date = drift.index.isin([feature.name for feature in features if feature.kind in MOMENTS])
    return drift["psi"].mask(is_date, of_nulls)


def _edges_between(values: Floats, weight: Floats) -> list[float]:
    """SQL's outputs may differ in their last digits, so no edge lies on a value."""
    step = 1e-6 * np.ptp(values) + 1e-12 * np.abs(values).max() or 1e-6
    distinct, positions = np.unique(np.round(values / step), return_inverse=True)
    last = np.flatnonzero(np.diff(_grouped(np.bincount(positions, weight), _NUMBER_BINS)))
    between = (distinct[last] + distinct[last + 1]) / 2
    return [float(step * edge) for edge in (distinct[0] - 1, *between, distinct[-1] + 1)]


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
    # Recent rows never spread over all the dates of training, so only a date outside them counts.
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
