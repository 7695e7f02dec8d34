-- Training a model again, as its deployed version was trained.

-- The source and options of the deployed version (else the latest), with the given changes.
CREATE OR REPLACE FUNCTION oml.retraining_terms(model oml.models, INOUT reads jsonb, INOUT options jsonb)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    earlier record;
    present text[];
    inherited jsonb;
BEGIN
    SELECT v.version, v.target, v.task, v.metric, v.score_source, v.signature, v.details -> 'monotone' AS monotone,
           CASE WHEN NOT v.deployed THEN v.details #> '{decision,rule}' END AS rule,
           j.reads AS its_reads, j.options AS its_options
    INTO STRICT earlier
    FROM oml.model_versions v
    LEFT JOIN oml.jobs j ON (j.id, j.owner) = (v.job_id, v.owner) AND j.kind IN ('train', 'import')
    WHERE (v.schema_name, v.model, v.owner) = (($1).schema_name, ($1).name, ($1).owner)
    ORDER BY v.deployed DESC, v.version DESC LIMIT 1;
    IF earlier.score_source IN ('given_rows', 'none') AND earlier.task <> 'forecast' OR earlier.task = 'clustering' THEN
        RAISE feature_not_supported USING
            MESSAGE = format('%L came from oml.km or oml.register, so there is no training to repeat', model.name),
            HINT = 'Fit it again in Python.';
    END IF;
    reads := coalesce(reads, earlier.its_reads);
    IF reads IS NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('Version %s of %L was not trained on a table that is still here',
                             earlier.version, model.name),
            COLUMN = 'source', HINT = 'Name one with source => ...';
    ELSIF reads ? 'table' AND to_regclass(oml.source_text(reads)) IS NULL THEN
        RAISE undefined_table USING
            MESSAGE = format('The table or view "%s" does not exist', oml.source_text(reads)),
            COLUMN = 'source', HINT = 'Name another with source => ...';
    END IF;
    IF reads ? 'table' AND earlier.signature -> 'upper_case' = 'true' THEN
        reads := reads || '{"upper_case": true}';
    END IF;
    options := oml.merge_options(options, '{}');
    IF earlier.task = 'forecast' THEN
        -- The worker's session may have another time zone than the first training's.
        options := earlier.its_options - 'deploy' || jsonb_build_object('time_zone', earlier.signature -> 'time_zone') || options;
        RETURN;
    END IF;
    -- A new choice of what to search replaces the earlier one, which might contradict it.
    IF options ->> 'space' IS NOT NULL THEN
        options := '{"algorithms": null, "exclude": null}' || options;
    ELSIF options ->> 'algorithms' IS NOT NULL THEN
        options := '{"space": null, "exclude": null}' || options;
    END IF;
    -- The task is pinned because a growing table could change the inferred one, and a deploy that
    -- was forced once must not switch the gate off for good.
    inherited := coalesce(earlier.its_options - 'deploy', '{}')
        || jsonb_build_object('target', earlier.target, 'task', earlier.task, 'metric', earlier.metric,
                              'start_from', earlier.version);
    -- Training itself takes the decision rule from the version that is deployed by then.
    inherited := inherited - '{threshold,costs,flag_rate}'::text[];
    IF NOT options ?| '{threshold,costs,flag_rate}' THEN
        inherited := inherited || coalesce(earlier.rule, '{}');
    END IF;
    IF NOT (oml.task(earlier.task)).has_target THEN
        inherited := inherited - '{target,metric}'::text[];
    END IF;
    -- An outcome names its target itself, and another outcome may be another task.
    IF options ->> 'outcome' IS NOT NULL THEN
        inherited := inherited - '{target,task,metric,positive,time_column,time_gap}'::text[];
    ELSIF inherited ->> 'outcome' IS NOT NULL THEN
        inherited := inherited - 'target';
    END IF;
    -- Callers may pass no more than the deployed version's columns, so a new one has to be asked
    -- for. One that has been dropped since must not stop every later run.
    present := oml.source_columns(reads);
    options := inherited || jsonb_build_object(
        'features', (
            SELECT jsonb_agg(name) FROM unnest(present) AS name
            WHERE (options -> 'keep' ? name AND name <> earlier.target) OR options -> 'roles' ? name
                OR options -> 'monotone' ? name OR EXISTS (
                SELECT FROM jsonb_to_recordset(earlier.signature -> 'columns') AS c (name text)
                WHERE name.name IN (c.name, CASE WHEN c.name <> ALL (present) THEN upper(c.name) END))),
        'keep', ARRAY(
            SELECT name #>> '{}' FROM jsonb_path_query(inherited, 'lax $.keep[*] ? (@ != null)') AS name
            WHERE name #>> '{}' = ANY (present) OR oml.reads_related(inherited || options)),
        'monotone', (
            SELECT jsonb_object_agg(name, earlier.monotone -> name)
            FROM unnest(present) AS name WHERE earlier.monotone ? name),
        'roles', (
            SELECT jsonb_object_agg(name, inherited -> 'roles' -> name)
            FROM unnest(present) AS name WHERE inherited -> 'roles' ? name)
    ) || options;
END
$$;

CREATE OR REPLACE FUNCTION oml.retrain(
    model text, source text DEFAULT NULL, options jsonb DEFAULT '{}', schema_name text DEFAULT NULL
) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    chosen oml.models := oml.own_model(model, schema_name);
    terms record := oml.retraining_terms(chosen, oml.optional_source(source), options);
BEGIN
    RETURN oml.queue_training(chosen.schema_name, chosen.name, terms.reads, oml.locate_outcome(terms.options, terms.reads));
END
$$;

CREATE OR REPLACE FUNCTION oml.optional_source(source text) RETURNS jsonb
LANGUAGE plpgsql STABLE STRICT AS $$
BEGIN
    RETURN oml.reads_of(oml.find_source(source));
END
$$;
