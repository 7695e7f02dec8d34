"""SQL for the distance from a row to the centroid of its cluster."""

from collections.abc import Sequence

import numpy as np

from oml_pg.dataset import LARGEST_INPUT, Floats
from oml_pg.db.quoting import float_literal, literal
from oml_pg.features.expressions import feature_sql
from oml_pg.frame.plan import Column
from oml_pg.model.operators import Lookup, Standardize
from oml_pg.model.pivots import Distances
from oml_pg.scoring.predictor import Predictor
from oml_pg.scoring.sql.program import chain


def squared_distance_sql(predictor: Predictor, columns: Sequence[Column], cluster: str) -> str:
    """`cluster` is SQL for the row's cluster, and is repeated for every feature."""
    (node,) = (n for n in predictor.graph.nodes() if isinstance(n.operator, Distances))
    assert isinstance(node.operator, Distances)
    parts = np.hsplit(node.operator.pivots, np.cumsum([one.width for one in node.inputs])[:-1])
    terms, largest = [], float_literal(LARGEST_INPUT)
    for value, source, centroids in zip(
        feature_sql(predictor.features, columns), node.inputs, parts, strict=True
    ):
        if isinstance(encoder := source.operator, Lookup):
            by_code = Distances(centroids).apply(encoder.table)
            code = f"coalesce({value}, {len(by_code) - 1})::integer + 1"
            terms.append(f"{_array(by_code)}[{code}][{cluster}]")
        else:
            assert isinstance(encoder, Standardize)
            center, factor = map(float_literal, (encoder.center[0], encoder.factor[0]))
            scaled = f"({value} - {center}) * {factor}"
            known = f"CASE WHEN abs({value}) <= {largest} THEN {scaled} ELSE 0 END"
            terms.append(f"power({known} - {_array(centroids[:, 0])}[{cluster}], 2)")
    return chain("+", terms)


def _array(values: Floats) -> str:
    return f"({literal(str(values.tolist()).replace('[', '{').replace(']', '}'))}::float8[])"
