"""The inner loops of tree evaluation, compiled by Numba, also in a read-only install."""

import os
import stat
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

from oml_pg.dataset import Floats

F = TypeVar("F", bound=Callable[..., Any])
Indices = NDArray[np.uint32]

# Rows step through a tree together, so that the processor overlaps their memory reads.
_BLOCK = 64
_SWEEP_BLOCK = 1024


def compiled(function: F) -> F:
    """Numba's cache holds pickles, so it is only ever where no other user can write."""
    config: Any = numba.config
    chosen = config.CACHE_DIR
    if chosen or _may_write_beside_the_code():
        return cast(F, numba.njit(cache=True, nogil=True)(function))
    # Numba's own next choice is under HOME, which in a container is often absent or /tmp.
    folder = _private_folder()
    config.CACHE_DIR = folder
    try:
        return cast(F, numba.njit(cache=bool(folder), nogil=True)(function))
    finally:
        config.CACHE_DIR = chosen


def _may_write_beside_the_code() -> bool:
    folder = Path(__file__).with_name("__pycache__")
    return os.access(folder if folder.exists() else folder.parent, os.W_OK)


def _private_folder() -> str:
    """Empty if another user has taken its name."""
    with suppress(OSError):
        folder = Path(tempfile.gettempdir(), f"oml_pg_numba-{os.geteuid()}")
        folder.mkdir(mode=0o700, exist_ok=True)
        found = folder.lstat()
        if (found.st_uid, found.st_mode & ~stat.S_ISGID) == (os.geteuid(), stat.S_IFDIR | 0o700):
            return str(folder)
    return ""


@compiled
def sum_leaves(
    x: Floats, roots: Indices, column: Indices, threshold: Floats, children: Indices, values: Floats
) -> Floats:
    """Leaves are their own children, which keeps the loop free of branches."""
    n_rows, n_columns = x.shape
    n_leaves, n_outputs = values.shape
    n_splits = len(column) - n_leaves
    sums = np.zeros((n_rows, n_outputs))
    pairs = np.empty((_BLOCK, 2 * n_columns))
    at = np.empty(_BLOCK, np.uint32)
    for start in range(0, n_rows, _BLOCK):
        size = min(_BLOCK, n_rows - start)
        for row in range(size):
            for index in range(n_columns):
                value = x[start + row, index]
                pairs[row, 2 * index] = np.inf if np.isnan(value) else value
                pairs[row, 2 * index + 1] = -np.inf if np.isnan(value) else value
        for root in roots:
            for row in range(size):
                at[row] = root
            lowest = root
            while lowest < n_splits:
                lowest = np.uint32(n_splits)
                for row in range(size):
                    node = at[row]
                    goes_right = pairs[row, column[node]] > threshold[node]
                    child = children[np.uint64(2 * node + goes_right)]
                    at[row] = child
                    lowest = min(lowest, child)
            for row in range(size):
                leaf = np.uint64(at[row] - n_splits)
                for output in range(n_outputs):
                    sums[start + row, output] += values[leaf, output]
    return sums


@compiled
def sweep_leaves(
    x: Floats,
    paired_column: Indices,
    edges: Floats,
    first_split: Indices,
    splits: Indices,
    values: Floats,
) -> Floats:
    """The arguments are those of `trees.PackedTrees`. Unsigned indices let the loops use SIMD."""
    n_rows, n_outputs = len(x), len(values)
    sums = np.zeros((n_outputs, n_rows))
    bins = np.empty((len(edges), _SWEEP_BLOCK), np.uint8)
    at = np.empty(_SWEEP_BLOCK, np.uint8)
    cells = np.empty(_SWEEP_BLOCK)
    below = np.empty(_SWEEP_BLOCK, np.uint64)
    for start in range(0, n_rows, _SWEEP_BLOCK):
        size = np.uint64(min(_SWEEP_BLOCK, n_rows - start))
        first = np.uint64(start)
        for scale in range(len(edges)):
            column = np.uint64(paired_column[scale] // 2)
            missing = -np.inf if paired_column[scale] % 2 else np.inf
            for row in range(size):
                value = x[first + row, column]
                cells[row], below[row] = missing if np.isnan(value) else value, 0
            step = np.uint64(edges.shape[1] // 2)
            while step:
                for row in range(size):
                    edge = edges[scale, below[row] + step - np.uint64(1)]
                    below[row] += step * np.uint64(cells[row] > edge)
                step >>= np.uint64(1)
            for row in range(size):
                bins[scale, row] = below[row]
        for tree in range(len(first_split) - 1):
            at[:] = 0
            for split in range(first_split[tree], first_split[tree + 1]):
                own, last_left = np.uint64(splits[split, 0]), np.uint8(splits[split, 1])
                place, right = np.uint8(splits[split, 2]), np.uint8(splits[split, 3])
                for row in range(size):
                    moves = (at[row] == place) & (bins[own, row] > last_left)
                    at[row] = max(at[row], np.uint8(right * moves))
            first_leaf = np.uint64(first_split[tree] + tree)
            for output in range(n_outputs):
                for row in range(size):
                    sums[output, first + row] += values[output, first_leaf + np.uint64(at[row])]
    return sums
