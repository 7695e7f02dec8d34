-- Finding, renaming and dropping models.
--
-- A routine that takes a model's name must see the caller's search path, so it has no SET clause
-- and qualifies every name. It hands the model's row to a routine whose path is fixed.
-- The catalog's owner is exempt from row-level security, so each look-up checks the owner itself.

CREATE OR REPLACE FUNCTION oml.model_on_path(model text, schema_name text, path name[])
RETURNS oml.models LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    candidates oml.models[] := ARRAY(
        SELECT m FROM oml.models m
        WHERE m.name = $1 AND m.schema_name = coalesce($2, m.schema_name)
          AND pg_has_role(m.owner, 'USAGE')
        ORDER BY array_position(path, m.schema_name::name), m.owner <> oml.current_owner());
    chosen oml.models := candidates[1];
    schemas text[] := ARRAY(SELECT DISTINCT c.schema_name FROM unnest(candidates) c ORDER BY 1);
BEGIN
    IF chosen.name IS NULL THEN
        RAISE undefined_object USING
            MESSAGE = format('There is no model %L', $1) || coalesce(' in ' || quote_ident($2), ''),
            HINT = 'oml.models lists the models that this role may manage. '
                || 'Give the name as it stands there, and a schema as schema_name.';
    ELSIF cardinality(schemas) > 1 AND chosen.schema_name::name <> ALL (path) THEN
        RAISE ambiguous_parameter USING
            MESSAGE = format('The schemas %s each have a model %L', array_to_string(schemas, ', '), $1),
            COLUMN = 'model_schema', HINT = 'Choose with schema_name => ...';
    ELSIF chosen.owner <> oml.current_owner() AND (candidates[2]).schema_name = chosen.schema_name THEN
        RAISE ambiguous_parameter USING
            MESSAGE = format(
                'The roles %s and %s each have a model %L', chosen.owner, (candidates[2]).owner, $1),
            HINT = 'Choose with SET ROLE.';
    END IF;
    RETURN chosen;
END
$$;

-- As for a table, the search path decides. A name that only one schema has needs no path.
CREATE OR REPLACE FUNCTION oml.find_model(model text, schema_name text DEFAULT NULL)
RETURNS oml.models LANGUAGE sql STABLE PARALLEL SAFE AS $$
    SELECT oml.model_on_path($1, $2, pg_catalog.current_schemas(false))
$$;

-- The model's row as it is now. Changes to its versions and grants take turns on this lock.
CREATE OR REPLACE FUNCTION oml.lock_model(schema_name text, model text, owner regrole)
RETURNS oml.models LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    locked oml.models;
BEGIN
    SELECT * INTO locked FROM oml.models m
    WHERE (m.schema_name, m.name, m.owner) = ($1, $2, $3) AND pg_has_role(m.owner, 'USAGE')
    FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RAISE undefined_object USING
            MESSAGE = format('This role has no model %I.%I', $1, $2),
            HINT = 'If it was dropped, train it again.';
    END IF;
    RETURN locked;
END
$$;

CREATE OR REPLACE FUNCTION oml.lock_model(m oml.models) RETURNS oml.models LANGUAGE sql AS $$
    SELECT oml.lock_model(m.schema_name, m.name, m.owner)
$$;

CREATE OR REPLACE FUNCTION oml.versions_of(m oml.models) RETURNS SETOF oml.model_versions
LANGUAGE sql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
    SELECT * FROM oml.model_versions v
    WHERE (v.model, v.schema_name, v.owner) = (m.name, m.schema_name, m.owner)
      AND pg_has_role(v.owner, 'USAGE')
$$;

-- The version with that number, or the deployed one for NULL.
CREATE OR REPLACE FUNCTION oml.find_version(m oml.models, version integer)
RETURNS oml.model_versions
LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    chosen oml.model_versions;
BEGIN
    SELECT * INTO chosen FROM oml.versions_of(m) v WHERE coalesce(v.version = $2, v.deployed);
    IF NOT FOUND THEN
        RAISE undefined_object USING
            MESSAGE = format(
                'The model %L has no %s', m.name, coalesce('version ' || $2, 'deployed version')),
            HINT = format('Its versions are: %s.', (
                SELECT string_agg(v.version::text, ', ' ORDER BY v.version) FROM oml.versions_of(m) v));
    END IF;
    RETURN chosen;
END
$$;

