"""Checks on a model that came from a file, before any of it reaches the database."""

import json
from collections.abc import Iterable
from dataclasses import fields
from typing import Any

import numpy as np

from oml_pg.catalog.versions import Summary
from oml_pg.dataset import Floats
from oml_pg.db.quoting import check_name
from oml_pg.db.session import Session
from oml_pg.errors import DataError, FormatError
from oml_pg.features.drift import is_watched
from oml_pg.features.expressions import DATE_PARTS
from oml_pg.frame.relations import columns_of
from oml_pg.frame.types import MOMENTS, WORDS, Kind
from oml_pg.sampling.plan import SplitPlan
from oml_pg.scoring.predictor import Predictor
from oml_pg.training.coefficients import stored_coefficients

_PROBES = 32
_HUGE = 1e150
_SERIES = {
    "pairs": ("actual", "predicted"),
    "roc": ("false_positive_rate", "true_positive_rate"),
    "precision_recall": ("recall", "precision"),
    "lift": ("share", "lift"),
    "calibration": ("predicted", "observed"),
}
_RANKINGS = {"roc", "precision_recall", "lift"}


def check_contents(summary: Summary, final: Predictor, before_refit: Predictor) -> None:
    """Raises a built-in error, such as ValueError, where a part is absent or has the wrong form."""
    target, details = final.target, summary.details
    scores = [summary.score, *summary.metrics.values()]
    texts = [getattr(summary, field.name) for field in fields(summary) if field.type is str]
    _require("text", _are_texts([*texts, details["pipeline"], *target.classes]))
    _require("score", all(isinstance(score, int | float | None) for score in scores))
    _require("metric", summary.metric in summary.metrics or summary.score_source == "none")
    _require("cost", summary.predict_ms >= 0)
    json.dumps([scores, summary.predict_ms, details], allow_nan=False)
    _require("target", summary.target == target.column)
    _require("task", (summary.task == "regression") == (not target.classes))
    _require("classes", len(set(target.classes)) == len(target.classes))
    types = [target.type, *(feature.type for feature in final.features)]
    cast_to = [target.type, *(f.type for f in final.features if f.levels is None)]
    _require("type", all(its_type.kind is not Kind.OTHER for its_type in cast_to))
    for its_type in types:
        check_name(its_type.schema)
        check_name(its_type.name)
    _require("outputs", final.graph.width == (len(target.classes) if target.classes[2:] else 1))
    _require("threshold", 0 <= final.threshold <= 1)
    _require("stages", (final.features, target) == (before_refit.features, before_refit.target))
    _require("features", bool(final.features))
    for feature in final.features:
        check_name(feature.column)
        check_name(feature.column if feature.stored_as is None else feature.stored_as)
        _require("levels", _are_texts(feature.levels or ()))
        if feature.type.kind in MOMENTS:
            _require("date part", feature.part in (None, *DATE_PARTS[feature.type.kind]))
    _check_account(details)
    _check_charts(details.get("holdout", {}), target.classes)
    split = SplitPlan(**details["split"])
    _require("split", _are_texts(split.case) and isinstance(split.cutoff, int | float))
    watched = [(f.name, f.levels is not None) for f in final.features if is_watched(f)]
    binned = [(bins["feature"], "levels" in bins) for bins in details.get("bins", ())]
    _require("bins", "bins" not in details or binned == watched)


def _check_account(details: dict[str, Any]) -> None:
    """What a model tells of its training, in its report and elsewhere."""
    weights, left_out = dict(details["weights"]), dict(details["left_out"])
    _require("weights", _are_numbers([*weights, *weights.values()]))
    _require("left-out columns", _are_texts([*left_out, *left_out.values()]))
    counts = [details["rows"][name] for name in ("labelled", "null_target", "fitted", "scored")]
    _require("row counts", _are_numbers(counts, least=0))
    _require("cluster sizes", _are_numbers(details.get("cluster_sizes", []), least=1))
    interval = details["score_interval"]
    limits = [*interval, details["baseline_score"]]
    _require("interval", len(interval) == 2 and _are_numbers([n for n in limits if n is not None]))
    _require("findings", isinstance(details["findings"], list))
    for finding in details["findings"]:
        named = [finding["column"]] if finding["left_out"] or finding["column"] is not None else []
        _require("findings", _are_texts([finding["message"], *named]))
    if "coefficients" in details:
        stored_coefficients(details)


def _check_charts(charts: dict[str, Any], classes: tuple[str, ...]) -> None:
    present = charts.keys()
    _require("curves", present >= _RANKINGS or _RANKINGS.isdisjoint(present))
    for name in present & _SERIES.keys():
        series = [charts[name][key] for key in _SERIES[name]]
        _require(name, len(set(map(len, series))) == 1 and len(series[0]) > 0)
        _require(name, all(_are_numbers(one, -_HUGE if name == "pairs" else 0) for one in series))
    if "confusion" in present:
        labels, rows = charts["confusion"]["classes"], charts["confusion"]["rows"]
        is_square = {len(labels), len(rows), *map(len, rows)} == {len(classes)}
        _require("confusion matrix", isinstance(labels, list) and _are_texts(labels) and is_square)
        _require("confusion matrix", all(_are_numbers(row, least=0) for row in rows))
        _require("confusion matrix", any(map(any, rows)))


def _are_numbers(values: object, least: float = -_HUGE) -> bool:
    return isinstance(values, list) and all(
        isinstance(value, int | float) and least <= value <= _HUGE for value in values
    )


def _are_texts(values: Iterable[object]) -> bool:
    return all(isinstance(value, str) and "\0" not in value for value in values)


def _require(part: str, is_sound: bool) -> None:
    if not is_sound:
        raise ValueError(f"bad {part}")


def made_up_rows(predictor: Predictor, summary: Summary) -> Floats:
    """Rows on which to compare SQL with the arrays, so that the file need hold no real one."""
    random, columns = np.random.default_rng(0), []
    for feature in predictor.features:
        if feature.levels is None:
            profile = summary.details.get("profile", {}).get(feature.name, {})
            columns.append(random.uniform(profile.get("min", 0), profile.get("max", 1), _PROBES))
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
    for claimed in cast_to:
        if session.query("SELECT to_regtype(%s) IS NULL", [claimed.sql])[0][0]:
            raise DataError(
                f"The model needs the type {claimed.sql}, which this database lacks. "
                "Create it first."
            )
        with session.connection() as connection:
            (found,) = columns_of(connection, f"SELECT NULL::{claimed.sql}")
        if found.type != claimed:
            raise FormatError(f"The model is damaged: {claimed.sql} is no {claimed.kind} type.")
    # An enum may lack one of the labels here.
    as_type = target.type.sql.replace("%", "%%")
    session.query(
        f"SELECT count(unnested::{as_type}) FROM unnest(%s::text[]) AS unnested",
        [[*target.classes]],
    )
