-- Retraining and scoring on schedules. A tick only queues a job; the worker checks its conditions.

-- Unless `options` say which, a schedule goes on appending to a table whose last run was appended, and
-- replaces any other's rows.
CREATE OR REPLACE FUNCTION oml.scheduled_destination(score_table jsonb, options jsonb DEFAULT '{}') RETURNS jsonb
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT score_table || options || CASE WHEN options ?| '{replace,append}' THEN '{}'
        ELSE jsonb_build_object(CASE count(*) WHEN 0 THEN 'replace' ELSE 'append' END, true) END
    FROM oml.score_tables t, oml.table_of(t) AS marked WHERE t.is_appended AND oml.reads_of(marked) = score_table
$$;

CREATE OR REPLACE FUNCTION oml.schedules_of(m oml.models) RETURNS SETOF oml.schedules
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT * FROM oml.schedules s WHERE (s.model, s.schema_name, s.owner) = (m.name, m.schema_name, m.owner)
$$;

CREATE OR REPLACE FUNCTION oml.first_tick(cron text, time_zone text) RETURNS timestamptz
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT oml.require_time_zone(time_zone);
    SELECT oml.next_tick(cron, time_zone, now());
$$;

-- What a worker gives oml.measure_performance. The scores may be a table that a schedule has yet to write.
CREATE OR REPLACE FUNCTION oml.performance_terms(m oml.models, scores text, labels text, time_zone text, more jsonb)
RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    place jsonb := oml.new_table_name(scores, coalesce(oml.creation_schema(), m.schema_name));
    is_awaited boolean := pg_catalog.to_regclass(oml.source_text(place)) IS NULL
        AND EXISTS (SELECT FROM oml.schedules_of(m) s WHERE s.score_table = place);
    terms jsonb;
BEGIN
    PERFORM oml.require_choice('argument in performance', key, '{period,target,case_id,label_case_id,label_time}')
    FROM pg_catalog.jsonb_object_keys(more) AS key;
    terms := pg_catalog.jsonb_build_object(
        'scores', oml.source_text(CASE WHEN is_awaited THEN place ELSE oml.optional_source(scores) END),
        'labels', CASE WHEN labels IS NOT NULL THEN oml.source_text(oml.optional_source(labels)) END,
        'period', 'week', 'time_zone', time_zone) || coalesce(pg_catalog.jsonb_strip_nulls(more), '{}');
    PERFORM oml.require_period(terms ->> 'period');
    IF NOT is_awaited THEN
        EXECUTE pg_catalog.format('SELECT FROM (%s) AS scored LIMIT 0', (oml.planned_performance(oml.find_version(m, NULL), terms)).scored);
    ELSIF labels IS NULL AND NOT (oml.find_version(m, NULL)).details ? 'outcome' THEN
        RAISE invalid_parameter_value USING COLUMN = 'labels', MESSAGE = 'min_drop needs the table of labels';
    END IF;
    RETURN terms;
END
$$;

-- Sets or replaces the schedule on which a model is retrained, and gives its first tick.
CREATE OR REPLACE FUNCTION oml.schedule(
    model text, cron text, time_zone text DEFAULT 'UTC', min_new_rows bigint DEFAULT NULL,
    min_drift float8 DEFAULT NULL, score_table text DEFAULT NULL, score_source text DEFAULT NULL,
    source text DEFAULT NULL, options jsonb DEFAULT '{}', schema_name text DEFAULT NULL,
    min_drop float8 DEFAULT NULL, scores text DEFAULT NULL, labels text DEFAULT NULL, performance jsonb DEFAULT '{}'
) RETURNS timestamptz
LANGUAGE plpgsql AS $$
DECLARE
    chosen oml.models := oml.own_model(model, schema_name);
    terms record := oml.retraining_terms(chosen, oml.optional_source(source), options);
    place jsonb;
    first_tick timestamptz := oml.first_tick(cron, time_zone);
    unscored text;
