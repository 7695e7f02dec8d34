-- Jobs for workers. What can be refused without reading a row is refused here.
-- Routines that resolve names through the caller's search path have no SET clause.

-- The columns that the caller may read, of a source that a worker's connection can see too.
CREATE OR REPLACE FUNCTION oml.readable_columns(source regclass) RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF (SELECT relpersistence = 't' FROM pg_class WHERE oid = source) THEN
        RAISE feature_not_supported USING
            MESSAGE = format('%s is temporary, so a worker cannot see it', source),
            HINT = 'Use an ordinary or an UNLOGGED table.';
    ELSIF NOT has_any_column_privilege(source, 'SELECT') THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('This role may read no column of %s', source),
            HINT = 'Ask for GRANT SELECT on it.';
    END IF;
    RETURN ARRAY(
        SELECT attname FROM pg_attribute
        WHERE attrelid = source AND attnum > 0 AND NOT attisdropped
          AND has_column_privilege(attrelid, attnum, 'SELECT')
        ORDER BY attnum);
END
$$;

-- A table as oml.jobs.reads holds it: by name, so that it may be replaced and restored.
CREATE OR REPLACE FUNCTION oml.reads_of(source regclass) RETURNS jsonb
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
    SELECT jsonb_build_object('schema', nspname, 'table', relname)
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = source
$$;

CREATE OR REPLACE FUNCTION oml.source_text(reads jsonb) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce(reads ->> 'query', format('%I.%I', reads ->> 'schema', reads ->> 'table'))
$$;

