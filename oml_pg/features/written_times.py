"""Dates and times as people write them. The patterns mean the same in Python and PostgreSQL.

They are for text in lower case. Only what they have matched is cast, so no value raises an error.
"""

from oml_pg.db.quoting import literal

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_NAME = (
    "(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    "|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)[.]?"
)
_WEEKDAY = "(?:(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?[.]?,? +)?"
_YEAR, _MONTH, _DAY = "[1-9][0-9]{3}", "(?:0?[1-9]|1[0-2])", "(?:0?[1-9]|[12][0-9]|3[01])"
_ANY_YEAR, _NTH = f"(?:{_YEAR}|[0-9][0-9])", f"{_DAY}(?:st|nd|rd|th)?"
_MINUTES = ":[0-5][0-9](?::[0-5][0-9](?:[.][0-9]{1,9})?)?"
_HOURS = "(?:[01]?[0-9]|2[0-3])"
_CLOCK = f"(?:{_HOURS}{_MINUTES}|{_MONTH}{_MINUTES} ?[ap]m)"
_OFFSET = "[-+](?:0[0-9]|1[0-4])(?::?[0-5][0-9])?"
_ZONE = f"(?: ?(?:z|utc|gmt)| ?(?:utc|gmt)?{_OFFSET}(?: utc)?)"
_COMPACT = "^([0-9]{4})([0-9]{2})([0-9]{2})t([0-9]{2})([0-9]{2})"
_MOST_CHARACTERS = 64

ISO_DAY = (
    "(?:[1-9][0-9]{3}-(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1[0-9]|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)"
    "|(?:0[13578]|1[02])-31)|(?:[1-9][0-9](?:0[48]|[2468][048]|[13579][26])|2[048]00)-02-29)"
)
ISO_CLOCK = f"(?:[01][0-9]|2[0-3]){_MINUTES}"
ISO_ZONE = f"(?:z|{_OFFSET})"
CLOCK = f"^{_CLOCK}{_ZONE}?$"
HAS_CLOCK, HAS_ZONE = ":|t[0-9]{6}", f"(?::[0-9.]+(?: ?[ap]m)?|t[0-9]{{6}}){_ZONE}$"


def moment_pattern(day_first: bool | None) -> str:
    """None admits only dates that leave no doubt about the order of day and month."""
    days = [
        *(f"{_YEAR}{gap}{_MONTH}{gap}{_DAY}" for gap in ("-", "/", "[.]")),
        f"{_YEAR}[- ]{_NAME}[- ]{_DAY}",
        f"{_NTH}[.]?[-/ ]?{_NAME},?[-/ ]?{_ANY_YEAR}",
        f"{_NAME}[-/ ]{_NTH}(?:, ?|[-/ ]){_ANY_YEAR}",
    ]
    if day_first is not None:
        first, second = (_DAY, _MONTH) if day_first else (_MONTH, _DAY)
        days += [f"{first}{gap}{second}{gap}{_ANY_YEAR}" for gap in "-/"]
        # 1.2.10 is more likely a version.
        days += [f"{first}[.] ?{second}[.] ?{_YEAR}", "[0-3][0-9][.][0-3][0-9][.][0-9][0-9]"]
    forms = (
        f"{_WEEKDAY}(?:{'|'.join(days)})(?:(?:t|,? +| at ){_CLOCK}{_ZONE}?)?",
        f"(?:19|20)[0-9][0-9][-/](?:0[1-9]|1[0-2])|(?:{_MONTH}/|{_NAME},?[-/ ]){_YEAR}",
        f"{_YEAR}[0-9]{{4}}t(?:[01][0-9]|2[0-3])[0-5][0-9][0-5][0-9]z?",
    )
    return f"^(?:{'|'.join(forms)})$"


def moment_sql(text: str, day_first: bool | None) -> str:
    """Seconds since 1970, in UTC if the text has an offset. NULL for what is no date."""
    usual = f"^{ISO_DAY}(?:[t ]{ISO_CLOCK}z?)?$"
    plain = f"pg_catalog.date_part('epoch', pg_catalog.rtrim({text}, 'z')::pg_catalog.timestamp)"
    is_date = _matches(text, moment_pattern(day_first))
    return (
        f"CASE WHEN {text} ~ {literal(usual)} THEN {plain}"
        f" WHEN {is_date} THEN {_taken_apart(text, bool(day_first))} END"
    )


