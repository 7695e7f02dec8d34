-- What a read-only routine needs under a materialized view. A restore refreshes such a view with
-- row_security off and an empty search path. From PostgreSQL 17 on, every refresh has only
-- pg_catalog and pg_temp on its path.
--
-- Without a path, a name must be the only one of its kind in the schemas that the role may use.
-- If the real object is gone, the only one may be a stranger's, whose code would run with the
-- caller's rights. So it must also belong to the caller, the database's owner or a superuser, or
-- be in a schema `public` that is not open to all.

-- The catalog's policies only hide other roles' rows, so they apply whatever the session has set.
-- For a source, the session's setting holds.
CREATE OR REPLACE FUNCTION oml.version_to_read(model text, version integer, schema_name text)
RETURNS oml.model_versions LANGUAGE sql STABLE SET row_security = on AS $$
    SELECT oml.scoring_rows(oml.find_version(oml.find_model($1, $3), $2))
$$;

CREATE OR REPLACE FUNCTION oml.source_to_read(v oml.model_versions, source text) RETURNS regclass
LANGUAGE sql STABLE AS $$
    SELECT oml.find_source(oml.placed_source($1, $2, pg_catalog.current_schemas(false)))
$$;

-- `source` with its schema, if it has none and `path` offers none. The model's owner, its schema
-- and the schema of the table that it learned from are trusted too.
CREATE OR REPLACE FUNCTION oml.placed_source(v oml.model_versions, source text, path name[]) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET row_security = on AS $$
DECLARE
    parts text[] := oml.name_parts(source, must_be_here => false);
    names text[];
    is_trusted boolean;
BEGIN
    IF cardinality(parts) > 1 OR array_to_string(path, ' ') !~ '^(pg_[^ ]+ ?)*$' THEN
        RETURN source;
    END IF;
    SELECT array_agg(format('%I.%I', n.nspname, c.relname) ORDER BY n.nspname), bool_and(
               r.rolsuper OR r.rolname = current_user OR pg_has_role(r.oid, 'pg_database_owner', 'MEMBER')
               OR (n.nspname = 'public' AND NOT has_schema_privilege('public', n.oid, 'CREATE'))
               OR r.oid = v.owner OR n.nspname = v.schema_name OR EXISTS (
                   SELECT FROM oml.jobs j
                   WHERE (j.id, j.owner, j.reads ->> 'schema') = (v.job_id, v.owner, n.nspname::text)))
    INTO names, is_trusted
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace JOIN pg_roles r ON r.oid = c.relowner
    WHERE c.relname IN (parts[1]::name, source::name) AND c.relkind IN ('r', 'p', 'v', 'm', 'f')
      AND n.nspname <> 'information_schema' AND NOT pg_is_other_temp_schema(n.oid)
      AND has_schema_privilege(n.oid, 'USAGE');
    IF cardinality(names) > 1 OR NOT is_trusted THEN
        RAISE ambiguous_parameter USING
            MESSAGE = format('No search path says whether %L means %s', source, array_to_string(names, ' or ')),
            HINT = format('Write it with its schema, as in %L.', names[1]);
    END IF;
    RETURN coalesce(names[1], source);
END
$$;
