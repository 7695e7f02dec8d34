"""A feature over related tables as data: a path of joins, a window, an aggregate and a column."""

import math
from collections.abc import Collection, Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from oml_pg.db.quoting import check_name, identifier
from oml_pg.errors import FormatError
from oml_pg.frame.types import FLOAT8, MOMENTS, NUMBERS, TEXT, WORDS, ColumnType, Kind

MAX_FEATURES = 300
MAX_HOPS = 3
"""Two from the entity, and a label table's link to it."""
AMOUNTS = NUMBERS | {Kind.BOOLEAN, Kind.MONEY, Kind.INTERVAL}
LEVELS = WORDS | {Kind.INTEGER}

Aggregate = Literal[
    "count", "count_ratio", "since_last", "since_first", "mean_gap", "longest_gap",
    "sum", "sum_ratio", "mean", "min", "max", "spread", "last", "mean_of_last_ten",
    "known", "distinct", "share", "value", "age",
]  # fmt: skip
_OF_ROWS = ("count", "count_ratio", "since_last", "since_first", "mean_gap", "longest_gap")
_IN_TIME = (*_OF_ROWS[1:], "sum_ratio", "last", "mean_of_last_ten")
_KINDS_READ = {"distinct": LEVELS, "share": LEVELS, "age": MOMENTS}
_KINDS_READ |= dict.fromkeys(("last", "value"), AMOUNTS | MOMENTS | WORDS)


@dataclass(frozen=True)
class TypedColumn:
    name: str
    type: ColumnType

    def __post_init__(self) -> None:
        for name in (self.name, self.type.schema, self.type.name):
            check_name(name)


@dataclass(frozen=True)
class Hop:
    """A join to one more table."""

    schema: str
    table: str
    on: tuple[tuple[TypedColumn, TypedColumn], ...]
    """Each column of this table, with its equal in the table before, or in the scored row."""
    many: bool
    """Whether it leads to children, of which there may be any number."""
    time: TypedColumn | None = None
    """A row counts once this has passed."""
    delay: float = 0.0
    """How much longer it stays unknown. Times are in seconds, unless they are plain numbers."""
    dated_by: "Hop | None" = None
    """For a table without a time, the parent off the path whose time it takes."""

    def __post_init__(self) -> None:
        identifier(self.schema, self.table)
        _require(bool(self.on), "a join has no columns")
        _require(0 <= self.delay < math.inf, "a delay is negative or not finite")
        if time := self.time:
            _require(time.type.kind in MOMENTS | NUMBERS, f"{time.name!r} is no time")
        if parent := self.dated_by:
            _require(bool(parent.time) and not parent.dated_by, "a parent gives no time")

    @property
    def sql(self) -> str:
        return identifier(self.schema, self.table)

    @property
    def is_dated(self) -> bool:
        return bool(self.time or self.dated_by)


Path = tuple[Hop, ...]


def stem_of(hops: Path) -> Path:
    """The hops that find the rows to aggregate. Any later ones only add their parents' columns."""
    return hops[: max((n for n, hop in enumerate(hops) if hop.many), default=0) + 1]


def has_event_time(hops: Path) -> bool:
    return any(hop.many and hop.is_dated for hop in hops)


@dataclass(frozen=True)
class RelatedFeature:
    name: str
    """Of its column: the description, shortened if need be."""
    description: str
    hops: Path
    """Empty for the days since a time of the scored row: its "value", or else its "age"."""
    aggregate: Aggregate
    column: TypedColumn | None = None
    """Of the last table."""
    window: float | None = None
    long_window: float | None = None
    """What a ratio compares `window` with. None is all time."""
    level: str | None = None

    def __post_init__(self) -> None:
        check_name(self.name)
        aggregate, windows = self.aggregate, {self.window, self.long_window} - {None}
        _require(len(self.hops) <= MAX_HOPS, "a path is too long")
        is_time = bool(self.column and self.column.type.kind in MOMENTS)
        is_sound = aggregate != "age" if self.hops else is_time and aggregate in ("value", "age")
        _require(is_sound, f"{aggregate} does not fit its path")
        _require(all(w and 0 < w < math.inf for w in windows), "a window is empty or not finite")
        _require("\0" not in self.description + (self.level or ""), "a text holds a NUL")
        _require((self.level is None) != (aggregate == "share"), "only a share has a level")
        _require((self.column is None) == (aggregate in _OF_ROWS), f"{aggregate} misuses a column")
        if self.column:
            kinds = _KINDS_READ.get(aggregate, AMOUNTS | MOMENTS)
            _require(self.column.type.kind in kinds, f"{aggregate} of {self.column.type.shown}")
        if windows or aggregate in _IN_TIME:
            _require(has_event_time(self.hops), f"{aggregate} over rows that have no time")

    @property
    def path(self) -> str:
        """As in "orders by customer_id > products by product_id"."""
        steps = (f"{hop.table} by {referring_columns(hop)}" for hop in self.hops)
        return " > ".join(steps) or "the row itself"

    @property
    def type(self) -> ColumnType:
        is_text = self.column and self.column.type.kind in WORDS
        return TEXT if is_text and self.aggregate in ("last", "value") else FLOAT8


