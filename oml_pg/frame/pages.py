"""Whether all rows of a relation lie in heap pages, where `ctid` and TABLESAMPLE find them."""

from oml_pg.db.connection import Connection, fetch_row
from oml_pg.frame.plan import Relation

FAMILY = """
    WITH RECURSIVE family (oid) AS (
        SELECT %s::regclass::oid
        UNION
        SELECT inhrelid FROM pg_catalog.pg_inherits JOIN family ON inhparent = family.oid
    )
"""
"""A relation, with its partitions and the tables that inherit from it."""
_STORAGE = f"""
    {FAMILY}
    SELECT bool_and(amname IS NOT DISTINCT FROM 'heap'),
           EXISTS (SELECT FROM pg_catalog.pg_extension WHERE extname = 'timescaledb')
    FROM family JOIN pg_catalog.pg_class USING (oid) LEFT JOIN pg_catalog.pg_am ON pg_am.oid = relam
    WHERE relkind <> 'p'
"""
# A compressed chunk looks like an empty heap, and a policy may compress another at any moment.
_COMPRESSIBLE = """
    SELECT FROM timescaledb_information.hypertables
    LEFT JOIN timescaledb_information.chunks USING (hypertable_schema, hypertable_name)
    WHERE compression_enabled
      AND (%s, %s) IN ((hypertable_schema, hypertable_name), (chunk_schema, chunk_name))
    LIMIT 1
"""


def has_pages(connection: Connection, relation: Relation) -> bool:
    is_heap, has_timescale = fetch_row(connection, _STORAGE, [relation.sql])
    if is_heap and has_timescale:
        return not connection.execute(_COMPRESSIBLE, [relation.schema, relation.name]).rowcount
    return bool(is_heap)
