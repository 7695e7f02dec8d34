"""Says which of a row's typed values the model has not met in training."""

from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from typing import TYPE_CHECKING

from oml_pg.db.session import Session
from oml_pg.features.expressions import Feature
from oml_pg.features.formats import Format
from oml_pg.features.relational.definitions import RelatedFeatures
from oml_pg.features.relational.sql import equal_keys
from oml_pg.features.target import label_key
from oml_pg.frame.types import NUMBERS, WORDS
from oml_pg.scoring.predictor import Predictor

if TYPE_CHECKING:
    from oml_pg.catalog.details import Profile


def notes_on(
    predictor: Predictor, profiles: Mapping[str, "Profile"], values: Mapping[str, object]
) -> Iterator[tuple[str, str]]:
    """Columns with their notes. The values are known to fit their types."""
    for column, places in predictor.columns.items():
        if (value := values.get(column)) is None:
            continue
        features = [predictor.features[place] for place in places]
        amount = next((f for f in features if f.is_amount and f.type.kind in NUMBERS), None)
        if amount:
            note = _out_of_range(amount, profiles, value)
        else:
            note = next(filter(None, (_unknown(f, value) for f in features if not f.part)), None)
        if note:
            yield column, note


def unmatched_keys(
    session: Session, related: RelatedFeatures, casts: Mapping[str, str]
) -> Iterator[tuple[str, str]]:
    """Notes for the keys that lead to no related row. `casts` has each column's value as SQL."""
    starts = dict.fromkeys(feature.hops[0] for feature in related.features if feature.hops)
    # A model reads some keys, such as a uuid, as text.
    typed = {key: f"{casts[key.name]}::{key.type.sql}" for key in related.keys}
    for key in related.keys:
        hops = [hop for hop in starts if any(key == earlier for _, earlier in hop.on)]
        matches = (
            f"EXISTS (SELECT FROM {hop.sql} AS oml_r WHERE "
            f"{equal_keys(hop, 'oml_r', [typed[earlier] for _, earlier in hop.on])})"
            for hop in hops
        )
        if not session.query(f"SELECT {' OR '.join(matches)}")[0][0]:
            tables = " or ".join(dict.fromkeys(hop.table for hop in hops))
            yield key.name, f"No row of {tables} matches it, so the prediction draws on none."


def _out_of_range(feature: Feature, profiles: Mapping[str, "Profile"], value: object) -> str | None:
    profile = profiles.get(feature.name)
    low, high = (profile.get("min"), profile.get("max")) if profile else (None, None)
    if low is None or high is None or feature.format or low <= _number(value) <= high:
        return None
    return f"{value} is outside the range of the training rows, {low:.10g} to {high:.10g}."


def _unknown(feature: Feature, value: object) -> str | None:
    levels, kind = feature.levels, feature.type.kind
    if not levels or feature.content or kind not in NUMBERS | WORDS:
        return None
    if kind in NUMBERS:
        is_known, close = _number(value) in map(_number, levels), []
    else:
        by_key, key = {label_key(level): level for level in reversed(levels)}, label_key(str(value))
        ignores_case = feature.format is Format.CASELESS or feature.type.name == "citext"
        is_known = str(value) in levels or (ignores_case and key in by_key)
        close = [by_key[match] for match in get_close_matches(key, by_key, n=1)]
    if is_known:
        return None
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return f"The model does not know {str(value)!r}, and treats it as a rare value.{hint}"


def _number(value: object) -> float:
    try:
        return float(str(value))
    except ValueError:
        return float("nan")
