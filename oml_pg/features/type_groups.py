"""Which types a column may have when it is scored. `sql/columns.sql` has the same rule."""

from oml_pg.frame.types import NUMBERS, WORDS, ColumnType, Kind

_BY_KIND = {
    **dict.fromkeys(NUMBERS, "numeric"),
    **dict.fromkeys(WORDS, "text"),
    Kind.JSON: "jsonb",
    Kind.VECTOR: "numeric[]",
    Kind.TAGS: "text[]",
}
_BY_NAME = {"cidr": "inet", "bit": "varbit", "halfvec": "vector"}
# Not timestamptz, since a cast to or from it moves the values by the session's zone.
_ALSO_READ = {"money": "numeric", "date": "timestamp", "timestamp": "date"}


def type_group(its_type: ColumnType) -> str:
    """A model reads a value alike in all types of a group, which is named after the widest."""
    return _BY_KIND.get(its_type.kind) or _BY_NAME.get(its_type.name, its_type.name)


def readable_groups(trained_on: ColumnType, reads_hour: bool = False) -> list[str]:
    """A date has no hour, so it cannot stand in for a timestamp whose hour the model reads."""
    own = type_group(trained_on)
    return [own, _ALSO_READ[own]] if own in _ALSO_READ and not reads_hour else [own]
