-- A forecaster's functions. They read oml.forecasts, which a training or a refresh has written.
--
--   NAME_forecast(level), NAME_vs_actual(level)   call the deployed version's
--     oml_v7_forecast, oml_v7_vs_actual           run as the owner, and give each column its type

CREATE OR REPLACE FUNCTION oml.scoring_rows(v oml.model_versions) RETURNS oml.model_versions
LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF v.task = 'forecast' THEN
        RAISE wrong_object_type USING
            MESSAGE = format('The model %L forecasts series, and scores no rows', v.model),
            HINT = format('Select from %I() for its forecasts, and from %I() for how earlier ones did.',
                          v.model || '_forecast', v.model || '_vs_actual');
    END IF;
    RETURN v;
END
$$;

-- A model's callers expect either rows of forecasts or a function of a row.
CREATE OR REPLACE FUNCTION oml.require_same_use(schema_name text, model text, task text) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF EXISTS (
        SELECT FROM oml.model_versions v
        WHERE (v.schema_name, v.model, v.owner) = ($1, $2, oml.current_owner())
          AND (v.task = 'forecast') <> ($3 IS NOT DISTINCT FROM 'forecast')
    ) THEN
        RAISE duplicate_object USING COLUMN = 'name',
            MESSAGE = format('The model %L %s', $2, CASE $3 WHEN 'forecast' THEN 'scores rows, so it cannot forecast'
                                                    ELSE 'forecasts series, so it cannot score rows' END),
            HINT = 'Choose another name, or drop that model first.';
    END IF;
END
$$;

-- What multiplies a forecast's two widths.
CREATE OR REPLACE FUNCTION oml.interval_factor(signature jsonb, level float8) RETURNS float8
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF (level > 0 AND level <= 0.999) IS NOT TRUE THEN
        RAISE invalid_parameter_value USING COLUMN = 'level',
            MESSAGE = format('level must be above 0 and at most 0.999, not %s', coalesce(level::text, 'NULL')),
            HINT = 'Give 0.9 for 90%.';
    END IF;
    RETURN (SELECT signature -> 'factors' -> (min(place)::integer - 1)
            FROM jsonb_array_elements(signature -> 'levels') WITH ORDINALITY AS known (share, place)
            WHERE share::float8 >= level - 1e-9)::float8;
END
$$;

-- Each forecast of some runs of one of the calling role's versions. NULL stands for all runs.
CREATE OR REPLACE FUNCTION oml.forecast_rows(version_id bigint, run integer, factor float8)
RETURNS TABLE (key text[], moment float8, step integer, forecast float8, lower float8, upper float8, made_at timestamptz)
LANGUAGE sql STABLE AS $$
    SELECT f.key, moment, step::integer, amount,
           greatest(f.lowest, amount - $3 * below_by), amount + $3 * above_by, f.made_at
    FROM oml.forecasts f, unnest(f.times, f.amounts, f.below, f.above)
        WITH ORDINALITY AS steps (moment, amount, below_by, above_by, step)
    WHERE (f.version_id, f.owner, f.kind, f.run) = ($1, oml.current_owner(), 'forecast', coalesce($2, f.run))
$$;

CREATE OR REPLACE FUNCTION oml.latest_run(version_id bigint) RETURNS integer
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT max(run) FROM oml.forecasts f WHERE (f.version_id, f.owner, f.kind) = ($1, oml.current_owner(), 'forecast')
$$;

CREATE OR REPLACE FUNCTION oml.latest_forecasts(version_id bigint, level float8)
RETURNS TABLE (key text[], moment float8, forecast float8, lower float8, upper float8)
LANGUAGE sql STABLE AS $$
    SELECT key, moment, forecast, lower, upper
    FROM (SELECT oml.latest_run(id) AS run, oml.interval_factor(signature, $2) AS factor FROM oml.model_versions v
          WHERE (v.id, v.owner) = ($1, oml.current_owner()) OFFSET 0) AS v,
         oml.forecast_rows($1, v.run, v.factor)
$$;

-- The versions whose forecasts can be compared with this one's actual values: itself, and those that
-- were deployed and read the same series.
CREATE OR REPLACE FUNCTION oml.comparable_versions(version_id bigint) RETURNS SETOF oml.model_versions
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT o.* FROM oml.model_versions v JOIN oml.model_versions o USING (model, schema_name, owner, target)
    WHERE (v.id, v.owner) = ($1, oml.current_owner()) AND o.signature -> 'question' = v.signature -> 'question'
      AND (o.id = v.id OR o.deployed OR o.retired_at IS NOT NULL)
$$;

