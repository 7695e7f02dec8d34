"""Makes a version of an estimator that was fitted elsewhere."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from oml_pg.algorithms.anomalies.ranks import rank_curve
from oml_pg.algorithms.translation.columns import InputUsage
from oml_pg.algorithms.translation.pipelines import (
    describe,
    last_step,
    require_translatable,
    translate,
)
from oml_pg.catalog.runs import defined
from oml_pg.catalog.versions import Version
from oml_pg.dataset import LARGEST_INPUT, Floats
from oml_pg.db.leases import creation_schema
from oml_pg.errors import DataError, MismatchError, OptionError
from oml_pg.features.expressions import Feature
from oml_pg.features.selection import MAX_LEVELS, Selection, aggregate
from oml_pg.features.target import Target
from oml_pg.frame.dataframe import find_column
from oml_pg.frame.plan import Column, raw
from oml_pg.frame.proxy import Proxy, plan_of
from oml_pg.frame.types import FLOAT8, NUMBERS, TEXT, WORDS, Kind
from oml_pg.metrics.table import metric_for, score_all
from oml_pg.model.agreement import require_agreement
from oml_pg.model.graph import Node, evaluate
from oml_pg.model.operators import Features
from oml_pg.options import TrainOptions
from oml_pg.scoring.predictor import Predictor
from oml_pg.training.anomalies import with_threshold
from oml_pg.training.decision import record_of_given_rows
from oml_pg.training.estimators import find_target, input_names, own_outputs
from oml_pg.training.source import Source, open_source
from oml_pg.training.summary import Fit, Scores, version_without_search
from oml_pg.versions.save import save_in_own_run

_MAX_ROWS, _MAX_CELLS = 10_000, 1_000_000
_PROBES = 100
_ODD_ROWS = 16


@dataclass(frozen=True)
class _Checked:
    """Rows as features, with the estimator's own outputs for them."""

    x: Floats
    outputs: Floats


