-- Sharing a model. The only record of a grant is PostgreSQL's own, on the model's functions.

-- The other roles that may score with this version, as GRANT names them.
CREATE OR REPLACE FUNCTION oml.grantees(v oml.model_versions) RETURNS SETOF text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT DISTINCT CASE given.grantee WHEN 0 THEN 'PUBLIC' ELSE given.grantee::regrole::text END
    FROM oml.version_functions(v) f JOIN pg_proc p ON p.oid = f.function, aclexplode(p.proacl) AS given
    WHERE f.suffix IN ('_score', '_forecast') AND given.grantee <> p.proowner
$$;

CREATE OR REPLACE FUNCTION oml.copy_grants(v oml.model_versions, functions regprocedure[])
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    roles text := (SELECT string_agg(role, ', ') FROM oml.grantees(v) AS role);
BEGIN
    IF roles IS NOT NULL THEN
        EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO %s', array_to_string(functions, ', '), roles);
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION oml.used_functions(v oml.model_versions)
RETURNS TABLE (function regprocedure, is_accessor boolean)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT function, is_accessor FROM oml.version_functions(v) UNION ALL SELECT * FROM oml.slot_functions(v)
$$;

-- Gives a new version the grants of the one before it.
CREATE OR REPLACE FUNCTION oml.inherit_grants(version_id bigint) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT oml.copy_grants(earlier, ARRAY(SELECT function FROM oml.used_functions(v) WHERE NOT is_accessor))
    FROM oml.model_versions v, LATERAL (
        SELECT o AS earlier FROM oml.sibling_versions(v) o WHERE o.version < v.version
        ORDER BY o.version DESC LIMIT 1) AS latest
    WHERE (v.id, v.owner) = ($1, oml.current_owner())
$$;

-- Covers every version, because a query that is running may still use an earlier one.
CREATE OR REPLACE FUNCTION oml.share_model(m oml.models, grantee text, is_granted boolean)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    -- The name as it is stored, or else as SQL would read it.
    role_name text := CASE WHEN lower(grantee) = 'public' THEN 'public' ELSE coalesce(
        (SELECT rolname FROM pg_roles WHERE rolname::text = grantee),
        (SELECT rolname FROM pg_roles
         WHERE quote_ident(rolname) IN (grantee, lower(grantee)) OR '"' || rolname || '"' = grantee
         LIMIT 1)) END;
    functions regprocedure[];
    lacking text;
BEGIN
    IF role_name IS NULL THEN
        RAISE undefined_object USING MESSAGE = format('There is no role %L', grantee);
    ELSIF NOT is_granted AND quote_ident(role_name) = m.owner::text THEN
        RAISE invalid_grant_operation USING
            MESSAGE = format('The role %s owns the model %L, and keeps its rights', m.owner, m.name);
    END IF;
    PERFORM oml.lock_model(m);
    functions := ARRAY(
        SELECT function FROM oml.public_functions(m.schema_name, m.name) WHERE is_generated AND owner = m.owner
        UNION ALL
        SELECT DISTINCT function FROM oml.versions_of(m) v, oml.used_functions(v)
        WHERE NOT (is_granted AND is_accessor));
    EXECUTE format(
        CASE WHEN is_granted THEN 'GRANT EXECUTE ON FUNCTION %s TO %I'
             ELSE 'REVOKE ALL ON FUNCTION %s FROM %I CASCADE' END,
        array_to_string(functions, ', '), role_name);

    -- The schema may hold more than this model, so opening it is left to its owner.
    IF is_granted AND NOT has_schema_privilege(role_name, m.schema_name, 'USAGE') THEN
        RAISE WARNING 'To score, % also needs: GRANT USAGE ON SCHEMA % TO %',
            role_name, quote_ident(m.schema_name), quote_ident(role_name);
    ELSIF NOT is_granted AND has_function_privilege(role_name, functions[1], 'EXECUTE') THEN
        RAISE WARNING '% can still score with %, as a superuser, through PUBLIC or through another role',
            role_name, quote_literal(m.name);
    END IF;
    SELECT oml.missing_grants(v, role_name) INTO lacking FROM oml.versions_of(m) v
    WHERE is_granted ORDER BY v.deployed DESC, v.version DESC LIMIT 1;
    IF lacking IS NOT NULL THEN
        RAISE WARNING 'The model reads related tables with its caller''s rights. To score, % also needs: %',
            role_name, lacking;
    END IF;
END
$$;

CREATE OR REPLACE PROCEDURE oml.grant_model(model text, grantee text, schema_name text DEFAULT NULL)
LANGUAGE sql AS $$
    SELECT oml.share_model(oml.find_model($1, $3), $2, true)
$$;

CREATE OR REPLACE PROCEDURE oml.revoke_model(model text, grantee text, schema_name text DEFAULT NULL)
LANGUAGE sql AS $$
    SELECT oml.share_model(oml.find_model($1, $3), $2, false)
$$;

CREATE OR REPLACE FUNCTION oml.model_grants(model text, schema_name text DEFAULT NULL)
RETURNS SETOF text LANGUAGE sql STABLE SET row_security = on AS $$
    SELECT DISTINCT role FROM oml.versions_of(oml.find_model($1, $2)) v, oml.grantees(v) AS role ORDER BY 1
$$;
