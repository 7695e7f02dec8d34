-- Which tables hold which model's scores. Scores are written to no other table that exists.
--
-- A row of oml.score_tables finds its table by a marker: a statistics object of that name. Unlike
-- a name or an oid, it follows a rename and a restore, and goes when the table is dropped. Unlike
-- a comment or a constraint, it is not copied by CREATE TABLE LIKE.

-- The columns before the scores, if the table has the shape that 0.1.0 gave it.
CREATE OR REPLACE FUNCTION oml.earlier_key(relation regclass) RETURNS text[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT names[:place - 1] FROM oml.column_names(relation) AS names, array_position(names, 'prediction') AS place
    WHERE names[place + 1:place + 2] = '{probability,model_version}'
$$;

-- The table of a row, while it exists. A role writes its own rows, so a row alone proves nothing:
-- the marker must come from that role, and a table of 0.1.0, which has none yet, must be its own.
CREATE OR REPLACE FUNCTION oml.table_of(t oml.score_tables) RETURNS SETOF regclass
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT stxrelid::regclass FROM pg_statistic_ext
    WHERE t.unmarked_table IS NULL AND stxname = t.marker::name AND pg_has_role(stxowner, t.owner, 'USAGE')
    UNION ALL
    SELECT c.oid::regclass FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE (nspname, relname, relkind) = ((t.unmarked_table ->> 'schema')::name, (t.unmarked_table ->> 'table')::name, 'r')
      AND pg_has_role(t.owner, relowner, 'USAGE') AND oml.earlier_key(c.oid) IS NOT NULL
      AND NOT EXISTS (SELECT FROM pg_statistic_ext WHERE stxrelid = c.oid AND starts_with(stxname, 'oml_scores_'))
$$;

CREATE OR REPLACE FUNCTION oml.find_score_table(relation regclass) RETURNS oml.score_tables
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT t.* FROM oml.score_tables t, oml.table_of(t) AS marked
    WHERE marked = relation AND pg_has_role(t.owner, 'USAGE') ORDER BY t.written_at DESC LIMIT 1
$$;

CREATE OR REPLACE FUNCTION oml.mark_score_table(marker text, relation regclass) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    object text := format('%s.%I', (SELECT relnamespace::regnamespace FROM pg_class WHERE oid = relation), marker);
BEGIN
    EXECUTE format(
        'CREATE STATISTICS %1$s ON (model_version IS NULL) FROM %2$s; ALTER STATISTICS %1$s SET STATISTICS 0;'
        ' COMMENT ON STATISTICS %1$s IS %3$L', object, relation, 'Lets oml_pg write scores to this table.');
    RETURN object;
END
$$;

CREATE OR REPLACE FUNCTION oml.rename_in_score_tables() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    UPDATE oml.score_tables t SET model = NEW.name
    WHERE (t.schema_name, t.model, t.owner) = (OLD.schema_name, OLD.name, OLD.owner);
    RETURN NULL;
END
$$;

-- What ON UPDATE CASCADE would do, if the rows did not have to outlive their model.
CREATE OR REPLACE TRIGGER rename_in_score_tables AFTER UPDATE OF name ON oml.models
FOR EACH ROW EXECUTE FUNCTION oml.rename_in_score_tables();

-- Those who make, write or schedule a table of this name take turns.
CREATE OR REPLACE FUNCTION oml.lock_destination(destination jsonb) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT pg_advisory_xact_lock(hashtextextended('oml.score_tables ' || oml.source_text(destination), 0))
$$;

CREATE OR REPLACE FUNCTION oml.require_unscheduled(schema_name text, model text, destination jsonb) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    other text := (
        SELECT min(s.model) FROM oml.schedules s
        WHERE s.score_table <@ destination AND (s.schema_name, s.model) <> ($1, $2) AND pg_has_role(s.owner, 'USAGE'));
BEGIN
    IF other IS NOT NULL THEN
        RAISE duplicate_table USING
            MESSAGE = format('The schedule of the model %L writes its scores to %s', other, oml.source_text(destination)),
            HINT = 'Choose another name, or change that schedule.';
    END IF;
END
$$;

-- Refuses a place that the version's scores may not take. Gives the table that stands there, if any.
-- `destination` has schema and table, and may have replace or append. `reads` is what is scored.
CREATE OR REPLACE FUNCTION oml.require_destination(v oml.model_versions, destination jsonb, reads regclass[])
RETURNS regclass LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    standing regclass := to_regclass(oml.source_text(destination));
    t oml.score_tables := oml.find_score_table(standing);
    replaces boolean := destination @> '{"replace": true}';
    appends boolean := destination @> '{"append": true}';
BEGIN
    IF replaces AND appends THEN
        RAISE invalid_parameter_value USING COLUMN = 'append', MESSAGE = 'Give either append or replace, not both';
    ELSIF standing IS NULL THEN
        -- 0.1.0 let schedules share a table. The first to write it keeps it.
        PERFORM oml.require_unscheduled(v.schema_name, v.model, destination) WHERE NOT EXISTS (
            SELECT FROM oml.schedules s
            WHERE (s.schema_name, s.model, s.owner) = (v.schema_name, v.model, v.owner) AND s.score_table <@ destination);
    ELSIF standing IN (SELECT oml.relations_behind(reads)) THEN
        RAISE object_in_use USING
            MESSAGE = format('%s is read by the source that is being scored', standing)
                || CASE WHEN t.marker IS NULL THEN ', and is not a table of scores' ELSE '' END,
            HINT = 'Choose another name.';
    ELSIF standing IN (SELECT oml.relations_behind(ARRAY(SELECT relation FROM oml.related_tables(v)))) THEN
        RAISE object_in_use USING
            MESSAGE = format('%s is one of the related tables that the model %L reads', standing, v.model),
            HINT = 'Choose another name.';
    ELSIF t.marker IS NULL THEN
        RAISE duplicate_table USING
            MESSAGE = format('%s exists already, and is not a table of scores that this role has written', standing),
            HINT = 'Choose another name, or drop it if it is not needed.';
    ELSIF (t.schema_name, t.model) <> (v.schema_name, v.model) OR NOT pg_has_role(t.owner, v.owner, 'USAGE') THEN
        RAISE duplicate_table USING
            MESSAGE = format('%s exists already, and holds the scores of the model %I.%I', standing, t.schema_name, t.model),
            HINT = format(
                'Choose another name, or give it to this model: CALL oml.reassign_score_table(%L, %L, %L);',
                v.model, standing, v.schema_name);
    ELSIF EXISTS (SELECT FROM pg_inherits WHERE standing IN (inhrelid, inhparent)) THEN
        RAISE object_in_use USING
            MESSAGE = format('%s has become a partition, a child or a parent, so it shares its rows with another table', standing),
            HINT = 'Choose another name, or detach it.';
    ELSIF replaces THEN
        PERFORM oml.require_refillable(standing);
    ELSIF NOT appends THEN
        RAISE duplicate_table USING
            MESSAGE = format('%s exists already', standing),
            COLUMN = 'replace', HINT = 'Choose another name, or pass replace => true or append => true.';
    END IF;
    RETURN standing;
END
$$;

-- Lets another model write a table of scores, in place of the one that has so far. It also takes a
-- table that the upgrade from 0.1.0 has left alone.
CREATE OR REPLACE PROCEDURE oml.reassign_score_table(model text, score_table text, schema_name text DEFAULT NULL)
LANGUAGE plpgsql AS $$
DECLARE
    chosen oml.models := oml.find_model(model, schema_name);
    relation regclass := oml.find_source(score_table);
BEGIN
    PERFORM oml.require_unscheduled(chosen.schema_name, chosen.name, oml.reads_of(relation));
    INSERT INTO oml.score_tables (owner, schema_name, model, unmarked_table)
    SELECT chosen.owner, chosen.schema_name, chosen.name, oml.reads_of(relation)
    WHERE (oml.find_score_table(relation)).marker IS NULL;
    UPDATE oml.score_tables t
    SET (schema_name, model, unmarked_table) = (chosen.schema_name, chosen.name, t.unmarked_table - 'job')
    WHERE t.marker = (oml.find_score_table(relation)).marker AND pg_catalog.pg_has_role(t.owner, chosen.owner, 'USAGE');
    IF NOT FOUND THEN
        RAISE wrong_object_type USING
            MESSAGE = pg_catalog.format('%s is not a table of scores that %s has written', relation, chosen.owner);
    END IF;
    PERFORM oml.upgrade_score_table(relation);
END
$$;

-- Marks a table that 0.1.0 wrote, and renames its column probability unless a reader is in the way.
CREATE OR REPLACE FUNCTION oml.upgrade_score_table(relation regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    t oml.score_tables := oml.find_score_table(relation);
    carried text[];
    versions text[];
BEGIN
    IF t.unmarked_table IS NOT NULL THEN
        -- concat runs no cast that the table's owner may have written.
        EXECUTE format('SELECT ARRAY(SELECT DISTINCT concat(model_version) FROM %s)', relation) INTO versions;
        -- A job left one version's rows in a table no newer than itself. ctid is as old as its table.
        IF t.unmarked_table ? 'job' AND NOT EXISTS (
            SELECT FROM oml.jobs j JOIN pg_attribute a ON (attrelid, attname) = (relation, 'ctid')
            WHERE (j.id::text, j.owner) = (t.unmarked_table ->> 'job', t.owner) AND age(a.xmin) >= age(j.xmin)
              AND versions <@ ARRAY[coalesce(j.options ->> 'version', versions[1])]
        ) THEN
            DELETE FROM oml.score_tables s WHERE s.marker = t.marker;
            RAISE WARNING '% may have been rebuilt by hand, so no model writes it until you run: %', relation,
                format('CALL oml.reassign_score_table(%L, %L, %L)', t.model, relation, t.schema_name);
            RETURN;
        END IF;
        carried := oml.carried_names(NULL, oml.earlier_key(relation));
        EXECUTE format('ALTER STATISTICS %s OWNER TO %s', oml.mark_score_table(t.marker, relation), t.owner);
        UPDATE oml.score_tables s
        SET unmarked_table = NULL, key = carried, columns = carried || '{prediction,probability,model_version}',
            is_appended = cardinality(versions) > 1
        WHERE s.marker = t.marker RETURNING * INTO t;
    END IF;
    IF 'probability' = ANY (t.columns) AND 'confidence' <> ALL (oml.column_names(relation)) THEN
        IF 'probability' = ANY (oml.column_names(relation)) THEN
            IF NOT oml.try_lock_for_altering(relation) THEN
                RAISE WARNING '% is being read, so its column probability is renamed to confidence later', relation;
                RETURN;
            END IF;
            EXECUTE format('ALTER TABLE %s RENAME probability TO confidence', relation);
        END IF;
        UPDATE oml.score_tables s SET columns = array_replace(s.columns, 'probability', 'confidence')
        WHERE s.marker = t.marker;
    END IF;
END
$$;

-- The same for every such table that this role may alter. Call it as often as you like.
CREATE OR REPLACE FUNCTION oml.upgrade_score_tables() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '1s' AS $$
DECLARE
    relation regclass;
BEGIN
    IF current_setting('transaction_read_only')::boolean THEN
        RETURN;
    END IF;
    FOR relation IN
        SELECT DISTINCT c.oid FROM oml.score_tables t, oml.table_of(t) AS marked JOIN pg_class c ON c.oid = marked
        WHERE (t.unmarked_table IS NOT NULL OR 'probability' = ANY (t.columns))
          AND pg_has_role(t.owner, 'USAGE') AND pg_has_role(c.relowner, 'USAGE')
        ORDER BY 1
    LOOP
        BEGIN
            EXECUTE format('LOCK TABLE ONLY %s IN SHARE UPDATE EXCLUSIVE MODE', relation);
            PERFORM oml.upgrade_score_table(relation);
        EXCEPTION WHEN OTHERS THEN
            -- One role's table must not stop an upgrade, or a connection.
            RAISE WARNING 'The score table % is not upgraded yet: %', relation, SQLERRM;
        END;
    END LOOP;
    -- Or a table that takes such a name later could be mistaken for ours.
    DELETE FROM oml.score_tables WHERE marker IN (
        SELECT t.marker FROM oml.score_tables t
        WHERE t.unmarked_table IS NOT NULL AND pg_has_role(t.owner, 'USAGE') AND NOT EXISTS (SELECT FROM oml.table_of(t))
        FOR UPDATE SKIP LOCKED);
END
$$;

-- 0.1.0 let a schedule write any table, also one that another schedule writes.
CREATE OR REPLACE FUNCTION oml.warn_of_refused_schedules() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s oml.schedules;
    v oml.model_versions;
BEGIN
    FOR s IN SELECT * FROM oml.schedules WHERE owner = oml.current_owner() AND score_table IS NOT NULL LOOP
        SELECT s.schema_name, s.model, s.owner INTO v.schema_name, v.model, v.owner;
        BEGIN
            IF oml.require_destination(v, oml.scheduled_destination(s.score_table), '{}') IS NULL THEN
                PERFORM oml.require_unscheduled(s.schema_name, s.model, s.score_table);
            END IF;
        EXCEPTION WHEN OTHERS THEN
            RAISE WARNING 'The schedule of % needs another score_table. %', quote_literal(s.model), SQLERRM;
        END;
    END LOOP;
END
$$;
