"""The names for writing an algorithm of your own. `docs/guides/own-algorithm.md` shows how."""

from oml_pg.algorithms.base import Algorithm, Fit, Problem, Signal, scikit_outputs, trim_to_cost
from oml_pg.algorithms.plugins import declare
from oml_pg.algorithms.translation import translate_estimator
from oml_pg.algorithms.wrapping import from_estimator
from oml_pg.dataset import Batch, Shape
from oml_pg.model.graph import Node, blend, evaluate
from oml_pg.model.operators import (
    Affine,
    Bin,
    Gaussian,
    Impute,
    IsMissing,
    Link,
    Lookup,
    Select,
    Standardize,
)
from oml_pg.model.transforms import Products
from oml_pg.model.trees import Trees

__all__ = [
    "Affine",
    "Algorithm",
    "Batch",
    "Bin",
    "Fit",
    "Gaussian",
    "Impute",
    "IsMissing",
    "Link",
    "Lookup",
    "Node",
    "Problem",
    "Products",
    "Select",
    "Shape",
    "Signal",
    "Standardize",
    "Trees",
    "blend",
    "declare",
    "evaluate",
    "from_estimator",
    "scikit_outputs",
    "translate_estimator",
    "trim_to_cost",
]
