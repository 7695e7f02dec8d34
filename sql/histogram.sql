-- Counts in up to n_bins bins of one width, the first of which starts at "start". Whole numbers get
-- bins of a whole width: otherwise some bins would hold more of them than others.
CREATE OR REPLACE FUNCTION oml.histogram(numbers float8[], n_bins integer) RETURNS jsonb
LANGUAGE sql IMMUTABLE PARALLEL SAFE
SET search_path = pg_catalog, pg_temp SET extra_float_digits = 1 AS $$
    WITH known AS (
        SELECT x FROM (SELECT unnest(numbers)) AS given (x) WHERE abs(x) <= 1e30::float8
    ),
    grid AS (
        SELECT min(x) AS start, bool_and(x = floor(x)) AS is_whole,
               CASE WHEN bool_and(x = floor(x)) THEN ceil((max(x) - min(x) + 1) / n_bins)
                    ELSE greatest(max(x) - min(x), 1e-270) / n_bins END AS width
        FROM known
    ),
    counted AS (
        -- The floor on the distance keeps the division from underflowing.
        SELECT least(floor(greatest(x - start, 1e-290) / width), n_bins - 1)::integer AS bin, count(*) AS n
        FROM known, grid GROUP BY 1
    )
    SELECT jsonb_build_object('start', start, 'width', width, 'is_whole', is_whole, 'counts', ARRAY(
        SELECT coalesce(n, 0)
        FROM generate_series(0, (SELECT max(bin) FROM counted)) AS bin LEFT JOIN counted USING (bin)
        ORDER BY bin))
    FROM grid
$$;
