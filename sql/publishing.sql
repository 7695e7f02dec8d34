-- Moves scores from the private scratch table `fresh` to their destination, whole or not at all.

-- Whether a column of the first type takes a value of the second unchanged, or else refuses it.
CREATE OR REPLACE FUNCTION oml.takes_unchanged(stored pg_catalog.pg_attribute, given pg_catalog.pg_attribute)
RETURNS boolean LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT (stored).atttypid IN (g.oid, g.typbasetype) AND (stored).atttypmod IN (-1, (given).atttypmod)
        OR (s.typbasetype, s.typtypmod) = (g.oid, (given).atttypmod)
        OR ARRAY[s.oid, g.oid]::regtype[] <@ '{int2,int4,int8}'
        OR s.oid IN ('text'::regtype, 'varchar'::regtype) AND g.typcategory IN ('S', 'E')
    FROM pg_type s, pg_type g WHERE (s.oid, g.oid) = ((stored).atttypid, (given).atttypid)
$$;

-- The scores as a query, with the columns that only an older table has: the probability of what
-- was the positive class before, and confidence under its name of 0.1.0.
CREATE OR REPLACE FUNCTION oml.offered_scores(
    v oml.model_versions, t oml.score_tables, fresh regclass, OUT query text, OUT columns text[]
) LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    positive text := oml.positive_column(v);
    negative text;
    more text := '';
BEGIN
    columns := oml.column_names(fresh);
    IF positive IS NOT NULL THEN
        EXECUTE format('SELECT oml.probability_column((%s())[1])', oml.version_name(v, '_labels')) INTO negative;
    END IF;
    IF negative = ANY (oml.names_except(t.columns, columns || t.key)) THEN
        more := format(', 1 OPERATOR(pg_catalog.-) %I AS %I', positive, negative);
        columns := columns || negative;
    END IF;
    IF 'probability' = ANY (t.columns) AND 'confidence' = ANY (columns) THEN
        more := more || ', confidence AS probability';
        columns := array_replace(columns, 'confidence', 'probability');
    END IF;
    query := format('SELECT *%s FROM %s', more, fresh);
END
$$;

-- Refuses a table in which the scores would be changed, overwrite a user's column, or stand beside
-- a column that looks current and is not.
CREATE OR REPLACE FUNCTION oml.require_fit(v oml.model_versions, t oml.score_tables, standing regclass, fresh regclass)
RETURNS void LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stored text[] := oml.column_names(standing);
    given text[] := oml.column_names(fresh);
    added text[] := oml.names_except(stored, t.columns);
    lost text[] := oml.names_except(t.columns, stored);
    -- For a regression, 0.1.0 wrote a probability that was always NULL.
    unfilled text[] := oml.names_except(
        t.columns, lost || (oml.offered_scores(v, t, fresh)).columns || '{confidence,probability}');
    misfit record;
BEGIN
    unfilled := unfilled || oml.names_except(t.key, lost || unfilled || oml.carried_columns(v, fresh));
    IF added && given THEN
        RAISE duplicate_column USING
            MESSAGE = format(
                '%s has a column %s of its own, and the scores need that name', standing,
                oml.quoted_list(oml.names_among(added, given))),
            HINT = 'Rename it, with source_ in front if it came from the source.';
    ELSIF added <> '{}' AND lost && given THEN
        -- If it was renamed, its old values would be kept as the user's.
        RAISE undefined_column USING
            MESSAGE = format('%s has lost its column %s', standing, oml.quoted_list(lost)),
            HINT = 'Give it that name back or add it again, or choose another table.';
    ELSIF unfilled <> '{}' THEN
        RAISE undefined_column USING
            MESSAGE = format(
                '%s has the column %s, which these scores lack. They have: %s',
                standing, oml.quoted_list(unfilled), oml.quoted_list(given)),
            HINT = 'Give the same case id as before, drop that column, or choose another table.';
    END IF;
    SELECT s.attname, format_type(s.atttypid, s.atttypmod) AS stored, format_type(g.atttypid, g.atttypmod) AS given
    INTO misfit FROM pg_attribute s JOIN pg_attribute g USING (attname)
    WHERE (s.attrelid, g.attrelid) = (standing, fresh) AND attname = ANY (given) AND NOT oml.takes_unchanged(s, g);
    IF FOUND THEN
        RAISE datatype_mismatch USING
            MESSAGE = format(
                'The column %I of %s has the type %s, and these scores have %s',
                misfit.attname, standing, misfit.stored, misfit.given),
            HINT = 'Change its type with ALTER TABLE, or choose another table.';
    END IF;
END
$$;

-- A refill revokes nothing. So a table that got default privileges before its source had row-level
-- security takes no more scores while they hold.
CREATE OR REPLACE FUNCTION oml.require_no_default_readers(standing regclass) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    readers text := (
        SELECT string_agg(DISTINCT CASE given.grantee WHEN 0 THEN 'PUBLIC' ELSE given.grantee::regrole::text END, ', ')
        FROM pg_class c, aclexplode(c.relacl) AS given
        JOIN oml.default_grants(standing) d ON (d.grantee, d.privilege) = (given.grantee, given.privilege_type)
        WHERE c.oid = standing AND d.privilege = 'SELECT');
BEGIN
    IF readers IS NOT NULL THEN
        RAISE object_in_use USING
            MESSAGE = format(
                'The source has row-level security, but default privileges let %s read all of %s', readers, standing),
            HINT = format(
                'Enable row-level security on it, or run: REVOKE SELECT ON %s FROM %s; '
                'What you grant after the next run stays.', standing, readers);
    END IF;
END
$$;

