"""Splits, folds and samples that depend on the rows' values and the seed alone."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from numbers import Integral

import numpy as np

from oml_pg.errors import OptionError
from oml_pg.frame.canonical import hash_quantile, key_text, seeded_hash
from oml_pg.frame.cleaning import fill, number_copies, suits, with_window
from oml_pg.frame.lookup import Names, pick
from oml_pg.frame.plan import Column, Rows, raw
from oml_pg.frame.steps import Limit, SortKey, order_by
from oml_pg.frame.types import Family, Kind
from oml_pg.frame.values import as_label, comparable, constant

DEFAULT_SEED = 12345


def whole_number(value: object, name: str, least: int | None = None) -> int:
    if not isinstance(value, Integral) or (least is not None and int(value) < least):
        bound = "" if least is None else f", {least} or more"
        raise OptionError(f"{name} takes a whole number{bound}, not {value!r}.")
    return int(value)


def split_conditions(
    rows: Rows,
    columns: Sequence[Column],
    ratio: Sequence[float],
    seed: int,
    strata_cols: Names | None,
    use_hash: bool,
    hash_cols: Names | None,
    nvl: object,
) -> tuple[Rows, list[str]]:
    """The rows, and a condition on them for each share in `ratio`."""
    if np.ndim(ratio) != 1 or not len(ratio) or min(ratio) <= 0 or sum(ratio) > 1 + 1e-9:
        raise OptionError(f"ratio must hold positive shares that sum to 1 or less: {ratio!r}.")
    seed = whole_number(seed, "seed")
    if use_hash:
        # The source's columns, not the proxy's, so that X and y split alike.
        hashed = pick(columns, hash_cols) if hash_cols else rows.key or rows.source_columns
        key = _key_of([fill(c, nvl) if nvl is not None and suits(c, [nvl]) else c for c in hashed])
    else:
        rows, key = _key_of_each_row(rows)
    edges = [round(float(share), 12) for share in accumulate(ratio, initial=0.0)]
    if not strata_cols:
        position = seeded_hash(key, "split", seed)
        limits = pairwise(map(hash_quantile, edges))
        return rows, [f"{position} <@ int8range({low}, {high})" for low, high in limits]
    rows, place = _place_in_stratum(rows, key, _key_of(pick(columns, strata_cols)), seed)
    return rows, [f"{place} >= {low} AND {place} < {high}" for low, high in pairwise(edges)]


def sample_rows(rows: Rows, frac: float | None, n: int | None, seed: int | None) -> Rows:
    """Without replacement. A smaller sample is part of a larger one."""
    if frac is not None and (n is not None or not 0 <= frac <= 1):
        raise OptionError("Give either frac, between 0 and 1, or n.")
    seed = DEFAULT_SEED if seed is None else whole_number(seed, "random_state")
    rows, key = _key_of_each_row(rows)
    shuffled = (SortKey(seeded_hash(key, "sample", seed)), *rows.order)
    if frac is None:
        return rows.then(Limit(shuffled, 1 if n is None else whole_number(n, "n", 0)))
    size = f"round({constant(float(frac)).sql} * count(*) OVER ())"
    rows, is_drawn = with_window(rows, f"row_number() OVER ({order_by(shuffled)}) <= {size}")
    return rows.where(raw(is_drawn))


def _key_of(columns: Sequence[Column]) -> str:
    # The plain text of these depends on the session's settings.
    relabelled = (Family.BYTES, Family.TIMEDELTA)
    return key_text(
        [
            (as_label(c), Kind.TEXT) if c.type.family in relabelled else comparable(c).value
            for c in columns
        ]
    )


def _key_of_each_row(rows: Rows) -> tuple[Rows, str]:
    """A key that also tells equal rows apart."""
    if rows.key:
        return rows, _key_of(rows.key)
    key = _key_of(rows.source_columns)
    rows, copy = number_copies(rows, [key])
    return rows, f"({key} || ' ' || {copy})"


def _place_in_stratum(rows: Rows, key: str, stratum: str, seed: int) -> tuple[Rows, str]:
    """A number in [0, 1) that is spread evenly over each stratum, and equal for equal keys."""
    # A key that occurs in several strata counts in one of them.
    rows, stratum = with_window(rows, f"min({stratum}) OVER (PARTITION BY {key})")
    shuffled = seeded_hash(key, "split", seed)
    before = f"rank() OVER (PARTITION BY {stratum} ORDER BY {shuffled}) - 1"
    # Without this offset, every stratum of one row would fall in the first part.
    offset = f"({seeded_hash(key, 'offset', seed)} & {2**30 - 1})::float8 / {2**30}"
    ties = f"count(*) OVER (PARTITION BY {stratum}, {shuffled})"
    size = f"count(*) OVER (PARTITION BY {stratum})"
    return with_window(rows, f"({before} + {offset} * {ties}) / {size}")
