-- Statistics of one column. Call them on an aggregate: oml.profile_numbers(array_agg(x)).

-- NULL, NaN and anything beyond 1e30 count as missing, as they do for every model.
CREATE OR REPLACE FUNCTION oml.profile_numbers(numbers float8[]) RETURNS jsonb
LANGUAGE sql IMMUTABLE PARALLEL SAFE
SET search_path = pg_catalog, pg_temp SET extra_float_digits = 1 AS $$
    SELECT jsonb_build_object(
        'count', count(x),
        'missing', coalesce(cardinality(numbers), 0) - count(x),
        'distinct', count(DISTINCT x),
        'min', min(x),
        'max', max(x),
        'mean', avg(x),
        'std', stddev_samp(x))
    FROM (SELECT unnest(numbers)) AS given (x)
    WHERE abs(x) <= 1e30::float8
$$;

-- "levels" lists the values that repeat, the most frequent first, with their counts.
CREATE OR REPLACE FUNCTION oml.profile_levels(texts text[], max_levels integer) RETURNS jsonb
LANGUAGE sql IMMUTABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
    WITH counted AS (
        SELECT x COLLATE "C" AS level, count(*) AS n
        FROM (SELECT unnest(texts)) AS given (x)
        WHERE x IS NOT NULL
        GROUP BY 1
    )
    SELECT jsonb_build_object(
        'count', coalesce(sum(n), 0),
        'missing', coalesce(cardinality(texts), 0) - coalesce(sum(n), 0),
        'distinct', count(*),
        'levels', (
            SELECT coalesce(jsonb_agg(jsonb_build_array(level, n) ORDER BY n DESC, level), '[]')
            FROM (SELECT * FROM counted WHERE n > 1 ORDER BY n DESC, level LIMIT max_levels) AS top
        ))
    FROM counted
$$;
