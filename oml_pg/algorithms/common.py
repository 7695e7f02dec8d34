"""Optional settings. Those that every algorithm takes act on the rows, before it sees them."""

from dataclasses import replace

import numpy as np

from oml_pg.algorithms.base import Problem
from oml_pg.algorithms.preprocessing.encoders import typical_values
from oml_pg.algorithms.space import Categorical, Continuous, Discrete, Settings, Space
from oml_pg.dataset import LARGEST_INPUT, Batch
from oml_pg.errors import DataError
from oml_pg.model.graph import Node
from oml_pg.model.operators import Impute

_FOREST: Space = {"n_trees": Discrete(1, 500), "max_depth": Discrete(1, 30)}
_BOOSTING: Space = {
    "num_trees": Discrete(1, 3000),
    "max_depth": Discrete(1, 30),
    "max_bin": Discrete(2, 255),
    "lambda_l1": Continuous(0, 100),
}
OPTIONAL_SETTINGS: dict[str, Space] = {
    "gbm": _BOOSTING,
    "hybrid_gbm": _BOOSTING,
    "rf": _FOREST,
    "extra_trees": _FOREST,
    "nn": {
        "activation": Categorical(("relu", "tanh", "sigmoid", "linear")),
        "batch_size": Discrete(1, 1024),
    },
}
"""What a user's space may set, though the algorithm's own does not search it."""


def chosen_rows(rows: Batch, settings: Settings) -> Batch:
    """The rows to learn from, with their weights."""
    if settings.get("missing") == "delete_row":
        rows = rows[np.flatnonzero((np.abs(rows.x) <= LARGEST_INPUT).all(axis=1))]
        if len(rows) < 2:
            raise DataError(
                "Nearly every row has a NULL, so none is left once those are deleted. "
                "Drop the emptiest columns, or let missing values be handled automatically."
            )
    return reweighed(rows[: settings.get("max_rows")], settings)


def reweighed(rows: Batch, settings: Settings) -> Batch:
    """`balanced` gives each class the same total weight. `class_weights` multiplies after that."""
    if not settings.get("balanced") and "class_weights" not in settings:
        return rows
    classes, weight = rows.y.astype(np.intp), rows.weight
    if settings.get("balanced"):
        weight = weight / np.bincount(classes, weight)[classes]
    if "class_weights" in settings:
        weight = weight * np.array(settings["class_weights"])[classes]
    return replace(rows, weight=weight / weight.mean())


def adjusted(problem: Problem, settings: Settings) -> Problem:
    problem = replace(problem, seed=settings.get("seed", problem.seed) % 2**31)
    if settings.get("missing") != "mean_mode":
        return problem
    impute = Impute(typical_values(problem, np.mean))
    return problem.through([Node(impute, problem.inputs)], impute.apply(problem.train.x))
