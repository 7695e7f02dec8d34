"""What a sample of the entities shows: when they began, and which columns hold the future.

An entity's row is as it stands today, so it may tell of events after a past date.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from oml_pg.dataset import Floats, Mask
from oml_pg.db.connection import Connection
from oml_pg.features.relational.definitions import TypedColumn
from oml_pg.features.relational.times import is_overwritten
from oml_pg.frame.canonical import as_number, key_text, seeded_hash
from oml_pg.frame.plan import Column, Rows, raw, render
from oml_pg.frame.types import MOMENTS, NUMBERS, Kind
from oml_pg.outcomes.dates import DAY, NOW, Dates
from oml_pg.outcomes.events import Events
from oml_pg.outcomes.labels import sampled

_SAMPLED, _MOST_SAMPLED, _ENOUGH_ACTIVE = 5000, 200_000, 300
_MOST_CELLS = 1_000_000
_LEAST_ROWS, _MOST_LEVELS = 10, 12
# A column that follows the events so closely adds little to their own features, if it is sound.
_CORRELATION, _SEPARATION = 0.9, 0.95
_NEARLY_ALL = 0.9
_AMOUNTS = NUMBERS | {Kind.MONEY, Kind.INTERVAL}
_CREATION = re.compile(r"creat|sign|join|regist|insert|added|open|start|since|enrol|install", re.I)
_BIRTH = re.compile(r"birth|born|(^|_)dob($|_)", re.I)


@dataclass(frozen=True)
class EntitySample:
    share: float
    columns: Sequence[Column]
    values: pd.DataFrame
    """Of `columns`: a number, seconds since 1970, or else a hash. NaN for NULL."""
    first: Floats
    last: Floats
    """The times of each entity's first and last event. NaN without one."""
    active_from: Floats
    """`first`, or the creation of its first row where rows exist before their event."""
    totals: pd.DataFrame
    """Over all its events, each named in words."""

    @property
    def is_active(self) -> Mask:
        return ~np.isnan(self.first)

    def creation_column(self) -> Column | None:
        """A time that nearly all entities have, and have by their first event."""

        def is_early(column: Column) -> bool:
            times = self.values[column.name].to_numpy()
            is_before = (times <= self.first + DAY)[self.is_active]
            return bool(min(is_before.mean(), 1 - np.isnan(times).mean()) >= _NEARLY_ALL)

        def rank(column: Column) -> tuple[bool, float]:
            return bool(_CREATION.search(column.name)), self.values[column.name].median()

        times = [c for c in self.columns if c.type.kind in MOMENTS and not _BIRTH.search(c.name)]
        times = [c for c in times if not is_overwritten(TypedColumn(c.name, c.type))]
        return max(filter(is_early, times), key=rank, default=None)

    def count_cases(
        self, dates: Dates, created: Column | None, needs_activity: bool
    ) -> tuple[float, float]:
        """Estimates for the whole table: the cases at these dates, and their entities."""
        begins = np.full(len(self.first), -np.inf)
        if created:
            begins = self.values[created.name].fillna(pd.Series(self.first)).to_numpy()
        if needs_activity:
            begins = np.maximum(begins, self.active_from)
        counts = dates.count_after(begins[~np.isnan(begins)])
        return counts.sum() / self.share, np.count_nonzero(counts) / self.share

    def sign_of_the_future(self, column: Column) -> str | None:
        """How the column shows that later events have changed it."""
        values, is_active = self.values[column.name], self.is_active
        if column.type.kind in MOMENTS:
            # A time that is set once is NULL for those who are still active, or lies early.
            is_recent = (self.last >= np.nanmedian(self.last)) & (self.last > self.first + DAY)
            is_late = (values >= (self.first + self.last) / 2)[is_recent]
            is_moved = len(is_late) >= _LEAST_ROWS and is_late.mean() > 0.5
            return "it moves with the latest event" if is_moved else None
        totals = self.totals.assign(**{"the time of the last event": self.last})
        if column.type.kind in _AMOUNTS:
            for name, total in totals.items():
                if _rank_correlation(values[is_active], total[is_active]) >= _CORRELATION:
                    return f"it follows {name}"
        common = values.value_counts().index[:_MOST_LEVELS]
        levels = [values.isna(), *(values == level for level in common)]
        recency = pd.Series(self.last).fillna(-np.inf).rank()
        for rows in (is_active, np.ones_like(is_active)):
            if any(_separation(level[rows], recency[rows]) >= _SEPARATION for level in levels):
                return "it tells who has had an event lately"
        return None


