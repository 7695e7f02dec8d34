"""A version's private table of parameters, and the functions that read it."""

import struct
from collections.abc import Iterator

from oml_pg.db.binary_rows import COPY_NULL, copy_binary
from oml_pg.db.connection import Connection
from oml_pg.scoring.sql.program import PARAMETER_TYPES, PINNED, RECORD, Definition, Program

_POINT_BYTES = 16
# Any role may turn this on, and would be sent the plans that the parameters are folded into.
_REFUSE_PRINTED_PLANS = (
    "IF current_setting('debug_print_plan')::boolean THEN RAISE insufficient_privilege USING"
    " MESSAGE = 'A model does not score while debug_print_plan is on',"
    " DETAIL = 'The plans would show its parameters.'; END IF;"
)


def accessors(program: Program) -> Iterator[Definition]:
    """IMMUTABLE, so that the planner folds each call into a constant, once a connection."""
    table = program.names(f"{program.prefix}parameters")
    used = {column for column, _ in program.parameters}

    def accessor(role: str, parameters: str, result: str, value: str, slots: str) -> Definition:
        body = (
            f"DECLARE found_value {result}; BEGIN {_REFUSE_PRINTED_PLANS}"
            f" SELECT {value} INTO STRICT found_value"
            f" FROM {table} AS p WHERE {slots}; RETURN found_value; END"
        )
        returns = f"{result} LANGUAGE plpgsql IMMUTABLE {PINNED}"
        return program.prefix + role, parameters, returns, body

    for column, sql_type in PARAMETER_TYPES.items():
        if column in used:
            yield accessor(column, "integer", sql_type, f"p.{column}", "p.slot = $1")
    if RECORD in used:
        # Of the table's own type, since a function that gives anonymous records is never folded.
        slots = "p.slot >= $1 AND p.slot < $1 + $2 HAVING count(*) = $2"
        records = "array_agg(p ORDER BY p.slot)"
        yield accessor("records", "integer, integer", f"{table}[]", records, slots)


def create_parameter_table(connection: Connection, program: Program) -> None:
    table = program.names(f"{program.prefix}parameters")
    sizes = (len(value) for column, value in program.parameters if column == RECORD)
    points = {f"p{n + 1}": "point" for n in range(max(sizes, default=0) // _POINT_BYTES)}
    # The points come first, since fields are found faster before the first NULL.
    types = points | {"slot": "integer PRIMARY KEY"} | PARAMETER_TYPES
    columns = ", ".join(f"{column} {sql_type}" for column, sql_type in types.items())
    large = (column for column, sql_type in PARAMETER_TYPES.items() if sql_type != "float8")
    uncompressed = ", ".join(f"ALTER {column} SET STORAGE EXTERNAL" for column in large)
    connection.execute(f"CREATE TABLE {table} ({columns})")
    connection.execute(f"ALTER TABLE {table} {uncompressed}")
    pieces = []
    for slot, (filled, value) in enumerate(program.parameters, start=1):
        cells = {filled: value}
        if filled == RECORD:
            starts = zip(points, range(0, len(value), _POINT_BYTES), strict=False)
            cells = {point: value[start : start + _POINT_BYTES] for point, start in starts}
        cells["slot"] = struct.pack(">i", slot)
        pieces.append(struct.pack(">h", len(types)))
        for cell in map(cells.get, types):
            pieces.extend([COPY_NULL] if cell is None else [struct.pack(">i", len(cell)), cell])
    # Frozen rows are visible to every snapshot, also to one that is older than this version.
    copy_binary(connection, table, pieces, freeze=True)
