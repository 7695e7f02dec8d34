"""A forecaster's stored rows as lazy frames."""

from numbers import Real

from oml_pg.catalog.origins import visible
from oml_pg.catalog.versions import Version
from oml_pg.db.quoting import float_literal, identifier
from oml_pg.db.session import Session
from oml_pg.errors import invalid_option
from oml_pg.forecasting.intervals import LEVELS
from oml_pg.forecasting.layout import Layout
from oml_pg.frame.dataframe import DataFrame
from oml_pg.frame.relations import query_rows
from oml_pg.frame.sources import source_frame

_NAMES = """
    SELECT quote_ident(schema_name),
           quote_ident(CASE WHEN deployed THEN model ELSE 'oml_v' || id END || '_forecast')
    FROM oml.model_versions WHERE id = %s AND owner = %s::oid
"""


def called(session: Session, version: Version, role: str, level: float) -> DataFrame:
    if not (isinstance(level, Real) and 0 < level <= LEVELS[-1]):
        raise invalid_option("level", f"must be above 0 and at most {LEVELS[-1]}, not {level!r}")
    return _frame(session, f"SELECT * FROM {version.names(role)}({float_literal(level)})")


def scores(session: Session, version: Version, layout: Layout) -> DataFrame:
    keys = (
        f"key[{n}]::{t.sql} AS {identifier(name)}" for n, (name, t) in enumerate(layout.series, 1)
    )
    error = identifier(version.summary.metric.removeprefix("neg_"))
    outputs = ", ".join([*keys, f"amounts[1] AS {error}", "amounts[2] AS seasonal_naive"])
    own = f"(version_id, owner, kind) = ({version.id:d}, {version.owner:d}::oid, 'scores')"
    return _frame(session, f"SELECT {outputs} FROM oml.forecasts WHERE {own} ORDER BY place")


def forecasts_sql(session: Session, version: Version) -> str:
    (parts,) = session.query(_NAMES, [version.id, version.owner])
    return f"SELECT * FROM {'.'.join(map(visible, parts))}(0.9)\nLIMIT 100;"


def _frame(session: Session, query: str) -> DataFrame:
    return source_frame(query_rows(session, f"({query})"))
