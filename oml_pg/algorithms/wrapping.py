"""A user's scikit-learn or LightGBM estimator as an algorithm."""

from functools import partial
from typing import Any

import numpy as np

from oml_pg.algorithms.base import Algorithm, Fit, Problem, scikit_outputs
from oml_pg.algorithms.plugins import declare
from oml_pg.algorithms.space import Settings, Space
from oml_pg.algorithms.translation import translate_estimator


def from_estimator(
    name: str, estimator: Any, space: Space | None = None, **options: Any
) -> Algorithm:
    """`space` names parameters of the unfitted `estimator`. `options` are those of `declare`."""
    from sklearn.base import is_classifier

    tasks = {
        "does_classification": is_classifier(estimator),
        "does_regression": not is_classifier(estimator),
    }
    return declare(name, partial(_fit, estimator), space, **{**tasks, **options})


def _fit(unfitted: Any, problem: Problem, settings: Settings) -> Fit:
    from sklearn.base import clone
    from sklearn.utils.validation import has_fit_parameter

    train, estimator = problem.train, clone(unfitted)
    known = estimator.get_params()
    unseeded = [name for name in known if name.endswith("random_state") and known[name] is None]
    # In a pipeline, the settings also hold what its other steps learned.
    own = {name: value for name, value in settings.items() if "/" not in name}
    estimator.set_params(**{**dict.fromkeys(unseeded, problem.seed), **own})
    if has_fit_parameter(estimator, "sample_weight"):
        estimator.fit(train.x, train.y, sample_weight=train.weight)
    elif np.ptp(train.weight):
        # Drawing rows by their weights has the same effect on average.
        chances = train.weight / train.weight.sum()
        drawn = np.random.default_rng(problem.seed).choice(len(train), len(train), p=chances)
        rows = train[np.append(drawn, problem.first_of_each_class)]
        estimator.fit(rows.x, rows.y)
    else:
        estimator.fit(train.x, train.y)
    return Fit(
        translate_estimator(estimator, problem.inputs),
        lambda x: scikit_outputs(estimator, x, problem.shape.n_classes),
        effort=0.02 + 1e-6 * train.x.size,
    )
