"""Models, their versions and their blobs."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, fields, replace
from numbers import Integral
from typing import TYPE_CHECKING, Any, cast

import pandas as pd
import psycopg

from oml_pg.catalog.runs import Run
from oml_pg.db.connection import Connection, as_json, error_from, fetch_row
from oml_pg.db.install import require_catalog
from oml_pg.db.leases import Lease
from oml_pg.db.quoting import check_name
from oml_pg.db.session import Session
from oml_pg.errors import FormatError, Message, NotFoundError, OptionError, suggest
from oml_pg.features.expressions import accepted_groups, accepted_types, by_column
from oml_pg.features.target import Target
from oml_pg.frame.fetch import fetch_table
from oml_pg.frame.types import ColumnType
from oml_pg.scoring.predictor import Predictor
from oml_pg.scoring.queries import Scorer
from oml_pg.scoring.sql.program import Names
from oml_pg.task import TASKS

if TYPE_CHECKING:
    from oml_pg.catalog.details import Details

# The catalog's owner is exempt from its row-level security.
_OURS = "pg_catalog.pg_has_role(owner, 'USAGE')"


@dataclass(frozen=True)
class Summary:
    """What training found out about a version."""

    task: str
    target: str
    algorithm: str
    metric: str
    score: float | None
    score_source: str
    metrics: dict[str, float | None]
    predict_ms: float
    details: "Details"


@dataclass(frozen=True)
class Version:
    id: int
    owner: int
    schema: str
    model: str
    number: int
    job_id: int | None
    summary: Summary

    @property
    def names(self) -> Names:
        return Names(self.schema, self.id)

    @property
    def series(self) -> int:
        """The last version up to this one that was deployed without passing the gate."""
        return self.summary.details.get("series", self.number)


_SUMMARY_COLUMNS = ", ".join(field.name for field in fields(Summary))


def add_version(
    connection: Connection,
    run: Run,
    summary: Summary,
    signature: dict[str, Any],
    blobs: dict[str, bytes],
) -> Version:
    """Locks the model's row until the transaction ends, so that versions are added in turn."""
    number, owner = fetch_row(
        connection,
        "INSERT INTO oml.models AS m (schema_name, name, last_version) VALUES (%s, %s, 1)"
        " ON CONFLICT (name, schema_name, owner) DO UPDATE SET last_version = m.last_version + 1"
        " RETURNING last_version, owner::oid",
        [run.schema, run.model],
    )
    connection.execute(
        "SELECT oml.require_same_use(%s, %s, %s)", [run.schema, run.model, summary.task]
    )
    values = [
        as_json(v) if isinstance(v, dict) else v for v in (signature, *asdict(summary).values())
    ]
    (version_id,) = fetch_row(
        connection,
        "INSERT INTO oml.model_versions"
        f" (schema_name, model, version, job_id, signature, {_SUMMARY_COLUMNS})"
        f" VALUES (%s, %s, %s, %s{', %s' * len(values)}) RETURNING id",
        [run.schema, run.model, number, run.job_id, *values],
    )
    for stage, blob in blobs.items():
        connection.execute(
            "INSERT INTO oml.model_blobs (version_id, stage, blob) VALUES (%s, %s, %b)",
            [version_id, stage, blob],
        )
    return Version(version_id, owner, run.schema, run.model, number, run.job_id, summary)


def signature_of(predictor: Predictor) -> dict[str, Any]:
    """What the routines in `sql/` need to know of a version, whose blob they cannot read."""

    def described(name: str, its_type: ColumnType) -> dict[str, Any]:
        return {"name": name, "type_schema": its_type.schema, "type_name": its_type.name}

    target, features = predictor.target, predictor.inputs
    columns = [
        described(own[0].stored_as or name, own[0].type)
        | {"groups": accepted_groups(own), "types": accepted_types(own[0].type)}
        for name, own in by_column(features).items()
    ]
    # A proxy that showed the features' names in upper case showed the target's so too.
    upper_case = any(feature.stored_as for feature in features)
    target_name = target.column.lower() if upper_case and target.column.isupper() else target.column
    return {
        "columns": columns,
        "target": described(target_name, target.type),
        "positive": target.positive,
        "placeholders": target.placeholders,
        "upper_case": upper_case,
    } | _related_signature(predictor)


