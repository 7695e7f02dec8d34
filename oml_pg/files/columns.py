"""The types of a text file's columns: the sniffer's, where every value bears them out."""

import csv
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from oml_pg.errors import DataError, Message, setting
from oml_pg.files.dates import DateColumn, read_dates, with_times
from oml_pg.files.engine import Engine, Output, constant
from oml_pg.files.options import FileOptions, or_as_null, or_as_text
from oml_pg.files.type_inference import Shape, ShapeCounts, count_shapes, unless_missing

_WHOLES = {Shape.WHOLE, Shape.LONG, Shape.HUGE}
_UNMARKED = {*_WHOLES, Shape.EXPONENT, Shape.INFINITE}
_MARKED = {
    ".": {Shape.POINT, Shape.POINT_OR_GROUP, Shape.LONG_POINT},
    ",": {Shape.COMMA, Shape.COMMA_OR_GROUP, Shape.LONG_COMMA},
}
_PAST_FLOATS = {Shape.LONG, Shape.HUGE, Shape.LONG_POINT, Shape.LONG_COMMA}
_FRACTIONS = _MARKED["."] | _MARKED[","]
_NUMBERS = {*_UNMARKED, *_FRACTIONS, Shape.OTHER_NUMBER}
_DATES = {Shape.DAY, Shape.MOMENT, Shape.ZONED, Shape.GIVEN_DATE, Shape.OTHER_DATE}
# The sniffer also takes yes, no, t and f for booleans, which would rename a column's levels.
_BORNE_OUT = {
    "BOOLEAN": ("bool", {Shape.FLAG}),
    "DATE": ("date", {Shape.DAY}),
    "TIMESTAMP": ("timestamp", {Shape.DAY, Shape.MOMENT}),
    "TIMESTAMP WITH TIME ZONE": ("timestamptz", {Shape.ZONED}),
    "TIME": ("time", {Shape.CLOCK}),
}
_IS_NUMBER = re.compile(r"(int\d|float\d|numeric)\b")
_IS_DATE = re.compile(r"(date|timestamp|timestamptz)\b")
_IS_TEXT = re.compile(r"(text|varchar|char|bpchar|citext)\b")


@dataclass(frozen=True)
class Column:
    name: str
    cell: str
    """SQL for the cell's text."""
    value: str
    """The same, less the marks that the options remove from a number."""
    declared: str
    counted: ShapeCounts
    expects_point: bool


def type_columns(
    engine: Engine,
    source: str,
    cells: Mapping[str, str],
    declared: Mapping[str, str],
    with_points: Collection[str],
    options: FileOptions,
) -> list[Output]:
    """In the columns `with_points`, 1.234 is a fraction unless the file has decimal commas."""
    values = [_bare(cell, declared.get(name, ""), options) for name, cell in cells.items()]
    all_counted = count_shapes(engine, source, values, with_times(options.date_format))
    columns = [
        Column(name, cell, value, declared.get(name, ""), counted, name in with_points)
        for (name, cell), value, counted in zip(cells.items(), values, all_counted, strict=True)
    ]
    mark = options.decimal or _decimal_mark(engine, columns)
    outputs, dated = {}, []
    for column, sniffed in zip(columns, _sniff(engine, columns, mark), strict=True):
        if output := _typed(column, sniffed, mark):
            outputs[column.name] = output
        else:
            dated.append(DateColumn(column.name, column.cell, column.counted))
    outputs |= {o.name: o for o in read_dates(engine, source, dated, options.date_format)}
    return [outputs[name].declared_as(declared.get(name)) for name in cells]


def _bare(cell: str, declared: str, options: FileOptions) -> str:
    if _IS_NUMBER.match(declared):
        cell = rf"regexp_replace({cell}, '[ \x{{a0}}]?[%$€£¥₹][ \x{{a0}}]?', '', 'g')"
        cell = rf"regexp_replace({cell}, '^\+?(-?)0*(\d)', '\1\2')"
    if options.thousands is None:
        return cell
    marks = " \xa0\u202f" if options.thousands.isspace() else options.thousands
    gap = "[" + "".join(rf"\x{{{ord(mark):x}}}" for mark in marks) + "]"
    decimal = f"[{options.decimal or '.,'}]"
    grouped = constant(rf"[-+]?[1-9]\d{{0,2}}({gap}\d\d)*({gap}\d{{3}})+({decimal}\d*)?")
    return (
        f"CASE WHEN regexp_full_match({cell}, {grouped})"
        f" THEN regexp_replace({cell}, '{gap}', '', 'g') ELSE {cell} END"
    )


def _sniff(engine: Engine, columns: Sequence[Column], mark: str) -> list[str]:
    """DuckDB's type for each column's examples."""
    examples = [_examples(column.counted, mark) for column in columns]
    sample = engine.folder / "examples.csv"
    with sample.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter="|", lineterminator="\n").writerows(zip_longest(*examples))
    sniffed = engine.sniff(
        sample, delim="|", quote='"', comment="", skip=0, header=False, decimal_separator=mark
    )
    return [column["type"] for column in sniffed["Columns"]]


