"""Validation as the caller lays it down, in place of the usual holdout and folds."""

from dataclasses import dataclass

from oml_pg.dataset import Dataset
from oml_pg.errors import DataError
from oml_pg.executor import Executor
from oml_pg.features.expressions import Feature, feature_sql
from oml_pg.features.target import Target
from oml_pg.frame.canonical import key_text, seeded_hash
from oml_pg.frame.dataframe import find_column
from oml_pg.frame.proxy import Proxy, plan_of
from oml_pg.sampling.matrix import with_validation_rows
from oml_pg.sampling.reading import read_matrix
from oml_pg.sampling.snapshot import open_snapshot


@dataclass(frozen=True)
class Validation:
    """No row is held out: the scores are those of the folds, or of `frame`."""

    n_folds: int | None = None
    frame: Proxy | None = None
    target: str = ""
    """The target's name in `frame`."""


def add_validation_rows(
    dataset: Dataset,
    executor: Executor,
    validation: Validation,
    features: list[Feature],
    target: Target,
) -> Dataset:
    if validation.frame is None:
        return dataset
    rows, columns = plan_of(validation.frame)
    column = find_column(columns, validation.target)
    rows = target.scorable(rows, column)
    order = f"{seeded_hash(key_text([c.value for c in columns]), 'order')}::float8"
    bookkeeping = [target.sql(column), "1::float8", order, "0::float8"]
    expressions = [*feature_sql(features, columns), *bookkeeping]
    with open_snapshot(rows) as snapshot:
        _, positions = read_matrix(snapshot, executor, rows, expressions, dataset.matrix)
    if not len(positions):
        raise DataError("X_valid has no row whose target is known from X. Check y_valid.")
    return with_validation_rows(dataset, positions)
