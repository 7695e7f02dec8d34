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

-- The same where case and outer spaces do not count. A level has its commonest spelling, and
-- "spellings" is the number of distinct texts.
CREATE OR REPLACE FUNCTION oml.profile_spellings(texts text[], max_levels integer) RETURNS jsonb
LANGUAGE sql IMMUTABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
    WITH spelled AS (
        SELECT btrim(x COLLATE "C", E' \t\r\n') AS spelling, count(*) AS n
        FROM (SELECT unnest(texts)) AS given (x) WHERE x IS NOT NULL GROUP BY x COLLATE "C"
    ),
    counted AS (SELECT lower(spelling) AS key, sum(n) AS n, count(*) AS spellings FROM spelled GROUP BY 1),
    top AS (SELECT * FROM counted WHERE n > 1 ORDER BY n DESC, key LIMIT max_levels),
    named AS (
        SELECT DISTINCT ON (key) spelling, top.n FROM top JOIN spelled ON lower(spelling) = key
        GROUP BY key, spelling, top.n ORDER BY key, sum(spelled.n) DESC, spelling DESC
    )
    SELECT jsonb_build_object(
        'count', coalesce(sum(n), 0),
        'missing', coalesce(cardinality(texts), 0) - coalesce(sum(n), 0),
        'distinct', count(*),
        'spellings', coalesce(sum(spellings), 0),
        'levels', (SELECT coalesce(jsonb_agg(jsonb_build_array(spelling, n) ORDER BY n DESC, spelling), '[]') FROM named))
    FROM counted
$$;

-- Some of the distinct values with their counts, as [value, count], whatever the order of the rows.
CREATE OR REPLACE FUNCTION oml.sample_values(texts text[], max_values integer) RETURNS jsonb
LANGUAGE sql IMMUTABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce(jsonb_agg(jsonb_build_array(value, n) ORDER BY value), '[]')
    FROM (
        SELECT x COLLATE "C" AS value, count(*) AS n FROM (SELECT unnest(texts)) AS given (x)
        WHERE x IS NOT NULL GROUP BY 1 ORDER BY hashtextextended(x COLLATE "C", 0), 1 LIMIT max_values
    ) AS drawn
$$;

