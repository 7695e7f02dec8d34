"""Each row's strongest Shapley values as a lazy frame, which computes them on arrays if pulled."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from oml_pg.db.binary_rows import pack, unpack
from oml_pg.db.quoting import literal
from oml_pg.errors import OptionError
from oml_pg.explain.shapley import Explainer
from oml_pg.features.target import Target
from oml_pg.frame.dataframe import DataFrame
from oml_pg.frame.plan import Column, raw
from oml_pg.frame.proxy import Proxy, plan_of
from oml_pg.frame.steps import LocalCall
from oml_pg.frame.types import FLOAT8, TEXT
from oml_pg.frame.values import as_label
from oml_pg.scoring.predictor import Predictor
from oml_pg.scoring.queries import Scorer, beside
from oml_pg.scoring.sql.functions import score_call
from oml_pg.scoring.sql.reasons import BASE, FIRST_REASON, OUTPUT, RANK_STEPS

MAX_TOP = 500
"""Each reason takes three of the 1,664 columns that a query may have."""
_PREDICTED = object()


def explained(
    scorer: Scorer, x: Proxy, supplemental: Proxy | None, top: int, label: object = None
) -> DataFrame:
    """PREDICTION, BASE_VALUE, OUTPUT, each reason's NAME_i, VALUE_i and WEIGHT_i, and LABEL."""
    return _beside_reasons(scorer, scorer.predict(x, supplemental, False), x, top, label)


def with_prediction_details(scorer: Scorer, predicted: DataFrame, x: Proxy, top: int) -> DataFrame:
    """OML4Py's form, which has only the reasons, and those for the class in PREDICTION."""
    return _beside_reasons(scorer, predicted, x, top, _PREDICTED)


def _beside_reasons(
    scorer: Scorer, predicted: DataFrame, x: Proxy, top: int, label: object
) -> DataFrame:
    predictor, names = scorer.predictor, scorer.names
    if not predictor.background:
        raise OptionError("This model has no reasons: it was saved without rows for a background.")
    if not isinstance(top, Integral) or top < 1 or min(top, len(predictor.columns)) > MAX_TOP:
        raise OptionError(f"Ask for a whole number of reasons from 1 to {MAX_TOP}, not {top!r}.")
    top, target, rows = (
        min(int(top), len(predictor.columns)),
        predictor.target,
        plan_of(predicted)[0],
    )
    pairs = list(zip(predictor.features, scorer.inputs(x)[1], strict=True))
    score = score_call(names, predictor.features, [f.input_sql(*c.value) for f, c in pairs])

    position = "NULL::integer"
    if label not in (None, _PREDICTED):
        position = str(_position_of(label, target))
    elif label is None and predictor.explains_positive:
        position = "2"
    elif target.task.has_classes:
        rows, outputs = rows.with_lateral(score)
        position = f"{outputs}[1]::integer"
    call = f"{names('shapley')}({score.removeprefix(names('score'))[1:-1]}, {top}, {position} + 1)"
    read = {feature.column: column for feature, column in pairs}.values()
    labels = f"ARRAY[{', '.join(map(as_label, read))}]"
    on_arrays = _OnArrays(predictor, [column.name for column in read], top)
    # coalesce makes a function call of an expression, so that it is computed once a row.
    rows, shown = rows.with_lateral(f"coalesce({literal(on_arrays.names)}::text[])")
    rows, values = rows.with_lateral(f"coalesce({labels})")
    rows, found = rows.with_lateral(call)

    columns = [
        Column("BASE_VALUE", raw(f"{found}[{BASE}]"), FLOAT8),
        Column("OUTPUT", raw(f"{found}[{OUTPUT}]"), FLOAT8),
    ]
    for rank in range(1, top + 1):
        place = FIRST_REASON + 2 * (rank - 1)
        columns += [
            Column(f"NAME_{rank}", raw(f"{shown}[{found}[{place}]]"), TEXT),
            Column(f"VALUE_{rank}", raw(f"{values}[{found}[{place}]]"), TEXT),
            Column(f"WEIGHT_{rank}", raw(f"{found}[{place + 1}]"), FLOAT8),
        ]
    inputs = (pack([feature.sql(column) for feature, column in pairs]), values, position)
    local = LocalCall(inputs, tuple(column.sql for column in columns), on_arrays)
    calls = (replace(c, local=local) if c.call == call else c for c in rows.laterals)
    rows = replace(rows, laterals=tuple(calls))
    if label is _PREDICTED:
        return beside(predicted, rows, columns[2:])
    if target.task.has_classes:
        its_class = f"({names('labels')}())[{position}]::{target.type.sql}"
        columns.append(Column("LABEL", raw(its_class), target.type))
    return beside(predicted, rows, columns)


def _position_of(label: object, target: Target) -> int:
    """Among the classes, from 1."""
    if not target.task.has_classes:
        raise OptionError(f"This model has no classes, so leave out label={label!r}.")
    if (found := target.find_class(label)) is not None:
        return target.classes.index(found) + 1
    classes = ", ".join(map(repr, target.labels))
    raise OptionError(f"The model has no class {label!r}. Its classes are: {classes}.")


@dataclass(frozen=True)
class _OnArrays:
    predictor: Predictor
    names: list[str]
    top: int

    def __call__(self, inputs: Sequence[Sequence[Any]]) -> list[list[Any]]:
        packed, values, positions = inputs
        classes = np.array(positions) - 1 if self.predictor.target.task.has_classes else None
        x = unpack(packed, len(self.predictor.features))
        found = Explainer(self.predictor).explain(x, classes)
        with np.errstate(divide="ignore"):
            sizes = np.round(np.log(np.abs(found.weights)) * RANK_STEPS)
        columns = [found.base.tolist(), found.output.tolist()]
        for places in np.argsort(-sizes, axis=1, kind="stable").T[: self.top].tolist():
            columns += [
                [self.names[place] for place in places],
                [row[place] for row, place in zip(values, places, strict=True)],
                found.weights[np.arange(len(x)), places].tolist(),
            ]
        return columns
