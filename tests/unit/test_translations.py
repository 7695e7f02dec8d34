"""Every scikit-learn class that has a translation gives its own predictions as a graph."""

import numpy as np
import pytest
from sklearn.base import is_classifier, is_outlier_detector
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.feature_selection import f_regression
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils import all_estimators

from oml_pg.algorithms.base import scikit_outputs
from oml_pg.algorithms.translation import translate_estimator
from oml_pg.algorithms.translation.models import MODELS
from oml_pg.algorithms.translation.transformers import TRANSFORMERS
from oml_pg.model.graph import Node, evaluate
from oml_pg.model.operators import Features

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")

X, NEW = np.random.default_rng(0).integers(1, 7, size=(2, 120, 4)).astype(float)
Y = np.exp(0.2 * X[:, 0] - 0.3 * X[:, 1] + np.random.default_rng(1).normal(0, 0.1, len(X)))
SMALL = {
    **{"n_estimators": 3, "max_iter": 8, "max_subpopulation": 50, "cv": 2, "Cs": 2},
    **{"n_components": 2, "k": 2, "score_func": f_regression, "estimator": Ridge()},
}
OWN = {
    "SGDClassifier": {"loss": "log_loss"},
    "LinearDiscriminantAnalysis": {"n_components": None},
    "TargetEncoder": {"target_type": "continuous"},
    "TweedieRegressor": {"power": 1.5},
    **{name: {"alpha": 0.01} for name in ("Lasso", "LassoLars", "ElasticNet", "QuantileRegressor")},
    **{
        name: {"param_grid" if "Grid" in name else "param_distributions": {"alpha": [1, 99]}}
        for kind in ("Grid", "Randomized", "HalvingGrid", "HalvingRandom")
        for name in [f"{kind}SearchCV"]
    },
    "VotingRegressor": {"estimators": [("a", Ridge()), ("b", DecisionTreeRegressor())]},
}
CLASSES = dict(all_estimators())


def made(name):
    known = CLASSES[name]._get_param_names()
    return CLASSES[name](**{n: SMALL[n] for n in known if n in SMALL} | OWN.get(name, {}))


def require_same(estimator, n_classes=0):
    edges = np.quantile(Y, np.arange(1, n_classes) / max(1, n_classes))
    estimator.fit(X, np.digitize(Y, edges) if n_classes else Y)
    if is_outlier_detector(estimator):
        expected = -estimator.score_samples(NEW)[:, None]
    else:
        expected = scikit_outputs(estimator, NEW, n_classes)
    assert np.ptp(expected) > 0
    graph = translate_estimator(estimator, (Node(Features(X.shape[1])),))
    np.testing.assert_allclose(evaluate(graph, NEW), expected, rtol=1e-7, atol=1e-9)


LIGHTGBM = {"Booster", "LGBMClassifier", "LGBMRegressor"}  # test_register.py has those.


@pytest.mark.parametrize("name", sorted({*MODELS, *OWN} - {*TRANSFORMERS, *LIGHTGBM}))
def test_a_last_step(name):
    if not is_classifier(made(name)):
        require_same(made(name))
        return
    for n_classes in (2,) if name == "SGDClassifier" else (2, 3):
        require_same(made(name), n_classes)


@pytest.mark.parametrize("name", TRANSFORMERS)
def test_a_transformer(name):
    require_same(make_pipeline(made(name), Ridge()))
