"""How many training rows fit under the memory limit."""

from oml_pg.algorithms.preprocessing.encoders import dense_max_rows
from oml_pg.dataset import Shape
from oml_pg.executor import Cluster, Executor
from oml_pg.executor.memory import bytes_for_rows

# Measured: for the most rows that an algorithm takes with categories as indicators.
_DENSE_BYTES = 200e6
_BYTES_AN_OUTPUT, _BYTES_A_ROW = 32, 100


def rows_within_memory(wanted: Shape, executor: Executor) -> int:
    """A cluster fits on other hosts, so this process's limit says nothing about it."""
    room = bytes_for_rows()
    if room is None or isinstance(executor, Cluster):
        return wanted.n_rows
    copies = _DENSE_BYTES / dense_max_rows(wanted) + _BYTES_AN_OUTPUT * wanted.n_outputs
    return min(wanted.n_rows, int(room / (8 * wanted.n_features + _BYTES_A_ROW + copies)))
