"""Names of features that a person can read."""

import re
from collections import Counter
from collections.abc import Collection, Mapping

from oml_pg.db.quoting import MAX_NAME_BYTES, shorten
from oml_pg.features.relational.definitions import (
    Aggregate,
    Path,
    TypedColumn,
    has_event_time,
    referring_columns,
)
from oml_pg.features.relational.sql import DAY
from oml_pg.frame.types import MOMENTS, Kind

_PHRASES: dict[Aggregate, str] = {
    "count": "number of {rows}",
    "count_ratio": "number of {rows}",
    "since_last": "{unit} since the last of {rows}",
    "since_first": "{unit} since the first of {rows}",
    "mean_gap": "mean {unit} between {rows}",
    "longest_gap": "most {unit} between {rows}",
    "sum": "sum of {value}",
    "sum_ratio": "sum of {value}",
    "mean": "mean of {value}",
    "min": "lowest {value}",
    "max": "highest {value}",
    "spread": "spread of {value}",
    "last": "last {value}",
    "mean_of_last_ten": "mean of the last ten {value}",
    "known": "share of {rows} with {column}",
    "distinct": "number of distinct {value}",
    "share": "share of {rows} with {column} {level}",
    "value": "{value}",
}
_SHORTER = [
    (" in the last ", ", last "),
    (" against the last ", " vs "),
    (" against all", " vs all"),
]
_SHORTER += [("number of distinct", "distinct"), (" of the ", " of "), (r"(?<=\d) days\b", "d")]


def table_labels(depths: Mapping[Path, int]) -> dict[Path, str]:
    """Each path's table, with as much of the way there as tells it from the others."""
    paths = list(depths)
    joins = {p: [(h.sql, h.many, referring_columns(h)) for h in p] for p in paths}

    def owner(path: Path) -> str:
        """Whose rows they are, if the same joins also start from a key that is no farther."""
        if not any(
            p != path and joins[p] == joins[path] and depths[p] <= depths[path] for p in paths
        ):
            return ""
        return "of " + " ".join(key.name for hop in path if hop.many for _, key in hop.on)

    def choices(path: Path) -> list[str]:
        last, before = path[-1], [hop.table for hop in path[:-1]]
        keys = " ".join(referring_columns(hop) for hop in path)
        way = f"via {' '.join(before)}" if before else f"by {keys}"
        labels = [last.table, f"{last.table} ({way})", f"{last.table} (by {keys})"]
        # Around a table that refers to itself, only the directions differ.
        kin = " of ".join("children" if hop.many else "parent" for hop in reversed(path))
        labels += [f"{last.table} ({kin})", f"{last.schema}.{last.table}"]
        if whose := owner(path):
            return [f"{label} ({whose})" for label in labels]
        return [
            *labels,
            f"{last.schema}.{last.table} ({kin} {way}{f' by {keys}' if before else ''})",
        ]

    uses = Counter((len(path), label) for path in paths for label in set(choices(path)))
    labels: dict[Path, str] = {}
    for path in sorted(paths, key=len):
        free = [c for c in choices(path) if uses[len(path), c] == 1 and c not in labels.values()]
        labels[path] = (free or choices(path)[-1:])[0]
    return labels


def describe(
    label: str,
    hops: Path,
    aggregate: Aggregate,
    column: TypedColumn | None,
    windows: tuple[float | None, float | None],
    level: str | None,
    time: TypedColumn | None,
) -> str:
    """`time` is the cases', whose name is the unit if it is a plain number."""
    unit = time.name if time and time.type.kind not in MOMENTS else "days"
    name = column.name if column else ""
    value, phrase = f"{label}.{name}", _PHRASES[aggregate]
    if column and column.type.kind in MOMENTS:
        value = f"days {'to' if has_event_time(hops) else 'since'} {value}" if time else value
    if column and column.type.kind is Kind.BOOLEAN:
        counted = {"sum": "number", "sum_ratio": "number", "mean": "share"}.get(aggregate)
        phrase = f"{counted} of {{rows}} with {{column}}" if counted else phrase
    text = phrase.format(rows=label, value=value, column=name, unit=unit, level=repr(level))
    window, long_window = windows
    if window:
        text += f" in the last {_span(window, unit)}"
    if aggregate.endswith("_ratio"):
        text += f" against the last {_span(long_window, unit)}" if long_window else " against all"
    return text


def _span(length: float, unit: str) -> str:
    if unit != "days":
        return f"{length:g} {unit}"
    sizes = {"day": DAY, "hour": 3600.0, "minute": 60.0, "second": 1.0}
    name = next((name for name, size in sizes.items() if length >= size), "second")
    return name if length == sizes[name] else f"{length / sizes[name]:g} {name}s"


def column_name(description: str, taken: Collection[str]) -> str:
    """Within PostgreSQL's length. What is too long loses its middle, since the end tells most."""
    name = description
    for long, short in _SHORTER:
        name = name if len(name.encode()) <= MAX_NAME_BYTES else re.sub(long, short, name)
    number = 1
    while True:
        whole = name if number == 1 else f"{name} ({number})"
        if len(whole.encode()) > MAX_NAME_BYTES:
            whole = f"{shorten(whole, 26)}...{shorten(whole[::-1], 34)[::-1]}"
        if whole not in taken:
            return whole
        number += 1
