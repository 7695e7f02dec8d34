"""Finds a value that rows get only as they age, as an order becomes 'delivered' or 'returned'."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from oml_pg.dataset import Floats, Mask

_MOST_STATES, _LEAST_MEMBERS, _LEAST_ROWS = 8, 20, 5
_NEWEST_SHARE, _BY_CHANCE = 0.1, 1e-5


def states_of(values: pd.Series) -> Iterator[Mask]:
    """The rows with each of a few values. Of many: those with any, and with an unusual one."""
    codes = pd.factorize(values)[0] + 1
    counts = np.bincount(codes, minlength=1)
    if np.count_nonzero(counts) <= _MOST_STATES:
        yield from (codes == code for code in np.flatnonzero(counts))
    yield codes > 0
    if counts.max() >= len(codes) / 2:
        yield codes != counts.argmax()


def may_settle(values: pd.Series) -> bool:
    """Whether a sample shows a state that only some rows have."""
    return (
        any(0 < has_state.mean() < 1 for has_state in states_of(values)) if len(values) else False
    )


def has_stopped(positions: Floats, end: float) -> bool:
    """Whether these rising positions end early, by over twice the longest pause among them."""
    is_enough = len(positions) >= _LEAST_MEMBERS
    return is_enough and bool(end - positions[-1] > 2 * np.diff(positions).max())


def settles_late(values: pd.Series) -> bool:
    """Whether the newest rows lack a value that rows have always had. The oldest come first.

    One that comes and goes with the seasons has had long pauses, and one that was given up long
    ago is lacking in more than the newest.
    """
    n_rows = len(values)
    for has_state in states_of(values):
        positions = np.r_[-1.0, np.flatnonzero(has_state)]
        n_newest, share = n_rows - 1 - positions[-1], (len(positions) - 1) / (positions[-1] + 2)
        is_new = _LEAST_ROWS <= n_newest <= _NEWEST_SHARE * n_rows
        if is_new and (1 - share) ** n_newest < _BY_CHANCE and has_stopped(positions, n_rows - 1):
            return True
    return False
