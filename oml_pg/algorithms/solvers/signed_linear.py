"""Ridge and logistic regression in which some weights have a given sign. scikit-learn has none."""

import numpy as np

from oml_pg.dataset import Batch, Floats, Integers
from oml_pg.model.operators import Affine


def fit_signed(
    rows: Batch, signs: Integers, penalty: float, is_logistic: bool, passes: int
) -> tuple[Affine, int]:
    """The scores, and the passes that it took. A weight whose sign is 0 is free."""
    from scipy.optimize import minimize
    from scipy.special import expit

    total = rows.weight.sum()

    def loss_and_gradient(parameters: Floats) -> tuple[float, Floats]:
        weights = parameters[:-1]
        scores = rows.x @ weights + parameters[-1]
        errors = (expit(scores) if is_logistic else scores) - rows.y
        losses = np.logaddexp(0, scores) - rows.y * scores if is_logistic else errors**2 / 2
        loss, errors = rows.weight @ losses + penalty * weights @ weights / 2, errors * rows.weight
        return loss / total, np.append(errors @ rows.x + penalty * weights, errors.sum()) / total

    bounds = [(0 if sign > 0 else None, 0 if sign < 0 else None) for sign in (*signs, 0)]
    start, options = np.zeros(len(bounds)), {"maxiter": passes}
    found = minimize(loss_and_gradient, start, jac=True, bounds=bounds, options=options)
    return Affine(found.x[:-1, None], found.x[-1:]), found.nfev
