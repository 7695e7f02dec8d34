-- Scoring by a model's name, with no worker.
--
-- Queries are built from quoted names under a fixed search path. They run under the caller's own,
-- on which the functions in a view may rely.
--
-- A view may call oml.predict, oml.evaluate and oml.drift, so their parameters cannot change. The forms
-- that also take `at` have the model as varchar, which leaves every other call to those with text.

-- Finds the version through the public function, so that a grantee needs no row of the catalog. Another
-- role's function is called only from a schema that the caller has named or has on the path, or
-- as sql/restoring.sql says. A grantee may have the right to call no other routine of the catalog.
CREATE OR REPLACE FUNCTION oml.predict_json(
    model text, given jsonb, schema_name text, path name[], "row" anyelement, at anycompatible
) RETURNS jsonb LANGUAGE plpgsql STABLE PARALLEL SAFE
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
        WHERE p.proname = (model || '_predict')::name AND p.pronargs = 1 AND starts_with(p.prosrc, '/* oml_pg id ')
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
        v := oml.scoring_rows(oml.find_version(oml.model_on_path(model, schema_name, path), NULL));
    END IF;
    -- In JSON a time looks like an interval. A version that is not upgraded yet has no such check.
    IF pg_typeof("row") <> 'jsonb'::regtype AND to_regproc(format('%I.oml_v%s_fits', v.schema_name, v.id)) IS NOT NULL THEN
        EXECUTE format('SELECT %I.oml_v%s_fits($1)', v.schema_name, v.id) USING "row";
    END IF;
    IF at IS NULL THEN
        EXECUTE format('SELECT %I.oml_v%s_answer($1)', v.schema_name, v.id) INTO answer USING given;
    ELSIF to_regprocedure(format('%I.oml_v%s_answer(jsonb, anycompatible)', v.schema_name, v.id)) IS NULL THEN
        RAISE invalid_parameter_value USING COLUMN = 'at',
            MESSAGE = format('The model %L takes no time, because it was not trained on an outcome', model);
    ELSE
        EXECUTE format('SELECT %I.oml_v%s_answer($1, $2)', v.schema_name, v.id) INTO answer USING given, at;
    END IF;
    RETURN answer || jsonb_build_object('version', v.version);
END
$$;

CREATE OR REPLACE FUNCTION oml.predict(model text, "row" anyelement, schema_name text DEFAULT NULL)
RETURNS jsonb LANGUAGE plpgsql STABLE PARALLEL SAFE COST 10000 SET extra_float_digits = 1 AS $$
BEGIN
    RETURN oml.predict_json($1, pg_catalog.to_jsonb($2), $3, pg_catalog.current_schemas(false), $2, NULL::text);
END
$$;

CREATE OR REPLACE FUNCTION oml.predict(
    model varchar, "row" anyelement, schema_name text DEFAULT NULL, at anycompatible DEFAULT NULL::text
) RETURNS jsonb LANGUAGE plpgsql STABLE PARALLEL SAFE COST 10000 SET extra_float_digits = 1 AS $$
BEGIN
    RETURN oml.predict_json($1, pg_catalog.to_jsonb($2), $3, pg_catalog.current_schemas(false), $2, $4);
END
$$;

-- For JSON that comes as a bare constant or as a driver's string.
CREATE OR REPLACE FUNCTION oml.predict(model text, "row" text, schema_name text DEFAULT NULL)
RETURNS jsonb LANGUAGE sql STABLE PARALLEL SAFE AS $$
    SELECT oml.predict($1, $2::pg_catalog.jsonb, $3)
$$;

CREATE OR REPLACE FUNCTION oml.predict(
    model varchar, "row" text, schema_name text DEFAULT NULL, at anycompatible DEFAULT NULL::text
) RETURNS jsonb LANGUAGE sql STABLE PARALLEL SAFE AS $$
    SELECT oml.predict($1, $2::pg_catalog.jsonb, $3, $4)
$$;

