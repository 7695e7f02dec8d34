"""What a version records about the rows that it learned from."""

from typing import Any

import numpy as np

from oml_pg.db.connection import fetch_row
from oml_pg.features.drift import training_bins
from oml_pg.frame.plan import Rows, raw, render
from oml_pg.training.data import Prepared

_BINNED_ROWS, _BINNED_CELLS = 50_000, 1_000_000


def source_details(prepared: Prepared) -> dict[str, Any]:
    dataset, features = prepared.dataset, prepared.selection.features
    n_rows = dataset.shape.n_rows
    n_binned = min(n_rows, _BINNED_ROWS, max(5000, _BINNED_CELLS // len(features)))
    # Not the first rows: the levels were chosen on those, so too few of their values would be new.
    rows = dataset.take(np.sort(np.random.default_rng(0).choice(n_rows, n_binned, replace=False)))
    # The weights undo the sampling by class. A user's own would not do: drift counts rows.
    weight = rows.weight
    if prepared.plan.weight:
        classes = (rows.y if dataset.shape.n_classes else np.zeros(len(rows))).astype(np.intp)
        weight = np.asarray(prepared.stats.class_rows)[classes] / np.bincount(classes)[classes]
    return {
        "bins": training_bins(features, rows.x, weight),
        "row_security_active": prepared.row_security_active,
    }


def has_row_security(rows: Rows) -> bool:
    """Whether policies limit what this role sees of any table that the source reads."""
    with rows.session.transaction() as connection:
        # Planning locks every such table, also behind a view or in a query.
        connection.execute(render(rows.select(raw("1")).limit(0)))
        (found,) = fetch_row(
            connection,
            "SELECT bool_or(pg_catalog.row_security_active(relation)) FROM pg_catalog.pg_locks"
            " WHERE pid = pg_catalog.pg_backend_pid()",
        )
    return bool(found)
