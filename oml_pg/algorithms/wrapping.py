"""A user's scikit-learn or LightGBM estimator as an algorithm."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Unpack

import numpy as np

from oml_pg.algorithms.base import Algorithm, Fit, Problem, Signal, scikit_outputs
from oml_pg.algorithms.plugins import AlgorithmKeywords, declare
from oml_pg.algorithms.space import Settings, Space
from oml_pg.algorithms.translation import translate_estimator
from oml_pg.signatures import show_keywords


@show_keywords(None)
def from_estimator(
    name: str,
    estimator: Any,
    space: Space | None = None,
    *,
    takes: Signal = Signal.COMPLETE_NUMBERS,
    portfolio: Sequence[Settings] = (),
    **options: Unpack[AlgorithmKeywords],
) -> Algorithm:
    """Make an algorithm of an unfitted estimator, whose parameters `space` names.

    Examples:
        >>> oml.plugin.from_estimator("logit", LogisticRegression(), {"C": Continuous(0.1, 10)})
    """
    from sklearn.base import is_classifier

    options.setdefault("does_classification", is_classifier(estimator))
    options.setdefault("does_regression", not is_classifier(estimator))
    return declare(name, partial(_fit, estimator), space, takes, portfolio, **options)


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
