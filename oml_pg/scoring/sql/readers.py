"""A version's functions that turn one column's value into features.

Keys, tags and words are values from rows. So they are parameters of functions that run as the
owner and take built-in types only. Written numbers and dates are parsed in such functions too, once
a row. Before that a value may go through a small overloaded function, which is inlined: the
overload follows a changed type, and is much cheaper to plan than a test of the type.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from oml_pg.db.quoting import literal
from oml_pg.features.conversions import from_text, takes_text, to_text, type_from_text
from oml_pg.features.cost import reader_of
from oml_pg.features.expressions import Feature, accepted_groups, by_column, decimal_mark_sql
from oml_pg.features.values import bounded_sql, number_sql
from oml_pg.frame.types import (
    DATE,
    FLOAT8,
    INT8,
    NUMBERS,
    NUMERIC,
    TIMESTAMP,
    TIMESTAMPTZ,
    WORDS,
    ColumnType,
    Kind,
)
from oml_pg.scoring.sql.program import AS_OWNER, INLINED, Definition, Names, Program
from oml_pg.scoring.sql.type_checks import refusal_function

_COST_OF_A_FEATURE = 10
_FLOAT4 = ColumnType("pg_catalog", "float4", Kind.FLOAT)
_NUMBER_ROLES = {"double": FLOAT8, "single": _FLOAT4}
_BOUNDED = "bounded_"
_NUMBER_ROLES |= {_BOUNDED + role: its_type for role, its_type in _NUMBER_ROLES.items()}
_TEXT_ROLE = "written"


@dataclass(frozen=True)
class ReadFeature(Feature):
    """A feature of a stored version, with the functions that give it."""

    role: str = ""
    function: str = ""
    """Gives an array of this feature and its neighbours, from a piece's `given`."""
    converter_role: str = ""
    converter: tuple[str, str] = ("", "")
    """The function for a value of unknown type, and its further arguments."""

    def input_sql(self, value: str, kind: Kind | None = None) -> str:
        if kind is None and self.converter_role:
            value = f"{self.converter[0]}({value}, {self.converter[1]})"
            if self.converter_role in _NUMBER_ROLES:
                return super().input_sql(value, Kind.FLOAT) if self.format else value
        return super().input_sql(value, kind)


def with_readers(features: Sequence[Feature], names: Names) -> tuple[Feature, ...]:
    roles: dict[object, str] = {}
    arguments = {name: _converter_arguments(own) for name, own in by_column(features).items()}

    def bound(feature: Feature) -> Feature:
        read = ReadFeature(**vars(feature))
        if feature.content or (feature.format and feature.levels is None):
            role = roles.setdefault(reader_of(feature), f"read{len(roles) + 1}")
            read = replace(read, role=role, function=names(role))
        if further := arguments[feature.column]:
            role = _converter_role(feature)
            read = replace(read, converter_role=role, converter=(names(role), further))
        return read

    return tuple(map(bound, features))


def _converter_arguments(own: Sequence[Feature]) -> str | None:
    first = own[0]
    if takes_text(first.type):
        return f"{literal(first.stored_as or first.column)}, {literal(first.type.shown)}"
    takes_others = first.type.kind in WORDS and len(accepted_groups(own)) > 1
    return decimal_mark_sql(own) if takes_others else None


def _converter_role(feature: Feature) -> str:
    if feature.type.kind in WORDS:
        return _TEXT_ROLE
    if feature.type.kind in NUMBERS and feature.levels is None:
        role = "single" if feature.type.name == "float4" else "double"
        return _BOUNDED + role if feature.is_bounded else role
    return f"as_{type_from_text(feature.type).name}"


def reader_functions(features: Sequence[Feature], program: Program) -> Iterator[Definition]:
    read = [feature for feature in features if isinstance(feature, ReadFeature)]
    converted = {f.converter_role: f.type for f in read if f.converter_role}
    if converted.keys() - {_TEXT_ROLE}:
        yield refusal_function()
    for role, trained in sorted(converted.items()):
        yield from _converters(role, trained, program.names)
    groups: dict[str, list[Feature]] = {}
    for feature in read:
        if feature.role:
            groups.setdefault(feature.role, []).append(feature)
    for role, group in groups.items():
        given, whole_type, whole = _whole(group[0])
        body = (
            f"DECLARE whole {whole_type} := {whole};\nBEGIN RETURN {_pieces(group, program)}; END"
        )
        result = "float8" if group[0].levels is None else "text"
        cost = _COST_OF_A_FEATURE * (10 + len(group))
        yield role, given, f"{result}[] STABLE COST {cost} {AS_OWNER}", body


def _pieces(group: Sequence[Feature], program: Program) -> str:
    places = [f.content.path for f in group if f.content and f.is_sequence]
    if places == [(str(n + 1),) for n in range(len(group))]:
        return f"(whole || array_fill(0::float8, ARRAY[{len(group)}]))[:{len(group)}]"
    return f"ARRAY[{', '.join(feature.piece('whole', program.texts) for feature in group)}]"


def _whole(feature: Feature) -> tuple[str, str, str]:
    """The type of a reader's argument, and the type and value that the pieces are read from."""
    if feature.content:
        container = feature.content.container
        return container.given_type, container.whole_type, feature.content.whole("$1", feature.type)
    assert feature.format
    return "text" if feature.format.takes_text else "float8", "float8", feature.format.sql("$1")


def _converters(role: str, trained: ColumnType, names: Names) -> Iterator[Definition]:
    if role == _TEXT_ROLE:
        for given in (INT8, _FLOAT4, FLOAT8, NUMERIC, DATE, TIMESTAMP, TIMESTAMPTZ):
            yield (
                role,
                f"{given.sql}, text",
                f"text {INLINED}",
                f"SELECT {to_text('$1', given, '$2')}",
            )
        yield role, "anyelement, text", f"anyelement {INLINED}", "SELECT $1"
        return
    value, is_unclear = from_text("$1", trained)
    is_refused = f"CASE WHEN {is_unclear} THEN {names('refuse')}($1, $2, $3) END"
    value = f"CASE WHEN {is_refused} THEN NULL ELSE {value} END"
    if role in _NUMBER_ROLES:
        trained = _NUMBER_ROLES[role]
        bodies = {
            # Planned once for each column, so even a needless cast shows in the time for one row.
            "float8": "$1" if trained is FLOAT8 else number_sql("$1", trained, Kind.FLOAT),
            "numeric": number_sql("$1", trained, Kind.DECIMAL),
            "float4": "$1::pg_catalog.float8",
            "text": f"{names(role)}({value}, $2, $3)",
        }
        for parameter, body in bodies.items():
            if role.startswith(_BOUNDED) and parameter != "text":
                body = bounded_sql("$1", body)
            yield role, f"{parameter}, text, text", f"float8 {INLINED}", f"SELECT {body}"
    else:
        yield (
            role,
            "text, text, text",
            f"{type_from_text(trained).sql} {INLINED}",
            f"SELECT {value}",
        )
        yield role, "anyelement, text, text", f"anyelement {INLINED}", "SELECT $1"
