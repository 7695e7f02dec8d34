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

-- The first of stem, stem_2, ... that no model, function or running job has. Start the job in the
-- same transaction: the lock keeps others from choosing until then.
CREATE OR REPLACE FUNCTION oml.free_model_name(schema_name text, stem text) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    proposed text := stem;
    n integer := 1;
BEGIN
    PERFORM pg_advisory_xact_lock(hashtextextended('oml.free_model_name', 0));
    WHILE EXISTS (SELECT FROM oml.models m WHERE (m.name, m.schema_name) = (proposed, $1))
       OR EXISTS (SELECT FROM oml.public_functions($1, proposed))
       OR EXISTS (SELECT FROM oml.jobs j
                  WHERE (j.model, j.schema_name, j.status) = (proposed, $1, 'running'))
    LOOP
        n := n + 1;
        proposed := stem || '_' || n;
    END LOOP;
    RETURN proposed;
END
$$;
