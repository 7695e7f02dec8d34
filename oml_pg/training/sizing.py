"""How many training rows the time and the memory limit allow."""

from dataclasses import replace

from oml_pg.algorithms.preprocessing.encoders import dense_max_rows
from oml_pg.dataset import USUAL_CELLS, USUAL_ROWS, Shape
from oml_pg.executor import Cluster, Executor
from oml_pg.executor.memory import bytes_for_rows, largest_scale

# Measured: for the most rows that an algorithm takes with categories as indicators.
_DENSE_BYTES = 200e6
_BYTES_AN_OUTPUT, _BYTES_A_ROW = 32, 100
_SECONDS_FOR_THE_USUAL = 32


def rows_within_time(n_features: int, seconds: float | None) -> int:
    """Past the usual sample the rows grow twice as fast, since the search has had its share."""
    scale = 1.0 if seconds is None else seconds / _SECONDS_FOR_THE_USUAL
    scale = max(scale, 2 * scale - 1)
    return int(min(max(1, scale) * USUAL_ROWS, scale * USUAL_CELLS / (n_features + 4)))


def rows_within_memory(wanted: Shape, executor: Executor) -> int:
    """A cluster fits on other hosts, whose memory is not known: it gets the usual sample."""
    is_local = not isinstance(executor, Cluster)
    most = largest_scale(executor.n_workers) if is_local else 1
    wanted = replace(wanted, n_rows=int(wanted.n_rows * min(1, most / wanted.scale)))
    if (room := bytes_for_rows()) is None or not is_local:
        return wanted.n_rows
    copies = _DENSE_BYTES / dense_max_rows(wanted) + _BYTES_AN_OUTPUT * wanted.n_outputs
    return min(wanted.n_rows, int(room / (8 * wanted.n_features + _BYTES_A_ROW + copies)))
