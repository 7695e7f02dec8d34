-- Changing a model's decision rule with no search and no worker.
--
-- A version never changes, so the rule goes into a copy of it, which is deployed like any other.
-- The arithmetic is that of oml_pg/metrics/decision.py, on what the version has stored.

CREATE OR REPLACE FUNCTION oml.check_rule(options jsonb) RETURNS void
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF num_nonnulls(options ->> 'threshold', options ->> 'costs', options ->> 'flag_rate') > 1 THEN
        RAISE invalid_parameter_value USING COLUMN = 'threshold',
            MESSAGE = 'Give only one of threshold, costs and flag_rate';
    END IF;
END
$$;

-- A version without a calibration has its probabilities taken as they are.
CREATE OR REPLACE FUNCTION oml.threshold_for(decision jsonb, rule jsonb) RETURNS float8
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE
        WHEN rule ? 'threshold' THEN (rule ->> 'threshold')::float8
        WHEN rule ? 'flag_rate' THEN (
            SELECT threshold::float8 FROM ROWS FROM (
                jsonb_array_elements_text(decision #> '{flag_rates,threshold}'),
                jsonb_array_elements_text(decision #> '{flag_rates,share}')) AS rates (threshold, share)
            ORDER BY abs(share::float8 - (rule ->> 'flag_rate')::float8), 1 DESC LIMIT 1)
        WHEN slope IS NULL OR (slope, intercept) = (1, 0) THEN false_positive / (false_positive + false_negative)
        ELSE 1 / (1 + exp(least(greatest((intercept - ln(false_positive / false_negative)) / slope, -30), 30))) END
    FROM jsonb_to_record(coalesce(rule -> 'costs', '{}')) AS costs (false_positive float8, false_negative float8),
         jsonb_to_record(coalesce(decision -> 'calibration', '{}')) AS line (slope float8, intercept float8)
$$;

-- The confusion matrix of the scored rows, as {{tn, fp}, {fn, tp}}. NULL if there are no counts.
CREATE OR REPLACE FUNCTION oml.confusion_at(counts jsonb, threshold float8) RETURNS numeric[]
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY[[greatest((counts ->> 'negatives')::numeric - fp::numeric, 0), fp::numeric],
                 [greatest((counts ->> 'positives')::numeric - tp::numeric, 0), tp::numeric]]
    FROM ROWS FROM (
        jsonb_array_elements_text(counts -> 'threshold'), jsonb_array_elements_text(counts -> 'true_positives'),
        jsonb_array_elements_text(counts -> 'false_positives')) AS steps (step, tp, fp)
    WHERE step::float8 <= threshold ORDER BY step::float8 DESC LIMIT 1
$$;

-- Every metric that depends on the threshold. They are all NULL for a matrix that is.
CREATE OR REPLACE FUNCTION oml.metrics_of_confusion(cells float8[]) RETURNS jsonb
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp SET extra_float_digits = 1 AS $$
    WITH classes AS (
        SELECT c, cells[c][c] AS hits, cells[c][1] + cells[c][2] AS members, cells[1][c] + cells[2][c] AS claims
        FROM generate_series(1, 2) AS c
    ),
    rates AS (
        SELECT name, max(rate) FILTER (WHERE c = 2) AS of_positive,
               avg(rate) FILTER (WHERE members + claims > 0) AS macro,
               sum(hits) / sum(members) AS micro, sum(rate * members) / sum(members) AS weighted
        FROM classes, LATERAL (VALUES ('precision', claims), ('recall', members), ('f1', (members + claims) / 2))
            AS given (name, whole), LATERAL (SELECT CASE whole WHEN 0 THEN 0 ELSE hits / whole END) AS one (rate)
        GROUP BY name
    )
    SELECT jsonb_object_agg(name || suffix, value) || (
        SELECT jsonb_build_object(
            'accuracy', sum(hits) / sum(members), 'balanced_accuracy', avg(hits / nullif(members, 0)),
            'matthews_corrcoef', CASE min(members * claims) WHEN 0 THEN 0 ELSE
                (cells[1][1] * cells[2][2] - cells[1][2] * cells[2][1])
                / sqrt(min(members * claims) * max(members * claims)) END)
        FROM classes)
    FROM rates, LATERAL (VALUES ('', of_positive), ('_macro', macro), ('_micro', micro), ('_weighted', weighted))
        AS given (suffix, value)
$$;

-- The version's row, with all that its summary says of predicted classes brought in line with the rule.
CREATE OR REPLACE FUNCTION oml.under_rule(INOUT v oml.model_versions, rule jsonb)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET extra_float_digits = 1 AS $$
DECLARE
    decision jsonb := coalesce(v.details -> 'decision', '{}');
    threshold float8 := oml.threshold_for(decision, rule);
    cells numeric[] := oml.confusion_at(decision -> 'counts', threshold);
    changed jsonb := oml.metrics_of_confusion(cells);
    margin float8 := coalesce(
        (decision ->> 'margin')::float8, v.score - (v.details #>> '{score_interval,0}')::float8);
BEGIN
    IF threshold IS NULL THEN
        RAISE feature_not_supported USING COLUMN = 'flag_rate',
            MESSAGE = format('Version %s of %L is of release 0.1.0, and did not keep its scores', v.version, v.model),
            HINT = 'Retrain it with the option flag_rate, or give a threshold or costs.';
    END IF;
    v.details := v.details || jsonb_build_object(
        'decision', decision || jsonb_build_object('rule', rule, 'threshold', threshold, 'margin', margin),
        'series', coalesce(v.details -> 'series', to_jsonb(v.version)),
        'findings', jsonb_path_query_array(
            v.details, '$.findings[*] ? (!(@.kind == "threshold" || @.kind == "decision"))'));
    v.details := jsonb_set_lax(v.details, '{holdout,confusion,rows}', to_jsonb(cells), false, 'return_target');
    IF cells IS NULL THEN
        v.details := v.details #- '{holdout,confusion}';
    END IF;
    IF v.metrics ? 'accuracy' THEN
        v.metrics := v.metrics || changed;
    END IF;
    IF v.details #> '{unweighted,counts}' IS NOT NULL THEN
        v.details := jsonb_set(v.details, '{unweighted,metrics}', v.details #> '{unweighted,metrics}'
            || oml.metrics_of_confusion(oml.confusion_at(v.details #> '{unweighted,counts}', threshold)));
    END IF;
    -- An interval takes the rows themselves. The earlier one still tells how large a clear lead is.
    IF changed ? v.metric THEN
        v.score := changed ->> v.metric;
        v.details := jsonb_set(v.details, '{score_interval}', '[null, null]') || jsonb_build_object(
            'beats_baseline', (v.score - margin > (v.details ->> 'baseline_score')::float8) IS TRUE,
            'findings', jsonb_path_query_array(v.details, '$.findings[*] ? (@.kind != "baseline")'));
    END IF;
END
$$;

-- Gives the copy its original's functions under its own names, and a table with its threshold.
--
-- It shares the other parameters: SQL cannot write them frozen, and a statement with an older snapshot
-- reads some while it is planned. Such a statement runs the version that it sees, so never reads the threshold.
CREATE OR REPLACE FUNCTION oml.copy_objects(original oml.model_versions, copy oml.model_versions) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET check_function_bodies = off AS $$
DECLARE
    stem text := 'oml_v' || copy.id || '_';
    own_table text := oml.version_name(copy, '_parameters');
    f record;
BEGIN
    EXECUTE format('CREATE TABLE %s (slot integer PRIMARY KEY, threshold float8)', own_table);
    EXECUTE format('INSERT INTO %s VALUES (1, $1)', own_table) USING (copy.details #>> '{decision,threshold}')::float8;
    PERFORM oml.make_private(copy.schema_name, stem || 'parameters');
    FOR f IN SELECT * FROM oml.version_functions(original) WHERE NOT starts_with(suffix, '_relay_') LOOP
        -- Only after the schema, since a column's name or a constant might look like a version's.
        EXECUTE regexp_replace(
            CASE WHEN f.suffix ~ '_threshold$'
                 THEN regexp_replace(pg_get_functiondef(f.function), '\."?oml_v\d+(_new)?_parameters"? AS p\y[^;]*',
                                     format('.%sparameters AS p', stem))
                 ELSE pg_get_functiondef(f.function) END,
            format('(\."?)oml_v%s_(?!(new_)?parameters)', original.id), '\1' || stem, 'g');
    END LOOP;
    PERFORM oml.make_private(copy.schema_name, name)
    FROM (SELECT DISTINCT rtrim(stem, '_') || suffix FROM oml.version_functions(copy)) AS made (name);
    PERFORM oml.copy_grants(original, ARRAY(SELECT function FROM oml.version_functions(copy) WHERE NOT is_accessor));
    PERFORM oml.route_functions(copy, NULL);
END
$$;

-- Deploys a copy of the version under that rule, and gives its number.
CREATE OR REPLACE FUNCTION oml.deploy_rule(model oml.models, version integer, rule jsonb, reason text) RETURNS integer
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    m oml.models := oml.lock_model(model);
    original oml.model_versions := oml.find_version(m, version);
    copy oml.model_versions;
BEGIN
    IF rule = '{}' THEN
        RAISE invalid_parameter_value USING COLUMN = 'threshold', MESSAGE = 'Give one of threshold, costs and flag_rate';
    END IF;
    PERFORM oml.check_rule(rule);
    PERFORM oml.check_shape(key, value) FROM jsonb_each(rule);
    IF oml.is_outdated(original) THEN
        RAISE object_not_in_prerequisite_state USING HINT = 'Run: oml-pg upgrade',
            MESSAGE = format('Version %s of %L has the functions of an earlier release', original.version, m.name);
    ELSIF original.task = 'clustering'
        OR NOT EXISTS (SELECT FROM oml.version_functions(original) WHERE suffix ~ '^(_new)?_threshold$')
    THEN
        RAISE wrong_object_type USING MESSAGE = format(
            'The model %L has no threshold, because it %s', m.name,
            CASE WHEN original.task = 'classification' THEN 'has more than two classes' ELSE 'is for ' || original.task END);
    ELSIF rule ? 'costs' AND NOT (oml.task(original.task)).has_target THEN
        RAISE wrong_object_type USING COLUMN = 'costs', HINT = 'Give a flag_rate or a threshold.',
            MESSAGE = format('The model %L has no target, so it knows of no mistakes to cost', m.name);
    ELSIF rule @? '$.costs.* ? (@.type() == "object")' THEN
        RAISE wrong_object_type USING COLUMN = 'costs', MESSAGE = 'Only training takes costs by class',
            HINT = 'Give the costs false_positive and false_negative.';
    END IF;

    copy := oml.under_rule(original, rule);
    copy.version := m.last_version + 1;
    copy.signature := jsonb_build_object('parameters_id', original.id) || original.signature;
    copy.deployed := false;
    copy.created_at := now();
    copy.retired_at := NULL;
    INSERT INTO oml.model_versions OVERRIDING USER VALUE SELECT copy.* RETURNING id INTO copy.id;
    UPDATE oml.models o SET last_version = copy.version
    WHERE (o.name, o.schema_name, o.owner) = (m.name, m.schema_name, m.owner);
    INSERT INTO oml.model_blobs (version_id, stage, blob)
    SELECT copy.id, stage, blob FROM oml.model_blobs WHERE (version_id, owner) = (original.id, original.owner);
    PERFORM oml.copy_objects(original, copy);
    PERFORM oml.deploy_version(m, copy.version, concat_ws(' ', format(
        'Version %s with the threshold %s%s.', original.version, (copy.details #>> '{decision,threshold}')::numeric::float4,
        coalesce(', for the costs ' || (rule ->> 'costs'),
                 ', to flag the top ' || trim_scale(100 * (rule ->> 'flag_rate')::numeric) || '%')), reason));
    -- Or its next run would bring back the rule that the schedule was given.
    UPDATE oml.schedules s SET options = s.options - '{threshold,costs,flag_rate}'::text[]
    WHERE (s.model, s.schema_name, s.owner) = (m.name, m.schema_name, m.owner);
    RETURN copy.version;
END
$$;

-- Goes on from a threshold's value, as describe_decision of oml_pg/training/decision.py does. NULL for another rule.
CREATE OR REPLACE FUNCTION oml.describe_rate(details jsonb) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format(', to flag the top %s%% of %s', trim_scale(100 * rate), CASE
            WHEN NOT details ? 'outcome' THEN 'rows'
            WHEN details #>> '{outcome,definition,entities}' = 'all' THEN 'entities' ELSE 'entities with earlier activity' END)
        || CASE WHEN abs(share::numeric / rate - 1) > 0.2
                THEN format(' (equal scores make that %s%%)', trim_scale(round(100 * share::numeric, 2))) ELSE '' END
    FROM CAST(details #>> '{decision,rule,flag_rate}' AS numeric) AS rate, ROWS FROM (
        jsonb_array_elements_text(details #> '{decision,flag_rates,threshold}'),
        jsonb_array_elements_text(details #> '{decision,flag_rates,share}')) AS rates (threshold, share)
    WHERE rate IS NOT NULL ORDER BY abs(threshold::float8 - (details #>> '{decision,threshold}')::float8) LIMIT 1
$$;

CREATE OR REPLACE PROCEDURE oml.set_threshold(
    model text, threshold float8 DEFAULT NULL, costs jsonb DEFAULT NULL, flag_rate float8 DEFAULT NULL,
    reason text DEFAULT NULL, version integer DEFAULT NULL, schema_name text DEFAULT NULL
) LANGUAGE plpgsql SET extra_float_digits = 1 AS $$
DECLARE
    chosen oml.models := oml.own_model(model, schema_name);
    rule jsonb := pg_catalog.jsonb_strip_nulls(
        pg_catalog.jsonb_build_object('threshold', threshold, 'costs', costs, 'flag_rate', flag_rate));
    made oml.model_versions;
BEGIN
    version := oml.deploy_rule(chosen, version, rule, reason);
    made := oml.find_version(chosen, version);
    RAISE NOTICE 'Deployed % version %, with the threshold %.', pg_catalog.quote_literal(model), version, pg_catalog.concat(
        (made.details #>> '{decision,threshold}')::pg_catalog.numeric::pg_catalog.float4, oml.describe_rate(made.details));
END
$$;
