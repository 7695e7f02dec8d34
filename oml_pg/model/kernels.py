"""The compiled inner loop of tree evaluation."""

import numba
import numpy as np
from numpy.typing import NDArray

from oml_pg.dataset import Floats

Indices = NDArray[np.uint32]

# Rows step through a tree together, so that the processor overlaps their memory reads.
_BLOCK = 64


@numba.njit(cache=True, nogil=True)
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
