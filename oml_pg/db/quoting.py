"""The one path by which names and values enter SQL text."""

import unicodedata

from psycopg import sql

from oml_pg.errors import OptionError

MAX_NAME_BYTES = 63


def identifier(*parts: str) -> str:
    """A quoted name; several parts give a qualified one."""
    for part in parts:
        check_name(part)
    return sql.Identifier(*parts).as_string()


def literal(value: object) -> str:
    """A Python value as a SQL constant."""
    if isinstance(value, str) and "\0" in value:
        raise OptionError(f"{value!r} holds a NUL character, which PostgreSQL text cannot hold.")
    return sql.Literal(value).as_string()


def float_literal(value: float) -> str:
    """A float8 constant with every digit of the value."""
    return f"{literal(repr(float(value)))}::float8"


def check_name(name: object, max_bytes: int = MAX_NAME_BYTES) -> None:
    """Refuse a name that PostgreSQL would reject or silently cut."""
    if not isinstance(name, str) or not name or "\0" in name:
        raise OptionError(f"{name!r} is not a name. Give a non-empty string.")
    if len(name.encode()) > max_bytes:
        raise OptionError(f"The name {name!r} is longer than {max_bytes} bytes. Shorten it.")


def shorten(name: str, max_bytes: int) -> str:
    """The longest start of `name` that fits in `max_bytes`."""
    return name.encode()[:max_bytes].decode(errors="ignore")


def plain_name(text: str, fallback: str, max_bytes: int) -> str:
    """The text's words, in any script, as a name that needs no quotes in SQL."""
    spaced = (c if unicodedata.category(c)[0] in "LMN" else " " for c in text.lower())
    words = "".join(spaced).split()
    return shorten(
        "_".join(words if words and words[0][0].isalpha() else [fallback, *words]), max_bytes
    )
