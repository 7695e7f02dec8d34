"""The permutations that a version's Shapley values average over, in SQL and on arrays alike."""

from dataclasses import dataclass

import numpy as np

from oml_pg.dataset import Floats, Integers
from oml_pg.model.usage import used_features
from oml_pg.scoring.predictor import Predictor


@dataclass(frozen=True)
class Permutations:
    """Each turns a row into one row of the background, a column at a time.

    A background row has two, in opposite orders, which is exact where columns interact in pairs.
    """

    background: Floats
    """(permutations, features)."""
    orders: Integers
    """(permutations, steps): places in `Predictor.columns`, without those that are not used."""

    @classmethod
    def of(cls, predictor: Predictor) -> "Permutations":
        rows = np.array(predictor.background, float)
        used = np.array(used_columns(predictor), np.intp)
        # Unlike a Generator, it gives the same numbers in every release of NumPy.
        random = np.random.RandomState(0)
        drawn = [random.permutation(used) for _ in rows]
        orders = [order for one in drawn for order in (one, one[::-1])]
        return cls(rows.repeat(2, axis=0), np.array(orders))


def used_columns(predictor: Predictor) -> list[int]:
    used = used_features(predictor.graph)
    return [n for n, own in enumerate(predictor.columns.values()) if not used.isdisjoint(own)]
