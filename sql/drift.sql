-- Drift: how a source's rows spread over the bins that training recorded for each feature, and
-- for the predictions.
-- oml_pg/features/drift.py says what the bins are.

-- Only the predictions have held_out_shares. Versions of release 0.1.0 have no bins for them.
CREATE OR REPLACE FUNCTION oml.drift_bins(v oml.model_versions)
RETURNS TABLE (
    place integer, feature text, edges float8[], levels jsonb, shares float8[], null_rate float8, held_out_shares float8[]
) LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT v.details ? 'bins' THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('Version %s of %L has no record of its training rows', v.version, v.model);
    END IF;
    RETURN QUERY
    SELECT b.ordinality::integer, b.feature, b.edges, b.levels, b.shares, b.null_rate, b.held_out_shares
    FROM ROWS FROM (jsonb_to_recordset(v.details -> 'bins' || coalesce(v.details -> 'prediction_bins', '[]'))
        AS (feature text, edges float8[], levels jsonb, shares float8[], null_rate float8, held_out_shares float8[]))
        WITH ORDINALITY AS b;
END
$$;

-- Counts the rows by cell: a feature's place times 1000, plus its bin, or 999 for missing.
-- It takes a `share` of the rows, and scores a `scored_share` of those.
CREATE OR REPLACE FUNCTION oml.drift_query(v oml.model_versions, inputs text, share float8, scored_share float8)
RETURNS text LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET extra_float_digits = 1 AS $$
    SELECT format(
        'SELECT pg_catalog.array_agg(cell), pg_catalog.array_agg(n) FROM ('
        'SELECT cell, pg_catalog.count(*) AS n FROM (SELECT pg_catalog.unnest(ARRAY[%s]) AS cell FROM'
        ' (SELECT numbers, texts, %s AS outputs FROM (%s) AS inputs (numbers, texts, outputs) %s OFFSET 0) AS sampled'
        ') AS cells GROUP BY 1) AS counts WHERE cell IS NOT NULL',
        string_agg(format(
            CASE WHEN held_out_shares IS NOT NULL AND levels IS NULL
                THEN '%1$s + pg_catalog.width_bucket(outputs[pg_catalog.cardinality(outputs)], %3$L::float8[])'
                WHEN held_out_shares IS NOT NULL
                THEN '%1$s + (%4$L::jsonb -> outputs[1]::text)::integer'
                WHEN levels IS NULL
                THEN '%1$s + CASE WHEN pg_catalog.abs(numbers[%2$s]) <= 1e30::float8'
                     ' THEN pg_catalog.width_bucket(numbers[%2$s], %3$L::float8[]) ELSE 999 END'
                ELSE '%1$s + CASE WHEN texts[%2$s] IS NULL THEN 999'
                     ' ELSE coalesce((%4$L::jsonb -> texts[%2$s])::integer, 0) END'
            END, 1000 * place, slot, edges, levels), ', '),
        CASE WHEN NOT v.details ? 'prediction_bins' THEN 'NULL'
             WHEN scored_share < 1 THEN format('CASE WHEN pg_catalog.random() < %L::float8 THEN outputs END', scored_share)
             ELSE 'outputs' END,
        inputs,
        CASE WHEN share < 1 THEN format('WHERE pg_catalog.random() < %L::float8', share) END)
    FROM (
        SELECT *, row_number() OVER (PARTITION BY levels IS NULL ORDER BY place) AS slot
        FROM oml.drift_bins(v)
    ) AS bins
$$;

CREATE OR REPLACE FUNCTION oml.drift_figures(v oml.model_versions, cells integer[], counts bigint[])
RETURNS SETOF oml.feature_drift LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH counted AS (
        SELECT cell / 1000 AS place, array_agg(cell % 1000) AS bins, array_agg(n) AS sizes, sum(n) AS total
        FROM unnest(cells, counts) AS given (cell, n) GROUP BY 1
    )
    SELECT b.feature, round(stability.psi::numeric, 12)::float8, rates.missing, b.null_rate,
           CASE WHEN b.levels IS NOT NULL THEN rates.outside END,
           CASE WHEN b.levels IS NOT NULL THEN b.shares[1] END,
           CASE WHEN b.levels IS NULL THEN rates.outside END, total::bigint
    FROM oml.drift_bins(v) b JOIN counted USING (place),
    LATERAL (
        SELECT coalesce(sum(n) FILTER (WHERE bin = 999), 0) / total::float8,
               coalesce(sum(n) FILTER (WHERE bin IN (0, cardinality(b.edges))), 0) / total::float8
        FROM unnest(bins, sizes) AS found (bin, n)
    ) AS rates (missing, outside),
    LATERAL (
        -- A source may have any mix of rows that the version has learned from and of new ones.
        -- The floor keeps the index finite where a bin is empty on one side.
        SELECT sum((now - mixed) * ln(greatest(now, 1e-4) / greatest(mixed, 1e-4)))
        FROM (
            SELECT sum(now * part), sum(trained * part), sum(held_out * part) FROM (
                -- A number outside the range of training counts towards the nearest bin.
                SELECT CASE WHEN bin = 999 THEN 0 WHEN b.levels IS NOT NULL THEN bin + 1
                            ELSE least(greatest(bin, 1), cardinality(b.shares)) END,
                       bin = 1, n / total::float8, 0, 0
                FROM unnest(bins, sizes) AS found (bin, n)
                UNION ALL
                SELECT bin - 1, bin = 2, 0, share, coalesce(held_out, share)
                FROM unnest(b.null_rate || b.shares, b.null_rate || b.held_out_shares)
                    WITH ORDINALITY AS expected (share, held_out, bin)
            ) AS sides (bin, is_inside, now, trained, held_out),
            -- A date has a single bin. Nine tenths of it are set apart, so the rest can be the nearest.
            unnest(CASE WHEN is_inside AND cardinality(b.edges) = 2 THEN '{0.1,0.9}' ELSE '{1}' END::float8[])
                WITH ORDINALITY AS parts (part, place)
            GROUP BY bin, parts.place
        ) AS paired (now, trained, held_out),
        generate_series(0, CASE WHEN b.held_out_shares IS NULL THEN 0 ELSE 10 END) AS tenths,
        LATERAL (SELECT trained + (held_out - trained) * tenths / 10) AS expected (mixed)
        GROUP BY tenths ORDER BY 1 LIMIT 1
    ) AS stability (psi)
    ORDER BY 2 DESC, place
