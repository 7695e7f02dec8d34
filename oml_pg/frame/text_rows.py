"""A frame's rows as text for people: one page of them, or all as CSV."""

from collections.abc import Generator, Sequence
from dataclasses import replace

import pandas as pd

from oml_pg.db.connection import Connection
from oml_pg.db.quoting import literal
from oml_pg.frame.fetch import pin_settings
from oml_pg.frame.lookup import pick
from oml_pg.frame.plan import Column, Rows, raw, render
from oml_pg.frame.steps import AS_GIVEN, SortKey
from oml_pg.frame.types import NUMBERS, TIMES, Kind

_LONGEST_CELL = 200
_BLOCK_BYTES = 1 << 16
_UNORDERED = {Kind.JSON, Kind.OTHER}
_NEVER_FORMULAS = {*NUMBERS, *TIMES, Kind.BOOLEAN, Kind.MONEY} - {Kind.INTERVAL}
_FORMULA = r"^([\t\r]|\s*[-+=@])"
_NEGATIVE_NUMBER = r"^-[0-9]*[.,]?[0-9]+([eE][-+]?[0-9]+)?$"
_BYTE_ORDER_MARK = "\ufeff".encode()  # Without it, Excel does not read UTF-8.


def page_of_rows(
    rows: Rows,
    columns: Sequence[Column],
    n_rows: int,
    offset: int,
    sort: str | None,
    descending: bool,
) -> pd.DataFrame:
    parts = [rows]
    if sort is not None:
        # Apart from the NULLs, an index on the column serves both directions.
        key = _sort_key(columns, sort, descending)
        first = _sorted(rows, columns, replace(key, nulls_first=descending))
        parts = [first.where(raw(f"{key.sql} IS NOT NULL")), first.where(raw(f"{key.sql} IS NULL"))]
    firsts = (f"({_select(part, columns)} LIMIT {offset + n_rows})" for part in parts)
    # Outside, so that only the page's values become text.
    cells = ", ".join(f"left(c{n}::text, {_LONGEST_CELL + 1})" for n in range(len(columns)))
    page = f"SELECT * FROM ({' UNION ALL '.join(firsts)}) AS firsts LIMIT {n_rows} OFFSET {offset}"
    with rows.session.transaction() as connection:
        _pin(connection, parts[0], page)
        found = connection.execute(f"SELECT {cells} FROM ({page}) AS page").fetchall()
    shown = [[_cut(cell) for cell in row] for row in found]
    return pd.DataFrame(shown, columns=[column.name for column in columns], dtype=object)


def csv_blocks(
    rows: Rows, columns: Sequence[Column], sort: str | None, descending: bool
) -> Generator[bytes]:
    if sort is not None:
        rows = _sorted(rows, columns, _sort_key(columns, sort, descending))
    names = ", ".join(_kept_as_text(f"{literal(column.name)}::text") for column in columns)
    cells = ", ".join(
        f"c{n}::text" if column.type.kind in _NEVER_FORMULAS else _kept_as_text(f"c{n}::text")
        for n, column in enumerate(columns)
    )
    query = f"SELECT {cells} FROM ({_select(rows, columns)}) AS listed"
    block = bytearray(_BYTE_ORDER_MARK)
    with rows.session.transaction() as connection:
        _pin(connection, rows, query)
        for select in (f"SELECT {names}", query):
            with connection.cursor().copy(f"COPY ({select}) TO STDOUT (FORMAT csv)") as copy:
                for line in copy:
                    block += line
                    if len(block) >= _BLOCK_BYTES:
                        yield bytes(block)
                        block.clear()
    yield bytes(block)


def _sort_key(columns: Sequence[Column], name: str, descending: bool) -> SortKey:
    (column,) = pick(columns, [name])
    return SortKey(column.sql + "::text" * (column.type.kind in _UNORDERED), descending)


def _sorted(rows: Rows, columns: Sequence[Column], key: SortKey) -> Rows:
    """Ties have an order too, or a row could be on two pages. Numbering a view would store it."""
    by_values = (SortKey(c.sql) for c in columns if c.type.kind not in _UNORDERED)
    ties = by_values if rows.order == AS_GIVEN else rows.order
    return replace(rows, order=(key, *ties), is_sorted=True)


def _select(rows: Rows, columns: Sequence[Column]) -> str:
    numbered = [column.called(f"c{n}") for n, column in enumerate(columns)]
    return render(rows.select_columns(numbered, ordered=rows.is_sorted))


def _pin(connection: Connection, rows: Rows, query: str) -> None:
    pin_settings(connection, query)
    connection.execute("SET LOCAL DateStyle = ISO; SET LOCAL extra_float_digits = 1")
    if not rows.is_sorted:  # Workers would hand the rows over in another order each time.
        connection.execute("SET LOCAL max_parallel_workers_per_gather = 0")


def _kept_as_text(text: str) -> str:
    """With an apostrophe before what a spreadsheet would take for a formula."""
    plain = f'({text}) COLLATE pg_catalog."C"'
    is_formula = f"{plain} ~ {literal(_FORMULA)} AND {plain} !~ {literal(_NEGATIVE_NUMBER)}"
    return f"CASE WHEN {is_formula} THEN '''' || {text} ELSE {text} END"


def _cut(cell: str | None) -> str | None:
    return f"{cell[:_LONGEST_CELL]}…" if cell and len(cell) > _LONGEST_CELL else cell