-- What documents often hold, as [path, sort, tag, documents], the most frequent first. The sort is
-- "number" (booleans too), "string", "array", or "tag" for a string in the array at that path.
CREATE OR REPLACE FUNCTION oml.profile_documents(
    documents jsonb[], least_documents integer, max_depth integer, max_found integer
) RETURNS jsonb
LANGUAGE sql IMMUTABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH RECURSIVE nodes (path, node) AS (
        SELECT '{}'::text[] COLLATE "C", unnest(documents)
        UNION ALL
        SELECT path || key, child
        FROM nodes, LATERAL (
            SELECT * FROM jsonb_each(CASE WHEN jsonb_typeof(node) = 'object' THEN node END)
            UNION ALL
            SELECT (place - 1)::text, element
            FROM jsonb_array_elements(CASE WHEN jsonb_typeof(node) = 'array' THEN node END)
                WITH ORDINALITY AS elements (element, place)
            WHERE jsonb_typeof(element) <> 'string' AND place <= 32
        ) AS children (key, child)
        WHERE cardinality(path) < max_depth AND jsonb_typeof(node) IN ('object', 'array')
    ),
    held AS (
        SELECT path, replace(jsonb_typeof(node), 'boolean', 'number') COLLATE "C" AS sort,
               NULL COLLATE "C" AS tag
        FROM nodes WHERE jsonb_typeof(node) NOT IN ('object', 'null')
        UNION ALL
        SELECT path, 'tag', tag
        FROM nodes, LATERAL (
            SELECT DISTINCT (element #>> '{}') COLLATE "C"
            FROM jsonb_array_elements(node) AS element WHERE jsonb_typeof(element) = 'string'
        ) AS tags (tag)
        WHERE jsonb_typeof(node) = 'array'
    )
    SELECT coalesce(jsonb_agg(jsonb_build_array(path, sort, tag, n) ORDER BY n DESC, path, sort, tag), '[]')
    FROM (
        SELECT path, sort, tag, count(*) AS n FROM held GROUP BY path, sort, tag
        HAVING count(*) >= least_documents ORDER BY n DESC, path, sort, tag LIMIT max_found
    ) AS frequent
$$;

-- For text without spaces: the pieces that many texts hold, as [piece, texts], the most frequent first.
-- Each run of letters that matches a pattern is cut into all its pieces of that pattern's size.
CREATE OR REPLACE FUNCTION oml.profile_pieces(
    texts text[], patterns text[], sizes integer[], least_texts integer, max_found integer
) RETURNS jsonb
LANGUAGE sql IMMUTABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT coalesce(jsonb_agg(jsonb_build_array(piece, n) ORDER BY n DESC, piece), '[]')
    FROM (
        SELECT piece, count(*) AS n
        FROM unnest(texts) AS given (x), LATERAL (
            SELECT DISTINCT substr(run[1], start, coalesce(size, length(run[1])))
            FROM unnest(patterns, sizes) AS cuts (pattern, size), regexp_matches(x COLLATE "C", pattern, 'g') AS run,
                 generate_series(1, coalesce(length(run[1]) - size + 1, 1)) AS start
        ) AS held (piece)
        GROUP BY piece HAVING count(*) >= least_texts ORDER BY n DESC, piece LIMIT max_found
    ) AS frequent
$$;

-- How much one feature says about the target: {share of its variance that the feature's ten
-- quantile bins (or levels) explain beyond chance, that share as a z-score, squared correlation}.
CREATE OR REPLACE FUNCTION oml.association(
    features float8[], targets float8[], feature_is_code boolean, target_is_class boolean
) RETURNS float8[]
LANGUAGE sql IMMUTABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
    WITH pairs AS (
        SELECT CASE WHEN abs(x) <= 1e30::float8 THEN x END AS x, y, avg(y) OVER () AS mean
        FROM unnest(features, targets) AS given (x, y)
    ),
    -- A class counts as an indicator of its own, so that one formula serves both tasks.
    binned AS (
        SELECT x, y,
               CASE WHEN x IS NULL THEN -1
                    WHEN feature_is_code THEN least(x, 30)
                    ELSE floor(4.999 * (percent_rank() OVER by_x + cume_dist() OVER by_x)) END AS bin,
               CASE WHEN target_is_class THEN y ELSE 0 END AS part,
               CASE WHEN target_is_class THEN 1 ELSE y - mean END AS value
        FROM pairs WINDOW by_x AS (ORDER BY x)
    ),
    cells AS (
        SELECT bin, sum(value) AS total, sum(sum(value * value)) OVER () AS squares,
               sum(count(*)) OVER (PARTITION BY bin) AS in_bin, sum(count(*)) OVER () AS n,
               sum(sum(value)) OVER (PARTITION BY part) AS of_part
        FROM binned GROUP BY bin, part
    ),
    explained AS (
        SELECT sum(total * (total / in_bin - of_part / n))
                   / nullif(max(squares) - sum(total * of_part / n), 0) AS share,
               count(DISTINCT bin) - 1 AS freedom, max(n)::float8 AS n
        FROM cells
    )
    SELECT ARRAY[
        coalesce(share - freedom / n, 0),
        coalesce((share * n - freedom) / nullif(sqrt(2 * freedom), 0), 0),
        coalesce((SELECT corr(x, y) ^ 2 FROM binned WHERE NOT feature_is_code), 0)]
    FROM explained
$$;

-- How far the target jumps between neighbouring values of a number, beyond chance: {as a z-score, as a share
-- of the target's variance, as a share of what the values explain, the commonest value's share of the rows}.
-- The third is near 1 for codes and near 0 for a measurement. NULL unless the numbers are whole.
CREATE OR REPLACE FUNCTION oml.disorder(features float8[], targets float8[], target_is_class boolean)
RETURNS float8[] LANGUAGE sql IMMUTABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    -- A class counts as an indicator of its own. Ranks keep a few large targets from deciding.
    WITH pairs AS (
        SELECT x, CASE WHEN target_is_class THEN y ELSE 0 END AS part,
               CASE WHEN target_is_class THEN 1 ELSE percent_rank() OVER (ORDER BY y) END AS value
        FROM unnest(features, targets) AS given (x, y) WHERE abs(x) <= 1e30::float8
    ),
    cells AS (
        SELECT x, part, sum(value) AS total, sum(value * value) AS squares, dense_rank() OVER (ORDER BY x) AS place,
               (sum(count(*)) OVER (PARTITION BY x))::float8 AS n, sum(sum(value)) OVER (PARTITION BY part) AS of_part
        FROM pairs GROUP BY x, part
    ),
    -- The squared length of each value's mean, and its product with the mean of the value before.
    means AS (
        SELECT place, n, bool_and(x = trunc(x)) AS is_whole, sum(squares) AS squares,
               sum(total * of_part) AS overall, sum((total / n) ^ 2) AS own, coalesce(sum(total / n * before), 0) AS shared
        FROM (
            SELECT *, CASE WHEN lag(place) OVER by_part = place - 1 THEN lag(total / n) OVER by_part END AS before
            FROM cells WINDOW by_part AS (PARTITION BY part ORDER BY place)
        ) AS paired GROUP BY place, n
    ),
    sums AS (
        SELECT sum(n) AS n, max(n) AS commonest, count(*) - 1 AS freedom, bool_and(is_whole) AS is_whole,
               sum(squares) - sum(overall) / sum(n) AS spread, sum(squares - n * own) AS within,
               sum(weight * step) AS jumps, sum(weight) AS weight
        FROM (
            SELECT *, own + lag(own) OVER along - 2 * shared AS step, 1 / (1 / n + 1 / lag(n) OVER along) AS weight
            FROM means WINDOW along AS (ORDER BY place)
        ) AS steps
    )
    SELECT ARRAY[
        (jumps / noise - freedom) / nullif(sqrt(3 * freedom), 0), excess * n / spread,
        excess * n / greatest(spread - within - freedom * noise, 1e-9), commonest / n]
    FROM sums, LATERAL (SELECT greatest(within / nullif(n - freedom - 1, 0), 1e-9)) AS chance (noise),
         LATERAL (SELECT (jumps - freedom * noise) / (2 * weight)) AS beyond (excess)
    WHERE is_whole AND spread > 0
$$;
