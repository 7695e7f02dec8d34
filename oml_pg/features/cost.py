"""What it costs SQL to turn a row into features, in microseconds.

The constants come from `benchmarks/scoring_cost.py`, as those of `model/cost.py` do.
"""

from collections.abc import Sequence

from oml_pg.features.contents import Container, ValueKind
from oml_pg.features.expressions import Feature
from oml_pg.frame.types import Kind

_PER_NUMBER, _PER_CATEGORY, _PER_PART_OF_A_DATE = 0.06, 0.35, 0.18
_PER_CALL, _PER_WRITTEN_VALUE = 1.5, 2.5
# For each container: once, a byte of its text, and each feature in it.
_CONTAINERS = {
    Container.JSON: (0.0, 0.001, 0.6),
    Container.TAGS: (1.0, 0.05, 0.08),
    Container.WORDS: (2.0, 0.08, 0.07),
    Container.VECTOR: (0.5, 0.0005, 0.06),
    Container.UNSPACED: (1.0, 0.005, 0.15),
    Container.SEQUENCE: (6.0, 0.06, 0.005),
}
_PER_BYTE_SEARCHED = 0.0006
_PER_BYTE_OF_JSON_TEXT, _PER_JSON_NUMBER = 0.02, 0.7


def reading_cost(features: Sequence[Feature]) -> float:
    """Related features count as columns: their queries depend on the tables' sizes."""
    return parsing_cost(features) + sum(map(_feature_cost, features))


def parsing_cost(features: Sequence[Feature]) -> float:
    """The part for taking values apart, which happens once however many features read them."""
    readers = {reader_of(f): f for f in features if f.content or (f.format and f.levels is None)}
    return sum(_PER_CALL + _whole_cost(feature) for feature in readers.values())


def reader_of(feature: Feature) -> tuple[object, ...]:
    """Equal for the features that one function reads together."""
    return feature.column, feature.content and feature.content.container, feature.levels is None


def _whole_cost(feature: Feature) -> float:
    if not (content := feature.content):
        return _PER_WRITTEN_VALUE
    once, per_byte, _ = _CONTAINERS[content.container]
    is_parsed = feature.type.name in ("json", "_numeric")
    return once + (per_byte + _PER_BYTE_OF_JSON_TEXT * is_parsed) * content.size


def _feature_cost(feature: Feature) -> float:
    own = _PER_CATEGORY * (feature.levels is not None)
    if content := feature.content:
        if content.container is Container.UNSPACED:
            own += _PER_BYTE_SEARCHED * content.size
        elif content.container is Container.JSON and content.reading is ValueKind.NUMBER:
            own += _PER_JSON_NUMBER
        return own + _CONTAINERS[content.container][2]
    is_part = feature.part and feature.kind in (Kind.DATE, Kind.TIMESTAMP)
    return own + _PER_NUMBER + _PER_PART_OF_A_DATE * bool(is_part)
