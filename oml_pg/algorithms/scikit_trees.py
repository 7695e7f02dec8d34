"""What the algorithms that grow scikit-learn's trees share."""

from typing import Any

import numpy as np

from oml_pg.dataset import LARGEST_INPUT, Floats
from oml_pg.model.trees import Trees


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
