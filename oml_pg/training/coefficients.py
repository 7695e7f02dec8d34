"""`model.coefficients`: measured when a regression is trained alone, and kept with its version."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from oml_pg.algorithms.common import chosen_rows
from oml_pg.errors import Message, OptionError
from oml_pg.explain.coefficients import measure
from oml_pg.scoring.predictor import Predictor
from oml_pg.search.blending import Ensemble
from oml_pg.search.context import SearchContext
from oml_pg.search.refitting import Refit

if TYPE_CHECKING:
    from oml_pg.catalog.details import Coefficients, Details

_TESTED = ("glm", "stepwise", "poisson")


def has_coefficients(context: SearchContext) -> bool:
    """Then the model is what they say: it is neither blended nor calibrated."""
    if not all(subspace.is_one_step for subspace in context.subspaces):
        return False
    algorithms = [subspace.algorithm for subspace in context.subspaces] or context.algorithms
    return len(algorithms) == 1 and algorithms[0].name in _TESTED


def testable(context: SearchContext, choices: list[Ensemble]) -> list[Ensemble]:
    """A blend of regressions has no standard errors, so one that is trained alone is no blend."""
    return [one for one in choices if len(one.weights) == 1 or not has_coefficients(context)]


def describe_coefficients(
    context: SearchContext, choice: Ensemble, refit: Refit, predictor: Predictor
) -> "Coefficients | None":
    trial, dataset = next(iter(choice.weights)), context.dataset
    settings = trial.candidate.settings
    if not has_coefficients(context):
        return None
    was_refitted = trial in refit.refitted
    fitted_on = slice(refit.n_rows) if was_refitted else dataset.rows_to_predict(0)[: refit.n_rows]
    rows, reference = chosen_rows(dataset.take(fitted_on), settings), 0
    if (shape := dataset.shape).task.has_classes:
        sizes = np.bincount(rows.y.astype(np.intp), rows.weight, shape.n_classes)
        if not sizes.all():
            return None
        # Of two classes, the coefficients are for the positive one.
        reference = int(sizes.argmax()) if shape.n_classes > 2 else 0
    table, _ = measure(predictor, rows, reference, settings.get("penalty"))
    cells = [[_as_json(cell) for cell in row] for row in table.to_numpy().tolist()]
    return {"columns": list(table.columns), "data": cells}


def _as_json(cell: Any) -> Any:
    return None if isinstance(cell, float) and not math.isfinite(cell) else cell


def stored_coefficients(details: "Details") -> pd.DataFrame:
    if "coefficients" not in details:
        raise OptionError(
            "This model has no table of coefficients.",
            Message(
                "Train with just one of {}, as in {algorithms=['glm']}, and no step before it.",
                ", ".join(_TESTED),
            ),
        )
    table = pd.DataFrame(**details["coefficients"])
    return table.astype(dict.fromkeys(table.columns[-4:], float))
