"""Chooses the features of an anomaly model. What merely advances would make every new row odd."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from oml_pg.algorithms.anomalies.columns import Reading
from oml_pg.dataset import Floats
from oml_pg.errors import DataError
from oml_pg.features.contents import Container
from oml_pg.features.expressions import Feature, feature_sql
from oml_pg.features.selection import COUNTER, ID_REASONS, Selection, is_named_like_an_id
from oml_pg.frame.fetch import fetch_frame
from oml_pg.frame.plan import Column, raw
from oml_pg.frame.steps import Limit
from oml_pg.frame.types import FLOAT8, MOMENTS, NUMBERS, Kind
from oml_pg.training.anomaly_periods import is_open_period
from oml_pg.training.column_choice import reserved_columns, withheld_columns
from oml_pg.training.source import Source

_DAY = 86400
# For each part of a time that is used: its number of values, and the seconds that show them all.
_CYCLES = {"hour": (24, 2 * _DAY), "dow": (7, 14 * _DAY)}
_JUDGED_ROWS, _LEAST_JUDGED_ROWS, _FIRST_ROWS = 5000, 20, 2000
_LEAST_CORRELATION, _NEARLY_IN_ORDER, _NEARLY_EVEN = 0.8, 0.98, 0.995
_LEAST_EXPECTED_REPEATS, _MOST_REPEATED = 8, 0.02
_SERIAL_NAME = re.compile(r"(^|[\W_])(?i:no|nr|number|seq|serial|batch)$|[a-z](No|Nr|Number)$")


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

    trusted, first = {*options.keep, *roles}, _first_rows(source, found.features)
    reasons = dict(_unusable(found.features, x, their_keys.astype(float), first, trusted))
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
        return Reading(_CYCLES[str(feature.part)][0], is_cycle=True, is_hour=feature.is_hour)
    return Reading(feature.n_codes, is_moment=feature.is_moment and not is_kept)


def _is_a_word(feature: Feature) -> bool:
    of_text = Container.WORDS, Container.UNSPACED
    return bool(feature.content and feature.content.container in of_text)


def _is_part_of_a_time(feature: Feature) -> bool:
    return feature.kind in MOMENTS and feature.levels is None and not feature.is_moment


def _is_named_like_a_serial(feature: Feature) -> bool:
    return is_named_like_an_id(feature.column) or bool(_SERIAL_NAME.search(feature.column))


def _first_rows(source: Source, features: list[Feature]) -> pd.DataFrame:
    """What may be a serial number, by its place, in the frame's own order."""
    places = [n for n, f in enumerate(features) if f.is_amount or _is_named_like_a_serial(f)]
    if not places:
        return pd.DataFrame()
    expressions = feature_sql([features[n] for n in places], source.columns)
    columns = [Column(str(n), raw(sql), FLOAT8) for n, sql in enumerate(expressions)]
    rows = source.rows.then(Limit(source.rows.order, _FIRST_ROWS))
    found = fetch_frame(rows, columns, source.connection)
    return found.astype(float).set_axis(places, axis=1)


def _unusable(
    features: list[Feature], x: Floats, keys: pd.DataFrame, first: pd.DataFrame, trusted: set[str]
) -> Iterator[tuple[int, str]]:
    """The places of features, each with the reason against it."""
    values = pd.DataFrame(x[:_JUDGED_ROWS])
    times = {f.column: values[n] for n, f in enumerate(features) if f.is_moment}
    serials = {
        n: values[n]
        for n, feature in enumerate(features)
        if feature.column not in trusted
        and (_is_serial(feature, x[:, n]) or (n in first and _rises(feature, values[n], first[n])))
    }
    counters = {str(name): key[:_JUDGED_ROWS] for name, key in keys.items()}
    counters |= {features[n].column: serial for n, serial in serials.items()}
    for n, feature in enumerate(features):
        own = values[n]
        if _is_part_of_a_time(feature):
            if not _shows_cycle(times.get(feature.column), str(feature.part)):
                yield n, "it has not gone through a whole cycle"
        elif feature.is_moment or feature.column in trusted:
            continue
        elif n in serials:
            yield n, COUNTER
        elif _is_named_like_a_serial(feature) and own.nunique() < 2:
            yield n, "an id, and the next rows may have another"
        elif is_open_period(feature, own):
            yield n, "a calendar period, and later rows will have another"
        else:
            # A table is often sorted by a category or an amount before its rows are numbered.
            is_whole = feature.type.kind is Kind.INTEGER or is_named_like_an_id(feature.column)
            is_code = feature.levels is not None
            for name, order in (times | (counters if is_whole else {})).items():
                may_wrap = is_whole and not is_code and name in times
                if _follows(own, order, is_code) or (may_wrap and _wraps(own, order)):
                    yield n, f"it advances with {name!r}"
                    break


def _shows_cycle(time: "pd.Series[float] | None", part: str) -> bool:
    if time is None or part not in _CYCLES or not time.max() - time.min() >= _CYCLES[part][1]:
        return False
    if part == "hour":
        return True
    # A date that stands for a month has a weekday by chance. A few stray dates do not change that.
    shares = (time // _DAY).value_counts(normalize=True)
    days = np.sort(shares.index[shares.cumsum() - shares < 0.9])
    return bool(len(days) > 1 and np.median(np.diff(days)) <= 7)


def _rises(feature: Feature, values: "pd.Series[float]", first: "pd.Series[float]") -> bool:
    """Whether it numbers the rows with any gaps, by its name or by the order of the `first` rows.

    Rows may also be sorted by an amount, but few amounts are spread evenly.
    """
    is_named, is_code = _is_named_like_a_serial(feature), feature.levels is not None
    if feature.kind not in NUMBERS and not (is_named and is_code):
        return False
    is_varied = not is_code and values.nunique() >= max(_LEAST_JUDGED_ROWS, len(values) / 10)
    # An index may be a measure, as that of prices is.
    if is_named and not (feature.column.lower().endswith("index") or (values.dropna() % 1).any()):
        return is_varied or _follows(first, pd.Series(first.index, dtype=float), is_code)
    steps = np.sign(first.diff().dropna())
    n_steps = np.count_nonzero(steps)
    if not (is_varied and n_steps >= _LEAST_JUDGED_ROWS and abs(steps.sum()) >= 0.8 * n_steps):
        return False
    inner = values[values.between(*values.quantile([0.01, 0.99]))]
    return bool(inner.corr(inner.rank()) >= _NEARLY_EVEN)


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


def _wraps(values: "pd.Series[float]", time: "pd.Series[float]") -> bool:
    """Whether it rises and starts again, as a month's number does. An age falls with the birth."""
    steps = np.diff(time.groupby(values).mean().sort_values().index)
    mostly_rises = np.count_nonzero(steps < 0) <= max(1, len(steps) / 5)
    return bool(mostly_rises and _follows(values.rank(method="dense"), time, is_code=True))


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
