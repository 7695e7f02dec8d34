"""What a fitted estimator expects of a frame: its columns, its classes, and its own answers."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from oml_pg.algorithms.translation.boosting import lightgbm_header
from oml_pg.algorithms.translation.columns import InputUsage
from oml_pg.algorithms.translation.pipelines import kind_of, last_step
from oml_pg.dataset import Floats
from oml_pg.errors import DataError, OptionError
from oml_pg.features.target import IS_ANOMALY, Target
from oml_pg.frame.plan import Column
from oml_pg.frame.types import BOOLEAN, FLOAT8, INT8, NUMBERS, TEXT, WORDS, Kind

_UNNAMED = "Column_0"  # What LightGBM calls the first column of an array.


def fitted_names(estimator: Any) -> list[str] | None:
    if kind_of(estimator) == "Booster":
        names = estimator.feature_name()
    else:
        names = list(getattr(estimator, "feature_names_in_", ()))
    return names if names and names[0] != _UNNAMED else None


def input_names(estimator: Any, given: Sequence[str] | None, offered: Sequence[str]) -> list[str]:
    """The frame's column for each of the estimator's inputs."""
    if given is None and (names := fitted_names(estimator)):
        # LightGBM turns the spaces in a name into underscores.
        spelled = {name.replace(" ", "_"): name for name in offered}
        return [name if name in offered else spelled.get(name, name) for name in names]
    names = list(offered if given is None else given)
    is_booster = kind_of(estimator) == "Booster"
    count = estimator.num_feature() if is_booster else getattr(estimator, "n_features_in_", None)
    if count not in (None, len(names)) or len(set(names)) < len(names):
        raise OptionError(
            f"The estimator takes {count} different columns, and there are {len(names)}: "
            f"{', '.join(names[:30])}. List its columns in order with features=."
        )
    return names


def finds_anomalies(estimator: Any) -> bool:
    return kind_of(last_step(estimator)) == "IsolationForest"


def find_target(estimator: Any, column: Column | None, classes: Sequence[Any] | None) -> Target:
    """Its classes are in the estimator's order, so that of two the second is the positive."""
    if finds_anomalies(estimator):
        if column or classes is not None:
            raise OptionError("An IsolationForest has no target. Leave out target= and classes=.")
        return IS_ANOMALY
    own = _own_classes(estimator)
    if classes is not None and (isinstance(classes, str) or len(classes) != len(own)):
        raise OptionError(f"classes= takes a list of {len(own)} labels for this estimator.")
    if len(own) == 1:
        raise OptionError("The estimator knows only one class. Fit it on rows with at least two.")
    labels = np.asarray(own if classes is None else list(classes)).tolist()
    by_value = {bool: BOOLEAN, int: INT8, float: FLOAT8}
    its_type = column.type if column else by_value.get(type(labels[0]), TEXT) if labels else FLOAT8
    name, kind = column.name if column else "prediction", its_type.kind
    if kind in WORDS:
        fits = bool(labels) and all(isinstance(label, str) for label in labels)
    elif kind is Kind.BOOLEAN:
        fits = set(labels) <= {0, 1}
    else:
        fits = kind in NUMBERS and not any(
            isinstance(label, str) or (kind is Kind.INTEGER and label % 1) for label in labels
        )
    if not fits:
        remedy = "Name its classes in order with classes=." if labels else "Cast it in a view."
        raise DataError(
            f"The target {name!r} has the type {its_type.name}, and the estimator predicts "
            f"{labels[:10] or 'numbers'}. {remedy}"
        )
    texts = tuple(_as_text(label, kind) for label in labels)
    if len(set(texts)) < len(texts):
        raise OptionError("classes= names a label twice. Give each class its own.")
    return Target(name, its_type, texts)


def _own_classes(estimator: Any) -> list[Any]:
    if kind_of(step := last_step(estimator)) != "Booster":
        return list(getattr(step, "classes_", ()))
    header = lightgbm_header(step)
    objective = header.get("objective", "").partition(" ")[0]
    counts = {"binary": 2, "cross_entropy": 2, "multiclass": int(header["num_class"])}
    return list(range(counts.get(objective, 0)))


def _as_text(label: Any, kind: Kind) -> str:
    if kind is Kind.BOOLEAN:
        return "true" if label else "false"
    if kind in WORDS:
        return str(label)
    return np.format_float_positional(label, trim="-") if label % 1 else str(int(label))


def own_outputs(
    estimator: Any, values: pd.DataFrame, readings: Sequence[InputUsage], n_classes: int
) -> Floats:
    """The estimator's predictions, laid out as a graph's. `values` has the columns that it uses."""
    columns = [_as_in_training(values, reading) for reading in readings]
    x: Any = pd.concat(columns, axis=1, keys=fitted_names(estimator) or range(len(columns)))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Such as of unknown categories.
        if finds_anomalies(estimator):
            outputs = -estimator.score_samples(x)
        elif n_classes and hasattr(estimator, "predict_proba"):
            outputs = estimator.predict_proba(x)
        else:
            outputs = estimator.predict(x)
    outputs = np.asarray(outputs, float).reshape(len(x), -1)
    return np.asarray(outputs[:, -1:] if n_classes == 2 else outputs)


def _as_in_training(values: pd.DataFrame, reading: InputUsage) -> "pd.Series[Any]":
    if reading.name not in values:
        return pd.Series(np.nan, values.index)
    column = values[reading.name]
    if reading.categories is not None:
        codes = {value: code for code, value in enumerate(reading.categories)}
        found = [codes.get(value, -1) for value in column.tolist()]
        return pd.Series(
            pd.Categorical.from_codes(found, pd.Index(reading.categories)), column.index
        )
    if not (reading.is_text or reading.is_object):
        return column
    cells = [reading.null if pd.isna(value) else value for value in column.tolist()]
    return pd.Series(cells, column.index, object)
