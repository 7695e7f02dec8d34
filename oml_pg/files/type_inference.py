"""Counts the shapes of each column's values over the whole file, with some examples of each."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from oml_pg.errors import Message, Term, setting
from oml_pg.files.engine import Engine, constant
from oml_pg.written_numbers import DUCKDB

MISSING_MARKS = ("NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", r"\N")
MOST_EXAMPLES = 6
_WHOLE = r"(0|[1-9]\d{0,14})"  # Any 15 digits survive in a float8.
_MOMENT = r"\d{4}-\d\d-\d\d[ T]\d\d?:\d\d(:\d\d(\.\d+)?)?"
_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-zA-Z]{0,6}"
_YEAR, _HOUR = r"\d\d(\d\d)?", r"([01]?\d|2[0-3])"
_POWER = r"([eE][-+]?\d+)?"
_ERROR = (
    r"#(N/[AD]|NV|[¡¿]?(DIV/0|VALUE|VALEUR|VALOR|WERT|REF|BEZUG|NAME|NOM|NOMBRE|NUM|ZAHL|NULL"
    r"|SPILL|CALC|FIELD|BLOCKED|CONNECT|BUSY|UNKNOWN|ERROR)[!?]|GETTING_DATA)|Err:5\d\d"
)
TIME_OF_DAY = r"[ T,]+\d\d?[:.]\d\d.*"


def _test(pattern: str, hint: str = "true", check: str = "true") -> str:
    """Of a value `v`. The pattern implies `hint`, which is far cheaper to test."""
    return f"{hint} AND regexp_full_match(v, {constant(pattern)}) AND {check}"


def _fits_a_float(fraction: str) -> str:
    """Whether a float8 keeps the last digit of `v`. If not, the shape is a long one."""
    digits = f"rtrim(ltrim({fraction}, '+'), '0')"
    places = f"least(strlen({digits}) - strpos({digits}, '.'), 400)::INTEGER"
    number = f"TRY_CAST({fraction} AS DOUBLE)"
    return (
        # Programs write most long fractions as a float's shortest text, which is quick to tell.
        f"CASE WHEN strlen(v) <= 16 THEN true WHEN {number}::VARCHAR = {fraction} THEN true"
        f" ELSE 'e' IN lower(v) OR printf('%.*f', {places}, {number}) = rtrim({digits}, '.') END"
    )


class Shape(StrEnum):
    """Each is its SQL test, in the order of testing. 007 is a CODE, and A17 a LABEL."""

    WHOLE = _test(r"[-+]?(0|[1-9]\d{0,5})|-?[1-9]\d{0,14}", "strlen(v) <= 16")
    POINT_OR_GROUP = _test(r"[-+]?[1-9]\d{0,2}\.\d{3}", "strlen(v) <= 8 AND v LIKE '%.___'")
    POINT = _test(rf"[-+]?({_WHOLE}\.\d*|\.\d+){_POWER}", check=_fits_a_float("v"))
    GIVEN_DATE = "false"
    DAY = _test(r"\d{4}-\d\d-\d\d", "strlen(v) = 10", "TRY_CAST(v AS DATE) IS NOT NULL")
    MOMENT = _test(_MOMENT, check="TRY_CAST(v AS TIMESTAMP) IS NOT NULL")
    ZONED = _test(rf"{_MOMENT} ?(Z|UTC|[-+]\d\d(:?\d\d)?)")
    MISSING = f"v IN {constant(MISSING_MARKS)}"
    ERROR = _test(_ERROR, "(v LIKE '#%' OR v LIKE 'Err:%')")
    FLAG = _test("(?i)true|false", "strlen(v) BETWEEN 4 AND 5")
    INFINITE = _test("(?i)[-+]?inf(inity)?", "strlen(v) <= 9")
    WORD = _test(r"[^\d\x{ff10}-\x{ff19}]*")
    COMMA_OR_GROUP = _test(r"[-+]?[1-9]\d{0,2},\d{3}")
    COMMA_OR_LIST = _test(r"[1-9]\d{0,6},[1-9]\d{0,6}")
    COMMA = _test(rf"[-+]?{_WHOLE}?,\d+{_POWER}", check=_fits_a_float("replace(v, ',', '.')"))
    LONG = _test(r"-?[1-9]\d{15,}", check="TRY_CAST(v AS BIGINT) IS NOT NULL")
    HUGE = _test(r"-?[1-9]\d{15,}")
    LONG_POINT = _test(r"[-+]?((0|[1-9]\d*)\.\d*|\.\d+)")
    LONG_COMMA = _test(r"[-+]?(0|[1-9]\d*)?,\d+")
    EXPONENT = _test(rf"[-+]?{_WHOLE}[eE][-+]?\d{{1,3}}")
    CLOCK = _test(rf"{_HOUR}:[0-5]\d(:[0-5]\d(\.\d+)?)?")
    DOTTED_CLOCK = _test(rf"{_HOUR}\.(00|3[2-9]|[45]\d)\.[0-5]\d")
    CLOCK_OR_DATE = _test(rf"{_HOUR}\.[0-5]\d\.[0-5]\d")
    OTHER_DATE = _test(
        rf"(\d\d?/\d\d?/{_YEAR}|\d\d?-\d\d?-{_YEAR}|\d\d?\.\d\d?\.\d{{4}}|\d\d\.\d\d\.\d\d"
        rf"|\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[- /]{_MONTH}[- /]{_YEAR}|{_MONTH} \d\d?,? \d{{4}})"
        rf"({TIME_OF_DAY})?"
    )
    CODE = _test(r"0\d[\d., ]*|\+\d[\d ]{6,}")
    FULL_WIDTH = _test(r"-?[0-9\x{ff10}-\x{ff19}]+([.\x{ff0e}][0-9\x{ff10}-\x{ff19}]+)?")
    # The rest are told by their `written_numbers.Reading`, as $1,596.03 is.
    LABEL, WRITTEN_POINT, WRITTEN_COMMA, WRITTEN_GROUP, WRITTEN_WHOLE = "01234"


_SHAPES = list(Shape)
_POINT, _LABEL = _SHAPES.index(Shape.POINT), _SHAPES.index(Shape.LABEL)
_KINDS = re.compile(
    r"(?:(?P<number>int\d|float\d|numeric)|(?P<date>date|timestamp|timestamptz)"
    r"|(?P<text>text|varchar|char|bpchar|citext))\b"
)


@dataclass
class Column:
    name: str
    cell: str
    """SQL for the cell's text."""
    declared: str
    is_new: bool
    """Whether its table is yet to be made, so that `dbtypes` can give it a type."""
    usual_mark: str | None
    """The decimal mark that the kind of file suggests, or that a sheet's true numbers have."""
    has_true_numbers: bool
    value: str = ""
    """SQL for its text as PostgreSQL will read it."""
    counts: dict[Shape, int] = field(default_factory=dict)
    examples: dict[Shape, list[str]] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    """An example of each currency or per cent sign, to which (5) and 5- add their ( or -."""
    notes: list[str] = field(default_factory=list)
    problem: tuple[list[str], str, Message] | None = None
    """The values to look for, the cause and the remedy."""

    @property
    def wants(self) -> str:
        """`number`, `date`, `text`, or else the declared type."""
        return (kind.lastgroup if (kind := _KINDS.match(self.declared)) else None) or self.declared

    @property
    def shapes(self) -> set[Shape]:
        return self.counts.keys() - {Shape.MISSING, Shape.ERROR}

    def is_mostly(self, shapes: set[Shape]) -> bool:
        return sum(self.counts[s] * (1 if s in shapes else -1) for s in self.shapes) > 0

    def shown(self, shapes: set[Shape]) -> list[str]:
        return [v for s in reversed(_SHAPES) if s in shapes for v in self.examples.get(s, ())]

    def leave_out_gaps(self) -> None:
        if Shape.MISSING in self.counts:
            self.value = unless(f"{self.value} IN {constant(MISSING_MARKS)}", self.value)
        if Shape.ERROR in self.counts and not (self.is_new and self.declared == "text"):
            is_error = f"regexp_full_match({self.cell}, {constant(_ERROR)})"
            self.cell, self.value = unless(is_error, self.cell), unless(is_error, self.value)
            errors, count = ", ".join(self.examples[Shape.ERROR]), self.counts[Shape.ERROR]
            self.notes.append(f"spreadsheet errors ({errors}) are NULL, {count:,} in all")

    def refuse(self, values: list[str], cause: str, *terms: Term, strays: bool = False) -> None:
        """`cause` has {} for the values, and `terms` are settings that settle it."""
        choices = [*terms, *[setting("dbtypes", {self.name: "text"})] * self.is_new]
        if strays and len(values) < MOST_EXAMPLES:
            # A value with digits may well mean something, so dropping it comes second.
            choices.insert(bool(re.search(r"[^\D0]", "".join(values))), setting("null", values))
        remedy = Message("Pass {}." if choices else "Correct it.", Message.joined(" or ", choices))
        self.problem = values[:MOST_EXAMPLES], cause, remedy


