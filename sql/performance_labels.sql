-- The labels of stored scores, for sql/performance.sql: from a table, or made from an outcome's events.

CREATE OR REPLACE FUNCTION oml.as_keys(alias text, names text[]) RETURNS text
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT string_agg(format('%I.%I AS k%s', alias, name, n), ', ') FROM unnest(names) WITH ORDINALITY AS key (name, n)
$$;

CREATE OR REPLACE FUNCTION oml.key_names(n_columns integer) RETURNS text
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT string_agg('k' || n, ', ') FROM generate_series(1, n_columns) AS n
$$;

-- SQL for a date or time as a timestamp in UTC. One that has no zone is in UTC already.
CREATE OR REPLACE FUNCTION oml.in_utc(alias text, name text) RETURNS text
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('(pg_catalog.to_timestamp(pg_catalog.date_part(''epoch'', %I.%I)) AT TIME ZONE ''UTC'')', alias, name)
$$;

CREATE OR REPLACE FUNCTION oml.require_named_columns(relation regclass, names text[], option text, hint text)
RETURNS void LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    absent text[] := oml.names_except(names, oml.column_names(relation));
BEGIN
    IF absent <> '{}' THEN
        RAISE undefined_column USING
            MESSAGE = format('%s has no column %s', relation, oml.quoted_list(absent)), COLUMN = option, HINT = hint;
    END IF;
END
$$;

-- SQL for a column of oml_pg_row, read as the version reads its target.
CREATE OR REPLACE FUNCTION oml.label_sql(v oml.model_versions, relation regclass, name text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    v.signature := jsonb_set(v.signature || '{"columns": []}', '{target,name}', to_jsonb(name));
    RETURN oml.target_sql(v, relation);
END
$$;

-- The ways in which the labels refer to that key of a table: by a foreign key, or as customer_id does to customers.
CREATE OR REPLACE FUNCTION oml.references_by_key(labels regclass, key text[])
RETURNS TABLE (columns text[], referred oid, is_declared boolean)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT own[array_position(theirs, name)] FROM unnest(key) AS name), confrelid, true
    FROM pg_constraint, oml.constraint_columns(conrelid, conkey) AS own, oml.constraint_columns(confrelid, confkey) AS theirs
    WHERE (conrelid, contype) = (labels, 'f') AND confrelid <> labels AND theirs @> key
    UNION ALL
    SELECT ARRAY[name], c.oid, false
    FROM unnest(oml.column_names(labels)) AS name, left(name, -length(key[1]) - 1) AS stem, pg_class c
    WHERE cardinality(key) = 1 AND name = stem || '_' || key[1] AND c.oid <> labels AND relkind IN ('r', 'p', 'v', 'm', 'f')
      AND relname = ANY (ARRAY[stem, stem || 's', stem || 'es', regexp_replace(stem, 'y$', 'ies')]::name[])
$$;

-- The labels' columns for that key. Their own id is not the case's, where they refer to the table that was
-- scored or that the version learned from. A wrong join gives plausible figures, so a doubt is refused.
CREATE OR REPLACE FUNCTION oml.labels_key(v oml.model_versions, scores regclass, labels regclass, key text[])
RETURNS text[] LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET row_security = on AS $$
DECLARE
    sources oid[] := ARRAY(
        SELECT oml.relations_behind(ARRAY[c.oid::regclass]) FROM (
            SELECT j.reads FROM oml.jobs j WHERE (j.id, j.owner) = (v.job_id, v.owner)
            UNION ALL SELECT (oml.find_score_table(scores)).source
        ) AS known JOIN pg_namespace n ON nspname::text = reads ->> 'schema'
        JOIN pg_class c ON (relnamespace, relname) = (n.oid, (reads ->> 'table')::name));
    has_key boolean := key <@ oml.column_names(labels);
    ways text[] := ARRAY(
        SELECT columns::text FROM (
            SELECT columns, rank() OVER (ORDER BY is_declared DESC) FROM oml.references_by_key(labels, key)
            WHERE referred = ANY (sources)) AS found WHERE rank = 1
        UNION SELECT key::text WHERE has_key AND labels = ANY (sources) ORDER BY 1);
    doubt text;
