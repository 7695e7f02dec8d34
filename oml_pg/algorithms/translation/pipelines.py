"""Walks an estimator's steps: pipelines, column transformers, unions, searches and votes."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from oml_pg.algorithms.translation.columns import Column, applied
from oml_pg.algorithms.translation.models import MODELS
from oml_pg.algorithms.translation.transformers import TRANSFORMERS
from oml_pg.dataset import Floats
from oml_pg.errors import OptionError
from oml_pg.model.graph import Node, blend
from oml_pg.model.transforms import Rescale

_SEARCHES = ("GridSearchCV", "RandomizedSearchCV", "HalvingGridSearchCV", "HalvingRandomSearchCV")
_VOTES = ("VotingClassifier", "VotingRegressor")
_UNIONS = ("ColumnTransformer", "FeatureUnion")


def kind_of(step: Any) -> str:
    """The class's name, unless it is the user's own, whose methods may do anything."""
    kind = type(step)
    is_known = kind.__module__.partition(".")[0] in ("sklearn", "lightgbm")
    return kind.__name__ if is_known else f"{kind.__module__}.{kind.__name__}"


def _parts(step: Any) -> list[tuple[str, Any]] | None:
    """The named steps inside a step that take part. None if it is no such container."""
    kind = kind_of(step)
    if kind == "Pipeline":
        parts = step.steps
    elif kind == "ColumnTransformer":
        places = step._transformer_to_input_indices
        parts = [(name, part) for name, part, _ in step.transformers_ if len(places[name])]
    elif kind == "FeatureUnion":
        parts = step.transformer_list
    elif kind in _VOTES:
        parts = step.named_estimators_.items()
    elif kind in _SEARCHES:
        parts = [("best_estimator_", step.best_estimator_)]
    else:
        return None
    return [(name, part) for name, part in parts if not _is(part, "drop")]


def _is(step: Any, word: str) -> bool:
    return isinstance(step, str) and step == word


def _passes(step: Any) -> bool:
    return step is None or _is(step, "passthrough")


def _title(path: tuple[str, ...], step: Any) -> str:
    return f"{type(step).__name__} (step {'__'.join(path)!r})" if path else type(step).__name__


def _obstacles(step: Any, path: tuple[str, ...], is_last: bool) -> Iterator[str]:
    from sklearn.exceptions import NotFittedError
    from sklearn.utils.validation import check_is_fitted

    kind, title = kind_of(step), _title(path, step)
    containers = ("Pipeline", *((*_VOTES, *_SEARCHES) if is_last else _UNIONS))
    if _passes(step) and not is_last:
        return
    if kind not in (*containers, *(MODELS if is_last else TRANSFORMERS)):
        yield f"{title} as the last step" if kind in (*TRANSFORMERS, *_UNIONS) else title
        return
    try:
        if kind not in ("Booster", "Pipeline", "FeatureUnion"):
            check_is_fitted(step, "best_estimator_" if kind in _SEARCHES else None)
    except NotFittedError:
        raise OptionError(f"{title} is not fitted. Call its fit first.") from None
    for option, wanted in (("func", None), ("clip", False), ("voting", "soft")):
        if getattr(step, option, wanted) != wanted:
            yield f"{title} with {option} other than {wanted!r}"
    parts = _parts(step) or []
    for number, (name, part) in enumerate(parts, 1):
        ends = is_last and (kind != "Pipeline" or number == len(parts))
        yield from _obstacles(part, (*path, name), ends)


def require_translatable(estimator: Any) -> None:
    if obstacles := list(_obstacles(estimator, (), is_last=True)):
        raise OptionError(
            f"There is no translation to SQL for: {'; '.join(obstacles)}. "
            "docs/reference/registering.md lists the steps that have one."
        )


def last_step(estimator: Any) -> Any:
    while kind_of(estimator) in ("Pipeline", *_SEARCHES):
        estimator = (_parts(estimator) or [])[-1][1]
    return estimator


def translate(
    step: Any, columns: list[Column], rows: Floats | None, path: tuple[str, ...] = ()
) -> Node:
    """`rows` of features, if given, supply means for the steps that refuse a missing value."""
    if (parts := _parts(step)) is None:
        graph: Node = _translate_step(MODELS, step, columns, rows, path)
        return graph
    if kind_of(step) in _VOTES:
        weights = np.array(step._weights_not_none or [1] * len(parts), float)
        members = [translate(part, columns, rows, (*path, name)) for name, part in parts]
        return blend(members, (weights / weights.sum()).tolist())
    for name, part in parts[:-1]:
        columns = _transform(part, columns, rows, (*path, name))
    return translate(parts[-1][1], columns, rows, (*path, parts[-1][0]))


def _transform(
    step: Any, columns: list[Column], rows: Floats | None, path: tuple[str, ...]
) -> list[Column]:
    if _passes(step):
        return columns
    if (parts := _parts(step)) is None:
        return list(_translate_step(TRANSFORMERS, step, columns, rows, path))
    if kind_of(step) == "Pipeline":
        for name, part in parts:
            columns = _transform(part, columns, rows, (*path, name))
        return columns
    joined, places = [], getattr(step, "_transformer_to_input_indices", None)
    for name, part in parts:
        own = [columns[place] for place in places[name]] if places else columns
        own = _transform(part, own, rows, (*path, name))
        if (weight := (step.transformer_weights or {}).get(name)) is not None:
            ones = np.ones(len(own))
            own = applied(Rescale(weight * ones, 0 * ones, ones), own)
        joined += own
    return joined


def _translate_step(
    table: dict[str, Any],
    step: Any,
    columns: list[Column],
    rows: Floats | None,
    path: tuple[str, ...],
) -> Any:
    try:
        if (wanted := getattr(step, "n_features_in_", len(columns))) != len(columns):
            raise OptionError(f"It was fitted on {wanted} columns, and is given {len(columns)}.")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Of the unknown categories that are tried on purpose.
            return table[kind_of(step)](step, columns, rows)
    except OptionError as error:
        raise OptionError(f"{_title(path, step)} cannot be translated. {error}") from None


def describe(step: Any) -> str:
    """The steps on one line, without their settings."""
    if (parts := _parts(step)) is None:
        return "passthrough" if _passes(step) else type(step).__name__
    inner = [describe(part) for _, part in parts]
    if kind_of(step) == "Pipeline":
        return " > ".join(inner)
    return f"{type(step).__name__}({', '.join(inner)})"
