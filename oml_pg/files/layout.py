"""Where a text file's table is: DuckDB's sniffer answers, and its answer is checked."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, islice
from pathlib import Path
from statistics import median
from typing import Any

from oml_pg.db.quoting import MAX_NAME_BYTES, shorten
from oml_pg.errors import DataError, Message, ReaderError, UnclearError
from oml_pg.files.engine import Engine, constant
from oml_pg.files.options import FileOptions
from oml_pg.written_numbers import reading

_MAX_COLUMNS = 1600
_MAX_ROW_BYTES = 2_000_000
_SNIFFED_ROWS = 2048
_AMOUNT = re.compile(r"(?!(19|20)\d\d$)-?\d[\d.,]*")  # A year may well name a column.
_MOST_TITLE_LINES = 20
_RAGGED = Message("Correct that, or pass {delimiter=';'} for another delimiter.")


@dataclass(frozen=True)
class TextLayout:
    reader: str
    """The arguments of DuckDB's read_csv that give the data rows, as text columns c0, c1, ..."""
    delimiter: str
    header: list[str]
    """As it is written. Empty names where the file has no header."""
    rows: Callable[[], Iterator[tuple[int, list[str]]]]
    """The data rows again, each with its line's number, which DuckDB does not keep."""


def _rows(path: Path, **dialect: Any) -> Iterator[tuple[int, list[str]]]:
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_ROW_BYTES))
    with path.open(encoding="utf-8", newline="") as file:
        reader, line = csv.reader(file, skipinitialspace=True, **dialect), 1
        try:
            for row in reader:
                yield line, [cell.strip() for cell in row]
                line = reader.line_num + 1
        except csv.Error as error:
            raise DataError(f"Line {line} cannot be read: {error}.", _RAGGED) from None


def find_layout(engine: Engine, path: Path, options: FileOptions) -> TextLayout:
    sniffed = _sniff(engine, path, options)
    delimiter, quote = sniffed["Delimiter"], options.quote or '"'
    escape = "\\" if sniffed["Escape"] == "\\" else None
    rows = partial(_rows, path, delimiter=delimiter, quotechar=quote, escapechar=escape)
    skip = sniffed["SkipRows"] if options.skip is None else options.skip
    numbered = list(islice(rows(), skip + 10 * _MOST_TITLE_LINES))
    top = [row for _, row in numbered]
    skip = _header_place(top, skip, options)
    line, first = numbered[skip]
    # Decimal commas can split rows as evenly as the semicolons between them do.
    rivals = set("".join(first)) & set(",;\t|") - {delimiter}
    if len(first) > 1:
        rivals &= set("".join(next(filter(None, top[skip + 1 :]), []))) - {","}
    if rivals and options.delimiter is None:
        remedy = "Look for an open quote, or pass {delimiter=} or another delimiter."
        cause = f"It is not clear what separates the fields of {_shown(first)}."
        raise UnclearError(cause, Message(remedy, delimiter=min(rivals)))
    widths = [sum(map(bool, row)) for row in top[:skip]] or [0]
    are_titles = max(widths) <= 1 and (len(first) > 2 or len(top[0]) <= 1 or not skip)
    stands_apart = are_titles or (widths[-1] == 0 and max(widths) < len(first))
    # The sniffer also skips true rows, when later ones are wider.
    if options.skip is None and (skip > _MOST_TITLE_LINES or not stands_apart):
        remedy = "If it is the header, pass {skip=}. If not, give all rows the header's width."
        cause = f"Line {line} has more fields than the lines above it: {_shown(first)}."
        # A guess would leave out the rows above, so it is made only for what looks like names.
        kind = DataError if any(map(_AMOUNT.fullmatch, first)) else UnclearError
        raise kind(cause, Message(remedy, skip=skip))
    if skip and options.header is None:
        sniffed = _sniff(engine, path, replace(options, delimiter=delimiter, skip=skip))
    if options.header is None and not sniffed["HasHeader"]:
        is_likely = all(re.fullmatch(r"\D*|(19|20)\d\d", cell) for cell in first)
        remedy = "Pass {header=} or its opposite, or if it is split wrongly, {delimiter=';'}."
        cause = f"Its first row, on line {line}, looks like data: {_shown(first)}."
        raise UnclearError(cause, Message(remedy, header=is_likely))
    header, skip = ([""] * len(first), skip) if options.header is False else (first, skip + 1)
    columns = ", ".join(f"c{place}: 'VARCHAR'" for place in range(len(first)))
    reader = (
        f"{constant(path)}, auto_detect = false, columns = {{{columns}}}, comment = '',"
        f" delim = {constant(delimiter)}, quote = {constant(quote)}, skip = {skip}, header = false,"
        f" escape = {constant(escape or quote)}, strict_mode = true,"
        f" max_line_size = {_MAX_ROW_BYTES}, buffer_size = {4 * _MAX_ROW_BYTES}"
    )
    return TextLayout(reader, delimiter, header, lambda: islice(rows(), skip, None))