CREATE OR REPLACE FUNCTION oml.earlier_forecasts(version_id bigint, level float8)
RETURNS TABLE (key text[], moment float8, step integer, forecast float8, lower float8, upper float8,
               actual float8, version integer, made_at timestamptz)
LANGUAGE sql STABLE AS $$
    SELECT key, moment, step, forecast, lower, upper, actual, version, made.made_at
    FROM (SELECT id, version, oml.interval_factor(signature, $2) AS factor FROM oml.comparable_versions($1) OFFSET 0) AS o
    CROSS JOIN oml.forecast_rows(o.id, NULL, o.factor) AS made
    JOIN (SELECT f.key, moment, actual FROM oml.forecasts f, unnest(f.times, f.amounts) AS came (moment, actual)
          WHERE (f.version_id, f.owner, f.kind) = ($1, oml.current_owner(), 'actual') AND actual <> 'NaN') AS came
    USING (key, moment)
$$;

CREATE OR REPLACE FUNCTION oml.define_forecast_functions(version_id bigint) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v oml.model_versions;
    columns text;
    casts text;
    sorted text;
    clock text := 'timestamp ''epoch'' + moment * interval ''1 second''';
    attributes text := 'LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp'
        ' SET row_security = on SET jit = off';
BEGIN
    SELECT * INTO STRICT v FROM oml.model_versions o WHERE (o.id, o.owner) = ($1, oml.current_owner());
    SELECT string_agg(format('%I %s', name, its_type), ', ' ORDER BY place),
           string_agg(format('(%s)::%s', value, its_type), ', ' ORDER BY place), string_agg(place::text, ', ' ORDER BY place)
    INTO columns, casts, sorted
    FROM jsonb_array_elements(v.signature #> '{question,columns}') WITH ORDINALITY AS listed (one, place),
    LATERAL (SELECT one ->> 'name', format_type((one ->> 'type')::regtype, -1)) AS named (name, its_type),
    LATERAL (SELECT CASE
        WHEN place < jsonb_array_length(v.signature #> '{question,columns}') THEN format('key[%s]', place)
        WHEN its_type = 'bigint' THEN 'moment'
        WHEN its_type = 'timestamp with time zone' THEN format('(%s) AT TIME ZONE %L', clock, v.signature #>> '{question,zone}')
        ELSE clock END) AS read (value);
    PERFORM oml.define_function(
        v, format('oml_v%s_forecast', v.id), 'float8',
        format('RETURNS TABLE (%s, forecast float8, lower float8, upper float8) %s', columns, attributes),
        format('SELECT %s, forecast, lower, upper FROM oml.latest_forecasts(%s, $1) ORDER BY %s', casts, v.id, sorted));
    PERFORM oml.define_function(
        v, format('oml_v%s_vs_actual', v.id), 'float8',
        format('RETURNS TABLE (%s, steps_ahead integer, forecast float8, lower float8, upper float8, actual float8,'
               ' model_version integer, made_at timestamptz) %s', columns, attributes),
        format('SELECT %s, step, forecast, lower, upper, actual, version, made_at FROM oml.earlier_forecasts(%s, $1)'
               ' ORDER BY %s, %s', casts, v.id, sorted, jsonb_array_length(v.signature #> '{question,columns}') + 1));
END
$$;

CREATE OR REPLACE FUNCTION oml.point_forecast_functions(v oml.model_versions) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    own record;
    standing regprocedure;
BEGIN
    FOR own IN SELECT suffix, pg_get_function_result(function) AS result FROM oml.version_functions(v) LOOP
        standing := to_regprocedure(format('%I.%I(float8)', v.schema_name, v.model || own.suffix));
        IF standing <> ALL (SELECT function FROM oml.public_functions(v.schema_name, v.model)) AND standing IS NOT NULL THEN
            RAISE duplicate_function USING
                MESSAGE = format('The function %s exists and belongs to no model of this role', standing),
                HINT = 'Rename or drop it.';
        ELSIF pg_get_function_result(standing) <> own.result THEN
            EXECUTE format('DROP FUNCTION %s', standing);
        END IF;
        PERFORM oml.define_function(
            v, v.model || own.suffix, 'float8', format('RETURNS %s LANGUAGE sql STABLE', own.result),
            format('/* oml_pg id %s version %s */ SELECT * FROM %s($1)', v.id, v.version, oml.version_name(v, own.suffix)),
            'level float8 DEFAULT 0.9');
    END LOOP;
    IF EXISTS (
        SELECT FROM oml.sibling_versions(v) o
        WHERE o.deployed AND o.details #> '{forecast,latest,origin}' > v.details #> '{forecast,latest,origin}'
    ) THEN
        RAISE WARNING 'The forecasts of version % are older than those that they replace. Refresh them', v.version;
    END IF;
END
$$;