-- With upper_case, the worker shows a table's names as oml.sync(table="CUSTOMERS") does.
CREATE OR REPLACE FUNCTION oml.source_columns(reads jsonb) RETURNS text[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN reads ? 'query'
        THEN ARRAY(SELECT jsonb_array_elements_text(reads -> 'columns' || (reads -> 'extra')))
        ELSE ARRAY(
            SELECT CASE WHEN reads ? 'upper_case' AND name ~ '^[a-z_][a-z0-9_$]*$' THEN upper(name COLLATE "C")
                        ELSE name END
            FROM unnest(oml.readable_columns(oml.source_text(reads)::regclass)) AS name) END
$$;

CREATE OR REPLACE FUNCTION oml.require_create(schema_name text) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF schema_name IS NULL THEN
        RAISE invalid_schema_name USING
            MESSAGE = 'The search path has no schema to create in', COLUMN = 'new_schema',
            HINT = 'Name one with schema_name.';
    ELSIF NOT has_schema_privilege(schema_name, 'CREATE') THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('This role may not create objects in the schema %L', schema_name),
            COLUMN = 'new_schema', HINT = 'Name another schema, or ask for GRANT CREATE ON SCHEMA.';
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION oml.queue_job(
    kind text, schema_name text, model text, reads jsonb, options jsonb, schedule jsonb
) RETURNS bigint
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    INSERT INTO oml.jobs (kind, schema_name, model, source, reads, options, schedule, status, is_submitted)
    VALUES ($1, $2, $3, oml.source_text($4), $4, $5, $6, 'queued', true)
    RETURNING id
$$;

CREATE OR REPLACE FUNCTION oml.queue_training(
    schema_name text, model text, reads jsonb, options jsonb, schedule jsonb DEFAULT NULL
) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM oml.check_options(options, oml.source_columns(reads));
    PERFORM oml.require_create(schema_name);
    PERFORM oml.check_model_name(schema_name, model);
    PERFORM oml.require_same_use(schema_name, model, options ->> 'task');
    RETURN oml.queue_job(oml.training_kind(options, schedule), schema_name, model, reads, options - 'name' - 'schema', schedule);
END
$$;

-- `options` with the arguments that stand for some of them.
CREATE OR REPLACE FUNCTION oml.merge_options(options jsonb, arguments jsonb) RETURNS jsonb
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    twice text;
BEGIN
    IF jsonb_typeof(options) <> 'object' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('options must be a JSON object such as {"metric": "f1"}, not %s', options);
    END IF;
    arguments := jsonb_strip_nulls(arguments);
    SELECT key INTO twice FROM jsonb_each(arguments) WHERE nullif(options -> key, 'null') <> value;
    IF FOUND THEN
        RAISE invalid_parameter_value USING COLUMN = twice,
            MESSAGE = format('%s has one value as an argument and another in options', twice);
    END IF;
    RETURN coalesce(options, '{}') || arguments;
END
$$;

CREATE OR REPLACE FUNCTION oml.submit(
    model text, source text, target text DEFAULT NULL, case_id text DEFAULT NULL,
    time_budget float8 DEFAULT NULL, options jsonb DEFAULT '{}', schema_name text DEFAULT NULL
) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    relation regclass := oml.find_source(source);
BEGIN
    options := oml.merge_options(oml.locate_outcome(options, oml.reads_of(relation)), pg_catalog.jsonb_build_object(
        'name', model, 'schema', schema_name, 'target', target,
        'case_id', oml.key_columns(case_id, relation), 'time_budget', time_budget));
    RETURN oml.queue_training(
        coalesce(options ->> 'schema', oml.creation_schema()), model, oml.reads_of(relation), options);
END
$$;

-- Only its owner's workers can use a model.
CREATE OR REPLACE FUNCTION oml.own_model(model text, schema_name text) RETURNS oml.models
LANGUAGE plpgsql STABLE AS $$
DECLARE
    chosen oml.models := oml.find_model(model, schema_name);
BEGIN
    IF chosen.owner <> oml.current_owner() THEN
        RAISE insufficient_privilege USING
            MESSAGE = pg_catalog.format('The model %L belongs to %s', model, chosen.owner),
            HINT = pg_catalog.format('Run SET ROLE %s first.', chosen.owner);
    END IF;
    RETURN chosen;
END
$$;

-- `options` has the table's schema and name, and may have version, case_id, replace, append, at and parallel.
CREATE OR REPLACE FUNCTION oml.check_scoring(model oml.models, reads jsonb, options jsonb) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    columns text[] := oml.source_columns(reads);
    source regclass := CASE WHEN reads ? 'table' THEN oml.source_text(reads) END;
    chosen oml.model_versions := oml.scoring_rows(oml.find_version(model, (options ->> 'version')::integer));
BEGIN
    PERFORM oml.require_choice('column', named #>> '{}', columns)
    FROM jsonb_path_query(nullif(options -> 'case_id', 'null'), 'lax $[*]') AS named;
    PERFORM oml.require_create(options ->> 'schema');
    PERFORM oml.require_destination(chosen, options, ARRAY[source]);
    PERFORM oml.require_columns(chosen.signature -> 'columns', source) WHERE source IS NOT NULL;
    PERFORM oml.require_takes_time(chosen, oml.instant(options ->> 'at')), oml.require_related(chosen);
END
$$;

CREATE OR REPLACE FUNCTION oml.queue_scoring(model oml.models, reads jsonb, options jsonb) RETURNS bigint
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT oml.check_scoring($1, $2, $3);
    SELECT oml.queue_job('apply', ($1).schema_name, ($1).name, $2, $3, NULL);
$$;

CREATE OR REPLACE FUNCTION oml.submit_apply(
    model text, source text, destination text, case_id text DEFAULT NULL, replace boolean DEFAULT false,
    version integer DEFAULT NULL, schema_name text DEFAULT NULL, append boolean DEFAULT false,
    at anycompatible DEFAULT NULL::text
) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    relation regclass := oml.find_source(source);
BEGIN
    RETURN oml.queue_scoring(
        oml.own_model(model, schema_name), oml.reads_of(relation),
        oml.new_table_name(destination, oml.creation_schema())
            || pg_catalog.jsonb_build_object(
                'version', version, 'case_id', oml.key_columns(case_id, relation), 'replace', replace, 'append', append)
            || oml.time_option(at));
END
$$;
