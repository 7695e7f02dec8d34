-- A run is a row of oml.jobs. Every write names its attempt, so a stale process changes nothing.

-- Extends the lease and locks the row. False: this attempt no longer holds the job.
CREATE OR REPLACE FUNCTION oml.renew_job(job_id bigint, attempt integer) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    UPDATE oml.jobs j SET lease_ends_at = clock_timestamp() + interval '2 minutes'
    WHERE (j.id, j.attempt, j.owner, j.status) = ($1, $2, oml.current_owner(), 'running');
    RETURN FOUND;
END
$$;

-- Records a job that the caller runs itself, as attempt 1.
CREATE OR REPLACE FUNCTION oml.start_job(
    kind text, schema_name text, model text, source text, options jsonb
) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    job_id bigint;
BEGIN
    INSERT INTO oml.jobs (kind, schema_name, model, source, options, status, attempt, started_at)
    VALUES ($1, $2, $3, $4, $5, 'running', 1, now())
    RETURNING id INTO job_id;
    PERFORM oml.renew_job(job_id, 1);
    RETURN job_id;
END
$$;

CREATE OR REPLACE FUNCTION oml.finish_job(
    job_id bigint, attempt integer, status text, error text DEFAULT NULL
) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    UPDATE oml.jobs j
    SET status = $3, error = $4, finished_at = clock_timestamp(), lease_ends_at = NULL
    WHERE (j.id, j.attempt, j.owner, j.status) = ($1, $2, oml.current_owner(), 'running');
    RETURN FOUND;
END
$$;
