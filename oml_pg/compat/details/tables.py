"""What details are made from, and how they are kept in a version's JSON."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from oml_pg.algorithms.space import Settings
from oml_pg.dataset import Batch
from oml_pg.scoring.predictor import Predictor
from oml_pg.training.data import Prepared

Tables = dict[str, pd.DataFrame]

ATTRIBUTE = ("ATTRIBUTE_NAME", "ATTRIBUTE_SUBNAME", "ATTRIBUTE_VALUE")


@dataclass(frozen=True)
class Trained:
    predictor: Predictor
    rows: Batch
    settings: Settings
    prepared: Prepared


def table(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> pd.DataFrame:
    return pd.DataFrame(list(rows), columns=list(columns))


def to_json(tables: Tables) -> list[Any]:
    """Lists throughout, because jsonb does not keep the order of keys."""
    return [
        [name, [[column, str(values.dtype), _cells(values)] for column, values in frame.items()]]
        for name, frame in tables.items()
    ]


def _cells(values: "pd.Series[Any]") -> list[Any]:
    return [None if pd.isna(v) or v in (np.inf, -np.inf) else v for v in values.tolist()]


def from_json(stored: list[Any]) -> Tables:
    return {
        name: pd.DataFrame(
            {column: pd.Series(cells, dtype=kind) for column, kind, cells in columns}
        )
        for name, columns in stored
    }
