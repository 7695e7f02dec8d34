-- Tables and columns, as arguments name them.

-- A table or view, named as in SQL. Text that names none in that way is taken as one exact name.
CREATE OR REPLACE FUNCTION oml.find_source(source text) RETURNS regclass LANGUAGE plpgsql STABLE AS $$
DECLARE
    exact regclass := pg_catalog.to_regclass(pg_catalog.quote_ident(source));
    parts text[] := oml.name_parts(source, must_be_here => exact IS NULL);
    relation regclass := coalesce(pg_catalog.to_regclass(oml.quoted_name(parts)), exact);
BEGIN
    IF NOT EXISTS (
        SELECT FROM pg_catalog.pg_class c WHERE c.oid = relation::oid AND c.relkind IN ('r', 'p', 'v', 'm', 'f')
    ) THEN
        RAISE EXCEPTION 'There is no table or view %', oml.quoted_name(parts)
            USING ERRCODE = 'undefined_table', HINT = 'Write it as in a query, with its schema if need be.';
    END IF;
    RETURN relation;
END
$$;

-- {table} or {schema, table}, from a name that may start with this database's. Text that SQL could
-- not read as such is one name.
CREATE OR REPLACE FUNCTION oml.name_parts(name text, must_be_here boolean DEFAULT true) RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    part text := '("([^"]|"")+"|([a-zA-Z_]|[^[:ascii:]])([a-zA-Z0-9_$]|[^[:ascii:]])*)';
    parts text[] := CASE WHEN name ~ format('^ *%1$s([.]%1$s){0,2} *$', part)
                         THEN parse_ident(name) ELSE ARRAY[name] END;
BEGIN
    IF cardinality(parts) < 3 THEN
        RETURN parts;
    ELSIF parts[1] = current_database() THEN
        RETURN parts[2:];
    ELSIF must_be_here THEN
        RAISE feature_not_supported USING
            MESSAGE = format('%s is in the database %I, and this is %I', name, parts[1], current_database()),
            HINT = 'Connect to that database, or give schema.table.';
    END IF;
    RETURN ARRAY[name];
END
$$;

-- Where a new model or table goes. "$user" is the catalog's schema for a role named oml.
CREATE OR REPLACE FUNCTION oml.creation_schema() RETURNS text LANGUAGE sql STABLE AS $$
    SELECT (pg_catalog.array_remove(pg_catalog.current_schemas(false), 'oml'))[1]::pg_catalog.text
$$;

-- {"schema": ..., "table": ...} for a table that is to be made.
CREATE OR REPLACE FUNCTION oml.new_table_name(destination text, default_schema text) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    parts text[] := oml.name_parts(destination);
    name text := parts[cardinality(parts)];
    schema text := coalesce(parts[cardinality(parts) - 1], default_schema);
BEGIN
    IF (octet_length(name) BETWEEN 1 AND 63 AND schema IS NOT NULL) IS NOT TRUE THEN
        RAISE invalid_name USING
            MESSAGE = format('%L does not name a place for a table', destination),
            HINT = 'Give schema.table, or a table of up to 63 bytes for the first schema on the search path.';
    END IF;
    RETURN jsonb_build_object('schema', schema, 'table', name);
END
$$;

CREATE OR REPLACE FUNCTION oml.quoted_name(parts text[]) RETURNS text
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT string_agg(quote_ident(part), '.') FROM unnest(parts) AS part
$$;

-- A case_id argument is one column's name, or several as '{shop,day}'.
CREATE OR REPLACE FUNCTION oml.key_columns(case_id text, source regclass) RETURNS text[]
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN case_id ~ '^[{].+[}]$'
                     AND NOT EXISTS (SELECT FROM pg_attribute WHERE (attrelid, attname) = (source, case_id::name))
                THEN case_id::text[] ELSE ARRAY[case_id] END
$$;
