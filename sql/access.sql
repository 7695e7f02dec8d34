-- Rights. Like every catalog routine, these run with the caller's own rights.

-- The calling role as an owner. A plain cast of current_user would fold the name's case.
CREATE OR REPLACE FUNCTION oml.current_owner() RETURNS regrole
LANGUAGE sql STABLE AS $$
    SELECT pg_catalog.quote_ident(current_user)::pg_catalog.regrole
$$;

-- Lets a role keep its own rows in the catalog.
CREATE OR REPLACE FUNCTION oml.grant_catalog(grantee regrole) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    guarded regclass;
BEGIN
    EXECUTE format('GRANT USAGE ON SCHEMA oml TO %s', grantee);
    EXECUTE format('GRANT SELECT ON oml.alembic_version TO %s', grantee);
    EXECUTE format('GRANT EXECUTE ON ALL ROUTINES IN SCHEMA oml TO %s', grantee);
    FOR guarded IN
        SELECT oid FROM pg_class WHERE relnamespace = 'oml'::regnamespace AND relrowsecurity
    LOOP
        EXECUTE format('GRANT SELECT, INSERT, UPDATE, DELETE ON %s TO %s', guarded, grantee);
    END LOOP;
END
$$;

-- After an install or upgrade: the roles that use the catalog get what is new in it.
CREATE OR REPLACE FUNCTION oml.renew_catalog_grants() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- For oml.predict, which a model's grantee may call. It opens no table and lends no rights.
    GRANT USAGE ON SCHEMA oml TO PUBLIC;
    GRANT EXECUTE ON FUNCTION oml.predict(text, anyelement, text), oml.predict(text, text, text),
        oml.predict(varchar, anyelement, text, anycompatible), oml.predict(varchar, text, text, anycompatible),
        oml.predict_json TO PUBLIC;
    PERFORM oml.grant_catalog(given.grantee)
    FROM pg_class c, aclexplode(c.relacl) AS given
    WHERE c.oid = 'oml.models'::regclass AND given.privilege_type = 'INSERT'
      AND given.grantee NOT IN (0, c.relowner);
END
$$;

-- Leaves a new table or function to its owner alone, whatever the default privileges gave.
CREATE OR REPLACE FUNCTION oml.make_private(schema_name text, object_name text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    revocation text;
BEGIN
    FOR revocation IN
        SELECT DISTINCT format(
            'REVOKE ALL ON %s FROM %s', made.object,
            CASE given.grantee WHEN 0 THEN 'PUBLIC' ELSE given.grantee::regrole::text END)
        FROM (
            SELECT 'FUNCTION ' || oid::regprocedure, pronamespace, proowner,
                   coalesce(proacl, acldefault('f', proowner))
            FROM pg_proc WHERE proname = object_name::name
            UNION ALL
            SELECT 'TABLE ' || oid::regclass, relnamespace, relowner, relacl
            FROM pg_class WHERE relname = object_name::name
        ) AS made (object, namespace, owner, acl), aclexplode(made.acl) AS given
        WHERE made.namespace = quote_ident(schema_name)::regnamespace
          AND given.grantee <> made.owner
    LOOP
        EXECUTE revocation;
    END LOOP;
END
$$;

-- What default privileges give to other roles on a new table like this one.
CREATE OR REPLACE FUNCTION oml.default_grants(relation regclass)
RETURNS TABLE (grantee oid, privilege text, statement text)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT given.grantee, given.privilege_type, format(
        'GRANT %s ON %s TO %s%s', given.privilege_type, relation,
        CASE given.grantee WHEN 0 THEN 'PUBLIC' ELSE given.grantee::regrole::text END,
        CASE WHEN given.is_grantable THEN ' WITH GRANT OPTION' END)
    FROM pg_class c JOIN pg_default_acl d
        ON (d.defaclrole, d.defaclobjtype) = (c.relowner, 'r') AND d.defaclnamespace IN (0, c.relnamespace),
    aclexplode(d.defaclacl) AS given
    WHERE c.oid = relation AND given.grantee <> c.relowner
$$;

-- Planning a query locks what it reads, and running it also what its functions read.
CREATE OR REPLACE FUNCTION oml.locked_relations() RETURNS regclass[]
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT DISTINCT relation::regclass FROM pg_locks WHERE pid = pg_backend_pid() AND relation IS NOT NULL)
$$;

-- These relations, with their partitions and children, and whatever the views among them read.
CREATE OR REPLACE FUNCTION oml.relations_behind(relations regclass[]) RETURNS SETOF oid
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH RECURSIVE read (oid) AS (
        SELECT unnest(relations)::oid
        UNION
        SELECT next.oid FROM read, LATERAL (
            SELECT inhrelid FROM pg_inherits WHERE inhparent = read.oid
            UNION ALL
            SELECT refobjid FROM pg_rewrite r JOIN pg_depend d ON d.objid = r.oid
            WHERE (ev_class, ev_type, classid, refclassid)
                = (read.oid, '1', 'pg_rewrite'::regclass, 'pg_class'::regclass)
        ) AS next (oid)
    )
    SELECT oid FROM read
$$;

-- Records that a table's rows come from a source with row-level security, which then holds for what
-- is made from it too. A statistics object goes where the table goes, and blocks no reader.
CREATE OR REPLACE FUNCTION oml.mark_row_secured(relation regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE format(
        'CREATE STATISTICS %1$s.%2$I ON (1) FROM %3$s; ALTER STATISTICS %1$s.%2$I SET STATISTICS 0',
        (SELECT relnamespace::regnamespace FROM pg_class WHERE oid = relation),
        'oml_secured_' || replace(gen_random_uuid()::text, '-', ''), relation);
END
$$;

-- Whether row-level security guards any of these relations' rows, for this role or for others, or
-- guarded the rows that they were made from. A parent's policies guard the rows of its partitions.
CREATE OR REPLACE FUNCTION oml.is_row_secured(relations regclass[]) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH RECURSIVE holder (oid) AS (
        SELECT oml.relations_behind(relations)
        UNION
        SELECT inhparent FROM pg_inherits JOIN holder ON inhrelid = holder.oid
    )
    SELECT EXISTS (
        SELECT FROM holder JOIN pg_class USING (oid) WHERE relrowsecurity AND relnamespace <> 'oml'::regnamespace
        UNION ALL
        SELECT FROM holder JOIN pg_statistic_ext ON stxrelid = holder.oid WHERE starts_with(stxname, 'oml_secured_'))
$$;
