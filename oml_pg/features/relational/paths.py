"""Follows the links from the cases, and applies the rules of time to each hop."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from oml_pg.errors import Message, OptionError
from oml_pg.features.relational import times
from oml_pg.features.relational.cases import Cases
from oml_pg.features.relational.definitions import (
    Hop,
    Path,
    TypedColumn,
    has_event_time,
)
from oml_pg.features.relational.option import Listed
from oml_pg.features.relational.schema import Link, Schema, Table, words_of
from oml_pg.frame.types import MOMENTS, NUMBERS

MAX_LINKS = 1000
LIST_TABLES = Message("List the ones to use, as in {related=}.", related=["orders", "tickets"])
_DEPTH = 2
_LABEL_TABLES, _LABEL_COLUMNS = {"labels", "targets", "outcomes"}, {"label", "target"}
_CUTOFFS = ("asof", "cutoff")
_FUTURE_WORDS = {"next", "future", "will", "outcome", *_LABEL_COLUMNS}


@dataclass(frozen=True)
class Route:
    """A path, with what choosing its features needs to know."""

    hops: Path
    table: Table
    link: Link | None
    depth: int
    """From the entity."""
    is_shared: bool = False
    """Whether it goes to a parent and on to its children, which many cases then have in common."""


@dataclass
class Walk:
    schema: Schema
    cases: Cases
    named: Mapping[Table, Listed] | None
    follows_keys: bool
    """Whether tables that are not `named` count too."""
    gap: float | None
    skipped: dict[Table, str] = field(default_factory=dict)
    """The reason for each table that some path could not use."""
    costly: dict[Table, str] = field(default_factory=dict)
    _n_links: int = 0

    def routes(self) -> list[Route]:
        """The nearest first."""
        found: list[Route] = []
        last = [Route((), table, None, 0) for table in self.cases.stored]
        while last:
            last = [new for route in last if route.depth < _DEPTH for new in self._onward(route)]
            found += last
        wanted = [r for r in found if self._is_wanted(r.table)]
        # Several ways may lead to the same rows.
        unique = {route.hops: route for route in reversed(wanted)}
        return sorted(
            (r for r in wanted if unique[r.hops] is r), key=lambda r: (r.depth, r.is_shared)
        )

    def _is_wanted(self, table: Table) -> bool:
        return self.follows_keys or table in (self.named or ())

    def _onward(self, route: Route) -> Iterator[Route]:
        for link in self.schema.links(route.table):
            self._n_links += self.follows_keys
            if self._n_links > MAX_LINKS:
                cause = Message("{related} meets more than {} foreign keys.", f"{MAX_LINKS:,}")
                raise OptionError(cause, LIST_TABLES)
            for is_down in (False, True):
                is_open = route.table is (link.parent if is_down else link.child)
                is_back = link == route.link and route.hops[-1].many
                is_back &= not (is_down and link.child is link.parent)
                if is_open and not is_back and (new := self._step(route, link, is_down)):
                    yield new

    def _step(self, route: Route, link: Link, is_down: bool) -> Route | None:
        ends = [(link.parent, link.parent_columns), (link.child, link.child_columns)]
        (table, own), (_, earlier) = ends[::-1] if is_down else ends
        offered = route.table.columns if route.hops else self.cases.stored[route.table]
        is_free = not route.hops and not is_down and self._is_entity(link)
        depth = route.depth + (not is_free)
        is_unwanted = not self._is_wanted(table) and depth == _DEPTH
        if table.is_ours or is_unwanted or not set(earlier) <= set(offered):
            return None
        if not set(own) <= set(table.readable):
            self.skipped.setdefault(table, "this role may not read it")
            return None
        if not route.hops and self.cases.target in [(route.table, name) for name in earlier]:
            self.skipped.setdefault(table, "the target is the key to it")
            return None
        if table is self.cases.labels and self.cases.target in [(table, name) for name in own]:
            return None
        if route.hops and self.cases.target in [(route.table, name) for name in earlier]:
            return None
        if is_down and self._is_label_table(table):
            self.skipped.setdefault(table, "it seems to hold labels")
            return None
        on = tuple((table.columns[a], offered[b]) for a, b in zip(own, earlier, strict=True))
        many = is_down or not link.is_parent_unique
        if many and table.sample.empty and len(table.sample.columns):
            self.skipped.setdefault(table, "it has no rows")
            return None
        hop = self._dated(Hop(table.schema, table.name, on, many), table, route, link)
        if hop is None:
            return None
        went_up = bool(route.hops) and not route.hops[-1].many
        is_shared = route.is_shared or (many and went_up and route.depth > 0)
        return Route(_extended(route.hops, hop), table, link, depth, is_shared)

    def _is_entity(self, link: Link) -> bool:
        """Whether the cases are labels of the link's parent, and no entities themselves."""
        table, key = link.child, link.child.primary_key
        is_labels = table is self.cases.labels and table is not link.parent
        return is_labels and (
            bool(self.cases.time) or not key or set(link.child_columns) <= set(key)
        )

    def _is_label_table(self, table: Table) -> bool:
        cases = self.cases
        if table in cases.stored or table in (self.named or ()):
            return False
        if any(link.parent is table for link in self.schema.links(table)):
            return False
        names = set(table.readable)
        own = {cases.target[1]} if cases.target else set()
        is_copy = cases.labels is not None and bool(own) and names >= set(cases.labels.readable)
        has_label = cases.time_name in names and not names.isdisjoint(own | _LABEL_COLUMNS)
        is_named = not _LABEL_TABLES.isdisjoint(words_of(table.name))
        has_cutoff = any("".join(words_of(name)).startswith(_CUTOFFS) for name in names)
        was_learned = any(names >= set(pair) for pair in self.schema.learned_labels)
        return (
            is_copy or has_label or is_named or was_learned or (has_cutoff and _has_answer(table))
        )

    def _dated(self, hop: Hop, table: Table, route: Route, link: Link) -> Hop | None:
        """The hop with its times, or None if it cannot tell the past from the future."""
        cases = self.cases
        if cases.time is None:
            return hop
        if table is cases.labels and (own := cases.stored_name(table, cases.time_name)):
            return replace(hop, time=table.columns[own], delay=self.gap or 0.0)
        is_dates = cases.time.type.kind in MOMENTS
        # An entity is older than the rows that name it. An order is as old as its lines.
        inherits = hop.many and has_event_time(route.hops) and route.table not in self._entities()
        time = self._own_time(table, allows_nulls=hop.many and not inherits)
        hop = replace(hop, time=time)
        if time or inherits or not hop.many:
            return hop
        for other in self.schema.links(table):
            is_usable = other != link and other.child is table and other.is_parent_unique
            if is_usable and (parent := self._dating_parent(other)):
                return replace(hop, dated_by=parent)
        if is_dates and (time := times.fullest_time(table)):
            return replace(hop, time=time)
        if table in (self.named or ()):
            return hop
        lacked = "time of creation" if times.change_time(table) else "time column"
        self.skipped.setdefault(table, f"it has no {lacked}, so its rows may be from the future")
        return None

    def _own_time(self, table: Table, allows_nulls: bool) -> TypedColumn | None:
        case_time = self.cases.time
        assert case_time
        kinds = MOMENTS if case_time.type.kind in MOMENTS else NUMBERS
        listed = (self.named or {}).get(table)
        if listed and listed.time_column:
            time = table.columns[listed.time_column]
            if time.type.kind not in kinds:
                cause = Message(
                    "{related}: {}.{} is {}, and cannot be compared with {}, which is {}.",
                    *(table.name, time.name, time.type.shown, case_time.name, case_time.type.shown),
                )
                raise OptionError(cause)
            return time
        if kinds is MOMENTS:
            return times.creation_time(table, allows_nulls)
        alike = table.columns.get(case_time.name)
        return alike if alike and alike.type.kind in kinds else None

    def _dating_parent(self, link: Link) -> Hop | None:
        child, parent = link.child, link.parent
        pairs = list(zip(link.parent_columns, link.child_columns, strict=True))
        is_readable = all(a in parent.readable and b in child.readable for a, b in pairs)
        if not is_readable or parent.is_ours or parent in self._entities():
            return None
        if not (time := self._own_time(parent, allows_nulls=False)):
            return None
        on = tuple((parent.columns[a], child.columns[b]) for a, b in pairs)
        return Hop(parent.schema, parent.name, on, False, time)

    def _entities(self) -> set[Table]:
        own = self.cases.stored
        return {*own, *(k.parent for t in own for k in self.schema.links(t) if k.child is t)}


def _has_answer(table: Table) -> bool:
    """A yes or no, or a column named for the future. A table of balances has neither."""
    has_flag = any(set(values.dropna()) == {0, 1} for _, values in table.sample.items())
    return has_flag or any(_FUTURE_WORDS & set(words_of(name)) for name in table.readable)


def _extended(hops: Path, hop: Hop) -> Path:
    """A parent that only hands its key on to its children is not read."""
    if hops and hop.many and not hops[-1].many:
        before = {own.name: earlier for own, earlier in hops[-1].on}
        if set(before) == {key.name for _, key in hop.on}:
            return (*hops[:-1], replace(hop, on=tuple((own, before[k.name]) for own, k in hop.on)))
    return (*hops, hop)
