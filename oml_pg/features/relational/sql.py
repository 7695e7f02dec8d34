"""The SQL of related features, for one row and for many. Both forms share every expression.

The features that aggregate the same rows make one query of three layers. `events` joins the
path's tables and reads their values. `pairs` has each case with each event before it, and hides
what was not known by then. The last layer aggregates.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from oml_pg.db.quoting import float_literal, identifier, literal
from oml_pg.features.relational.definitions import (
    Hop,
    Path,
    RelatedFeature,
    RelatedFeatures,
    TypedColumn,
    stem_of,
)
from oml_pg.features.values import level_sql, number_sql
from oml_pg.frame.canonical import as_number
from oml_pg.frame.types import MOMENTS, TEXT, WORDS, Kind

DAY = 86_400.0
_LAST_MICROSECOND = DAY - 1e-6
# Within these, no sum, square or ratio leaves the range of float8.
_HUGE, _TINY = "1e100::pg_catalog.float8", "1e-100::pg_catalog.float8"
# Amounts that cancel leave a residue that depends on the order of the rows.
_RESIDUE = "1e-9::pg_catalog.float8"
_PLAIN = {"min": "min", "max": "max", "spread": "stddev_samp"}
_ZERO_WITHOUT_ROWS = ("count", "sum", "distinct")

Level = Callable[[str], str]
"""Gives SQL for a level's text."""


def case_time(value: str, kind: Kind) -> str:
    """A case's time as these queries take it: seconds since 1970. A date is its day's start.

    A time without a zone is read as UTC. NULL unless finite, and then no event is before it.
    """
    seconds = _number(value, kind)
    return f"CASE WHEN pg_catalog.abs({seconds}) < {_HUGE} THEN {seconds} END"


NOW = "pg_catalog.date_part('epoch', pg_catalog.now())"


def event_time(value: str, kind: Kind) -> str:
    """A date is its day's last microsecond, so it is before any time from the next midnight on."""
    seconds = _number(value, kind)
    return f"({seconds} + {float_literal(_LAST_MICROSECOND)})" if kind is Kind.DATE else seconds


def _number(value: str, kind: Kind) -> str:
    if kind is Kind.DATE:
        # Several times faster than EXTRACT, which goes through numeric.
        days = f"({value} - '1970-01-01'::pg_catalog.date)::pg_catalog.float8"
        return f"(CASE WHEN pg_catalog.isfinite({value}) THEN {days} * 86400 END)"
    return f"({as_number(value, kind)})"


def days_since(feature: RelatedFeature, value: str, time: str) -> str:
    """From a time of the scored row to a `case_time`. Missing until then, but an age is 0.

    A date and a timestamp may stand in for each other, so this takes both.
    """
    moment = f"({as_number(value, Kind.DATE)})"
    if feature.column and feature.column.type.kind is Kind.DATE:
        moment = (
            f"(pg_catalog.floor({moment} / 86400) * 86400 + {float_literal(_LAST_MICROSECOND)})"
        )
    early = f" WHEN {moment} >= {time} THEN 0" * (feature.aggregate == "age")
    days = f"CASE WHEN {moment} < {time} THEN ({time} - {moment}) / 86400{early} END"
    return f"CASE WHEN pg_catalog.isfinite({value}) THEN {days} END"


def amount_sql(value: str, column: TypedColumn) -> str:
    """float8. NaN, infinity and absurd sizes are missing."""
    kind = column.type.kind
    if kind is Kind.DECIMAL:
        size, number = f"pg_catalog.abs({value})", f"{value}::pg_catalog.float8"
        return f"CASE WHEN {size} < 1e-100 THEN 0 WHEN {size} < 1e100 THEN {number} END"
    # As a float even if it is an integer, so that the column may be widened later.
    number = f"({value})::pg_catalog.float8"
    if kind not in (Kind.FLOAT, Kind.INTEGER):
        number = number_sql(value, column.type, kind)
    if kind is Kind.BOOLEAN:
        return number
    size = f"pg_catalog.abs({number})"
    return f"CASE WHEN {size} < {_TINY} THEN 0 WHEN {size} < {_HUGE} THEN {number} END"


def equal_keys(hop: Hop, alias: str, others: Sequence[str]) -> str:
    return are_equal(hop, [identifier(alias, own.name) for own, _ in hop.on], others)


