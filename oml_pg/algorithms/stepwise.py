"""Linear or logistic regression on the terms that stepwise selection keeps."""

from oml_pg.algorithms.base import Algorithm, Signal
from oml_pg.algorithms.glm import AT_OPTIMUM, GLM
from oml_pg.algorithms.preprocessing.encoders import STANDARDIZE, dense_max_rows
from oml_pg.algorithms.space import Categorical

STEPWISE = Algorithm(
    "stepwise",
    Signal.COMPLETE_NUMBERS,
    STANDARDIZE,
    {"criterion": Categorical(("bic", "aic"))},
    lambda shape: [{"criterion": "bic"}, {"criterion": "aic"}],
    lambda problem, settings: GLM.fit(problem, {**AT_OPTIMUM, **settings, "select_terms": True}),
    dense_max_rows,
    tuning_gain=0.03,
    is_default=False,
)
