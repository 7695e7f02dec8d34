-- Scoring by a model's name, with no worker.
--
-- Queries are built from quoted names under a fixed search path. They run under the caller's own,
-- on which the functions in a view may rely.

-- Finds the version through the public function, so that a grantee needs no row of the catalog. Another
-- role's function is called only from a schema that the caller has named or has on the path, or
-- as sql/restoring.sql says. A grantee may have the right to call no other routine of the catalog.
CREATE OR REPLACE FUNCTION oml.predict_json(model text, given jsonb, schema_name text, path name[], "row" anyelement)
RETURNS jsonb LANGUAGE plpgsql STABLE PARALLEL SAFE
SET search_path = pg_catalog, pg_temp SET row_security = on AS $$
DECLARE
    places name[] := CASE WHEN schema_name IS NULL THEN path ELSE ARRAY[schema_name::name] END;
    anywhere record;
    entry record;
    is_own boolean := false;
    v oml.model_versions;
    answer jsonb;
BEGIN
    IF schema_name IS NULL AND array_to_string(path, ' ') ~ '^(pg_[^ ]+ ?)*$' THEN
        SELECT array_agg(n.nspname ORDER BY n.nspname) AS schemas, bool_and(
                   r.rolsuper OR r.rolname = current_user OR pg_has_role(r.oid, 'pg_database_owner', 'MEMBER')
                   OR (n.nspname = 'public' AND NOT has_schema_privilege('public', n.oid, 'CREATE'))
               ) AS is_trusted INTO anywhere
        FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace JOIN pg_roles r ON r.oid = p.proowner
        WHERE p.proname = (model || '_predict')::name AND starts_with(p.prosrc, '/* oml_pg id ')
          AND has_function_privilege(p.oid, 'EXECUTE') AND has_schema_privilege(n.oid, 'USAGE');
        IF cardinality(anywhere.schemas) > 1 THEN
            RAISE ambiguous_parameter USING
                MESSAGE = format(
                    'The schemas %s each have a model %L', array_to_string(anywhere.schemas, ', '), model),
                COLUMN = 'model_schema', HINT = 'Choose with schema_name => ...';
        ELSIF anywhere.is_trusted THEN
            places := anywhere.schemas;
        END IF;
    END IF;
    SELECT n.nspname, p.prosrc, has_function_privilege(p.oid, 'EXECUTE') AS is_open INTO entry
    FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace
    WHERE p.proname = (model || '_predict')::name AND n.nspname = ANY (places)
      AND starts_with(p.prosrc, '/* oml_pg id ')
    ORDER BY array_position(places, n.nspname) LIMIT 1;
    IF entry.is_open THEN
        v.schema_name := entry.nspname;
        v.id := split_part(entry.prosrc, ' ', 4);
        v.version := split_part(entry.prosrc, ' ', 6);
    ELSE
        IF has_table_privilege('oml.models', 'SELECT') THEN
            is_own := EXISTS (
                SELECT FROM oml.models m
                WHERE (m.name, m.schema_name) = ($1, coalesce($3, m.schema_name)) AND pg_has_role(m.owner, 'USAGE'));
        END IF;
        IF NOT is_own AND NOT entry.is_open THEN
            RAISE insufficient_privilege USING
                MESSAGE = format('permission denied for model %L', model),
                HINT = 'Ask its owner to call oml.grant_model.';
        ELSIF NOT is_own THEN
            RAISE undefined_object USING
                MESSAGE = format('There is no model %L in: %s', model,
                                 coalesce(nullif(array_to_string(places, ', '), ''), 'an empty search path')),
                COLUMN = 'model_schema', HINT = 'If it is in another schema, name that with schema_name.';
        END IF;
        v := oml.find_version(oml.model_on_path(model, schema_name, path), NULL);
    END IF;
    -- In JSON a time looks like an interval. A version that is not upgraded yet has no such check.
    IF pg_typeof("row") <> 'jsonb'::regtype AND to_regproc(format('%I.oml_v%s_fits', v.schema_name, v.id)) IS NOT NULL THEN
        EXECUTE format('SELECT %I.oml_v%s_fits($1)', v.schema_name, v.id) USING "row";
    END IF;
    EXECUTE format('SELECT %I.oml_v%s_answer($1)', v.schema_name, v.id) INTO answer USING given;
    RETURN answer || jsonb_build_object('version', v.version);
END
$$;

