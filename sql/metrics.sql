-- Every metric, over the rows of a query that the caller supplies and that runs with the caller's
-- rights. Higher is better. A metric that the rows leave undefined is NULL.
--
-- The forms that end in _by give the metrics of each segment. Their query has the segment as its
-- first column: a value or a ROW of any types that can be grouped, NULL too. It comes back as JSON.

-- `scored` gives (segment, actual text, predicted text, p_actual float8, p_positive float8).
-- `positive` is the positive class of a two-class model, and NULL for any other.
CREATE OR REPLACE FUNCTION oml.classification_metrics_by(scored text, positive text)
RETURNS TABLE (segment jsonb, n_rows bigint, metric text, value float8)
LANGUAGE plpgsql STABLE SET jit = off SET extra_float_digits = 1 AS $body$
BEGIN
    RETURN QUERY EXECUTE pg_catalog.format($query$
        WITH scored (segment, actual, predicted, p_actual, p_positive) AS MATERIALIZED (%s),
        cells AS (
            SELECT segment, actual COLLATE "C", predicted COLLATE "C", count(*)::float8 AS n,
                   sum(ln(least(greatest(p_actual, 2::float8 ^ -52), 1 - 2::float8 ^ -52))) AS log_p
            FROM scored GROUP BY 1, 2, 3
        ),
        counts AS (
            SELECT segment, label,
                   coalesce(sum(n) FILTER (WHERE actual = predicted), 0) AS hits,
                   coalesce(sum(n) FILTER (WHERE actual = label), 0) AS members,
                   coalesce(sum(n) FILTER (WHERE predicted = label), 0) AS claims,
                   sum(log_p) FILTER (WHERE actual = label) AS log_p
            FROM cells, LATERAL (SELECT actual UNION SELECT predicted) AS sides (label)
            GROUP BY segment, label
        ),
        totals AS (
            SELECT segment, sum(members) AS n, sum(hits) AS hits, sum(members * claims) AS chance,
                   sum(members ^ 2) AS members2, sum(claims ^ 2) AS claims2,
                   avg(hits / nullif(members, 0)) AS balanced, sum(log_p) AS log_p
            FROM counts GROUP BY segment
        ),
        rates AS (
            SELECT segment, label, hits, members, name, coalesce(rate, 0) AS rate
            FROM counts, LATERAL (VALUES
                ('precision', hits / nullif(claims, 0)),
                ('recall', hits / nullif(members, 0)),
                ('f1', 2 * hits / (members + claims))) AS given (name, rate)
        ),
        ties AS (
            SELECT segment, p_positive, count(*)::float8 AS n,
                   count(*) FILTER (WHERE actual COLLATE "C" = $1)::float8 AS positives
            FROM scored WHERE $1 IS NOT NULL GROUP BY 1, 2
        ),
        curve AS (
            SELECT segment, positives, n - positives AS negatives,
                   sum(positives) OVER best_first AS positives_so_far,
                   sum(n) OVER best_first AS n_so_far
            FROM ties WINDOW best_first AS (PARTITION BY segment ORDER BY p_positive DESC)
        ),
        results AS (
            SELECT segment, n, name, result FROM totals, LATERAL (VALUES
                ('accuracy', hits / n),
                ('balanced_accuracy', balanced),
                ('matthews_corrcoef', coalesce(
                    (hits * n - chance) / nullif(sqrt((n ^ 2 - members2) * (n ^ 2 - claims2)), 0), 0)),
                ('neg_log_loss', log_p / n)) AS given (name, result)
            UNION ALL
            SELECT segment, n, name || suffix, result FROM (
                SELECT segment, name, sum(members) AS n, sum(hits) AS hits, avg(rate) AS macro,
                       sum(rate * members) / sum(members) AS weighted,
                       coalesce(max(rate) FILTER (WHERE label = $1), 0) AS of_positive
                FROM rates GROUP BY segment, name
            ) AS averages, LATERAL (VALUES
                ('', of_positive), ('_macro', macro), ('_micro', hits / n), ('_weighted', weighted)
            ) AS given (suffix, result)
            WHERE suffix <> '' OR $1 IS NOT NULL
            UNION ALL
            SELECT segment, n, name, result FROM (
                SELECT segment, max(n_so_far) AS n,
                       sum(negatives * (positives_so_far - positives / 2))
                           / nullif(sum(positives) * sum(negatives), 0) AS auc,
                       sum(positives * positives_so_far / n_so_far) / nullif(sum(positives), 0) AS ap
                FROM curve GROUP BY segment
            ) AS areas, LATERAL (VALUES ('roc_auc', auc), ('average_precision', ap)) AS given (name, result)
        )
        -- Equal values may be written differently, and a segment must have one name.
        SELECT first_value(pg_catalog.to_jsonb(segment)) OVER (PARTITION BY segment), n::bigint, name, result
        FROM results
    $query$, scored) USING positive;
