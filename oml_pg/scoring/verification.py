"""Compares a version's SQL with its arrays and with the libraries that fitted it."""

import numpy as np

from oml_pg.dataset import Floats
from oml_pg.db.connection import Connection, as_json
from oml_pg.db.quoting import literal
from oml_pg.errors import MismatchError
from oml_pg.metrics.table import decide
from oml_pg.model.agreement import require_agreement, threshold_rows
from oml_pg.model.graph import evaluate
from oml_pg.model.quantiles import at_level, has_quantiles
from oml_pg.scoring.predictor import Predictor
from oml_pg.scoring.related import require_tables
from oml_pg.scoring.sql.program import Names
from oml_pg.scoring.sql.quantiles import level_arguments


def verify(
    connection: Connection, names: Names, predictor: Predictor, probes: Floats, library: Floats
) -> None:
    """`library` holds the libraries' outputs for `probes`. Raises `MismatchError`."""
    rows = np.vstack([probes, threshold_rows(predictor.graph, probes)])
    in_arrays = evaluate(predictor.graph, rows)
    answers = score_in_sql(connection, names, predictor, rows)
    in_sql = answers[:, -predictor.graph.width :]
    require_agreement(in_sql, in_arrays, "SQL and the arrays")
    require_agreement(in_sql[: len(probes)], library, "SQL and the library")
    require_agreement(in_arrays[: len(probes)], library, "The arrays and the library")
    chosen = decide(in_sql, predictor.threshold, predictor.costs)
    if predictor.target.task.has_classes and (answers[:, 0] - 1 != chosen).any():
        raise MismatchError("SQL and the arrays choose different classes from the same outputs.")
    if has_quantiles(predictor.graph):
        high = score_in_sql(connection, names, predictor, probes, level_arguments(0.9))
        require_agreement(high, evaluate(at_level(predictor.graph, 0.9), probes), "The quantiles")


def verify_related(connection: Connection, names: Names, predictor: Predictor) -> None:
    """The related tables are as the version knows them, and its query of them runs."""
    require_tables(connection, names)
    blank = as_json({feature.column: None for feature in predictor.inputs})
    call = f"SELECT {names('outputs')}({literal(blank)}::jsonb)"
    if connection.execute(call).fetchall() == [(None,)]:
        raise MismatchError("SQL gives no answer for a row that has no related rows.")


def score_in_sql(
    connection: Connection, names: Names, predictor: Predictor, rows: Floats, more: str = ""
) -> Floats:
    """What the version's function gives for rows of features."""
    arguments = []
    for row in rows.tolist():
        pairs = list(zip(predictor.features, row, strict=True))
        numbers = [None if np.isnan(value) else value for f, value in pairs if f.levels is None]
        arguments.append((numbers, [f.level_of(code) for f, code in pairs if f.levels is not None]))
    call = f"SELECT {names('score').replace('%', '%%')}(%s::float8[], %s::text[]{more})"
    return np.array(
        [connection.execute(call, row, binary=True).fetchall()[0][0] for row in arguments]
    )