-- Locks and checks the destination, and adds the columns that it lacks. NULL if it does not exist.
-- A column is added only while nobody reads, and appears with its values, at the commit.
CREATE OR REPLACE FUNCTION oml.prepare_score_table(
    v oml.model_versions, fresh regclass, destination jsonb, is_row_secured boolean
) RETURNS regclass LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    standing regclass;
    t oml.score_tables;
    absent text[];
BEGIN
    PERFORM oml.lock_destination(destination);
    DELETE FROM oml.score_tables WHERE marker IN (
        SELECT s.marker FROM oml.score_tables s
        WHERE (s.schema_name, s.model, s.owner) = (v.schema_name, v.model, v.owner)
          AND NOT EXISTS (SELECT FROM oml.table_of(s))
        FOR UPDATE SKIP LOCKED);
    IF oml.require_destination(v, destination, '{}') IS NULL THEN
        RETURN NULL;
    END IF;
    EXECUTE format('LOCK TABLE ONLY %s IN SHARE ROW EXCLUSIVE MODE', oml.source_text(destination));
    PERFORM oml.upgrade_score_table(oml.source_text(destination)::regclass);
    -- Another table may have taken the name during the wait.
    standing := oml.require_destination(v, destination, '{}');
    t := oml.find_score_table(standing);
    PERFORM oml.require_fit(v, t, standing, fresh);
    IF is_row_secured AND NOT oml.is_row_secured(ARRAY[standing]) THEN
        PERFORM oml.require_no_default_readers(standing), oml.mark_row_secured(standing);
    END IF;

    absent := oml.names_except((oml.offered_scores(v, t, fresh)).columns, oml.column_names(standing));
    IF absent = '{}' THEN
        RETURN standing;
    ELSIF oml.try_lock_for_altering(standing) THEN
        EXECUTE format('ALTER TABLE %s %s', standing, (
            SELECT string_agg(format('ADD %I %s', attname, format_type(atttypid, atttypmod)), ', ' ORDER BY attnum)
            FROM pg_attribute WHERE attrelid = fresh AND attname = ANY (absent)));
        UPDATE oml.score_tables s SET columns = oml.names_except(s.columns, absent) || absent WHERE s.marker = t.marker;
    ELSIF absent && (oml.carried_columns(v, fresh) || '{prediction}') THEN
        RAISE lock_not_available USING
            MESSAGE = format('%s needs the new column %s, but is being read', standing, oml.quoted_list(absent)),
            HINT = 'Try again when that transaction has ended.';
    ELSE
        RAISE WARNING '% is being read, so a later run adds its column %', standing, oml.quoted_list(absent);
    END IF;
    RETURN standing;
END
$$;

-- Makes `fresh` the destination.
CREATE OR REPLACE FUNCTION oml.create_score_table(
    v oml.model_versions, fresh regclass, destination jsonb, is_row_secured boolean
) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    t oml.score_tables;
    granting text;
BEGIN
    EXECUTE format('ALTER TABLE %s RENAME TO %I', fresh, destination ->> 'table');
    INSERT INTO oml.score_tables (owner, schema_name, model, columns, key, is_appended, source)
    VALUES (v.owner, v.schema_name, v.model, oml.column_names(fresh), oml.carried_columns(v, fresh),
            destination @> '{"append": true}', destination -> 'source')
    RETURNING * INTO t;
    PERFORM oml.mark_score_table(t.marker, fresh);
    PERFORM oml.mark_row_secured(fresh) WHERE is_row_secured;
    FOR granting IN SELECT statement FROM oml.default_grants(fresh) WHERE NOT is_row_secured LOOP
        EXECUTE granting;
    END LOOP;
END
$$;

-- `destination` may name what was scored, as source.
-- `has_key` is false if the scores carry all the source's columns for lack of a key.
-- No fixed search path, because the table's triggers may rely on the caller's.
CREATE OR REPLACE FUNCTION oml.publish_scores(
    v oml.model_versions, fresh regclass, destination jsonb, has_key boolean, is_row_secured boolean
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    standing regclass := oml.prepare_score_table(v, fresh, destination, is_row_secured);
    t oml.score_tables := oml.find_score_table(standing);
    offered record := oml.offered_scores(v, t, fresh);
    stored text[] := oml.column_names(standing);
    written text[] := oml.names_among(offered.columns, stored);
    matched text[] := oml.names_among(t.key, stored);
    appends boolean := destination @> '{"append": true}';
    is_emptied boolean;
BEGIN
    IF standing IS NULL THEN
        PERFORM oml.create_score_table(v, fresh, destination, is_row_secured);
        RETURN;
    END IF;
    -- Under REPEATABLE READ this fails if another run has written rows that this one cannot see.
    UPDATE oml.score_tables s
    SET written_at = pg_catalog.clock_timestamp(), is_appended = appends, source = destination -> 'source',
        key = CASE WHEN appends THEN matched ELSE oml.carried_columns(v, fresh) END
    WHERE s.marker = t.marker;
    EXECUTE pg_catalog.format('SELECT EXISTS (TABLE %s) AND NOT EXISTS (TABLE %s)', standing, fresh) INTO is_emptied;
    IF appends THEN
        PERFORM oml.insert_rows(standing, offered.query, written);
    ELSIF is_emptied THEN
        RAISE object_in_use USING
            MESSAGE = pg_catalog.format('The source has no rows, so %s keeps its scores', standing),
            HINT = 'Try again when the source is loaded. To empty the table, delete its rows.';
    ELSE
        PERFORM oml.refill_table(standing, offered.query, written, matched, has_key AND matched <> '{}');
    END IF;
    EXECUTE pg_catalog.format('DROP TABLE %s', fresh);
END
$$;
