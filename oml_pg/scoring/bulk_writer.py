"""Scores one shard with the array evaluator and copies the results out. Runs in pool workers."""

from dataclasses import dataclass
from itertools import chain

import numpy as np

from oml_pg.dataset import Floats
from oml_pg.db.connection import Connection
from oml_pg.db.packed import batches, copy_binary, unpack
from oml_pg.metrics.scores import probability_of_actual
from oml_pg.metrics.table import decide
from oml_pg.model.graph import Node, evaluate

_FLOAT = [("length", ">i4"), ("value", ">f8")]
_VERSION = [("version_length", ">i4"), ("version", ">i4")]


@dataclass(frozen=True)
class ShardScorer:
    """A `ShardReader` for queries that give a row's start in COPY's format, and its features."""

    graph: Node
    n_features: int
    threshold: float
    labels: tuple[bytes, ...]
    """Each class as a COPY field. Empty for regression."""
    version: int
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
        """Prediction, probability and version, in as few pieces a row as their widths allow."""
        if self.labels:
            classes = decide(outputs, self.threshold)
            before = [[self.labels[index] for index in classes.tolist()]]
            tail = np.empty(len(outputs), _FLOAT + _VERSION)
            tail["value"] = probability_of_actual(classes.astype(np.float64), outputs)
        else:
            before = []
            tail = np.empty(len(outputs), [*_FLOAT, ("no_probability", ">i4"), *_VERSION])
            tail["value"], tail["no_probability"] = outputs[:, 0], -1
        tail["length"], tail["version_length"], tail["version"] = 8, 4, self.version
        return [*before, tail.view(f"V{tail.itemsize}").tolist()]
