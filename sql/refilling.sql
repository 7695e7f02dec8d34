-- Gives a table new rows and keeps the table itself. Bulk scoring and loading both do it this way.
--
-- Rows are deleted, because TRUNCATE would show an older snapshot none and make readers queue.
-- Routines that write have no fixed search path: the table's triggers may rely on the caller's.

CREATE OR REPLACE FUNCTION oml.column_names(relation regclass) RETURNS text[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(
        SELECT attname::text FROM pg_attribute WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped
        ORDER BY attnum)
$$;

CREATE OR REPLACE FUNCTION oml.quoted_list(names text[], prefix text DEFAULT '') RETURNS text
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT string_agg(prefix || quote_ident(name), ', ') FROM unnest(names) AS name
$$;

-- The names that are not among `others`, in their order.
CREATE OR REPLACE FUNCTION oml.names_except(names text[], others text[]) RETURNS text[]
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT name FROM unnest(names) AS name WHERE name <> ALL (others))
$$;

CREATE OR REPLACE FUNCTION oml.names_among(names text[], others text[]) RETURNS text[]
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT name FROM unnest(names) AS name WHERE name = ANY (others))
$$;

-- The foreign keys by which other tables refer to this one or to its partitions.
CREATE OR REPLACE FUNCTION oml.references_to(target regclass) RETURNS SETOF pg_catalog.pg_constraint
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH family AS (SELECT oml.relations_behind(ARRAY[target]))
    SELECT * FROM pg_constraint WHERE contype = 'f' AND confrelid IN (TABLE family) AND conrelid NOT IN (TABLE family)
$$;

-- Whether policies may keep any row of the table from this role.
CREATE OR REPLACE FUNCTION oml.may_hide_rows(target regclass) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT row_security_active(target) AND (
        bool_and(polpermissive) AND bool_or(polcmd = '*' AND pg_get_expr(polqual, polrelid) = 'true')) IS NOT TRUE
    FROM pg_policy
    WHERE polrelid = target AND EXISTS (SELECT FROM unnest(polroles) AS role WHERE role = 0 OR pg_has_role(role, 'USAGE'))
$$;

-- Refuses a table whose rows cannot all be deleted, or not without another table's.
CREATE OR REPLACE FUNCTION oml.require_refillable(target regclass) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    kind "char" := (SELECT relkind FROM pg_class WHERE oid = target);
    child regclass := (SELECT min(inhrelid) FROM pg_inherits WHERE inhparent = target AND kind = 'r');
    reference pg_constraint;
BEGIN
    SELECT * INTO reference FROM oml.references_to(target) WHERE confdeltype NOT IN ('a', 'r') ORDER BY conparentid;
    IF kind NOT IN ('r', 'p') THEN
        RAISE wrong_object_type USING
            MESSAGE = format('%s is not a table, so its rows cannot be replaced', target),
            HINT = 'Choose another name.';
    ELSIF child IS NOT NULL THEN
        RAISE object_in_use USING
            MESSAGE = format('%s cannot be refilled, because %s inherits from it and would lose its rows', target, child),
            HINT = 'Choose another name.';
    ELSIF reference.oid IS NOT NULL THEN
        RAISE object_in_use USING
            MESSAGE = format(
                '%s cannot be refilled, because the foreign key %I would delete or change rows of %s',
                target, reference.conname, reference.conrelid::regclass),
            HINT = 'Make that key ON DELETE NO ACTION, or choose another name.';
    ELSIF oml.may_hide_rows(target) THEN
        RAISE object_in_use USING
            MESSAGE = format('%s cannot be refilled, because row-level security may hide old rows from this role', target),
            HINT = 'Refill it as a role that its policies do not limit.';
    END IF;
END
$$;

