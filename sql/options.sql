-- The options of a training job, checked when it is submitted. A test holds these rules against
-- options.py, which a worker applies again.

-- A task's fields in task.py, and its metrics. oml.built_ins is written by db/built_ins.py.
CREATE OR REPLACE FUNCTION oml.task(name text, OUT has_target boolean, OUT has_classes boolean,
                                    OUT result_columns text[], OUT metrics text[])
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT * FROM jsonb_to_record(oml.built_ins() -> 'tasks' -> name)
        AS (has_target boolean, has_classes boolean, result_columns text[], metrics text[])
$$;

-- A worker adds the algorithms that are installed beside it.
CREATE OR REPLACE FUNCTION oml.option_choices(kind text) RETURNS text[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(
        SELECT jsonb_array_elements_text(oml.built_ins() -> 'choices' -> kind)
        UNION SELECT unnest(algorithms) FROM oml.workers WHERE kind = 'algorithm' AND owner = oml.current_owner()
        ORDER BY 1)
$$;

-- `shape` is a JSON path that holds for a good value. `names` says what its strings must name.
CREATE OR REPLACE FUNCTION oml.option_rules()
RETURNS TABLE (option text, shape jsonpath, wanted text, names text)
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT option, ('strict ' || shape)::jsonpath, wanted, names
    FROM (VALUES
        ('{target,weight}'::text[], 'name', 'column'),
        ('{time_column,group_column}', 'name or off', 'column'),
        ('{case_id,features,keep}', 'names', 'column'),
        ('{name,schema}', 'name', NULL),
        ('{outcome}', 'outcome', NULL),
        ('{task}', 'name', 'task'),
        ('{metric}', 'name', 'metric'),
        ('{algorithms,exclude}', 'names', 'algorithm'),
        ('{positive}', 'label', NULL),
        ('{threshold}', 'threshold', NULL),
        ('{costs}', 'costs', NULL),
        ('{flag_rate}', 'share', NULL),
        ('{time_budget,max_predict_ms}', 'amount', NULL),
        ('{max_trials,parallel,start_from}', 'count', NULL),
        ('{seed}', 'seed', NULL),
        ('{deploy,group_duplicates}', 'switch', NULL),
        ('{time_gap}', 'gap', NULL),
        ('{order}', 'list', NULL),
        ('{roles}', 'roles', 'column'),
        ('{monotone}', 'directions', 'column'),
        ('{related}', 'related', NULL),
        ('{space}', 'space', NULL)
    ) AS given (options, kind, names)
    JOIN (VALUES
        ('name', '$.type() == "string"', 'a name as a string'),
        ('names', '$.type() == "string" || $.type() == "array" && !($[*].type() != "string")',
         'a name or a list of names'),
        ('name or off', '$.type() == "string" || $ == false', 'a name as a string, or false'),
        ('outcome', '$.type() == "object"', 'an object such as {"table": "orders", "within": "60 days"}'),
        ('label', '$.type() != "array" && $.type() != "object"', 'one label'),
        ('amount', '$ >= 1e-9 && $ <= 1e9', 'a number above 0'),
        ('threshold', '$ >= 0 && $ <= 1 || $ == "auto"', 'a number from 0 to 1'),
        ('share', '$ > 0 && $ < 1', 'a share above 0 and below 1, such as 0.05'),
        ('costs', '$.false_positive >= 1e-15 && $.false_negative >= 1e-15 && !($.* > 1e15)'
                  ' && !($.keyvalue().key like_regex "^(?!false_(posi|nega)tive$)")'
                  ' || exists($.*) && !($.*.*.type() != "number" || $.*.*.abs() > 1e15)',
         'two numbers above 0, as in {"false_positive": 1, "false_negative": 5},'
         ' or numbers by actual and predicted class, as in {"cat": {"dog": 2}}'),
        ('count', '$ >= 1 && $ == $.floor()', 'a whole number, 1 or more'),
        ('seed', '$ >= 0 && $ < 2147483648 && $ == $.floor()', 'a whole number from 0 to 2^31 - 1'),
        ('gap', '$ >= 0 || $.type() == "string"', 'a number or an interval such as "7 days"'),
        ('list', '$.type() == "array"', 'a list of the classes, from the lowest to the highest'),
        ('roles', '$.type() == "object" && !($.* like_regex "^(?!(number|category|text|ignore)$)"'
                  ' || $.*.type() != "string")',
         'an object that gives columns the role number, category, text or ignore'),
        ('directions', '$.type() == "object" && !($.*.type() != "number") && !exists($.* ? (@.abs() != 1 && @ != 0))',
         'an object that gives columns 1 (rising) or -1 (falling)'),
        ('related', '$.type() == "boolean" || $.type() == "string" || $.table.type() == "string"'
                    ' || $.size() > 0 && !exists($[*] ? (@.type() != "string"'
                    ' && (!(@.table.type() == "string") || (@.table.type() == "string") is unknown)))',
         'true, false, or a list of table names or of joins such as {"table": "orders", "on": {"customer_id": "id"}}'),
        ('space', '$.type() != "number" && $.type() != "boolean"', 'a search space'),
        ('switch', '$.type() == "boolean"', 'true or false')
    ) AS kinds (kind, shape, wanted) USING (kind), unnest(options) AS option
$$;

CREATE OR REPLACE FUNCTION oml.require_choice(kind text, given text, choices text[]) RETURNS void
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF given <> ALL (choices) THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('There is no %s %L', kind, given),
            HINT = format('Choose from: %s%s', array_to_string(choices[:40], ', '),
                          CASE WHEN cardinality(choices) > 40 THEN ', ...' ELSE '.' END);
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION oml.reads_related(options jsonb) RETURNS boolean
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce(options ->> 'related', options ->> 'outcome', 'false') <> 'false'
$$;

CREATE OR REPLACE FUNCTION oml.check_shape(name text, value jsonb) RETURNS void
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    rule record;
BEGIN
    SELECT * INTO rule FROM oml.option_rules() WHERE option = name;
    IF (value @@ rule.shape) IS NOT TRUE THEN
        RAISE invalid_parameter_value USING COLUMN = name,
            MESSAGE = format('The option %s must be %s, not %s', name, rule.wanted, value);
    END IF;
END
$$;

-- `columns` are those of the source that the role may read.
CREATE OR REPLACE FUNCTION oml.check_options(options jsonb, columns text[]) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    given record;
    able jsonb := oml.built_ins() #> '{choices,monotone}';
    unable text;
BEGIN
    IF options ->> 'task' = 'forecast' THEN
        PERFORM oml.check_forecast_options(options, columns);
        RETURN;
    END IF;
    FOR given IN SELECT name FROM jsonb_array_elements_text(
        oml.built_ins() -> 'tasks' -> (options ->> 'task') -> 'refused_options') AS name
        WHERE options -> name NOT IN ('null', 'false', '""', '[]')
    LOOP
        RAISE invalid_parameter_value USING COLUMN = given.name, HINT = 'Leave it out.',
            MESSAGE = format('The option %s means nothing for the task %s', given.name, options ->> 'task');
    END LOOP;
    IF NOT (oml.task(options ->> 'task')).has_target THEN
        options := options - 'target';
    ELSIF options ->> 'outcome' IS NOT NULL THEN
        IF options ->> 'target' = ANY (columns) THEN
            RAISE invalid_parameter_value USING COLUMN = 'target', MESSAGE = 'Give a target or an outcome, not both';
        END IF;
        -- Python has named the target after the outcome.
        options := options - 'target';
    ELSIF coalesce(options -> 'target', 'null') = 'null' THEN
        RAISE invalid_parameter_value USING COLUMN = 'target', MESSAGE = 'Name the column to predict with target => ...';
    END IF;
    FOR given IN SELECT * FROM jsonb_each(options) LEFT JOIN oml.option_rules() ON key = option LOOP
        IF given.option IS NULL THEN
            PERFORM oml.require_choice('option', given.key, ARRAY(SELECT option FROM oml.option_rules()));
        END IF;
        CONTINUE WHEN given.value = 'null';
        PERFORM oml.check_shape(given.key, given.value);
        PERFORM oml.require_choice(given.names, named #>> '{}',
            CASE given.names WHEN 'column' THEN columns ELSE oml.option_choices(given.names) END)
        FROM jsonb_path_query(given.value,
            CASE WHEN given.key IN ('roles', 'monotone') THEN '$.keyvalue().key' ELSE 'lax $[*]' END::jsonpath) AS named
        WHERE given.names IS NOT NULL AND named <> 'false'
          -- Only training knows the related features.
          AND NOT (given.key = 'keep' AND oml.reads_related(options));
        IF given.names = 'column' AND given.key NOT IN ('target', 'keep')
            AND given.value ? (options ->> 'target')
        THEN
            RAISE invalid_parameter_value USING COLUMN = given.key,
                MESSAGE = format('The target %s cannot also stand in %s', options -> 'target', given.key);
        END IF;
    END LOOP;
    SELECT min(name #>> '{}') INTO unable FROM jsonb_path_query(options, 'lax $.algorithms[*]') AS name
    WHERE options @? '$.monotone.* ? (@ != 0)' AND NOT able @> name AND NOT coalesce(options -> 'exclude' @> name, false);
    IF unable IS NOT NULL THEN
        RAISE invalid_parameter_value USING COLUMN = 'monotone',
            MESSAGE = format('The algorithm %L cannot keep monotone constraints', unable),
            HINT = format('Choose from: %s.', array_to_string(ARRAY(SELECT jsonb_array_elements_text(able)), ', '));
    END IF;
    PERFORM oml.check_rule(options);
    PERFORM oml.check_outcome(options -> 'outcome', columns) WHERE options ->> 'outcome' IS NOT NULL;
    IF options ->> 'outcome' IS NOT NULL AND coalesce(options ->> 'time_column', options ->> 'time_gap') IS NOT NULL THEN
        RAISE invalid_parameter_value USING COLUMN = 'time_column',
            MESSAGE = 'An outcome is validated on its latest dates, with no time_column',
            HINT = 'Leave out that and time_gap. The events'' time is part of the outcome.';
    ELSIF options ->> 'time_gap' IS NOT NULL AND jsonb_typeof(options -> 'time_column') IS DISTINCT FROM 'string'
        AND (options ->> 'time_column' IS NOT NULL OR coalesce(options -> 'related', 'null') IN ('null', 'false'))
    THEN
        RAISE invalid_parameter_value USING COLUMN = 'time_gap', MESSAGE = 'time_gap needs a time_column';
    ELSIF options -> 'features' = '[]' THEN
        RAISE invalid_parameter_value USING COLUMN = 'features', MESSAGE = 'features names no column';
    ELSIF options -> 'group_duplicates' = 'true' AND jsonb_typeof(options -> 'group_column') = 'string' THEN
        RAISE invalid_parameter_value USING COLUMN = 'group_duplicates',
            MESSAGE = 'Give group_column or group_duplicates, not both';
    ELSIF options ->> 'metric' <> ALL ((oml.task(options ->> 'task')).metrics) THEN
        RAISE invalid_parameter_value USING COLUMN = 'metric',
            MESSAGE = format('The metric %L is not for %s', options ->> 'metric', options ->> 'task');
    END IF;
END
$$;
