"""A sample of a table's rows beside all their children, which shows the columns that track those.

A row is as it stands today, so it may tell of children that came after a past date.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from oml_pg.dataset import Floats, Mask
from oml_pg.db.connection import Connection
from oml_pg.features.relational.definitions import AMOUNTS
from oml_pg.features.relational.sql import DAY
from oml_pg.features.relational.states import has_stopped, states_of
from oml_pg.frame.canonical import as_number, key_text, seeded_hash
from oml_pg.frame.types import MOMENTS, Kind

_LEAST_ROWS, _MOST_LEVELS, _SEPARATION = 10, 12, 0.95
_NUMBERS = AMOUNTS - {Kind.BOOLEAN}


@dataclass(frozen=True)
class Children:
    """Each field has a row for each sampled parent."""

    first: Floats
    last: Floats
    """The times of its first and last child, in seconds since 1970. NaN without one."""
    totals: pd.DataFrame
    """Over all its children, each named in words."""

    @property
    def exist(self) -> Mask:
        return ~np.isnan(self.first)

    @property
    def are_spread(self) -> Mask:
        return self.last > self.first + DAY

    def of(self, parents: Mask) -> "Children":
        totals = self.totals[parents].reset_index(drop=True)
        return Children(self.first[parents], self.last[parents], totals)

    def tracked_by(
        self, values: pd.Series, kind: Kind, noun: str, in_step: float, may_be_status: bool
    ) -> str | None:
        """How a parent's column shows that later children, called `noun`, have changed it.

        `in_step` is the rank correlation with a total from which it does.
        """
        if kind in MOMENTS:
            # A time that is set once is NULL for those who are still active, or lies early.
            is_recent = (self.last >= np.nanmedian(self.last)) & self.are_spread
            is_late = (values >= (self.first + self.last) / 2)[is_recent]
            is_moved = len(is_late) >= _LEAST_ROWS and is_late.mean() > 0.5
            return f"it moves with the last of all {noun}" if is_moved else None
        if kind in _NUMBERS:
            span = {f"the time over which it has had {noun}": pd.Series(self.last - self.first)}
            for name, total in (*self.totals.items(), *span.items()):
                if abs(rank_correlation(values[self.exist], total[self.exist])) >= in_step:
                    return f"it follows {name}"
        is_status = may_be_status and (self._separates(values) or self._marks_an_end(values))
        return f"it tells who has had {noun} lately" if is_status else None

    def _separates(self, values: pd.Series) -> bool:
        common = values.value_counts().index[:_MOST_LEVELS]
        levels = [values.isna(), *(values == level for level in common)]
        recency = pd.Series(self.last).fillna(-np.inf).rank()
        return any(
            _separation(level[rows], recency[rows]) >= _SEPARATION
            for rows in (self.exist, np.ones_like(self.exist))
            for level in levels
        )

    def _marks_an_end(self, values: pd.Series) -> bool:
        """Whether those with some value have all stopped, while others go on.

        Those who are only slow, or who often leave, still have last children up to the end.
        """
        times = self.last[self.exist]
        order = np.argsort(times)
        axes = times[order], np.arange(len(times), dtype=float)
        present = int(0.98 * (len(times) - 1))  # A few may be strays.
        for has_state in states_of(values[self.exist].iloc[order]):
            members = np.flatnonzero(has_state)
            members = members[len(members) // 10 :]  # The earliest are few and far between.
            if all(has_stopped(axis[members], axis[present]) for axis in axes):
                return True
        return False


def comparable_sql(value: str, kind: Kind) -> str:
    """float8: a number, seconds since 1970, or else a hash."""
    if kind in _NUMBERS | MOMENTS:
        return as_number(value, kind)
    hashed = seeded_hash(key_text([(value, kind)]), "level")
    return f"CASE WHEN {value} IS NOT NULL THEN {hashed} END"


def read_children(
    connection: Connection,
    parents: str,
    n_values: int,
    children: str,
    n_keys: int,
    totals: dict[str, str],
) -> tuple[Floats, Children]:
    """The parents' values, and their children's `totals`, which are aggregates by name.

    Both queries select keys as k0, k1, ... `parents` adds its values as a float8[] called `own`,
    and `children` a time in UTC called `at`.
    """
    keys = ", ".join(f"k{n}" for n in range(n_keys))
    times = (f"date_part('epoch', {end}(at))" for end in ("min", "max"))
    found = connection.execute(
        f"""WITH parents AS MATERIALIZED ({parents})
            SELECT own || coalesce(totals, array_fill(NULL::float8, ARRAY[{len(totals) + 2}]))
            FROM parents LEFT JOIN (
                SELECT {keys}, ARRAY[{", ".join([*times, *totals.values()])}]::float8[] AS totals
                FROM ({children}) AS child
                WHERE ({keys}) IN (SELECT {keys} FROM parents)
                  AND at BETWEEN '0200-01-01' AND pg_catalog.now() AT TIME ZONE 'UTC'
                GROUP BY {keys}) AS children USING ({keys})""",
        binary=True,
    )
    table = np.array([row for (row,) in found], float).reshape(-1, n_values + 2 + len(totals))
    values, (first, last) = table[:, :n_values], table[:, n_values : n_values + 2].T
    totalled = pd.DataFrame(table[:, n_values + 2 :], columns=list(totals))
    return values, Children(first, last, totalled)


def rank_correlation(a: pd.Series, b: pd.Series) -> float:
    both = pd.DataFrame({"a": a, "b": b}).dropna()
    if len(both) < 2 * _LEAST_ROWS or both.nunique().min() < 2:
        return 0.0
    return float(np.corrcoef(both.rank().to_numpy().T)[0, 1])


def _separation(is_member: pd.Series, order: pd.Series) -> float:
    """The area under the ROC curve, in whichever direction is higher."""
    n_in, n_out = int(is_member.sum()), int((~is_member).sum())
    if min(n_in, n_out) < max(_LEAST_ROWS, 0.02 * len(order)):
        return 0.5
    area = (order.rank()[is_member].mean() - (n_in + 1) / 2) / n_out
    return float(max(area, 1 - area))