CREATE OR REPLACE FUNCTION oml.predict(model text, "row" anyelement, schema_name text DEFAULT NULL)
RETURNS jsonb LANGUAGE plpgsql STABLE PARALLEL SAFE COST 10000 SET extra_float_digits = 1 AS $$
BEGIN
    RETURN oml.predict_json($1, pg_catalog.to_jsonb($2), $3, pg_catalog.current_schemas(false), $2);
END
$$;

-- For JSON that comes as a bare constant or as a driver's string.
CREATE OR REPLACE FUNCTION oml.predict(model text, "row" text, schema_name text DEFAULT NULL)
RETURNS jsonb LANGUAGE sql STABLE PARALLEL SAFE AS $$
    SELECT oml.predict($1, $2::pg_catalog.jsonb, $3)
$$;

-- The query that oml.classification_metrics or oml.regression_metrics takes.
CREATE OR REPLACE FUNCTION oml.evaluation_query(v oml.model_versions, source regclass) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target_name name := v.signature #>> '{target,name}';
    target text := format('oml_pg_row.%I', target_name);
    family text := (
        SELECT oml.type_family(atttypid) FROM pg_attribute WHERE (attrelid, attname) = (source, target_name));
    amount text := format(CASE family
        WHEN 'N' THEN '%s::numeric' WHEN 'B' THEN '%s::integer'
        WHEN 'T' THEN 'pg_catalog.date_part(''epoch'', %s)' END, target);
    is_labelled text := coalesce(amount || ' BETWEEN -1e30 AND 1e30', target || ' IS NOT NULL');
    label text := format('%s::pg_catalog.text COLLATE pg_catalog."C"',
        CASE family WHEN 'N' THEN format('pg_catalog.trim_scale(%s)', amount) ELSE target END);
    scored text := format(
        '%s(oml_pg_row.*) AS outputs FROM %s AS oml_pg_row WHERE %s',
        oml.version_name(v, '_outputs'), source, is_labelled);
BEGIN
    IF NOT (oml.task(v.task)).has_target THEN
        RAISE wrong_object_type USING
            MESSAGE = format('The model %L is for %s, and has no target to be compared with', v.model, v.task);
    ELSIF v.score_source = 'none' AND family IS NULL THEN
        RAISE wrong_object_type USING
            MESSAGE = format('The model %L was registered without a target to be compared with', v.model),
            HINT = format('Register it with target=, or call the true values %I in a view.', target_name);
    END IF;
    PERFORM oml.require_columns(v.signature -> 'columns' || (v.signature -> 'target'), source);
    IF NOT (oml.task(v.task)).has_classes THEN
        RETURN format(
            'SELECT actual, outputs[1] FROM (SELECT %s::pg_catalog.float8 AS actual, %s) AS scored',
            amount, scored);
    ELSIF v.signature #>> '{target,type_name}' = 'citext' THEN
        label := format(
            'coalesce((SELECT known FROM pg_catalog.unnest(%s()) AS known'
            ' WHERE pg_catalog.lower(known) = pg_catalog.lower(%s::text COLLATE "default")), %s)',
            oml.version_name(v, '_labels'), target, label);
    END IF;
    RETURN format(
        'SELECT actual, (%1$s())[outputs[1]],'
        ' coalesce(outputs[pg_catalog.array_position(%1$s(), actual) + 1], 0), outputs[3]'
        ' FROM (SELECT %2$s AS actual, %3$s OFFSET 0) AS scored',
        oml.version_name(v, '_labels'), label, scored);
END
$$;

-- Every metric that fits the task, over the rows that have a target.
CREATE OR REPLACE FUNCTION oml.evaluate(
    model text, source text, version integer DEFAULT NULL, schema_name text DEFAULT NULL
) RETURNS TABLE (metric text, value float8) LANGUAGE plpgsql STABLE AS $$
DECLARE
    v oml.model_versions := oml.version_to_read($1, $3, $4);
    scored text := oml.evaluation_query(v, oml.source_to_read(v, source));
BEGIN
    IF NOT (oml.task(v.task)).has_classes THEN
        RETURN QUERY SELECT * FROM oml.regression_metrics(scored) ORDER BY 1;
    ELSE
        RETURN QUERY SELECT * FROM oml.classification_metrics(scored, v.signature ->> 'positive') ORDER BY 1;
    END IF;
    IF NOT FOUND THEN
        RAISE EXCEPTION 'No row has a value in "%", so there is nothing to score', v.target
            USING ERRCODE = 'no_data_found';
    END IF;
END
$$;
