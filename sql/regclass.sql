-- The routines that take a source, for one that is written as 'customers'::regclass or as an oid.
-- A bare constant goes to the form with text.

CREATE OR REPLACE PROCEDURE oml.train(
    model text, source regclass, target text DEFAULT NULL, case_id text DEFAULT NULL,
    time_budget float8 DEFAULT NULL, options jsonb DEFAULT '{}', schema_name text DEFAULT NULL
) LANGUAGE plpgsql AS $$
BEGIN
    CALL oml.train($1, $2::pg_catalog.text, $3, $4, $5, $6, $7);
END
$$;

CREATE OR REPLACE FUNCTION oml.submit(
    model text, source regclass, target text DEFAULT NULL, case_id text DEFAULT NULL,
    time_budget float8 DEFAULT NULL, options jsonb DEFAULT '{}', schema_name text DEFAULT NULL
) RETURNS bigint LANGUAGE sql AS $$
    SELECT oml.submit($1, $2::pg_catalog.text, $3, $4, $5, $6, $7)
$$;

CREATE OR REPLACE PROCEDURE oml.apply(
    model text, source regclass, destination text, case_id text DEFAULT NULL, replace boolean DEFAULT false,
    version integer DEFAULT NULL, schema_name text DEFAULT NULL, append boolean DEFAULT false,
    at anycompatible DEFAULT NULL::text
) LANGUAGE sql AS $$
    CALL oml.apply($1, $2::pg_catalog.text, $3, $4, $5, $6, $7, $8, $9)
$$;

CREATE OR REPLACE FUNCTION oml.submit_apply(
    model text, source regclass, destination text, case_id text DEFAULT NULL, replace boolean DEFAULT false,
    version integer DEFAULT NULL, schema_name text DEFAULT NULL, append boolean DEFAULT false,
    at anycompatible DEFAULT NULL::text
) RETURNS bigint LANGUAGE sql AS $$
    SELECT oml.submit_apply($1, $2::pg_catalog.text, $3, $4, $5, $6, $7, $8, $9)
$$;

CREATE OR REPLACE FUNCTION oml.evaluate(
    model text, source regclass, version integer DEFAULT NULL, schema_name text DEFAULT NULL
) RETURNS TABLE (metric text, value float8) LANGUAGE sql STABLE AS $$
    SELECT * FROM oml.evaluate($1, $2::pg_catalog.text, $3, $4)
$$;

CREATE OR REPLACE FUNCTION oml.drift(
    model text, source regclass, max_rows bigint DEFAULT 100000, version integer DEFAULT NULL,
    schema_name text DEFAULT NULL
) RETURNS SETOF oml.feature_drift LANGUAGE sql STABLE AS $$
    SELECT * FROM oml.drift($1, $2::pg_catalog.text, $3, $4, $5)
$$;

CREATE OR REPLACE FUNCTION oml.evaluate(
    model varchar, source regclass, version integer DEFAULT NULL, schema_name text DEFAULT NULL,
    at anycompatible DEFAULT NULL::text
) RETURNS TABLE (metric text, value float8) LANGUAGE sql STABLE AS $$
    SELECT * FROM oml.evaluate($1, $2::pg_catalog.text, $3, $4, $5)
$$;

CREATE OR REPLACE FUNCTION oml.drift(
    model varchar, source regclass, max_rows bigint DEFAULT 100000, version integer DEFAULT NULL,
    schema_name text DEFAULT NULL, at anycompatible DEFAULT NULL::text
) RETURNS SETOF oml.feature_drift LANGUAGE sql STABLE AS $$
    SELECT * FROM oml.drift($1, $2::pg_catalog.text, $3, $4, $5, $6)
$$;

CREATE OR REPLACE FUNCTION oml.evaluate_by(
    model text, source regclass, "by" text, version integer DEFAULT NULL, schema_name text DEFAULT NULL,
    at anycompatible DEFAULT NULL::text
) RETURNS TABLE (segment jsonb, n_rows bigint, metric text, value float8) LANGUAGE sql STABLE AS $$
    SELECT * FROM oml.evaluate_by($1, $2::pg_catalog.text, $3, $4, $5, $6)
$$;

CREATE OR REPLACE FUNCTION oml.schedule_apply(
    model text, cron text, source regclass, destination text, case_id text DEFAULT NULL,
    replace boolean DEFAULT false, append boolean DEFAULT false, time_zone text DEFAULT 'UTC',
    schema_name text DEFAULT NULL
) RETURNS timestamptz LANGUAGE sql AS $$
    SELECT oml.schedule_apply($1, $2, $3::pg_catalog.text, $4, $5, $6, $7, $8, $9)
$$;
