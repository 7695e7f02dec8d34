-- Whether a source, or a row that a view passes, has the columns that a model needs.

-- pg_type's category, with enums and uuids among the strings. A domain has its base type's.
CREATE OR REPLACE FUNCTION oml.type_family(type regtype) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN typcategory = 'E' OR 'uuid'::regtype IN (oid, typbasetype) THEN 'S'
                ELSE typcategory::text END
    FROM pg_type WHERE oid = $1
$$;

-- A model reads a value alike in all types of a group, which is named after the widest. The rule is
-- that of oml_pg/features/type_groups.py. Each version gets a copy of this body.
CREATE OR REPLACE FUNCTION oml.type_group(regtype) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    t pg_type;
    name text;
BEGIN
    t.typbasetype := $1;
    WHILE t.typbasetype <> 0 LOOP
        SELECT * INTO t FROM pg_type WHERE oid = t.typbasetype;
    END LOOP;
    name := CASE WHEN t.typnamespace = 'pg_catalog'::regnamespace THEN t.typname END;
    IF name IN ('int2', 'int4', 'int8', 'float4', 'float8', 'numeric') THEN
        RETURN 'numeric';
    ELSIF name = 'uuid' OR t.typcategory IN ('S', 'E') THEN
        RETURN 'text';
    ELSIF name IN ('_int2', '_int4', '_int8', '_float4', '_float8', '_numeric') THEN
        RETURN 'numeric[]';
    ELSIF t.typcategory = 'A' THEN
        IF name = '_uuid' OR (SELECT typcategory IN ('S', 'E') FROM pg_type WHERE oid = t.typelem) THEN
            RETURN 'text[]';
        END IF;
    END IF;
    RETURN CASE name WHEN 'json' THEN 'jsonb' WHEN 'cidr' THEN 'inet' WHEN 'bit' THEN 'varbit'
                     ELSE CASE t.typname WHEN 'halfvec' THEN 'vector' ELSE t.typname END END;
END
$$;

-- Whether a model that was trained on the named type can score a column of the `present` one.
CREATE OR REPLACE FUNCTION oml.can_read(type_schema text, type_name text, present regtype) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT trained = given OR (trained, given) IN (('money', 'numeric'), ('date', 'timestamp'), ('timestamp', 'date'))
    FROM oml.type_group(present) AS given, coalesce(
        -- Another type may have been dropped or made anew, so it is judged by its name.
        (SELECT oml.type_group(oid) FROM pg_type
         WHERE (typname, typnamespace) = (type_name::name, 'pg_catalog'::regnamespace) AND type_schema = 'pg_catalog'),
        CASE WHEN type_name = 'ltree' THEN 'ltree'
             WHEN type_name IN ('vector', 'halfvec') AND NOT EXISTS (
                 SELECT FROM pg_type WHERE typname = type_name::name AND typcategory = 'E') THEN 'vector'
             WHEN starts_with(type_name, '_') AND NOT EXISTS (
                 SELECT FROM pg_type WHERE typname = type_name::name AND typcategory <> 'A') THEN 'text[]'
             ELSE 'text' END) AS trained
$$;

-- What `relation` lacks of the `needed` columns, in words. NULL if nothing. A column may
-- list further groups of types that it takes, and single built-in types.
CREATE OR REPLACE FUNCTION oml.unmet_columns(needed jsonb, relation regclass) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT nullif(concat_ws('; ',
        relation::text || ' has no column ' || string_agg(quote_ident(c.name), ', ') FILTER (WHERE a.attname IS NULL),
        string_agg(format('%s.%I has the type %s, not %s', relation, c.name, a.atttypid::regtype,
                          coalesce(t.oid::regtype::text, c.type_name)), '; ') FILTER (WHERE a.attname IS NOT NULL)), '')
    FROM jsonb_to_recordset(needed) AS c (name text, type_schema text, type_name text, groups text[], types name[])
    LEFT JOIN pg_attribute a ON (a.attrelid, a.attname) = (relation, c.name::name) AND a.attnum > 0
    LEFT JOIN pg_type t
        ON (t.typname, t.typnamespace) = (c.type_name::name, to_regnamespace(quote_ident(c.type_schema)))
    WHERE a.attname IS NULL OR (
        oml.can_read(c.type_schema, c.type_name, a.atttypid) OR oml.type_group(a.atttypid) = ANY (c.groups)
        OR a.atttypid IN (SELECT oid FROM pg_type WHERE typname = ANY (c.types) AND typnamespace = 'pg_catalog'::regnamespace)
    ) IS NOT TRUE