BEGIN
    IF cardinality(ways) > 1 THEN
        RAISE ambiguous_column USING COLUMN = 'label_case_id', HINT = 'Choose with label_case_id.',
            MESSAGE = format('%s refers to the cases in several ways: %s', labels, array_to_string(ways, ' and '));
    ELSIF ways <> '{}' OR NOT has_key THEN
        RETURN coalesce(ways[1]::text[], key);
    END IF;
    doubt := coalesce(
        -- A feature that refers to a table tells of the case, and does not identify it.
        (SELECT min(format('%s refers to %s', oml.quoted_list(columns), referred::regclass))
         FROM oml.references_by_key(labels, key)
         WHERE columns <> key AND NOT columns <@ ARRAY(SELECT jsonb_array_elements(v.signature -> 'columns') ->> 'name')),
        (SELECT min(format('it generates its own %I', attname))
         FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
         WHERE attrelid = labels AND attname = ANY (key)
           AND (attidentity <> '' OR pg_get_expr(adbin, adrelid) ~ 'nextval\(|uuid\w*\(')));
    IF doubt IS NOT NULL THEN
        RAISE ambiguous_column USING COLUMN = 'label_case_id', HINT = 'Name the one that has the case id as label_case_id.',
            MESSAGE = format('It is not clear that %s identifies the case in %s, because %s', oml.quoted_list(key), labels, doubt);
    END IF;
    RETURN key;
END
$$;

CREATE OR REPLACE FUNCTION oml.refuse_two_labels(labels regclass, key text) RETURNS boolean
LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RAISE cardinality_violation USING COLUMN = 'label_time',
        MESSAGE = format('%s has different labels for the case %s', labels, key),
        HINT = 'If they are of different times, name that column as label_time. Else keep one of them in a view.';
END
$$;

