"""The option `monotone`, and the one feature that each of its columns becomes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from oml_pg.errors import Message, OptionError
from oml_pg.features.expressions import Feature
from oml_pg.features.roles import NUMBER
from oml_pg.features.selection import Selection
from oml_pg.frame.types import MOMENTS, NUMBERS, Kind

_WRITTEN = {"1": 1, "+1": 1, "-1": -1, "0": 0}


def parse_monotone(given: object, target: str) -> dict[str, int] | None:
    """From a dict, or from the command line's list of COLUMN=DIRECTION. 0 is no constraint."""
    if given is None:
        return None
    if given and isinstance(given, list | tuple) and all("=" in str(pair) for pair in given):
        pairs = (str(pair).rsplit("=", 1) for pair in given)
        given = {name: _WRITTEN.get(text, text) for name, text in pairs}
    if not isinstance(given, Mapping) or not all(
        isinstance(name, str) and not isinstance(sign, bool) and sign in (1, -1, 0)
        for name, sign in given.items()
    ):
        raise OptionError(
            Message(
                "{monotone} gives each column 1 (rising) or -1 (falling), as in {monotone=}.",
                monotone={"debt": 1, "income": -1},
            )
        )
    if target in given:
        raise OptionError(Message("The target {!r} cannot also stand in {monotone}.", target))
    return {name: int(sign) for name, sign in given.items() if sign} or None


def in_order_only(selection: Selection, names: Collection[str]) -> Selection:
    """Each such column keeps only its value. Its levels, units and dates' parts have no order."""
    features = []
    for feature in selection.features:
        if feature.column not in names:
            features.append(feature)
        elif feature.is_amount:
            is_bounded = feature.type.kind in NUMBERS | MOMENTS and not feature.format
            features.append(replace(feature, is_bounded=is_bounded))
    for name in selection.features_by_column.keys() - {feature.column for feature in features}:
        first = selection.features[selection.features_by_column[name][0]]
        remedy = Message("Turn it into a number in a view.")
        if first.type.kind in {Kind.TEXT, *NUMBERS}:
            remedy = Message(
                "Rank it in a view, or for numbers pass {roles=}.", roles={name: NUMBER}
            )
        raise OptionError(
            Message("{monotone} needs numbers or dates, and {!r} is {}.", name, _reading(first)),
            remedy,
        )
    readings = {
        name: ("dates" if feature.is_moment else "numbers") if name in names else reading
        for feature in features
        if (reading := selection.readings.get(name := feature.column))
    }
    profiles = {feature.name: selection.profiles[feature.name] for feature in features}
    return replace(selection, features=features, profiles=profiles, readings=readings)


def _reading(feature: Feature) -> str:
    is_category = feature.levels is not None and not feature.content
    return "a category" if is_category else "text or a collection"


def signs_of(features: Sequence[Feature], monotone: Mapping[str, int]) -> tuple[int, ...]:
    """For `Shape.monotone`."""
    return tuple(monotone.get(feature.column, 0) for feature in features) if monotone else ()