def _related_signature(predictor: Predictor) -> dict[str, Any]:
    if not predictor.related:
        return {}
    tables = [
        {"schema": schema, "table": table, "columns": [column.name for column in columns]}
        for (schema, table), columns in predictor.related.tables.items()
    ]
    return {"related": {"tables": tables, "takes_time": predictor.takes_time}}


def deployed_version(connection: Connection, schema: str, model: str) -> Version | None:
    """Of the calling role's own model."""
    return _select(
        connection,
        "oml.model_versions WHERE (schema_name, model, owner) = (%s, %s, oml.current_owner())"
        " AND deployed",
        [schema, model],
    )


def deployed_target(session: Session, schema: str, model: str, column: str) -> Target | None:
    """How the deployed version reads its target, if that is this column."""
    # A damaged version must not keep another from replacing it.
    with session.connection() as connection, suppress(FormatError, NotFoundError):
        version = deployed_version(connection, schema, model)
        if version and version.summary.target == column and TASKS[version.summary.task].scores_rows:
            return load_predictor(connection, version).target
    return None


def first_of_series(connection: Connection, version: Version) -> Version | None:
    """The oldest of the versions that the gate has let follow each other up to this one."""
    return _select(
        connection,
        "oml.model_versions WHERE (schema_name, model, owner::oid) = (%s, %s, %s::oid)"
        " AND coalesce(details ->> 'series', version::text) = %s AND version < %s"
        " ORDER BY version LIMIT 1",
        [version.schema, version.model, version.owner, str(version.series), version.number],
    )


def record_decision(
    connection: Connection, version: Version, deploy: bool, reason: str
) -> tuple[bool, str]:
    """Gives what was done and why: a version that would break a view is kept, but not deployed."""
    if deploy:
        try:
            with connection.transaction():
                connection.execute(
                    "SELECT oml.deploy_version(oml.lock_model(%s, %s, %s::oid), %s, %s)",
                    [version.schema, version.model, version.owner, version.number, reason],
                )
            return True, reason
        except psycopg.errors.DependentObjectsStillExist as error:
            reason = f"{error.diag.message_primary}."
    connection.execute(
        "INSERT INTO oml.deployments (schema_name, model, version, deployed, reason)"
        " VALUES (%s, %s, %s, false, %s)",
        [version.schema, version.model, version.number, reason],
    )
    return False, reason


def record_scores(connection: Connection, version: Version, *scores: float | None) -> None:
    """Adds the challenger's and the incumbent's score to the decision about a new version."""
    connection.execute(
        "UPDATE oml.deployments SET challenger_score = %s, incumbent_score = %s"
        " WHERE (schema_name, model, version, owner::oid) = (%s, %s, %s, %s::oid)",
        [*scores, version.schema, version.model, version.number, version.owner],
    )


def deploy_rule(
    session: Session, of: Version, number: int | None, rule: dict[str, Any], reason: str | None
) -> int:
    """Gives the number of the copy. `number` is None for whichever version is deployed by then."""
    query = "SELECT oml.deploy_rule(oml.own_model(%s, %s), %s::integer, %s::jsonb, %s)"
    with session.transaction() as connection:
        try:
            arguments = [of.model, of.schema, number, as_json(rule), reason]
            return int(fetch_row(connection, query, arguments)[0])
        except (psycopg.errors.WrongObjectType, psycopg.errors.FeatureNotSupported) as error:
            raise error_from(error, OptionError) from None


def is_deployed(session: Session, version: Version) -> bool:
    query = "SELECT 1 FROM oml.model_versions WHERE id = %s AND owner = %s::oid AND deployed"
    return bool(session.query(query, [version.id, version.owner]))


def hold_reason(session: Session, version: Version) -> str | None:
    query = "SELECT oml.hold_reason(v) FROM oml.model_versions v WHERE id = %s AND owner = %s::oid"
    return next((reason for (reason,) in session.query(query, [version.id, version.owner])), None)


