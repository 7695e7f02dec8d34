"""Which texts are one level of a category.

SQL trims a text and lowers its ASCII letters, which is alike in every locale. Other letters and
lost zeros are met by giving a level several keys.
"""

import re
import string
from collections import Counter
from collections.abc import Sequence

_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
# Their other case is missing from some of the encodings that have them.
_ONE_CASE = frozenset("µÿİƒ")
_NUMERAL = re.compile(r"(-?)0*([0-9]+)(?:(\.[0-9]*[1-9])0*|\.0*)?")
_MOST_DIGITS = 15  # That a float8 keeps.


def caseless_codes(levels: Sequence[str]) -> dict[str, int]:
    """The code of each key, from 1. A level's own key comes before those of other spellings."""
    codes = {key_of(level): code for code, level in enumerate(levels, 1)}
    for code, level in enumerate(levels, 1):
        for key in _other_cases(level):
            codes.setdefault(key, code)
    for code, numeral in enumerate(numerals_of(levels) or (), 1):
        codes.setdefault(numeral or key_of(levels[code - 1]), code)
    return codes


def key_of(level: str) -> str:
    return level.translate(_ASCII_LOWER)


def merged(counts: Sequence[tuple[str, int]]) -> list[tuple[str, int]]:
    """Levels that differ in the case of letters beyond ASCII, under the commonest spelling."""
    leaders: dict[str, str] = {}
    totals = Counter[str]()
    for level, n in counts:
        leader = leaders.get(key_of(level), level)
        totals[leader] += n
        if leader == level:
            for key in _other_cases(level):
                leaders.setdefault(key, level)
    return sorted(totals.items(), key=lambda pair: (-pair[1], pair[0].encode()))


def numerals_of(levels: Sequence[str]) -> list[str | None] | None:
    """Each level as a numeric column would print it, or None for a word such as "unknown".

    None altogether if numbers could not tell the levels apart.
    """
    numerals: list[str | None] = []
    for level in levels:
        match = _NUMERAL.fullmatch(level)
        if not match and re.search("[0-9]", level):
            return None
        numerals.append("".join(match.groups("")) if match else None)
    found = list(filter(None, numerals))
    are_most = 2 * len(found) >= len(levels) > 0
    are_apart = len(set(found)) == len(found) and all(len(one) <= _MOST_DIGITS for one in found)
    return numerals if are_most and are_apart else None


def _other_cases(level: str) -> list[str]:
    if level.isascii() or _ONE_CASE.intersection(level):
        return []
    cases = level.lower(), level.upper(), level.title(), level.capitalize()
    return [key_of(spelling) for spelling in cases]
