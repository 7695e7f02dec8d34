"""A model that needs no fitting."""

import numpy as np

from oml_pg.features.target import Target
from oml_pg.frame.types import FLOAT8
from oml_pg.model.graph import Node
from oml_pg.model.operators import Affine, Features, Impute
from oml_pg.scoring.predictor import Predictor


def weighted_sum(features, weights):
    graph = Node(Features(len(features))).then(
        Impute(np.zeros(len(features))), Affine(np.array(weights, float)[:, None], np.zeros(1))
    )
    return Predictor(tuple(features), Target("y", FLOAT8, ()), graph, 0.5)
