"""The types of a text file's columns, from the shapes of all their values."""

import re
from collections.abc import Iterator, Sequence

from oml_pg.errors import setting
from oml_pg.files.dates import DATES, read_dates, with_times
from oml_pg.files.engine import Engine, Output, constant
from oml_pg.files.options import FileOptions
from oml_pg.files.type_inference import Column, Shape, count_shapes
from oml_pg.written_numbers import DUCKDB, Reading, decimal_mark, reading

_UNMARKED = {Shape.WHOLE, Shape.LONG, Shape.HUGE, Shape.EXPONENT, Shape.INFINITE}
_POINTS = {Shape.POINT, Shape.LONG_POINT, Shape.WRITTEN_POINT}
_COMMAS = {Shape.COMMA, Shape.LONG_COMMA, Shape.WRITTEN_COMMA}
_GROUPS = {Shape.POINT_OR_GROUP, Shape.COMMA_OR_GROUP, Shape.WRITTEN_GROUP}
_FRACTIONS = {
    ".": {*_POINTS, Shape.POINT_OR_GROUP},
    ",": {*_COMMAS, Shape.COMMA_OR_GROUP, Shape.COMMA_OR_LIST},
}
_MARKED = _FRACTIONS["."] | _FRACTIONS[","] | _GROUPS
_GROUPED = {Shape.WRITTEN_POINT, Shape.WRITTEN_COMMA}
_WRITTEN = {*_GROUPED, Shape.WRITTEN_GROUP, Shape.WRITTEN_WHOLE, Shape.FULL_WIDTH}
_NUMBERS = _UNMARKED | _MARKED | _WRITTEN
_PAST_FLOATS = {Shape.LONG, Shape.HUGE, Shape.LONG_POINT, Shape.LONG_COMMA}
_TIMES = {Shape.CLOCK, Shape.DOTTED_CLOCK, Shape.CLOCK_OR_DATE}
_DAYS = {"date": {Shape.DAY}, "timestamp": {Shape.DAY, Shape.MOMENT}}
_AS_WRITTEN = {**_DAYS, "timestamptz": {Shape.ZONED}, "bool": {Shape.FLAG}}


def type_columns(
    engine: Engine, source: str, columns: list[Column], options: FileOptions
) -> list[Output]:
    """Problems and notes are recorded on the columns."""
    for column in columns:
        column.value = _bare(column, options.thousands)
    count_shapes(engine, source, columns, dates := with_times(options.date_format))
    # The patterns of written numbers are slow, so only the columns that show one are given them.
    if written := [c for c in columns if any(map(reading, c.shown({Shape.LABEL})))]:
        count_shapes(engine, source, written, dates, written=True)
    outputs = {c.name: output for c in columns if (output := _plainly_typed(c))}
    others = [column for column in columns if column.name not in outputs]
    numbers, dated = ([c for c in others if _holds_numbers(c) is so] for so in (True, False))
    outputs |= {o.name: o for o in _read_numbers(engine, source, numbers, options)}
    outputs |= {o.name: o for o in read_dates(engine, source, dated, options.date_format)}
    return [outputs[c.name].declared_as(c.declared) for c in columns if c.name in outputs]


def _plainly_typed(column: Column) -> Output | None:
    """None for numbers, and for dates that need a format."""
    column.leave_out_gaps()
    name, shapes, value = column.name, column.shapes, column.value
    as_text = Output(name, "text", f"nfc_normalize({column.cell})")
    if column.wants == "text" or not (shapes or column.declared):
        return as_text
    if not shapes:
        return Output(name, column.declared, value)
    is_time = column.wants == "time" or (not column.wants and shapes != {Shape.CLOCK_OR_DATE})
    if shapes <= _TIMES and is_time:
        if dotted := column.shown(_TIMES - {Shape.CLOCK}):
            column.notes.append(f"values such as {dotted[0]!r} are read as times of day")
        return Output(name, "time", rf"regexp_replace({value}, '^(\d+)\.(\d+)\.', '\1:\2:')")
    if column.wants not in ("", "number", "date"):
        return Output(name, "text", value)
    if column.wants == "number" and shapes == {Shape.FLAG}:
        return Output(name, "bool", f"CAST({value} AS BOOLEAN)::INT")
    for sql_type, allowed in _AS_WRITTEN.items():
        if shapes <= allowed and column.wants != "number":
            return Output(name, sql_type, value)
    is_dated = column.wants == "date" or column.is_mostly(DATES | {Shape.CLOCK_OR_DATE})
    return None if is_dated or _holds_numbers(column) else as_text


def _bare(column: Column, thousands: str | None) -> str:
    """The cell, less leading zeros and a mark between groups if the options call them that."""
    cell = column.cell
    if column.wants == "number":
        cell = rf"regexp_replace({cell}, '^\+?(-?)0*(\d)', '\1\2')"
    if thousands is None:
        return cell
    gap = rf"\x{{{ord(thousands):x}}}"
    grouped = constant(rf"[-+]?[1-9]\d{{0,2}}({gap}\d\d)*({gap}\d{{3}})+([.,]\d*)?")
    without = f"replace({cell}, {constant(thousands)}, '')"
    return f"CASE WHEN regexp_full_match({cell}, {grouped}) THEN {without} ELSE {cell} END"


