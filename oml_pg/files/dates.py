"""Dates that are not written as ISO 8601 has them."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from oml_pg.errors import setting
from oml_pg.files.engine import Engine, Output, constant
from oml_pg.files.type_inference import MOST_EXAMPLES, TIME_OF_DAY, Column, Shape

DATES = {Shape.DAY, Shape.MOMENT, Shape.ZONED, Shape.GIVEN_DATE, Shape.OTHER_DATE}
_CLOCKS = ("%H:%M:%S", "%H:%M", "%H:%M:%S.%f", "%I:%M:%S %p", "%I:%M %p", "%H.%M.%S")
_TIMES = ("", *(f" {clock}" for clock in _CLOCKS), "T%H:%M:%S")
_NAMED_MONTHS = ("%d %b %Y", "%d-%b-%Y", "%b %d, %Y", "%b %d %Y")


class _Reading(NamedTuple):
    n_misfits: int
    misfits: list[str]
    formats: list[str]
    output: Output


def with_times(formats: Sequence[str]) -> list[str]:
    return [form + time for form in formats for time in (_TIMES[:1] if "%M" in form else _TIMES)]


def read_dates(
    engine: Engine, source: str, columns: Sequence[Column], given: Sequence[str]
) -> Iterator[Output]:
    """A column that fits both day first and month first follows the file's other columns."""
    best = []
    for column in columns:
        choices = [[f] for f in given] if Shape.GIVEN_DATE in column.shapes else _proposed(column)
        readings = [_try(engine, source, column, formats) for formats in choices]
        best.append([r for r in readings if r.n_misfits == min(r.n_misfits for r in readings)])
    settled = [readings[0].formats for readings in best if len(readings) == 1]
    for column, readings in zip(columns, best, strict=True):
        chosen = [reading for reading in readings if reading.formats in settled] or readings
        forms = [setting("date_format", reading.formats[0]) for reading in chosen]
        if chosen[0].misfits:
            column.refuse(chosen[0].misfits, "holds dates, and also {}", strays=True)
        elif len(chosen) > 1:
            cause = "has dates such as {}, which can be read day first or month first"
            column.refuse([_example(column)], cause, *forms)
        elif "%y" in chosen[0].formats[0] and Shape.GIVEN_DATE not in column.shapes:
            column.refuse([_example(column)], "has dates without a century, such as {}", *forms)
        else:
            yield chosen[0].output


def _proposed(column: Column) -> list[list[str]]:
    """The ways to read it, each as formats that cannot disagree."""
    day = re.sub(TIME_OF_DAY, "", _example(column))
    year = "%Y" if re.search(r"\d{4}", day) else "%y"
    if re.search("[a-z]", day, re.IGNORECASE):
        own = re.sub("[A-Za-z]{3,}", "%b", re.sub(r"\d+", "%d", re.sub(r"\d+$", year, day)))
        forms = [own, *_NAMED_MONTHS] if "%b" in own else _NAMED_MONTHS
        return [[form.replace("%b", month) for form in forms for month in ("%b", "%B")]]
    orders = ["%d %m %Y", "%m %d %Y"] if year == "%Y" else ["%d %m %y", "%m %d %y", "%y %m %d"]
    gap = next(iter(re.findall("[-/.]", day)), "")
    return [[o.replace(" ", gap)] for o in (["%Y %m %d"] if day[:4].isdigit() else orders)]


def _try(engine: Engine, source: str, column: Column, formats: list[str]) -> _Reading:
    iso = ["%Y-%m-%d"] if column.shapes & {Shape.DAY, Shape.MOMENT} else []
    sql = f"try_strptime({column.value}, {constant(with_times(formats + iso))})"
    # %Y would also read 24 as the year 24.
    unread = "FILTER (moment IS NULL OR year(moment) < 100)"
    ((n_misfits, misfits, has_times),) = engine.query(
        f"SELECT count(*) {unread}, approx_top_k(v, {MOST_EXAMPLES}) {unread}, bool_or(':' IN v"
        f" OR moment <> date_trunc('day', moment)) FROM (SELECT {column.value} AS v,"
        f" {sql} AS moment FROM {source}) WHERE v IS NOT NULL"
    )
    kind = "timestamptz" if "%z" in formats[0].lower() else "timestamp" if has_times else "date"
    sql = f"CAST({sql} AS DATE)" if kind == "date" else sql
    return _Reading(n_misfits, misfits, formats, Output(column.name, kind, sql))


def _example(column: Column) -> str:
    return (column.shown({*DATES, Shape.CLOCK_OR_DATE}) or column.shown(column.shapes))[0]
