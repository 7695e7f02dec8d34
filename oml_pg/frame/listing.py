"""The tables and views that a role may read. It takes no lock on any of them."""

import pandas as pd

from oml_pg.db.session import Session
from oml_pg.frame.relations import INTERNAL

_TABLES = f"""
    WITH RECURSIVE listed AS (
        SELECT c.oid, nspname, relname, relkind
        FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
        WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND relpersistence <> 't'
          AND nspname !~ '^(pg_|(information_schema|oml)$)'
          AND relname !~ '{INTERNAL}'
          AND strpos(lower(nspname || '.' || relname COLLATE "default"), lower(%s::text)) > 0
          AND has_schema_privilege(n.oid, 'USAGE') AND has_any_column_privilege(c.oid, 'SELECT')
          AND NOT (relispartition AND EXISTS (
              SELECT FROM pg_catalog.pg_inherits
              WHERE inhrelid = c.oid AND has_any_column_privilege(inhparent, 'SELECT')))
        ORDER BY nspname, relname LIMIT %s OFFSET %s
    ),
    family (root, member) AS (
        SELECT oid, oid FROM listed
        UNION
        SELECT root, inhrelid FROM pg_catalog.pg_inherits JOIN family ON inhparent = member
    ),
    sizes AS (
        -- The statistics' count serves a table that has not been analysed since it grew.
        SELECT root, sum(greatest(reltuples::bigint, nullif(pg_stat_get_live_tuples(oid), 0))) AS n
        FROM family JOIN pg_catalog.pg_class ON oid = member
        WHERE relkind <> 'p' AND (reltuples >= 0 OR pg_stat_get_live_tuples(oid) > 0)
        GROUP BY root
    )
    SELECT nspname::text, relname::text,
           CASE relkind WHEN 'r' THEN 'table' WHEN 'p' THEN 'partitioned table' WHEN 'v' THEN 'view'
                        WHEN 'm' THEN 'materialized view' ELSE 'foreign table' END,
           CASE WHEN NOT row_security_active(oid) THEN n::bigint END
    FROM listed LEFT JOIN sizes ON root = oid ORDER BY nspname, relname
"""


def list_tables(session: Session, search: str, limit: int | None, offset: int) -> pd.DataFrame:
    with session.transaction() as connection:
        # The recursive part is estimated so high that compiling would take longer than running.
        connection.execute("SET LOCAL jit = off")
        found = connection.execute(_TABLES, [search, limit, offset], binary=True).fetchall()
    names = ["schema_name", "table", "kind", "estimated_rows"]
    return pd.DataFrame(found, columns=names).astype({"estimated_rows": "Int64"})
