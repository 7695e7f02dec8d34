-- Accuracy in production: stored scores, joined to labels that came later.
--
-- `terms` are the arguments of oml.performance as JSON, which is also how a schedule keeps them.
-- For min_drop they also have with_copies: all versions that differ only in their threshold then count as this one.
-- The queries call a case's key k1, k2, ... They run with the caller's rights and search path.

-- The columns that identify a case among the scores.
CREATE OR REPLACE FUNCTION oml.scores_key(v oml.model_versions, scores regclass, case_id text) RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET row_security = on AS $$
DECLARE
    t oml.score_tables := oml.find_score_table(scores);
    -- For lack of a key, a score table carries all its source's columns.
    has_key boolean := v.signature ? 'related'
        OR NOT t.key @> ARRAY(SELECT jsonb_array_elements(v.signature -> 'columns') ->> 'name');
    key text[] := oml.result_key(
        v, oml.column_names(scores), CASE WHEN has_key THEN t.key END, oml.key_columns(case_id, scores));
BEGIN
    IF (t.schema_name, t.model) <> (v.schema_name, v.model) THEN
        RAISE invalid_parameter_value USING COLUMN = 'scores',
            MESSAGE = format('%s holds the scores of the model %I.%I', scores, t.schema_name, t.model);
    END IF;
    PERFORM oml.require_named_columns(
        scores, '{prediction,model_version,scored_at}', 'scores', 'Give a table that oml.apply has written, or one with its columns.');
    PERFORM oml.require_named_columns(scores, key, 'case_id', 'Name the columns that identify a case.');
    RETURN key;
END
$$;

-- `scored` is what oml.classification_metrics_by or oml.regression_metrics_by takes, and `unknown` lists the
-- metrics that the stored scores cannot give. `joined` has every score that has a label.
CREATE OR REPLACE FUNCTION oml.performance_queries(
    v oml.model_versions, scores regclass, labels regclass, terms jsonb,
    OUT scored text, OUT joined text, OUT odd text, OUT unknown text[]
) LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET row_security = on AS $$
DECLARE
    key text[] := oml.scores_key(v, scores, terms ->> 'case_id');
    has_classes boolean := (oml.task(v.task)).has_classes;
    positive text := v.signature ->> 'positive';
    predicted text := 'oml_pg_row.prediction::pg_catalog.float8';
    chances text[] := '{}';
    chance text;
    counted text := 'model_version::integer';
    copies integer[];
    -- Their scores answer another question.
    others integer[] := ARRAY(
        SELECT o.version FROM oml.sibling_versions(v) o
        WHERE (o.task, o.target, o.signature -> 'positive') IS DISTINCT FROM (v.task, v.target, v.signature -> 'positive'));
