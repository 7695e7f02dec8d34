"""scikit-learn's transformers. Each translator takes the step, its columns and sample rows."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from oml_pg.algorithms.translation.columns import Column, applied, completed, numbers_of
from oml_pg.dataset import Floats
from oml_pg.errors import OptionError
from oml_pg.model.graph import Node
from oml_pg.model.operators import Affine, Impute, IsMissing
from oml_pg.model.transforms import MissingAt, Rescale

MAX_ENCODED_LEVELS = 2000


def _impute(step: Any, columns: list[Column], rows: Floats | None) -> list[Column]:
    mark, filled, flags = step.missing_values, [], []
    flagged = set(step.indicator_.features_.tolist()) if step.add_indicator else set()
    for place, (column, fill) in enumerate(zip(columns, step.statistics_, strict=True)):
        column.read()
        # Where training saw only gaps there is no statistic, and the column is dropped.
        is_kept = not pd.isna(fill)
        if column.texts is not None:
            column.learn([mark])
            gaps = [_is_marked(value, mark) for value in column.texts]
            texts = tuple(fill if gap else v for gap, v in zip(gaps, column.texts, strict=True))
            filled += [replace(column, texts=texts)] * is_kept
            flag = column.looked_up(np.array(gaps, float)[:, None])
        else:
            if isinstance(mark, str) or isinstance(fill, str):
                raise OptionError("It fills in text, and is given numbers. Cast them in a view.")
            marked = [column] if pd.isna(mark) else applied(MissingAt(float(mark)), [column])
            filled += applied(Impute(np.array([fill], float)), marked) if is_kept else []
            flag = applied(IsMissing(), marked)
        flags += flag * (place in flagged)
    return filled + flags


def _is_marked(value: Any, mark: Any) -> bool:
    """scikit-learn tells None from NaN, unless its mark is `pd.NA`."""
    if pd.isna(mark):
        return bool(pd.isna(value)) and (mark is pd.NA or (value is None) == (mark is None))
    return bool(value == mark)


def _rescaled(
    columns: list[Column], center: Any = None, divisor: Any = None, factor: Any = None
) -> list[Column]:
    parts = [(factor, 1.0), (center, 0.0), (divisor, 1.0)]
    arrays = [np.full(len(columns), idle if part is None else part, float) for part, idle in parts]
    return applied(Rescale(*arrays), columns)


def _min_max(step: Any, columns: list[Column], rows: Floats | None) -> list[Column]:
    return _rescaled(columns, center=-step.min_, factor=step.scale_)


def _standard(step: Any, columns: list[Column], rows: Floats | None) -> list[Column]:
    return _rescaled(columns, step.mean_ if step.with_mean else None, step.scale_)


def _encode(step: Any, columns: list[Column], rows: Floats | None) -> list[Column]:
    """The step itself encodes every value that a column can take, so all its options hold."""
    is_one_hot = type(step).__name__ == "OneHotEncoder"
    is_strict = getattr(step, "handle_unknown", None) == "error"
    n_outputs = len(step.get_feature_names_out()) // len(columns)
    widths = step._n_features_outs if is_one_hot else [n_outputs] * len(columns)
    names = getattr(step, "feature_names_in_", range(len(columns)))
    encoded, start = [], 0
    for place, (column, width) in enumerate(zip(columns, widths, strict=True)):
        known = step.categories_[place].tolist()
        if width > MAX_ENCODED_LEVELS:
            raise OptionError(f"It makes {width} columns of one, and {MAX_ENCODED_LEVELS} is most.")
        codes, values = column.cases(known)
        if column.usage:
            column.usage.is_object |= step.categories_[place].dtype == object
        # Each value is one of the step's own, a missing one that it does not know, or a stranger.
        numbers = {None if pd.isna(value) else value: n for n, value in enumerate(known)}
        numbers.setdefault(None, len(known))
        picks = [numbers.get(None if pd.isna(v) else v, len(known) + 1) for v in values]
        tried = known if is_strict else [*known, np.nan, _stranger(known)]
        cells = np.tile(np.array([own[0] for own in step.categories_], object), (len(tried), 1))
        cells[:, place] = tried
        found = step.transform(pd.DataFrame(cells, columns=names, dtype=object))
        found = found.tocsc() if hasattr(found, "tocsc") else np.asarray(found, float)
        found = found[:, start : start + width]
        # SQL cannot refuse a value as a strict encoder does.
        table = np.full((len(known) + 2, width), 0.0 if is_one_hot else np.nan)
        table[: len(tried)] = found.toarray() if hasattr(found, "toarray") else found
        encoded += codes.looked_up(table[picks])
        start += width
    return encoded


def _stranger(known: list[Any]) -> Any:
    present = [value for value in known if not pd.isna(value)]
    if any(isinstance(value, str) for value in present):
        return max(present, key=len) + "?"
    return 2 * max(map(abs, present), default=0) + 2


def _project(step: Any, columns: list[Column], rows: Floats | None) -> list[Column]:
    weights = np.array(step.components_.T, float)
    if getattr(step, "whiten", False):
        weights /= np.sqrt(step.explained_variance_).clip(np.finfo(float).eps)
    bias = -getattr(step, "mean_", np.zeros(len(columns))) @ weights
    return numbers_of(Node(Affine(weights, bias), completed(columns, rows)))


def _select(step: Any, columns: list[Column], rows: Floats | None) -> list[Column]:
    for column in columns:
        column.read()
    return [columns[place] for place in step.get_support(indices=True)]


_SELECTORS = (
    *("SelectKBest", "SelectPercentile", "SelectFpr", "SelectFdr", "SelectFwe"),
    *("GenericUnivariateSelect", "VarianceThreshold", "SelectFromModel", "RFE", "RFECV"),
    "SequentialFeatureSelector",
)
TRANSFORMERS: dict[str, Callable[[Any, list[Column], Floats | None], list[Column]]] = {
    "SimpleImputer": _impute,
    "StandardScaler": _standard,
    "MinMaxScaler": _min_max,
    "RobustScaler": lambda step, columns, rows: _rescaled(columns, step.center_, step.scale_),
    "MaxAbsScaler": lambda step, columns, rows: _rescaled(columns, divisor=step.scale_),
    "FunctionTransformer": lambda step, columns, rows: columns,
    **dict.fromkeys(("OneHotEncoder", "OrdinalEncoder", "TargetEncoder"), _encode),
    **dict.fromkeys(("PCA", "IncrementalPCA", "TruncatedSVD"), _project),
    **dict.fromkeys(_SELECTORS, _select),
}
"""By class name."""
