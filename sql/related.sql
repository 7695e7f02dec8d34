-- Scoring with a version that reads related tables. Its signature lists them under "related".

-- The instant that an argument `at` names. One that has no zone is in UTC, as such a column is.
CREATE OR REPLACE FUNCTION oml.instant(at anycompatible) RETURNS timestamptz
LANGUAGE plpgsql STABLE PARALLEL SAFE
SET search_path = pg_catalog, pg_temp SET TimeZone = UTC SET DateStyle = YMD AS $$
BEGIN
    IF NOT isfinite(at::timestamptz) THEN
        RAISE invalid_parameter_value USING COLUMN = 'at', MESSAGE = format('at must be a date or a time, not %s', at);
    END IF;
    RETURN at::timestamptz;
END
$$;

-- The same among a job's options.
CREATE OR REPLACE FUNCTION oml.time_option(at anycompatible) RETURNS jsonb
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET TimeZone = UTC AS $$
    SELECT jsonb_strip_nulls(jsonb_build_object('at', oml.instant(at)))
$$;

CREATE OR REPLACE FUNCTION oml.require_takes_time(v oml.model_versions, at timestamptz) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF at IS NOT NULL AND NOT v.signature @> '{"related": {"takes_time": true}}' THEN
        RAISE invalid_parameter_value USING COLUMN = 'at',
            MESSAGE = format('The model %L takes no time, because it was not trained on an outcome', v.model),
            HINT = 'Leave it out. A row is scored as of its own time column, if the model has one.';
    END IF;
END
$$;

-- Those of the related tables that exist, each with the columns that are read.
CREATE OR REPLACE FUNCTION oml.related_tables(v oml.model_versions) RETURNS TABLE (relation regclass, columns text[])
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT c.oid, t.columns
    FROM jsonb_to_recordset(v.signature #> '{related,tables}') AS t (schema name, "table" name, columns text[])
    JOIN pg_namespace n ON n.nspname = t.schema JOIN pg_class c ON (c.relnamespace, c.relname) = (n.oid, t."table")
$$;

-- Refuses related tables that have changed, or that the caller may not read.
CREATE OR REPLACE FUNCTION oml.require_related(v oml.model_versions) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF v.signature ? 'related' THEN
        EXECUTE format('SELECT %s(true)', oml.version_name(v, '_tables_fit'));
    END IF;
END
$$;

-- The statements that would let a role read what the version reads. NULL if it can.
CREATE OR REPLACE FUNCTION oml.missing_grants(v oml.model_versions, role_name text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH needed AS (
        SELECT relation, relnamespace, attnum, attname FROM oml.related_tables(v) t
        JOIN pg_class c ON c.oid = relation JOIN pg_attribute ON attrelid = relation AND attname = ANY (t.columns)
    )
    SELECT string_agg(format('GRANT %s TO %I;', what, role_name), ' ' ORDER BY what) FROM (
        SELECT format('USAGE ON SCHEMA %s', relnamespace::regnamespace) FROM needed
        WHERE NOT has_schema_privilege(role_name, relnamespace, 'USAGE')
        UNION
        SELECT format('SELECT (%s) ON %s', string_agg(quote_ident(attname), ', ' ORDER BY attnum), relation) FROM needed
        WHERE NOT has_column_privilege(role_name, relation, attnum, 'SELECT') GROUP BY relation
    ) AS lacking (what)
$$;

-- The grantees that can score with the deployed version and could not with this one, in words.
CREATE OR REPLACE FUNCTION oml.locked_out_grantees(v oml.model_versions) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT string_agg(format('scoring by %s (it needs: %s)', grantee, lacking), ', ' ORDER BY grantee)
    FROM oml.sibling_versions(v) standing, oml.grantees(v) AS grantee,
    LATERAL (SELECT CASE grantee WHEN 'PUBLIC' THEN 'public' ELSE (parse_ident(grantee))[1] END) AS stored (name),
    oml.missing_grants(v, stored.name) AS lacking
    WHERE v.signature ? 'related' AND standing.deployed
      AND lacking IS NOT NULL AND oml.missing_grants(standing, stored.name) IS NULL
$$;

-- SQL for scoring all of a source: a FROM item called oml_pg_row, and over it the model's outputs and
-- what drift counts. Related features are computed for all rows at once, which needs no index.
CREATE OR REPLACE FUNCTION oml.scoring_parts(
    v oml.model_versions, source regclass, at timestamptz, OUT from_item text, OUT outputs text, OUT watched text
) LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    parts text[];
BEGIN
    PERFORM oml.require_takes_time(v, at);
    IF NOT v.signature ? 'related' THEN
        from_item := format('%s AS oml_pg_row', source);
        outputs := format('%s(oml_pg_row.*)', oml.version_name(v, '_outputs'));
        watched := format(
            '%s(oml_pg_row.*), %s(oml_pg_row.*)',
            oml.version_name(v, '_watched_numbers'), oml.version_name(v, '_watched_texts'));
        RETURN;
    END IF;
    PERFORM oml.require_related(v);
    EXECUTE format('SELECT %s(NULL::%s)', oml.version_name(v, '_fits'), source);
    EXECUTE format('SELECT %s()', oml.version_name(v, '_query_texts')) INTO parts;
    outputs := parts[1];
    watched := parts[2];
    from_item := format(
        parts[(SELECT CASE WHEN relkind IN ('r', 'p', 'm') THEN 3 ELSE 4 END FROM pg_class WHERE oid = source)],
        source, to_jsonb(coalesce(at, now())) #>> '{}');
END
$$;
