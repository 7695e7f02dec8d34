-- A model's public functions are NAME_predict and its like. Each only calls a function of the deployed
-- version, whose own objects are named oml_v<id>_*, in the model's schema.

-- A model has a public function if its deployed version has a function with that suffix and those parameters.
-- An anycompatible is the time as of which an outcome's model scores: a date, a timestamp or their text.
CREATE OR REPLACE FUNCTION oml.function_kinds() RETURNS TABLE (suffix text, parameters text, arguments text)
LANGUAGE sql IMMUTABLE PARALLEL SAFE AS $$
    VALUES ('_predict', 'anyelement', '$1'),
           ('_predict', 'anyelement, anycompatible', '$1, $2'),
           ('_probability', 'anyelement, text', '$1, $2'),
           ('_probability', 'anyelement, text, anycompatible', '$1, $2, $3'),
           ('_score', 'anyelement', '$1'),
           ('_explain', 'anyelement', '$1'),
           ('_explain', 'anyelement, anycompatible', '$1, $2'),
           ('_explain', 'anyelement, text', '$1, $2'),
           ('_explain', 'anyelement, text, anycompatible', '$1, $2, $3'),
           ('_forecast', 'float8', '$1'),
           ('_vs_actual', 'float8', '$1'),
           ('_interval', 'anyelement, float8', '$1, $2'),
           ('_interval', 'anyelement, float8, anycompatible', '$1, $2, $3')
$$;

-- The functions that stand under a model's public names, and whether a deploy made them.
CREATE OR REPLACE FUNCTION oml.public_functions(schema_name text, model text)
RETURNS TABLE (function regprocedure, name text, result regtype, owner regrole, is_generated boolean)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT p.oid, p.proname, p.prorettype, p.proowner, starts_with(p.prosrc, '/* oml_pg id ')
    FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace
    WHERE n.nspname = $1 AND p.proname = ANY (ARRAY(SELECT ($2 || suffix)::name FROM oml.function_kinds()))
      -- Beside a model that has no score, a user may have a NAME_score of their own.
      AND (p.proname <> ($2 || '_score')::name OR starts_with(p.prosrc, '/* oml_pg id ') OR EXISTS (
          SELECT FROM oml.model_versions v
          WHERE (v.schema_name, v.model) = ($1, $2) AND 'score' = ANY ((oml.task(v.task)).result_columns)))
      -- A user's own function of such a name is in the way of a forecaster only, which checks for itself.
      AND (p.proname NOT IN (($2 || '_forecast')::name, ($2 || '_vs_actual')::name) OR starts_with(p.prosrc, '/* oml_pg id '))
$$;

CREATE OR REPLACE FUNCTION oml.version_name(v oml.model_versions, suffix text) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('%I.%I', v.schema_name, 'oml_v' || v.id || suffix)
$$;

-- Whether a function of this name reads a parameter table. No grantee gets those.
CREATE OR REPLACE FUNCTION oml.is_accessor(name text) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
    SELECT name ~ '(?<!_watched)_(scalar|threshold|floats|integers|bits|vocabulary|texts|records)$'
$$;

-- The functions <stem>_* that have the version's schema and owner.
CREATE OR REPLACE FUNCTION oml.functions_of(v oml.model_versions, stem text)
RETURNS TABLE (function regprocedure, suffix text, result regtype, is_accessor boolean)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT p.oid::regprocedure, substr(p.proname, length(stem) + 1) COLLATE "default",
           p.prorettype::regtype, oml.is_accessor(p.proname)
    FROM pg_proc p
    -- A range, so that the index serves. The backquote follows the underscore.
    WHERE p.proname > (stem || '_')::name AND p.proname < (stem || '`')::name
      AND (p.pronamespace, p.proowner) = (to_regnamespace(quote_ident(v.schema_name))::oid, v.owner::oid);
END
$$;

CREATE OR REPLACE FUNCTION oml.version_functions(v oml.model_versions)
RETURNS TABLE (function regprocedure, suffix text, result regtype, is_accessor boolean)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT * FROM oml.functions_of(v, 'oml_v' || v.id)
$$;

-- Whether the version's functions are still those of release 0.1.0, which checked no types.
CREATE OR REPLACE FUNCTION oml.is_outdated(v oml.model_versions) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT array_agg(DISTINCT proname) IS NOT DISTINCT FROM ARRAY[(stem || '_score')::name]
    FROM concat('oml_v', v.id) AS stem LEFT JOIN pg_proc
      ON proname = ANY (ARRAY[stem || '_score', stem || '_fits']::name[])
     AND (pronamespace, proowner) = (to_regnamespace(quote_ident(v.schema_name))::oid, v.owner::oid)
    GROUP BY stem
$$;

-- Creates or replaces a function. A new one gets the version's owner and grants, and no others.
-- `declared` is its parameters with their names and defaults, if they have any.
CREATE OR REPLACE FUNCTION oml.define_function(
    v oml.model_versions, name text, parameters text, attributes text, body text, declared text DEFAULT NULL
) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    signature text := format('%I.%I(%s)', v.schema_name, name, parameters);
    holder regrole := (SELECT proowner FROM pg_proc WHERE oid = to_regprocedure(signature));