-- Other writers wait from here on. Readers do not.
CREATE OR REPLACE FUNCTION oml.lock_for_refill(target regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM oml.require_refillable(target);
    EXECUTE format('LOCK TABLE %s IN SHARE ROW EXCLUSIVE MODE', target);
    -- It may have been altered during the wait.
    PERFORM oml.require_refillable(target);
END
$$;

-- Takes the lock that ALTER TABLE needs, if it is free within a second. It never joins the queue,
-- where every new reader would wait behind it.
CREATE OR REPLACE FUNCTION oml.try_lock_for_altering(target regclass) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    FOR attempt IN 1..50 LOOP
        BEGIN
            EXECUTE format('LOCK TABLE ONLY %s IN ACCESS EXCLUSIVE MODE NOWAIT', target);
            RETURN true;
        EXCEPTION WHEN lock_not_available THEN
            PERFORM pg_sleep(0.02);
        END;
    END LOOP;
    RETURN false;
END
$$;

-- The stored columns that a refill of `columns` does not write. `is_edited` is SQL for whether the
-- row `old` has a value that the column's default would not give it again. That cannot be told
-- where the server computes the default, as with a serial or now(), so it is NULL there.
CREATE OR REPLACE FUNCTION oml.other_columns(target regclass, columns text[])
RETURNS TABLE (name text, is_edited text) LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT attname::text, CASE
        WHEN attidentity <> '' OR tree::text ~ '[{]SQLVALUEFUNCTION' OR EXISTS (
            SELECT FROM regexp_matches(tree::text, ':funcid ([0-9]+)', 'g') AS called
            JOIN pg_proc p ON p.oid = called[1]::oid WHERE provolatile <> 'i')
        THEN NULL
        WHEN tree IS NULL THEN format('pg_catalog.num_nonnulls(old.%I) = 1', attname)
        ELSE format(
            'pg_catalog.to_jsonb(old.%I) IS DISTINCT FROM pg_catalog.to_jsonb(CAST(%s AS %s))',
            attname, pg_get_expr(tree, target), format_type(atttypid, atttypmod)) END
    FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
    LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum),
    coalesce(adbin, typdefaultbin) AS tree
    WHERE attrelid = target AND attnum > 0 AND NOT attisdropped AND attgenerated = '' AND attname <> ALL (columns)
    ORDER BY attnum
$$;