-- SQL for the target of oml_pg_row as the version reads it, which is that of oml_pg/features/target.py:
-- a number, or a label in the version's own spelling. It is NULL where the row has none.
CREATE OR REPLACE FUNCTION oml.target_sql(v oml.model_versions, source regclass) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target_name name := v.signature #>> '{target,name}';
    target text := format('oml_pg_row.%I', target_name);
    its_type regtype := (SELECT atttypid FROM pg_attribute WHERE (attrelid, attname) = (source, target_name));
    family text := oml.type_family(its_type);
    trained_as_text boolean := EXISTS (
        SELECT FROM pg_type
        WHERE (typname, typcategory) = ((v.signature #>> '{target,type_name}')::name, 'S')
          AND typnamespace = to_regnamespace(quote_ident(v.signature #>> '{target,type_schema}')));
    has_classes boolean := (oml.task(v.task)).has_classes;
    amount text := format(CASE family
        WHEN 'N' THEN '%s::numeric' WHEN 'B' THEN '%s::integer'
        WHEN 'T' THEN 'pg_catalog.date_part(''epoch'', %s)' END, target);
    label text := format('%s::pg_catalog.text COLLATE pg_catalog."C"',
        CASE family WHEN 'N' THEN format('pg_catalog.trim_scale(%s)', amount) ELSE target END);
    trimmed text := 'pg_catalog.btrim(%s, E'' \t\r\n'')';
    key text := format('pg_catalog.lower(%s COLLATE pg_catalog."default")', trimmed);
BEGIN
    IF NOT (oml.task(v.task)).has_target THEN
        RAISE wrong_object_type USING
            MESSAGE = format('The model %L is for %s, and has no target to be compared with', v.model, v.task);
    ELSIF v.score_source = 'none' AND family IS NULL THEN
        RAISE wrong_object_type USING
            MESSAGE = format('The model %L was registered without a target to be compared with', v.model),
            HINT = format('Register it with target=, or call the true values %I in a view.', target_name);
    END IF;
    PERFORM oml.require_columns(v.signature -> 'columns' || CASE
        WHEN trained_as_text AND NOT has_classes AND family = 'N' THEN '[]' ELSE v.signature -> 'target' END, source);
    IF has_classes AND trained_as_text THEN
        RETURN format(
            'CASE WHEN %2$s = ANY (%1$s()) THEN %2$s WHEN %3$s <> '''' THEN coalesce('
            '(SELECT known FROM pg_catalog.unnest(%1$s()) AS known WHERE %4$s = %3$s'
            ' ORDER BY known <> %5$s LIMIT 1), %2$s) END',
            oml.version_name(v, '_labels'), label, format(key, label), format(key, 'known'),
            format(trimmed, label));
    ELSIF trained_as_text AND family = 'S' THEN
        amount := format('%s(%s)', oml.version_name(v, '_amount'), label);
    END IF;
    RETURN format('CASE WHEN %s THEN %s END',
        coalesce('pg_catalog.abs(' || amount || ') <= 1e30', target || ' IS NOT NULL'),
        CASE WHEN has_classes THEN label
             -- A float would lose digits as a numeric.
             WHEN family = 'N' AND oml.type_group(its_type) = 'numeric' THEN target || '::pg_catalog.float8'
             ELSE amount || '::pg_catalog.float8' END);
END
$$;

CREATE OR REPLACE FUNCTION oml.placeholders(v oml.model_versions) RETURNS numeric[]
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT jsonb_array_elements_text(v.signature -> 'placeholders')::numeric)
$$;

-- `scored` is what oml.classification_metrics or oml.regression_metrics takes. `odd` counts the rows of
-- each label that the version does not know, or of its placeholders. It is NULL if there can be none.
-- Given `segment`, which is SQL on oml_pg_row, `scored` is for the forms that end in _by.
-- `labelled` is the FROM and WHERE clause of the rows that count. An outcome's labels are made, unless the
-- source has them; its events may be a query, which needs the caller's search path.
CREATE OR REPLACE FUNCTION oml.evaluation_queries(
    v oml.model_versions, source regclass, at timestamptz, segment text DEFAULT NULL,
    OUT scored text, OUT odd text, OUT labelled text
) LANGUAGE plpgsql STABLE AS $$
DECLARE
    labels text := oml.version_name(v, '_labels') || '()';
    placeholders text := pg_catalog.format('%L::pg_catalog.float8[]', oml.placeholders(v));
    known text := CASE WHEN segment IS NULL THEN 'actual' ELSE 'segment, actual' END;
    actual text;
    joined text := '';
    parts record;
    pairs text;
BEGIN
    IF v.details ? 'outcome' AND v.target <> ALL (oml.column_names(source)) THEN
        PERFORM oml.require_columns(v.signature -> 'columns', source);
        at := oml.closed_time(v.details -> 'outcome', at);
        SELECT * INTO joined, actual FROM oml.outcome_labels(v, source, at);
        at := CASE WHEN v.signature ? 'related' THEN at END;
    ELSE
        actual := oml.target_sql(v, source);
    END IF;
    parts := oml.scoring_parts(v, source, at);
    labelled := pg_catalog.format('FROM %s AS oml_pg_row%s WHERE %s IS NOT NULL', source, joined, actual);
    pairs := pg_catalog.format(
        'SELECT %4$s%1$s AS actual, %2$s AS outputs FROM %3$s WHERE %1$s IS NOT NULL',
        actual, parts.outputs, parts.from_item || joined, segment || ' AS segment, ');
    IF (oml.task(v.task)).has_classes THEN
        scored := pg_catalog.format(
            'SELECT %3$s, (%1$s)[outputs[1]],'
            ' coalesce(outputs[pg_catalog.array_position(%1$s, actual) + 1], 0), outputs[3]'
            ' FROM (%2$s OFFSET 0) AS scored', labels, pairs, known);
        odd := pg_catalog.format(
            'SELECT %1$s, pg_catalog.count(*) %2$s AND %1$s <> ALL (%3$s) GROUP BY 1',
            actual, labelled, labels);
    ELSIF oml.placeholders(v) = '{}' THEN
        scored := pg_catalog.format('SELECT %s, outputs[1] FROM (%s) AS scored', known, pairs);
    ELSE
        scored := pg_catalog.format(
            'SELECT %s, outputs[1] FROM (%s AND %s <> ALL (%s)) AS scored', known, pairs, actual, placeholders);
        odd := pg_catalog.format(
            'SELECT '''', pg_catalog.count(*) %s AND %s = ANY (%s) HAVING pg_catalog.count(*) > 0',
            labelled, actual, placeholders);
    END IF;
END
$$;

-- Says what oml_pg/scoring/evaluation.py does.
CREATE OR REPLACE FUNCTION oml.warn_of_target(v oml.model_versions, odd text) RETURNS void
LANGUAGE plpgsql STABLE AS $$
DECLARE
    found_one record;
    named text[];
BEGIN
    FOR found_one IN EXECUTE pg_catalog.format(
        'SELECT label, n, pg_catalog.to_char(n, ''FM999,999,999,999'') AS shown FROM (%s) AS odd (label, n)'
        ' ORDER BY n DESC, label LIMIT 11', odd)
    LOOP
        named := named || pg_catalog.format('%L (%s)', found_one.label, found_one.shown);
    END LOOP;
    IF FOUND AND (oml.task(v.task)).has_classes THEN
        RAISE WARNING 'Rows with labels that the model does not know count as errors: %', pg_catalog.concat(
            pg_catalog.array_to_string(named[:10], ', '), CASE WHEN named[11] IS NOT NULL THEN ' and more' END);
    ELSIF FOUND THEN
        RAISE WARNING 'Left out % % whose target is the placeholder %',
            found_one.shown, CASE found_one.n WHEN 1 THEN 'row' ELSE 'rows' END,
            (SELECT pg_catalog.string_agg(pg_catalog.trim_scale(value)::text, ' or ')
             FROM pg_catalog.unnest(oml.placeholders(v)) AS value);
    END IF;
END
$$;

-- Every metric that fits the task, over the rows that have a target.
CREATE OR REPLACE FUNCTION oml.evaluate(
    model varchar, source text, version integer DEFAULT NULL, schema_name text DEFAULT NULL,
    at anycompatible DEFAULT NULL::text
) RETURNS TABLE (metric text, value float8) LANGUAGE plpgsql STABLE AS $$
DECLARE
    v oml.model_versions := oml.version_to_read($1, $3, $4);
    queries record := oml.evaluation_queries(v, oml.source_to_read(v, source), oml.instant(at));
BEGIN
    PERFORM oml.warn_of_target(v, queries.odd) WHERE queries.odd IS NOT NULL;
    IF NOT (oml.task(v.task)).has_classes THEN
        RETURN QUERY SELECT * FROM oml.regression_metrics(queries.scored) ORDER BY 1;
    ELSE
        RETURN QUERY SELECT * FROM oml.classification_metrics(queries.scored, v.signature ->> 'positive') ORDER BY 1;
    END IF;
    IF NOT FOUND THEN
        RAISE EXCEPTION 'No row has a value in "%", so there is nothing to score', v.target
            USING ERRCODE = 'no_data_found';
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION oml.evaluate(
    model text, source text, version integer DEFAULT NULL, schema_name text DEFAULT NULL
) RETURNS TABLE (metric text, value float8) LANGUAGE sql STABLE AS $$
    SELECT * FROM oml.evaluate($1::varchar, $2, $3, $4, NULL::text)
$$;

-- The same for each segment. `by` is one column's name, or several as '{region,plan}'.
CREATE OR REPLACE FUNCTION oml.evaluate_by(
    model text, source text, "by" text, version integer DEFAULT NULL, schema_name text DEFAULT NULL,
    at anycompatible DEFAULT NULL::text
) RETURNS TABLE (segment jsonb, n_rows bigint, metric text, value float8) LANGUAGE plpgsql STABLE AS $$
DECLARE
    v oml.model_versions := oml.version_to_read($1, $4, $5);
    relation regclass := oml.source_to_read(v, source);
    names text[] := oml.key_columns($3, relation);
    listed text := (
        SELECT pg_catalog.string_agg(pg_catalog.format('oml_pg_row.%I', name), ', ')
        FROM pg_catalog.unnest(names) AS name WHERE name IS NOT NULL);
    queries record;
BEGIN
    IF listed IS NULL OR pg_catalog.array_position(names, NULL) IS NOT NULL THEN
        RAISE invalid_parameter_value USING COLUMN = 'by', MESSAGE = 'Name the columns of the segments with by => ...';
    END IF;
    PERFORM oml.require_choice('column', name, oml.column_names(relation)) FROM pg_catalog.unnest(names) AS name;
    queries := oml.evaluation_queries(v, relation, oml.instant(at), pg_catalog.format('ROW(%s)', listed));
    PERFORM oml.require_few_segments(pg_catalog.format('SELECT %s %s', listed, queries.labelled));
    PERFORM oml.warn_of_target(v, queries.odd) WHERE queries.odd IS NOT NULL;
    RETURN QUERY
    SELECT (SELECT pg_catalog.jsonb_object_agg(name, m.segment -> ('f' || place))
            FROM pg_catalog.unnest(names) WITH ORDINALITY AS given (name, place)),
           m.n_rows, m.metric, m.value
    FROM (
        SELECT * FROM oml.regression_metrics_by(queries.scored) WHERE NOT (oml.task(v.task)).has_classes
        UNION ALL
        SELECT * FROM oml.classification_metrics_by(queries.scored, v.signature ->> 'positive')
        WHERE (oml.task(v.task)).has_classes
    ) AS m ORDER BY m.segment, m.metric;
    IF NOT FOUND THEN
        RAISE EXCEPTION 'No row has a value in "%", so there is nothing to score', v.target
            USING ERRCODE = 'no_data_found';
    END IF;
END
$$;