def find_version(session: Session, model: str, number: int | None, schema: str | None) -> Version:
    """The deployed version, or the one with that number."""
    if isinstance(number, bool) or not isinstance(number, Integral | None):
        raise OptionError(f"A version is a whole number, not {number!r}.")
    with _looking_up(session, model) as connection:
        source = "oml.find_version(oml.find_model(%s, %s), %s::integer)"
        return cast(Version, _select(connection, source, [model, schema, number]))


def find_schema(session: Session, model: str, schema: str | None) -> str:
    with _looking_up(session, model) as connection:
        query = "SELECT schema_name FROM oml.find_model(%s, %s)"
        return str(fetch_row(connection, query, [model, schema])[0])


def load_blob(connection: Connection, version: Version, stage: str) -> bytes:
    """A version that was not refitted has only its final stage."""
    found = connection.execute(
        "SELECT blob FROM oml.model_blobs WHERE version_id = %s AND owner = %s::oid"
        " ORDER BY stage <> %s LIMIT 1",
        [version.id, version.owner, stage],
        binary=True,
    ).fetchone()
    if found is None:
        raise NotFoundError(f"Version {version.number} of {version.model!r} has been dropped.")
    return bytes(found[0])


def load_predictor(connection: Connection, version: Version, stage: str = "final") -> Predictor:
    if not TASKS[version.summary.task].scores_rows:
        raise OptionError(
            f"The model {version.model!r} forecasts series, and scores no rows.",
            "Read its forecasts, and compare earlier ones with what came by vs_actual.",
        )
    predictor = Predictor.from_blob(
        load_blob(connection, version, stage), TASKS[version.summary.task]
    )
    # SQL cannot write a blob, so a copy that `oml.set_threshold` made has its original's.
    decision = version.summary.details.get("decision")
    return replace(predictor, threshold=float(decision["threshold"])) if decision else predictor


def load_scorer(session: Session, version: Version, *held: Lease) -> Scorer:
    with session.connection() as connection:
        return Scorer(session, version.names, load_predictor(connection, version), held)


def list_versions(session: Session) -> pd.DataFrame:
    require_catalog(session)
    return fetch_table(
        session,
        "SELECT schema_name, model, version, deployed, target, algorithm, metric, score,"
        " created_at, oml.hold_reason(v) AS held_back,"
        " oml.baseline_warning(v) AS baseline_warning FROM oml.model_versions v"
        f" WHERE {_OURS} ORDER BY 1, 2, 3",
    )


def rename_model(session: Session, version: Version, name: str) -> Version:
    session.query("SELECT oml.rename_model(%s, %s, %s)", [version.schema, version.model, name])
    return replace(version, model=name)


@contextmanager
def _looking_up(session: Session, model: str) -> Iterator[Connection]:
    """Gives the refusals of `oml.find_model` and `oml.find_version` in Python's terms."""
    check_name(model)
    require_catalog(session)
    with session.connection() as connection:
        try:
            yield connection
        except psycopg.errors.UndefinedObject as error:
            listed = connection.execute(f"SELECT name FROM oml.models WHERE {_OURS} ORDER BY 1")
            names = [name for (name,) in listed]
            refusal = error_from(error, NotFoundError)
            if model in names:
                raise refusal from None
            remedy = suggest(model, names) if names else Message("Train one with {train:call}.")
            raise NotFoundError(refusal.cause, remedy) from None
        except psycopg.errors.AmbiguousParameter as error:
            raise error_from(error, OptionError) from None


def _select(connection: Connection, source: str, parameters: list[object]) -> Version | None:
    row = connection.execute(
        f"SELECT id, owner::oid, schema_name, model, version, job_id, {_SUMMARY_COLUMNS}"
        f" FROM {source}",
        parameters,
        binary=True,
    ).fetchone()
    if row is None:
        return None
    version_id, owner, schema, model, number, job_id, *summary = row
    return Version(version_id, owner, schema, model, number, job_id, Summary(*summary))
