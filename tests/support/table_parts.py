"""What a table has besides its rows."""

_PARTS = """
    SELECT 'table ' || oid || ' ' || relrowsecurity FROM pg_class WHERE oid = %(t)s::regclass
    UNION SELECT 'column ' || attname || ' ' || format_type(atttypid, atttypmod) FROM pg_attribute
          WHERE attrelid = %(t)s::regclass AND attnum > 0 AND NOT attisdropped
    UNION SELECT 'constraint ' || conname FROM pg_constraint WHERE conrelid = %(t)s::regclass
    UNION SELECT 'index ' || indexrelid FROM pg_index WHERE indrelid = %(t)s::regclass
    UNION SELECT 'policy ' || polname FROM pg_policy WHERE polrelid = %(t)s::regclass
    UNION SELECT 'grant ' || unnest(relacl)::text FROM pg_class WHERE oid = %(t)s::regclass
    UNION SELECT 'child ' || inhrelid FROM pg_inherits WHERE inhparent = %(t)s::regclass
"""


def parts_of(db, table):
    return set(db.column(_PARTS, {"t": table}))
