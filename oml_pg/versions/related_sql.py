"""A version's features from related tables, as queries for those who want only the features."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import pandas as pd

from oml_pg.catalog.origins import source_of
from oml_pg.catalog.versions import Version
from oml_pg.db.quoting import identifier
from oml_pg.db.session import Session
from oml_pg.errors import DatabaseError, DataError, Message, NotFoundError, OptionError
from oml_pg.features.relational.definitions import RelatedFeatures
from oml_pg.features.relational.tables import select_sql
from oml_pg.frame.plan import Column, Rows
from oml_pg.frame.proxy import plan_of
from oml_pg.frame.serialization import frame_from
from oml_pg.sampling.related import row_columns
from oml_pg.scoring.predictor import Predictor

_STAND_IN = "cases"


def features_sql(session: Session, version: Version, predictor: Predictor) -> str:
    if not predictor.related:
        raise OptionError(
            f"Version {version.number} of {version.model!r} has no features from related tables.",
            Message("Train it with {related=}.", related=True),
        )
    return _query(predictor.related, *_cases(session, version, predictor.related))


def describe_related(session: Session, version: Version, predictor: Predictor) -> pd.DataFrame:
    """Each `sql` gives one feature, beside the keys and the time."""
    found = []
    if related := predictor.related:
        rows, columns = _cases(session, version, related)
        keys = row_columns(related, rows, columns)
        importance = dict(predictor.ranking)
        found = [
            (one.name, one.description, one.path, _query(related.keeping([one.name]), rows, keys))
            for one in sorted(related.features, key=lambda one: -importance.get(one.name, 0))
        ]
    return pd.DataFrame(found, columns=["feature", "description", "path", "sql"])


def _cases(
    session: Session, version: Version, related: RelatedFeatures
) -> tuple[Rows, Sequence[Column]]:
    """The source, or a stand-in if that is gone or was never here."""
    with suppress(NotFoundError, DataError, DatabaseError):
        if spec := source_of(session, version):
            rows, columns = plan_of(frame_from(session, spec))
            hidden = [key for key in row_columns(related, rows, columns) if key not in columns]
            return rows, [*hidden, *columns]
    needed = tuple(Column.of_source(column.name, column.type) for column in related.row_columns)
    return Rows(session, _STAND_IN, needed, tuple(column.name for column in needed)), needed


def _query(related: RelatedFeatures, rows: Rows, columns: Sequence[Column]) -> str:
    found = zip(row_columns(related, rows, columns), related.row_columns, strict=True)
    rows = replace(rows, source_columns=tuple(column.called(own.name) for column, own in found))
    query = select_sql(related, rows, columns)
    if rows.source != _STAND_IN:
        return query
    blank = ", ".join(f"NULL::{c.type.sql} AS {identifier(c.name)}" for c in rows.source_columns)
    return f"-- Select your own rows here:\nWITH {_STAND_IN} AS (SELECT {blank})\n{query}"