def ragged(layout: TextLayout, error: ReaderError) -> DataError:
    """Names the lines that DuckDB could not split, where it would name only the first."""
    width, odd, n_last = len(layout.header), list[str](), 0
    for line, row in (numbered for numbered in layout.rows() if any(numbered[1])):
        if (len(row) < width or any(row[width:])) and len(odd) < _MOST_TITLE_LINES:
            odd.append(f"line {line} has {len(row)}")
        n_last = n_last + 1 if len(row) < width else 0
    cause = f"Its rows have {width} fields, but {', '.join(odd)}." if odd else f"{error}."
    if 0 < n_last == len(odd):
        return UnclearError(cause, Message("Correct that, or pass {footer=}.", footer=n_last))
    return DataError(cause, _RAGGED)


def _sniff(engine: Engine, path: Path, options: FileOptions) -> Any:
    # Left to itself, the sniffer may take a row that starts with # for a comment.
    given = {"quote": options.quote or '"', "comment": "", "max_line_size": _MAX_ROW_BYTES}
    given |= {"sample_size": _SNIFFED_ROWS, "delim": options.delimiter, "skip": options.skip}
    listed = "".join(f", {name} = {constant(v)}" for name, v in given.items() if v is not None)
    query = f"SELECT s FROM sniff_csv({constant(path)}{listed}"
    with suppress(ReaderError):
        if len((sniffed := engine.query(f"{query}) AS s")[0][0])["Columns"]) > 1:
            return sniffed
    # Ragged rows pass as one column. This finds their delimiter, so that reading names the line.
    try:
        return engine.query(f"{query}, ignore_errors = true) AS s")[0][0]
    except ReaderError as error:
        raise DataError(f"{error}.", _RAGGED) from None


def _header_place(top: list[list[str]], skip: int, options: FileOptions) -> int:
    """Passes over empty rows, and titles that a spreadsheet padded to the table's width."""
    is_open = options.skip is None and options.header is not False
    width = median([len(row) for row in top if row] or [0])
    for place, row in enumerate(top[skip:], skip):
        filled = [n for n, cell in enumerate(row) if cell]
        is_title = len(filled) == 1 and (filled[0] < len(row) - 2 or len(row) == 1 < width)
        if not filled or (is_open and is_title):
            continue
        # Where names are lacking, a fuller row above the first number has them.
        end = next((n for n in range(place, len(top)) if any(map(reading, top[n]))), place)
        is_short = is_open and not options.fix_names and not all(row[1:])
        widths = [sum(map(bool, other)) for other in top[place:end] if is_short] or [0]
        return place + widths.index(max(widths))
    raise DataError("It has no row of column names.", Message("Check {skip=0}."))


def column_names(header: Sequence[str], options: FileOptions) -> list[str]:
    """pandas and R leave the first name empty, for their row labels."""
    if len(header) > _MAX_COLUMNS:
        raise DataError(f"It has {len(header):,} columns. PostgreSQL allows {_MAX_COLUMNS:,}.")
    names = [name or f"column{place + 1}" for place, name in enumerate(header)]
    if options.fix_names:
        fixed: dict[str, None] = {}
        for name in names:
            ends = (f"_{number}" if number > 1 else "" for number in count(1))
            choices = (shorten(name, MAX_NAME_BYTES - len(end)) + end for end in ends)
            fixed[next(choice for choice in choices if choice not in fixed)] = None
        return list(fixed)
    faults = [f"Column {n + 1} has no name." for n, name in enumerate(header) if n and not name]
    for name, copies in Counter(names).items():
        faults += [f"Several columns are named {name!r}."] * (copies > 1)
        if len(name.encode()) > MAX_NAME_BYTES:
            faults.append(f"The name {name[:100]!r} is over PostgreSQL's {MAX_NAME_BYTES} bytes.")
    if faults and options.header is not False:
        remedy = "Pass {fix_names=True}, or {skip=} if the header is further down."
        raise UnclearError(" ".join(faults[:6]), Message(remedy))
    return names


def _shown(row: Sequence[str]) -> str:
    return ", ".join(repr(cell[:30]) for cell in row[:6]) + (", ..." if len(row) > 6 else "")
