"""Where a version came from, and the SQL that scores with it."""

import json
from dataclasses import dataclass
from datetime import datetime

import pandas as pd

from oml_pg.catalog.versions import Version
from oml_pg.db.quoting import literal
from oml_pg.db.session import Session
from oml_pg.errors import NotFoundError
from oml_pg.frame.serialization import FrameSpec
from oml_pg.task import TASKS

# NAME_predict calls the deployed version, so any other needs its own functions.
_ORIGIN = """
    WITH found AS (
        SELECT v.*, j.reads, CASE WHEN v.deployed THEN v.model ELSE 'oml_v' || v.id END AS stem,
               ARRAY(SELECT c ->> 'name' FROM jsonb_array_elements(v.signature -> 'columns') c)
               AS needed
        FROM oml.model_versions v LEFT JOIN oml.jobs j ON (j.id, j.owner) = (v.job_id, v.owner)
        WHERE v.id = %s AND v.owner = %s::oid AND pg_has_role(v.owner, 'USAGE'))
    SELECT created_at, needed, signature ->> 'positive',
           ARRAY[quote_ident(schema_name), quote_ident(stem || '_predict')],
           ARRAY[quote_ident(schema_name), quote_ident(stem || '_probability')],
           ARRAY[quote_ident(schema_name), quote_ident(stem || '_score')],
           (SELECT ARRAY[quote_ident(n.nspname), quote_ident(c.relname)]
            FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
            WHERE (n.nspname, c.relname) = ((reads ->> 'schema')::name, (reads ->> 'table')::name)
              AND c.relpersistence <> 't'
              AND has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')
              AND needed <@ ARRAY(
                  SELECT attname::text COLLATE "default" FROM pg_attribute WHERE attrelid = c.oid))
    FROM found
"""
_HISTORY = """
    SELECT t.trial, extract(epoch FROM t.finished_at - j.started_at)::float8, t.score,
           max(t.score) OVER (ORDER BY t.finished_at, t.trial)
    FROM oml.trials t
    JOIN oml.jobs j ON (j.id, j.owner, j.attempt) = (t.job_id, t.owner, t.attempt)
    WHERE j.id = %s AND j.owner = %s::oid AND t.status = 'succeeded' AND t.score IS NOT NULL
    ORDER BY t.finished_at, t.trial
"""


@dataclass(frozen=True)
class VersionInfo:
    created_at: datetime
    scoring_sql: str


def version_info(session: Session, version: Version) -> VersionInfo:
    found = session.query(_ORIGIN, [version.id, version.owner])
    if not found:
        raise NotFoundError(f"Version {version.number} of {version.model!r} has been dropped.")
    ((created_at, columns, positive, *names),) = found
    predict, probability, score, table = (".".join(map(visible, parts or ())) for parts in names)
    # A bare t would mean the column, in a table that has one of that name.
    row = "t.*" if table else "given"
    task, prediction = TASKS[version.summary.task], f"{predict}({row})"
    answers = [f"{prediction} AS {task.prediction_name}"]
    if task.has_target and task.has_classes:
        asked = f"{prediction}::text" if positive is None else visible(literal(positive))
        answers.append(f"{probability}({row}, {asked}) AS probability")
    if task.gives_score:
        answers.append(f"{score}({row}) AS score")
    listed = ",\n       ".join(answers)
    if table:
        return VersionInfo(
            created_at, f"SELECT {listed},\n       t.*\nFROM {table} AS t\nLIMIT 100;"
        )
    blank = visible(literal(json.dumps(dict.fromkeys(columns), ensure_ascii=False)))
    return VersionInfo(
        created_at,
        f"-- For a table with the model's columns: SELECT {predict}(t.*) FROM your_table AS t;\n"
        "-- For one row, put its values in place of null:\n"
        f"SELECT {listed}\nFROM (VALUES ({blank}::jsonb)) AS t (given);",
    )


def visible(quoted: str) -> str:
    """A quoted name or text, in Unicode escapes where it would not survive copying from a page."""
    if quoted.isprintable():
        return quoted.lstrip()
    doubled = quoted.removeprefix(" E") if quoted.startswith(" E") else quoted.replace("\\", "\\\\")
    return "U&" + "".join(c if c.isprintable() else f"\\+{ord(c):06X}" for c in doubled)


def source_of(session: Session, version: Version) -> FrameSpec | None:
    """What the version was trained on, if that was recorded and this role may see it."""
    query = "SELECT reads FROM oml.jobs WHERE id = %s AND owner = %s::oid"
    return next((reads for (reads,) in session.query(query, [version.job_id, version.owner])), None)


def source_name(session: Session, version: Version) -> str | None:
    """The table or view as `schema.name`. None for a query, and if it is not known."""
    reads = source_of(session, version) or {}
    return f"{reads['schema']}.{reads['table']}" if "table" in reads else None


def score_history(session: Session, version: Version) -> pd.DataFrame:
    found = session.query(_HISTORY, [version.job_id, version.owner])
    return pd.DataFrame(found, columns=["trial", "elapsed", "score", "best_score"])