CREATE OR REPLACE FUNCTION oml.constraint_columns(relation oid, numbers smallint[]) RETURNS text[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT array_agg(attname::text ORDER BY array_position(numbers, attnum))
    FROM pg_attribute WHERE attrelid = relation AND attnum = ANY (numbers)
$$;

-- The primary key or else a unique constraint, if `columns` have all of it.
CREATE OR REPLACE FUNCTION oml.key_among(target regclass, columns text[]) RETURNS text[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT key FROM pg_constraint, oml.constraint_columns(conrelid, conkey) AS key
    WHERE conrelid = target AND contype IN ('p', 'u') AND key <@ columns ORDER BY contype, conname LIMIT 1
$$;

-- Whether the old rows have anything that new rows with these columns would lack.
CREATE OR REPLACE FUNCTION oml.has_more_than(target regclass, columns text[]) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT EXISTS (SELECT FROM oml.other_columns(target, columns)) OR EXISTS (SELECT FROM oml.references_to(target))
$$;

CREATE OR REPLACE FUNCTION oml.require_row_count(target regclass, expected bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    n_rows bigint;
BEGIN
    EXECUTE pg_catalog.format('SELECT pg_catalog.count(*) FROM %s', target) INTO n_rows;
    IF n_rows <> expected THEN
        RAISE object_in_use USING
            MESSAGE = pg_catalog.format('%s cannot be refilled, because a trigger or a rule keeps or drops rows', target),
            HINT = 'Disable that, or choose another name.';
    END IF;
END
$$;

-- Call oml.lock_for_refill first.
CREATE OR REPLACE FUNCTION oml.empty_table(target regclass) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE pg_catalog.format('DELETE FROM %s', target);
    PERFORM oml.require_row_count(target, 0);
END
$$;

-- `query` gives `columns`.
CREATE OR REPLACE FUNCTION oml.insert_rows(target regclass, query text, columns text[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE pg_catalog.format(
        'INSERT INTO %1$s (%2$s) OVERRIDING SYSTEM VALUE SELECT %2$s FROM (%3$s) AS new',
        target, oml.quoted_list(columns), query);
END
$$;

-- SQL for the rows `old` and `new`, which is equal where their `matched` columns are. As JSON, NULL
-- equals NULL and every type has an equality, but the usual keys compare faster as they are.
CREATE OR REPLACE FUNCTION oml.comparable_cases(target regclass, matched text[], OUT old_case text, OUT new_case text)
LANGUAGE plpgsql AS $$
DECLARE
    is_plain boolean;
BEGIN
    SELECT pg_catalog.bool_and(
               atttypid = ANY ('{int2,int4,int8,text,varchar,uuid,date,timestamp,timestamptz}'::regtype[])),
           pg_catalog.format('(%s)', pg_catalog.string_agg(pg_catalog.format('old.%I', attname), ', ')),
           pg_catalog.format('(%s)', pg_catalog.string_agg(pg_catalog.format('new.%I::%s', attname, atttypid::regtype), ', '))
    INTO is_plain, old_case, new_case
    FROM pg_catalog.pg_attribute WHERE attrelid = target AND attname = ANY (matched);
    IF is_plain THEN
        EXECUTE pg_catalog.format('SELECT NOT EXISTS (SELECT FROM %s AS old WHERE NOT %s IS NOT NULL)', target, old_case)
        INTO is_plain;
    END IF;
    IF is_plain IS NOT TRUE THEN
        old_case := pg_catalog.format('pg_catalog.to_jsonb(ROW(%s))', oml.quoted_list(matched, 'old.'));
        new_case := pg_catalog.format('pg_catalog.to_jsonb(ROW(%s))', oml.quoted_list(matched, 'new.'));
    END IF;
END
$$;

-- Replaces the rows by those of `query`. A case that is still there keeps its row, and so its other
-- columns and the references to it. If most cases are gone the source may be half loaded, and no row
-- with a value of the user's goes. Without `is_key`, `matched` are a case's present values. Call oml.lock_for_refill first.
--
-- A nested loop would take quadratic time where the statistics are those of an emptied table.
CREATE OR REPLACE FUNCTION oml.refill_table(target regclass, query text, columns text[], matched text[], is_key boolean)
RETURNS void LANGUAGE plpgsql SET enable_nestloop = off SET jit = off SET extra_float_digits = 1 AS $$
DECLARE
    old_case text;
    new_case text;
    is_same text;
    is_gone text;
    updated text[] := oml.names_except(columns, matched);
    others record;
    has_edits boolean;
    can_match boolean;
    n_rows bigint;
BEGIN
    SELECT coalesce(pg_catalog.string_agg(is_edited, ' OR '), 'false') AS is_edited,
           pg_catalog.bool_or(is_edited IS NULL) AS are_computed,
           oml.quoted_list(pg_catalog.array_agg(name) FILTER (WHERE is_edited IS NOT NULL)) AS names
    INTO others FROM oml.other_columns(target, columns);
    EXECUTE pg_catalog.format('SELECT EXISTS (SELECT FROM %s AS old WHERE %s)', target, others.is_edited)
    INTO has_edits;
    can_match := (has_edits OR is_key AND (others.are_computed OR EXISTS (SELECT FROM oml.references_to(target))))
        -- An update must not reach another table either.
        AND NOT EXISTS (
            SELECT FROM oml.references_to(target)
            WHERE confupdtype NOT IN ('a', 'r') AND oml.constraint_columns(confrelid, confkey) && updated);
    IF can_match THEN
        SELECT * INTO old_case, new_case FROM oml.comparable_cases(target, matched);
        is_same := pg_catalog.format('%s OPERATOR(pg_catalog.=) %s', old_case, new_case);
        is_gone := pg_catalog.format('NOT EXISTS (SELECT FROM (%s) AS new WHERE %s)', query, is_same);
        EXECUTE pg_catalog.format(
            'SELECT NOT EXISTS (SELECT FROM %1$s AS old GROUP BY %2$s HAVING pg_catalog.count(*) > 1)'
            ' AND NOT EXISTS (SELECT FROM (%3$s) AS new GROUP BY %4$s HAVING pg_catalog.count(*) > 1)'
            ' AND (SELECT pg_catalog.bool_or(%5$s) IS NOT TRUE'
            '      OR 2 * pg_catalog.count(*) <= (SELECT pg_catalog.count(*) FROM %1$s) FROM %1$s AS old WHERE %6$s)',
            target, old_case, query, new_case, others.is_edited, is_gone) INTO can_match;
    END IF;

    IF can_match THEN
        EXECUTE pg_catalog.format('DELETE FROM %s AS old WHERE %s', target, is_gone);
        IF updated <> '{}' THEN
            EXECUTE pg_catalog.format(
                'UPDATE %s AS old SET (%s) = ROW(%s) FROM (%s) AS new WHERE %s',
                target, oml.quoted_list(updated), oml.quoted_list(updated, 'new.'), query, is_same);
        END IF;
        PERFORM oml.insert_rows(target, pg_catalog.format(
            'SELECT * FROM (%s) AS new WHERE NOT EXISTS (SELECT FROM %s AS old WHERE %s)', query, target, is_same),
            columns);
        EXECUTE pg_catalog.format('SELECT pg_catalog.count(*) FROM (%s) AS new', query) INTO n_rows;
        PERFORM oml.require_row_count(target, n_rows);
    ELSIF has_edits THEN
        RAISE object_in_use USING
            MESSAGE = pg_catalog.format(
                '%s cannot be refilled, because its values in %s would be lost: most of its rows are gone from'
                ' the new rows, or no key pairs the rows',
                target, others.names),
            HINT = 'Delete the rows that are gone, give the rows a unique key, or move those values to another table.';
    ELSE
        PERFORM oml.empty_table(target);
        PERFORM oml.insert_rows(target, query, columns);
    END IF;
END
$$;