def _taken_apart(text: str, day_first: bool) -> str:
    spread = _replaced(text, _COMPACT, r"\1-\2-\3 \4:\5:")
    text = f"CASE WHEN pg_catalog.substr({text}, 9, 1) = 't' THEN {spread} ELSE {text} END"
    clock = literal("[0-9]?[0-9]:.*")
    digits = _replaced(_replaced("written", "[0-9]?[0-9]:.*", ""), "[^0-9]+", " ")
    name = f"pg_catalog.substring(written, {literal('|'.join(_MONTHS))})"
    fields = (
        f"SELECT pg_catalog.string_to_array(pg_catalog.btrim({digits}), ' ')::integer[] AS n,"
        f" pg_catalog.array_position({literal(_MONTHS)}::pg_catalog.text[], {name}) AS named,"
        f" pg_catalog.substring(written, {clock}) AS clock"
        # OFFSET keeps the planner from computing a value anew wherever it is used.
        f" FROM (SELECT {text} AS written OFFSET 0) AS oml_pg_text OFFSET 0"
    )
    day_at, month_at = (1, 2) if day_first else (2, 1)
    ordered = (
        "CASE WHEN named IS NULL THEN CASE WHEN n[1] > 99 THEN n"
        " WHEN n[3] IS NULL THEN ARRAY[n[2], n[1]]"
        f" ELSE ARRAY[n[3], n[{month_at}], n[{day_at}]] END"
        " WHEN n[1] > 99 THEN ARRAY[n[1], named, n[2]] ELSE ARRAY[n[2], named, n[1]] END"
    )
    year = "(d[1] + CASE WHEN d[1] < 69 THEN 2000 WHEN d[1] < 100 THEN 1900 ELSE 0 END)"
    midnight = _midnight(year, "d[2]", "coalesce(d[3], 1)")
    return (
        f"(SELECT {midnight} + coalesce({_seconds('clock')}, 0) FROM"
        f" (SELECT {ordered} AS d, clock FROM ({fields}) AS oml_pg_fields OFFSET 0) AS oml_pg_day)"
    )


def yyyymmdd_sql(number: str) -> str:
    """Seconds since 1970, from a float8 such as 20240131."""
    whole = f"({number})::integer"
    midnight = _midnight(
        f"({whole} / 10000)", *(f"pg_catalog.mod({whole}{by}, 100)" for by in (" / 100", ""))
    )
    return f"CASE WHEN {number} BETWEEN 10000101 AND 99991231 THEN {midnight} END"


def clock_sql(text: str) -> str:
    """Seconds since midnight."""
    return f"CASE WHEN {_matches(text, CLOCK)} THEN {_seconds(text)} END"


def _midnight(year: str, month: str, day: str) -> str:
    date = f"(pg_catalog.make_date({year}, {month}, 1) + ({day} - 1))"
    seconds = f"pg_catalog.date_part('epoch', {date}::pg_catalog.timestamp)"
    return (
        f"CASE WHEN {month} BETWEEN 1 AND 12 THEN"
        f" CASE WHEN pg_catalog.date_part('day', {date}) = {day} THEN {seconds} END END"
    )


def _seconds(clock: str) -> str:
    """With an offset of its own, a time does not depend on the session's zone."""
    offset = f"coalesce(pg_catalog.substring({clock}, '[-+][0-9:]+'), '+00')"
    time = f"pg_catalog.substring({clock}, '^[0-9:.]+(?: ?[ap]m)?')"
    return f"pg_catalog.date_part('epoch', ({time} || ' ' || {offset})::pg_catalog.timetz)"


def _matches(text: str, pattern: str) -> str:
    return f"pg_catalog.octet_length({text}) <= {_MOST_CHARACTERS} AND {text} ~ {literal(pattern)}"


def _replaced(text: str, pattern: str, by: str) -> str:
    return f"pg_catalog.regexp_replace({text}, {literal(pattern)}, {literal(by)}, 'g')"
