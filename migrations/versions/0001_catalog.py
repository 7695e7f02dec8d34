"""The catalog's tables.

Every row has an owner and row-level security. Foreign keys bypass that security, so the owner is
part of every key. The policies are not forced on the catalog's owner, whose pg_dump would fail.
"""

from alembic import op

revision = "0001"
down_revision = None

OWNER = "owner regrole NOT NULL DEFAULT pg_catalog.quote_ident(current_user)::regrole"

TABLES = {
    "jobs": """
        id bigint GENERATED ALWAYS AS IDENTITY,
        kind text NOT NULL,
        schema_name text NOT NULL,
        model text NOT NULL,
        source text NOT NULL,
        options jsonb NOT NULL,
        status text NOT NULL
            CHECK (status IN ('queued', 'running', 'succeeded', 'failed', 'cancelled')),
        attempt integer NOT NULL DEFAULT 0,
        error text,
        created_at timestamptz NOT NULL DEFAULT now(),
        started_at timestamptz,
        finished_at timestamptz,
        lease_ends_at timestamptz,
        is_submitted boolean NOT NULL DEFAULT false,
        created_by text NOT NULL DEFAULT session_user,
        worker text,
        interruptions integer NOT NULL DEFAULT 0,
        reads jsonb,
        schedule jsonb,
        source_rows bigint,
        metric text,
        PRIMARY KEY (id, owner)""",
    "job_messages": """
        job_id bigint NOT NULL,
        id bigint GENERATED ALWAYS AS IDENTITY,
        attempt integer NOT NULL,
        message text NOT NULL,
        said_at timestamptz NOT NULL DEFAULT clock_timestamp(),
        PRIMARY KEY (job_id, owner, id),
        FOREIGN KEY (job_id, owner) REFERENCES oml.jobs ON DELETE CASCADE""",
    "workers": """
        id uuid NOT NULL,
        name text NOT NULL,
        algorithms text[] NOT NULL,
        started_at timestamptz NOT NULL DEFAULT now(),
        seen_at timestamptz NOT NULL DEFAULT now(),
        lease_ends_at timestamptz NOT NULL,
        PRIMARY KEY (id, owner)""",
    "trials": """
        job_id bigint NOT NULL,
        attempt integer NOT NULL,
        trial integer NOT NULL,
        model text NOT NULL,
        algorithm text NOT NULL,
        settings jsonb NOT NULL,
        score float8,
        seconds float8 NOT NULL,
        status text NOT NULL,
        error text,
        training_rows bigint,
        predict_ms float8,
        finished_at timestamptz NOT NULL DEFAULT clock_timestamp(),
        PRIMARY KEY (job_id, owner, attempt, trial),
        FOREIGN KEY (job_id, owner) REFERENCES oml.jobs ON DELETE CASCADE""",
    "models": """
        schema_name text NOT NULL,
        name text NOT NULL,
        last_version integer NOT NULL,
        deployed_before integer[] NOT NULL DEFAULT '{}',
        keep_versions integer NOT NULL DEFAULT 5 CHECK (keep_versions >= 0),
        keep_for interval NOT NULL DEFAULT '30 days' CHECK (keep_for >= '0'),
        created_at timestamptz NOT NULL DEFAULT now(),
        PRIMARY KEY (name, schema_name, owner)""",
    "model_versions": """
        id bigint GENERATED ALWAYS AS IDENTITY,
        schema_name text NOT NULL,
        model text NOT NULL,
        version integer NOT NULL,
        deployed boolean NOT NULL DEFAULT false,
        job_id bigint,
        task text NOT NULL,
        target text NOT NULL,
        algorithm text NOT NULL,
        metric text NOT NULL,
        score float8,
        score_source text NOT NULL,
        metrics jsonb NOT NULL,
        predict_ms float8 NOT NULL,
        details jsonb NOT NULL,
        signature jsonb NOT NULL,
        created_at timestamptz NOT NULL DEFAULT now(),
        retired_at timestamptz,
        PRIMARY KEY (id, owner),
        UNIQUE (model, schema_name, owner, version),
        FOREIGN KEY (model, schema_name, owner) REFERENCES oml.models
            ON UPDATE CASCADE ON DELETE CASCADE,
        FOREIGN KEY (job_id, owner) REFERENCES oml.jobs""",
    "model_blobs": """
        version_id bigint NOT NULL,
        stage text NOT NULL CHECK (stage IN ('final', 'before_refit')),
        blob bytea NOT NULL,
        PRIMARY KEY (version_id, owner, stage),
        FOREIGN KEY (version_id, owner) REFERENCES oml.model_versions ON DELETE CASCADE""",
    "deployments": """
        id bigint GENERATED ALWAYS AS IDENTITY,
        schema_name text NOT NULL,
        model text NOT NULL,
        version integer NOT NULL,
        deployed boolean NOT NULL,
        reason text NOT NULL,
        challenger_score float8,
        incumbent_score float8,
        decided_by text NOT NULL DEFAULT session_user,
        decided_at timestamptz NOT NULL DEFAULT now(),
        PRIMARY KEY (id, owner),
        FOREIGN KEY (model, schema_name, owner) REFERENCES oml.models
            ON UPDATE CASCADE ON DELETE CASCADE""",
    "schedules": """
        schema_name text NOT NULL,
        model text NOT NULL,
        cron text NOT NULL,
        time_zone text NOT NULL,
        next_run_at timestamptz NOT NULL,
        last_run_at timestamptz,
        last_job_id bigint,
        min_new_rows bigint,
        min_drift float8,
        score_table jsonb,
        score_source jsonb,
        source jsonb,
        options jsonb NOT NULL,
        PRIMARY KEY (model, schema_name, owner),
        FOREIGN KEY (model, schema_name, owner) REFERENCES oml.models
            ON UPDATE CASCADE ON DELETE CASCADE""",
    "scratch_models": """
        schema_name text NOT NULL,
        name text NOT NULL CHECK (name ~ '^oml_scratch_[0-9a-f]{32}$'),
        lease_ends_at timestamptz NOT NULL,
        PRIMARY KEY (name, schema_name, owner)""",
    "scratch_tables": """
        schema_name text NOT NULL,
        name text NOT NULL CHECK (name ~ '^oml_scratch_[0-9a-f]{32}$'),
        lease_ends_at timestamptz NOT NULL,
        PRIMARY KEY (name, schema_name, owner)""",
}


