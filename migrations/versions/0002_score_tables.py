"""Which tables hold which model's scores. sql/score_tables.sql says how a row finds its table."""

from alembic import op

revision = "0002"
down_revision = "0001"

# No foreign key: a model that is dropped and trained again keeps its tables.
# A marker is unique across roles, so that no role can claim another's.
# `source` is the table or view that was last scored.
TABLE = """CREATE TABLE oml.score_tables (
        owner regrole NOT NULL DEFAULT pg_catalog.quote_ident(current_user)::regrole,
        marker text NOT NULL UNIQUE
            DEFAULT 'oml_scores_' || replace(gen_random_uuid()::text, '-', ''),
        schema_name text NOT NULL,
        model text NOT NULL,
        columns text[] NOT NULL DEFAULT '{}',
        key text[] NOT NULL DEFAULT '{}',
        is_appended boolean NOT NULL DEFAULT false,
        written_at timestamptz NOT NULL DEFAULT now(),
        unmarked_table jsonb,
        source jsonb,
        PRIMARY KEY (marker, owner)
)"""

# The catalog's owner may not own these tables, so oml.upgrade_score_tables marks them later.
EARLIER_TABLES = """
    INSERT INTO oml.score_tables (owner, schema_name, model, written_at, unmarked_table)
    SELECT DISTINCT ON (j.owner, c.oid) j.owner, j.schema_name, j.model, j.finished_at,
           pg_catalog.jsonb_build_object('schema', n.nspname, 'table', c.relname, 'job', j.id)
    FROM oml.jobs j
    JOIN pg_catalog.pg_namespace n ON n.nspname::text = j.options ->> 'schema'
    JOIN pg_catalog.pg_class c ON (c.relnamespace, c.relname::text) = (n.oid, j.options ->> 'table')
    WHERE j.kind = 'apply' AND j.status = 'succeeded' AND j.finished_at IS NOT NULL
    ORDER BY j.owner, c.oid, j.finished_at DESC"""

# A model has one schedule that retrains it, with no scores_into, and one for each table that it
# scores into. `performance` holds the arguments of oml.performance by which `min_drop` is judged.
SCHEDULES = """ALTER TABLE oml.schedules
        ADD kind text NOT NULL DEFAULT 'train' CHECK (kind IN ('train', 'apply')),
        ADD scores_into text NOT NULL DEFAULT '',
        ADD min_drop float8,
        ADD performance jsonb,
        ADD CHECK ((kind = 'train') = (scores_into = '')),
        DROP CONSTRAINT schedules_pkey,
        ADD PRIMARY KEY (model, schema_name, owner, scores_into)"""

# A row for each series. A forecast has a run for each period from which it was made. The kind
# `actual` has the values that came since, and `scores` the last backtest's errors.
FORECASTS = """CREATE TABLE oml.forecasts (
        owner regrole NOT NULL DEFAULT pg_catalog.quote_ident(current_user)::regrole,
        version_id bigint NOT NULL,
        kind text NOT NULL CHECK (kind IN ('forecast', 'actual', 'scores')),
        run integer NOT NULL,
        place integer NOT NULL,
        origin float8,
        made_at timestamptz NOT NULL DEFAULT now(),
        lowest float8,
        key text[] NOT NULL,
        times float8[] NOT NULL,
        amounts float8[] NOT NULL,
        below float8[] NOT NULL,
        above float8[] NOT NULL,
        PRIMARY KEY (version_id, owner, kind, run, place),
        FOREIGN KEY (version_id, owner) REFERENCES oml.model_versions ON DELETE CASCADE
)"""


def upgrade() -> None:
    # A failure's cause, option and remedy, as oml_pg.errors.Error.as_data gives them.
    op.execute("ALTER TABLE oml.jobs ADD error_data jsonb")
    op.execute(TABLE)
    op.execute(FORECASTS)
    for table in ("oml.score_tables", "oml.forecasts"):
        op.execute(f"ALTER TABLE {table} ENABLE ROW LEVEL SECURITY")
        op.execute(
            f"CREATE POLICY own_rows ON {table} USING (pg_catalog.pg_has_role(owner, 'USAGE'))"
        )
    op.execute(EARLIER_TABLES)
    op.execute(SCHEDULES)
