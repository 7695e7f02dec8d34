"""Finds how a column of numbers or text spells its times."""

import re

from oml_pg.db.connection import Connection
from oml_pg.errors import DataError
from oml_pg.forecasting.columns import ISO, text_sql
from oml_pg.frame.plan import Column, Rows, raw, render
from oml_pg.frame.types import MOMENTS, NUMBERS, Kind

_LOOKED_AT = 2000
_YEAR, _MONTH, _DAY = "(19|20)[0-9]{2}", "(0[1-9]|1[0-2])", "(0[1-9]|[12][0-9]|3[01])"
_WRITTEN = {"YYYYMMDD": _YEAR + _MONTH + _DAY, "YYYYMM": _YEAR + _MONTH, "ISO": ISO}
# Counting on from these gives a week 54 or a quarter 5, and firms differ in how they number them.
_PARTS_OF_A_YEAR = (
    ("a quarter", "[1-4]", "make_date(n / 10, n % 10 * 3 - 2, 1)"),
    ("a quarter", "0[1-4]", "make_date(n / 100, n % 100 * 3 - 2, 1)"),
    ("a week", "([0-4][0-9]|5[0-3])", "to_date(n::text, 'IYYYIW')"),
    ("a day", "([0-2][0-9]{2}|3[0-5][0-9]|36[0-6])", "to_date(n::text, 'YYYYDDD')"),
    ("an hour", f"{_MONTH}{_DAY}([01][0-9]|2[0-3])", "to_timestamp(n::text, 'YYYYMMDDHH24')"),
)


def how_written(connection: Connection, rows: Rows, time: Column) -> str | None:
    """None for a date or timestamp, and for a number that counts periods."""
    kind = time.type.kind
    if kind in MOMENTS:
        return None
    if kind in NUMBERS:
        _refuse_parts_of_a_year(connection, rows, time)
    if kind in NUMBERS | {Kind.TEXT}:
        text = text_sql(time.sql, kind)
        some = rows.select(raw(text)).where(raw(f"{text} <> ''")).limit(_LOOKED_AT)
        texts = {one for (one,) in connection.execute(render(some))}
        for name, pattern in _WRITTEN.items():
            if texts and _all_match(pattern, texts):
                return name
        if kind in NUMBERS and _all_match("-?[0-9]+", texts):
            return None
    raise DataError(
        f"The column {time.name!r} holds no dates, times or whole numbers that count periods.",
        "Convert it in a view, or name another.",
        "time_column",
    )


def _refuse_parts_of_a_year(connection: Connection, rows: Rows, time: Column) -> None:
    # Different values, since a table's first rows may all lie in weeks that look like months.
    given = render(rows.select(raw(f"{time.sql} AS n")))
    some = f"SELECT DISTINCT n FROM ({given}) AS given WHERE n > 0 LIMIT {_LOOKED_AT}"
    query = f"SELECT {text_sql('n', time.type.kind)} FROM ({some}) AS distinct_times"
    texts = {one for (one,) in connection.execute(query)}
    are_quarters = len({one[:4] for one in texts}) > 1 and _all_match(f"{_YEAR}0[1-4]", texts)
    if _all_match(_WRITTEN["YYYYMM"], texts) and not are_quarters:
        return
    for part, pattern, conversion in _PARTS_OF_A_YEAR:
        if _all_match(_YEAR + pattern, texts):
            raise DataError(
                f"The column {time.name!r} seems to hold a year and {part} of it in one number, "
                f"such as {max(texts)}, and such numbers do not count periods.",
                f"Convert each number n in a view, as with {conversion}.",
                "time_column",
            )


def _all_match(pattern: str, texts: set[str]) -> bool:
    return all(re.fullmatch(pattern, one) for one in texts)
