-- Cron text. It is read here and not by workers, so that it is checked when it is set.

-- The values that one field allows. `names` stand for the values from `low` upwards.
CREATE OR REPLACE FUNCTION oml.cron_field(
    field text, label text, low integer, high integer, names text DEFAULT ''
) RETURNS integer[]
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    term text;
    parts text[];
    ends integer[];
    allowed integer[] := '{}';
BEGIN
    FOREACH term IN ARRAY string_to_array(field, ',') LOOP
        parts := regexp_match(term, '^(?:([*])|([a-z0-9]{1,3})(?:-([a-z0-9]{1,3}))?)(?:/0*([1-9][0-9]?))?$');
        ends := ARRAY(
            SELECT CASE WHEN given ~ '^[0-9]+$' THEN given::integer
                        ELSE low - 1 + array_position(string_to_array(names, ' '), given) END
            FROM unnest(CASE WHEN parts[1] = '*' THEN ARRAY[low::text, high::text] ELSE ARRAY[
                parts[2],
                coalesce(parts[3], CASE WHEN parts[4] IS NULL THEN parts[2] ELSE high::text END)] END
            ) AS given);
        -- Sunday is both 0 and 7.
        IF high = 7 AND ends[1] > 0 AND ends[2] = 0 THEN
            ends[2] := 7;
        END IF;
        IF (low <= ends[1] AND ends[1] <= ends[2] AND ends[2] <= high
            AND coalesce(parts[4]::integer, 1) <= high - low + 1) IS NOT TRUE
        THEN
            RAISE invalid_parameter_value USING COLUMN = 'cron',
                MESSAGE = format('The cron text has %L for the %s', term, label),
                HINT = format('Give *, a value from %s to %s, a range a-b or a step such as */2, '
                              'or several of these with commas.', low, high);
        END IF;
        allowed := allowed || ARRAY(
            SELECT generate_series(ends[1], ends[2], coalesce(parts[4]::integer, 1)));
    END LOOP;
    RETURN allowed;
END
$$;

-- A time of day that a change of the clocks skips or repeats still has exactly one tick.
CREATE OR REPLACE FUNCTION oml.next_tick(cron text, time_zone text, after timestamptz)
RETURNS timestamptz
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET TimeZone = UTC AS $$
DECLARE
    written text := lower(btrim(cron, E' \t\r\n'));
    fields text[] := regexp_split_to_array(CASE written
        WHEN '@hourly' THEN '0 * * * *' WHEN '@daily' THEN '0 0 * * *' WHEN '@midnight' THEN '0 0 * * *'
        WHEN '@weekly' THEN '0 0 * * 0' WHEN '@monthly' THEN '0 0 1 * *'
        WHEN '@yearly' THEN '0 0 1 1 *' WHEN '@annually' THEN '0 0 1 1 *' ELSE written END, '[[:space:]]+');
    minutes integer[]; hours integer[]; days integer[]; months integer[]; weekdays integer[];
    today date;
    day date;
    n_matches integer;
    tick timestamptz;
BEGIN
    IF cardinality(fields) IS DISTINCT FROM 5 THEN
        RAISE invalid_parameter_value USING COLUMN = 'cron',
            MESSAGE = format('The cron text %L does not have five fields', cron),
            HINT = 'They are minute, hour, day, month and weekday: ''0 3 * * 1'' is Monday at 03:00.';
    END IF;
    minutes := oml.cron_field(fields[1], 'minute', 0, 59);
    hours := oml.cron_field(fields[2], 'hour', 0, 23);
    days := oml.cron_field(fields[3], 'day', 1, 31);
    months := oml.cron_field(fields[4], 'month', 1, 12, 'jan feb mar apr may jun jul aug sep oct nov dec');
    weekdays := oml.cron_field(fields[5], 'weekday', 0, 7, 'sun mon tue wed thu fri sat');
    -- AT TIME ZONE would take a name such as CET for an abbreviation, which has no summer time.
    PERFORM set_config('TimeZone', time_zone, true);
    today := after::date;

    -- Leap days meet each weekday within 40 years.
    FOR ahead IN -1 .. 40 * 366 LOOP
        day := today + ahead;
        n_matches := (date_part('day', day) = ANY (days))::integer
            + (weekdays && ARRAY[date_part('dow', day), date_part('isodow', day)]::integer[])::integer;
        -- As in cron: where both day and weekday are restricted, either will do.
        CONTINUE WHEN date_part('month', day) <> ALL (months)
            OR n_matches < 1 + (fields[3] ^@ '*' OR fields[5] ^@ '*')::integer;
        SELECT min(moment) INTO tick
        FROM unnest(hours) AS h, unnest(minutes) AS m,
             CAST(day + make_time(h, m, 0) AS timestamptz) AS moment
        WHERE moment > after;
        IF tick IS NOT NULL THEN
            RETURN tick;
        END IF;
    END LOOP;
    RAISE invalid_parameter_value USING COLUMN = 'cron',
        MESSAGE = format('The cron text %L names a day that never comes', cron);
END
$$;

-- PostgreSQL would also take UTC+2, and read it as two hours west.
CREATE OR REPLACE FUNCTION oml.require_time_zone(time_zone text) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- The list is slow to read.
    IF time_zone = 'UTC' THEN
        RETURN;
    ELSIF NOT EXISTS (SELECT FROM pg_timezone_names WHERE lower(name) = lower(time_zone)) THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('There is no time zone %L', time_zone),
            COLUMN = 'time_zone', HINT = 'Give a name such as Europe/Berlin or America/New_York.';
    END IF;
END
$$;
