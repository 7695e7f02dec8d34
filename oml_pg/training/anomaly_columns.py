"""Chooses the features of an anomaly model. What merely advances would make every new row odd."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from oml_pg.algorithms.anomalies.columns import Reading
from oml_pg.dataset import Floats
from oml_pg.errors import DataError
from oml_pg.features.contents import Container
from oml_pg.features.expressions import Feature
from oml_pg.features.selection import COUNTER, ID_REASONS, Selection, is_named_like_an_id
from oml_pg.frame.types import MOMENTS, NUMBERS, Kind
from oml_pg.training.column_choice import reserved_columns, withheld_columns
from oml_pg.training.source import Source

_DAY = 86400
# For each part of a time that is used: its number of values, and the seconds that show them all.
_CYCLES = {"hour": (24, 2 * _DAY), "dow": (7, 14 * _DAY)}
_JUDGED_ROWS, _LEAST_JUDGED_ROWS = 5000, 20
_LEAST_CORRELATION, _NEARLY_IN_ORDER = 0.8, 0.98
_LEAST_EXPECTED_REPEATS, _MOST_REPEATED = 8, 0.02


def read_features(source: Source, max_rows: int, max_cells: int) -> tuple[Selection, Floats]:
    """The features, and a sample of their rows in random order."""
    options, withheld = source.options, withheld_columns(source)
    roles = {name: role for name, role in (options.roles or {}).items() if name not in withheld}
    reserved = reserved_columns(source.plan, source.rows, options.keep)
    found = source.select_features(withheld | reserved, options.keep, source.n_rows, roles, True)
    single = [n for n, feature in enumerate(found.features) if not _is_a_word(feature)]
    found = found.keeping(single, "it is free text")
    ids = {*reserved, *(name for name, why in found.left_out.items() if why in ID_REASONS)}
    keys = [c for c in source.columns if c.name in ids and c.type.kind in NUMBERS]
    n_rows = min(max_rows, max_cells // max(1, len(found.features)))
    x, their_keys = source.read(found.features, n_rows, keys)
    x = np.where(np.abs(x) < np.inf, x, np.nan)

    trusted = {*options.keep, *roles}
    reasons = dict(_unusable(found.features, x, their_keys.astype(float), trusted))
    kept = [n for n in range(len(found.features)) if n not in reasons]
    why = {found.features[n].column: reason for n, reason in reversed(reasons.items())}
    if not kept:
        listed = "".join(f"\n  {name}: {reason}" for name, reason in (found.left_out | why).items())
        raise DataError(f"No column shows whether a row is unusual. Name one in keep:{listed}")
    selection = found.keeping(kept, "")
    left_out = {name: reason or why[name] for name, reason in selection.left_out.items()}
    return replace(selection, left_out=left_out), x[:, kept]


def reading_of(feature: Feature, is_kept: bool) -> Reading:
    if _is_part_of_a_time(feature):
        return Reading(_CYCLES[str(feature.part)][0], is_cycle=True)
    return Reading(feature.n_codes, is_moment=feature.is_moment and not is_kept)


def _is_a_word(feature: Feature) -> bool:
    of_text = Container.WORDS, Container.UNSPACED
    return bool(feature.content and feature.content.container in of_text)


def _is_part_of_a_time(feature: Feature) -> bool:
    return feature.kind in MOMENTS and feature.levels is None and not feature.is_moment


def _unusable(
    features: list[Feature], x: Floats, keys: pd.DataFrame, trusted: set[str]
) -> Iterator[tuple[int, str]]:
    """The places of features, each with the reason against it."""
    values = pd.DataFrame(x[:_JUDGED_ROWS])
    times = {f.column: values[n] for n, f in enumerate(features) if f.is_moment}
    serials = {
        n: values[n]
        for n, feature in enumerate(features)
        if feature.column not in trusted and _is_serial(feature, x[:, n])
    }
    counters = {str(name): key[:_JUDGED_ROWS] for name, key in keys.items()}
    counters |= {features[n].column: serial for n, serial in serials.items()}
    for n, feature in enumerate(features):
        own = values[n]
        if _is_part_of_a_time(feature):
            time, cycle = times.get(feature.column), _CYCLES.get(str(feature.part))
            if not (cycle and time is not None and time.max() - time.min() >= cycle[1]):
                yield n, "it has not gone through a whole cycle"
        elif feature.is_moment or feature.column in trusted:
            continue
        elif n in serials:
            yield n, COUNTER
        elif is_named_like_an_id(feature.column) and own.nunique() < 2:
            yield n, "an id, and the next rows may have another"
        else:
            # A table is often sorted by a category or an amount before its rows are numbered.
            is_whole = feature.type.kind is Kind.INTEGER or is_named_like_an_id(feature.column)
            for name, order in (times | (counters if is_whole else {})).items():
                if _follows(own, order, is_code=feature.levels is not None):
                    yield n, f"it advances with {name!r}"
                    break


def _is_serial(feature: Feature, values: Floats) -> bool:
    """Whole numbers that do not repeat, although they lie so close that by chance some would."""
    known = np.sort(values[~np.isnan(values)])
    if feature.levels is not None or feature.kind not in NUMBERS or len(known) < _LEAST_JUDGED_ROWS:
        return False
    low, high = np.quantile(known, [0.25, 0.75])
    expected = (len(known) / 2) ** 2 / (high - low + 1)
    n_repeats = int((np.diff(known) == 0).sum())
    is_unique = n_repeats <= _MOST_REPEATED * len(known) and (known == known.round()).all()
    return bool(is_unique and expected > _LEAST_EXPECTED_REPEATS * (1 + n_repeats))


def _follows(values: "pd.Series[float]", order: "pd.Series[float]", is_code: bool) -> bool:
    """Whether the values rise with `order`, or each level has a stretch of it to itself."""
    pairs = pd.DataFrame({"value": values, "place": order}).dropna()
    if len(pairs) < _LEAST_JUDGED_ROWS or pairs.nunique().min() < 2:
        return False
    places = pairs["place"].rank()
    if is_code:
        is_known = pairs["value"] > 0
        # Small levels would each be near their own mean place.
        if is_known.sum() < 5 * pairs["value"].nunique():
            return False
        places = places[is_known]
        ranks = places.groupby(pairs["value"]).transform("mean")
    else:
        ranks = pairs["value"].rank()
    if not (ranks.std() > 0 and places.std() > 0):
        return False
    found, best = ranks.corr(places), np.corrcoef(np.sort(ranks), np.sort(places))[0, 1]
    return bool(found >= max(_LEAST_CORRELATION, _NEARLY_IN_ORDER * best))