def _examples(counted: ShapeCounts, mark: str) -> list[str]:
    """With stand-ins for free text, and for what PostgreSQL reads though the sniffer does not."""
    shown = dict.fromkeys((Shape.WORD, Shape.LABEL, Shape.GIVEN_DATE, Shape.OTHER_DATE), "word")
    shown |= {Shape.INFINITE: f"0{mark}5", Shape.ZONED: "2000-01-01 00:00:00+01"}
    if Shape.MOMENT in counted.shapes:
        shown |= dict.fromkeys((Shape.DAY, Shape.MOMENT), "2000-01-01 00:00:00")
    examples = [shown.get(s, counted.examples[s].removeprefix("+")) for s in sorted(counted.shapes)]
    return examples or ["word"]


def _decimal_mark(engine: Engine, columns: Sequence[Column]) -> str:
    """The mark under which the sniffer finds fractions that cannot be groups of thousands."""
    marked = [
        column
        for column in columns
        if column.counted.shapes <= _NUMBERS
        and column.counted.shapes & _FRACTIONS
        and not _IS_TEXT.match(column.declared)
    ]
    commas = [c for c in marked if c.counted.shapes & _MARKED[","]]
    has_points = any(column.counted.shapes & {Shape.POINT, Shape.LONG_POINT} for column in marked)
    if commas and not has_points and not any(column.expects_point for column in commas):
        sniffed = zip(commas, _sniff(engine, commas, ","), strict=True)
        sure = {Shape.COMMA, Shape.LONG_COMMA}
        if any(found == "DOUBLE" and sure & c.counted.shapes for c, found in sniffed):
            return ","
    for column in commas or [c for c in marked if not has_points and not c.expects_point]:
        groups = column.counted.shapes & {Shape.POINT_OR_GROUP, Shape.OTHER_NUMBER}
        raise _unclear_number(column, column.counted.example(groups or _FRACTIONS))
    return "."


def _typed(column: Column, sniffed: str, mark: str) -> Output | None:
    """None for a column of dates that need a format."""
    name, counted, shapes = column.name, column.counted, column.counted.shapes
    as_text = Output(name, "text", f"nfc_normalize({column.cell})")
    value = unless_missing(column.value, counted)
    wants_number, wants_date = _IS_NUMBER.match(column.declared), _IS_DATE.match(column.declared)
    if _IS_TEXT.match(column.declared) or not (shapes or column.declared):
        return as_text
    if not shapes or (column.declared and not wants_number and not wants_date):
        return Output(name, "text" if shapes else column.declared, value)
    readable = _UNMARKED | _MARKED[mark]
    is_number = sniffed in ("BIGINT", "DOUBLE", "HUGEINT", "UBIGINT", "BIGNUM")
    if is_number and shapes <= readable and not wants_date:
        if mark == ",":
            value = f"replace({value}, ',', '.')"
        if shapes <= {Shape.WHOLE, Shape.LONG}:
            return Output(name, "int8", value)
        return Output(name, "numeric" if shapes & _PAST_FLOATS else "float8", value)
    sql_type, allowed = _BORNE_OUT.get(sniffed, ("", set()))
    if shapes <= allowed and (sql_type == "bool" or not wants_number):
        return Output(name, sql_type, f"CAST({value} AS BOOLEAN)::INT" if wants_number else value)
    if wants_date or (counted.is_mostly(_DATES) and not wants_number):
        return None
    # Whole numbers beside 3+ or A17 are codes. Beside a word, they are numbers with a gap.
    is_coded = Shape.CODE in shapes or (Shape.LABEL in shapes and not shapes & _FRACTIONS)
    if wants_number or (counted.is_mostly(_NUMBERS) and not is_coded):
        if strays := shapes - _NUMBERS:
            raise _stray(column, counted.example(strays))
        raise _unclear_number(column, counted.example(shapes - readable or shapes))
    return as_text


def _stray(column: Column, value: str) -> DataError:
    return DataError(
        f"The column {column.name!r} holds numbers, and also {value[:60]!r}.",
        or_as_text(or_as_null("Correct that", value[:60]), column.name),
    )


def _unclear_number(column: Column, value: str) -> DataError:
    marks = list(dict.fromkeys(re.findall(r"(?<=\d)[.,'\u2019\s](?=\d)", value)))
    choices = []
    if marks and re.search(r"\d[^\d]\d{3}(?!\d)", value):
        choices.append(setting("thousands", " " if marks[0].isspace() else marks[0]))
    if len(marks) == 1 and marks[0] in ".," and value.count(marks[0]) == 1:
        choices.append(setting("decimal", marks[0]))
    remedy: str | Message = "Write it as -1234.5"
    if re.search("[%$€£¥₹]", value):
        remedy = Message("Pass {dbtypes=}, which drops the unit", dbtypes={column.name: "float"})
    elif choices and re.fullmatch(r"[-+]?[0-9.,'\u2019\s]+", value):
        remedy = Message("Pass {}", Message.joined(" or ", choices))
    cause = f"It is not clear how to read {value[:60]!r} in the column {column.name!r} as a number."
    return DataError(cause, or_as_text(remedy, column.name))
