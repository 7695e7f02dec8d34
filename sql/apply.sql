-- The columns of a table of scores, and scoring into one inside the caller's transaction.

-- What identifies a row in the result: the columns asked for, else the version's case id, else the
-- primary key. NULL if there is none of these, and then the result carries all columns.
CREATE OR REPLACE FUNCTION oml.result_key(v oml.model_versions, columns text[], primary_key text[], case_id text[])
RETURNS text[] LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce(
        nullif(case_id, '{}'), CASE WHEN trained <@ columns THEN trained END, nullif(primary_key, '{}'))
    FROM (
        -- A proxy may have shown the name in upper case.
        SELECT array_agg(CASE WHEN name <> ALL (columns) AND name = upper(name) THEN lower(name) ELSE name END)
        FROM jsonb_array_elements_text(v.details #> '{split,case}') AS name
        WHERE v.details #> '{split,has_case_id}' = 'true') AS version (trained)
$$;

-- `name` if it fits in 63 bytes. Else its start and a hash, so that long names stay distinct.
CREATE OR REPLACE FUNCTION oml.fitting_name(name text) RETURNS text
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN octet_length(name) <= 63 THEN name
                ELSE substr((ending || name)::name, length(ending) + 1) || ending END
    FROM concat('_', left(encode(sha256(convert_to(name, 'UTF8')), 'hex'), 8)) AS ending
$$;

CREATE OR REPLACE FUNCTION oml.probability_column(label text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT oml.fitting_name('probability_' || label)
$$;

-- NULL unless the version has two classes.
CREATE OR REPLACE FUNCTION oml.positive_column(v oml.model_versions) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT oml.probability_column(v.signature ->> 'positive') WHERE 'positive' = ANY ((oml.task(v.task)).result_columns)
$$;

-- The columns that follow the key, in their order.
CREATE OR REPLACE FUNCTION oml.score_columns(v oml.model_versions) RETURNS TABLE (meaning text, name text, type text)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT listed.* FROM oml.task(v.task) AS task, LATERAL (VALUES
        ('prediction', 'prediction', CASE WHEN task.has_classes
            THEN format('%I.%I', v.signature #>> '{target,type_schema}', v.signature #>> '{target,type_name}')
            ELSE 'pg_catalog.float8' END),
        ('positive', oml.positive_column(v), 'pg_catalog.float8'),
        ('score', 'score', 'pg_catalog.float8'),
        ('confidence', 'confidence', 'pg_catalog.float8'),
        ('model_version', 'model_version', 'pg_catalog.int4'),
        ('scored_at', 'scored_at', 'pg_catalog.timestamptz')
    ) AS listed (meaning, name, type)
    WHERE name IS NOT NULL AND meaning = ANY (task.result_columns || '{model_version,scored_at}')
$$;

-- The names that the source's columns have in the result: prediction becomes source_prediction.
CREATE OR REPLACE FUNCTION oml.carried_names(v oml.model_versions, names text[]) RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    reserved text[] := ARRAY(SELECT name FROM oml.score_columns(v)) || '{probability,confidence}';
    renamed text;
BEGIN
    FOR place IN 1..cardinality(names) LOOP
        CONTINUE WHEN names[place] <> ALL (reserved);
        renamed := names[place];
        WHILE renamed = ANY (reserved || names) LOOP
            renamed := oml.fitting_name('source_' || renamed);
        END LOOP;
        names[place] := renamed;
    END LOOP;
    RETURN names;
END
$$;

CREATE OR REPLACE FUNCTION oml.carried_columns(v oml.model_versions, result regclass) RETURNS text[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT oml.names_except(oml.column_names(result), ARRAY(SELECT name FROM oml.score_columns(v)))
$$;

-- A parent's key does not span the tables that inherit from it.
CREATE OR REPLACE FUNCTION oml.primary_key(source regclass) RETURNS text[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT oml.constraint_columns(conrelid, conkey) FROM pg_constraint JOIN pg_class c ON c.oid = conrelid
    WHERE conrelid = source AND contype = 'p' AND (relkind = 'p' OR NOT relhassubclass)
$$;

CREATE OR REPLACE FUNCTION oml.result_query(v oml.model_versions, source regclass, key text[], at timestamptz)
RETURNS text LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    carried text[] := coalesce(key, oml.column_names(source));
    names text[] := oml.carried_names(v, carried);
    absent text[] := oml.names_except(carried, oml.column_names(source));
    -- A number, or the predicted class's position. Then each class's probability.
    first text := '("oml_pg outputs")[1]';
    scores text;
    parts record;
BEGIN
    PERFORM oml.require_columns(v.signature -> 'columns', source);
    IF absent <> '{}' THEN
        RAISE undefined_column USING MESSAGE = format('%s has no column %L', source, absent[1]);
    END IF;
    at := coalesce(at, CASE WHEN v.signature @> '{"related": {"takes_time": true}}' THEN now() END);
    parts := oml.scoring_parts(v, source, at);
    SELECT string_agg(format('(%s)::%s AS %I', CASE meaning
        WHEN 'prediction' THEN CASE WHEN (oml.task(v.task)).has_classes
            THEN format('(%s())[%s]', oml.version_name(v, '_labels'), first) ELSE first END
        WHEN 'positive' THEN '("oml_pg outputs")[3]'
        WHEN 'score' THEN '("oml_pg outputs")[3]'
        WHEN 'confidence' THEN format('("oml_pg outputs")[%s + 1]', first)
        WHEN 'model_version' THEN v.version::text
        WHEN 'scored_at' THEN quote_literal(to_jsonb(coalesce(at, clock_timestamp())) #>> '{}') END, type, name), ', ')
    INTO scores FROM oml.score_columns(v);
    -- OFFSET 0 has the model run once a row, however many columns read its outputs.
    RETURN format(
        'SELECT %1$s, %2$s FROM (SELECT %3$s, %4$s FROM %5$s OFFSET 0)'
        ' AS scored (%1$s, "oml_pg outputs")',
        oml.quoted_list(names), scores, oml.quoted_list(carried), parts.outputs, parts.from_item);
END
$$;

-- The scores are first stored under another name, so that other writers wait only at the end.
CREATE OR REPLACE PROCEDURE oml.apply(
    model text, source text, destination text, case_id text DEFAULT NULL, replace boolean DEFAULT false,
    version integer DEFAULT NULL, schema_name text DEFAULT NULL, append boolean DEFAULT false,
    at anycompatible DEFAULT NULL::text
) LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    v oml.model_versions := oml.scoring_rows(oml.find_version(oml.find_model(model, schema_name), version));
    relation regclass := oml.find_source(source);
    key text[] := oml.result_key(
        v, oml.column_names(relation), oml.primary_key(relation), oml.key_columns(case_id, relation));
    scored text := oml.result_query(v, relation, key, oml.instant(at));
    place jsonb := oml.new_table_name(destination, oml.creation_schema())
        || pg_catalog.jsonb_build_object('version', v.version, 'replace', replace, 'append', append)
        || oml.time_option(at);
    job_id bigint := oml.start_job('apply', v.schema_name, v.model, relation::text, place);
    name text := pg_catalog.concat('oml_scratch_', pg_catalog.gen_random_uuid());
    fresh text := pg_catalog.format('%I.%I', place ->> 'schema', name);
BEGIN
    PERFORM oml.require_destination(v, place, ARRAY[relation]);
    EXECUTE pg_catalog.format('CREATE TABLE %s AS %s', fresh, scored);
    PERFORM oml.make_private(oml.reads_of(fresh::regclass) ->> 'schema', name);
    PERFORM oml.publish_scores(
        v, fresh::regclass, place || pg_catalog.jsonb_build_object('source', oml.reads_of(relation)),
        key IS NOT NULL, oml.is_row_secured(oml.locked_relations()));
    PERFORM oml.finish_job(job_id, 1, 'succeeded');
END
$$;
