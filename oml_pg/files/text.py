"""Copies a text file or a sheet to one form: UTF-8 with plain line ends, under a plain name.

DuckDB would take the user's path as a pattern or an address, and knows few encodings.
"""

import csv
import gzip
import re
import zlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from oml_pg.errors import DataError, Message, NotFoundError, OptionError, suggest
from oml_pg.files.engine import library
from oml_pg.files.options import FileOptions

_BLOCK = 1 << 20
_LINE_OF_SPACES = re.compile(r"\n +(?=\n|\Z)")
_TOTALS = re.compile(rb"\W*(grand total|totals?|sum):?\"?\s*[,;\t|]", re.IGNORECASE)
_SPELLING = re.compile(r"\d+(\.\d*0|[eE]\d+)")
_EXACT_WHOLE = 2**53


def copy_text(path: Path, copy: Path, options: FileOptions) -> None:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    encoding = options.encoding or "UTF-8"
    try:
        with (
            opener(path, "rt", encoding=encoding) as source,
            copy.open("w", encoding="utf-8", newline="") as target,
        ):
            block = source.read(_BLOCK).removeprefix("\ufeff")
            while block:
                if "\0" in block:
                    raise UnicodeError("it holds a NUL character, which PostgreSQL cannot store")
                target.write(_LINE_OF_SPACES.sub("\n", block + source.readline(_BLOCK)))
                block = source.read(_BLOCK)
    except LookupError:
        raise OptionError(f"{encoding!r} is not an encoding that Python knows.") from None
    except UnicodeError as error:
        remedy = Message(
            "Name its encoding, such as {encoding='cp1252'} for a CSV file from Excel, or "
            "{encoding='utf-16'} for Excel's Unicode text."
        )
        raise DataError(
            f"It is not {encoding} text: {getattr(error, 'reason', error)}.", remedy
        ) from None
    except (EOFError, zlib.error) as error:
        raise DataError(f"It is damaged: {error}.") from None


def copy_sheet(path: Path, copy: Path, options: FileOptions) -> tuple[set[int], set[int]]:
    """Gives the places of the columns that hold true numbers, and of those that must stay text."""
    calamine = library("python_calamine")
    try:
        with path.open("rb") as source, calamine.CalamineWorkbook.from_filelike(source) as book:
            sheet = _choose_sheet(calamine, book, options.sheet)
            rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    except calamine.CalamineError as error:
        raise DataError(f"It is not a workbook that can be read: {error}.") from None
    mark = options.decimal or "."

    def text(cell: Any) -> Any:
        if type(cell) is float:
            is_whole = cell.is_integer() and abs(cell) < _EXACT_WHOLE
            return int(cell) if is_whole else repr(cell).replace(".", mark)
        if type(cell) is str:
            return cell.replace("\r\n", "\n").replace("\r", "\n")
        return cell.value if type(cell) is calamine.CellError else cell

    with copy.open("w", encoding="utf-8", newline="") as target:
        csv.writer(target, lineterminator="\n").writerows(map(text, row) for row in rows)
    columns = dict(enumerate(zip(*rows, strict=True)))
    numeric = {place for place, cells in columns.items() if float in map(type, cells)}
    if options.decimal or options.thousands:
        return numeric, set()
    return numeric, {place for place, cells in columns.items() if _is_spelled(cells)}


def _is_spelled(cells: Sequence[Any]) -> bool:
    """Whether text cells such as 1.10 stand without true numbers, or beside the number 1.1."""
    below_name = [cell for cell in cells if cell != ""][1:]
    spelled = {float(c) for c in below_name if type(c) is str and _SPELLING.fullmatch(c)}
    numbers = {cell for cell in below_name if type(cell) is float}
    return bool(spelled & numbers if numbers else spelled)


def _choose_sheet(calamine: Any, book: Any, wanted: str | int | None) -> Any:
    names = book.sheet_names
    read = partial(book.get_sheet_by_name, load_merged_cells=False)
    if isinstance(wanted, int) and 0 <= wanted < len(names):
        return read(names[wanted])
    if wanted is not None:
        if wanted not in names:
            raise NotFoundError(f"The workbook has no sheet {wanted!r}. {suggest(wanted, names)}")
        return read(wanted)
    shown = (calamine.SheetTypeEnum.WorkSheet, calamine.SheetVisibleEnum.Visible)
    sheets = (read(s.name) for s in book.sheets_metadata if (s.typ, s.visible) == shown)
    filled = [sheet for sheet in sheets if sheet.height]
    if len(filled) > 1:
        raise DataError(
            f"It has several sheets: {', '.join(sheet.name for sheet in filled)}.",
            Message("Choose one, such as {sheet=}.", sheet=filled[0].name),
        )
    if not filled:
        raise DataError("It is empty.")
    return filled[0]


def cut_footer(copy: Path, n_lines: int | None) -> None:
    """Drop the last lines that are not empty. Unless told how many, refuse a row of totals."""
    with copy.open("r+b") as file:
        start = file.seek(max(0, copy.stat().st_size - _BLOCK))
        lines = file.readlines()
        filled = [place for place, line in enumerate(lines) if line.strip(b',;|" \t\n')]
        if len(filled) <= (n_lines or 0):
            raise DataError(Message("{footer} leaves nothing of it.") if filled else "It is empty.")
        if n_lines:
            file.truncate(start + sum(map(len, lines[: filled[-n_lines]])))
        elif n_lines is None and len(filled) > 1 and _TOTALS.match(lines[filled[-1]]):
            remedy = Message("Leave it out with {footer=1}, or keep it with {footer=0}.")
            raise DataError("Its last row seems to hold totals.", remedy)