BEGIN
    PERFORM oml.require_period(terms ->> 'period'), oml.require_time_zone(terms ->> 'time_zone');
    IF labels IS NULL THEN
        key := oml.outcome_key(v, scores);
    ELSIF key IS NULL THEN
        RAISE invalid_parameter_value USING COLUMN = 'case_id', HINT = 'Name it as case_id.',
            MESSAGE = format('It is not known which column identifies a case in %s', scores);
    END IF;
    IF has_classes THEN
        predicted := oml.label_sql(v, scores, 'prediction');
        chances := ARRAY(
            SELECT sql FROM (VALUES
                (oml.positive_column(v), format('oml_pg_row.%I', coalesce(oml.positive_column(v), ''))),
                -- Rows from before that column was added have only this one.
                ('confidence', format('CASE WHEN %s = %L THEN confidence ELSE 1 - confidence END', predicted, positive))
            ) AS offered (name, sql) WHERE positive IS NOT NULL AND name = ANY (oml.column_names(scores)));
    END IF;
    unknown := CASE WHEN chances = '{}' THEN '{neg_log_loss,roc_auc,average_precision}' ELSE '{}' END;
    chance := format('coalesce(%s)::pg_catalog.float8', array_to_string(chances || 'NULL'::text, ', '));
    IF terms ? 'with_copies' AND chances <> '{}' AND v.details ? 'decision' THEN
        copies := ARRAY(
            SELECT o.version FROM oml.all_versions(v) o
            WHERE coalesce(o.signature ->> 'parameters_id', o.id::text) = coalesce(v.signature ->> 'parameters_id', v.id::text));
        counted := v.version;
        predicted := format(
            'CASE WHEN model_version = %1$s THEN %2$s WHEN %3$s > %4$L::pg_catalog.float8 THEN %5$L'
            ' ELSE (pg_catalog.array_remove(%6$s(), %5$L))[1] END',
            v.version, predicted, chance, v.details #>> '{decision,threshold}', positive, oml.version_name(v, '_labels'));
    END IF;
    joined := format(
        'SELECT %s, %s AS at, %s AS version, %s AS predicted, %s AS p_positive'
        ' FROM %s AS oml_pg_row WHERE prediction IS NOT NULL AND model_version %s',
        oml.as_keys('oml_pg_row', key), oml.in_utc('oml_pg_row', 'scored_at'), counted, predicted, chance, scores,
        CASE WHEN terms ->> 'version' IS NULL THEN format('<> ALL (%L::integer[])', others)
             ELSE format('= ANY (%L::integer[])', copies || v.version) END);
    IF labels IS NULL THEN
        joined := oml.with_outcomes(v, joined);
    ELSE
        SELECT l.query, l.odd INTO joined, odd FROM oml.with_labels(v, scores, joined, key, labels, terms) l;
    END IF;
    -- A case that is scored every night would else outweigh one that has left. Its first score
    -- is the furthest from the outcome, and later runs do not change it.
    scored := format($query$
        SELECT ROW(pg_catalog.date_part('epoch', period), version), actual, predicted %1$s FROM (
            SELECT DISTINCT ON (%2$s, version, period) * FROM (SELECT %3$s AS period, * FROM (%4$s) AS joined) AS dated
            ORDER BY %2$s, version, period, at, p_positive, predicted) AS firsts
        $query$,
        CASE WHEN has_classes THEN format(
            ', CASE WHEN actual = %L THEN p_positive WHEN actual = ANY (%s()) THEN 1 - p_positive ELSE 0 END, p_positive',
            positive, oml.version_name(v, '_labels')) END,
        oml.key_names(cardinality(key)),
        CASE terms ->> 'period' WHEN 'all' THEN 'NULL::timestamptz' ELSE format(
            'pg_catalog.date_trunc(%L, at AT TIME ZONE ''UTC'', %L)', terms ->> 'period', terms ->> 'time_zone') END,
        joined);
END
$$;

CREATE OR REPLACE FUNCTION oml.require_period(period text) RETURNS void
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT oml.require_choice('period', coalesce(period, ''), '{hour,day,week,month,quarter,year,all}')
$$;

-- What the catalog has on each version of a model, whatever the session's row_security.
CREATE OR REPLACE FUNCTION oml.all_versions(v oml.model_versions) RETURNS SETOF oml.model_versions
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET row_security = on AS $$
    SELECT * FROM oml.sibling_versions(v) UNION ALL SELECT (v).*
$$;

-- A version remembers the hashes of its first cases in sample order (versions/promotion/seen_rows.py), which
-- tell of a sample of any cases whether it has learned from them. An outcome's version has learned from a time.
CREATE OR REPLACE FUNCTION oml.warn_of_training_cases(v oml.model_versions, joined text, is_timed boolean)
RETURNS void LANGUAGE plpgsql STABLE SET jit = off AS $$
DECLARE
    remembered jsonb := (
        SELECT pg_catalog.jsonb_agg(pg_catalog.jsonb_build_object(
            'number', o.version, 'first', o.details #> '{cases,first}', 'highest', o.details #> '{cases,first,-1}',
            'salt', (x'6f7264'::bigint << 32) | (o.details #>> '{cases,seed}')::bigint,
            'until', (o.details #>> '{outcome,last}')::timestamp + (o.details #>> '{outcome,definition,within}')::interval))
        FROM oml.all_versions(v) o
        WHERE o.details ? 'outcome'
           OR NOT is_timed AND o.details -> 'cases' ? 'first' AND pg_catalog.jsonb_array_length(o.details #> '{split,case}') = 1);
    hash text := '(pg_catalog.hashtextextended(k1::text COLLATE pg_catalog."C", salt) >> 32)';
    flattered record;
BEGIN
    FOR flattered IN EXECUTE pg_catalog.format($query$
        WITH known AS MATERIALIZED (
            SELECT * FROM pg_catalog.jsonb_to_recordset($1)
                AS (number integer, first bigint[], highest bigint, salt bigint, until timestamp))
        SELECT version, pg_catalog.avg(is_learned::integer) AS share
        FROM (SELECT version, %s AS is_learned FROM (%s) AS joined JOIN known ON number = version %s) AS probed
        WHERE $1 IS NOT NULL GROUP BY 1 HAVING pg_catalog.avg(is_learned::integer) >= 0.05 ORDER BY 1
        $query$,
        CASE WHEN v.details ? 'outcome' THEN 'at < until' ELSE pg_catalog.format(
            '(version, %s) IN (SELECT number, pg_catalog.unnest(first) FROM known)', hash) END,
        joined, CASE WHEN NOT v.details ? 'outcome' THEN pg_catalog.format('WHERE %s <= highest', hash) END)
        USING remembered
    LOOP
        RAISE WARNING 'Version % has learned from about % of these cases, which flatters it. %',
            flattered.version, pg_catalog.round(100 * flattered.share) || '%', CASE WHEN v.details ? 'outcome'
                THEN 'Give only the scores as of a time after its training rows'
                ELSE 'Give only labels that came after it was trained, or name their time as label_time' END;
    END LOOP;
END
$$;

CREATE OR REPLACE FUNCTION oml.planned_performance(
    v oml.model_versions, terms jsonb, OUT scored text, OUT joined text, OUT odd text, OUT unknown text[]
) LANGUAGE sql STABLE AS $$
    SELECT * FROM oml.performance_queries(
        v, oml.source_to_read(v, terms ->> 'scores'),
        CASE WHEN terms ->> 'labels' IS NOT NULL THEN oml.source_to_read(v, terms ->> 'labels') END, terms)
$$;

CREATE OR REPLACE FUNCTION oml.measure_performance(v oml.model_versions, terms jsonb)
RETURNS TABLE (period timestamptz, version integer, metric text, value float8, n_rows bigint, promised float8)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    queries record := oml.planned_performance(v, terms);
    has_classes boolean := (oml.task(v.task)).has_classes;
BEGIN
    RETURN QUERY
    SELECT pg_catalog.to_timestamp((m.segment ->> 'f1')::float8), (m.segment ->> 'f2')::integer, m.metric, m.value, m.n_rows,
           -- Cases have no weights here, so a weighted score is no measure for them.
           (CASE WHEN o.details #>> '{split,weight}' IS NULL THEN o.metrics ELSE o.details #> '{unweighted,metrics}' END
            ->> m.metric)::float8
    FROM (
        SELECT * FROM oml.classification_metrics_by(queries.scored, v.signature ->> 'positive') WHERE has_classes
        UNION ALL
        SELECT * FROM oml.regression_metrics_by(queries.scored) WHERE NOT has_classes
    ) AS m LEFT JOIN oml.all_versions(v) o ON o.version = (m.segment ->> 'f2')::integer
    WHERE m.metric <> ALL (queries.unknown) ORDER BY 1, 2, 3;
    IF FOUND THEN
        PERFORM oml.warn_of_target(v, queries.odd) WHERE queries.odd IS NOT NULL;
        PERFORM oml.warn_of_training_cases(v, queries.joined, terms ->> 'label_time' IS NOT NULL);
    END IF;
END
$$;

-- A sample of one period's cases, of about `most` in all and as many of each class. `weight` undoes that.
CREATE OR REPLACE FUNCTION oml.cases_of_period(v oml.model_versions, terms jsonb, period timestamptz, most integer)
RETURNS TABLE (actual text, predicted text, p_positive float8, weight float8)
LANGUAGE plpgsql STABLE SET jit = off AS $$
DECLARE
    has_classes boolean := (oml.task(v.task)).has_classes;
BEGIN
    RETURN QUERY EXECUTE pg_catalog.format($query$
        SELECT actual::text COLLATE "default", predicted::text COLLATE "default", p_positive, greatest(1, n / allowed)::float8 FROM (
            SELECT *, greatest(1, $2 / pg_catalog.max(class) OVER ())::float8 AS allowed FROM (
                SELECT actual, predicted, %1$s AS p_positive, pg_catalog.dense_rank() OVER (ORDER BY %2$s) AS class,
                       pg_catalog.count(*) OVER (PARTITION BY %2$s) AS n,
                       pg_catalog.row_number() OVER (PARTITION BY %2$s ORDER BY pg_catalog.hashint8(number)) AS place
                FROM (SELECT *, pg_catalog.row_number() OVER () AS number FROM (%3$s) AS scored (segment)) AS numbered
                WHERE pg_catalog.to_timestamp((pg_catalog.to_jsonb(segment) ->> 'f1')::float8) IS NOT DISTINCT FROM $1
            ) AS ranked) AS bounded WHERE place <= allowed ORDER BY class, place
        $query$, CASE WHEN has_classes THEN 'p_positive' ELSE 'NULL::float8' END,
        CASE WHEN has_classes THEN 'actual' ELSE 'actual IS NULL' END, (oml.planned_performance(v, terms)).scored)
    USING period, most;
END
$$;

CREATE OR REPLACE FUNCTION oml.performance(
    model text, scores text, labels text DEFAULT NULL, period text DEFAULT 'week', time_zone text DEFAULT 'UTC',
    target text DEFAULT NULL, case_id text DEFAULT NULL, label_case_id text DEFAULT NULL, label_time text DEFAULT NULL,
    version integer DEFAULT NULL, schema_name text DEFAULT NULL
) RETURNS TABLE (period timestamptz, version integer, metric text, value float8, n_rows bigint, promised float8)
LANGUAGE sql STABLE AS $$
    SELECT * FROM oml.measure_performance(oml.version_to_read($1, $10, $11), pg_catalog.jsonb_build_object(
        'scores', $2, 'labels', $3, 'period', $4, 'time_zone', $5, 'target', $6, 'case_id', $7, 'label_case_id', $8,
        'label_time', $9, 'version', $10))
$$;
