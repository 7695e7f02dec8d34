"""Validation in time: the gap, and which rows may teach the models for later ones."""

import math
from contextlib import suppress
from datetime import timedelta
from numbers import Real

import numpy as np
import psycopg

from oml_pg.dataset import Floats, Mask
from oml_pg.db.connection import Connection, fetch_row
from oml_pg.errors import Message, OptionError, invalid_option
from oml_pg.frame.canonical import hash_quantile
from oml_pg.frame.plan import Column
from oml_pg.frame.types import MOMENTS, Kind
from oml_pg.splits import Timeline, deal

HELD_OUT_GROUPS_FROM = float(hash_quantile(0.7))
"""A group with rows on both sides of the cut-off is held out if its hash is this or more."""
_FOLD_STARTS = (0.85, 0.7, 0.55)
_LEAST_LEARNED_ROWS = 2
_BLOCKS = 150
_SECONDS_A_DAY = 86_400


def plain_gap(gap: object) -> float | str:
    """The option `time_gap` as JSON can hold it."""
    if isinstance(gap, timedelta):
        return f"{gap.total_seconds():f} seconds"
    if isinstance(gap, bool) or not isinstance(gap, Real | str):
        raise invalid_option("time_gap", f"takes a number, a timedelta or '7 days', not {gap!r}")
    with suppress(ValueError):
        return _require_forward(float(gap), gap)
    return str(gap)


def measure_gap(connection: Connection, gap: float | str, column: Column) -> float:
    """In the units of the column as a number, which for dates and timestamps are seconds."""
    kind = column.type.kind
    subject = Message("The {time_column} {!r} is {}", column.name, column.type.name)
    if not isinstance(gap, str):
        if gap and kind in MOMENTS and kind is not Kind.DATE:
            cause = Message("{}, so {time_gap} needs a unit, as in '{} days'.", subject, f"{gap:g}")
            raise OptionError(cause, option="time_gap")
        return gap * (_SECONDS_A_DAY if kind is Kind.DATE else 1)
    if kind not in MOMENTS:
        cause = Message("{}, so {time_gap} must be a number in its units, not {!r}.", subject, gap)
        raise OptionError(cause, option="time_gap")
    try:
        (seconds,) = fetch_row(connection, "SELECT date_part('epoch', %s::interval)", [gap])
    except psycopg.DataError:
        raise invalid_option("time_gap", f"{gap!r} is not an interval such as '7 days'") from None
    return _require_forward(seconds, gap)


def _require_forward(amount: float, given: object) -> float:
    if not 0 <= amount < math.inf:
        raise invalid_option("time_gap", f"must be finite and not negative, and is {given!r}")
    return amount


def blocks_in_time(moments: Floats, fallback: Floats, share: float = 1.0) -> Floats:
    """Units for resampling. Neighbours in time err alike, so runs of them count as one.

    `share` is the part of the table that these rows are.
    """
    if len(np.unique(moments)) < (n_blocks := round(share * _BLOCKS)):
        return fallback
    edges = np.quantile(moments, np.arange(1, n_blocks) / n_blocks)
    return np.searchsorted(edges, moments).astype(np.float64)


def holdout_in_time(timeline: Timeline, cutoff: float) -> tuple[Mask, Mask]:
    """The held-out rows, and those that the search may use."""
    every, later = np.ones(len(timeline.moments), bool), timeline.moments >= cutoff
    drawn = ~every if timeline.groups is None else timeline.groups >= HELD_OUT_GROUPS_FROM
    tested, learned = timeline.split(every, cutoff, later, drawn)
    # Also without a later row, so that the gate can count on these groups once they have one.
    return tested, learned & ~drawn


def folds_in_time(timeline: Timeline, searched: Mask) -> list[tuple[Mask, Mask]]:
    """Up to three late periods, the latest first: their rows, and those to learn from."""
    turns = 0 if timeline.groups is None else deal(timeline.groups, len(_FOLD_STARTS))
    latest_first = reversed([*timeline.periods(searched, _FOLD_STARTS)])
    splits = [
        timeline.split(searched, *period, turns == n) for n, period in enumerate(latest_first)
    ]
    return [s for s in splits if s[0].any() and s[1].sum() >= _LEAST_LEARNED_ROWS]
