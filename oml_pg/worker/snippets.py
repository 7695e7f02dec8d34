"""The Python and the SQL that repeat a training job."""

import os
from dataclasses import dataclass, fields
from pprint import pformat
from typing import Any

from oml_pg.catalog.records import JobRecord
from oml_pg.db.connection import as_json
from oml_pg.db.quoting import identifier, literal
from oml_pg.db.session import Session
from oml_pg.errors import OptionError
from oml_pg.forecast_options import ForecastOptions
from oml_pg.frame.serialization import frame_from
from oml_pg.options import TrainOptions
from oml_pg.outcomes.definition import Outcome
from oml_pg.task import FORECAST

_DEFAULTS = {field.name: field.default for field in fields(TrainOptions)}
_FORECAST_DEFAULTS = {field.name: field.default for field in fields(ForecastOptions)}
_NOT_OPTIONS = ("target", "name", "schema", "parallel", "deploy")
_ADDS_A_VERSION = "This adds a version to the model. Queries keep theirs until you deploy it."


@dataclass(frozen=True)
class Code:
    python: str
    sql: str
    options: dict[str, Any]
    """Those that both set, beside the target, the name and `deploy`."""


def repeating_code(session: Session, job: JobRecord) -> Code:
    if job.kind != "train":
        raise OptionError(
            "This did not come from an experiment in this database, so there is none to repeat."
        )
    if (reads := job.reads) is None:
        raise OptionError(
            "The rows were pushed from a Python process, and ended with it. Store them with "
            "oml.create to make an experiment that can be repeated."
        )
    defaults = _FORECAST_DEFAULTS if _function(job) == "forecast" else _DEFAULTS
    options = {
        name: value
        for name in defaults
        if name not in _NOT_OPTIONS
        and (value := job.options.get(name)) is not None
        and value not in ([], {}, defaults[name])
    }
    if "outcome" in options:
        options["outcome"] = Outcome.parse(options["outcome"]).to_json()
    if "table" in reads and not reads.get("upper_case"):
        sync = f"schema={reads['schema']!r}, table={reads['table']!r}"
        source, preamble = identifier(reads["schema"], reads["table"]), ""
    else:
        query = reads.get("query") or frame_from(session, reads).sql
        sync, source = f"query={query!r}", identifier(job.schema_name, f"{job.model}_source")
        preamble = f"CREATE OR REPLACE VIEW {source} AS\n{query};\n\n"
        options |= _for_hidden_columns(reads, options) if defaults is _DEFAULTS else {}
    asked = options | {"deploy": False}
    python = f"import oml_pg as oml\n\n{_connecting(session)}\n{_python(job, sync, asked)}"
    return Code(python, preamble + _sql(job, source, asked), options)


def _connecting(session: Session) -> str:
    """As this session did, but with no password."""
    dsn, lacks_secret = session.address.without_secrets
    if session.is_local:
        home = "  # With the same OML_PG_HOME." if "OML_PG_HOME" in os.environ else ""
        return f"oml.connect(local=True){home}"
    if not dsn or (lacks_secret and session.address.conninfo == os.environ.get("OML_PG_DSN")):
        return "oml.connect()  # Reads OML_PG_DSN, or else libpq's PG* variables."
    return f"oml.connect({dsn!r})" + "  # Give the password in PGPASSWORD." * lacks_secret


def _function(job: JobRecord) -> str:
    return "forecast" if job.options.get("task") == FORECAST.name else "train"


def _for_hidden_columns(reads: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    """A frame's query also gives the source's key, which must not become a feature."""
    key = reads.get("key", [])
    if "case_id" not in options:
        return {"case_id": key} if key else {}
    hidden = [name for name in key if name in reads["extra"] and name not in options["case_id"]]
    return {"roles": options.get("roles", {}) | dict.fromkeys(hidden, "ignore")} if hidden else {}


def _python(job: JobRecord, sync: str, options: dict[str, Any]) -> str:
    named: dict[str, Any] = {"name": job.model, "schema": job.schema_name} | options
    outcome = named.pop("outcome", None)
    target = _outcome_call(outcome) if outcome else repr(job.options["target"] or None)
    keywords = f"    target={target},\n" + "".join(
        f"    {name}={pformat(value, compact=True, sort_dicts=False)},\n"
        for name, value in named.items()
    )
    training = f"# {_ADDS_A_VERSION}\nmodel = oml.{_function(job)}(\n    data,\n{keywords})\n"
    return f"data = oml.sync({sync})\n{training}"


def _outcome_call(outcome: dict[str, Any]) -> str:
    given = dict(outcome)
    schema, table, query = (given.pop(name, None) for name in ("schema", "table", "query"))
    events = f"query={query!r}" if query else f"schema={schema!r}, table={table!r}"
    keywords = "".join(f", {name}={value!r}" for name, value in given.items())
    return f"oml.outcome(oml.sync({events}){keywords})"


def _sql(job: JobRecord, source: str, options: dict[str, Any]) -> str:
    target = None if "outcome" in options else job.options["target"] or None
    arguments = [
        literal(job.model),
        literal(source),
        f"target => {literal(target)}",
        f"schema_name => {literal(job.schema_name)}",
        f"options => {literal(as_json(options))}",
    ]
    return (
        f"-- {_ADDS_A_VERSION}\nCALL oml.{_function(job)}(\n    "
        + ",\n    ".join(map(str.strip, arguments))
        + "\n);\n"
    )