-- The rows of `scored` that have a label in a table, with that as `actual`. `odd` is for oml.warn_of_target.
CREATE OR REPLACE FUNCTION oml.with_labels(
    v oml.model_versions, scores regclass, scored text, key text[], labels regclass, terms jsonb,
    OUT query text, OUT odd text
) LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    their_key text[] := coalesce(
        oml.key_columns(terms ->> 'label_case_id', labels), oml.labels_key(v, scores, labels, key));
    target text := coalesce(terms ->> 'target', v.signature #>> '{target,name}');
    label_time text := terms ->> 'label_time';
    actual text;
BEGIN
    PERFORM oml.require_named_columns(labels, their_key, 'label_case_id', 'Name the one that has the case id as label_case_id.'),
            oml.require_named_columns(labels, ARRAY[target], 'target', 'Name the one that has the labels as target.');
    IF cardinality(their_key) <> cardinality(key) THEN
        RAISE invalid_parameter_value USING COLUMN = 'label_case_id',
            MESSAGE = format('label_case_id needs a column for each of %s', oml.quoted_list(key));
    ELSIF label_time IS NOT NULL AND NOT EXISTS (
        SELECT FROM pg_attribute WHERE (attrelid, attname) = (labels, label_time::name) AND oml.type_family(atttypid) = 'D'
    ) THEN
        RAISE undefined_column USING COLUMN = 'label_time',
            MESSAGE = format('%s has no date or timestamp %I', labels, label_time);
    END IF;
    actual := oml.label_sql(v, labels, target);
    IF (oml.task(v.task)).has_classes THEN
        odd := format(
            'SELECT %1$s, pg_catalog.count(*) FROM %2$s AS oml_pg_row WHERE %1$s <> ALL (%3$s()) GROUP BY 1',
            actual, labels, oml.version_name(v, '_labels'));
    ELSIF oml.placeholders(v) <> '{}' THEN
        actual := format('CASE WHEN %1$s <> ALL (%2$L::pg_catalog.float8[]) THEN %1$s END', actual, oml.placeholders(v));
    END IF;
    -- A label is for the scores since the case's previous one.
    query := format($query$
        SELECT scored.*, actual FROM (%1$s) AS scored JOIN (
            SELECT %2$s, until, pg_catalog.min(actual) AS actual, pg_catalog.max(actual) AS other %6$s
            FROM (SELECT %3$s, %4$s AS until, %5$s AS actual FROM %8$s AS oml_pg_row) AS given GROUP BY %2$s, until
        ) AS labels USING (%2$s)
        WHERE CASE WHEN %7$s THEN CASE WHEN actual <> other
            THEN oml.refuse_two_labels(%8$L, pg_catalog.concat_ws(', ', %9$s)) ELSE actual IS NOT NULL END END
        $query$, scored, oml.key_names(cardinality(key)), oml.as_keys('oml_pg_row', their_key),
        CASE WHEN label_time IS NULL THEN 'true' ELSE oml.in_utc('oml_pg_row', label_time) END, actual,
        CASE WHEN label_time IS NOT NULL THEN format(
            ', pg_catalog.lag(until) OVER (PARTITION BY %s ORDER BY until) AS since', oml.key_names(cardinality(key))) END,
        -- It names the scores, so that no label is checked before the join.
        CASE WHEN label_time IS NULL THEN 'version IS NOT NULL' ELSE 'at <= until AND (since IS NULL OR at > since)' END,
        labels, oml.key_names(cardinality(key)));
END
$$;

-- The columns by which an outcome's events refer to the scored entities.
CREATE OR REPLACE FUNCTION oml.outcome_key(v oml.model_versions, scores regclass) RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    key text[] := ARRAY(SELECT value FROM jsonb_each_text(v.details #> '{outcome,events,on}'));
BEGIN
    IF key = '{}' THEN
        RAISE invalid_parameter_value USING COLUMN = 'labels', HINT = 'Name the table that has them as labels.',
            MESSAGE = format('The model %L was not trained on an outcome, so it cannot make its labels', v.model);
    ELSIF v.details #>> '{outcome,definition,query}' <> '' AND v.owner <> oml.current_owner() THEN
        -- A role writes its own catalog rows, so their SQL must not run with another's rights.
        RAISE insufficient_privilege USING HINT = format('Run SET ROLE %s first.', v.owner),
            MESSAGE = format('The outcome has a query of %s as its events', v.owner);
    END IF;
    PERFORM oml.require_named_columns(scores, key, 'scores', 'The events refer to it, so score with it as the case_id.');
    RETURN key;
END
$$;

-- The rows of `scored` whose window has closed, with the outcome as `actual`. The rules are those of
-- sql/outcome_labels.sql, with each score's own time in place of one for all.
CREATE OR REPLACE FUNCTION oml.with_outcomes(v oml.model_versions, scored text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    asked jsonb := v.details #> '{outcome,definition}';
BEGIN
    RETURN format($query$
        WITH timeline AS (
            SELECT *, NULL AS amount, NULL::timestamp AS began FROM (%2$s) AS scored
            WHERE at + %3$L::interval <= (SELECT pg_catalog.to_timestamp(stop) AT TIME ZONE 'UTC' FROM oml.event_history(%4$L, %5$L))
            UNION ALL
            SELECT %1$s, at, NULL, NULL, NULL, amount, least(at, began) FROM (%4$s) AS events
        )
        SELECT %1$s, at, version, predicted, p_positive, %6$s AS actual FROM (
            SELECT *, pg_catalog.min(began) OVER (PARTITION BY %1$s) < at AS was_active,
                   coalesce(pg_catalog.sum(amount) OVER (PARTITION BY %1$s ORDER BY at
                       RANGE BETWEEN CURRENT ROW AND %3$L::interval - interval '1 microsecond' FOLLOWING), 0) AS total
            FROM timeline
        ) AS measured WHERE version IS NOT NULL AND ROW(%1$s) IS NOT NULL AND %7$s
        $query$,
        oml.key_names((SELECT count(*)::integer FROM jsonb_object_keys(v.details #> '{outcome,events,on}'))),
        scored, asked ->> 'within', oml.events_sql(v.details -> 'outcome'), v.details #>> '{outcome,step}',
        oml.outcome_sql(v, 'total'), CASE asked ->> 'entities' WHEN 'all' THEN 'true' ELSE 'was_active' END);
END
$$;
