"""Settles a file's columns, and gives its rows in the form that COPY accepts."""

import os
import unicodedata
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

from oml_pg.errors import DataError, Error, Message, NotFoundError, ReaderError, UnclearError
from oml_pg.files.columns import type_columns
from oml_pg.files.engine import Engine, Output, constant, open_engine
from oml_pg.files.layout import TextLayout, column_names, find_layout, ragged
from oml_pg.files.options import FileKeywords, FileOptions
from oml_pg.files.parquet import parquet_columns
from oml_pg.files.problems import settled
from oml_pg.files.text import CELL_BREAK, copy_sheet, copy_text, cut_footer
from oml_pg.files.type_inference import Column, unless

Declare = Callable[[list[str], Any], Mapping[str, str]]
"""Given a file's column names and `dbtypes`, the SQL types that some of them must have."""
_Table = tuple[str, list[Output], list[str]]  # SQL for the rows, their columns, and the notes.

_BLOCK_BYTES = 1 << 16
_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_PARQUET = {".parquet", ".pq", ".parq"}
_UNREAD = {".json", ".jsonl", ".ndjson", ".xml", ".zip", ".bz2", ".xz", ".zst", ".feather"}
_OF_TEXT = {"encoding", "delimiter", "quote"}
_OF_TABLES = FileKeywords.__annotations__.keys() - {"sheet", *_OF_TEXT}


@dataclass(frozen=True)
class Staged:
    types: dict[str, str]
    found: dict[str, str]
    """The types of the values, whatever was declared."""
    notes: list[str]
    """Where the table differs from what the file says."""
    blocks: Iterator[bytes]
    """The rows as CSV. It raises, rather than ends, if the file turns out to be damaged."""


@contextmanager
def staged(path: Path, given: dict[str, Any], declare: Declare) -> Iterator[Staged]:
    """`given` has the file's options, and for a new table `dbtypes`."""
    with ExitStack() as stack:
        with _naming(path):
            if not path.exists():
                raise NotFoundError(f"There is no file {str(path)!r}.")
            if path.is_dir() or path.suffix.lower() in _UNREAD:
                raise DataError("Give one CSV, Excel or Parquet file. A CSV file may be gzipped.")
            engine = stack.enter_context(open_engine())
            read = _read_parquet if path.suffix.lower() in _PARQUET else _read_table
            source, outputs, notes = settled(partial(read, engine, path, declare), given)
        blocks = stack.enter_context(closing(_stream(engine, source, outputs, path)))
        types = {output.name: output.type for output in outputs}
        yield Staged(types, {o.name: o.found or o.type for o in outputs}, notes, blocks)


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise error.after(f"Cannot load {str(path)!r}.") from None
    except OSError as error:
        raise DataError(f"Cannot load {str(path)!r}. {error}") from None


def _read_parquet(engine: Engine, path: Path, declare: Declare, given: dict[str, Any]) -> _Table:
    options = FileOptions.of(given)
    options.refuse_others("a Parquet file", ["fix_names"])
    source, outputs = parquet_columns(engine, path, options)
    declared = declare([output.name for output in outputs], given.get("dbtypes"))
    return source, [output.declared_as(declared.get(output.name)) for output in outputs], []


def _read_table(engine: Engine, path: Path, declare: Declare, given: dict[str, Any]) -> _Table:
    copy, options, notes = engine.folder / "file.csv", FileOptions.of(given), list[str]()
    marks, spelled, text = dict[int, str | None](), set[int](), "trim(c{})"
    if is_sheet := path.suffix.lower() in _WORKBOOKS:
        options.refuse_others("a workbook", [*_OF_TABLES, "sheet"])
        marks, spelled = copy_sheet(path, copy, options, notes)
        options, text = replace(options, delimiter=","), f"replace({text}, '{CELL_BREAK}', chr(10))"
    else:
        options.refuse_others("a text file", [*_OF_TABLES, *_OF_TEXT])
        copy_text(path, copy, options)
    cut_footer(copy, options.footer)
    layout, problems = find_layout(engine, copy, options), list[DataError]()
    trimmed = ", ".join(f"nullif({text.format(p)}, '') AS c{p}" for p in range(len(layout.header)))
    usual = "." if layout.delimiter == "," and not is_sheet else None

    def typed(rows: str) -> _Table:
        source, places = _data(engine, rows, layout, notes)
        header = [unicodedata.normalize("NFC", " ".join(layout.header[p].split())) for p in places]
        names = column_names(header, options)
        declared, columns = declare(names, given.get("dbtypes")), {}
        for p, name in zip(places, names, strict=True):
            cell = unless(f"c{p} IN {constant(options.null)}", f"c{p}") if options.null else f"c{p}"
            its_type, mark = declared.get(name, "text" if p in spelled else ""), marks.get(p, usual)
            columns[p] = Column(name, cell, its_type, "dbtypes" in given, mark, p in marks)
        outputs = type_columns(engine, source, list(columns.values()), options)
        if found := [*problems, *_located(layout, columns, options.footer)]:
            raise ExceptionGroup("", found)
        notes.extend(f"In {c.name!r}, {note}." for c in columns.values() for note in c.notes)
        return f"{source} WHERE coalesce(c{', c'.join(map(str, places))}) NOTNULL", outputs, notes

    try:
        return typed(f"(SELECT {trimmed} FROM read_csv({layout.reader}))")
    except ReaderError as error:
        problems.append(ragged(layout, error))
        return typed(f"(SELECT {trimmed} FROM read_csv({layout.reader}, ignore_errors = true))")


