"""Dates that are not written as ISO 8601 has them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from oml_pg.errors import DataError, Message, setting
from oml_pg.files.engine import Engine, Output, constant
from oml_pg.files.options import or_as_null, or_as_text
from oml_pg.files.type_inference import TIME_OF_DAY, Shape, ShapeCounts, unless_missing

_TIMES = ("", " %H:%M:%S", " %H:%M", " %H:%M:%S.%f", " %I:%M:%S %p", " %I:%M %p", "T%H:%M:%S")
# The sniffer knows no month names, which leave no doubt about the order.
_NAMED_MONTHS = tuple(
    form.replace("%b", month)
    for form in ("%d %b %Y", "%d-%b-%Y", "%b %d, %Y", "%b %d %Y")
    for month in ("%b", "%B")
)


@dataclass(frozen=True)
class DateColumn:
    name: str
    value: str
    counted: ShapeCounts


@dataclass(frozen=True)
class _Reading:
    formats: tuple[str, ...]
    sql: str
    misfit: str | None
    has_times: bool


def with_times(formats: Sequence[str]) -> list[str]:
    return [form + time for form in formats for time in (_TIMES[:1] if "%M" in form else _TIMES)]


def read_dates(
    engine: Engine, source: str, columns: Sequence[DateColumn], given: Sequence[str]
) -> list[Output]:
    """A column that fits both day first and month first follows the file's other columns."""
    fitting = []
    for column in columns:
        choices = [(form,) for form in given] or _proposed(engine, column)
        readings = [_try(engine, source, column, formats) for formats in choices]
        if not any(reading.misfit is None for reading in readings):
            raise _unreadable(column, readings[0].misfit if readings else None)
        fitting.append([reading for reading in readings if reading.misfit is None])
    settled = {readings[0].formats for readings in fitting if len(readings) == 1}
    outputs = []
    for column, readings in zip(columns, fitting, strict=True):
        chosen = [r for r in readings if len(readings) == 1 or r.formats in settled] or readings
        if len(chosen) > 1:
            formats = [setting("date_format", reading.formats[0]) for reading in chosen]
            raise DataError(
                f"The dates in the column {column.name!r}, such as {_example(column)!r}, can be "
                "read day first or month first.",
                Message("Pass {}.", Message.joined(" or ", formats)),
            )
        (reading,) = chosen
        if re.search("%[zZ]", reading.formats[0]):
            outputs.append(Output(column.name, "timestamptz", reading.sql))
        elif reading.has_times:
            outputs.append(Output(column.name, "timestamp", reading.sql))
        else:
            outputs.append(Output(column.name, "date", f"CAST({reading.sql} AS DATE)"))
    return outputs


def _proposed(engine: Engine, column: DateColumn) -> list[tuple[str, ...]]:
    """The sniffer's format, and the same with day and month exchanged."""
    day = re.sub(TIME_OF_DAY, "", _example(column))
    if re.search("[a-z]", day, re.IGNORECASE):
        return [_NAMED_MONTHS]
    sample = engine.folder / "date.csv"
    sample.write_text(day + "\n", encoding="utf-8")
    form = engine.sniff(sample, header=False, delim="|")["DateFormat"]
    if not form or "%y" in form:
        return []
    if form.startswith("%Y"):
        return [(form,)]
    return [(form,), (form.translate(str.maketrans("dm", "md")),)]


def _try(engine: Engine, source: str, column: DateColumn, formats: tuple[str, ...]) -> _Reading:
    value = unless_missing(column.value, column.counted)
    is_iso = column.counted.shapes & {Shape.DAY, Shape.MOMENT}
    accepted = with_times([*formats, "%Y-%m-%d"] if is_iso else formats)
    sql = f"try_strptime({value}, {constant(accepted)})"
    # %Y would also read 24 as the year 24.
    ((misfit, has_times),) = engine.query(
        "SELECT any_value(v) FILTER (moment IS NULL OR year(moment) < 100), bool_or(':' IN v"
        f" OR moment <> date_trunc('day', moment)) FROM (SELECT {value} AS v, {sql} AS moment"
        f" FROM {source}) WHERE v IS NOT NULL"
    )
    return _Reading(formats, sql, misfit, has_times)


def _example(column: DateColumn) -> str:
    counted = column.counted
    return counted.examples.get(Shape.OTHER_DATE) or counted.example(counted.shapes)


def _unreadable(column: DateColumn, misfit: str | None) -> DataError:
    value = (misfit or _example(column))[:60]
    remedy = Message("Give the format, such as {date_format='%d/%m/%y'}")
    return DataError(
        f"The column {column.name!r} holds dates, but it is not clear how to read {value!r}.",
        or_as_text(or_as_null(remedy, value), column.name),
    )
