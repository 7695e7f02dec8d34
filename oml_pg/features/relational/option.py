"""The option `related`: True, or a list of tables' names and of declared joins."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from oml_pg.errors import invalid_option, suggest

MAX_PATHS = 40
"""Sets of related rows that are aggregated, and so also tables that may be listed."""
_KEYS = ("table", "on", "time_column", "to")


@dataclass(frozen=True)
class Listed:
    table: str
    on: Mapping[str, str] = field(default_factory=dict)
    time_column: str | None = None
    to: str | None = None
    """The table that it joins, where the columns leave a doubt."""


def listed_tables(related: object) -> list[Listed] | None:
    """None stands for all that foreign keys lead to."""
    if related is True:
        return None
    entries = [related] if isinstance(related, str | Mapping) else related
    if not isinstance(entries, Sequence) or not entries:
        raise invalid_option(
            "related", f"takes true, or a list of tables or joins, not {related!r}"
        )
    if len(entries) > MAX_PATHS:
        raise invalid_option("related", f"lists {len(entries)} tables, and at most {MAX_PATHS} fit")
    return [_entry({"table": entry} if isinstance(entry, str) else entry) for entry in entries]


def _entry(given: object) -> Listed:
    if not isinstance(given, Mapping) or not _is_name(given.get("table")):
        raise invalid_option("related", f'has {given!r}, not a name or a join with a "table"')
    for key, value in given.items():
        if key not in _KEYS:
            hint = suggest(key, _KEYS).rstrip(".?")
            raise invalid_option("related", f"has a join with the unknown key {key!r}. {hint}")
        if key != "on" and value is not None and not _is_name(value):
            raise invalid_option("related", f'needs a name as "{key}", not {value!r}')
    on = given.get("on", {})
    if not isinstance(on, Mapping) or not all(map(_is_name, [*on, *on.values()])):
        example = '{"customer_id": "id"}'
        raise invalid_option("related", f'needs "on" to map columns, as in {example}, not {on!r}')
    return Listed(**given)


def _is_name(value: object) -> bool:
    return isinstance(value, str) and bool(value) and "\0" not in value
