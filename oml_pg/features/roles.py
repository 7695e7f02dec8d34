"""The roles by which a user overrides what a column becomes."""

from collections.abc import Mapping

from oml_pg.errors import Message, OptionError, suggest
from oml_pg.frame.types import CONTAINERS, WORDS, ColumnType, Kind

NUMBER, CATEGORY, TEXT, IGNORE = ROLES = "number", "category", "text", "ignore"
# Types without a kind whose text is the same in every session.
_NAMEABLE = {"inet", "cidr", "macaddr", "macaddr8", "bit", "varbit", "char", "oid", "ltree"}


def parse_roles(given: object, target: str) -> dict[str, str] | None:
    """From a dict, or from the command line's list of COLUMN=ROLE."""
    if given is None:
        return None
    if isinstance(given, list | tuple) and all("=" in str(pair) for pair in given):
        given = dict(str(pair).rsplit("=", 1) for pair in given)
    if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
        raise OptionError(
            Message(
                "{roles} takes a dict of columns and their roles, as in {roles=}.",
                roles={"zip": "category"},
            )
        )
    for name, role in given.items():
        if role not in ROLES:
            raise OptionError(
                f"There is no role {role!r} for {name!r}. {suggest(role, ROLES)}", option="roles"
            )
    if target in given:
        raise OptionError(
            f"The target {target!r} takes no role.",
            Message("Say what it is with {task=}."),
            "roles",
        )
    return dict(given)


def is_whole_array(column_type: ColumnType) -> bool:
    return column_type.kind is Kind.VECTOR and column_type.element.startswith("int")


def require_suited(name: str, column_type: ColumnType, role: str) -> None:
    kind = column_type.kind
    suits = {
        NUMBER: kind not in (Kind.LABEL, Kind.TAGS, Kind.JSON, Kind.OTHER)
        or column_type.is_pgvector,
        CATEGORY: kind not in {*CONTAINERS, Kind.OTHER}
        or kind is Kind.TAGS
        or is_whole_array(column_type)
        or column_type.name in _NAMEABLE,
        TEXT: kind in WORDS,
        IGNORE: True,
    }
    if not suits[role]:
        raise OptionError(
            f"The column {name!r} has the type {column_type.shown}, which cannot take the role "
            f"{role!r}. Cast it in a view or a query."
        )
