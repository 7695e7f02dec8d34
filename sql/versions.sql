-- Deploying, rolling back and pruning. A switch only replaces functions, so it waits for no query.

CREATE OR REPLACE FUNCTION oml.deploy_version(model oml.models, version integer, reason text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    m oml.models := oml.lock_model(model);
    chosen oml.model_versions := oml.find_version(m, version);
    replaced integer;
    obstacle text;
BEGIN
    SELECT function INTO obstacle FROM oml.public_functions(m.schema_name, m.name)
    WHERE NOT is_generated OR owner <> m.owner;
    IF FOUND THEN
        RAISE duplicate_function USING
            MESSAGE = format('The function %s exists and belongs to no model of this role', obstacle),
            HINT = 'Rename or drop it.';
    END IF;

    BEGIN
        PERFORM oml.take_slot(chosen);
        PERFORM oml.point_public_functions(chosen);
        obstacle := coalesce(oml.broken_callers(chosen), oml.locked_out_grantees(chosen));
    EXCEPTION WHEN dependent_objects_still_exist THEN
        GET STACKED DIAGNOSTICS obstacle = PG_EXCEPTION_DETAIL;
        obstacle := 'what needs the result types of the deployed version: ' || obstacle;
    END;
    IF obstacle IS NOT NULL THEN
        RAISE dependent_objects_still_exist USING
            MESSAGE = format('Version %s would break %s', chosen.version, obstacle),
            HINT = 'Change or drop that first, in the same transaction if you like.';
    END IF;

    UPDATE oml.model_versions v SET deployed = false, retired_at = clock_timestamp()
    WHERE (v.model, v.schema_name, v.owner) = (m.name, m.schema_name, m.owner)
      AND v.deployed AND v.id <> chosen.id
    RETURNING v.version INTO replaced;
    UPDATE oml.model_versions v SET deployed = true, retired_at = NULL
    WHERE (v.id, v.owner) = (chosen.id, chosen.owner);
    UPDATE oml.models o SET deployed_before = o.deployed_before || replaced
    WHERE (o.name, o.schema_name, o.owner) = (m.name, m.schema_name, m.owner) AND replaced IS NOT NULL;
    INSERT INTO oml.deployments (owner, schema_name, model, version, deployed, reason)
    VALUES (m.owner, m.schema_name, m.name, chosen.version, true, coalesce(reason, 'Deployed by hand.'));
END
$$;

CREATE OR REPLACE PROCEDURE oml.deploy(
    model text, version integer, reason text DEFAULT NULL, schema_name text DEFAULT NULL
) LANGUAGE plpgsql AS $$
BEGIN
    IF version IS NULL THEN
        RAISE null_value_not_allowed USING COLUMN = 'version', MESSAGE = 'Name the version to deploy';
    END IF;
    PERFORM oml.deploy_version(oml.find_model($1, $4), $2, $3);
END
$$;

-- The place in `deployed_before` to which a rollback returns, passing over pruned versions.
CREATE OR REPLACE FUNCTION oml.rollback_place(m oml.models) RETURNS integer
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT max(place)::integer
    FROM unnest(m.deployed_before) WITH ORDINALITY AS earlier (version, place)
    JOIN oml.versions_of(m) v USING (version)
    WHERE NOT v.deployed
$$;

CREATE OR REPLACE FUNCTION oml.roll_back(model oml.models, reason text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    m oml.models := oml.lock_model(model);
    place integer := oml.rollback_place(m);
BEGIN
    IF place IS NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('The model %L has no earlier deployed version to return to', m.name),
            COLUMN = 'version', HINT = 'oml.deploy takes any version.';
    END IF;
    PERFORM oml.deploy_version(
        m, m.deployed_before[place],
        concat_ws(' ', format('Rolled back from version %s.', (oml.find_version(m, NULL)).version), reason));
    UPDATE oml.models o SET deployed_before = m.deployed_before[:place - 1]
    WHERE (o.name, o.schema_name, o.owner) = (m.name, m.schema_name, m.owner);
END
$$;

CREATE OR REPLACE PROCEDURE oml.rollback(
    model text, reason text DEFAULT NULL, schema_name text DEFAULT NULL
) LANGUAGE sql AS $$
    SELECT oml.roll_back(oml.find_model($1, $3), $2)
$$;

CREATE OR REPLACE FUNCTION oml.remove_version(v oml.model_versions) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    functions text;
    parameters text;
BEGIN
    PERFORM oml.lock_model(v.schema_name, v.model, v.owner);
    -- The slots go with the last version that can use them.
    SELECT string_agg(function::text, ', ') INTO functions FROM (
        SELECT function FROM oml.version_functions(v)
        UNION ALL
        SELECT function FROM oml.slot_functions(v)
        WHERE NOT EXISTS (SELECT FROM oml.sibling_versions(v) o WHERE oml.slot_key(o) = oml.slot_key(v))
    ) AS unneeded;
    -- A role writes its own catalog rows, so they must not lead a superuser to another's table.
    -- The copies that oml.set_threshold makes share their original's, which goes with the last of them.
    SELECT string_agg(DISTINCT oid::regclass::text, ', ') INTO parameters
    FROM unnest(ARRAY[v.id::text, v.signature ->> 'parameters_id']) AS used (id)
    CROSS JOIN unnest('{_parameters,_new_parameters}'::text[]) AS suffix
    JOIN pg_class ON (oid, relowner) = (to_regclass(format('%I.%I', v.schema_name, 'oml_v' || used.id || suffix)), v.owner)
    WHERE used.id IS NOT NULL AND NOT EXISTS (
        SELECT FROM oml.sibling_versions(v) o WHERE used.id IN (o.id::text, o.signature ->> 'parameters_id'));
    -- They are gone already if their schema was dropped.
    IF functions IS NOT NULL THEN
        EXECUTE 'DROP FUNCTION ' || functions;
    END IF;
    IF parameters IS NOT NULL THEN
        EXECUTE format('DROP TABLE %s', parameters);
    END IF;
    DELETE FROM oml.model_versions o WHERE (o.id, o.owner) = (v.id, v.owner);
END
$$;

-- Gives the numbers of the versions that it removed. One that is in use stays until a later call,
-- as do those beyond the first 100: each dropped object holds a lock, and locks are limited.
CREATE OR REPLACE FUNCTION oml.prune_versions(model oml.models, keep integer, older_than interval)
RETURNS SETOF integer
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    m oml.models := oml.lock_model(model);
    rollback_target integer := m.deployed_before[oml.rollback_place(m)];
    patience text := current_setting('lock_timeout');
    old oml.model_versions;
    n_removed integer := 0;
BEGIN
    IF keep < 0 OR older_than < '0' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'keep and older_than cannot be negative';
    END IF;
    -- A model always keeps one version, which also carries its grants.
    keep := greatest(
        coalesce(keep, m.keep_versions), (SELECT 1 - count(*) FROM oml.versions_of(m) WHERE deployed));
    PERFORM set_config('lock_timeout', '100ms', true);
    FOR old IN
        SELECT * FROM (SELECT * FROM oml.versions_of(m) ORDER BY version DESC OFFSET keep) AS v
        WHERE NOT deployed AND version IS DISTINCT FROM rollback_target
          AND clock_timestamp() - coalesce(retired_at, created_at) >= coalesce(older_than, m.keep_for)
        ORDER BY version
    LOOP
        BEGIN
            PERFORM oml.remove_version(old);
            RETURN NEXT old.version;
            n_removed := n_removed + 1;
        EXCEPTION WHEN lock_not_available OR dependent_objects_still_exist THEN
            RAISE NOTICE 'Version % of % is in use, and stays.', old.version, quote_literal(m.name);
        END;
        EXIT WHEN n_removed = 100;
    END LOOP;
    PERFORM set_config('lock_timeout', patience, true);
END
$$;

-- NULL stands for the model's own keep_versions and keep_for.
CREATE OR REPLACE FUNCTION oml.prune(
    model text, keep integer DEFAULT NULL, older_than interval DEFAULT NULL, schema_name text DEFAULT NULL
) RETURNS SETOF integer LANGUAGE sql AS $$
    SELECT oml.prune_versions(oml.find_model($1, $4), $2, $3)
$$;

-- Prunes the calling role's own models, without waiting for any. Gives how many versions went,
-- counting to 100.
CREATE OR REPLACE FUNCTION oml.prune_expired() RETURNS integer
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT count(*)::integer FROM (
        SELECT FROM (
            SELECT m AS model FROM oml.models m
            WHERE m.owner = oml.current_owner() AND m.last_version > m.keep_versions
            FOR NO KEY UPDATE SKIP LOCKED
        ) AS own, oml.prune_versions(own.model, NULL, NULL)
        LIMIT 100
    ) AS pruned
$$;
