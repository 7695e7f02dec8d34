-- A connection keeps a PL/pgSQL function's plans, with the parameters that are folded into them,
-- until that very function is replaced and called again. So a model has two slots, a and b, whose
-- functions take the bodies of one version after another. One holds the deployed version.
--
--   oml_v7_score                 inlined; calls one of these two
--     oml_v0_m3a_float8_score    slot a of the model whose first version had the id 3
--     oml_v7_m3_score            the version's own copy, for when it is in no slot
--
-- A slot is told which version is meant, and passes a call for another on to that version's copy.
-- So a statement gets the right answer whichever of these functions it has seen being replaced.

-- What tells the model's slots from others, such as m3. NULL before the version first takes one.
CREATE OR REPLACE FUNCTION oml.slot_key(v oml.model_versions) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT max(substring(suffix FROM '^_(m[0-9]+)_score$')) FROM oml.version_functions(v)
$$;

CREATE OR REPLACE FUNCTION oml.slot_of(v oml.model_versions) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT max(substring(prosrc FROM '^/[*] slot ([ab]) ')) FROM pg_proc
    WHERE (proname, pronamespace, proowner)
        = (('oml_v' || v.id || '_score')::name, to_regnamespace(quote_ident(v.schema_name))::oid, v.owner::oid)
$$;

-- The functions that the model's versions have in common.
CREATE OR REPLACE FUNCTION oml.slot_functions(v oml.model_versions)
RETURNS TABLE (function regprocedure, is_accessor boolean)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT function, is_accessor
    FROM oml.slot_key(v) AS key, unnest('{a,b,""}'::text[]) AS slot, oml.functions_of(v, 'oml_v0_' || key || slot)
$$;

CREATE OR REPLACE FUNCTION oml.sibling_versions(v oml.model_versions) RETURNS SETOF oml.model_versions
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT * FROM oml.model_versions o
    WHERE (o.model, o.schema_name, o.owner) = (v.model, v.schema_name, v.owner) AND o.id <> v.id
$$;

-- What a copy of a PL/pgSQL function is declared with, after its parameters.
CREATE OR REPLACE FUNCTION oml.function_attributes(function regprocedure) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT concat_ws(
        ' ', 'RETURNS', prorettype::regtype, 'LANGUAGE plpgsql COST', procost,
        CASE provolatile WHEN 'i' THEN 'IMMUTABLE' ELSE 'STABLE' END,
        CASE WHEN proisstrict THEN 'STRICT' END, CASE WHEN prosecdef THEN 'SECURITY DEFINER' END,
        (SELECT string_agg(format('SET %I = %s', option_name, (
                    SELECT string_agg(quote_literal(part), ', ') FROM string_to_table(option_value, ', ') AS part)), ' ')
         FROM pg_options_to_table(proconfig)))
    FROM pg_proc WHERE oid = $1
$$;

-- Has the version's functions run in a slot or, for NULL, in its own copies.
CREATE OR REPLACE FUNCTION oml.route_functions(v oml.model_versions, slot text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET check_function_bodies = off AS $$
DECLARE
    key text := oml.slot_key(v);
    f record;
    call text;
    name text;
BEGIN
    FOR f IN
        SELECT own.*, role, p.prosrc, p.pronargs, t.typname,
               format('%s(%s)', oml.version_name(v, role), oidvectortypes(p.proargtypes))::regprocedure AS caller,
               nullif(oidvectortypes(p.proargtypes), '') AS parameters,
               (SELECT string_agg('$' || n, ', ') FROM generate_series(1, p.pronargs) AS n) AS arguments
        FROM oml.version_functions(v) own JOIN pg_proc p ON p.oid = own.function
        JOIN pg_type t ON t.oid = p.prorettype, substr(own.suffix, length(key) + 2) AS role
        WHERE starts_with(own.suffix, '_' || key || '_')
    LOOP
        call := format('%s(%s)', oml.version_name(v, f.suffix), f.arguments);
        IF slot IS NOT NULL THEN
            -- The result is in the name, because it cannot be replaced and a reader's may differ.
            name := format('oml_v0_%s%s_%s%s', key, slot, ltrim(f.typname, '_'), f.role);
            PERFORM oml.define_function(
                v, name, concat_ws(', ', f.parameters, 'bigint'), oml.function_attributes(f.function),
                format(
                    'BEGIN IF $%1$s IS DISTINCT FROM %2$s THEN DECLARE answer %3$s;'
                    ' BEGIN EXECUTE %4$L || $%1$s || %5$L INTO answer %6$s; RETURN answer; END; END IF; %7$s; END',
                    f.pronargs + 1, v.id, f.result, format('SELECT %I.oml_v', v.schema_name),
                    format('%s(%s)', f.suffix, f.arguments), 'USING ' || f.arguments, f.prosrc));
            call := format('%I.%I(%s)', v.schema_name, name, concat_ws(', ', f.arguments, v.id || '::bigint'));
        END IF;
        EXECUTE format(
            'CREATE OR REPLACE FUNCTION %s(%s) RETURNS %s LANGUAGE sql STABLE PARALLEL SAFE AS %L',
            oml.version_name(v, f.role), pg_get_function_identity_arguments(f.caller), f.result,
            concat('/* slot ' || slot || ' */ ', 'SELECT ', call));
    END LOOP;
END
$$;

-- Puts a new version, or one that is about to be deployed, in the slot that is not the deployed one's.
CREATE OR REPLACE FUNCTION oml.take_slot(v oml.model_versions) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET check_function_bodies = off AS $$
DECLARE
    key text;
    slot text;
BEGIN
    PERFORM oml.lock_model(v.schema_name, v.model, v.owner);
    IF v.task = 'forecast' OR oml.is_outdated(v) OR oml.slot_of(v) IS NOT NULL THEN
        RETURN;
    ELSIF oml.slot_key(v) IS NULL THEN
        SELECT known INTO key FROM oml.sibling_versions(v) o, oml.slot_key(o) AS known WHERE known IS NOT NULL LIMIT 1;
        IF key IS NULL THEN
            key := 'm' || v.id;
            -- The models of a catalog that was dropped still have their slots.
            WHILE EXISTS (SELECT FROM oml.functions_of(v, 'oml_v0_' || key || 'a')) LOOP
                key := key || '0';
            END LOOP;
        END IF;
        PERFORM oml.define_function(
            v, format('oml_v%s_%s%s', v.id, key, suffix), oidvectortypes(p.proargtypes), oml.function_attributes(function),
            format('DECLARE %s BEGIN %s; END', (
                SELECT string_agg(format('%I ALIAS FOR $%s;', name, n), ' ')
                FROM unnest(p.proargnames) WITH ORDINALITY AS named (name, n)), p.prosrc))
        FROM oml.version_functions(v) JOIN pg_proc p ON p.oid = function
        JOIN pg_language l ON l.oid = p.prolang
        -- The public functions have their own. The records of a layer have the type of the version's table.
        WHERE l.lanname = 'plpgsql' AND suffix !~ '^_relay_|_seen$|_records$';
    END IF;
    slot := CASE (SELECT oml.slot_of(o) FROM oml.sibling_versions(v) o WHERE o.deployed) WHEN 'a' THEN 'b' ELSE 'a' END;
    PERFORM oml.route_functions(o, NULL) FROM oml.sibling_versions(v) o WHERE oml.slot_of(o) = slot;
    PERFORM oml.route_functions(v, slot);
END
$$;
