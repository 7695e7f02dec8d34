"""Related rows are read with the caller's rights, so a version that reads more may fail."""

from oml_pg.catalog.versions import Version
from oml_pg.db.connection import Connection
from oml_pg.features.relational.definitions import RelatedFeatures

_BARRED = """
    WITH rights AS (
        SELECT r.oid AS role, schema, "table", "column", is_new,
               has_schema_privilege(r.oid, n.oid, 'USAGE')
               AND has_column_privilege(r.oid, c.oid, attnum, 'SELECT') AS may_read
        FROM unnest(%s::text[], %s::text[], %s::text[], %s::boolean[])
             AS read (schema, "table", "column", is_new)
        JOIN pg_catalog.pg_namespace n ON nspname = schema
        JOIN pg_catalog.pg_class c ON relnamespace = n.oid AND relname = "table"
        JOIN pg_catalog.pg_attribute ON attrelid = c.oid AND attname = "column",
        oml.model_versions v, oml.version_functions(v) f, pg_catalog.pg_roles r
        WHERE v.id = %s AND f.suffix = '_score' AND rolname !~ '^pg_'
          AND has_function_privilege(r.oid, f.function, 'EXECUTE')
    )
    SELECT schema, "table", "column", min(role::regrole::text) FROM rights
    WHERE NOT may_read AND role NOT IN (SELECT role FROM rights WHERE NOT (may_read OR is_new))
    GROUP BY 1, 2, 3 ORDER BY 1, 2, 3
"""

Barred = dict[tuple[str, str, str], str]
"""By schema, table and column: a role that may not read it."""


def barred_columns(
    connection: Connection, version: Version, old: RelatedFeatures | None, new: RelatedFeatures
) -> Barred:
    """What `new` reads, and some role that can score with this version may not."""
    before = columns_read(old)
    read = [(*column, column not in before) for column in before | columns_read(new)]
    lists = [[row[n] for row in read] for n in range(4)]
    found = connection.execute(_BARRED, [*lists, version.id])
    return {(schema, table, column): role for schema, table, column, role in found}


def columns_read(related: RelatedFeatures | None) -> set[tuple[str, str, str]]:
    tables = related.tables if related else {}
    return {(*table, column.name) for table, read in tables.items() for column in read}
