"""Numbers as people write them: `-1,596.03`, `(1.596,03 €)`, `12%`, `1e-5` or `88.7 bhp`.

The patterns mean the same in Python, PostgreSQL and DuckDB. A per cent sign, currency or unit is
dropped and scales nothing, so a column is one quantity only if its values have the same `unit`.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass
from enum import IntEnum

_SPACE = "[ \xa0\u202f\u2009]"
_MINUS = "[-\u2212\u2013]"
_SIGN = f"(?:[+]|{_MINUS})"
_APOSTROPHE = "['\u2019]"
_SYMBOL = "(?:(?:US|CA|AU|NZ|HK|R)?[$]|[€£¥₹₩₽₺₪฿\uffe5])"
_CODE = "(?:USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|BRL|SEK|NOK|DKK|PLN)"
_BEFORE = f"(?:{_SYMBOL}{_SPACE}*|{_CODE}{_SPACE}+|%)"
_AFTER = f"(?:{_SYMBOL}|{_CODE}|%)"
_LETTERS = "A-Za-z°µ²³"
_UNIT = f"(?:{_AFTER}|[{_LETTERS}][{_LETTERS}/]*[23]?[.]?)"
# With these two bounds, no number is too large or too small for a float8.
_EXPONENT = "(?:[eE][-+]?[01]?[0-9]?[0-9])?"
_MOST_CHARACTERS = 100

_DIGITS = f"[.,]?[0-9](?:[0-9.,]|{_SPACE}|{_APOSTROPHE})*{_EXPONENT}"
_NEGATIVE = f"^[^0-9]*(?:[(]|{_MINUS})|{_MINUS}{_SPACE}*$"
_NO_UNIT = f"{_DIGITS}|{_SIGN}|{_SPACE}|[()]"


class Reading(IntEnum):
    """The decimal marks under which a text is a number."""

    NEITHER = 0
    POINT = 1
    COMMA = 2
    AMBIGUOUS = 3
    """Both, with different values: `1,234`."""
    EITHER = 4
    """Both, with the same value: `1234`."""


def decimal_mark(readings: Collection[Reading]) -> str | None:
    """For a column whose values have these readings. None if they conflict or leave it open."""
    point, comma = Reading.POINT in readings, Reading.COMMA in readings
    if point != comma:
        return "." if point else ","
    return None if point or Reading.AMBIGUOUS in readings else "."


def pattern(mark: str, units: bool = False) -> str:
    """Matches a whole text that is a number with this decimal mark. `units` admits `5 kg`."""
    gaps = ("[.]" if mark == "," else ",", _SPACE, _APOSTROPHE)
    wholes = ["[0-9]+", *(f"[1-9][0-9]?[0-9]?(?:{gap}[0-9]{{3}})+" for gap in gaps)]
    if mark == ".":
        wholes.append("[1-9][0-9]?(?:,[0-9][0-9])+,[0-9]{3}")  # India's 12,34,567
    digits = f"(?:(?:{'|'.join(wholes)})(?:[{mark}][0-9]*)?|[{mark}][0-9]+){_EXPONENT}"
    after = f"(?:{_SPACE}*{_UNIT if units else _AFTER})?"
    forms = (
        f"(?:{_SIGN}?{_BEFORE}?|{_BEFORE}{_SIGN}){digits}{after}",
        f"(?:[(]{_BEFORE}?|{_BEFORE}[(]){digits}{after}[)]",
        f"{_BEFORE}?{digits}{_MINUS}",
    )
    return f"^{_SPACE}*(?:{'|'.join(forms)}){_SPACE}*$"


def reading(text: str, units: bool = False) -> Reading:
    fits = len(text) <= _MOST_CHARACTERS
    point, comma = (fits and bool(re.fullmatch(pattern(mark, units), text)) for mark in ".,")
    if point and comma and not re.search("[.,][0-9]", text):
        return Reading.EITHER
    return Reading(point + 2 * comma)


def unit(text: str) -> str:
    """A number's currency, per cent sign or unit. Empty if it has none."""
    return re.sub(_NO_UNIT, "", text)


def is_currency(text: str) -> bool:
    return bool(re.fullmatch(f"{_SYMBOL}|{_CODE}", text))


@dataclass(frozen=True)
class Dialect:
    """Writes SQL around `text`, an expression that it may repeat."""

    literal: str
    backslash: str
    code_point: str
    is_match: str
    first_match: str

    def reading(self, text: str, units: bool = False) -> str:
        """The value of a `Reading`."""
        point, comma = (self.is_number(text, mark, units) for mark in ".,")
        return (
            f"CASE WHEN {point} THEN CASE WHEN NOT {comma} THEN {Reading.POINT}"
            f" WHEN {self._has(text, '[.,][0-9]')} THEN {Reading.AMBIGUOUS}"
            f" ELSE {Reading.EITHER} END"
            f" WHEN {comma} THEN {Reading.COMMA} ELSE {Reading.NEITHER} END"
        )

    def is_number(self, text: str, mark: str, units: bool = False) -> str:
        return f"(length({text}) <= {_MOST_CHARACTERS} AND {self._has(text, pattern(mark, units))})"

    def number(self, text: str, mark: str, units: bool = False) -> str:
        """A float8, or NULL for a text that is no such number. It never fails."""
        return (
            f"CAST(CASE WHEN {self.is_number(text, mark, units)}"
            f" THEN {self.plain(text, mark)} END AS float8)"
        )

    def usual(self, text: str, mark: str) -> tuple[str, str]:
        """A test for the commonest forms, such as `$1,163.74`, and a far quicker `plain`."""
        gap = "[.]" if mark == "," else ","
        whole = f"(?:[0-9]{{1,15}}|[1-9][0-9]?[0-9]?(?:{gap}[0-9]{{3}}){{1,4}})"
        form = f"^-?[$€£]?{whole}(?:[{mark}][0-9]{{1,15}})?(?: ?[$€£%])?$"
        digits = self._without(text, f"[^-0-9{mark}]+")
        return self._has(text, form), f"replace({digits}, ',', '.')"

    def plain(self, text: str, mark: str) -> str:
        """A text that is such a number, rewritten like `-1596.03` with all of its digits."""
        digits = self.first_match.format(text, self._constant(_DIGITS))
        digits = self._without(digits, f"[^-+0-9eE{mark}]")
        sign = f"CASE WHEN {self._has(text, _NEGATIVE)} THEN '-' ELSE '' END"
        return f"({sign} || replace({digits}, ',', '.'))"

    def unit(self, text: str) -> str:
        return self._without(text, _NO_UNIT)

    def _has(self, text: str, regex: str) -> str:
        return self.is_match.format(text, self._constant(regex))

    def _without(self, text: str, regex: str) -> str:
        return f"regexp_replace({text}, {self._constant(regex)}, '', 'g')"

    def _constant(self, regex: str) -> str:
        """In ASCII, for any server encoding, and with no quote or % for a driver to take up."""

        def escaped(match: re.Match[str]) -> str:
            return self.backslash + self.code_point.format(ord(match[0]))

        return self.literal.format(re.sub("[^ -~]|['%]", escaped, regex))


# The collation "C", because a column's own may be one that regular expressions refuse.
POSTGRESQL = Dialect(
    literal="(E'{}' COLLATE \"C\")",
    backslash="\\\\",
    code_point="u{:04x}",
    is_match="({}) ~ {}",
    first_match="substring({}, {})",
)
DUCKDB = Dialect(
    literal="'{}'",
    backslash="\\",
    code_point="x{{{:x}}}",
    is_match="regexp_matches({}, {})",
    first_match="regexp_extract({}, {})",
)
