"""What the algorithms that grow scikit-learn's trees share."""

import math
from typing import Any

import numpy as np

from oml_pg.algorithms.preprocessing.encoders import bin_edges
from oml_pg.algorithms.space import Settings
from oml_pg.dataset import LARGEST_INPUT, Floats
from oml_pg.model.trees import Trees


def growth_parameters(settings: Settings, n_rows: int, impurity: str | None) -> dict[str, Any]:
    """How a tree grows, in scikit-learn's terms. `impurity` is the default; regression has none."""

    def fewest_rows(count: str, percent: str, floor: int) -> int:
        by_percent = math.ceil(settings.get(percent, 0) * n_rows / 100)
        return int(max(settings.get(count, 0), by_percent, floor))

    return {
        "criterion": settings.get("impurity", impurity) if impurity else "squared_error",
        "max_depth": settings.get("max_depth"),
        "min_samples_leaf": fewest_rows("min_samples_leaf", "min_leaf_percent", 1),
        "min_samples_split": fewest_rows("min_samples_split", "min_split_percent", 2),
    }


class SplitPoints:
    """With the setting `bins`, trees grow on the numbers of bins and so split at edges only."""

    def __init__(self, x: Floats, settings: Settings) -> None:
        self._edges = [bin_edges(c, settings["bins"]) for c in x.T] if "bins" in settings else []
        self.x = x.astype(np.float32)
        for column, edges in zip(self.x.T, self._edges, strict=False):
            column[:] = np.where(np.isnan(column), np.nan, np.searchsorted(edges, column))

    def restore(self, estimator: Any) -> None:
        """Makes a tree that was grown on `self.x` take the original values."""
        tree = estimator.tree_
        for column, edges in enumerate(self._edges):
            # A higher threshold only sets the missing values apart.
            splits = tree.feature == column
            bins = tree.threshold[splits].clip(0, len(edges)).astype(np.intp)
            tree.threshold[splits] = np.append(edges, np.inf)[bins]


def join_trees(estimators: list[Any], n_classes: int) -> Trees:
    trees = [estimator.tree_ for estimator in estimators]

    def gather(attribute: str) -> Any:
        return np.concatenate([getattr(tree, attribute) for tree in trees])

    sizes = np.array([tree.node_count for tree in trees])
    starts = sizes.cumsum() - sizes
    local = np.stack([gather("children_left"), gather("children_right")], axis=1)
    is_split = local[:, 0] >= 0
    number = np.where(is_split, is_split.cumsum(), is_split.sum() + (~is_split).cumsum()) - 1
    values = gather("value")[~is_split, 0]
    return Trees(
        roots=number[starts].astype(np.int32),
        column=gather("feature")[is_split].astype(np.int32),
        threshold=_as_float64_threshold(gather("threshold")[is_split]),
        missing_left=gather("missing_go_to_left")[is_split].astype(bool),
        children=number[(local + np.repeat(starts, sizes)[:, None])[is_split]].astype(np.int32),
        values=values[:, 1:] if n_classes == 2 else values,
    )


def _as_float64_threshold(threshold: Floats) -> Floats:
    """The largest float64 that goes left when scikit-learn rounds it to float32 and compares."""
    threshold = threshold.clip(-2 * LARGEST_INPUT, 2 * LARGEST_INPUT)
    below = threshold.astype(np.float32)
    below = np.where(below > threshold, np.nextafter(below, np.float32(-np.inf)), below)
    halfway = (below.astype(np.float64) + np.nextafter(below, np.float32(np.inf))) / 2
    edge = np.where(halfway.astype(np.float32) == below, halfway, np.nextafter(halfway, -np.inf))
    return np.asarray(edge.clip(-LARGEST_INPUT, LARGEST_INPUT))