BEGIN
    -- A role writes its own catalog rows, so they must not lead a superuser to another's function.
    IF holder <> v.owner THEN
        RAISE duplicate_function USING
            MESSAGE = format('The function %s exists and belongs to no model of this role', signature),
            HINT = 'Rename or drop it.';
    END IF;
    EXECUTE format('CREATE OR REPLACE FUNCTION %I.%I(%s) %s PARALLEL SAFE AS %L',
                   v.schema_name, name, coalesce(declared, parameters), attributes, body);
    IF holder IS NULL THEN
        IF v.owner <> oml.current_owner() THEN
            EXECUTE format('ALTER FUNCTION %s OWNER TO %s', signature, v.owner);
        END IF;
        -- That takes the grants from the name's other forms too.
        PERFORM oml.make_private(v.schema_name, name);
        PERFORM oml.copy_grants(v, ARRAY(
            SELECT oid::regprocedure FROM pg_proc
            WHERE (proname, pronamespace, proowner)
                = (name::name, to_regnamespace(quote_ident(v.schema_name))::oid, v.owner::oid)))
        WHERE NOT oml.is_accessor(name);
    END IF;
END
$$;

-- Points every public function at this version.
--
-- The planner reads each public function of a statement on its own, so a deploy could fall between two of
-- them. Therefore a public function asks, while it is planned, which version the statement's snapshot has
-- behind it. Nearly always that is its own, and the CASE folds away. Otherwise it relays to that
-- version, but only in the same transaction, because the plan may be kept.
CREATE OR REPLACE FUNCTION oml.point_public_functions(v oml.model_versions) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stem text := 'oml_v' || v.id;
    -- One for all versions, or a connection would keep a plan for each.
    seen_name text := coalesce('oml_v0_' || oml.slot_key(v), stem) || '_seen';
    any_stem text := format('%I.oml_v', v.schema_name);
    pinned text := 'SET search_path = pg_catalog, pg_temp';
    entry record;
    standing regprocedure;
    seen text;
BEGIN
    IF v.task = 'forecast' THEN
        PERFORM oml.point_forecast_functions(v);
        RETURN;
    END IF;
    -- A function's statements are planned under its caller's snapshot, which lacks its own deploy.
    PERFORM set_config('oml.has_deployed', 'on', true);
    PERFORM oml.define_function(
        v, seen_name, 'text, text', 'RETURNS numeric[] LANGUAGE plpgsql IMMUTABLE ' || pinned,
        format($body$BEGIN RETURN (
            SELECT ARRAY[extract(epoch FROM now()), id::numeric]
            FROM pg_proc, split_part(prosrc, ' ', 4) AS id
            WHERE oid = to_regprocedure($1) AND id <> $2 AND to_regprocedure(%L || id || '_relay_predict(anyelement, numeric)') IS NOT NULL
              AND current_setting('oml.has_deployed', true) IS DISTINCT FROM 'on'); END$body$,
            any_stem));

    FOR entry IN
        SELECT kind.*, own.function, own.result, v.model || kind.suffix AS name
        FROM oml.function_kinds() kind LEFT JOIN oml.version_functions(v) own
          ON own.function = to_regprocedure(format('%s(%s)', oml.version_name(v, kind.suffix), kind.parameters))
    LOOP
        -- A function's result type cannot be replaced. The drop fails if a view depends on it.
        FOR standing IN
            SELECT function FROM oml.public_functions(v.schema_name, v.model)
            WHERE function = to_regprocedure(format('%I.%I(%s)', v.schema_name, entry.name, entry.parameters))
              AND result IS DISTINCT FROM entry.result
        LOOP
            EXECUTE format('DROP FUNCTION %s', standing);
        END LOOP;
        CONTINUE WHEN entry.function IS NULL;

        PERFORM oml.define_function(
            v, stem || '_relay' || entry.suffix, entry.parameters || ', numeric',
            format('RETURNS %s LANGUAGE plpgsql STABLE %s', entry.result, pinned),
            format(
                'DECLARE answer %s; BEGIN EXECUTE %L || $%s || %L INTO answer USING %s; RETURN answer; END',
                entry.result, 'SELECT ' || any_stem, cardinality(string_to_array(entry.arguments, ',')) + 1,
                format('%s(%s)', entry.suffix, entry.arguments), entry.arguments));
        seen := format(
            '(%I.%I(%L, %L))', v.schema_name, seen_name,
            format('%I.%I(%s)', v.schema_name, entry.name, entry.parameters), v.id);
        PERFORM oml.define_function(
            v, entry.name, entry.parameters, format('RETURNS %s LANGUAGE sql STABLE', entry.result),
            format(
                '/* oml_pg id %1$s version %2$s */ SELECT CASE'
                ' WHEN extract(epoch FROM pg_catalog.now()) OPERATOR(pg_catalog.=) %3$s[1]'
                ' THEN %4$s(%6$s, %3$s[2]) ELSE %5$s(%6$s) END',
                v.id, v.version, seen, oml.version_name(v, '_relay' || entry.suffix),
                oml.version_name(v, entry.suffix), entry.arguments));
    END LOOP;
END
$$;
