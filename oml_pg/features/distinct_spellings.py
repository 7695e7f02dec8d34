"""Where case carries meaning, as in the genotypes AA, Aa and aa, or the units mW and MW."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence

from oml_pg.db.connection import Connection
from oml_pg.features.formats import SPACES, trimmed
from oml_pg.frame.plan import Rows, raw, render

_LEAST_ROWS = 5
_LEAST_SHARE = 0.01  # Of the target's variance.
_LOG_ODDS = 7  # Chance alone passes less than once in e ** 7.
_COMMON, _ALIKE = 0.1, 1 / 3  # Of the rows of the commonest spelling.
_MANY_LETTERS = 5


def differ_in_target(
    connection: Connection, rows: Rows, level: str, target: str, has_classes: bool
) -> bool:
    """Whether the spellings of a feature's levels have clearly different targets."""
    pairs = rows.select(raw(trimmed(level)).label("spelling"), raw(target).label("y"))
    # A class counts as an indicator of its own. Ranks keep a few large targets from deciding.
    scored = "y, 1::float8" if has_classes else "0, percent_rank() OVER (ORDER BY y)"
    cells = connection.execute(
        "SELECT * FROM (SELECT spelling, part, sum(count(*)) OVER (PARTITION BY spelling)::int8"
        f" AS n, sum(score), sum(score * score) FROM (SELECT spelling, {scored}"
        f" FROM ({render(pairs)}) AS pairs WHERE spelling IS NOT NULL) AS scored (spelling, part,"
        f" score) GROUP BY 1, 2) AS cells WHERE n >= {_LEAST_ROWS}"
    ).fetchall()
    sizes, squares = dict[str, int](), defaultdict[str, float](float)
    totals, levels = defaultdict[str, dict[float, float]](dict), defaultdict[str, set[str]](set)
    for spelling, part, n, total, of_squares in cells:
        sizes[spelling], totals[spelling][part] = n, total
        squares[spelling] += of_squares
        levels[spelling.lower()].add(spelling)

    def spread(spellings: Collection[str]) -> float:
        """The sum of squares around their common mean."""
        sums = defaultdict[float, float](float)
        for spelling in spellings:
            for part, total in totals[spelling].items():
                sums[part] += total
        of_mean = sum(total**2 for total in sums.values()) / sum(map(sizes.__getitem__, spellings))
        return sum(map(squares.__getitem__, spellings)) - of_mean

    explained, chi_squared, freedom = 0.0, 0.0, 0
    for level_spellings in levels.values():
        if len(level_spellings) > 1 and (merged := spread(level_spellings)) > 1e-6:
            between = merged - sum(spread([spelling]) for spelling in level_spellings)
            explained += between
            chi_squared += between / merged * (sum(map(sizes.__getitem__, level_spellings)) - 1)
            freedom += len(level_spellings) - 1
    # Laurent and Massart's bound on the tail of a chi-squared variable.
    by_chance = freedom + 2 * math.sqrt(freedom * _LOG_ODDS) + 2 * _LOG_ODDS
    return chi_squared > by_chance and explained > _LEAST_SHARE * spread(sizes)


def apart_by_case(classes: Sequence[Mapping[str, int]]) -> list[dict[str, int]]:
    """Splits each class whose cases are different labels. A class has its rows by spelling."""
    cases = list(map(_cases, classes))
    n_letters = sum(len(min(one)) == 1 and len(_common(one, _ALIKE)) == 2 for one in cases)
    apart = []
    for spellings, own in zip(classes, cases, strict=True):
        common = _common(own, _COMMON)
        is_letter = n_letters >= _MANY_LETTERS and len(min(own)) == 1
        if is_letter or (len(common) > 1 and (len(classes) == 1 or _are_symbols(common))):
            for case in sorted(own):
                apart.append({s: n for s, n in spellings.items() if s.strip(SPACES) == case})
        else:
            apart.append(dict(spellings))
    return apart


def _cases(spellings: Mapping[str, int]) -> Counter[str]:
    cases = Counter[str]()
    for spelling, n_rows in spellings.items():
        cases[spelling.strip(SPACES)] += n_rows
    return cases


def _common(cases: Mapping[str, int], share: float) -> list[str]:
    least = max(_LEAST_ROWS, share * max(cases.values()))
    return [case for case, n_rows in cases.items() if n_rows >= least]


def _are_symbols(cases: Sequence[str]) -> bool:
    """mW beside MW, Aa beside AA, or mPa beside MPa. iPhone beside IPHONE is one word."""
    odd = [
        case
        for case in cases
        if case not in (case.lower(), case.upper(), case.capitalize(), case.title())
        or (re.fullmatch(r"(?i)(.)\1", case) and case.istitle())
    ]
    return len(odd) > 1 or any(sum(map(str.isalpha, case)) <= 2 for case in odd)
