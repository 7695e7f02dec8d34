-- Leases. A live process renews its own; any later one clears up what has run out.

-- `kind` is table or model.
CREATE OR REPLACE FUNCTION oml.lease_scratch(kind text, schema_name text, name text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE format(
        'INSERT INTO oml.%I (schema_name, name, lease_ends_at) VALUES ($1, $2, $3)'
        ' ON CONFLICT (name, schema_name, owner) DO UPDATE SET lease_ends_at = $3', 'scratch_' || kind || 's')
    USING schema_name, name, clock_timestamp() + interval '15 minutes';
END
$$;

-- What is in use, or what a view depends on, stays until a later sweep. An unnamed model goes with
-- its runs. One that has been given a name is no longer found here.
CREATE OR REPLACE FUNCTION oml.drop_scratch(kind text, schema_name text, name text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '1s' AS $$
DECLARE
    was_leased boolean;
BEGIN
    EXECUTE format(
        'DELETE FROM oml.%I WHERE (schema_name, name, owner) = ($1, $2, oml.current_owner()) RETURNING true',
        'scratch_' || kind || 's') INTO was_leased USING schema_name, name;
    IF was_leased AND kind = 'table' THEN
        EXECUTE format('DROP TABLE IF EXISTS %I.%I', $2, $3);
    ELSIF was_leased THEN
        PERFORM oml.remove_model(m) FROM oml.models m
        WHERE (m.schema_name, m.name, m.owner) = ($2, $3, oml.current_owner());
        DELETE FROM oml.jobs j WHERE (j.schema_name, j.model, j.owner) = ($2, $3, oml.current_owner());
    END IF;
EXCEPTION WHEN lock_not_available OR dependent_objects_still_exist THEN
    RETURN;
END
$$;

CREATE OR REPLACE FUNCTION oml.expire_leases() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF current_setting('transaction_read_only')::boolean THEN
        RETURN;
    END IF;
    PERFORM oml.expire_jobs();
    DELETE FROM oml.workers WHERE lease_ends_at < now() AND owner = oml.current_owner();

    PERFORM oml.drop_scratch(kind, schema_name, name) FROM (
        SELECT 'table' AS kind, schema_name, name, owner, lease_ends_at FROM oml.scratch_tables
        UNION ALL
        SELECT 'model', schema_name, name, owner, lease_ends_at FROM oml.scratch_models
    ) AS leased WHERE lease_ends_at < now() AND owner = oml.current_owner();
END
$$;
