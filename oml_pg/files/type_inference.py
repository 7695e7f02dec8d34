"""Counts the shapes of each column's values over the whole file, with an example of each.

The sniffer reads only a sample. Given these examples as that sample, it misses nothing that
comes late in the file, and its answer can be held against every value.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum, auto

from oml_pg.files.engine import Engine, constant

MISSING_MARKS = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", r"\N")


class Shape(IntEnum):
    """In the order of testing. 1.234 is POINT_OR_GROUP, 007 a CODE, and A17 a LABEL."""

    WHOLE = auto()
    POINT_OR_GROUP = auto()
    POINT = auto()
    GIVEN_DATE = auto()
    DAY = auto()
    MOMENT = auto()
    ZONED = auto()
    MISSING = auto()
    FLAG = auto()
    INFINITE = auto()
    WORD = auto()
    COMMA_OR_GROUP = auto()
    COMMA = auto()
    LONG = auto()
    HUGE = auto()
    LONG_POINT = auto()
    LONG_COMMA = auto()
    EXPONENT = auto()
    CLOCK = auto()
    OTHER_DATE = auto()
    CODE = auto()
    OTHER_NUMBER = auto()
    LABEL = auto()


# Any 15 digits survive in a float8.
_WHOLE = r"(0|[1-9]\d{0,14})"
_DAY = r"\d{4}-\d\d-\d\d"
_MOMENT = rf"{_DAY}[ T]\d\d?:\d\d(:\d\d(\.\d+)?)?"
_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-zA-Z]{0,6}"
_YEAR = r"\d\d(\d\d)?"
_DIGITS = r"[0-9\x{ff10}-\x{ff19}]"
_GAP = r"[.,'\x{2019} \x{a0}\x{202f}]"
_SIGN = r"[-+(\x{2212}\x{2013}]?"
_UNIT = r"[ \x{a0}]?[%$€£¥₹]?[ \x{a0}]?"
TIME_OF_DAY = r"[ T,]+\d\d?:\d\d.*"

_WITH_POINTS = (Shape.POINT_OR_GROUP, Shape.POINT)
_PATTERNS = {
    Shape.WHOLE: r"[-+]?(0|[1-9]\d{0,5})|-?[1-9]\d{0,14}",
    Shape.POINT_OR_GROUP: r"[-+]?[1-9]\d{0,2}\.\d{3}",
    Shape.POINT: rf"[-+]?({_WHOLE}\.\d*|\.\d+)([eE][-+]?\d+)?",
    Shape.FLAG: "(?i)true|false",
    Shape.INFINITE: "(?i)[-+]?inf(inity)?",
    Shape.WORD: r"[^0-9\x{ff10}-\x{ff19}]*|#DIV/0!",
    Shape.DAY: _DAY,
    Shape.MOMENT: _MOMENT,
    Shape.ZONED: rf"{_MOMENT} ?(Z|UTC|[-+]\d\d(:?\d\d)?)",
    Shape.COMMA_OR_GROUP: r"[-+]?[1-9]\d{0,2},\d{3}",
    Shape.COMMA: rf"[-+]?{_WHOLE}?,\d+([eE][-+]?\d+)?",
    Shape.HUGE: r"-?[1-9]\d{15,}",
    Shape.LONG_POINT: r"[-+]?((0|[1-9]\d*)\.\d*|\.\d+)",
    Shape.LONG_COMMA: r"[-+]?(0|[1-9]\d*)?,\d+",
    Shape.EXPONENT: rf"[-+]?{_WHOLE}[eE][-+]?\d{{1,3}}",
    Shape.CLOCK: r"([01]?\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d+)?)?",
    Shape.OTHER_DATE: (
        rf"(\d\d?/\d\d?/{_YEAR}|\d\d?-\d\d?-{_YEAR}|\d\d?\.\d\d?\.\d{{4}}|\d\d\.\d\d\.\d\d"
        rf"|\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[- /]{_MONTH}[- /]{_YEAR}|{_MONTH} \d\d?,? \d{{4}})"
        rf"({TIME_OF_DAY})?"
    ),
    Shape.CODE: r"0\d[\d., ]*|\+\d[\d ]{6,}",
    Shape.OTHER_NUMBER: (
        rf"{_SIGN}{_UNIT}{_SIGN}({_DIGITS}+|\d{{1,3}}({_GAP}\d\d)*({_GAP}\d{{3}})+)"
        rf"([.,\x{{ff0e}}]{_DIGITS}+)?{_UNIT}[-)]?"
    ),
}
# What each pattern implies, and is far cheaper to test.
_HINTS = {
    Shape.WHOLE: "strlen(v) <= 16",
    Shape.POINT_OR_GROUP: "strlen(v) <= 8 AND v LIKE '%.___'",
    Shape.DAY: "strlen(v) = 10",
    Shape.FLAG: "strlen(v) BETWEEN 4 AND 5",
    Shape.INFINITE: "strlen(v) <= 9",
}


@dataclass
class ShapeCounts:
    counts: dict[Shape, int] = field(default_factory=dict)
    examples: dict[Shape, str] = field(default_factory=dict)

    @property
    def shapes(self) -> set[Shape]:
        return self.counts.keys() - {Shape.MISSING}

    def is_mostly(self, shapes: set[Shape]) -> bool:
        inside = sum(self.counts[shape] for shape in self.shapes & shapes)
        return inside > sum(self.counts[shape] for shape in self.shapes - shapes)

    def example(self, shapes: set[Shape]) -> str:
        return self.examples[max(self.shapes & shapes)]


def count_shapes(
    engine: Engine, source: str, values: Sequence[str], date_formats: Sequence[str]
) -> list[ShapeCounts]:
    """All columns go through one expression, as compiling the patterns for each would be slow."""
    found = engine.query(
        f"SELECT place, {_shape_of_v(date_formats)} AS shape, count(*), any_value(v)"
        f" FROM (SELECT unnest({constant(range(len(values)))}) AS place,"
        f" unnest([{', '.join(values)}]) AS v FROM {source}) WHERE v IS NOT NULL GROUP BY ALL"
    )
    columns = [ShapeCounts() for _ in values]
    for place, shape, count, example in found:
        columns[place].counts[Shape(shape)] = count
        columns[place].examples[Shape(shape)] = example
    return columns


def _shape_of_v(date_formats: Sequence[str]) -> str:
    """The first test that passes decides. Their order spares common values most of them."""
    tests = {shape: f"regexp_full_match(v, {constant(p)})" for shape, p in _PATTERNS.items()}
    tests |= {shape: f"{hint} AND {tests[shape]}" for shape, hint in _HINTS.items()}
    tests[Shape.MISSING] = f"v IN {constant(MISSING_MARKS)}"
    tests[Shape.LONG] = f"{tests[Shape.HUGE]} AND TRY_CAST(v AS BIGINT) IS NOT NULL"
    tests[Shape.POINT] += f" AND {_fits_a_float('v')}"
    tests[Shape.COMMA] += " AND " + _fits_a_float("replace(v, ',', '.')")
    if date_formats:
        tests[Shape.GIVEN_DATE] = f"try_strptime(v, {constant(date_formats)}) IS NOT NULL"

    def case(*shapes: Shape) -> str:
        whens = " ".join(f"WHEN {tests[s]} THEN {s.value}" for s in shapes if s in tests)
        return f"CASE {whens} ELSE {Shape.LABEL.value} END"

    words = Shape.MISSING, Shape.GIVEN_DATE, Shape.FLAG, Shape.INFINITE, Shape.WORD
    return (
        f"CASE WHEN v >= 'A' AND v < '{{' THEN {case(*words, Shape.OTHER_DATE)}"
        f" WHEN '.' NOT IN v THEN {case(*(s for s in Shape if s not in _WITH_POINTS))}"
        f" ELSE {case(*(s for s in Shape if s is not Shape.WHOLE))} END"
    )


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


def unless_missing(value: str, counted: ShapeCounts) -> str:
    if Shape.MISSING not in counted.counts:
        return value
    return f"CASE WHEN {value} NOT IN {constant(MISSING_MARKS)} THEN {value} END"