def upgrade() -> None:
    for table, columns in TABLES.items():
        op.execute(f"CREATE TABLE oml.{table} (\n        {OWNER},{columns}\n)")
        op.execute(f"ALTER TABLE oml.{table} ENABLE ROW LEVEL SECURITY")
        op.execute(
            f"CREATE POLICY own_rows ON oml.{table} USING (pg_catalog.pg_has_role(owner, 'USAGE'))"
        )
    op.execute(
        "CREATE UNIQUE INDEX one_deployed_version ON oml.model_versions (model, schema_name, owner)"
        " WHERE deployed"
    )
    op.execute("CREATE INDEX running_jobs ON oml.jobs (owner) WHERE status = 'running'")
    op.execute("CREATE INDEX queued_jobs ON oml.jobs (owner, id) WHERE status = 'queued'")
    op.execute("CREATE INDEX open_jobs ON oml.jobs (model) WHERE status IN ('queued', 'running')")
    # PostgreSQL's compression is slow, and gains little on floating-point weights.
    op.execute("ALTER TABLE oml.model_blobs ALTER blob SET STORAGE EXTERNAL")
    op.execute(
        "CREATE TYPE oml.feature_drift AS (feature text, psi float8, null_rate float8,"
        " training_null_rate float8, new_level_rate float8, training_new_level_rate float8,"
        " out_of_range_rate float8, n_rows bigint)"
    )
