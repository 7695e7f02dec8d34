"""The steps that average models: a vote among several, and a bag of one on resampled rows."""

import numpy as np

from oml_pg.algorithms.base import Algorithm, Fit, Problem, Signal
from oml_pg.algorithms.preprocessing.encoders import UNCHANGED
from oml_pg.algorithms.space import Continuous, Discrete, Settings
from oml_pg.model.graph import blend


def _average(problem: Problem, settings: Settings) -> Fit:
    """Each input node is a member."""
    n_members = len(problem.inputs)
    weights = np.array([settings.get(f"weight_{n}", 1.0) for n in range(1, n_members + 1)])
    weights = weights / weights.sum()
    return Fit(
        blend(problem.inputs, weights.tolist()),
        lambda x: np.tensordot(weights, np.hsplit(x, n_members), 1),
        effort=0.0,
    )


VOTE = Algorithm("vote", Signal.SCORES, UNCHANGED, {}, lambda shape: [{}], _average)
BAG = Algorithm(
    "bag",
    Signal.SCORES,
    UNCHANGED,
    {"members": Discrete(2, 100), "share": Continuous(0.01, 1.0)},
    lambda shape: [{"members": 5, "share": 1.0}],
    _average,
)
