"""What a sample of the entities shows: when they began, and which columns hold the future."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from oml_pg.dataset import Floats
from oml_pg.db.connection import Connection
from oml_pg.features.relational.children import Children, comparable_sql, read_children
from oml_pg.features.relational.definitions import TypedColumn
from oml_pg.features.relational.times import is_overwritten
from oml_pg.frame.plan import Column, Rows, raw, render
from oml_pg.frame.types import MOMENTS
from oml_pg.outcomes.dates import DAY, Dates
from oml_pg.outcomes.events import Events
from oml_pg.outcomes.labels import sampled

_SAMPLED, _MOST_SAMPLED, _ENOUGH_ACTIVE = 5000, 200_000, 300
_MOST_CELLS = 1_000_000
# A column that follows the events so closely adds little to their own features, if it is sound.
_IN_STEP = 0.9
_NEARLY_ALL, _RARELY = 0.9, 0.02
_COUNT = "the number of events"
_CREATION = re.compile(r"creat|sign|join|regist|insert|added|open|start|since|enrol|install", re.I)
_BIRTH = re.compile(r"birth|born|(^|_)dob($|_)", re.I)


@dataclass(frozen=True)
class EntitySample:
    share: float
    columns: Sequence[Column]
    values: pd.DataFrame
    """Of `columns`: a number, seconds since 1970, or else a hash. NaN for NULL."""
    events: Children
    active_from: Floats
    """The time of its first event, or of its first row where rows exist before their event."""

    @property
    def has_single_events(self) -> bool:
        return bool((self.events.totals[_COUNT][self.events.exist] > 1).mean() < _RARELY)

    def creation_column(self) -> Column | None:
        """A time that nearly all entities have, and have by their first event."""

        def is_early(column: Column) -> bool:
            times = self.values[column.name].to_numpy()
            is_before = (times <= self.events.first + DAY)[self.events.exist]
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
        begins = np.full(len(self.values), -np.inf)
        if created:
            begins = self.values[created.name].fillna(pd.Series(self.events.first)).to_numpy()
        if needs_activity:
            begins = np.maximum(begins, self.active_from)
        counts = dates.count_after(begins[~np.isnan(begins)])
        return counts.sum() / self.share, np.count_nonzero(counts) / self.share

    def sign_of_the_future(self, column: Column) -> str | None:
        """How the column shows that later events have changed it."""
        values = self.values[column.name]
        return self.events.tracked_by(values, column.type.kind, "events", _IN_STEP, True)


def sample_entities(
    connection: Connection, entities: Rows, columns: Sequence[Column], events: Events
) -> EntitySample:
    ((n_entities,),) = connection.execute(render(entities.select(raw("count(*)"))))
    most = min(_MOST_SAMPLED, max(_SAMPLED, _MOST_CELLS // (len(columns) + 1)))
    sample = _read(connection, entities, columns, events, _SAMPLED / max(1, n_entities))
    if sample.share < 1 and sample.events.exist.sum() < _ENOUGH_ACTIVE:
        return _read(connection, entities, columns, events, most / n_entities)
    return sample


def _read(
    connection: Connection, entities: Rows, columns: Sequence[Column], events: Events, share: float
) -> EntitySample:
    keys, share = events.key_names, min(1.0, share)
    own = ", ".join(comparable_sql(*column.value) for column in columns)
    chosen = sampled(entities, events, share).select(
        *(key.expression.label(f"k{n}") for n, key in enumerate(events.entity_key)),
        raw(f"ARRAY[{own}]::float8[]").label("own"),
    )
    parents, width = render(chosen), len(columns)
    if events.activity:
        parents = f"""SELECT {keys}, own || date_part('epoch', at) AS own
                      FROM ({parents}) AS chosen
                      LEFT JOIN ({events.activity}) AS began USING ({keys})"""
    totals = {_COUNT: "count(*)"}
    for n, name in enumerate(events.numbers):
        totals |= {f"the sum of {name}": f"sum(x{n})", f"the mean of {name}": f"avg(x{n})"}
    totals["the time of the last event"] = "date_part('epoch', max(at))"
    n_values, n_keys = width + bool(events.activity), len(events.entity_key)
    found, children = read_children(connection, parents, n_values, events.sql, n_keys, totals)
    values = pd.DataFrame(found[:, :width], columns=[column.name for column in columns])
    active_from = found[:, width] if events.activity else children.first
    if events.activity:
        children.totals["the time until the last event"] = children.last - active_from
    return EntitySample(share, columns, values, children, active_from)
