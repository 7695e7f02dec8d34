-- Waiting for a job. These procedures commit while they poll, which rules out a SET clause and an
-- enclosing EXCEPTION block, so every name is qualified.

CREATE OR REPLACE FUNCTION oml.find_job(job_id bigint) RETURNS oml.jobs
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    job oml.jobs;
BEGIN
    SELECT * INTO job FROM oml.jobs j WHERE j.id = job_id AND pg_has_role(j.owner, 'USAGE')
    ORDER BY j.owner <> oml.current_owner();
    IF NOT FOUND THEN
        RAISE undefined_object USING
            MESSAGE = format('This role has no job %s', job_id), HINT = 'oml.jobs lists them.';
    END IF;
    RETURN job;
END
$$;

-- False if the job had ended already.
CREATE OR REPLACE FUNCTION oml.cancel(job_id bigint) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    job oml.jobs := oml.find_job(job_id);
BEGIN
    UPDATE oml.jobs j
    SET status = 'cancelled', error = format('Cancelled by %s.', session_user),
        finished_at = clock_timestamp(), lease_ends_at = NULL
    WHERE (j.id, j.owner) = (job.id, job.owner) AND j.status IN ('queued', 'running');
    RETURN FOUND;
END
$$;

-- A COMMIT under an EXCEPTION clause always fails, but with another message where it could never
-- have worked. The two functions below compare the messages, which holds in every language.
CREATE OR REPLACE PROCEDURE oml.try_commit(INOUT refusal text)
LANGUAGE plpgsql AS $$
BEGIN
    COMMIT;
EXCEPTION WHEN invalid_transaction_termination THEN
    refusal := SQLERRM;
END
$$;

CREATE OR REPLACE FUNCTION oml.refuse_transaction_block(refusal text, hint text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    in_a_function text;
BEGIN
    CALL oml.try_commit(in_a_function);
    IF refusal = in_a_function THEN
        RAISE active_sql_transaction USING
            MESSAGE = 'This call cannot wait inside a transaction block: ' || hint,
            HINT = 'A worker sees a job only once it is committed. Drivers need autocommit for this '
                   'call, and it must be sent as a statement of its own. In dbt, write the hook as '
                   'after_commit("CALL ..."), or before_begin("CALL ...") for a pre-hook.';
    END IF;
END
$$;

-- Gives a worker that is just starting a few seconds to show up.
CREATE OR REPLACE PROCEDURE oml.require_worker(owner regrole, consequence text)
LANGUAGE plpgsql AS $$
BEGIN
    FOR tenth IN 1..40 LOOP
        IF oml.has_worker(owner) THEN
            RETURN;
        END IF;
        PERFORM pg_catalog.pg_sleep(0.1);
        COMMIT;
    END LOOP;
    RAISE object_not_in_prerequisite_state USING
        MESSAGE = pg_catalog.format(
            'No worker of the role %s is alive, so %s. Start one with: oml-pg worker', owner, consequence),
        HINT = pg_catalog.format(
            'It must connect to the database %I as %s, through --dsn or OML_PG_DSN. '
            'Behind a pooler it needs a server connection beside the one that this call holds.',
            pg_catalog.current_database(), owner);
END
$$;

-- Shows the job's progress as notices, and raises its error.
CREATE OR REPLACE PROCEDURE oml.wait(job_id bigint)
LANGUAGE plpgsql AS $$
DECLARE
    job oml.jobs;
    said record;
    last_said bigint := 0;
    refusal text;
BEGIN
    CALL oml.try_commit(refusal);
    PERFORM oml.refuse_transaction_block(refusal, 'commit after oml.submit, then call oml.wait');
    LOOP
        job := oml.find_job(job_id);
        FOR said IN
            SELECT m.id, m.message FROM oml.job_messages m
            WHERE (m.job_id, m.owner) = (job.id, job.owner) AND m.id > last_said ORDER BY m.id
        LOOP
            RAISE NOTICE '%', said.message;
            last_said := said.id;
        END LOOP;
        EXIT WHEN job.status NOT IN ('queued', 'running');
        IF job.is_submitted THEN
            CALL oml.require_worker(job.owner, pg_catalog.format('job %s stays queued', job.id));
        ELSIF job.lease_ends_at < pg_catalog.now() THEN
            RAISE 'Job % has stopped: the process that ran it has gone.', job.id;
        END IF;
        PERFORM pg_catalog.pg_sleep(0.1);
        COMMIT;
    END LOOP;

    IF job.status = 'failed' THEN
        RAISE 'Job % failed: %', job.id, job.error USING COLUMN = coalesce(job.error_data ->> 'option', '');
    ELSIF job.status = 'cancelled' THEN
        RAISE 'Job % was cancelled. %', job.id, job.error;
    END IF;
    FOR said IN
        SELECT v.model, v.version, v.metric, v.score, d.deployed, d.reason
        FROM oml.model_versions v JOIN oml.deployments d USING (model, schema_name, owner, version)
        WHERE (v.job_id, v.owner) = (job.id, job.owner) ORDER BY v.id, d.id LIMIT 1
    LOOP
        RAISE NOTICE 'Saved % version %, with % %. %. %',
            pg_catalog.quote_literal(said.model), said.version, said.metric, said.score::pg_catalog.float4,
            CASE WHEN said.deployed THEN 'Deployed' ELSE 'Not deployed' END, said.reason;
    END LOOP;
END
$$;

CREATE OR REPLACE PROCEDURE oml.train(
    model text, source text, target text DEFAULT NULL, case_id text DEFAULT NULL,
    time_budget float8 DEFAULT NULL, options jsonb DEFAULT '{}', schema_name text DEFAULT NULL
) LANGUAGE plpgsql AS $$
DECLARE
    job_id bigint;
    refusal text;
BEGIN
    CALL oml.try_commit(refusal);
    PERFORM oml.refuse_transaction_block(refusal, 'use SELECT oml.submit(...) with the same arguments');
    job_id := oml.submit(model, source, target, case_id, time_budget, options, schema_name);
    IF NOT oml.has_worker(oml.current_owner()) THEN
        -- The arguments have passed, but a job left behind would surprise whoever starts a worker.
        DELETE FROM oml.jobs j WHERE (j.id, j.owner) = (job_id, oml.current_owner());
        CALL oml.require_worker(oml.current_owner(), 'nothing was queued');
        job_id := oml.submit(model, source, target, case_id, time_budget, options, schema_name);
    END IF;
    COMMIT;
    -- First of all, because statement_timeout may end the wait.
    RAISE NOTICE 'This is job %. It goes on if this call ends; SELECT oml.cancel(%) stops it.',
        job_id, job_id;
    CALL oml.wait(job_id);
END
$$;
