-- Jobs that train a forecaster or refresh its forecasts. The first is a training whose task is forecast.

-- Beside those that mean the same in oml.option_rules. A test holds them against forecast_options.py.
CREATE OR REPLACE FUNCTION oml.forecast_option_rules()
RETURNS TABLE (option text, shape jsonpath, wanted text, choices text[])
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT option, shape, wanted, NULL::text[] FROM oml.option_rules()
    WHERE option = ANY ('{target,name,schema,time_budget,seed,parallel,deploy}')
    UNION ALL
    SELECT own.option, shape, wanted, choices::text[] FROM (VALUES
        ('time_column', 'target', NULL), ('frequency', 'target', NULL), ('time_zone', 'target', NULL),
        ('series', 'keep', NULL), ('known', 'keep', NULL), ('static', 'keep', NULL),
        ('task', 'target', '{forecast}'),
        ('metric', 'target', '{mase,rmsse,neg_mase,neg_rmsse}'),
        ('aggregate', 'target', '{sum,mean}'),
        ('gaps', 'target', '{zero,missing}'),
        ('trend', 'target', '{none,damped,linear}'),
        ('seasonality', 'target', '{none,additive,multiplicative}'),
        ('algorithms', 'keep', '{seasonal_naive,ets,theta,gbm,nn}')
    ) AS own (option, shaped_like, choices) JOIN oml.option_rules() AS r ON r.option = shaped_like
    UNION ALL
    VALUES ('horizon', 'strict $ >= 1 && $ <= 2000 && $ == $.floor()'::jsonpath, 'a number of periods from 1 to 2,000', NULL::text[]),
           ('seasons', 'lax $.size() <= 3 && !exists($[*] ? (@.type() != "number" || @ < 1 || @ > 20000 || @ != @.floor()))',
            'up to 3 lengths of up to 20,000 periods', NULL)
$$;

CREATE OR REPLACE FUNCTION oml.check_forecast_options(options jsonb, columns text[]) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    given record;
BEGIN
    FOR given IN SELECT key FROM unnest('{target,time_column,horizon}'::text[]) AS key WHERE options ->> key IS NULL LOOP
        RAISE invalid_parameter_value USING COLUMN = given.key, MESSAGE = format('A forecast needs %s => ...', given.key);
    END LOOP;
    FOR given IN SELECT * FROM jsonb_each(options) LEFT JOIN oml.forecast_option_rules() ON key = option LOOP
        PERFORM oml.require_choice('option of a forecast', given.key, ARRAY(SELECT option FROM oml.forecast_option_rules()))
        WHERE given.option IS NULL;
        CONTINUE WHEN given.value = 'null';
        IF (given.value @@ given.shape) IS NOT TRUE THEN
            RAISE invalid_parameter_value USING COLUMN = given.key,
                MESSAGE = format('The option %s must be %s, not %s', given.key, given.wanted, given.value);
        END IF;
        PERFORM oml.require_choice(
            CASE WHEN given.choices IS NULL THEN 'column' ELSE given.key END, named #>> '{}', coalesce(given.choices, columns))
        FROM jsonb_path_query(given.value, 'lax $[*]') AS named
        WHERE given.choices IS NOT NULL OR given.key IN ('target', 'time_column', 'series', 'known', 'static');
    END LOOP;
END
$$;

CREATE OR REPLACE FUNCTION oml.submit_forecast(
    model text, source text, target text DEFAULT NULL, time_column text DEFAULT NULL, series text DEFAULT NULL,
    horizon integer DEFAULT NULL, known text DEFAULT NULL, time_budget float8 DEFAULT NULL,
    options jsonb DEFAULT '{}', schema_name text DEFAULT NULL
) RETURNS bigint LANGUAGE sql AS $$
    SELECT oml.submit($1, $2, $3, NULL, $8, oml.forecast_options($2, $4, $5, $6, $7, $9), $10)
$$;

CREATE OR REPLACE FUNCTION oml.forecast_options(
    source text, time_column text, series text, horizon integer, known text, options jsonb
) RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT oml.merge_options(options, pg_catalog.jsonb_build_object(
        'task', 'forecast', 'time_column', time_column, 'horizon', horizon,
        'series', oml.key_columns(nullif(series, '{}'), oml.find_source(source)),
        'known', oml.key_columns(nullif(known, '{}'), oml.find_source(source))))
$$;

CREATE OR REPLACE PROCEDURE oml.forecast(
    model text, source text, target text DEFAULT NULL, time_column text DEFAULT NULL, series text DEFAULT NULL,
    horizon integer DEFAULT NULL, known text DEFAULT NULL, time_budget float8 DEFAULT NULL,
    options jsonb DEFAULT '{}', schema_name text DEFAULT NULL
) LANGUAGE plpgsql AS $$
DECLARE
    refusal text;
BEGIN
    CALL oml.try_commit(refusal);
    PERFORM oml.refuse_transaction_block(refusal, 'use SELECT oml.submit_forecast(...) with the same arguments');
    options := oml.forecast_options(source, time_column, series, horizon, known, options);
    CALL oml.train(model, source, target, NULL, time_budget, options, schema_name);
END
$$;

-- Whichever version is deployed when a worker takes the job is refreshed.
CREATE OR REPLACE FUNCTION oml.submit_refresh(model text, source text DEFAULT NULL, schema_name text DEFAULT NULL)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    chosen oml.models := oml.own_model(model, schema_name);
BEGIN
    IF (oml.find_version(chosen, NULL)).task <> 'forecast' THEN
        RAISE wrong_object_type USING
            MESSAGE = pg_catalog.format('The model %L has no forecasts to refresh', model),
            HINT = 'oml.retrain trains it again.';
    END IF;
    RETURN oml.queue_job(
        'refresh', chosen.schema_name, chosen.name,
        (oml.retraining_terms(chosen, oml.optional_source(source), '{}')).reads, '{}', NULL);
END
$$;

CREATE OR REPLACE PROCEDURE oml.refresh(model text, source text DEFAULT NULL, schema_name text DEFAULT NULL)
LANGUAGE plpgsql AS $$
DECLARE
    job_id bigint;
    refusal text;
BEGIN
    CALL oml.try_commit(refusal);
    PERFORM oml.refuse_transaction_block(refusal, 'use SELECT oml.submit_refresh(...) with the same arguments');
    PERFORM oml.own_model(model, schema_name);
    CALL oml.require_worker(oml.current_owner(), 'nothing was queued');
    job_id := oml.submit_refresh(model, source, schema_name);
    COMMIT;
    CALL oml.wait(job_id);
END
$$;

-- A forecaster's schedule searches only if it says how, or after how many rows. Otherwise it refreshes.
CREATE OR REPLACE FUNCTION oml.training_kind(options jsonb, schedule jsonb) RETURNS text
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN options ->> 'task' = 'forecast' AND schedule -> 'options' = '{}' AND schedule ->> 'min_new_rows' IS NULL
                THEN 'refresh' ELSE 'train' END
$$;