def unless(condition: str, value: str) -> str:
    return f"CASE WHEN NOT ({condition}) THEN {value} END"


def count_shapes(
    engine: Engine, source: str, columns: list[Column], dates: list[str], written: bool = False
) -> None:
    """All columns go through one expression, as compiling the patterns for each would be slow."""
    reading = DUCKDB.reading("v") if written else "0"
    sign = f"if(shape > {_LABEL}, {DUCKDB.unit('v')} || regexp_extract(v, '[(]|-$'), '')"
    found = engine.query(
        f"SELECT place, {_shape_of_v(dates, reading)} AS shape, {sign if written else 'NULL'},"
        f" count(*), coalesce(approx_top_k(v, {MOST_EXAMPLES}) FILTER (shape > {_POINT}),"
        f" [any_value(v)]) FROM (SELECT unnest({constant(range(len(columns)))}) AS place,"
        f" unnest([{', '.join(column.value for column in columns)}]) AS v FROM {source})"
        " WHERE v IS NOT NULL GROUP BY ALL ORDER BY ALL"
    )
    for column in columns:
        column.counts, column.examples, column.units = {}, {}, {}
    for place, number, its_sign, count, examples in found:
        column, shape = columns[place], _SHAPES[number]
        column.counts[shape], column.examples[shape] = column.counts.get(shape, 0) + count, examples
        if shape in column.shapes:
            column.units.setdefault(its_sign or "", examples[0])


def _shape_of_v(date_formats: Sequence[str], reading: str) -> str:
    """The first test that passes decides. Their order spares common values most of them."""
    tests = {shape: shape.value for shape in _SHAPES[:_LABEL]}
    if date_formats:
        tests[Shape.GIVEN_DATE] = f"try_strptime(v, {constant(date_formats)}) IS NOT NULL"

    def case(shapes: Collection[Shape]) -> str:
        whens = " ".join(f"WHEN {tests[s]} THEN {n}" for n, s in enumerate(tests) if s in shapes)
        return f"CASE {whens} ELSE {_LABEL} + {reading} END"

    words = {Shape.MISSING, Shape.ERROR, Shape.GIVEN_DATE, Shape.FLAG, Shape.INFINITE, Shape.WORD}
    return (
        f"CASE WHEN v >= 'A' AND v < '{{' THEN {case(words | {Shape.OTHER_DATE})}"
        f" WHEN '.' NOT IN v THEN {case(tests.keys() - {Shape.POINT_OR_GROUP, Shape.POINT})}"
        f" ELSE {case(tests.keys() - {Shape.WHOLE})} END"
    )
