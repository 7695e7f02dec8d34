"""Where a text file's table is: DuckDB's sniffer answers, and its answer is checked."""

import csv
import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

from oml_pg.db.quoting import MAX_NAME_BYTES, shorten
from oml_pg.errors import DataError, Message
from oml_pg.files.engine import Engine, ReaderError, constant
from oml_pg.files.options import FileOptions

MAX_COLUMNS = 1600
_MAX_ROW_BYTES = 2_000_000
_SNIFFED_ROWS = 2048
_MOST_TITLE_LINES = 20

RAGGED = Message(
    "Correct that line, or pass {delimiter=';'} for another delimiter, {skip=1} for lines above "
    "the header or {footer=1} for lines below."
)


@dataclass(frozen=True)
class TextLayout:
    source: str
    """SQL for the data rows, as text columns c0, c1, ..."""
    header: list[str]
    delimiter: str


def find_layout(engine: Engine, path: Path, options: FileOptions) -> TextLayout:
    quote = options.quote or '"'
    sniffed = _sniff(engine, path, quote, options)
    delimiter = sniffed["Delimiter"]
    escape = "\\" if sniffed["Escape"] == "\\" else quote
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_ROW_BYTES))
    with path.open(encoding="utf-8", newline="") as file:
        escapechar = None if escape == quote else escape
        reader = csv.reader(
            file, delimiter=delimiter, quotechar=quote, escapechar=escapechar, skipinitialspace=True
        )
        skip = sniffed["SkipRows"] if options.skip is None else options.skip
        try:
            above, first = list(islice(reader, skip)), next(reader, None)
            while first is not None and _is_above_table(first, options):
                above.append(first)
                first = next(reader, None)
            second = next((row for row in reader if row), [])
        except csv.Error as error:
            raise DataError(f"Line {reader.line_num} cannot be read: {error}.", RAGGED) from None
    if first is None:
        raise DataError("It has no row of column names.", Message("Check {skip=0}."))
    check_width(len(first))
    if options.delimiter is None:
        _check_delimiter(delimiter, first, second)
    if options.skip is None:
        _check_skipped(above, first)
    if above and options.header is None:
        sniffed = _sniff(
            engine, path, quote, replace(options, delimiter=delimiter, skip=len(above))
        )
    if options.header is None and not sniffed["HasHeader"]:
        remedy = Message(
            "Pass {header=True} if these are the column names, or else {header=False}. If rows "
            "are split wrongly, name the delimiter, such as {delimiter=';'}."
        )
        raise DataError(f"Its first row looks like data: {_shown(first)}.", remedy)
    has_header = options.header is not False
    columns = ", ".join(f"c{place}: 'VARCHAR'" for place in range(len(first)))
    source = (
        f"read_csv({constant(path)}, auto_detect = false, columns = {{{columns}}}, comment = '',"
        f" delim = {constant(delimiter)}, quote = {constant(quote)}, escape = {constant(escape)},"
        f" skip = {len(above) + has_header}, header = false, strict_mode = true,"
        f" max_line_size = {_MAX_ROW_BYTES}, buffer_size = {4 * _MAX_ROW_BYTES})"
    )
    header = [unicodedata.normalize("NFC", " ".join(name.split())) for name in first]
    if not has_header:
        header = [f"column{place + 1}" for place in range(len(first))]
    return TextLayout(source, header, delimiter)


def _sniff(engine: Engine, path: Path, quote: str, options: FileOptions) -> dict[str, Any]:
    # Left to itself, the sniffer may take a row that starts with # for a comment.
    settings: dict[str, object] = {"quote": quote, "comment": "", "sample_size": _SNIFFED_ROWS}
    given = {"delim": options.delimiter, "skip": options.skip}
    settings |= {name: value for name, value in given.items() if value is not None}
    settings["max_line_size"] = _MAX_ROW_BYTES
    with suppress(ReaderError):
        sniffed = engine.sniff(path, **settings)
        if len(sniffed["Columns"]) > 1:
            return sniffed
    # Ragged rows pass as one column. This finds their delimiter, so that reading names the line.
    try:
        return engine.sniff(path, ignore_errors=True, **settings)
    except ReaderError as error:
        raise DataError(f"{error}.", RAGGED) from None


def _is_above_table(row: list[str], options: FileOptions) -> bool:
    """An empty row, or a title that a spreadsheet padded to the table's width."""
    filled = [place for place, cell in enumerate(row) if cell.strip()]
    if not filled or options.skip is not None or options.header is False:
        return not filled
    return len(filled) == 1 and len(row) > 2 and filled[0] < len(row) - 2


def _check_delimiter(delimiter: str, first: list[str], second: list[str]) -> None:
    """Decimal commas can split rows as evenly as the semicolons between them do."""
    rivals = set("".join(first)) & set(",;\t|") - {delimiter}
    if len(first) > 1:
        rivals &= set("".join(second)) - {","}
    if rivals:
        remedy = "Look for an open quote, or pass {delimiter=} or another delimiter."
        cause = f"It is not clear what separates the fields of {_shown(first)}."
        raise DataError(cause, Message(remedy, delimiter=min(rivals)))


def _check_skipped(above: list[list[str]], first: list[str]) -> None:
    """The sniffer also skips true rows, when later ones are wider."""
    widths = [sum(bool(cell.strip()) for cell in row) for row in above]
    widest = max(widths, default=0)
    stands_apart = widest <= 1 or (widths[-1] == 0 and widest < len(first))
    if len(above) > _MOST_TITLE_LINES or not stands_apart:
        cause = f"Line {len(above) + 1} has {len(first)} fields, unlike the lines above it"
        remedy = "If it is the header, pass {skip=}. If not, give all rows the header's width."
        raise DataError(f"{cause}: {_shown(first)}.", Message(remedy, skip=len(above)))


def check_width(n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise DataError(f"It has {n_columns:,} columns. PostgreSQL allows {MAX_COLUMNS:,}.")


def column_names(header: Sequence[str], options: FileOptions) -> list[str]:
    """pandas and R leave the first name empty, for their row labels."""
    names = [name or f"column{place + 1}" for place, name in enumerate(header)]
    if options.fix_names:
        fixed: dict[str, None] = {}
        for name in names:
            candidate, copies = shorten(name, MAX_NAME_BYTES), 1
            while candidate in fixed:
                copies += 1
                candidate = f"{shorten(name, MAX_NAME_BYTES - 1 - len(str(copies)))}_{copies}"
            fixed[candidate] = None
        return list(fixed)
    if not all(header[1:]):
        cause = f"Column {list(header).index('', 1) + 1} has no name in {_shown(header)}."
        remedy = "To number such columns, pass {fix_names=True}. If the header is further down, "
        raise DataError(cause, Message(remedy + "give the lines above it, such as {skip=1}."))
    for name, copies in Counter(names).items():
        if copies > 1:
            cause = f"Several columns are named {name!r}."
            raise DataError(cause, Message("To number them, pass {fix_names=True}."))
        if len(name.encode()) > MAX_NAME_BYTES:
            cause = f"The column name {name[:100]!r} is longer than PostgreSQL's {MAX_NAME_BYTES}"
            raise DataError(f"{cause} bytes.", Message("To shorten it, pass {fix_names=True}."))
    return names


def _shown(row: Sequence[str]) -> str:
    return ", ".join(repr(cell[:30]) for cell in row[:6]) + (", ..." if len(row) > 6 else "")
