"""Numbers that stand for a missing target, such as 999999, -200, or -1 among prices.

A placeholder has a conventional form, lies at an end of the range, and is cut off from the real
values. A cap, a mass at 0 and a long tail each lack one of the three.
"""

import re
from collections.abc import Collection, Iterable
from itertools import pairwise, takewhile
from typing import NamedTuple

from oml_pg.db.connection import Connection, fetch_row
from oml_pg.db.quoting import float_literal

_CODE = re.compile(r"-?(9+9(\.9+)?|99+[5-8]|77+7|88+8|1e\+\d+|10{9,})|-9(\.9+)?|-1")
_ROUND_NEGATIVE = re.compile(r"-[1-9]0*")
_LOST_STAKE = re.compile(r"-10*")
_TYPE_LIMITS = {2.0**bits - less for bits in (15, 16, 31, 32, 63) for less in (0, 1)}
_SIGNED_NAME = re.compile(r"(?i)profit|pnl|return|gain|change|delta|diff|balance|margin|reward")
_MOST_AT_AN_END, _LEAST_NEIGHBOURS, _NEIGHBOURS = 10, 5, 10
_REPEATED = 3
# The least gap, in distances from the mean to the last real value.
_GAP_IF_REPEATED, _GAP_IF_RARE, _GAP_AMONG_PRICES = 1.5, 10, 50


class Count(NamedTuple):
    value: float
    n_rows: int


def may_be_placeholder(value: float) -> bool:
    return _is_code(value) or bool(_ROUND_NEGATIVE.fullmatch(f"{value:.15g}"))


def _is_code(value: float) -> bool:
    # A real keeps seven digits.
    forms = f"{value:.15g}", f"{value:.7g}"
    return abs(value) in _TYPE_LIMITS or any(map(_CODE.fullmatch, forms))


def describe_placeholders(values: Iterable[float], n_rows: int) -> str:
    listed, rows = " or ".join(f"{value:.15g}" for value in values), "row" + "s" * (n_rows > 1)
    return f"Left out {n_rows:,} {rows} whose target is the placeholder {listed}"


def find_placeholders(
    connection: Connection, values: str, name: str, known: Collection[float]
) -> dict[float, int]:
    """The rows of each. The query `values` gives `y`, and `known` are an earlier version's."""
    end = f"SELECT * FROM counted ORDER BY y {{}} LIMIT {_MOST_AT_AN_END + _NEIGHBOURS}"
    found = connection.execute(
        f"WITH counted AS (SELECT y, count(*) FROM ({values}) AS given WHERE y IS NOT NULL"
        f" GROUP BY y) ({end.format('ASC')}) UNION ({end.format('DESC')}) ORDER BY 1",
        binary=True,
    ).fetchall()
    rising = [Count(*row) for row in found]
    low, high = _suspects(rising), _suspects(rising[::-1])
    if not (inner := rising[len(low) : len(rising) - len(high)]):
        return {}
    is_inner = f"y BETWEEN {float_literal(inner[0].value)} AND {float_literal(inner[-1].value)}"
    mean, n_rows = fetch_row(
        connection, f"SELECT avg(y) FILTER (WHERE {is_inner}), count(y) FROM ({values}) AS given"
    )
    placeholders: dict[float, int] = {}
    for inwards, suspects in ((rising, low), (rising[::-1], high)):
        others = [one for one in inwards if one.value not in placeholders]
        # The innermost one that is cut off takes those beyond it along.
        for n in range(len(suspects), 0, -1):
            suspect, near = others[n - 1], others[n : n + _NEIGHBOURS]
            if len(near) >= _LEAST_NEIGHBOURS and not _may_be_a_loss(name, suspect, n_rows):
                is_repeated = suspect.n_rows >= _REPEATED
                if _is_cut_off(suspect, near, mean, is_repeated or suspect.value in known):
                    placeholders |= dict(others[:n])
                    break
    return dict(sorted(placeholders.items()))


def _suspects(inwards: list[Count]) -> list[Count]:
    return list(takewhile(lambda one: may_be_placeholder(one.value), inwards[:_MOST_AT_AN_END]))


def _may_be_a_loss(name: str, suspect: Count, n_rows: int) -> bool:
    """The outcome of a bet is -1 or -100 in many rows, and positive in the others."""
    text = f"{suspect.value:.15g}"
    if _SIGNED_NAME.search(name):
        return bool(_ROUND_NEGATIVE.fullmatch(text))
    return bool(_LOST_STAKE.fullmatch(text)) and suspect.n_rows >= n_rows / 2


def _is_cut_off(suspect: Count, near: list[Count], mean: float, is_repeated: bool) -> bool:
    """`near` are the next values inwards."""
    if not (is_repeated or _is_code(suspect.value)):
        return False
    edge = near[0].value
    gap = abs(suspect.value - edge)
    # A long tail thins out, so its last values lie far apart too.
    is_apart = gap > 3 * abs(edge - near[-1].value)
    if suspect.value < 0 <= edge:
        step = min(abs(b.value - a.value) for a, b in pairwise(near))
        is_spike = suspect.n_rows > 5 * max(one.n_rows for one in near)
        # A lone whole number is no accident among fractions.
        is_meant = is_repeated or any(one.value % 1 for one in near)
        return is_apart or (is_meant and (is_spike or gap > 2 * step))
    least = _GAP_IF_REPEATED if is_repeated else _GAP_IF_RARE
    if sum(f"{one.value:.7g}".endswith("9") for one in near) > len(near) / 2:
        least = _GAP_AMONG_PRICES
    return is_apart and gap > least * abs(edge - mean)
