"""The rows that a training run reads."""

import numpy as np
import pandas as pd

import oml_pg as oml
from oml_pg.dataset import HELD_OUT
from oml_pg.executor import LocalPool
from oml_pg.frame.proxy import plan_of
from oml_pg.options import TrainOptions
from oml_pg.training import data


def prepared_rows(frame, **options):
    """The sample, with the first two features, the weight and the fold of each row."""
    oml.models()
    with LocalPool(2) as pool:
        parsed = TrainOptions.parse({"target": "y", **options})
        dataset = data.prepare(*plan_of(frame), parsed, pool, None).dataset
        features = dict(zip(("x", "second"), dataset.take(slice(None)).x.T, strict=False))
        return pd.DataFrame(np.array(dataset.facts)).assign(**features)


def held_out(rows):
    return set(rows["x"][rows["fold"] == HELD_OUT])