def are_equal(hop: Hop, keys: Sequence[str], others: Sequence[str]) -> str:
    conditions = []
    for (own, earlier), key, other in zip(hop.on, keys, others, strict=True):
        # Where its schema is not on the search path, citext would silently compare as text.
        is_citext = own.type.name == earlier.type.name == "citext"
        equals = f"OPERATOR({identifier(own.type.schema)}.=)" if is_citext else "="
        conditions.append(f"{key} {equals} {other}")
    return " AND ".join(conditions)


def join_sql(hop: Hop, alias: str, before: str, kind: str = "") -> str:
    earlier = [identifier(before, column.name) for _, column in hop.on]
    return f" {kind}JOIN {hop.sql} AS {alias} ON {equal_keys(hop, alias, earlier)}"


@dataclass(frozen=True)
class Group:
    """The features that aggregate the same rows."""

    stem: Path
    features: tuple[RelatedFeature, ...]

    @property
    def keys(self) -> list[TypedColumn]:
        return [key for _, key in self.stem[0].on]


def groups_of(related: RelatedFeatures) -> list[Group]:
    by_stem: dict[Path, list[RelatedFeature]] = {}
    for feature in related.features:
        by_stem.setdefault(stem_of(feature.hops), []).append(feature)
    return [Group(stem, tuple(features)) for stem, features in by_stem.items() if stem]


def one_row_sql(
    related: RelatedFeatures,
    value: Callable[[TypedColumn], str],
    time: str | None = None,
    level: Level = literal,
) -> str:
    """A SELECT of exactly one row, with the features in order as f0, f1, ...

    Not under their names, which may hold a level.
    `value` gives SQL for a column of the scored row, and `time` is a `case_time`. Without one
    the row's own time counts, or else now. All aliases here start with `oml_`.
    """
    if time is None:
        time = case_time(value(related.time), related.time.type.kind) if related.time else NOW
    # As a subquery it is computed once, and not for each event.
    moment = f"(SELECT {time})" if related.is_timed else None
    outputs = {f.name: days_since(f, value(own), time) for f, own in related.own_times.items()}
    sources = []
    for number, group in enumerate(groups_of(related)):
        query = _Query(group, moment, level)
        keys = equal_keys(group.stem[0], "oml_0", [value(key) for key in group.keys])
        aggregated = query.aggregated(f"({query.events(keys)}) AS oml_e", {})
        sources.append(f"({aggregated}) AS oml_g{number}")
        outputs |= {
            f.name: finished(f, f"oml_g{number}.f{n}") for n, f in enumerate(group.features)
        }
    listed = ", ".join(f"{outputs[name]} AS f{n}" for n, name in enumerate(related.names))
    return f"SELECT {listed} FROM {', '.join(sources)}" if sources else f"SELECT {listed}"


def many_rows_sql(group: Group, cases: str, has_times: bool, common_time: str | None) -> str:
    """`cases` selects keys as k0, k1, ... and, if each has its own, a `case_time` as t.

    The result has those columns and f0, f1, ..., once for each case that has any related row.
    """
    first, keys = group.stem[0], [f"k{n}" for n in range(len(group.keys))]
    own = [_compared(column, earlier) for column, earlier in first.on]
    of_event, of_case = ([f"{alias}.{key}" for key in keys] for alias in ("oml_e", "oml_c"))
    query = _Query(
        group, "oml_c.t" if has_times else common_time and f"(SELECT {common_time})", literal
    )
    wanted = f"EXISTS (SELECT FROM oml_cases AS oml_c WHERE {are_equal(first, own, of_case)})"
    events = query.events(wanted, [f"{sql} AS {key}" for sql, key in zip(own, keys, strict=True)])
    by = dict(zip(keys, of_event, strict=True))
    # OFFSET 0 has an event's values computed once, however often they are used.
    source = f"({events}{query.latest_first(keys) * has_times} OFFSET 0) AS oml_e"
    if has_times:
        # With both sides in order, a merge gives the pairs in order, and they need no sort.
        ordered = f"SELECT DISTINCT * FROM oml_cases ORDER BY {', '.join(keys)}, t"
        source += f" JOIN ({ordered}) AS oml_c ON {are_equal(first, of_event, of_case)}"
        by["t"] = "oml_c.t"
    return f"WITH oml_cases AS NOT MATERIALIZED ({cases}) {query.aggregated(source, by)}"