BEGIN
    IF min_new_rows < 1 OR min_drift <= 0 OR min_drift >= 'Infinity' OR min_drop <= 0 OR min_drop >= 'Infinity' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'The condition for retraining must be above 0',
            COLUMN = CASE WHEN min_new_rows < 1 THEN 'min_new_rows'
                WHEN min_drift <= 0 OR min_drift >= 'Infinity' THEN 'min_drift' ELSE 'min_drop' END;
    ELSIF score_table IS NULL AND score_source IS NOT NULL THEN
        RAISE invalid_parameter_value USING COLUMN = 'score_source', MESSAGE = 'score_source needs a score_table to write to';
    ELSIF (min_drop IS NULL) <> (scores IS NULL) OR min_drop IS NULL AND (labels IS NOT NULL OR performance <> '{}') THEN
        RAISE invalid_parameter_value USING COLUMN = 'min_drop',
            MESSAGE = 'min_drop needs the scores by which to judge it, and scores, labels and performance are for min_drop';
    END IF;
    performance := CASE WHEN min_drop IS NOT NULL THEN oml.performance_terms(chosen, scores, labels, time_zone, performance) END;
    PERFORM oml.scoring_rows(v) FROM oml.versions_of(chosen) v WHERE coalesce(min_drift, min_drop) IS NOT NULL;
    PERFORM oml.check_options(terms.options, oml.source_columns(terms.reads));
    IF score_table IS NOT NULL THEN
        place := oml.new_table_name(score_table, oml.creation_schema());
        PERFORM oml.lock_destination(place);
        PERFORM oml.check_scoring(
            chosen, coalesce(oml.optional_source(score_source), terms.reads),
            oml.scheduled_destination(place));
    END IF;
    SELECT oml.source_text(s.score_table) INTO unscored FROM oml.schedules_of(chosen) s
    WHERE s.score_table IS NOT NULL GROUP BY s.score_table
    HAVING pg_catalog.every(s.kind = 'train') AND s.score_table IS DISTINCT FROM place;
    IF FOUND THEN
        RAISE WARNING 'This replaces the schedule that scored into %. oml.schedule_apply scores on a schedule of its own', unscored;
    END IF;

    INSERT INTO oml.schedules AS s (schema_name, model, cron, time_zone, next_run_at, min_new_rows,
                                    min_drift, score_table, score_source, source, options, min_drop, performance)
    VALUES (chosen.schema_name, chosen.name, cron, time_zone, first_tick, min_new_rows, min_drift,
            place, oml.optional_source(score_source), oml.optional_source(source),
            coalesce(oml.locate_outcome(options, terms.reads), '{}'), min_drop, performance)
    ON CONFLICT ON CONSTRAINT schedules_pkey DO UPDATE
    SET (cron, time_zone, next_run_at, min_new_rows, min_drift, score_table, score_source, source, options,
         min_drop, performance)
      = (excluded.cron, excluded.time_zone, excluded.next_run_at, excluded.min_new_rows,
         excluded.min_drift, excluded.score_table, excluded.score_source, excluded.source,
         excluded.options, excluded.min_drop, excluded.performance);
    RETURN first_tick;
END
$$;

-- Sets or replaces the schedule on which a model scores into `destination`, and gives its first tick.
CREATE OR REPLACE FUNCTION oml.schedule_apply(
    model text, cron text, source text, destination text, case_id text DEFAULT NULL,
    replace boolean DEFAULT false, append boolean DEFAULT false, time_zone text DEFAULT 'UTC',
    schema_name text DEFAULT NULL
) RETURNS timestamptz
LANGUAGE plpgsql AS $$
DECLARE
    chosen oml.models := oml.own_model(model, schema_name);
    relation regclass := oml.find_source(source);
    first_tick timestamptz := oml.first_tick(cron, time_zone);
    place jsonb := oml.new_table_name(destination, oml.creation_schema());
    options jsonb := pg_catalog.jsonb_strip_nulls(pg_catalog.jsonb_build_object(
        'case_id', oml.key_columns(case_id, relation), 'replace', nullif(replace, false), 'append', nullif(append, false)));
BEGIN
    PERFORM oml.lock_destination(place);
    PERFORM oml.check_scoring(chosen, oml.reads_of(relation), oml.scheduled_destination(place, options));
    INSERT INTO oml.schedules
        (kind, scores_into, schema_name, model, cron, time_zone, next_run_at, score_table, score_source, options)
    VALUES ('apply', oml.source_text(place), chosen.schema_name, chosen.name, cron, time_zone, first_tick,
            place, oml.reads_of(relation), options)
    ON CONFLICT ON CONSTRAINT schedules_pkey DO UPDATE
    SET (cron, time_zone, next_run_at, score_source, options)
      = (excluded.cron, excluded.time_zone, excluded.next_run_at, excluded.score_source, excluded.options);
    RETURN first_tick;
