"""Settles a file's columns, and gives its rows in the form that COPY accepts."""

import os
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from oml_pg.errors import DataError, NotFoundError
from oml_pg.files.columns import type_columns
from oml_pg.files.engine import Engine, Output, ReaderError, constant, open_engine
from oml_pg.files.layout import RAGGED, column_names, find_layout
from oml_pg.files.options import FileOptions
from oml_pg.files.parquet import parquet_columns
from oml_pg.files.text import copy_sheet, copy_text, cut_footer

Declare = Callable[[list[str]], Mapping[str, str]]
"""Given a file's column names, the SQL types that some of them must have."""

_BLOCK_BYTES = 1 << 16
_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_PARQUET = {".parquet", ".pq", ".parq"}
_UNREAD = {".json", ".jsonl", ".ndjson", ".xml", ".zip", ".bz2", ".xz", ".zst", ".feather"}
_OF_TABLES = (
    "skip",
    "footer",
    "header",
    "fix_names",
    "decimal",
    "thousands",
    "date_format",
    "null",
)


@dataclass(frozen=True)
class Staged:
    types: dict[str, str]
    found: dict[str, str]
    """The types of the values, whatever was declared."""
    blocks: Iterator[bytes]
    """The rows as CSV. It raises, rather than ends, if the file turns out to be damaged."""


@contextmanager
def staged(path: Path, options: FileOptions, declare: Declare) -> Iterator[Staged]:
    with ExitStack() as stack:
        with _naming(path):
            if not path.exists():
                raise NotFoundError(f"There is no file {str(path)!r}.")
            if path.is_dir() or path.suffix.lower() in _UNREAD:
                raise DataError("Give one CSV, Excel or Parquet file. A CSV file may be gzipped.")
            engine = stack.enter_context(open_engine())
            read = _read_parquet if path.suffix.lower() in _PARQUET else _read_table
            source, outputs = read(engine, path, options, declare)
        blocks = stack.enter_context(closing(_stream(engine, source, outputs, path)))
        types = {output.name: output.type for output in outputs}
        yield Staged(types, {o.name: o.found or o.type for o in outputs}, blocks)


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise error.after(f"Cannot load {str(path)!r}.") from None
    except OSError as error:
        raise DataError(f"Cannot load {str(path)!r}. {error}") from None


def _read_parquet(
    engine: Engine, path: Path, options: FileOptions, declare: Declare
) -> tuple[str, list[Output]]:
    options.refuse_others("a Parquet file", ["fix_names"])
    source, outputs = parquet_columns(engine, path, options)
    declared = declare([output.name for output in outputs])
    return source, [output.declared_as(declared.get(output.name)) for output in outputs]


def _read_table(
    engine: Engine, path: Path, options: FileOptions, declare: Declare
) -> tuple[str, list[Output]]:
    copy, numeric, spelled = engine.folder / "file.csv", None, set[int]()
    if path.suffix.lower() in _WORKBOOKS:
        options.refuse_others("a workbook", [*_OF_TABLES, "sheet"])
        numeric, spelled = copy_sheet(path, copy, options)
        options = replace(options, delimiter=",")
    else:
        options.refuse_others("a text file", [*_OF_TABLES, "encoding", "delimiter", "quote"])
        copy_text(path, copy, options)
    cut_footer(copy, options.footer)
    layout = find_layout(engine, copy, options)
    every = range(len(layout.header))
    trimmed = ", ".join(f"nullif(trim(c{place}), '') AS c{place}" for place in every)
    source = f"(SELECT {trimmed} FROM {layout.source})"
    try:
        places = _used_places(engine, source, layout.header)
        names = column_names([layout.header[place] for place in places], options)
        named = dict(zip(names, places, strict=True))
        cells = {name: _unless_null(f"c{place}", options) for name, place in named.items()}
        if numeric is None:
            numeric = set(every if layout.delimiter == "," else ())
        with_points = {name for name, place in named.items() if place in numeric}
        declared = {name: "text" for name in names if named[name] in spelled} | {**declare(names)}
        outputs = type_columns(engine, source, cells, declared, with_points, options)
    except ReaderError as error:
        raise DataError(f"{error}.", RAGGED if "CSV" in str(error) else "") from None
    return f"{source} WHERE coalesce({', '.join(f'c{p}' for p in places)}) IS NOT NULL", outputs


def _used_places(engine: Engine, source: str, header: list[str]) -> list[int]:
    """Spreadsheets save columns that have neither a name nor a value."""
    if all(header):
        return list(range(len(header)))
    counts = ", ".join("1" if name else f"count(c{place})" for place, name in enumerate(header))
    (used,) = engine.query(f"SELECT {counts} FROM {source}")
    return [place for place, count in enumerate(used) if count]


def _unless_null(cell: str, options: FileOptions) -> str:
    if not options.null:
        return cell
    return f"CASE WHEN {cell} NOT IN {constant(options.null)} THEN {cell} END"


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
        while block := pipe.read(_BLOCK_BYTES):
            yield block
        writer.result()