def _compared(key: TypedColumn, other: TypedColumn) -> str:
    """The first table's key, so that it is grouped as it is joined."""
    is_read_as_text = key.type.name == "citext" != other.type.name
    return identifier("oml_0", key.name) + "::pg_catalog.text" * is_read_as_text


def finished(feature: RelatedFeature, aggregate: str) -> str:
    """The feature, from its aggregate, which is NULL for a case without related rows."""
    return f"coalesce({aggregate}, 0)" if feature.aggregate in _ZERO_WITHOUT_ROWS else aggregate


class _Layer(dict[str, str]):
    """The outputs of a subquery. Looking an expression up adds it, and gives a reference to it."""

    def __init__(self, alias: str) -> None:
        self.alias = alias

    def __missing__(self, sql: str) -> str:
        return self.setdefault(sql, f"{self.alias}.v{len(self)}")

    def outputs(self) -> list[str]:
        return [f"{sql} AS v{number}" for number, sql in enumerate(self)]


class _Query:
    _RANK, _PREVIOUS = "oml_p.position", "oml_p.following"

    def __init__(self, group: Group, time: str | None, level: Level) -> None:
        self._time, self._level, self._stem = time, level, group.stem
        self._events, self._pairs = _Layer("oml_e"), _Layer("oml_p")
        self._aliases: dict[Path, str] = {}
        self._source, self._conditions = "", list[str]()
        self._at, self._unit, self._delay = "", 1.0, 0.0
        for depth in range(len(group.stem)):
            self._join_stem(group.stem[: depth + 1])
        self._aggregates = [self._aggregate(feature) for feature in group.features]

    def events(self, condition: str, keys: Sequence[str] = ()) -> str:
        outputs = ", ".join([*keys, *self._events.outputs()])
        return f"SELECT {outputs} FROM {self._source} WHERE {condition}"

    def latest_first(self, keys: Sequence[str]) -> str:
        at = self._at.removeprefix("oml_e.")
        return f" ORDER BY {', '.join(keys)}, {at} DESC" if at else ""

    def aggregated(self, source: str, by: Mapping[str, str]) -> str:
        cases, aggregates = list(by.values()), " ".join(self._aggregates)
        partition = f"PARTITION BY {', '.join(cases)} " if by else ""
        # Rows of one time share a rank, so no result depends on their order.
        over = f"OVER ({partition}ORDER BY {self._at} DESC)"
        ordered = {self._RANK: "rank()", self._PREVIOUS: f"lag({self._at})"}
        outputs = [*cases, *self._pairs.outputs()] + [
            f"pg_catalog.{call} {over} AS {name.removeprefix('oml_p.')}"
            for name, call in ordered.items()
            if name in aggregates
        ]
        where = f" WHERE {' AND '.join(self._conditions)}" if self._conditions else ""
        pairs = f"SELECT {', '.join(outputs)} FROM {source}{where} OFFSET 0"
        results = [*by, *(f"{sql} AS f{n}" for n, sql in enumerate(self._aggregates))]
        grouping = f" GROUP BY {', '.join(by)}" if by else ""
        return f"SELECT {', '.join(results)} FROM ({pairs}) AS oml_p{grouping}"

    def _join(self, path: Path, kind: str = "") -> str:
        if path not in self._aliases:
            alias = self._aliases[path] = f"oml_{len(self._aliases)}"
            before = self._aliases.get(path[:-1])
            first = f"{path[0].sql} AS {alias}"
            self._source += join_sql(path[-1], alias, before, kind) if before else first
        return self._aliases[path]

    def _join_stem(self, path: Path) -> None:
        hop = path[-1]
        self._join(path)
        dated = (*path, hop.dated_by) if hop.dated_by else path
        if time := dated[-1].time:
            at = self._moment(self._join(dated), time)
            # With >, the planner would see a range, and expect one row in 200 to lie in it.
            self._conditions += [self._has_passed(at, dated[-1].delay), f"{at} <> '-Infinity'"]
            if hop.many:
                self._at, self._unit = at, DAY if time.type.kind in MOMENTS else 1.0
                self._delay = dated[-1].delay

    def _moment(self, alias: str, column: TypedColumn) -> str:
        return self._events[event_time(identifier(alias, column.name), column.type.kind)]

    def _has_passed(self, moment: str, delay: float = 0.0) -> str:
        return f"{moment}{f' + {float_literal(delay)}' if delay else ''} < {self._time}"

    def _if_known(self, hops: Path, value: str, conditions: Sequence[str] = ()) -> str:
        """`value` of the last table, where its row and those that lead to it existed by then."""
        known = [*conditions]
        for depth in range(len(self._stem), len(hops) + 1):
            path, hop = hops[:depth], hops[depth - 1]
            if hop.time and path != self._stem:
                known.append(
                    self._has_passed(self._moment(self._aliases[path], hop.time), hop.delay)
                )
        return self._pairs[f"CASE WHEN {' AND '.join(known)} THEN {value} END" if known else value]

    def _value(self, feature: RelatedFeature) -> str:
        hops, column = feature.hops, feature.column
        if column is None:
            return ""
        alias = [self._join(hops[: n + 1], "LEFT ") for n in range(len(hops))][-1]
        stored, kind = identifier(alias, column.name), column.type.kind
        if kind in MOMENTS:
            return self._days(feature, self._moment(alias, column))
        if feature.aggregate == "distinct" and kind not in WORDS:
            return self._if_known(hops, self._events[stored])
        if feature.level is not None or kind in WORDS:
            text = self._events[level_sql(stored, column.type, kind)]
            if feature.level is not None:
                text = f"({text} = {self._level(feature.level)})::pg_catalog.int4"
            return self._if_known(hops, text)
        return self._if_known(hops, self._events[amount_sql(stored, column)])

    def _days(self, feature: RelatedFeature, moment: str) -> str:
        """A time in a row: days after its event, else before the case, else since 1970."""
        known = [f"pg_catalog.abs({moment}) < {_HUGE}"]
        if self._time:
            known.append(self._has_passed(moment))
            moment = f"({moment} - {self._at})" if self._at else f"({self._time} - {moment})"
        return self._if_known(feature.hops, f"{moment} / 86400", known)

    def _within(self, window: float | None) -> str:
        if window is None:
            return ""
        # A delayed row's windows end where its rows become known.
        start = f"{self._time} - {float_literal(window + self._delay)}"
        return self._pairs[f"{self._at} >= {start}"]

    def _aggregate(self, feature: RelatedFeature) -> str:
        value, name = self._value(feature), feature.aggregate
        within = self._within(feature.window)

        def call(function: str, argument: str = value, condition: str = within) -> str:
            only = f" FILTER (WHERE {condition})" if condition else ""
            return f"pg_catalog.{function}({argument}){only}"

        def count(argument: str = "*", condition: str = within) -> str:
            return f"({call('count', argument, condition)})::pg_catalog.float8"

        def mean(condition: str) -> str:
            """avg() also works out a variance, and shares nothing with a sum."""
            return f"{call('sum', value, condition)} / {count(value, condition)}"

        def exact(total: str) -> str:
            return f"CASE WHEN pg_catalog.abs({total}) < {_RESIDUE} THEN 0 ELSE {total} END"

        match name:
            case "count":
                return count()
            case "distinct":
                return count(f"DISTINCT {value}")
            case "known":
                return f"{count(value)} / nullif({count()}, 0)"
            case "share":
                return f"({call('sum')})::pg_catalog.float8 / nullif({count(value)}, 0)"
            case "count_ratio":
                return f"{count()} / nullif({count('*', self._within(feature.long_window))}, 0)"
            case "sum_ratio":
                whole = exact(call("sum", value, self._within(feature.long_window)))
                return f"coalesce({exact(call('sum'))}, 0) / nullif({whole}, 0)"
            case "mean":
                return exact(mean(within))
            case "sum" | "spread":
                return exact(call(_PLAIN.get(name, name)))
            case "min" | "max" | "value":
                return call(_PLAIN.get(name, "max"))
            case "last" | "mean_of_last_ten":
                latest = f"{self._RANK} <= {1 if name == 'last' else 10}"
                is_text = feature.type == TEXT
                return call("max", value, latest) if is_text else exact(mean(latest))
        unit, at = float_literal(self._unit), self._pairs[self._at]
        if name == "longest_gap":
            return f"{call('max', f'{self._PREVIOUS} - {at}')} / {unit}"
        if name == "mean_gap":
            return f"({call('max', at)} - {call('min', at)}) / {unit} / nullif({count()} - 1, 0)"
        age = self._pairs[f"{self._time} - {self._at}"]
        return f"{call('min' if name == 'since_last' else 'max', age)} / {unit}"
