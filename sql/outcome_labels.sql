-- An outcome's labels at one time, for oml.evaluate. They are those of oml_pg/outcomes/labels.py, and are
-- made from what the version's details say under "outcome".

-- SQL for a timestamp in UTC. `stored` describes a time column of the row that is called `alias`.
CREATE OR REPLACE FUNCTION oml.utc_sql(alias text, stored jsonb) RETURNS text
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('(%I.%I%s)', alias, stored ->> 'name',
                  CASE stored ->> 'type' WHEN 'timestamptz' THEN ' AT TIME ZONE ''UTC''' ELSE '::timestamp' END)
$$;

-- Selects each event's entity as k1, k2, ..., its time as at, when its row was made as began, and its amount.
CREATE OR REPLACE FUNCTION oml.events_sql(outcome jsonb) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    asked jsonb := outcome -> 'definition';
    link jsonb := outcome -> 'events';
    parent jsonb := nullif(link -> 'parent', 'null');
    source text;
    amount text := '1';
BEGIN
    IF asked ->> 'query' = '' THEN
        RAISE feature_not_supported USING
            MESSAGE = 'The events of this outcome were a query, which an exported file does not hold',
            HINT = 'Train the model again, and give the outcome.';
    END IF;
    source := CASE WHEN asked ->> 'query' IS NULL THEN format('%I.%I', asked ->> 'schema', asked ->> 'table')
                   ELSE format(E'(\n%s\n)', asked ->> 'query') END || ' AS event';
    IF parent IS NOT NULL THEN
        source := format('%s JOIN %I.%I AS parent ON %s', source, parent ->> 'schema', parent ->> 'table', (
            SELECT string_agg(format('event.%I = parent.%I', key, value), ' AND ') FROM jsonb_each_text(parent -> 'on')));
    END IF;
    IF asked ->> 'column' IS NOT NULL THEN
        amount := format(CASE link #>> '{amount,type}'
            WHEN 'bool' THEN 'event.%I::integer'
            WHEN 'interval' THEN 'EXTRACT(epoch FROM event.%I)'
            WHEN 'money' THEN 'event.%I::numeric * 10::numeric ^ (scale(0::money::numeric) - 2)'
            ELSE 'CASE WHEN abs(event.%1$I::numeric) < 1e100 THEN event.%1$I::numeric END' END, link #>> '{amount,name}');
    END IF;
    RETURN format('SELECT %s, %s AS at, %s AS began, %s AS amount FROM %s',
        (SELECT string_agg(format('%I.%I AS k%s', link ->> 'keys_of', key, n), ', ')
         FROM jsonb_each_text(link -> 'on') WITH ORDINALITY AS pair (key, value, n)),
        oml.utc_sql(link ->> 'time_of', link -> 'time'),
        coalesce(oml.utc_sql('event', nullif(link -> 'began', 'null')), 'NULL::timestamp'), amount, source);
END
$$;

-- The time that was asked for, or else the latest date of the grid whose window has closed.
CREATE OR REPLACE FUNCTION oml.closed_time(outcome jsonb, at timestamptz) RETURNS timestamptz
LANGUAGE plpgsql STABLE AS $$
DECLARE
    step bigint := outcome ->> 'step';
    history record;
    latest float8;
    chosen float8;
BEGIN
    SELECT * INTO history FROM oml.event_history(oml.events_sql(outcome), step);
    latest := history.stop - (outcome ->> 'window')::float8;
    chosen := coalesce(pg_catalog.date_part('epoch', at), pg_catalog.floor(latest / step) * step);
    IF (history.start < chosen AND chosen <= latest) IS NOT TRUE THEN
        RAISE no_data_found USING MESSAGE = pg_catalog.format(
            'The outcome as of %s is not known: the history of %L %s, and must cover the %s after that time',
            coalesce(pg_catalog.to_timestamp(chosen)::text, 'any time'), outcome #>> '{definition,table}',
            coalesce('runs from ' || pg_catalog.to_timestamp(history.start) || ' to ' || pg_catalog.to_timestamp(history.stop),
                     'is empty'),
            outcome #>> '{definition,within}');
    END IF;
    RETURN coalesce(at, pg_catalog.to_timestamp(chosen));
END
$$;

-- SQL for the label as oml.target_sql gives it, from the `total` of a window's amounts.
CREATE OR REPLACE FUNCTION oml.outcome_sql(v oml.model_versions, total text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format(CASE measure WHEN 'any' THEN '(%s > 0)' WHEN 'none' THEN '(%s = 0)' ELSE 'trim_scale(%s::numeric)' END, total)
        || CASE WHEN (oml.task(v.task)).has_classes THEN '::text COLLATE "C"'
                WHEN measure IN ('count', 'sum') THEN '::float8' ELSE '::integer::float8' END
    FROM coalesce(v.details #>> '{outcome,definition,measure}', 'any') AS measure
$$;

-- `joined` follows a FROM item of entities that is called oml_pg_row. `actual` is then what oml.target_sql
-- gives for a stored label: NULL for an entity that does not count at that time.
CREATE OR REPLACE FUNCTION oml.outcome_labels(
    v oml.model_versions, source regclass, at timestamptz, OUT joined text, OUT actual text
) LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET DateStyle = ISO AS $$
DECLARE
    asked jsonb := v.details #> '{outcome,definition}';
    link jsonb := v.details #> '{outcome,events}';
    created jsonb := v.details #> '{outcome,created}';
    start text := format('%L::timestamp', at AT TIME ZONE 'UTC');
    keys record;
    existed text := 'true';
BEGIN
    PERFORM oml.require_choice('column', value, oml.column_names(source)) FROM jsonb_each_text(link -> 'on');
    SELECT string_agg('k' || n, ', ') AS listed,
           string_agg(format('oml_pg_row.%I = oml_pg_label.k%s', value, n), ' AND ') AS equal,
           string_agg(format('oml_pg_row.%I IS NOT NULL', value), ' AND ') AS known
    INTO keys FROM jsonb_each_text(link -> 'on') WITH ORDINALITY AS pair (key, value, n);
    joined := format(
        ' LEFT JOIN (SELECT %1$s, sum(amount) FILTER (WHERE at >= %2$s AND at < %2$s + %3$L::interval) AS total,'
        '  bool_or(at >= ''0200-01-01'' AND at < %2$s OR began >= ''0200-01-01'' AND began < %2$s) AS was_active'
        '  FROM (%4$s) AS event GROUP BY %1$s) AS oml_pg_label ON %5$s',
        keys.listed, start, asked ->> 'within', oml.events_sql(v.details -> 'outcome'), keys.equal);
    IF created ->> 'name' = ANY (oml.column_names(source)) THEN
        existed := format('coalesce(%s < %s, oml_pg_label.was_active)', oml.utc_sql('oml_pg_row', created), start);
    END IF;
    actual := format('CASE WHEN %s AND %s AND %s THEN %s END', keys.known, existed,
        CASE asked ->> 'entities' WHEN 'all' THEN 'true' ELSE 'oml_pg_label.was_active' END,
        oml.outcome_sql(v, 'coalesce(oml_pg_label.total, 0)'));
END
$$;
