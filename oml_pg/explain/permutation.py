"""How much a saved model's score falls when one column is shuffled."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from oml_pg.dataset import Batch, Floats
from oml_pg.db.binary_rows import pack, unpack
from oml_pg.errors import DataError
from oml_pg.features.expressions import columns_for, feature_sql
from oml_pg.frame.canonical import key_text, seeded_hash
from oml_pg.frame.dataframe import find_column, find_columns
from oml_pg.frame.plan import raw, render
from oml_pg.frame.proxy import Proxy, plan_of
from oml_pg.metrics.table import Metric
from oml_pg.model.graph import evaluate
from oml_pg.scoring.predictor import Predictor

_MAX_ROWS, _MIN_ROWS, _MAX_CELLS = 10_000, 1000, 200_000


def read_sample(predictor: Predictor, frame: Proxy, case_id: Sequence[str], seed: int) -> Batch:
    """Labelled rows in an order that depends on their values and the seed alone."""
    rows, columns = plan_of(frame)
    features, target = predictor.features, predictor.target
    column = find_column(columns, target.column)
    rows = target.scorable(rows, column)
    key = [*find_columns(columns, case_id), *columns_for(features, columns, rows), column]
    order = seeded_hash(key_text([part.value for part in key]), "shuffle", seed)
    query = rows.select(raw(pack([*feature_sql(features, columns, rows), target.sql(column)])))
    n_rows = int(np.clip(_MAX_CELLS // len(features), _MIN_ROWS, _MAX_ROWS))
    if not (found := rows.session.query(render(query.order_by(raw(order)).limit(n_rows)))):
        raise DataError("No row has a target that the model knows. Check y and the filter.")
    matrix = unpack([packed for (packed,) in found], len(features) + 1)
    return Batch(matrix[:, :-1], matrix[:, -1], np.ones(len(matrix)))


def score_drops(
    predictor: Predictor, rows: Batch, metric: Metric, n_shuffles: int, seed: int, n_threads: int
) -> dict[str, Floats]:
    """By column, the fall for each shuffle. The features of one column move together."""
    random = np.random.default_rng(seed)
    shuffles = [random.permutation(len(rows)) for _ in range(n_shuffles)]

    def score(x: Floats) -> float:
        outputs = evaluate(predictor.graph, x)
        return metric.score(rows.y, outputs, rows.weight, predictor.threshold, predictor.costs)

    def drops(column: str) -> Floats:
        moved = np.array([feature.column == column for feature in predictor.features])
        return np.array([intact - score(np.where(moved, rows.x[s], rows.x)) for s in shuffles])

    if np.isnan(intact := score(rows.x)):
        raise DataError(f"These rows leave {metric.name} undefined. Give more, or another metric.")
    columns = list(predictor.columns)
    with ThreadPoolExecutor(n_threads) as threads:
        return dict(zip(columns, threads.map(drops, columns), strict=True))