def _holds_numbers(column: Column) -> bool:
    """Whole numbers beside 3+ or A17 are codes. Beside a word, they are numbers with a gap."""
    shapes = column.shapes
    is_coded = Shape.CODE in shapes or (Shape.LABEL in shapes and not shapes & _MARKED)
    # So is a column of values like 612 345 678, which may be telephone numbers.
    is_coded |= all(re.fullmatch(r"\d{3}([ .]\d{3}){2,}", value) for value in column.shown(shapes))
    return column.wants == "number" if column.wants else column.is_mostly(_NUMBERS) and not is_coded


def _read_numbers(
    engine: Engine, source: str, columns: Sequence[Column], options: FileOptions
) -> Iterator[Output]:
    """A column that leaves its decimal mark open follows the file's other columns."""
    texts = [column for column in columns if not column.has_true_numbers]
    marks = {mark for column in texts if (mark := _proven_mark(column))}
    if not marks and any(Shape.COMMA_OR_LIST in c.shapes and not c.usual_mark for c in texts):
        marks = {","}
    is_grouped = any(column.shapes & _GROUPED for column in texts)
    for column in columns:
        mark, value = _mark(column, options.decimal, marks, is_grouped), column.value
        _check_meaning(column)
        if not column.problem and column.shapes & (_WRITTEN | _GROUPS - _FRACTIONS[mark]):
            if Shape.FULL_WIDTH in column.shapes:
                value = f"translate({value}, '０１２３４５６７８９．', '0123456789{mark}')"  # noqa: RUF001
            is_number, plain = DUCKDB.is_number(value, mark), DUCKDB.plain(value, mark)
            column.value = f"CASE WHEN {is_number} THEN {plain} ELSE {value} END"
            column.counts = {}
        if mark == ",":
            column.value = f"replace({column.value}, ',', '.')"
    if rewritten := [column for column in columns if not column.counts]:
        count_shapes(engine, source, rewritten, [])
    for column in columns:
        fraction = "numeric" if column.shapes & _PAST_FLOATS else "float8"
        is_whole = column.shapes <= {Shape.WHOLE, Shape.LONG}
        yield Output(column.name, "int8" if is_whole else fraction, column.value)


def _proven_mark(column: Column) -> str | None:
    proofs = {Reading.POINT: _POINTS, Reading.COMMA: _COMMAS, Reading.AMBIGUOUS: set(Shape)}
    return decimal_mark([found for found, shapes in proofs.items() if shapes & column.shapes])


def _mark(column: Column, given: str | None, marks: set[str], is_grouped: bool) -> str:
    """`marks` are those of the file, and `is_grouped` whether it has numbers like 1,596.03."""
    shapes, usual, proven = column.shapes & _MARKED, column.usual_mark, _proven_mark(column)
    if column.has_true_numbers:
        marks, proven, is_grouped = set(), usual, True
    elif usual and Shape.POINT_OR_GROUP in shapes:
        marks = {usual, *marks}
    mark = proven or given or (min(marks) if len(marks) == 1 else "")
    # A lone 2,5 among values like 1.234 may be a slip, and must not make thousands of them.
    groups = _GROUPS if mark and (given or is_grouped or mark == usual) else set()
    unread = shapes - groups - _FRACTIONS.get(mark, set())
    both = [value for each in _FRACTIONS.values() for value in column.shown(each - _GROUPS)[:1]]
    if len(both) == 2:
        column.refuse(both, "has both decimal marks: {}")
    elif unread:
        unread = unread & {Shape.COMMA_OR_LIST} or unread & _GROUPS or unread
        sign = "," if "," in (example := column.shown(unread)[0]) else "."
        choices = [setting("thousands", sign)] * (unread <= _GROUPS) + [setting("decimal", sign)]
        column.refuse([example], "has {}, which can be read in two ways", *choices)
    elif mark and not given and (some := column.shown(groups - _FRACTIONS[mark])):
        column.notes.append(f"the mark in values such as {some[0]!r} is read as one of thousands")
    return mark or "."


def _check_meaning(column: Column) -> None:
    units = {u.rstrip("(-"): value for u, value in column.units.items() if u.rstrip("(-")}
    debits = [value for unit, value in column.units.items() if unit.endswith(("(", "-"))]
    column.notes += [f"values such as {value!r} lose their {u!r}" for u, value in units.items()]
    column.notes += [f"values such as {value!r} are negative" for value in debits[:1]]
    # 0.5 beside 12% may be 50%.
    others = [column.units[""]] if "%" in units and "" in column.units and not column.wants else []
    if strays := column.shown(column.shapes - _NUMBERS):
        column.refuse(strays, "holds numbers, and also {}", strays=True)
    elif len(mixed := [*units.values(), *others]) > 1 and not (column.is_new and column.wants):
        column.refuse(mixed, "mixes units: {}")
