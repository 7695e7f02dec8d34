"""Checks on a model that came from a file, before any of it reaches the database."""

import json
from functools import cache
from typing import Any

import numpy as np
from pydantic import ConfigDict, TypeAdapter, ValidationError, with_config
from typing_extensions import TypedDict

from oml_pg.catalog.details import Exported, OutcomeDefinition
from oml_pg.catalog.versions import Summary
from oml_pg.dataset import LARGEST_INPUT, Floats
from oml_pg.db.quoting import check_name
from oml_pg.db.session import Session
from oml_pg.errors import DataError, FormatError
from oml_pg.features.expressions import DATE_PARTS
from oml_pg.features.formats import MARKS
from oml_pg.frame.relations import columns_of
from oml_pg.frame.types import MOMENTS, NUMBERS, WORDS, ColumnType, Kind
from oml_pg.model.terms import Terms
from oml_pg.options import ModelKeywords
from oml_pg.scoring.predictor import Predictor
from oml_pg.versions.consistency import check_consistency, require

_PROBES = 32
_adapter = cache(TypeAdapter)


@with_config(ConfigDict(strict=True, extra="forbid", arbitrary_types_allowed=True))
class _Options(ModelKeywords, total=False):
    target: str | None


@with_config(ConfigDict(strict=True, extra="forbid"))
class _Asked(TypedDict):
    outcome: OutcomeDefinition | None


def check_contents(document: dict[str, Any], final: Predictor, before_refit: Predictor) -> None:
    """Raises `ValueError`, with the name of the part that is absent, malformed or at odds."""
    version = validated(Exported, document)
    validated(dict[str, _Options], {"options": version["options"]})
    validated(_Asked, {"outcome": version["options"].get("outcome")})
    _check_model(final, before_refit)
    check_consistency(version, final)


def validated(kind: Any, document: dict[str, Any]) -> Any:
    try:
        return _adapter(kind).validate_json(json.dumps(document))
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"{'.'.join(map(str, first['loc'])) or 'json'}: {first['msg']}") from error


def _check_model(final: Predictor, before_refit: Predictor) -> None:
    """Beyond what is checked whenever a blob is read."""
    target, features = final.target, final.features
    texts = [*target.classes, *(level for feature in features for level in feature.levels or ())]
    are_texts = all(isinstance(text, str) and "\0" not in text for text in texts)
    require(are_texts, "model", "a class or a level is no text")
    require(len(set(target.classes)) == len(target.classes), "model", "a class repeats")
    are_amounts = all(abs(value) <= LARGEST_INPUT for value in target.placeholders)
    fits = are_amounts and not (target.classes and target.placeholders)
    require(fits, "model", "a placeholder does not fit its target")
    is_written = target.type.kind is Kind.TEXT and not target.classes
    fits = target.format in MARKS if is_written else target.format is None
    require(fits, "model", "its target's format does not fit")
    numbers = [f for f in features if f.levels is None and not (f.content and f.type.is_pgvector)]
    cast_to = [target.type, *(feature.type for feature in numbers)]
    require(all(one.kind is not Kind.OTHER for one in cast_to), "model", "a type is unsupported")
    for its_type in (target.type, *(feature.type for feature in features)):
        check_name(its_type.schema)
        check_name(its_type.name)
    are_chances = all(0 <= stage.threshold <= 1 for stage in (final, before_refit))
    require(are_chances, "model", "its threshold is no probability")
    are_alike = (features, target) == (before_refit.features, before_refit.target)
    are_alike &= (final.related, final.costs) == (before_refit.related, before_refit.costs)
    require(are_alike, "model", "it had other columns before its refit")
    require(features, "model", "it has no features")
    for feature in features:
        check_name(feature.column)
        check_name(feature.column if feature.stored_as is None else feature.stored_as)
        if feature.format:
            fits = feature.format.is_level == (feature.levels is not None)
            require(fits, "model", "a format does not fit its feature")
        is_plain = feature.is_amount and not feature.format and feature.kind in NUMBERS | MOMENTS
        require(is_plain or not feature.is_bounded, "model", "a bounded feature is no number")
        if feature.kind in MOMENTS:
            is_known = feature.part in (None, *DATE_PARTS[feature.kind])
            require(is_known, "model", "it reads an unknown part of a date")


def made_up_rows(predictor: Predictor, summary: Summary) -> Floats:
    """Rows on which to compare SQL with the arrays, so that the file need hold no real one."""
    random, columns = np.random.default_rng(0), []
    operators = [node.operator for node in predictor.graph.nodes()]
    keys = np.concatenate([[0.0], *(one.keys for one in operators if isinstance(one, Terms))])
    for feature in predictor.features:
        if feature.is_sequence:
            columns.append(random.choice(keys, _PROBES))
        elif feature.levels is None:
            profile = summary.details["profile"][feature.name]
            # A registered model's column may have been NULL in every row.
            low, high = profile["min"], profile["max"]
            columns.append(random.uniform(low or 0, 1 if high is None else high, _PROBES))
        else:
            columns.append(random.integers(0, feature.n_codes, _PROBES).astype(float))
    rows = np.column_stack(columns)
    return np.vstack([rows, np.where(random.random(rows.shape) < 0.3, np.nan, rows)])


def check_types(session: Session, predictor: Predictor) -> None:
    """Each type that the functions cast to must be a plain type of this database, as described."""
    target = predictor.target
    read_as_text = {*WORDS, Kind.TAGS, Kind.OTHER}
    cast_to = {f.type for f in predictor.features if f.type.kind not in read_as_text} | {
        target.type
    }
    require_types(session, cast_to | {feature.type for feature in predictor.join_columns})
    # An enum may lack one of the labels here.
    as_type = target.type.sql.replace("%", "%%")
    session.query(
        f"SELECT count(unnested::{as_type}) FROM unnest(%s::text[]) AS unnested",
        [[*target.classes]],
    )


def require_types(session: Session, types: set[ColumnType]) -> None:
    for claimed in types:
        if session.query("SELECT to_regtype(%s) IS NULL", [claimed.sql])[0][0]:
            raise DataError(
                f"The model needs the type {claimed.sql}, which this database lacks. "
                "Create it first."
            )
        with session.connection() as connection:
            (found,) = columns_of(connection, f"SELECT NULL::{claimed.sql}")
        if found.type != claimed:
            raise FormatError(f"The model is damaged: {claimed.sql} is no {claimed.kind} type.")
