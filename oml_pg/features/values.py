"""A single value as a model's number or category, given the type that the model was trained on.

`kind` is that of the value at hand, which may have been widened since. It is None inside a
function for any row, where the type is not known. No value makes this SQL raise an error.
"""

from oml_pg.db.quoting import literal
from oml_pg.frame.canonical import as_number, as_text, stored_amount, within_range
from oml_pg.frame.types import NUMBERS, TIMES, WORDS, ColumnType, Kind

_NUMERAL = r"^\s*[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9][0-9]?)?\s*$"
_LAST_SECOND = "9e12"  # Shortly before timestamps end. Dates go on.
_BOUND = "1e29"  # Below the largest input, also once it is rounded to a real.
# In the text of a numeric[], which has no exponents.
_HUGE_ELEMENT, _TINY_FRACTION = r"([{,])-?[0-9]{40}[0-9.]*", r"\.0{160}0{160}[0-9]*"
# What json takes and jsonb does not. The group holds the sound escapes that look like the others.
_BAD_ESCAPE = r"(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\u(?:0000|d[89a-f]..)"
_BAD_NUMBER = r"([0-9]{250}[-+.eE0-9]*|[0-9][eE][-+]?[0-9]{4,})\s*([],}]|$)"


def number_sql(value: str, trained: ColumnType, kind: Kind | None) -> str:
    if trained.element == "float4":
        # As a real again, so that neither a wider column nor JSON's digits change the number.
        return f"({within_range(value, 'float4')})::pg_catalog.float8"
    if trained.kind in WORDS:
        text = f"pg_catalog.rtrim({as_text(value, Kind.TEXT)})"
        is_numeral = f"pg_catalog.octet_length({text}) <= 100 AND {text} ~ {literal(_NUMERAL)}"
        return f"CASE WHEN {is_numeral} THEN {text}::pg_catalog.float8 END"
    if trained.kind is Kind.MONEY and kind in (None, Kind.MONEY):
        return as_number(stored_amount(value), Kind.FLOAT if kind else Kind.DECIMAL)
    return as_number(value, kind or trained.kind)


def bounded_sql(value: str, number: str) -> str:
    """`number`, unless `value` is so large that it would count as missing. NaN still does."""
    is_huge = f"{value} NOT BETWEEN -{_BOUND} AND {_BOUND} AND ({value})::pg_catalog.text <> 'NaN'"
    bound = f"pg_catalog.sign({value})::pg_catalog.float8 * {_BOUND}"
    return f"CASE WHEN {is_huge} THEN {bound} ELSE {number} END"


def vector_sql(value: str) -> str:
    """Any array of numbers as float8[]. The plain cast fails on a numeric outside that range."""
    # coalesce strips a domain. A subquery over the elements would keep callers from being inlined.
    is_numeric = f"pg_catalog.pg_typeof(coalesce({value}, NULL)) = 'numeric[]'::pg_catalog.regtype"
    text = _replaced(as_text(value, Kind.TEXT), _HUGE_ELEMENT, r"\1NULL")
    # The inner CASE keeps the planner from casting a constant in advance.
    return (
        f"CASE WHEN {is_numeric} THEN {_replaced(text, _TINY_FRACTION, '')}::pg_catalog.float8[]"
        f" ELSE (CASE WHEN NOT {is_numeric} THEN {value} END)::pg_catalog.float8[] END"
    )


def document_sql(value: str) -> str:
    """json as jsonb, without the escapes that are no characters. NULL if a number is too long."""
    text = as_text(value, Kind.TEXT)
    sound = _replaced(text, _BAD_ESCAPE, r"\1")
    return f"CASE WHEN {text} !~ {literal(_BAD_NUMBER)} THEN {sound}::pg_catalog.jsonb END"


def without_zero_decimals(tags: str) -> str:
    """The text of a JSON array of numerals. Integers that were widened may print as "7.00"."""
    return _replaced(as_text(tags, Kind.TEXT), r'\.0+"', '"')


def _replaced(text: str, pattern: str, by: str) -> str:
    return f"pg_catalog.regexp_replace({text}, {literal(pattern)}, {literal(by)}, 'gi')"


def date_part_sql(part: str, seconds: str) -> str:
    """A field of a date or timestamp, in UTC."""
    utc = f"pg_catalog.timezone('UTC', pg_catalog.to_timestamp({seconds}))"
    field = f"pg_catalog.date_part({literal(part)}, {utc})"
    return f"CASE WHEN {seconds} < {_LAST_SECOND} THEN {field} END"


def level_sql(value: str, trained: ColumnType, kind: Kind | None) -> str:
    if trained.kind in {Kind.FLOAT, Kind.MONEY, *TIMES}:
        return as_text(number_sql(value, trained, kind), Kind.FLOAT)
    if trained.kind in NUMBERS:
        # The sum makes float8 of a real, whose own cast to numeric keeps only six digits.
        exact = f"({value} + 0)" if trained.kind is Kind.INTEGER and kind != trained.kind else value
        return as_text(exact, kind or Kind.DECIMAL)
    text = as_text(value, Kind.TEXT)
    if trained.name == "bpchar":
        # JSON keeps the padding.
        return f"pg_catalog.rtrim({text})"
    return folded(text) if trained.name == "citext" else text


def folded(text: str) -> str:
    """In lower case by the database's own locale, as citext compares, whatever the column's is."""
    return as_text(f'pg_catalog.lower(({text})::text COLLATE pg_catalog."default")', Kind.TEXT)
