"""Copies a text file or a sheet to one form: UTF-8 with plain line ends, under a plain name.

DuckDB would take the user's path as a pattern or an address, and knows few encodings.
"""

import csv
import gzip
import re
import zlib
from functools import partial
from pathlib import Path
from typing import Any

from oml_pg.errors import DataError, Message, NotFoundError, OptionError, UnclearError, suggest
from oml_pg.files.engine import library
from oml_pg.files.options import FileOptions
from oml_pg.written_numbers import decimal_mark, reading

CELL_BREAK = "\v"
"""Stands for a line end within a cell, so that each row of a sheet is one line."""
_BLOCK = 1 << 20
_LINE_OF_SPACES = re.compile(r"\n +(?=\n|\Z)")
_TOTALS = re.compile(rb"\W*(grand total|totals?|sum):?\"?\s*[,;\t|]", re.IGNORECASE)
_NOTE = re.compile(rb'("[^"]*"|[^",;\t|]*)[,;\t|]*\s*')
_ABOUT = re.compile(r"read.?me|notes?$|legend|about|info|instruction|dictionary|cover", re.I)
_SPELLING = re.compile(r"\d+(\.\d*0|[eE]\d+)")
_EXACT_WHOLE = 2**53


def copy_text(path: Path, copy: Path, options: FileOptions) -> None:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    encoding = options.encoding or "UTF-8"
    try:
        with opener(path, "rt", encoding=encoding) as source, copy.open("wb") as target:
            block, line = source.read(_BLOCK).removeprefix("\ufeff"), 1
            while block:
                block += source.readline(_BLOCK)
                if "\0" in block:
                    line += block.count("\n", 0, block.index("\0"))
                    remedy = Message("Remove it, or if it is UTF-16, pass {encoding='utf-16'}.")
                    raise DataError(f"Line {line} holds a NUL character.", remedy)
                target.write(_LINE_OF_SPACES.sub("\n", block).encode())
                block, line = source.read(_BLOCK), line + block.count("\n")
    except LookupError:
        raise OptionError(f"{encoding!r} is not an encoding that Python knows.") from None
    except UnicodeError as error:
        likely = "utf-16" if b"\0" in getattr(error, "object", b"") else "cp1252"
        remedy = Message("Name its encoding. Excel's would be {encoding=}.", encoding=likely)
        cause = f"It is not {encoding} text: {getattr(error, 'reason', error)}."
        raise UnclearError(cause, remedy) from None
    except (EOFError, zlib.error) as error:
        raise DataError(f"It is damaged: {error}.") from None


def copy_sheet(
    path: Path, copy: Path, options: FileOptions, notes: list[str]
) -> tuple[dict[int, str | None], set[int]]:
    """By place: the decimal marks of the columns with true numbers, and those that stay text."""
    calamine = library("python_calamine")
    try:
        with path.open("rb") as source, calamine.CalamineWorkbook.from_filelike(source) as book:
            sheet = _choose_sheet(calamine, book, options.sheet, notes)
            rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    except calamine.CalamineError as error:
        raise DataError(f"It is not a workbook that can be read: {error}.") from None
    columns = dict(enumerate(zip(*rows, strict=True)))
    # True numbers are written with the mark of the text cells beside them.
    numeric = [place for place, cells in columns.items() if float in map(type, cells)]
    readings = {p: {reading(c) for c in columns[p] if c and type(c) is str} for p in numeric}
    marks = {place: options.decimal or decimal_mark(readings[place]) for place in numeric}

    def text(place: int, cell: Any) -> Any:
        if type(cell) is float:
            is_whole = cell.is_integer() and abs(cell) < _EXACT_WHOLE
            return int(cell) if is_whole else repr(cell).replace(".", marks[place] or ".")
        if type(cell) is str:
            return cell.replace("\r\n", "\n").replace("\r", "\n").replace("\n", CELL_BREAK)
        return cell.value if type(cell) is calamine.CellError else cell

    with copy.open("w", encoding="utf-8", newline="") as target:
        csv.writer(target, lineterminator="\n").writerows(map(text, columns, row) for row in rows)
    is_told = options.decimal or options.thousands
    return marks, {place for place, cells in columns.items() if not is_told and _is_spelled(cells)}


def _is_spelled(cells: tuple[Any, ...]) -> bool:
    """Whether text cells such as 1.10 stand without true numbers, or beside the number 1.1."""
    below_name = [cell for cell in cells if cell != ""][1:]
    spelled = {float(c) for c in below_name if type(c) is str and _SPELLING.fullmatch(c)}
    numbers = {cell for cell in below_name if type(cell) is float}
    amounts = (c for c in below_name if type(c) is str and re.search(r"[^-\w.]", c) and reading(c))
    return bool(spelled & numbers if numbers else spelled) and not any(amounts)


def _choose_sheet(calamine: Any, book: Any, wanted: str | int | None, notes: list[str]) -> Any:
    names, read = book.sheet_names, partial(book.get_sheet_by_name, load_merged_cells=False)
    if wanted in names or wanted in range(len(names)):
        return read(names[wanted] if isinstance(wanted, int) else wanted)
    if wanted is not None:
        raise NotFoundError(f"The workbook has no sheet {wanted!r}. {suggest(wanted, names)}")
    shown = (calamine.SheetTypeEnum.WorkSheet, calamine.SheetVisibleEnum.Visible)
    sheets = (read(s.name) for s in book.sheets_metadata if (s.typ, s.visible) == shown)
    filled = sorted((s for s in sheets if s.height), key=lambda s: -s.height * s.width)
    if not filled:
        raise DataError("It is empty.")
    main, *others = [s for s in filled if s.height > 100 or not _ABOUT.match(s.name)] or filled
    small = main.height * main.width / 10
    if any(s.width == main.width or s.height * s.width > small for s in others):
        cause = f"It has several sheets: {', '.join(sheet.name for sheet in filled)}."
        raise UnclearError(cause, Message("Choose one, such as {sheet=}.", sheet=main.name))
    if left := ", ".join(repr(sheet.name) for sheet in filled if sheet is not main):
        notes.append(f"The sheet {main.name!r} is loaded, and not {left}.")
    return main


def cut_footer(copy: Path, n_lines: int | None) -> None:
    """Drop the last lines that are not empty. Unless told how many, refuse totals and notes."""
    with copy.open("r+b") as file:
        start = file.seek(max(0, copy.stat().st_size - _BLOCK))
        lines = file.readlines()
        filled = [place for place, line in enumerate(lines) if line.strip(b',;|" \t\n')]
        if len(filled) <= (n_lines or 0):
            raise DataError(Message("{footer} leaves nothing of it.") if filled else "It is empty.")
        if n_lines:
            file.truncate(start + sum(map(len, lines[: filled[-n_lines]])))
        last = next((p for p in reversed(filled) if not _NOTE.fullmatch(lines[p])), None)
        if n_lines is not None or last in (None, filled[0]):
            return
        below = [p for p in filled if p > last or (p == last and _TOTALS.match(lines[p]))]
        if below and below[0] != last + 1:
            file.seek(0)
            line = sum(1 for _ in file) - len(lines) + below[0] + 1
            remedy = Message("Pass {footer=}, or {footer=0} to keep them.", footer=len(below))
            raise UnclearError(f"From line {line} on, it seems to hold totals or notes.", remedy)
