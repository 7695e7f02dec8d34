"""Targets, priors and class weights, in the forms that OML4Py takes them."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from oml_pg.compat.values import Number
from oml_pg.errors import OptionError, suggest
from oml_pg.features.target import Target
from oml_pg.frame.dataframe import DataFrame, find_column
from oml_pg.frame.proxy import Proxy, plan_of
from oml_pg.training.data import Prepared

_COST_COLUMNS = ["ACTUAL_TARGET_VALUE", "PREDICTED_TARGET_VALUE", "COST"]


def with_target(x: Proxy, y: Proxy | str) -> tuple[DataFrame, str]:
    """One frame with the columns of both, and the target's name.

    `y` is a series or a one-column frame over the rows of `x`, or the name of a column of `x`.
    """
    rows, columns = plan_of(x)
    if isinstance(y, str):
        return DataFrame(rows, columns), find_column(columns, y).name
    their_rows, targets = plan_of(y)
    if len(targets) != 1:
        raise OptionError(f"y must have one column, not {len(targets)}.")
    rows = rows.serving(their_rows, "y")
    target = targets[0]
    # The target among the features would give itself away.
    features = [column for column in columns if column.sql != target.sql]
    while any(column.name == target.name for column in features):
        target = replace(target, name=f"{target.name}_y")
    return DataFrame(rows, [*features, target]), target.name


def place_of_class(target: Target, given: object) -> int:
    for place, text in enumerate(target.classes):
        if given in (text, target.label(text), str(target.label(text))):
            return place
    raise OptionError(f"There is no class {given!r}. {suggest(given, target.classes)}")


def class_weights(given: Any, prepared: Prepared, as_priors: bool) -> list[float]:
    """`given` has a number for each class: as a dict, pairs, a frame of pairs, or a plain list
    in the order of the sorted labels."""
    target, name = prepared.stats.target, "priors" if as_priors else "class_weight"
    if not target.task.has_classes:
        raise OptionError(f"{name} needs classes. Leave it out for regression.")
    given = given.pull() if isinstance(given, DataFrame) else given
    try:
        if isinstance(given, pd.DataFrame):
            given = dict(given.itertuples(index=False))
        elif np.ndim(given) == 1:
            given = zip(sorted(target.classes, key=target.label), given, strict=True)
        numbers = {label: Number().read(value) for label, value in dict(given).items()}
    except (TypeError, ValueError):
        raise OptionError(f"{name} takes a number above 0 for each class, as in a dict.") from None
    by_place = {place_of_class(target, label): value for label, value in numbers.items()}
    if as_priors and len(by_place) < len(target.classes):
        raise OptionError(f"priors needs a value for each class: {', '.join(target.classes)}.")
    weights = np.array([by_place.get(place, 1.0) for place in range(len(target.classes))])
    if as_priors:
        facts = prepared.dataset.facts
        totals = np.bincount(facts["y"].astype(np.intp), facts["weight"], len(weights))
        weights /= np.where(totals > 0, totals, 1)
    return list(map(float, weights))


def costs_by_class(given: Any) -> dict[Any, dict[Any, float]]:
    """From rows of the actual class, the predicted one and the cost: a frame, or a list."""
    given = given.pull() if isinstance(given, DataFrame) else given
    if isinstance(given, pd.DataFrame):
        named = given.rename(columns=lambda name: str(name).upper())
        has_names = {*_COST_COLUMNS} <= {*named.columns}
        given = (named[_COST_COLUMNS] if has_names else given).itertuples(index=False)
    costs: dict[Any, dict[Any, float]] = {}
    try:
        for actual, predicted, cost in given:
            if costs.setdefault(actual, {}).setdefault(predicted, float(cost)) != float(cost):
                raise ValueError
    except (TypeError, ValueError):
        costs = {}
    if not costs:
        raise OptionError(
            "cost_matrix takes rows of an actual class, a predicted class and a cost: "
            "one row for a pair of classes."
        )
    return costs
