"""A Parquet file's columns, whose types need no sniffing."""

import re
from pathlib import Path

from oml_pg.files.engine import Engine, Output, constant
from oml_pg.files.layout import column_names
from oml_pg.files.options import FileOptions

# By PostgreSQL's type, a pattern for DuckDB's.
_TYPES = {
    "int8": "U?(TINYINT|SMALLINT|INTEGER)|BIGINT",
    "numeric": r"UBIGINT|U?HUGEINT|DECIMAL\([\d, ]+\)",
    "float4": "FLOAT",
    "float8": "DOUBLE",
    "bool": "BOOLEAN",
    "text": r'VARCHAR|ENUM\(.*\)|"NULL"',
    "bytea": "BLOB",
    "uuid": "UUID",
    "date": "DATE",
    "time": "TIME(_NS)?",
    "timetz": "TIME WITH TIME ZONE",
    "timestamp": "TIMESTAMP(_[MN]?S)?",
    "timestamptz": "TIMESTAMP WITH TIME ZONE|TIMESTAMPTZ_NS",
    "interval": "INTERVAL",
}


def parquet_columns(engine: Engine, path: Path, options: FileOptions) -> tuple[str, list[Output]]:
    """SQL for the rows, and their columns."""
    # DuckDB would take the user's path as a pattern or an address.
    link = engine.folder / "file.parquet"
    link.symlink_to(path.resolve())
    engine.query("SET enable_external_file_cache = false")
    source = f"read_parquet({constant(link)}, hive_partitioning = false)"
    types = [row[1] for row in engine.query(f"DESCRIBE FROM {source}")]
    # From the schema, because DuckDB renames columns that differ only in case.
    nodes = engine.query(f"SELECT name, num_children FROM parquet_schema({constant(link)})")
    header, n_nested = [], 0
    for name, n_children in nodes[1:]:
        header += [] if n_nested else [name]
        n_nested += (n_children or 0) - bool(n_nested)
    names, places = column_names(header, options), [f"c{place}" for place in range(len(types))]
    return f"{source} AS file({', '.join(places)})", list(map(_output, names, types, places))


def _output(name: str, duckdb_type: str, value: str) -> Output:
    element = duckdb_type.removesuffix("[]")
    sql_type = next((sql for sql, theirs in _TYPES.items() if re.fullmatch(theirs, element)), None)
    if sql_type is None:
        return Output(name, "jsonb", f"to_json({value})")
    text = r"'\x' || hex({})" if sql_type == "bytea" else "{}"
    if element == duckdb_type:
        return Output(name, sql_type, text.format(value))
    escaped = rf"""replace(replace(({text.format("v")})::VARCHAR, '\', '\\'), '"', '\"')"""
    elements = f"""[coalesce('"' || {escaped} || '"', 'NULL') FOR v IN {value}]"""
    return Output(name, f"{sql_type}[]", f"'{{' || array_to_string({elements}, ',') || '}}'")
