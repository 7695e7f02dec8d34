"""Scores one shard with the array evaluator and copies the results out. Runs in pool workers."""

from dataclasses import dataclass
from itertools import chain

import numpy as np

from oml_pg.dataset import Floats
from oml_pg.db.binary_rows import batches, copy_binary, unpack
from oml_pg.db.connection import Connection
from oml_pg.metrics.decision import CostMatrix
from oml_pg.metrics.scores import probability_of_actual
from oml_pg.metrics.table import decide
from oml_pg.model.graph import Node, evaluate

_FLOAT = [("length", ">i4"), ("value", ">f8")]


@dataclass(frozen=True)
class ShardScorer:
    """A `ShardReader` for queries that give a row's start in COPY's format, and its features."""

    graph: Node
    n_features: int
    threshold: float
    costs: CostMatrix
    labels: tuple[bytes, ...]
    """Each class as a COPY field. Empty for regression."""
    columns: tuple[str, ...]
    """The meanings of the result's columns, as oml.score_columns has them."""
    run: bytes
    """The version and the time, as COPY fields."""
    table: str

    def __call__(self, connection: Connection, query: str, number: int) -> int:
        n_rows = 0
        for batch in batches(connection, query, self.n_features):
            starts, packed = [row[0] for row in batch], [row[1] for row in batch]
            outputs = evaluate(self.graph, unpack(packed, self.n_features))
            rows = zip(starts, *self._result_fields(outputs), strict=True)
            copy_binary(connection, self.table, chain.from_iterable(rows))
            n_rows += len(batch)
        return n_rows

    def _result_fields(self, outputs: Floats) -> list[list[bytes]]:
        """The columns of oml.score_columns, in as few pieces a row as their widths allow."""
        before, numbers = [], [outputs[:, -1]]
        if self.labels:
            classes = decide(outputs, self.threshold, self.costs)
            before = [[self.labels[index] for index in classes.tolist()]]
            confidence = probability_of_actual(classes.astype(np.float64), outputs)
            known = {"positive": numbers[0], "score": numbers[0], "confidence": confidence}
            numbers = [known[meaning] for meaning in self.columns if meaning in known]
        layout = [("numbers", _FLOAT, (len(numbers),)), ("run", f"V{len(self.run)}")]
        tail = np.empty(len(outputs), layout)
        tail["numbers"]["length"], tail["numbers"]["value"] = 8, np.column_stack(numbers)
        tail["run"] = np.void(self.run)
        return [*before, tail.view(f"V{tail.itemsize}").tolist()]