END
$body$;

-- `scored` gives (segment, actual float8, predicted float8).
CREATE OR REPLACE FUNCTION oml.regression_metrics_by(scored text)
RETURNS TABLE (segment jsonb, n_rows bigint, metric text, value float8)
LANGUAGE plpgsql STABLE SET jit = off SET extra_float_digits = 1 AS $body$
BEGIN
    RETURN QUERY EXECUTE pg_catalog.format($query$
        WITH scored (segment, actual, predicted) AS MATERIALIZED (%s),
        centred AS (
            SELECT *, avg(actual) OVER own AS mean, min(actual) OVER own < max(actual) OVER own AS varies
            FROM scored WINDOW own AS (PARTITION BY segment)
        ),
        errors AS (
            SELECT segment, count(*) AS n, avg(abs(actual - predicted)) AS absolute,
                   avg((actual - predicted) ^ 2) AS squared,
                   percentile_cont(0.5) WITHIN GROUP (ORDER BY abs(actual - predicted)) AS median,
                   avg(abs(actual - mean)) FILTER (WHERE varies) AS absolute_spread,
                   avg((actual - mean) ^ 2) FILTER (WHERE varies) AS squared_spread,
                   min(least(actual, predicted)) > -1 AS has_logs,
                   avg((ln(1 + actual) - ln(1 + predicted)) ^ 2)
                       FILTER (WHERE least(actual, predicted) > -1) AS squared_log
            FROM centred GROUP BY segment
        )
        SELECT pg_catalog.to_jsonb(segment), n, name, result FROM errors, LATERAL (VALUES
            ('r2', 1 - squared / squared_spread),
            ('neg_mean_absolute_error', -absolute),
            ('neg_mean_squared_error', -squared),
            ('neg_root_mean_squared_error', -sqrt(squared)),
            ('neg_median_absolute_error', -median),
            ('neg_mean_squared_log_error', CASE WHEN has_logs THEN -squared_log END),
            ('neg_relative_absolute_error', -absolute / absolute_spread),
            ('neg_relative_squared_error', -squared / squared_spread)) AS given (name, result)
    $query$, scored);
END
$body$;

CREATE OR REPLACE FUNCTION oml.classification_metrics(scored text, positive text)
RETURNS TABLE (metric text, value float8) LANGUAGE sql STABLE AS $$
    SELECT metric, value
    FROM oml.classification_metrics_by(pg_catalog.format('SELECT 0, * FROM (%s) AS whole', scored), positive)
$$;

CREATE OR REPLACE FUNCTION oml.regression_metrics(scored text)
RETURNS TABLE (metric text, value float8) LANGUAGE sql STABLE AS $$
    SELECT metric, value FROM oml.regression_metrics_by(pg_catalog.format('SELECT 0, * FROM (%s) AS whole', scored))
$$;

-- `segments` gives each row's segment. This scores no row, so a refusal is quick.
CREATE OR REPLACE FUNCTION oml.require_few_segments(segments text) RETURNS void
LANGUAGE plpgsql STABLE AS $$
DECLARE
    are_too_many boolean;
BEGIN
    EXECUTE pg_catalog.format('SELECT true FROM (SELECT DISTINCT * FROM (%s) AS s OFFSET 1000 LIMIT 1) AS s', segments)
    INTO are_too_many;
    IF are_too_many THEN
        RAISE invalid_parameter_value USING COLUMN = 'by',
            MESSAGE = 'These columns give more than the limit of 1,000 segments',
            HINT = 'Name fewer, or group their values in a view, as with width_bucket or date_trunc.';
    END IF;
END
$$;