def register_version(
    estimator: Any,
    frame: Proxy,
    target: str | None,
    features: Sequence[str] | None,
    classes: Sequence[Any] | None,
    given: dict[str, Any],
) -> Version:
    """`given` has the name, schema, case_id and deploy of `oml.train`."""
    if not isinstance(given["name"], str):
        raise OptionError("A registered model needs a name, as a string.")
    require_translatable(estimator)
    rows, columns = plan_of(frame)
    options = TrainOptions.parse({"target": "" if target is None else target, **given})
    options = replace(options, schema=creation_schema(rows.session, options.schema))
    goal = find_target(estimator, None if target is None else find_column(columns, target), classes)
    offered = [c.name for c in columns if c.name not in (target, *options.case_id)]
    names = input_names(estimator, [features] if isinstance(features, str) else features, offered)
    kinds = {column.name: column.type.kind for column in columns}
    readings = [InputUsage(name, kinds.get(name) in WORDS, name not in kinds) for name in names]
    used = _used_columns(estimator, readings, columns)
    if target in used:
        raise OptionError(f"The estimator reads {target!r}, so that cannot be its target.")

    n_rows = min(_MAX_ROWS, max(_PROBES, _MAX_CELLS // len(used)))
    with open_source(rows, columns, options) as opened:
        source = opened.planned()
        selection = _profiled(source, [r for r in readings if r.name in used], n_rows)
        left_out = {name: "the estimator does not use it" for name in offered if name not in used}
        selection = replace(selection, left_out=left_out)
        texts = [f.column for f in selection.features if f.levels is not None]
        y_sql = "NULL::float8" if target is None else goal.sql(find_column(source.columns, target))
        shown = [Column("y", raw(y_sql), FLOAT8), *(find_column(source.columns, n) for n in texts)]
        x, others = source.read(selection.features, n_rows, shown)
    values = pd.DataFrame(x, columns=used)
    for place, name in enumerate(texts, 1):
        values[name] = others.iloc[:, place].astype(object)
    x = Features(len(used)).apply(x)
    graph = _graph(estimator, readings, selection.features, x)
    _refuse_extremes(estimator, readings, goal, graph, x, values)
    real, *odd = _checked_rows(estimator, readings, selection.features, goal, x, values)
    for one in (real, *odd):
        require_agreement(evaluate(graph, one.x), one.outputs, "The translation and the estimator")

    y, given_outputs = others.iloc[:, 0].to_numpy(float), evaluate(graph, x)
    metrics, n_scored = ({}, 0) if target is None else _scores(goal, y, given_outputs)
    model, last = Predictor(tuple(selection.features), goal, graph, 0.5), last_step(estimator)
    fit = Fit(type(last).__name__, describe(estimator), n_rows=0)
    metric, record = metric_for(None, len(goal.classes)).name, None
    probes = np.vstack([one.x[:_PROBES] for one in (real, *odd)])
    outputs = np.vstack([one.outputs[:_PROBES] for one in (real, *odd)])
    if goal.task.gives_score:
        ranks = rank_curve(given_outputs[:, 0], unit=max(float(given_outputs.std()), 0.01))
        rule = {} if last.contamination == "auto" else {"flag_rate": float(last.contamination)}
        model, record = with_threshold(replace(model, graph=graph.then(ranks)), rule)
        metric, outputs = goal.task.default_metric, ranks.apply(outputs)
    elif goal.positive is not None:
        record = record_of_given_rows(y, given_outputs)
    scores = Scores(metric, metrics, "none" if target is None else "given_rows", n_scored)
    new = version_without_search(source, selection, x, model, fit, scores, (probes, outputs))
    new.summary.details["registered"] = True
    if record:
        new.summary.details["decision"] = record
    return save_in_own_run(frame, "register", options, new)


def _used_columns(
    estimator: Any, readings: Sequence[InputUsage], columns: Sequence[Column]
) -> list[str]:
    """Translates once, which shows the columns that matter and fills in their `readings`."""
    root = Node(Features(len(readings)))
    translate(estimator, [reading.column(root, n) for n, reading in enumerate(readings)], None)
    used = [reading.name for reading in readings if reading.is_read]
    for name in used:
        if (column := find_column(columns, name)).type.kind not in {*NUMBERS, *WORDS, Kind.BOOLEAN}:
            raise DataError(
                f"The estimator reads {name!r}, which has the type {column.type.name}. "
                "Make a number or a text of it in a view, as it was in training."
            )
    return used


def _profiled(source: Source, readings: Sequence[InputUsage], n_rows: int) -> Selection:
    """A text's levels are those that the estimator knows, however rare they are in the frame."""
    columns = [find_column(source.columns, reading.name) for reading in readings]
    # An estimator tells the spellings of a citext apart.
    columns = [replace(c, type=TEXT) if c.type.name == "citext" else c for c in columns]
    features = [
        Feature(c.name, c.type, levels=() if c.type.kind in WORDS else None) for c in columns
    ]
    calls = [
        f"oml.profile_numbers(array_agg({feature.input_sql(column.sql)}))"
        if feature.levels is None
        else f"oml.profile_levels(array_agg({feature.input_sql(column.sql)}), {MAX_LEVELS})"
        for column, feature in zip(columns, features, strict=True)
    ]
    found = aggregate(source.connection, source.sample(n_rows), calls)
    profiles = dict(zip((column.name for column in columns), found, strict=True))
    for place, (feature, reading) in enumerate(zip(features, readings, strict=True)):
        if feature.levels is not None:
            counts = dict(profiles[feature.name]["levels"])
            # SQL reads a char(n) without its padding.
            padding = " " if feature.type.name == "bpchar" else ""
            known = sorted(reading.levels, key=lambda text: -counts.get(text.rstrip(padding), 0))
            reading.levels = dict.fromkeys(known)
            features[place] = replace(feature, levels=tuple(t.rstrip(padding) for t in known))
    return Selection(features, {}, profiles)


def _graph(
    estimator: Any, readings: Sequence[InputUsage], features: Sequence[Feature], x: Floats
) -> Node:
    root, places = Node(Features(len(features))), {f.column: n for n, f in enumerate(features)}
    # No step reads the others, so any place will do for them.
    inputs = [reading.column(root, places.get(reading.name, 0)) for reading in readings]
    return translate(estimator, inputs, x)


def _refuse_extremes(
    estimator: Any,
    readings: Sequence[InputUsage],
    target: Target,
    graph: Node,
    x: Floats,
    values: pd.DataFrame,
) -> None:
    """SQL takes an infinite number as missing, where LightGBM takes it as a large one."""
    is_extreme = np.isnan(x) & values.notna().to_numpy()
    rows = np.flatnonzero(is_extreme.any(axis=1))
    if not len(rows):
        return
    try:
        own = own_outputs(estimator, values.iloc[rows], readings, len(target.classes))
    except (ValueError, TypeError):
        return  # It has no answer of its own for SQL to contradict.
    try:
        require_agreement(evaluate(graph, x[rows]), own, "SQL and the estimator")
    except MismatchError as error:
        names = ", ".join(repr(str(name)) for name in values.columns[is_extreme.any(axis=0)])
        raise DataError(
            f"Numbers in {names} are infinite or beyond {LARGEST_INPUT:g}. SQL takes those as "
            "missing, and would not give the estimator's answers. Cap them in a view."
        ) from error


def _checked_rows(
    estimator: Any,
    readings: Sequence[InputUsage],
    features: Sequence[Feature],
    target: Target,
    x: Floats,
    values: pd.DataFrame,
) -> list[_Checked]:
    """The frame's rows, then rows with gaps and with new levels if the estimator takes those."""

    def ask(rows: Floats, shown: pd.DataFrame) -> _Checked:
        return _Checked(rows, own_outputs(estimator, shown, readings, len(target.classes)))

    is_text = np.array([feature.levels is not None for feature in features])
    values = values.mask(np.isnan(x))
    try:
        checked = [ask(x, values)]
    except (ValueError, TypeError):
        is_complete = ~np.isnan(x).any(axis=1)
        x, values = x[is_complete], values.loc[np.flatnonzero(is_complete)]
        try:
            checked = [ask(x, values)]
        except (ValueError, TypeError) as error:
            raise DataError(f"The estimator cannot predict the frame's rows: {error}") from error
    x, values = x[:_ODD_ROWS], values[:_ODD_ROWS]
    holes = np.random.default_rng(0).random(x.shape) < 0.3
    longest = max((len(text) for reading in readings for text in reading.levels), default=0)
    strangers = dict.fromkeys(values.columns[is_text], "?" * (longest + 1))
    with suppress(ValueError, TypeError):
        checked.append(ask(np.where(holes, np.nan, x), values.mask(holes)))
    with suppress(ValueError, TypeError):
        checked.append(ask(np.where(is_text, 0.0, x), values.assign(**strangers)))
    return checked


def _scores(target: Target, y: Floats, outputs: Floats) -> tuple[dict[str, float | None], int]:
    """Over the rows that have a target, and their number."""
    labelled = np.abs(y) <= LARGEST_INPUT
    known = labelled & (y >= 0) if target.task.has_classes else labelled
    if not known.any():
        wanted = (
            f"one of the classes {list(target.classes[:10])}"
            if target.task.has_classes
            else "a value"
        )
        raise DataError(f"No row has {wanted} in {target.column!r}. Check target= and classes=.")
    if n_strange := int((labelled & ~known).sum()):
        warnings.warn(
            f"{n_strange} rows have a class that the estimator does not know. "
            "The metrics leave them out.",
            stacklevel=4,
        )
    scores = score_all(len(target.classes), y[known], outputs[known], np.ones(known.sum()), 0.5)
    return {name: defined(score) for name, score in scores.items()}, int(known.sum())