$$;

CREATE OR REPLACE FUNCTION oml.require_columns(needed jsonb, source regclass) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    unmet text := oml.unmet_columns(needed, source);
BEGIN
    IF unmet IS NOT NULL THEN
        RAISE undefined_column USING
            MESSAGE = format('The source does not fit the model: %s', unmet),
            HINT = 'Add, rename or cast columns in a view.';
    END IF;
END
$$;

-- Why this version would break a view or a stored function that calls a public function. NULL if it would not.
--
-- This reads their parse trees. Trying them out would run other roles' code with the caller's rights.
CREATE OR REPLACE FUNCTION oml.broken_callers(v oml.model_versions) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH callers AS (
        SELECT DISTINCT d.refobjid AS entry, coalesce(r.ev_action::text, p.prosqlbody::text) AS tree,
               coalesce(pg_get_ruledef(r.oid), pg_get_functiondef(p.oid)) AS definition,
               coalesce(pg_describe_object('pg_class'::regclass, r.ev_class, 0),
                        pg_describe_object(d.classid, d.objid, 0)) AS caller
        FROM oml.public_functions(v.schema_name, v.model) f
        JOIN pg_depend d ON (d.refclassid, d.refobjid) = ('pg_proc'::regclass, f.function)
        LEFT JOIN pg_rewrite r ON (d.classid, d.objid) = ('pg_rewrite'::regclass, r.oid)
        LEFT JOIN pg_proc p ON (d.classid, d.objid) = ('pg_proc'::regclass, p.oid)
    ),
    -- The type of each call's first argument, also inside to_jsonb. NULL for another expression.
    calls AS (
        SELECT callers.*, argument[1]::oid AS type
        FROM callers, regexp_matches(tree, format(
            '[{]FUNCEXPR :funcid %s [^{]*(?:[{]FUNCEXPR :funcid %s [^{]*)?(?:[{]VAR [^{}]*:vartype ([0-9]+))?',
            entry, 'to_jsonb(anyelement)'::regprocedure::oid), 'g') AS argument
    ),
    -- Text is judged by its values, so it is known to do only where the deployed version wants the same.
    needed AS (
        SELECT jsonb_agg(CASE WHEN EXISTS (
            SELECT FROM oml.model_versions o
            WHERE (o.model, o.schema_name, o.owner) = (v.model, v.schema_name, v.owner) AND o.deployed
              AND o.signature -> 'columns' @> jsonb_build_array(c - 'groups')) THEN c ELSE c - 'types' END) AS columns
        FROM jsonb_array_elements(v.signature -> 'columns') AS c
    ),
    faults AS (
        SELECT caller, CASE
            WHEN t.typrelid <> 0 THEN oml.unmet_columns((SELECT columns FROM needed), t.typrelid)
            -- The keys of stored JSON cannot be known.
            WHEN t.oid = 'jsonb'::regtype THEN NULL
            -- A row that is built in the query must at least name each column that is newly needed.
            ELSE (
                SELECT string_agg(format('it gives no column %I', c.name), '; ')
                FROM jsonb_to_recordset(v.signature -> 'columns') AS c (name text)
                WHERE strpos(definition, quote_literal(c.name)) = 0
                  AND strpos(tree, '"' || regexp_replace(c.name, E'([\\s(){}\\\\])', E'\\\\\\1', 'g') || '"') = 0
                  AND NOT EXISTS (
                      SELECT FROM oml.model_versions o
                      WHERE (o.model, o.schema_name, o.owner) = (v.model, v.schema_name, v.owner)
                        AND o.deployed
                        AND o.signature -> 'columns' @> jsonb_build_array(jsonb_build_object('name', c.name))))
            END AS fault
        FROM calls LEFT JOIN pg_type t ON t.oid = calls.type
    )
    SELECT string_agg(DISTINCT format('%s (%s)', caller, fault), ', ') FROM faults WHERE fault IS NOT NULL
$$;
