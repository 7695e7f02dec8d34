"""Partial dependence: the mean output of some rows, once all are given one value of a column."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

import numpy as np

from oml_pg.dataset import Floats, Integers
from oml_pg.features.expressions import Feature
from oml_pg.frame.types import Kind
from oml_pg.model.graph import evaluate
from oml_pg.scoring.predictor import Predictor

if TYPE_CHECKING:
    from oml_pg.catalog.details import Effect

_MOST_NUMBERS, _MOST_LEVELS = 20, 50
_LEAST_COLUMNS, _MOST_COLUMNS, _MOST_STORED_OUTPUTS = 6, 30, 10_000
_LEAST_ROWS, _MOST_ROWS, _RANKED_ROWS = 50, 200, 1000
_WORK = 6e6  # In `cost`'s microseconds of SQL.
_HUGE = 1e29
_SECONDS = -6.2e10, 2.5e11  # Python's dates lie between these.
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def shown_feature(predictor: Predictor, column: str) -> int | None:
    """The position of the feature that holds the column's value. A document has none."""
    own = {place: predictor.features[place] for place in predictor.columns[column]}
    numbers = [place for place, f in own.items() if f.is_amount]
    levels = [place for place, f in own.items() if f.levels and not (f.part or f.content)]
    return next(iter([*numbers, *levels]), None)


def effect_of(predictor: Predictor, column: str, x: Floats) -> "Effect":
    """Over all of these rows of features."""
    return _effect(predictor, column, x[_donors(predictor, column, x, np.ones(len(x)))], x)


def leading_effects(predictor: Predictor, x: Floats, weight: Floats) -> list["Effect"]:
    """Of the most important columns, as many as `_WORK` pays for. `x` is in random order."""
    affordable = _WORK / predictor.microseconds
    most = min(affordable / _LEAST_ROWS, _MOST_STORED_OUTPUTS / predictor.graph.width)
    donors, n_values = dict[str, Integers](), 0
    for column, _ in predictor.ranking[:_MOST_COLUMNS]:
        if len(donors) >= _LEAST_COLUMNS and n_values >= most:
            break
        if len(found := _donors(predictor, column, x, weight)):
            donors[column], n_values = found, n_values + len(found)
    if not donors:
        return []
    n_rows = int(np.clip(affordable / n_values, _LEAST_ROWS, _MOST_ROWS))
    # Rows at even steps through the outputs stand for all far better than random ones do.
    outputs = evaluate(predictor.graph, x[:_RANKED_ROWS])
    ranks = outputs.argmax(axis=1) + outputs.max(axis=1)
    rows = x[_at_even_steps(ranks, weight[:_RANKED_ROWS], n_rows)]
    return [_effect(predictor, column, x[found], rows) for column, found in donors.items()]


def _at_even_steps(values: Floats, weight: Floats, n_steps: int) -> Integers:
    order = np.argsort(values, kind="stable")
    reached = weight[order].cumsum()
    steps = (np.arange(n_steps) + 0.5) / n_steps * reached[-1]
    return np.asarray(order[np.searchsorted(reached, steps)])


def _donors(predictor: Predictor, column: str, x: Floats, weight: Floats) -> Integers:
    """A row for each value to try. It has all features of that value, such as a date's parts."""
    if (place := shown_feature(predictor, column)) is None:
        return np.empty(0, np.intp)
    feature, values = predictor.features[place], x[:, place]
    low, high = _range_of(feature)
    known = np.flatnonzero((low < values) & (values < high))
    distinct, firsts = np.unique(values[known], return_index=True)
    if feature.levels is not None or len(distinct) <= _MOST_NUMBERS:
        return known[firsts]
    chosen = np.unique(values[known[_at_even_steps(values[known], weight[known], _MOST_NUMBERS)]])
    if len(chosen) < _MOST_NUMBERS / 2:  # Most rows have one value, such as 0.
        rare = _at_even_steps(distinct, np.ones(len(distinct)), _MOST_NUMBERS - len(chosen))
        chosen = np.union1d(chosen, distinct[rare])
    return known[firsts[np.searchsorted(distinct, chosen)]]


def _range_of(feature: Feature) -> tuple[float, float]:
    """Values are tried strictly between these. Code 0 is for all rare levels."""
    if feature.levels is not None:
        return 0, _MOST_LEVELS + 1
    return _SECONDS if feature.is_moment else (-_HUGE, _HUGE)


def _effect(predictor: Predictor, column: str, donors: Floats, rows: Floats) -> "Effect":
    own, place = predictor.columns[column], shown_feature(predictor, column)
    assert place is not None
    changed = np.tile(rows, (len(donors), 1, 1))
    changed[:, :, own] = donors[:, None, own]
    outputs = evaluate(predictor.graph, changed.reshape(-1, rows.shape[1]))
    means = outputs.reshape(len(donors), len(rows), predictor.graph.width).mean(axis=1)
    values = [_as_json(predictor.features[place], value) for value in donors[:, place].tolist()]
    return {"column": column, "values": values, "outputs": means.tolist()}


def _as_json(feature: Feature, value: float) -> Any:
    if feature.levels is not None:
        return feature.levels[int(value) - 1]
    if feature.is_moment:
        moment = _EPOCH + timedelta(seconds=value)
        return (moment.date() if feature.kind is Kind.DATE else moment).isoformat()
    if feature.kind is Kind.BOOLEAN:
        return bool(value)
    return round(value) if feature.kind is Kind.INTEGER else float(value)


def are_values_of(feature: Feature, values: Sequence[Any]) -> bool:
    """Whether `_as_json` could have given them, in that order."""
    if feature.levels is not None:
        return set(values) <= set(feature.levels)
    low, high = _range_of(feature)
    try:
        numbers = [_seconds(value) if feature.is_moment else value for value in values]
        return numbers == sorted(numbers) and low <= numbers[0] and numbers[-1] <= high
    except (TypeError, ValueError, OverflowError):
        return False


def _seconds(moment: str) -> float:
    parsed = datetime.fromisoformat(moment).replace(tzinfo=UTC)
    if moment not in (parsed.isoformat(), parsed.date().isoformat()):
        raise ValueError(moment)
    return parsed.timestamp()
