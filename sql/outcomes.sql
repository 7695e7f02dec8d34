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

-- The time over which events were recorded, in seconds since 1970, and the number of events after it.
-- `events` selects a time in UTC called at, and `step` is the seconds between an outcome's dates.
-- It has no row if no event lies in the past.
--
-- Strays at either end do not count. They begin at the likeliest change point of a Poisson process,
-- and are at most 5% of all, at a small share of the usual rate, where that would give at least 10.
-- A business starts slowly, so its start is given more.
CREATE OR REPLACE FUNCTION oml.event_history(events text, step bigint)
RETURNS TABLE (start float8, stop float8, n_later bigint) LANGUAGE plpgsql STABLE SET jit = off AS $body$
BEGIN
    RETURN QUERY EXECUTE pg_catalog.format($query$
        WITH buckets AS MATERIALIZED (
            SELECT count(*)::float8 AS n, date_part('epoch', min(at)) AS first, date_part('epoch', max(at)) AS last, is_past
            FROM (SELECT at, at <= now() AT TIME ZONE 'UTC' AS is_past FROM (%1$s) AS e WHERE at >= '0200-01-01') AS e
            GROUP BY is_past, CASE WHEN is_past THEN date_bin('%2$s s', at, '1970-01-01') END
        ),
        past AS (SELECT *, sum(n) OVER (ORDER BY first) AS so_far, sum(n) OVER () AS total FROM buckets WHERE is_past),
        whole AS (
            SELECT min(first) AS start, max(last) AS stop, 0.8 * sum(n) / greatest(%2$s,
                min(last) FILTER (WHERE so_far >= 0.9 * total) - min(first) FILTER (WHERE so_far >= 0.1 * total)) AS rate
            FROM past HAVING count(*) > 0
        ),
        cuts AS (
            SELECT DISTINCT ON (is_late) is_late, edge, beyond FROM past, whole, LATERAL (VALUES
                (true, last, total - so_far, rate * (stop - last), 0.1),
                (false, first, so_far - n, rate * (first - start), 0.01)) AS side (is_late, edge, beyond, expected, share)
            WHERE beyond BETWEEN 1 AND 0.05 * total AND beyond < share * expected AND expected >= 10
            ORDER BY is_late, expected - beyond - beyond * ln(expected / beyond) DESC
        )
        SELECT coalesce(early.edge, start), coalesce(late.edge, stop),
               (coalesce(late.beyond, 0) + coalesce((SELECT n FROM buckets WHERE NOT is_past), 0))::bigint
        FROM whole LEFT JOIN cuts AS early ON NOT early.is_late LEFT JOIN cuts AS late ON late.is_late
    $query$, events, least(86400, greatest(step, 3600)));
END
$body$;