$$;

-- `inputs` is the caller's own query. It gives the watched numbers and texts of each row, and its outputs.
-- Scoring costs far more than counting, so a sample gets no more than 10,000 predictions.
CREATE OR REPLACE FUNCTION oml.measure_drift(v oml.model_versions, inputs text, max_rows bigint)
RETURNS SETOF oml.feature_drift LANGUAGE plpgsql STABLE SET jit = off AS $$
DECLARE
    n_rows bigint;
    cells integer[];
    counts bigint[];
BEGIN
    IF max_rows < 100 THEN
        RAISE invalid_parameter_value USING COLUMN = 'max_rows', MESSAGE = 'max_rows must be 100 or more, or NULL for all rows';
    ELSIF max_rows IS NOT NULL THEN
        EXECUTE pg_catalog.format('SELECT pg_catalog.count(*) FROM (%s) AS inputs', inputs) INTO n_rows;
    END IF;
    EXECUTE oml.drift_query(
        v, inputs, max_rows::float8 / greatest(n_rows, 1)::float8, 10000 / greatest(least(n_rows, max_rows), 1)::float8
    ) INTO cells, counts;
    IF cells IS NULL THEN
        RAISE no_data_found USING MESSAGE = pg_catalog.format(
            'The source has no rows%s, so there is nothing to compare',
            CASE WHEN v.details ? 'outcome' THEN ' that count for the outcome' END);
    END IF;
    RETURN QUERY SELECT * FROM oml.drift_figures(v, cells, counts);
END
$$;

-- Selects the keys of the entities that an outcome's model would have learned from at that time, which are
-- the only ones that its bins describe. NULL if all rows count. `columns` are the source's.
CREATE OR REPLACE FUNCTION oml.active_entities(
    v oml.model_versions, columns text[], at timestamptz, OUT key text[], OUT query text
) LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET DateStyle = ISO AS $$
DECLARE
    asked jsonb := v.details #> '{outcome,definition}';
BEGIN
    IF asked IS NULL OR asked ->> 'entities' = 'all' THEN
        RETURN;
    END IF;
    key := ARRAY(SELECT value FROM jsonb_each_text(v.details #> '{outcome,events,on}'));
    -- A role writes its own catalog rows, so their SQL must not run with another's rights.
    IF NOT key <@ columns OR asked ->> 'query' = '' OR asked ->> 'query' IS NOT NULL AND v.owner <> oml.current_owner() THEN
        RAISE WARNING 'Entities with no earlier activity count too, though training left them out: %', CASE
            WHEN key <@ columns THEN 'the query of the events is not at hand'
            ELSE 'the source lacks ' || oml.quoted_list(key) END;
        RETURN;
    END IF;
    query := format(
        'SELECT %1$s FROM (%2$s) AS event WHERE at >= ''0200-01-01'' AND at < %3$L OR began >= ''0200-01-01'' AND began < %3$L',
        oml.key_names(cardinality(key)), oml.events_sql(v.details -> 'outcome' #- '{definition,column}'),
        coalesce(at, now()) AT TIME ZONE 'UTC');
END
$$;

-- sql/scoring.sql says why there are two.
CREATE OR REPLACE FUNCTION oml.drift(
    model varchar, source text, max_rows bigint DEFAULT 100000, version integer DEFAULT NULL,
    schema_name text DEFAULT NULL, at anycompatible DEFAULT NULL::text
) RETURNS SETOF oml.feature_drift LANGUAGE plpgsql STABLE AS $$
DECLARE
    v oml.model_versions := oml.version_to_read(model, version, schema_name);
    relation regclass := oml.source_to_read(v, source);
    active record := oml.active_entities(v, oml.column_names(relation), oml.instant(at));
    counted text := ' WHERE (' || (
        SELECT pg_catalog.string_agg(pg_catalog.format('oml_pg_row.%I', name), ', ') FROM pg_catalog.unnest(active.key) AS name
    ) || ') IN (' || active.query || ')';
BEGIN
    PERFORM oml.require_columns(v.signature -> 'columns', relation);
    RETURN QUERY SELECT measured.* FROM oml.scoring_parts(v, relation, oml.instant(at)) AS parts,
        oml.measure_drift(v, pg_catalog.format(
            'SELECT %s, %s FROM %s%s', parts.watched, parts.outputs, parts.from_item, counted), max_rows) AS measured;
END
$$;

CREATE OR REPLACE FUNCTION oml.drift(
    model text, source text, max_rows bigint DEFAULT 100000, version integer DEFAULT NULL,
    schema_name text DEFAULT NULL
) RETURNS SETOF oml.feature_drift LANGUAGE sql STABLE AS $$
    SELECT * FROM oml.drift($1::varchar, $2, $3, $4, $5, NULL::text)
$$;
