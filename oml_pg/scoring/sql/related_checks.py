"""SQL that refuses related tables which have changed, or which the caller may not read.

It runs whenever a statement that reads them is planned, so it costs a row nothing. PostgreSQL plans
again after any change to a table or to its grants.
"""

from collections.abc import Iterator

from oml_pg.db.connection import Connection, as_json
from oml_pg.db.quoting import identifier, literal
from oml_pg.features.relational.definitions import RelatedFeatures
from oml_pg.frame.types import ColumnType
from oml_pg.scoring.sql.program import PINNED, Definition, Names

# Between any other two types, a key, a level or a time may compare differently.
_ALIKE = [("int2", "int4", "int8"), ("text", "varchar")]
# To a snapshot from before a TRUNCATE or a rewriting ALTER, a table looks empty. The catalog's rows
# are as of that snapshot, and its functions tell the present. VACUUM FULL hides no row, but only
# a caller who may read the stored table itself can tell it from those.
_UNLESS_REWRITTEN = """DECLARE
    stored regclass;
    is_hidden boolean;
BEGIN
    FOR stored IN
        WITH RECURSIVE parts (part) AS (
            SELECT relation::oid
            UNION
            SELECT below FROM parts, LATERAL (
                SELECT inhrelid FROM pg_inherits WHERE inhparent = part
                UNION ALL
                SELECT refobjid FROM pg_class AS c JOIN pg_rewrite AS r ON ev_class = c.oid
                JOIN pg_depend ON (classid, objid) = ('pg_rewrite'::regclass, r.oid)
                WHERE (c.oid, relkind, ev_type) = (part, 'v', '1')
                  AND refclassid = 'pg_class'::regclass
            ) AS found (below))
        SELECT part FROM parts WHERE NOT EXISTS (
            SELECT FROM pg_class
            WHERE oid = part AND (relfilenode IN (0, pg_relation_filenode(part)) OR relkind = 'S')
              AND NOT (relispartition AND pg_partition_root(part) IS NULL))
    LOOP
        is_hidden := true;
        IF stored = relation THEN
            EXECUTE format('SELECT NOT EXISTS (SELECT FROM ONLY %s)', relation) INTO is_hidden;
        END IF;
        IF is_hidden THEN
            RAISE serialization_failure USING
                MESSAGE = format('The related table %s was rewritten meanwhile', relation),
                HINT = 'Run the transaction again.';
        END IF;
    END LOOP;
END;"""


def tables_check(related: RelatedFeatures, names: Names) -> str:
    """A PL/pgSQL statement whose plan goes with that of any query of these tables."""
    tables = [f"{identifier(*table)} AS t{n}" for n, table in enumerate(related.tables)]
    source = f" FROM {', '.join(tables)} WHERE false" if tables else ""
    return f"PERFORM {names('tables_fit')}(true){source};"


def require_unchanged(connection: Connection, related: RelatedFeatures) -> None:
    """For a transaction that took its snapshot before it knew which tables to lock."""
    for table in (identifier(*name) for name in related.tables):
        connection.execute(f"SELECT FROM {table} LIMIT 0")
        block = f"DECLARE relation regclass := {literal(table)}; BEGIN {_UNLESS_REWRITTEN} END"
        connection.execute(f"DO {literal(block)}")


def table_check_functions(related: RelatedFeatures, names: Names) -> Iterator[Definition]:
    """`has_snapshot` says whether the tables will be read under the snapshot of this call."""
    needed = [
        {
            "name": identifier(*table),
            "columns": [column.name for column in columns],
            "types": [_accepted(column.type) for column in columns],
            "shown": [column.type.shown for column in columns],
        }
        for table, columns in related.tables.items()
    ]
    # The types come from the parser. pg_attribute would show them as of the statement's snapshot.
    body = f"""DECLARE
    needed record;
    relation regclass;
    lacking text;
    types regtype[];
BEGIN
    FOR needed IN
        SELECT * FROM jsonb_to_recordset({literal(as_json(needed))})
        AS (name text, columns text[], types jsonb, shown text[])
    LOOP
        relation := to_regclass(needed.name);
        IF relation IS NULL THEN
            RAISE undefined_table USING
                MESSAGE = format('The model reads the related table %s, which does not exist',
                                 array_to_string(parse_ident(needed.name), '.')),
                HINT = 'Restore it, offer it as a view of that name, or train the model again.';
        END IF;
        SELECT string_agg(quote_ident(name), ', ') INTO lacking FROM unnest(needed.columns) AS name
        WHERE NOT EXISTS (
            SELECT FROM pg_attribute WHERE (attrelid, attname) = (relation, name::name));
        IF lacking IS NOT NULL THEN
            RAISE undefined_column USING
                MESSAGE = format('The related table %s has no column %s, which the model reads',
                                 relation, lacking),
                HINT = 'Restore it, or train the model again.';
        END IF;
        SELECT string_agg(quote_ident(name), ', ') INTO lacking FROM unnest(needed.columns) AS name
        WHERE NOT has_column_privilege(relation, name, 'SELECT');
        IF lacking IS NOT NULL THEN
            RAISE insufficient_privilege USING
                MESSAGE = format('permission denied for the related table %s: the model reads %s',
                                 relation, lacking),
                HINT = format('Ask for: GRANT SELECT (%s) ON %s TO %I;',
                              lacking, relation, current_user);
        END IF;
        -- With a bare NULL, coalesce gives a domain's base type.
        EXECUTE format('SELECT ARRAY[%s] FROM (SELECT) AS one LEFT JOIN %s AS t ON false', (
            SELECT string_agg(format('pg_typeof(coalesce(t.%I, NULL))', name), ', ')
            FROM unnest(needed.columns) AS name), needed.name) INTO types;
        FOR place IN 1..cardinality(types) LOOP
            IF NOT needed.types -> (place - 1)
                ? (SELECT typname FROM pg_type WHERE oid = types[place])
            THEN
                RAISE datatype_mismatch USING
                    MESSAGE = format(
                        'The related column %s.%I has the type %s, and the model was trained on %s',
                        relation, needed.columns[place], types[place], needed.shown[place]),
                    HINT = 'Change it back, or train the model again.';
            END IF;
        END LOOP;
        -- This locks its partitions, and the tables behind a view.
        EXECUTE format('SELECT FROM %s LIMIT 0', relation);
        IF has_snapshot THEN
            {_UNLESS_REWRITTEN}
        END IF;
    END LOOP;
    RETURN true;
END"""
    settings = "SET plan_cache_mode = force_generic_plan SET jit = off"
    yield (
        "tables_fit",
        "has_snapshot boolean",
        f"boolean LANGUAGE plpgsql IMMUTABLE {PINNED} {settings}",
        body,
    )


def _accepted(trained: ColumnType) -> tuple[str, ...]:
    return next((names for names in _ALIKE if trained.name in names), (trained.name,))
