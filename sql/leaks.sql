-- Evidence that a score would be too good to be true. Call them on aggregates, as those of
-- profile.sql. oml_pg/checks/leakage.py and oml_pg/sampling/copies.py judge the results.

-- How nearly one feature decides the target. Sorted by such a feature, neighbours have like
-- targets. "changes" sums their distance beyond what perfect sorting leaves, and "chance" does so
-- in the random order of `turns`. Classes are 0 or 1 apart, and numbers by their ranks from 0 to 1.
CREATE OR REPLACE FUNCTION oml.decisiveness(
    features float8[], targets float8[], turns bigint[], target_is_class boolean
) RETURNS jsonb
LANGUAGE sql IMMUTABLE PARALLEL SAFE
SET search_path = pg_catalog, pg_temp SET extra_float_digits = 1 AS $$
    WITH given AS (
        SELECT CASE WHEN abs(x) <= 1e30::float8 THEN x END AS x, turn, y AS target,
               CASE WHEN target_is_class THEN y ELSE percent_rank() OVER (ORDER BY y) END AS y
        FROM unnest(features, targets, turns) AS given (x, y, turn)
    ),
    -- Copies of a row, which share their turn, would be each other's neighbours.
    steps AS (
        SELECT x, y, x IS NOT DISTINCT FROM lag(x) OVER by_x AS is_tie,
               least(abs(y - coalesce(lag(y) OVER by_x, y)), 1) AS step,
               least(abs(y - coalesce(lag(y) OVER (ORDER BY turn), y)), 1) AS random_step
        FROM (SELECT DISTINCT * FROM given) AS cases WINDOW by_x AS (ORDER BY x, turn)
    ),
    -- Each value's distance from the one before, and the width of ten values on either side.
    spacings AS (
        SELECT y <> lag(y) OVER by_x AS is_border, x - lag(x) OVER by_x AS gap,
               greatest(lead(x, 10) OVER by_x - x, lag(x) OVER by_x - lag(x, 11) OVER by_x) AS ten
        FROM (SELECT x, min(y) AS y FROM given WHERE target_is_class GROUP BY x) AS kinds
        WINDOW by_x AS (ORDER BY x)
    ),
    perfect AS (
        SELECT CASE WHEN target_is_class THEN count(DISTINCT y) - 1 ELSE max(y) END AS steps
        FROM given
    )
    SELECT jsonb_build_object(
        'rows', count(*),
        'values', count(DISTINCT x) + max((x IS NULL)::integer),
        'is_whole', bool_and(x = round(x)),
        'chance', round((sum(random_step) - (SELECT steps FROM perfect))::numeric, 6),
        'changes', round((sum(step) - (SELECT steps FROM perfect))::numeric, 6),
        'changes_in_ties', round(coalesce(sum(step) FILTER (WHERE is_tie), 0)::numeric, 6),
        'ties', count(*) FILTER (WHERE is_tie),
        'correlation', round(coalesce(corr(x::numeric(60, 25), y), 0)::numeric, 6),
        'has_gap', EXISTS (SELECT FROM spacings WHERE is_border AND gap > 2 * ten),
        -- The share of the rows where it is the target, to a tenth of the target's spread.
        'equality', (
            SELECT avg((abs(x - target) <= (SELECT stddev(target) / 10 FROM given))::integer)
            FROM given WHERE NOT target_is_class),
        -- The largest share of a class that has one value.
        'sameness', (
            SELECT max(n / of_class) FROM (
                SELECT count(*) AS n, sum(count(*)) OVER (PARTITION BY y) AS of_class
                FROM given WHERE target_is_class GROUP BY y, x) AS cells
            WHERE n >= 5))
    FROM steps
$$;

-- For the rows where a feature is missing or is `filler`, and for the others: how many there are,
-- how many of them have their most frequent target, how many of all rows have that, and all rows.
CREATE OR REPLACE FUNCTION oml.targets_by_absence(
    features float8[], targets float8[], filler float8
) RETURNS jsonb
LANGUAGE sql IMMUTABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
    WITH cells AS (
        SELECT (abs(nullif(x, filler)) <= 1e30::float8) IS NOT TRUE AS is_missing, y, count(*) AS n
        FROM unnest(features, targets) AS given (x, y) GROUP BY 1, 2
    )
    SELECT jsonb_agg(jsonb_build_array(in_side, n, of_target, total) ORDER BY is_missing)
    FROM (
        SELECT DISTINCT ON (is_missing) is_missing, n, sum(n) OVER () AS total,
               sum(n) OVER (PARTITION BY is_missing) AS in_side,
               sum(n) OVER (PARTITION BY y) AS of_target
        FROM cells ORDER BY is_missing, n DESC, y) AS sides
$$;

-- The chance that two rows have the same value.
CREATE OR REPLACE FUNCTION oml.chance_of_equality(hashes bigint[]) RETURNS float8
LANGUAGE sql IMMUTABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
    SELECT (sum(n * (n - 1)) / greatest(sum(n) * (sum(n) - 1), 1))::float8
    FROM (SELECT count(*) AS n FROM unnest(hashes) AS given (hash) GROUP BY hash) AS counted
$$;

-- Rows with equal features. Patterns of more than `most_copies` rows are listed as "common", and
-- the other figures are without them. "pairs" are of equal rows, and "agreeing" share the target.
CREATE OR REPLACE FUNCTION oml.count_copies(hashes bigint[], targets float8[], most_copies bigint)
RETURNS jsonb
LANGUAGE sql IMMUTABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
    WITH patterns AS (
        SELECT hash, sum(n) AS n, sum(n * (n - 1) / 2) AS agreeing
        FROM (SELECT hash, count(*) AS n FROM unnest(hashes, targets) AS given (hash, y)
              GROUP BY hash, y) AS cells
        GROUP BY hash HAVING sum(n) > 1
    )
    SELECT jsonb_build_object(
        'rows', cardinality(hashes),
        'repeats', coalesce(sum(n - 1), 0),
        'pairs', coalesce(sum(n * (n - 1)), 0)::bigint / 2,
        'agreeing', coalesce(sum(agreeing), 0),
        'common', (SELECT coalesce(jsonb_agg(hash::text ORDER BY hash), '[]')
                   FROM patterns WHERE n > most_copies))
    FROM patterns WHERE n <= most_copies
$$;
