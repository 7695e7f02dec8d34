"""A small forest that shows how much a random split flatters. This runs in a pool worker."""

import numpy as np

from oml_pg.dataset import LARGEST_INPUT, Batch, Floats, Integers, Mask, Shape

_TREES, _FEW_LEVELS = 12, 10


def quick_outputs(rows: Batch, shape: Shape, is_learned: Mask | None, share: float) -> Floats:
    """For each row, the mean answer of the trees that did not learn from it.

    Each tree takes `share` of the rows: at random, or else those that are `is_learned`.
    """
    from sklearn.tree import ExtraTreeRegressor

    n_classes, many = shape.n_classes, np.flatnonzero(np.array(shape.n_codes) > _FEW_LEVELS)
    x = np.where(np.abs(rows.x) <= LARGEST_INPUT, rows.x, np.nan)
    x = np.nan_to_num(x - np.fmin.reduce(x), nan=-1).astype(np.float32)
    y = (
        np.eye(n_classes)[rows.y.astype(np.intp), n_classes == 2 :]
        if n_classes
        else rows.y[:, None]
    )
    codes = x[:, many].astype(np.intp) + 1
    random, prior = np.random.default_rng(0), np.average(y, 0, rows.weight)
    sums, counts = np.zeros(y.shape), np.zeros((len(y), 1))
    for seed in range(_TREES if is_learned is not None else round(_TREES / (1 - share))):
        taken = random.random(len(y)) < share if is_learned is None else is_learned
        for place, code in zip(many, codes.T, strict=True):
            x[:, place] = _level_means(code, y[:, 0] - prior[0], taken, random.random(len(y)) < 0.5)
        tree = ExtraTreeRegressor(max_features=0.5, min_samples_leaf=2, random_state=seed)
        tree.fit(x[taken], y[taken], rows.weight[taken])
        sums[~taken] += tree.predict(x[~taken]).reshape(-1, y.shape[1])
        counts[~taken] += 1
    # A little of the prior keeps a log loss finite.
    extra = 0.5 if n_classes else 1e-9
    return np.asarray((sums + extra * prior) / (counts + extra))


def _level_means(codes: Integers, y: Floats, taken: Mask, half: Mask) -> Floats:
    """As the search's trees get a category. Each half of the rows has the other half's means."""
    first, second = (
        (np.bincount(codes, rows * y) / (np.bincount(codes, rows) + 1))[codes]
        for rows in (taken & half, taken & ~half)
    )
    return np.where(half, second, first)