def _data(engine: Engine, rows: str, layout: TextLayout, notes: list[str]) -> tuple[str, list[int]]:
    """The rows less repeated headers, and the places of the columns with a name or a value."""
    header = dict(enumerate(layout.header))
    with (engine.folder / "file.csv").open("rb") as file:
        # Far quicker than parsing the file, and it mostly shows that the header comes once.
        longest = max(layout.header, key=len).encode()
        if all(layout.header) and sum(longest in line for line in file) == 1:
            return rows, list(header)
    # Where files were joined, the first name may follow a byte-order mark.
    tests = [f"trim(c{p}, '\ufeff\"') = {constant(name)}" for p, name in header.items() if name]
    is_header = f"CASE WHEN {' AND '.join(tests) if len(tests) > 1 else 'false'} THEN 1 END"
    counts = ", ".join("1" if name or not tests else f"count(c{p})" for p, name in header.items())
    ((repeats, *used),) = engine.query(f"SELECT count({is_header}), {counts} FROM {rows}")
    if repeats:
        rows = f"(FROM {rows} WHERE {is_header} IS NULL)"
        line = next((line for line, row in layout.rows() if row[1:] == layout.header[1:]), "?")
        notes.append(f"The header is repeated on line {line}. Such lines are left out ({repeats}).")
    return rows, [place for place, count in enumerate(used) if count]


def _located(layout: TextLayout, columns: dict[int, Column], cut: int | None) -> Iterator[Error]:
    """The columns' problems, each value with its first line. A word may label the last row."""
    problems = {place: column.problem for place, column in columns.items() if column.problem}
    sought = {(place, value) for place, (values, *_) in problems.items() for value in values}
    lines, label = dict[tuple[int, str], str](), set[tuple[int, str]]()
    for line, row in takewhile(lambda _: sought or label, layout.rows()):  # noqa: B023
        label = sought & {next(c for c in enumerate(row) if c[1])} if any(row) else label
        lines |= dict.fromkeys(sought.intersection(enumerate(row)), f" (line {line})")
        sought.difference_update(enumerate(row))
    for place, (values, cause, remedy) in problems.items():
        listed = ", ".join(repr(value[:60]) + lines.get((place, value), "") for value in values)
        if cut != 0 and any(p == place and word[0].isalpha() for p, word in label):
            remedy = Message("For totals, pass {footer=}. Or: {}", remedy, footer=(cut or 0) + 1)
        yield UnclearError(f"The column {columns[place].name!r} {cause.format(listed)}.", remedy)


def _stream(engine: Engine, source: str, outputs: list[Output], path: Path) -> Generator[bytes]:
    """DuckDB writes into a pipe, so the server takes in rows while the next are made."""
    listed = ", ".join(f"{output.sql} AS o{place}" for place, output in enumerate(outputs))
    # Before PostgreSQL 18, a line of only \. ends the data without a word.
    quoting = ", FORCE_QUOTE *" if len(outputs) == 1 else ""
    # More threads would pile up rows in memory, to put them back in order.
    engine.query("SET threads = 1")
    reading, writing = os.pipe()

    def write() -> None:
        try:
            engine.query(
                f"COPY (SELECT {listed} FROM {source}) TO '/dev/fd/{writing}'"
                f" (FORMAT csv, HEADER false, USE_TMP_FILE false{quoting})"
            )
        finally:
            os.close(writing)

    # The pipe closes first, which stops a writer whose rows are no longer wanted.
    with ThreadPoolExecutor(1) as pool, os.fdopen(reading, "rb") as pipe, _naming(path):
        writer = pool.submit(write)
        yield from iter(partial(pipe.read, _BLOCK_BYTES), b"")
        writer.result()