END
$$;

-- Ends the retraining. False if the model had no such schedule. A run that is under way goes on.
CREATE OR REPLACE FUNCTION oml.unschedule(model text, schema_name text DEFAULT NULL) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    chosen oml.models := oml.find_model(model, schema_name);
BEGIN
    DELETE FROM oml.schedules s
    WHERE (s.schema_name, s.model, s.owner) = (chosen.schema_name, chosen.name, chosen.owner) AND s.kind = 'train';
    RETURN FOUND;
END
$$;

-- Ends the scoring into one table, or into all. False if the model had no such schedule.
CREATE OR REPLACE FUNCTION oml.unschedule_apply(model text, destination text DEFAULT NULL, schema_name text DEFAULT NULL)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    chosen oml.models := oml.find_model(model, schema_name);
    place jsonb := CASE WHEN destination IS NOT NULL THEN oml.new_table_name(destination, oml.creation_schema()) END;
BEGIN
    DELETE FROM oml.schedules s
    WHERE (s.schema_name, s.model, s.owner) = (chosen.schema_name, chosen.name, chosen.owner) AND s.kind = 'apply'
      AND s.score_table = coalesce(place, s.score_table);
    RETURN FOUND;
END
$$;

-- One job for each schedule that is due, however many ticks it has missed. A schedule whose last
-- run is still open stays due. The row lock lets only one worker fire a tick.
CREATE OR REPLACE FUNCTION oml.fire_schedules() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    due oml.schedules;
    terms record;
    job_id bigint;
    tick timestamptz;
BEGIN
    FOR due IN
        SELECT * FROM oml.schedules s
        WHERE s.next_run_at <= now() AND s.owner = oml.current_owner() AND NOT EXISTS (
            SELECT FROM oml.jobs j
            WHERE (j.model, j.schema_name, j.owner) = (s.model, s.schema_name, s.owner)
              AND j.status IN ('queued', 'running') AND j.schedule IS NOT NULL
              AND coalesce(j.schedule ->> 'scores_into', '') = s.scores_into)
        -- Scoring waits for a training that was queued before it.
        ORDER BY s.scores_into
        FOR NO KEY UPDATE SKIP LOCKED
    LOOP
        -- If it no longer has a next tick, as after a restore onto a server without its time zone.
        tick := now() + interval '1 day';
        BEGIN
            tick := oml.next_tick(due.cron, due.time_zone, now());
            IF due.kind = 'apply' THEN
                job_id := oml.queue_job(
                    'apply', due.schema_name, due.model, due.score_source,
                    oml.scheduled_destination(due.score_table, due.options), to_jsonb(due));
            ELSE
                SELECT t.* INTO terms FROM oml.models m, oml.retraining_terms(m, due.source, due.options) t
                WHERE (m.name, m.schema_name, m.owner) = (due.model, due.schema_name, due.owner);
                job_id := oml.queue_training(due.schema_name, due.model, terms.reads, terms.options, to_jsonb(due));
            END IF;
        EXCEPTION WHEN OTHERS THEN
            -- Nobody is there to be told, and the other schedules must go on.
            job_id := oml.start_job(due.kind, due.schema_name, due.model, '', due.options);
            PERFORM oml.finish_job(job_id, 1, 'failed', 'Its schedule could not start it: ' || SQLERRM);
        END;
        UPDATE oml.schedules s
        SET next_run_at = tick, last_run_at = now(), last_job_id = job_id
        WHERE (s.model, s.schema_name, s.owner, s.scores_into) = (due.model, due.schema_name, due.owner, due.scores_into);
    END LOOP;
END
$$;

-- Checks nothing, so that it cannot undo the training that it follows.
CREATE OR REPLACE FUNCTION oml.queue_scheduled_scoring(training oml.jobs) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM oml.queue_job(
        'apply', training.schema_name, training.model,
        coalesce(nullif(training.schedule -> 'score_source', 'null'), training.reads),
        -- A table that has a schedule of its own is written as that one says.
        oml.scheduled_destination(training.schedule -> 'score_table', coalesce((
            SELECT s.options FROM oml.schedules s
            WHERE (s.model, s.schema_name, s.owner, s.kind, s.score_table)
                = (training.model, training.schema_name, training.owner, 'apply', training.schedule -> 'score_table')), '{}')),
        training.schedule)
    WHERE training.schedule -> 'score_table' <> 'null';
END
$$;