def referring_columns(hop: Hop) -> str:
    return ", ".join((own if hop.many else earlier).name for own, earlier in hop.on)


@dataclass(frozen=True)
class RelatedFeatures:
    features: tuple[RelatedFeature, ...]
    is_timed: bool = False
    time: TypedColumn | None = None
    """The scored row's own time. Timed features without one are as of now, or of a given time."""

    def __post_init__(self) -> None:
        _require(len(self.features) <= MAX_FEATURES, f"there are more than {MAX_FEATURES}")
        _require(len(set(self.names)) == len(self.features), "two have one name")
        has_times = self.time or self.own_times or any(h.is_dated for h in self._hops())
        _require(self.is_timed or not has_times, "times are read, but the task has none")
        _require(not self.time or self.time.type.kind in MOMENTS | NUMBERS, "its time is no time")

    @property
    def names(self) -> list[str]:
        return [feature.name for feature in self.features]

    def keeping(self, names: Collection[str]) -> "RelatedFeatures":
        return replace(self, features=tuple(f for f in self.features if f.name in names))

    def as_of_now(self) -> "RelatedFeatures":
        """For scoring rows that have no time of their own, such as an outcome's entities."""
        return replace(self, time=None)

    @property
    def keys(self) -> list[TypedColumn]:
        """The scored row's columns from which the paths start."""
        starts = (feature.hops[0] for feature in self.features if feature.hops)
        return list(dict.fromkeys(key for hop in starts for _, key in hop.on))

    @property
    def own_times(self) -> dict[RelatedFeature, TypedColumn]:
        """The features that read a time of the scored row itself."""
        return {f: f.column for f in self.features if f.column and not f.hops}

    @property
    def row_columns(self) -> list[TypedColumn]:
        """All that is read of the scored row."""
        return list(
            dict.fromkeys([*self.keys, *self.own_times.values(), *filter(None, [self.time])])
        )

    @property
    def tables(self) -> dict[tuple[str, str], list[TypedColumn]]:
        """By schema and name, each related table's columns that are read."""
        read: dict[tuple[str, str], dict[TypedColumn, None]] = {}
        for feature in self.features:
            for hop, column in _columns_read(feature):
                read.setdefault((hop.schema, hop.table), {})[column] = None
        return {table: list(columns) for table, columns in read.items()}

    def _hops(self) -> Iterator[Hop]:
        return (hop for feature in self.features for hop in feature.hops)

    def to_json(self) -> dict[str, Any]:
        return dict(_plain(asdict(self)))

    @classmethod
    def from_json(cls, data: object) -> "RelatedFeatures":
        """Raises FormatError for anything that `to_json` could not have given."""
        # Slow to import, and training has no need of it.
        from pydantic import TypeAdapter, ValidationError

        try:
            related = TypeAdapter(cls).validate_python(data)
        except ValidationError as error:
            fault = error.errors()[0]
            raise _damaged(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}") from None
        _require(related.to_json() == data, "a field is unknown, absent or of another type")
        return related


def _columns_read(feature: RelatedFeature) -> Iterator[tuple[Hop, TypedColumn]]:
    hops = feature.hops
    joins: list[tuple[Hop | None, Hop]] = [*zip([None, *hops], hops, strict=False)]
    joins += [(hop, hop.dated_by) for hop in hops if hop.dated_by]
    for before, hop in joins:
        yield from ((hop, own) for own, _ in hop.on)
        yield from [(hop, hop.time)] if hop.time else []
        yield from ((before, earlier) for _, earlier in hop.on if before)
    if feature.column and hops:
        yield hops[-1], feature.column


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(part) for key, part in value.items()}
    if isinstance(value, tuple):
        return [_plain(part) for part in value]
    return value.value if isinstance(value, Kind) else value


def _require(holds: bool, fault: str) -> None:
    if not holds:
        raise _damaged(fault)


def _damaged(fault: str) -> FormatError:
    return FormatError(f"The features over related tables are damaged: {fault}.")
