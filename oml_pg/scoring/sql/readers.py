"""A version's functions that turn one column's value into features.

Keys, tags and words are values from rows. So they are parameters of functions that run as the
owner and take built-in types only. Numbers go through small overloaded functions, which are
inlined: the overload follows a widened column, and is much cheaper to plan than a test of the type.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from oml_pg.features.contents import Container, Content
from oml_pg.features.expressions import Feature
from oml_pg.features.values import number_sql
from oml_pg.frame.types import FLOAT8, NUMBERS, ColumnType, Kind
from oml_pg.scoring.sql.program import AS_OWNER, INLINED, Definition, Names, Program

_COST_OF_A_FEATURE = 10
_NUMBER_ROLES = {"number": FLOAT8, "real": ColumnType("pg_catalog", "float4", Kind.FLOAT)}


@dataclass(frozen=True)
class ReadFeature(Feature):
    """A feature of a stored version, with the function that gives it.

    With `content`, that function gives an array of this feature and its neighbours.
    """

    role: str = ""
    function: str = ""

    def input_sql(self, value: str, kind: Kind | None = None) -> str:
        if kind is None and self.role in _NUMBER_ROLES:
            return f"{self.function}({value})"
        return super().input_sql(value, kind)


def with_readers(features: Sequence[Feature], names: Names) -> tuple[Feature, ...]:
    roles: dict[object, str] = {}

    def bound(feature: Feature) -> Feature:
        if feature.content:
            group = feature.column, feature.content.container, feature.levels is None
            role = roles.setdefault(group, f"read{len(roles) + 1}")
        elif feature.type.kind in NUMBERS and feature.levels is None:
            role = "real" if feature.type.name == "float4" else "number"
        else:
            return feature
        return replace(ReadFeature(**vars(feature)), role=role, function=names(role))

    return tuple(map(bound, features))


def reader_functions(features: Sequence[Feature], program: Program) -> Iterator[Definition]:
    read = [feature for feature in features if isinstance(feature, ReadFeature)]
    for role in sorted({feature.role for feature in read} & set(_NUMBER_ROLES)):
        yield from _number_functions(role)
    groups: dict[str, list[tuple[ColumnType, Content]]] = {}
    for feature in read:
        if feature.content:
            groups.setdefault(feature.role, []).append((feature.type, feature.content))
    results = {feature.role: "float8" if feature.levels is None else "text" for feature in read}
    for role, group in groups.items():
        trained, container = group[0][0], group[0][1].container
        given = container.given_type
        pieces = ", ".join(content.piece("whole", trained, program.texts) for _, content in group)
        body = (
            f"DECLARE whole {given if container is Container.VECTOR else 'jsonb'}"
            f" := {container.whole('$1', trained)};\nBEGIN RETURN ARRAY[{pieces}]; END"
        )
        cost = _COST_OF_A_FEATURE * (10 + len(group))
        yield role, given, f"{results[role]}[] STABLE COST {cost} {AS_OWNER}", body


def _number_functions(role: str) -> Iterator[Definition]:
    trained = _NUMBER_ROLES[role]
    bodies = {
        # Planned once for each column, so even a needless cast shows in the time for one row.
        "float8": "$1" if trained is FLOAT8 else number_sql("$1", trained, Kind.FLOAT),
        "numeric": number_sql("$1", trained, Kind.DECIMAL),
        "float4": "$1::pg_catalog.float8",
        # The type that a bare NULL gets in a view.
        "text": f"$1::{trained.sql}::pg_catalog.float8",
    }
    for parameter, body in bodies.items():
        yield role, parameter, f"float8 {INLINED}", f"SELECT {body}"
