-- A run is a row of oml.jobs. Every write names its attempt, so a stale process changes nothing.

-- False: the job was cancelled, has ended, or has gone to another attempt.
CREATE OR REPLACE FUNCTION oml.holds_job(job_id bigint, attempt integer) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM oml.jobs j
        WHERE (j.id, j.attempt, j.owner, j.status) = ($1, $2, oml.current_owner(), 'running'));
END
$$;

-- It never waits: a cancel that is not yet committed would stop the worker's other renewals too.
CREATE OR REPLACE FUNCTION oml.renew_job(
    job_id bigint, attempt integer, lease interval DEFAULT '2 minutes'
) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    UPDATE oml.jobs SET lease_ends_at = clock_timestamp() + lease
    WHERE (id, owner) = (
        SELECT j.id, j.owner FROM oml.jobs j
        WHERE (j.id, j.attempt, j.owner, j.status) = ($1, $2, oml.current_owner(), 'running')
        FOR NO KEY UPDATE SKIP LOCKED)
$$;

-- Records a job that the caller runs itself, as attempt 1.
CREATE OR REPLACE FUNCTION oml.start_job(
    kind text, schema_name text, model text, source text, options jsonb, reads jsonb DEFAULT NULL
) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    job_id bigint;
BEGIN
    INSERT INTO oml.jobs (kind, schema_name, model, source, options, reads, status, attempt, started_at)
    VALUES ($1, $2, $3, $4, $5, $6, 'running', 1, now())
    RETURNING id INTO job_id;
    PERFORM oml.renew_job(job_id, 1);
    RETURN job_id;
END
$$;

-- Call it last in the transaction that writes the result, and roll back if it gives false.
CREATE OR REPLACE FUNCTION oml.finish_job(
    job_id bigint, attempt integer, status text, error text DEFAULT NULL, error_data jsonb DEFAULT NULL
) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    job oml.jobs;
BEGIN
    UPDATE oml.jobs j
    SET status = $3, error = $4, error_data = $5, finished_at = clock_timestamp(), lease_ends_at = NULL
    WHERE (j.id, j.attempt, j.owner, j.status) = ($1, $2, oml.current_owner(), 'running')
    RETURNING * INTO job;
    IF job.status = 'succeeded' AND job.kind = 'train' AND job.schedule IS NOT NULL THEN
        PERFORM oml.queue_scheduled_scoring(job);
    END IF;
    RETURN job.id IS NOT NULL;
END
$$;

-- Ends an attempt that came to no result. A `cause` counts against the job, and the third fails it.
CREATE OR REPLACE FUNCTION oml.release_job(job_id bigint, attempt integer, cause text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    job oml.jobs;
BEGIN
    UPDATE oml.jobs j SET interruptions = interruptions + (cause IS NOT NULL)::integer
    WHERE (j.id, j.attempt, j.owner, j.status) = ($1, $2, oml.current_owner(), 'running')
    RETURNING * INTO job;
    IF NOT FOUND THEN
        RETURN;
    ELSIF NOT job.is_submitted THEN
        PERFORM oml.finish_job($1, $2, 'failed', 'The process that ran this job has gone.');
    ELSIF job.interruptions >= 3 THEN
        PERFORM oml.finish_job(
            $1, $2, 'failed', 'It was interrupted three times, so it is not tried again. ' || cause);
    ELSE
        PERFORM oml.say($1, $2, coalesce(cause, 'Its worker was stopped.') || ' It is queued again.');
        UPDATE oml.jobs j SET status = 'queued', lease_ends_at = NULL
        WHERE (j.id, j.owner) = (job.id, job.owner);
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION oml.expire_jobs() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    job oml.jobs;
BEGIN
    FOR job IN
        SELECT * FROM oml.jobs
        WHERE status = 'running' AND lease_ends_at < now() AND owner = oml.current_owner()
        FOR NO KEY UPDATE SKIP LOCKED
    LOOP
        PERFORM oml.release_job(job.id, job.attempt, format(
            'Its worker (%s) died or stopped answering, perhaps for lack of memory.', job.worker));
    END LOOP;
END
$$;

CREATE OR REPLACE FUNCTION oml.record_metric(job_id bigint, attempt integer, metric text) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    UPDATE oml.jobs j SET metric = $3
    WHERE (j.id, j.attempt, j.owner, j.status) = ($1, $2, oml.current_owner(), 'running')
$$;

-- A line of progress, for those who wait.
CREATE OR REPLACE FUNCTION oml.say(job_id bigint, attempt integer, message text) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    INSERT INTO oml.job_messages (job_id, attempt, message)
    SELECT $1, $2, $3 WHERE oml.holds_job($1, $2)
$$;

-- The first of stem, stem_2, ... that no model, function or open job has. Start the job in the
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
                  WHERE (j.model, j.schema_name) = (proposed, $1) AND j.status IN ('queued', 'running'))
    LOOP
        n := n + 1;
        proposed := stem || '_' || n;
    END LOOP;
    RETURN proposed;
END
$$;
