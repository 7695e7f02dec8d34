"""Tells from a sample of a column's values whether they are numbers, dates or times."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import pairwise
from statistics import median

from oml_pg import written_numbers
from oml_pg.db.connection import Connection
from oml_pg.features.candidates import is_named_like_an_id
from oml_pg.features.formats import DAY_IS_FIRST, MARKS, POWERS, TICKS, Format, trimmed
from oml_pg.features.profiling import aggregate
from oml_pg.features.relational.schema import words_of
from oml_pg.features.written_times import CLOCK, HAS_CLOCK, HAS_ZONE, moment_pattern
from oml_pg.frame.canonical import as_text
from oml_pg.frame.plan import Column, Rows
from oml_pg.frame.types import Kind
from oml_pg.written_numbers import Reading

SAMPLED_VALUES = 1000
_SAMPLED_BYTES = 100
_MOST, _NEARLY_ALL = 0.9, 0.98
_FEW_WORDS, _MOST_UNITS, _VALUES_OF_A_UNIT = 5, 12, 10
_MOST_DIGITS = 15
_EPOCH_SECONDS = 631_152_000, 2_524_608_000  # The years 1990 to 2049.
_RECENT_SECONDS = 978_307_200, 2_208_988_800  # 2001 to 2039.
_NAMED_SECONDS = 100_000_000, 4_102_444_800  # 1973 to 2099.
_DAY = 86_400
_FEW_YEARS = 6 * 366 * _DAY
_YYYYMMDD = re.compile("(19|20)[0-9][0-9](0[1-9]|1[0-2])(0[1-9]|[12][0-9]|3[01])|99991231")
TIME_WORDS = frozenset(
    {"time", "date", "datetime", "timestamp", "stamp", "epoch", "unixtime", "ts"}
)
_EVENT_WORDS, _LAST_WORDS = {"created", "updated", "modified"}, {"at", "on"}
_DURATION_NAME = re.compile("(?i)duration|elapsed|latency|spent|(run|up|cpu|wait|response)_?time")
_NO_TIME_NAME = re.compile(
    r"phone|mobile|amount|price|revenue|bytes"
    r"|\b(msisdn|tel|fax|ssn|population|total|count|sales|cost|size)\b|\b(code|no|number)$"
)

Values = dict[str, int]
"""Distinct values as text, without outer spaces, each with its number of rows."""


@dataclass(frozen=True)
class Numbers:
    """How a text column writes its numbers. `format.sql(column.sql)` reads them."""

    format: Format
    units: frozenset[str]
    """The currencies, per cent signs and units. The empty one stands for a bare number."""
    are_digits: bool
    """Whether all are bare whole numbers, as codes are."""
    is_mark_guessed: bool
    """Whether each value fits both decimal marks, as `1,234` does."""

    @property
    def are_abbreviated(self) -> bool:
        """Whether they are one quantity, as `€950`, `€1.2K` and `€3.5M` are. `5 m` is a length."""
        split = [re.fullmatch(f"(.*?)({'|'.join(POWERS)}|)", unit) for unit in self.units]
        currencies = {match[1] for match in split if match} - {""}
        endings = {match[2] for match in split if match}
        if currencies:
            is_money = written_numbers.is_currency(min(currencies).upper())
            return len(currencies) == 1 and is_money and any(endings)
        return len(endings) > 1 and "k" in endings


@dataclass(frozen=True)
class Times:
    format: Format
    has_clock: bool
    is_order_guessed: bool = False
    """Whether each value fits both orders of day and month."""


def sample_values(connection: Connection, rows: Rows, columns: Sequence[Column]) -> list[Values]:
    """Of text or numbers. Every row is read, so give it a sample."""
    # A long text is neither, and its hash stands for it.
    calls = [
        f"oml.sample_values(array_agg(CASE WHEN octet_length({text}) <= {_SAMPLED_BYTES}"
        f" THEN {text} ELSE '0#' || hashtextextended({text}, 0) END), {SAMPLED_VALUES})"
        for text in (trimmed(as_text(*column.value)) for column in columns)
    ]
    return [dict(found) for found in aggregate(connection, rows, calls)]


def numbers_in(connection: Connection, rows: Rows, column: Column) -> Numbers | None:
    """None unless the column is text that holds numbers, apart from a few stray values."""
    if column.type.kind is not Kind.TEXT:
        return None
    return as_numbers(sample_values(connection, rows, [column])[0])


def as_numbers(values: Values) -> Numbers | None:
    if not (written := _with_digits(values)):
        return None
    readings = {text: written_numbers.reading(text, units=True) for text in written}
    counts = Counter(readings.values())
    comma = counts[Reading.COMMA] > counts[Reading.POINT]
    is_guessed = written_numbers.decimal_mark(counts) is None
    if is_guessed := is_guessed and counts[Reading.COMMA] == counts[Reading.POINT]:
        comma = _suggest_comma(readings)
    unread = (Reading.NEITHER, Reading.POINT if comma else Reading.COMMA)
    read = [text for text in written if readings[text] not in unread]
    if _share(written, set(read).__contains__) < _MOST:
        return None
    units = frozenset(written_numbers.unit(text).lower() for text in read)
    # Such as 1st, 2nd and 3rd, or a serial number that ends in letters.
    if len(units) > max(1, min(_MOST_UNITS, len(read) // _VALUES_OF_A_UNIT)):
        return None
    are_digits = all(map(str.isdigit, read))
    if are_digits and median(map(len, read)) > _MOST_DIGITS:
        return None
    return Numbers(list(MARKS)[comma], units, are_digits, is_guessed)


def _suggest_comma(readings: dict[str, Reading]) -> bool:
    """Beside 950, 1.234 is over a thousand. Beside 2 it is not."""
    open_ones = [text for text in readings if readings[text] is Reading.AMBIGUOUS]
    whole = [re.sub("[^0-9]", "", text) for text in readings if readings[text] is Reading.EITHER]
    if not open_ones or not whole:
        return False
    before = median(len(re.findall("[0-9]+", text)[0]) for text in open_ones)
    is_grouped = median(map(len, whole)) >= 3 and before < 3
    return is_grouped if "." in open_ones[0] else not is_grouped and max(map(len, whole)) < 3


def as_written_times(values: Values) -> Times | None:
    written = {text.lower(): n for text, n in _with_digits(values).items()}
    if not written:
        return None
    if _share(written, re.compile(CLOCK).match) >= _MOST:
        return Times(Format.CLOCK, has_clock=True)
    shares = {
        one: _share(written, re.compile(moment_pattern(DAY_IS_FIRST[one])).match)
        for one in (Format.DATE, Format.DAY_FIRST, Format.MONTH_FIRST)
    }
    best = max(shares, key=shares.__getitem__)
    if shares[best] < _MOST:
        return None
    is_guessed = False
    if best is Format.DATE:
        if _share(written, re.compile(HAS_ZONE).search) > 0.5:
            best = Format.ZONED_DATE
    elif shares[Format.DAY_FIRST] == shares[Format.MONTH_FIRST]:
        best, is_guessed = _likelier_order(written)
    return Times(best, any(re.search(HAS_CLOCK, text) for text in written), is_guessed)


def _likelier_order(written: Values) -> tuple[Format, bool]:
    """The one that leaves smaller gaps, as for the firsts of months, and whether it is a guess."""
    found = filter(None, (re.search("([0-9]+)[-/. ]+([0-9]+)[-/. ]+([0-9]+)", t) for t in written))
    triples = {tuple(map(int, match.groups())) for match in found}
    if sum(a > 12 for a, *_ in triples) != sum(b > 12 for _, b, _ in triples):
        by_day = sum(a > 12 for a, *_ in triples) > sum(b > 12 for _, b, _ in triples)
        return (Format.DAY_FIRST if by_day else Format.MONTH_FIRST), False
    triples = {(a, b, year) for a, b, year in triples if 0 < min(a, b) <= max(a, b) <= 12}

    def widest_gap(days: list[date]) -> int:
        return max(((b - a).days for a, b in pairwise(sorted(days))), default=0)

    day_first = widest_gap([date(2000 + year % 100, b, a) for a, b, year in triples])
    month_first = widest_gap([date(2000 + year % 100, a, b) for a, b, year in triples])
    if day_first == month_first:
        is_american = any(text.endswith(("am", "pm")) for text in written)
        return (Format.MONTH_FIRST if is_american else Format.DAY_FIRST), True
    return (Format.DAY_FIRST if day_first < month_first else Format.MONTH_FIRST), True


def as_numbered_times(name: str, values: Values) -> Times | None:
    """Dates like 20240131, or the ticks since 1970. 0 and -1 often stand for "never"."""
    values = {text: n for text, n in values.items() if text not in ("0", "-1")}
    if len(written := _with_digits(values)) < 3:
        return None
    words = words_of(name)
    ends_in_time = not (TIME_WORDS | _LAST_WORDS).isdisjoint(words[-1:])
    is_named = ends_in_time or not (TIME_WORDS | _EVENT_WORDS).isdisjoint(words)
    is_id = is_named_like_an_id(name)
    # A warehouse's `date_key` is the day itself.
    if _share(written, _YYYYMMDD.fullmatch) >= _NEARLY_ALL and (is_named or not is_id):
        return Times(Format.YYYYMMDD, has_clock=False)
    is_other = _NO_TIME_NAME.search(" ".join(words)) and not ends_in_time
    if is_id or is_other or _DURATION_NAME.search(name):
        return None
    numbers = [float(text) for text in written if re.fullmatch("[0-9]+([.][0-9]+)?", text)]
    low, high = _NAMED_SECONDS if is_named else _EPOCH_SECONDS
    for one, ticks in TICKS.items():
        seconds = [number / ticks for number in numbers if low <= number / ticks < high]
        if len(seconds) >= (_MOST if is_named else _NEARLY_ALL) * len(written) and (
            is_named or _look_like_times(seconds, ticks)
        ):
            return Times(one, has_clock=True)
    return None


def _look_like_times(seconds: Sequence[float], ticks: int) -> bool:
    """Many amounts and phone numbers have ten digits too, but they spread over decades."""
    span = max(seconds) - min(seconds)
    if span <= 2 * _DAY:  # Serial numbers lie closer together.
        return False
    if sum(second % 60 == 0 for second in seconds) >= _MOST * len(seconds):
        return True
    is_recent = _RECENT_SECONDS[0] <= min(seconds) and max(seconds) < _RECENT_SECONDS[1]
    return is_recent and (ticks > 1 or span <= _FEW_YEARS)


def _with_digits(values: Values) -> Values:
    """Empty if the other values are more than a few words for "unknown"."""
    written = {text: n for text, n in values.items() if re.search("[0-9]", text)}
    n_words = len({text.lower() for text in values if text not in written})
    is_stray = n_words <= max(min(_FEW_WORDS, len(written) // 2), len(values) // 10)
    return written if is_stray else {}


def _share(values: Values, fits: Callable[[str], object]) -> float:
    """Of the rows. In a sample of many values each counts once, or one might outweigh the rest."""
    weights = values if len(values) < SAMPLED_VALUES / 2 else dict.fromkeys(values, 1)
    return sum(n for text, n in weights.items() if fits(text)) / sum(weights.values())
