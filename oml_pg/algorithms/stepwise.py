"""Linear or logistic regression on the terms that stepwise selection keeps."""

from oml_pg.algorithms.base import define_algorithm
from oml_pg.algorithms.glm import AT_OPTIMUM, GLM
from oml_pg.algorithms.preprocessing.encoders import STANDARDIZE
from oml_pg.algorithms.space import Categorical

STEPWISE = define_algorithm(
    "stepwise",
    STANDARDIZE,
    {"criterion": Categorical(("bic", "aic"))},
    [{"criterion": "bic"}, {"criterion": "aic"}],
    lambda problem, settings: GLM.fit(problem, {**AT_OPTIMUM, **settings, "select_terms": True}),
    tuning_gain=0.03,
    is_default=False,
)