def sample_entities(
    connection: Connection, entities: Rows, columns: Sequence[Column], events: Events
) -> EntitySample:
    ((n_entities,),) = connection.execute(render(entities.select(raw("count(*)"))))
    most = min(_MOST_SAMPLED, max(_SAMPLED, _MOST_CELLS // (len(columns) + 1)))
    sample = _read(connection, entities, columns, events, _SAMPLED / max(1, n_entities))
    if sample.share < 1 and sample.is_active.sum() < _ENOUGH_ACTIVE:
        return _read(connection, entities, columns, events, most / n_entities)
    return sample


def _read(
    connection: Connection, entities: Rows, columns: Sequence[Column], events: Events, share: float
) -> EntitySample:
    keys, share = events.key_names, min(1.0, share)
    chosen = sampled(entities, events, share).select(
        *(key.expression.label(f"k{n}") for n, key in enumerate(events.entity_key)),
        raw(f"ARRAY[{', '.join(map(_as_float, columns))}]::float8[]").label("own"),
    )
    totals = {"the number of events": "count(*)"}
    for n, name in enumerate(events.numbers):
        totals |= {f"the sum of {name}": f"sum(x{n})", f"the mean of {name}": f"avg(x{n})"}
    times = (f"date_part('epoch', {end}(at))" for end in ("min", "max"))
    began, activity = "totals[1]", ""
    if events.activity:
        began = "date_part('epoch', began.at)"
        activity = f"LEFT JOIN ({events.activity}) AS began USING ({keys})"
    found = connection.execute(
        f"""WITH entities AS MATERIALIZED ({render(chosen)})
            SELECT own || coalesce(totals, array_fill(NULL::float8, ARRAY[{len(totals) + 2}]))
                   || {began}
            FROM entities LEFT JOIN (
                SELECT {keys}, ARRAY[{", ".join([*times, *totals.values()])}]::float8[] AS totals
                FROM ({events.sql}) AS event
                WHERE ({keys}) IN (SELECT {keys} FROM entities)
                  AND at BETWEEN '0200-01-01' AND {NOW}
                GROUP BY {keys}) AS events USING ({keys}) {activity}""",
        binary=True,
    )
    width = len(columns)
    table = np.array([row for (row,) in found], float).reshape(-1, width + 3 + len(totals))
    values = pd.DataFrame(table[:, :width], columns=[column.name for column in columns])
    totalled = pd.DataFrame(table[:, width + 2 : -1], columns=list(totals))
    first, last, active_from = table[:, [width, width + 1, -1]].T
    return EntitySample(share, columns, values, first, last, active_from, totalled)


def _as_float(column: Column) -> str:
    if column.type.kind in _AMOUNTS | MOMENTS:
        return as_number(*column.value)
    hashed = seeded_hash(key_text([column.value]), "level")
    return f"CASE WHEN {column.sql} IS NOT NULL THEN {hashed} END"


def _rank_correlation(a: pd.Series, b: pd.Series) -> float:
    both = pd.DataFrame({"a": a, "b": b}).dropna()
    if len(both) < 2 * _LEAST_ROWS or both.nunique().min() < 2:
        return 0.0
    return abs(float(np.corrcoef(both.rank().to_numpy().T)[0, 1]))


def _separation(is_member: pd.Series, order: pd.Series) -> float:
    """The area under the ROC curve, in whichever direction is higher."""
    n_in, n_out = int(is_member.sum()), int((~is_member).sum())
    if min(n_in, n_out) < max(_LEAST_ROWS, 0.02 * len(order)):
        return 0.5
    area = (order.rank()[is_member].mean() - (n_in + 1) / 2) / n_out
    return float(max(area, 1 - area))
