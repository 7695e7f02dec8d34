-- The option "outcome", which stands in for a target. outcomes/definition.py checks it again.

-- `options` with the schema of the outcome's table, which is looked for beside the source that
-- `reads` names, and then on the caller's search path.
CREATE OR REPLACE FUNCTION oml.locate_outcome(options jsonb, reads jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    outcome jsonb := options -> 'outcome';
    events regclass;
BEGIN
    IF pg_catalog.jsonb_typeof(outcome -> 'table') IS DISTINCT FROM 'string'
        OR coalesce(outcome ->> 'schema', outcome ->> 'query') IS NOT NULL
    THEN
        RETURN options;
    ELSIF reads ? 'schema' AND pg_catalog.cardinality(oml.name_parts(outcome ->> 'table')) = 1 THEN
        events := pg_catalog.to_regclass(oml.quoted_name((reads ->> 'schema') || oml.name_parts(outcome ->> 'table')));
    END IF;
    events := coalesce(events, oml.find_source(outcome ->> 'table'));
    RETURN pg_catalog.jsonb_set(options, '{outcome}', outcome || oml.reads_of(events));
END
$$;

-- `columns` are the entities'.
CREATE OR REPLACE FUNCTION oml.check_outcome(outcome jsonb, columns text[]) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    fault text;
BEGIN
    outcome := jsonb_strip_nulls(outcome);
    PERFORM oml.require_choice(
        'part of an outcome', key, '{table,within,measure,column,on,time_column,entities,created_column,schema,query}')
    FROM jsonb_object_keys(outcome) AS key;
    fault := CASE
        WHEN NOT outcome ?& '{table,within}' THEN 'needs "table" and "within"'
        WHEN (outcome - 'on') @@ 'strict $.*.type() != "string"' THEN 'takes strings, such as "within": "60 days"'
        WHEN outcome ? 'on' AND (outcome -> 'on' @@ 'strict exists($.*) && !($.*.type() != "string")') IS NOT TRUE
            THEN 'takes "on" as pairs of columns, such as {"customer_id": "id"}'
        WHEN outcome @> '{"measure": "sum"}' <> outcome ? 'column' THEN 'takes a "column" for the measure "sum", and only then'
        WHEN outcome ->> 'query' = '' THEN 'had a query as its events, which an exported file does not hold. Give it again'
    END;
    IF fault IS NOT NULL THEN
        RAISE invalid_parameter_value USING COLUMN = 'outcome', MESSAGE = 'The outcome ' || fault;
    END IF;
    PERFORM oml.require_choice('measure', outcome ->> 'measure', '{any,none,count,sum}'),
            oml.require_choice('choice of entities', outcome ->> 'entities', '{active,all}'),
            oml.require_choice('column', outcome ->> 'created_column', columns);
    PERFORM oml.require_choice('column', value, columns) FROM jsonb_each_text(outcome -> 'on');
    BEGIN
        PERFORM (outcome ->> 'within')::interval;
    EXCEPTION WHEN data_exception THEN
        RAISE invalid_parameter_value USING COLUMN = 'outcome',
            MESSAGE = format('The outcome takes "within" as an interval such as "60 days", not %s', outcome -> 'within');
    END;
END
$$;