CREATE OR REPLACE FUNCTION oml.check_model_name(schema_name text, model text) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    longest integer := 63 - (SELECT max(length(suffix)) FROM oml.function_kinds());
    taken record;
BEGIN
    IF (octet_length($2) BETWEEN 1 AND longest) IS NOT TRUE OR $2 ~ '^oml_v[0-9]+(_|$)' THEN
        RAISE invalid_name USING
            MESSAGE = format('%L cannot be the name of a model', $2),
            HINT = format('Give 1 to %s bytes that do not start like oml_v1.', longest);
    END IF;
    SELECT * INTO taken FROM oml.public_functions($1, $2)
    WHERE NOT is_generated OR owner <> oml.current_owner();
    IF FOUND THEN
        RAISE duplicate_function USING
            MESSAGE = format(
                'The function %s exists and belongs to no model of this role', taken.function),
            HINT = CASE WHEN taken.is_generated AND pg_has_role(taken.owner, 'USAGE')
                THEN format('To add a version to that model, act as its owner: SET ROLE %s.', taken.owner)
                ELSE 'Choose another model name or schema.' END;
    END IF;
END
$$;

-- Its functions are renamed, not made again, so that views and grants follow.
CREATE OR REPLACE FUNCTION oml.rename_model(schema_name text, model text, new_name text)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    renamed oml.models := oml.lock_model($1, $2, oml.current_owner());
    entry record;
BEGIN
    PERFORM oml.check_model_name($1, $3);
    UPDATE oml.models m SET name = $3
    WHERE (m.schema_name, m.name, m.owner) = ($1, $2, renamed.owner) RETURNING * INTO renamed;
    FOR entry IN SELECT * FROM oml.public_functions($1, $2) WHERE is_generated AND owner = renamed.owner LOOP
        EXECUTE format(
            'ALTER FUNCTION %s RENAME TO %I', entry.function, $3 || substr(entry.name, length($2) + 1));
    END LOOP;
    PERFORM oml.point_public_functions(v) FROM oml.versions_of(renamed) v WHERE v.deployed;
    WITH runs AS (
        UPDATE oml.jobs j SET model = $3 FROM oml.versions_of(renamed) v
        WHERE (j.id, j.owner) = (v.job_id, v.owner)
        RETURNING j.id, j.owner)
    UPDATE oml.trials t SET model = $3 FROM runs WHERE (t.job_id, t.owner) = (runs.id, runs.owner);
EXCEPTION WHEN unique_violation THEN
    RAISE duplicate_object USING
        MESSAGE = format('There is a model %I.%I already', $1, $3),
        HINT = 'Choose another name, or drop that model first.';
END
$$;

-- Removes a model with all its versions and functions. Its runs stay on record.
CREATE OR REPLACE FUNCTION oml.remove_model(m oml.models) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    entry regprocedure;
    dependents text;
BEGIN
    PERFORM oml.lock_model(m);
    FOR entry IN
        SELECT function FROM oml.public_functions(m.schema_name, m.name) WHERE is_generated AND owner = m.owner
    LOOP
        EXECUTE format('DROP FUNCTION %s', entry);
    END LOOP;
    PERFORM oml.remove_version(v) FROM oml.versions_of(m) v;
    -- A retraining that is still open would bring the model back.
    PERFORM oml.cancel(j.id) FROM oml.jobs j
    WHERE (j.schema_name, j.model, j.owner) = (m.schema_name, m.name, m.owner)
      AND j.is_submitted AND j.status IN ('queued', 'running');
    DELETE FROM oml.models o WHERE (o.schema_name, o.name, o.owner) = (m.schema_name, m.name, m.owner);
EXCEPTION WHEN dependent_objects_still_exist THEN
    GET STACKED DIAGNOSTICS dependents = PG_EXCEPTION_DETAIL;
    RAISE dependent_objects_still_exist USING
        MESSAGE = format('The model %L is in use: %s', m.name, dependents),
        HINT = 'Drop or change that first.';
WHEN out_of_memory THEN
    RAISE out_of_memory USING
        MESSAGE = format('The model %L has more versions than one transaction can lock', m.name),
        HINT = format('First repeat SELECT oml.prune(%L, 0, %L) until it gives no row.', m.name, 0);
END
$$;

CREATE OR REPLACE PROCEDURE oml.drop_model(model text, schema_name text DEFAULT NULL)
LANGUAGE sql AS $$
    SELECT oml.remove_model(oml.find_model($1, $2))
$$;
