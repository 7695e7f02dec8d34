"""Which features a path offers, the most promising first, and each path's share of them all."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from oml_pg.features.relational.definitions import (
    Aggregate,
    RelatedFeature,
    TypedColumn,
    has_event_time,
)
from oml_pg.features.relational.naming import column_name, describe, table_labels
from oml_pg.features.relational.paths import Route
from oml_pg.features.relational.schema import Table, words_of
from oml_pg.frame.types import MOMENTS, WORDS, Kind

_LEVELS, _LEAST_SHARE, _LEAST_ROWS = 4, 0.04, 10
_OF_LABELS = 7
_KEY_WORDS = {"id", "key", "uuid", "guid", "code", "fk", "pk"}

# An aggregate and its windows, as multiples of the label's. The most useful come first.
_Recipe = tuple[Aggregate, float | None, float | None]
_OF_ROWS: list[_Recipe] = [
    ("count", None, None), ("since_last", None, None), ("count", 4, None), ("count", 1, None),
    ("since_first", None, None), ("count", 12, None), ("mean_gap", None, None),
    ("count", 0.25, None), ("count_ratio", 1, 4), ("longest_gap", None, None),
    ("count_ratio", 4, None),
]  # fmt: skip
_OF_AMOUNTS: list[_Recipe] = [
    ("mean_of_last_ten", None, None), ("sum", 1, None), ("sum", 4, None), ("last", None, None),
    ("mean", None, None), ("mean", 4, None), ("sum", None, None), ("max", None, None),
    ("mean", 12, None), ("min", None, None), ("mean", 1, None), ("spread", None, None),
    ("sum", 12, None), ("sum_ratio", 1, 4), ("max", 4, None), ("min", 4, None),
    ("sum", 0.25, None), ("max", 1, None), ("spread", 4, None), ("mean", 0.25, None),
]  # fmt: skip
_OF_TIMES: list[_Recipe] = [
    ("mean", None, None), ("last", None, None), ("max", None, None), ("min", None, None),
]  # fmt: skip
_OF_GAPS: list[_Recipe] = [("known", 12, None), ("known", None, None), ("known", 1, None)]
_OF_KEYS: list[_Recipe] = [("distinct", None, None), ("distinct", 4, None)]
_NEED_NO_TIME = {"count", "sum", "mean", "min", "max", "spread", "known", "distinct", "share"}


class _Candidate(NamedTuple):
    recipe: _Recipe
    column: TypedColumn | None = None
    level: str | None = None


@dataclass(frozen=True)
class Offer:
    """What decides the features of every path."""

    time: TypedColumn | None
    window: float
    keys: Mapping[Table, Collection[str]]
    """The columns that are part of a link."""
    withheld: Mapping[Route, Collection[str]]
    labels: Table | None

    def features(
        self, routes: Sequence[Route], taken: Collection[str], most: int
    ) -> list[RelatedFeature]:
        """The columns of all paths take turns, and those of a near one get more of them."""
        ranked = sorted(
            (turn / _weight(route), place, number, candidate)
            for number, route in enumerate(routes)
            for place, (turn, candidate) in enumerate(self._candidates(route))
        )
        chosen = sorted((number, place, c) for _, place, number, c in ranked[:most])
        labels = table_labels({routes[n].hops: routes[n].depth for n, _, _ in chosen})
        names, features = set(taken), []
        for number, _, ((aggregate, *multiples), column, level) in chosen:
            hops = routes[number].hops
            short, long = (multiple and multiple * self.window for multiple in multiples)
            text = describe(labels[hops], hops, aggregate, column, (short, long), level, self.time)
            names.add(name := column_name(text, names))
            features.append(RelatedFeature(name, text, hops, aggregate, column, short, long, level))
        return features

    def _candidates(self, route: Route) -> list[tuple[float, _Candidate]]:
        hops, last = route.hops, route.hops[-1]
        unused = {*self.withheld.get(route, ()), *(own.name for own, _ in last.on)}
        if last.time and any(hop.many for hop in hops):
            unused.add(last.time.name)
        names = [name for name in route.table.sample.columns if name not in unused]
        if not any(hop.many for hop in hops):
            return [(1, c) for name in names for c in self._of_parent(route.table, name)]
        by_column = [list(self._of_children(route, name)) for name in names]
        if not has_event_time(hops):
            by_column = [[c for c in own if _is_timeless(c.recipe)] for own in by_column]
        turns = [(n * _wait(c), c) for own in by_column for n, c in enumerate(own, 1)]
        recipes = _OF_ROWS if has_event_time(hops) else _OF_ROWS[:1]
        if route.table is self.labels and last.delay and len(names) <= 1:
            # When earlier labels were made tells little.
            return [(0, _Candidate(recipes[0])), *turns[:_OF_LABELS]]
        turns += [(n / 3, _Candidate(recipe)) for n, recipe in enumerate(recipes) if last.many]
        return sorted(turns, key=lambda pair: pair[0])

    def _is_key(self, table: Table, name: str) -> bool:
        is_named = not _KEY_WORDS.isdisjoint(words_of(name)[-1:])
        is_key = is_named or name in self.keys[table] or [name] == table.primary_key
        return is_key and table.columns[name].type.kind in {Kind.INTEGER, *WORDS}

    def _of_parent(self, table: Table, name: str) -> Iterator[_Candidate]:
        column, values = table.columns[name], table.sample[name].dropna()
        is_level = column.type.kind in WORDS
        is_unique = values.nunique() > max(50, len(values) / 2)
        is_usable = not is_unique if is_level else not self._is_key(table, name)
        if is_usable and table.sample[name].nunique(dropna=False) > 1:
            yield _Candidate(("value", None, None), column)

    def _of_children(self, route: Route, name: str) -> Iterator[_Candidate]:
        table = route.table
        column, values = table.columns[name], table.sample[name]
        kind, n_values, n_missing = column.type.kind, values.nunique(), values.isna().sum()
        # A time may be missing as yet, even if it never is in the end.
        has_gaps = (kind in MOMENTS and bool(self.time)) or n_missing / max(len(values), 1) > 0.02
        gaps = [_Candidate(recipe, column) for recipe in _OF_GAPS if has_gaps and n_values]
        if kind in WORDS or self._is_key(table, name):
            if n_values > 1 and values.duplicated()[values.notna()].any():
                yield from self._of_levels(route, column)
            return
        recipes = _OF_TIMES if kind in MOMENTS else _OF_AMOUNTS if n_values > 1 else []
        if kind is Kind.BOOLEAN:
            recipes = [recipe for recipe in recipes if recipe[0] not in ("min", "max", "spread")]
        if kind in MOMENTS and not n_values:
            return
        amounts = [_Candidate(recipe, column) for recipe in recipes]
        yield from [*amounts[:2], *gaps[:1], *amounts[2:8], *gaps[1:], *amounts[8:]]

    def _of_levels(self, route: Route, column: TypedColumn) -> Iterator[_Candidate]:
        table, name = route.table, column.name
        levels = table.frequent_levels(name, _LEAST_SHARE, _LEAST_ROWS)[:_LEVELS]
        n_values = table.sample[name].nunique()
        levels = levels[-1:] if n_values == 2 else levels
        yield from (_Candidate(("share", 12, None), column, level) for level in levels)
        yield from (_Candidate(("share", None, None), column, level) for level in levels)
        # Counting distinct values is costly, and a parent's mostly repeat those of its key.
        distinct = [_Candidate(recipe, column) for recipe in _OF_KEYS if route.hops[-1].many]
        yield from distinct[:1]
        if levels and column.type.kind in WORDS:
            yield _Candidate(("last", None, None), column)
        yield from (_Candidate(("share", 4, None), column, level) for level in levels)
        yield from distinct[1:]
        if not self._is_key(table, name):
            yield from (_Candidate(("share", 1, None), column, level) for level in levels)


def _is_timeless(recipe: _Recipe) -> bool:
    return recipe[0] in _NEED_NO_TIME and recipe[1] is None


def _wait(candidate: _Candidate) -> float:
    """A category's features are many, and each tells less than an amount's."""
    return 2.0 if candidate.recipe[0] in ("share", "distinct") else 1.0


def _weight(route: Route) -> float:
    if not any(hop.many for hop in route.hops):
        return 2.0
    if not route.hops[-1].many:
        return 0.08
    return 0.3 if route.is_shared else 1.0 if route.depth <= 1 else 0.7
